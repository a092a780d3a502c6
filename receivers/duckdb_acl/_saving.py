"""Keeping one node's cursor and inventory in the service's storage."""

import asyncio
import logging
from collections.abc import Callable
from typing import TypeVar

import attrs

from acl_lineage_pipeline.component import State
from acl_lineage_pipeline.errors import Busy

from ._cursor import Cursor
from ._inventory import Inventory
from ._poller import Poller
from ._progress import Progress

T = TypeVar("T")

_PAUSE = 1.0  # after a failure, and between two copies of an inventory, which may be large


async def restore(name: str, state: State | None, logger: logging.Logger) -> Progress:
    """What is stored of the node `name`. A value that cannot be used counts as absent."""

    async def load(what: str, loads: Callable[[bytes], T], otherwise: str) -> T | None:
        stored = await state.get(f"{what} {name}") if state else None
        try:
            return loads(stored) if stored else None
        except ValueError as error:
            logger.warning(
                "the stored %s of %s is unusable, so %s: %s", what, name, otherwise, error
            )
            return None

    cursor = await load("cursor", Cursor.loads, "its whole ring is read")
    inventory = await load("inventory", Inventory.loads, "nothing in it is retired")
    return Progress(cursor or Cursor(), inventory or Inventory())


@attrs.frozen
class Saver:
    """Stores a poller's progress whenever it changes."""

    state: State
    poller: Poller

    async def run(self) -> None:
        await asyncio.gather(self._follow_cursor(), self._follow_inventory())

    async def save(self) -> None:
        await asyncio.gather(self._save_cursor(), self._save_inventory())

    async def _follow_cursor(self) -> None:
        moved = self.poller.progress.moved
        while True:
            moved.clear()
            await (moved.wait() if await self._save_cursor() else asyncio.sleep(_PAUSE))

    async def _follow_inventory(self) -> None:
        while await self.poller.progress.inventory.changed.wait():
            await self._save_inventory()
            await asyncio.sleep(_PAUSE)

    async def _save_cursor(self) -> bool:
        progress, cursor = self.poller.progress, self.poller.progress.unsaved
        if cursor and not await self._put("cursor", cursor.dumps().encode()):
            return False
        if progress.unsaved is cursor:
            progress.unsaved = None
        return True

    async def _save_inventory(self) -> None:
        inventory, saved = self.poller.progress.inventory, False
        if inventory.changed.is_set():
            inventory.changed.clear()
            try:
                saved = await self._put("inventory", inventory.dumps())
            finally:
                if not saved:
                    inventory.changed.set()

    async def _put(self, what: str, value: bytes) -> bool:
        try:
            await self.state.put(f"{what} {self.poller.name}", value)
        except Busy as error:
            self.poller.last_error = f"the {what} cannot be stored: {error}"
            return False
        return True
