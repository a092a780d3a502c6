"""Rebuilds the catalog as it was at some time, from a checkpoint and the journal after it."""

import sqlite3

from .._model import Bounds, Key
from .._model.queues import EVICTABLE, RUNS, UNENDED_RUNS
from .._storage.sqlite import transaction
from .checkpoints import Checkpoints, PastRecords
from .database import in_memory
from .index import index_listings
from .records import StoredRecords, subject_of
from .store import DEFAULT_HISTORY, CatalogBatch

_LONG_QUEUES = (EVICTABLE, RUNS, UNENDED_RUNS)


class _Replay(StoredRecords):
    """The records of a replay, which reads the long queues of its checkpoint on demand.

    They are most of an old catalog's rows, and a replay needs only their fronts. An entry that it
    deletes is never read again.
    """

    def __init__(self, database: sqlite3.Connection, checkpoint: PastRecords) -> None:
        super().__init__(database)
        self._checkpoint = checkpoint

    def _read_row(self, key: Key) -> bytes | None:
        row = super()._read_row(key)
        return self._checkpoint._read_row(key) if row is None and key[:2] in _LONG_QUEUES else row


def replayed(database: sqlite3.Connection, time_ns: int, only: Key | None) -> sqlite3.Connection:
    """Return an in-memory catalog with the state at `time_ns`.

    With `only`, it has just that dataset's fields, grants and definition.
    """
    past, checkpoints = in_memory(), Checkpoints(database)
    if time_ns < checkpoints.base().time_ns:
        return past
    checkpoint = checkpoints.before(time_ns)
    records = PastRecords(database, checkpoint.time_ns)
    own = StoredRecords(past) if only else _Replay(past, records)
    with transaction(past):
        batch = CatalogBatch(past, own, Bounds(), keeps_history=False)
        if only:
            batch.records.put(only, records.get(only))
        else:
            rows = list(records.stored_rows(*(subject_of((*q, "*")) for q in _LONG_QUEUES)))
            past.executemany("INSERT INTO records VALUES (?, ?)", (row[:2] for row in rows))
            index_listings(past, {subject: listing for subject, _, listing in rows if listing})
        for entry in checkpoints.entries_after(checkpoint, time_ns, only):
            batch.enter(entry)
        batch.finish(DEFAULT_HISTORY, None)
        runs = database.execute("SELECT * FROM runs WHERE time <= ?", (time_ns,))
        past.executemany("INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", runs)
        reads = database.execute(
            "SELECT id, subject, job_namespace, job, first, iif(last <= :at, last, first)"
            " FROM reads WHERE first <= :at",
            {"at": time_ns},
        )
        past.executemany("INSERT INTO reads VALUES (?, ?, ?, ?, ?, ?)", reads)
    return past
