"""JSON objects in any layout: one a line, pretty-printed, run together, or in an array.

Objects are framed one at a time and the brackets and commas between them are passed over, so
memory is flat, reading can resume between any two, and a broken one costs no other.
"""

import re
from collections.abc import Generator
from functools import cache

import msgspec

from ...errors import InvalidFact
from ...facts import Fact
from ...records import Ignored, Invalid, decode
from ...settings import Limits
from ..reading import EventSettings
from .outcomes import Elements, Outcome, from_otlp, is_remark, refusal, too_large
from .window import LOOKAROUND, Waiting, Window

# NUL fills a log that was truncated under its writer; a byte order mark recurs in joined files.
_GAP = re.compile(rb"(?:[\s,\]\0\x1a]++|\xef\xbb\xbf|\[(?=[ \t]*+(?:[{\]\r\n]|\Z)))*+")
_PART_OF_A_MARK = (b"\xef", b"\xef\xbb")
_OTLP = re.compile(rb'\{\s*+"resource_?(?:(?P<logs>[lL]ogs)|[sS]pans|[mM]etrics)"')
_FACT_START = (
    rb'\{\s{0,128}+"(?:(?P<row>ts|seq|node|resourceLogs|eventTime|eventType)'
    rb'|event_type|approximate)"\s{0,8}+:'
)
_LIKE_A_FACT = re.compile(_FACT_START)
_END_OF_OTHER_TEXT = re.compile(rb"\n|, ?" + _FACT_START)
_IN_STRING = re.compile(rb'(?:[^"\\\n]++|\\.)*+')
_TO_BRACKET = re.compile(rb'(?:[^"{}\[\]\\]++|"%b"(?![a-z]))*+' % _IN_STRING.pattern)
_MAX_INDENT = LOOKAROUND // 2
_check_syntax = msgspec.json.Decoder(msgspec.Raw).decode


@cache
def _way_back_in(indent: int) -> re.Pattern[bytes]:
    """A line that is no part of an object at this indent, or what looks like a fact's start."""
    line = rb'\n[ \t]{0,%d}(?:(?=[^\s}\]"])|\},? ?(?=\{))' % indent
    return re.compile(line + b"|" + _FACT_START)


class JsonText:
    def __init__(self, window: Window, name: str, limits: Limits, events: EventSettings) -> None:
        self._events = events
        self._window = window
        self._name = name
        self._limits = limits
        self._max_depth = 2 * limits.max_depth + 8  # a schema's level is a list and an object
        self._indent = 0
        self._on_this_line = 0
        self._in_array = False

    def elements(self) -> Elements:
        window = self._window
        while (yield from self._pass_gap()):
            if not self._on_this_line and (yield from self._whole_lines()):
                continue
            self._on_this_line += 1
            if window.data.startswith(b"{", window.start):
                yield from self._object()
            else:
                yield from self._other_text()
        if self._in_array and not window.failure:
            yield [Invalid(f"{self._name}:{window.line}", "the file ends inside an array")]

    def _whole_lines(self) -> Generator[list[Outcome], None, bool]:
        """The fast way, for as long as each line is one object. True if it read any."""
        window, data, limits = self._window, self._window.data, self._limits
        first = begin = window.start
        line = window.line
        while (end := data.find(b"\n", begin)) >= 0:
            text = bytes(data[begin:end]).strip(b",\r \t")
            if not (text.startswith(b"{") and text.endswith(b"}")):
                break
            outcomes: list[Outcome] | None = None
            if not text.startswith(b'{"resource'):
                try:
                    outcomes = [decode(text, limits, events=self._events)]
                except InvalidFact as error:
                    if not _OTLP.match(text) and _is_json(text):
                        outcomes = [refusal(error, f"{self._name}:{line}")]
            elif _is_json(text):
                outcomes = self._decode(text, f"{self._name}:{line}")
            if outcomes is None:
                break
            window.start, window.line = end, line
            yield outcomes
            begin, line = end + 1, line + 1
        return window.start != first

    def _pass_gap(self) -> Waiting[bool]:
        """Move to the next element. False if there is none."""
        window = self._window
        while True:
            gap = window.text(0, _end(_GAP, window.data, window.start) - window.start)
            window.advance(len(gap))
            if b"\n" in gap:
                self._on_this_line = 0
            if b"[" in gap or b"]" in gap:
                self._in_array = gap.rfind(b"[") > gap.rfind(b"]")
            if window.size and window.text(0, 3) not in _PART_OF_A_MARK:
                break
            if not (yield from window.read_more()):
                break
        if not self._on_this_line:
            self._indent = min(_indent_of(window.before(window.start)), _MAX_INDENT)
        return window.size > 0

    def _object(self) -> Elements:
        window, place = self._window, self._place()
        length, depth = yield from self._measure()
        closed = depth == 0
        limit = self._size_limit()
        if length > getattr(self._limits, limit):
            outcomes: list[Outcome] = [too_large(place, self._limits, limit)]
        else:
            text = window.text(0, length)
            if not closed and not text.startswith((b"{\n", b"{\r")):
                text = text.partition(b"\n")[0]  # the lines after it are other elements
            outcomes = self._decode(text, place)
            if closed and (any(isinstance(each, Fact) for each in outcomes) or _is_json(text)):
                window.advance(length)
                yield outcomes
                return
        # What was measured may hold the next object, unless it is nothing but nesting.
        window.advance(length if depth > self._max_depth else 1)
        yield outcomes
        yield from self._pass_broken(self._indent)

    def _measure(self) -> Waiting[tuple[int, int]]:
        """The length up to the object's end or to where it is plainly broken, and its depth."""
        window, data = self._window, self._window.data
        length = depth = 0
        in_string = False
        while True:
            at = _end(_IN_STRING if in_string else _TO_BRACKET, data, window.start + length)
            length, mark = at - window.start, data[at : at + 1]
            if not mark or (mark == b"\\" and at + 1 == len(data)):
                too_long = length > getattr(self._limits, self._size_limit())
                if too_long or not (yield from window.read_more()):
                    return length, depth
                continue
            length += 1
            if mark == b'"' and not (in_string and data[at + 1 : at + 2].islower()):
                in_string = not in_string
            elif in_string or mark == b"\\":
                return length, depth
            elif mark in b"{[":
                depth += 1
                if depth > 1 and mark == b"{" and self._starts_another(at):
                    return length - 1, depth - 1
                if depth > self._max_depth:
                    return length, depth
            elif not (depth := depth - 1):
                return length, depth

    def _starts_another(self, index: int) -> bool:
        before = self._window.before(index)
        previous = before.rstrip()[-1:]
        if previous not in b"[,:":
            return True
        start = _LIKE_A_FACT.match(self._window.data, index)
        if not start or (previous == b":" and not start["row"]):
            return False
        return before.rstrip(b" \t").endswith(b"\n") and _indent_of(before) <= self._indent

    def _pass_broken(self, indent: int) -> Waiting[None]:
        window = self._window
        self._in_array = False  # its end may be passed unseen
        while found := (yield from window.drop_until(_way_back_in(indent))):
            if found[0].startswith(b"\n"):
                window.advance(len(found[0]))
                self._on_this_line = 0
                return
            before = window.before(window.start)
            # After its key, a payload is part of the broken row, and would lack the row's time.
            if found["row"] or not before.rstrip().endswith((b":", b'"')):
                if before.rstrip(b" \t").endswith(b"\n"):
                    self._on_this_line = 0
                return
            window.advance(1)

    def _other_text(self) -> Elements:
        window, place, limit = self._window, self._place(), self._limits.max_fact_size
        length = yield from window.distance_to(_END_OF_OTHER_TEXT, limit)
        text = window.text(0, min(length, limit))
        window.advance(length)
        if length > limit:
            yield [too_large(place, self._limits)]
            yield from window.drop_until(_END_OF_OTHER_TEXT)
        elif is_remark(text):
            yield [Ignored()]
        elif b'"{""event_type""' in text:
            yield [Invalid(place, "a CSV row, but no header with a `payload` column precedes it")]
        else:
            yield self._decode(text, place)
            if text.startswith(b'"') and self._indent:  # the rest of an object that lost its `{`
                yield from self._pass_broken(self._indent - 1)

    def _decode(self, text: bytes, place: str) -> list[Outcome]:
        if signal := _OTLP.match(text):
            return from_otlp(text, place, self._limits) if signal["logs"] else [Ignored()]
        try:
            return [decode(text, self._limits, events=self._events)]
        except InvalidFact as error:
            return [refusal(error, place)]

    def _size_limit(self) -> str:
        is_otlp = _OTLP.match(self._window.data, self._window.start)
        return "max_request_size" if is_otlp else "max_fact_size"

    def _place(self) -> str:
        place = f"{self._name}:{self._window.line}"
        return f"{place}, element {self._on_this_line}" if self._on_this_line > 1 else place


def _end(pattern: re.Pattern[bytes], data: bytearray, index: int) -> int:
    match = pattern.match(data, index)
    return match.end() if match else index


def _indent_of(before: bytes) -> int:
    line = before.rpartition(b"\n")[2]
    return len(line) - len(line.lstrip(b" \t"))


def _is_json(text: bytes) -> bool:
    try:
        _check_syntax(text)
    except (ValueError, RecursionError):
        return False
    return True
