"""The disk fills up, or the store is damaged."""

import contextlib
import resource
import shutil
import subprocess

import pytest

from tests.chaos import load
from tests.chaos.backend import running_backend
from tests.chaos.service import PATIENCE, assert_complete, stored
from tests.peers.process import wait_until
from tests.storage.support import rows_in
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
        return service.status()["extensions"]["file_storage"]["size"] > 4 << 20

    wait_until(is_full, "a full disk", PATIENCE)
    assert storage_error(service) == "the disk is full"
    assert_recovers(service, backend, report)


def fill_up(path):
    with contextlib.suppress(OSError), open(path, "ab", buffering=0) as hog:
        while True:
            hog.write(bytes(4096))


def test_the_queue_shrinks_although_another_program_takes_every_free_block(
    service, backend, small_disk
):
    service.start()
    service.send_until_refused(at_most=20_000)
    fill_up(service.state / "hog")
    backend.behave = lambda _: 201

    def is_empty():
        fill_up(service.state / "hog")
        return not rows_in(service.state, "queue")

    wait_until(is_empty, "the outcomes to be committed", 60)
    assert_complete(backend, service.acknowledged)


@pytest.mark.parametrize("command", ["retry", "discard"])
def test_dead_letters_that_filled_the_disk_can_be_cleared(service, backend, small_disk, command):
    backend.behave = lambda number: 400 if load.is_run(number) else 201
    service.varied = True
    service.start()

    def is_full():
        service.send_until_refused(at_most=20_000, batch=20)
        return service.status()["extensions"]["file_storage"]["size"] > 4 << 20

    wait_until(is_full, "a full disk", PATIENCE)
    service.drain()
    assert service.terminate() == 0
    with open(service.state / "hog", "wb") as hog:  # leaves far less than the letters take
        hog.write(bytes(shutil.disk_usage(service.state).free - (640 << 10)))
    backend.behave = lambda _: 201
    everything = ["--all"] if command == "discard" else []
    result = cli("dead-letters", command, *everything, "--config", service.config)
    assert result.returncode == 0, result.stderr
    assert rows_in(service.state, "dead_letters") == 0
    if command == "retry":
        assert backend.missing(service.acknowledged) == []
    service.start()
    service.send(20)


def test_another_program_fills_the_disk(service, backend, small_disk, report):
    service.start()
    service.send(500)
    fill_up(service.state / "hog")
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
