"""The SQL statements on the pipelines' states, whose records are rows of `records`."""

from collections.abc import Callable, Iterator, Mapping
from sqlite3 import Connection

from .._model import DatasetState, Key, Record, is_dataset
from .._model.state import FUNCTION, SOURCE, TABLE
from .record_rows import is_page
from .tables import for_each_row

_KEY = "pipeline = ? AND kind = ? AND namespace = ? AND name = ?"
_ROWS_OF_KEYS = (
    "SELECT records.rowid FROM (VALUES {}) CROSS JOIN records"
    " ON (pipeline, kind, namespace, name) = (column1, column2, column3, column4)"
)


def is_defined(record: Record | None) -> bool:
    """Return whether a record is a dataset with a definition or a DROP in force."""
    return (
        isinstance(record, DatasetState)
        and is_dataset(record.key)
        and bool(record.defined_by or record.status == "dropped")
    )


def pipeline_ids(db: Connection) -> dict[str, int]:
    """Return the number of each pipeline's state, by the pipeline's name."""
    return dict(db.execute("SELECT name, id FROM pipelines"))


def name_pipeline(db: Connection, pipeline: int, name: str) -> None:
    """Give a state its pipeline's name, and delete any other state that had that name."""
    known = db.execute("SELECT id FROM pipelines WHERE name = ?", (name,)).fetchone()
    if known != (pipeline,):
        if known:
            db.execute("DELETE FROM records WHERE pipeline = ?", known)
        db.execute("INSERT OR REPLACE INTO pipelines VALUES (?, ?)", (pipeline, name))


def get(db: Connection, pipeline: int, key: Key) -> bytes | None:
    """Return the body of one row, or `None` if there is no such row."""
    query = f"SELECT CAST(body AS BLOB) FROM records WHERE {_KEY}"
    rows = db.execute(query, (pipeline, *key)).fetchall()
    return rows[0][0] if rows else None


def dataset_keys(db: Connection, pipeline: int) -> list[Key]:
    """Return the keys of a state's tables, functions and attached sources."""
    query = "SELECT kind, namespace, name FROM records WHERE pipeline = ? AND kind IN (?, ?, ?)"
    return db.execute(query, (pipeline, TABLE, FUNCTION, SOURCE)).fetchall()


def all_keys(read: Callable[..., list[Key]], pipeline: int) -> Iterator[Key]:
    """Yield the key of every record of a state, reading a page at a time with `read`."""
    last: Key = ("", "", "")
    while keys := read(_keys_after, pipeline, last):
        yield from (key for key in keys if not is_page(key))
        last = keys[-1]


def _keys_after(db: Connection, pipeline: int, last: Key) -> list[Key]:
    return db.execute(
        "SELECT kind, namespace, name FROM records"
        " WHERE pipeline = ? AND (kind, namespace, name) > (?, ?, ?) ORDER BY 1, 2, 3 LIMIT 1024",
        (pipeline, *last),
    ).fetchall()


def count_defined(db: Connection, pipeline: int) -> int:
    """Count a state's records for which `is_defined` holds."""
    query = "SELECT count(*) FROM records WHERE pipeline = ? AND defined"
    return int(db.execute(query, (pipeline,)).fetchone()[0])


def write(
    db: Connection,
    pipeline: int,
    rows: Mapping[Key, bytes | None],
    records: Mapping[Key, Record | None],
) -> None:
    """Write a state's rows, and delete those that are `None`. They were made from `records`."""
    upsert = "ON CONFLICT DO UPDATE SET defined = excluded.defined, body = excluded.body"
    kept = [(pipeline, *k, is_defined(records.get(k)), body) for k, body in rows.items() if body]
    for_each_row(db, f"INSERT INTO records VALUES {{}} {upsert}", kept)
    gone = [(pipeline, *key) for key, body in rows.items() if body is None]
    for_each_row(db, f"DELETE FROM records WHERE rowid IN ({_ROWS_OF_KEYS})", gone)
