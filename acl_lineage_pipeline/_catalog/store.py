"""Applies facts to a catalog's database. The model decides what they mean."""

import contextlib
import sqlite3
from collections.abc import Iterable, Iterator, Mapping

from .._model import Bounds, Key, StateChange, keys_of
from .._model.ledger.transfer import removal_mark
from .._storage.sqlite import transaction
from ..component import Delivery
from ..facts import Fact
from .anonymous import anonymous
from .history import History
from .journal import Entry, Snapshot, apply_entry
from .records import StoredRecords, subject_of
from .times import DAY_NS

DEFAULT_HISTORY = 10_000
DEFAULT_RETENTION_DAYS = 730

_ENTRIES_IN_MEMORY = 1000
_TAKEN_REMEMBERED = 100_000
_ENDS = ("RUN_COMPLETE", "RUN_FAIL", "RUN_ABORT")
_NOTE_RUN = """
INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT DO UPDATE SET started = excluded.started WHERE started IS NULL
"""
_NOTE_READ = """
INSERT INTO reads VALUES (NULL, :subject, :namespace, :job, :time, :time)
ON CONFLICT DO UPDATE SET first = min(first, :time), last = max(last, :time)
"""


class CatalogStore:
    """Writes facts into a catalog's database. With no `retention_days` all history is kept."""

    def __init__(
        self,
        database: sqlite3.Connection,
        max_history: int = DEFAULT_HISTORY,
        retention_days: int | None = None,
        *,
        keeps_history: bool = True,
        bounds: Bounds | None = None,
    ) -> None:
        self._database = database
        self._bounds = bounds or Bounds(max_evictable=max_history)
        self._max_history = max_history
        self._retention_ns = None if retention_days is None else retention_days * DAY_NS
        self._keeps_history = keeps_history
        self._records: StoredRecords | None = None  # kept for its cache while no one else writes
        self._data_version: int | None = None

    def add(self, deliveries: Iterable[Delivery]) -> None:
        """Apply the facts in one transaction, so that all of them are stored or none."""
        with transaction(self._database), self.batch() as batch:
            for delivery in deliveries:
                batch.deliver(delivery)

    @contextlib.contextmanager
    def batch(self) -> Iterator["CatalogBatch"]:
        """Open a batch of changes, which is written out at the end. The caller commits it.

        If that commit fails, the caller must go on with a new `CatalogStore`.
        """
        database, (records, self._records) = self._database, (self._records, None)
        (data_version,) = database.execute("PRAGMA data_version").fetchone()
        if records is None or data_version != self._data_version:
            records = StoredRecords(database)
            records.hold_reads()
        batch = CatalogBatch(database, records, self._bounds, self._keeps_history)
        yield batch
        batch.finish(self._max_history, self._retention_ns)
        self._records, self._data_version = records, data_version


class CatalogBatch:
    """Collects the changes of one transaction to a catalog's state and history."""

    def __init__(
        self,
        database: sqlite3.Connection,
        records: StoredRecords,
        bounds: Bounds,
        keeps_history: bool,
    ) -> None:
        self.database = database
        self.records = records
        self.history = History(database, bounds) if keeps_history else None
        self.changed = False
        self.bounds = bounds
        self._entries = 0
        self._has_new_reads = False

    def deliver(self, delivery: Delivery) -> None:
        """Apply a fact, after those of its `definitions` that the catalog has never seen.

        Its SQL and who ran it are stripped first. A run that has ended is also listed under its
        datasets.
        """
        for definition in delivery.definitions.values():
            if self._has_never_seen(definition):
                self.enter(anonymous(definition))
        fact = anonymous(delivery.fact)
        effect = self.enter(fact).effect
        if (run := effect.run or fact).event_type in _ENDS and not effect.held:
            self._note_run(run)

    def enter(self, entry: Entry) -> StateChange:
        """Apply a fact or a snapshot to the state, and note it in the history."""
        self._entries += 1
        if self._entries % _ENTRIES_IN_MEMORY == 0:
            self.records.flush()
        change = apply_entry(self.records, entry, self.bounds)
        if self.history:
            self.history.note(self.records, entry, change)
        self.records.update(change.records)
        self.changed |= change.effect.changed or change.ledger_grew
        return change

    def note_removals(self, removals: Mapping[str, int]) -> None:
        """Note the processors that have removed lineage, each with the time of the first fact."""
        for processor, time_ns in removals.items():
            self.enter(Snapshot(None, False, time_ns, (removal_mark(processor, time_ns),)))

    def take_once(self, entry_id: int, admitted: float) -> bool:
        """Record a queue entry as applied, and return whether this is the first time.

        After a crash a queue sends some entries again, and an old write would then be read against
        a newer state.
        """
        note = "INSERT OR IGNORE INTO taken VALUES (NULL, ?, ?)"
        return not entry_id or bool(self.database.execute(note, (entry_id, admitted)).rowcount)

    def _has_never_seen(self, definition: Fact) -> bool:
        keys = keys_of(self.records, definition)
        states = (self.records.dataset(keys[index]) for index in definition.outputs)
        return not any(state and state.version for state in states)

    def _note_run(self, run: Fact) -> None:
        """List an ended run under each output or, if it completed and only read, each input."""
        keys, job, execute = keys_of(self.records, run), run.job, self.database.execute
        outcome = run.event_type.removeprefix("RUN_")
        producer = (run.origin.integration or run.origin.producer) if run.origin else ""
        started_ns = (run.run_details and run.run_details.started_ns) or None
        row = (run.run_id, outcome, run.time_ns, job.namespace, job.name, producer, started_ns)
        for index in run.outputs:
            execute(_NOTE_RUN, (subject_of(keys[index]), *row))
        read: list[Key] = [keys[index] for index in run.inputs]
        for key in read if outcome == "COMPLETE" and not run.outputs else ():
            values = {"namespace": job.namespace, "job": job.name, "time": run.time_ns}
            execute(_NOTE_READ, values | {"subject": subject_of(key)})
            self._has_new_reads = True

    def finish(self, max_history: int, retention_ns: int | None) -> None:
        """Write out the changes, and trim the history and the lists of runs to their limits."""
        execute = self.database.execute
        self.records.flush()
        if self.history:
            self.history.finish(retention_ns)
        if self.changed or (self.history and self.history.grew):
            execute("UPDATE marks SET revision = revision + 1")
        execute("DELETE FROM runs WHERE id <= (SELECT max(id) FROM runs) - ?", (max_history,))
        execute(
            "DELETE FROM taken WHERE id <= (SELECT max(id) FROM taken) - ?", (_TAKEN_REMEMBERED,)
        )
        if self._has_new_reads:
            oldest = "SELECT id FROM reads ORDER BY last DESC LIMIT -1 OFFSET ?"
            execute(f"DELETE FROM reads WHERE id IN ({oldest})", (max_history,))
