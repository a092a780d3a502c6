"""Removing columns and edges from a dataset that lives on.

    INSERT INTO stage SELECT id, ssn FROM people;
    INSERT INTO report SELECT ssn FROM stage;
    ALTER TABLE stage DROP COLUMN ssn;

Afterwards the write into `stage` has only its edge into `id`, and `ssn` is in `stage.former`, so
that catalogs may remove it. `report` has a frozen copy of the path from `people.ssn`. If `stage`
gets another `ssn` and the first INSERT is then delivered again, its edge stays away.
"""

from collections.abc import Callable

from msgspec.structs import replace

from . import frozen, lives
from .columns import Columns
from .compaction import latest
from .lineage import filter_edges, merge_inputs, with_inputs
from .state import DatasetState, Key, StoredEdge, StoredLineage, Version
from .transaction import Transaction, all_inputs


def replace_columns(txn: Transaction, old: DatasetState, new: DatasetState) -> DatasetState:
    """Return `new` with its columns marked complete, and without the edges into any other column.

    `old` is the dataset before. Its readers get frozen copies of the columns that go.
    """
    new = replace(new, complete=replace(new.complete, columns=True))
    if old.columns == new.columns or not old.columns:
        return new
    before, after = Columns(old.columns), Columns(new.columns)

    def is_gone(path: str) -> bool:
        if not path or after.find(path):
            return False
        return after.nearest(path) is None or bool(before.find(path) and after.lacks_member(path))

    if gone := [field.path for field in before if is_gone(field.path)]:
        life = lives.freeze_self_reads(lives.freeze_definition(txn, old), "column", is_gone)
        lives.freeze_in_readers(txn, life, "column", is_gone=is_gone)
    elif before.by_path.keys() != after.by_path.keys():
        txn.touch_readers(old.key)  # their edges may start at a member or a spelling that is new
    # A table that reads itself has just been changed as one of its readers.
    current = new if old.status == "dropped" else txn.dataset(old.key) or old
    writes = (_without_edges_into(is_gone, w, current.frozen_sources) for w in current.writes)
    new = frozen.with_writes(new, filter(None, writes), current.frozen_sources)
    # A backend that is behind may still draw a source that has ended since, or whose column has.
    cut = (s for s in all_inputs(current) if s.frozen_id)
    cut = (s for s in cut if current.frozen_sources[s.frozen_id].ending != "redefined")
    drawn = _drawn(current) | {(source.key, None) for source in cut}
    unused = sorted(key for key, edge in drawn - _drawn(new) if edge is None)
    former = replace(
        new.former,
        columns=latest(new.former.columns, gone),
        sources=latest(new.former.sources, unused),
    )
    return replace(new, former=former)


def _without_edges_into(
    is_gone: Callable[[str], bool], write: StoredLineage, known: frozen.FrozenSources
) -> StoredLineage | None:
    """Remove a write's edges into the columns that are gone, and the sources left with none.

    The tables that an earlier name had only read, with no column edge, stay sources.
    """
    kept = filter_edges(write, lambda edge: not is_gone(edge.target_field))
    if kept is write:
        return write
    inputs = kept.inputs if kept else ()
    ids = {"", *(source.frozen_id for source in inputs)}
    lost = [source for source in write.inputs if source.frozen_id not in ids]
    bridge = frozen.Bridge(known, through=["renamed"], keeps_others=True)
    read = [source for source in bridge.inputs(lost) if not source.edges]
    return with_inputs(write, merge_inputs((*inputs, *read))) if read else kept


def note_removed_edges(old: DatasetState, new: DatasetState) -> DatasetState:
    """Return `new` with each source that lost a written edge since `old` in `former.sources`.

    That allows catalogs to remove the edge.
    """
    sources = latest(new.former.sources, sorted(key for key, _ in _drawn(old) - _drawn(new)))
    return replace(new, former=replace(new.former, sources=sources))


def _drawn(state: DatasetState) -> set[tuple[Key, StoredEdge | None]]:
    """Return each written edge that a backend may show, with the key of its source.

    Each source is also listed with `None`, for its table edge.
    """
    inputs = [source for write in state.writes for source in write.inputs]
    known = state.frozen_sources
    shown = (s for s in inputs if not s.frozen_id or known[s.frozen_id].ending != "redefined")
    bridged = frozen.Bridge(known).inputs(inputs) if known else ()
    return {(source.key, edge) for source in (*shown, *bridged) for edge in (None, *source.edges)}


def freeze_replaced_edges(txn: Transaction, old: DatasetState, new: DatasetState) -> None:
    """Freeze `old` in its readers if `new` lacks any of its edges.

    The data that they copied out came by the old edges, whatever the dataset is made from now.
    """

    def edges(state: DatasetState) -> set[object]:
        inputs = (source for lineage in state.lineages for source in lineage.inputs)
        return {(source.key, edge) for source in inputs for edge in source.edges or [None]}

    if old.lineages and not edges(old) <= edges(new):
        lives.freeze_in_readers(txn, old, "redefined")


def note_defined_columns(old: DatasetState, new: DatasetState) -> DatasetState:
    """Return `new` with all of its columns marked as listed by its definition.

    For each path that an earlier whole definition lacked, `absent_at` gets that one's version, by
    which `removed_since` recognises a write into an earlier column of the same name.
    """
    absent_at = {}
    if listed_at := old.in_force.columns_listed_at:
        before, known = Columns(old.columns[: old.defined_columns]), old.in_force.absent_at
        for path in Columns(new.columns).by_path:
            if version := known.get(same.path) if (same := before.find(path)) else listed_at:
                absent_at[path] = version
    in_force = replace(new.in_force, absent_at=absent_at)
    return replace(new, defined_columns=len(new.columns), in_force=in_force)


def removed_since(state: DatasetState | None, write: Version) -> Callable[[str], bool] | None:
    """Return a test of whether a column that a late write names has been removed since.

    It has, if a later definition listed every column and lacked it, even if the name is back by
    now. Return `None` if no such definition is later than the write.
    """
    listed_at = state.in_force.columns_listed_at if state else None
    if not (state and listed_at and write.is_before(listed_at)):
        return None
    defined, absent_at = Columns(state.columns[: state.defined_columns]), state.in_force.absent_at

    def was_removed(path: str) -> bool:
        if (found := defined.nearest(path)) is None:
            return bool(path)
        if defined.lacks_member(path):
            return True
        return found.path in absent_at and write.is_before(absent_at[found.path])

    return was_removed
