"""One pipeline: its processors, its definitions and the lanes that it feeds."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import attrs

from ..component import Processor
from ..facts import Fact
from .definitions import Definitions
from .lane import Lane

Tally = Counter[tuple[Processor[Any], str]]


@attrs.frozen(eq=False)
class Route:
    id: str
    receivers: Sequence[str]
    processors: Sequence[Processor[Any]]
    lanes: Sequence[Lane]
    definitions: Definitions

    def process(self, facts: Sequence[Fact], tally: Tally) -> Sequence[Fact]:
        """Counts go to `tally`, since a batch that is refused will come again."""
        for processor in self.processors:
            kept = []
            failed = 0
            for fact in facts:
                try:
                    if (result := processor.process(fact)) is not None:
                        kept.append(fact if result is fact else _checked(result))
                except Exception as error:
                    _report(processor, error)
                    failed += 1
            tally[processor, "incoming"] += len(facts)
            tally[processor, "failed"] += failed
            tally[processor, "dropped"] += len(facts) - len(kept) - failed
            facts = kept
        return facts


def pass_again(processors: Iterable[Processor[Any]], fact: Fact) -> Fact | None:
    """Apply today's filters to a fact that passed earlier ones."""
    for processor in processors:
        if processor.idempotent:
            try:
                result = processor.process(fact)
                if result is None:
                    return None
                fact = _checked(result)
            except Exception as error:
                _report(processor, error)
                processor.context.counters["failed"] += 1
                return None
    return fact


def _checked(result: object) -> Fact:
    if not isinstance(result, Fact):
        raise TypeError("a processor returns a Fact or None")
    # The queues index these, and could not tell whose fault it was.
    for index in (0,) if result.event_type == "NAMESPACE" else result.outputs:
        if not 0 <= index < len(result.datasets):
            raise IndexError("an output names no dataset")
    return result


def _report(processor: Processor[Any], error: Exception) -> None:
    # The error's text is left out: it could quote the very thing that was to be stripped.
    processor.context.logger.error("a fact is withheld: process() raised %s", type(error).__name__)
