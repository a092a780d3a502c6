"""Parses and formats the durations and sizes in a config."""

import math
import re

_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
_NUMBER = r"[0-9]{1,15}(?:\.[0-9]{1,18})?"
_SPAN = rf"({_NUMBER}) ?(ns|us|µs|ms|s|m|h)"
DURATION_PATTERN = rf"^(?:{_NUMBER}|(?:{_SPAN})+)$"
SIZE_PATTERN = rf"^({_NUMBER}) ?([kKMGT]i?)?B?$"


def parse_number(text: str) -> float:
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise ValueError("expected a number")


def parse_duration(text: str) -> float:
    """Return the seconds in text such as `5`, `200ms` or `1h30m`. Raises `ValueError`."""
    if not re.match(DURATION_PATTERN, text):
        raise ValueError("expected a duration such as 5 (seconds), 200ms or 1h30m")
    spans = re.findall(_SPAN, text) or [(text, "s")]
    return round(sum(float(number) * _SECONDS[unit] for number, unit in spans), 9)


def parse_size(text: str) -> int:
    """Return the bytes in text such as `4096`, `20MB` or `16MiB`. Raises `ValueError`."""
    match = re.match(SIZE_PATTERN, text)
    if not match:
        raise ValueError("expected a size such as 4096, 20MB or 16MiB")
    unit = match[2] or " "
    base = 1024 if unit.endswith("i") else 1000
    return int(float(match[1]) * base ** " KMGT".index(unit[0].upper()))


def format_duration(seconds: float) -> str:
    number, unit = (seconds * 1000, "ms") if 0 < seconds < 1 else (seconds, "s")
    return f"{number:.6f}".rstrip("0").removesuffix(".") + unit


def format_size(size: int) -> str | int:
    """Return a size in the largest binary unit that divides it, or else as a plain number."""
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if size and size % scale == 0:
            return f"{size // scale}{unit}"
    return size
