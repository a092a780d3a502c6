"""Enforces the limits on JSON text before it is parsed."""

import re

from ...errors import InvalidFact
from ...settings import Limits

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_NOT_OPENERS = bytes(set(range(256)) - set(b"[{"))
_ONE_KIND = bytes.maketrans(b"{}", b"[]")
_STRING = re.compile(rb'"[^"]*"?')
_ENVELOPE_DEPTH = 6  # row, payload, datasets, dataset, and the innermost empty list


def check_size(size: int, limits: Limits) -> None:
    if size > limits.max_fact_size:
        raise InvalidFact(f"{size} bytes is over max_fact_size ({limits.max_fact_size})")


def check_shape(data: bytes, limits: Limits) -> None:
    """Refuse text that would take too much memory or stack to parse."""
    check_size(len(data), limits)
    if len(data.translate(None, _NOT_OPENERS)) <= min(2 * limits.max_depth, 100):
        return  # most facts: too few brackets to be over any limit, wherever they stand
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    brackets = data.translate(_ONE_KIND, _NOT_STRUCTURE).replace(b'""', b"")
    if b'"' in brackets:
        brackets = _STRING.sub(b"", brackets)
    if brackets.count(b"[") > 5 * limits.max_items + 100:
        raise InvalidFact(f"more objects than max_items ({limits.max_items}) allows")
    # A schema level is a list and an object; the exact depth of a schema is checked later.
    for _ in range(2 * limits.max_depth + _ENVELOPE_DEPTH):
        peeled = brackets.replace(b"[]", b"")
        if len(peeled) == len(brackets):
            if len(peeled) <= 2 * limits.max_depth:
                return
            break
        brackets = peeled
    raise InvalidFact(f"nested deeper than max_depth ({limits.max_depth})")
