"""A question about the past starts from a checkpoint, and gets the answer of a full replay."""

import random
import uuid

import pytest

from acl_lineage_pipeline._catalog import checkpoints, repairs, replay, store
from acl_lineage_pipeline._catalog.database import in_memory
from acl_lineage_pipeline._catalog.store import CatalogStore
from acl_lineage_pipeline._catalog.times import iso
from acl_lineage_pipeline._model import Bounds
from acl_lineage_pipeline._storage.sqlite import transaction
from acl_lineage_pipeline.catalog import Catalog
from acl_lineage_pipeline.testing import dataset
from tests.backends.generator import random_steps, seeds
from tests.backends.history import History
from tests.backends.world import World

from .facts import NAMESPACE, define, deliveries, drop, edge, write

HOUR_NS = 3600 * 10**9
START_NS = 1_772_323_200 * 10**9  # March 2026
TABLES = ["people", "stage", "report", "export"]


@pytest.fixture(autouse=True)
def close_checkpoints(monkeypatch):
    monkeypatch.setattr(checkpoints, "ENTRIES_PER_CHECKPOINT", 4)


def at(hour, payload):
    return {"ts": iso(START_NS + hour * HOUR_NS), "seq": hour, "node": "a", "payload": payload}


def history(seed, hours=60):
    """Return a definition, a write or a DROP for each hour."""
    choose = random.Random(seed)

    def fact(hour):
        target, source = choose.sample(TABLES, 2)
        shown = choose.choice(["visible", "masked"])
        run_id = str(uuid.UUID(int=hour + 1))
        return choose.choice(
            [
                define(target, ["ssn"], **{shown: ["ssn"]}),
                write(target, edge(source, "ssn", "ssn"), job=f"j{hour % 3}") | {"run_id": run_id},
                write(target, edge(source, "ssn", "ssn")) | {"run_id": run_id},
                drop(target),
            ]
        )

    return [at(hour, fact(hour)) for hour in range(hours)]


def written(rows, retention_days):
    """Write the rows one commit each. With no retention, a catalog makes no checkpoints."""
    database = in_memory()
    catalog = CatalogStore(database, retention_days=retention_days)
    for row in rows:
        catalog.add(deliveries(row))
    return database


def answers(database, hour):
    return answers_at(database, iso(START_NS + hour * HOUR_NS))


def answers_at(database, time):
    with Catalog(database).as_of(time) as then:
        names = [(found["name"], found["namespace"]) for found in then.datasets("").items]
        hops = {name: then.lineage(*name, depth=1).hops for name in names}
        return hops, then.roles(), then.access(), then.exposure_report().fields


def count(database, table):
    return database.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


@pytest.mark.parametrize("seed", seeds(1))
@pytest.mark.parametrize("delay", [0, 5, 40])
def test_every_date_has_the_answer_of_a_replay_from_the_beginning(seed, delay):
    choose = random.Random(seed)
    rows = history(seed + delay)
    rows.sort(key=lambda row: row["seq"] + delay * (choose.random() < 0.2))
    with_checkpoints, without = written(rows, 730), written(rows, None)
    assert (count(with_checkpoints, "checkpoints") > 10, count(without, "versions")) == (True, 0)
    for hour in range(0, 65, 7):
        assert answers(with_checkpoints, hour) == answers(without, hour), hour


@pytest.mark.parametrize("seed", seeds(2))
def test_so_it_has_in_a_history_with_every_kind_of_fact(seed):
    told = History(World())
    rows = [row for step in random_steps(seed, 16) for row in told.take(step)]
    with_checkpoints, without = written(rows, 730), written(rows, None)
    assert count(with_checkpoints, "checkpoints") > 2
    for time in sorted(row.get("ts") or row["eventTime"] for row in rows)[::-7]:
        assert answers_at(with_checkpoints, time) == answers_at(without, time), time


def test_a_question_replays_only_the_entries_since_a_checkpoint(monkeypatch):
    database, replayed, apply_entry = written(history(0), 730), [], store.apply_entry
    monkeypatch.setattr(store, "apply_entry", lambda *a: replayed.append(a) or apply_entry(*a))
    for hour in (10, 30, 59):
        replayed.clear()
        answers(database, hour)
        assert len(replayed) < 2 * checkpoints.ENTRIES_PER_CHECKPOINT


def test_a_replay_evicts_what_the_present_did_without_copying_the_queue(monkeypatch):
    bounds = Bounds(max_evictable=20)
    monkeypatch.setattr(replay, "Bounds", lambda: bounds)
    database = in_memory()
    catalog = CatalogStore(database, retention_days=730, bounds=bounds)
    for hour in range(50):
        catalog.add(deliveries(at(hour, drop(f"t{hour}"))))
    with Catalog(database).as_of(iso(START_NS + 50 * HOUR_NS)) as then:
        names = {found["name"] for found in then.datasets(dropped=True).items}
        queued = "SELECT count(*) FROM records WHERE subject GLOB 'spare*'"
        assert 1 < then._database.execute(queued).fetchone()[0] < 10
    assert names == {f"t{hour}" for hour in range(30, 50)}


def test_a_very_late_fact_costs_no_checkpoint_and_still_shows_from_its_date_on():
    database = written(history(1, hours=140), 730)
    before = count(database, "checkpoints")
    late = at(2, define("archive", ["x"], visible=["x"], role="auditor"))
    CatalogStore(database, retention_days=730).add(deliveries(late))
    assert count(database, "checkpoints") >= before
    later = [at(hour, drop(f"t{hour}")) for hour in range(140, 160)]
    CatalogStore(database, retention_days=730).add(deliveries(*later))
    knows_it = ["auditor" in answers(database, hour)[1] for hour in (1, 2, 70, 139, 159)]
    assert knows_it == [False, True, True, True, True]


def test_past_its_retention_the_history_levels_off_and_the_rest_is_unchanged():
    rows = history(2, hours=150)
    short, longer, whole = written(rows[:75], 1), written(rows, 1), written(rows, None)
    for table in ("journal", "checkpoints", "versions"):
        assert count(longer, table) < 1.5 * count(short, table), table
    assert answers(longer, 100)[:3] == ({}, [], [])
    for hour in (126, 135, 149):
        assert answers(longer, hour) == answers(whole, hour)


def test_a_forgotten_dataset_is_in_no_checkpoint():
    database = written(history(3), 2)
    catalog = CatalogStore(database, retention_days=2)
    with transaction(database), catalog.batch() as batch:
        repairs.erase(batch, [dataset("people", namespace=NAMESPACE)])
    for time_ns in range(START_NS + 12 * HOUR_NS, START_NS + 60 * HOUR_NS, HOUR_NS):
        rows = list(checkpoints.PastRecords(database, time_ns).stored_rows())
        assert rows
        assert [subject for subject, body, _ in rows if b"people" in subject.encode() + body] == []
