"""A store of format 1 opens whole, in this release and in every later one.

`format_1/store.sql` was left by a service that read the first 20 lines of `facts.jsonl` with
`file_log`. Its backend took 12 of the first 14, rejected lines 10 and 11, and then went down.
"""

import contextlib
import logging
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from acl_lineage_pipeline import ConfigError, Pipeline
from acl_lineage_pipeline._storage import database, startup
from acl_lineage_pipeline._storage.read_only import ReadOnlyStore
from acl_lineage_pipeline.openlineage import render
from acl_lineage_pipeline.records import decode
from acl_lineage_pipeline.settings import Limits
from tests.delivery.rig import Backend, exporter
from tests.peers.process import wait_until
from tests.storage.support import sql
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


def start(rig, url, **traits):
    backend = Backend(url=url)
    rig.start(
        {
            "openlineage": exporter(
                backend, stored=True, serial=True, uses_definitions=True, **traits
            )
        }
    )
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


def contents(directory):
    with contextlib.closing(sqlite3.connect(directory / "pipeline.db")) as db:
        return db.execute("PRAGMA user_version").fetchone(), list(db.iterdump())


def test_its_queued_facts_are_in_the_state_and_have_their_effects(rig):
    received = start(rig, BACKEND, catalog=True)
    for delivery in received:
        if delivery.fact.event_type == "RUN_COMPLETE" and delivery.fact.target:
            assert delivery.fact.target.name.lower() in {
                name for *_, name in delivery.effect.touched
            }
    [write] = received[0].view.facts(("table", "acl://prod", "mart.main.model"))
    assert write.is_run and rig.books("openlineage")["dead_letters"] == 2


def test_the_upgraded_tables_are_those_of_a_new_store(rig, tmp_path):
    start(rig, BACKEND)
    (fresh := tmp_path / "fresh").mkdir()
    database.create(fresh)
    query = (
        "SELECT m.type, m.name, c.name, c.type FROM sqlite_master AS m"
        " LEFT JOIN pragma_table_info(m.name) AS c ORDER BY m.name, c.cid"
    )
    assert sql(rig.directory, query) == sql(fresh, query)


def test_a_kill_at_any_statement_of_the_upgrade_leaves_format_1_whole(rig, tmp_path):
    before = contents(rig.directory)
    upgraded = subprocess.run(
        [sys.executable, "-c", KILLED_UPGRADES, rig.directory], capture_output=True, check=True
    )
    assert int(upgraded.stdout) > 10, upgraded.stderr
    assert contents(rig.directory) == before
    assert facts_of(start(rig, BACKEND)) == [LINES[line] for line in QUEUED]


KILLED_UPGRADES = """
import logging, os, pathlib, sys
from acl_lineage_pipeline._storage import database, startup
from acl_lineage_pipeline.settings import Limits

def upgrade_and_die_at(last):
    db = database.connect(pathlib.Path(sys.argv[1]), verify=True, fsync=False)
    db.execute("PRAGMA cache_size = 1")  # so that the unfinished work reaches the log
    left = iter(range(last, -1, -1))
    db.set_trace_callback(lambda sql: os._exit(0) if sql == "COMMIT" else next(left) or os._exit(9))
    startup.make_ready(db, pathlib.Path(sys.argv[1], "pipeline.db"), Limits(), logging.getLogger())

kills, statement = 0, 0
while True:
    if not os.fork():
        upgrade_and_die_at(statement)
        os._exit(1)
    if (code := os.waitstatus_to_exitcode(os.wait()[1])) != 9:
        break
    kills, statement = kills + 1, statement + 1 + statement // 8
print(kills)
sys.exit(code)
"""


def test_an_upgrade_that_finds_no_room_changes_nothing_and_says_so(rig):
    before = contents(rig.directory)
    with contextlib.closing(database.connect(rig.directory)) as db:
        db.execute("PRAGMA max_page_count = 1")
        with pytest.raises(ConfigError, match=r"disk is full.*It is unchanged"):
            startup.make_ready(db, rig.directory / "pipeline.db", Limits(), logging.getLogger())
    assert contents(rig.directory) == before


def test_a_command_reads_its_state_without_upgrading_it(rig):
    before = contents(rig.directory)
    with contextlib.closing(ReadOnlyStore(rig.directory, Limits(), logging.getLogger())) as store:
        assert store.records("logs").get(("table", "acl://prod", "shop.main.customers")).columns
    assert contents(rig.directory) == before
