"""Admission: a batch enters every queue that it is bound for, or none."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Literal

from .._storage.store import Store
from ..component import Processor
from ..errors import Busy
from ..facts import Fact
from ..settings import Limits
from .admission import Admission, Share
from .entry import Entry
from .lane import Lane
from .route import Route, Tally, pass_again

WhenFull = Literal["wait", "refuse", "drop"]
_DISK_RETRY_SECONDS = 0.25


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
        admission = Admission(self._next_id, self.limits, done, stored=self._store is not None)
        for share in shares:
            admission.reserve(share, full, self.generation)
        self._next_id = admission.next_id
        if self._store is None:
            admission.succeed()
            return
        # Even a batch with nothing to write passes through the store, to keep its turn.
        committed = self._store.write(admission.write, growth=admission.growth)
        refusable = not all(share.is_new for share in shares) or (
            when_full != "drop"
            and any(lane.stored and lane.pushes_back for lane in admission.entries)
        )

        def conclude(_: object) -> None:
            if committed.exception() is None:
                admission.succeed()
            else:
                admission.fail(refused=refusable)

        committed.add_done_callback(conclude)
        try:
            await asyncio.shield(committed)
        except Busy:
            if refusable:
                raise

    def filters(self, lane: Lane, pipeline: str) -> list[Processor[Any]]:
        """If that pipeline no longer feeds the lane, the filters of all that do apply."""
        routes = self.routes_to(lane)
        routes = [route for route in routes if route.id == pipeline] or routes
        return [processor for route in routes for processor in route.processors]

    def refilter(self, lane: Lane, entry: Entry) -> bool:
        """Bring an entry up to today's filters. False if they drop it."""
        if entry.generation == self.generation:
            return True
        processors = self.filters(lane, entry.pipeline)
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


def _without_room(shares: list[Share]) -> dict[Lane, tuple[int, int]]:
    demand: dict[Lane, tuple[int, int]] = {}
    for share in shares:
        for lane in share.lanes if share.facts else ():
            count, size = demand.get(lane, (0, 0))
            demand[lane] = (count + len(share.facts), size + share.size(lane))
    return {lane: wanted for lane, wanted in demand.items() if not lane.has_room(*wanted)}
