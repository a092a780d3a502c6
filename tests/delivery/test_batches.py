"""One bad fact, or a batch that is too much, must not hold up the rest."""

import pytest

from acl_lineage_pipeline.errors import Retryable
from tests.delivery.rig import Backend, exporter, run, runs

SERIAL = {"batches": True, "serial": True}
PASSING = SERIAL | {"_lets_others_pass": True}


def poisoned(*poison):
    """A backend that answers 503 to every request with one of these facts in it."""
    return Backend(refuse=lambda seqs: set(poison) & set(seqs) and Retryable("HTTP 503"))


@pytest.mark.parametrize("traits", [{"batches": True}, SERIAL])
def test_in_a_real_outage_each_fact_of_a_batch_has_its_four_tries(rig, traits):
    rig.start(exporter(backend := poisoned(*range(65)), max_retries=3, **traits))
    rig.submit(*runs(64))
    assert rig.flush() and rig.counts() == {"lost_retries": 64}
    assert {len(backend.tries(seq)) for seq in range(1, 65)} == {4} and len(backend.calls) < 16


@pytest.mark.parametrize("poison", [1, 2, 33, 64, 250, 500])
@pytest.mark.parametrize(
    "traits", [{"batches": True}, {"batches": True, "num_consumers": 1}, PASSING]
)
def test_a_fact_that_always_gets_503_holds_up_no_other(rig, stored, traits, poison):
    rig.start(exporter(backend := poisoned(poison), stored=stored, **traits))
    rig.submit(*runs(500))
    rig.advance(120)
    assert rig.counts() == {"sent": 499, "queue_fill": 1}
    assert sorted(backend.got) == [seq for seq in range(1, 501) if seq != poison]


@pytest.mark.parametrize("traits", [{"num_consumers": 1}, PASSING])
def test_it_holds_up_its_own_dataset_and_all_goes_on_once_it_is_taken(rig, traits):
    rig.start(exporter(backend := poisoned(1, 3), stored=True, **traits))
    rig.submit(run(1, "t"))
    rig.advance(60)
    rig.submit(run(2, "t"), run(3), run(4))
    rig.advance(300)
    rig.submit(run(5))
    rig.advance(30)
    assert backend.got == [4, 5]
    backend.recover()
    assert rig.flush() and [seq for seq in backend.got if seq < 3] == [1, 2]
    rig.submit(run(6, "t"), run(7, "t"), run(8))
    assert backend.got[5:] == ([6, 7, 8] if "serial" in traits else [6, 8, 7])


@pytest.mark.parametrize("traits", [SERIAL, PASSING])
def test_a_long_outage_changes_no_serial_order(rig, traits):
    rig.start(exporter(backend := poisoned(*range(200)), stored=True, **traits))
    rig.submit(*runs(150))
    rig.advance(1000)
    assert len(backend.calls) < 100
    backend.recover()
    assert rig.flush() and backend.got == list(range(1, 151))


def test_nothing_passes_in_an_exporter_that_is_only_serial(rig):
    rig.start(exporter(backend := poisoned(40), stored=True, **SERIAL))
    rig.submit(*runs(100))
    rig.advance(600)
    assert backend.got == list(range(1, 40))


@pytest.mark.parametrize("traits", [{"batches": True}, SERIAL])
def test_a_batch_that_is_too_slow_shrinks(rig, stored, traits):
    rig.start(exporter(backend := Backend(seconds_a_fact=1), stored=stored, timeout=5.5, **traits))
    rig.submit(*runs(500))
    assert rig.flush(10_000) and rig.counts() == {"sent": 500}
    assert sum(len(facts) > 5 for _, facts in backend.calls) < 150


def test_batches_grow_again(rig):
    rig.start(exporter(backend := poisoned(10), max_retries=3, **SERIAL))
    rig.submit(*runs(1500))
    assert rig.flush() and len(backend.calls[-2][1]) == 64
