"""A backend is down, hangs, or cannot take one fact."""

import contextlib
import json
import time

import pytest

from tests.chaos.backend import closed_port, running_backend
from tests.chaos.service import FULL, PATIENCE, assert_complete, stored
from tests.peers.process import wait_until
from tests.support import cli

pytestmark = [pytest.mark.peers, pytest.mark.timeout(2 * PATIENCE)]


def test_a_long_outage_costs_no_memory(service, report):
    count = 500_000 if FULL else 30_000
    with closed_port() as port:
        service.configure({"openlineage": stored(f"http://127.0.0.1:{port}")}).start()
        started = time.monotonic()
        service.send(count // 5)
        early = service.memory("VmRSS")
        service.send(count - count // 5)
        late, filled = service.memory("VmRSS"), time.monotonic()
        assert service.books()["queue_fill"] == count
        disk = _bytes_in(service.state)
        with running_backend(port=port) as backend:
            service.drain()
            report(
                facts=count,
                missing=len(backend.missing(count)),
                repeats=backend.repeats,
                mb_at_a_fifth=early,
                mb_when_all_queued=late,
                peak_mb=service.memory("VmHWM"),
                disk_mb=disk / 1e6,
                taken_in_per_s=count / (filled - started),
                delivered_per_s=count / (time.monotonic() - filled),
            )
            assert_complete(backend, count)
    assert backend.repeats == 0
    assert late < early + 20 and service.memory("VmHWM") < 200
    wait_until(lambda: _bytes_in(service.state) < 2e6, "space to be given back", PATIENCE)


def _bytes_in(directory):
    return sum(file.stat().st_size for file in directory.iterdir())


@pytest.mark.parametrize("fault", ["down", "hanging"])
def test_one_of_three_backends_fails(service, report, fault):
    room = 20_000 if FULL else 1000
    healthy = ("openlineage/a", "openlineage/b")
    with contextlib.ExitStack() as stack:
        port = stack.enter_context(closed_port())
        others = [stack.enter_context(running_backend()) for _ in healthy]
        exporters = {name: stored(each.url) for name, each in zip(healthy, others, strict=True)}
        exporters["openlineage/c"] = stored(f"http://127.0.0.1:{port}", queue={"queue_size": room})
        service.configure(exporters).start()

        def pace():
            started = time.monotonic()
            service.send(room)
            service.drain(*healthy)
            return room / (time.monotonic() - started)

        with running_backend(port=port) as third:
            all_up = pace()
            service.drain(*exporters)
        assert_complete(third, room)
        if fault == "hanging":
            third = stack.enter_context(running_backend(lambda _: "hang", port=port))
        one_failing = pace()
        for backend in others:
            assert_complete(backend, 2 * room)
        assert [service.offer(100) for _ in range(3)] == [503] * 3
        assert [service.books(name)["events"] for name in exporters] == [2 * room] * 3

        if fault == "hanging":
            third.behave = lambda _: 201
        else:
            third = stack.enter_context(running_backend(port=port))
        service.send(100)
        service.drain(*exporters)
        repeats = sum(backend.repeats for backend in others)
        report(per_s_all_up=all_up, per_s_one_failing=one_failing, repeats_to_the_others=repeats)
        assert repeats == 0
        assert sorted(third.taken) == list(range(room, 2 * room + 100)) and not third.out_of_order
        for backend in others:
            assert_complete(backend, 2 * room + 100)


def test_a_fact_that_always_gets_a_500(service, report):
    poison = 7
    with running_backend(lambda number: 500 if number == poison else 201) as backend:
        service.configure({"openlineage": stored(backend.url)}).start()
        service.send(1000)
        service.drain()
        report(tries=backend.tries[poison], others_delivered=len(backend.taken))
        assert backend.missing(1000) == [poison] and backend.tries == {poison: 11}
        assert backend.out_of_order == []
        wait_until(lambda: service.books()["dead_letters"] == 1)
        letter = json.loads(
            cli("dead-letters", "list", "--json", "--config", service.config).stdout
        )
        assert (letter["outcome"], letter["reason"]) == ("lost_retries", "HTTP 500")
