"""Tells a file's format from its first bytes, and keeps the place up to which it was read."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import BinaryIO

import attrs

from ...settings import Limits
from ..compression import inflate
from ..reading import DecodeError, EventSettings, FileEvents
from ..records import Invalid
from . import chunks, parquet
from .csv_text import CsvText, find_header
from .json_text import JsonText
from .outcomes import Elements, Outcome
from .window import Window


def read_facts(stream: BinaryIO, name: str, limits: Limits) -> Iterator[Outcome]:
    """Yield each fact as soon as it has arrived, and an `Invalid` or `Ignored` for all else.

    An `Ignored` with a reason is text that does not claim to be a fact; one without is a log
    record or a comment. Bad content raises nothing; an `OSError` of the stream is passed on.
    """
    return chain.from_iterable(filter(None, FileReader(stream, name, limits).elements()))


@attrs.frozen
class Position:
    """A place to resume at: seek to `offset`, which is on `line`, then pass `skip` elements.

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
    """Reads as `read_facts` does, but can follow a growing file and resume from a `Position`."""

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
        """The place just after the last element that was yielded."""
        if self._plain_json:
            return Position(self._plain_json.offset, self._plain_json.line)
        return attrs.evolve(self._origin, skip=max(self._count, self._origin.skip))

    def elements(self) -> Elements:
        """Yield the outcomes of each line, object or row, and `None` at the end if it may grow."""
        skip = self._origin.skip
        try:
            for outcomes in self._any_form():
                if outcomes is None:
                    yield None
                    continue
                self._count += 1
                if self._count > skip:
                    yield outcomes
        except DecodeError as error:
            yield [Invalid(self._name, str(error))]

    def _any_form(self) -> Elements:
        source = chunks.read_chunks(self._stream, self._may_grow)
        if offset := self._origin.offset:
            if self._origin.zipped:
                source = chunks.after(inflate(source), offset)
            else:
                self._stream.seek(offset)
            yield from self._text(source, plain=not self._origin.zipped)
            return
        head, source = yield from chunks.peek(source)
        if zipped := head.startswith(chunks.GZIP_MAGIC):
            head, source = yield from chunks.peek(inflate(source))
        chunks.refuse_other_formats(head)
        if head.startswith(parquet.MAGIC):
            stream = self._stream
            if zipped or not stream.seekable():
                stream = yield from parquet.hold(source, self._limits)
            elif self._may_grow():
                yield from (None for chunk in parquet.until_footer(source) if not chunk)
            yield from parquet.elements(stream, self._name, self._limits)
        elif not (encoding := chunks.encoding_of(head)).startswith("utf-8"):
            yield from self._text(chunks.as_utf8(source, encoding), plain=False)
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
