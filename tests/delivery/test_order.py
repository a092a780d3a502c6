import pytest

from tests.delivery.rig import Backend, define, down, dropping, exporter, holding, run, runs

STRICT = {"uses_definitions": True}


@pytest.mark.parametrize(
    ("first", "second", "traits", "waits"),
    [
        (run(1, "t"), run(2, "t"), {}, True),
        (define(1, "t"), run(2, "t"), {}, True),
        (run(1, "t"), define(2, "t"), {}, True),
        (define(1, "t"), run(2, reads="t"), {}, True),
        (define(1, "t"), define(2, "v", reads="t"), {}, True),
        (run(1, reads="t"), dropping(2, "t"), {}, True),
        (run(1, reads="t"), define(2, "t"), STRICT, True),
        (run(1), run(2), {"order_keys": lambda fact: [fact.job]}, True),
        (run(1, "t"), run(2, "T"), {}, True),
        (run(1), run(2), {"serial": True}, True),
        (run(1, reads="t"), define(2, "t"), {}, False),
        (run(1, "t"), run(2, reads="t"), STRICT, False),
        (run(1, reads="t"), run(2, reads="t"), STRICT, False),
        (define(1, "t"), define(2, "u"), STRICT, False),
    ],
)
def test_who_waits_for_whom(rig, stored, first, second, traits, waits):
    rig.start(exporter(backend := holding(), stored=stored, **traits))
    rig.submit(first, second)
    assert list(backend.held) == ([1] if waits else [1, 2])
    rig.answer(backend, 1)
    assert list(backend.held) == [2]


def test_order_holds_across_retries(rig, stored):
    rig.start(exporter(backend := Backend(down), stored=stored))
    rig.submit(run(1, "t"))
    backend.recover()
    rig.submit(run(2, "t"), run(3))
    assert rig.flush() and backend.got == [3, 1, 2]


def test_calls_in_flight_are_bounded(rig):
    rig.start(exporter(backend := holding(), num_consumers=4))
    rig.submit(*runs(10))
    assert list(backend.held) == [1, 2, 3, 4]


def test_a_batch_holds_no_two_facts_that_need_order(rig):
    rig.start(exporter(backend := Backend(), batches=True))
    rig.submit(run(1, "t"), run(2, "t"), run(3))
    assert [facts for _, facts in backend.calls] == [[1, 3], [2]]


def test_a_run_carries_the_definitions_of_its_admission(rig, stored):
    rig.start(exporter(backend := Backend(down), stored=stored, **STRICT))
    rig.submit(define(1, "t"), run(2, "t"), define(3, "t"), dropping(4, "t"))
    rig.submit(run(5, reads="t"), run(6, "t"), run(7, reads="t"))
    backend.recover()
    assert rig.flush()
    known = {d.fact.seq: [fact.seq for fact in d.definitions.values()] for d in backend.received}
    assert known == {1: [], 2: [1], 3: [], 4: [], 5: [4], 6: [], 7: []}


@pytest.mark.parametrize("was_serial", [True, False])
def test_order_holds_when_a_reload_changes_how_it_is_kept(rig, stored, was_serial):
    backend = holding()
    rig.start(exporter(backend, stored=stored, serial=was_serial))
    rig.submit(*[run(seq, "t") for seq in (1, 2, 3)])
    rig.reload(exporter(backend, stored=stored, serial=not was_serial))
    rig.submit(run(4, "t"))
    for seq in (1, 2, 3, 4):
        assert list(backend.held) == [seq]
        rig.answer(backend, seq)
    assert rig.counts() == {"sent": 4}


def test_a_reader_waits_for_a_rename_whatever_other_exporters_there_are(rig, stored):
    rig.start(exporter(backend := holding(), stored=stored))
    rig.submit(define(1, "old"), dropping(2, "old"))
    rig.answer(backend, 1)
    rig.answer(backend, 2)
    rig.submit(run(3, "new", reads=["old"]), run(4, reads=["new"]))
    assert list(backend.held) == [3]
