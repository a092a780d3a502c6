"""A lane whose queue is on disk. Only a window at its head is in memory."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

from .._storage import codec, tables
from .._storage.store import Store
from ..component import Exporter
from ..errors import Busy
from ..facts import DatasetId, Fact
from .entry import FROM_DISK, Entry
from .lane import Lane

_WINDOW = 4096
_WINDOW_BYTES = 16 << 20
_PAGE = 512


class StoredLane(Lane):
    stored: ClassVar[bool] = True
    default_capacity: ClassVar[tuple[int, int]] = (1_000_000, 4 << 30)

    def __init__(
        self,
        exporter: Exporter[Any],
        refilter: Callable[[Lane, Entry], bool],
        on_sent: Callable[[str, Fact], None],
        store: Store,
    ) -> None:
        super().__init__(exporter, refilter, on_sent)
        self._store = store
        self._cursor = 0  # the last id that entered the window
        self._window_bytes = 0
        self._loader: asyncio.Task[None] | None = None

    async def restore(self) -> None:
        """Count what an earlier run left. Delivery starts with `resume`."""
        await self._store.settle()  # or rows that a closed lane has settled would be counted
        count, size, self._last_id = await self._store.read(lambda db: tables.queued(db, self.id))
        self.books["events"] = self.fill = count
        self.reserve(count, size)
        if count:
            self._log.info("%d facts restored from the stored queue", count)

    def resume(self) -> None:
        if self._loader is None and self._wants_page():
            self._loader = asyncio.create_task(self._load())

    def _wants_page(self) -> bool:
        return (
            self.fill > len(self._open)
            and len(self._open) <= _WINDOW - _PAGE
            and self._window_bytes < _WINDOW_BYTES
            and not self._closed
        )

    def _accept(self, entries: Sequence[Entry]) -> None:
        caught_up = self.fill - len(entries) == len(self._open) and self._loader is None
        if caught_up and self.fill <= _WINDOW and self._window_bytes < _WINDOW_BYTES:
            self._enter_window(entries)
        else:
            self.resume()

    def _enter_window(self, entries: Sequence[Entry]) -> None:
        self._cursor = max(self._cursor, entries[-1].id)
        self._window_bytes += sum(entry.size for entry in entries)
        super()._accept(entries)

    async def _load(self) -> None:
        try:
            while self._wants_page():
                try:
                    await self._load_page()
                except Busy as error:
                    self._dispatcher.last_error = f"cannot read the stored queue: {error}"
                    self._log.error("cannot read the stored queue: %s", error)
                    await asyncio.sleep(1)
        finally:
            self._loader = None

    async def _load_page(self) -> None:
        after, last = self._cursor, self._last_id
        rows = await self._store.read(
            lambda db: tables.page(db, self.id, after, last, _PAGE, _WINDOW_BYTES // 4)
        )
        if not rows:
            raise Busy("facts that were committed are missing from it")
        entries, damaged = [], []
        for entry_id, pipeline, admitted, body in rows:
            if fact := codec.decode(body):
                entries.append(Entry(entry_id, fact, pipeline, FROM_DISK, admitted, len(body), {}))
            else:
                damaged.append((entry_id, len(body)))
        if self.exporter.uses_definitions:
            await self._attach_definitions(entries)
        self._cursor = rows[-1][0]
        for entry_id, size in damaged:
            self._dispatcher.last_error = codec.DAMAGED
            self._log.error("rejected: %s", codec.DAMAGED)
            self._store.bury(entry_id, "rejected", codec.DAMAGED)
            self._count(entry_id, size, "rejected")
        if entries:
            self._enter_window(entries)

    async def _attach_definitions(self, entries: list[Entry]) -> None:
        wanted = [(e.id, e.pipeline, completing_ids(e.fact)) for e in entries]
        found, bodies = await self._store.read(lambda db: tables.definitions_at(db, wanted))
        facts = {version: codec.decode(body) for version, body in bodies.items()}
        for entry, versions in zip(entries, found, strict=True):
            entry.definitions = {key: fact for key, v in versions.items() if (fact := facts[v])}

    def _settle(self, entry: Entry, outcome: str, reason: str) -> None:
        if outcome in ("sent", "skipped"):
            self._store.remove(entry.id)
        else:
            self._store.bury(entry.id, outcome, reason)
        self._window_bytes -= entry.size
        super()._settle(entry, outcome, reason)
        self.resume()

    async def flush(self, timeout: float | None) -> bool:
        self._dispatcher.hurry()
        return await super().flush(timeout)

    async def close(self) -> None:
        if self._loader:
            self._loader.cancel()
        await super().close()

    def _abandon(self, entries: Iterable[Entry]) -> None:
        if self.fill:
            self._log.info("%d facts stay in the stored queue", self.fill)

    def status(self) -> dict[str, Any]:
        return super().status() | {"dead_letters": self._store.dead_letters.get(self.id, 0)}


def completing_ids(fact: Fact) -> list[DatasetId]:
    """The datasets whose definitions an exporter may need for this fact."""
    defined = None if fact.is_run else fact.target
    own = defined.id if defined else None
    return [dataset.id for dataset in fact.datasets if dataset.id != own]
