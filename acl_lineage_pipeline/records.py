"""Converts rows, payloads, log records and OpenLineage events to facts, and back."""

from ._formats.records import (
    EVENT_NAME,
    Ignored,
    Invalid,
    decode,
    decode_record,
    encode_payload,
    encode_row,
)

__all__ = [
    "EVENT_NAME",
    "Ignored",
    "Invalid",
    "decode",
    "decode_record",
    "encode_payload",
    "encode_row",
]
