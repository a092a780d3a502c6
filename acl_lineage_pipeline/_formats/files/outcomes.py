"""What one element of a file (a line, an object, a row) turns into."""

from collections.abc import Iterator, Mapping

from ...errors import InvalidFact, NotAFact
from ...facts import Fact
from ...records import Ignored, Invalid, decode
from ...settings import Limits
from ..reading import NoLineage

Outcome = Fact | Invalid | Ignored
Elements = Iterator[list[Outcome] | None]
"""The outcomes of each element in turn, and `None` whenever a followed file has no more yet."""


def is_remark(line: bytes) -> bool:
    """A comment, or the fence round a pasted block. A fact that is commented out is not one."""
    return line.startswith((b"#", b"//", b"```")) and b"{" not in line


def refusal(error: InvalidFact, place: str) -> Invalid | Ignored:
    if isinstance(error, NoLineage):
        return Ignored(place)
    return (Ignored if isinstance(error, NotAFact) else Invalid)(place, str(error))


def too_large(place: str, limits: Limits, key: str = "max_fact_size") -> Invalid:
    return Invalid(place, f"larger than {key} ({getattr(limits, key)} bytes)")


def from_row(row: Mapping[str, object], place: str, limits: Limits) -> Outcome:
    """A table has no ordinary log lines: each of its rows claims to be a fact."""
    try:
        return decode(row, limits, events=None)
    except NoLineage:
        return Ignored(place)
    except InvalidFact as error:
        return Invalid(place, str(error))


def from_otlp(request: bytes, place: str, limits: Limits) -> list[Outcome]:
    from ... import otlp  # it brings in protobuf, which no other form needs

    try:
        decoded = otlp.decode_request(request, "json", limits)
    except otlp.DecodeError as error:
        return [Invalid(place, f"bad OTLP JSON: {error}")]
    invalid = [Invalid(f"{place}, {each.place}", each.reason) for each in decoded.invalid]
    return [*decoded.facts, *invalid, *[Ignored()] * decoded.ignored]
