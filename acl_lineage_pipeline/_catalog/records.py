"""Stores the model's records in a catalog's table, and indexes datasets by name and by role."""

import sqlite3
from collections.abc import Iterator, Mapping

from .._model import DatasetState, Key, Record, decode, encode
from .._model.columns import Columns
from .._model.state import FUNCTION, TABLE
from .anonymous import without_sql_or_tags
from .database import Damaged

_SEPARATOR = "\x1f"
_NAME_IN_FIELDS = 200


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


def has_unknown_grants(state: DatasetState) -> bool:
    """Whether roles might read this dataset, and no fact has said which.

    A physical table has no grants, and a function that nobody defined holds no data.
    """
    is_function = state.type in ("FUNCTION", "TABLE_FUNCTION") and not state.defined_by
    return state.grants is None and not (state.physical or state.status == "dropped" or is_function)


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
                self._index(subject, before, new if isinstance(new, DatasetState) else None)
        self._known, self._replaced = {}, {}

    def _index(self, subject: str, old: DatasetState | None, new: DatasetState | None) -> None:
        before, after = _roles(old), _roles(new)
        is_alike = old and new and _listing(old) == _listing(new) and old.columns == new.columns
        if is_alike and before == after:
            return
        many = self._database.executemany
        gone = [(role, subject) for role in before.keys() - after.keys()]
        many("DELETE FROM roles WHERE role = ? AND subject = ?", gone)
        added = [(role, subject, granted) for role, granted in after.items() - before.items()]
        many("REPLACE INTO roles VALUES (?, ?, ?)", added)
        if new is None:
            self._database.execute("DELETE FROM names WHERE subject = ?", (subject,))
            return
        name = new.shown_id[1][-_NAME_IN_FIELDS:]
        fields = "".join(f"\n{name}.{path}" for path in Columns(new.columns).by_path)
        self._database.execute(
            "REPLACE INTO names VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (subject, *_listing(new), sum(after.values()), f"{fields}\n".casefold()),
        )


def _listing(state: DatasetState) -> tuple[object, ...]:
    namespace, name = state.shown_id
    return (
        *(namespace, name, name.casefold(), state.type, state.physical),
        *(state.status == "dropped", state.named_by_node, has_unknown_grants(state)),
    )


def _roles(state: DatasetState | None) -> dict[str, bool]:
    """Whether each has a grant, or is only one from which a field stays withheld."""
    if state is None:
        return {}
    remembered = {role: False for entry in state.withheld for role in entry.roles}
    return remembered | {grant.role: True for grant in state.grants or ()}


def _decoded(body: bytes) -> Record:
    try:
        return decode(body)
    except (ValueError, TypeError) as error:
        raise Damaged(str(error)) from None
