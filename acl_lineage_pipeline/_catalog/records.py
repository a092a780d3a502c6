"""Stores the model's records in a catalog's table."""

import sqlite3
from collections.abc import Iterator, Mapping

from .._model import DatasetState, Key, Record, decode, encode
from .._model.state import FUNCTION, TABLE
from .anonymous import without_sql_or_tags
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

    def __init__(
        self, database: sqlite3.Connection, table: str = "records", *, is_a_file: bool = True
    ) -> None:
        self._is_a_file = is_a_file
        self._database = database
        self._table = table
        self._known: dict[Key, Record | None] = {}
        self._replaced: dict[Key, Record | None] = {}

    def get(self, key: Key, /) -> Record | None:
        if key not in self._known:
            query = f"SELECT body FROM {self._table} WHERE subject = ?"
            row = self._database.execute(query, (subject_of(key),)).fetchone()
            self._known[key] = _decoded(row[0]) if row else None
        return self._known[key]

    def dataset(self, key: Key) -> DatasetState | None:
        state = self.get(key)
        return state if isinstance(state, DatasetState) else None

    def put(self, key: Key, record: Record | None) -> None:
        if key not in self._replaced:
            self._replaced[key] = self.get(key)
        self._known[key] = record

    def update(self, records: Mapping[Key, Record | None]) -> None:
        for key, record in records.items():
            self.put(key, record)

    def scan(self, *kinds: str) -> Iterator[tuple[Key, Record]]:
        """Yield the stored records of these kinds, or of all kinds, without caching them."""
        ranges = [(kind + _SEPARATOR, kind + " ") for kind in kinds] or [("", "\U0010ffff")]
        query = f"SELECT subject, body FROM {self._table} WHERE subject >= ? AND subject < ?"
        for bounds in ranges:
            for subject, body in self._database.execute(query, bounds):
                yield key_in(subject), _decoded(body)

    def flush(self) -> None:
        """Write the changes to the table and its indexes, and empty the cache."""
        execute = self._database.execute
        for key, old in self._replaced.items():
            subject, new = subject_of(key), self._known[key]
            if new is None:
                execute(f"DELETE FROM {self._table} WHERE subject = ?", (subject,))
            else:
                execute(
                    f"INSERT INTO {self._table} VALUES (?, ?)"
                    " ON CONFLICT (subject) DO UPDATE SET body = excluded.body",
                    (subject, encode(without_sql_or_tags(new) if self._is_a_file else new)),
                )
            if self._table == "records" and is_searchable(key):
                before = old if isinstance(old, DatasetState) else None
                after = new if isinstance(new, DatasetState) else None
                index_dataset(self._database, subject, before, after)
        self._known, self._replaced = {}, {}


def _decoded(body: bytes) -> Record:
    try:
        return decode(body)
    except (ValueError, TypeError) as error:
        raise Damaged(str(error)) from None
