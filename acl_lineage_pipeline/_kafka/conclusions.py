"""What a first tier concluded about a fact, as a header of a Kafka message.

A header, because readers that do not know it pass it by, and the message stays plain OTLP. A
write that another dataset inherits must reach that dataset's partition, so it gets a message of
its own: the header, and an OTLP request with no records.
"""

from collections.abc import Iterable

import msgspec

from .._model import INHERITED
from ..errors import InvalidFact
from ..facts import Fact, _Conclusion
from ..records import decode, encode_row
from ..settings import Limits

Header = tuple[str, bytes]

_NAME = "acl-lineage-conclusion-1"  # another format gets another number
_NO_RUN = (
    "00000000-0000-0000-0000-000000000000"  # an inherited write is no run, but a row needs one
)


class _Wire(msgspec.Struct, omit_defaults=True):
    verdict: str
    inherited: tuple[msgspec.Raw, ...] = ()


_read = msgspec.json.Decoder(_Wire).decode


def to_header(verdict: str, inherited: Iterable[Fact] = ()) -> Header:
    """The header that states a verdict, and the writes that the message's dataset takes over."""
    rows = tuple(
        msgspec.Raw(encode_row(fact.replace(run_id=fact.run_id or _NO_RUN))) for fact in inherited
    )
    return _NAME, msgspec.json.encode(_Wire(verdict, rows))


def concluded(
    facts: list[Fact], headers: Iterable[tuple[str, bytes | None]], limits: Limits
) -> list[Fact]:
    """A message's facts with the conclusion in its headers, if any. Raises `InvalidFact`."""
    value = next((value for name, value in headers if name == _NAME), None)
    if not value or len(facts) > 1:
        return facts
    if len(value) > limits.max_request_size:
        raise InvalidFact(f"larger than max_request_size ({limits.max_request_size} bytes)")
    try:
        wire = _read(value)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise InvalidFact(str(error)) from None
    inherited = tuple(decode(bytes(row), limits, events=None) for row in wire.inherited)
    if wire.verdict == INHERITED:
        return [*facts, *(write.replace(_conclusion=_Conclusion(INHERITED)) for write in inherited)]
    return [fact.replace(_conclusion=_Conclusion(wire.verdict, inherited)) for fact in facts]
