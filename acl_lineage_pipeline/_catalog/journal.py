"""Stores the facts that changed something, so that the model can be replayed up to any time."""

import hashlib
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from .._model import Bounds, DatasetState, Key, Records, StateChange, apply
from .._model.format1 import DatasetState1
from .._model.ledger.importing import ledgers_from_format_1
from .._model.ledger.transfer import LedgerCopy, merge_copies
from .._model.snapshots import merge_snapshot
from .._model.stored import sealed, unsealed
from ..facts import Fact, Parent
from .database import Damaged
from .records import key_in, subject_of
from .times import LAST_NS


class Snapshot(NamedTuple):
    """A dataset's whole state, as a backfill or an upgrade hands it to the catalog."""

    state: DatasetState | None
    """`None` if it brings only ledgers."""
    is_whole: bool
    time_ns: int
    ledgers: tuple[LedgerCopy, ...] = ()


Entry = Fact | Snapshot


class _Body(msgspec.Struct, array_like=True, omit_defaults=True):
    """An entry without its time and run ids, so that repeats share it. New fields go last."""

    fact: Fact | None = None
    unused_1: object = None  # stored entries have these two places
    unused_2: object = ()
    state: DatasetState | DatasetState1 | None = None
    is_whole: bool = False
    ledgers: tuple[LedgerCopy, ...] = ()


_FORMAT = 1
_decode = msgspec.msgpack.Decoder(_Body).decode
_ENTRIES = (
    "SELECT journal.id, time, seq, node, run_id, parent_run_id, bodies.body"
    " FROM journal JOIN bodies ON bodies.id = journal.body"
)
_IN_ORDER = "ORDER BY time, seq, journal.id"


def apply_entry(records: Records, entry: Entry, bounds: Bounds) -> StateChange:
    """Return the change that a fact or a snapshot makes to `records`."""
    if isinstance(entry, Fact):
        return apply(records, entry, bounds)
    ledgers = merge_copies(records, entry.ledgers)
    if entry.state is None:
        return ledgers
    change = merge_snapshot(records, entry.state, is_whole=entry.is_whole)
    changed = change.records | ledgers.records
    return StateChange(changed, change.effect, ledger_grew=ledgers.ledger_grew)


class Journal:
    """Reads and writes the tables `journal`, `bodies` and `subjects`."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._execute = database.execute

    def add(
        self, entry: Entry, subjects: Iterable[Key], *, changed: bool, empties: bool = False
    ) -> bool:
        """Store an entry under the datasets that it is about, and return whether it was stored.

        Without `changed`, it is left out unless a replay could need it. `empties` says that a run
        changed which rows a table holds; it then counts as a definition, so later repeats of other
        runs are stored.
        """
        time_ns, defines = entry.time_ns, isinstance(entry, Snapshot) or not entry.is_run or empties
        body = self._body_id(_packed(entry))
        if not changed and self._is_repeat(body, time_ns, defines):
            return False
        row: tuple[object, ...] = (None, "", "", "")
        if isinstance(entry, Fact):
            parent = entry.parent or entry.root_parent
            row = (entry.seq, entry.node, entry.run_id, parent.run_id if parent else "")
        added = self._execute(
            "INSERT INTO journal VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", (time_ns, *row, defines, body)
        )
        for key in subjects:
            values = (subject_of(key), time_ns, added.lastrowid)
            self._execute("REPLACE INTO subjects VALUES (?, ?, ?)", values)
        return True

    def _body_id(self, body: bytes) -> int:
        """Return the row id of an encoded entry, storing it first if it is new."""
        digest = hashlib.blake2b(body, digest_size=16).digest()
        known = self._execute("SELECT id FROM bodies WHERE digest = ?", (digest,)).fetchone()
        if known:
            return int(known[0])
        stored = sealed(zlib.compress(body, 1), _FORMAT)
        added = self._execute("INSERT INTO bodies VALUES (NULL, ?, ?)", (digest, stored))
        return added.lastrowid or 0

    def _is_repeat(self, body: int, time_ns: int, defines: bool) -> bool:
        """Whether a replay gives the same result without this entry.

        A definition is needed unless it is there with the same time, since it ends what a late fact
        from before it began. A write is needed if anything was defined since its last run.
        """
        query = "SELECT max(time) FROM journal WHERE body = ? AND time <= ?"
        (earlier,) = self._execute(query, (body, time_ns)).fetchone()
        if earlier is None or defines:
            return bool(earlier == time_ns)
        query = "SELECT 1 FROM journal WHERE defines AND time > ? AND time <= ?"
        return not self._execute(query, (earlier, time_ns)).fetchone()

    def span(self) -> tuple[int | None, int | None]:
        """Return the times of the oldest entry and of the newest."""
        query = "SELECT (SELECT min(time) FROM journal), (SELECT max(time) FROM journal)"
        oldest, newest = self._execute(query).fetchone()
        return oldest, newest

    def last_before(self, time_ns: int) -> int | None:
        """Return the time of the last entry before `time_ns`, if there is one."""
        query = "SELECT max(time) FROM journal WHERE time < ?"
        found: int | None = self._execute(query, (time_ns,)).fetchone()[0]
        return found

    def has_later(self, key: Key, time_ns: int) -> bool:
        """Whether there is an entry about this dataset after `time_ns`."""
        query = "SELECT 1 FROM subjects WHERE subject = ? AND time > ?"
        return bool(self._execute(query, (subject_of(key), time_ns)).fetchone())

    def last_id(self) -> int:
        """Return the id of the entry that arrived last. Ids rise in the order of arrival."""
        return int(self._execute("SELECT coalesce(max(id), 0) FROM journal").fetchone()[0])

    def times_after(self, time_ns: int, limit: int) -> list[int]:
        """List the times of the first `limit` entries after a time."""
        query = "SELECT time FROM journal WHERE time > ? ORDER BY time LIMIT ?"
        return [time for (time,) in self._execute(query, (time_ns, limit))]

    def entries(self, until_ns: int = LAST_NS, after_ns: int = -1) -> Iterator[tuple[int, Entry]]:
        """Yield the entries of a period, oldest first, each with its row's id."""
        query = f"{_ENTRIES} WHERE time > ? AND time <= ? {_IN_ORDER}"
        for number, *row in self._execute(query, (after_ns, until_ns)):
            yield number, _unpacked(*row)

    def entries_of_run(self, run_id: str, since_ns: int) -> list[tuple[int, Entry]]:
        """List a run's entries from a time on, oldest first, each with its row's id."""
        query = f"{_ENTRIES} WHERE time >= ? AND run_id = ? {_IN_ORDER}"
        return [
            (number, _unpacked(*row)) for number, *row in self._execute(query, (since_ns, run_id))
        ]

    def late_entries(self, after_id: int, until_ns: int, about: Key | None = None) -> list[Entry]:
        """List the late entries up to `until_ns` whose ids are above `after_id`, oldest first.

        An entry is late if it is older than a checkpoint that was made before it came. With
        `about`, only that dataset's entries are listed.
        """
        chosen = (
            "SELECT entry FROM late WHERE entry > :id AND time <= :until AND (:about IS NULL OR"
            " EXISTS (SELECT 1 FROM subjects WHERE subject = :about AND entry = late.entry))"
        )
        asked = {"id": after_id, "until": until_ns, "about": about and subject_of(about)}
        rows = self._execute(f"{_ENTRIES} WHERE journal.id IN ({chosen}) {_IN_ORDER}", asked)
        return [_unpacked(*row) for _, *row in rows]

    def entries_about(
        self, key: Key, until_ns: int = LAST_NS, after_ns: int = -1
    ) -> Iterator[Entry]:
        """Yield the entries that define, write or drop one dataset, oldest first."""
        chosen = "SELECT entry FROM subjects WHERE subject = ? AND time > ? AND time <= ?"
        query = f"{_ENTRIES} WHERE journal.id IN ({chosen}) {_IN_ORDER}"
        for _, *row in self._execute(query, (subject_of(key), after_ns, until_ns)):
            yield _unpacked(*row)

    def subjects_of(self, number: int) -> list[Key]:
        """List the datasets that the entry with this id is about."""
        rows = self._execute("SELECT subject FROM subjects WHERE entry = ?", (number,))
        return [key_in(subject) for (subject,) in rows]

    def remove(self, number: int) -> None:
        """Delete an entry, and its body if no other entry shares that."""
        (body,) = self._execute("SELECT body FROM journal WHERE id = ?", (number,)).fetchone()
        self._execute("DELETE FROM journal WHERE id = ?", (number,))
        self._execute("DELETE FROM subjects WHERE entry = ?", (number,))
        self._execute("DELETE FROM late WHERE entry = ?", (number,))
        self._release(body)

    def remove_up_to(self, time_ns: int, last_id: int) -> None:
        """Delete the entries up to a time that had arrived by the entry `last_id`."""
        query = "SELECT id FROM journal WHERE time <= ? AND +id <= ?"
        for (number,) in self._execute(query, (time_ns, last_id)).fetchall():
            self.remove(number)

    def rewrite(self, number: int, entry: Entry) -> None:
        """Replace the contents of an entry, keeping its time and its place."""
        (body,) = self._execute("SELECT body FROM journal WHERE id = ?", (number,)).fetchone()
        values = (self._body_id(_packed(entry)), number)
        self._execute("UPDATE journal SET body = ? WHERE id = ?", values)
        self._release(body)

    def _release(self, body: int) -> None:
        """Delete a body if no entry uses it any more."""
        unused = "NOT EXISTS (SELECT 1 FROM journal WHERE body = :id)"
        self._execute(f"DELETE FROM bodies WHERE id = :id AND {unused}", {"id": body})


def _packed(entry: Entry) -> bytes:
    if isinstance(entry, Snapshot):
        return msgspec.msgpack.encode(
            _Body(state=entry.state, is_whole=entry.is_whole, ledgers=entry.ledgers)
        )
    fact = entry.replace(time_ns=0, seq=None, node="", run_id="", run_details=None)
    parent, root = (p and Parent(p.namespace, p.job) for p in (entry.parent, entry.root_parent))
    return msgspec.msgpack.encode(_Body(fact.replace(parent=parent, root_parent=root)))


def _unpacked(
    time_ns: int, seq: int | None, node: str, run_id: str, parent_run_id: str, packed: bytes
) -> Entry:
    try:
        body = _decode(zlib.decompress(unsealed(packed, _FORMAT)))
    except (ValueError, TypeError, zlib.error) as error:
        raise Damaged(str(error)) from None
    if isinstance(body.state, DatasetState1):
        ledgers = tuple(ledgers_from_format_1(body.state))
        return Snapshot(body.state.upgraded(), body.is_whole, time_ns, ledgers)
    if body.fact is None:
        return Snapshot(body.state, body.is_whole, time_ns, body.ledgers)
    parent = body.fact.parent or body.fact.root_parent or Parent()
    return body.fact.replace(
        time_ns=time_ns,
        seq=seq,
        node=node,
        run_id=run_id,
        parent=Parent(parent.namespace, parent.job, parent_run_id) if parent_run_id else None,
    )
