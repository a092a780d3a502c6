"""The statements on the pipelines' states: one row for each of the model's records."""

from collections.abc import Mapping
from sqlite3 import Connection

from .._model import DatasetState, Key, Record, encode, is_dataset
from .tables import insert

Encoded = Mapping[Key, tuple[bool, bytes] | None]
"""For each key, `is_defined` and the record; `None` deletes."""

_KEY = "pipeline = ? AND kind = ? AND namespace = ? AND name = ?"


def is_defined(record: Record | None) -> bool:
    """Whether the status counts it among the `definitions`: a definition or DROP is in force."""
    return (
        isinstance(record, DatasetState)
        and is_dataset(record.key)
        and bool(record.defined_by or record.status == "dropped")
    )


def encoded(changes: Mapping[Key, Record | None]) -> Encoded:
    return {
        key: None if record is None else (is_defined(record), encode(record))
        for key, record in changes.items()
    }


def pipeline_ids(db: Connection) -> dict[str, int]:
    return dict(db.execute("SELECT name, id FROM pipelines"))


def name_pipeline(db: Connection, pipeline: int, name: str) -> None:
    """Give a state its name. Another state that had that name goes."""
    known = db.execute("SELECT id FROM pipelines WHERE name = ?", (name,)).fetchone()
    if known != (pipeline,):
        if known:
            db.execute("DELETE FROM records WHERE pipeline = ?", known)
        db.execute("INSERT OR REPLACE INTO pipelines VALUES (?, ?)", (pipeline, name))


def get(db: Connection, pipeline: int, key: Key) -> bytes | None:
    query = f"SELECT CAST(body AS BLOB) FROM records WHERE {_KEY}"
    rows = db.execute(query, (pipeline, *key)).fetchall()
    return rows[0][0] if rows else None


def dataset_keys(db: Connection, pipeline: int) -> list[Key]:
    rows = db.execute("SELECT kind, namespace, name FROM records WHERE pipeline = ?", (pipeline,))
    return list(filter(is_dataset, rows))


def count_defined(db: Connection, pipeline: int) -> int:
    query = "SELECT count(*) FROM records WHERE pipeline = ? AND defined"
    return int(db.execute(query, (pipeline,)).fetchone()[0])


def write(db: Connection, pipeline: int, changes: Encoded) -> None:
    upsert = "ON CONFLICT DO UPDATE SET defined = excluded.defined, body = excluded.body"
    rows = [(pipeline, *key, *record) for key, record in changes.items() if record]
    insert(db, f"INSERT INTO records VALUES {{}} {upsert}", rows)
    gone = [(pipeline, *key) for key, record in changes.items() if record is None]
    db.executemany(f"DELETE FROM records WHERE {_KEY}", gone)
