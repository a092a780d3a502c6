"""The process dies, or is stopped at a bad moment."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.chaos.backend import closed_port, running_backend
from tests.chaos.service import FULL, PATIENCE, QUICK_RETRIES, assert_complete, stored
from tests.peers.process import wait_until

pytestmark = [pytest.mark.peers, pytest.mark.timeout(2 * PATIENCE)]


def test_sigkills_under_load_with_a_flaky_backend(service, report):
    kills = 100 if FULL else 8
    moments, faults = random.Random(1), random.Random(2)
    actions, weights = (201, 503, 500, "reset", "take and reset"), (92, 3, 2, 2, 1)
    enough = threading.Event()

    def send():
        while not enough.is_set():
            service.send(40)

    with (
        running_backend(lambda _: faults.choices(actions, weights)[0]) as backend,
        ThreadPoolExecutor(1) as pool,
    ):
        service.configure({"openlineage": stored(backend.url, queue={"queue_size": 10_000})})
        sender = pool.submit(send)
        try:
            for kill in range(kills):
                started = time.monotonic()
                service.start()
                startup = time.monotonic() - started
                before = len(backend.taken)
                wait_until(lambda before=before: len(backend.taken) > before, "load", PATIENCE)
                time.sleep(moments.uniform(0, 0.6))
                service.kill()
                if kill % 5 == 0:  # once more, late in a start, where it recovers the store
                    service.spawn()
                    time.sleep(startup * moments.uniform(0.7, 1.1))
                    service.kill()
        finally:
            enough.set()
        service.start()
        sender.result()
        service.drain()
        report(
            kills=kills + len(range(0, kills, 5)),
            acknowledged=service.acknowledged,
            missing=len(backend.missing(service.acknowledged)),
            out_of_order=len(backend.out_of_order),
            repeats=backend.repeats,
        )
        assert_complete(backend, service.acknowledged)
        assert service.books()["dead_letters"] == 0


@pytest.mark.parametrize("retries", [True, False], ids=["retries on", "retries off"])
def test_sigterm_while_the_backend_is_down(service, report, retries):
    count = 20_000 if FULL else 1000
    with closed_port() as port:
        retry = QUICK_RETRIES | {"enabled": retries}
        exporter = stored(f"http://127.0.0.1:{port}", retry_on_failure=retry)
        service.configure({"openlineage": exporter}).start()
        service.send(count)
        wait_until(lambda: service.books()["retried"], "a retry", PATIENCE)
        started = time.monotonic()
        assert service.terminate() == 0
        stop = time.monotonic() - started
        with running_backend(port=port) as backend:
            service.start()
            service.drain()
            missing = len(backend.missing(count))
            report(facts=count, missing=missing, repeats=backend.repeats, stop_ms=stop * 1000)
            assert_complete(backend, count)
            assert backend.repeats == 0
