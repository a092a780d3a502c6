"""Log records out of an ExportLogsServiceRequest, one at a time.

protobuf's own parser is not used: it refuses a whole request over one string that is not UTF-8 or
one body 33 maps deep, and it can spend 70 times a request's size before anything can be checked.
"""

import struct
from collections.abc import Iterator
from typing import Any

from .model import (
    EVENT_NAME_ATTRIBUTE,
    INSTANCE_ATTRIBUTE,
    MAX_DEPTH,
    MAX_VALUES,
    NODE_ATTRIBUTE,
    SEQ_ATTRIBUTE,
    DecodeError,
    LogRecord,
    node_of_resource,
)

_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5

# Tags, from opentelemetry/proto/logs/v1/logs.proto and common/v1/common.proto.
_RESOURCE_LOGS = _RESOURCE = _RESOURCE_ATTRIBUTE = 1 << 3 | _SIZED
_SCOPE_LOGS = _LOG_RECORD = 2 << 3 | _SIZED
_TIME = 1 << 3 | _FIXED64
_BODY = 5 << 3 | _SIZED
_ATTRIBUTE = 6 << 3 | _SIZED
_OBSERVED_TIME = 11 << 3 | _FIXED64
_EVENT_NAME = 12 << 3 | _SIZED
_KEY = _ELEMENT = _STRING = 1 << 3 | _SIZED
_VALUE = 2 << 3 | _SIZED
_BOOL = 2 << 3 | _VARINT
_INT = 3 << 3 | _VARINT
_DOUBLE = 4 << 3 | _FIXED64
_ARRAY = 5 << 3 | _SIZED
_MAP = 6 << 3 | _SIZED
_BYTES = 7 << 3 | _SIZED

_WANTED = {
    name.encode(): name
    for name in (EVENT_NAME_ATTRIBUTE, SEQ_ATTRIBUTE, NODE_ATTRIBUTE, INSTANCE_ATTRIBUTE)
}


def log_records(data: bytes) -> Iterator[LogRecord]:
    for start, end in _repeated(data, _RESOURCE_LOGS, 0, len(data)):
        node = _node(data, start, end)
        for scope in _repeated(data, _SCOPE_LOGS, start, end):
            for record in _repeated(data, _LOG_RECORD, *scope):
                try:
                    yield _log_record(data, *record, node)
                except DecodeError as error:
                    yield LogRecord(problem=str(error))


def _node(data: bytes, start: int, end: int) -> Any:
    attributes: dict[str, Any] = {}
    for resource in _repeated(data, _RESOURCE, start, end):
        for attribute in _repeated(data, _RESOURCE_ATTRIBUTE, *resource):
            _Values(data).keep_if_wanted(*attribute, attributes)
    return node_of_resource(attributes)


def _log_record(data: bytes, position: int, end: int, node: Any) -> LogRecord:
    values = _Values(data)
    attributes: dict[str, Any] = {}
    event_name = body = None
    time = observed_time = 0
    while position < end:
        tag, start, position = _field(data, position, end)
        if tag == _ATTRIBUTE:
            values.keep_if_wanted(start, position, attributes)
        elif tag == _BODY:
            body = values.any_value(start, position, 0)
        elif tag == _TIME:
            time = int.from_bytes(data[start:position], "little")
        elif tag == _OBSERVED_TIME:
            observed_time = int.from_bytes(data[start:position], "little")
        elif tag == _EVENT_NAME:
            event_name = data[start:position].decode(errors="replace")
    return LogRecord(
        event_name or attributes.get(EVENT_NAME_ATTRIBUTE),
        body,
        time or observed_time or None,
        attributes.get(SEQ_ATTRIBUTE),
        attributes.get(NODE_ATTRIBUTE) or node,
    )


class _Values:
    """Reads one record's AnyValues, and no more than MAX_VALUES of them."""

    __slots__ = ("_data", "_left")

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._left = MAX_VALUES

    def keep_if_wanted(self, start: int, end: int, attributes: dict[str, Any]) -> None:
        key, start, end = self._key_value(start, end)
        if key in _WANTED:
            attributes[_WANTED[key]] = self.any_value(start, end, 0)

    def _key_value(self, position: int, end: int) -> tuple[bytes, int, int]:
        key, value_start, value_end = b"", 0, 0
        while position < end:
            tag, start, position = _field(self._data, position, end)
            if tag == _KEY:
                key = self._data[start:position]
            elif tag == _VALUE:
                value_start, value_end = start, position
        return key, value_start, value_end

    def any_value(self, position: int, end: int, depth: int) -> Any:
        self._left -= 1
        if self._left < 0:
            raise DecodeError(f"more than {MAX_VALUES} values in one record")
        data = self._data
        value: Any = None
        while position < end:
            tag, start, position = _field(data, position, end)
            if tag in (_STRING, _BYTES):
                value = data[start:position].decode(errors="replace")
            elif tag == _INT:
                number = _varint(data, start, position)[0] & (1 << 64) - 1
                value = number - (1 << 64) if number >> 63 else number
            elif tag == _BOOL:
                value = _varint(data, start, position)[0] != 0
            elif tag == _DOUBLE:
                (value,) = struct.unpack_from("<d", data, start)
            elif tag == _MAP and depth < MAX_DEPTH:
                value = {}
                for entry in _repeated(data, _ELEMENT, start, position):
                    key, first, last = self._key_value(*entry)
                    value[key.decode(errors="replace")] = self.any_value(first, last, depth + 1)
            elif tag == _ARRAY and depth < MAX_DEPTH:
                elements = _repeated(data, _ELEMENT, start, position)
                value = [self.any_value(first, last, depth + 1) for first, last in elements]
        return value


def _repeated(data: bytes, wanted: int, position: int, end: int) -> Iterator[tuple[int, int]]:
    while position < end:
        tag, start, position = _field(data, position, end)
        if tag == wanted:
            yield start, position


def _field(data: bytes, position: int, end: int) -> tuple[int, int, int]:
    """The tag of the field at `position`, and where its content starts and stops."""
    tag, start = data[position], position + 1
    if tag > 0x7F:
        tag, start = _varint(data, position, end)
    kind = tag & 7
    if tag < 8 or start >= end:
        raise _malformed(position)
    if kind == _SIZED:
        size = data[start]
        if size > 0x7F:
            size, start = _varint(data, start, end)
        else:
            start += 1
        stop = start + size
    elif kind == _VARINT:
        stop = _varint(data, start, end)[1]
    elif kind == _FIXED64:
        stop = start + 8
    elif kind == _FIXED32:
        stop = start + 4
    else:
        raise _malformed(position)
    if stop > end:
        raise _malformed(position)
    return tag, start, stop


def _varint(data: bytes, start: int, end: int) -> tuple[int, int]:
    number = shift = 0
    position = start
    while position < end and shift < 70:
        byte = data[position]
        position += 1
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number, position
        shift += 7
    raise _malformed(start)


def _malformed(position: int) -> DecodeError:
    return DecodeError(f"not valid OTLP protobuf: a bad or cut-off field at byte {position}")
