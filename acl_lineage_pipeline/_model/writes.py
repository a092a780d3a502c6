"""What a completed write means."""

from collections.abc import Sequence

from msgspec.structs import replace

from ..facts import Dataset, Edge, Fact
from . import definitions, frozen, ingests, lives, repeats
from .columns import Columns, distinct, merged, with_paths
from .lineage import edges_by_target, identity, lineage_of, without_repeats
from .names import is_file
from .renames import Renames, copy_in
from .sources import Sources
from .state import (
    DatasetState,
    Ending,
    FrozenSource,
    Input,
    Key,
    PendingRename,
    StoredLineage,
    Version,
)
from .transaction import Transaction, ended_key, waiting_key

_MAX_WRITES = 2000
_MAX_WRITES_FROM_FILES = 100
_MAX_TABLE_EDGES = 100_000
_STARTS_AFRESH = ("OVERWRITE", "TRUNCATE", "CREATE")


def write(txn: Transaction, fact: Fact, keys: Sequence[Key], renames: Renames, now_ns: int) -> None:
    _Write(txn, fact, keys, renames, now_ns).apply(copy_in(fact, keys))


class _Write:
    """Works out which lives a write reads and fills, and adds its lineage to them."""

    def __init__(
        self,
        txn: Transaction,
        fact: Fact,
        keys: Sequence[Key],
        renames: Renames,
        now_ns: int,
    ) -> None:
        self._txn, self._fact, self._keys, self._renames = txn, fact, keys, renames
        self._now_ns, self._shape = now_ns, repeats.shape_of(txn, fact)
        self._outputs = {keys[index]: fact.datasets[index] for index in fact.outputs}
        self._version = Version(fact.time_ns, fact.node, fact.seq)
        self._is_from_the_future = definitions.is_from_the_future(fact, now_ns)

    def apply(self, copy: tuple[Key, Key] | None) -> None:
        txn, fact, keys, renames = self._txn, self._fact, self._keys, self._renames
        read = {keys[index] for index in (*fact.inputs, *(edge.source for edge in fact.edges))}
        ended: dict[Key, Ending] = {key: "dropped" for key in read if self._reads_ended_life(key)}
        txn.renames = bool(ended)
        joined = None
        if copy and copy[0] in ended:
            pending = renames.waiting_for(copy[0])
            joined = pending if pending and pending.new == copy[1] else None
            if joined or renames.lacks_an_heir(copy[0]) or self._was_renamed(*copy):
                ended[copy[0]] = "renamed"
        elif copy:
            renames.copied = copy
        in_doubt = [key for key, ending in ended.items() if self._next_life(key, ending)]
        sources = Sources(txn, fact, keys, fact.edges, ended=ended, in_doubt=in_doubt)
        edges = edges_by_target(fact, keys)
        outputs = self._outputs
        unlinked = self._table_edges(len(outputs))
        for key, dataset in outputs.items():
            own = edges.get(key, [])
            if dataset.lifecycle == "DROP" and fact.origin:
                definitions.drop(txn, fact, key, dataset, self._now_ns, None)
            else:
                # Column edges tell the outputs apart; without them any input may be in any output.
                tables = fact.inputs if len(outputs) == 1 else () if own else unlinked
                self._fill(self._life(key, dataset, joined), dataset, own, tables, sources, ended)
        if joined:
            renames.join(joined)

    def _table_edges(self, outputs: int) -> Sequence[int]:
        inputs = self._fact.inputs
        return inputs[: _MAX_TABLE_EDGES // outputs] if outputs > 1 else inputs

    def _is_before_the_end(self, state: DatasetState) -> bool:
        if state.ended is None or self._is_from_the_future:
            return False
        return self._version.is_before(state.ended) or self._version.is_same_fact(state.ended)

    def _is_before_the_birth(self, state: DatasetState) -> bool:
        is_earlier = state.ended is not None and self._fact.time_ns < state.born_ns
        return is_earlier or self._is_before_the_end(state)

    def _reads_ended_life(self, key: Key) -> bool:
        state = self._txn.dataset(key)
        if state is None:
            return False
        if self._is_before_the_end(state):
            return True
        if self._renames.waiting_for(key):
            return True
        if self._is_before_the_birth(state) and key not in self._outputs:
            return True
        # A statement that reads and writes one name has found it there again.
        return state.status == "dropped" and key not in self._outputs

    def _was_renamed(self, old: Key, new: Key) -> bool:
        """True if this run is a repeat of the one that was taken for a RENAME."""
        state = self._txn.dataset(new)
        return state is not None and any(
            source.key == old
            and source.frozen_id
            and state.frozen_sources[source.frozen_id].ending == "renamed"
            for known in state.writes
            for source in known.inputs
        )

    def _life(self, key: Key, dataset: Dataset, joined: PendingRename | None) -> DatasetState:
        """The state of the life that this write fills."""
        txn = self._txn
        state = lives.mention(txn, key, dataset, self._fact)
        txn.touch(key)
        rename = self._renames.waiting_for(key)
        has_ended = state.status == "dropped" or (joined and joined.new_life != state.life)
        if self._is_before_the_end(state) or (joined and has_ended and not rename):
            aside = ended_key(key)
        elif rename and (not joined or has_ended):
            self._renames.held_a_write(rename)
            aside = waiting_key(key)
        else:
            return lives.alive(txn, state, self._time_ns(state))
        txn.writes_ended_life = True
        return txn.dataset(aside) or replace(lives.new_state(aside, dataset, self._fact), life=0)

    def _time_ns(self, state: DatasetState) -> int:
        if self._is_from_the_future:
            return state.version.time_ns if state.version else 0
        return self._fact.time_ns

    def _fill(
        self,
        state: DatasetState,
        dataset: Dataset,
        edges: Sequence[Edge],
        tables: Sequence[int],
        sources: Sources,
        ended: dict[Key, Ending],
    ) -> None:
        txn, fact = self._txn, self._fact
        is_of_an_earlier_life = state.key[0].startswith("ended") and self._is_before_the_end(state)
        if is_of_an_earlier_life or (fact.origin and fact.time_ns < state.overwritten_ns):
            return
        old = state
        if listed := self._columns_since(state):
            kept = [e for e in edges if not e.target_field or listed.nearest(e.target_field)]
            lost = {edge.source for edge in edges} - {edge.source for edge in kept}
            edges, tables = kept, [index for index in tables if index not in lost]
            if lost and not (edges or tables):
                return
        else:
            columns = merged(state.columns, dataset.schema)
            paths = (edge.target_field for edge in edges)
            state = replace(state, columns=with_paths(columns, paths, nested=fact.origin is None))
        if fact.origin:
            state = _with_foreign_tags(state, dataset)
        lineage = lineage_of(fact, self._keys, edges, tables, Columns(state.columns), sources.about)
        known: dict[str, FrozenSource] = {}
        inputs = tuple(each for s in lineage.inputs for each in self._as_it_was(s, ended, known))
        lineage = replace(
            lineage,
            inputs=inputs,
            since_ns=self._time_ns(state),
            shape=b"" if known else self._shape,
        )
        if fact.origin and dataset.lifecycle in _STARTS_AFRESH and state.defined_by != "node":
            state = self._overwritten(old, state, dataset, lineage, known)
        else:
            state = add(txn, state, ingests.with_suspects(txn, fact, state.key, lineage), known)
        if state.key[0].startswith("ended"):
            _reach_heirs(txn, old, state)
        elif fact.origin and edges:
            ingests.explain(txn, fact, state.key)
        was_missed = old.columns_complete or any(field.fields for field in state.columns)
        if state.columns != old.columns and was_missed:
            txn.touch_readers(state.key)  # an edge may start at a new column, or reach a new member

    def _as_it_was(
        self, source: Input, ended: dict[Key, Ending], known: dict[str, FrozenSource]
    ) -> list[Input]:
        """A source, with what has ended of it since this write tied to the past."""
        if source.key not in ended:
            listed = self._columns_since(self._txn.dataset(source.key))
            read = (link for link in source.edges if listed and link.source_field)
            gone = {link: None for link in read if listed and not listed.nearest(link.source_field)}
            if not gone:
                return [source]
            staying = tuple(link for link in source.edges if link not in gone)
            removed = frozen.remember(replace(source, edges=tuple(gone)), [], "column", known)
            return [replace(source, edges=staying), removed] if staying else [removed]
        held = (ended_key(source.key), waiting_key(source.key))
        life = list(filter(None, map(self._txn.dataset, held)))
        if life and self._is_before_the_birth(life[0]):  # it read a life before that one
            life = []
        inputs = [frozen.remember(source, life, ended[source.key], known)]
        if state := self._next_life(source.key, ended[source.key]):
            inputs.append(frozen.remember(source, [state, *life[1:]], "redefined", known))
        return inputs

    def _next_life(self, key: Key, ending: Ending) -> DatasetState | None:
        """What this write read in place of the ended life, if the pending RENAME was none."""
        is_in_doubt = ending != "renamed" and self._renames.waiting_for(key)
        state = self._txn.dataset(key) if is_in_doubt else None
        return state if state and state.status == "live" else None

    def _columns_since(self, state: DatasetState | None) -> Columns | None:
        """Those of a whole definition that is newer than this write. Any other has gone since."""
        if not (state and state.columns_complete and state.defined_columns and state.version):
            return None
        is_newer = self._version.is_before(state.version)
        return Columns(state.columns[: state.defined_columns]) if is_newer else None

    def _overwritten(
        self,
        old: DatasetState,
        state: DatasetState,
        dataset: Dataset,
        lineage: StoredLineage,
        known: dict[str, FrozenSource],
    ) -> DatasetState:
        txn, own = self._txn, identity(lineage)
        same = [each for each in state.writes if identity(each) == own]
        # Spark fills a table by an inner run, and then ends the outer one that says CREATE.
        began_ns = min(lineage.since_ns, txn.started_ns or lineage.since_ns)
        later = [each for each in state.writes if max(each.since_ns, each.last_ns) > began_ns]
        writes = without_repeats([*(same or [lineage]), *later])
        new = replace(
            frozen.with_writes(state, writes, state.frozen_sources | known), writes_complete=True
        )
        if dataset.schema and dataset.lifecycle != "TRUNCATE" and not later:
            paths = (link.target_field for source in lineage.inputs for link in source.edges)
            new = replace(new, columns=with_paths(distinct(dataset.schema), paths, nested=False))
            txn.save(
                replace(old, writes=new.writes, frozen_sources=new.frozen_sources, status="live")
            )
            new = definitions.with_all_columns(txn, old, new)
        definitions.keep_replaced_paths(txn, old, new)
        txn.save(new)
        txn.put(new.key, new := replace(new, overwritten_ns=max(began_ns, new.overwritten_ns)))
        txn.mark_replaced(new.key)
        return new


def add(
    txn: Transaction, state: DatasetState, lineage: StoredLineage, known: dict[str, FrozenSource]
) -> DatasetState:
    """Save `state` with one more write, unless it has that one already."""
    own = identity(lineage)
    sources = {source.key for source in lineage.inputs}
    for at, each in enumerate(state.writes):
        first = each.inputs[0].key if each.inputs else None
        if each.job == lineage.job and (not first or first in sources) and identity(each) == own:
            txn.save(state, added=set())
            last_ns = max(each.last_ns, lineage.since_ns) if lineage.origin else 0
            if (each.shape, each.last_ns) != (lineage.shape, last_ns):
                writes = (*state.writes[:at], replace(each, shape=lineage.shape, last_ns=last_ns))
                txn.put(state.key, state := replace(state, writes=writes + state.writes[at + 1 :]))
            return state
    writes = (*state.writes, lineage)
    if known or len(writes) > _MAX_WRITES or any(is_file(s.dataset) for s in lineage.inputs):
        state = _bounded(
            lives.folded(txn, frozen.with_writes(state, writes, state.frozen_sources | known))
        )
        txn.save(state)
    else:
        txn.save(state := replace(state, writes=writes), added=sources)
    return state


def _bounded(state: DatasetState) -> DatasetState:
    """Less its oldest writes from files, of which only the files go, and then its oldest of all."""
    writes = list(state.writes)
    from_files = [at for at, w in enumerate(writes) if any(is_file(s.dataset) for s in w.inputs)]
    if len(from_files) > _MAX_WRITES_FROM_FILES:
        oldest = writes[from_files[0]]
        rest = tuple(source for source in oldest.inputs if not is_file(source.dataset))
        writes[from_files[0] : from_files[0] + 1] = (
            [replace(oldest, inputs=rest, shape=b"")] if rest else []
        )
        state = frozen.with_writes(state, without_repeats(writes) if rest else writes)
    if len(state.writes) > _MAX_WRITES:
        state = frozen.with_writes(state, state.writes[-_MAX_WRITES:])
        state = replace(state, writes_complete=False, writes_lost=True)
    return state


def _with_foreign_tags(state: DatasetState, dataset: Dataset) -> DatasetState:
    tags = tuple(tag for tag in dataset.tags if not tag.key.startswith("acl.role."))
    return replace(state, tags=tags) if tags and state.defined_by != "node" else state


def _reach_heirs(txn: Transaction, before: DatasetState, life: DatasetState) -> None:
    """A write that comes after its life has ended is also part of what was made from that life."""
    key = (life.key[0].removeprefix("ended "), life.key[1], life.key[2])
    began_ns = life.ended.time_ns if life.ended else 0

    def change(source: Input, known: dict[str, FrozenSource]) -> Sequence[Input]:
        held = known.get(source.frozen_id) if source.key == key else None
        if held is None or frozen.remember(source, [before], held.ending, {}) != source:
            return [source]
        return [frozen.remember(source, [life], held.ending, known)]

    for reader in txn.readers(key) if life.writes != before.writes else ():
        if reader.key != life.key and any(each.since_ns >= began_ns for each in reader.writes):
            new = frozen.rewritten(reader, change)
            if new is not reader:
                txn.save(new)
                txn.touch(new.key)
