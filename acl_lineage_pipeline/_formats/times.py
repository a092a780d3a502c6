"""Reads a row's `ts` or an event's time in each spelling that it comes in, and writes times."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache

from ..errors import InvalidFact

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_NUMBER = re.compile(r"[0-9]{1,20}(\.[0-9]{1,20})?")
# A number is a time since 1970 only if one of the units puts it in the years 2001 to 2262. These
# ranges lie far apart, and a day number, 20261103 or 20261103091500 falls into none of them.
_FIRST_SECOND, _LAST_SECOND = 10**9, 2**63 // 10**9
_UNITS_PER_SECOND = (1, 10**3, 10**6, 10**9)
_HOW_TO_WRITE = "write it as 2026-11-03 09:15:00+00, ISO 8601 or an epoch number"


def parse_time(value: object, member: str = "ts") -> int:
    """Convert ISO 8601 text, or seconds to nanoseconds since 1970, to nanoseconds since 1970.

    A time with no zone is UTC. Raises `InvalidFact`, whose message calls the value `member`.
    """
    if isinstance(value, str):
        text = value.strip()
        if text[4:5] != "-" and _NUMBER.fullmatch(text):
            return _from_epoch(Decimal(text), member)
        return checked_time(_from_iso(text, member))
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 2**63:
        return _from_epoch(value if isinstance(value, int) else Decimal(repr(value)), member)
    raise InvalidFact(f"`{member}` is not a time: {_HOW_TO_WRITE}")


def checked_time(nanoseconds: int) -> int:
    """Return `nanoseconds`, or raise `InvalidFact` if a signed 64-bit count cannot hold it."""
    if not 0 <= nanoseconds < 2**63:
        raise InvalidFact("the time is outside the years 1970 to 2262")
    return nanoseconds


def format_time(time_ns: int, timespec: str = "microseconds") -> str:
    """Write nanoseconds since 1970 as ISO 8601 in UTC. `timespec` is that of `isoformat`."""
    if timespec == "microseconds":  # every event has one, and most share their second
        return f"{_second(time_ns // 10**9)}.{time_ns // 1000 % 10**6:06}Z"
    return (_EPOCH + _MICROSECOND * (time_ns // 1000)).isoformat("T", timespec)[:-6] + "Z"


@lru_cache(maxsize=16)
def _second(second: int) -> str:
    return format_time(second * 10**9, "seconds")[:-1]


def _from_epoch(number: int | Decimal, member: str) -> int:
    for units in _UNITS_PER_SECOND:
        if _FIRST_SECOND * units <= number < _LAST_SECOND * units:
            return int(number * (10**9 // units))
    looks_like = "a spreadsheet's day number" if 1 <= number < 10**5 else "a number of another kind"
    raise InvalidFact(
        f"`{member}` is {looks_like}, and not seconds, milli-, micro- or nanoseconds since 1970 "
        f"for a year from 2001 to 2262: {_HOW_TO_WRITE}"
    )


def _from_iso(text: str, member: str) -> int:
    try:
        if text[4:5] == "-" and text[10:11] in ("+", "-"):  # a date's zone, not a time of day
            text = f"{text[:10]}T00{text[10:]}"
        moment = datetime.fromisoformat(text.upper().removesuffix(" UTC"))
    except ValueError:
        raise InvalidFact(f"`{member}` is not a time: {_HOW_TO_WRITE}") from None
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=UTC)
    return (moment - _EPOCH) // _MICROSECOND * 1000
