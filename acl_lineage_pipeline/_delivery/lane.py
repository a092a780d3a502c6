"""A lane: the bounded queue, the sender and the counters that stand before one exporter."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import attrs

from .._incidents import Incident
from .._storage.codec import Item
from ..component import Delivery, Exporter
from ..facts import Fact
from .counters import Counters
from .crash_guard import CrashGuard
from .entry import Entry, facts_in
from .queue import Outlet, Queue
from .retry import Failure
from .sender import Sender
from .updates import TakesUpdates, Update


@attrs.define
class _Flush:
    last_id: int
    remaining: int
    done: "asyncio.Future[None]"


@attrs.define(eq=False)
class Receipt:
    """Counts the outcomes of some of a lane's entries, whose ids are put in `waiting`."""

    waiting: set[int] = attrs.Factory(set)
    outcomes: Counter[str] = attrs.Factory(Counter)
    changed: asyncio.Event = attrs.Factory(asyncio.Event)

    async def until_at_most(self, waiting: int) -> None:
        """Wait until no more than `waiting` of the entries lack their outcome."""
        while len(self.waiting) > waiting:
            self.changed.clear()
            await self.changed.wait()


class Lane:
    """One exporter's queue, with its bounds, and the outcome of each fact that it was given."""

    def __init__(
        self,
        exporter: Exporter[Any],
        make_queue: Callable[[Outlet], Queue],
        *,
        durable: bool,
        guard: CrashGuard | None,
        prepare: Callable[["Lane", Entry], Delivery | Update | Failure],
        on_sent: Callable[[str, Fact], None],
    ) -> None:
        self.id = exporter.context.id
        self.takes_updates = isinstance(exporter, TakesUpdates)
        """Whether the exporter is a catalog's, and so is given updates and not deliveries."""
        self.counters = Counters()
        self.receipts: set[Receipt] = set()
        self._on_sent = on_sent
        self._log = exporter.context.logger
        self._sender = Sender(
            exporter,
            durable=durable,
            guard=guard,
            prepare=partial(prepare, self),
            settle=self._settle,
        )
        self.queue = make_queue(
            Outlet(
                scheduler=self._sender.scheduler,
                wake=self._sender.wake,
                reject=self._reject_unread,
                report=self._report,
            )
        )
        self._last_id = 0
        self._held = 0  # what is queued, and what is reserved but not yet committed
        self._held_bytes = 0
        self._wanting_room: list[tuple[int, int, asyncio.Future[None]]] = []
        self._flushes: list[_Flush] = []
        self._loss = Incident()  # of a fact that did not become a dead letter
        self._full = Incident()  # its reason is the setting that was reached
        self._refused_room = 0, 0
        self.closed = False
        self._read_bounds()

    @property
    def exporter(self) -> Exporter[Any]:
        return self._sender.exporter

    @property
    def fill(self) -> int:
        """How many facts are waiting or in flight."""
        return self.counters.fill

    @property
    def is_waiting_out_an_outage(self) -> bool:
        return self._sender.is_waiting_out_an_outage

    @property
    def pushes_back(self) -> bool:
        """Whether a full queue makes senders wait, where otherwise it drops facts."""
        return bool(self.exporter.config.sending_queue.on_overflow == "backpressure")

    async def restore(self) -> None:
        """Count the facts that an earlier run left queued, and reserve their room.

        Sending them starts with `queue.resume`.
        """
        self.counters.fill, size, self._last_id = await self.queue.restore()
        self.reserve(self.fill, size)
        if self.fill:
            self._log.info("%d facts restored from the stored queue", self.fill)

    # Room

    def _read_bounds(self) -> None:
        settings, (count, size) = self.exporter.config.sending_queue, self.queue.default_capacity
        self.capacity: int = settings.queue_size or count
        self._max_bytes: int = settings.max_size or size

    def has_room(self, count: int, size: int) -> bool:
        """Return whether `count` more facts of `size` bytes fit. An empty queue takes any."""
        return not self._held or (
            self._held + count <= self.capacity and self._held_bytes + size <= self._max_bytes
        )

    def note_full(self, count: int, size: int) -> None:
        """Record for the status that `count` new facts of `size` bytes found no room."""
        self._full.note("queue_size" if self._held + count > self.capacity else "max_size")
        self._refused_room = count, size

    def describe_full(self) -> str:
        """Return a sentence on which limit the queue last reached."""
        by_count = self._full.reason == "queue_size"
        limit = f"{self.capacity:,} facts" if by_count else f"{self._max_bytes:,} bytes"
        return f"the queue of {self.id} is full: it has reached {self._full.reason} ({limit})"

    async def until_room(self, count: int, size: int) -> None:
        """Wait until `has_room` holds. It may return early, after a reload or a stop."""
        waiter = (count, size, asyncio.get_running_loop().create_future())
        self._wanting_room.append(waiter)
        try:
            await waiter[2]
        finally:
            self._wanting_room.remove(waiter)

    def wake_waiters(self, *, regardless: bool = False) -> None:
        """Wake the callers of `until_room` whose facts now fit, or all if `regardless`."""
        for count, size, woken in self._wanting_room:
            if not woken.done() and (regardless or self.has_room(count, size)):
                woken.set_result(None)

    def reserve(self, count: int, size: int) -> None:
        """Hold room in the queue for `count` facts of `size` bytes in all."""
        self._held += count
        self._held_bytes += size

    def release(self, count: int, size: int) -> None:
        """Give back room that `reserve` held."""
        self._held -= count
        self._held_bytes = self._held_bytes - size if self._held else 0  # `forget` shrinks rows
        if self._wanting_room:
            self.wake_waiters()

    # In and out

    def put(self, entries: Sequence[Entry]) -> None:
        """Queue entries whose room was reserved. In a closed lane they stay stored or are lost."""
        self.counters.queued(entries)
        self._last_id = entries[-1].id
        if self.closed:
            self._abandon()
        else:
            self.queue.put(entries)

    def overflow(self, count: int) -> None:
        """Count and log facts that were dropped because the queue was full."""
        if count:
            self.never_queued("lost_queue", count)
            self._log.warning("lost_queue: the queue is full, %d dropped", count)

    def never_queued(self, outcome: str, count: int) -> None:
        """Count facts that were lost before they reached the queue, and report the loss."""
        if count:
            self.counters.never_queued(outcome, count)
            self._note_loss(outcome)
            if not self._full.is_current:  # which would say the same
                self._loss.note(f"{outcome}: they could not be taken in")

    def _note_loss(self, outcome: str, facts: Sequence[Fact] = ()) -> None:
        """Report a gap in its history to a catalog's exporter; do nothing for other exporters.

        The gap spans the times of the lost `facts`. Without them, it ends now and has no known
        start.
        """
        if self.takes_updates:
            times = [fact.time_ns for fact in facts]
            since, until = min(times, default=None), max(times, default=time.time_ns())
            cast(TakesUpdates, self.exporter).note_gap(since, until, f"{self.id}: {outcome}")

    def _settle(self, entry: Entry, outcome: str, reason: str) -> None:
        """Take an entry out of the queue, count its outcome, and release its ticket.

        A failure is logged and reported as a loss. A sent fact is passed to `on_sent`.
        """
        self.queue.remove(entry, outcome, reason)
        self._count(entry.id, entry.size, outcome)
        if outcome not in ("sent", "skipped"):
            self._log.error("%s: %s: %s", outcome, _describe(entry.sent_as or entry.item), reason)
            self._note_loss(outcome, facts_in([entry]))
            if not self.queue.durable:
                self._loss.note(f"{outcome}: {reason}")
        elif outcome == "sent":
            if self._loss.reason:
                self._loss.note_success(began=entry.admitted)
            if entry.sent_as:
                self._on_sent(self.id, entry.sent_as)
        if entry.ticket:
            entry.ticket.release()

    def _reject_unread(self, entry_id: int, size: int, reason: str) -> None:
        """Count a stored fact that could not be read back as rejected."""
        self._report(reason)
        self._count(entry_id, size, "rejected")
        self._note_loss("rejected")

    def _report(self, error: str) -> None:
        self._sender.health.note_error(error)
        self._log.error("%s", error)

    def _count(self, entry_id: int, size: int, outcome: str) -> None:
        """Count an entry's outcome, free its room, and update flushes and receipts."""
        self.counters.settled(outcome)
        self.release(1, size)
        for flush in self._flushes:
            if entry_id <= flush.last_id:
                flush.remaining -= 1
                if not flush.remaining and not flush.done.done():
                    flush.done.set_result(None)
        for receipt in self.receipts:
            if entry_id in receipt.waiting:
                receipt.waiting.remove(entry_id)
                receipt.outcomes[outcome] += 1
                receipt.changed.set()

    async def flush(self, timeout: float | None) -> bool:
        """Wait until all that is queued now has its outcome. Returns False on timeout or stop.

        Facts that come later do not hold it up. A backend that was down is tried at once.
        """
        self.retry_now()
        flush = _Flush(self._last_id, self.fill, asyncio.get_running_loop().create_future())
        if flush.remaining and not self.closed:
            self._flushes.append(flush)
            try:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(flush.done, timeout)
            finally:
                self._flushes.remove(flush)
        return not flush.remaining

    def entries_in_memory(self) -> list[Entry]:
        """Return the entries without an outcome, except those that wait only on disk."""
        return list(self._sender.scheduler.entries.values())

    def retry_now(self) -> None:
        """Try a backend that was down at once, without waiting for the next retry."""
        self._sender.retry_now()

    # Reload and stop

    def swap(self, exporter: Exporter[Any]) -> None:
        """Switch to the exporter and bounds of a new config. Calls in flight end on the old one."""
        self.takes_updates = isinstance(exporter, TakesUpdates)
        self._sender.swap(exporter)
        self._read_bounds()

    def is_using(self, exporter: Exporter[Any]) -> bool:
        return self._sender.is_using(exporter)

    def waiting_receivers(self) -> set[str | None]:
        """Return the receivers whose positions wait for facts in this lane's memory queue."""
        return {entry.ticket.receiver for entry in self.entries_in_memory() if entry.ticket}

    async def close(self) -> None:
        """Stop sending. Facts that are left stay stored, or are counted as `lost_stopped`.

        Their tickets are never released, so no receiver's position passes them.
        """
        self.closed = True
        self.queue.close()
        # A fact with a ticket comes again, since its receiver's position has not passed it.
        lost = facts_in(each for each in self.entries_in_memory() if not each.ticket)
        if lost and not self.queue.durable:
            self._note_loss("lost_stopped", lost)
        await self._sender.close()
        self._abandon()
        self.wake_waiters(regardless=True)
        for flush in self._flushes:
            if not flush.done.done():
                flush.done.set_result(None)

    def _abandon(self) -> None:
        """Count what a closed memory queue still holds as `lost_stopped`, and end all receipts."""
        if self.fill and self.queue.durable:
            self._log.info("%d facts stay in the stored queue", self.fill)
        elif self.fill:
            self._log.error("lost_stopped: %d facts were not delivered before the stop", self.fill)
            self.counters.settled("lost_stopped", self.fill)
        for receipt in self.receipts:
            receipt.outcomes["lost_stopped"] += len(receipt.waiting)
            receipt.waiting.clear()
            receipt.changed.set()

    def status(self) -> dict[str, Any]:
        """Return the lane's counters, bounds and last errors, as the status shows them."""
        oldest = self.queue.oldest()
        return {
            **self.counters.status(),
            "queue_capacity": self.capacity,
            "queue_bytes": self._held_bytes,
            "queue_max_bytes": self._max_bytes,
            "queue_full": self._full_status(),
            "last_loss": self._loss.status(),
            "queue_age": 0.0 if oldest is None else round(max(0.0, time.time() - oldest), 3),
            "dead_letters": self.queue.dead_letters(),
            **self._sender.status(),
        }

    def _full_status(self) -> dict[str, str] | None:
        """Describe the limit that turns new facts away, or return `None` if there is room.

        It also clears the record of a full queue once that is over.
        """
        if self.has_room(*self._refused_room):
            self._full.note_success(began=time.time())
            if not self._full.is_current:
                self._full = Incident()
        if not self._full.reason:
            return None
        effect = "refused or kept waiting" if self.pushes_back else "dropped"
        return {
            "limit": self._full.reason,
            "text": f"New facts are {effect}: {self.describe_full()}.",
        }


def _describe(fact: Item) -> str:
    if not isinstance(fact, Fact):
        return f"backfill of {' '.join(fact.keys[0][1:])[:300]}"
    target = fact.target
    subject = f"{target.namespace} {target.name}" if target else f"run {fact.run_id}"
    return f"{fact.event_type} {subject[:300]}"
