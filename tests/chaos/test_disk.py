"""The disk fills up, or the store is damaged."""

import contextlib
import resource
import subprocess

import pytest

from tests.chaos.backend import running_backend
from tests.chaos.service import PATIENCE, assert_complete, stored
from tests.peers.process import wait_until
from tests.support import cli

pytestmark = [pytest.mark.peers, pytest.mark.timeout(2 * PATIENCE)]


@pytest.fixture
def backend(service):
    """Unavailable until a test says otherwise."""
    with running_backend(lambda _: 503) as backend:
        service.configure({"openlineage": stored(backend.url)})
        yield backend


@pytest.fixture
def small_disk(service):
    service.state.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", service.state]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting is not permitted here; the file-size limit stands in")
    yield
    service.kill()
    subprocess.run(["umount", service.state], check=True)


def storage_error(service):
    return service.status()["extensions"]["file_storage"]["last_error"]


def assert_recovers(service, backend, report):
    refused_at = service.acknowledged
    assert service.books()["events"] == refused_at > 0
    backend.behave = lambda _: 201
    service.send(1000)
    service.drain()
    missing = len(backend.missing(service.acknowledged))
    report(refused_after=refused_at, missing=missing, repeats=backend.repeats)
    assert_complete(backend, service.acknowledged)
    assert backend.repeats == 0


def test_a_store_that_filled_its_disk_drains_unaided(service, backend, small_disk, report):
    service.start()

    def is_full():  # an early refusal may be for the log's space, which comes back
        service.send_until_refused(at_most=20_000)
        return service.status()["extensions"]["file_storage"]["size"] > 5 << 20

    wait_until(is_full, "a full disk", PATIENCE)
    assert storage_error(service) == "the disk is full"
    assert_recovers(service, backend, report)


def test_another_program_fills_the_disk(service, backend, small_disk, report):
    service.start()
    service.send(500)
    with contextlib.suppress(OSError), open(service.state / "hog", "wb", buffering=0) as hog:
        while True:
            hog.write(bytes(4096))
    service.send_until_refused(at_most=5000)
    assert "full" in storage_error(service)
    backend.behave = lambda _: 201
    service.drain()  # delivery needs no disk
    (service.state / "hog").unlink()
    assert_recovers(service, backend, report)


def test_writes_fail_at_a_file_size_limit(service, backend, report):
    service.start()
    _, hard = resource.prlimit(service.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(service.pid, resource.RLIMIT_FSIZE, (2 << 20, hard))
    service.send_until_refused(at_most=20_000)
    assert storage_error(service)
    resource.prlimit(service.pid, resource.RLIMIT_FSIZE, (hard, hard))
    assert_recovers(service, backend, report)


@pytest.mark.parametrize("harm", ["truncated", "overwritten"])
def test_a_damaged_store_is_refused_and_kept(service, backend, harm):
    service.start()
    service.send(1000)
    assert service.terminate() == 0
    path = service.state / "pipeline.db"
    sound = path.read_bytes()
    half = len(sound) // 2
    damaged = sound[:half] + (b"" if harm == "truncated" else b"\xa5" * (len(sound) - half))
    path.write_bytes(damaged)

    result = cli("run", "--config", service.config)
    assert result.returncode == 2 and "Traceback" not in result.stderr
    assert f"{path} is damaged" in result.stderr
    assert path.read_bytes() == damaged

    path.write_bytes(sound)
    backend.behave = lambda _: 201
    service.start()
    service.drain()
    assert_complete(backend, 1000)
