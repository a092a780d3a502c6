"""A running pipeline, and what it hands to an exporter."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import attrs
from msgspec.structs import replace

from .._model import Effect, Records, StateView, Trust
from .._processing.chain import Chain
from .._storage.state import State
from ..component import Delivery, Exporter
from ..facts import Fact
from .entry import Entry
from .lane import Lane
from .retry import Cause, Failure

Recheck = Callable[[Fact], Fact | None]

_RELEASED_EVENT_TYPES = frozenset(("RUN_COMPLETE", "RUN_FAIL", "RUN_ABORT", "DATASET", "NAMESPACE"))
_SKIP = Failure(Cause.SKIPPED, "")
_NO_EFFECT = Failure(Cause.REJECTED, "the fact is not in the pipeline's state; a retry applies it")


@attrs.frozen(eq=False, kw_only=True)
class RunningPipeline:
    """One pipeline of the config in force: its processors, its state and its lanes."""

    id: str
    receivers: Sequence[str]
    chain: Chain
    lanes: Sequence[Lane]
    state: State
    counts: Counter[tuple[str, str]]
    """This pipeline's own, by processor and counter."""
    shares_source: bool = False

    @property
    def trust(self) -> Trust:
        return Trust.PARTIAL if self.shares_source else self.state.trust

    @property
    def exit(self) -> "Exit":
        return Exit(self.id, self.state, [self])


@attrs.frozen(eq=False)
class Exit:
    """A state and today's filters before it: the one way out for all that was kept."""

    pipeline: str
    """The pipeline that admitted the facts. It may have gone since."""
    state: State
    filtered_by: Sequence[RunningPipeline]

    @property
    def has_filters(self) -> bool:
        return any(pipeline.chain.has_filters for pipeline in self.filtered_by)

    @property
    def shares_source(self) -> bool:
        """Whether other instances may have been given facts that this state has not seen."""
        return any(pipeline.shares_source for pipeline in self.filtered_by)

    def recheck(self, fact: Fact) -> Fact | None:
        kept: Fact | None = fact
        for pipeline in self.filtered_by:
            kept = kept and pipeline.chain.recheck(kept)
        return kept

    def view(self, records: Records | None = None) -> StateView:
        """The state as it may be shown; with `records`, a draft of it."""
        trust = Trust.PARTIAL if self.shares_source else self.state.trust
        records = self.state if records is None else records
        return (
            StateView(records, self.recheck, trust)
            if self.has_filters
            else StateView(records, trust=trust)
        )


def delivery_of(
    entry: Entry, exporter: Exporter[Any], view: StateView, *, recheck: bool
) -> Delivery | Failure:
    """What the exporter is given for an entry. `recheck` is for one that passed other filters.

    The entry stays as it was admitted, so a filter that is loosened again has cost nothing.
    """
    fact, effect, definitions = entry.fact, entry.effect, entry.definitions
    if recheck:
        if (kept := view.recheck(fact)) is None:
            return _SKIP
        fact = entry.sent_as = kept
        effect = effect and _rechecked(effect, view)
        definitions = {
            name: definition
            for name, each in definitions.items()
            if (definition := view.recheck(each))
        }
    if exporter.follows_state and effect is None:
        return _NO_EFFECT
    if fact.origin is not None and not exporter.all_event_types:
        if fact.event_type not in _RELEASED_EVENT_TYPES:
            return _SKIP
        fact = (effect and effect.run) or fact
    return Delivery(
        fact,
        definitions,
        effect=effect,
        view=view,
        admitted=entry.admitted,
        entry=entry.id,
        pipeline=entry.pipeline,
    )


def _rechecked(effect: Effect, view: StateView) -> Effect:
    if not (effect.run or effect.forgotten):
        return effect
    return replace(
        effect,
        run=effect.run and view.recheck(effect.run),
        forgotten=tuple(filter(view.admits, effect.forgotten)),
    )
