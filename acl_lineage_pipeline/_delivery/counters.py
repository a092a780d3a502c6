"""What became of the facts that one lane was given."""

from collections.abc import Sequence

from ..facts import Parent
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
        self.fill += len(entries)
        for entry in entries:
            parent, root = entry.fact.parent, entry.fact.root_parent
            if (parent or root) and (_is_dropped(parent) or _is_dropped(root)):
                self.parent_dropped += 1

    def settled(self, outcome: str, count: int = 1) -> None:
        self.fill -= count
        self.outcomes[outcome] += count

    def never_queued(self, outcome: str, count: int) -> None:
        self.outcomes[outcome] += count

    def status(self) -> dict[str, int]:
        return {
            "events": self.events,
            **self.outcomes,
            "parent_dropped": self.parent_dropped,
            "queue_fill": self.fill,
        }


def _is_dropped(parent: Parent | None) -> bool:
    return parent is not None and parent != _UNDECLARED and not parent.usable
