"""The part of a text that is in memory, and where it lies in the file."""

import re
from collections.abc import Callable, Generator
from typing import TypeVar

from .chunks import Chunks, UnreadableFileError

T = TypeVar("T")
Waiting = Generator[None, None, T]
"""A step that yields `None` for as long as a followed file has nothing more."""

LOOKAROUND = 256
"""No pattern that is searched for, and no look back from one, is longer than this."""
NEWLINE = re.compile(rb"\n")


class Window:
    """Everything before `start` has been dealt with; `line` is the line that `start` is on.

    Reading moves `start` within `data`, so other places are kept as distances from it.
    """

    def __init__(self, chunks: Chunks, offset: int, line: int) -> None:
        self.data = bytearray()
        self.start = 0
        self.line = line
        self.failure: UnreadableFileError | None = None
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

    def before(self, index: int) -> bytes:
        return bytes(self.data[max(0, index - LOOKAROUND) : index])

    def advance(self, distance: int) -> None:
        self.line += self.data.count(b"\n", self.start, self.start + distance)
        self.start += distance

    def read_more(self, enough: Callable[[], bool] = bool) -> Waiting[bool]:
        """Add a chunk. False at the end, or at a pause where what is there is `enough`."""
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
        except UnreadableFileError as error:
            self.failure = error  # what was read before it is still worth framing
        return False

    def distance_to(
        self,
        pattern: re.Pattern[bytes],
        limit: int,
        skip: int = 0,
        enough: Callable[[], bool] = bool,
    ) -> Waiting[int]:
        """To the first match after `skip` bytes, or to the end. It stops once past `limit`."""
        while not (found := pattern.search(self.data, self.start + skip)):
            skip = max(skip, self.size - LOOKAROUND)
            if self.size > limit or not (yield from self.read_more(enough)):
                return self.size
        return found.start() - self.start

    def drop_until(self, pattern: re.Pattern[bytes]) -> Waiting[re.Match[bytes] | None]:
        """Move to the next match, or to the end, keeping nothing on the way."""
        while not (found := pattern.search(self.data, self.start)):
            self.advance(max(0, self.size - LOOKAROUND))
            if not (yield from self.read_more()):
                self.advance(self.size)
                return None
        self.advance(found.start() - self.start)
        return found
