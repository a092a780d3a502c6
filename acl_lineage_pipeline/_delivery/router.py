"""Admission: a batch enters every queue that it is bound for, or none."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Literal

import attrs

from .._storage import codec, tables
from .._storage.store import Store
from ..errors import Busy
from ..facts import Fact
from ..settings import Limits
from .entry import FROM_DISK, Entry, Ticket, memory_of
from .lane import Lane
from .route import Route, Tally, pass_again
from .stored_lane import completing_ids

WhenFull = Literal["wait", "refuse", "drop"]
_DISK_RETRY_SECONDS = 0.25


@attrs.define
class Share:
    """What one pipeline makes of a batch."""

    route: Route
    lanes: Sequence[Lane]
    facts: Sequence[Fact]
    is_new: bool = True
    """False for facts that come back from the definitions or the dead letters."""
    letters: Sequence[int] = ()
    """Dead letters that these facts replace."""
    bodies: Sequence[bytes] = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        stored = any(lane.stored for lane in self.lanes)
        self.bodies = [codec.encode(fact) for fact in self.facts] if stored else ()

    def size(self, lane: Lane) -> int:
        return sum(map(len, self.bodies)) if lane.stored else sum(map(memory_of, self.facts))


class Router:
    def __init__(self, store: Store | None, limits: Limits) -> None:
        self.routes: dict[str, Route] = {}
        self.limits = limits
        self.generation = 0
        """Goes up when a reload changes any pipeline's processors."""
        self.open = asyncio.Event()
        """Cleared while the routes are being built or replaced."""
        self._store = store
        self._next_id = store.next_id if store else 1
        self._closed = False

    def close(self) -> None:
        self._closed = True
        self.open.set()
        self.wake_waiters()

    def wake_waiters(self) -> None:
        for route in self.routes.values():
            for lane in route.lanes:
                lane.wake_waiters(regardless=True)

    def routes_from(self, receiver: str | None) -> list[Route]:
        """`None` is a command or a host, which feeds every pipeline."""
        return [r for r in self.routes.values() if receiver is None or receiver in r.receivers]

    def routes_to(self, lane: Lane) -> list[Route]:
        return [route for route in self.routes.values() if lane in route.lanes]

    async def admit(
        self,
        receiver: str | None,
        facts: Sequence[Fact],
        when_full: WhenFull,
        done: Callable[[], None] | None,
    ) -> None:
        tally: Tally = Counter()
        shares: list[Share] = []
        made_for: object = None

        def plan() -> list[Share]:
            nonlocal made_for, shares
            if made_for is not self.routes:
                made_for = self.routes
                tally.clear()
                routes = self.routes_from(receiver)
                if not routes:
                    raise Busy("this receiver is in no pipeline")
                shares = [
                    Share(route, route.lanes, route.process(facts, tally)) for route in routes
                ]
            return shares

        await self.place(plan, when_full, done)
        for (processor, counter), count in tally.items():
            processor.context.counters[counter] += count

    async def place(
        self,
        plan: Callable[[], list[Share]],
        when_full: WhenFull = "wait",
        done: Callable[[], None] | None = None,
    ) -> None:
        """`plan` is asked again after every wait, and nothing comes between it and the queues."""
        while True:
            await self.open.wait()
            if self._closed:
                raise Busy("the service is stopping")
            if not self.open.is_set():
                continue
            shares = plan()
            full = _without_room(shares)
            returning = not all(share.is_new for share in shares)  # these slow no other lane
            for lane, (count, size) in full.items():
                if lane.pushes_back and when_full == "refuse":
                    raise Busy(f"the queue of {lane.id} is full")
                if (lane.pushes_back or returning) and when_full == "wait":
                    await lane.until_room(count, size)
                    break
            else:
                try:
                    return await self._commit(shares, set(full), when_full, done)
                except Busy:
                    if when_full == "refuse":
                        raise
                    await asyncio.sleep(_DISK_RETRY_SECONDS)

    async def _commit(
        self,
        shares: list[Share],
        full: set[Lane],
        when_full: WhenFull,
        done: Callable[[], None] | None,
    ) -> None:
        admission = _Admission(Ticket(done) if done else None)
        for share in shares:
            self._reserve(share, full, admission)
        if self._store is None:
            admission.publish()
            return
        # Even a batch with nothing to write passes through the store, to keep its turn.
        committed = self._store.write(admission.write, grows=bool(admission.rows))
        refusable = bool(admission.letters) or (
            when_full != "drop"
            and any(lane.stored and lane.pushes_back for lane in admission.entries)
        )

        def conclude(_: object) -> None:
            if committed.exception() is None:
                admission.publish()
            else:
                admission.fail(refused=refusable)

        committed.add_done_callback(conclude)
        try:
            await asyncio.shield(committed)
        except Busy:
            if refusable:
                raise

    def _reserve(self, share: Share, full: set[Lane], admission: "_Admission") -> None:
        route, now = share.route, time.time()
        generation = self.generation if share.is_new else FROM_DISK
        completes = any(lane.exporter.uses_definitions for lane in share.lanes)
        admission.letters += share.letters
        for position, fact in enumerate(share.facts):
            changes = route.definitions.observe(fact, self.limits) if share.is_new else ()
            if changes and self._store:
                admission.changes += [
                    (route.id, *key, self._next_id, kept and codec.encode(kept))
                    for key, kept in changes
                ]
            definitions = route.definitions.of(completing_ids(fact)) if completes else _NONE
            self._next_id += 1
            for lane in share.lanes:
                size = len(share.bodies[position]) if lane.stored else memory_of(fact)
                if lane in full and not lane.has_room(1, size):
                    admission.dropped[lane] += 1
                    continue
                lane.reserve(1, size)
                entry = Entry(self._next_id, fact, route.id, generation, now, size, definitions)
                self._next_id += 1
                admission.entries.setdefault(lane, []).append(entry)
                if lane.stored:
                    admission.rows.append(
                        (entry.id, lane.id, route.id, now, share.bodies[position])
                    )

    def refilter(self, lane: Lane, entry: Entry) -> bool:
        """Bring an entry up to today's filters. False if they drop it."""
        if entry.generation == self.generation:
            return True
        routes = self.routes_to(lane)
        # If its pipeline no longer feeds this lane, the filters of all that do apply.
        routes = [route for route in routes if route.id == entry.pipeline] or routes
        processors = [processor for route in routes for processor in route.processors]
        fact = pass_again(processors, entry.fact)
        if fact is None:
            return False
        entry.fact, entry.generation = fact, self.generation
        entry.definitions = {
            key: kept
            for key, definition in entry.definitions.items()
            if (kept := pass_again(processors, definition))
        }
        return True


_NONE: dict[tuple[str, str], Fact] = {}


def _without_room(shares: list[Share]) -> dict[Lane, tuple[int, int]]:
    demand: dict[Lane, tuple[int, int]] = {}
    for share in shares:
        for lane in share.lanes if share.facts else ():
            count, size = demand.get(lane, (0, 0))
            demand[lane] = (count + len(share.facts), size + share.size(lane))
    return {lane: wanted for lane, wanted in demand.items() if not lane.has_room(*wanted)}


@attrs.define
class _Admission:
    """A batch between its reservation and its commit."""

    ticket: Ticket | None
    entries: dict[Lane, list[Entry]] = attrs.Factory(dict)
    dropped: Counter[Lane] = attrs.Factory(Counter)
    rows: list[tables.QueueRow] = attrs.Factory(list)
    changes: list[tables.DefinitionChange] = attrs.Factory(list)
    letters: list[int] = attrs.Factory(list)

    def write(self, db: tables.Connection) -> None:
        tables.enqueue(db, self.rows)
        tables.change_definitions(db, self.changes)
        tables.discard_letters(db, self.letters)

    def publish(self) -> None:
        for lane, count in self.dropped.items():
            lane.overflow(count)
        for lane, entries in self.entries.items():
            if self.ticket and not lane.stored:
                self.ticket.holders += len(entries)
                for entry in entries:
                    entry.ticket = self.ticket
            lane.publish(entries)
        if self.ticket:
            self.ticket.release()

    def fail(self, *, refused: bool) -> None:
        """The disk took nothing. Unless the batch is refused, the stored lanes drop it."""
        for lane in [lane for lane in self.entries if refused or lane.stored]:
            entries = self.entries.pop(lane)
            lane.release(len(entries), sum(entry.size for entry in entries))
            self.dropped[lane] += len(entries)
        if not refused:
            self.publish()
