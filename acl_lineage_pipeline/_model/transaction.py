"""The changes that one fact makes, gathered on top of a state that is only read.

    INSERT INTO report SELECT * FROM people;

is one `save` of `report`. The transaction also lists `report` among the readers of `people`, and
when it finishes, evicts whatever has outgrown the state's bounds.
"""

import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from ..facts import Dataset, Fact
from . import queues, readers
from .digests import short_hash
from .effect import Bounds, Effect, StateChange
from .names import ALIAS, dataset_of, index_keys, is_file, keys_under, schema_key
from .queues import EVICTABLE, RUNS, UNENDED_RUNS, Queue
from .state import (
    FUNCTION,
    TABLE,
    DatasetState,
    Input,
    Key,
    KeyList,
    OpenRun,
    Record,
    Records,
    is_dataset,
    still_withholds,
)

RUN_ENDS = ("RUN_COMPLETE", "RUN_FAIL", "RUN_ABORT")

_MAX_SPELLINGS = 8
_DATE_OR_EPOCH = re.compile(r"(?<!\d)20\d\d\D{0,7}[01]\d|\d{10}")
_NUMBER_OR_ID = re.compile(r"[0-9a-f]*\d[0-9a-f]*")


def ended_key(key: Key) -> Key:
    """Return the key under which a name's last ended life is kept, for facts that come late."""
    return f"ended {key[0]}", key[1], key[2]


def waiting_key(key: Key) -> Key:
    """Return the key that holds writes to a dropped name while its RENAME is unconfirmed."""
    return f"waiting {key[0]}", key[1], key[2]


def all_inputs(state: DatasetState | None) -> Iterator[Input]:
    """Yield the inputs of a dataset's definition and writes, and those of its frozen sources."""
    if state is None:
        return iter(())
    behind = (each for source in state.frozen_sources.values() for each in source.lineages)
    return (source for lineage in (*state.lineages, *behind) for source in lineage.inputs)


def sources_of(state: DatasetState | None) -> set[Key]:
    """Return the key of every dataset that this one is made from, through frozen sources too."""
    return {source.key for source in all_inputs(state)}


class Transaction:
    """Reads the state with its own changes on top, and keeps the indexes in step with them.

    The public attributes gather what `finish` returns as the fact's `Effect`.
    """

    def __init__(self, records: Records, bounds: Bounds) -> None:
        self._records = records
        self._changes: dict[Key, Record | None] = {}
        self._grown_queues: dict[Queue, None] = {}
        self._only_adds = True
        self.bounds = bounds
        self.touched: dict[Key, None] = {}
        self.replaced: dict[Key, None] = {}
        self.forgotten: list[Dataset] = []
        self.changed = self.stale = self.reads_ended_life = self.writes_ended_life = False
        self.ledger_grew = False
        """A ledger has gained or lost an event, beyond the extension of one."""
        self.evicted: list[Key] = []
        self.started_ns: int | None = None
        """When another producer's run began."""

    def get(self, key: Key, /) -> Record | None:
        changes = self._changes
        return changes[key] if key in changes else self._records.get(key)

    def put(self, key: Key, record: Record | None) -> None:
        """Store a record as bookkeeping: no index is updated, and no catalog hears of it."""
        self._changes[key] = record

    def dataset(self, key: Key) -> DatasetState | None:
        """Return the dataset's record, or `None` if it is unknown."""
        state = self.get(key)
        return state if isinstance(state, DatasetState) else None

    def changed_datasets(self) -> list[DatasetState]:
        """List the records of tables and functions that this transaction has stored."""
        keys = [key for key in self._changes if key[0] in (TABLE, FUNCTION)]
        return list(filter(None, map(self.dataset, keys)))

    def save(self, state: DatasetState, *, added: Iterable[Key] | None = None) -> None:
        """Store a dataset if it differs, mark the state `changed`, and update the index of readers.

        A source that loses its last reader and is not live is evicted, or queued for that. The
        dataset is not touched. A caller that has only added sources passes them as `added`, which
        saves comparing all.
        """
        key, old = state.key, self.dataset(state.key)
        if state == old:
            return
        self._changes[key] = state
        self.changed = True
        gone: set[Key] = set()
        if added is None:
            self._only_adds = False
            before, after = ({(s.key, s.frozen_id) for s in all_inputs(x)} for x in (old, state))
            added = {source for source, _ in after - before}
            gone = {source for source, _ in before} - {source for source, _ in after}
        for source in sorted(added):
            readers.add(self, source, key)
        self._stop_reading(key, gone)
        if old is None and key[0] in (TABLE, FUNCTION):
            self._tell_function_from_table(key)

    def delete(self, key: Key) -> None:
        """Remove a dataset's record, and its entries in the indexes."""
        if state := self.dataset(key):
            self._changes[key] = None
            self.changed, self._only_adds = True, False
            self._stop_reading(key, sources_of(state))
            self.unindex_names(state)

    def index_names(self, state: DatasetState) -> None:
        """Let a dataset be found by its symlinks, its names in lower case, and its schema."""
        if state.key[0] == TABLE and not state.physical:
            readers.add(self, schema_key(state.key), state.key)
        for index_key in index_keys(state):
            others = () if index_key[0] == ALIAS else keys_under(self, index_key)
            if state.key not in others:
                self._changes[index_key] = KeyList((*others, state.key)[-_MAX_SPELLINGS:])

    def unindex_names(self, state: DatasetState) -> None:
        """Undo `index_names`."""
        if state.key[0] == TABLE and readers.exist(self, schema := schema_key(state.key)):
            readers.remove(self, schema, state.key)
        for index_key in index_keys(state):
            if state.key in (keys := keys_under(self, index_key)):
                others = tuple(key for key in keys if key != state.key)
                self._changes[index_key] = KeyList(others) if others else None

    def _stop_reading(self, reader: Key, sources: set[Key]) -> None:
        """Take `reader` off the readers of `sources`, and let go of those that are then unused.

        A file that was only mentioned is evicted at once. The others are queued for eviction.
        """
        for source in sorted(sources):
            readers.remove(self, source, reader)
            if (state := self.dataset(source)) and self._is_unused(state):
                if state.status == "mentioned" and is_file(dataset_of(state)):
                    self._evict(state)
                else:
                    self.evict_later(source)

    def _tell_function_from_table(self, key: Key) -> None:
        """Set `shares_name` on a table function as soon as there is also a table of its name.

        Catalogs then show it as `name()`, so it and its readers are touched.
        """
        function = self.dataset((FUNCTION, key[1], key[2]))
        table = self.dataset((TABLE, key[1], key[2])) if function else None
        if function and table and not function.shares_name:
            if key == table.key and function.name != table.name:
                former = replace(table.former, names=(function.id,))
                self._changes[key] = replace(table, former=former)
            self._changes[function.key] = replace(function, shares_name=True)
            self.touch(function.key)
            self.touch_readers(function.key)

    def readers(self, key: Key, *, archived_too: bool = False) -> Iterator[DatasetState]:
        """Yield the datasets that are made from this one.

        Those made only from its earlier lives are left out, unless `archived_too`. Each is read
        just before it is yielded, so the caller may change them meanwhile.
        """
        keys = readers.of(self, key) if archived_too else readers.current(self, key)
        return filter(None, map(self.dataset, list(keys)))

    def touch(self, key: Key) -> None:
        """Have the catalogs look at this dataset."""
        if is_dataset(key):
            self.touched[key] = None

    def touch_readers(self, key: Key) -> None:
        """Have the catalogs look at the datasets that a change to this one may affect."""
        for reader in readers.current(self, key):
            self.touch(reader)

    def mark_replaced(self, key: Key) -> None:
        """Have the catalogs look at a dataset that this very fact defines, drops or overwrites.

        It goes into `Effect.replaced`, which lets even a partial state remove writes that it lacks.
        """
        if is_dataset(key):  # a late overwrite of an ended life must not drop the live one
            self.touched[key] = self.replaced[key] = None

    def enqueue(self, queue: Queue, key: Key) -> int:
        """Put a record at the back of a queue that `finish` evicts from; return its position."""
        self._grown_queues[queue] = None
        return queues.push(self, queue, key)

    def evict_later(self, key: Key) -> None:
        """Queue a dataset for eviction. It stays if it is in use by the time that it is due."""
        if state := self.dataset(key):
            self._changes[key] = replace(state, queue_position=self.enqueue(EVICTABLE, key))

    def note_written_file(self, key: Key) -> None:
        """Queue a new file for eviction if its path has a date, and otherwise do nothing.

        Paths that differ only in their numbers share a queue, which `max_dated_files` bounds.
        """
        if _DATE_OR_EPOCH.search(key[2]):
            series = short_hash([key[1], _NUMBER_OR_ID.sub("", key[2])], 16)
            self.enqueue(("dated files", series), key)

    def _is_unused(self, state: DatasetState) -> bool:
        return state.status != "live" and not self._is_needed(state)

    def _is_needed(self, state: DatasetState) -> bool:
        """Tell whether something is made from a dataset, or a field of it stays withheld."""
        return still_withholds(self, state.key) or readers.exist(self, state.key)

    def _evict(self, state: DatasetState) -> None:
        """Delete a dataset's record. A file that was only mentioned also leaves the catalogs."""
        self.delete(state.key)
        self.evicted.append(state.key)
        if state.status == "mentioned" and is_file(dataset_of(state)):
            self.forgotten.append(dataset_of(state))

    def _evict_excess(self, queue: Queue) -> None:
        """Shorten one queue to its bound, and evict the records that leave it unless in use.

        A run that has not ended moves from `RUNS` to `UNENDED_RUNS` first.
        """
        if queue in (RUNS, UNENDED_RUNS):
            for _, key in queues.pop_excess(self, queue, self.bounds.max_open_runs):
                run = self.get(key)
                if queue == RUNS and isinstance(run, OpenRun) and _is_going(run):
                    self.enqueue(UNENDED_RUNS, key)
                else:
                    self._changes[key] = None
        elif queue == EVICTABLE:
            for position, key in queues.pop_excess(self, queue, self.bounds.max_evictable):
                if (state := self.dataset(key)) and state.queue_position == position:
                    self.delete(ended_key(key))
                    if (state := self.dataset(key)) and self._is_unused(state):
                        self._evict(state)
        else:
            for _, key in queues.pop_excess(self, queue, self.bounds.max_dated_files):
                if (state := self.dataset(key)) and not (state.version or self._is_needed(state)):
                    self._evict(state)

    def evict_excess(self) -> None:
        """Evict what is past the bounds. `evicted` then lists all the datasets that have gone."""
        while self._grown_queues:
            self._evict_excess(self._grown_queues.popitem()[0])

    def finish(self, *, run: Fact | None = None, held: bool = False) -> StateChange:
        """Evict what is past the bounds, and return the changed records with the fact's effect.

        `run` and `held` become the fields of `Effect` that have those names.
        """
        self.evict_excess()
        effect = Effect(
            touched=tuple(self.touched),
            replaced=tuple(self.replaced),
            changed=self.changed,
            stale=self.stale,
            run=run,
            held=held,
            forgotten=tuple(self.forgotten),
            writes_ended_life=self.writes_ended_life,
            renames=self.reads_ended_life,
            only_adds=self._only_adds and not self.replaced and len(self.touched) == 1,
        )
        return StateChange(self._changes, effect, ledger_grew=self.ledger_grew)


def _is_going(run: OpenRun) -> bool:
    return run.fact.event_type not in RUN_ENDS and not run.is_provisional
