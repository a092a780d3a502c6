"""Turns a stream into chunks of UTF-8 text with line feeds.

An empty chunk means "nothing yet" in a file that is being followed. Every step passes it on.
"""

import codecs
import json
from collections.abc import Callable, Generator, Iterator
from itertools import chain
from typing import BinaryIO

from ..reading import DecodeError

CHUNK_BYTES = 256 * 1024
GZIP_MAGIC = b"\x1f\x8b"
_SIGNATURE_BYTES = 4
_OTHER_FORMATS = {
    GZIP_MAGIC: "gzipped twice: decompress it once",
    b"\x28\xb5\x2f\xfd": "compressed with zstd: decompress it, or use gzip",
    b"\xfd7zX": "compressed with xz: decompress it, or use gzip",
    b"BZh": "compressed with bzip2: decompress it, or use gzip",
    b"PK\x03\x04": "a zip archive or a workbook: unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook: save it as CSV",
}

Chunks = Iterator[bytes]


def read_chunks(stream: BinaryIO, may_grow: Callable[[], bool]) -> Chunks:
    """Yield the stream's bytes as they arrive, and at its end `b""` while it `may_grow`."""
    # On a pipe `read` waits for a full buffer, while `read1` returns what has arrived.
    read = getattr(stream, "read1", stream.read)
    while (chunk := read(CHUNK_BYTES)) or may_grow():
        yield chunk


def peek(chunks: Chunks) -> Generator[None, None, tuple[bytes, Chunks]]:
    """Wait for enough bytes to tell the format. Return those, and all the chunks."""
    head = b""
    for chunk in chunks:
        head += chunk
        if len(head) >= _SIGNATURE_BYTES:
            break
        if not chunk:
            yield None
    return head, chain([head] if head else [], chunks)


def after(chunks: Chunks, offset: int) -> Chunks:
    """Yield what follows the first `offset` bytes."""
    for chunk in chunks:
        if not chunk or len(chunk) > offset:
            yield chunk[offset:]
        offset = max(0, offset - len(chunk))


def refuse_other_formats(head: bytes) -> None:
    """Raise `DecodeError`, with what to do, if a file starts like one that we do not read."""
    for signature, what in _OTHER_FORMATS.items():
        if head.startswith(signature):
            raise DecodeError(f"the file is {what}")


def encoding_of(head: bytes) -> str:
    """Name the Unicode encoding of the text that starts with `head`."""
    # A log that was truncated under its writer starts with NULs.
    return json.detect_encoding(head) if any(head[:_SIGNATURE_BYTES]) else "utf-8"


def as_utf8(chunks: Chunks, encoding: str) -> Chunks:
    """Convert chunks of text from `encoding` to UTF-8."""
    decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
    for chunk in chunks:
        if (text := decoder.decode(chunk)) or not chunk:
            yield text.encode()


def with_line_feeds(chunks: Chunks) -> Chunks:
    """Turn a lone carriage return, as old Mac programs end a line, into a line feed.

    The first line break decides, and the length never changes, so offsets stay true.
    """
    for chunk in chunks:
        if b"\n" in chunk:
            yield chunk
            yield from chunks
        elif b"\r" in chunk.rstrip(b"\r"):
            yield from (later.replace(b"\r", b"\n") for later in chain([chunk], chunks))
        else:
            yield chunk
