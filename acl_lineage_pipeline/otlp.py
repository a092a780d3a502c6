"""Converts OTLP logs requests to facts, and back."""

from ._formats.compression import decompress
from ._formats.otlp.requests import CONTENT_TYPES, Decoded, Encoding, decode_request, encode_request
from ._formats.reading import DecodeError, TooLargeError

__all__ = [
    "CONTENT_TYPES",
    "DecodeError",
    "Decoded",
    "Encoding",
    "TooLargeError",
    "decode_request",
    "decompress",
    "encode_request",
]
