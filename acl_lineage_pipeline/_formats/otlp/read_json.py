"""Reads the log records of an OTLP logs request in JSON."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from ...errors import InvalidFact
from ..decode import lenient
from ..decode.rows import as_json
from ..reading import DecodeError, TooLargeError
from .log_record import WANTED_ATTRIBUTES, LogRecord, log_record, node_of_resource

_OPENLINEAGE_ADVICE = (
    "post it to /api/v1/lineage of the `openlineage` receiver, by default "
    "http://127.0.0.1:5100/api/v1/lineage"
)
# An empty value is a few bytes of JSON and dozens in memory, so size alone bounds too little.
_MAX_VALUES = 2_000_000
_MIN_BYTES_PER_VALUE = 8
# The Collector also takes protobuf's own spelling of the keys. Inside a string, a quote is escaped.
_SNAKE_CASE_KEY = re.compile(rb'"(?!event_type)[a-z]++(?:_[a-z]++)++"(?=\s*+:)')
_ABSENT = msgspec.Raw()


class _Message(msgspec.Struct, rename="camel", gc=False):
    pass


class _Value(_Message):
    string_value: str | None = None
    bool_value: bool | None = None
    int_value: int | None = None
    double_value: float | None = None
    bytes_value: bytes | None = None
    array_value: "_Array | None" = None
    kvlist_value: "_Map | None" = None
    payload: msgspec.Raw = _ABSENT
    event_type: msgspec.Raw = msgspec.field(default=_ABSENT, name="event_type")


class _Entry(_Message):
    key: str = ""
    value: _Value | None = None


class _Array(_Message):
    values: list[_Value | None] | None = None


class _Map(_Message):
    values: list[_Entry] | None = None


class _Resource(_Message):
    attributes: list[_Entry] | None = None


class _Record(_Resource):
    event_name: str | None = None
    body: _Value | None = None
    time_unix_nano: int | None = None
    observed_time_unix_nano: int | None = None


class _ScopeLogs(_Message):
    log_records: list[msgspec.Raw] | None = None
    """Parsed one by one, so that a wrong one costs no other."""


class _ResourceLogs(_Message):
    resource: _Resource | None = None
    scope_logs: list[_ScopeLogs] | None = None


class _Request(_Message):
    resource_logs: list[_ResourceLogs] | None = None


_read_request = msgspec.json.Decoder(_Request, strict=False).decode
_read_record = msgspec.json.Decoder(_Record, strict=False).decode


def log_records(source: bytes | Mapping[str, Any]) -> Iterator[LogRecord]:
    """Yield each record, wrong ones too. Raises `DecodeError` if they cannot be told apart."""
    for resource_logs in _resource_logs(source):
        node = node_of_resource(_attributes(resource_logs.resource or _Resource()))
        for scope in resource_logs.scope_logs or ():
            for text in scope.log_records or ():
                try:
                    yield _log_record(_read_record(text), node)
                except msgspec.DecodeError as error:
                    yield LogRecord(problem=f"not OTLP JSON: {error}")
                except RecursionError:
                    yield LogRecord(problem="the body is nested deeper than max_depth")


def _resource_logs(source: bytes | Mapping[str, Any]) -> list[_ResourceLogs]:
    try:
        data = as_json(source)
        allowed = max(_MAX_VALUES, len(data) // _MIN_BYTES_PER_VALUE)
        if len(data) > allowed and sum(map(data.count, (b"{", b"[", b","))) > allowed:
            raise TooLargeError(f"more than {allowed} JSON values")
        data = data if data.isascii() else data.decode("utf-8-sig", "replace").encode()
        try:
            if found := _read_request(data).resource_logs:
                return found
        except (msgspec.DecodeError, RecursionError):
            pass
        value = lenient.parse(data.strip() or b"{}")
        _refuse_other_content(value)
        data = _SNAKE_CASE_KEY.sub(_in_camel_case, as_json(value))
        return _read_request(data).resource_logs or []
    except InvalidFact as error:
        raise DecodeError(str(error)) from None
    except msgspec.DecodeError as error:
        raise DecodeError(f"not OTLP JSON: {error}") from None


def _in_camel_case(key: re.Match[bytes]) -> bytes:
    first, *others = key[0].split(b"_")
    return first + b"".join(map(bytes.title, others))


def _refuse_other_content(value: object) -> None:
    """Raise if `value` is no request. Were its members ignored as unknown, it would be lost."""
    first = value[0] if isinstance(value, list) and value else value
    keys = first.keys() if isinstance(first, dict) else set()
    if keys & {"eventTime", "eventType", "schemaURL"}:
        raise DecodeError(f"this is an OpenLineage event, not OTLP: {_OPENLINEAGE_ADVICE}")
    if keys & {"payload", "event_type"}:
        raise DecodeError("not OTLP JSON: a fact goes in the body of a log record")
    if not isinstance(value, dict) or (keys and not keys & {"resourceLogs", "resource_logs"}):
        raise DecodeError("not OTLP JSON: expected an object with `resourceLogs`")


def _log_record(record: _Record, node: object) -> LogRecord:
    if record.body and (record.body.payload or record.body.event_type):
        problem = "the body is bare JSON: wrap it as a `stringValue` or a `kvlistValue`"
        return LogRecord(problem=problem)
    time_ns = record.time_unix_nano or record.observed_time_unix_nano
    return log_record(record.event_name, _plain(record.body), time_ns, _attributes(record), node)


def _attributes(owner: _Resource) -> dict[str, Any]:
    return {a.key: _plain(a.value) for a in owner.attributes or () if a.key in WANTED_ATTRIBUTES}


def _plain(value: _Value | None) -> Any:
    """Convert an AnyValue to dicts, lists, text and numbers."""
    if value is None:
        return None
    for scalar in (value.string_value, value.int_value, value.bool_value, value.double_value):
        if scalar is not None:
            return scalar
    if value.kvlist_value:
        return {each.key: _plain(each.value) for each in value.kvlist_value.values or ()}
    if value.array_value:
        return [_plain(each) for each in value.array_value.values or ()]
    return None if value.bytes_value is None else value.bytes_value.decode(errors="replace")
