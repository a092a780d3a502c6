"""The stored form of a queue's items: a CRC-32, then MessagePack.

A fact is the array [time_ns, seq, node, size, payload] in every format of the store. Since format
3, a refresh request is a map, and a relayed event's run and job have their facets only in its text.
Records and effects are stored as the model encodes them.
"""

import hashlib
import zlib
from typing import Any

import msgspec

from .._formats.decode.events import relayed_facets
from .._formats.decode.payload import GraphParser, UnparsedPayload, to_fact, to_payload
from .._memo import Memo, graph_key
from .._model import Effect, Key, decode_effect
from ..facts import Fact

DAMAGED = "the stored fact is damaged: its checksum does not match"
DIGEST_SIZE = 16


class RefreshRequest(msgspec.Struct, frozen=True, gc=False):
    """The queued form of `_delivery.updates.Refresh`. One with no keys is skipped."""

    keys: tuple[Key, ...] = ()
    ended_ns: int = 0


Item = Fact | RefreshRequest
"""What a queue holds."""

_StoredFact = tuple[int, int | None, str, int, UnparsedPayload]
_read = msgspec.msgpack.Decoder(_StoredFact | RefreshRequest).decode
_parsed = GraphParser(msgspec.msgpack.Decoder).parse
_write = msgspec.msgpack.Encoder().encode
_graphs: Memo[tuple[msgspec.Raw, msgspec.Raw]] = Memo()


def encode(item: Item) -> bytes:
    """Return the bytes to store for a fact or a refresh request."""
    if isinstance(item, RefreshRequest):
        body = _write(item)
    else:
        payload: Any = to_payload(item)
        if item.run_id:
            payload.datasets, payload.edges = _encoded_graph(item)
        if item._verbatim and item.origin:
            payload.openlineage.facets = ()
        body = _write((item.time_ns, item.seq, item.node, item._size, payload))
    return zlib.crc32(body).to_bytes(4) + body


def _encoded_graph(run: Fact) -> tuple[msgspec.Raw, msgspec.Raw]:
    """Encode a run's datasets and edges, or recall them from an earlier run of its statement."""
    if known := _graphs.get(key := graph_key(run)):
        return known
    encoded = msgspec.Raw(_write(run.datasets)), msgspec.Raw(_write(run.edges))
    return _graphs.keep(key, encoded, run._size, run)


def decode(stored: object) -> Item | None:
    """Return the item that `encode` stored, or `None` if it is damaged."""
    if not isinstance(stored, bytes):
        return None
    body = memoryview(stored)[4:]
    if zlib.crc32(body).to_bytes(4) != stored[:4]:
        return None
    try:
        values = _read(body)
        if isinstance(values, RefreshRequest):
            return values
        time_ns, seq, node, size, payload = values
        if (foreign := payload.openlineage) and foreign.verbatim and not foreign.facets:
            foreign.facets = relayed_facets(foreign.verbatim)
        return to_fact(_parsed(payload), time_ns, seq, node, size)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None


def decode_fact(stored: object) -> Fact | None:
    """Return a stored fact, or `None` if it is damaged or is another kind of item."""
    item = decode(stored)
    return item if isinstance(item, Fact) else None


def effect_in(stored: object) -> Effect | None:
    """Return the effect in a row's `effect` column, or `None` if it is empty or damaged."""
    try:
        return decode_effect(stored) if isinstance(stored, bytes) else None
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None


def digest(body: bytes) -> bytes:
    """Hash a stored definition, so that the queued facts that need it can share one copy."""
    return hashlib.sha256(body).digest()[:DIGEST_SIZE]
