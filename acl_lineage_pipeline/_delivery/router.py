"""The way into the lanes: a batch enters every queue that it is bound for, or none."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Literal

from .._model import StateView, Trust
from .._processing.chain import Tally
from .._storage.state import Draft, PipelineState
from .._storage.store import Store
from .._storage.stored_state import StoredState
from ..component import Delivery
from ..errors import Busy
from ..facts import Fact
from ..settings import Limits
from .admission import Admission, AppliedFact, NewFacts, Redelivery
from .committer import Committer
from .entry import Entry, Ticket
from .lane import Lane
from .pipeline import FilteredState, RunningPipeline, delivery_of, update_of
from .retry import Cause, Failure
from .updates import Update

WhenFull = Literal["wait", "refuse", "drop"]
"""What to do with a batch if a queue with `on_overflow: backpressure` has no room for it."""

DISK_RETRY_SECONDS = 0.25


class Router:
    """Knows the running pipelines, and admits facts to their states and lanes."""

    def __init__(self, store: Store | None, limits: Limits) -> None:
        self.pipelines: dict[str, RunningPipeline] = {}
        self.limits = limits
        self.open = asyncio.Event()
        """Cleared while the pipelines are being built or replaced."""
        self.former_state: Callable[[str], PipelineState | None] = lambda name: None
        """Returns the state of a pipeline that has left the config, for its queued facts."""
        self.is_closed = False
        self._generation = 0  # goes up when a reload changes any pipeline's processors
        self._views: dict[tuple[Lane, str], tuple[StateView, PipelineState, Trust]] = {}
        self._committer = Committer(store)

    def switch_to(self, pipelines: dict[str, RunningPipeline], limits: Limits) -> None:
        """Put another config's pipelines in force. Batches that wait for room start over."""
        if _filters(pipelines) != _filters(self.pipelines):
            self._generation += 1
        self._wake_waiters()
        self.pipelines, self.limits = pipelines, limits
        self._views.clear()

    def close(self) -> None:
        """Refuse all further admissions, including those that wait for room."""
        self.is_closed = True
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
        """Return a receiver's pipelines. `None` is a command or a host, which feeds them all."""
        return [p for p in self.pipelines.values() if receiver is None or receiver in p.receivers]

    def feeding(self, lane: Lane) -> list[RunningPipeline]:
        """Return the pipelines that send to a lane."""
        return [pipeline for pipeline in self.pipelines.values() if lane in pipeline.lanes]

    async def admit(
        self,
        receiver: str | None,
        facts: Sequence[Fact],
        when_full: WhenFull,
        ticket: Ticket | None,
        on_success: Callable[[], None],
    ) -> None:
        """Pass checked facts through a receiver's pipelines, into their states and queues.

        It returns once they are committed. It raises `Busy`, with none admitted, at a stop or if
        `when_full` says to refuse.

        A `receiver` of `None` feeds every pipeline. `on_success` is called at the commit, even if
        the caller has stopped waiting.
        """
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
                parts = [NewFacts(p, await p.process(facts, tally)) for p, tally in tallies.items()]
                continue  # a reload or a stop may have begun meanwhile
            full = _without_room(parts)
            for lane, wanted in full.items():
                lane.note_full(*wanted)
            blocking = next((lane for lane in full if lane.pushes_back), None)
            if blocking and when_full == "refuse":
                raise Busy(blocking.describe_full())
            if blocking and when_full == "wait":
                await blocking.until_room(*full[blocking])
                continue
            try:
                admission = Admission(parts, full, self._generation, ticket, count)
                return await self._committer.commit(admission, can_be_refused=when_full != "drop")
            except Busy:
                if when_full == "refuse":
                    raise
                await asyncio.sleep(DISK_RETRY_SECONDS)

    async def redeliver(self, plan: Callable[[], Redelivery | None]) -> None:
        """Queue items from the state or the dead letters, waiting for room in any kind of queue.

        `plan` is asked again after each wait, and returns `None` if there is no more to do.
        Raises `Busy` at a stop, and if the disk refuses.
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
        """Queue items as `redeliver` does, but wait out a full disk. Raises `Busy` at a stop."""
        while True:
            try:
                return await self.redeliver(plan)
            except Busy:
                if self.is_closed:
                    raise
                await asyncio.sleep(DISK_RETRY_SECONDS)

    async def edit_state(
        self, pipeline: str, edit: Callable[[Draft], object], *, patiently: bool = False
    ) -> None:
        """Commit what `edit` changes in a draft of a pipeline's state, and queue nothing.

        `edit` is called again if the commit is repeated. Raises `Busy` as `redeliver` does, or
        with `patiently` only at a stop.
        """

        def resolve(draft: Draft) -> list[AppliedFact]:
            edit(draft)
            return []

        def plan() -> Redelivery | None:
            if (state := self.state_of(pipeline)) is None:
                return None
            return Redelivery(pipeline=pipeline, state=state, lanes=(), resolve=resolve)

        await (self.redeliver_patiently if patiently else self.redeliver)(plan)
        await asyncio.sleep(0)  # in memory the commit does not yield, and callers go in steps

    async def save_states(self) -> None:
        """Write what the states hold only in memory because the disk was full, if it now fits."""
        for pipeline in list(self.pipelines.values()):
            state = pipeline.state
            with contextlib.suppress(Busy):
                while isinstance(state, StoredState) and (behind := state.unsaved):
                    admission = Admission([NewFacts(pipeline, ())], (), self._generation, None)
                    await self._committer.commit(admission, can_be_refused=True)
                    if state.unsaved >= behind:
                        break

    async def _until_open(self) -> None:
        """Wait until no reload is under way. Raises `Busy` if the service is stopping."""
        while not self.open.is_set():
            await self.open.wait()
        if self.is_closed:
            raise Busy("the service is stopping")

    def state_of(self, pipeline: str) -> PipelineState | None:
        """Return the state of a pipeline that is running or has left the config, if it has one."""
        running = self.pipelines.get(pipeline)
        return running.state if running else self.former_state(pipeline)

    def filtered_state(self, lane: Lane, pipeline: str) -> FilteredState | None:
        """Return a pipeline's state as a lane may see it, or `None` if nothing feeds the lane.

        If that pipeline no longer feeds the lane, the filters of all that do apply.
        """
        feeding = self.feeding(lane)
        running = self.pipelines.get(pipeline)
        if running in feeding:
            return running.filtered_state
        if not feeding:
            return None
        return FilteredState(pipeline, self.state_of(pipeline) or feeding[0].state, feeding)

    def prepare(self, lane: Lane, entry: Entry) -> Delivery | Update | Failure:
        """Build what a lane's exporter is given for an entry, or say why it gets nothing."""
        if entry.ticket and entry.ticket.is_wanted and not entry.ticket.is_wanted():
            return Failure(Cause.SKIPPED, "")
        known = self._views.get((lane, entry.pipeline))
        if known is None or known[1].trust is not known[2]:
            filtered = self.filtered_state(lane, entry.pipeline)
            assert filtered, "a lane sends only while a pipeline feeds it"
            known = filtered.view(), filtered.state, filtered.state.trust
            self._views[lane, entry.pipeline] = known
        recheck = entry.generation != self._generation
        if lane.takes_updates:
            return update_of(entry, known[0], recheck=recheck)
        return delivery_of(entry, lane, known[0], recheck=recheck)


def _filters(pipelines: dict[str, RunningPipeline]) -> list[object]:
    """Return a value that differs between two configs if their processors or lanes do."""
    return [(each.id, each.chain.processors, each.lanes) for each in pipelines.values()]


def _without_room(parts: list[NewFacts]) -> dict[Lane, tuple[int, int]]:
    """Return the lanes that cannot take their facts, each with the count and bytes it needs."""
    demand: dict[Lane, tuple[int, int]] = {}
    for part in parts:
        for lane in part.pipeline.lanes if part.facts else ():
            count, size = demand.get(lane, (0, 0))
            demand[lane] = (count + len(part.facts), size + sum(part.sizes[lane]))
    return {lane: wanted for lane, wanted in demand.items() if not lane.has_room(*wanted)}
