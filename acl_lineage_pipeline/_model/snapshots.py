"""Taking a dataset's whole state from another model, as a fill or a reconcile offers it."""

from msgspec.structs import replace

from . import frozen
from .columns import merged
from .effect import Effect, StateChange
from .grants import with_kept_fields
from .lineage import with_links, without_repeats
from .repairs import put_snapshot
from .state import DatasetState, Records, Status, StoredLineage
from .withheld import remember, still_withheld


def merge_snapshot(records: Records, offered: DatasetState, *, is_whole: bool) -> StateChange:
    """Adopt the offer, joined with what is known. Unless it `is_whole`, what it lacks is kept."""
    known = records.get(offered.key)
    state = offered
    if isinstance(known, DatasetState) and (known.version or known.status == "live"):
        state = _joined(records, known, offered, is_whole)
    elif isinstance(known, DatasetState):  # it has only been named so far
        state = replace(offered, turn=known.turn)
        if offered.status == "mentioned":
            state = replace(state, columns=merged(known.columns, offered.columns))
    changes = {} if state == known else put_snapshot(records, state).records
    behind = (lineage for life in state.frozen_sources.values() for lineage in life.lineages)
    for source in (each for lineage in (*state.lineages, *behind) for each in lineage.inputs):
        if source.key not in changes and records.get(source.key) is None:
            name, kind, physical = source.dataset.name, source.dataset.type, source.dataset.physical
            life = state.frozen_sources.get(source.frozen_id)
            has_ended = life and life.ending in ("dropped", "renamed")
            status: Status = "dropped" if has_ended else "mentioned"
            changes[source.key] = DatasetState(
                source.key, name, kind, physical, status, named_by_node=True
            )
    return StateChange(changes, Effect(touched=(state.key,), changed=bool(changes)))


def _joined(
    records: Records, known: DatasetState, offered: DatasetState, is_whole: bool
) -> DatasetState:
    is_older = known.version and (not offered.version or offered.version.is_before(known.version))
    newer, older = (known, offered) if is_older else (offered, known)
    ended = newer.ended or older.ended
    state = newer
    if newer.status != "dropped" and older.status != "dropped":
        same_life = not (ended and older.version and older.version.is_before(ended))
        if same_life and newer.defined_by and not newer.digest and older.digest:
            state = _with_kept_definition(newer, older)
        elif same_life and not newer.columns_complete:
            state = replace(state, columns=merged(state.columns, older.columns))
        if not (is_whole and newer is offered and offered.writes_complete):
            state = _with_writes(state, older)
    state = replace(
        state,
        status=older.status if newer.status == "mentioned" else newer.status,
        ended=ended,
        life=known.life,
        revision=known.revision,
        turn=known.turn,
        born_ns=min(known.born_ns, offered.born_ns) if ended == older.ended else newer.born_ns,
        clashes=known.clashes or offered.clashes,
    )
    lapsed = remember(records, older, state, 0) if older is known else older.withheld
    state = replace(state, withheld=still_withheld([*lapsed, *state.withheld], state))
    return state if state == known else replace(state, revision=known.revision + 1)


def _with_kept_definition(unbound: DatasetState, bound: DatasetState) -> DatasetState:
    """The newer state has only seen definitions with no schema."""
    stated = (replace(grant, fields=grant.fields or {}) for grant in unbound.grants or ())
    return replace(
        unbound,
        columns=merged(bound.columns, unbound.columns),
        columns_complete=bound.columns_complete,
        defined_columns=bound.defined_columns,
        grants=None if unbound.grants is None else with_kept_fields(stated, bound.grants),
        definition=bound.definition,
        definition_complete=bound.definition_complete,
        digest=bound.digest,
    )


def _with_writes(state: DatasetState, other: DatasetState) -> DatasetState:
    """With those writes of `other` that belong to its life, into columns that it has."""
    began = max(state.ended.time_ns if state.ended else 0, state.overwritten_ns)
    names = {field.name for field in state.columns}
    gone = {f.name for f in other.columns if state.columns_complete and f.name not in names}

    def trimmed(write: StoredLineage) -> StoredLineage | None:
        return with_links(write, lambda link: link.target_field not in gone) if gone else write

    theirs = (trimmed(write) for write in other.writes if write.since_ns >= began)
    writes = without_repeats((*state.writes, *filter(None, theirs)))
    return frozen.with_writes(state, writes, state.frozen_sources | other.frozen_sources)
