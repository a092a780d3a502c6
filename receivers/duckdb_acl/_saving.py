"""Stores cursors and inventories in the service's storage, and reads them back."""

import asyncio
from collections.abc import Callable
from typing import Protocol, TypeVar, runtime_checkable

import attrs

from acl_lineage_pipeline.component import Context, Intake, State
from acl_lineage_pipeline.errors import Busy
from acl_lineage_pipeline.facts import Fact

from ._cursor import Cursor
from ._inventory import Entry, Inventory
from ._progress import Progress

T = TypeVar("T")

_PAUSE = 1.0  # after a failure, and between two copies of an inventory, which may be large


async def restore(name: str, context: Context) -> Progress:
    """Load the stored cursor and inventory of a node. One that is unusable counts as absent."""
    cursor = await _load(f"cursor {name}", Cursor.loads, "its whole ring is read", context)
    return Progress(cursor or Cursor(), await restore_inventory(f"inventory {name}", context))


async def restore_inventory(key: str, context: Context) -> Inventory:
    return await _load(key, Inventory.loads, "nothing in it is retired", context) or Inventory()


async def _load(
    key: str, loads: Callable[[bytes], T], otherwise: str, context: Context
) -> T | None:
    stored = await context.state.get(key) if context.state else None
    try:
        return loads(stored) if stored else None
    except ValueError as error:
        what, _, name = key.partition(" ")
        context.logger.warning(
            "the stored %s of %s is unusable, so %s: %s", what, name, otherwise, error
        )
        return None


@runtime_checkable
class _KnowsFilters(Protocol):
    def is_excluded(self, fact: Fact) -> bool: ...


@attrs.frozen
class InventorySaver:
    """Stores an inventory under `key` whenever it changes, less the names that filters exclude."""

    state: State
    key: str
    inventory: Inventory
    intake: Intake
    on_error: Callable[[str], object]
    _is_kept: dict[Entry, bool] = attrs.Factory(dict)

    async def forget(self, matches: Callable[[str, str], bool]) -> None:
        """Store the inventory without these names, and ask today's filters about the others."""
        self.inventory.forget(matches)
        self._is_kept.clear()
        await self.save()

    def _keeps(self, entry: Entry) -> bool:
        if entry not in self._is_kept and isinstance(self.intake, _KnowsFilters):
            if len(self._is_kept) > 2 * len(self.inventory.entries):
                self._is_kept.clear()
            self._is_kept[entry] = not self.intake.is_excluded(entry.drop(0, ""))
        return self._is_kept.get(entry, True)

    async def run(self) -> None:
        while await self.inventory.changed.wait():
            await self.save()
            await asyncio.sleep(_PAUSE)

    async def save(self) -> None:
        changed = self.inventory.changed
        if not changed.is_set():
            return
        changed.clear()
        try:
            await self.state.put(self.key, self.inventory.dumps(self._keeps))
        except BaseException as error:
            changed.set()
            if not isinstance(error, Busy):
                raise
            self.on_error(f"the inventory cannot be stored: {error}")


@attrs.frozen
class CursorSaver:
    """Stores a node's cursor under `key` whenever the exporters are done with more facts."""

    state: State
    key: str
    progress: Progress
    on_error: Callable[[str], object]

    async def run(self) -> None:
        while True:
            self.progress.moved.clear()
            await self.save()
            has_failed = self.progress.unsaved and not self.progress.moved.is_set()
            await (asyncio.sleep(_PAUSE) if has_failed else self.progress.moved.wait())

    async def save(self) -> None:
        if (cursor := self.progress.unsaved) is None:
            return
        try:
            await self.state.put(self.key, cursor.dumps().encode())
        except Busy as error:
            self.on_error(f"the cursor cannot be stored: {error}")
            return
        if self.progress.unsaved is cursor:
            self.progress.unsaved = None
