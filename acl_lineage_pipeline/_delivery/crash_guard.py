"""Finding the stored fact that ends the process each time it is sent.

A start notes the oldest fact of each stored queue, and a clean stop removes the note. A start that
finds one of those facts still waiting sends facts one at a time for a while, and writes down each
one's id before it goes. A fact that is in flight at three crashes in a row becomes a dead letter.
"""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator

import msgspec

from .._storage import tables
from .._storage.store import Store
from ..errors import Busy

STRIKES = 3
REASON = f"the process ended {STRIKES} times in a row while this fact was being sent"

_KEY = ("delivery", "crashes")
_MAX_CALLS = 2048  # more than can be in flight, or settled and not yet committed, at a crash
_MAX_SECONDS = 60.0


class _Note(msgspec.Struct):
    version: int = 1
    oldest: list[int] = []
    in_flight: int = 0
    suspect: int = 0
    strikes: int = 0


class CrashGuard:
    """Finds a stored fact that crashes the process, by sending facts one at a time.

    All stored queues share one guard, since a crash can be blamed only with one fact in flight.
    """

    def __init__(self, store: Store, log: logging.Logger) -> None:
        self.active = False
        """Facts go one at a time, each under `watching`."""
        self.culprit = 0
        """The id of a fact that must not be sent again."""
        self._store = store
        self._log = log
        self._note = _Note()
        self._noted = False
        self._last_restored = store.next_id - 1
        self._restored = 0
        self._calls = 0
        self._ends_at: float | None = None
        self._one_at_a_time = asyncio.Lock()

    async def start(self, exporters: list[str], restored: int) -> None:
        """Read the last run's note, become `active` if that run crashed, and save a new note.

        It sets `culprit` if one fact was in flight at `STRIKES` crashes in a row. `restored` is how
        many facts the queues of `exporters` hold.
        """
        self._restored = restored
        stored, oldest = await self._store.read(
            lambda db: (tables.get_state(db, *_KEY), tables.oldest_queued(db, exporters))
        )
        before = _Note()
        with contextlib.suppress(msgspec.DecodeError, TypeError):
            before = msgspec.json.decode(stored or b"", type=_Note)
        note = self._note = _Note(oldest=oldest, suspect=before.suspect, strikes=before.strikes)
        if before.in_flight:
            note.strikes = 1 + (before.strikes if before.in_flight == before.suspect else 0)
            note.suspect = before.in_flight
        if note.strikes >= STRIKES:
            self.culprit = note.suspect
        if oldest and (before.in_flight or set(oldest) & set(before.oldest)):
            self.active = True
            self._log.warning("the last runs crashed: stored facts go one at a time for a while")
        self._noted = bool(oldest or stored)
        if self._noted:
            await self._save()

    @contextlib.asynccontextmanager
    async def watching(self, entry_id: int) -> AsyncIterator[None]:
        """Wait until no other fact is in flight, and record this one's id while it is sent."""
        if not await self._take_turn():
            yield
            return
        try:
            self._note.in_flight = entry_id if entry_id <= self._last_restored else 0
            await self._save()
            yield
            if entry_id == self._note.suspect:
                self._note.strikes = 0
            self._note.in_flight = 0
            await self._save()
        finally:
            self._one_at_a_time.release()

    async def _take_turn(self) -> bool:
        """Acquire the lock for sending and return True, or end the watch and return False.

        The watch is limited in calls and in time, so that a backend that hangs does not hold up the
        others.
        """
        now = asyncio.get_running_loop().time()
        self._ends_at = self._ends_at or now + _MAX_SECONDS
        self._calls += 1
        if self._calls <= _MAX_CALLS and now < self._ends_at:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(self._ends_at):
                    return await self._one_at_a_time.acquire()
        self.active = False
        return False

    def note_settled(self, entry_id: int) -> None:
        """Note that a fact has its outcome. The watch ends when all restored facts have theirs."""
        if entry_id <= self._last_restored:
            self._restored -= 1
            if self._restored <= 0:
                self.active = False

    async def _save(self) -> None:
        value = msgspec.json.encode(self._note)
        with contextlib.suppress(Busy):  # delivery needs no disk
            await self._store.write(lambda db: tables.put_state(db, *_KEY, value))

    def stop(self) -> None:
        """Note that this run ended cleanly. The store commits that as it closes."""
        if self._noted:
            removal = self._store.write(lambda db: tables.put_state(db, *_KEY, None))
            removal.add_done_callback(lambda done: done.exception())
