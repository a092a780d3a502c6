"""Finds where one JSON value ends in a longer text, without building the value."""

import re

import msgspec

_check_syntax = msgspec.json.Decoder(msgspec.Raw).decode
_PLACE = re.compile(r"(trailing characters )?\(byte (\d+)\)\Z")


class BrokenJsonError(ValueError):
    """No more text could make a JSON value of this one."""


def value_length(data: bytes | bytearray, start: int) -> int | None:
    """Count the bytes of the JSON value at `start`. Return `None` if `data` ends before it does.

    Raises `BrokenJsonError`.
    """
    with memoryview(data) as whole, whole[start:] as rest:
        try:
            return len(_check_syntax(rest))
        except msgspec.DecodeError as error:
            # msgspec reads one value only, and tells of a second one only in its message.
            place = _PLACE.search(str(error))
        except RecursionError:
            raise BrokenJsonError from None
        if place and place[1]:
            return len(bytes(rest[: int(place[2]) - 1]).rstrip())
        if place and int(place[2]) < len(rest) - 1:  # at the very end, it may be half a number
            raise BrokenJsonError
        return None
