"""Kills, reloads, resends and dead-letter retries, with the store and catalog on one full disk."""

import contextlib
import random
import shutil
import signal
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from acl_lineage_pipeline.catalog import Catalog
from tests.chaos import load
from tests.chaos.backend import running_backend
from tests.chaos.service import FULL, PATIENCE, QUICK_RETRIES, process_in, stored
from tests.forks import shared_parent
from tests.peers.process import wait_until
from tests.storage.support import sql

pytestmark = [pytest.mark.peers, pytest.mark.timeout(2 * PATIENCE)]

ROUNDS, KILLS_A_ROUND = (4, 250) if FULL else (1, 20)
DISK_BYTES = 32 << 20
FAULTS = {201: 92, 503: 3, 500: 2, "reset": 2, "take and reset": 1}


class Chaos:
    def __init__(self, service, backend, catalog, commands):
        self.service, self.backend, self.catalog = service, backend, catalog
        self.commands = commands
        self.done = Counter()
        self.rejected = set()
        self.in_outage = False
        self.pause = 0.06
        self.enough = threading.Event()
        self._moments, self._faults = random.Random(1), random.Random(2)
        backend.behave = self._behave

    def _behave(self, number):
        if self.in_outage:
            return 503
        if load.is_run(number) and number % 89 == 1 and number not in self.rejected:
            self.rejected.add(number)
            return 400
        return self._faults.choices(list(FAULTS), list(FAULTS.values()))[0]

    def configure(self):
        queue = {"num_consumers": self._moments.randint(4, 24)}
        catalog = {
            "path": str(self.catalog),
            "retry_on_failure": QUICK_RETRIES,
            "sending_queue": {"storage": "file_storage"},
        }
        exporters = {"openlineage": stored(self.backend.url, queue=queue), "catalog": catalog}
        self.service.configure(exporters)

    def send(self):
        while not self.enough.is_set():
            self.service.send(20)
            time.sleep(self.pause)

    def kill(self, times):
        service, moments = self.service, self._moments
        for _ in range(times):
            if moments.random() < 0.15:  # in a start, where it recovers the store
                service.spawn()
                time.sleep(moments.uniform(0, 0.15))
            else:
                service.start()
                time.sleep(moments.uniform(0, 0.3))
                moments.choice([self.reload, self.resend, self.retry_letters, lambda: None])()
                time.sleep(moments.uniform(0, 0.3))
            service.kill()
            self.done["kills"] += 1

    def reload(self):
        self.configure()
        self.service.signal(signal.SIGHUP)
        self.done["reloads"] += 1

    def resend(self):
        self.service.begin_resend()
        self.done["resends"] += 1

    def retry_letters(self):
        words = ["dead-letters", "retry", "--config", self.service.config]
        log = self.service.log.with_name("retry.log")
        assert self.commands.spawn(words, log).wait() == 0, log.read_text()
        self.done["letter_retries"] += 1

    def fill_the_disk(self):
        disk = self.catalog.parent
        if disk.is_mount():  # the catalog's history would soon leave the store no room to fill
            size = shutil.disk_usage(disk).used + DISK_BYTES
            subprocess.run(["mount", "-o", f"remount,size={size}", disk], check=True)
        self.in_outage, self.pause = True, 0
        self.service.start()
        wait_until(self._is_full, "a full disk", PATIENCE)
        self.service.kill()
        self.pause = 0.06
        self.done["full_disks"] += 1

    def _is_full(self):
        time.sleep(0.1)
        storage = self.service.status()["extensions"]["file_storage"]
        return storage["last_error"] and storage["size"] > DISK_BYTES // 8

    def run(self):
        for _ in range(ROUNDS):
            self.kill(KILLS_A_ROUND * 7 // 10)
            self.fill_the_disk()
            self.kill(KILLS_A_ROUND // 10)
            self.in_outage = False
            self.kill(KILLS_A_ROUND * 2 // 10)
            self.service.start()
            wait_until(lambda: self.service.books()["queue_fill"] < 200, "room", PATIENCE)
            assert self.service.terminate() == 0


@contextlib.contextmanager
def small_disk(path):
    """A 32 MiB disk, or, where mounting is not permitted, a store of about that size."""
    path.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", f"size={DISK_BYTES}", "tmpfs", path]
    if subprocess.run(mount, capture_output=True).returncode:
        yield {"max_size": "20MiB"}
        return
    try:
        yield {}
    finally:
        subprocess.run(["umount", path], check=True)


def sources_of(catalog, namespace, name):
    """Its own edges, and every present field behind it.

    Not the ended lives on the way: a resend changes how many of those are summed up as one.
    """
    found = catalog.lineage(name, namespace, limit=10**6)
    own = (hop.step for hop in found.hops if hop.near == found.start)
    return (
        {(step.source.name, step.source.field, step.target.field, step.job) for step in own},
        {hop.step.source for hop in found.hops if not hop.step.source.life},
    )


def shown_by(path):
    with Catalog.open(path) as catalog:
        names = [("acl://test", f"shop.main.t{number}") for number in range(load.DATASETS)]
        # Less the log of runs, in which a repeat after a crash may stand elsewhere.
        described = [catalog.describe(*name) | {"runs": []} for name in names]
        sources = [sources_of(catalog, *name) for name in names]
        return described, sources, catalog.access(), catalog.exposures()


def clean_catalog(directory, count):
    directory.mkdir()
    with process_in(directory) as clean:
        clean.varied = True
        clean.configure({"catalog": {"path": str(directory / "catalog.db")}}).start()
        clean.send(count, batch=500)
        clean.drain("catalog")
        assert clean.books("catalog")["sent"] == count and clean.terminate() == 0
    return directory / "catalog.db"


def test_everything_at_once(tmp_path, report):
    disk, parent = tmp_path / "disk", shared_parent()
    with (
        small_disk(disk) as storage,
        process_in(tmp_path) as service,
        running_backend() as backend,
        ThreadPoolExecutor(1) as pool,
    ):
        service.state, service.storage = disk / "state", storage
        service.parent, service.varied = parent, True
        chaos = Chaos(service, backend, disk / "catalog.db", parent)
        chaos.configure()
        sender = pool.submit(chaos.send)
        try:
            chaos.run()
        finally:
            chaos.enough.set()
            chaos.in_outage = False
            service.kill()
            service.start()
        sender.result()
        service.drain("openlineage", "catalog")
        time.sleep(0.2)  # for the last outcomes to be committed
        chaos.retry_letters()
        wait_until(lambda: not service.books()["dead_letters"], "the letters to go", PATIENCE)
        service.drain("openlineage", "catalog")
        assert service.terminate() == 0
        assert sql(service.state, "SELECT DISTINCT exporter, reason FROM dead_letters") == []

        count = service.acknowledged
        # A letter that is retried comes after newer runs, as the manual says.
        out_of_order = set(backend.out_of_order) - chaos.rejected
        report(
            **chaos.done,
            acknowledged=count,
            dead_letters=len(chaos.rejected),
            missing=len(backend.missing(count)),
            out_of_order=len(out_of_order),
            repeats=backend.repeats,
        )
        assert (backend.missing(count), out_of_order, backend.altered) == ([], set(), [])
        assert backend.stale_definitions() == []
        # On a full disk, SQLite leaves the last commits in its log beside the file.
        for file in disk.glob("catalog.db*"):
            shutil.copy(file, tmp_path)  # to look into, once the disk is gone
    assert shown_by(tmp_path / "catalog.db") == shown_by(clean_catalog(tmp_path / "clean", count))
