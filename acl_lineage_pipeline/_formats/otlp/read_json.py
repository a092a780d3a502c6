"""Log records out of OTLP JSON, as leniently as the Collector reads it."""

import base64
import json
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from .model import (
    EVENT_NAME_ATTRIBUTE,
    INSTANCE_ATTRIBUTE,
    MAX_DEPTH,
    MAX_VALUES,
    NODE_ATTRIBUTE,
    OPENLINEAGE_ADVICE,
    SEQ_ATTRIBUTE,
    DecodeError,
    LogRecord,
    TooLargeError,
    node_of_resource,
)

_WANTED = (EVENT_NAME_ATTRIBUTE, SEQ_ATTRIBUTE, NODE_ATTRIBUTE, INSTANCE_ATTRIBUTE)
_MIN_BYTES_PER_VALUE = 8


def log_records(source: bytes | Mapping[str, Any]) -> Iterator[LogRecord]:
    request = _parse(source) if isinstance(source, bytes) else source
    if isinstance(request, list):
        _refuse_openlineage(request[0] if request else None)
    if not isinstance(request, Mapping):
        raise DecodeError("not OTLP JSON: expected an object with `resourceLogs`")
    resources = _objects(request, "resourceLogs", "resource_logs")
    if not resources:
        _refuse_other_content(request)
    for resource in resources:
        node = node_of_resource(_attributes(_object(resource.get("resource"), "resource")))
        for scope in _objects(resource, "scopeLogs", "scope_logs"):
            for record in _list(scope, "logRecords", "log_records"):
                try:
                    yield _log_record(_object(record, "a log record"), node)
                except DecodeError as error:
                    yield LogRecord(problem=str(error))


def _refuse_other_content(request: Mapping[str, Any]) -> None:
    """OTLP ignores unknown members, but to accept a request of nothing else would lose it."""
    _refuse_openlineage(request)
    if request.keys() & {"payload", "event_type"}:
        raise DecodeError("not OTLP JSON: a fact goes in the body of a log record")
    if request and not request.keys() & {"resourceLogs", "resource_logs"}:
        raise DecodeError("not OTLP JSON: expected an object with `resourceLogs`")


def _refuse_openlineage(value: object) -> None:
    if isinstance(value, Mapping) and value.keys() & {"eventTime", "eventType", "schemaURL"}:
        raise DecodeError(f"this is an OpenLineage event, not OTLP: {OPENLINEAGE_ADVICE}")


def _parse(data: bytes) -> Any:
    allowed = max(MAX_VALUES, len(data) // _MIN_BYTES_PER_VALUE)
    if len(data) > allowed and sum(map(data.count, (b"{", b"[", b","))) > allowed:
        raise TooLargeError(f"more than {allowed} JSON values")
    try:
        try:
            return msgspec.json.decode(data)
        except ValueError:
            # A BOM, bytes that are not UTF-8 and lone surrogates need not cost the request.
            return json.loads(data.decode("utf-8-sig", "replace").strip() or "{}", strict=False)
    except json.JSONDecodeError as error:
        raise DecodeError(f"bad JSON at character {error.pos + 1}: {error.msg}") from None
    except (ValueError, RecursionError):
        raise DecodeError("bad JSON: it is nested too deep, or a number is too long") from None


def _log_record(record: Mapping[str, Any], node: Any) -> LogRecord:
    attributes = _attributes(record)
    time = record.get("timeUnixNano") or record.get("time_unix_nano")
    observed = record.get("observedTimeUnixNano") or record.get("observed_time_unix_nano")
    return LogRecord(
        record.get("eventName") or record.get("event_name") or attributes.get(EVENT_NAME_ATTRIBUTE),
        _any_value(record.get("body"), 0),
        _integer(time, "timeUnixNano") or _integer(observed, "observedTimeUnixNano") or None,
        attributes.get(SEQ_ATTRIBUTE),
        attributes.get(NODE_ATTRIBUTE) or node,
    )


def _attributes(owner: Mapping[str, Any]) -> dict[str, Any]:
    return {
        attribute["key"]: _any_value(attribute.get("value"), 0)
        for attribute in _objects(owner, "attributes")
        if attribute.get("key") in _WANTED
    }


def _any_value(value: Any, depth: int) -> Any:
    for kind, content in _object(value, "a value").items():
        match kind:
            case _ if content is None or depth >= MAX_DEPTH:
                continue
            case "stringValue" | "string_value" | "boolValue" | "bool_value":
                return content
            case "intValue" | "int_value":
                return _integer(content, kind)
            case "kvlistValue" | "kvlist_value":
                entries = _objects(_object(content, kind), "values")
                return {_key(entry): _any_value(entry.get("value"), depth + 1) for entry in entries}
            case "arrayValue" | "array_value":
                elements = _list(_object(content, kind), "values")
                return [_any_value(element, depth + 1) for element in elements]
            case "doubleValue" | "double_value":
                return _double(content)
            case "bytesValue" | "bytes_value":
                return _text_of_bytes(content)
    if value and depth == 0 and value.keys() & {"payload", "event_type"}:
        raise DecodeError("the body is bare JSON: wrap it as a `stringValue` or a `kvlistValue`")
    return None


def _key(entry: Mapping[str, Any]) -> str:
    key = entry.get("key") or ""
    if not isinstance(key, str):
        raise DecodeError("not OTLP JSON: a `key` is not a string")
    return key


def _integer(value: Any, name: str) -> int:
    try:
        return int(value or 0)
    except (TypeError, ValueError, OverflowError):
        raise DecodeError(f"not OTLP JSON: `{name}` is not a whole number") from None


def _double(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        raise DecodeError("not OTLP JSON: `doubleValue` is not a number") from None


def _text_of_bytes(value: Any) -> str:
    try:
        return base64.urlsafe_b64decode(value + "==").decode(errors="replace")
    except (TypeError, ValueError):
        raise DecodeError("not OTLP JSON: `bytesValue` is not base64") from None


def _object(value: Any, name: str) -> Mapping[str, Any]:
    if isinstance(value, dict):
        return value
    if value is None:
        return {}
    raise DecodeError(f"not OTLP JSON: {name} is not an object")


def _list(owner: Mapping[str, Any], name: str, snake_case: str = "") -> list[Any]:
    value = owner.get(name, owner.get(snake_case))
    if isinstance(value, list):
        return value
    if value is None:
        return []
    raise DecodeError(f"not OTLP JSON: `{name}` is not an array")


def _objects(owner: Mapping[str, Any], name: str, snake_case: str = "") -> list[Mapping[str, Any]]:
    return [_object(item, f"an item of `{name}`") for item in _list(owner, name, snake_case)]
