"""Parses JSON text as a payload and the row around it, or finds that it is an event."""

import json
from collections.abc import Mapping
from typing import Any

import msgspec

from ...errors import InvalidFact, NotAFact
from ...settings import Limits
from . import lenient
from .payload import FOREIGN_TYPES, GraphParser, Payload, UnparsedPayload
from .rules import check_kept_json
from .shape import check_shape

_ABSENT = msgspec.Raw()


class Row(msgspec.Struct, gc=False):
    """A row of `acl_lineage_events()`, and the members that tell an event from one."""

    ts: Any = None
    seq: Any = None
    node: Any = None
    payload: UnparsedPayload | str | None = None
    datasets: msgspec.Raw = _ABSENT
    eventTime: msgspec.Raw = _ABSENT
    eventType: msgspec.Raw = _ABSENT
    run: msgspec.Raw = _ABSENT
    job: msgspec.Raw = _ABSENT
    dataset: msgspec.Raw = _ABSENT


_NO_ROW = Row()
_read_row = msgspec.json.Decoder(Row).decode
_read_payload = msgspec.json.Decoder(UnparsedPayload).decode
_parsed = GraphParser(msgspec.json.Decoder).parse


def read(data: bytes, limits: Limits) -> tuple[Payload | None, Row]:
    """Parse a payload and its row. The payload is `None` if `data` is an OpenLineage event."""
    try:
        check_shape(data, limits)
    except InvalidFact as error:
        raise (InvalidFact if lenient.looks_like_fact(data) else NotAFact)(str(error)) from None
    payload, row = _read_strictly(data, limits) or _read_leniently(data, limits)
    if payload and payload.openlineage and payload.event_type in FOREIGN_TYPES:
        check_kept_json(payload.openlineage)
    return payload, row


def _read_strictly(data: bytes, limits: Limits) -> tuple[Payload | None, Row] | None:
    """Parse well-formed input the fast way. Return `None` if it needs `_read_leniently`."""
    if lenient.has_escaped_nul(data):
        return None
    try:
        row = _read_row(data)
        if row.payload is None:
            if row.datasets:
                return _parsed(_read_payload(data)), _NO_ROW
            is_event = (row.eventTime or row.eventType) and (row.run or row.job or row.dataset)
            return (None, _NO_ROW) if is_event else None
        if isinstance(row.payload, str):
            inner = row.payload.encode()
            check_shape(inner, limits)
            return _parsed(_read_payload(inner)), row
        return _parsed(row.payload), row
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None


def _read_leniently(data: bytes, limits: Limits) -> tuple[Payload | None, Row]:
    value = lenient.parse(data)
    keys = value.keys() if isinstance(value, dict) else set()
    is_event = keys & {"eventTime", "eventType"} and keys & {"run", "job", "dataset"}
    if is_event and not keys & {"payload", "datasets"}:
        return None, _NO_ROW
    payload, row = lenient.read(value, limits)
    return payload, Row(row.get("ts"), row.get("seq"), row.get("node"))


def as_json(source: object) -> bytes:
    """Convert JSON text, JSON bytes or a mapping to JSON bytes."""
    if isinstance(source, bytes):
        return source
    if isinstance(source, str):
        try:
            return source.encode()
        except UnicodeEncodeError:
            return lenient.clean_text(source).encode()
    if not isinstance(source, Mapping | Payload):
        raise NotAFact("not a JSON object")
    try:
        try:
            return msgspec.json.encode(source)
        except (TypeError, UnicodeEncodeError):
            return json.dumps(source, default=_plain).encode()
    except (TypeError, ValueError, RecursionError):
        claims = isinstance(source, Payload) or "payload" in source or "datasets" in source
        kind = InvalidFact if claims else NotAFact
        raise kind("not JSON values, or nested deeper than max_depth") from None


def _plain(value: object) -> object:
    return dict(value) if isinstance(value, Mapping) else msgspec.to_builtins(value)


def sequence_number(value: object) -> int | None:
    """Convert a row's `seq`, which may be text or a float, to a number. Raises `InvalidFact`."""
    if type(value) is not int:
        if value is None or value == "":
            return None
        if isinstance(value, str) and value.strip().isdecimal() and len(value) < 24:
            value = int(value)
        if isinstance(value, float) and value.is_integer():
            value = int(value)
    if type(value) is not int or not 0 <= value < 2**63:
        raise InvalidFact("`seq` is not a whole number from 0 to 2^63")
    return value


def node_name(value: object, limits: Limits) -> str:
    """Convert a row's `node` to clean text. Raises `InvalidFact`."""
    if value is None:
        return ""
    if not isinstance(value, (str, int)):
        raise InvalidFact("`node` is not text")
    name = str(value)
    if len(name) > limits.max_name_length:
        raise InvalidFact(f"`node` is longer than max_name_length ({limits.max_name_length})")
    return name if name.isprintable() else lenient.clean_text(name)
