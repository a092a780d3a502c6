"""A write that waits for a RENAME appears although its node says no more."""

import json

import attrs

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline._formats.records import encode_row
from acl_lineage_pipeline._service import renames
from acl_lineage_pipeline.testing import dataset, definition, drop, write
from tests.backends.world import Key, World
from tests.exporters.catalog.adapter import CatalogFile
from tests.peers.process import wait_until
from tests.support import cli, config_for

PEOPLE, STAGE, OTHER = (dataset(name, "id") for name in ("people", "stage", "other"))


def made_again_after_a_drop_and_a_create():
    facts = [
        drop(STAGE),
        definition(attrs.evolve(OTHER, lifecycle="CREATE")),
        write(STAGE, {"id": (PEOPLE, "id")}),
    ]
    return [fact.replace(time_ns=facts[0].time_ns + 1000 * n) for n, fact in enumerate(facts)]


def test_a_service_shows_the_table_after_a_while(tmp_path, monkeypatch):
    monkeypatch.setattr(renames, "_LOOK_SECONDS", 0.05)
    catalog = CatalogFile(World(), tmp_path / "catalog.db")
    with Pipeline.from_dict(config_for({"catalog": catalog.config()})) as pipeline:
        pipeline.submit(made_again_after_a_drop_and_a_create())
        pipeline.flush(timeout=60)
        wait_until(lambda: not catalog.read(Key(*STAGE.id)).dropped)
        assert catalog.read(Key(*STAGE.id)).sources == {PEOPLE.id}


def test_send_shows_it_before_it_exits(tmp_path):
    catalog = CatalogFile(World(), tmp_path / "catalog.db")
    facts, config = tmp_path / "facts.jsonl", tmp_path / "config.yaml"
    facts.write_bytes(b"\n".join(map(encode_row, made_again_after_a_drop_and_a_create())))
    config.write_text(json.dumps(config_for({"catalog": catalog.config()})))
    assert cli("send", facts, "--config", config).returncode == 0
    assert catalog.read(Key(*STAGE.id)).sources == {PEOPLE.id}
