"""Merging two records when a fact shows that they are one dataset.

    INSERT INTO delta.`s3://lake/stage` SELECT * FROM people;   -- Spark names the path
    INSERT INTO report SELECT * FROM db.stage;                  -- Trino names the table

make two records, and a lineage graph in two halves. When an event lists `db.stage` as a symlink of
the path, one record takes over the other's columns, writes and readers. The other name becomes an
alias, and catalogs retire it. The same happens when a node first names `sales.orders` after a job
has named `SALES.ORDERS`. Two datasets that a node has named are never merged.
"""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from ..facts import Dataset, Fact, Symlink
from . import frozen, lives
from .columns import merged
from .compaction import compact_history, latest
from .definitions import with_definition
from .details import merged_details
from .frozen import FrozenSources
from .ledger.transfer import merge_ledgers
from .lineage import deduplicate, one_per_source
from .names import ALIAS, SPELLING, dataset_of, key_of, keys_under, known_keys
from .state import TABLE, DatasetState, Input, Key
from .transaction import Transaction, ended_key


def merge_names(txn: Transaction, fact: Fact) -> None:
    """Merge into one the records that turn out to be the same dataset of this fact.

    Another spelling or a symlink shows that. The record that a node named stays, or else a live
    one.
    """
    for dataset in fact.datasets:
        if fact.origin is None:
            _merge_into_nodes(txn, fact, dataset)
        elif len(keys := dict.fromkeys(known_keys(txn, dataset))) > 1:
            states = filter(None, map(txn.dataset, keys))
            kept = min(states, key=lambda state: (not state.named_by_node, state.status != "live"))
            _merge_all(txn, kept.key, keys)


def _merge_into_nodes(txn: Transaction, fact: Fact, dataset: Dataset) -> None:
    """When a node first names a table, merge into it what other producers knew by that name."""
    key = key_of(txn, dataset)
    if key[0] != TABLE or ((state := txn.dataset(key)) and state.named_by_node):
        return
    if others := keys_under(txn, (ALIAS, *key[1:])) + keys_under(txn, (SPELLING, *key[1:])):
        lives.mention(txn, key, dataset, fact)
        _merge_all(txn, key, others)


def _merge_all(txn: Transaction, into: Key, keys: Iterable[Key]) -> None:
    """Merge the records at `keys` into the one at `into`, except those that a node has named."""
    for key in keys:
        kept, other = txn.dataset(into), txn.dataset(key)
        if kept and other and key != into and not other.named_by_node:
            _merge(txn, kept, other)


def _merge(txn: Transaction, kept: DatasetState, other: DatasetState) -> None:
    """Move the contents, readers and ledger of `other` to `kept`, and delete `other`.

    Its name becomes an alias and a former name of `kept`, so that catalogs retire it.
    """
    new = _with_contents_of(txn, kept, other)
    links = [*kept.symlinks, *other.symlinks]
    if other.name.lower() != kept.name.lower() or other.key[1] != kept.key[1]:
        links.append(Symlink(*other.id))
    once = {(x.namespace, x.name): x for x in reversed(links) if (x.namespace, x.name) != kept.id}
    names = (name for name in (*other.former.names, other.id) if name != kept.id)
    new = replace(
        new,
        symlinks=tuple(reversed(once.values()))[: lives.MAX_SYMLINKS],
        former=replace(new.former, names=latest(new.former.names, names)),
    )
    txn.save(new)
    txn.touch(new.key)
    for reader in txn.readers(other.key, archived_too=True):
        txn.save(_reading_instead(reader, other.key, new))
        if reader.key != other.key:
            txn.touch(reader.key)
    merge_ledgers(txn, other.key, new.key)
    txn.delete(ended_key(other.key))
    txn.delete(other.key)
    txn.index_names(new)


def _with_contents_of(txn: Transaction, kept: DatasetState, other: DatasetState) -> DatasetState:
    """Return `kept` with the columns, tags, details and lineage of `other` added.

    Writes and details from before the last DROP of `kept` are left out. A dropped `other` adds
    nothing.
    """
    drop_ns = kept.life.last_drop_ns
    writes = [write for write in other.writes if max(write.since_ns, write.last_ns) > drop_ns]
    if other.status == "dropped" or (kept.status == "dropped" and not writes):
        return kept
    new = lives.make_live(txn, kept, other.life.began_ns) if other.status == "live" else kept
    if other.definition:
        new = with_definition(new, other.definition, replaces=False)
    if other.defined_by and not new.version:
        new = replace(new, defined_by=other.defined_by, version=other.version)
    known = kept.frozen_sources | other.frozen_sources
    new = frozen.with_writes(new, deduplicate((*kept.writes, *writes)), known)
    keeps_columns = kept.lists_every_column and other.status == "mentioned"
    return replace(
        compact_history(new),
        columns=kept.columns if keeps_columns else merged(kept.columns, other.columns),
        tags=kept.tags or other.tags,
        details=merged_details(kept.details, other.details, drop_ns),
    )


def _reading_instead(reader: DatasetState, old: Key, new: DatasetState) -> DatasetState:
    """Point every input of `reader` that names `old` at `new`."""

    def moved(source: Input) -> Input:
        if source.key != old:
            return source
        return replace(source, key=new.key, dataset=dataset_of(new))

    def change(source: Input, _: FrozenSources) -> Sequence[Input]:
        return [moved(source)]

    reader = frozen.map_inputs(reader, change)
    if definition := reader.definition:
        definition = replace(definition, inputs=one_per_source(map(moved, definition.inputs)))
    return replace(reader, definition=definition)
