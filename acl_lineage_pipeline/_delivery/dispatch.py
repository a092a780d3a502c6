"""Getting entries to an exporter: in order, side by side, with retries."""

import asyncio
import traceback
from collections import Counter, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Any

from ..component import Delivery, Exporter
from ..errors import DeliveryError, NotTried, Rejected, Retryable, Skipped
from .entry import Entry
from .order import Order
from .reasons import reason_for
from .retry import is_outage, judge

_MAX_BATCH_BYTES = 4 << 20
_FACTS_BETWEEN_YIELDS = 64


class Dispatcher:
    """Its tasks exist only while there is work."""

    def __init__(
        self,
        exporter: Exporter[Any],
        unsettled: Collection[Entry],
        *,
        stored: bool,
        refilter: Callable[[Entry], bool],
        settle: Callable[[Entry, str, str], None],
    ) -> None:
        """`unsettled` is the lane's live view of what it has added, oldest first."""
        self.exporter = exporter
        self.retried = 0
        self.last_error: str | None = None
        self.in_outage = False
        self._unsettled = unsettled
        self._stored = stored
        self._refilter = refilter
        self._settle = settle
        self._order = Order()
        self._ready: deque[Entry] = deque()
        self._consumers: set[asyncio.Task[None]] = set()
        self._starting = 0
        self._parked: dict[Entry, asyncio.TimerHandle] = {}
        self._sleepers: dict[asyncio.Future[None], bool] = {}  # True if a flush may wake it
        self._reordering = False
        self._calls: Counter[Exporter[Any]] = Counter()
        self._closed = False

    def add(self, entries: Iterable[Entry]) -> None:
        if self._reordering:
            return
        exporter = self.exporter
        for entry in entries:
            if exporter.serial or self._order.add(
                entry, self._order_keys(entry), strict=exporter.uses_definitions
            ):
                self._ready.append(entry)
        self._wake()

    def hurry(self) -> None:
        """Cut short the waits that spend no retry and that the backend did not ask for."""
        for sleeper, is_free in self._sleepers.items():
            if is_free:
                _ring(sleeper)

    def swap(self, exporter: Exporter[Any]) -> None:
        """What waits for a retry is tried on the new exporter at once."""
        self._reordering |= exporter.serial != self.exporter.serial
        self.exporter = exporter
        for sleeper in self._sleepers:
            _ring(sleeper)
        for entry in list(self._parked):
            self._unpark(entry)
        self._wake()

    def is_using(self, exporter: Exporter[Any]) -> bool:
        return exporter in self._calls

    async def close(self) -> None:
        self._closed = True
        for timer in self._parked.values():
            timer.cancel()
        for task in self._consumers:
            task.cancel()
        if self._consumers:
            await asyncio.wait(self._consumers, timeout=0.1)

    def _order_keys(self, entry: Entry) -> Iterable[Hashable]:
        try:
            return set(self.exporter.order_keys(entry.fact))
        except Exception as error:
            self.last_error = reason_for(self._unexpected(error), [entry.fact], self.exporter)
            return ("every fact whose keys are not known",)

    def _reorder(self) -> None:
        """Serial and side-by-side delivery keep order differently, so it is worked out anew."""
        self._reordering = False
        self._order = Order()
        self._ready.clear()
        for timer in self._parked.values():
            timer.cancel()
        self._parked.clear()
        for entry in self._unsettled:
            entry.blockers, entry.followers, entry.keys = 0, None, ()
        self.add(self._unsettled)

    @property
    def _halted(self) -> bool:
        return self._closed or self._reordering

    def _widths(self) -> tuple[int, int]:
        exporter = self.exporter
        queue = exporter.config.sending_queue
        return (
            1 if exporter.serial else queue.num_consumers,
            queue.batch_size if exporter.batches else 1,
        )

    def _wake(self) -> None:
        if self._reordering and not self._consumers:
            self._reorder()
        if self._halted:
            return
        consumers, batch_size = self._widths()
        while len(self._ready) > self._starting * batch_size and len(self._consumers) < consumers:
            self._starting += 1
            self._consumers.add(asyncio.create_task(self._consume()))

    async def _consume(self) -> None:
        self._starting -= 1
        handled = 0
        try:
            while self._ready and not self._halted:
                consumers, batch_size = self._widths()
                if len(self._consumers) > consumers:
                    break
                batch = self._take(batch_size)
                self._wake()
                await self._deliver(batch)
                handled += len(batch)
                if handled >= _FACTS_BETWEEN_YIELDS:  # an exporter need never await
                    handled = 0
                    await asyncio.sleep(0)
        finally:
            self._consumers.discard(asyncio.current_task())
        if self._reordering:
            self._wake()

    def _take(self, batch_size: int) -> list[Entry]:
        ready = self._ready
        batch = [ready.popleft()]
        size = batch[0].fact._size
        while len(batch) < batch_size and ready and not (batch[0].alone or ready[0].alone):
            size += ready[0].fact._size
            if size > _MAX_BATCH_BYTES:
                break
            batch.append(ready.popleft())
        return batch

    async def _deliver(self, batch: list[Entry]) -> None:
        while not self._halted and (batch := self._still_wanted(batch)):
            try:
                outcomes = await self._attempt(batch)
            except DeliveryError as error:
                if len(batch) > 1 and not is_outage(error):
                    self._try_alone(batch)  # one fact must not take the others down with it
                    return
                outcomes = [error] * len(batch)
            if self._closed:
                return
            batch, wait, is_free = self._record(batch, outcomes)
            if not batch or self._reordering:
                return
            self._wake()  # what the rest of the batch has freed need not wait
            await self._sleep(wait, is_free)
            self.retried += len(batch)

    async def _sleep(self, seconds: float, is_free: bool) -> None:
        loop = asyncio.get_running_loop()
        sleeper: asyncio.Future[None] = loop.create_future()
        self._sleepers[sleeper] = is_free
        timer = loop.call_later(seconds, _ring, sleeper)
        try:
            await sleeper
        finally:
            timer.cancel()
            del self._sleepers[sleeper]

    def _still_wanted(self, batch: list[Entry]) -> list[Entry]:
        wanted = []
        for entry in batch:
            if self._refilter(entry):
                wanted.append(entry)
            else:
                self._finish(entry, "skipped")
        return wanted

    def _try_alone(self, batch: list[Entry]) -> None:
        for entry in reversed(batch):
            entry.alone = True
            self._ready.appendleft(entry)

    async def _attempt(self, batch: list[Entry]) -> Sequence[DeliveryError | None]:
        exporter = self.exporter
        deliveries = [Delivery(entry.fact, entry.definitions) for entry in batch]
        self._calls[exporter] += 1
        try:
            if exporter.bounds_own_time:
                return await _export(exporter, deliveries)
            async with asyncio.timeout(exporter.config.timeout):
                return await _export(exporter, deliveries)
        except DeliveryError:
            raise
        except TimeoutError:
            raise Retryable(f"no answer within {exporter.config.timeout:g} s") from None
        except ConnectionError as error:
            raise Retryable(f"no answer: {error}") from None
        except (Exception, asyncio.CancelledError) as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError from None
            raise self._unexpected(error) from None
        finally:
            self._calls[exporter] -= 1
            if not self._calls[exporter]:
                del self._calls[exporter]

    def _unexpected(self, error: BaseException) -> Retryable:
        # The frames only: an exception's text, or its cause's, could hold the key.
        frames = "".join(traceback.format_tb(error.__traceback__))
        self.exporter.context.logger.debug("the exporter raised at:\n%s", frames)
        return Retryable(f"{type(error).__name__}: {error}", outage=False)

    def _record(
        self, batch: list[Entry], outcomes: Sequence[DeliveryError | None]
    ) -> tuple[list[Entry], float, bool]:
        """Settle what has ended. Returns the rest, its wait, and whether a flush may cut that."""
        exporter = self.exporter
        again: list[Entry] = []
        wait, is_free = 0.0, self._stored
        reasons: dict[DeliveryError, str] = {}
        first_failure: DeliveryError | None = None
        for entry, error in zip(batch, outcomes, strict=True):
            if error is None or isinstance(error, Skipped):
                self._finish(entry, "skipped" if error else "sent")
                continue
            if isinstance(error, NotTried):
                again.append(entry)
                continue
            if first_failure is None and not isinstance(error, Rejected):
                first_failure = error
            if exporter.serial and is_outage(error) and error is not first_failure:
                again.append(entry)  # not tried, because an earlier one failed
                continue
            if error not in reasons:
                reasons[error] = reason_for(error, (each.fact for each in batch), exporter)
            self.last_error = reason = reasons[error]
            verdict = judge(entry, error, exporter.config.retry_on_failure, stored=self._stored)
            if isinstance(verdict, str):
                self._finish(entry, verdict, reason)
            elif self._stored and not is_outage(error) and not exporter.serial:
                # Its tries span minutes; meanwhile the consumer serves other datasets.
                loop = asyncio.get_running_loop()
                self._parked[entry] = loop.call_later(verdict, self._unpark, entry)
            else:
                again.append(entry)
                wait = max(wait, verdict)
                is_free = is_free and is_outage(error) and not getattr(error, "after", None)
        self.in_outage = first_failure is not None and is_outage(first_failure)
        if wait and self._stored:
            exporter.context.logger.warning("waiting to retry: %s", self.last_error)
        return again, wait, is_free

    def _unpark(self, entry: Entry) -> None:
        self._parked.pop(entry).cancel()
        self.retried += 1
        self._ready.append(entry)
        self._wake()

    def _finish(self, entry: Entry, outcome: str, reason: str = "") -> None:
        self._ready.extend(self._order.finish(entry))
        self._settle(entry, outcome, reason)


def _ring(sleeper: "asyncio.Future[None]") -> None:
    if not sleeper.done():
        sleeper.set_result(None)


async def _export(
    exporter: Exporter[Any], deliveries: list[Delivery]
) -> Sequence[DeliveryError | None]:
    if exporter.batches:
        outcomes = await exporter.export_batch(deliveries)
        if len(outcomes) != len(deliveries):
            raise ValueError(f"{len(outcomes)} outcomes for {len(deliveries)} facts")
        if not all(each is None or isinstance(each, DeliveryError) for each in outcomes):
            raise TypeError("an outcome is None or a DeliveryError")
        return outcomes
    if len(deliveries) > 1:
        raise ValueError("a reload turned batches off")
    await exporter.export(deliveries[0])
    return (None,)
