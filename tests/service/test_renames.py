"""A write that waits for a RENAME appears although its node says no more."""

import attrs

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline._service import renames
from acl_lineage_pipeline.testing import dataset, definition, drop, write
from tests.backends.world import Key, World
from tests.exporters.catalog.adapter import CatalogFile
from tests.peers.process import wait_until
from tests.support import config_for


def test_a_table_that_is_made_again_after_a_drop_and_a_create(tmp_path, monkeypatch):
    monkeypatch.setattr(renames, "_LOOK_SECONDS", 0.05)
    people, stage, other = (dataset(name, "id") for name in ("people", "stage", "other"))
    facts = [
        drop(stage),
        definition(attrs.evolve(other, lifecycle="CREATE")),
        write(stage, {"id": (people, "id")}),
    ]
    catalog = CatalogFile(World(), tmp_path / "catalog.db")
    with Pipeline.from_dict(config_for({"catalog": catalog.config()})) as pipeline:
        pipeline.submit(
            [fact.replace(time_ns=facts[0].time_ns + n) for n, fact in enumerate(facts)]
        )
        pipeline.flush(timeout=60)
        wait_until(lambda: not catalog.read(Key(*stage.id)).dropped)
        assert catalog.read(Key(*stage.id)).sources == {people.id}
