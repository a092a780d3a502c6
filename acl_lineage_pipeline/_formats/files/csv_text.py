"""Rows as CSV, with any usual delimiter.

The `csv` module is not used: its cap on a cell is set for the whole process, and after a row
with a stray quote it does not find the next one.
"""

import codecs
import re

import attrs

from ...records import Ignored, Invalid
from ...settings import Limits
from .outcomes import Elements, Outcome, from_row, is_remark, too_large
from .window import NEWLINE, Waiting, Window

_COLUMNS = ("ts", "seq", "node", "payload")
_DELIMITERS = (b",", b";", b"\t", b"|")
_MAX_TITLE_LINES = 20
_MAX_HEADER_BYTES = 16 * 1024
_AS_FLOAT = re.compile(r"[0-9]++(?=[.eE])(?:\.[0-9]*+)?(?:[eE][-+]?[0-9]++)?")
_VISIBLE = re.compile(rb"[^\s\xef\xbb\xbf]")


@attrs.frozen
class Header:
    delimiter: bytes
    names: tuple[str, ...]


def find_header(window: Window) -> Waiting[Header | None]:
    """Move past the header, and any title above it. With no header, do not move at all."""
    end = 0
    for titles in range(_MAX_TITLE_LINES):
        begin = yield from window.distance_to(_VISIBLE, _MAX_HEADER_BYTES, end)
        if window.text(begin, begin + 1) in b"{[":
            break
        begin = max(end, window.text(0, begin).rfind(b"\n") + 1)  # the first name may be empty
        end = yield from window.distance_to(NEWLINE, _MAX_HEADER_BYTES, begin)
        if end > _MAX_HEADER_BYTES:
            break
        header = _as_header(window.text(begin, end))
        # Further down, the one word is more likely a line of an ordinary log.
        if header and (not titles or len(set(header.names) & set(_COLUMNS)) > 1):
            window.advance(end)
            return header
    return None


def _as_header(line: bytes) -> Header | None:
    if len(line) > _MAX_HEADER_BYTES or b"{" in line:
        return None
    for delimiter in _DELIMITERS:
        cells = line.removeprefix(codecs.BOM_UTF8).lower().split(delimiter)
        names = tuple(cell.decode(errors="replace").strip().strip("\"'").strip() for cell in cells)
        if "payload" in names:
            return Header(delimiter, names)
    return None


class CsvText:
    def __init__(self, window: Window, name: str, limits: Limits, header: Header) -> None:
        self._window = window
        self._name = name
        self._limits = limits
        self._max_row = 2 * limits.max_fact_size + _MAX_HEADER_BYTES  # quotes are doubled
        self._use(header)

    def _use(self, header: Header) -> None:
        self._header = header
        delimiter = re.escape(header.delimiter)
        quoted = rb'"((?:[^"]++|"")*+)"'
        cell = rb"(?: *+%b *+(?=%b|\Z)|([^%b]*+))" % (quoted, delimiter, delimiter)
        self._cell = re.compile(cell)
        self._row_start = re.compile(
            rb'(?:%b%b){%d} *+(?:"\{|\{"event_type")'
            % (cell, delimiter, header.names.index("payload"))
        )

    def elements(self) -> Elements:
        window = self._window
        while window.size or (yield from window.read_more()):
            if window.text(0, 1) == b"\n":
                window.advance(1)
                continue
            place = f"{self._name}:{window.line}"
            length = yield from self._measure()
            if length > self._max_row:
                window.advance(length)
                yield [too_large(place, self._limits)]
                yield from window.drop_until(NEWLINE)
                continue
            text = window.text(0, length).rstrip(b"\r\x1a")
            window.advance(length)
            if text.strip(b' \t"' + self._header.delimiter):
                yield self._decode(text, place)

    def _measure(self) -> Waiting[int]:
        """A row goes on past a line break inside quotes, unless another row starts there."""
        window, limit = self._window, self._max_row
        length = yield from window.distance_to(NEWLINE, limit, 0, self._lacks_only_its_newline)
        quotes = window.text(0, length).count(b'"')
        while quotes % 2 and length < min(window.size, limit):
            end = yield from window.distance_to(
                NEWLINE, limit, length + 1, self._lacks_only_its_newline
            )
            line = window.text(length + 1, end)
            if self._row_start.match(line):
                break
            quotes += line.count(b'"')
            length = end
        return length

    def _lacks_only_its_newline(self) -> bool:
        """An editor may leave a file so, and then a follower would wait for ever."""
        text = self._window.text(0, self._window.size)
        if not text.endswith(b'}"') or text.count(b'"') % 2:
            return False
        return len(self._cells(text)) == len(self._header.names)

    def _cells(self, text: bytes) -> list[str]:
        """At most one more than the header has: whatever is left, less empty cells."""
        cells = []
        position = 0
        for _ in self._header.names:
            if position > len(text) or not (cell := self._cell.match(text, position)):
                break
            cells.append(cell[2] if cell[1] is None else cell[1].replace(b'""', b'"'))
            position = cell.end() + 1
        if rest := text[position:].strip(b' "' + self._header.delimiter):
            cells.append(rest)
        return [cell.decode(errors="replace").strip() for cell in cells]

    def _decode(self, text: bytes, place: str) -> list[Outcome]:
        if header := _as_header(text):  # files that were joined repeat it
            self._use(header)
            return []
        if is_remark(text):
            return [Ignored()]
        names, cells = self._header.names, self._cells(text)
        if repeated := [name for name in _COLUMNS if names.count(name) > 1]:
            return [Invalid(place, f"the header has more than one `{repeated[0]}` column")]
        if not names.index("payload") < len(cells) <= len(names):
            cause = "more" if len(cells) > len(names) else "fewer"
            if text.count(b'"') % 2:
                return [Invalid(place, "the row has a quote that is never closed")]
            return [Invalid(place, f"the row has {cause} cells than the header's {len(names)}")]
        named = {name: cell for name, cell in zip(names, cells, strict=False) if name in _COLUMNS}
        row: dict[str, object] = {**named}
        if _AS_FLOAT.fullmatch(named.get("seq", "")):  # as pandas and spreadsheets write it
            row["seq"] = float(named["seq"])
        return [from_row(row, place, self._limits)]
