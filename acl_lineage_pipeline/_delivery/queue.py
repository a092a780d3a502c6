"""Where a lane's facts wait: the interface, and the queue in memory."""

from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple, Protocol

import attrs

from ..facts import Fact
from .entry import Entry
from .scheduler import Scheduler

_DEEP = 4096  # past this many facts in memory, saving memory is worth a little time


class Restored(NamedTuple):
    """The count, the bytes and the last id of what an earlier run left in a queue."""

    facts: int = 0
    size: int = 0
    last_id: int = 0


@attrs.frozen(kw_only=True)
class Outlet:
    """The parts of a lane that its queue calls."""

    scheduler: Scheduler
    wake: Callable[[], None]
    """Call after adding to the scheduler."""
    reject: Callable[[int, int, str], None]
    """Count a fact that cannot be brought back as rejected: its id, its size and the reason."""
    report: Callable[[str], None]
    """Show an error of the queue's own."""


class Queue(Protocol):
    """Holds facts until they have their outcome, and feeds them to the scheduler."""

    durable: ClassVar[bool]
    """Its facts outlast the process. They are committed to the store before `put` is called."""
    default_capacity: ClassVar[tuple[int, int]]
    """In facts and in bytes."""

    async def restore(self) -> Restored:
        """Count what an earlier run left in the queue."""

    def resume(self) -> None:
        """Begin to feed restored facts to the scheduler."""

    def put(self, entries: Sequence[Entry]) -> None:
        """Take newly admitted entries."""

    def remove(self, entry: Entry, outcome: str, reason: str) -> None:
        """Remove a finished fact. A stored queue keeps one that failed as a dead letter."""

    def oldest(self) -> float | None:
        """Return the `time.time()` at which the oldest waiting fact came, or `None` if empty."""

    def dead_letters(self) -> int:
        """Count this exporter's dead letters."""

    def close(self) -> None:
        """Stop feeding the scheduler."""


class MemoryQueue:
    """A queue whose entries are all in its scheduler, and are lost when the process ends."""

    durable: ClassVar[bool] = False
    default_capacity: ClassVar[tuple[int, int]] = (10_000, 256 << 20)

    def __init__(self, outlet: Outlet) -> None:
        self._scheduler = outlet.scheduler
        self._wake = outlet.wake

    async def restore(self) -> Restored:
        return Restored()

    def resume(self) -> None:
        pass

    def put(self, entries: Sequence[Entry]) -> None:
        """Add entries to the scheduler and wake the sender. In a long queue, compact them first."""
        scheduler = self._scheduler
        is_deep = len(scheduler.entries) > _DEEP
        for entry in entries:
            if is_deep and isinstance(entry.item, Fact):
                _share_strings(entry.item)
            scheduler.add(entry)
        self._wake()

    def remove(self, entry: Entry, outcome: str, reason: str) -> None:
        pass

    def oldest(self) -> float | None:
        """Return the `time.time()` at which the oldest waiting fact came, or `None` if empty."""
        first = next(iter(self._scheduler.entries.values()), None)
        return first.admitted if first else None

    def dead_letters(self) -> int:
        return 0

    def close(self) -> None:
        pass


def _share_strings(fact: Fact) -> None:
    """Change a fact in place so that equal names and types share one string, to save memory."""
    words: dict[str, str] = {}
    once, put = words.setdefault, object.__setattr__
    for edge in fact.edges:
        for name in ("target_field", "source_field", "type", "subtype"):
            word = getattr(edge, name)
            put(edge, name, once(word, word))
    for dataset in fact.datasets:
        for field in dataset.schema:
            put(field, "name", once(field.name, field.name))
            put(field, "type", once(field.type, field.type))
