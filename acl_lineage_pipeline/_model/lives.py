"""How a dataset's life begins and ends, and what its readers keep of it.

A life runs from a CREATE, or a first write, to a DROP. The name may then get another life.

    CREATE TABLE stage AS SELECT ssn FROM people;   -- 1
    CREATE VIEW recent AS SELECT ssn FROM stage;    -- 2
    INSERT INTO report SELECT ssn FROM stage;       -- 3
    DROP TABLE stage;                               -- 4
    CREATE TABLE stage AS SELECT ssn FROM other;    -- 5

After 3, `stage` is in life 1, and has the readers `recent` and `report`.

Step 4 empties its record and marks it "dropped". Its last contents move to `ended_key(stage)`, for
a write that comes late. `report` still holds the data, so its input `stage` is frozen: it keeps a
copy of "from `people.ssn`" (see `frozen.py`). `recent` holds no data and reads a name, so it stays
as it is.

Step 5 starts life 2. Now `recent` comes from `other` through `stage`, and `report` still comes from
`people`, and gains nothing from `other`.
"""

from collections import deque
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from ..facts import Dataset, Fact
from . import frozen, readers, structs
from .columns import Columns
from .compaction import compact_history, latest, merge_redefinitions
from .details import merged_details
from .frozen import FrozenSources
from .names import plain_name
from .state import (
    Completeness,
    DatasetState,
    Ending,
    Former,
    FrozenSource,
    InForce,
    Input,
    Key,
    Life,
    Version,
    is_dataset,
)
from .transaction import Transaction, all_inputs, ended_key

MAX_SYMLINKS = 16

_MAX_FROZEN_SOURCES_PASSED_ON = 8
_MAX_LOOPS = 8


def new_state(key: Key, dataset: Dataset, fact: Fact) -> DatasetState:
    """Make the record of a dataset that `fact` is the first to name."""
    return DatasetState(
        key,
        plain_name(*dataset.id) if fact.origin else dataset.name,
        dataset.type,
        dataset.physical,
        life=Life(began_ns=fact.time_ns),
        named_by_node=fact.origin is None,
    )


def mention(txn: Transaction, key: Key, dataset: Dataset, fact: Fact) -> DatasetState:
    """Return the record of a dataset that a fact names, and create it if it is new.

    The symlinks in another producer's event become aliases of the record.
    """
    state = txn.dataset(key)
    if state is None:
        txn.save(state := new_state(key, dataset, fact), added=())
        txn.index_names(state)
        txn.evict_later(key)
        state = txn.dataset(key)
        assert state
    if fact.origin is None:
        if not state.named_by_node:
            txn.put(key, state := replace(state, named_by_node=True))
    elif new := [link for link in dataset.symlinks if link not in state.symlinks]:
        new = new[: max(0, MAX_SYMLINKS - len(state.symlinks))]
        txn.save(state := replace(state, symlinks=(*state.symlinks, *new)), added=())
        txn.index_names(state)
    return state


def make_live(txn: Transaction, state: DatasetState, time_ns: int) -> DatasetState:
    """Return a dataset as "live" since `time_ns` or earlier, for the caller to save.

    A dropped one starts its next life, and its readers are touched.
    """
    life = state.life
    if state.status == "dropped":
        txn.touch_readers(state.key)  # views follow the name, and copies of the old life must not
        return replace(
            state,
            status="live",
            life=replace(life, number=life.number + 1, began_ns=time_ns),
            in_force=replace(state.in_force, lifecycle=""),
        )
    if state.status == "live" and life.began_ns <= time_ns:
        return state
    return replace(state, status="live", life=replace(life, began_ns=min(life.began_ns, time_ns)))


def end_life(txn: Transaction, old: DatasetState, drop: Version, renamed_to: Key | None) -> None:
    """Drop a dataset: freeze it in its readers, copy it to `ended_key`, and empty its record.

    It is also queued for eviction. If the DROP comes late, the writes that are newer than it start
    the next life at once. `renamed_to` is its new name, if the DROP is part of a RENAME.
    """
    later = [write for write in old.writes if write.since_ns > drop.time_ns]
    life = frozen.with_writes(old, (w for w in old.writes if w.since_ns <= drop.time_ns))
    if len(life.frozen_sources) > _MAX_FROZEN_SOURCES_PASSED_ON:  # once, and not in each reader
        life = merge_redefinitions(life)
    ended = freeze_self_reads(freeze_definition(txn, life), "dropped")
    if old.status != "dropped":  # or else a life that we have not seen has ended
        _archive_readers_of_earlier_lives(txn, old.key)
        until_ns = drop.time_ns if later else None
        freeze_in_readers(txn, ended, "dropped", renamed_to=renamed_to, until_ns=until_ns)
    txn.save(replace(ended, key=ended_key(old.key), status="dropped"))
    new = _emptied(old, drop)
    if later:
        filled = Columns(old.columns)
        edges = (edge for write in later for source in write.inputs for edge in source.edges)
        names = {found.parts[0] for edge in edges if (found := filled.nearest(edge.target_field))}
        new = frozen.with_writes(make_live(txn, new, later[0].since_ns), later, old.frozen_sources)
        new = replace(new, columns=tuple(field for field in old.columns if field.name in names))
    txn.save(new)
    txn.evict_later(old.key)
    txn.mark_replaced(old.key)


def _emptied(old: DatasetState, drop: Version) -> DatasetState:
    """Return the record of a dropped dataset, with no columns, grants or lineage.

    It keeps its names, the paths that it had, and the times by which late facts are recognised.
    """
    return DatasetState(
        old.key,
        old.name,
        old.type,
        old.physical,
        "dropped",
        version=drop,
        life=Life(old.life.number, old.life.began_ns, last_drop=drop, misdated=old.life.misdated),
        complete=Completeness(writes=True),
        in_force=InForce("DROP", revision=old.in_force.revision + 1),
        former=Former(old.former.names, latest(old.former.columns, Columns(old.columns).by_path)),
        named_by_node=old.named_by_node,
        shares_name=old.shares_name,
        details=merged_details(old.details, None, drop.time_ns),
    )


def _archive_readers_of_earlier_lives(txn: Transaction, key: Key) -> None:
    """Archive the readers that have only frozen copies of `key`, so that later facts skip them."""
    for reader in txn.readers(key):
        frozen_ids = {source.frozen_id for source in all_inputs(reader) if source.key == key}
        copies = map(reader.frozen_sources.get, frozen_ids)
        if all(copy and copy.ending != "column" for copy in copies):
            readers.archive(txn, key, reader.key)


def freeze_definition(txn: Transaction, life: DatasetState) -> DatasetState:
    """Return a dropped view pinned to its sources as they were, not to later tables of their names.

    Its definition becomes the first of its writes, which are frozen when their sources end. A
    dataset with no definition has no such write. In either, `structs.pin_members` is applied.
    """
    if life.definition is None:
        return structs.pin_members(txn, life)
    known, inputs = dict(life.frozen_sources), []
    for source in life.definition.inputs:
        state, ended = txn.dataset(source.key), txn.dataset(ended_key(source.key))
        if state and state.status == "dropped":
            source = frozen.freeze(source, [ended] if ended else [], "dropped", known)
        elif state and state.lists_every_column:  # a later column of the same name is another
            has = Columns(state.columns).nearest
            edges = (e for e in source.edges if not e.source_field or has(e.source_field))
            source = replace(source, edges=tuple(edges))
        inputs.append(source)
    writes = (replace(life.definition, inputs=tuple(inputs)), *life.writes)
    life = replace(frozen.with_writes(life, writes, known), definition=None)
    return structs.pin_members(txn, life)


def freeze_self_reads(
    life: DatasetState, ending: Ending, is_gone: Callable[[str], bool] | None = None
) -> DatasetState:
    """Return a table with its reads of what it is losing frozen, or they would follow the name.

    It loses the columns that `is_gone` accepts, or else all. `UPDATE t SET b = a` may have run any
    number of times, so the loop is unrolled until one more round adds no path.
    """

    def unrolled(inner: DatasetState) -> DatasetState:
        return frozen.map_inputs(life, _freezer(inner, life, ending, is_gone))

    def paths(state: DatasetState) -> set[object]:
        inputs = (source for write in state.writes for source in write.inputs)
        bridged = frozen.Bridge(state.frozen_sources).inputs(inputs)
        return {(source.key, edge) for source in bridged for edge in source.edges}

    result = unrolled(replace(life, writes=()))
    for _ in range(_MAX_LOOPS if result is not life else 0):
        result, shallower = unrolled(result), result
        if paths(result) == paths(shallower):
            break
    return result


def freeze_in_readers(
    txn: Transaction,
    life: DatasetState,
    ending: Ending,
    *,
    renamed_to: Key | None = None,
    is_gone: Callable[[str], bool] | None = None,
    until_ns: int | None = None,
) -> None:
    """Give every dataset that was written from `life` a frozen copy of what `life` is made from.

    That includes those written from a view of it; the view itself goes on following the name. The
    readers are saved, and the direct ones touched unless `ending` is "redefined". The reader
    `renamed_to` gets the ending "renamed". With `is_gone`, only the edges from the columns that it
    accepts are frozen. With `until_ns`, only the writes up to that time are.
    """
    waiting, seen = deque([(life, ending)]), {life.key}
    while waiting:
        source, how = waiting.popleft()
        is_direct = source is life
        for reader in txn.readers(source.key):
            if reader.key != source.key or how != "dropped":
                own = "renamed" if is_direct and reader.key == renamed_to else how
                change = _freezer(source, reader, own, is_gone if is_direct else None)
                _change_writes(txn, reader, change, until_ns)
            if is_direct and how != "redefined":
                txn.touch(reader.key)
            if reader.key not in seen and source.lineages and (view := _view_over(reader, source)):
                seen.add(reader.key)
                waiting.append((view, "redefined"))


def _freezer(
    life: DatasetState, reader: DatasetState, ending: Ending, is_gone: Callable[[str], bool] | None
) -> Callable[[Input, FrozenSources], Sequence[Input]]:
    """Return the function for `frozen.map_inputs` that freezes a reader's inputs from `life`."""
    read, filled = structs.of(life), structs.of(reader)
    own = {id(source) for write in reader.writes for source in write.inputs} if read.by_path else ()

    def change(source: Input, known: FrozenSources) -> Sequence[Input]:
        if source.key != life.key:
            return [source]
        if source.frozen_id:
            earlier = known[source.frozen_id]
            if earlier.ending == "column" and ending in ("dropped", "renamed"):  # now its table too
                whole = frozen.intern(FrozenSource(ending, earlier.lineages), known)
                source = replace(source, frozen_id=whole)
            return [source]
        if ending == "redefined":
            before = frozen.freeze(source, [life], ending, known)
            return [source, before] if known[before.frozen_id].lineages else [source]
        # An input behind a frozen source filled that source's columns, and not the reader's.
        target = filled if id(source) in own else Columns(())
        if is_gone is None:
            return [frozen.freeze(structs.spelled_out(source, read, target), [life], ending, known)]
        edges = (*source.edges, *structs.member_edges(source, read, target))
        if not (gone := tuple(edge for edge in edges if is_gone(edge.source_field))):
            return [source]
        staying = tuple(edge for edge in source.edges if not is_gone(edge.source_field))
        ended = structs.spelled_out(replace(source, edges=gone), read, target)
        ended = frozen.freeze(ended, [life], ending, known)
        return [replace(source, edges=staying), ended] if staying else [ended]

    return change


def _change_writes(
    txn: Transaction,
    reader: DatasetState,
    change: Callable[[Input, FrozenSources], Sequence[Input]],
    until_ns: int | None,
) -> None:
    """Apply `change` to the inputs of a reader's writes up to `until_ns`, and save the reader."""
    if until_ns is None:
        new = frozen.map_inputs(reader, change)
    else:  # the DROP came late, and the later writes have read the next life
        earlier = tuple(write for write in reader.writes if write.since_ns <= until_ns)
        later = (write for write in reader.writes if write.since_ns > until_ns)
        new = frozen.map_inputs(replace(reader, writes=earlier), change)
        known = reader.frozen_sources | new.frozen_sources
        new = frozen.with_writes(new, (*new.writes, *later), known)
    if new is not reader:
        txn.save(compact_history(new))


def _view_over(view: DatasetState, source: DatasetState) -> DatasetState | None:
    """Return a copy of `view` whose definition has `source` frozen, as it is made today.

    Return `None` if it has no definition, or if `source` has no lineage into the columns it reads.
    """
    definition = view.definition
    if not (definition and is_dataset(view.key)):
        return None
    known: FrozenSources = {}
    inputs = tuple(
        frozen.freeze(each, [source], "redefined", known) if each.key == source.key else each
        for each in definition.inputs
    )
    if not any(copy.lineages for copy in known.values()):
        return None
    definition = replace(definition, inputs=inputs)
    return replace(view, definition=definition, writes=(), frozen_sources=known)
