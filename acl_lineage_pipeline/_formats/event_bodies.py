"""Reads the bodies of OpenLineage's HTTP API: one event, or an array of them.

Nothing but events is read here. A node's row could change a grant without `from_node`.
"""

import codecs
import re
from collections.abc import Sequence

import msgspec

from ..errors import InvalidFact
from ..facts import Fact
from ..settings import Limits
from .decode.events import decode_event
from .decode.shape import check_shape
from .reading import EventSettings

_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[{]++|[\]}]|,', re.DOTALL)
_MAX_COMMAS = 1_000_000
"""Past this, an array may have too many elements to list before counting them."""
_read_array = msgspec.json.Decoder(list[msgspec.Raw]).decode


def read_event(data: bytes, limits: Limits, settings: EventSettings) -> Fact:
    """Decode one event. Raises `InvalidFact`."""
    check_shape(data, limits)
    return decode_event(data, limits, settings)


def split_batch(data: bytes, limits: Limits) -> Sequence[bytes | msgspec.Raw]:
    """Split a JSON array into the text of each element. Raises `InvalidFact` if it is no array."""
    elements: Sequence[bytes | msgspec.Raw]
    try:
        is_short = len(data) < _MAX_COMMAS or data.count(b",") < _MAX_COMMAS
        elements = _read_array(data) if is_short else _split(data, limits)
    except InvalidFact:
        raise
    except (ValueError, RecursionError):
        elements = _split(data, limits)
    if len(elements) > limits.max_items:
        raise InvalidFact(f"more events in one batch than max_items ({limits.max_items})")
    return elements


def _split(data: bytes, limits: Limits) -> list[bytes]:
    """Split an array by its brackets and commas alone, so that a bad element costs no other."""
    data = data.removeprefix(codecs.BOM_UTF8).strip()
    if not data.startswith(b"["):
        raise InvalidFact("a batch is a JSON array of events")
    elements: list[bytes] = []
    begin = depth = 1
    for token in _TOKEN.finditer(data, 1):
        mark = data[token.start()]
        if mark in b"[{":
            depth += token.end() - token.start()
        elif mark in b"]}":
            depth -= 1
        if depth == 0 or (depth == 1 and mark in b","):
            if text := data[begin : token.start()].strip():
                elements.append(text)
            begin = token.end()
            if depth == 0 or len(elements) > limits.max_items:
                break
    if rest := data[begin:].strip():
        elements.append(rest)
    return elements
