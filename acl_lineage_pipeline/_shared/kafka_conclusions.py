"""What a first tier concluded about a fact, as a header of the fact's Kafka message.

A header, because readers that do not know it pass it by, and the message stays plain OTLP or
OpenLineage.
"""

from collections.abc import Iterable

import msgspec

from ..errors import InvalidFact
from ..facts import _Conclusion
from ..records import decode, encode_row
from ..settings import Limits

Header = tuple[str, bytes]

_NAME = "acl-lineage-conclusion-1"  # another format gets another number


class _Wire(msgspec.Struct, omit_defaults=True):
    verdict: str
    inherited: tuple[msgspec.Raw, ...] = ()


_read = msgspec.json.Decoder(_Wire).decode


def to_header(conclusion: _Conclusion) -> Header:
    rows = tuple(msgspec.Raw(encode_row(fact)) for fact in conclusion.inherited)
    return _NAME, msgspec.json.encode(_Wire(conclusion.verdict, rows))


def from_headers(headers: Iterable[tuple[str, bytes | None]], limits: Limits) -> _Conclusion | None:
    """The conclusion among a message's headers, if there is one. Raises `InvalidFact`."""
    value = next((value for name, value in headers if name == _NAME), None)
    if not value:
        return None
    if len(value) > limits.max_request_size:
        raise InvalidFact(f"larger than max_request_size ({limits.max_request_size} bytes)")
    try:
        wire = _read(value)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise InvalidFact(str(error)) from None
    inherited = (decode(bytes(row), limits, events=None) for row in wire.inherited)
    return _Conclusion(wire.verdict, tuple(inherited))
