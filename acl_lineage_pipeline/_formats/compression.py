"""Decompresses in small steps, so that a caller can stop at a limit or wait for more input."""

import io
import zlib
from collections.abc import Iterable, Iterator
from itertools import pairwise

from .reading import DecodeError, TooLargeError

_STEP = 64 * 1024
_WINDOW_BITS = {"gzip": 31, "x-gzip": 31, "deflate": 15, "zlib": 15}
_TRAILER_BYTES = 8
_ZSTD_MAX_WINDOW = 64 * 1024 * 1024


def decompress(data: bytes, encoding: str, limit: int) -> bytes:
    """Undo a `Content-Encoding` (gzip, zstd, deflate or none), giving at most `limit` bytes."""
    encoding = encoding.strip().lower()
    pieces: Iterator[bytes]
    if encoding in ("", "identity", "none") or not data:
        pieces = iter([data])
    elif encoding in _WINDOW_BITS:
        pieces = inflate([data], encoding)
    elif encoding == "zstd":
        pieces = _unzstd(data)
    else:
        raise DecodeError(f"content encoding {encoding[:40]!r} is not gzip, zstd or deflate")
    kept, size = [], 0
    for piece in pieces:
        size += len(piece)
        if size > limit:
            raise TooLargeError(f"larger than max_request_size ({limit} bytes) once decompressed")
        kept.append(piece)
    return b"".join(kept)


def inflate(chunks: Iterable[bytes], encoding: str = "gzip") -> Iterator[bytes]:
    """Decompress one gzip or zlib member after another. An empty chunk is passed on as a pause.

    The `gzip` module would take a pause for the end of the data. Raises `DecodeError`.
    """
    member = None
    for chunk in chunks:
        if not chunk:
            yield chunk
        # zlib copies its unused input on every call, and drops the output of a call that fails.
        # So it is fed in steps, and a checksum at the end by itself.
        last = max(0, len(chunk) - _TRAILER_BYTES)
        for start, end in pairwise([*range(0, last, _STEP), last, len(chunk)]):
            rest = chunk[start:end]
            while member or (rest := rest.lstrip(b"\0")):  # some tools pad with zeros
                member = member or zlib.decompressobj(_WINDOW_BITS[encoding])
                try:
                    text = member.decompress(rest, _STEP)
                except zlib.error:
                    raise DecodeError(f"not valid {encoding}: the data is damaged") from None
                if text:
                    yield text
                if member.eof:
                    rest, member = member.unused_data, None
                elif not (rest := member.unconsumed_tail) and len(text) < _STEP:
                    break
    if member:
        raise DecodeError(f"not valid {encoding}: the data is cut short")


def _unzstd(data: bytes) -> Iterator[bytes]:
    import zstandard

    decompressor = zstandard.ZstdDecompressor(max_window_size=_ZSTD_MAX_WINDOW)
    try:
        reader = decompressor.stream_reader(io.BytesIO(data), read_across_frames=True)
        while piece := reader.read(_STEP):
            yield piece
        # Only the reader can stop at a limit, and only this second pass sees a cut-off frame.
        stream = decompressor.decompressobj()
        for start in range(0, len(data), _STEP):
            pending = data[start : start + _STEP]
            while pending:
                if stream.eof:
                    stream = decompressor.decompressobj()
                stream.decompress(pending)
                pending = stream.unused_data
    except zstandard.ZstdError as error:
        raise DecodeError(f"not valid zstd: {error}") from None
    if not stream.eof:
        raise DecodeError("not valid zstd: the data is cut short")
