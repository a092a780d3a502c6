"""A place in a file that is known by its content, so it holds under any name or inode."""

import gzip
import hashlib
import io
import zlib
from collections.abc import Collection

import attrs

from acl_lineage_pipeline.files import Position

SAMPLE_BYTES = 1024
_GZIP_MAGIC = b"\x1f\x8b"

File = io.FileIO | gzip.GzipFile


class UnfinishedCopyError(Exception):
    """The file is a known one being gzipped, and does not yet reach the checkpoint."""


@attrs.frozen
class Checkpoint:
    """In a file that begins with these `size` bytes, reading goes on from `position`.

    The bytes are known by digests of their first and last: unfiltered text may not be stored.
    """

    size: int
    head: str
    tail: str
    position: Position


def digest(sample: bytes) -> str:
    return hashlib.blake2b(sample, digest_size=12).hexdigest()


def sample_before(file: File, end: int) -> bytes:
    return file.read(end - file.seek(max(0, end - SAMPLE_BYTES)))


def furthest(file: io.FileIO, checkpoints: Collection[Checkpoint]) -> Checkpoint | None:
    """The furthest of the checkpoints that hold for this file, or for what it is a gzip of."""
    head = sample_before(file, SAMPLE_BYTES)
    best = _furthest(file, head, checkpoints)
    if not head.startswith(_GZIP_MAGIC) or (best and best.position != Position()):
        return best
    file.seek(0)
    head = b""
    try:
        with gzip.GzipFile(fileobj=file, mode="rb") as text:
            head = sample_before(text, SAMPLE_BYTES)
            best = _furthest(text, head, checkpoints)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        if head and isinstance(error, EOFError):
            raise UnfinishedCopyError from None
        return None  # reading it will report the damage
    return best and attrs.evolve(best, position=attrs.evolve(best.position, zipped=True))


def _furthest(file: File, head: bytes, checkpoints: Collection[Checkpoint]) -> Checkpoint | None:
    whole_head = digest(head)
    alike = [
        each
        for each in checkpoints
        if each.head == (whole_head if each.size >= SAMPLE_BYTES else digest(head[: each.size]))
    ]
    alike.sort(key=lambda each: (each.position.offset, each.position.skip), reverse=True)
    return next(
        (each for each in alike if each.tail == digest(sample_before(file, each.size))), None
    )
