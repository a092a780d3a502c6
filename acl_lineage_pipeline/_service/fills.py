"""Filling a backend with what it lacks: a new one by itself, and any on `resend`."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from .._config.model import Config
from .._delivery.lane import Lane
from .._storage import tables
from .._storage.store import StoredValues
from .assembly import Assembly, Changeover
from .refill import KeysByPipeline, Refill, kept_keys
from .seed import seed
from .tasks import Tasks

_AGAIN_SECONDS = 60.0
_RESEND_SECONDS = 30.0
_BACKENDS = "backends"  # by exporter, the backend that was last filled
_SEEDED = "seeded"  # by pipeline, the one that it was filled from


class Fills:
    """The fills of all lanes. A fill is done when it has arrived, or is safe in a stored queue."""

    def __init__(self, assembly: Assembly, tasks: Tasks) -> None:
        self.under_way: set[asyncio.Task[Any]] = set()
        """What a flush waits for."""
        self._assembly = assembly
        self._tasks = tasks
        self._running: dict[str, asyncio.Task[Any]] = {}
        self._outcomes: dict[str, str] = {}

    def status(self, lane: Lane) -> str | None:
        """The exporter's `bootstrap`."""
        return self._outcomes.get(lane.id)

    def begin(self, change: Changeover, config: Config, *, first: bool) -> None:
        """Fill the backends and pipelines that a config has brought. `first` is a start."""
        for lane in change.removed_lanes:
            self._outcomes.pop(lane.id, None)
            if task := self._running.pop(lane.id, None):
                task.cancel()
        from_sources = set() if first else self._ask_sources(change.new_backends)
        for lane in change.new_backends:
            if not (first and self._was_filled(lane)):
                self._start(lane, from_state=lane not in from_sources)
        for name in change.new_pipelines:
            source = config.service.pipelines[name].fill_from
            if source and self._stored(_SEEDED, name) is None:
                self._track(self._seed(name, source))

    def _ask_sources(self, lanes: list[Lane]) -> set[Lane]:
        """Tell the receivers of new backends. Returns the lanes that they will fill."""
        router, receivers = self._assembly.router, self._assembly.instances["receivers"]
        feeding = {
            lane: {name for each in router.feeding(lane) for name in each.receivers}
            & receivers.keys()
            for lane in lanes
        }
        names = set[str]().union(*feeding.values())
        resending = {name for name in names if receivers[name].component.new_backend()}
        return {
            lane
            for lane, names in feeding.items()
            # A source has no DROPs and no write lineage to send.
            if names and names <= resending and not lane.exporter.follows_state
        }

    def _stored(self, owner: str, key: str) -> bytes | None:
        store = self._assembly.store
        return store.read_now(tables.get_state, owner, key) if store else None

    async def _store(self, owner: str, key: str, value: bytes | None) -> None:
        if self._assembly.store and self._stored(owner, key) != value:
            await StoredValues(self._assembly.store, owner).put(key, value)

    def _was_filled(self, lane: Lane) -> bool:
        return self._stored(_BACKENDS, lane.id) == (lane.exporter.backend or "").encode()

    def _track(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self._tasks.start(work)
        self.under_way.add(task)
        task.add_done_callback(self.under_way.discard)
        return task

    def _start(
        self, lane: Lane, *, from_state: bool = True, resend: bool = False
    ) -> asyncio.Task[None]:
        """Start a fill in place of any that the lane has."""
        if earlier := self._running.get(lane.id):
            earlier.cancel()
        # Decided now: what a receiver brings in the next moment reaches the backend anyway.
        kept = kept_keys(self._assembly.router, lane) if from_state else {}
        task = self._running[lane.id] = self._track(self._fill(lane, kept, resend))
        return task

    async def _fill(self, lane: Lane, kept: KeysByPipeline, resend: bool) -> None:
        backend = (lane.exporter.backend or "").encode()
        has_work = any(kept.values())
        if has_work or resend:
            self._outcomes[lane.id] = "running"
        if has_work and not resend:
            await self._store(_BACKENDS, lane.id, None)
        with Refill(self._assembly.router, lane) as refill:
            await refill.add_all(kept)
            if lane.queue.durable and not refill.lost:
                await self._store(_BACKENDS, lane.id, backend)
            await refill.until_arrived()
        if has_work or resend:
            self._outcomes[lane.id] = _in_words(refill)
        if refill.lost and not (lane.queue.durable and self._was_filled(lane)):
            self._running[lane.id] = self._tasks.start(self._fill_later(lane))
        elif refill.sent or not refill.rejected:
            await self._store(_BACKENDS, lane.id, backend)

    async def _fill_later(self, lane: Lane) -> None:
        await asyncio.sleep(_AGAIN_SECONDS)
        del self._running[lane.id]
        self._start(lane)

    async def _seed(self, name: str, source: str) -> None:
        router = self._assembly.router
        if await seed(router, name, source):
            for lane in router.pipelines[name].lanes:
                if lane.exporter.backend:
                    await self._store(_BACKENDS, lane.id, None)
                    self._start(lane)
            await self._store(_SEEDED, name, source.encode())

    async def resend(self) -> dict[str, str]:
        """By receiver and exporter, what came of sending everything again."""
        outcomes = {}
        for name, receiver in list(self._assembly.instances["receivers"].items()):
            if (outcome := await receiver.component.resend()) is not None:
                outcomes[name] = outcome
        fills = {
            name: self._start(lane, resend=True)
            for name, lane in self._assembly.lanes.items()
            if lane.exporter.follows_state or not self._only_fed_by(lane, set(outcomes))
        }
        for name in fills:
            self._assembly.lanes[name].retry_now()
        if fills:
            await asyncio.wait(fills.values(), timeout=_RESEND_SECONDS)
        return outcomes | {name: self._outcomes.get(name, "removed") for name in fills}

    def _only_fed_by(self, lane: Lane, receivers: set[str]) -> bool:
        feeding = self._assembly.router.feeding(lane)
        return all(each.receivers and receivers.issuperset(each.receivers) for each in feeding)


def _in_words(refill: Refill) -> str:
    if not (refill.lost or refill.rejected):
        return f"sent {refill.sent}"
    return f"failed: {refill.sent} sent, {refill.rejected} rejected, {refill.lost} lost"
