"""Stores the model's records in a catalog's table."""

import sqlite3
import weakref
from collections.abc import Iterator, Mapping

from .._model import DatasetState, Key, Record
from .._model.state import FUNCTION, TABLE
from .._storage.record_cache import RecordCache
from .._storage.record_rows import is_page, load, rows_for, without_pages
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
    """Gives the model the records of the present, and holds its changes back until `flush`."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        # A cycle would keep each checkpoint's and reader's cache until a full garbage collection.
        own = weakref.proxy(self)
        self._cache = RecordCache(lambda key: own._read_row(key))
        self._changes: dict[Key, Record | None] = {}
        self._held: dict[Key, Record | None] | None = None

    def hold_reads(self) -> None:
        """Keep the records that are read from now on until each `flush`, whatever their size.

        A change is compared with the stored record twice more, for the history and the indexes.
        A DROP may change more readers than the cache holds, and each would be decoded three times.
        """
        self._held = {}

    def _read_row(self, key: Key) -> bytes | None:
        query = "SELECT body FROM records WHERE subject = ?"
        row = self._database.execute(query, (subject_of(key),)).fetchone()
        return row[0] if row else None

    def get(self, key: Key, /) -> Record | None:
        return self._changes[key] if key in self._changes else self._stored(key)

    def _stored(self, key: Key) -> Record | None:
        held = self._held
        if held and key in held:
            return held[key]
        try:
            record = self._cache.get(key)
        except (ValueError, TypeError) as error:
            raise Damaged(str(error)) from None
        if held is not None:
            held[key] = record
        return record

    def dataset(self, key: Key) -> DatasetState | None:
        state = self.get(key)
        return state if isinstance(state, DatasetState) else None

    def put(self, key: Key, record: Record | None) -> None:
        """Set a record, or delete it with `None`. The table changes only at `flush`."""
        self._changes[key] = record

    def update(self, records: Mapping[Key, Record | None]) -> None:
        self._changes.update(records)

    def scan(self, *kinds: str) -> Iterator[tuple[Key, Record]]:
        """Yield the stored records of these kinds, or of all kinds, without caching them.

        Changes that are not flushed yet are not seen.
        """
        ranges = [(kind + _SEPARATOR, kind + " ") for kind in kinds] or [("", "\U0010ffff")]
        for bounds in ranges:
            for subject, body in self._rows(*bounds):
                if not is_page(key := key_in(subject)):
                    yield key, self._decoded(key, body)

    def outlines(self) -> Iterator[DatasetState]:
        """Yield the stored tables and functions, without the older writes of any that has many."""
        for kind in (TABLE, FUNCTION):
            for _, body in self._rows(kind + _SEPARATOR, kind + " "):
                try:
                    state = without_pages(body)
                except (ValueError, TypeError) as error:
                    raise Damaged(str(error)) from None
                if isinstance(state, DatasetState):
                    yield state

    def ledgers(self) -> dict[Key, Record]:
        """Read all stored ledgers and their bodies, which is far quicker than one by one."""
        rows = ((key_in(subject), body) for subject, body in self._rows("ledger", "ledges"))
        return {key: self._decoded(key, body) for key, body in rows}

    def _rows(self, first: str, end: str) -> Iterator[tuple[str, bytes]]:
        """Yield the subject and body of each row from the subject `first` up to before `end`."""
        query = "SELECT subject, body FROM records WHERE subject >= ? AND subject < ?"
        return self._database.execute(query, (first, end))

    def _decoded(self, key: Key, head: bytes) -> Record:
        try:
            record, _ = load(lambda row: head if row == key else self._read_row(row), key)
        except (ValueError, TypeError) as error:
            raise Damaged(str(error)) from None
        assert record is not None
        return record

    def flush(self) -> None:
        """Write the changes to the table and its indexes."""
        for key, new in self._changes.items():
            old = self._stored(key)
            rows, size = rows_for(self._read_row, key, old, new)
            for row_key, body in rows.items():
                self._write_row(subject_of(row_key), body)
            self._cache.put(key, new, size)
            if is_searchable(key):
                before = old if isinstance(old, DatasetState) else None
                after = new if isinstance(new, DatasetState) else None
                self._index(subject_of(key), before, after)
        self._changes, self._held = {}, self._held and {}

    def _write_row(self, subject: str, body: bytes | None) -> None:
        if body is None:
            self._database.execute("DELETE FROM records WHERE subject = ?", (subject,))
        else:
            upsert = "ON CONFLICT (subject) DO UPDATE SET body = excluded.body"
            self._database.execute(f"INSERT INTO records VALUES (?, ?) {upsert}", (subject, body))

    def _index(self, subject: str, old: DatasetState | None, new: DatasetState | None) -> None:
        index_dataset(self._database, subject, old, new)
