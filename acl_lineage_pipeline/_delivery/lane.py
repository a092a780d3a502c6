"""The queue before one exporter, and its books."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import attrs

from ..component import Exporter
from ..facts import Fact, Parent
from .dispatch import Dispatcher
from .entry import Entry, share_text

OUTCOMES = ("sent", "skipped", "rejected", "lost_queue", "lost_retries", "lost_key", "lost_stopped")
_UNDECLARED = Parent()
_DEEP = 4096  # past this many facts in memory, saving memory is worth a little time


@attrs.define
class _Flush:
    last_id: int
    remaining: int
    done: "asyncio.Future[None]"


class Lane:
    """In memory. At every moment, `events` is the outcomes plus `fill`."""

    stored: ClassVar[bool] = False
    default_capacity: ClassVar[tuple[int, int]] = (10_000, 256 << 20)

    def __init__(
        self,
        exporter: Exporter[Any],
        refilter: Callable[["Lane", Entry], bool],
        on_sent: Callable[[str, Fact], None],
    ) -> None:
        self.id = exporter.context.id
        self.books = dict.fromkeys(("events", *OUTCOMES, "parent_dropped"), 0)
        self.fill = 0
        self.bootstrap: str | None = None
        self._on_sent = on_sent
        self._log = exporter.context.logger
        self._open: dict[int, Entry] = {}
        self._dispatcher = Dispatcher(
            exporter,
            self._open.values(),
            stored=self.stored,
            refilter=lambda entry: refilter(self, entry),
            settle=self._settle,
        )
        self._last_id = 0
        self._held = 0  # `fill`, and what is reserved but not yet committed
        self._held_bytes = 0
        self._wanting_room: list[tuple[int, int, asyncio.Future[None]]] = []
        self._flushes: list[_Flush] = []
        self._closed = False
        self._retired = False
        self._size_up()

    @property
    def exporter(self) -> Exporter[Any]:
        return self._dispatcher.exporter

    @property
    def in_outage(self) -> bool:
        return self._dispatcher.in_outage

    @property
    def pushes_back(self) -> bool:
        return bool(self.exporter.config.sending_queue.on_overflow == "backpressure")

    def _size_up(self) -> None:
        queue = self.exporter.config.sending_queue
        self._capacity: int = queue.queue_size or self.default_capacity[0]
        self._max_bytes: int = queue.max_size or self.default_capacity[1]

    def has_room(self, count: int, size: int) -> bool:
        return not self._held or (
            self._held + count <= self._capacity and self._held_bytes + size <= self._max_bytes
        )

    async def until_room(self, count: int, size: int) -> None:
        """May return early, after a reload or a stop."""
        waiter = (count, size, asyncio.get_running_loop().create_future())
        self._wanting_room.append(waiter)
        try:
            await waiter[2]
        finally:
            self._wanting_room.remove(waiter)

    def wake_waiters(self, *, regardless: bool = False) -> None:
        for count, size, woken in self._wanting_room:
            if not woken.done() and (regardless or self.has_room(count, size)):
                woken.set_result(None)

    def reserve(self, count: int, size: int) -> None:
        self._held += count
        self._held_bytes += size

    def release(self, count: int, size: int) -> None:
        self.reserve(-count, -size)
        self.wake_waiters()

    def publish(self, entries: Sequence[Entry]) -> None:
        """Take entries whose room was reserved."""
        self.books["events"] += len(entries)
        self.fill += len(entries)
        self._last_id = entries[-1].id
        for entry in entries:
            parent, root = entry.fact.parent, entry.fact.root_parent
            if (parent or root) and (_is_dropped(parent) or _is_dropped(root)):
                self.books["parent_dropped"] += 1
        if self._closed:
            self._abandon(entries)
        else:
            self._accept(entries)

    def _accept(self, entries: Sequence[Entry]) -> None:
        if len(self._open) > _DEEP:
            for entry in entries:
                share_text(entry.fact)
        self._open.update((entry.id, entry) for entry in entries)
        self._dispatcher.add(entries)

    def overflow(self, count: int) -> None:
        self.books["events"] += count
        self.books["lost_queue"] += count
        if count:
            self._log.warning("lost_queue: the queue is full, %d dropped", count)

    def _settle(self, entry: Entry, outcome: str, reason: str) -> None:
        del self._open[entry.id]
        self._count(entry.id, entry.size, outcome)
        if outcome == "sent":
            self._on_sent(self.id, entry.fact)
        elif outcome != "skipped":
            self._log.error("%s: %s: %s", outcome, describe(entry.fact), reason)
        if entry.ticket:
            entry.ticket.release()

    def _count(self, entry_id: int, size: int, outcome: str) -> None:
        self.books[outcome] += 1
        self.fill -= 1
        self.release(1, size)
        for flush in self._flushes:
            if entry_id <= flush.last_id:
                flush.remaining -= 1
                if not flush.remaining and not flush.done.done():
                    flush.done.set_result(None)

    async def flush(self, timeout: float | None) -> bool:
        """Wait for what is queued now; what comes later does not hold it up."""
        flush = _Flush(self._last_id, self.fill, asyncio.get_running_loop().create_future())
        if flush.remaining and not self._closed:
            self._flushes.append(flush)
            try:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(flush.done, timeout)
            finally:
                self._flushes.remove(flush)
        return not flush.remaining

    def swap(self, exporter: Exporter[Any]) -> None:
        """Calls in flight end on the old exporter; the queue and the books stay."""
        self._dispatcher.swap(exporter)
        self._size_up()

    def is_using(self, exporter: Exporter[Any]) -> bool:
        return self._dispatcher.is_using(exporter)

    async def retire(self) -> None:
        """Close while the service goes on, so the sources' positions must pass what is lost."""
        self._retired = True
        await self.close()

    async def close(self) -> None:
        self._closed = True
        await self._dispatcher.close()
        self._abandon(self._open.values())
        self._open.clear()
        self.wake_waiters(regardless=True)
        for flush in self._flushes:
            if not flush.done.done():
                flush.done.set_result(None)

    def _abandon(self, entries: Iterable[Entry]) -> None:
        if self.fill:
            self._log.error("lost_stopped: %d facts were not delivered before the stop", self.fill)
        self.books["lost_stopped"] += self.fill
        self.fill = 0
        for entry in entries:
            if self._retired and entry.ticket:
                entry.ticket.release()

    def status(self) -> dict[str, Any]:
        oldest = next(iter(self._open.values()), None)
        return {
            **self.books,
            "retried": self._dispatcher.retried + self.exporter.context.counters["retried"],
            "queue_fill": self.fill,
            "queue_capacity": self._capacity,
            "queue_age": round(max(0.0, time.time() - oldest.admitted), 3) if oldest else 0.0,
            "dead_letters": 0,
            "bootstrap": self.bootstrap,
            "last_error": self._dispatcher.last_error,
        }


def _is_dropped(parent: Parent | None) -> bool:
    return parent is not None and parent != _UNDECLARED and not parent.usable


def describe(fact: Fact) -> str:
    target = fact.target
    subject = f"{target.namespace} {target.name}" if target else f"run {fact.run_id}"
    return f"{fact.event_type} {subject[:300]}"
