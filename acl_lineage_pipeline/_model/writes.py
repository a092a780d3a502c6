"""What a completed write does to the state: which lives it read, and which life it filled.

    INSERT INTO report SELECT ssn FROM stage;       -- at 10:00, but delivered last
    DROP TABLE stage;                               -- at 10:01

A write that comes in order adds its columns and its lineage to its output. This one is late, so its
input is frozen to the ended life of `stage`, as the DROP would have done. In the same way a late
write *into* `stage` goes to that ended life, and does not bring the table back.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from ..facts import TABLE_EDGE, Dataset, Edge, Fact
from . import contents, definitions, frozen, lives, removals
from .columns import Columns, merged, with_paths
from .datasets import ROLE_TAG_PREFIX
from .frozen import FrozenSources
from .lineage import lineage_of
from .names import is_file
from .renames import Renames, copy_in
from .sources import Sources
from .state import DatasetState, Ending, Input, Key, Life, PendingRename, StoredLineage, Version
from .transaction import Transaction, all_inputs, ended_key, waiting_key

_MAX_TABLE_EDGES = 100_000
_OVERWRITES = ("OVERWRITE", "TRUNCATE", "CREATE")


class Write:
    """One completed write, on its way into the state."""

    def __init__(
        self,
        txn: Transaction,
        fact: Fact,
        keys: Sequence[Key],
        renames: Renames,
        now_ns: int,
        fingerprint: bytes = b"",
    ) -> None:
        """`keys` are those of the fact's datasets, and `fingerprint` is from `repeats.py`."""
        self._txn, self._fact, self._keys, self._renames = txn, fact, keys, renames
        self._now_ns, self._fingerprint = now_ns, fingerprint
        self._outputs = {keys[index]: fact.datasets[index] for index in fact.outputs}
        self._read = {keys[at] for at in (*fact.inputs, *(edge.source for edge in fact.edges))}
        self._version = Version.of(fact)
        self._is_from_the_future = definitions.is_from_the_future(fact, now_ns)
        self._ended: dict[Key, Ending] = {
            key: "dropped" for key in self._read if self._reads_ended_life(key)
        }
        """The sources of which it read a life that has ended since."""

    def apply(self, *, is_rename: bool = False) -> None:
        """Add the write's columns and lineage to each of its outputs, and save them.

        An output that another producer marks DROP is dropped instead. `is_rename` says that the
        write is the copy in another producer's RENAME. A node's RENAME is recognised here, and
        completed.
        """
        txn, fact, keys = self._txn, self._fact, self._keys
        txn.reads_ended_life = bool(self._ended)
        if is_rename:
            self._ended = dict.fromkeys(self._ended, "renamed")
        completed = self._match_rename()
        sources = Sources(txn, fact, keys, fact.edges, ended=self._ended)
        edges: dict[Key, list[Edge]] = {}
        for edge in fact.edges:
            edges.setdefault(keys[edge.target], []).append(edge)
        every_input, unused = self._table_sources()
        for key, dataset in self._outputs.items():
            if dataset.lifecycle == "DROP" and fact.origin:
                definitions.drop(txn, fact, key, dataset, self._now_ns, None)
                continue
            own = edges.get(key, [])
            tables = () if dataset.explicit_lineage else unused if own else every_input
            self._fill(self._life_to_fill(key, dataset, completed), dataset, own, tables, sources)
        if completed:
            self._renames.complete(completed)

    def _match_rename(self) -> PendingRename | None:
        """Return the pending RENAME that this write completes, if it is a plain copy of a table.

        A copy of a live table is noted in `Renames`, since a DROP may follow. If it is the copy of
        a RENAME whose DROP came first, its source is marked as "renamed".
        """
        renames, copy = self._renames, copy_in(self._fact, self._keys)
        if copy is None:
            return None
        old, new = copy
        if old not in self._ended:
            renames.copied = copy
            return None
        pending = renames.pending_for(old)
        completed = pending if pending and pending.new == new else None
        if completed or renames.awaits_a_copy(old) or self._was_renamed(old, new):
            self._ended[old] = "renamed"
        return completed

    def _was_renamed(self, old: Key, new: Key) -> bool:
        """Tell whether the state already has `new` as renamed from `old`."""
        state = self._txn.dataset(new)
        return state is not None and any(
            state.frozen_sources[source.frozen_id].ending == "renamed"
            for write in state.writes
            for source in write.inputs
            if source.key == old and source.frozen_id
        )

    def _table_sources(self) -> tuple[Sequence[int], Sequence[int]]:
        """Return the indexes of the inputs that get a table edge into an output, as two lists.

        The first is for an output with no column edges, and has every input. The second is for one
        with edges. If there are several outputs, it has only the inputs that no edge uses, which
        may have gone into any of them, and both lists are bounded.
        """
        fact, keys = self._fact, self._keys
        if len(self._outputs) == 1:
            return fact.inputs, fact.inputs
        used = {keys[edge.source] for edge in fact.edges}
        limit = _MAX_TABLE_EDGES // len(self._outputs)
        return fact.inputs[:limit], [at for at in fact.inputs if keys[at] not in used][:limit]

    def _precedes_last_drop(self, state: DatasetState) -> bool:
        """Tell whether the write happened no later than the dataset's last DROP."""
        drop = state.life.last_drop
        if drop is None:
            return False
        if self._is_from_the_future:
            return state.status == "dropped" and state.life.has_seen_misdated(self._version)
        return self._version.is_before(drop) or self._version.is_same_fact(drop)

    def _precedes_life(self, state: DatasetState) -> bool:
        """Tell whether a dataset was dropped once, and the write is older than its present life."""
        is_earlier = state.life.last_drop is not None and self._fact.time_ns < state.life.began_ns
        return is_earlier or self._precedes_last_drop(state)

    def _reads_ended_life(self, key: Key) -> bool:
        """Tell whether the write read a life of this source that a DROP or RENAME has ended."""
        state = self._txn.dataset(key)
        if state is None:
            return False
        if self._precedes_last_drop(state) or self._renames.pending_for(key):
            return True
        # A statement that reads and writes one name has found it there again.
        return key not in self._outputs and (
            state.status == "dropped" or self._precedes_life(state)
        )

    def _life_to_fill(
        self, key: Key, dataset: Dataset, completed: PendingRename | None
    ) -> DatasetState:
        """Touch an output, and return the record that the write is to be added to.

        That is normally its own, made live. A write from before its last DROP gets the record under
        `ended_key`, and one during a pending RENAME that under `waiting_key`; both set
        `txn.writes_ended_life`. `completed` is the pending RENAME that this write completes.
        """
        txn = self._txn
        state = lives.mention(txn, key, dataset, self._fact)
        txn.touch(key)
        pending = self._renames.pending_for(key)
        is_another_life = completed and completed.new_life != state.life.number
        has_ended = state.status == "dropped" or is_another_life
        if self._precedes_last_drop(state) or (completed and has_ended and not pending):
            aside = ended_key(key)
        elif pending and (not completed or has_ended):
            self._renames.shorten_wait(pending)
            aside = waiting_key(key)
        else:
            if state.status == "mentioned" and is_file(dataset):
                txn.note_written_file(key)
            return lives.make_live(txn, state, self._time_ns(state))
        txn.writes_ended_life = True
        blank = lives.new_state(aside, dataset, self._fact)
        return txn.dataset(aside) or replace(blank, life=Life(0, self._fact.time_ns))

    def _time_ns(self, state: DatasetState) -> int:
        """Return the write's time or, if its clock is wrong, that of the definition in force."""
        if self._is_from_the_future:
            return state.version.time_ns if state.version else 0
        return self._fact.time_ns

    def _fill(
        self,
        old: DatasetState,
        dataset: Dataset,
        edges: Sequence[Edge],
        tables: Sequence[int],
        sources: Sources,
    ) -> None:
        """Add the write's columns and lineage to one output's record, and save that.

        Edges into columns that a later definition removed are left out, and so is a whole write
        that has been overwritten since. `tables` are the indexes of the inputs that count even with
        no edge. Readers are updated or touched where the write changes what they show.
        """
        txn, fact, state = self._txn, self._fact, old
        has_ended = state.key[0].startswith("ended")
        if has_ended and self._precedes_last_drop(state):  # of a life before the one that we keep
            return
        if fact.origin and fact.time_ns < state.life.overwritten_ns:
            return
        if was_removed := removals.removed_since(state, self._version):
            kept = [edge for edge in edges if not was_removed(edge.target_field)]
            lost = {edge.source for edge in edges if was_removed(edge.target_field)}
            lost -= {edge.source for edge in kept if edge.type != TABLE_EDGE}
            edges = [edge for edge in kept if edge.source not in lost]
            tables = [index for index in tables if index not in lost]
            if lost and not (edges or tables):
                return
        else:
            columns, paths = merged(state.columns, dataset.schema), (e.target_field for e in edges)
            state = replace(state, columns=with_paths(columns, paths, nested=fact.origin is None))
            if dataset.derivation and dataset.derivation.all_columns and not state.defined_by:
                state = replace(state, complete=replace(state.complete, columns=True))
        if fact.origin:
            state = _with_producers_tags(state, dataset)
        write = lineage_of(
            fact, self._keys, edges, tables, Columns(state.columns), sources.columns_of
        )
        state = self._save(old, state, dataset, write)
        if has_ended:
            _pass_on_late_write(txn, old, state)
        # A reader's edge from a column that was missing, or from a struct's new member, now shows.
        hid_edges = old.complete.columns or old.life.last_drop
        if state.columns != old.columns and (hid_edges or any(f.fields for f in state.columns)):
            txn.touch_readers(state.key)

    def _save(
        self, old: DatasetState, state: DatasetState, dataset: Dataset, write: StoredLineage
    ) -> DatasetState:
        """Save `state` with the write added, or in place of those that it overwrites; return it.

        The inputs that have ended since the write are frozen first. `old` is the record before this
        fact.
        """
        txn, fact = self._txn, self._fact
        known: FrozenSources = {}
        write = replace(
            write,
            inputs=tuple(new for source in write.inputs for new in self._freeze(source, known)),
            since_ns=self._time_ns(state),
            fingerprint=b"" if known else self._fingerprint,
        )
        if self._overwrites(state, dataset):
            state = contents.overwrite(txn, old, state, dataset, write, known)
        is_snapshot = bool(fact.origin and fact.origin.snapshot)
        return contents.add_write(txn, state, write, known, is_snapshot=is_snapshot)

    def _overwrites(self, state: DatasetState, dataset: Dataset) -> bool:
        """Tell whether this is another producer's write that ends the dataset's earlier writes.

        One that reads its own output never does.
        """
        if self._fact.origin is None or state.key in self._read:
            return False
        if dataset.rebuilt or (dataset.derivation and dataset.derivation.replaces):
            return True
        return dataset.lifecycle in _OVERWRITES and state.defined_by != "node"

    def _freeze(self, source: Input, known: FrozenSources) -> list[Input]:
        """Return the inputs to store for `source`, with what has ended since the write frozen.

        That may be its whole life, or only some columns. The frozen copies are added to `known`.
        """
        if source.key in self._ended:
            return self._freeze_ended_life(source, known)
        was_removed = removals.removed_since(self._txn.dataset(source.key), self._version)
        gone = dict.fromkeys(e for e in source.edges if was_removed and was_removed(e.source_field))
        if not gone:
            return [source]
        staying = tuple(edge for edge in source.edges if edge not in gone)
        removed = frozen.freeze(replace(source, edges=tuple(gone)), [], "column", known)
        return [replace(source, edges=staying), removed] if staying else [removed]

    def _freeze_ended_life(self, source: Input, known: FrozenSources) -> list[Input]:
        """Return `source` frozen to its ended life, and add the copy to `known`.

        If a RENAME is pending and the name is live again, a second input is frozen to that life.
        """
        aside = (ended_key(source.key), waiting_key(source.key))
        life = list(filter(None, map(self._txn.dataset, aside)))
        if life and self._precedes_life(life[0]):  # it read a life before that one
            life = []
        inputs = [frozen.freeze(source, life, self._ended[source.key], known)]
        if state := self._next_life(source.key):
            inputs.append(frozen.freeze(source, [state, *life[1:]], "redefined", known))
        return inputs

    def _next_life(self, key: Key) -> DatasetState | None:
        """Return a source's live record if its RENAME is still pending, and otherwise `None`.

        Should that turn out to be no RENAME, this is the life that the write read.
        """
        is_in_doubt = self._ended[key] != "renamed" and self._renames.pending_for(key)
        state = self._txn.dataset(key) if is_in_doubt else None
        return state if state and state.status == "live" else None


def _with_producers_tags(state: DatasetState, dataset: Dataset) -> DatasetState:
    """Return `state` with the event's tags, less role tags, unless a node defines the dataset."""
    tags = tuple(tag for tag in dataset.tags if not tag.key.startswith(ROLE_TAG_PREFIX))
    return replace(state, tags=tags) if tags and state.defined_by != "node" else state


def _pass_on_late_write(txn: Transaction, before: DatasetState, life: DatasetState) -> None:
    """Update and touch the readers that have a frozen copy of an ended life with a new write.

    `before` and `life` are that life's record before and after the late write.
    """
    key = (life.key[0].removeprefix("ended "), life.key[1], life.key[2])
    began_ns = life.life.began_ns if life.life.last_drop else 0
    listed_at, had = before.in_force.columns_listed_at, Columns(before.columns)
    if listed_at and any(not had.find(field.name) for field in life.columns):
        began_ns = listed_at.time_ns  # a column of that name that was read before is another

    def change(source: Input, known: FrozenSources) -> Sequence[Input]:
        copy = known.get(source.frozen_id) if source.key == key else None
        if copy is None or frozen.freeze(source, [before], copy.ending, {}) != source:
            return [source]
        return [frozen.freeze(source, [life], copy.ending, known)]

    def may_hold_it(reader: Key) -> bool:
        states = filter(None, map(txn.dataset, (reader, ended_key(reader))))
        writes = (write for state in states for write in state.writes if write.inputs)
        return any(write.job is None or write.since_ns >= began_ns for write in writes)

    for reader in txn.readers(key) if life.writes != before.writes else ():
        if reader.key == life.key or not may_hold_it(reader.key):
            continue
        # Two lives with the same lineage have the same copy. What was filled before this life
        # began has the copy of an earlier one.
        known = reader.frozen_sources
        older = {s.frozen_id for s in all_inputs(reader) if s.key != key and not may_hold_it(s.key)}
        newer = replace(reader, frozen_sources={k: v for k, v in known.items() if k not in older})
        if (new := frozen.map_inputs(newer, change)) is not newer:
            txn.save(frozen.with_writes(new, new.writes, known | new.frozen_sources))
            txn.touch(new.key)
