"""Who sends a backend the definitions that it lacks: the sources, or we, from those kept."""

import asyncio

from .._delivery.lane import Lane
from .._storage.store import StoredState
from .assembly import Assembly
from .chores import Chores
from .refill import Kept, kept_keys, refill


class Backfill:
    def __init__(self, assembly: Assembly, chores: Chores) -> None:
        self.under_way: set[asyncio.Task[None]] = set()
        """Those that have yet to queue their definitions."""
        self._assembly = assembly
        self._chores = chores

    def begin(self, lanes: list[Lane], *, first: bool) -> None:
        """These lanes have a new backend. `first` is the service's start."""
        router, receivers = self._assembly.router, self._assembly.parts["receivers"]
        feeding = {
            lane: {name for route in router.routes_to(lane) for name in route.receivers}
            & receivers.keys()
            for lane in lanes
        }
        resending = {
            name
            for name in set().union(*feeding.values())
            if not first and receivers[name].component.new_backend()
        }
        for lane, names in feeding.items():
            # Decided now: what a receiver brings in the next moment reaches the backend anyway.
            kept = None if names and names <= resending else kept_keys(router, lane)
            task = self._chores.start(self._fill(lane, kept, first=first))
            self.under_way.add(task)
            task.add_done_callback(self.under_way.discard)

    async def _fill(self, lane: Lane, kept: Kept | None, *, first: bool) -> None:
        """With storage, which backend was filled is remembered, so that a restart sends nothing."""
        store, backend = self._assembly.store, (lane.exporter.backend or "").encode()
        filled = StoredState(store, "backends") if store else None
        if first and (filled is None or await filled.get(lane.id) == backend):
            return
        count = 0 if kept is None else await refill(self._assembly.router, lane, kept)
        self.under_way.discard(asyncio.current_task())
        if filled and (lane.stored or not count or await lane.flush(None)):
            await filled.put(lane.id, backend)

    async def resend(self) -> dict[str, str]:
        outcomes = {}
        for name, part in list(self._assembly.parts["receivers"].items()):
            if (outcome := await part.component.resend()) is not None:
                outcomes[name] = outcome
        asked = set(outcomes)
        router = self._assembly.router
        for name, lane in self._assembly.lanes.items():
            routes = router.routes_to(lane)
            if not all(route.receivers and asked.issuperset(route.receivers) for route in routes):
                outcomes[name] = f"sent {await refill(router, lane)}"
        return outcomes
