"""Applies a pipeline's processors to new facts, and its filters again to stored ones."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from .._formats.decode.check import checked
from .._text import place_of
from ..component import Processor
from ..facts import Fact
from .derivation import Deriver
from .processors import Remover, Renamer

Tally = Counter[tuple[Processor[Any], str]]

_MAX_SPELLINGS = 16


class Chain:
    """A pipeline's processors, in their order.

    If one raises, the fact is withheld, so a broken filter leaks nothing.
    """

    def __init__(self, processors: Iterable[Processor[Any]]) -> None:
        self.processors: Sequence[Processor[Any]] = tuple(processors)
        places = list(enumerate(self.processors))
        self._renamers = [(place, p) for place, p in places if isinstance(p, Renamer)]
        self._filters = [(place, p) for place, p in places if p.idempotent]
        self._relays_raw_events = all(p._keeps_raw_event for p in self.processors)
        self._last_plugin = max(
            (place for place, p in places if not isinstance(p, Remover | Renamer)), default=-1
        )
        self.removals: dict[str, int] = {}
        """The processors that have removed lineage, each with the time of the first such fact."""
        self.deriver = Deriver(self.renamed)
        """New facts go through it before `process`."""

    @property
    def has_filters(self) -> bool:
        """Whether any processor takes part in `recheck`."""
        return bool(self._filters)

    def process(self, facts: Sequence[Fact], tally: Tally) -> Sequence[Fact]:
        """Run new facts through every processor, and return those that pass.

        The counts go to `tally` and not to the processors' counters, since a batch that is refused
        will come again.
        """
        if not self._relays_raw_events:
            facts = [_without_raw_event(fact) if fact._verbatim else fact for fact in facts]
        for processor in self.processors:
            kept = []
            failed = 0
            built_in = isinstance(processor, Remover | Renamer)
            for fact in facts:
                try:
                    result = processor.process(fact) if built_in else _apply_plugin(processor, fact)
                    if result is not fact and _has_lost_lineage(fact, result, processor):
                        self.removals.setdefault(processor.context.id, fact.time_ns)
                    if result is not None:
                        kept.append(_with_raw_event(result, fact) if fact._verbatim else result)
                except Exception as error:
                    _log_failure(processor, error)
                    self.removals.setdefault(processor.context.id, fact.time_ns)
                    failed += 1
            tally[processor, "incoming"] += len(facts)
            tally[processor, "failed"] += failed
            tally[processor, "dropped"] += len(facts) - len(kept) - failed
            facts = kept
        return facts

    def recheck(self, fact: Fact) -> Fact | None:
        """Apply the current filters to a fact that was stored under an earlier config.

        Returns `None` if one of them drops it, and the same object if none changes it. The fact
        keeps its names, and only a failure is counted.
        """
        if not self._filters:
            return fact
        relays = self._relays_raw_events
        kept = _without_raw_event(fact) if fact._verbatim and not relays else fact
        for place, processor in self._filters:
            try:
                if isinstance(processor, Remover):
                    spellings = self._spellings(kept, place) if processor.reads_names else ()
                    result = processor.recheck(kept, spellings)
                else:
                    result = _recheck_with_plugin(processor, kept)
            except Exception as error:
                _log_failure(processor, error)
                processor.context.counters["failed"] += 1
                return None
            if result is None:
                return None
            kept = result
        return _with_raw_event(kept, fact) if fact._verbatim and relays else kept

    @property
    def renamed_namespaces(self) -> list[str]:
        """The namespaces, or patterns of them, whose datasets the chain renames."""
        return [namespace for _, renamer in self._renamers for namespace in renamer.namespaces]

    def renamed(self, fact: Fact) -> Fact:
        """Return a new fact under the names that it will have, without filtering it."""
        for _, renamer in self._renamers:
            fact = renamer.renamed(fact)
        return fact

    def _spellings(self, fact: Fact, place: int) -> Sequence[Fact]:
        """Return a stored fact under the names that the processor at index `place` would see.

        A stored fact has passed every `rename`, but a filter's patterns are written for the names
        at its own place in the chain. The result is empty if a later plugin may have changed them.
        """
        if place < self._last_plugin:
            return ()
        spellings = [fact]
        for _, renamer in reversed(self._renamers):
            spellings = [old for new in spellings for old in renamer.originals(new)]
            del spellings[_MAX_SPELLINGS:]
        # Forward again, since a rule may be newer than the fact.
        for renamer_place, renamer in self._renamers:
            if renamer_place > place:
                return spellings
            spellings = [renamer.renamed(old) for old in spellings]
        return spellings if fact in spellings else [*spellings, fact]


def _has_lost_lineage(fact: Fact, result: Fact | None, processor: Processor[Any]) -> bool:
    """Tell whether a processor removed a dataset or an edge that `exposure` would follow."""
    if result is not None:
        if result.datasets is fact.datasets and result.edges is fact.edges:
            return False
        has_datasets = len(result.datasets) >= len(fact.datasets)
        if (has_datasets and len(result.edges) >= len(fact.edges)) or isinstance(
            processor, Renamer
        ):
            return False
    is_a_read = fact.is_run and fact.inputs and not (fact.outputs or fact.parent or fact.origin)
    is_empty = not (fact.datasets or fact.approximate)
    return not (is_a_read or is_empty or fact.event_type in ("RUN_FAIL", "RUN_ABORT", "NAMESPACE"))


def _without_raw_event(fact: Fact) -> Fact:
    """Drop the original event from a fact, or a relay would send what processors removed."""
    return fact.replace()


def _with_raw_event(processed: Fact, original: Fact) -> Fact:
    """Give a processed fact its raw event back, for exporters that relay events as they came."""
    object.__setattr__(processed, "_verbatim", original._verbatim)
    return processed


def _apply_plugin(processor: Processor[Any], fact: Fact) -> Fact | None:
    """Run a plugin's `process`, and check a changed fact as if it were new input."""
    result = _call(processor, fact)
    if result is None or result is fact:
        return result
    return checked(result, processor.context.limits, before=fact)


def _call(processor: Processor[Any], fact: Fact) -> Fact | None:
    """Run a plugin's `process`, and make sure that it returns a fact with the same origin."""
    result: object = processor.process(fact)
    if result is None:
        return None
    if not isinstance(result, Fact):
        raise TypeError("a processor returns a Fact or None")
    if result.origin is None and fact.origin is not None:
        # Without an origin, another producer's event would pass for the node's and state grants.
        return result.replace(origin=fact.origin)
    return result


def _recheck_with_plugin(processor: Processor[Any], fact: Fact) -> Fact | None:
    """Run a plugin's `process` on a stored fact, leaving its counters as they were."""
    counters = processor.context.counters
    before = dict(counters)
    try:
        result = _call(processor, fact)
    finally:
        for name in counters:
            counters[name] = before.get(name, 0)
    # No full check: a fact that is rebuilt from the state may lack a run id or a job.
    if result is not None and result is not fact:
        ends = [index for edge in result.edges for index in (edge.source, edge.target)]
        first = [0] if result.event_type == "NAMESPACE" else []
        indices = (*first, *result.inputs, *result.outputs, *ends)
        if not all(0 <= index < len(result.datasets) for index in indices):
            raise IndexError("an index names no dataset")
    return result


def _log_failure(processor: Processor[Any], error: Exception) -> None:
    # The error's text is left out: it could quote the very thing that was to be stripped.
    processor.context.logger.error(
        "a fact is withheld: process() raised %s%s", type(error).__name__, place_of(error)
    )
