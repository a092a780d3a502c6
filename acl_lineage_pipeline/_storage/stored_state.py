"""A pipeline's state in the store. Records are read on demand, and no live one is evicted."""

import logging
from collections.abc import Iterator, Mapping
from itertools import islice

from .. import _model
from .._model import DatasetState, Key, Record, Trust
from .._model.state import RUN
from ..settings import Limits
from . import records, tables
from .record_cache import DEFAULT_CACHE_BYTES, RecordCache
from .record_rows import rows_for
from .state import Draft, PipelineState
from .state_rows import StateRows
from .store import Store

_UNSAVED_PER_COMMIT = 1024
_MAX_UNSAVED_BYTES = 8 << 20  # as stored
_BYTES_OF_A_KEY = 50


class StoredState(PipelineState):
    """The records of one pipeline in `pipeline.db`, committed together with the queues' rows.

    While the disk is full it may fall behind: changes that were refused stay in memory, and go
    with later commits.
    """

    def __init__(
        self, store: Store, number: int, name: str, limits: Limits, log: logging.Logger
    ) -> None:
        super().__init__(limits, log)
        self.trust = Trust.WHOLE
        self.is_restored = bool(store.restored_ns)
        self.number = number
        self.name = name
        self._store = store
        self.rows = StateRows(store.read_now, number)
        self._cache = RecordCache(self.rows.read_row)
        self._unsaved: dict[Key, tuple[Record | None, int]] = {}  # each with its size
        self._unsaved_bytes = 0

    async def count_definitions(self) -> None:
        """Set `definitions` from the store. Commits keep it up to date from then on."""
        self.definitions = await self._store.read(lambda db: records.count_defined(db, self.number))

    def get(self, key: Key, /) -> Record | None:
        if self._unsaved and key in self._unsaved:
            return self._unsaved[key][0]
        return self.committed(key)

    def committed(self, key: Key) -> Record | None:
        """Return a record as the disk has it. A damaged one counts as missing."""
        if key[0] == RUN and key not in self.rows.run_kinds:
            return None
        try:
            return self._cache.get(key)
        except ValueError:
            self.trust = Trust.PARTIAL
            self.log.error("a record of the stored state is damaged; a resend replaces it")
            self._cache.put(key, None, 0)
            return None

    def dataset_keys(self) -> list[Key]:
        keys = dict.fromkeys(self._store.read_now(records.dataset_keys, self.number))
        return list(keys | dict.fromkeys(filter(_model.is_dataset, self._unsaved)))

    def all_keys(self) -> Iterator[Key]:
        yield from list(self._unsaved)
        yield from self.rows.all_keys()

    def draft(self) -> Draft:
        self._cache.max_bytes = min(DEFAULT_CACHE_BYTES, self.limits.max_definitions_size)
        return Draft(self)

    @property
    def unsaved(self) -> int:
        """How many changes are only in memory, because the disk refused them."""
        return len(self._unsaved)

    @property
    def can_fall_behind(self) -> bool:
        """Whether memory has room for more changes that the disk refuses."""
        return self._unsaved_bytes < _MAX_UNSAVED_BYTES

    def write_for(self, draft: Draft, *, catch_up: bool) -> "StateWrite":
        """Encode a draft's changes for the store; with `catch_up`, also some unsaved ones."""
        behind = islice(self._unsaved.items(), _UNSAVED_PER_COMMIT if catch_up else 0)
        return StateWrite(self, {key: record for key, (record, _) in behind} | draft.changes)

    def make_current(self, write: "StateWrite", *, saved: bool) -> None:
        """Let readers see a write's changes. Unless `saved`, keep them for a later commit."""
        self.definitions += write.more_definitions
        for key, record in write.changes.items():
            size = write.record_sizes[key]
            if self._unsaved:
                self._unsaved_bytes -= self._unsaved.pop(key, (None, 0))[1]
            if saved:
                self._cache.put(key, record, size)
                if key[0] == RUN and record:
                    self.rows.run_kinds[key] = write.run_kinds[key]
                elif key[0] == RUN:
                    self.rows.run_kinds.pop(key, None)
            else:
                self._unsaved[key] = record, size + _BYTES_OF_A_KEY
                self._unsaved_bytes += size + _BYTES_OF_A_KEY


class StateWrite:
    """Changes to one stored state, encoded and ready for the store's thread."""

    def __init__(self, state: StoredState, changes: Mapping[Key, Record | None]) -> None:
        self.state = state
        self.changes = changes
        self.record_sizes: dict[Key, int] = {}
        self.more_definitions = 0
        self.run_kinds = {key: state.rows.kind_for(key) for key in changes if key[0] == RUN}
        self._rows: dict[Key, bytes | None] = {}
        for key, record in changes.items():
            if key[0] == RUN or (record and not isinstance(record, DatasetState)):
                body = _model.encode(record) if record else None  # it has no pages
                self._rows[self.run_kinds.get(key, key[0]), key[1], key[2]] = body
                self.record_sizes[key] = len(body or b"")
                continue
            rows, self.record_sizes[key] = rows_for(
                state.rows.read_row, key, state.committed(key), record
            )
            self._rows.update(rows)
            if _model.is_dataset(key):
                before = records.is_defined(state.get(key))
                self.more_definitions += records.is_defined(record) - before
        self.size = sum(len(body) for body in self._rows.values() if body)
        """The bytes to be written."""

    def run(self, db: tables.Connection) -> None:
        """Write the changes, inside the store's transaction."""
        if self._rows:
            records.name_pipeline(db, self.state.number, self.state.name)
            records.write(db, self.state.number, self._rows, self.changes)


class StoredStates:
    """Opens the store's states by their pipelines' names, each only once."""

    def __init__(self, store: Store, log: logging.Logger) -> None:
        self._store = store
        self._log = log
        self._numbers = store.read_now(records.pipeline_ids)
        self._last_number = max(self._numbers.values(), default=0)
        self._open: dict[str, StoredState] = {}

    @property
    def names(self) -> list[str]:
        """The pipelines that have a state, including those that have left the config."""
        return list(self._numbers)

    def open(self, name: str, limits: Limits) -> StoredState:
        """Return a pipeline's state. A new one is written only with its first record."""
        if name not in self._numbers:
            self._last_number += 1
            self._numbers[name] = self._last_number
        if name not in self._open:
            number = self._numbers[name]
            self._open[name] = StoredState(self._store, number, name, limits, self._log)
        return self._open[name]

    def rename(self, state: StoredState, name: str) -> None:
        """Give a state to another pipeline name. If the disk refuses, its next commit does it."""
        del self._numbers[state.name], self._open[state.name]
        state.name, self._numbers[name], self._open[name] = name, state.number, state
        named = self._store.write(lambda db: records.name_pipeline(db, state.number, name))
        named.add_done_callback(lambda done: done.exception())
