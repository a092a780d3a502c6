"""A service on a thread of its own, inside someone else's program."""

import asyncio
import os
import threading
from collections import deque
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import Future
from typing import Any, TypeVar

import attrs
from opentelemetry import context as otel_context

from .._config.model import Config
from ..errors import Busy, InvalidFact
from ..facts import Fact
from .loops import new_loop
from .service import Service

T = TypeVar("T")

HOST = "embedded"
_INBOX_ITEMS = 10_000
_INBOX_BYTES = 64 << 20
_CHUNK = 16  # decoding holds the GIL, which the host's threads also want
_GATHER_SECONDS = 0.005


@attrs.frozen
class Offer:
    """What a host's thread hands over without waiting. It is decoded on our thread."""

    decode: Callable[..., Fact | None]
    size: int


def _suppress_instrumentation() -> None:
    """For this task and those that it starts: our HTTP calls are not the host's telemetry."""
    key = otel_context._SUPPRESS_INSTRUMENTATION_KEY
    otel_context.attach(otel_context.set_value(key, True, otel_context.Context()))


class Runner:
    def __init__(self, config: Config, objects: Mapping[str, object] | None) -> None:
        self.pid = os.getpid()
        self.service = Service(config, objects)
        self._loop = new_loop()
        self._lock = threading.Lock()
        self._inbox: deque[Offer] = deque()
        self._inbox_bytes = 0
        self._overflowed = 0
        self._ignored = 0
        self._emptying = False
        self._emptier: asyncio.Task[None] | None = None
        self._closing: Future[None] | None = None
        self._thread = threading.Thread(target=self._run, name="acl-lineage", daemon=True)
        self._thread.start()
        self.started = self.call(self.service.start)

    def _run(self) -> None:
        loop = self._loop
        try:
            loop.run_forever()
            tasks = asyncio.all_tasks(loop)
            for task in tasks:
                task.cancel()
            if tasks:
                loop.run_until_complete(asyncio.wait(tasks, timeout=0.1))
        finally:
            loop.close()

    def call(self, function: Callable[..., Coroutine[Any, Any, T]], *arguments: Any) -> Future[T]:
        async def suppressed() -> T:
            _suppress_instrumentation()
            return await function(*arguments)

        with self._lock:
            if self._closing:
                raise Busy("the pipeline is closed")
            return asyncio.run_coroutine_threadsafe(suppressed(), self._loop)

    def offer(self, offer: Offer) -> None:
        with self._lock:
            full = len(self._inbox) >= _INBOX_ITEMS or self._inbox_bytes >= _INBOX_BYTES
            if self._closing or full:
                self._overflowed += 1
            else:
                self._inbox.append(offer)
                self._inbox_bytes += offer.size
            if not self._emptying and not self._closing:
                self._emptying = True
                self._loop.call_soon_threadsafe(self._start_emptying)

    def ignore(self) -> None:
        self._ignored += 1

    def _start_emptying(self) -> None:
        self._emptier = self._loop.create_task(self._empty_inbox())

    async def _empty_inbox(self) -> None:
        _suppress_instrumentation()
        intake = self.service.intake(HOST)
        while True:
            with self._lock:
                offers = [self._inbox.popleft() for _ in range(min(_CHUNK, len(self._inbox)))]
                self._inbox_bytes -= sum(offer.size for offer in offers)
                self._emptying = bool(offers)
            self.book_hosts_counts()
            if not offers:
                return
            facts = []
            for offer in offers:
                try:
                    if fact := offer.decode(self.service.config.service.limits):
                        facts.append(fact)
                    else:
                        intake.ignored()
                except InvalidFact as error:
                    intake.invalid("a log record", str(error))
            try:
                await intake.admit(facts, "drop")
            except Busy:
                intake.overflowed(len(facts))
            # Staying awake a moment saves the host's thread the cost of waking this one.
            await asyncio.sleep(0 if self._inbox else _GATHER_SECONDS)

    def book_hosts_counts(self) -> None:
        with self._lock:
            count, self._overflowed = self._overflowed, 0
        ignored, self._ignored = self._ignored, 0
        if count or ignored:
            self.service.intake(HOST).overflowed(count)
            self.service.intake(HOST).ignored(ignored)

    async def flush(self, timeout: float | None) -> bool:
        deadline = None if timeout is None else self._loop.time() + timeout
        if not await self._inbox_emptied(timeout):
            return False
        return await self.service.flush(deadline and max(0.0, deadline - self._loop.time()))

    async def _inbox_emptied(self, timeout: float | None) -> bool:
        if self._emptier and not self._emptier.done():
            await asyncio.wait([self._emptier], timeout=timeout)
        return not self._inbox

    async def status(self) -> dict[str, Any]:
        self.book_hosts_counts()
        return self.service.status()

    def close(self) -> Future[None]:
        with self._lock:
            if self._closing is None:
                self._closing = asyncio.run_coroutine_threadsafe(self._stop(), self._loop)
                self._closing.add_done_callback(
                    lambda _: self._loop.call_soon_threadsafe(self._loop.stop)
                )
            return self._closing

    @property
    def closed(self) -> bool:
        return self._closing is not None

    async def _stop(self) -> None:
        await self._inbox_emptied(0.2)
        with self._lock:
            self._overflowed += len(self._inbox)
            self._inbox.clear()
        self.book_hosts_counts()
        await self.service.stop()
