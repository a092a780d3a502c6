"""Rows, payloads and log records to facts, and back."""

import json
import time
from collections.abc import Mapping
from typing import Any

import attrs
import msgspec

from ._decode import lenient
from ._decode.payload import Payload, check_and_complete, to_fact, to_payload
from ._decode.shape import check_shape
from ._decode.times import checked_time, parse_time
from .errors import InvalidFact, NotAFact
from .facts import Fact
from .openlineage import event_time
from .settings import Limits

__all__ = [
    "EVENT_NAME",
    "Ignored",
    "Invalid",
    "decode",
    "decode_record",
    "encode_payload",
    "encode_row",
]

EVENT_NAME = "acl.lineage"
_DEFAULT_LIMITS = Limits()


@attrs.frozen
class Invalid:
    """Input that is wrong: where, and why."""

    place: str
    reason: str


@attrs.frozen
class Ignored:
    """Input that is not lineage, such as an ordinary log line."""

    place: str = ""
    reason: str = ""


class _Row(msgspec.Struct, gc=False):
    ts: Any = None
    seq: Any = None
    node: Any = None
    payload: Payload | str | None = None


_read_row = msgspec.json.Decoder(_Row).decode
_read_payload = msgspec.json.Decoder(Payload).decode


def decode(
    source: object,
    limits: Limits = _DEFAULT_LIMITS,
    *,
    time_ns: int | None = None,
    seq: object = None,
    node: object = None,
) -> Fact:
    """A fact from a row or a bare payload, as JSON text, JSON bytes or a mapping.

    A row's own `ts`, `seq` and `node` win over the arguments. Raises `InvalidFact`, or its
    subclass `NotAFact` where the input does not claim to be one.
    """
    data = _as_json(source)
    try:
        check_shape(data, limits)
    except InvalidFact as error:
        raise (InvalidFact if lenient.looks_like_fact(data) else NotAFact)(str(error)) from None
    payload, row = _read_strictly(data, limits) or _read_leniently(data, limits)
    check_and_complete(payload, limits)
    if row.ts not in (None, ""):
        time_ns = parse_time(row.ts)
    else:
        time_ns = checked_time(time_ns) if time_ns else time.time_ns()
    return to_fact(
        payload,
        time_ns,
        _sequence_number(seq if row.seq is None else row.seq),
        _node_name(row.node or node),
        len(data),
    )


def decode_record(
    event_name: str | None,
    body: object,
    limits: Limits = _DEFAULT_LIMITS,
    *,
    time_ns: int | None = None,
    seq: object = None,
    node: object = None,
) -> Fact | None:
    """The fact in a log record, or `None` for any other record. Raises `InvalidFact`."""
    if event_name and event_name != EVENT_NAME:
        return None
    if not event_name and isinstance(body, str) and body.lstrip("\ufeff \t\r\n")[:1] != "{":
        return None
    try:
        return decode(body, limits, time_ns=time_ns, seq=seq, node=node)
    except NotAFact as error:
        if event_name:
            raise InvalidFact(str(error)) from None
        return None


def encode_payload(fact: Fact) -> bytes:
    """The body of the fact's log record."""
    return msgspec.json.encode(to_payload(fact))


def encode_row(fact: Fact) -> bytes:
    """One line of JSON, as the node's `acl_lineage_events()` has it."""
    return msgspec.json.encode(_Row(event_time(fact), fact.seq, fact.node, to_payload(fact)))


def _as_json(source: object) -> bytes:
    if isinstance(source, bytes):
        return source
    if isinstance(source, str):
        try:
            return source.encode()
        except UnicodeEncodeError:
            return lenient.clean_text(source).encode()
    if not isinstance(source, Mapping):
        raise NotAFact("not a JSON object")
    try:
        try:
            return msgspec.json.encode(source)
        except (TypeError, UnicodeEncodeError):
            return json.dumps(source, default=_plain).encode()
    except (TypeError, ValueError, RecursionError):
        kind = InvalidFact if "payload" in source or "datasets" in source else NotAFact
        raise kind("not JSON values, or nested deeper than max_depth") from None


def _plain(value: object) -> object:
    return dict(value) if isinstance(value, Mapping) else msgspec.to_builtins(value)


def _read_strictly(data: bytes, limits: Limits) -> tuple[Payload, _Row] | None:
    if b"\\" in data and b"\\u0000" in data:  # the first search is far quicker
        return None
    try:
        row = _read_row(data)
        if row.payload is None:
            return _read_payload(data), _Row()
        if isinstance(row.payload, str):
            inner = row.payload.encode()
            check_shape(inner, limits)
            return _read_payload(inner), row
        return row.payload, row
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None


def _read_leniently(data: bytes, limits: Limits) -> tuple[Payload, _Row]:
    payload, row = lenient.read(data, limits)
    return payload, _Row(row.get("ts"), row.get("seq"), row.get("node"))


def _sequence_number(value: object) -> int | None:
    if value is None or value == "":
        return None
    if isinstance(value, str) and value.strip().isdecimal() and len(value) < 24:
        value = int(value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) is not int or not 0 <= value < 2**63:
        raise InvalidFact("`seq` is not a whole number from 0 to 2^63")
    return value


def _node_name(value: object) -> str:
    if value is None:
        return ""
    if not isinstance(value, str | int):
        raise InvalidFact("`node` is not text")
    name = str(value)
    return name if name.isprintable() else lenient.clean_text(name)
