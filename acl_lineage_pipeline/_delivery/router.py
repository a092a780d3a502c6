"""The way into the lanes: a batch enters every queue that it is bound for, or none."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Literal

from .._model import StateView, Trust
from .._processing.chain import Tally
from .._storage.state import State
from .._storage.store import Store
from .._storage.stored_state import StoredState
from ..component import Delivery
from ..errors import Busy
from ..facts import Fact
from ..settings import Limits
from .admission import Admission, Batch, Redelivery
from .committer import Committer
from .entry import Entry, Ticket
from .lane import Lane
from .pipeline import Exit, RunningPipeline, delivery_of
from .retry import Failure

WhenFull = Literal["wait", "refuse", "drop"]
DISK_RETRY_SECONDS = 0.25


class Router:
    """Knows the running pipelines, and admits facts to their states and lanes."""

    def __init__(self, store: Store | None, limits: Limits) -> None:
        self.pipelines: dict[str, RunningPipeline] = {}
        self.limits = limits
        self.open = asyncio.Event()
        """Cleared while the pipelines are being built or replaced."""
        self.former_state: Callable[[str], State | None] = lambda name: None
        """The state of a pipeline that has gone, for the facts that it left in a queue."""
        self._generation = 0  # goes up when a reload changes any pipeline's processors
        self._views: dict[tuple[Lane, str], tuple[StateView, State, Trust]] = {}
        self._committer = Committer(store)
        self._closed = False

    def switch_to(self, pipelines: dict[str, RunningPipeline], limits: Limits) -> None:
        if _filters(pipelines) != _filters(self.pipelines):
            self._generation += 1
        self._wake_waiters()
        self.pipelines, self.limits = pipelines, limits
        self._views.clear()

    def close(self) -> None:
        self._closed = True
        self.open.set()
        self._wake_waiters()

    async def idle(self) -> None:
        """Wait for the admissions that are under way."""
        await self._committer.idle()

    def _wake_waiters(self) -> None:
        for pipeline in self.pipelines.values():
            for lane in pipeline.lanes:
                lane.wake_waiters(regardless=True)

    def fed_by(self, receiver: str | None) -> list[RunningPipeline]:
        """A receiver's pipelines. `None` is a command or a host, which feeds them all."""
        return [p for p in self.pipelines.values() if receiver is None or receiver in p.receivers]

    def feeding(self, lane: Lane) -> list[RunningPipeline]:
        return [pipeline for pipeline in self.pipelines.values() if lane in pipeline.lanes]

    async def admit(
        self,
        receiver: str | None,
        facts: Sequence[Fact],
        when_full: WhenFull,
        ticket: Ticket | None,
        on_success: Callable[[], None],
    ) -> None:
        """Take checked facts through a receiver's pipelines. Raises `Busy` if it cannot."""
        made_for: object = None

        def count() -> None:
            on_success()
            for pipeline, tally in tallies.items():
                for (processor, counter), amount in tally.items():
                    processor.context.counters[counter] += amount
                    pipeline.counts[processor.context.id, counter] += amount

        while True:
            await self._until_open()
            if made_for is not self.pipelines:  # at first, and after a reload
                made_for = self.pipelines
                tallies: dict[RunningPipeline, Tally] = {
                    p: Counter() for p in self.fed_by(receiver)
                }
                if not tallies:
                    raise Busy("this receiver is in no pipeline")
                batches = [Batch(p, p.chain.process(facts, tally)) for p, tally in tallies.items()]
            full = _without_room(batches)
            blocking = next((lane for lane in full if lane.pushes_back), None)
            if blocking and when_full == "refuse":
                raise Busy(f"the queue of {blocking.id} is full")
            if blocking and when_full == "wait":
                await blocking.until_room(*full[blocking])
                continue
            try:
                admission = Admission(batches, full, self._generation, ticket, count)
                return await self._committer.commit(admission, can_be_refused=when_full != "drop")
            except Busy:
                if when_full == "refuse":
                    raise
                await asyncio.sleep(DISK_RETRY_SECONDS)

    async def redeliver(self, plan: Callable[[], Redelivery | None]) -> None:
        """Queue what was kept, waiting for room whatever `on_overflow` says.

        `plan` is asked again after each wait. Raises `Busy` at a stop, and if the disk refuses.
        """
        while True:
            await self._until_open()
            if (part := plan()) is None:
                return None
            full = next((lane for lane in part.lanes if not lane.has_room(part.count, 0)), None)
            if full is None:
                admission = Admission([part], (), self._generation, None)
                return await self._committer.commit(admission, can_be_refused=True)
            await full.until_room(part.count, 0)

    async def redeliver_patiently(self, plan: Callable[[], Redelivery | None]) -> None:
        """As `redeliver`, but wait for a full disk too."""
        while True:
            try:
                return await self.redeliver(plan)
            except Busy:
                if self._closed:
                    raise
                await asyncio.sleep(DISK_RETRY_SECONDS)

    async def save_states(self) -> None:
        """Write what the states hold only in memory because the disk was full, if it now fits."""
        for pipeline in list(self.pipelines.values()):
            state = pipeline.state
            with contextlib.suppress(Busy):
                while isinstance(state, StoredState) and (behind := state.unsaved):
                    admission = Admission([Batch(pipeline, ())], (), self._generation, None)
                    await self._committer.commit(admission, can_be_refused=True)
                    if state.unsaved >= behind:
                        break

    async def _until_open(self) -> None:
        while not self.open.is_set():
            await self.open.wait()
        if self._closed:
            raise Busy("the service is stopping")

    @property
    def is_closed(self) -> bool:
        return self._closed

    def exit(self, lane: Lane, pipeline: str) -> Exit | None:
        """The way from a pipeline's state to a lane, or `None` if nothing feeds the lane.

        If that pipeline no longer feeds it, the filters of all that do apply.
        """
        feeding = self.feeding(lane)
        running = self.pipelines.get(pipeline)
        if running in feeding:
            return running.exit
        if not feeding:
            return None
        state = running.state if running else self.former_state(pipeline)
        return Exit(pipeline, state or feeding[0].state, feeding)

    def prepare(self, lane: Lane, entry: Entry) -> Delivery | Failure:
        """An entry as it goes to its exporter now."""
        known = self._views.get((lane, entry.pipeline))
        if known is None or known[1].trust is not known[2]:
            way = self.exit(lane, entry.pipeline)
            assert way, "a lane sends only while a pipeline feeds it"
            known = self._views[lane, entry.pipeline] = way.view(), way.state, way.state.trust
        recheck = entry.generation != self._generation
        return delivery_of(entry, lane.exporter, known[0], recheck=recheck)


def _filters(pipelines: dict[str, RunningPipeline]) -> list[object]:
    return [(each.id, each.chain.processors, each.lanes) for each in pipelines.values()]


def _without_room(batches: list[Batch]) -> dict[Lane, tuple[int, int]]:
    """The lanes that cannot take their facts, with how many and how large those are."""
    demand: dict[Lane, tuple[int, int]] = {}
    for batch in batches:
        for lane in batch.pipeline.lanes if batch.facts else ():
            count, size = demand.get(lane, (0, 0))
            demand[lane] = (count + len(batch.facts), size + sum(batch.sizes(lane)))
    return {lane: wanted for lane, wanted in demand.items() if not lane.has_room(*wanted)}
