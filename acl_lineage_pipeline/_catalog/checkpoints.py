"""Keeps the model's state at points in the past, so that a replay can start near its date.

A checkpoint stores only the records that changed since the one before. Each stored version has
the span of checkpoints for which it holds:

    subject   since   until    body
    people    Mar 1   Mar 3    ssn masked
    people    Mar 3   (open)   ssn visible
    orders    Mar 1   (open)   ...

The state at the checkpoint of March 2 is then the first row and the third. Checkpoints are made by
replaying the journal in the order of time, a little with each batch and well behind its newest
entry, so that facts which come slightly late disturb none. The oldest state that is kept, the
*base*, is the one at the horizon; retention moves the horizon from checkpoint to checkpoint.
"""

import sqlite3
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from .._model import Bounds, DatasetState, Key
from .._model.state import OpenRun
from .._model.transaction import RUN_ENDS
from .database import Damaged
from .index import listing_of
from .journal import Entry, Journal, apply_entry
from .records import StoredRecords, subject_of
from .times import DAY_NS, LAST_NS

ENTRIES_PER_CHECKPOINT = 250
"""A question about the past replays up to this many entries, or twice as many near the present."""

# Checkpoints that a late entry invalidates are made again if that replays at most this many
# entries, plus this many for each late one. Otherwise a replay applies the late entries on top of
# its checkpoint, just as the present state took them.
_FREE_REPLAYS, _REPLAYS_PER_LATE_ENTRY = 100, 4
# The tables whose rows expire with the history, and the column that says when.
_EXPIRING = {
    "checkpoints": "time",
    "versions": "until",
    "changes": "time",
    "bookmarks": "time",
    "reads": "last",
}


class Checkpoint(NamedTuple):
    """The state after the entries up to `time_ns` that had arrived by the entry `last_id`."""

    time_ns: int
    last_id: int


class PastRecords(StoredRecords):
    """Gives the model the records at a checkpoint. `flush` stores changes as of `writes_at`."""

    def __init__(
        self, database: sqlite3.Connection, at_ns: int, writes_at: int | None = None
    ) -> None:
        super().__init__(database)
        self._at_ns = at_ns
        self._writes_at = at_ns if writes_at is None else writes_at

    def stored_rows(self, *skipped: str) -> Iterator[tuple[str, bytes, bytes | None]]:
        """Yield each row's subject and body, and a dataset's `index.listing_of`.

        Rows whose subject matches one of the GLOB patterns `skipped` are left out.
        """
        query = "SELECT subject, body, listing FROM versions WHERE until > ? AND since <= ?"
        query += " AND subject NOT GLOB ?" * len(skipped)
        values = (self._at_ns, self._at_ns, *skipped)
        for subject, body, listing in self._database.execute(query, values):
            yield subject, _inflated(body), listing

    def _rows(self, first: str, end: str) -> Iterator[tuple[str, bytes]]:
        return ((s, body) for s, body, _ in self.stored_rows() if first <= s < end)

    def flush(self) -> None:
        """Store the changed records as versions from `writes_at` on, leaving out ended runs."""
        # The journal has the whole union for any later event of an ended run. Such runs would be
        # most of a checkpoint.
        for key, record in self._changes.items():
            if isinstance(record, OpenRun) and record.fact.event_type in RUN_ENDS:
                self._changes[key] = None
        super().flush()

    def _read_row(self, key: Key) -> bytes | None:
        query = "SELECT since, body FROM versions WHERE subject = ? AND until > ? ORDER BY until"
        row = self._database.execute(f"{query} LIMIT 1", (subject_of(key), self._at_ns)).fetchone()
        return _inflated(row[1]) if row and row[0] <= self._at_ns else None

    def _write_row(self, subject: str, body: bytes | None) -> None:
        """End a row's open version, and start one with `body` unless that is `None`."""
        execute, row = self._database.execute, {"subject": subject, "at": self._writes_at}
        is_open = f"subject = :subject AND until = {LAST_NS}"
        if self._writes_at == self._at_ns:  # a checkpoint is rewritten, and not followed
            execute(f"DELETE FROM versions WHERE {is_open} AND +since >= :at", row)
        execute(f"UPDATE versions SET until = :at WHERE {is_open}", row)
        if body is not None:
            values = (subject, self._writes_at, LAST_NS, zlib.compress(body, 1))
            execute("INSERT INTO versions VALUES (?, ?, ?, ?, NULL)", values)

    def _index(self, subject: str, old: DatasetState | None, new: DatasetState | None) -> None:
        if new:
            query = "UPDATE versions SET listing = ? WHERE subject = ? AND until = ?"
            self._database.execute(query, (listing_of(new), subject, LAST_NS))


def _inflated(body: bytes) -> bytes:
    try:
        return zlib.decompress(body)
    except zlib.error as error:
        raise Damaged(str(error)) from None


class Checkpoints:
    """Finds, makes and expires a catalog's checkpoints."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._execute = database.execute
        self._journal = Journal(database)

    def base(self) -> Checkpoint:
        """Return the checkpoint of the oldest state kept, which includes no journal entry."""
        (horizon,) = self._execute("SELECT coalesce(horizon, -1) FROM marks").fetchone()
        return Checkpoint(horizon, 0)

    def before(self, time_ns: int = LAST_NS) -> Checkpoint:
        """Return the last checkpoint up to a time, or else the base."""
        query = "SELECT time, last_id FROM checkpoints WHERE time <= ? ORDER BY time DESC LIMIT 1"
        row = self._execute(query, (time_ns,)).fetchone()
        return Checkpoint(*row) if row else self.base()

    def entries_after(
        self, checkpoint: Checkpoint, until_ns: int = LAST_NS, about: Key | None = None
    ) -> Iterator[Entry]:
        """Yield the journal entries up to `until_ns` that a checkpoint does not include.

        Late ones, which are older than the checkpoint, come first. With `about`, only that
        dataset's entries are yielded.
        """
        yield from self._journal.late_entries(checkpoint.last_id, checkpoint.time_ns, about)
        if about:
            yield from self._journal.entries_about(about, until_ns, checkpoint.time_ns)
        else:
            yield from (entry for _, entry in self._journal.entries(until_ns, checkpoint.time_ns))

    def note_late(self, after_id: int) -> None:
        """List as late the entries after `after_id` that are older than the last checkpoint.

        If it is cheap to make them again, the checkpoints that lack late entries are deleted.
        """
        note = "INSERT INTO late SELECT id, time FROM journal WHERE id > ? AND +time <= ?"
        if not self._execute(note, (after_id, self.before().time_ns)).rowcount:
            return
        count, oldest = self._execute("SELECT count(*), min(time) FROM late").fetchone()
        query = "SELECT total(entries) FROM checkpoints WHERE time >= ?"
        (to_replay,) = self._execute(query, (oldest,)).fetchone()
        if to_replay <= _FREE_REPLAYS + _REPLAYS_PER_LATE_ENTRY * count:
            self.discard_since(oldest)

    def discard_since(self, time_ns: int) -> None:
        """Delete the checkpoints at and after a time. `advance` makes them again."""
        self._discard_after(self.before(time_ns - 1))

    def rewrite_base(self) -> StoredRecords:
        """Discard every checkpoint, and return the base's records for the caller to change."""
        self._discard_after(base := self.base())
        return PastRecords(self._database, base.time_ns)

    def _discard_after(self, kept: Checkpoint) -> None:
        """Delete the checkpoints after one. `advance` makes them again."""
        at = {"at": kept.time_ns, "open": LAST_NS}
        self._execute("DELETE FROM checkpoints WHERE time > :at", at)
        self._execute("DELETE FROM versions WHERE until > :at AND since > :at", at)
        self._execute("UPDATE versions SET until = :open WHERE until > :at AND until < :open", at)
        self._execute("DELETE FROM late WHERE time > :at", at)

    def advance(self, bounds: Bounds, new_entries: int, newest_ns: int, cutoff_ns: int) -> bool:
        """Make the checkpoints that are due, and expire the history before `cutoff_ns`.

        The work is in proportion to `new_entries`, so a catalog that is far behind, as after an
        upgrade, catches up over many batches. Returns whether the horizon moved.
        """
        budget = max(ENTRIES_PER_CHECKPOINT, 2 * new_entries)
        while budget > 0 and (time_ns := self._due(newest_ns, cutoff_ns)) is not None:
            budget -= self._make(time_ns, bounds)
            if time_ns == self.base().time_ns:  # entries from before the horizon joined the base
                self._expire(self.before(time_ns))
        if (last := self.before(cutoff_ns - 1)) == self.base():
            return False
        self._expire(last)
        return True

    def _due(self, newest_ns: int, cutoff_ns: int) -> int | None:
        """Return the time of the next checkpoint, if one is due.

        One is due when enough entries wait, when they are a day old, or when they should expire.
        """
        last = self.before()
        if last == self.base() and self._journal.late_entries(0, last.time_ns):
            return last.time_ns
        times = self._journal.times_after(last.time_ns, 2 * ENTRIES_PER_CHECKPOINT)
        if not times:
            return None
        end_ns = min(times[0] + DAY_NS, cutoff_ns if times[0] < cutoff_ns else LAST_NS)
        if end_ns > newest_ns and len(times) < 2 * ENTRIES_PER_CHECKPOINT:
            return None
        time_ns = max(time for time in times[:ENTRIES_PER_CHECKPOINT] if time < end_ns)
        return time_ns if time_ns < newest_ns else None

    def _make(self, time_ns: int, bounds: Bounds) -> int:
        """Replay the journal from the last checkpoint to `time_ns`, and store a new checkpoint.

        Returns how many journal entries were replayed.
        """
        last = self.before()
        records, count = PastRecords(self._database, last.time_ns, time_ns), 0
        for entry in self.entries_after(last, time_ns):
            records.update(apply_entry(records, entry, bounds).records)
            count += 1
        records.flush()
        values = (time_ns, self._journal.last_id(), count)
        self._execute("INSERT INTO checkpoints VALUES (?, ?, ?)", values)
        return count

    def _expire(self, checkpoint: Checkpoint) -> None:
        """Make a checkpoint the oldest state kept, and delete the history up to its time."""
        self._journal.remove_up_to(*checkpoint)
        values = {"at": checkpoint.time_ns, "id": self._journal.last_id()}
        self._execute("UPDATE marks SET horizon = :at", values)
        for table, column in _EXPIRING.items():
            self._execute(f"DELETE FROM {table} WHERE {column} <= :at", values)
        # SQLite gives the ids of the last rows out again once they are deleted.
        self._execute("UPDATE checkpoints SET last_id = :id WHERE last_id > :id", values)
