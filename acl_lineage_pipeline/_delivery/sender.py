"""Calling an exporter, and what happens after a failure.

The exporter's side of the batch protocol is in `Exporter.export_batch`. Ours:

- A batch that fails as a whole for what is in it is tried again in halves, at no cost in retries.
- One that fails as an outage is tried again whole, and then its first fact alone and the rest in
  halves. Once the backend has taken something meanwhile it is no outage, and halving is free.
- A single fact that keeps failing while others go through waits aside, and holds up only its
  own datasets. To learn whether others go through, one of them is sent as a probe.
- A 403 rejects a fact, and a 500 spends its last retry, only if others go through (`blame.py`).
  Until then either is waited out as an outage.
"""

import asyncio
from collections.abc import Callable
from typing import Any

import attrs

from ..component import Delivery, Exporter
from ..facts import Fact
from .attempt import Result, attempt, bug, reason_for
from .blame import Blame
from .crash_guard import CrashGuard
from .entry import Entry, Footprint, facts_in
from .health import Health
from .order import footprint_of
from .retry import Cause, Failure, RetryPolicy
from .scheduler import Scheduler
from .updates import Update
from .waits import Waits

_FACTS_BETWEEN_YIELDS = 64
_PERSISTENT = 4  # waits, after which a failure is more than a passing one
_NOTHING_TRIED = Failure(Cause.ERROR, "the exporter tried none of a batch")


@attrs.define
class _Retry:
    """The part of a batch that its consumer tries again, and how long it waits first."""

    entries: list[Entry] = attrs.Factory(list)
    tried: int = 0
    wait: float = 0.0
    free: bool = True


class Sender:
    """Sends a lane's ready facts and retries those that fail.

    Its consumers are tasks that exist only while there is work.
    """

    def __init__(
        self,
        exporter: Exporter[Any],
        *,
        durable: bool,
        guard: CrashGuard | None,
        prepare: Callable[[Entry], Delivery | Update | Failure],
        settle: Callable[[Entry, str, str], None],
    ) -> None:
        """Make a sender that gets each entry's delivery from `prepare`, and reports to `settle`.

        `prepare` may return a failure, which skips or rejects the entry. `settle` is given the
        entry, its outcome and the reason.
        """
        self.exporter = exporter
        self.scheduler = Scheduler(self._footprint, serial=exporter.serial)
        self.health = Health()
        self._blame = Blame()
        self.retried = 0
        self._durable = durable
        self._policy = RetryPolicy.of(exporter.config.retry_on_failure, durable=durable)
        self._guard = guard
        self._prepare = prepare
        self._settle = settle
        self._waits = Waits(self._on_due)
        self._consumers: set[asyncio.Task[None]] = set()
        self._starting = 0
        self._set_aside: set[Entry] = set()  # what a serial exporter lets others pass
        self._calls: dict[Entry, Exporter[Any]] = {}  # in flight, by their first entry
        self._reordering = False  # calls in flight must end before the order can change
        self._closed = False

    def wake(self) -> None:
        """Start as many consumer tasks as the ready facts need, up to the concurrency limit.

        If the order of sending has to change, it starts none until all have ended. It then cancels
        the waits of parked facts and rebuilds the scheduler.
        """
        if self._closed:
            return
        if self._reordering:
            if self._consumers:
                return  # the last to end comes back here
            self._waits.forget_parked()
            self._reordering = False
            self.scheduler.rebuild(serial=self.exporter.serial and not self._set_aside)
        consumers, batch_size = self._concurrency()
        ready = self.scheduler.ready
        while len(self._consumers) < consumers and len(ready) > self._starting * batch_size:
            self._starting += 1
            self._consumers.add(asyncio.create_task(self._consume()))

    def retry_now(self) -> None:
        """Cut short the waits that spend no retry and that the backend did not ask for."""
        self._waits.cut_short(only_free=True)

    def swap(self, exporter: Exporter[Any]) -> None:
        """Go on with the exporter of a new config. Waiting facts are tried on it at once."""
        self._reordering |= exporter.serial != self.exporter.serial
        self.exporter = exporter
        self._policy = RetryPolicy.of(exporter.config.retry_on_failure, durable=self._durable)
        self.health.batch_limit = None
        self._waits.cut_short(only_free=False)
        self.wake()

    @property
    def is_waiting_out_an_outage(self) -> bool:
        return self.health.failing in self._policy.endless

    def is_using(self, exporter: Exporter[Any]) -> bool:
        """Return whether a call to this exporter is still in flight."""
        return any(each is exporter for each in self._calls.values())

    def status(self) -> dict[str, Any]:
        retried = self.retried + self.exporter.context.counters["retried"]
        return {"retried": retried, **self.health.status(retrying=bool(self._waits))}

    async def close(self) -> None:
        """Cancel the calls in flight, and drop the remaining entries without giving an outcome."""
        self._closed = True
        self._waits.forget_parked()
        for task in self._consumers:
            task.cancel()
        if self._consumers:
            await asyncio.wait(self._consumers, timeout=0.1)
        self.scheduler.clear()

    def _footprint(self, entry: Entry) -> Footprint:
        """Return what an entry writes and reads, including the exporter's `order_keys`.

        If those raise, the error is noted, and all such entries go one after the other.
        """
        exporter, item = self.exporter, entry.item
        strict = exporter.uses_definitions
        try:
            keys = exporter.order_keys(item) if isinstance(item, Fact) else ()
            return footprint_of(entry, keys, strict=strict)
        except Exception as error:
            self.health.note_error(reason_for(bug(error, exporter), facts_in([entry]), exporter))
            return footprint_of(entry, ["every fact whose keys are not known"], strict=strict)

    @property
    def _is_patient(self) -> bool:
        """Whether a fact's tries may span minutes."""
        return self._durable or self._policy.waits_out_outages

    @property
    def _halted(self) -> bool:
        return self._closed or self._reordering

    def _concurrency(self) -> tuple[int, int]:
        """Return how many calls may be in flight, and how many facts may be in each."""
        if self._guard and self._guard.active:
            return 1, 1
        exporter = self.exporter
        queue = exporter.config.sending_queue
        batch_size = min(queue.batch_size, self.health.batch_limit or queue.batch_size)
        return 1 if exporter.serial else queue.num_consumers, batch_size if exporter.batches else 1

    async def _consume(self) -> None:
        """Deliver ready batches one after the other, until there are none."""
        self._starting -= 1
        handled = 0
        try:
            while self.scheduler.ready and not self._halted:
                consumers, batch_size = self._concurrency()
                if len(self._consumers) > consumers:
                    break
                batch = self.scheduler.take(batch_size)
                if len(self._consumers) < consumers:
                    self.wake()
                handled += len(batch)
                await self._deliver(batch)
                if handled >= _FACTS_BETWEEN_YIELDS:  # an exporter need never await
                    handled = 0
                    await asyncio.sleep(0)
        finally:
            self._consumers.discard(asyncio.current_task())
        if self._reordering:
            self.wake()

    async def _deliver(self, batch: list[Entry]) -> None:
        """Send a batch and retry it, until each fact is finished, parked or back in line."""
        while not self._halted:
            if len(batch) > 1 and not self.exporter.batches:  # a reload has turned them off
                self.scheduler.split(batch, first_alone=True)
                return
            accepted_before = self.health.accepted
            first = batch[0]
            at_fault = bool(first.waits) and self._blame.would_be_at_fault(
                first, others_passed=first.suspect or self.health.took_others(first)
            )
            batch, result = await self._try(batch)
            if self._closed or not batch:
                return
            if not any(result.failures):
                self.health.note_answer(sent=True, failing=None)
                self._blame.note_accepted()
                for entry in batch:
                    self._finish(entry, "sent")
                return
            shrinks = self._may_be_too_much(batch, result)
            if self._halve_for_free(batch, result, shrinks):
                return
            # Only a fact that is tried alone can be blamed.
            in_doubt = len(batch) > 1 and any(map(self._is_in_doubt, batch, result.failures))
            if in_doubt and at_fault and None not in result.failures:
                self.scheduler.split(batch, first_alone=False)
                return
            at_fault = at_fault and batch == [first]
            retry = self._handle_failures(batch, result, accepted_before, at_fault=at_fault)
            batch = retry.entries
            if not batch or self._halted:
                return
            self.wake()  # what the rest of the batch has freed need not wait
            if retry.wait and not await self._probe(batch, result):
                await self._waits.sleep(retry.wait, free=retry.free)
            self.retried += retry.tried
            if (shrinks or in_doubt) and len(batch) > 1:
                self.scheduler.split(batch, first_alone=True)
                return

    async def _try(self, batch: list[Entry]) -> tuple[list[Entry], Result]:
        """Send a batch with `_call`, under the crash guard if that is watching."""
        if self._guard and self._guard.active and len(batch) == 1:
            async with self._guard.watching(batch[0].id):
                return await self._call(batch)
        return await self._call(batch)

    async def _call(self, batch: list[Entry]) -> tuple[list[Entry], Result]:
        """Call the exporter once, and return the entries that it was given and the result.

        Entries for which `prepare` gives no delivery are finished first, as skipped or rejected.
        """
        exporter, wanted, deliveries = self.exporter, [], []
        for entry in batch:
            delivery = self._prepare(entry)
            if not isinstance(delivery, Failure):
                wanted.append(entry)
                deliveries.append(delivery)
            elif delivery.cause is Cause.SKIPPED:
                self._finish(entry, "skipped")
            else:
                self.health.note_error(delivery.text)
                self._finish(entry, "rejected", delivery.text)
        if not wanted:
            return wanted, Result(())
        self._calls[wanted[0]] = exporter
        try:
            return wanted, await attempt(exporter, deliveries)
        finally:
            del self._calls[wanted[0]]

    def _may_be_too_much(self, batch: list[Entry], result: Result) -> bool:
        """Return whether a batch's outage has lasted long enough to try smaller batches."""
        failures = [each for each in result.failures if each and each.cause is Cause.OUTAGE]
        if len(failures) < max(2, len(batch)):
            return False
        # An exporter that blames each fact, or a backend that asks for a pause, is believed longer.
        patience = 1 if result.raised and not result.raised.after else _PERSISTENT
        return batch[0].waits >= patience

    def _halve_for_free(self, batch: list[Entry], result: Result, shrinks: bool) -> bool:
        """Put a failed batch back in halves, spending no retry, if its content may be the cause.

        Returns whether it did. So one bad fact costs no other fact its tries.

        `shrinks` is the answer of `_may_be_too_much`; halving for that reason also lowers the
        lane's batch limit.
        """
        first, failure = batch[0], result.failures[0]
        if len(batch) == 1 or failure is None:
            return False
        if shrinks and not failure.after and (first.suspect or self.health.took_others(first)):
            for entry in batch:
                entry.suspect = True
            self.retried += len(batch)
            self.health.note_too_much(len(batch))
        elif not result.raised or self._policy.is_outage(failure.cause):
            return False
        self.scheduler.split(batch, first_alone=False)
        return True

    def _is_in_doubt(self, entry: Entry, failure: Failure | None) -> bool:
        """Return whether to find out if the fact or the backend is at fault before giving up.

        That is so for a 403, and for an error on the last retry, where the policy waits out
        outages.
        """
        if failure is None or (self.exporter.serial and not self.exporter._lets_others_pass):
            return False  # no other fact could show which it is
        if failure.cause is Cause.FORBIDDEN:
            return failure.cause in self._policy.endless
        # A stored fact that fails by itself is safe as a dead letter, and then blocks nothing.
        return (
            failure.cause is Cause.ERROR
            and self._policy.waits_out_outages
            and entry.failures >= self._policy.retries
            and (not self._durable or self._blame.new_failures > 1)
        )

    def _judge(self, entry: Entry, failure: Failure | None, *, at_fault: bool) -> Failure | None:
        """Return the failure to act on, deciding one that may be the fact's or the backend's.

        With `at_fault`, a 403 becomes a rejection, an error stands, and the fact's dataset is
        remembered as blamed. Without it, either is waited out. Other failures are returned
        unchanged.
        """
        if failure is None or not self._is_in_doubt(entry, failure):
            return failure
        if at_fault:
            self._blame.note_blamed(entry)
        if failure.cause is Cause.FORBIDDEN:
            return attrs.evolve(failure, cause=Cause.REJECTED) if at_fault else failure
        return failure if at_fault else attrs.evolve(failure, cause=Cause.OUTAGE)

    def _handle_failures(
        self, batch: list[Entry], result: Result, accepted_before: int, *, at_fault: bool = False
    ) -> _Retry:
        """Finish or park each fact of a call that had failures, and return the rest to retry.

        It also updates the backend's health and the blame. `accepted_before` is how many calls the
        backend had accepted when this one began; `at_fault` is passed to `_judge`.
        """
        failures = [
            self._judge(entry, failure, at_fault=at_fault)
            for entry, failure in zip(batch, result.failures, strict=True)
        ]
        if all(failure and failure.cause is Cause.NOT_TRIED for failure in failures):
            failures[0] = _NOTHING_TRIED  # or it would be called again at once, for ever
        if None in failures:
            self._blame.note_accepted()
        last = failures[-1]
        ended_badly = last and last.cause not in (Cause.SKIPPED, Cause.REJECTED)
        if ended_badly and self.health.accepted == accepted_before:
            self._blame.note_failed(batch)
        outages = (each.cause for each in failures if each and self._policy.is_outage(each.cause))
        self.health.note_answer(sent=None in failures, failing=next(outages, None))
        retry, reasons = _Retry(), {}
        waits: dict[tuple[int, float], float] = {}  # so that a batch's jitter is drawn once
        for entry, failure in zip(batch, failures, strict=True):
            if failure is None or failure.cause is Cause.SKIPPED:
                self._finish(entry, "skipped" if failure else "sent")
                continue
            if failure.cause is Cause.NOT_TRIED:
                retry.entries.append(entry)
                continue
            if failure not in reasons:
                reasons[failure] = reason_for(failure, facts_in(batch), self.exporter)
            self.health.note_error(reasons[failure])
            endless = failure.cause in self._policy.endless
            entry.failures += not endless
            if outcome := self._policy.gives_up(failure.cause, entry.failures):
                self._finish(entry, outcome, reasons[failure])
                continue
            turn = entry.waits, failure.after
            wait = waits.setdefault(turn, self._policy.wait(*turn))
            entry.waits += 1
            free = endless and not failure.after
            if endless or self._is_patient:
                self.exporter.context.logger.warning("waiting to retry: %s", reasons[failure])
            if not self._waits_aside(entry, failure, accepted_before):
                retry.entries.append(entry)
                retry.tried += 1
                retry.wait, retry.free = max(retry.wait, wait), retry.free and free
            elif self.scheduler.serial:
                self._set_aside.add(entry)
                self._reordering = True  # by dataset, until this fact has its outcome
            else:
                self._waits.park(entry, wait, free=free)
        return retry

    def _waits_aside(self, entry: Entry, failure: Failure, accepted_before: int) -> bool:
        """Return whether a failed fact should wait by itself, and free its consumer for others.

        It also notes on the entry whether the backend has taken other facts since its last try.
        """
        took_others = self.health.took_others(entry)
        entry.suspect |= took_others
        entry.accepted_before = accepted_before
        persistent = entry.suspect and entry.waits > _PERSISTENT
        if not self._policy.is_outage(failure.cause):
            return self._is_patient and not self.scheduler.serial
        if self.scheduler.serial:
            return persistent and self.exporter._lets_others_pass
        return persistent or (took_others and not failure.after)

    async def _probe(self, batch: list[Entry], result: Result) -> bool:
        """Send one unrelated fact while a failed one waits, to tell an outage from a bad fact.

        Returns whether the backend gave a final answer for the unrelated fact.
        """
        stuck, failure = batch[0], result.failures[0]
        if len(batch) > 1 or failure is None or failure.after:
            return False
        persists = stuck.waits > _PERSISTENT and failure.cause in (Cause.OUTAGE, Cause.KEY_REFUSED)
        if not (persists or (stuck.waits > 1 and self._is_in_doubt(stuck, failure))):
            return False
        if self.scheduler.serial and not self.exporter._lets_others_pass:
            return False
        if self._starting or not (other := self.scheduler.independent_of(stuck, stuck.waits)):
            return False
        place = self.scheduler.ready.index(other)
        del self.scheduler.ready[place]
        tried, answer = await self._try([other])
        if self._closed or not tried:
            return False
        outcome = answer.failures[0]
        if outcome and outcome.cause not in (Cause.SKIPPED, Cause.REJECTED):
            self.scheduler.ready.insert(place, other)
            return False
        self._handle_failures(tried, answer, self.health.accepted)
        return True

    def _on_due(self, entry: Entry) -> None:
        """Put a parked fact back in line, now that its wait is over."""
        self.retried += 1
        self.scheduler.ready.append(entry)
        self.wake()

    def _finish(self, entry: Entry, outcome: str, reason: str = "") -> None:
        """Give an entry its outcome, and let the entries that waited for it go."""
        self.scheduler.remove(entry)
        if entry in self._set_aside:
            self._set_aside.remove(entry)
            self._reordering = True
        self._settle(entry, outcome, reason)
