"""What a facet that another producer marks `_deleted` clears.

    {"dataset": {"name": "db.t", "facets": {"tags": {"_deleted": true}}}}

leaves `db.t` without the tags that producers gave it. An older event that comes late does not bring
them back. What a node has said is never cleared in this way.
"""

from collections.abc import Collection, Sequence

import attrs
from msgspec.structs import replace

from ..facts import TABLE_EDGE, Dataset, Edge, Fact
from . import frozen, removals
from .columns import with_paths
from .compaction import latest
from .lineage import deduplicate, merge_inputs, with_inputs
from .state import DatasetState, Key, StoredLineage
from .transaction import Transaction

_EDGE_FACETS = frozenset(("columnLineage", "lineage"))
_FIELD_OF_FACET = {"tags": "tags", "schema": "schema", "symlinks": "symlinks"}


def deleted_facets(dataset: Dataset) -> tuple[str, ...]:
    """Return the names of the facets that an event marks as deleted on this dataset."""
    return dataset.details.deleted_facets if dataset.details else ()


def apply_deletions(txn: Transaction, fact: Fact, keys: Sequence[Key]) -> Fact:
    """Clear from the state the facets that an event marks `_deleted`.

    Return the event without what it says in facets that a later event has already deleted.
    """
    outdated = {}
    for index, (key, dataset) in enumerate(zip(keys, fact.datasets, strict=True)):
        if (state := txn.dataset(key)) is None or state.status == "dropped":
            continue
        if names := [name for name, at in state.life.deleted_ns.items() if fact.time_ns < at]:
            outdated[index] = names
        if due := [name for name in deleted_facets(dataset) if name not in names]:
            _clear(txn, state, due, fact.time_ns)
    return without_facets(fact, outdated)


def without_facets(fact: Fact, names_by_index: dict[int, list[str]]) -> Fact:
    """Copy a fact without what the named facets say of the dataset at each index.

    A column edge from a removed facet becomes a table edge.
    """
    if not names_by_index:
        return fact
    datasets = list(fact.datasets)
    for index, names in names_by_index.items():
        emptied = {field: () for name, field in _FIELD_OF_FACET.items() if name in names}
        datasets[index] = attrs.evolve(datasets[index], **emptied)  # type: ignore[arg-type]
    cleared = {index for index, names in names_by_index.items() if _EDGE_FACETS.intersection(names)}
    edges = (
        Edge(target=edge.target, source=edge.source, type=TABLE_EDGE)
        if edge.target in cleared and edge.type != TABLE_EDGE
        else edge
        for edge in fact.edges
    )
    return fact.replace(datasets=tuple(datasets), edges=tuple(dict.fromkeys(edges)))


def _clear(txn: Transaction, old: DatasetState, names: Collection[str], time_ns: int) -> None:
    """Save and touch a dataset without what the named facets said, and note when they went.

    If a node defines it, only other producers' column edges go.
    """
    ours = [name for name in names if name in _EDGE_FACETS or name in _FIELD_OF_FACET]
    deleted_ns = old.life.deleted_ns | dict.fromkeys(ours, time_ns)
    new = replace(old, life=replace(old.life, deleted_ns=deleted_ns))
    if _EDGE_FACETS.intersection(names):
        new = _without_edges(new, time_ns)
        removals.freeze_replaced_edges(txn, old, new)
    if old.defined_by != "node":
        if "tags" in names:
            new = replace(new, tags=())
        if "symlinks" in names:
            txn.unindex_names(new)
            txn.index_names(new := replace(new, symlinks=()))
        if "schema" in names:
            new = _without_schema(new)
        new = replace(new, in_force=replace(new.in_force, digest=b""))
    txn.save(new)
    txn.touch(new.key)


def _without_edges(state: DatasetState, time_ns: int) -> DatasetState:
    """Return `state` without the column edges that other producers stated up to `time_ns`.

    Their writes keep the tables as sources, and their definition loses those too.
    """

    renames = frozen.Bridge(state.frozen_sources, through=["renamed"])

    def is_cleared(lineage: StoredLineage) -> bool:
        return bool(lineage.origin) and max(lineage.since_ns, lineage.last_ns) <= time_ns

    def tables_only(write: StoredLineage) -> StoredLineage:
        inputs = (*write.inputs, *renames.inputs(write.inputs))  # and from before a RENAME
        return with_inputs(write, merge_inputs(replace(each, edges=()) for each in inputs))

    writes = deduplicate(
        tables_only(write) if is_cleared(write) else write for write in state.writes
    )
    new = removals.note_removed_edges(state, frozen.with_writes(state, writes))
    if state.defined_by == "other" and state.definition and is_cleared(state.definition):
        complete = replace(new.complete, definition=True)
        new = replace(new, definition=with_inputs(state.definition, ()), complete=complete)
    return new


def _without_schema(state: DatasetState) -> DatasetState:
    """Return `state` with only the columns that its edges fill, untyped and marked incomplete."""
    edges = (edge for each in state.lineages for source in each.inputs for edge in source.edges)
    gone = (field.name for field in state.columns)
    return replace(
        state,
        columns=with_paths((), (edge.target_field for edge in edges), nested=False),
        defined_columns=0,
        complete=replace(state.complete, columns=False),
        in_force=replace(state.in_force, columns_listed_at=None, absent_at={}),
        former=replace(state.former, columns=latest(state.former.columns, gone)),
    )
