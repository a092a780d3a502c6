"""Maintains a catalog's history: its journal, its log of changes, its retention and its gaps."""

import sqlite3
import time

from .._model import Bounds, DatasetState, Key, StateChange, decode, encode, keys_of
from ..facts import Fact
from .changes import ChangeLog
from .checkpoints import Checkpoints, PastRecords
from .journal import Entry, Journal, Snapshot, apply_entry
from .records import StoredRecords, is_searchable, subject_of
from .results import Gap
from .times import DAY_NS, iso

_MOST_GAPS = 10_000
_WILD_NS = 365 * DAY_NS
"""A single entry that is this much older than all others is taken to have a wrong date."""


class History:
    """Writes the history for one batch of entries. Call `finish` at the batch's end."""

    def __init__(self, database: sqlite3.Connection, bounds: Bounds) -> None:
        self._database = database
        self._bounds = bounds
        self._journal = Journal(database)
        self._changes = ChangeLog(database)
        self._checkpoints = Checkpoints(database)
        self._last_id = self._journal.last_id()
        self._newest = self._journal.span()[1]
        self._out_of_order: dict[Key, tuple[int, int]] = {}
        """The times of each dataset's first late fact and of its last."""
        self.grew = False
        """Whether this batch has changed the past, so that a reader's answers may differ."""

    def note(self, records: StoredRecords, entry: Entry, change: StateChange) -> None:
        """Add an entry to the journal, and log what it changed in each dataset.

        `records` must not have the change yet. An entry that no replay would need is left out. For
        one that comes late, `finish` computes its datasets' changes again.
        """
        effect, newest = change.effect, self._newest
        is_late = newest is not None and entry.time_ns < newest
        subjects: list[Key] = []
        if isinstance(entry, Snapshot):
            if not (effect.changed or change.ledger_grew):
                return
            subjects += [entry.state.key] if entry.state else []
        elif effect.held:  # no catalog shows it yet, but `exposure` counts it
            if not change.ledger_grew:
                return
            entry = self._with_a_sane_time(entry)
        elif change.records or effect.stale or (is_late and _writes(entry)):
            entry, subjects = self._as_kept(records, effect.run or entry)
            subjects = [] if effect.writes_ended_life and not is_late else subjects
        else:
            return
        if isinstance(entry, Fact) and entry.event_type == "POLICY":
            subjects = [*dict.fromkeys((*keys_of(records, entry)[:1], *effect.touched))]
        is_new = bool(change.records) and not (effect.stale or change.is_repeat)
        is_new = change.ledger_grew or (is_new and (effect.changed or not is_late))
        alters_rows = change.ledger_grew or bool(effect.replaced)
        if not self._journal.add(entry, subjects, changed=is_new, empties=alters_rows):
            return
        self.grew |= change.is_repeat  # it has read a source that was replaced since its last run
        if newest is None:
            self._database.execute("UPDATE marks SET began = coalesce(began, ?)", (entry.time_ns,))
        elif entry.time_ns - newest > _WILD_NS and self._journal.last_before(newest) is None:
            query = "UPDATE marks SET began = ? WHERE began = ? AND horizon IS NULL"
            self._database.execute(query, (entry.time_ns, newest))
        self._newest = max(newest or 0, entry.time_ns)
        for key in subjects if is_late else ():
            if self._journal.has_later(key, entry.time_ns):
                self.recompute_changes(key, entry.time_ns)
                self.grew = True
        for key in effect.touched if effect.changed else ():
            if key in change.records and key not in self._out_of_order:
                self._note_changes(entry, records.dataset(key), change.records[key])

    def _note_changes(self, entry: Entry, old: DatasetState | None, new: object) -> None:
        # A dataset that a backfill brings is new to this file, not to the world.
        is_news = isinstance(entry, Fact) or (old and old.status != "mentioned")
        if is_news and isinstance(new, DatasetState) and is_searchable(new.key):
            self._changes.note(entry.time_ns, old, new)

    def _with_a_sane_time(self, fact: Fact) -> Fact:
        """Return the fact, dated as the newest entry if it is over a day in the future.

        Otherwise a wrong clock would hide it from every question about the past.
        """
        is_from_the_future = fact.time_ns > time.time_ns() + DAY_NS
        return fact.replace(time_ns=self._newest or 0) if is_from_the_future else fact

    def _as_kept(self, records: StoredRecords, fact: Fact) -> tuple[Fact, list[Key]]:
        """Return the fact as the journal stores it, and the datasets that it is about.

        An event of an unfinished run becomes a `RUN_COMPLETE`. A fact is about the datasets that it
        defines, drops or writes.
        """
        keys, fact = keys_of(records, fact), self._with_a_sane_time(fact)
        if fact.event_type in ("RUN_START", "RUN_RUNNING", "RUN_OTHER"):
            fact = fact.replace(event_type="RUN_COMPLETE")
        is_about_outputs = fact.event_type == "DATASET" or _writes(fact)
        return fact, [keys[index] for index in fact.outputs] if is_about_outputs else []

    def recompute_changes(self, key: Key, since_ns: int = 0) -> None:
        """Have `finish` compute a dataset's logged changes again, from `since_ns` on."""
        first, last = self._out_of_order.get(key, (since_ns, since_ns))
        self._out_of_order[key] = min(first, since_ns), max(last, since_ns)

    def finish(self, retention_ns: int | None) -> None:
        """Recompute the changes that late facts have affected, then checkpoint and expire.

        With no `retention_ns` nothing expires and no checkpoint is made, as in a temporary catalog.
        """
        self._checkpoints.note_late(self._last_id)
        for key, span in self._out_of_order.items():
            self._recompute_changes(key, *span)
        if retention_ns is not None and self._newest is not None:
            newest, added = (
                min(self._newest, time.time_ns()),
                self._journal.last_id() - self._last_id,
            )
            self.grew |= self._checkpoints.advance(
                self._bounds, added, newest, newest - retention_ns
            )

    def _recompute_changes(self, key: Key, first_ns: int, last_ns: int) -> None:
        """Replay one dataset's entries in the order of time, and log its changes anew.

        `first_ns` and `last_ns` are the times of the late facts. A bookmark of the state before the
        last lets the next batch of an archive go on from there.
        """
        execute, subject = self._database.execute, subject_of(key)
        start = self._checkpoints.before(first_ns - 1)
        records = PastRecords(self._database, start.time_ns)  # never flushed
        query = "SELECT time, body FROM bookmarks WHERE subject = ? AND time >= ? AND time < ?"
        if row := execute(query, (subject, start.time_ns, first_ns)).fetchone():
            after_ns = row[0]
            records.put(key, decode(row[1]))
        else:
            after_ns = start.time_ns
            for entry in self._journal.late_entries(start.last_id, after_ns, key):
                records.update(apply_entry(records, entry, self._bounds).records)
        self._changes.clear(key, after_ns)
        bookmark = after_ns, records.get(key)
        for entry in self._journal.entries_about(key, after_ns=after_ns):
            old, change = records.dataset(key), apply_entry(records, entry, self._bounds)
            records.update(change.records)
            self._note_changes(entry, old, change.records.get(key))
            if entry.time_ns < last_ns:
                bookmark = entry.time_ns, records.get(key)
        execute("DELETE FROM bookmarks WHERE subject = ?", (subject,))
        if bookmark[1] and bookmark[0] >= 0:
            values = (subject, bookmark[0], encode(bookmark[1]))
            execute("INSERT INTO bookmarks VALUES (?, ?, ?)", values)

    def note_gap(self, since_ns: int | None, until_ns: int, reason: str) -> None:
        """Store a period for which facts are missing.

        With no start it began at the newest entry, and it is ignored if that is later than its end.
        """
        if since_ns is None:
            if self._newest is None or self._newest >= until_ns:
                return
            since_ns = self._newest
        execute = self._database.execute
        unless_known = "INSERT INTO gaps SELECT ?, ?, ? EXCEPT SELECT * FROM gaps"
        execute(unless_known, (min(since_ns, until_ns), until_ns, reason))
        if execute("SELECT count(*) FROM gaps").fetchone()[0] > _MOST_GAPS:
            oldest = execute("SELECT rowid, since, until FROM gaps ORDER BY since LIMIT 2")
            (first, since, until), (second, *_) = oldest.fetchall()
            execute("DELETE FROM gaps WHERE rowid = ?", (first,))
            query = "UPDATE gaps SET since = ?, until = max(until, ?) WHERE rowid = ?"
            execute(query, (since, until, second))
        self.grew = True


def _writes(fact: Fact) -> bool:
    return bool(fact.outputs) and fact.event_type not in ("RUN_FAIL", "RUN_ABORT")


def gaps_between(database: sqlite3.Connection, since_ns: int, until_ns: int) -> list[Gap]:
    """List the times within a period for which the catalog lacks facts, oldest first."""
    began, horizon = database.execute("SELECT began, horizon FROM marks").fetchone()
    journal = Journal(database)
    oldest = journal.span()[0]
    if horizon is None and oldest is None:
        return [Gap(None, None, "it has had no facts")]
    loaded = None if began is None else journal.last_before(began)
    if loaded is None and began is not None and horizon is not None and horizon < began:
        loaded = horizon
    if loaded is not None and began - loaded > _WILD_NS and journal.last_before(loaded) is None:
        oldest, horizon, loaded = began, None, None
    known_from = oldest if horizon is None else horizon
    assert known_from is not None
    reason = "it began then" if horizon is None else "older history has passed its retention"
    gaps = [Gap(None, iso(known_from), reason)] if since_ns < known_from else []
    spans = database.execute("SELECT since, until, reason FROM gaps ORDER BY since").fetchall()
    if loaded is not None and began - loaded > DAY_NS:
        spans.insert(0, (loaded, began, "the facts that were loaded later end before it began"))
    return gaps + [
        Gap(iso(since), iso(until), why)
        for since, until, why in spans
        if since < until_ns and since_ns < until
    ]


def losses_until(database: sqlite3.Connection, time_ns: int) -> list[Gap]:
    """List the periods of lost facts that began by `time_ns`, oldest first."""
    rows = database.execute("SELECT * FROM gaps WHERE since <= ? ORDER BY since", (time_ns,))
    return [Gap(iso(since), iso(until), reason) for since, until, reason in rows]
