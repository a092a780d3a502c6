"""Tracking what a backend's latest answers say about it."""

import time
from typing import Any

from .._incidents import timestamp
from .entry import Entry
from .retry import Cause

_CALLS_BEFORE_GROWING = 8


class Health:
    """Remembers the last error, whether the backend takes facts, and the largest safe batch."""

    def __init__(self) -> None:
        self.accepted = 0
        """Calls in which the backend took a fact."""
        self.failing: Cause | None = None
        """The kind of outage that the last call met."""
        self.batch_limit: int | None = None
        self._grows_at = 0
        self._last_error: str | None = None
        self._error_time = 0.0
        self._accepted_at_error = 0

    def note_answer(self, *, sent: bool, failing: Cause | None) -> None:
        """Note a call's result: whether it `sent` any fact, and the outage that it met, if any.

        A lowered batch limit doubles again after enough accepted calls.
        """
        self.failing = failing
        self.accepted += sent
        if self.batch_limit and self.accepted >= self._grows_at:
            self._limit_batches(2 * self.batch_limit)

    def note_too_much(self, batch_size: int) -> None:
        """Halve the batch limit, since a batch of this size failed while the backend was up."""
        self._limit_batches((batch_size + 1) // 2)

    def _limit_batches(self, size: int) -> None:
        self.batch_limit = size if size < 1 << 20 else None
        self._grows_at = self.accepted + _CALLS_BEFORE_GROWING

    def note_error(self, reason: str) -> None:
        self._last_error, self._error_time = reason, time.time()
        self._accepted_at_error = self.accepted

    def took_others(self, entry: Entry) -> bool:
        """Return whether the backend has taken another fact since this one last failed."""
        return entry.accepted_before is not None and entry.accepted_before < self.accepted

    def status(self, *, retrying: bool) -> dict[str, Any]:
        failed = self._last_error is not None
        return {
            "last_error": self._last_error,
            "last_error_time": timestamp(self._error_time) if failed else None,
            "last_error_over": failed and self.accepted > self._accepted_at_error and not retrying,
        }
