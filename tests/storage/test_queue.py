"""What is acknowledged, what survives a restart, and what a failing disk does."""

import asyncio

import pytest

from acl_lineage_pipeline._storage import records, tables
from acl_lineage_pipeline.errors import Busy, Rejected
from tests.delivery.rig import (
    NO_PHYSICAL,
    NO_SQL,
    Backend,
    define,
    down,
    dropping,
    exporter,
    holding,
    run,
    runs,
)
from tests.storage.support import failing_in, rows_in, sql, stalled


def catalog(backend, **settings):
    return exporter(backend, stored=True, uses_definitions=True, **settings)


def known_to(backend):
    return {d.fact.seq: [fact.seq for fact in d.definitions.values()] for d in backend.received}


def side_by_side(rig, *batches):
    """Admit these in one group commit. For each, its count or its error."""

    async def admit():
        async with stalled(rig.store):
            tasks = [asyncio.create_task(rig.admit(*batch)) for batch in batches]
            await asyncio.sleep(0)
        return await asyncio.gather(*tasks, return_exceptions=True)

    return rig.call(admit())


def test_nothing_is_acknowledged_or_sent_before_the_commit(rig):
    rig.start({"a": catalog(stored := holding()), "b": exporter(memory := Backend())})
    committed_when_done = []

    def done():
        committed_when_done.append(rows_in(rig.directory, "queue"))

    async def admit():
        async with stalled(rig.store):
            sender = asyncio.create_task(rig.admit(*runs(3), done=done))
            for _ in range(20):
                await asyncio.sleep(0)
            assert not (sender.done() or stored.calls or memory.calls or committed_when_done)
        await sender
        return rows_in(rig.directory, "queue")

    assert rig.call(admit()) == 3 and committed_when_done == [3]


def test_a_sender_that_leaves_during_the_commit_costs_nothing(rig):
    rig.start(catalog(backend := Backend()))

    async def leave():
        async with stalled(rig.store):
            sender = asyncio.create_task(rig.admit(run(1)))
            await asyncio.sleep(0)
            sender.cancel()

    rig.call(leave())
    assert backend.got == [1] and rig.counts() == {"sent": 1}


def test_order_and_definitions_hold_across_restarts(rig):
    facts = [define(1, "t"), run(2, "t"), define(3, "t"), run(4, "t"), dropping(5, "t")]
    for fact in [*facts, run(6, reads="t"), run(7, "t"), run(8, "t")]:
        rig.start(catalog(Backend(down)))
        rig.submit(fact)
        rig.write(tables.forget_unneeded_definitions)
    rig.start(catalog(backend := Backend()))
    assert rig.flush() and backend.got == [1, 2, 3, 4, 5, 6, 7, 8]
    assert known_to(backend) == {1: [], 2: [1], 3: [], 4: [3], 5: [], 6: [5], 7: [], 8: []}
    assert rig.books()["events"] == 8


def test_a_restart_with_an_empty_queue_keeps_the_definitions_in_force(rig):
    rig.start(catalog(Backend()))
    rig.submit(*runs(20, start=100), define(1, "t"), define(2, "t"))
    rig.start(catalog(Backend(down)))
    rig.submit(run(3, "t"), define(4, "t"), run(5, "t"))
    rig.start(catalog(backend := Backend()))
    assert known_to(backend) == {3: [2], 4: [], 5: [4]}


def test_a_long_queue_passes_through_a_small_window_in_order(rig):
    rig.start(catalog(backend := Backend(down)))
    facts = [run(seq, f"t{seq % 3}") for seq in range(1, 6001)]
    for start in range(0, 5900, 100):
        rig.submit(*facts[start : start + 100])
    assert len(rig.service.lanes["a"]._sender.scheduler.entries) <= 4096
    backend.recover()
    flush = rig.begin(rig.service.flush(None))
    rig.submit(*facts[5900:])
    assert rig.flush() and flush.result()
    for rest in range(3):
        got = [seq for seq in backend.got if seq % 3 == rest]
        assert got == [seq for seq in range(1, 6001) if seq % 3 == rest]


def test_a_commit_that_fails_half_way_leaves_no_trace(rig):
    rig.start({"a": catalog(backend := Backend()), "b": exporter(Backend())})
    rig.submit(define(1, "t"))
    batch = [run(2, reads="t"), dropping(3, "t")]
    with failing_in("write", module=records), pytest.raises(Busy, match="disk is full"):
        rig.submit(*batch)
    assert rig.flush() and rows_in(rig.directory, "queue") == 0
    assert rig.counts("a") == rig.counts("b") == {"sent": 1}
    rig.submit(*batch)
    assert known_to(backend)[2] == [1]


@pytest.mark.parametrize(("refused", "in_force"), [({2}, 3), ({3}, 2), ({2, 3}, 1)])
def test_one_batch_of_a_group_fails_alone(rig, refused, in_force):
    rig.start(catalog(backend := Backend()))
    rig.submit(define(1, "t"))

    def is_refused(rows):
        return any(b"refused" in row[4] for row in rows)

    batches = [[define(seq, "t", sql="refused" * (seq in refused))] for seq in (2, 3)]
    with failing_in("enqueue", is_refused):
        errors = side_by_side(rig, *batches)
    assert {seq for seq, error in zip((2, 3), errors, strict=True) if error != 1} == refused
    rig.submit(run(4, "t"))
    rig.start(catalog(backend))
    rig.submit(run(5, "t"))
    assert known_to(backend)[4] == known_to(backend)[5] == [in_force]


def test_a_source_that_can_wait_outlasts_a_full_disk(rig):
    rig.start(catalog(backend := Backend()))
    with failing_in("enqueue"):
        sender = rig.begin(rig.admit(run(1), when_full="wait"))
        rig.advance(5)
        assert not sender.done() and not backend.calls
    rig.advance(1)
    assert sender.done() and backend.got == [1]
    assert rig.service.status()["extensions"]["file_storage"]["last_error"] is None


def test_a_dropping_exporter_counts_what_the_disk_refused_and_definitions_catch_up(rig):
    exporters = {"a": catalog(stored := Backend(), on_overflow="drop"), "b": exporter(Backend())}
    rig.start(exporters)
    rig.submit(define(1, "t"))
    with failing_in("enqueue"):
        rig.submit(define(2, "t"))
    assert (rig.counts("a"), rig.counts("b")) == ({"sent": 1, "lost_queue": 1}, {"sent": 2})
    rig.submit(run(3))
    rig.start(exporters)
    rig.submit(run(4, "t"))
    assert known_to(stored)[4] == [2]


def test_outcomes_reach_the_disk_in_order_once_it_has_room(rig):
    rig.start(catalog(Backend(lambda d: Rejected("no") if d.fact.seq == 1 else None)))
    with failing_in("settle", lambda settled: any(settled.values())):
        for fact in [define(seq, "t") for seq in range(1, 101)]:
            rig.submit(fact)
            rig.advance(0.06)
        # With only the first left, a crash now would send the oldest definition last.
        assert rows_in(rig.directory, "queue") == 100
    rig.advance(1)
    assert (rows_in(rig.directory, "queue"), rows_in(rig.directory, "dead_letters")) == (0, 1)


def test_a_read_that_fails_is_shown_and_tried_again(rig):
    rig.start(catalog(Backend(down)))
    rig.submit(run(1))
    rig.stop()
    with failing_in("page"):
        rig.start(catalog(backend := Backend()))
        assert "cannot read the stored queue" in rig.books()["last_error"]
        rig.submit(run(2))
    assert rig.flush() and backend.got == [1, 2]


@pytest.mark.parametrize("body", [b"", b"\x00" * 40, "text", 7])
def test_a_damaged_fact_becomes_a_dead_letter_and_costs_no_other(rig, body):
    rig.start(catalog(Backend(down)))
    rig.submit(*runs(3))
    rig.stop()
    sql(rig.directory, "UPDATE queue SET body = ? WHERE id = (SELECT min(id) FROM queue)", body)
    rig.start(catalog(backend := Backend()))
    assert backend.got == [2, 3] and rig.counts() == {"sent": 2, "rejected": 1}
    rig.retry_letters()
    assert ["checksum" in letter["reason"] for letter in rig.letters()] == [True]


def test_a_queue_whose_exporter_has_left_is_reported_and_kept(rig, caplog):
    staying = exporter(Backend())
    rig.start({"a": catalog(Backend(down)), "b": staying})
    rig.submit(*runs(3))
    for leave in (rig.reload, rig.start):
        caplog.clear()
        leave({"b": staying})
        assert rig.service.status()["extensions"]["file_storage"]["orphans"] == {"a": 3}
        assert "3 facts are stored for the exporter a" in caplog.text
    rig.submit(run(4))
    rig.reload({"a": catalog(backend := Backend()), "b": staying})
    assert backend.got == [1, 2, 3]
    assert rig.service.status()["extensions"]["file_storage"]["orphans"] == {}


def test_filters_tightened_over_a_restart_apply_on_the_way_out_and_rewrite_nothing(rig):
    rig.start(catalog(Backend(down, "old")))
    rig.submit(define(1, "physical"), define(2, "t", sql="SELECT 1"))
    rig.submit(run(3, "t", reads=["physical"], sql="SELECT 2"))
    rig.start(catalog(backend := Backend(url="new")), [NO_SQL, NO_PHYSICAL])
    rig.submit(run(4, "t"))
    assert rig.flush() and backend.got == [2, 3, 2, 4]
    assert "SELECT" not in repr(backend.received) and "'physical'" not in repr(backend.received)
    rig.start(catalog(backend := Backend(url="loosened")))
    assert rig.flush() and backend.got == [1, 2] and backend.received[1].fact.sql == "SELECT 1"


def test_what_a_processor_strips_never_reaches_the_disk(rig):
    rig.start(catalog(Backend(down)), [NO_SQL])
    rig.submit(define(1, "kept", sql="SELECT 'planted'"))
    rig.stop()
    everything = b"".join(path.read_bytes() for path in rig.directory.iterdir())
    assert b"kept" in everything and b"planted" not in everything


@pytest.mark.parametrize("stored", [True, False])
def test_a_new_backend_is_filled_once_and_a_restart_sends_nothing(rig, stored):
    def start(url):
        backend = Backend(url=url)
        rig.start({"a": exporter(backend, stored=stored), "b": catalog(Backend())})
        assert rig.flush()
        return backend

    first = start("first")
    rig.submit(define(1, "t"), define(2, "u"), define(3, "t"), dropping(4, "u"), run(5))
    assert len(first.got) == 5
    assert [start(url).got for url in ("first", "second", "second")] == [[], [3], []]
