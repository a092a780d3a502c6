"""The changes that one fact makes, gathered over a state that is only read."""

from collections.abc import Iterator

from msgspec.structs import replace

from ..facts import Dataset, Fact
from . import readers
from .effect import Bounds, Effect, StateChange
from .names import ALIAS, dataset_of, is_file
from .state import (
    FUNCTION,
    TABLE,
    DatasetState,
    Key,
    KeyList,
    QueueEnds,
    Record,
    Records,
    is_dataset,
)

EVICTABLE, RUNS = "spare", "runs"
"""The queues of records that wait to be forgotten."""


def ended_key(key: Key) -> Key:
    """Where a name's last ended life is kept, for a RENAME and for facts that come late."""
    return f"ended {key[0]}", key[1], key[2]


def waiting_key(key: Key) -> Key:
    """Where writes to a name wait until a pending RENAME says whose they are."""
    return f"waiting {key[0]}", key[1], key[2]


def sources_of(state: DatasetState | None) -> set[Key]:
    """Every name that it is made from, through ended lives too."""
    if state is None:
        return set()
    lineages = [
        *state.lineages,
        *(each for past in state.frozen_sources.values() for each in past.lineages),
    ]
    return {source.key for lineage in lineages for source in lineage.inputs}


class Transaction:
    """Reads the state with its own changes on top, and keeps the index of readers in step."""

    __slots__ = (
        "_changes",
        "_records",
        "bounds",
        "changed",
        "forgotten",
        "renames",
        "replaced",
        "stale",
        "started_ns",
        "touched",
        "writes_ended_life",
    )

    def __init__(self, records: Records, bounds: Bounds) -> None:
        self._records = records
        self._changes: dict[Key, Record | None] = {}
        self.bounds = bounds
        self.touched: dict[Key, None] = {}
        self.replaced: dict[Key, None] = {}
        self.forgotten: list[Dataset] = []
        self.changed = self.stale = self.renames = self.writes_ended_life = False
        self.started_ns: int | None = None
        """When another producer's run began."""

    def get(self, key: Key, /) -> Record | None:
        changes = self._changes
        return changes[key] if key in changes else self._records.get(key)

    def put(self, key: Key, record: Record | None) -> None:
        self._changes[key] = record

    def dataset(self, key: Key) -> DatasetState | None:
        state = self.get(key)
        return state if isinstance(state, DatasetState) else None

    def save(self, state: DatasetState, *, added: set[Key] | None = None) -> None:
        """`added` saves a walk over all its lineage, if the caller has only added those sources."""
        key, old = state.key, self.dataset(state.key)
        if state == old:
            return
        self._changes[key] = state
        self.changed = True
        gone: set[Key] = set()
        if added is None:
            before, after = sources_of(old), sources_of(state)
            added, gone = after - before, before - after
        for source in sorted(added):
            readers.add(self, source, key)
        self._stop_reading(key, gone)
        if old is None and key[0] in (TABLE, FUNCTION):
            self._note_clash(key)

    def delete(self, key: Key) -> None:
        if state := self.dataset(key):
            self._changes[key] = None
            self.changed = True
            self._stop_reading(key, sources_of(state))
            for link in state.symlinks:
                if self.get(alias := (ALIAS, link.namespace, link.name)) == KeyList((key,)):
                    self._changes[alias] = None

    def _stop_reading(self, reader: Key, sources: set[Key]) -> None:
        for source in sorted(sources):
            readers.remove(self, source, reader)
            if (state := self.dataset(source)) and self._is_unused(state):
                if state.status == "mentioned" and is_file(dataset_of(state)):
                    self._forget(state)
                else:
                    self.forget_in_turn(source)

    def _note_clash(self, key: Key) -> None:
        function = self.dataset((FUNCTION, key[1], key[2]))
        table = self.dataset((TABLE, key[1], key[2])) if function else None
        if function and table and not function.clashes:
            if key == table.key and function.name != table.name:
                self._changes[key] = replace(table, former_names=(function.name,))
            self._changes[function.key] = replace(function, clashes=True)
            self.touch(function.key)
            self.touch_readers(function.key)

    def readers(self, key: Key) -> Iterator[DatasetState]:
        """Each is read when its turn comes, so the caller may change them meanwhile."""
        for reader in list(readers.of(self, key)):
            if state := self.dataset(reader):
                yield state

    def touch(self, key: Key) -> None:
        if is_dataset(key):
            self.touched[key] = None

    def touch_readers(self, key: Key) -> None:
        for reader in readers.of(self, key):
            self.touch(reader)

    def mark_replaced(self, key: Key) -> None:
        self.touched[key] = self.replaced[key] = None

    def take_turn(self, queue: str, key: Key) -> int:
        """Put a record last in a queue of those that wait to be forgotten."""
        turns = self._turns(queue)
        self._changes[queue, "", str(turns.next)] = KeyList((key,))
        self._changes[queue, "", ""] = QueueEnds(turns.first, turns.next + 1)
        return turns.next

    def forget_in_turn(self, key: Key) -> None:
        if state := self.dataset(key):
            self._changes[key] = replace(state, turn=self.take_turn(EVICTABLE, key))

    def _turns(self, queue: str) -> QueueEnds:
        turns = self.get((queue, "", ""))
        return turns if isinstance(turns, QueueEnds) else QueueEnds()

    def _overdue(self, queue: str, limit: int) -> Iterator[tuple[int, Key]]:
        while (queue, "", "") in self._changes:
            turns = self._turns(queue)
            if turns.next - turns.first <= limit:
                return
            place = self.get((queue, "", str(turns.first)))
            self._changes[queue, "", str(turns.first)] = None
            self._changes[queue, "", ""] = QueueEnds(turns.first + 1, turns.next)
            if isinstance(place, KeyList):
                yield turns.first, place.keys[0]

    def _is_unused(self, state: DatasetState) -> bool:
        return not (state.status == "live" or state.withheld or readers.exist(self, state.key))

    def _forget(self, state: DatasetState) -> None:
        self.delete(state.key)
        if state.status == "mentioned" and is_file(dataset_of(state)):
            self.forgotten.append(dataset_of(state))

    def _forget_overdue(self) -> None:
        for _, key in self._overdue(RUNS, self.bounds.max_open_runs):
            self._changes[key] = None
        for turn, key in self._overdue(EVICTABLE, self.bounds.max_evictable):
            if (state := self.dataset(key)) and state.turn == turn:
                self.delete(ended_key(key))
                if (state := self.dataset(key)) and self._is_unused(state):
                    self._forget(state)

    def finish(self, *, run: Fact | None = None, held: bool = False) -> StateChange:
        changes = self._changes
        if (EVICTABLE, "", "") in changes or (RUNS, "", "") in changes:
            self._forget_overdue()
        effect = Effect(
            tuple(self.touched),
            tuple(self.replaced),
            self.changed,
            self.stale,
            run,
            held,
            tuple(self.forgotten),
            False,
            self.writes_ended_life,
            self.renames,
        )
        return StateChange(changes, effect)
