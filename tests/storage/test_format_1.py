"""A store of format 1 opens whole, in this release and in every later one.

`format_1/store.sql` was left by a service that read the first 20 lines of `facts.jsonl` with
`file_log`. Its backend took 12 of the first 14, rejected lines 10 and 11, and then went down.
"""

import contextlib
import shutil
import sqlite3
from pathlib import Path

import pytest

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline.openlineage import render
from acl_lineage_pipeline.records import decode
from tests.delivery.rig import Backend, exporter
from tests.peers.process import wait_until
from tests.support import by_time, config_for

FIXTURE = Path(__file__).with_name("format_1")
BACKEND = "http://127.0.0.1:40683/api/v1/lineage"
LINES = dict(enumerate(map(decode, (FIXTURE / "facts.jsonl").read_bytes().splitlines()), 1))
QUEUED = (15, 16, 17, 18, 19, 20)
LIVE_DEFINITIONS = (1, 2, 5, 6, 7, 8, 9, 20)


@pytest.fixture(autouse=True)
def state(tmp_path):
    (tmp_path / "state").mkdir()
    with contextlib.closing(sqlite3.connect(tmp_path / "state" / "pipeline.db")) as db:
        db.executescript((FIXTURE / "store.sql").read_text())


def start(rig, url):
    backend = Backend(url=url)
    rig.start({"openlineage": exporter(backend, stored=True, serial=True, uses_definitions=True)})
    assert rig.flush()
    return backend.received


def facts_of(deliveries):
    return [delivery.fact for delivery in deliveries]


def test_its_queue_arrives_with_the_definitions_of_its_time(rig):
    received = start(rig, BACKEND)
    assert facts_of(received) == [LINES[line] for line in QUEUED]
    known = [list(delivery.definitions.values()) for delivery in received]
    assert known == [[LINES[5]], [], [], [], [LINES[18]], []]


def test_its_dead_letters_are_listed_and_retried(rig):
    received = start(rig, BACKEND)
    assert [letter["reason"] for letter in rig.letters()] == ["HTTP 422: unknown facet"] * 2
    rig.retry_letters()
    assert facts_of(received[len(QUEUED) :]) == [LINES[10], LINES[11]]


def test_its_definitions_fill_a_new_backend(rig):
    received = start(rig, "another")
    filled = facts_of(received[len(QUEUED) :])
    assert [fact.seq for fact in filled] == [LINES[line].seq for line in LIVE_DEFINITIONS]
    for fact, line in zip(filled, LIVE_DEFINITIONS, strict=True):
        stored = LINES[line]
        assert fact.target.schema == tuple(dict.fromkeys(stored.target.schema))
        assert set(fact.target.tags) == set(stored.target.tags)
        assert {source.id for source in fact.sources} == {source.id for source in stored.sources}


def test_file_log_goes_on_from_its_offset(tmp_path, sink):
    log = shutil.copy(FIXTURE / "facts.jsonl", tmp_path)
    config = config_for(
        {"openlineage": {"endpoint": sink.url, "sending_queue": {"storage": "file_storage"}}},
        receivers={"file_log": {"include": [str(log)]}},
        extensions={"file_storage": {"directory": str(tmp_path / "state")}},
    )
    with Pipeline.from_dict(config) as pipeline:
        assert wait_until(lambda: pipeline.status()["receivers"]["file_log"]["accepted"]) == 2
        assert pipeline.flush(120)
    runs = [render(LINES[line]) for line in QUEUED if LINES[line].is_run]
    assert by_time(event for event in sink.events if "run" in event) == runs
    assert render(LINES[21]) in sink.events and render(LINES[22]) in sink.events
