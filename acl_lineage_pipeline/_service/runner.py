"""Runs a service on a thread of its own, inside someone else's program."""

import asyncio
import contextlib
import os
import threading
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import Future
from typing import Any, TypeVar

from opentelemetry import context as otel_context

from .._config.model import Config
from ..errors import Busy, ConfigError
from .inbox import Inbox
from .loops import new_loop
from .service import Service

T = TypeVar("T")

CLOSE_SECONDS = 2.0
_INBOX_DRAIN_SECONDS = 0.8
_GIVEN_UP = ("lost_retries", "lost_key")


def _suppress_instrumentation() -> None:
    """Keep the HTTP calls of this task, and of those it starts, out of the host's telemetry."""
    key = otel_context._SUPPRESS_INSTRUMENTATION_KEY
    otel_context.attach(otel_context.set_value(key, True, otel_context.Context()))


class Runner:
    """Owns the thread and the event loop of an embedded service, and passes calls to them."""

    def __init__(self, config: Config, objects: Mapping[str, object] | None) -> None:
        self.pid = os.getpid()
        self.service = Service(config, objects)
        self.inbox = Inbox(self.service, self._wake_inbox)
        self._loop = new_loop()
        self._lock = threading.RLock()  # a signal handler may close while its thread holds it
        self._reading_status = threading.RLock()
        self._start_ended = asyncio.Event()
        self._closing: Future[None] | None = None
        self._thread = threading.Thread(target=self._run, name="acl-lineage", daemon=True)
        self._thread.start()
        self.started = asyncio.run_coroutine_threadsafe(self._start(), self._loop)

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

    async def _start(self) -> None:
        _suppress_instrumentation()
        try:
            await self.service.start()
        except ConfigError as error:
            self.service.reload_error = str(error)  # a forked child has no caller to raise it to
            raise
        finally:
            self._start_ended.set()

    def _wake_inbox(self) -> None:
        """Have our loop empty the inbox. This is called on a host's thread."""
        self._loop.call_soon_threadsafe(self._schedule, self.inbox.empty)

    def call(self, function: Callable[..., Coroutine[Any, Any, T]], *arguments: Any) -> Future[T]:
        """Run a coroutine function on our loop, and return a future of its result.

        Raises `Busy`, now or through the future, if a close comes first.
        """
        if threading.current_thread() is self._thread:
            raise RuntimeError("the pipeline's own thread cannot wait for it")
        with self._lock:
            if self._closing:
                raise Busy("the pipeline is closed")
            return self._schedule(function, *arguments)

    def _schedule(
        self, function: Callable[..., Coroutine[Any, Any, T]], *arguments: Any
    ) -> Future[T]:
        """Run a coroutine function on our loop once the start has ended, even during a close."""

        async def once_started() -> T:
            _suppress_instrumentation()
            try:
                await self._start_ended.wait()
                return await function(*arguments)
            except asyncio.CancelledError:
                if self.stopped:  # or the cancellation would land in a task of the host's
                    raise Busy("the pipeline is closed") from None
                raise

        return asyncio.run_coroutine_threadsafe(once_started(), self._loop)

    async def flush(self, timeout: float | None) -> bool:
        """Empty the inbox and flush the service. Returns false if `timeout` runs out."""
        deadline = None if timeout is None else self._loop.time() + timeout
        if not await self.inbox.passed_on(timeout):
            return False
        return await self.service.flush(deadline and max(0.0, deadline - self._loop.time()))

    async def until_safe(self) -> bool:
        """Wait until each fact so far is in a stored queue, or has left those in memory.

        Returns false if a stop came first.
        """
        await self.inbox.passed_on(None)
        in_memory = [lane for lane in self.service.lanes.values() if not lane.queue.durable]
        return all(await asyncio.gather(*(lane.flush(None) for lane in in_memory)))

    async def flush_or_store(self, timeout: float) -> bool:
        """Flush, and return whether no fact is left in memory or was given up on there meanwhile.

        Facts that wait in a stored queue do not make it false, and nor do those that a backend
        rejects.
        """
        failed = self._failures()
        safe = asyncio.create_task(self.until_safe())
        try:
            flushed = await self.flush(timeout) or (safe.done() and safe.result())
        finally:
            safe.cancel()
        return flushed and self._failures() == failed

    def _failures(self) -> int:
        """Count the facts that queues in memory have given up on, and so are gone."""
        in_memory = [lane for lane in self.service.lanes.values() if not lane.queue.durable]
        return sum(lane.counters.outcomes[each] for lane in in_memory for each in _GIVEN_UP)

    def status(self) -> dict[str, Any]:
        """Return the service's status, read on its own thread unless that has ended or hangs."""

        def read() -> dict[str, Any]:
            self.inbox.report_counts()
            return self.service.status()

        async def read_there() -> dict[str, Any]:
            return read()

        if threading.current_thread() is self._thread:
            return read()
        with contextlib.suppress(TimeoutError):
            try:
                return self.call(read_there).result(CLOSE_SECONDS)
            except Busy:
                self.close().result(CLOSE_SECONDS)
        if not self.stopped:
            return self.service.status()
        with self._reading_status:
            return read()

    def close(self) -> Future[None]:
        """Begin to stop the service, and return a future of the stop. Safe twice."""
        self.inbox.close()
        with self._lock:
            if self._closing is None:
                self._closing = asyncio.run_coroutine_threadsafe(self._stop(), self._loop)
                self._closing.add_done_callback(
                    lambda _: self._loop.call_soon_threadsafe(self._loop.stop)
                )
            return self._closing

    @property
    def stopped(self) -> bool:
        return self._closing is not None and self._closing.done()

    async def _stop(self) -> None:
        _suppress_instrumentation()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._start_ended.wait(), _INBOX_DRAIN_SECONDS)
        if self._start_ended.is_set():
            await self.service.stop(self.inbox.drain(_INBOX_DRAIN_SECONDS))
        else:
            self.started.cancel()  # which stops what has started
            await self._start_ended.wait()
