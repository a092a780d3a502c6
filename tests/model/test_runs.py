"""Other producers' runs, ingests, masks at the time of a run, and bounds."""

import random

import attrs

from acl_lineage_pipeline._model import readers
from acl_lineage_pipeline._model.transaction import Transaction
from acl_lineage_pipeline.facts import Symlink
from acl_lineage_pipeline.testing import write

from .history import SPARK, History, every_column, table

PEOPLE, OTHER, REPORT, STAGE = map(table, ("people", "other", "report", "stage"))
RUN = "0190a9f0-0000-7000-8000-000000000001"
FROM_PEOPLE = {"people.id > id", "people.ssn > ssn"}


def test_a_run_is_the_union_of_its_events_in_any_order():
    for order in (1, -1):
        history = History()
        start = write(REPORT, every_column(PEOPLE), **history.next(origin=SPARK, run_id=RUN))
        end = start.replace(datasets=(), inputs=(), outputs=(), edges=())
        events = [start.replace(event_type="RUN_START"), end][::order]
        history.tell(events[0])
        assert not history.live()
        effect = history.tell(events[1])
        assert (effect.run.event_type, effect.run.edges) == ("RUN_COMPLETE", start.edges)
        assert history.edges(REPORT) == FROM_PEOPLE


def test_a_streaming_job_shows_its_lineage_from_its_start():
    history, origin = History(), attrs.evolve(SPARK, processing_type="STREAMING")
    assert not history.copy(PEOPLE, REPORT, origin=origin, event_type="RUN_START").held
    assert history.edges(REPORT) == FROM_PEOPLE


def test_an_overwrite_ends_earlier_writes_even_those_that_come_late():
    history = History()
    history.copy(OTHER, REPORT, origin=SPARK)
    history.copy(PEOPLE, attrs.evolve(REPORT, lifecycle="OVERWRITE"), origin=SPARK, at=9)
    history.copy(OTHER, REPORT, origin=SPARK, at=5)
    assert history.edges(REPORT) == FROM_PEOPLE
    assert history.wanted(REPORT).writes_complete


def test_a_symlink_is_another_name():
    history, hive = History(), table("db.t", namespace="hive://meta", physical=True)
    path = table("/t", namespace="hdfs://nn", physical=True, symlinks=(Symlink(*hive.id),))
    history.copy(PEOPLE, path, origin=SPARK)
    history.copy(hive, REPORT, origin=SPARK)
    assert history.edges(REPORT) == {"/t.id > id", "/t.ssn > ssn"}


def test_a_new_file_on_every_run_does_not_grow_the_state():
    history, sizes = History(max_evictable=20), []
    for number in range(260):
        history.copy(table(f"{number:03}.csv", namespace="file", type="FILE"), REPORT)
        sizes.append(len(history.records))
    assert max(sizes[200:]) <= max(sizes[100:200])  # a ledger is compacted now and then
    assert [each.name for each in history.effects[100].forgotten] == ["000.csv"]


def test_staging_tables_do_not_pile_up_and_their_sources_stay():
    history = History(max_evictable=20)
    for number in range(260):
        stage = table(f"stage_{number}")
        history.copy(PEOPLE if number else OTHER, stage, job=f"in {number}")
        history.copy(stage, REPORT, job=f"out {number}")
        history.drop(stage)
    assert len(history.state(REPORT).writes) <= 50
    assert len(history.records) < 400
    assert history.edges(REPORT) == FROM_PEOPLE | {"other.id > id", "other.ssn > ssn"}


def test_a_table_that_is_made_from_itself_each_night_stays_small():
    history = History()
    history.copy(PEOPLE, REPORT)
    for _ in range(100):
        for old, new in ((REPORT, STAGE), (STAGE, REPORT)):
            history.copy(old, new)
            history.drop(old)
    assert len(history.state(REPORT).frozen_sources) <= 48
    assert history.edges(REPORT) == FROM_PEOPLE


def test_tables_that_copy_each_other_and_are_dropped_stay_small():
    history, tables = History(), [table(f"t{number}") for number in range(12)]
    choose = random.Random(1).choice
    history.copy(PEOPLE, tables[0])
    for number in range(160):
        history.copy(choose(tables), choose(tables), job=f"job {number % 7}")
        if number % 4 == 0:
            history.drop(choose(tables))
    for state in map(history.state, tables):
        behind = [each for life in state.frozen_sources.values() for each in life.lineages]
        assert sum(len(each.inputs) for each in behind) <= 2 * (48 + 13)


def test_views_of_one_storage_that_are_filled_and_dropped_keep_their_own_jobs():
    history, tables = History(), [table(f"t{number}") for number in range(8)]
    for _ in range(3):
        for dropped in tables:
            history.drop(dropped)
            history.define(dropped, every_column(PEOPLE))
            for each in tables:
                history.write(each, {"id": (PEOPLE, "ssn")})
    assert {write.job.name for each in tables for write in history.wanted(each).writes} == {"load"}
    assert history.size() < 300_000


def test_the_index_of_readers_splits_and_empties():
    pages, source = Transaction({}, None), ("table", "", "s")
    keys = [("table", "", str(number)) for number in range(1500)]
    for key in keys + keys[:10]:
        readers.add(pages, source, key)
    assert sorted(readers.of(pages, source)) == sorted(keys)
    for key in keys:
        readers.remove(pages, source, key)
    assert not readers.exist(pages, source)
