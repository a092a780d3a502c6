"""A stored fact: a CRC-32, then MessagePack of [time_ns, seq, node, size, payload].

That is so in formats 1 and 2. Records and effects are stored as the model encodes them.
"""

import hashlib
import zlib

import msgspec

from .._formats.decode.payload import Payload, to_fact, to_payload
from .._model import Effect, decode_effect
from ..facts import Fact

DAMAGED = "the stored fact is damaged: its checksum does not match"
DIGEST_SIZE = 16

_read = msgspec.msgpack.Decoder(tuple[int, int | None, str, int, Payload]).decode
_write = msgspec.msgpack.Encoder().encode


def encode(fact: Fact) -> bytes:
    body = _write((fact.time_ns, fact.seq, fact.node, fact._size, to_payload(fact)))
    return zlib.crc32(body).to_bytes(4) + body


def decode(stored: object) -> Fact | None:
    """The fact, or `None` if it is damaged."""
    if not isinstance(stored, bytes):
        return None
    body = memoryview(stored)[4:]
    if zlib.crc32(body).to_bytes(4) != stored[:4]:
        return None
    try:
        time_ns, seq, node, size, payload = _read(body)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
    return to_fact(payload, time_ns, seq, node, size)


def effect_in(stored: object) -> Effect | None:
    """The effect, or `None` if there is none or it is damaged."""
    try:
        return decode_effect(stored) if isinstance(stored, bytes) else None
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None


def digest(body: bytes) -> bytes:
    return hashlib.sha256(body).digest()[:DIGEST_SIZE]
