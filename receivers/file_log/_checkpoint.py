"""Recognises a file by its content, so that a place in it holds under any name or inode."""

import gzip
import hashlib
import io
import zlib
from collections import Counter
from collections.abc import Iterator
from typing import TypeVar

import attrs

from acl_lineage_pipeline.files import Position

SAMPLE_BYTES = 1024
_CHUNK_BYTES = 1 << 20
_DIGEST_BYTES = 12
_GZIP_MAGIC = b"\x1f\x8b"

K = TypeVar("K")
File = io.FileIO | gzip.GzipFile


class UnfinishedCopyError(Exception):
    """The file is a known one being gzipped, and does not yet reach the checkpoint."""


@attrs.frozen
class Checkpoint:
    """A place to resume at: `position`, in any file that begins with the same `size` bytes.

    Unfiltered text may not be stored. So those bytes are found by digests of their first and last
    kilobyte, and confirmed by a checksum of them all.
    """

    size: int
    head: str
    tail: str
    position: Position
    checksum: int | None = None
    """`None` in offsets of format 1."""


Owned = tuple[Checkpoint, int]
"""A checkpoint, and the id of its track."""


def digest(sample: bytes) -> str:
    return hashlib.blake2b(sample, digest_size=_DIGEST_BYTES).hexdigest()


def checksum_of(file: File, end: int, start: int = 0, checksum: int = 0) -> int:
    """Return the CRC-32 of a file's first `end` bytes. `checksum` is that of the first `start`."""
    file.seek(start)
    while chunk := file.read(min(_CHUNK_BYTES, end - start)):
        checksum, start = zlib.crc32(chunk, checksum), start + len(chunk)
    return checksum


def sample_before(file: File, end: int) -> bytes:
    """Read the kilobyte that ends at `end`."""
    return file.read(end - file.seek(max(0, end - SAMPLE_BYTES)))


class Checkpoints:
    """An index of checkpoints by their file's first bytes, with the track of each."""

    def __init__(self) -> None:
        self._by_head: dict[str, dict[int, dict[str, Counter[Owned]]]] = {}
        """By the digest of the head, then the size, then the digest of the tail."""
        self._short_sizes: Counter[int] = Counter()

    def add(self, checkpoint: Checkpoint, owner: int) -> None:
        by_tail = self._by_head.setdefault(checkpoint.head, {}).setdefault(checkpoint.size, {})
        by_tail.setdefault(checkpoint.tail, Counter())[checkpoint, owner] += 1
        if checkpoint.size < SAMPLE_BYTES:
            self._short_sizes[checkpoint.size] += 1

    def remove(self, checkpoint: Checkpoint, owner: int) -> None:
        by_size = self._by_head[checkpoint.head]
        by_tail = by_size[checkpoint.size]
        _count_down(by_tail[checkpoint.tail], (checkpoint, owner))
        if not by_tail[checkpoint.tail]:
            del by_tail[checkpoint.tail]
        if not by_tail:
            del by_size[checkpoint.size]
        if not by_size:
            del self._by_head[checkpoint.head]
        if checkpoint.size < SAMPLE_BYTES:
            _count_down(self._short_sizes, checkpoint.size)

    def holding_for(self, file: io.FileIO) -> list[Owned]:
        """Find the furthest checkpoints whose bytes this file starts with, gzipped or not."""
        head = sample_before(file, SAMPLE_BYTES)
        best = self._furthest(file, head)
        if not head.startswith(_GZIP_MAGIC) or (best and best[0][0].position != Position()):
            return best
        file.seek(0)
        head = b""
        try:
            with gzip.GzipFile(fileobj=file, mode="rb") as text:
                head = sample_before(text, SAMPLE_BYTES)
                best = self._furthest(text, head)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            if head and isinstance(error, EOFError):
                raise UnfinishedCopyError from None
            return []  # reading it will report the damage
        return [(_zipped(checkpoint), owner) for checkpoint, owner in best]

    def _furthest(self, file: File, head: bytes) -> list[Owned]:
        alike = [
            (size, by_tail)
            for head_digest in self._head_digests(head)
            for size, by_tail in self._by_head.get(head_digest, {}).items()
        ]
        alike.sort(key=lambda each: each[0])  # a gzip is slow to seek backwards
        candidates = [
            owned
            for size, by_tail in alike
            for owned in by_tail.get(digest(sample_before(file, size)), ())
        ]
        holding = list(_confirmed(file, candidates))
        best = max((_progress(checkpoint) for checkpoint, _ in holding), default=None)
        return [owned for owned in holding if _progress(owned[0]) == best]

    def _head_digests(self, head: bytes) -> Iterator[str]:
        """Yield the digest of `head`, and of each start of it at which a checkpoint was taken."""
        running, done = hashlib.blake2b(digest_size=_DIGEST_BYTES), 0
        for size in sorted(self._short_sizes):
            if size >= len(head):
                break
            running.update(head[done:size])
            done = size
            yield running.hexdigest()
        yield digest(head)


def _confirmed(file: File, by_size: list[Owned]) -> Iterator[Owned]:
    """Yield the checkpoints whose checksums match the file, which is read once for them all."""
    done = checksum = 0
    for checkpoint, owner in by_size:
        if checkpoint.checksum is not None:
            checksum, done = checksum_of(file, checkpoint.size, done, checksum), checkpoint.size
        if checkpoint.checksum in (None, checksum):
            yield checkpoint, owner


def _progress(checkpoint: Checkpoint) -> tuple[int, int]:
    return checkpoint.position.offset, checkpoint.position.skip


def _zipped(checkpoint: Checkpoint) -> Checkpoint:
    return attrs.evolve(checkpoint, position=attrs.evolve(checkpoint.position, zipped=True))


def _count_down(counts: Counter[K], key: K) -> None:
    counts[key] -= 1
    if not counts[key]:
        del counts[key]
