"""Parses, slowly, the JSON that the strict decoder refused, and mends what it can."""

import json
import re
from typing import Any

import msgspec

from ...errors import InvalidFact, NotAFact
from ...settings import Limits
from .payload import FOREIGN_PREFIX, WIRE_TYPES, Payload
from .shape import check_shape

_UNSENDABLE = re.compile("[\0\ud800-\udfff]")
_ESCAPED_QUOTE = rb'\\{0,3}"'
_LOOKS_LIKE_FACT = re.compile(
    rb'"event_type%b\s*:\s*%b(?:%b)%b'
    % (_ESCAPED_QUOTE, _ESCAPED_QUOTE, "|".join(WIRE_TYPES).encode(), _ESCAPED_QUOTE)
    + rb'|"schemaURL"\s*:\s*"[^"]{0,200}OpenLineage|"runId"\s*:'
)


def clean_text(text: str) -> str:
    """Replace NUL and lone surrogates, which no backend takes, with U+FFFD."""
    return _UNSENDABLE.sub("\ufffd", text)


def is_clean(text: str) -> bool:
    return "\0" not in text if text.isascii() else not _UNSENDABLE.search(text)


def has_escaped_nul(data: bytes) -> bool:
    """Test for `\\u0000`, which the strict decoder lets through and no backend takes."""
    return b"\\" in data and b"\\u0000" in data  # the first search is far quicker


def looks_like_fact(data: bytes) -> bool:
    """Guess whether text that cannot be parsed was meant as a fact or an event."""
    return bool(_LOOKS_LIKE_FACT.search(data))


def read(value: object, limits: Limits) -> tuple[Payload, dict[str, Any]]:
    """Convert what `parse` gave to a payload and its row, which is empty for a bare payload."""
    if not isinstance(value, dict):
        raise NotAFact("not a JSON object")
    row = {key.lower(): item for key, item in value.items()}
    if "payload" not in row or "datasets" in row:
        return _convert(value, claimed=False), {}
    claimed = row.get("event_type") in WIRE_TYPES or row.keys() >= {"ts", "seq", "node"}
    payload = row["payload"]
    if isinstance(payload, str):
        inner = payload.encode()
        try:
            check_shape(inner, limits)
            payload = parse(inner)
        except InvalidFact as error:
            kind = InvalidFact if claimed or looks_like_fact(inner) else NotAFact
            raise kind(f"in `payload`: {error}") from None
    if not isinstance(payload, dict):
        raise (InvalidFact if claimed else NotAFact)("`payload` is not a JSON object")
    return _convert(payload, claimed=claimed), row


def parse(data: bytes) -> Any:
    """Parse JSON, replacing unsendable characters and leaving out the members that are null."""
    try:
        return _mend(json.loads(data.decode("utf-8-sig", "replace"), strict=False))
    except json.JSONDecodeError as error:
        reason = f"bad JSON at character {error.pos + 1}: {error.msg}"
    except (ValueError, RecursionError):
        reason = "bad JSON: a number is too long, or it is nested too deep"
    raise (InvalidFact if looks_like_fact(data) else NotAFact)(reason)


def _mend(value: Any) -> Any:
    if isinstance(value, str):
        return clean_text(value)
    if isinstance(value, dict):  # null is how a table of structs says "not set"
        return {clean_text(k): _mend(v) for k, v in value.items() if v is not None}
    if isinstance(value, list):
        return [_mend(item) for item in value]
    if isinstance(value, float) and value.is_integer():  # a Collector reads numbers as doubles
        return int(value)
    return value


def _convert(value: dict[str, Any], *, claimed: bool) -> Payload:
    if not str(value.get("event_type")).startswith(FOREIGN_PREFIX):
        value.pop("openlineage", None)  # in a node's payload it is one more unknown key
    try:
        return msgspec.convert(value, Payload)
    except msgspec.ValidationError as error:
        if claimed or value.get("event_type") in WIRE_TYPES:
            raise InvalidFact(str(error)) from None
        if value.keys() >= {"event_type", "datasets"}:
            raise InvalidFact(str(error)) from None
    raise NotAFact("not a fact: it has neither a `payload` nor `event_type` and `datasets`")
