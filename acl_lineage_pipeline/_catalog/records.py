"""Stores the model's records in a catalog's table."""

import sqlite3
from collections.abc import Iterator, Mapping

from .._model import DatasetState, Key, Record
from .._model.state import FUNCTION, TABLE
from .._storage.record_cache import RecordCache
from .._storage.record_rows import is_page, load, rows_for
from .database import Damaged
from .index import index_dataset

_SEPARATOR = "\x1f"


def subject_of(key: Key) -> str:
    """Encode a key as one string. The length of the namespace in it makes it unambiguous."""
    return f"{key[0]}{_SEPARATOR}{len(key[1])}{_SEPARATOR}{key[1]}{key[2]}"


def key_in(subject: str) -> Key:
    """Decode the key that `subject_of` encoded."""
    kind, length, rest = subject.split(_SEPARATOR, 2)
    return kind, rest[: int(length)], rest[int(length) :]


def is_searchable(key: Key) -> bool:
    """Whether the key is that of a table, view, file or table function, which users look up."""
    return key[0] in (TABLE, FUNCTION)


class StoredRecords:
    """Gives the model the records of one table, and holds its changes back until `flush`."""

    def __init__(self, database: sqlite3.Connection, table: str = "records") -> None:
        self._database = database
        self._table = table
        self._cache = RecordCache(self._read_row)
        self._changes: dict[Key, Record | None] = {}

    def _read_row(self, key: Key) -> bytes | None:
        query = f"SELECT body FROM {self._table} WHERE subject = ?"
        row = self._database.execute(query, (subject_of(key),)).fetchone()
        return row[0] if row else None

    def get(self, key: Key, /) -> Record | None:
        return self._changes[key] if key in self._changes else self._stored(key)

    def _stored(self, key: Key) -> Record | None:
        try:
            return self._cache.get(key)
        except (ValueError, TypeError) as error:
            raise Damaged(str(error)) from None

    def dataset(self, key: Key) -> DatasetState | None:
        state = self.get(key)
        return state if isinstance(state, DatasetState) else None

    def put(self, key: Key, record: Record | None) -> None:
        self._changes[key] = record

    def update(self, records: Mapping[Key, Record | None]) -> None:
        self._changes.update(records)

    def scan(self, *kinds: str) -> Iterator[tuple[Key, Record]]:
        """Yield the stored records of these kinds, or of all kinds, without caching them."""
        ranges = [(kind + _SEPARATOR, kind + " ") for kind in kinds] or [("", "\U0010ffff")]
        query = f"SELECT subject, body FROM {self._table} WHERE subject >= ? AND subject < ?"
        for bounds in ranges:
            for subject, body in self._database.execute(query, bounds):
                if not is_page(key := key_in(subject)):
                    yield key, self._decoded(key, body)

    def _decoded(self, key: Key, head: bytes) -> Record:
        try:
            record, _ = load(lambda row: head if row == key else self._read_row(row), key)
        except (ValueError, TypeError) as error:
            raise Damaged(str(error)) from None
        assert record is not None
        return record

    def flush(self) -> None:
        """Write the changes to the table and its indexes."""
        execute, table = self._database.execute, self._table
        upsert = "ON CONFLICT (subject) DO UPDATE SET body = excluded.body"
        for key, new in self._changes.items():
            old = self._stored(key)
            rows, size = rows_for(self._read_row, key, old, new)
            for row_key, body in rows.items():
                if body is None:
                    execute(f"DELETE FROM {table} WHERE subject = ?", (subject_of(row_key),))
                else:
                    execute(
                        f"INSERT INTO {table} VALUES (?, ?) {upsert}", (subject_of(row_key), body)
                    )
            self._cache.put(key, new, size)
            if table == "records" and is_searchable(key):
                before = old if isinstance(old, DatasetState) else None
                after = new if isinstance(new, DatasetState) else None
                index_dataset(self._database, subject_of(key), before, after)
        self._changes = {}
