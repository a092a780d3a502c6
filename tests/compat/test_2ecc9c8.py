"""The store of release 2ecc9c8 opens whole."""

import json
import shutil

import pytest
from click.testing import CliRunner

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline._cli import main
from acl_lineage_pipeline.catalog import Catalog
from tests.peers.process import wait_until
from tests.support import config_for

from .stored import FIRST, command, holds, runs

EVENTS = FIRST.events()
#: How many of the facts the store has read. The catalog has them all.
READ = 20
#: By line: what the stored queue's backend rejected, and what still waits for it.
DEAD_LETTERS, QUEUED = (10, 11), (15, 16, 17, 18, 19, 20)


@pytest.fixture
def store(tmp_path, sink):
    """The config that the store was made with, on a copy of that store."""
    FIRST.restore("store", tmp_path / "state" / "pipeline.db")
    config = config_for(
        {
            "openlineage": {"endpoint": sink.url, "sending_queue": {"storage": "file_storage"}},
            "catalog": {"path": str(tmp_path / "beside.db")},
        },
        receivers={"file_log": {"include": [str(tmp_path / "facts.jsonl")]}},
        processors={"sql": None},
        extensions={"file_storage": {"directory": str(tmp_path / "state")}},
    )
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    return config


def test_its_queue_arrives_and_file_log_goes_on_from_its_offset(store, tmp_path, sink):
    shutil.copy(FIRST.file("facts.jsonl"), tmp_path / "facts.jsonl")
    with Pipeline.from_dict(store) as pipeline:
        read = wait_until(lambda: pipeline.status()["receivers"]["file_log"]["accepted"])
        assert pipeline.flush(120)
    assert read == len(EVENTS) - READ
    assert runs(sink.events) == runs(EVENTS[line] for line in QUEUED)
    assert [line for line in (*QUEUED, 21, 22) if EVENTS[line] not in sink.events] == []


def test_its_dead_letters_are_listed_and_retried(store, tmp_path, sink):
    config = ("--config", tmp_path / "config.yaml")
    code, letters = command("dead-letters", "list", "--json", *config)
    assert (code, len(letters)) == (0, len(DEAD_LETTERS))
    assert holds(letters, FIRST.answers("store")["dead letters"])
    result = CliRunner().invoke(main, ["dead-letters", "retry", *map(str, config)])
    assert result.exit_code == 0, result.output
    assert [line for line in DEAD_LETTERS if EVENTS[line] not in sink.events] == []
    assert command("dead-letters", "list", "--json", *config) == (0, [])


def test_its_definitions_fill_a_new_catalog(store, tmp_path):
    with Pipeline.from_dict(store) as pipeline:
        assert pipeline.flush(120)
    with Catalog.open(tmp_path / "beside.db") as catalog:
        assert catalog.roles() == ["analyst", "etl"]
    for question in ("access shop.main.customers", "lineage shop.main.revenue_by_city.revenue"):
        _, (answer,) = command(*question.split(), "--json", "--catalog", tmp_path / "beside.db")
        assert holds(answer, FIRST.answers("catalog")[question]["json"])
