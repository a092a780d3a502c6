"""A stream as chunks of bytes: unzipped, then recoded to UTF-8 with line feeds.

An empty chunk means "nothing yet" in a file that is being followed. Every layer passes it on.
"""

import codecs
import zlib
from collections.abc import Callable, Generator, Iterator
from itertools import chain
from typing import BinaryIO

CHUNK_BYTES = 256 * 1024
GZIP_MAGIC = b"\x1f\x8b"
_GZIP_WINDOW = 16 + zlib.MAX_WBITS
_SIGNATURE_BYTES = 4
_OTHER_FORMATS = {
    GZIP_MAGIC: "gzipped twice: decompress it once",
    b"\x28\xb5\x2f\xfd": "compressed with zstd: decompress it, or use gzip",
    b"\xfd7zX": "compressed with xz: decompress it, or use gzip",
    b"BZh": "compressed with bzip2: decompress it, or use gzip",
    b"PK\x03\x04": "a zip archive or a workbook: unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook: save it as CSV",
}
# Longest first, because UTF-32's mark starts with UTF-16's.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_ZERO_BYTES_IN_ASCII: dict[tuple[bool, ...], str] = {
    (False, True) * 2: "utf-16-le",
    (True, False) * 2: "utf-16-be",
}

Chunks = Iterator[bytes]


class UnreadableFileError(Exception):
    """Nothing more can be read from the file. The message says why."""


def read_chunks(stream: BinaryIO, may_grow: Callable[[], bool]) -> Chunks:
    # On a pipe `read` waits for a full buffer, while `read1` returns what has arrived.
    read = getattr(stream, "read1", stream.read)
    while (chunk := read(CHUNK_BYTES)) or may_grow():
        yield chunk


def peek(chunks: Chunks) -> Generator[None, None, tuple[bytes, Chunks]]:
    """Wait for a signature; return the first bytes, and all the chunks."""
    head = b""
    for chunk in chunks:
        head += chunk
        if len(head) >= _SIGNATURE_BYTES:
            break
        if not chunk:
            yield None
    return head, chain([head] if head else [], chunks)


def gunzip(chunks: Chunks) -> Chunks:
    """Unzip one member after another, a bounded piece at a time."""
    member = None
    for chunk in chunks:
        if not chunk:
            yield chunk
        rest = chunk if member else chunk.lstrip(b"\0")  # tapes and some tools pad with zeros
        while rest or (member and chunk):
            member = member or zlib.decompressobj(_GZIP_WINDOW)
            intact = member.copy()
            try:
                text = member.decompress(rest, CHUNK_BYTES)
            except zlib.error:
                yield from _salvage(intact, rest)
                raise UnreadableFileError("the gzip data is damaged") from None
            if text:
                yield text
            if member.eof:
                rest, member = member.unused_data.lstrip(b"\0"), None
            elif not (rest := member.unconsumed_tail) and not text:
                break
    if member:
        raise UnreadableFileError("the gzip data is cut short")


def _salvage(member: "zlib._Decompress", data: bytes) -> Chunks:
    """What precedes the damage: zlib discards the whole output of a call that fails."""
    for index in range(len(data)):
        try:
            text = member.decompress(data[index : index + 1])
        except zlib.error:
            return
        if text:
            yield text


def after(chunks: Chunks, offset: int) -> Chunks:
    for chunk in chunks:
        if not chunk or len(chunk) > offset:
            yield chunk[offset:]
        offset = max(0, offset - len(chunk))


def refuse_other_formats(head: bytes) -> None:
    for signature, what in _OTHER_FORMATS.items():
        if head.startswith(signature):
            raise UnreadableFileError(f"the file is {what}")


def wide_encoding(head: bytes) -> str | None:
    """The UTF-16 or UTF-32 encoding that the first bytes show, if any."""
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    return _ZERO_BYTES_IN_ASCII.get(tuple(byte == 0 for byte in head[:_SIGNATURE_BYTES]))


def recode(chunks: Chunks, encoding: str) -> Chunks:
    decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
    for chunk in chunks:
        text = decoder.decode(chunk)
        if text or not chunk:
            yield text.encode()
    if text := decoder.decode(b"", final=True):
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
