"""Looking into a store without the means to change it, beside a running service or not."""

import logging
import sqlite3
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import attrs

from .._model import Key, Record
from ..errors import ConfigError
from ..settings import Limits
from . import database, migration, records, tables
from .record_cache import RecordCache
from .schema import FORMAT_VERSION

T = TypeVar("T")


class ReadOnlyStore:
    """A store as a command sees it. Every failure is a `ConfigError` that names the file.

    One of an older format is read through an upgraded copy, in a temporary file.
    """

    def __init__(self, directory: Path, limits: Limits, log: logging.Logger) -> None:
        self._path = directory / database.FILE_NAME
        self._db = database.connect_read_only(directory)
        if database.format_of(self._db) < FORMAT_VERSION:
            with closing(self._db) as older:
                self._db = sqlite3.connect("", isolation_level=None, check_same_thread=False)
                self.read(older.backup)
            self.read(migration.upgrade, self._path, limits, log)

    def read(self, call: Callable[..., T], *arguments: Any) -> T:
        try:
            return call(self._db, *arguments)
        except sqlite3.Error as error:
            raise ConfigError(f"cannot read {self._path}: {error}") from None

    def records(self, pipeline: str) -> "ReadOnlyRecords":
        """A pipeline's state; an empty one if the store has none under that name."""
        return ReadOnlyRecords(self, self.read(records.pipeline_ids).get(pipeline, 0))

    def close(self) -> None:
        self._db.close()


class ReadOnlyRecords:
    """One pipeline's records. A running service may change them between two reads."""

    def __init__(self, store: ReadOnlyStore, number: int) -> None:
        self._store = store
        self._number = number
        self._cache = RecordCache(partial(store.read, records.get, number))

    def get(self, key: Key, /) -> Record | None:
        try:
            return self._cache.get(key)
        except ValueError as error:
            raise ConfigError(f"{error}; `acl-lineage resend` replaces it") from None

    def dataset_keys(self) -> list[Key]:
        return self._store.read(records.dataset_keys, self._number)


@attrs.frozen
class ReadOnlyState:
    """A component's own values. What it puts is not kept."""

    _store: Callable[[], ReadOnlyStore | None]
    _owner: str

    async def get(self, key: str) -> bytes | None:
        store = self._store()
        return store.read(tables.get_state, self._owner, key) if store else None

    async def put(self, key: str, value: bytes | None) -> None:
        pass
