"""Counting what became of the facts that one lane was given."""

from collections.abc import Sequence

from ..facts import Fact, Parent
from .entry import Entry

OUTCOMES = ("sent", "skipped", "rejected", "lost_queue", "lost_retries", "lost_key", "lost_stopped")
LOSSES = tuple(outcome for outcome in OUTCOMES if outcome.startswith("lost_"))
_UNDECLARED = Parent()


class Counters:
    """A lane's counters. `events` is worked out from the others, so they always balance."""

    def __init__(self) -> None:
        self.outcomes = dict.fromkeys(OUTCOMES, 0)
        self.fill = 0
        """Facts that wait or are in flight."""
        self.parent_dropped = 0

    @property
    def events(self) -> int:
        return self.fill + sum(self.outcomes.values())

    def queued(self, entries: Sequence[Entry]) -> None:
        """Count entries that have entered the queue, and those whose parent cannot be sent."""
        self.fill += len(entries)
        for entry in entries:
            fact = entry.item
            if not isinstance(fact, Fact):
                continue
            parent, root = fact.parent, fact.root_parent
            if (parent or root) and (_is_dropped(parent) or _is_dropped(root)):
                self.parent_dropped += 1

    def settled(self, outcome: str, count: int = 1) -> None:
        """Count queued facts that now have their outcome."""
        self.fill -= count
        self.outcomes[outcome] += count

    def never_queued(self, outcome: str, count: int) -> None:
        """Count facts that were lost before they reached the queue."""
        self.outcomes[outcome] += count

    def status(self) -> dict[str, int]:
        return {
            "events": self.events,
            **self.outcomes,
            "parent_dropped": self.parent_dropped,
            "queue_fill": self.fill,
        }


def _is_dropped(parent: Parent | None) -> bool:
    """Return whether a parent run was declared, but cannot be sent."""
    return parent is not None and parent != _UNDECLARED and not parent.usable
