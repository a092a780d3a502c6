"""Reads one open file as it grows, and notices when it has been written over."""

import io
import os
import time
import zlib
from collections.abc import Iterator

from acl_lineage_pipeline._formats.reading import EventSettings
from acl_lineage_pipeline.files import FileReader, Outcome, Position
from acl_lineage_pipeline.settings import Limits

from ._checkpoint import SAMPLE_BYTES, Checkpoint, checksum_of, digest, sample_before

_BATCH_OUTCOMES = 256
_BATCH_SECONDS = 0.05  # bounds a batch of very large facts, and how long a stop waits for one
_ALWAYS_VERIFIED_BYTES = 1 << 20
_VERIFIED_BYTES_PER_SECOND = 10 << 20  # about 1% of a core

Signature = tuple[int, int]


def signature(status: os.stat_result) -> Signature:
    """Return a file's size and time of change, which differ once it has been written."""
    return status.st_size, status.st_mtime_ns


class ReplacedError(Exception):
    """The file no longer holds what was read from it: it was truncated or written over."""


class GuardedFile(io.FileIO):
    """A file that notices a truncation, even when it has since grown past the old offset.

    Each chunk is read together with the end of the one before, which must still be there.
    """

    offset = 0
    end = 0
    """Reading stops here, so that a busy writer cannot keep the other files waiting."""
    head = tail = b""
    checksum = 0
    """Of all the bytes before `offset`."""

    def go_to(self, offset: int) -> None:
        self.offset = offset
        self.checksum = checksum_of(self, offset)
        self.head = sample_before(self, min(offset, SAMPLE_BYTES))
        self.tail = sample_before(self, offset)

    def read1(self, size: int) -> bytes:
        known = len(self.tail)
        self.seek(self.offset - known)
        data = self.read(known + max(0, min(size, self.end - self.offset)))
        if not data.startswith(self.tail):
            raise ReplacedError
        if self.offset < SAMPLE_BYTES:
            self.head = data[:SAMPLE_BYTES]
        self.offset += len(data) - known
        self.tail = data[-SAMPLE_BYTES:]
        self.checksum = zlib.crc32(data[known:], self.checksum)
        return data[known:]


class Tail:
    """An open file and the reader that is partway through it."""

    def __init__(
        self,
        file: GuardedFile,
        name: str,
        limits: Limits,
        position: Position,
        events: EventSettings,
    ) -> None:
        file.go_to(0 if position.zipped else position.offset)
        self.file = file
        self.drained = False
        self.ended = False
        """Nothing that is appended could be read: the file is Parquet, or it is damaged."""
        self._may_grow = True
        self._verified_ctime_ns = os.fstat(file.fileno()).st_ctime_ns
        self._verified_at = time.monotonic()
        self._reader = FileReader(
            file, name, limits, position=position, may_grow=lambda: self._may_grow, events=events
        )
        self._elements = self._reader.elements()

    def close(self) -> None:
        self.file.close()
        del self._elements, self._reader  # they are in a cycle with us, and hold buffers

    def checkpoint(self) -> Checkpoint:
        file = self.file
        head, tail = digest(file.head), digest(file.tail)
        return Checkpoint(file.offset, head, tail, self._reader.position, file.checksum)

    def was_written_over(self, status: os.stat_result) -> bool:
        """Test whether the part that was read has changed, if `status` shows any change at all.

        That takes reading it again, so for a large file that grows it waits for a later call.
        """
        size, waited = self.file.offset, time.monotonic() - self._verified_at
        is_due = size <= _ALWAYS_VERIFIED_BYTES + waited * _VERIFIED_BYTES_PER_SECOND
        if status.st_ctime_ns == self._verified_ctime_ns or not is_due:
            return False
        self._verified_ctime_ns, self._verified_at = status.st_ctime_ns, time.monotonic()
        # A gzip ends in its own CRC-32, which can cancel a change out of ours.
        now = sample_before(self.file, size), checksum_of(self.file, size)
        return now != (self.file.tail, self.file.checksum)

    def read(self, end: int, *, last: bool = False) -> Iterator[list[Outcome]]:
        """Yield batches of outcomes up to byte `end`. The `last` read takes an unfinished line."""
        self.file.end = end
        self._may_grow = not last
        self.drained = False
        batch: list[Outcome] = []
        due = time.monotonic() + _BATCH_SECONDS
        try:
            for outcomes in self._elements:
                if outcomes is None:
                    break
                batch += outcomes
                if len(batch) >= _BATCH_OUTCOMES or time.monotonic() > due:
                    yield batch
                    batch, due = [], time.monotonic() + _BATCH_SECONDS
            else:
                self.ended = True
        except (ReplacedError, OSError):
            if batch:
                yield batch
            raise
        self.drained = True
        yield batch
