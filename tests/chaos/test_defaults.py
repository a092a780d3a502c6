"""A config that names only its endpoints loses nothing."""

import contextlib
import json
import random
import time

import pytest

from tests.chaos.backend import running_backend
from tests.chaos.service import PATIENCE, assert_complete, process_in
from tests.forks import shared_parent
from tests.peers.process import wait_until

pytestmark = [pytest.mark.peers, pytest.mark.timeout(2 * PATIENCE)]
FAULTS = (503, "reset", 401, 403, 500)


@contextlib.contextmanager
def smallest_service(directory, behave):
    directory.mkdir()
    with process_in(directory) as service, running_backend(behave) as backend:
        listener = {"endpoint": f"127.0.0.1:{service._otlp}"}
        config = {
            "receivers": {"otlp": {"protocols": {"http": listener}}},
            "exporters": {"openlineage": {"endpoint": backend.url}},
        }
        service.config.write_text(json.dumps(config))
        service.parent = shared_parent()
        yield service, backend


def test_two_configs_side_by_side_through_outages_and_kills(tmp_path, state_directory):
    answer, moments = 201, random.Random(1)
    with (
        smallest_service(tmp_path / "a", lambda _: answer) as first,
        smallest_service(tmp_path / "b", lambda _: answer) as second,
    ):
        for fault in FAULTS:
            for (service, _), count in ((first, 40), (second, 60)):
                service.kill()
                service.start()
                answer = 201
                service.send(count, batch=20)
                answer = fault
                service.send(count, batch=20)
            time.sleep(moments.uniform(0, 0.3))
        time.sleep(4)  # longer than the first three waits
        answer = 201
        for service, backend in (first, second):
            count = service.acknowledged
            wait_until(lambda b=backend, c=count: not b.missing(c), "every fact", PATIENCE)
            assert service.terminate() == 0
            assert_complete(backend, count)
            assert len(backend.taken) == count
            assert f"the store is in {state_directory}" in service.log.read_text()
