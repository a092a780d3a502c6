"""A catalog file, written off the event loop."""

import sqlite3
import threading
from collections.abc import Sequence
from pathlib import Path

from ..component import Delivery, in_thread
from ..errors import Retryable
from .database import open_for_writing
from .store import Store


class CatalogWriter:
    """An exporter that has one as its `catalog` is browsable on the status page."""

    def __init__(self, path: Path, *, max_history: int, timeout: float) -> None:
        self.path = path
        self._max_history = max_history
        self._timeout = timeout
        self._database: sqlite3.Connection | None = None
        self._lock = threading.Lock()

    async def open(self) -> None:
        """Make the file if it is missing. Raises `ConfigError`."""
        self._database = await in_thread(open_for_writing, self.path, self._timeout)

    async def add(self, deliveries: Sequence[Delivery]) -> None:
        """Commit all of them, or none and raise `Retryable`."""
        await in_thread(self._add, deliveries)

    async def close(self) -> None:
        await in_thread(self._close)

    def _add(self, deliveries: Sequence[Delivery]) -> None:
        with self._lock:
            if self._database is None:
                raise Retryable(f"{self.path} is closed")
            try:
                Store(self._database, self._max_history).add(deliveries)
            except sqlite3.OperationalError as error:
                raise Retryable(f"{self.path}: {error}") from None

    def _close(self) -> None:
        with self._lock:
            if self._database is not None:
                self._database.close()
                self._database = None
