"""Reads rows from CSV, with any usual delimiter."""

import csv
import re

import attrs

from ...settings import Limits
from ..records import Ignored, Invalid
from .outcomes import (
    ROW_COLUMNS,
    Elements,
    Outcome,
    from_row,
    is_remark,
    too_large,
    unless_garbled,
)
from .window import NEWLINE, Waiting, Window

_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 20
_MAX_HEADER_BYTES = 16 * 1024
_AS_FLOAT = re.compile(r"[0-9]++(?=[.eE])(?:\.[0-9]*+)?(?:[eE][-+]?[0-9]++)?")
_VISIBLE = re.compile(rb"[^\s\xef\xbb\xbf]")
# Inside a quoted cell a quote is doubled, so this starts another row's payload.
_PAYLOAD_CELL = re.compile(rb'(?:\A|[,;\t|]) *+(?:"\{|\{"event_type")')


@attrs.frozen
class Header:
    delimiter: str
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
        if header and (not titles or len(set(header.names) & set(ROW_COLUMNS)) > 1):
            window.advance(end)
            return header
    return None


def _as_header(line: bytes) -> Header | None:
    if len(line) > _MAX_HEADER_BYTES or b"{" in line:
        return None
    for delimiter in _DELIMITERS:
        names = tuple(cell.strip("\"' ").lower() for cell in _cells(line, delimiter))
        if "payload" in names:
            return Header(delimiter, names)
    return None


def _cells(row: bytes, delimiter: str) -> list[str]:
    line = row.decode("utf-8-sig", "replace").replace("\r", " ").replace("\n", " ")
    cells: list[str] = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


class CsvText:
    """Reads the rows that follow `header` from a window. `name` is the file's, for messages."""

    def __init__(self, window: Window, name: str, limits: Limits, header: Header) -> None:
        self._window = window
        self._name = name
        self._limits = limits
        self._max_row = 2 * limits.max_fact_size + _MAX_HEADER_BYTES  # quotes are doubled
        self._header = header
        # The limit is the whole process's, so it is only ever raised.
        csv.field_size_limit(max(csv.field_size_limit(), min(self._max_row, 2**31 - 1)))

    def elements(self) -> Elements:
        window = self._window
        while window.size or (yield from window.read_more()):
            if window.text(0, 1) == b"\n":
                window.advance(1)
                continue
            place = f"{self._name}:{window.line}"
            length = yield from self._row_length()
            if length > self._max_row:
                window.advance(length)
                yield [too_large(place, self._limits)]
                yield from window.drop_until(NEWLINE)
                continue
            text = window.text(0, length).rstrip(b"\r\x1a")
            window.advance(length)
            if text.strip(b' \t"' + self._header.delimiter.encode()):
                yield self._decode(text, place)

    def _row_length(self) -> Waiting[int]:
        """Measure the row ahead. It goes on past a line break in quotes, up to the next row.

        `csv` would wait for the closing quote, so that one stray quote would cost later rows.
        """
        window, limit = self._window, self._max_row
        length = yield from window.distance_to(NEWLINE, limit, 0, self._lacks_only_its_newline)
        quotes = window.text(0, length).count(b'"')
        while quotes % 2 and length < min(window.size, limit):
            end = yield from window.distance_to(
                NEWLINE, limit, length + 1, self._lacks_only_its_newline
            )
            line = window.text(length + 1, end)
            if (cell := _PAYLOAD_CELL.search(line)) and not line.count(b'"', 0, cell.start()) % 2:
                break  # another row, and not the end of a cell that precedes this row's payload
            quotes += line.count(b'"')
            length = end
        return length

    def _lacks_only_its_newline(self) -> bool:
        """Test for a last row as an editor may leave it, for which a follower would wait."""
        text = self._window.text(0, self._window.size)
        if not text.endswith(b'}"') or text.count(b'"') % 2 or len(text) > self._max_row:
            return False
        return len(_cells(text, self._header.delimiter)) == len(self._header.names)

    def _decode(self, text: bytes, place: str) -> list[Outcome]:
        if header := _as_header(text):  # files that were joined repeat it
            self._header = header
            return []
        if is_remark(text):
            return [Ignored()]
        names, cells = self._header.names, _cells(text, self._header.delimiter)
        if repeated := [name for name in ROW_COLUMNS if names.count(name) > 1]:
            return [Invalid(place, f"the header has more than one `{repeated[0]}` column")]
        has_more, has_fewer = any(cells[len(names) :]), len(cells) <= names.index("payload")
        if text.count(b'"') % 2 and (has_more or has_fewer or b'"{""' in text):
            return [Invalid(place, "the row has a quote that is never closed")]
        if has_more or has_fewer:
            cause = "more" if has_more else "fewer"
            return [Invalid(place, f"the row has {cause} cells than the header's {len(names)}")]
        named = zip(names, cells, strict=False)
        row: dict[str, object] = {name: cell for name, cell in named if name in ROW_COLUMNS}
        if _AS_FLOAT.fullmatch(seq := str(row.get("seq"))):  # as pandas and spreadsheets write it
            row["seq"] = float(seq)
        return [unless_garbled(from_row(row, place, self._limits), text, place)]
