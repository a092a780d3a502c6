"""The SQL statements on the queues, their definitions and components' own values.

Hot paths use one statement for many rows, since each SQLite step has to win the GIL back.
"""

import json
import time
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from sqlite3 import Connection, Cursor
from typing import Any, NamedTuple

__all__ = ["Connection"]

QueueRow = tuple[int, str, str, float, bytes, bytes | None, bytes | None]
"""id, exporter, pipeline, admitted, body, effect, the digests of its definitions"""
Settlement = tuple[str, str] | None
"""The outcome and the reason of a dead letter, or `None` for a fact that is just removed."""

LISTED = "(SELECT value FROM json_each(?))"
_ROWS_PER_CALL = 256
_QUEUED = "SELECT id, pipeline, admitted, effect, definitions, CAST(body AS BLOB) FROM queue"


class Queued(NamedTuple):
    """A row of the `queue` table, as it is read back."""

    id: int
    pipeline: str
    admitted: float
    effect: bytes | None
    definitions: bytes | None
    body: bytes

    @property
    def size(self) -> int:
        """The bytes that the row counts for in its queue's `max_size`."""
        return len(self.body) + _length(self.effect) + _length(self.definitions)


def _length(value: object) -> int:
    return len(value) if isinstance(value, bytes) else 0


def next_id(db: Connection) -> int:
    """Return the first queue id of this run. It follows the clock, so no id is used twice."""
    highest = db.execute("SELECT coalesce(max(id), 0) FROM queue").fetchone()[0]
    return max(int(highest) + 1, time.time_ns() // 1000)


def enqueue(db: Connection, rows: Sequence[QueueRow]) -> None:
    for_each_row(db, "INSERT INTO queue VALUES {}", rows)


def for_each_row(db: Connection, statement: str, rows: Sequence[tuple[Any, ...]]) -> None:
    """Run a statement on many rows in few calls. `{}` in it stands for a list of rows."""
    for start in range(0, len(rows), _ROWS_PER_CALL):
        some = rows[start : start + _ROWS_PER_CALL]
        values = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
        db.execute(statement.format(values), list(chain.from_iterable(some)))


def queued(db: Connection, exporter: str) -> tuple[int, int, int]:
    """Return the count, the bytes and the last id of an exporter's queue."""
    bytes_ = "length(body) + coalesce(length(effect), 0) + coalesce(length(definitions), 0)"
    count, size, last = db.execute(
        f"SELECT count(*), sum({bytes_}), max(id) FROM queue WHERE exporter = ?", (exporter,)
    ).fetchone()
    return count, size or 0, last or 0


def queue_lengths(db: Connection) -> dict[str, int]:
    """Return how many rows each exporter has queued."""
    return dict(db.execute("SELECT exporter, count(*) FROM queue GROUP BY exporter"))


def oldest_queued(db: Connection, exporters: Iterable[str]) -> list[int]:
    """Return the first id in each of these exporters' queues, leaving out empty ones."""
    query = "SELECT min(id) FROM queue WHERE exporter = ?"
    return [first for name in exporters if (first := db.execute(query, (name,)).fetchone()[0])]


def page(
    db: Connection, exporter: str, after: int, last: int, count: int, size: int
) -> list[Queued]:
    """Return an exporter's rows with ids above `after` and up to `last`, oldest first.

    There are at most `count`, of about `size` bytes in all.
    """
    cursor = db.execute(
        f"{_QUEUED} WHERE exporter = ? AND id > ? AND id <= ? ORDER BY id LIMIT ?",
        (exporter, after, last, count),
    )
    return list(map(Queued._make, rows_up_to(size, cursor)))


def by_id(db: Connection, ids: Iterable[int], size: int) -> list[Queued]:
    """Return these rows in this order, up to about `size` bytes. Missing ones are left out."""
    cursor = db.execute(
        "SELECT q.id, pipeline, admitted, effect, definitions, CAST(body AS BLOB)"
        " FROM json_each(?) AS wanted CROSS JOIN queue AS q ON q.id = wanted.value",
        (json.dumps(list(ids)),),
    )
    return list(map(Queued._make, rows_up_to(size, cursor)))


def rows_up_to(size: int, cursor: Cursor) -> list[Any]:
    """Return a cursor's rows until their blobs come to `size` bytes, and at least one."""
    rows = []
    for row in cursor:
        rows.append(row)
        size -= sum(map(_length, row))
        if size < 0:
            break
    cursor.close()
    return rows


def settle(db: Connection, settled: Mapping[int, Settlement]) -> None:
    """Remove facts from the queue, and move those with a reason to the dead letters.

    It is safe to repeat.
    """
    removed = [entry for entry, letter in settled.items() if letter is None]
    db.execute(f"DELETE FROM queue WHERE id IN {LISTED}", (json.dumps(removed),))
    for entry, letter in settled.items() if len(removed) < len(settled) else ():
        query = "SELECT exporter, pipeline, body, effect FROM queue WHERE id = ?"
        if letter and (row := db.execute(query, (entry,)).fetchone()):
            db.execute("DELETE FROM queue WHERE id = ?", (entry,))  # first: its pages are reused
            db.execute(
                "INSERT INTO dead_letters (exporter, pipeline, body, effect, time, outcome, reason)"
                " VALUES (?,?,?,?,?,?,?)",
                (*row, time.time(), *letter),
            )


def keep_definitions(db: Connection, rows: Sequence[tuple[bytes, int, bytes]]) -> None:
    """Store definitions for queued facts, as (digest, last queue id that needs it, body)."""
    upsert = "ON CONFLICT DO UPDATE SET needed_until = max(needed_until, excluded.needed_until)"
    for_each_row(db, f"INSERT INTO queued_definitions VALUES {{}} {upsert}", rows)


def definition(db: Connection, digest: bytes) -> bytes | None:
    """Return the stored definition with this digest, or `None`."""
    row = db.execute("SELECT body FROM queued_definitions WHERE digest = ?", (digest,)).fetchone()
    return row[0] if row else None


def forget_unneeded_definitions(db: Connection) -> None:
    """Delete the stored definitions that no queued fact needs any more."""
    db.execute(
        "DELETE FROM queued_definitions"
        " WHERE needed_until < coalesce((SELECT min(id) FROM queue), needed_until + 1)"
    )


def get_state(db: Connection, owner: str, key: str) -> bytes | None:
    """Return one of a component's own values, or `None`."""
    query = "SELECT value FROM state WHERE owner = ? AND key = ?"
    row = db.execute(query, (owner, key)).fetchone()
    return row[0] if row else None


def put_state(db: Connection, owner: str, key: str, value: bytes | None) -> None:
    """Store one of a component's own values. `None` deletes it."""
    if value is None:
        db.execute("DELETE FROM state WHERE owner = ? AND key = ?", (owner, key))
    else:
        db.execute("INSERT OR REPLACE INTO state VALUES (?, ?, ?)", (owner, key, value))
