"""What a history of facts means. Pure: it reads a state and returns changes to it.

`rules.apply` is the way in and `view.View` the way out. `wanted` says what a backend shows.
"""

from .effect import Bounds, Change, Effect, decode_effect, encode_effect
from .repairs import adopt, forget
from .rules import apply, keys_of
from .state import DatasetState, Key, Record, Records, decode, encode, is_dataset, is_spare, size_of
from .transaction import sources_of
from .view import View
from .wanted import ShownEdge, ShownLineage, Trust, Wanted

__all__ = [
    "Bounds",
    "Change",
    "DatasetState",
    "Effect",
    "Key",
    "Record",
    "Records",
    "ShownEdge",
    "ShownLineage",
    "Trust",
    "View",
    "Wanted",
    "adopt",
    "apply",
    "commit",
    "decode",
    "decode_effect",
    "encode",
    "encode_effect",
    "forget",
    "is_dataset",
    "is_spare",
    "keys_of",
    "size_of",
    "sources_of",
]


def commit(records: dict[Key, Record], change: Change) -> Effect:
    """Make a change in a state that is a plain `dict`."""
    for key, record in change.records.items():
        if record is None:
            records.pop(key, None)
        else:
            records[key] = record
    return change.effect
