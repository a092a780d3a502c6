"""A running pipeline, and how its queued facts pass today's filters on their way out."""

import asyncio
from collections import Counter
from collections.abc import Sequence

import attrs
from msgspec.structs import replace

from .._model import Effect, Records, StateView, Trust
from .._processing.chain import Chain, Tally
from .._steps import chunks, in_steps
from .._storage.codec import RefreshRequest
from .._storage.state import PipelineState
from ..component import Delivery
from ..facts import Fact
from .entry import Entry
from .lane import Lane
from .retry import Cause, Failure
from .updates import FactUpdate, Refresh, Update

_UNFINISHED_EVENT_TYPES = frozenset(("RUN_START", "RUN_RUNNING", "RUN_OTHER", "JOB"))
_FACTS_PER_STEP = 64
_SKIP = Failure(Cause.SKIPPED, "")
_NO_EFFECT = Failure(Cause.REJECTED, "the fact is not in the pipeline's state; a retry applies it")


@attrs.frozen(eq=False, kw_only=True)
class RunningPipeline:
    """One pipeline of the config in force: its processors, its state and its lanes."""

    id: str
    receivers: Sequence[str]
    chain: Chain
    lanes: Sequence[Lane]
    state: PipelineState
    counts: Counter[tuple[str, str]]
    """What its processors counted for this pipeline alone, by processor and counter."""
    shares_source: bool = False
    """Other instances read the same source, so the state may have missed some facts."""
    _turn: asyncio.Lock = attrs.field(factory=asyncio.Lock, init=False)

    async def process(self, facts: Sequence[Fact], tally: Tally) -> list[Fact]:
        """Derive a new batch's lineage and run it through the processors; return what passes.

        A large batch goes in steps, and batches end in the order in which they came.
        """
        passed: list[Fact] = []
        async with self._turn:
            derived = await self.chain.deriver.derive(facts, self.state)
            async for chunk in in_steps(chunks(derived, _FACTS_PER_STEP)):
                passed += self.chain.process(chunk, tally)
        return passed

    @property
    def trust(self) -> Trust:
        """How complete the state is: partial whenever other instances share the source."""
        return Trust.PARTIAL if self.shares_source else self.state.trust

    @property
    def filtered_state(self) -> "FilteredState":
        return FilteredState(self.id, self.state, [self])


@attrs.frozen(eq=False)
class FilteredState:
    """A pipeline's state, seen through the current filters.

    The state keeps facts as they were admitted, perhaps under looser filters. So whatever leaves
    it, or leaves a queue, goes through here.
    """

    pipeline: str
    """The pipeline that admitted the facts. It may have left the config since."""
    state: PipelineState
    filtered_by: Sequence[RunningPipeline]

    @property
    def shares_source(self) -> bool:
        """Whether other instances may have been given facts that this state has not seen."""
        return any(pipeline.shares_source for pipeline in self.filtered_by)

    def recheck(self, fact: Fact) -> Fact | None:
        """Return what the current filters leave of an admitted fact, or `None` if they drop it."""
        kept: Fact | None = fact
        for pipeline in self.filtered_by:
            kept = kept and pipeline.chain.recheck(kept)
        return kept

    def view(self, records: Records | None = None) -> StateView:
        """Return a filtered view of the state, or of `records` if they are a draft of it."""
        trust = Trust.PARTIAL if self.shares_source else self.state.trust
        records = self.state if records is None else records
        if any(pipeline.chain.has_filters for pipeline in self.filtered_by):
            return StateView(records, self.recheck, trust)
        return StateView(records, trust=trust)


def delivery_of(entry: Entry, lane: Lane, view: StateView, *, recheck: bool) -> Delivery | Failure:
    """Build what an ordinary exporter is given for a queue entry, or say why it gets nothing.

    `recheck` is for an entry that was admitted under other filters than today's. The entry itself
    stays as it is, so a filter that is loosened again has cost nothing.
    """
    if not isinstance(entry.item, Fact) or not (fact := _filtered_fact(entry, view, recheck)):
        return _SKIP
    if fact.event_type == "POLICY" and not lane.exporter._relays_facts:
        return _SKIP  # OpenLineage has no event for it
    if fact.origin is not None and not lane.exporter.all_event_types:
        if fact.event_type in _UNFINISHED_EVENT_TYPES:
            return _SKIP
        # The whole run has parts of earlier events, which passed the filters of their own time.
        if not (fact := view.recheck(run) if (run := entry.effect and entry.effect.run) else fact):
            return _SKIP
    definitions = entry.definitions
    if recheck and definitions:
        filtered = ((name, view.recheck(each)) for name, each in definitions.items())
        definitions = {name: definition for name, definition in filtered if definition}
    return Delivery(fact, definitions, pipeline=entry.pipeline)


def update_of(entry: Entry, view: StateView, *, recheck: bool) -> Update | Failure:
    """Build what a catalog's exporter is given for a queue entry, as `delivery_of` does."""
    item, effect = entry.item, entry.effect
    if isinstance(item, RefreshRequest):
        return Refresh(item.keys, view, entry.admitted, item.ended_ns) if item.keys else _SKIP
    if effect and effect.repair:  # how release 81127b1 queued a refresh
        return Refresh(effect.touched, view, entry.admitted, item.time_ns)
    if not (fact := _filtered_fact(entry, view, recheck)):
        return _SKIP
    if effect is None:
        return _NO_EFFECT
    if not (effect.run or effect.forgotten):
        return FactUpdate(fact, effect, view, entry.admitted, entry.id)
    return _filtered_update(entry, fact, effect, view)


def _filtered_fact(entry: Entry, view: StateView, recheck: bool) -> Fact | None:
    """Return an entry's fact, filtered again if `recheck`, and save it as `entry.sent_as`."""
    assert isinstance(entry.item, Fact)
    entry.sent_as = view.recheck(entry.item) if recheck else entry.item
    return entry.sent_as


def _filtered_update(
    entry: Entry, fact: Fact, effect: Effect, view: StateView
) -> FactUpdate | Failure:
    """Build a `FactUpdate`, passing the effect's run and forgotten datasets through the filters.

    Those come from the state, so they may predate today's filters. If the filters drop the whole
    run, the result is a `Failure` that skips the entry.
    """
    run = effect.run and view.recheck(effect.run)
    if effect.run and not run:
        return _SKIP
    before, after = ({d.id for d in each.datasets} if each else set() for each in (effect.run, run))
    effect = replace(effect, run=run, forgotten=tuple(filter(view.admits, effect.forgotten)))
    return FactUpdate(fact, effect, view, entry.admitted, entry.id, frozenset(before - after))
