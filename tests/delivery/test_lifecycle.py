"""Flush, stop and reload."""

import asyncio
import contextlib

import pytest

from acl_lineage_pipeline.errors import Busy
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


async def hang(delivery):
    await asyncio.Event().wait()


async def drip(delivery):
    while True:
        await asyncio.sleep(0.1)


async def ignore_one_cancellation(delivery):
    with contextlib.suppress(asyncio.CancelledError):
        await hang(delivery)
    await asyncio.sleep(5)


@pytest.mark.parametrize("answer", [hang, drip, down, ignore_one_cancellation])
def test_a_stop_takes_under_two_seconds(rig, stored, answer):
    rig.start(exporter(Backend(answer), stored=stored))
    done = []
    rig.submit(*runs(40), done=lambda: done.append(True))
    began = rig.now
    rig.stop()
    assert rig.now - began < 2
    rig.advance(60)
    assert rig.counts() == {"queue_fill" if stored else "lost_stopped": 40}
    assert bool(done) == stored and not rig.tasks


def test_a_stop_delivers_what_it_can(rig):
    rig.start(exporter(Backend(lambda _: asyncio.sleep(0.1))))
    rig.submit(run(1, "t"), run(2, "t"))
    rig.stop()
    assert rig.counts() == {"sent": 2}


def test_a_stop_ends_every_wait(rig, stored):
    rig.start(exporter(holding(), stored=stored, queue_size=1))
    rig.submit(run(1))
    sender = rig.begin(rig.admit(run(2), when_full="wait"))
    flush = rig.begin(rig.service.flush(None))
    rig.stop()
    assert isinstance(sender.exception(), Busy) and flush.result() is False
    with pytest.raises(Busy, match="stopping"):
        rig.submit(run(3))


def test_a_flush_leaves_the_lane_running(rig, stored):
    rig.start(exporter(backend := holding(), stored=stored))
    rig.submit(run(1))
    assert not rig.flush(3)
    rig.answer(backend, 1)
    assert rig.flush(3)
    backend.recover()
    rig.submit(run(2))
    assert rig.counts() == {"sent": 2}


def test_a_flush_does_not_wait_for_later_facts(rig, stored):
    rig.start(exporter(backend := holding(), stored=stored))
    rig.submit(run(1))
    flush = rig.begin(rig.service.flush(None))
    rig.submit(run(2), run(3))
    rig.answer(backend, 2)
    assert not flush.done()
    rig.answer(backend, 1)
    assert flush.result() is True


def test_an_idle_lane_has_no_task_and_keeps_no_fact(rig, stored):
    rig.start(exporter(backend := Backend(down), stored=stored))
    idle = rig.tasks
    assert len(idle) == 1 + stored  # the service's own: for silent RENAMEs, and for the store
    rig.submit(run(1, "t", reads="u"), dropping(2, "u"))
    assert rig.tasks > idle
    backend.recover()
    assert rig.flush() and rig.tasks == idle
    assert not rig.service.lanes["a"]._sender.scheduler._order._users


def test_a_reload_keeps_the_queue_and_the_books(rig, stored):
    old, new = holding(), Backend()
    rig.start(exporter(old, stored=stored))
    rig.submit(run(1, "t"), run(2, "t"), run(3))
    rig.answer(old, 3, down(None))
    rig.reload(exporter(new, stored=stored))
    assert new.got == [3]
    rig.answer(old, 1)
    assert (old.got, new.got) == ([1], [3, 2]) and rig.counts() == {"sent": 3}


def test_a_reload_that_makes_room_wakes_a_waiting_source(rig):
    rig.start(exporter(backend := holding(), queue_size=1))
    rig.submit(run(1))
    sender = rig.begin(rig.admit(run(2), when_full="wait"))
    rig.reload(exporter(backend, queue_size=2))
    assert sender.done() and list(backend.held) == [1, 2]


def test_a_removed_exporter_holds_back_no_source_and_no_position_passes_what_it_lost(rig):
    staying, done = exporter(backend := Backend()), []
    rig.start({"a": exporter(holding(), queue_size=1), "b": staying})
    rig.submit(run(1), done=lambda: done.append(True))
    sender = rig.begin(rig.admit(run(2), when_full="wait"))
    rig.reload({"b": staying})
    assert rig.counts("a") == {"lost_stopped": 1}
    assert not done and sender.done() and backend.got == [1, 2]


def test_tightened_filters_reach_what_is_queued(rig, stored):
    settings = exporter(backend := Backend(down), stored=stored, uses_definitions=True)
    rig.start(settings)
    rig.submit(define(1, "physical"), define(2, "t", sql="SELECT 1"))
    rig.submit(run(3, "t", reads=["physical"], sql="SELECT 2"))
    rig.reload(settings, [NO_SQL, NO_PHYSICAL])
    backend.recover()
    assert rig.flush() and rig.counts() == {"skipped": 1, "sent": 2}
    assert "SELECT" not in repr(backend.received) and "'physical'" not in repr(backend.received)


def test_a_new_backend_gets_the_live_definitions_in_their_order(rig, stored):
    rig.start(exporter(Backend(url="old"), stored=stored))
    rig.submit(define(1, "c"), define(2, "physical"), define(3, "b"), define(4, "gone"))
    rig.submit(define(5, "a", sql="SELECT 1"), dropping(6, "gone"), run(7, "c"))
    rig.reload(exporter(new := Backend(url="new"), stored=stored), [NO_SQL, NO_PHYSICAL])
    assert rig.flush() and new.got == [1, 3, 5] and not new.received[-1].fact.sql
    assert rig.books()["bootstrap"] == "sent 3"


def test_a_backfill_waits_for_room_and_never_lands_behind_a_newer_definition(rig):
    rig.start(exporter(Backend(url="old")))
    rig.submit(*[define(seq, f"t{seq}") for seq in range(1, 301)])
    rig.reload(exporter(new := Backend(down, "new"), queue_size=200, on_overflow="drop"))
    rig.submit(define(301, "t300"))
    new.recover()
    assert rig.flush() and not rig.books()["lost_queue"]
    assert set(new.got) == set(range(1, 302)) - {300}
