"""Decodes and encodes whole OTLP logs requests."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import attrs

from ...errors import InvalidFact
from ...facts import Fact
from ...settings import Limits
from ..reading import TooLargeError
from ..records import Invalid, decode_record
from . import read_json, read_protobuf, write
from .log_record import MAX_RECORDS, LogRecord

Encoding = Literal["proto", "json"]
CONTENT_TYPES: Mapping[Encoding, str] = {
    "proto": "application/x-protobuf",
    "json": "application/json",
}

_DEFAULT_LIMITS = Limits()
_MAX_EXPLAINED = 1000
_UNEXPLAINED = Invalid("a later record", f"more than {_MAX_EXPLAINED} in one request are invalid")


@attrs.frozen
class Decoded:
    """The facts in a request, and its other records. A place reads `record 3`, counted from 1."""

    facts: list[Fact]
    ignored: int
    invalid: list[Invalid]


def decode_request(
    request: bytes | Mapping[str, Any], encoding: Encoding, limits: Limits = _DEFAULT_LIMITS
) -> Decoded:
    """Read an uncompressed ExportLogsServiceRequest; JSON may come already parsed.

    A wrong record costs no other. Raises `DecodeError` if the records cannot be told apart.
    """
    if isinstance(request, bytes) and len(request) > limits.max_request_size:
        raise TooLargeError(f"larger than max_request_size ({limits.max_request_size} bytes)")
    if encoding == "proto" and isinstance(request, bytes):
        records = read_protobuf.log_records(request)
    else:
        records = read_json.log_records(request)
    facts: list[Fact] = []
    invalid: list[Invalid] = []
    number = 0
    for number, record in enumerate(records, 1):
        if number > MAX_RECORDS:
            raise TooLargeError(f"more than {MAX_RECORDS} log records")
        try:
            if fact := _fact(record, limits):
                facts.append(fact)
        except InvalidFact as error:
            explained = len(invalid) < _MAX_EXPLAINED
            invalid.append(Invalid(f"record {number}", str(error)) if explained else _UNEXPLAINED)
    return Decoded(facts, number - len(facts) - len(invalid), invalid)


def encode_request(facts: Iterable[Fact], encoding: Encoding) -> bytes:
    """Encode a request with a log record for each fact, whose body is its payload as JSON text."""
    return write.to_protobuf(facts) if encoding == "proto" else write.to_json(facts)


def _fact(record: LogRecord, limits: Limits) -> Fact | None:
    event_name, body, time_ns, seq, node, problem = record
    if problem:
        raise InvalidFact(problem)
    return decode_record(event_name, body, limits, time_ns=time_ns, seq=seq, node=node)
