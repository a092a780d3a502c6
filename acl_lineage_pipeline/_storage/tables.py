"""Every statement on the store's tables.

Hot paths use one statement for many rows: each SQLite step has to win the GIL back.
"""

import json
import time
from collections.abc import Mapping, Sequence
from itertools import chain
from sqlite3 import Connection, Cursor
from typing import Any

from ..facts import DatasetId

__all__ = ["Connection"]

QueueRow = tuple[int, str, str, float, bytes]
"""id, exporter, pipeline, admitted, body"""
DefinitionChange = tuple[str, str, str, int, bytes | None]
"""pipeline, namespace, name, the id at which it holds, body"""
Settlement = tuple[str, str] | None
"""The outcome and the reason of a dead letter, or `None` for a fact that is just removed."""

_ROWS_PER_INSERT = 128
_LISTED = "(SELECT value FROM json_each(?))"


def next_id(db: Connection) -> int:
    highest = db.execute(
        "SELECT max(coalesce((SELECT max(id) FROM queue), 0),"
        " coalesce((SELECT max(coalesce(until, since)) FROM definitions), 0))"
    ).fetchone()[0]
    return int(highest) + 1


def enqueue(db: Connection, rows: Sequence[QueueRow]) -> None:
    for start in range(0, len(rows), _ROWS_PER_INSERT):
        part = rows[start : start + _ROWS_PER_INSERT]
        values = ",".join(["(?,?,?,?,?)"] * len(part))
        db.execute(f"INSERT INTO queue VALUES {values}", list(chain.from_iterable(part)))


def queued(db: Connection, exporter: str) -> tuple[int, int, int]:
    """The count, the bytes and the last id."""
    count, size, last = db.execute(
        "SELECT count(*), sum(length(body)), max(id) FROM queue WHERE exporter = ?", (exporter,)
    ).fetchone()
    return count, size or 0, last or 0


def count_by_exporter(db: Connection, table: str) -> dict[str, int]:
    return dict(db.execute(f"SELECT exporter, count(*) FROM {table} GROUP BY exporter"))


def page(
    db: Connection, exporter: str, after: int, last: int, count: int, size: int
) -> list[tuple[int, str, float, bytes]]:
    cursor = db.execute(
        "SELECT id, pipeline, admitted, CAST(body AS BLOB) FROM queue"
        " WHERE exporter = ? AND id > ? AND id <= ? ORDER BY id LIMIT ?",
        (exporter, after, last, count),
    )
    return _rows_up_to(size, cursor)


def _rows_up_to(size: int, cursor: Cursor) -> list[Any]:
    """The last column is a body."""
    rows = []
    for row in cursor:
        rows.append(row)
        size -= len(row[-1])
        if size < 0:
            break
    cursor.close()
    return rows


def settle(db: Connection, settled: Mapping[int, Settlement]) -> None:
    """Safe to repeat: a fact that has left the queue is not buried again."""
    db.executemany(
        "INSERT INTO dead_letters (exporter, pipeline, time, outcome, reason, body)"
        " SELECT exporter, pipeline, ?, ?, ?, body FROM queue WHERE id = ?",
        [(time.time(), *burial, entry) for entry, burial in settled.items() if burial],
    )
    db.execute(f"DELETE FROM queue WHERE id IN {_LISTED}", (json.dumps(list(settled)),))


def change_definitions(db: Connection, changes: Sequence[DefinitionChange]) -> None:
    for *key, at, body in changes:
        db.execute(
            "UPDATE definitions SET until = ? WHERE until IS NULL AND rowid = (SELECT rowid"
            " FROM definitions WHERE pipeline = ? AND namespace = ? AND name = ?"
            " ORDER BY since DESC LIMIT 1)",
            (at, *key),
        )
        if body is not None:
            db.execute("INSERT INTO definitions VALUES (?,?,?,?,NULL,?)", (*key, at, body))


def current_definitions(db: Connection, pipeline: str) -> list[bytes]:
    rows = db.execute(
        "SELECT body FROM definitions WHERE pipeline = ? AND until IS NULL ORDER BY since",
        (pipeline,),
    )
    return [body for (body,) in rows]


def definitions_at(
    db: Connection, wanted: Sequence[tuple[int, str, Sequence[DatasetId]]]
) -> tuple[list[dict[DatasetId, int]], dict[int, bytes]]:
    """For each queued fact, the versions that held when it was admitted; and their bodies."""
    found: list[dict[DatasetId, int]] = []
    bodies: dict[int, bytes] = {}
    for entry, pipeline, keys in wanted:
        found.append({})
        for key in keys:
            version = db.execute(
                "SELECT rowid, until FROM definitions WHERE pipeline = ? AND namespace = ?"
                " AND name = ? AND since < ? ORDER BY since DESC LIMIT 1",
                (pipeline, *key, entry),
            ).fetchone()
            if version and (version[1] is None or version[1] > entry):
                row = found[-1][key] = version[0]
                if row not in bodies:
                    query = "SELECT body FROM definitions WHERE rowid = ?"
                    bodies[row] = db.execute(query, (row,)).fetchone()[0]
    return found, bodies


def forget_replaced_definitions(db: Connection) -> None:
    db.execute(
        "DELETE FROM definitions WHERE until IS NOT NULL"
        " AND NOT EXISTS (SELECT 1 FROM queue WHERE id > since AND id < until)"
    )


def letters(
    db: Connection, exporter: str | None, limit: int, *, before: int = 2**62
) -> list[tuple[Any, ...]]:
    """Newest first: id, exporter, time, outcome, reason, body."""
    return db.execute(
        "SELECT id, exporter, time, outcome, reason, body FROM dead_letters"
        " WHERE id < ? AND exporter = coalesce(?, exporter) ORDER BY id DESC LIMIT ?",
        (before, exporter, limit),
    ).fetchall()


def _chosen(exporter: str | None, ids: Sequence[int]) -> tuple[str, tuple[object, ...]]:
    where = f"exporter = coalesce(?, exporter) AND (? OR id IN {_LISTED})"
    return where, (exporter, not ids, json.dumps(list(ids)))


def mark_letters(db: Connection, exporter: str | None, ids: Sequence[int]) -> int:
    where, values = _chosen(exporter, ids)
    return db.execute(f"UPDATE dead_letters SET retry = 1 WHERE {where}", values).rowcount


def count_letters(db: Connection, exporter: str | None, ids: Sequence[int], last: int) -> int:
    where, values = _chosen(exporter, ids)
    query = f"SELECT count(*) FROM dead_letters WHERE {where} AND id <= ?"
    return int(db.execute(query, (*values, last)).fetchone()[0])


def marked_letters(
    db: Connection, exporter: str, count: int, size: int
) -> list[tuple[int, str, bytes]]:
    cursor = db.execute(
        "SELECT id, pipeline, CAST(body AS BLOB) FROM dead_letters INDEXED BY dead_letters_to_retry"
        " WHERE retry AND exporter = ? ORDER BY id LIMIT ?",
        (exporter, count),
    )
    return _rows_up_to(size, cursor)


def unmark_letters(db: Connection, reasons: Sequence[tuple[str, int]]) -> None:
    db.executemany("UPDATE dead_letters SET retry = 0, reason = ? WHERE id = ?", reasons)


def discard_letters(db: Connection, ids: Sequence[int]) -> None:
    if ids:
        discard_chosen_letters(db, None, ids)


def discard_chosen_letters(db: Connection, exporter: str | None, ids: Sequence[int]) -> int:
    if ids and exporter is None:  # by key, not by a scan
        query = f"DELETE FROM dead_letters WHERE id IN {_LISTED}"
        return db.execute(query, (json.dumps(list(ids)),)).rowcount
    where, values = _chosen(exporter, ids)
    return db.execute(f"DELETE FROM dead_letters WHERE {where}", values).rowcount


def get_state(db: Connection, owner: str, key: str) -> bytes | None:
    query = "SELECT value FROM state WHERE owner = ? AND key = ?"
    row = db.execute(query, (owner, key)).fetchone()
    return row[0] if row else None


def put_state(db: Connection, owner: str, key: str, value: bytes | None) -> None:
    if value is None:
        db.execute("DELETE FROM state WHERE owner = ? AND key = ?", (owner, key))
    else:
        db.execute("INSERT OR REPLACE INTO state VALUES (?, ?, ?)", (owner, key, value))
