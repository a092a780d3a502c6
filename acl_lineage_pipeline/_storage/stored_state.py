"""A pipeline's state in the store: point reads behind a bounded cache. Nothing is evicted."""

import logging
import threading
from collections.abc import Mapping
from itertools import islice

from .. import _model
from .._model import Key, Record, Trust
from ..settings import Limits
from . import records, tables
from .state import Draft, State
from .store import Store

_UNKNOWN = object()
_CACHE_BYTES = 24 << 20
_BYTES_DECODED = 8  # for each that is stored
_BYTES_A_KEY = 400
_UNSAVED_PER_COMMIT = 1024
_MAX_UNSAVED_BYTES = 64 << 20


class StoredState(State):
    """The records of one pipeline in `pipeline.db`, committed together with the queues' rows."""

    def __init__(
        self, store: Store, number: int, name: str, limits: Limits, log: logging.Logger
    ) -> None:
        super().__init__(limits, log)
        self.trust = Trust.WHOLE
        self.number = number
        self.name = name
        self._store = store
        self._lock = threading.Lock()  # the model reads on another thread for a large fact
        # What was not used while `_recent` filled up is dropped. Absent records are cached too.
        self._recent: dict[Key, Record | None] = {}
        self._earlier: dict[Key, Record | None] = {}
        self._sizes: dict[Key, int] = {}
        self._earlier_sizes: dict[Key, int] = {}
        self._recent_bytes = 0
        self._unsaved: dict[Key, tuple[Record | None, int]] = {}  # what a full disk refused
        self._unsaved_bytes = 0

    async def count(self) -> None:
        self.definitions = await self._store.read(lambda db: records.count_defined(db, self.number))

    def get(self, key: Key, /) -> Record | None:
        if (record := self._recent.get(key, _UNKNOWN)) is not _UNKNOWN:
            return record  # type: ignore[return-value]
        with self._lock:
            return self._load(key)

    def _load(self, key: Key) -> Record | None:
        if key in self._unsaved:
            return self._unsaved[key][0]
        if key in self._earlier:
            record, size = self._earlier.pop(key), self._earlier_sizes.pop(key)
        else:
            stored = self._store.read_now(records.get, self.number, key)
            record, size = self._decoded(stored), _size_of(stored)
        self._cache(key, record, size)
        return record

    def _decoded(self, stored: bytes | None) -> Record | None:
        try:
            return None if stored is None else _model.decode(stored)
        except Exception:
            self.trust = Trust.PARTIAL
            self.log.error("a record of the stored state is damaged; a resend replaces it")
            return None

    def _cache(self, key: Key, record: Record | None, size: int) -> None:
        if 2 * self._recent_bytes > min(_CACHE_BYTES, self.limits.max_definitions_size):
            self._earlier, self._earlier_sizes = self._recent, self._sizes
            self._recent, self._sizes, self._recent_bytes = {}, {}, 0
        self._recent_bytes += size - self._sizes.get(key, 0)
        self._recent[key], self._sizes[key] = record, size
        self._earlier.pop(key, None)

    def dataset_keys(self) -> list[Key]:
        keys = dict.fromkeys(self._store.read_now(records.dataset_keys, self.number))
        return list(keys | dict.fromkeys(filter(_model.is_dataset, self._unsaved)))

    def draft(self) -> Draft:
        return Draft(self)

    @property
    def unsaved(self) -> int:
        """How many changes are only in memory, because the disk refused them."""
        return len(self._unsaved)

    @property
    def can_fall_behind(self) -> bool:
        return self._unsaved_bytes < _MAX_UNSAVED_BYTES

    def save(self, draft: Draft, *, catch_up: bool) -> "Save":
        """The write that would commit a draft; with `catch_up`, also some that were refused."""
        behind = islice(self._unsaved.items(), _UNSAVED_PER_COMMIT if catch_up else 0)
        changes = {key: record for key, (record, _) in behind} | draft.changes
        return Save(self, changes)

    def take(self, save: "Save", *, saved: bool) -> None:
        """Make a write's changes current. If the disk refused them, keep them for a later one."""
        self.definitions += save.more_definitions
        for key, record in save.changes.items():
            encoded = save.encoded[key]
            size = _size_of(encoded[1] if encoded else None)
            self._unsaved_bytes -= self._unsaved.pop(key, (None, 0))[1]
            self._cache(key, record, size)
            if not saved:
                self._unsaved[key] = record, size
                self._unsaved_bytes += size


class Save:
    """Changes to one stored state, ready for the store's thread."""

    def __init__(self, state: StoredState, changes: Mapping[Key, Record | None]) -> None:
        self.state = state
        self.changes = changes
        self.encoded = records.encoded(changes)
        self.size = sum(len(each[1]) for each in self.encoded.values() if each)
        self.more_definitions = sum(
            records.is_defined(record) - records.is_defined(state.get(key))
            for key, record in changes.items()
            if _model.is_dataset(key)
        )

    def write(self, db: tables.Connection) -> None:
        if self.encoded:
            records.name_pipeline(db, self.state.number, self.state.name)
            records.write(db, self.state.number, self.encoded)


def _size_of(stored: bytes | None) -> int:
    return _BYTES_A_KEY + _BYTES_DECODED * len(stored or b"")


class StoredStates:
    """The store's states by their pipelines' names, each opened once."""

    def __init__(self, store: Store, log: logging.Logger) -> None:
        self._store = store
        self._log = log
        self._numbers = store.read_now(records.pipeline_ids)
        self._last_number = max(self._numbers.values(), default=0)
        self._open: dict[str, StoredState] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._numbers

    def open(self, name: str, limits: Limits) -> StoredState:
        """A new state is written only with its first record, so this needs no room on the disk."""
        if name not in self._numbers:
            self._last_number += 1
            self._numbers[name] = self._last_number
        if name not in self._open:
            number = self._numbers[name]
            self._open[name] = StoredState(self._store, number, name, limits, self._log)
        return self._open[name]

    def rename(self, state: StoredState, name: str) -> None:
        """If the disk refuses now, the state's next commit writes the name."""
        del self._numbers[state.name], self._open[state.name]
        state.name, self._numbers[name], self._open[name] = name, state.number, state
        named = self._store.write(lambda db: records.name_pipeline(db, state.number, name))
        named.add_done_callback(lambda done: done.exception())
