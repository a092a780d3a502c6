"""Merging a snapshot of a dataset from another state into this one, as a backfill does.

If the catalog's file has `report` from `people`, and the pipeline's snapshot has it from `staff`,
the file ends up with both writes. Only a snapshot from a state that has seen the dataset's whole
life removes the first. The newer definition wins, whichever side has it.
"""

from msgspec.structs import replace

from . import frozen
from .columns import merged
from .details import merged_details
from .effect import Effect, StateChange
from .grants import with_kept_fields
from .lineage import deduplicate, filter_edges
from .repairs import put_snapshot
from .state import DatasetState, Records, Status, StoredLineage
from .transaction import all_inputs


def merge_snapshot(records: Records, snapshot: DatasetState, *, is_whole: bool) -> StateChange:
    """Return the change that merges another state's record of a dataset into `records`.

    Its sources get records too. The newer definition wins. `is_whole` says that the other state has
    seen the whole history; without that, no write goes merely because the snapshot lacks it.
    """
    known = records.get(snapshot.key)
    state = snapshot
    if isinstance(known, DatasetState) and (known.version or known.status == "live"):
        state = _merged(known, snapshot, is_whole)
    elif isinstance(known, DatasetState):  # it has only been mentioned so far
        state = replace(snapshot, queue_position=known.queue_position)
        if snapshot.status == "mentioned":
            state = replace(state, columns=merged(known.columns, snapshot.columns))
    changes = {} if state == known else put_snapshot(records, state).records
    for source in all_inputs(state):
        if source.key not in changes and records.get(source.key) is None:
            name, kind, physical = source.dataset.name, source.dataset.type, source.dataset.physical
            copy = state.frozen_sources.get(source.frozen_id)
            has_ended = copy and copy.ending in ("dropped", "renamed")
            status: Status = "dropped" if has_ended else "mentioned"
            changes[source.key] = DatasetState(
                source.key, name, kind, physical, status, named_by_node=True
            )
    return StateChange(changes, Effect(touched=(state.key,), changed=bool(changes)))


def _merged(known: DatasetState, snapshot: DatasetState, is_whole: bool) -> DatasetState:
    """Merge two records of one dataset, starting from that with the newer definition or DROP.

    The other adds its writes and the columns that may be missing, unless either is dropped. Its
    writes are not added if the newer is the snapshot, `is_whole`, and knows all of its writes.
    """
    is_older = known.version and (not snapshot.version or snapshot.version.is_before(known.version))
    newer, older = (known, snapshot) if is_older else (snapshot, known)
    drops = filter(None, (newer.life.last_drop, older.life.last_drop))
    last_drop = max(drops, key=lambda drop: drop.time_ns, default=None)
    newer = _without_writes_ended_in(newer, older)
    state = newer
    if newer.status != "dropped" and older.status != "dropped":
        same_life = not (last_drop and older.version and older.version.is_before(last_drop))
        if same_life and newer.defined_by and not newer.in_force.digest and older.in_force.digest:
            state = _with_definition_of(newer, older)
        elif same_life and not newer.complete.columns:
            state = replace(state, columns=merged(state.columns, older.columns))
        if not (is_whole and newer is snapshot and snapshot.complete.writes):
            state = _with_writes_of(state, older)
    began_ns, drop_ns = newer.life.began_ns, last_drop.time_ns if last_drop else 0
    if last_drop == older.life.last_drop:
        began_ns = min(began_ns, older.life.began_ns)
    state = replace(
        state,
        status=older.status if newer.status == "mentioned" else newer.status,
        life=replace(state.life, number=known.life.number, began_ns=began_ns, last_drop=last_drop),
        in_force=replace(state.in_force, revision=known.in_force.revision),
        details=merged_details(known.details, snapshot.details, drop_ns),
        queue_position=known.queue_position,
        shares_name=known.shares_name or snapshot.shares_name,
    )
    if state == known:
        return state
    return replace(state, in_force=replace(state.in_force, revision=known.in_force.revision + 1))


def _without_writes_ended_in(state: DatasetState, other: DatasetState) -> DatasetState:
    """Return `state` without the writes from before a DROP or overwrite that only `other` saw."""
    ended_ns = max(other.life.last_drop_ns, other.life.overwritten_ns)
    if ended_ns <= max(state.life.last_drop_ns, state.life.overwritten_ns):
        return state
    writes = tuple(each for each in state.writes if max(each.since_ns, each.last_ns) >= ended_ns)
    life = replace(state.life, overwritten_ns=other.life.overwritten_ns)
    return frozen.with_writes(replace(state, life=life), writes, state.frozen_sources)


def _with_definition_of(unbound: DatasetState, bound: DatasetState) -> DatasetState:
    """Return `unbound` with the columns, edges and field tags of the older record `bound`.

    `unbound` has seen only definitions with no schema, which say nothing of those.
    """
    stated = (replace(grant, fields=grant.fields or {}) for grant in unbound.grants or ())
    return replace(
        unbound,
        columns=merged(bound.columns, unbound.columns),
        defined_columns=bound.defined_columns,
        grants=None if unbound.grants is None else with_kept_fields(stated, bound.grants),
        definition=bound.definition,
        complete=replace(bound.complete, writes=unbound.complete.writes),
        in_force=replace(bound.in_force, lifecycle=unbound.in_force.lifecycle),
    )


def _with_writes_of(state: DatasetState, other: DatasetState) -> DatasetState:
    """Return `state` plus the writes of `other` since the last DROP or overwrite of `state`.

    Edges into columns that `state` is known to lack are left out.
    """
    began_ns = max(state.life.last_drop_ns, state.life.overwritten_ns)
    names = {field.name for field in state.columns}
    gone = {f.name for f in other.columns if state.complete.columns and f.name not in names}

    def trimmed(write: StoredLineage) -> StoredLineage | None:
        return filter_edges(write, lambda edge: edge.target_field not in gone) if gone else write

    theirs = (trimmed(write) for write in other.writes if write.since_ns >= began_ns)
    writes = deduplicate((*state.writes, *filter(None, theirs)))
    return frozen.with_writes(state, writes, state.frozen_sources | other.frozen_sources)
