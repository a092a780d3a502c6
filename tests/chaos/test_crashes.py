"""The process is stopped at a bad moment."""

import time

import pytest

from tests.chaos.backend import closed_port, running_backend
from tests.chaos.service import FULL, PATIENCE, QUICK_RETRIES, assert_complete, stored
from tests.peers.process import wait_until

pytestmark = [pytest.mark.peers, pytest.mark.timeout(2 * PATIENCE)]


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
