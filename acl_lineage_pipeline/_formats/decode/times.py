"""A row's `ts` or an event's `eventTime`, in each spelling that it comes in."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from ...errors import InvalidFact

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_NUMBER = re.compile(r"[0-9]{1,20}(\.[0-9]{1,20})?")


def parse_time(value: object, member: str = "ts") -> int:
    """Nanoseconds since 1970. `member` names the value in an error."""
    if isinstance(value, str):
        text = value.strip()
        is_number = text[4:5] != "-" and _NUMBER.fullmatch(text)
        nanoseconds = _from_epoch(Decimal(text)) if is_number else _from_iso(text, member)
    elif isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 2**63:
        nanoseconds = _from_epoch(value if isinstance(value, int) else Decimal(repr(value)))
    else:
        raise InvalidFact(f"`{member}` is not a time")
    return checked_time(nanoseconds)


def checked_time(nanoseconds: int) -> int:
    if not 0 <= nanoseconds < 2**63:
        raise InvalidFact("the time is outside the years 1970 to 2262")
    return nanoseconds


def _from_epoch(number: int | Decimal) -> int:
    # Seconds, milli-, micro- or nanoseconds: after 1973 their ranges do not overlap.
    for below, scale in ((10**11, 10**9), (10**14, 10**6), (10**17, 10**3)):
        if number < below:
            return int(number * scale)
    return int(number)


def _from_iso(text: str, member: str) -> int:
    try:
        moment = datetime.fromisoformat(text.upper().removesuffix(" UTC"))
    except ValueError:
        raise InvalidFact(
            f"`{member}` is not a time: write it as 2026-11-03 09:15:00+00, ISO 8601 or an "
            "epoch number"
        ) from None
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=UTC)
    return (moment - _EPOCH) // _MICROSECOND * 1000
