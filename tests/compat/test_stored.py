"""What release 0.1.0 stored opens whole."""

import json
import shutil

import pytest
from click.testing import CliRunner

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline._cli import main
from acl_lineage_pipeline.catalog import Catalog
from tests.peers.process import wait_until
from tests.support import by_time, config_for

from .stored import DEAD_LETTERS, FACTS, QUEUED, READ, RELEASED, answers, restore, store_config

EVENTS = dict(enumerate(map(json.loads, (RELEASED / "events.jsonl").read_bytes().splitlines()), 1))


def holds(now, released):
    """Whether an answer has all of a released one. It may have new keys and new items."""
    if isinstance(released, dict):
        return all(key in now and holds(now[key], value) for key, value in released.items())
    if isinstance(released, list):
        return all(any(holds(item, wanted) for item in now) for wanted in released)
    return now == released


def command(*words):
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    return result.exit_code, [json.loads(line) for line in result.stdout.splitlines()]


@pytest.mark.parametrize("written_to", [False, True])
def test_its_catalog_gives_the_answers_that_it_gave(tmp_path, written_to):
    path = restore("catalog", tmp_path / "catalog.db")
    if written_to:
        Pipeline.from_dict(config_for({"catalog": {"path": str(path)}})).close()
    for question, released in answers("catalog").items():
        code, (answer,) = command(*question.split(), "--json", "--catalog", path)
        assert code == released["exit"], question
        assert holds(answer, released["json"]), (question, answer, released["json"])


@pytest.fixture
def store(tmp_path, sink):
    """The config of a service whose store is the released one."""
    restore("store", tmp_path / "state" / "pipeline.db")
    config = store_config(tmp_path, sink.url)
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    return config


def runs(events):
    return by_time(event for event in events if "run" in event)


def test_its_queue_arrives_and_file_log_goes_on_from_its_offset(store, tmp_path, sink):
    shutil.copy(FACTS, tmp_path / "facts.jsonl")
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
    assert holds(letters, answers("store")["dead letters"])
    CliRunner().invoke(main, ["dead-letters", "retry", *map(str, config)], catch_exceptions=False)
    assert [line for line in DEAD_LETTERS if EVENTS[line] not in sink.events] == []
    assert command("dead-letters", "list", "--json", *config) == (0, [])


def test_its_definitions_fill_a_new_catalog(store, tmp_path):
    with Pipeline.from_dict(store) as pipeline:
        assert pipeline.flush(120)
    with Catalog.open(tmp_path / "beside.db") as catalog:
        assert catalog.roles() == ["analyst", "etl"]
    for question in ("access shop.main.customers", "lineage shop.main.revenue_by_city.revenue"):
        _, (answer,) = command(*question.split(), "--json", "--catalog", tmp_path / "beside.db")
        assert holds(answer, answers("catalog")[question]["json"])
