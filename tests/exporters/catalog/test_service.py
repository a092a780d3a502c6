"""The catalog in a running service: the log, the gauges, `--endpoint`, reconcile and forget."""

import contextlib
import json
import logging
import random
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from click.testing import CliRunner

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline._catalog import questions
from acl_lineage_pipeline._catalog.production import StateAnswer
from acl_lineage_pipeline._cli import main
from acl_lineage_pipeline._storage.store import Store
from acl_lineage_pipeline.catalog import Catalog, CatalogWriter
from acl_lineage_pipeline.component import Delivery
from acl_lineage_pipeline.errors import ConfigError, Retryable
from acl_lineage_pipeline.facts import Dataset
from tests.cases import case_rows
from tests.catalog.facts import NAMESPACE, define, drop, edge, write
from tests.peers.process import wait_until
from tests.support import SAMPLE, cli, config_for, sample_facts, sample_rows

STATUS = {"status": {"endpoint": "127.0.0.1:0"}}


def config(folder, extensions=None, **settings):
    catalog = {"path": str(folder / "catalog.db"), "exposure_interval": "20ms", **settings}
    return config_for({"catalog": catalog}, extensions=extensions)


def stored(folder):
    return {"file_storage": {"directory": str(folder / "state")}}


def send(pipeline, rows):
    pipeline.submit(rows)
    assert pipeline.flush(timeout=60)


def shows(pipeline, **expected):
    wait_until(lambda: pipeline.status()["exporters"]["catalog"].items() >= expected.items())


def endpoint(pipeline):
    return "--endpoint", pipeline.status()["extensions"]["status"]["url"]


def command(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


def test_a_new_finding_is_logged_once_also_across_a_restart(tmp_path, caplog):
    caplog.set_level(logging.WARNING, "acl_lineage_pipeline")
    with Pipeline.from_dict(config(tmp_path)) as pipeline:
        send(pipeline, sample_rows()[:10])
        shows(pipeline, findings=1, unchecked=0)
    with Pipeline.from_dict(config(tmp_path)) as pipeline:
        send(pipeline, [*sample_rows()[10:], *case_rows("ctas-no-tags")])
        shows(pipeline, findings=2, unchecked=1)
    assert [line for line in caplog.messages if "new exposure" in line] == [
        f"new exposure: mart.main.profiles.{field} [acl://prod] is in the clear for analyst {kind}"
        for field, kind in [("tax_id", "(copy)"), ("spend", "(aggregate)")]
    ]


def test_what_the_queue_sends_again_after_a_crash_changes_nothing(tmp_path, monkeypatch):
    settings = config(tmp_path, stored(tmp_path), sending_queue={"storage": "file_storage"})
    history = [
        write("copy", edge("source", "a", "a"), edge("source", "b", "b")),
        define("copy", ["a"]),
        define("copy", ["a", "b"]),  # a new column, which that write never filled
    ]
    rows = [{"ts": f"2026-01-0{day}T00:00:00Z", "payload": p} for day, p in enumerate(history, 1)]
    with monkeypatch.context() as crash:
        crash.setattr(Store, "remove", lambda store, entry: None)  # no outcome is committed
        with Pipeline.from_dict(settings) as pipeline:
            send(pipeline, rows)
    with Pipeline.from_dict(settings) as pipeline:
        shows(pipeline, sent=3)
    with Catalog.open(tmp_path / "catalog.db") as catalog:
        assert [hop.step.target.field for hop in catalog.lineage("copy").hops] == ["a"]


def test_the_policy_is_read_again_and_a_broken_one_is_no_clean_bill(tmp_path):
    policy = tmp_path / "policy.yaml"
    policy.write_text("accept: [{field: '*.spend', reason: a sum}]")
    with Pipeline.from_dict(config(tmp_path, policy=str(policy))) as pipeline:
        send(pipeline, sample_rows())
        shows(pipeline, findings=1, accepted=1)
        policy.write_text("accept: [{field: '*'}]")
        shows(pipeline, findings=None, exposure_error=f"{policy}:1: accept: `reason` is required")
        policy.write_text("accept: [{field: '*', reason: a test system}]")
        shows(pipeline, findings=0, accepted=2, exposure_error=None)
    policy.unlink()
    with pytest.raises(ConfigError, match=r"cannot read .*policy\.yaml"):
        Pipeline.from_dict(config(tmp_path, policy=str(policy))).__enter__()


@pytest.mark.parametrize("items_a_piece", [2, 1000])
def test_a_running_service_answers_as_its_facts_do(tmp_path, monkeypatch, items_a_piece):
    monkeypatch.setattr(questions, "_ITEMS_A_PIECE", items_a_piece)
    own, mine = tmp_path / "own.yaml", tmp_path / "mine.yaml"
    own.write_text("accept: [{field: '*.spend', reason: a sum}]")
    mine.write_text("accept: [{field: 'mart.*', reason: agreed, until: 2200-01-01}]")
    # The service's own log would land in the output of the commands.
    settings = config(tmp_path, STATUS, policy=str(own), check_exposure=False)
    with Pipeline.from_dict(settings) as pipeline:
        send(pipeline, sample_rows())
        service = endpoint(pipeline)
        for call, locally, code in [
            (["exposure"], ["--policy", own], 1),
            (["exposure", "--policy", mine, "--json"], [], 0),
            (["access", "--all", "--as-of", "2026-11-03T09:16"], [], 0),
            (["lineage", "shop.main.revenue_by_city", "--downstream"], [], 0),
            (["changes", "--since", "2026-11-01", "--format", "csv"], [], 0),
            (["lineage", "nothing"], [], 2),
        ]:
            asked, read = command(*call, *service), command(*call, *locally, "--facts", SAMPLE)
            assert (asked.exit_code, asked.output) == (code, read.output), call


@pytest.mark.parametrize("size", [0, 1, 2_000_000])
def test_a_copy_of_the_state_is_the_same_in_pieces(size):
    answer = StateAnswer(random.Random(1).randbytes(size), None)
    assert b"".join(questions.json_pieces(answer)) == msgspec.json.encode(answer)


@pytest.mark.parametrize("case", ["dbt-in-transaction", "read-then-ingest", "revoked-at-source"])
def test_a_deleted_file_is_reconciled_to_the_same_findings(tmp_path, case):
    settings = config(tmp_path, stored(tmp_path))
    (tmp_path / "config.yaml").write_text(json.dumps(settings))
    with Pipeline.from_dict(settings) as pipeline:
        send(pipeline, [*sample_rows(), *case_rows(case)])
    exposure = ["exposure", "--json", "--catalog", tmp_path / "catalog.db"]
    before = command(*exposure).stdout
    assert len(json.loads(before)["exposures"]) >= 2
    for file in tmp_path.glob("catalog.db*"):
        file.unlink()
    with_config = ["--config", tmp_path / "config.yaml"]
    assert command("plan", *with_config).exit_code == 1
    assert not list(tmp_path.glob("catalog.db*"))
    assert command("reconcile", *with_config).exit_code == 0
    assert (command("plan", *with_config).exit_code, command(*exposure).stdout) == (0, before)


def test_a_resend_from_a_state_that_knows_less_takes_nothing_away(tmp_path):
    with Pipeline.from_dict(config(tmp_path)) as pipeline:
        send(pipeline, sample_rows())
    with Pipeline.from_dict(config(tmp_path, STATUS)) as pipeline:
        send(pipeline, [sample_rows()[8], sample_rows()[20]])
        assert "catalog: sent" in command("resend", *endpoint(pipeline)).output
        assert pipeline.flush(timeout=60)
    with Catalog.open(tmp_path / "catalog.db") as catalog:
        assert [e.exposed.field for e in catalog.exposures()] == ["tax_id", "spend"]


def test_a_resend_does_not_overtake_a_drop_that_is_queued_behind_it(tmp_path):
    path = tmp_path / "catalog.db"
    settings = config(tmp_path, STATUS | stored(tmp_path))
    with Pipeline.from_dict(settings) as pipeline, ThreadPoolExecutor(1) as pool:
        send(pipeline, [define("t", ["a"], [edge("source", "a", "a")])])
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")  # the exporter waits for it, and its queue grows
            pipeline.submit([define("first", ["a"])])
            resend = pool.submit(cli, "resend", *endpoint(pipeline))
            wait_until(lambda: pipeline.status()["exporters"]["catalog"]["queue_fill"] >= 3)
            pipeline.submit([drop("t")])
        assert resend.result().returncode == 0 and pipeline.flush(timeout=60)
    with Catalog.open(path) as catalog:
        described = catalog.describe(NAMESPACE, "t")
        assert described["dropped"] and [field["path"] for field in described["fields"]] == ["a"]
        assert [hop.far.name for hop in catalog.lineage("t").hops] == ["source"]


@pytest.fixture
async def writer(tmp_path):
    writer = CatalogWriter(tmp_path / "catalog.db", max_history=100, timeout=5)
    await writer.open()
    await writer.add([Delivery(fact) for fact in sample_facts()])
    yield writer
    await writer.close()


async def test_what_is_forgotten_leaves_the_file_and_its_history(writer):
    await writer._newly_found(await writer.report())
    await writer._forget([Dataset(namespace="acl://prod", name="shop.main.orders", physical=False)])
    with Catalog.open(writer.path) as catalog, catalog.as_of("2026-11-04") as then:
        assert [e.exposed.field for e in then.exposures()] == ["tax_id"]
        assert catalog.changes(name="mart.main.profiles", edges=True).total > 0
    await writer.close()
    assert b"shop.main.orders" not in writer.path.read_bytes()


async def test_a_file_that_is_deleted_under_its_writer_is_made_again(writer):
    writer.path.unlink()
    await writer.add([Delivery(sample_facts()[8])])
    with Catalog.open(writer.path) as catalog:
        assert [grant.name for grant in catalog.access()] == ["mart.main.profiles"]


async def test_it_leaves_room_for_a_store_on_the_same_disk(writer, monkeypatch):
    usage = shutil.disk_usage(writer.path.parent)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=2 << 20))
    with pytest.raises(Retryable, match="the disk is full") as refused:
        await writer.add([Delivery(sample_facts()[19].replace(time_ns=2 * 10**18))])
    assert refused.value.outage
    assert writer.path.with_name("catalog.db-wal").stat().st_size == 0
