"""A place in a file that is known by its content, so it holds under any name or inode."""

import hashlib
from collections.abc import Iterable
from typing import BinaryIO

import attrs

from acl_lineage_pipeline.files import Position

SAMPLE_BYTES = 1024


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


def sample_before(file: BinaryIO, end: int) -> bytes:
    return file.read(end - file.seek(max(0, end - SAMPLE_BYTES)))


def furthest(file: BinaryIO, checkpoints: Iterable[Checkpoint]) -> Checkpoint | None:
    """The furthest of the checkpoints that hold for this file."""
    head = sample_before(file, SAMPLE_BYTES)
    whole_head = digest(head)
    holding = [
        each
        for each in checkpoints
        if each.head == (whole_head if each.size >= SAMPLE_BYTES else digest(head[: each.size]))
        and each.tail == digest(sample_before(file, each.size))
    ]
    return max(holding, key=lambda each: (each.position.offset, each.position.skip), default=None)
