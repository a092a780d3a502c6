"""Where a lane's facts wait: the interface, and the queue in memory."""

from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple, Protocol

import attrs

from .entry import Entry, share_text
from .scheduler import Scheduler

_DEEP = 4096  # past this many facts in memory, saving memory is worth a little time


class Restored(NamedTuple):
    """What an earlier run left in a queue."""

    facts: int = 0
    size: int = 0
    last_id: int = 0


@attrs.frozen(kw_only=True)
class Outlet:
    """The rest of the lane, as its queue sees it."""

    scheduler: Scheduler
    wake: Callable[[], None]
    """Call after adding to the scheduler."""
    reject: Callable[[int, int, str], None]
    """Count a fact that cannot be brought back as rejected: its id, its size and the reason."""
    report: Callable[[str], None]
    """Show an error of the queue's own."""


class Queue(Protocol):
    """Holds facts until they are settled, and feeds them to the scheduler."""

    durable: ClassVar[bool]
    """Its facts outlast the process. They are committed to the store before `put` is called."""
    default_capacity: ClassVar[tuple[int, int]]
    """In facts and in bytes."""

    async def restore(self) -> Restored: ...

    def resume(self) -> None:
        """Begin to feed what was restored."""

    def put(self, entries: Sequence[Entry]) -> None: ...

    def remove(self, entry: Entry, outcome: str, reason: str) -> None:
        """Let go of a settled fact. One that failed may be kept as a dead letter."""

    def oldest(self) -> float | None:
        """When the fact that has waited longest was admitted."""

    def dead_letters(self) -> int: ...

    def close(self) -> None: ...


class MemoryQueue:
    """A queue that lives in its scheduler, and ends with the process."""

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
        scheduler = self._scheduler
        is_deep = len(scheduler.entries) > _DEEP
        for entry in entries:
            if is_deep:
                share_text(entry.fact)
            scheduler.add(entry)
        self._wake()

    def remove(self, entry: Entry, outcome: str, reason: str) -> None:
        pass

    def oldest(self) -> float | None:
        first = next(iter(self._scheduler.entries.values()), None)
        return first.admitted if first else None

    def dead_letters(self) -> int:
        return 0

    def close(self) -> None:
        pass
