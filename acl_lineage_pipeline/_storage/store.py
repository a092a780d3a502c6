"""The open store. One thread owns the connection and commits in groups, in the order asked."""

import asyncio
import contextlib
import logging
import queue
import sqlite3
import threading
import time
from collections.abc import Callable
from itertools import groupby
from pathlib import Path
from typing import Any, TypeVar

import attrs

from ..errors import Busy
from . import database, tables

T = TypeVar("T")

_SETTLE_DELAY = 0.05
_TIDY_SECONDS = 2.0
_FREED_PER_TIDY = 8192  # pages; more at once would hold up commits


@attrs.define
class _Job:
    call: Callable[[sqlite3.Connection], Any]
    writes: bool
    grows: bool
    future: "asyncio.Future[Any]"
    result: Any = None
    error: Busy | None = None


class Store:
    def __init__(self, directory: Path, max_size: int, fsync: bool, log: logging.Logger) -> None:
        """Blocks while the file is checked."""
        self.directory = directory
        self.size = 0
        self.last_error: str | None = None
        self._max_size = max_size
        self._log = log
        self._lock = database.lock(directory)
        try:
            database.create(directory)
            self._db = database.connect(directory, verify=True, fsync=fsync)
        except BaseException:
            self._lock.close()
            raise
        self.next_id = tables.next_id(self._db)
        self.dead_letters = tables.count_by_exporter(self._db, "dead_letters")
        self._measure()
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._removed: list[int] = []
        self._buried: list[tables.Burial] = []
        self._settling: asyncio.TimerHandle | None = None
        self._closed = False
        self._data_version: int | None = None
        self._thread = threading.Thread(target=self._serve, name="acl-lineage-store", daemon=True)
        self._thread.start()

    def read(self, call: Callable[[sqlite3.Connection], T]) -> "asyncio.Future[T]":
        return self._ask(call, writes=False, grows=False)

    def write(
        self, call: Callable[[sqlite3.Connection], T], *, grows: bool = False
    ) -> "asyncio.Future[T]":
        """Done once committed; fails with `Busy`. Only what `grows` is refused at `max_size`."""
        return self._ask(call, writes=True, grows=grows)

    def _ask(
        self, call: Callable[[sqlite3.Connection], T], *, writes: bool, grows: bool
    ) -> "asyncio.Future[T]":
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        if self._closed:
            future.set_exception(Busy("the storage is closed"))
        else:
            self._jobs.put(_Job(call, writes, grows, future))
        return future

    def remove(self, entry: int) -> None:
        """Soon, not now: a crash before then only repeats the fact."""
        self._removed.append(entry)
        self._settle_after(_SETTLE_DELAY)

    def bury(self, entry: int, outcome: str, reason: str) -> None:
        """Move a queued fact to the dead letters."""
        self._buried.append((entry, outcome, reason))
        self._settle_after(_SETTLE_DELAY)

    def _settle_after(self, delay: float) -> None:
        if self._settling is None and not self._closed:
            self._settling = asyncio.get_running_loop().call_later(delay, self._settle)

    def _settle(self) -> "asyncio.Future[None]":
        if self._settling:
            self._settling.cancel()
            self._settling = None
        removed, buried = self._removed, self._buried
        self._removed, self._buried = [], []

        def settle(db: sqlite3.Connection) -> None:
            tables.settle(db, removed, buried)
            if buried:
                self.recount_letters(db)

        def keep_if_failed(future: "asyncio.Future[None]") -> None:
            if future.exception():
                self._removed += removed
                self._buried += buried
                self._settle_after(1.0)

        future = self.write(settle)
        future.add_done_callback(keep_if_failed)
        return future

    def recount_letters(self, db: sqlite3.Connection) -> None:
        self.dead_letters = tables.count_by_exporter(db, "dead_letters")

    async def notice_outside_changes(self) -> None:
        version = await self.read(lambda db: db.execute("PRAGMA data_version").fetchone()[0])
        if version != self._data_version:
            self._data_version = version
            await self.write(self.recount_letters)

    async def sync(self) -> None:
        with contextlib.suppress(Busy):
            await asyncio.shield(self._settle())

    async def close(self) -> None:
        if self._closed:
            return
        self._settle()
        self._closed = True
        self._jobs.put(None)
        while self._thread.is_alive():
            await asyncio.sleep(0.002)

    def _serve(self) -> None:
        untidy = True
        tidied = time.monotonic()
        try:
            while True:
                jobs: list[_Job | None] = []
                with contextlib.suppress(queue.Empty):
                    jobs.append(self._jobs.get(timeout=_TIDY_SECONDS if untidy else None))
                    while True:
                        jobs.append(self._jobs.get_nowait())
                for writes, group in groupby(filter(None, jobs), lambda job: job.writes):
                    self._run(list(group), writes)
                    untidy |= writes
                if jobs and jobs[-1] is None:
                    return
                if untidy and time.monotonic() - tidied >= _TIDY_SECONDS:
                    untidy = self._tidy()
                    tidied = time.monotonic()
        finally:
            self._db.close()
            self._lock.close()

    def _run(self, jobs: list[_Job], writes: bool) -> None:
        db = self._db
        try:
            if writes:
                db.execute("BEGIN IMMEDIATE")
            for job in jobs:
                if job.grows and self.size >= self._max_size:
                    job.error = self._failure(f"it has reached max_size ({self._max_size} bytes)")
                else:
                    job.result = job.call(db)
            if writes:
                db.execute("COMMIT")
                self._measure()
                if any(job.grows and not job.error for job in jobs):
                    self.last_error = None
        except Exception as error:
            with contextlib.suppress(sqlite3.Error):
                db.rollback()
                db.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # a full disk gets the log's space
            failure = self._failure(str(error))
            for job in jobs:
                job.error = failure
        with contextlib.suppress(RuntimeError):  # the loop has ended
            jobs[0].future.get_loop().call_soon_threadsafe(_conclude, jobs)

    def _failure(self, cause: str) -> Busy:
        if self.last_error != cause:
            self._log.error("the storage in %s refuses: %s", self.directory, cause)
        self.last_error = cause
        return Busy(f"the storage refuses: {cause}")

    def _measure(self) -> None:
        self.size, self._free_pages = self._db.execute(
            "SELECT (page_count - freelist_count) * page_size, freelist_count"
            " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        ).fetchone()

    def _tidy(self) -> bool:
        """Give space back. True if there is more to do."""
        try:
            tables.forget_replaced_definitions(self._db)
            self._measure()
            if self._free_pages:
                self._db.executescript(f"PRAGMA incremental_vacuum({_FREED_PER_TIDY})")
                self._measure()
            self._db.execute("PRAGMA busy_timeout = 0")  # a reader must not hold up commits
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            self._db.execute("PRAGMA busy_timeout = 10000")
        except sqlite3.Error as error:
            self._failure(str(error))
            return False
        return bool(self._free_pages)


def _conclude(jobs: list[_Job]) -> None:
    for job in jobs:
        if job.future.done():
            continue
        if job.error:
            job.future.set_exception(job.error)
        else:
            job.future.set_result(job.result)


@attrs.frozen
class StoredState:
    _store: Store
    _owner: str

    async def get(self, key: str) -> bytes | None:
        return await self._store.read(lambda db: tables.get_state(db, self._owner, key))

    async def put(self, key: str, value: bytes | None) -> None:
        await self._store.write(lambda db: tables.put_state(db, self._owner, key, value))
