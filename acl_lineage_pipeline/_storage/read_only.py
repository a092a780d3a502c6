"""Reading a store without the means to change it, whether a service is running or not."""

import logging
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import attrs

from .._model import Key, Record
from ..errors import ConfigError
from ..settings import Limits
from . import database, records, startup, tables
from .record_cache import RecordCache
from .state_rows import StateRows

T = TypeVar("T")


class ReadOnlyStore:
    """A store as a command sees it. Every failure is a `ConfigError` that names the file."""

    def __init__(self, directory: Path, limits: Limits, log: logging.Logger) -> None:
        self._path = directory / database.FILE_NAME
        try:
            self._db = startup.open_for_reading(self._path, limits, log)
        except sqlite3.Error as error:
            raise ConfigError(f"cannot read {self._path}: {error}") from None

    def read(self, call: Callable[..., T], *arguments: Any) -> T:
        """Return `call(connection, *arguments)`."""
        try:
            return call(self._db, *arguments)
        except sqlite3.Error as error:
            raise ConfigError(f"cannot read {self._path}: {error}") from None

    def records(self, pipeline: str) -> "ReadOnlyRecords":
        """Return a pipeline's state, which is empty if the store has none under that name."""
        return ReadOnlyRecords(self, self.read(records.pipeline_ids).get(pipeline, 0))

    def close(self) -> None:
        self._db.close()


class ReadOnlyRecords:
    """One pipeline's records. A running service may change them between two reads."""

    def __init__(self, store: ReadOnlyStore, number: int) -> None:
        self._store = store
        self._number = number
        self._rows = StateRows(store.read, number)
        self._cache = RecordCache(self._rows.read_row)

    def get(self, key: Key, /) -> Record | None:
        try:
            return self._cache.get(key)
        except ValueError as error:
            raise ConfigError(f"{error}; `acl-lineage resend` replaces it") from None

    def dataset_keys(self) -> list[Key]:
        return self._store.read(records.dataset_keys, self._number)

    def all_keys(self) -> Iterator[Key]:
        return self._rows.all_keys()


@attrs.frozen
class ReadOnlyState:
    """A component's own stored values, for a command that only looks. `put` keeps nothing."""

    _store: Callable[[], ReadOnlyStore | None]
    _owner: str

    async def get(self, key: str) -> bytes | None:
        store = self._store()
        return store.read(tables.get_state, self._owner, key) if store else None

    async def put(self, key: str, value: bytes | None) -> None:
        pass
