"""A group of background tasks that a stop can cancel."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any, TypeVar

from ..errors import Busy

T = TypeVar("T")


class Tasks:
    """A group of tasks whose failures are logged."""

    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._tasks: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run a coroutine as a task of this group, and log it if it fails."""

        def finished(task: asyncio.Task[T]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                cause = error if isinstance(error, Busy) else type(error).__name__
                self._log.error("%s failed: %s", getattr(work, "__name__", "a task"), cause)

        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(finished)
        return task

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def wait(self, timeout: float) -> None:
        """Wait up to `timeout` seconds for the tasks that are running now."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=timeout)
