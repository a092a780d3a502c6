"""The manual's plugins and the built-in ones pass the checks, and broken ones do not."""

import importlib
import itertools
import re
import sys
import tomllib

import httpx
import pytest

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline.component import Delivery
from acl_lineage_pipeline.errors import DeliveryError, NotTried
from acl_lineage_pipeline.exporters.openlineage import OpenLineageExporter
from acl_lineage_pipeline.otlp import encode_request
from acl_lineage_pipeline.records import encode_row
from acl_lineage_pipeline.testing import (
    _receiver,
    check_exporter,
    check_processor,
    check_receiver,
    sample_facts,
)
from tests.peers.process import wait_until
from tests.support import ROOT, config_for


@pytest.fixture
def manual(tmp_path_factory, monkeypatch):
    """The module that the page's code makes up, installed as its TOML says."""
    page = (ROOT / "docs/how-to/plugins.md").read_text()
    folder = tmp_path_factory.mktemp("installed")
    (folder / "my_plugins.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)))
    groups = tomllib.loads(re.search(r"```toml\n(.*?)```", page, re.S)[1])["project"][
        "entry-points"
    ]
    (metadata := folder / "mine-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(
        "".join(f"[{g}]\n{name} = {to}\n" for g in groups for name, to in groups[g].items())
    )
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(_receiver, "_QUIET_SECONDS", 0.15)
    yield sys.modules.get("my_plugins") or importlib.import_module("my_plugins")


def test_the_manuals_plugins_keep_their_contracts(manual, tmp_path):
    manual.test_the_contracts(tmp_path)


def test_the_manuals_plugins_work_together(manual, tmp_path):
    for fact in sample_facts():
        (tmp_path / f"{fact.seq:09}.json").write_bytes(encode_row(fact))
    config = config_for(
        {"names": {"path": str(tmp_path / "names")}},
        receivers={"spool": {"directory": str(tmp_path)}},
        processors={"no_scratch": None},
        extensions={"tally": None},
    )
    with Pipeline.from_dict(config) as pipeline:
        wait_until(lambda: not list(tmp_path.glob("*.json")))
    names = [fact.target.name for fact in sample_facts() if fact.target]
    assert (tmp_path / "names").read_text().splitlines() == names
    drops = sum(fact.is_drop for fact in sample_facts())
    assert pipeline.status()["extensions"]["tally"]["drops"] == drops > 0


@pytest.mark.parametrize("name", ["sql", "physical", "identity", "filter", "rename"])
def test_the_built_in_processors_keep_the_contract(name):
    check_processor(name)


def test_file_log_keeps_the_contract(tmp_path):
    def feed(facts, status):
        with open(tmp_path / "facts.jsonl", "ab") as file:
            file.writelines(encode_row(fact) + b"\n" for fact in facts)

    settings = {"include": [str(tmp_path / "*.jsonl")], "poll_interval": "20ms"}
    check_receiver("file_log", settings, feed=feed, resumes=True)


def test_otlp_keeps_the_contract():
    def feed(facts, status):
        url, body = f"http://{status['endpoints']['http']}/v1/logs", encode_request(facts, "json")
        headers = {"Content-Type": "application/json"}
        wait_until(lambda: httpx.post(url, content=body, headers=headers).is_success)

    check_receiver("otlp", {"protocols": {"http": {"endpoint": "127.0.0.1:0"}}}, feed=feed)


NUMBERS = itertools.count()


@pytest.mark.parametrize(
    ("process", "finding"),
    [
        (lambda self, fact: fact.target.name and fact, "raised"),
        (lambda self, fact: True, "a Fact or None"),
        (lambda self, fact: vars(fact).update(sql="changed"), "changed the fact"),
        (lambda self, fact: fact.replace(sql=str(next(NUMBERS))), "another result"),
        (lambda self, fact: fact.replace(inputs=(99,)), "invalid fact"),
        (lambda self, fact: fact.replace(sql=f"{fact.sql};"), "not idempotent"),
    ],
)
def test_a_broken_processor_is_found(manual, monkeypatch, process, finding):
    monkeypatch.setattr(manual.NoScratchProcessor, "process", process)
    with pytest.raises(AssertionError, match=finding):
        check_processor("no_scratch")


async def take_and_forget(self, path):
    fact = sys.modules["my_plugins"].decode(path.read_bytes())
    path.unlink()
    await self.intake.submit([fact])


async def never_stop(self):
    pass


@pytest.mark.parametrize(
    ("method", "broken", "finding"),
    [("_take", take_and_forget, "a restart must bring"), ("stop", never_stop, "after stop")],
)
def test_a_broken_receiver_is_found(manual, monkeypatch, tmp_path, method, broken, finding):
    def feed(facts, status):
        for fact in facts:
            (tmp_path / "part").write_bytes(encode_row(fact))
            (tmp_path / "part").rename(tmp_path / f"{fact.seq:09}.json")

    monkeypatch.setattr(manual.SpoolReceiver, method, broken)
    monkeypatch.setattr(_receiver, "_QUIET_SECONDS", 0.5)
    with pytest.raises(AssertionError, match=finding):
        check_receiver("spool", {"directory": str(tmp_path)}, feed=feed, resumes=True, timeout=2)


@pytest.mark.parametrize(
    ("outcomes", "finding"),
    [
        (lambda count: [None], "one outcome for each"),
        (lambda count: [True] * count, "None or a DeliveryError"),
        (lambda count: [NotTried()] * count, "NotTried is for"),
    ],
)
def test_a_broken_batch_is_found(manual, monkeypatch, tmp_path, outcomes, finding):
    async def export_batch(self, deliveries):
        return outcomes(len(deliveries))

    monkeypatch.setattr(manual.NamesExporter, "export_batch", export_batch)
    with pytest.raises(AssertionError, match=finding):
        check_exporter("names", {"path": str(tmp_path / "names")})


def test_a_serial_batch_that_goes_on_after_a_failure_is_found(monkeypatch):
    async def post(self, delivery: Delivery):
        try:
            await self.http.request("POST", "", json={})
        except DeliveryError as error:
            return error

    async def export_batch(self, deliveries):
        return [await post(self, delivery) for delivery in deliveries]

    monkeypatch.setattr(OpenLineageExporter, "export_batch", export_batch)
    monkeypatch.setattr(OpenLineageExporter, "serial", True)
    with pytest.raises(AssertionError, match="stops at the first"):
        check_exporter("openlineage", {"batch": True})
