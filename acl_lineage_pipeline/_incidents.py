"""Remembers the last thing that went wrong in a component, and whether it is over."""

import time
from datetime import UTC, datetime
from typing import Any

import attrs

# So that something which fails and works by turns is shown as failing, and not as fine.
_SHORTEST_SECONDS = 5.0
# With no later success to go by, such as when a bad sender has simply stopped.
_LONGEST_SECONDS = 900.0


def timestamp(moment: float) -> str:
    """Format a `time.time()` in UTC, as the status shows it."""
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@attrs.define
class Incident:
    """The latest failure of one kind, such as a refused request or a lost fact."""

    reason: str | None = None
    """`None` until there has been one."""
    sender: str | None = None
    time: float = 0.0
    _has_recovered: bool = False

    def note(self, reason: str, sender: str | None = None) -> None:
        """Record a failure that happened just now."""
        self.reason, self.sender, self.time = reason, sender, time.time()
        self._has_recovered = False

    def note_success(self, began: float, sender: str | None = None) -> None:
        """Record that some work went well. It counts if it `began` after the same sender failed."""
        if began > self.time and sender == self.sender:
            self._has_recovered = True

    @property
    def is_current(self) -> bool:
        """Whether it is still a problem: for 5 seconds, then until a success or for 15 minutes."""
        age = time.time() - self.time
        return age < (_SHORTEST_SECONDS if self._has_recovered else _LONGEST_SECONDS)

    def status(self) -> dict[str, Any] | None:
        """Return the failure as the status shows it, or `None` if there has been none."""
        if self.reason is None:
            return None
        when, over = timestamp(self.time), not self.is_current
        return {"reason": self.reason, "sender": self.sender, "time": when, "over": over}
