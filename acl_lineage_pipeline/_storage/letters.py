"""The SQL statements on dead letters. Those that commands use also work on format 1."""

import json
import sqlite3
from collections.abc import Sequence
from sqlite3 import Connection
from typing import Any, NamedTuple

from .space import Space, is_out_of_room
from .tables import LISTED, rows_up_to

_STEP_ROWS = 4096
_STEP_BYTES = 4 << 20


class Marked(NamedTuple):
    """A letter that is to be tried again."""

    id: int
    pipeline: str
    effect: bytes | None
    body: bytes


def exporters(db: Connection) -> list[str]:
    """List the exporters that have dead letters. Unlike `counts`, it reads every format."""
    return [name for (name,) in db.execute("SELECT DISTINCT exporter FROM dead_letters")]


def counts(db: Connection) -> dict[str, int]:
    """Return how many dead letters each exporter has, leaving out those with none."""
    return dict(db.execute("SELECT exporter, count FROM dead_letter_counts WHERE count"))


def newest(
    db: Connection, exporter: str | None, limit: int, *, before: int = 2**62
) -> list[tuple[Any, ...]]:
    """Return letters, newest first, as (id, exporter, time, outcome, reason, body)."""
    return db.execute(
        "SELECT id, exporter, time, outcome, reason, body FROM dead_letters"
        " WHERE id < ? AND exporter = coalesce(?, exporter) ORDER BY id DESC LIMIT ?",
        (before, exporter, limit),
    ).fetchall()


def _chosen(exporter: str | None, ids: Sequence[int]) -> tuple[str, tuple[object, ...]]:
    """Build the WHERE clause and its values for an exporter's letters, or for these ids."""
    if ids:
        return f"exporter = coalesce(?, exporter) AND id IN {LISTED}", (exporter, json.dumps(ids))
    return "exporter = coalesce(?, exporter)", (exporter,)


def count(db: Connection, exporter: str | None, ids: Sequence[int], last: int) -> int:
    """Count an exporter's letters, or those with these ids, up to the id `last`."""
    where, values = _chosen(exporter, ids)
    query = f"SELECT count(*) FROM dead_letters WHERE {where} AND id <= ?"
    return int(db.execute(query, (*values, last)).fetchone()[0])


def mark_chosen(db: Connection, space: Space, exporter: str | None, ids: Sequence[int]) -> int:
    """Mark these letters, or with no ids all, for a second try. Returns how many."""
    return _in_steps(db, space, "UPDATE dead_letters SET retry = 1", exporter, ids)


def discard_chosen(db: Connection, space: Space, exporter: str | None, ids: Sequence[int]) -> int:
    """Delete these letters, or with no ids all. Returns how many."""
    return _in_steps(db, space, "DELETE FROM dead_letters", exporter, ids)


def _in_steps(
    db: Connection, space: Space, statement: str, exporter: str | None, ids: Sequence[int]
) -> int:
    """Run an UPDATE or DELETE on the chosen letters, and return how many it changed.

    Each step is a transaction whose log must fit on the disk, so a step that is refused is halved.
    """
    where, values = _chosen(exporter, ids)
    last = db.execute("SELECT coalesce(max(id), 0) FROM dead_letters").fetchone()[0]
    query = (
        f"SELECT id, length(body) FROM dead_letters WHERE {where} AND id > ? AND id <= ?"
        " ORDER BY id LIMIT ?"
    )
    changed, after, limit = 0, 0, _STEP_ROWS
    while rows := db.execute(query, (*values, after, last, limit)).fetchall():
        step, size = [], 0
        for letter, length in rows:
            step.append(letter)
            if (size := size + length) > _STEP_BYTES:
                break
        space.empty_log()
        try:
            changed += db.execute(f"{statement} WHERE id IN {LISTED}", (json.dumps(step),)).rowcount
            after = step[-1]
        except sqlite3.OperationalError as error:
            if len(step) == 1 or not is_out_of_room(error):
                raise
            limit = len(step) // 2
    return changed


def marked(db: Connection, exporter: str, limit: int, size: int) -> list[Marked]:
    """Return an exporter's oldest marked letters: at most `limit`, and about `size` bytes."""
    cursor = db.execute(
        "SELECT id, pipeline, effect, CAST(body AS BLOB) FROM dead_letters"
        " INDEXED BY dead_letters_to_retry WHERE retry AND exporter = ? ORDER BY id LIMIT ?",
        (exporter, limit),
    )
    return list(map(Marked._make, rows_up_to(size, cursor)))


def unmark(db: Connection, reasons: Sequence[tuple[str, int]]) -> None:
    """Take the mark off letters that cannot be retried. Each pair is a new reason and an id."""
    db.executemany("UPDATE dead_letters SET retry = 0, reason = ? WHERE id = ?", reasons)


def discard(db: Connection, ids: Sequence[int]) -> None:
    """Delete letters by id, inside the caller's transaction."""
    if ids:
        db.execute(f"DELETE FROM dead_letters WHERE id IN {LISTED}", (json.dumps(ids),))
