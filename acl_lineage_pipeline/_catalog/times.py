"""Times as people write them on a command line, and as answers show them."""

import re
import time
from datetime import UTC, date, datetime, timedelta

from ..errors import ConfigError

Moment = str | date | datetime
"""A date (its midnight in UTC), an ISO 8601 time (UTC if it has no zone), or an age: `7d`."""

DAY_NS = 86_400 * 10**9
LAST_NS = 2**63 - 1

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_AGE = re.compile(r"([0-9]{1,9})([smhdw])")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}


def nanoseconds(moment: Moment) -> int:
    """Since 1970, and within the years that a fact can have."""
    if isinstance(moment, str):
        if age := _AGE.fullmatch(moment.strip()):
            return max(0, time.time_ns() - int(age[1]) * _SECONDS[age[2]] * 10**9)
        try:
            moment = datetime.fromisoformat(moment.strip().upper().removesuffix(" UTC"))
        except ValueError:
            raise ConfigError(
                f"{moment} is not a time; write 2026-03-15, 2026-03-15T09:30:00Z or an age like 7d"
            ) from None
    if not isinstance(moment, datetime):
        moment = datetime(moment.year, moment.month, moment.day)
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=UTC)
    return min(max(0, (moment - _EPOCH) // timedelta(microseconds=1) * 1000), LAST_NS)


def iso(time_ns: int) -> str:
    """`2026-03-15T09:30:00Z`, with microseconds if there are any."""
    return (_EPOCH + timedelta(microseconds=time_ns // 1000)).isoformat().replace("+00:00", "Z")
