import asyncio
import threading

import attrs
import pytest

from acl_lineage_pipeline import _model, _steps
from acl_lineage_pipeline._config.model import Spec
from acl_lineage_pipeline._delivery import admission
from acl_lineage_pipeline.component import Processor
from acl_lineage_pipeline.errors import Busy, Rejected
from acl_lineage_pipeline.facts import Origin, Parent
from acl_lineage_pipeline.settings import NoSettings
from tests.delivery.rig import (
    NO_PHYSICAL,
    NO_SQL,
    Backend,
    define,
    down,
    exporter,
    holding,
    run,
    runs,
)


def test_a_batch_enters_every_queue_or_none(rig, stored):
    slow, quick = holding(), Backend()
    rig.start({"a": exporter(slow, stored=stored, queue_size=3), "b": exporter(quick)}, [NO_SQL])
    rig.submit(*runs(2))
    with pytest.raises(Busy, match="the queue of a is full"):
        rig.submit(*runs(2, start=3))
    assert quick.got == [1, 2] and rig.books()["events"] == 2
    status = rig.service.status()
    assert status["receivers"]["test"]["refused"] == status["processors"]["sql"]["incoming"] == 2


def test_an_empty_queue_admits_a_batch_of_any_size(rig, stored):
    rig.start(exporter(Backend(), stored=stored, queue_size=2, max_size=10))
    rig.submit(*runs(50))
    assert rig.counts() == {"sent": 50}


def test_a_source_that_can_wait_is_made_to(rig, stored):
    rig.start(exporter(backend := holding(), stored=stored, queue_size=2))
    rig.submit(*runs(2))
    waiting = rig.begin(rig.admit(*runs(2, start=3), when_full="wait"))
    rig.answer(backend, 1)
    assert not waiting.done()
    rig.answer(backend, 2)
    assert waiting.done() and sorted(backend.held) == [3, 4]


def test_a_source_that_must_not_wait_drops_and_counts(rig, stored):
    rig.start(exporter(holding(), stored=stored, queue_size=3))
    rig.submit(*runs(2))
    rig.submit(*runs(3, start=3), when_full="drop")
    assert rig.counts() == {"queue_fill": 3, "lost_queue": 2}


@pytest.mark.parametrize("when_full", ["wait", "refuse"])
def test_a_dropping_exporter_slows_no_other(rig, stored, when_full):
    dropper = exporter(holding(), stored=stored, queue_size=2, on_overflow="drop")
    rig.start({"a": dropper, "b": exporter(Backend())})
    for fact in runs(5):
        rig.submit(fact, when_full=when_full)
    assert rig.counts("a") == {"queue_fill": 2, "lost_queue": 3}
    assert rig.counts("b") == {"sent": 5}


def test_a_queue_is_bounded_in_bytes(rig, stored):
    sql = "x" * 10_000
    room = 25_000 if stored else 75_000
    rig.start(exporter(backend := holding(), stored=stored, max_size=room))
    for seq in (1, 2):
        rig.submit(run(seq, sql=sql, size=len(sql)))
    with pytest.raises(Busy):
        rig.submit(run(3, sql=sql, size=len(sql)))
    rig.answer(backend, 1)
    rig.submit(run(3, sql=sql, size=len(sql)))
    assert rig.counts() == {"sent": 1, "queue_fill": 2}


def test_two_pipelines_into_one_queue_are_measured_together(rig):
    pipelines = {"logs": ([], ["a"]), "logs/2": ([], ["a"])}
    rig.start(exporter(holding(), queue_size=3), pipelines=pipelines)
    rig.submit(run(1))
    with pytest.raises(Busy):
        rig.submit(run(2))
    assert rig.counts() == {"queue_fill": 2}


def test_a_position_advances_once_every_exporter_has_delivered_stored_or_counted(rig):
    memory, done = holding(), []
    rig.start({"a": exporter(memory), "b": exporter(holding(), stored=True)})
    rig.submit(*runs(2), done=lambda: done.append(True))
    rig.answer(memory, 2)
    assert not done
    rig.answer(memory, 1)
    assert done == [True]


def test_unusable_parents_are_counted(rig):
    good, bad = Parent("ns", "job", run(9).run_id), Parent("ns", "job", "not a uuid")
    rig.start(exporter(Backend()))
    rig.submit(run(1, parent=good), run(2, parent=Parent(), root_parent=good), run(3))
    assert rig.books()["parent_dropped"] == 0
    rig.submit(run(4, parent=bad), run(5, parent=good, root_parent=bad))
    assert rig.books()["parent_dropped"] == 2 and rig.counts() == {"sent": 5}


def test_a_processor_that_breaks_a_fact_costs_only_that_fact(rig, stored):
    class Breaking(Processor):
        def process(self, fact):
            return attrs.evolve(fact, datasets=()) if fact.seq == 2 else fact

    breaking = Spec("processors", "breaking", Breaking, NoSettings())
    rig.start(exporter(backend := Backend(), stored=stored), [breaking])
    rig.submit(*runs(3))
    assert backend.got == [1, 3]
    assert rig.service.status()["processors"]["breaking"]["failed"] == 1


@pytest.mark.parametrize(
    "wrong",
    [
        run(2).replace(inputs=(7,)),
        run(2).replace(datasets=None),
        run(2, "n" * 160_000),
        {"event_type": "DATASET"},
    ],
    ids=["index", "type", "limit", "no fact"],
)
def test_every_way_in_checks_a_fact(rig, stored, wrong):
    rig.start(exporter(backend := Backend(), stored=stored))
    done = []
    rig.submit(run(1), wrong, run(3), done=lambda: done.append(True))
    counters = rig.service.status()["receivers"]["test"]
    assert (backend.got, counters["accepted"], counters["invalid"], done) == ([1, 3], 2, 1, [True])


def test_a_done_that_raises_kills_no_consumer(rig, caplog):
    rig.start(exporter(backend := Backend(), num_consumers=1))
    rig.submit(run(1, "t"), done=lambda: 1 / 0)
    rig.submit(run(2, "t"))
    assert backend.got == [1, 2] and "ZeroDivisionError at" in caplog.text


def test_a_processor_in_two_pipelines_is_counted_for_each(rig):
    pipelines = {"logs": ([NO_SQL], ["a"]), "logs/2": ([NO_PHYSICAL, NO_SQL], ["b"])}
    rig.start({"a": exporter(Backend()), "b": exporter(Backend())}, pipelines=pipelines)
    rig.submit(define(1, "physical"), run(2))
    assert [rig.pipeline(name)["processor_counts"]["sql"]["incoming"] for name in pipelines] == [
        2,
        1,
    ]
    assert rig.service.status()["processors"]["sql"]["incoming"] == 3


def test_a_long_batch_gives_the_loop_a_turn_and_keeps_its_place(rig, stored, monkeypatch):
    monkeypatch.setattr(admission, "STEP_SECONDS", 0)
    rig.start(exporter(backend := Backend(), stored=stored, serial=True))
    long = runs(6)

    async def admit():
        senders = [asyncio.create_task(rig.admit(*facts)) for facts in (long, [run(7)])]
        seen = set()
        while not senders[0].done():
            seen.add(rig.service.pipelines["logs"].state.changes)
            await asyncio.sleep(0)
        await senders[1]
        return seen

    assert {2, 4} <= rig.call(admit()) and backend.got == [1, 2, 3, 4, 5, 6, 7]


def test_the_processors_take_a_long_batch_in_steps_and_it_keeps_its_place(rig, monkeypatch):
    monkeypatch.setattr(_steps, "STEP_SECONDS", 0)
    rig.start(exporter(backend := Backend(), serial=True), [NO_SQL])
    (processor,), processed = rig.service.pipelines["logs"].chain.processors, []
    monkeypatch.setattr(processor, "process", lambda fact: processed.append(fact) or fact)

    async def admit():
        senders = [asyncio.create_task(rig.admit(*facts)) for facts in (runs(200), [run(201)])]
        seen = set()
        while not all(sender.done() for sender in senders):
            seen.add(len(processed))
            await asyncio.sleep(0)
        return seen

    assert any(0 < count < 200 for count in rig.call(admit()))
    assert rig.flush() and backend.got == list(range(1, 202))


def test_the_model_works_on_a_large_fact_off_the_event_loop(rig, stored, monkeypatch):
    apply, threads = _model.apply, {}

    def noting(records, fact, **_):
        threads[fact.seq] = threading.current_thread()
        return apply(records, fact)

    monkeypatch.setattr(_model, "apply", noting)
    rig.start(exporter(backend := Backend(), stored=stored))
    rig.submit(run(1, "t"), define(2, "t", sql="x" * (2 << 20)), run(3, "t"))
    assert backend.got == [1, 2, 3] and rig.pipeline()["definitions"] == 1
    assert threads[1] is threads[3] is threading.current_thread() is not threads[2]


def test_a_queue_counts_the_whole_run_that_a_small_last_event_stands_for(rig, stored):
    rig.start(exporter(Backend(down), stored=stored, catalog=True, max_size=100_000))
    spark = {"origin": Origin(producer="spark")}
    start = run(1, "t", [f"source_{n}" for n in range(60)], event_type="RUN_START", **spark)
    rig.submit(start)
    before = rig.service.lanes["a"]._held_bytes
    rig.submit(run(2, "t", **spark).replace(run_id=start.run_id))
    assert rig.service.lanes["a"]._held_bytes > 1.8 * before


@pytest.mark.parametrize("loss", ["lost_queue", "rejected", "lost_stopped"])
def test_a_catalog_is_told_of_the_facts_that_its_lane_lost(rig, loss):
    backend = Backend((lambda _: Rejected("no")) if loss == "rejected" else down)
    rig.start(exporter(backend, catalog=True, queue_size=1, on_overflow="drop"))
    rig.submit(run(7))
    if loss == "lost_queue":
        rig.submit(run(8))
    elif loss == "lost_stopped":
        rig.stop()
    [(since, _, reason)] = backend.gaps
    assert (since, reason) == (None if loss == "lost_queue" else 7, f"a: {loss}")
