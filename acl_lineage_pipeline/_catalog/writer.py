"""`CatalogWriter`, which writes a catalog file in a thread, away from the event loop."""

import contextlib
import os
import shutil
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from .._model import DatasetState, Key, StateView, Trust, keys_of
from .._model.names import dataset_of
from .._storage.sqlite import empty_log, transaction
from .._sync import RESTORED, Difference, FactUpdate, Refresh, Update
from ..component import Delivery, in_thread
from ..errors import ConfigError, Retryable
from ..facts import Dataset, Fact
from . import repairs
from .anonymous import without_sql
from .database import Damaged, in_memory, open_for_writing, snapshot
from .exposure import notifications
from .exposure.findings import ExposureReport
from .journal import Snapshot
from .production import StateAnswer
from .questions import Answer, Refusal, answer, json_pieces
from .reader import Catalog
from .records import StoredRecords, key_in
from .results import ExposedField
from .store import DEFAULT_RETENTION_DAYS, CatalogBatch, CatalogStore
from .upgrades import upgrade
from .watch import Watch, newly_found

T = TypeVar("T")

_LEFT_FREE = 2 << 20  # for a store on the same disk, which needs room to remove what we have taken
_TIGHT = 64 << 20
_COST_OF_A_BYTE = 6  # in the state and the journal, in the log and the file, and slack
_COST_OF_A_FACT = 16 << 10
_MOST_KEYS_CHECKED = 200_000
_MOST_GAPS_WAITING = 1000


class CatalogWriter:
    """Writes a catalog file. An exporter that has one as its `catalog` is on the status page."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        max_history: int,
        timeout: float,
        retention_days: int = DEFAULT_RETENTION_DAYS,
        policy: str | os.PathLike[str] | None = None,
    ) -> None:
        self.path = Path(path)
        self._revision = 0
        """The file's count of changes when it was last seen, which only a restore can lower."""
        self._max_history = max_history
        self._retention_days = retention_days
        self._timeout = timeout
        self._watch = Watch(self.path, None if policy is None else Path(policy))
        self._database: sqlite3.Connection | None = None
        self._store: CatalogStore | None = None
        self._inode: int | None = None
        """Of the file, from `open` to `close`."""
        self._lock = threading.Lock()
        self._asking = threading.Lock()
        self._removals: dict[str, int] = {}
        self._stored_removals = self._removals
        self._checked: set[Key] = set()
        self._gaps: deque[tuple[int | None, int, str]] = deque(maxlen=_MOST_GAPS_WAITING)

    async def open(self) -> None:
        """Open the file, creating or upgrading it if need be. Raises `ConfigError`."""
        await in_thread(self._watch.policy)
        await in_thread(self._open)

    async def add(self, deliveries: Sequence[Delivery]) -> None:
        """Commit all of these facts, or commit none and raise `Retryable`."""

        def add(batch: CatalogBatch) -> None:
            for delivery in deliveries:
                batch.deliver(delivery)

        await in_thread(self._write, add, sum(_cost_of(each.fact) for each in deliveries))

    async def _apply(self, updates: Sequence[Update]) -> None:
        """Commit all of a lane's updates, or commit none and raise `Retryable`."""
        # The pipeline's state may be read only here, on its event loop.
        changes = [
            _take_snapshots(each) if isinstance(each, Refresh) else self._take_fact(each)
            for each in updates
        ]

        def apply(batch: CatalogBatch) -> None:
            for change in changes:
                change(batch)

        size = sum(_cost_of(None if isinstance(each, Refresh) else each.fact) for each in updates)
        try:
            await in_thread(self._write, apply, size)
        except BaseException:
            self._checked.clear()
            raise

    def note_gap(self, since_ns: int | None, until_ns: int, reason: str) -> None:
        """Report that the facts of a period were lost. The next commit stores that."""
        self._gaps.append((since_ns, until_ns, reason))

    def _note_removals(self, removals: Mapping[str, int]) -> None:
        """Report the processors that have removed lineage. The next commit stores them."""
        if not removals.keys() <= self._removals.keys():
            self._removals = {**removals, **self._removals}

    async def report(self) -> ExposureReport:
        """Return the exposures under this writer's policy. On a large catalog they may lag."""
        return await in_thread(self._watch.report)

    async def close(self) -> None:
        """Close the file. It is safe to call this twice, or without `open`."""
        with contextlib.suppress(Retryable):
            await self._save_gaps()
        await in_thread(self._close)

    async def _answer(self, question: bytes) -> list[bytes]:
        """Answer the JSON question that a command sent to `--endpoint`, in pieces of JSON."""

        def in_json() -> list[bytes]:
            try:
                return list(json_pieces(self._ask(question)))
            except ConfigError as error:
                return list(json_pieces(Refusal(str(error))))

        return await in_thread(in_json)

    def _ask(self, question: bytes) -> Answer | StateAnswer:
        # One at a time, since a replay or a check of a large catalog takes much memory.
        with self._asking, Catalog.open(self.path) as catalog:
            return answer(catalog, question, self._watch.policy())

    async def _save_gaps(self) -> None:
        if self._gaps or self._removals is not self._stored_removals:
            await self.add([])

    async def _newly_found(self, report: ExposureReport) -> list[ExposedField]:
        """Return the findings that have not been logged yet, and record them as logged."""
        return await self._edit(lambda database: newly_found(database, report))

    async def _edit(self, change: Callable[[sqlite3.Connection], T]) -> T:
        """Change tables of the file other than the model's, in one transaction."""
        return await in_thread(self._write, lambda batch: change(batch.database), 0)

    async def _read(self, query: Callable[[sqlite3.Connection], T]) -> T:
        def read() -> T:
            with self._reading() as database:
                return query(database)

        return await in_thread(read)

    async def _differences(self, view: StateView, keys: Iterable[Key]) -> list[Difference]:
        snapshots = _snapshots(view, filter(None, map(view.state, keys)))

        def compare() -> list[Difference]:
            with self._reading() as database:
                return [
                    d for s in snapshots for d in repairs.differences(StoredRecords(database), s)
                ]

        return await in_thread(compare)

    async def _held_besides(self, keys: Iterable[Key]) -> list[Dataset]:
        """List the datasets in the file whose keys are not among `keys`."""
        known = set(keys)

        def read() -> list[Dataset]:
            with self._reading() as database:
                rows = database.execute("SELECT subject FROM names").fetchall()
                others = (key for (subject,) in rows if (key := key_in(subject)) not in known)
                states = filter(None, map(StoredRecords(database).dataset, others))
                return list(map(dataset_of, states))

        return await in_thread(read)

    async def _forget(self, datasets: Sequence[Dataset]) -> None:
        """Erase datasets from the state, the history, the notifications and SQLite's log."""
        await in_thread(self._write, lambda batch: repairs.erase(batch, datasets), 0)
        await self._edit(lambda database: notifications.forget(database, (d.id for d in datasets)))
        await in_thread(self._empty_log)

    def _take_fact(self, update: FactUpdate) -> Callable[[CatalogBatch], None]:
        """Return a function that applies a fact to a batch, unless the catalog already has it.

        It reads the earlier definitions of the fact's datasets from the pipeline's state now, in
        case the file lacks them.
        """
        view, fact = update.view, update.fact
        if len(self._checked) > _MOST_KEYS_CHECKED:
            self._checked.clear()
        # The file may have been lost, and with it the definitions that came before this fact.
        earlier = {}
        for key in set(keys_of(view.records, fact)) - self._checked:
            self._checked.add(key)
            state = view.unfiltered(key)
            is_earlier = state and state.version and state.version.time_ns < fact.time_ns
            if is_earlier and (definition := view.definition(key)):
                earlier[key[1:]] = definition

        def take(batch: CatalogBatch) -> None:
            if batch.take_once(update.entry_id, update.admitted):
                if update.excluded:
                    repairs.erase_from_open_runs(batch, update.excluded)
                # The pipeline may know more of a run than this one event says.
                batch.deliver(Delivery(update.effect.run or fact, earlier))

        return take

    @contextlib.contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection]:
        missing = not self.path.exists()
        with contextlib.closing(in_memory()) if missing else snapshot(self.path, upgrade) as opened:
            yield opened

    def _open(self) -> None:
        """Open the file, and note a gap if it has been put back to an earlier revision."""
        self._database = open_for_writing(self.path, self._timeout, upgrade)
        self._store, self._inode = None, self.path.stat().st_ino
        if 0 < (revision := _revision_of(self._database)) < self._revision:
            self.note_gap(None, time.time_ns(), RESTORED)
        self._revision = revision

    def _write(self, change: Callable[[CatalogBatch], T], size: int) -> T:
        """Run `change` in one transaction, store the waiting gaps too, and return its result.

        Raises `Retryable` if the file is closed or damaged, or the disk has no room for `size` more
        bytes.
        """
        with self._lock:
            if self._inode is None:
                raise Retryable(f"{self.path} is closed")
            try:
                database, gaps = self._current(), list(self._gaps)
                self._check_room(database, size)
                # After a failure its cache may hold what was rolled back, so it is not kept.
                store, self._store = self._store, None
                store = store or CatalogStore(database, self._max_history, self._retention_days)
                with transaction(database), store.batch() as batch:
                    assert batch.history
                    for gap in gaps:
                        known = "SELECT 1 FROM gaps WHERE until = ? AND reason = ?"
                        if not database.execute(known, gap[1:]).fetchone():
                            batch.history.note_gap(*gap)
                    batch.note_removals(removals := self._removals)
                    result = change(batch)
                self._store, self._revision = store, _revision_of(database)
            except ConfigError as error:
                raise Retryable(str(error)) from None
            except (sqlite3.OperationalError, OSError) as error:
                raise Retryable(f"{self.path}: {error}") from None
            except Damaged as error:
                raise Retryable(f"{self.path}: {error}; delete it and reconcile") from None
            self._stored_removals = removals
            for _ in gaps:
                self._gaps.popleft()
            return result

    def _current(self) -> sqlite3.Connection:
        """Return the connection, opened again if the file was deleted or replaced meanwhile."""
        if self._database and not (self.path.exists() and self.path.stat().st_ino == self._inode):
            self._database.close()
            self._database = None
            self._checked = set()
        if self._database is None:
            self._open()
        assert self._database
        return self._database

    def _check_room(self, database: sqlite3.Connection, size: int) -> None:
        """Raise `Retryable` if `size` bytes do not fit on the disk, even with the log emptied."""
        if shutil.disk_usage(self.path.parent).free < _TIGHT + size:
            empty_log(database)
            if shutil.disk_usage(self.path.parent).free < _LEFT_FREE + size:
                raise Retryable(f"{self.path}: the disk is full")

    def _empty_log(self) -> None:
        with self._lock:
            if self._database:
                empty_log(self._database)

    def _close(self) -> None:
        with self._lock:
            if self._database is not None:
                self._database.close()
            self._database = self._inode = None


def _revision_of(database: sqlite3.Connection) -> int:
    return int(database.execute("SELECT revision FROM marks").fetchone()[0])


def _cost_of(fact: Fact | None) -> int:
    """Estimate the bytes of disk that it takes to commit a fact, or a dataset's refresh."""
    return _COST_OF_A_FACT + (_COST_OF_A_BYTE * fact._size if fact else 0)


def _take_snapshots(refresh: Refresh) -> Callable[[CatalogBatch], None]:
    """Read a refresh's datasets from the pipeline's state. Returns the call that enters them."""
    snapshots = _snapshots(refresh.view, refresh.view.snapshots(refresh.keys, refresh.ended_ns))

    def take(batch: CatalogBatch) -> None:
        for each in snapshots:
            batch.enter(each)

    return take


def _snapshots(view: StateView, states: Iterable[DatasetState]) -> list[Snapshot]:
    is_whole, now_ns = view.trust is Trust.WHOLE, time.time_ns()
    return [Snapshot(without_sql(s), is_whole, now_ns, view.ledgers(s.key)) for s in states]
