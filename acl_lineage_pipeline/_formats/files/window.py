"""The part of a text that is in memory, and where it lies in the file."""

import re
from collections.abc import Callable, Generator
from typing import TypeVar

from ..reading import DecodeError
from .chunks import Chunks

T = TypeVar("T")
Waiting = Generator[None, None, T]
"""A step that yields `None` for as long as a followed file has nothing more."""

LOOKAROUND = 256
"""No pattern that is searched for, and no look back from one, is longer than this."""
NEWLINE = re.compile(rb"\n")


class Window:
    """A buffer over chunks, in which everything before `start` has been dealt with.

    `line` is the line that `start` is on. Reading moves `start` within `data`, so other
    places are kept as distances from it.
    """

    def __init__(self, chunks: Chunks, offset: int, line: int) -> None:
        self.data = bytearray()
        self.start = 0
        self.line = line
        self.failure: DecodeError | None = None
        self._chunks = chunks
        self._dropped = offset

    @property
    def offset(self) -> int:
        return self._dropped + self.start

    @property
    def size(self) -> int:
        return len(self.data) - self.start

    def text(self, begin: int, end: int) -> bytes:
        return bytes(self.data[self.start + begin : self.start + end])

    def indent(self) -> int:
        """Count the blanks at the start of the current line."""
        line = self.data[max(0, self.start - LOOKAROUND) : self.start].rpartition(b"\n")[2]
        return len(line) - len(line.lstrip(b" \t"))

    def advance(self, distance: int) -> None:
        self.line += self.data.count(b"\n", self.start, self.start + distance)
        self.start += distance

    def read_more(self, enough: Callable[[], bool] = bool) -> Waiting[bool]:
        """Add a chunk. Return False at the end, or at a pause if what is there is `enough`."""
        done = max(0, self.start - LOOKAROUND)
        del self.data[:done]
        self._dropped += done
        self.start -= done
        try:
            for chunk in self._chunks:
                if chunk:
                    self.data += chunk
                    return True
                if enough():
                    break
                yield None
        except DecodeError as error:
            self.failure = error  # what was read before it is still worth framing
        return False

    def distance_to(
        self,
        pattern: re.Pattern[bytes],
        limit: int,
        skip: int = 0,
        enough: Callable[[], bool] = bool,
    ) -> Waiting[int]:
        """Count the bytes to the first match after `skip`, to the end, or to beyond `limit`."""
        while not (found := pattern.search(self.data, self.start + skip)):
            skip = max(skip, self.size - LOOKAROUND)
            if self.size > limit or not (yield from self.read_more(enough)):
                return self.size
        return found.start() - self.start

    def drop_until(self, pattern: re.Pattern[bytes]) -> Waiting[int]:
        """Move to the next match, or to the end, in flat memory. Return the match's length."""
        while not (found := pattern.search(self.data, self.start)):
            self.advance(max(0, self.size - LOOKAROUND))
            if not (yield from self.read_more()):
                self.advance(self.size)
                return 0
        self.advance(found.start() - self.start)
        return found.end() - found.start()
