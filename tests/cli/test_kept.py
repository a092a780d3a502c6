"""`plan`, `reconcile`, `forget` and `backup`, beside a running service and without one."""

import contextlib
import json
import shutil
import sqlite3

import pytest

from acl_lineage_pipeline._service import commands, mailbox
from acl_lineage_pipeline._storage import database
from acl_lineage_pipeline.errors import ConfigError
from tests.backends.adapter import Grant
from tests.backends.doubles import BACKENDS, on_double
from tests.peers.process import running
from tests.support import COMMAND, cli, config_for

STORED = {"sending_queue": {"storage": "file_storage"}}


class Site:
    """A folder with a config, a store, an embedded catalog and one backend's double."""

    def __init__(self, folder, backend):
        self.folder, self.backend, self.world = folder, backend, backend.world
        self.profiles = self.world.virtual("mart.main.profiles")
        self.customers = self.world.virtual("shop.main.customers")
        (folder / "facts.jsonl").write_text(
            "".join(f"{json.dumps(r)}\n" for r in self.world.sample())
        )
        self.configure()

    def configure(self, processors=None):
        exporters = {
            self.backend.exporter: self.backend.config() | STORED,
            "catalog": {"path": "lineage.db"} | STORED,
        }
        config = config_for(
            exporters,
            processors=processors,
            receivers={"file_log": {"include": ["incoming/*"]}},
            extensions={"file_storage": {"directory": "state"}},
        )
        (self.folder / "config.yaml").write_text(json.dumps(config))

    def run(self, *arguments, exits=0):
        result = cli(*arguments, "--config", "config.yaml", cwd=self.folder, input="")
        assert result.returncode == exits, result.stdout + result.stderr
        return result.stdout + result.stderr

    def findings(self):
        result = cli("exposure", "--catalog", "lineage.db", cwd=self.folder)
        assert result.returncode == 1, result.stdout + result.stderr
        return result.stdout

    def service(self, is_running=True):
        if not is_running:
            return contextlib.nullcontext()
        log, command = self.folder / "log", [*COMMAND, "run", "--config", "config.yaml"]
        return running(command, log=log, ready=lambda: "ready" in log.read_text(), cwd=self.folder)

    def stored(self):
        with contextlib.closing(sqlite3.connect(self.folder / "state" / "pipeline.db")) as db:
            return list(db.iterdump())


@pytest.fixture
def site(request, tmp_path):
    with on_double(getattr(request, "param", "datahub")) as backend:
        yield Site(tmp_path, backend)


def test_a_dry_run_writes_nothing_and_a_sent_file_is_in_step(site):
    shown = site.run("plan", "facts.jsonl", exits=1)
    assert f"  + {' '.join(site.profiles)}" in shown
    assert site.backend.read(site.profiles) is None
    assert {path.name for path in site.folder.iterdir()} == {"config.yaml", "facts.jsonl"}
    site.run("send", "facts.jsonl")
    assert site.run("plan", "facts.jsonl").count("In step") == 2


@pytest.mark.parametrize("is_running", [False, True], ids=["alone", "beside a service"])
def test_plan_names_the_damage_and_reconcile_mends_it(site, is_running):
    site.run("send", "facts.jsonl")
    findings, mask = site.findings(), Grant("analyst", "masked", "ssn")
    with site.service(is_running):
        site.backend.remove_role_tag(site.customers, mask)
        for path in site.folder.glob("lineage.db*"):
            path.unlink()
        before = site.stored(), site.backend.writes()
        plans = json.loads(site.run("plan", "--json", exits=1))["exporters"]
        assert (site.stored(), site.backend.writes()) == before
        [difference] = plans["datahub"]["differences"]
        assert (difference["name"], difference["action"]) == (site.customers.name, "add")
        assert not plans["catalog"]["in_step"]
        assert "1 differed" in site.run("reconcile")
        site.run("plan")
    assert mask in site.backend.read(site.customers).grants
    assert site.findings() == findings


@pytest.mark.parametrize("site", BACKENDS, indirect=True)
def test_what_a_late_filter_excludes_is_forgotten_everywhere(site):
    site.run("send", "facts.jsonl")
    site.configure({"filter": {"exclude": [{"datasets": ["shop.main.customers"]}]}})
    with site.service(site.backend.exporter == "datahub"):
        site.run("forget", "--dataset", "SHOP.*.customers", "--from-backends", "--yes")
    seen = site.backend.read(site.customers)
    assert seen is None or (seen.dropped and not seen.grants and not seen.edges)
    assert not site.backend.read(site.profiles).dropped
    assert "nothing matches" in site.run("forget", "--dataset", "shop.main.customers")


def test_a_renamed_cluster_leaves_the_state_first_and_the_backend_later(site):
    site.run("send", "facts.jsonl")
    forget = ["forget", "--namespace", site.world.cluster]
    shown = site.run(*forget, exits=2)
    assert "add --yes" in shown
    assert f"- {site.world.lake} " in shown
    assert f"- {site.world.postgres} " not in shown
    site.run(*forget, "--yes")
    assert site.backend.read(site.profiles).grants
    assert f"? {' '.join(site.profiles)}" in site.run("plan", "--exporter", "datahub")
    site.run(*forget, "--from-backends", "--yes")
    seen = site.backend.read(site.profiles)
    assert seen is None or seen.dropped


def test_a_backup_of_a_running_service_is_restored(site):
    site.run("send", "facts.jsonl")
    findings = site.findings()
    with site.service():
        site.run("backup", "copy")
    assert "not empty" in site.run("backup", "copy", exits=2)
    shutil.rmtree(site.folder / "state")
    (site.folder / "state").mkdir()
    for path in site.folder.glob("lineage.db*"):
        path.unlink()
    manifest = json.loads((site.folder / "copy" / "backup.json").read_text())
    for name, original in manifest["files"].items():
        assert (site.folder / "copy" / name).stat().st_mode & 0o077 == 0
        shutil.copy(site.folder / "copy" / name, original)
    assert site.findings() == findings
    site.backend.remove_role_tag(site.customers, Grant("analyst", "masked", "ssn"))
    assert "1 differed" in site.run("reconcile")


def test_a_backend_that_cannot_be_read_is_not_drift(site):
    away = ["--set", "exporters.datahub.endpoint=http://127.0.0.1:1"]
    assert "cannot read the backend of datahub" in site.run("plan", "facts.jsonl", *away, exits=2)
    assert "there is no store" in site.run("plan", exits=2)


def test_a_request_that_nobody_takes_is_withdrawn(tmp_path, monkeypatch):
    monkeypatch.setattr(mailbox, "_PATIENCE_SECONDS", 0.2)
    database.create(tmp_path)
    with contextlib.closing(database.connect(tmp_path)) as db:
        with pytest.raises(ConfigError, match="does not answer"):
            mailbox.ask(db, commands.Resend(), print)
        assert not db.execute("SELECT * FROM state").fetchall()
