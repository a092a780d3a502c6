"""The stored form of a record: a version byte, a CRC-32, and the record as MessagePack."""

import zlib

import msgspec

from .format1 import DatasetState1, ParentRun1
from .state import LedgerBody, Record

FORMAT_VERSION = 2

_unpack = msgspec.msgpack.Decoder(Record | DatasetState1 | ParentRun1).decode


def encode(record: Record) -> bytes:
    """Return the bytes to store for a record."""
    return sealed(msgspec.msgpack.encode(record), FORMAT_VERSION)


def decode(stored: bytes) -> Record:
    """Read a record of any format so far. Raises `ValueError` if it is damaged or too new."""
    record: Record | DatasetState1 | ParentRun1 = _unpack(unsealed(stored, FORMAT_VERSION))
    return record.upgraded() if isinstance(record, (DatasetState1, ParentRun1)) else record


def decode_format_1(stored: bytes) -> DatasetState1 | None:
    """Read a dataset's record as format 1 stored it. `None` for any other, or a damaged one."""
    try:
        record = _unpack(unsealed(stored, 1))
    except ValueError:
        return None
    return record if isinstance(record, DatasetState1) else None


def size_of(record: Record) -> int:
    """Estimate a record's bytes in memory."""
    if isinstance(record, LedgerBody):
        return 600 + len(record.data)
    return 200 + 8 * len(msgspec.msgpack.encode(record))


def sealed(body: bytes, version: int) -> bytes:
    """Put a format's version and a checksum before `body`."""
    return bytes([version]) + zlib.crc32(body).to_bytes(4) + body


def unsealed(stored: bytes, newest: int) -> memoryview:
    """Return the body that `sealed` was given.

    Raises `ValueError` if the checksum does not match, or the version is later than `newest`.
    """
    body = memoryview(stored)[5:]
    if zlib.crc32(body).to_bytes(4) != stored[1:5]:
        raise ValueError("a record of the state is damaged: its checksum does not match")
    if not 0 < stored[0] <= newest:
        raise ValueError(f"a record of the state has format {stored[0]}: upgrade to read it")
    return body
