"""Bringing a store up to today's format.

Format 1 kept raw definitions. They and the queued facts are replayed through the model in the order
in which they were admitted. That gives the state, and each queued fact its effect. A dead letter
gets its effect when it is retried. The rows of format 2 are read as they are.
"""

import heapq
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from sqlite3 import Connection
from typing import Any

from msgspec.structs import replace

from .. import _model
from .._formats.decode.check import checked
from .._model import Effect, Key, Record
from .._model.ledger.importing import ledgers_from_format_1
from .._model.ledger.transfer import merge_copies
from .._model.stored import decode_format_1
from ..errors import InvalidFact
from ..facts import DatasetId, Fact
from ..settings import Limits
from . import codec, records, tables
from .record_rows import load, rows_for
from .schema import SINCE_FORMAT_2, STORE
from .sqlite import format_of

_PAGE = 256
_PAGE_BYTES = 4 << 20
_RECORDS_HELD = 2048


def upgrade(db: Connection, path: Path, limits: Limits, log: logging.Logger) -> None:
    """Bring an open store to today's format, inside the caller's transaction."""
    version = format_of(db)
    if version < STORE.version:
        log.info("upgrading %s to format %d", path, STORE.version)
        if version == 1:
            _to_format_2(db, limits, log)
        else:
            _add_ledgers(db, limits)
        db.execute(f"PRAGMA user_version = {STORE.version}")


def _to_format_2(db: Connection, limits: Limits, log: logging.Logger) -> None:
    db.execute("ALTER TABLE queue ADD COLUMN effect BLOB")
    db.execute("ALTER TABLE queue ADD COLUMN definitions BLOB")
    db.execute("ALTER TABLE dead_letters ADD COLUMN effect BLOB")
    for statement in SINCE_FORMAT_2:
        db.execute(statement)
    db.execute(
        "INSERT INTO dead_letter_counts SELECT exporter, count(*) FROM dead_letters GROUP BY 1"
    )
    db.execute("CREATE INDEX definitions_in_order ON definitions (pipeline, since)")
    names = db.execute("SELECT pipeline FROM definitions UNION SELECT pipeline FROM queue")
    for number, (name,) in enumerate(names.fetchall(), 1):
        records.name_pipeline(db, number, name)
        replay = _Replay(db, number, name, limits)
        replay.run()
        if replay.unusable:
            log.error(
                "%d stored facts are damaged or over a limit, and are left out of the state of %s",
                replay.unusable,
                name,
            )
    db.execute("DROP TABLE definitions")


def _add_ledgers(db: Connection, limits: Limits) -> None:
    """Give each dataset of format 2 the ledger from which `exposure` judges it."""
    db.execute("DELETE FROM records WHERE kind = 'parent'")  # ledgers have taken their place
    for name, number in records.pipeline_ids(db).items():
        replay = _Replay(db, number, name, limits)
        query = "SELECT kind, namespace, name FROM records WHERE pipeline = ?"
        for key in db.execute(query, (number,)).fetchall():
            if old := decode_format_1(records.get(db, number, key) or b""):
                replay.update(merge_copies(replay, ledgers_from_format_1(old)).records)
        replay.save()


class _Replay:
    """Passes one pipeline's format-1 facts through the model, holding only recent records."""

    def __init__(self, db: Connection, number: int, name: str, limits: Limits) -> None:
        self.unusable = 0
        self._db = db
        self._number = number
        self._name = name
        self._limits = limits
        self._unsaved: dict[Key, Record | None] = {}

    def get(self, key: Key, /) -> Record | None:
        return self._unsaved[key] if key in self._unsaved else load(self._read_row, key)[0]

    def _read_row(self, key: Key) -> bytes | None:
        return records.get(self._db, self._number, key)

    def run(self) -> None:
        """Replay the definitions and queued facts, and write the state and the effects."""
        definitions = self._pages(
            "SELECT since, 0, CAST(body AS BLOB) FROM definitions"
            " WHERE pipeline = ? AND since > ? ORDER BY since LIMIT ?"
        )
        queued = self._pages(
            "SELECT id, 1, CAST(body AS BLOB) FROM queue"
            " WHERE pipeline = ? AND id > ? ORDER BY id LIMIT ?"
        )
        last, fact, effect = None, None, None
        for position, is_queued, body in heapq.merge(definitions, queued):
            if body != last:  # a fact's definition, and its row for each exporter, lie together
                last = body
                fact, effect = self._apply(body)
            if is_queued and fact and effect:
                self._db.execute(
                    "UPDATE queue SET effect = ?, definitions = ? WHERE id = ?",
                    (_model.encode_effect(effect), self._definitions(fact, position), position),
                )
        self.save()

    def _pages(self, query: str) -> Iterator[tuple[Any, ...]]:
        """Yield a query's rows page by page, without parting rows that share a position.

        Definitions that were saved in one commit share one.
        """
        after, last = -1, query.replace("> ?", "= ?")
        while rows := tables.rows_up_to(
            _PAGE_BYTES, self._db.execute(query, (self._name, after, _PAGE))
        ):
            after = rows[-1][0]
            yield from (row for row in rows if row[0] != after)
            yield from self._db.execute(last, (self._name, after, -1)).fetchall()

    def _apply(self, body: bytes) -> tuple[Fact | None, Effect | None]:
        """Apply a stored fact, and return it with its effect, or two `None`s if it is unusable."""
        try:
            if (fact := codec.decode_fact(body)) is None:
                raise InvalidFact(codec.DAMAGED)
            fact = checked(fact, self._limits)
        except InvalidFact:
            self.unusable += 1
            return None, None
        change = _model.apply(self, fact)
        self.update(change.records)
        for key in change.effect.replaced if fact.is_drop else ():
            # Format 1 kept no writes, and a backend may hold a renamed table's behind this name.
            if isinstance(state := self.get(key), _model.DatasetState):
                self._unsaved[key] = replace(state, complete=replace(state.complete, writes=False))
        return fact, change.effect

    def update(self, changes: Mapping[Key, Record | None]) -> None:
        """Change records, and write them out once there are many."""
        self._unsaved.update(changes)
        if len(self._unsaved) > _RECORDS_HELD:
            self.save()

    def save(self) -> None:
        for key, record in self._unsaved.items():
            rows, _ = rows_for(self._read_row, key, load(self._read_row, key)[0], record)
            records.write(self._db, self._number, rows, self._unsaved)
        self._unsaved.clear()

    def _definitions(self, fact: Fact, entry_id: int) -> bytes | None:
        """Store the definitions that were in force for a queued fact. Returns their digests."""
        own = fact.target.id if fact.target and not fact.is_run else None
        names = dict.fromkeys(each.id for each in fact.datasets if each.id != own)
        bodies = filter(None, (self._definition_at(name, entry_id) for name in names))
        rows = [(codec.digest(body), entry_id, body) for body in bodies]
        tables.keep_definitions(self._db, rows)
        return b"".join(row[0] for row in rows) or None

    def _definition_at(self, name: DatasetId, entry_id: int) -> bytes | None:
        """Return a dataset's stored definition that was in force when an entry was queued."""
        row = self._db.execute(
            "SELECT until, CAST(body AS BLOB) FROM definitions INDEXED BY definitions_by_name"
            " WHERE pipeline = ? AND namespace = ? AND name = ? AND since < ?"
            " ORDER BY since DESC LIMIT 1",
            (self._name, *name, entry_id),
        ).fetchone()
        return row[1] if row and (row[0] is None or row[0] > entry_id) else None
