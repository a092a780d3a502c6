"""The open store. One thread owns the connection and commits in groups, in the order asked."""

import asyncio
import contextlib
import logging
import queue
import sqlite3
import threading
import time
from collections.abc import Callable
from itertools import groupby, islice
from pathlib import Path
from typing import Any, TypeVar

import attrs

from ..errors import Busy
from ..settings import Limits
from . import database, letters, startup, tables
from .schema import STORE
from .space import Space

T = TypeVar("T")

_OUTCOME_DELAY = 0.2  # each commit takes the GIL from the loop some twenty times
_OUTCOMES_ON_A_FULL_DISK = 32
_TIDY_SECONDS = 2.0
_LOCK_PATIENCE = 2.0  # a process that was told to stop may still be closing the file
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


@attrs.define
class _Job:
    """A read or a write that waits for the store's thread, and then its result."""

    call: Callable[[sqlite3.Connection], Any]
    writes: bool
    growth: int
    changes_state: bool
    future: "asyncio.Future[Any]"
    result: Any = None
    error: Busy | None = None


class Store:
    """`pipeline.db` while a service has it open. Call its methods on the service's event loop."""

    def __init__(
        self, directory: Path, max_size: int, fsync: bool, limits: Limits, log: logging.Logger
    ) -> None:
        """Lock the directory and open the store, or raise `ConfigError`.

        It blocks while the file is checked and upgraded.
        """
        self.directory = directory
        self._path = path = directory / database.FILE_NAME
        self.last_error: str | None = None
        self._damage: str | None = None
        self._log = log
        self._reading = threading.Lock()
        with contextlib.ExitStack() as opened:
            opened.callback(database.lock(directory, _LOCK_PATIENCE).close)
            after_connections = opened.enter_context(contextlib.ExitStack())
            database.create(directory)
            self._db = database.connect(directory, verify=True, fsync=fsync)
            opened.callback(self._db.close)
            try:
                self._witness = startup.make_ready(self._db, path, limits, log)
                self.next_id = tables.next_id(self._db)
                self.dead_letters = letters.counts(self._db)
                letters.newest(self._db, None, 0)  # fails if the table is missing
                self._space = Space(self._db, directory, max_size)
            except sqlite3.Error as error:
                raise STORE.damaged(path, str(error)) from None
            after_connections.callback(self._space.close)
            self._reader = STORE.open(path, read_only=True)
            opened.callback(self._close_reader)
            self._opened = opened.pop_all()
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._settled: dict[int, tables.Settlement] = {}  # in order, until committed
        self._outcome_timer: asyncio.TimerHandle | None = None
        self._closed = False
        self._data_version: int | None = None
        self._thread = threading.Thread(target=self._serve, name="acl-lineage-store", daemon=True)
        self._thread.start()

    def _close_reader(self) -> None:
        with self._reading:
            self._reader.close()

    @property
    def size(self) -> int:
        """The bytes that the store's data takes, without free pages."""
        return int(self._space.size)

    @property
    def restored_ns(self) -> int:
        """When the store was last found to be a restored copy, or 0 if it never was."""
        return self._witness.restored_ns

    def read_now(self, call: Callable[..., T], *arguments: Any) -> T:
        """Run a short read of what is committed, on the caller's thread. Raises `Busy`."""
        if self._closed:
            raise Busy("the storage is closed")
        try:
            with self._reading:
                return call(self._reader, *arguments)
        except sqlite3.Error as error:
            raise self._failure(self._cause(error)) from None

    def read(self, call: Callable[[sqlite3.Connection], T]) -> "asyncio.Future[T]":
        """Run a read on the store's thread, after all that was asked before. Fails with `Busy`."""
        return self._ask(call, writes=False, growth=0, changes_state=False)

    def write(
        self,
        call: Callable[[sqlite3.Connection], T],
        *,
        growth: int = 0,
        changes_state: bool = False,
    ) -> "asyncio.Future[T]":
        """Run `call` in a transaction on the store's thread. The future ends with the commit.

        It fails with `Busy`, and without the call if `growth` more bytes do not fit.
        `changes_state` says that it writes a pipeline's records, which the witness has to know.
        """
        return self._ask(call, writes=True, growth=growth, changes_state=changes_state)

    def _ask(
        self,
        call: Callable[[sqlite3.Connection], T],
        *,
        writes: bool,
        growth: int,
        changes_state: bool,
    ) -> "asyncio.Future[T]":
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        if self._closed:
            future.set_exception(Busy("the storage is closed"))
        else:
            self._jobs.put(_Job(call, writes, growth, changes_state, future))
        return future

    def remove(self, entry: int) -> None:
        """Take a delivered fact out of the queue, soon. A crash before then only repeats it."""
        self._settled[entry] = None
        self._commit_outcomes_after(_OUTCOME_DELAY)

    def dead_letter(self, entry: int, outcome: str, reason: str) -> None:
        """Move a queued fact to the dead letters, with the next commit of outcomes."""
        self._settled[entry] = (outcome, reason)
        self._commit_outcomes_after(_OUTCOME_DELAY)

    def _commit_outcomes_after(self, delay: float, limit: int | None = None) -> None:
        if self._outcome_timer is None and not self._closed:
            loop = asyncio.get_running_loop()
            self._outcome_timer = loop.call_later(delay, self._commit_outcomes, limit)

    def _cancel_outcome_timer(self) -> None:
        if self._outcome_timer:
            self._outcome_timer.cancel()
            self._outcome_timer = None

    def _commit_outcomes(self, limit: int | None = None) -> "asyncio.Future[None]":
        """Commit the oldest `limit` outcomes, or all, and try again later if the disk refuses.

        They go in order, since a fact left on disk behind a later one would be sent again last.
        """
        self._cancel_outcome_timer()
        settled = dict(islice(self._settled.items(), limit))

        def write(db: sqlite3.Connection) -> None:
            tables.settle(db, settled)
            if any(settled.values()):
                self.recount_letters(db)

        def committed(future: "asyncio.Future[None]") -> None:
            failed = future.exception() is not None
            for entry in () if failed else settled:
                self._settled.pop(entry, None)
            if (failed or limit) and self._settled:  # a full disk takes them in steps
                self._cancel_outcome_timer()
                if failed:
                    step = min(_OUTCOMES_ON_A_FULL_DISK, len(settled) // 2)
                    self._commit_outcomes_after(0.25, max(1, step))
                else:
                    self._commit_outcomes_after(0, 2 * len(settled))

        future = self.write(write)
        future.add_done_callback(committed)
        return future

    def recount_letters(self, db: sqlite3.Connection) -> None:
        """Update `dead_letters`. Call it on the store's thread."""
        self.dead_letters = letters.counts(db)

    async def notice_outside_changes(self) -> None:
        """Count the dead letters again if another process has written to the file."""
        version = await self.read(lambda db: db.execute("PRAGMA data_version").fetchone()[0])
        if version != self._data_version:
            self._data_version = version
            await self.write(self.recount_letters)

    async def commit_outcomes(self) -> None:
        """Commit every outcome so far, or raise `Busy`."""
        if self._settled:
            await asyncio.shield(self._commit_outcomes())

    async def sync(self) -> None:
        """Return once all that was asked before has been committed or has failed."""
        with contextlib.suppress(Busy):
            await asyncio.shield(self._commit_outcomes())

    async def close(self) -> None:
        """Commit what is pending, close the file and unlock the directory."""
        if self._closed:
            return
        self._commit_outcomes()
        self._closed = True
        self._jobs.put(None)
        while self._thread.is_alive():
            await asyncio.sleep(0.002)

    def _serve(self) -> None:
        """Run the store's thread: commit the waiting jobs in groups, and tidy up in between."""
        untidy = True
        tidied = time.monotonic()
        patience = _TIDY_SECONDS
        with self._opened:
            while True:
                jobs: list[_Job | None] = []
                with contextlib.suppress(queue.Empty):
                    jobs.append(self._jobs.get(timeout=patience if untidy else None))
                    while True:
                        jobs.append(self._jobs.get_nowait())
                for writes, each in groupby(filter(None, jobs), lambda job: job.writes):
                    group = list(each)
                    self._run(group)
                    untidy |= writes
                    with contextlib.suppress(RuntimeError):  # the loop has ended
                        group[0].future.get_loop().call_soon_threadsafe(_resolve_futures, group)
                if jobs and jobs[-1] is None:
                    return
                patience = _TIDY_SECONDS
                if untidy and (not jobs or time.monotonic() - tidied >= _TIDY_SECONDS):
                    untidy = self._tidy()
                    tidied = time.monotonic()
                    patience = 0.05 if untidy else _TIDY_SECONDS

    def _run(self, jobs: list[_Job]) -> None:
        """Run jobs in one transaction, or if that fails one by one, and note each one's result."""
        try:
            self._commit(jobs)
        except Exception as error:
            with contextlib.suppress(sqlite3.Error, OSError):
                self._db.rollback()
                self._space.measure()
                self._space.empty_log()  # a full disk gets the log's space
            if len(jobs) == 1:
                jobs[0].error = self._failure(self._cause(error))
            else:  # so that what frees space does not fail with what needs it
                for job in jobs:
                    self._run([job])

    def _commit(self, jobs: list[_Job]) -> None:
        db, writes = self._db, jobs[0].writes
        if writes:
            self._space.before_transaction(sum(job.growth for job in jobs))
            db.execute("BEGIN IMMEDIATE")
        for job in jobs:
            refusal = job.growth and (self._damage or self._space.refusal(job.growth))
            job.error = self._failure(refusal) if refusal else None
            if not refusal:
                job.result = job.call(db)
        if writes:
            if changes_state := any(job.changes_state and not job.error for job in jobs):
                self._witness.note_change(db)
            self._space.before_commit()
            db.execute("COMMIT")  # nothing may report a failure once this has succeeded
            if changes_state:
                self._witness.publish()
            if any(job.growth and not job.error for job in jobs):
                self.last_error = None

    def _cause(self, error: Exception) -> str:
        """Describe an error, and remember it if it shows that the file is damaged."""
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGE:
            # The next start will refuse this file, so nothing more is acknowledged into it.
            self._damage = str(STORE.damaged(self._path, str(error)))
            return self._damage
        return str(error)

    def _failure(self, cause: str) -> Busy:
        """Make the error for a refused read or write, and log its cause if that is new."""
        if self.last_error != cause:
            self._log.error("the storage in %s refuses: %s", self.directory, cause)
        self.last_error = cause
        return Busy(f"the storage refuses: {cause}")

    def _tidy(self) -> bool:
        """Delete what is no longer needed and shrink the file. Returns whether more is to do."""
        if self._damage:
            return False
        try:
            tables.forget_unneeded_definitions(self._db)
            return self._space.give_back()
        except (sqlite3.Error, OSError) as error:
            self._failure(self._cause(error))
            return False


def _resolve_futures(jobs: list[_Job]) -> None:
    for job in jobs:
        if job.future.done():
            continue
        if job.error:
            job.future.set_exception(job.error)
        else:
            job.future.set_result(job.result)


@attrs.frozen
class StoredValues:
    """One component's own values in the store: the `State` of its context."""

    _store: Store
    _owner: str

    async def get(self, key: str) -> bytes | None:
        return await self._store.read(lambda db: tables.get_state(db, self._owner, key))

    async def put(self, key: str, value: bytes | None) -> None:
        await self._store.write(lambda db: tables.put_state(db, self._owner, key, value))
