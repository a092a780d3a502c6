import asyncio
from itertools import chain, pairwise, repeat

import pytest

from acl_lineage_pipeline.errors import (
    KeyRefused,
    KeyUnavailable,
    NotTried,
    Rejected,
    Retryable,
    Skipped,
)
from tests.delivery.rig import Backend, down, exporter, failing, holding, run, runs

FORBIDDEN = KeyRefused("HTTP 403", forbidden=True)
SHAPES = [{}, {"num_consumers": 1}, {"batches": True}]
SHAPES.append({"batches": True, "serial": True, "_lets_others_pass": True})


def waits(backend, seq=1):
    return [round(later - earlier, 2) for earlier, later in pairwise(backend.tries(seq))]


@pytest.mark.parametrize("answer", [down, failing])
def test_three_retries_at_half_one_and_two_seconds(rig, stored, answer):
    rig.start(exporter(backend := Backend(answer), stored=stored, max_retries=3))
    rig.submit(run(1))
    rig.advance(60)
    assert waits(backend) == [0.5, 1, 2]
    assert rig.counts() == {"lost_retries": 1}
    assert rig.books()["retried"] == 3


@pytest.mark.parametrize(("asked", "waited"), [(7, 7), (0.1, 0.5), (86_400, 30)])
def test_retry_after_is_honoured_up_to_a_bound(rig, stored, asked, waited):
    rig.start(exporter(backend := Backend(lambda _: Retryable("429", after=asked)), stored=stored))
    rig.submit(run(1))
    backend.recover()
    assert rig.flush()
    assert waits(backend) == [waited]
    assert rig.counts() == {"sent": 1}


def test_with_retries_off_there_is_one_try(rig):
    rig.start(exporter(backend := Backend(down), enabled=False))
    rig.submit(run(1))
    assert rig.counts() == {"lost_retries": 1} and len(backend.calls) == 1


def test_a_rejection_holds_up_nothing(rig, stored):
    backend = Backend(lambda d: Rejected("HTTP 422: no\nmore") if d.fact.seq == 1 else None)
    rig.start(exporter(backend, stored=stored, num_consumers=1))
    rig.submit(run(1, "t"), run(2, "t"), run(3))
    assert rig.counts() == {"rejected": 1, "sent": 2}
    assert (rig.books()["retried"], rig.books()["last_error"]) == (0, "HTTP 422: no")


def test_skipped_is_no_failure(rig, stored):
    rig.start(exporter(Backend(lambda _: Skipped("not carried")), stored=stored))
    rig.submit(run(1))
    assert rig.flush() and rig.counts() == {"skipped": 1}
    assert (rig.books()["last_error"], rig.books()["dead_letters"]) == (None, 0)


def test_a_missing_key_loses_a_fact_only_in_memory(rig, stored):
    backend = Backend(lambda _: KeyUnavailable("no key"))
    rig.start(exporter(backend, stored=stored, on_refused_key="reject"))
    rig.submit(run(1))
    rig.advance(600)
    assert rig.counts() == {"queue_fill" if stored else "lost_key": 1}


def test_an_outage_is_waited_out(rig, stored):
    rig.start(exporter(backend := Backend(down), stored=stored))
    rig.submit(run(1))
    rig.advance(3600)
    exact, later = waits(backend)[:3], waits(backend)[3:]
    assert exact == [0.5, 1, 2] and len(set(later)) > 10
    for wait, longest in zip(later, chain([4, 8, 16], repeat(30)), strict=False):
        assert 0.8 * longest <= wait <= longest
    backend.recover()
    rig.advance(30)
    assert rig.counts() == {"sent": 1}


@pytest.mark.parametrize("serial", [False, True])
def test_a_stored_facts_tries_span_minutes_however_often_it_is_flushed(rig, serial):
    rig.start(exporter(backend := Backend(failing), stored=True, serial=serial))
    rig.submit(run(1))
    while not rig.flush(2):
        pass
    assert len(backend.calls) == 11 and 120 < sum(waits(backend)) < 152
    assert [letter["outcome"] for letter in rig.letters()] == ["lost_retries"]


def test_a_stored_fact_that_fails_frees_its_consumer_but_not_its_dataset(rig):
    backend = Backend(lambda d: failing(d) if d.fact.seq == 1 else None)
    rig.start(exporter(backend, stored=True, num_consumers=1))
    rig.submit(run(1, "t"), run(2, "t"), run(3))
    assert backend.got == [3]
    rig.advance(200)
    assert backend.got == [3, 2]


def test_a_flush_tries_a_stored_queue_now(rig):
    rig.start(exporter(backend := Backend(down), stored=True))
    rig.submit(run(1))
    rig.advance(100)
    backend.recover()
    assert rig.flush(0.1) and backend.got == [1]


def test_the_timeout_bounds_a_whole_attempt(rig):
    rig.start(exporter(backend := holding(), timeout=5, max_retries=3))
    rig.submit(run(1))
    rig.advance(60)
    assert waits(backend) == [5.5, 6, 7]
    assert rig.books()["last_error"] == "no answer within 5 s"


class Unprintable(Exception):
    def __str__(self):
        raise ValueError


def raising(error):
    def answer(_):
        raise error

    return answer


@pytest.mark.parametrize(
    ("answer", "traits"),
    [
        (raising(KeyError("x")), {}),
        (raising(asyncio.CancelledError()), {}),
        (lambda _: "not an error", {"batches": True}),
        (raising(SystemExit(1)), {}),
        (raising(Unprintable()), {}),
        (lambda _: Retryable("x", after="1", outage=False), {}),
        (lambda _: Retryable("x", after=float("nan"), outage=False), {}),
        (lambda _: Retryable("\udc00", after=-(10**400), outage=False), {}),
        (lambda _: NotTried(), {"batches": True}),
        (failing, {"redact": lambda text: None}),
        (failing, {"redact": raising(ValueError())}),
        (failing, {"order_keys": lambda fact: [["unhashable"]]}),
    ],
)
def test_an_exporters_own_bug_is_counted_and_the_lane_goes_on(rig, stored, answer, traits):
    rig.start(exporter(backend := Backend(answer), stored=stored, max_retries=3, **traits))
    rig.submit(run(1))
    assert rig.flush()
    backend.recover()
    rig.submit(run(2))
    assert rig.counts() == {"lost_retries": 1, "sent": 1}


@pytest.mark.parametrize("private", [{"sql": "SELECT secret FROM t"}, {"subject": "bob"}])
def test_an_error_that_echoes_any_fact_of_its_batch_is_cut(rig, caplog, private):
    echo = Retryable(f"HTTP 503: {next(iter(private.values()))} was sent")
    rig.start(exporter(Backend(raising(echo)), batches=True, max_retries=1))
    rig.submit(run(1, **private), run(2))
    assert rig.flush()
    assert rig.books()["last_error"] == "HTTP 503: [REDACTED]"
    assert "lost_retries" in caplog.text and "was sent" not in caplog.text


def test_a_batch_has_an_outcome_for_each_fact(rig):
    outcomes = {2: Rejected("no"), 3: Skipped(), 4: Retryable("later", outage=False)}
    backend = Backend(lambda d: outcomes.pop(d.fact.seq, None))
    rig.start(exporter(backend, batches=True))
    rig.submit(*runs(5))
    assert rig.flush()
    assert [facts for _, facts in backend.calls] == [[1, 2, 3, 4, 5], [4]]
    assert rig.counts() == {"sent": 3, "rejected": 1, "skipped": 1}


def test_what_a_batch_frees_does_not_wait_for_its_retry(rig):
    backend = Backend(lambda d: down(d) if d.fact.seq == 2 else None)
    rig.start(exporter(backend, batches=True))
    rig.submit(run(1, "t"), run(2), run(3, "t"))
    assert backend.got == [1, 3]


def test_a_batch_that_fails_whole_is_tried_fact_by_fact(rig, stored):
    def answer(delivery):
        if delivery.fact.seq == 1:
            raise Rejected("HTTP 400")

    rig.start(exporter(backend := Backend(answer), stored=stored, batches=True))
    rig.submit(*runs(4))
    assert sorted(backend.got) == [2, 3, 4] and rig.counts() == {"sent": 3, "rejected": 1}


@pytest.mark.parametrize("max_retries", [0, 3])
def test_facts_behind_a_failure_in_a_serial_batch_spend_no_try(rig, stored, max_retries):
    backend = Backend(lambda d: failing(d) if d.fact.seq == 2 else None)
    traits = {"batches": True, "serial": True}
    rig.start(exporter(backend, stored=stored, max_retries=max_retries, **traits))
    rig.submit(*runs(4))
    assert rig.flush()
    assert backend.got == [1, 3, 4] and rig.counts() == {"sent": 3, "lost_retries": 1}


def test_batches_are_bounded_by_count_and_by_bytes(rig):
    rig.start(exporter(backend := Backend(), batches=True, batch_size=3, num_consumers=1))
    rig.submit(*runs(7))
    rig.submit(*[run(seq, sql="x" * (3 << 20)) for seq in (8, 9)])
    assert [len(facts) for _, facts in backend.calls] == [3, 3, 1, 1, 1]


@pytest.mark.parametrize("error", [KeyError("the key"), Retryable("later", after="1")])
def test_an_exporters_bug_is_logged_with_its_place(rig, caplog, error):
    rig.start(exporter(backend := Backend(raising(error)), max_retries=3))
    rig.submit(run(1))
    assert f"{__file__}:" in caplog.text and "the key" not in caplog.text
    backend.recover()
    assert rig.flush() and waits(backend) == [0.5]


@pytest.mark.parametrize("error", [KeyRefused("HTTP 401"), FORBIDDEN, KeyUnavailable("no key")])
def test_facts_wait_for_a_good_key(rig, stored, error):
    backend, done = Backend(lambda _: error), []
    rig.start(exporter(backend, stored=stored))
    rig.submit(*runs(3), done=lambda: done.append(True))
    rig.advance(600)
    assert rig.counts() == {"queue_fill": 3} and bool(done) == stored
    backend.recover()
    assert rig.flush(0.1) and rig.counts() == {"sent": 3} and done


@pytest.mark.parametrize("error", [KeyRefused("HTTP 401"), FORBIDDEN])
def test_a_refused_key_can_be_made_a_rejection(rig, stored, error):
    rig.start(exporter(Backend(lambda _: error), stored=stored, on_refused_key="reject"))
    rig.submit(run(1))
    assert rig.counts() == {"rejected": 1}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("bad", [{1}, {3}, {2, 4}])
@pytest.mark.parametrize("whole_call", [False, True])
def test_a_403_for_one_fact_while_others_pass_rejects_it(rig, stored, shape, bad, whole_call):
    backend = Backend(lambda d: FORBIDDEN if d.fact.seq in bad else None, seconds_a_fact=0.01)
    if whole_call:
        backend.refuse = lambda seqs: FORBIDDEN if bad & set(seqs) else None
    rig.start(exporter(backend, stored=stored, **shape))
    rig.submit(*runs(6))
    rig.advance(10)
    assert rig.counts() == {"sent": 6 - len(bad), "rejected": len(bad)}


def test_the_later_facts_of_a_forbidden_dataset_are_rejected_too(rig):
    rig.start(exporter(Backend(lambda d: FORBIDDEN if d.fact.seq < 4 else None)))
    rig.submit(run(1, "hr"), run(2, "hr"), run(3, "hr"), run(4))
    rig.advance(10)
    assert rig.counts() == {"sent": 1, "rejected": 3}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("error", [FORBIDDEN, Retryable("HTTP 500", outage=False)])
def test_a_backend_that_starts_to_fail_every_fact_is_waited_for(rig, shape, error):
    backend = Backend(lambda d: error if len(backend.received) >= 10 else None, seconds_a_fact=0.01)
    rig.start(exporter(backend, **shape))
    rig.submit(*runs(100))
    rig.advance(900)
    assert rig.counts() == {"sent": 10, "queue_fill": 90}
    backend.recover()
    assert rig.flush() and rig.counts() == {"sent": 100}


def test_a_key_that_is_revoked_between_calls_in_flight_rejects_nothing(rig):
    rig.start(exporter(backend := holding(), num_consumers=2))
    rig.submit(*runs(3))
    backend.answer = lambda _: FORBIDDEN
    rig.answer(backend, 1, FORBIDDEN)
    rig.answer(backend, 2)
    rig.advance(600)
    assert rig.counts() == {"sent": 1, "queue_fill": 2}


def test_stored_facts_that_all_get_a_500_do_not_become_dead_letters(rig):
    rig.start(exporter(backend := Backend(failing), stored=True))
    rig.submit(*runs(3))
    rig.advance(900)
    backend.recover()
    assert rig.flush() and rig.counts() == {"sent": 3}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_500_ends_a_fact_in_memory_only_once_others_pass(rig, shape):
    rig.start(exporter(Backend(lambda d: failing(d) if d.fact.seq == 1 else None), **shape))
    rig.submit(run(1))
    rig.advance(900)
    assert rig.counts() == {"queue_fill": 1}
    rig.submit(run(2))
    rig.advance(100)
    assert rig.counts() == {"sent": 1, "lost_retries": 1}


def test_the_last_error_has_a_time_and_says_when_it_is_over(rig):
    backend = Backend(lambda d: down(d) if d.fact.seq == 1 else None)
    rig.start(exporter(backend))
    assert (rig.books()["last_error_time"], rig.books()["last_error_over"]) == (None, False)
    rig.submit(run(1), run(2))
    assert rig.books()["last_error_time"].endswith("Z") and not rig.books()["last_error_over"]
    backend.recover()
    assert rig.flush() and rig.books()["last_error_over"]
