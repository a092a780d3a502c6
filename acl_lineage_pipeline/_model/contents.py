"""Adding a write to a dataset's list of writes, overwriting that list, and taking a write back.

    INSERT INTO report SELECT id FROM people;       -- twice
    INSERT INTO report SELECT id FROM staff;

leaves `report` with two writes, since the runs of one statement are one write. After another
producer's `INSERT OVERWRITE report SELECT id FROM guests`, it has only that one.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from ..facts import Dataset
from . import compaction, frozen, removals
from .columns import distinct, with_paths
from .frozen import FrozenSources
from .lineage import covers, identity
from .state import DatasetState, Key, StoredLineage
from .transaction import Transaction


def add_write(
    txn: Transaction,
    state: DatasetState,
    write: StoredLineage,
    frozen_sources: FrozenSources,
    *,
    is_snapshot: bool = False,
) -> DatasetState:
    """Save a dataset with one more write, unless it has that one, and return what was saved.

    `frozen_sources` are those that the write names. The write replaces the earlier writes of its
    own run that it covers, or all of them if it `is_snapshot`.
    """
    own = identity(write)
    same_run = [w for w in state.writes if w.run_id == write.run_id] if write.run_id else []

    def is_outdated(earlier: StoredLineage) -> bool:
        # A snapshot that comes again after a source has ended knows less than it did at first.
        is_redelivered = bool(frozen_sources) and earlier.since_ns == write.since_ns
        return (is_snapshot and not is_redelivered) or covers(write, earlier)

    if outdated := [w for w in same_run if is_outdated(w) and identity(w) != own]:
        rest = _without(state, outdated)
        kept = frozen.with_writes(
            rest, (*rest.writes, write), state.frozen_sources | frozen_sources
        )
        if is_snapshot:
            rest = replace(rest, former=removals.note_removed_edges(state, kept).former)
        return _add_unless_known(txn, rest, write, own, frozen_sources, only_adds=False)
    return _add_unless_known(txn, state, write, own, frozen_sources, only_adds=True)


def _add_unless_known(
    txn: Transaction,
    state: DatasetState,
    write: StoredLineage,
    own: object,
    frozen_sources: FrozenSources,
    *,
    only_adds: bool,
) -> DatasetState:
    """Save `state` with `write` appended, or noted as a repeat if known; return what was saved.

    `own` is the write's `identity`. `only_adds` says that the caller has removed no write from
    `state`. A history that has outgrown its limits is compacted.
    """
    sources = {source.key for source in write.inputs}
    name = write.job and write.job.name
    for at, known in enumerate(state.writes):
        if not (known.job and known.job.name == name and known.job == write.job):
            continue
        is_same_run = bool(write.run_id) and known.run_id == write.run_id
        may_equal = not known.inputs or known.inputs[0].key in sources
        if covers(known, write) if is_same_run else may_equal and identity(known) == own:
            txn.save(state, added=() if only_adds else None)
            return _note_repeat(txn, state, at, write)
    writes, reads_files = (*state.writes, write), compaction.reads_files(write)
    if only_adds and not (frozen_sources or reads_files or len(writes) > compaction.MAX_WRITES):
        txn.save(state := replace(state, writes=writes), added=sources)
        return state
    state = frozen.with_writes(state, writes, state.frozen_sources | frozen_sources)
    state = compaction.compact_history(state)
    txn.save(state := compaction.limit_files(txn, state) if reads_files else state)
    return state


def _note_repeat(
    txn: Transaction, state: DatasetState, at: int, write: StoredLineage
) -> DatasetState:
    """Store that the write at position `at` has run again as `write`, and return the new record.

    Only its fingerprint, last time and run id change, so that is no change for a catalog.
    """
    known = state.writes[at]
    if write.run_id and known.run_id == write.run_id:
        return state
    last_ns = max(known.last_ns, write.since_ns) if write.origin else 0
    noted = replace(known, fingerprint=write.fingerprint, last_ns=last_ns, run_id="")
    if noted != known:
        state = replace(state, writes=(*state.writes[:at], noted, *state.writes[at + 1 :]))
        txn.put(state.key, state)
    return state


def overwrite(
    txn: Transaction,
    old: DatasetState,
    state: DatasetState,
    dataset: Dataset,
    write: StoredLineage,
    frozen_sources: FrozenSources,
) -> DatasetState:
    """Save a dataset with `write` in place of the writes from before its run began; return it.

    `old` is the record before this fact, and its readers get frozen copies of the edges that go.
    The columns become those of `dataset` if it lists them all. Of a dataset that a node defines,
    the columns and the node's own writes stay.
    """
    own, is_nodes = identity(write), state.defined_by == "node"
    # Spark fills a table by an inner run, and then ends the outer one that says CREATE.
    began_ns = min(write.since_ns, txn.started_ns or write.since_ns)
    same, later = [], []
    for each in state.writes:
        is_of_this_run = bool(write.run_id) and each.run_id == write.run_id
        is_newer = max(each.since_ns, each.last_ns) > began_ns
        if identity(each) == own:
            same.append(each)
        elif is_newer or is_of_this_run or (is_nodes and not each.origin):
            later.append(each)
    known = state.frozen_sources | frozen_sources
    new = frozen.with_writes(state, [*(same or [write]), *later], known)
    new = removals.note_removed_edges(state, new)
    if not is_nodes:
        new = replace(new, complete=replace(new.complete, writes=True))
    if _lists_every_column(dataset) and not (later or is_nodes):
        paths = (edge.target_field for source in write.inputs for edge in source.edges)
        new = replace(new, columns=with_paths(distinct(dataset.schema), paths, nested=False))
        txn.save(replace(old, writes=new.writes, frozen_sources=new.frozen_sources, status="live"))
        new = removals.replace_columns(txn, old, new)
    removals.freeze_replaced_edges(txn, old, new)
    txn.save(new)
    life = replace(new.life, overwritten_ns=max(began_ns, new.life.overwritten_ns))
    txn.put(new.key, new := replace(new, life=life))
    txn.mark_replaced(new.key)
    return new


def _lists_every_column(overwritten: Dataset) -> bool:
    if overwritten.derivation and overwritten.derivation.all_columns:
        return True
    is_partial = overwritten.partial_schema or overwritten.lifecycle == "TRUNCATE"
    return bool(overwritten.schema) and not is_partial


def retract(txn: Transaction, key: Key, run_id: str, started_ns: int) -> None:
    """Take back the writes that only this run has stated, since it did not complete after all."""
    state = txn.dataset(key)
    if state and (own := [write for write in state.writes if write.run_id == run_id]):
        new = removals.note_removed_edges(state, _without(state, own))
        if state.life.overwritten_ns >= started_ns:  # the writes that it replaced are gone
            new = replace(new, complete=replace(new.complete, writes=False))
        txn.save(new)
        txn.touch(key)


def _without(state: DatasetState, writes: Iterable[StoredLineage]) -> DatasetState:
    going = set(map(id, writes))
    return frozen.with_writes(state, (write for write in state.writes if id(write) not in going))
