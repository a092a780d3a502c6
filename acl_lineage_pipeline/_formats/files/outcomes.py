"""Turns one element of a file (a line, an object or a row) into facts and refusals."""

from collections.abc import Iterator, Mapping

from ...errors import InvalidFact, NotAFact
from ...facts import Fact
from ...settings import Limits
from ..otlp.requests import decode_request
from ..reading import NOT_UTF8, DecodeError, NoLineage, garbles_a_name
from ..records import Ignored, Invalid, decode

ROW_COLUMNS = ("ts", "seq", "node", "payload")

Outcome = Fact | Invalid | Ignored
Elements = Iterator[list[Outcome] | None]
"""The outcomes of each element in turn, and `None` whenever a followed file has no more yet."""


def is_remark(line: bytes) -> bool:
    """Test for a comment, or the fence round a pasted block, but not for a fact commented out."""
    return line.startswith((b"#", b"//", b"```")) and b"{" not in line


def unless_garbled(outcome: Outcome, text: bytes, place: str) -> Outcome:
    """Refuse a fact that has a wrong name because `text` is not UTF-8."""
    is_garbled = isinstance(outcome, Fact) and garbles_a_name(text, outcome)
    return Invalid(place, NOT_UTF8) if is_garbled else outcome


def refusal(error: InvalidFact, place: str) -> Invalid | Ignored:
    """Report a decoder's error: as `Ignored` if the text did not claim to be a fact."""
    if isinstance(error, NoLineage):
        return Ignored(place)
    return (Ignored if isinstance(error, NotAFact) else Invalid)(place, str(error))


def too_large(place: str, limits: Limits, key: str = "max_fact_size") -> Invalid:
    return Invalid(place, f"larger than {key} ({getattr(limits, key)} bytes)")


def from_row(row: Mapping[str, object], place: str, limits: Limits) -> Outcome:
    """Decode a row of a table. A table has no ordinary log lines, so a bad row is `Invalid`."""
    try:
        return decode(row, limits, events=None)
    except NoLineage:
        return Ignored(place)
    except InvalidFact as error:
        return Invalid(place, str(error))


def from_otlp(request: bytes, place: str, limits: Limits) -> list[Outcome]:
    try:
        decoded = decode_request(request, "json", limits)
    except DecodeError as error:
        return [Invalid(place, f"bad OTLP JSON: {error}")]
    invalid = [Invalid(f"{place}, {each.place}", each.reason) for each in decoded.invalid]
    return [*decoded.facts, *invalid, *[Ignored()] * decoded.ignored]
