"""How a life begins and ends, and what its readers keep of it."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from msgspec.structs import replace

from ..facts import Dataset, Fact
from . import frozen, withheld
from .columns import Columns, members_below, parts_of
from .lineage import joined_inputs, without_repeats
from .names import ALIAS
from .state import (
    DatasetState,
    Ending,
    FrozenSource,
    Input,
    Key,
    KeyList,
    StoredEdge,
    StoredLineage,
    Version,
    is_dataset,
)
from .transaction import Transaction, ended_key

T = TypeVar("T")

_MAX_FORMER = 1024
_MAX_SYMLINKS = 16
_MAX_ENDED_LIVES = 48
_MAX_PAST_HANDED_DOWN = 8


def latest(earlier: Iterable[T], later: Iterable[T]) -> tuple[T, ...]:
    """Both, once each, as far as they are remembered."""
    return tuple(dict.fromkeys((*earlier, *later)))[-_MAX_FORMER:]


def new_state(key: Key, dataset: Dataset, fact: Fact) -> DatasetState:
    return DatasetState(
        key,
        dataset.name,
        dataset.type,
        dataset.physical,
        named_by_node=fact.origin is None,
        born_ns=fact.time_ns,
    )


def mention(txn: Transaction, key: Key, dataset: Dataset, fact: Fact) -> DatasetState:
    """The dataset's state, made if it is new. Another producer's symlinks become its names."""
    state = txn.dataset(key)
    if state is None:
        txn.save(new_state(key, dataset, fact), added=set())
        txn.forget_in_turn(key)
        state = txn.dataset(key)
        assert state
    if fact.origin is None:
        if not state.named_by_node:
            txn.put(key, state := replace(state, named_by_node=True))
    elif new := [link for link in dataset.symlinks if link not in state.symlinks]:
        new = new[: max(0, _MAX_SYMLINKS - len(state.symlinks))]
        for link in new:
            txn.put((ALIAS, link.namespace, link.name), KeyList((key,)))
        txn.save(state := replace(state, symlinks=(*state.symlinks, *new)), added=set())
    return state


def alive(txn: Transaction, state: DatasetState, time_ns: int) -> DatasetState:
    """The state of a dataset that is defined or written: a dropped one starts a new life."""
    if state.status == "dropped":
        txn.touch_readers(state.key)  # views follow the name, and copies of the old life must not
        return replace(state, status="live", life=state.life + 1, lifecycle="", born_ns=time_ns)
    if state.status == "live" and state.born_ns <= time_ns:
        return state
    return replace(state, status="live", born_ns=min(state.born_ns, time_ns))


def end(txn: Transaction, old: DatasetState, version: Version, renamed_to: Key | None) -> None:
    """A DROP. Writes that are newer than it, though they came first, are a new life's."""
    later = [write for write in old.writes if write.since_ns > version.time_ns]
    life = frozen.with_writes(old, (w for w in old.writes if w.since_ns <= version.time_ns))
    if (
        len(life.frozen_sources) > _MAX_PAST_HANDED_DOWN
    ):  # once here, and not again in each of its readers
        life = _untangled(txn, life)
    closed = frozen.without_loops(tied(txn, life))
    if old.status != "dropped":  # or else a life that we have not seen has ended
        read_later = version.time_ns if later else None
        hand_down(txn, closed, "dropped", heir=renamed_to, except_after_ns=read_later)
        for storage in withheld.storage_as_filled(txn, life):
            hand_down(txn, storage, "redefined", skip=life.key)
    txn.save(replace(closed, key=ended_key(old.key), withheld=(), status="dropped"))
    new = DatasetState(
        old.key,
        old.name,
        old.type,
        old.physical,
        "dropped",
        old.life,
        version=version,
        ended=version,
        writes_complete=True,
        lifecycle="DROP",
        former_names=old.former_names,
        clashes=old.clashes,
        named_by_node=old.named_by_node,
        revision=old.revision + 1,
        born_ns=old.born_ns,
        former_columns=latest(old.former_columns, Columns(old.columns).by_path),
    )
    new = replace(new, withheld=withheld.remember(txn, old, new, version.time_ns))
    if later:
        filled = Columns(old.columns)
        links = (link for write in later for source in write.inputs for link in source.edges)
        names = {found.parts[0] for link in links if (found := filled.nearest(link.target_field))}
        new = frozen.with_writes(alive(txn, new, later[0].since_ns), later, old.frozen_sources)
        new = replace(new, columns=tuple(field for field in old.columns if field.name in names))
    txn.save(new)
    txn.forget_in_turn(old.key)
    txn.mark_replaced(old.key)


def tied(txn: Transaction, life: DatasetState) -> DatasetState:
    """With its definition among its writes: an ended view no longer follows names."""
    if life.definition is None:
        return life
    known, inputs = dict(life.frozen_sources), []
    for source in life.definition.inputs:
        state, ended = txn.dataset(source.key), txn.dataset(ended_key(source.key))
        if state and state.status == "dropped":
            source = frozen.remember(source, [ended] if ended else [], "dropped", known)
        elif state and state.lists_every_column:  # a later column of the same name is another
            columns = Columns(state.columns)
            links = (
                x for x in source.edges if not x.source_field or columns.nearest(x.source_field)
            )
            source = replace(source, edges=tuple(links))
        inputs.append(source)
    writes = (replace(life.definition, inputs=tuple(inputs)), *life.writes)
    return replace(frozen.with_writes(life, writes, known), definition=None)


def hand_down(
    txn: Transaction,
    life: DatasetState,
    ending: Ending,
    *,
    heir: Key | None = None,
    is_gone: Callable[[str], bool] | None = None,
    except_after_ns: int | None = None,
    skip: Key | None = None,
) -> None:
    """Let what was written from `life`, or from its columns that go, keep its path through it.

    A view reads a name, so it follows the name; but what was written from the view keeps the path.
    """
    waiting, seen = deque([(life, ending)]), {life.key}
    while waiting:
        source, how = waiting.popleft()
        for reader in txn.readers(source.key):
            if reader.key == skip:
                continue
            own = source is life
            ends = "renamed" if own and reader.key == heir else how
            if reader.key != source.key or how != "dropped":
                _inherit(txn, reader, source, ends, is_gone if own else None, except_after_ns)
            if own and how != "redefined":
                txn.touch(reader.key)
            if reader.key not in seen and source.lineages and (view := _as_it_was(reader, source)):
                seen.add(reader.key)
                waiting.append((view, "redefined"))


def _inherit(
    txn: Transaction,
    reader: DatasetState,
    life: DatasetState,
    ending: Ending,
    is_gone: Callable[[str], bool] | None,
    except_after_ns: int | None,
) -> None:
    columns = Columns(life.columns if is_gone else ())

    def change(source: Input, known: dict[str, FrozenSource]) -> Sequence[Input]:
        if source.key != life.key:
            return [source]
        if source.frozen_id:
            earlier = known[source.frozen_id]
            if earlier.ending == "column" and ending in ("dropped", "renamed"):  # now its table too
                source = replace(
                    source, frozen_id=frozen.intern(FrozenSource(ending, earlier.lineages), known)
                )
            return [source]
        if ending == "redefined":
            before = frozen.remember(source, [life], ending, known)
            return [source, before] if known[before.frozen_id].lineages else [source]
        if is_gone is None:
            return [frozen.remember(source, [life], ending, known)]
        gone = tuple(link for link in source.edges if is_gone(link.source_field))
        gone += tuple(link for link in _member_links(source, columns) if is_gone(link.source_field))
        if not gone:
            return [source]
        staying = tuple(link for link in source.edges if not is_gone(link.source_field))
        ended = frozen.remember(replace(source, edges=gone), [life], ending, known)
        return [replace(source, edges=staying), ended] if staying else [ended]

    if except_after_ns is not None:  # the DROP came late, and these have read the next life
        later = [write for write in reader.writes if write.since_ns > except_after_ns]
        earlier = replace(reader, writes=tuple(w for w in reader.writes if w not in later))
        new = frozen.rewritten(earlier, change)
        new = frozen.with_writes(
            new, (*new.writes, *later), reader.frozen_sources | new.frozen_sources
        )
    else:
        new = frozen.rewritten(reader, change)
    if new is not reader:
        txn.save(folded(txn, new))


def _member_links(source: Input, columns: Columns) -> Iterator[StoredEdge]:
    """The links that each copy of a struct stands for."""
    for link in source.edges:
        struct = columns.find(link.source_field) if link.subtype == "IDENTITY" else None
        for member in columns.members(struct.path) if struct and link.target_field else ():
            below = members_below(member.path, len(parts_of(link.source_field)))
            yield link._replace(target_field=link.target_field + below, source_field=member.path)


def _as_it_was(view: DatasetState, source: DatasetState) -> DatasetState | None:
    """A view whose definition is tied to `source` as it is now; `None` if it does not read it."""
    definition = view.definition
    if not (definition and is_dataset(view.key)):
        return None
    known: dict[str, FrozenSource] = {}
    inputs = tuple(
        frozen.remember(each, [source], "redefined", known) if each.key == source.key else each
        for each in definition.inputs
    )
    if not any(life.lineages for life in known.values()):
        return None
    return replace(
        view, definition=replace(definition, inputs=inputs), writes=(), frozen_sources=known
    )


def folded(txn: Transaction, state: DatasetState) -> DatasetState:
    """Within bounds: what no catalog draws is summed up first, and then the oldest writes."""
    if _is_overgrown(state):
        state = _untangled(txn, state)
    while _is_overgrown(state):
        historic = _historic(state)
        going = historic[: (len(historic) + 1) // 2]
        going += (w for w in state.writes if w.job and w.job.name == frozen.SUMMARY_JOB)
        gone = set(map(id, going))
        staying = (write for write in state.writes if id(write) not in gone)
        state = frozen.with_writes(state, [_summary(txn, going, state.frozen_sources), *staying])
    return state


def _untangled(txn: Transaction, state: DatasetState) -> DatasetState:
    known = dict(state.frozen_sources)
    writes = [_with_one_earlier_state(txn, write, known) for write in state.writes]
    return frozen.with_writes(state, without_repeats(writes), known)


def _historic(state: DatasetState) -> list[StoredLineage]:
    return [write for write in state.writes if any(source.frozen_id for source in write.inputs)]


def _is_overgrown(state: DatasetState) -> bool:
    if not state.frozen_sources:
        return False
    is_many = len(state.writes) > _MAX_ENDED_LIVES and len(_historic(state)) > _MAX_ENDED_LIVES
    return is_many or frozen.is_too_tangled((), state.frozen_sources, _MAX_ENDED_LIVES)


def _summary(
    txn: Transaction, lineages: Sequence[StoredLineage], known: dict[str, FrozenSource]
) -> StoredLineage:
    """It is marked unsure if something was withheld at a stop that it leaves out."""
    known = frozen.reachable(lineages, known)
    behind = [*lineages, *(lineage for life in known.values() for lineage in life.lineages)]
    stops = {source.key for lineage in behind for source in lineage.inputs if source.frozen_id}
    is_unsure = any(stop.withheld for stop in filter(None, map(txn.dataset, stops)))
    return frozen.summary(lineages, known, is_unsure=is_unsure)


def _with_one_earlier_state(
    txn: Transaction, write: StoredLineage, known: dict[str, FrozenSource]
) -> StoredLineage:
    """With all that each source was made from before it was redefined, as one past."""
    inputs, earlier = [], dict[Key, list[Input]]()
    for source in write.inputs:
        if source.frozen_id and known[source.frozen_id].ending == "redefined":
            earlier.setdefault(source.key, []).append(source)
        else:
            inputs.append(source)
    for sources in earlier.values():
        lineages = [each for source in sources for each in known[source.frozen_id].lineages]
        name = frozen.intern(FrozenSource("redefined", (_summary(txn, lineages, known),)), known)
        inputs += joined_inputs(replace(source, frozen_id=name) for source in sources)
    return replace(write, inputs=tuple(inputs), shape=b"") if earlier else write
