"""Changes to a state that no fact makes: putting in a dataset whole, and forgetting one.

After `forget` of `people`, a `report` that was written from it has neither that input nor its name.
"""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from . import frozen
from .effect import Bounds, StateChange
from .state import DatasetState, Input, Key, Records
from .transaction import Transaction, ended_key, waiting_key


def put_snapshot(records: Records, state: DatasetState) -> StateChange:
    """Return the change that replaces a dataset's record by `state`, and updates the indexes."""
    txn = Transaction(records, Bounds())
    known = txn.dataset(state.key)
    txn.save(replace(state, queue_position=known.queue_position if known else 0))
    if not state.named_by_node:
        txn.index_names(state)
    txn.mark_replaced(state.key)
    return txn.finish()


def forget(records: Records, keys: Iterable[Key]) -> StateChange:
    """Return the change that deletes these datasets, and removes them from others' sources."""
    txn = Transaction(records, Bounds())
    going = dict.fromkeys(keys)

    def cut(source: Input, _: frozen.FrozenSources) -> Sequence[Input]:
        return [] if source.key in going else [source]

    readers = {reader.key: None for key in going for reader in txn.readers(key, archived_too=True)}
    for key in going:
        for each in (key, ended_key(key), waiting_key(key)):
            txn.delete(each)
    for reader in filter(None, map(txn.dataset, readers)):
        definition = reader.definition
        if definition:
            inputs = tuple(source for source in definition.inputs if source.key not in going)
            definition = replace(definition, inputs=inputs)
        reader = frozen.map_inputs(reader, cut)
        sources = tuple(key for key in reader.former.sources if key not in going)
        former = replace(reader.former, sources=sources)
        txn.save(replace(reader, definition=definition, former=former))
        txn.touch(reader.key)
    return txn.finish()
