"""A stored fact, format 1: a CRC-32, then MessagePack of [time_ns, seq, node, size, payload]."""

import zlib

import msgspec

from .._decode.payload import Payload, to_fact, to_payload
from ..facts import Fact

DAMAGED = "the stored fact is damaged: its checksum does not match"

_read = msgspec.msgpack.Decoder(tuple[int, int | None, str, int, Payload]).decode


def encode(fact: Fact) -> bytes:
    body = msgspec.msgpack.encode((fact.time_ns, fact.seq, fact.node, fact._size, to_payload(fact)))
    return zlib.crc32(body).to_bytes(4) + body


def decode(stored: object) -> Fact | None:
    """`None` if it is damaged."""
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
