"""Reads times as people write them on a command line, and writes them as answers show them."""

import re
import time
from datetime import UTC, date, datetime, timedelta

from .._formats.times import format_time
from ..errors import ConfigError

Moment = str | date | datetime
"""A date (its midnight in UTC), an ISO 8601 time (UTC if it has no zone), or an age: `7d`."""

DAY_NS = 86_400 * 10**9
LAST_NS = 2**63 - 1

_EPOCH = datetime.fromtimestamp(0, UTC)
_AGE = re.compile(r"([0-9]{1,9})([smhdw])")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}


def nanoseconds(moment: Moment) -> int:
    """Convert a moment to nanoseconds since 1970, clamped to the years that a fact can have.

    Raises `ConfigError` for text that is no time.
    """
    text = str(moment).strip()
    if age := _AGE.fullmatch(text):
        return max(0, time.time_ns() - int(age[1]) * _SECONDS[age[2]] * 10**9)
    try:
        parsed = datetime.fromisoformat(text.upper().removesuffix(" UTC"))
    except ValueError:
        raise ConfigError(
            f"{moment} is not a time; write 2026-03-15, 2026-03-15T09:30:00Z or an age like 7d"
        ) from None
    since_1970 = parsed.replace(tzinfo=parsed.tzinfo or UTC) - _EPOCH
    return min(max(0, since_1970 // timedelta(microseconds=1) * 1000), LAST_NS)


def iso(time_ns: int) -> str:
    """Write a time as `2026-03-15T09:30:00Z`, with microseconds if it has any."""
    return format_time(time_ns, "auto")
