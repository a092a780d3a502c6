"""Reads the log records of an OTLP logs request in protobuf."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from ..reading import DecodeError, TooLargeError
from .log_record import MAX_RECORDS, WANTED_ATTRIBUTES, LogRecord, log_record, node_of_resource

_PARSED_ONE_BY_ONE = ("resource_logs", "scope_logs", "log_records")
_WANTED = {name.encode(): name for name in WANTED_ATTRIBUTES}
# An empty value takes 2 bytes on the wire and 50 in memory. Each value in a list starts with one
# of these bytes, so counting them bounds the memory before it is spent.
_LIST_TAGS = (b"\x0a", b"\x12", b"\x32")
_MAX_LIST_TAGS = 4_000_000


def log_records(data: bytes) -> Iterator[LogRecord]:
    """Yield each record, wrong ones too. Raises `DecodeError` if they cannot be told apart."""
    allowed = max(_MAX_LIST_TAGS, len(data) // 5)
    if len(data) > allowed and sum(map(data.count, _LIST_TAGS)) > allowed:
        raise TooLargeError(f"more than {allowed} protobuf values")
    for resource in _limited(_parse("LogsData", data).resource_logs):
        resource_logs = _parse("ResourceLogs", resource)
        node = node_of_resource(_attributes(resource_logs.resource))
        for scope in _limited(resource_logs.scope_logs):
            for each in _parse("ScopeLogs", scope).log_records:
                try:
                    record = _parse("LogRecord", each)
                except DecodeError as error:
                    yield LogRecord(problem=str(error))
                    continue
                name, body = record.event_name.decode(errors="replace"), _plain(record.body)
                time_ns = record.time_unix_nano or record.observed_time_unix_nano
                yield log_record(name, body, time_ns, _attributes(record), node)


def _limited(groups: Any) -> Any:
    if len(groups) > MAX_RECORDS:
        raise TooLargeError(f"more than {MAX_RECORDS} resources or scopes")
    return groups


def _parse(message: str, data: bytes) -> Any:
    kind, error = _message_class(message)
    try:
        return kind.FromString(data)
    except error:
        raise DecodeError(
            f"not valid OTLP protobuf: a {message} is damaged, cut off or over 32 maps deep"
        ) from None


@cache
def _message_class(name: str) -> tuple[Any, type[Exception]]:
    """Return the class of one of OTLP's messages, and the error that parsing it may raise.

    In these classes text is bytes, and so are the records of a request. With the stock ones, one
    string that is not UTF-8, or one damaged record, would cost the whole request.
    """
    from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory
    from opentelemetry.proto.common.v1 import common_pb2
    from opentelemetry.proto.logs.v1 import logs_pb2
    from opentelemetry.proto.resource.v1 import resource_pb2

    pool = descriptor_pool.DescriptorPool()
    for module in (common_pb2, resource_pb2, logs_pb2):
        schema = descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        for field in (field for kind in schema.message_type for field in kind.field):
            if field.type == field.TYPE_STRING or field.name in _PARSED_ONE_BY_ONE:
                field.type = field.TYPE_BYTES
                field.ClearField("type_name")
        pool.Add(schema)
    found = pool.FindMessageTypeByName(f"{logs_pb2.DESCRIPTOR.package}.{name}")
    return message_factory.GetMessageClass(found), message.DecodeError


def _attributes(owner: Any) -> dict[str, Any]:
    return {_WANTED[a.key]: _plain(a.value) for a in owner.attributes if a.key in _WANTED}


def _plain(value: Any) -> Any:
    """Convert an AnyValue to dicts, lists, text and numbers."""
    match kind := value.WhichOneof("value"):
        case "string_value" | "bytes_value":
            return getattr(value, kind).decode(errors="replace")
        case "kvlist_value":
            entries = value.kvlist_value.values
            return {each.key.decode(errors="replace"): _plain(each.value) for each in entries}
        case "array_value":
            return [_plain(each) for each in value.array_value.values]
    return kind and getattr(value, kind)
