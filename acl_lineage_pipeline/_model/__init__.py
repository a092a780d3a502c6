"""The model: what a history of facts means, as a state that each fact updates.

    change = apply(records, fact)               # reads the state, and returns the records to change
    effect = commit(records, change)            # says which datasets a catalog should look at
    Projection(StateView(records)).wanted(key)  # says what it should show of one of them

The model does no I/O and keeps nothing between calls. Start with `state.py` for the records and
`rules.py` for the rules; `docs/explanation/model.md` has the rules in prose.
"""

from .effect import Bounds, Effect, StateChange, decode_effect, encode_effect
from .repairs import forget, put_snapshot
from .rules import apply, keys_of
from .state import DatasetState, Key, Record, Records, is_dataset, is_evictable
from .stored import decode, encode, size_of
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
    """Write a change into a state that is a plain `dict`, and return its effect."""
    for key, record in change.records.items():
        if record is None:
            records.pop(key, None)
        else:
            records[key] = record
    return change.effect
