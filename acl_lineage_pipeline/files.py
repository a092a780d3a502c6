"""Facts from a file or a pipe, in whichever form its content shows.

JSON Lines, a JSON array, OTLP JSON, CSV and Parquet are read, gzipped or not. JSON may mix a
node's rows with OpenLineage events.
"""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import BinaryIO

import attrs

from ._formats.files import chunks, parquet
from ._formats.files.csv_text import CsvText, find_header
from ._formats.files.json_text import JsonText
from ._formats.files.outcomes import Elements, Outcome
from ._formats.files.window import Window
from ._formats.reading import EventSettings, FileEvents
from .records import Invalid
from .settings import Limits

__all__ = ["FileReader", "Outcome", "Position", "read_facts"]


def read_facts(stream: BinaryIO, name: str, limits: Limits) -> Iterator[Outcome]:
    """Each fact as soon as it has arrived, and an `Invalid` or `Ignored` for everything else.

    An `Ignored` with a reason is text that does not claim to be a fact; one without is a log
    record or a comment. Bad content raises nothing; an `OSError` of the stream is passed on.
    """
    return chain.from_iterable(filter(None, FileReader(stream, name, limits).elements()))


@attrs.frozen
class Position:
    """Where to go on reading: seek to `offset`, which is on `line`, then pass `skip` elements.

    Only plain JSON can be entered midway. In other forms the offset stays 0.
    """

    offset: int = 0
    line: int = 1
    skip: int = 0
    zipped: bool = False
    """The file was gzipped after `offset` was taken."""


_BEGINNING = Position()
_DEFAULT_EVENTS = EventSettings()


class FileReader:
    """`read_facts` for those who follow a growing file and keep their place in it."""

    def __init__(
        self,
        stream: BinaryIO,
        name: str,
        limits: Limits,
        *,
        position: Position = _BEGINNING,
        may_grow: Callable[[], bool] = bool,
        events: EventSettings = _DEFAULT_EVENTS,
    ) -> None:
        self._events = FileEvents(
            keep_facets=events.keep_facets,
            from_node=events.from_node,
            node_namespaces=events.node_namespaces,
        )
        self._stream = stream
        self._name = name
        self._limits = limits
        self._origin = position
        self._may_grow = may_grow
        self._count = 0
        self._plain_json: Window | None = None

    @property
    def position(self) -> Position:
        """Just after the last element that was yielded."""
        if self._plain_json:
            return Position(self._plain_json.offset, self._plain_json.line)
        return attrs.evolve(self._origin, skip=max(self._count, self._origin.skip))

    def elements(self) -> Elements:
        """The outcomes of each line, object or row; `None` at the end while it `may_grow`."""
        skip = self._origin.skip
        try:
            for outcomes in self._any_form():
                if outcomes is None:
                    yield None
                    continue
                self._count += 1
                if self._count > skip:
                    yield outcomes
        except chunks.UnreadableFileError as error:
            yield [Invalid(self._name, str(error))]

    def _any_form(self) -> Elements:
        source = chunks.read_chunks(self._stream, self._may_grow)
        if offset := self._origin.offset:
            if self._origin.zipped:
                source = chunks.after(chunks.gunzip(source), offset)
            else:
                self._stream.seek(offset)
            yield from self._text(source, plain=not self._origin.zipped)
            return
        head, source = yield from chunks.peek(source)
        if zipped := head.startswith(chunks.GZIP_MAGIC):
            head, source = yield from chunks.peek(chunks.gunzip(source))
        chunks.refuse_other_formats(head)
        if head.startswith(parquet.MAGIC):
            stream = self._stream
            if zipped or not stream.seekable():
                stream = yield from parquet.hold(source, self._limits)
            elif self._may_grow():
                yield from (None for chunk in parquet.until_footer(source) if not chunk)
            yield from parquet.elements(stream, self._name, self._limits)
        elif encoding := chunks.wide_encoding(head):
            yield from self._text(chunks.recode(source, encoding), plain=False)
        else:
            yield from self._text(source, plain=not zipped)

    def _text(self, source: chunks.Chunks, *, plain: bool) -> Elements:
        window = Window(chunks.with_line_feeds(source), self._origin.offset, self._origin.line)
        if not self._origin.offset and (header := (yield from find_header(window))):
            yield from CsvText(window, self._name, self._limits, header).elements()
        else:
            self._plain_json = window if plain else None
            yield from JsonText(window, self._name, self._limits, self._events).elements()
        if window.failure:
            raise window.failure
