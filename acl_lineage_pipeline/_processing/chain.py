"""A pipeline's processors, applied to new facts and again to kept ones."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from .._formats.decode.check import checked
from ..component import Processor
from ..facts import Fact
from .derivation import Deriver
from .processors import Remover, Renamer

Tally = Counter[tuple[Processor[Any], str]]

_NEWER_EVENT_TYPES = frozenset(("RUN_START", "RUN_RUNNING", "RUN_OTHER", "JOB"))
_MAX_SPELLINGS = 16


class Chain:
    """Processors in their order. A fact that one of them fails on is withheld."""

    def __init__(self, processors: Iterable[Processor[Any]]) -> None:
        self.processors: Sequence[Processor[Any]] = tuple(processors)
        places = list(enumerate(self.processors))
        self._renamers = [(place, p) for place, p in places if isinstance(p, Renamer)]
        self._filters = [(place, p) for place, p in places if p.idempotent]
        self._relays_raw_events = all(p._keeps_raw_event for p in self.processors)
        self._last_plugin = max(
            (place for place, p in places if not isinstance(p, Remover | Renamer)), default=-1
        )
        self.deriver = Deriver(self._renamed)
        """New facts go through it before `process`."""

    @property
    def has_filters(self) -> bool:
        """If not, `recheck` returns every fact as it is."""
        return bool(self._filters)

    def process(self, facts: Sequence[Fact], tally: Tally) -> Sequence[Fact]:
        """The facts that pass. Counts go to `tally`, since a refused batch will come again."""
        if not self._relays_raw_events:
            facts = [_without_raw_event(fact) if fact._verbatim else fact for fact in facts]
        for processor in self.processors:
            kept = []
            failed = 0
            built_in = isinstance(processor, Remover | Renamer)
            for fact in facts:
                try:
                    result = processor.process(fact) if built_in else _apply(processor, fact)
                    if result is not None:
                        kept.append(_with_raw_event(result, fact) if fact._verbatim else result)
                except Exception as error:
                    _report(processor, error)
                    failed += 1
            tally[processor, "incoming"] += len(facts)
            tally[processor, "failed"] += failed
            tally[processor, "dropped"] += len(facts) - len(kept) - failed
            facts = kept
        return facts

    def recheck(self, fact: Fact) -> Fact | None:
        """Today's filters on a fact that passed earlier ones; the fact itself if none objects.

        The fact keeps its names, and only a failure is counted.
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
                    result = _apply_uncounted(processor, kept)
            except Exception as error:
                _report(processor, error)
                processor.context.counters["failed"] += 1
                return None
            if result is None:
                return None
            kept = result
        return _with_raw_event(kept, fact) if fact._verbatim and relays else kept

    def _renamed(self, fact: Fact) -> Fact:
        for _, renamer in self._renamers:
            fact = renamer.renamed(fact)
        return fact

    def _spellings(self, fact: Fact, place: int) -> Sequence[Fact]:
        """A kept fact with the names that the processor at `place` would see in it today."""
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


def _without_raw_event(fact: Fact) -> Fact:
    """A relay would send the event as it came, with all that no processor can see."""
    return fact.replace()


def _with_raw_event(processed: Fact, original: Fact) -> Fact:
    """Give a processed fact its raw event back, for exporters that relay events as they came."""
    object.__setattr__(processed, "_verbatim", original._verbatim)
    return processed


def _apply(processor: Processor[Any], fact: Fact) -> Fact | None:
    result = _call(processor, fact)
    if result is None or result is fact or isinstance(processor, Remover | Renamer):
        return result
    return checked(result, processor.context.limits, before=fact)


def _call(processor: Processor[Any], fact: Fact) -> Fact | None:
    """`process`, with what a released plugin does not know hidden from it and put back."""
    shown = fact
    if fact.event_type in _NEWER_EVENT_TYPES and not processor.all_event_types:
        shown = fact.replace(event_type="RUN_COMPLETE")
    result: object = processor.process(shown)
    if result is None:
        return None
    if result is shown:
        return fact
    if not isinstance(result, Fact):
        raise TypeError("a processor returns a Fact or None")
    if shown is not fact:
        result = result.replace(event_type=fact.event_type)
    if result.origin is None and fact.origin is not None and not processor.all_event_types:
        result = result.replace(origin=fact.origin)  # it built a new fact from what it knows
    return result


def _apply_uncounted(processor: Processor[Any], fact: Fact) -> Fact | None:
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


def _report(processor: Processor[Any], error: Exception) -> None:
    # The error's text is left out: it could quote the very thing that was to be stripped.
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    place = f" at {trace.tb_frame.f_code.co_filename}:{trace.tb_lineno}" if trace else ""
    processor.context.logger.error(
        "a fact is withheld: process() raised %s%s", type(error).__name__, place
    )
