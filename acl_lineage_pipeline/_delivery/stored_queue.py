"""A queue in the store, of which only a window is in memory.

Facts enter the window in the order admitted. Once it is half full, a fact that would only wait
there stays on disk, in a backlog. So a busy dataset cannot keep another's facts out of the window.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar
from weakref import WeakValueDictionary

from .._formats.decode.check import checked
from .._storage import codec, tables
from .._storage.store import Store
from ..errors import Busy, InvalidFact
from ..facts import DatasetId, Fact
from ..settings import Limits
from . import crash_guard
from .backlogs import Backlog, Backlogs
from .entry import NO_DEFINITIONS, UNKNOWN_FILTERS, Entry
from .queue import Outlet, Restored

_WINDOW = 4096
_WINDOW_BYTES = 8 << 20  # as stored; decoded, about five times that
_PAGE = 128
_PAGE_BYTES = 1 << 20
_LOOK_AHEAD_PAUSE = 0.02  # between pages that are read only to find other datasets' facts
_READ_AGAIN_SECONDS = 1.0
_MISSING = "facts that were committed are missing from it"


class StoredQueue:
    """A queue whose facts are one exporter's rows of the store's `queue` table."""

    durable: ClassVar[bool] = True
    default_capacity: ClassVar[tuple[int, int]] = (1_000_000, 4 << 30)

    def __init__(
        self,
        store: Store,
        exporter: str,
        guard: crash_guard.CrashGuard,
        limits: Callable[[], Limits],
        outlet: Outlet,
    ) -> None:
        self._store = store
        self._exporter = exporter
        self._guard = guard
        self._limits = limits
        self._outlet = outlet
        self._scheduler = outlet.scheduler
        self._window = outlet.scheduler.entries
        self._window_bytes = 0
        self._backlogs = Backlogs()
        self._seen = 0  # the last id that has gone into the window or a backlog
        self._last = 0
        self._last_restored = 0
        self._definitions: WeakValueDictionary[bytes, Fact] = WeakValueDictionary()
        self._reading: asyncio.Handle | None = None
        self._closed = False

    async def restore(self) -> Restored:
        """Commit pending outcomes, then count the rows that an earlier run left in the queue.

        No fact is loaded until `resume`.
        """
        await self._store.commit_outcomes()  # or what a closed lane has settled would be counted
        restored = Restored(*await self._store.read(lambda db: tables.queued(db, self._exporter)))
        self._last = self._last_restored = restored.last_id
        return restored

    def resume(self) -> None:
        """Schedule a read from the disk, if facts wait there and the window has room."""
        if self._reading or self._closed or not (self._backlogs.due or self._seen < self._last):
            return
        loop = asyncio.get_running_loop()
        if self._backlogs.due:
            self._reading = loop.call_soon(self._read)
        elif self._has_room(_PAGE):
            if self._is_crowded and self._scheduler.ready:
                self._reading = loop.call_later(_LOOK_AHEAD_PAUSE, self._read)
            else:
                self._reading = loop.call_soon(self._read)

    def put(self, entries: Sequence[Entry]) -> None:
        """Take entries that are already stored. Those that do not fit in memory are read later."""
        caught_up, self._last = self._seen == self._last, entries[-1].id
        for entry in entries if caught_up else ():
            if not self._has_room(1):
                break
            self._place(entry)
            self._seen = entry.id
        self._outlet.wake()
        self.resume()

    def remove(self, entry: Entry, outcome: str, reason: str) -> None:
        """Delete a finished fact's row, or make it a dead letter if it failed, and read on."""
        if outcome in ("sent", "skipped"):
            self._store.remove(entry.id)
        else:
            self._store.dead_letter(entry.id, outcome, reason)
        self._window_bytes -= entry.size
        self._guard.note_settled(entry.id)
        self._backlogs.note_settled(entry)
        self.resume()

    def oldest(self) -> float | None:
        """Return the `time.time()` at which the oldest fact in memory came, or `None`."""
        return min((entry.admitted for entry in self._window.values()), default=None)

    def dead_letters(self) -> int:
        return self._store.dead_letters.get(self._exporter, 0)

    def close(self) -> None:
        self._closed = True
        if self._reading:
            self._reading.cancel()

    @property
    def _is_crowded(self) -> bool:
        return 2 * len(self._window) >= _WINDOW or 2 * self._window_bytes >= _WINDOW_BYTES

    def _has_room(self, count: int) -> bool:
        return (
            len(self._window) + count <= _WINDOW
            and self._window_bytes < _WINDOW_BYTES
            and not self._backlogs.is_full
        )

    def _place(self, entry: Entry) -> None:
        """Put an entry in the window, or in a backlog if it would only wait there."""
        scheduler, backlogs = self._scheduler, self._backlogs
        if backlogs and backlogs.join(entry, scheduler.footprint(entry)):
            return
        if self._is_crowded and (blocker := scheduler.blocker(entry)):
            backlogs.leave_behind(blocker, entry, scheduler.footprint(entry))
        else:
            self._enter_window(entry)

    def _enter_window(self, entry: Entry) -> None:
        self._window_bytes += entry.size
        self._scheduler.add(entry)

    def _read(self) -> None:
        """Read about a page of facts from the disk, and leave the rest for the loop's next turn."""
        try:
            budget = _PAGE
            while self._backlogs.due and budget > 0:
                budget -= self._read_backlog(next(iter(self._backlogs.due)))
            if budget > 0 and self._seen < self._last and self._has_room(_PAGE):
                self._read_on()
        except Busy as error:
            self._outlet.report(f"cannot read the stored queue: {error}")
            self._reading = asyncio.get_running_loop().call_later(_READ_AGAIN_SECONDS, self._read)
        else:
            self._reading = None
            self.resume()
        self._outlet.wake()

    def _read_on(self) -> None:
        """Read the next page of facts that are neither in the window nor in a backlog."""
        rows = self._store.read_now(
            tables.page, self._exporter, self._seen, self._last, _PAGE, _PAGE_BYTES
        )
        if not rows:
            raise Busy(_MISSING)
        for row in rows:
            if entry := self._entry(row):
                self._place(entry)
            self._seen = row.id

    def _read_backlog(self, backlog: Backlog) -> int:
        """Move a backlog's next facts into the window, up to its share. Returns how many.

        If facts remain, the backlog then waits for the last one that was moved.
        """
        shares = 2 * len(self._backlogs)
        count = max(1, min(_PAGE, (_WINDOW - len(self._window)) // shares))
        size = min(_PAGE_BYTES, (_WINDOW_BYTES - self._window_bytes) // shares)
        rows = self._store.read_now(tables.by_id, backlog.ids[:count], size)
        if not rows or [row.id for row in rows] != list(backlog.ids[: len(rows)]):
            raise Busy(_MISSING)
        last, read = None, 0
        try:
            for row in rows:
                if entry := self._entry(row):
                    self._enter_window(last := entry)
                read += 1
        finally:
            del backlog.ids[:read]
        if not backlog.ids:
            self._backlogs.dissolve(backlog)
        elif last:
            self._backlogs.anchor(backlog, last)
        return read

    def _entry(self, row: tables.Queued) -> Entry | None:
        """Decode a row, or make it a dead letter and return `None` if it cannot be sent."""
        effect = codec.effect_in(row.effect)
        try:
            item = self._item(row, is_from_state=bool(effect and effect.repair))
        except InvalidFact as error:
            self._store.dead_letter(row.id, "rejected", str(error))
            self._guard.note_settled(row.id)
            self._outlet.reject(row.id, row.size, str(error))
            return None
        definitions = self._definitions_of(row)
        return Entry(
            row.id, item, effect, row.pipeline, UNKNOWN_FILTERS, row.admitted, row.size, definitions
        )

    def _item(self, row: tables.Queued, *, is_from_state: bool) -> codec.Item:
        """Decode a row's body. Raises `InvalidFact` with the reason if it cannot be sent."""
        if row.id == self._guard.culprit:
            raise InvalidFact(crash_guard.REASON)
        if (item := codec.decode(row.body)) is None:
            raise InvalidFact(codec.DAMAGED)
        # An earlier run may have had other limits. They do not bound what the state rebuilds.
        if row.id <= self._last_restored and isinstance(item, Fact) and not is_from_state:
            return checked(item, self._limits())
        return item

    def _definitions_of(self, row: tables.Queued) -> Mapping[DatasetId, Fact]:
        """Load the definitions that a row names by digest, leaving out any that cannot be read."""
        if not isinstance(row.definitions, bytes):
            return NO_DEFINITIONS
        found = {}
        for start in range(0, len(row.definitions), codec.DIGEST_SIZE):
            digest = row.definitions[start : start + codec.DIGEST_SIZE]
            definition = self._definitions.get(digest) or codec.decode_fact(
                self._store.read_now(tables.definition, digest)
            )
            if definition and (target := definition.target):
                found[target.id] = self._definitions[digest] = definition
        return found
