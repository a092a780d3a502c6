"""Erasing datasets from the store's queues and dead letters, a page of rows at a time."""

from collections.abc import Iterator
from sqlite3 import Connection
from typing import Any, NamedTuple

from .._model import Effect, encode_effect
from .._processing.erasure import Erasure
from ..facts import Fact
from . import codec, tables
from .codec import Item, RefreshRequest

TABLES = ("queue", "dead_letters", "queued_definitions")
"""The tables whose rows hold a fact."""

_PAGE = 128
_PAGE_BYTES = 1 << 20


class Rewrite(NamedTuple):
    """A row's new body and effect. With no `body`, nothing is left of it."""

    rowid: int
    body: bytes | None
    effect: bytes | None


def erased(erasure: Erasure, item: Item, effect: Effect | None) -> tuple[Item, Effect | None]:
    """Return a queue's item and its effect without the erased datasets.

    An item of which nothing is left becomes an empty refresh request, which every lane skips.
    """
    if (kept := erasure.without(item)) is None:
        return RefreshRequest(), None
    return kept, erasure.without(effect)


def read_page(db: Connection, table: str, after: int) -> list[tuple[Any, ...]]:
    """Return the next rows of one of `TABLES`, each as its rowid, its body and its effect."""
    effect = "NULL" if table == "queued_definitions" else "effect"
    query = f"SELECT rowid, body, {effect} FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT ?"
    return tables.rows_up_to(_PAGE_BYTES, db.execute(query, (after, _PAGE)))


def rewrites(erasure: Erasure, rows: list[tuple[Any, ...]]) -> Iterator[Rewrite]:
    """Yield a rewrite for each row of a page that names an erased dataset."""
    for rowid, body, stored_effect in rows:
        if (item := codec.decode(body)) is None:
            continue
        kept, effect = erased(erasure, item, old_effect := codec.effect_in(stored_effect))
        if kept is not item or effect is not old_effect:
            is_left = isinstance(kept, Fact) or kept.keys
            yield Rewrite(
                rowid,
                codec.encode(kept) if is_left else None,
                encode_effect(effect) if effect else None,
            )


def write(db: Connection, table: str, changes: list[Rewrite]) -> None:
    """Rewrite rows. An emptied row of the queue stays as a stub, since its lane counts on it."""
    for rowid, body, effect in changes:
        if body is None and table != "queue":
            db.execute(f"DELETE FROM {table} WHERE rowid = ?", (rowid,))
        elif table == "queued_definitions":
            db.execute(f"UPDATE {table} SET body = ? WHERE rowid = ?", (body, rowid))
        else:
            values = (body or codec.encode(RefreshRequest()), effect, rowid)
            db.execute(f"UPDATE {table} SET body = ?, effect = ? WHERE rowid = ?", values)
