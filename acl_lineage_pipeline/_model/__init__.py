"""What a history of facts means. Pure: it reads a state and returns changes to it.

`rules.apply` is the way in and `view.View` the way out. `wanted` says what a backend shows.
"""

from .effect import Bounds, Effect, StateChange, decode_effect, encode_effect
from .repairs import forget, put_snapshot
from .rules import apply, keys_of
from .state import (
    DatasetState,
    Key,
    Record,
    Records,
    decode,
    encode,
    is_dataset,
    is_evictable,
    size_of,
)
from .transaction import sources_of
from .view import StateView
from .wanted import ShownEdge, ShownLineage, Trust, Wanted

__all__ = [
    "Bounds",
    "DatasetState",
    "Effect",
    "Key",
    "Record",
    "Records",
    "ShownEdge",
    "ShownLineage",
    "StateChange",
    "StateView",
    "Trust",
    "Wanted",
    "apply",
    "commit",
    "decode",
    "decode_effect",
    "encode",
    "encode_effect",
    "forget",
    "is_dataset",
    "is_evictable",
    "keys_of",
    "put_snapshot",
    "size_of",
    "sources_of",
]


def commit(records: dict[Key, Record], change: StateChange) -> Effect:
    """Make a change in a state that is a plain `dict`."""
    for key, record in change.records.items():
        if record is None:
            records.pop(key, None)
        else:
            records[key] = record
    return change.effect
