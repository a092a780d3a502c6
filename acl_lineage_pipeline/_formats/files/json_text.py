"""Reads JSON objects in any layout: one a line, pretty-printed, run together, or in an array.

Objects are taken one at a time, and the brackets and commas between them are passed over. So memory
is flat, reading can resume between any two, and a broken one costs no other.
"""

import re
from functools import cache

from ...errors import InvalidFact
from ...settings import Limits
from ..json_values import BrokenJsonError, value_length
from ..reading import EventSettings, is_utf8
from ..records import Ignored, Invalid, decode
from .outcomes import Elements, Outcome, from_otlp, is_remark, refusal, too_large, unless_garbled
from .window import LOOKAROUND, Waiting, Window

# NUL fills a log that was truncated under its writer; a byte order mark recurs in joined files.
_GAP = re.compile(rb"(?:[\s,\]\0\x1a]++|\xef\xbb\xbf|\[(?=[ \t]*+(?:[{\]\r\n]|\Z)))*+")
_PART_OF_A_MARK = (b"\xef", b"\xef\xbb")
_OTLP = re.compile(rb'\{\s*+"resource_?(?:(?P<logs>[lL]ogs)|[sS]pans|[mM]etrics)"')
_ROW_START = rb'\{\s{0,128}+"(?:ts|seq|node|resourceLogs|eventTime|eventType)"\s{0,8}+:'
_END_OF_LINE_OR_ROW = re.compile(rb"\n|(?=%b)" % _ROW_START)
_END_OF_OTHER_TEXT = re.compile(rb'\n|, ?(?:%b|\{"event_type":)' % _ROW_START)


@cache
def _next_element(indent: int) -> re.Pattern[bytes]:
    """Match where reading can go on after a broken object whose line has this indent."""
    line = rb'\n[ \t]{0,%d}(?:(?=[^\s}\]"])|\},? ?(?=\{))' % indent
    return re.compile(b"%b|(?=%b)" % (line, _ROW_START))


class JsonText:
    """Reads the elements of JSON text from a window. `name` is the file's, for messages."""

    def __init__(self, window: Window, name: str, limits: Limits, events: EventSettings) -> None:
        self._events = events
        self._window = window
        self._name = name
        self._limits = limits
        self._line = self._on_this_line = 0
        self._in_array = False

    def elements(self) -> Elements:
        window = self._window
        while (yield from self._pass_gap()):
            yield from self._whole_lines()
            if window.data.startswith(b"\n", window.start):
                continue
            self._on_this_line = self._on_this_line + 1 if self._line == window.line else 1
            self._line = window.line
            is_object = window.data.startswith(b"{", window.start)
            yield from self._object() if is_object else self._other_text()
        if self._in_array and not window.failure:
            yield [Invalid(f"{self._name}:{window.line}", "the file ends inside an array")]

    def _whole_lines(self) -> Elements:
        """Read the fast way for as long as each line is one good fact, up to its line feed."""
        window, data = self._window, self._window.data
        begin, line = window.start, window.line
        while line != self._line and (end := data.find(b"\n", begin)) >= 0:
            text = bytes(data[begin:end]).strip(b",\r \t")
            if not (text.endswith(b"}") and is_utf8(text)) or text.startswith(b'{"resource'):
                break
            try:
                fact = decode(text, self._limits, events=self._events)
            except InvalidFact:
                break
            window.start, window.line = end, line
            yield [fact]
            begin, line = end + 1, line + 1

    def _pass_gap(self) -> Waiting[bool]:
        """Move to the next element. Return whether there is one."""
        window = self._window
        while gap := _GAP.match(window.data, window.start):
            between = gap[0]
            window.advance(len(between))
            if b"[" in between or b"]" in between:
                self._in_array = between.rfind(b"[") > between.rfind(b"]")
            if window.size and window.text(0, 3) not in _PART_OF_A_MARK:
                break
            if not (yield from window.read_more()):
                break
        return window.size > 0

    def _object(self) -> Elements:
        window, place = self._window, self._place()
        length = yield from self._object_length()
        setting = self._size_setting()
        limit = getattr(self._limits, setting)
        next_element = None
        if length is None:
            # It is decoded all the same: that names the cause, and can mend a tab in a string.
            next_element = _next_element(min(window.indent(), LOOKAROUND // 2))
            is_pretty = window.text(1, 2) in (b"\r", b"\n")
            end = next_element if is_pretty else _END_OF_LINE_OR_ROW
            length = yield from window.distance_to(end, limit, 1)
        if length > limit:
            outcomes: list[Outcome] = [too_large(place, self._limits, setting)]
        else:
            outcomes = self._decode(window.text(0, length).rstrip(b" \t\r\n,]"), place)
        window.advance(length)
        yield outcomes
        if next_element:
            yield from self._pass_broken(next_element)

    def _object_length(self) -> Waiting[int | None]:
        """Return the length of the object ahead, or `None` if it is broken or far too long."""
        window = self._window
        try:
            while (length := value_length(window.data, window.start)) is None:
                too_long = window.size > getattr(self._limits, self._size_setting())
                if too_long or not (yield from window.read_more()):
                    break
        except BrokenJsonError:
            return None
        return length

    def _pass_broken(self, next_element: re.Pattern[bytes]) -> Waiting[None]:
        self._in_array = False  # its end may be passed unseen
        self._window.advance((yield from self._window.drop_until(next_element)))

    def _other_text(self) -> Elements:
        window, place, limit = self._window, self._place(), self._limits.max_fact_size
        indent = min(window.indent(), LOOKAROUND // 2)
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
            if text.startswith(b'"') and indent:  # the rest of an object that lost its `{`
                yield from self._pass_broken(_next_element(indent - 1))

    def _decode(self, text: bytes, place: str) -> list[Outcome]:
        outcomes: list[Outcome]
        if signal := _OTLP.match(text):
            outcomes = from_otlp(text, place, self._limits) if signal["logs"] else [Ignored()]
        else:
            try:
                outcomes = [decode(text, self._limits, events=self._events)]
            except InvalidFact as error:
                return [refusal(error, place)]
        return outcomes if is_utf8(text) else [unless_garbled(x, text, place) for x in outcomes]

    def _size_setting(self) -> str:
        is_otlp = _OTLP.match(self._window.data, self._window.start)
        return "max_request_size" if is_otlp else "max_fact_size"

    def _place(self) -> str:
        place = f"{self._name}:{self._window.line}"
        return f"{place}, element {self._on_this_line}" if self._on_this_line > 1 else place
