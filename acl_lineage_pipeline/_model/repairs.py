"""Changes to a state that no fact makes: taking over a dataset whole, and forgetting one."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from . import frozen
from .effect import Bounds, StateChange
from .names import ALIAS
from .state import DatasetState, FrozenSource, Input, Key, KeyList, Records
from .transaction import Transaction, ended_key, waiting_key


def put_snapshot(records: Records, state: DatasetState) -> StateChange:
    """Put in a dataset's state as another state has it."""
    txn = Transaction(records, Bounds())
    known = txn.dataset(state.key)
    txn.save(replace(state, turn=known.turn if known else 0))
    for link in () if state.named_by_node else state.symlinks:
        txn.put((ALIAS, link.namespace, link.name), KeyList((state.key,)))
    txn.mark_replaced(state.key)
    return txn.finish()


def forget(records: Records, keys: Iterable[Key]) -> StateChange:
    """Take these datasets out, and their names out of all that is made from them."""
    txn = Transaction(records, Bounds())
    going = dict.fromkeys(keys)

    def cut(source: Input, known: dict[str, FrozenSource]) -> Sequence[Input]:
        return [] if source.key in going else [source]

    readers = {reader.key: None for key in going for reader in txn.readers(key)}
    for key in going:
        for each in (key, ended_key(key), waiting_key(key)):
            txn.delete(each)
    for reader in filter(None, map(txn.dataset, readers)):
        definition = reader.definition
        if definition:
            inputs = tuple(source for source in definition.inputs if source.key not in going)
            definition = replace(definition, inputs=inputs)
        withheld = tuple(
            replace(each, behind=tuple(column for column in each.behind if column[0] not in going))
            for each in reader.withheld
        )
        reader = frozen.rewritten(reader, cut)
        former = tuple(key for key in reader.former_sources if key not in going)
        txn.save(replace(reader, definition=definition, withheld=withheld, former_sources=former))
        txn.touch(reader.key)
    return txn.finish()
