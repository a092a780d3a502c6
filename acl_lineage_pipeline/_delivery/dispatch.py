"""Getting entries to an exporter: in order, side by side, with retries."""

import asyncio
import contextlib
import re
import traceback
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..component import Delivery, Exporter
from ..errors import DeliveryError, Retryable, Skipped
from ..facts import Fact
from .entry import Entry
from .order import Order
from .retry import is_outage, judge

_MAX_BATCH_BYTES = 4 << 20
_FACTS_BETWEEN_YIELDS = 64


class Dispatcher:
    """Its tasks exist only while there is work."""

    def __init__(
        self,
        exporter: Exporter[Any],
        *,
        stored: bool,
        refilter: Callable[[Entry], bool],
        settle: Callable[[Entry, str, str], None],
    ) -> None:
        self.exporter = exporter
        self.retried = 0
        self.last_error: str | None = None
        self.in_outage = False
        self._stored = stored
        self._refilter = refilter
        self._settle = settle
        self._order = Order()
        self._ready: deque[Entry] = deque()
        self._consumers: set[asyncio.Task[None]] = set()
        self._starting = 0
        self._parked: dict[Entry, asyncio.TimerHandle] = {}
        self._hurry = asyncio.Event()
        self._calls: Counter[Exporter[Any]] = Counter()
        self._closed = False

    def add(self, entries: Iterable[Entry]) -> None:
        exporter = self.exporter
        for entry in entries:
            if exporter.serial or self._order.add(
                entry, self._order_keys(entry), strict=exporter.uses_definitions
            ):
                self._ready.append(entry)
        self._wake()

    def hurry(self) -> None:
        """Cut the current waits for an outage short."""
        self._hurry.set()
        self._hurry = asyncio.Event()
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

    def _order_keys(self, entry: Entry) -> tuple[Any, ...]:
        try:
            return tuple(self.exporter.order_keys(entry.fact))
        except Exception as error:
            self._report(self._unexpected(error), entry.fact)
            return ("every fact whose keys are not known",)

    def _widths(self) -> tuple[int, int]:
        exporter = self.exporter
        queue = exporter.config.sending_queue
        return (
            1 if exporter.serial else queue.num_consumers,
            queue.batch_size if exporter.batches else 1,
        )

    def _wake(self) -> None:
        consumers, batch_size = self._widths()
        while (
            len(self._ready) > self._starting * batch_size
            and len(self._consumers) < consumers
            and not self._closed
        ):
            self._starting += 1
            self._consumers.add(asyncio.create_task(self._consume()))

    async def _consume(self) -> None:
        self._starting -= 1
        handled = 0
        try:
            while self._ready and not self._closed:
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
            self._consumers.discard(asyncio.current_task())  # type: ignore[arg-type]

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
        while batch := self._still_wanted(batch):
            try:
                outcomes = await self._attempt(batch)
            except DeliveryError as error:
                if len(batch) > 1 and not is_outage(error):
                    self._try_alone(batch)  # one fact must not take the others down with it
                    return
                outcomes = [error] * len(batch)
            if self._closed:
                return
            batch, wait = self._record(batch, outcomes)
            if batch:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._hurry.wait(), wait)
                self.retried += len(batch)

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
    ) -> tuple[list[Entry], float]:
        """Settle what has ended. Returns what this consumer tries again, and after how long."""
        again: list[Entry] = []
        wait = 0.0
        first_error = next(filter(None, outcomes), None)
        self.in_outage = first_error is not None and is_outage(first_error)
        for entry, error in zip(batch, outcomes, strict=True):
            if error is None:
                self._finish(entry, "sent")
                continue
            if self.exporter.serial and again and is_outage(error) and error is not first_error:
                again.append(entry)  # not tried, because an earlier one failed
                continue
            reason = "" if isinstance(error, Skipped) else self._report(error, entry.fact)
            retry = self.exporter.config.retry_on_failure
            verdict = judge(entry, error, retry, stored=self._stored)
            if isinstance(verdict, str):
                self._finish(entry, verdict, reason)
            elif self._stored and not is_outage(error) and not self.exporter.serial:
                # Its tries span minutes; meanwhile the consumer serves other datasets.
                loop = asyncio.get_running_loop()
                self._parked[entry] = loop.call_later(verdict, self._unpark, entry)
            else:
                again.append(entry)
                wait = max(wait, verdict)
                if self._stored:
                    self.exporter.context.logger.warning("waiting to retry: %s", reason)
        return again, wait

    def _report(self, error: DeliveryError, fact: Fact) -> str:
        text = str(error)
        for private in (fact.sql, fact.subject):
            # A backend may echo the request, escaped or cut short, so only the start is sought.
            start = re.search(r"[A-Za-z0-9_ .@-]{6,16}", private)
            if start and (position := text.find(start[0])) >= 0:
                text = f"{text[:position]}[REDACTED]"
        self.last_error = self.exporter.redact(text)
        return self.last_error

    def _unpark(self, entry: Entry) -> None:
        del self._parked[entry]
        self.retried += 1
        self._ready.append(entry)
        self._wake()

    def _finish(self, entry: Entry, outcome: str, reason: str = "") -> None:
        self._ready.extend(self._order.finish(entry))
        self._settle(entry, outcome, reason)


async def _export(
    exporter: Exporter[Any], deliveries: list[Delivery]
) -> Sequence[DeliveryError | None]:
    if exporter.batches:
        outcomes = await exporter.export_batch(deliveries)
        if len(outcomes) != len(deliveries):
            raise ValueError(f"{len(outcomes)} outcomes for {len(deliveries)} facts")
        return outcomes
    if len(deliveries) > 1:
        raise ValueError("a reload turned batches off")
    await exporter.export(deliveries[0])
    return (None,)
