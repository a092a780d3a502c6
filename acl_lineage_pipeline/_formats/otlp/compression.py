"""Decompression that stops at a limit instead of finding out afterwards."""

import io
import zlib
from collections.abc import Iterator

from .model import DecodeError, TooLargeError

_STEP = 64 * 1024
_WINDOW_BITS = {"gzip": 31, "x-gzip": 31, "deflate": 15, "zlib": 15}
_ZSTD_MAX_WINDOW = 64 * 1024 * 1024


def decompress(data: bytes, encoding: str, limit: int) -> bytes:
    """Undo a `Content-Encoding` (gzip, zstd, deflate or none), giving at most `limit` bytes."""
    encoding = encoding.strip().lower()
    pieces: Iterator[bytes]
    if encoding in ("", "identity", "none") or not data:
        pieces = iter([data])
    elif encoding in _WINDOW_BITS:
        pieces = _inflate(data, encoding)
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


def _inflate(data: bytes, encoding: str) -> Iterator[bytes]:
    stream = zlib.decompressobj(_WINDOW_BITS[encoding])
    try:
        # Fed in steps, because zlib copies whatever input it has not used on every call.
        for start in range(0, len(data), _STEP):
            pending = data[start : start + _STEP]
            while pending:
                if stream.eof:
                    stream = zlib.decompressobj(_WINDOW_BITS[encoding])
                yield stream.decompress(pending, _STEP)
                pending = stream.unused_data if stream.eof else stream.unconsumed_tail
        yield stream.flush()
    except zlib.error as error:
        raise DecodeError(f"not valid {encoding}: {error}") from None
    if not stream.eof:
        raise DecodeError(f"not valid {encoding}: the data ends early")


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
        raise DecodeError("not valid zstd: the data ends early")
