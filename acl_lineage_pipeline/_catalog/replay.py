"""Rebuilds the catalog as it was at some time, from a checkpoint and the journal after it."""

import sqlite3

from .._model import Key
from .._storage.sqlite import transaction
from .checkpoints import Checkpoints, PastRecords
from .database import in_memory
from .index import index_listings
from .store import CatalogStore


def replayed(database: sqlite3.Connection, time_ns: int, only: Key | None) -> sqlite3.Connection:
    """Return an in-memory catalog with the state at `time_ns`.

    With `only`, it has just that dataset's fields, grants and definition.
    """
    past, checkpoints = in_memory(), Checkpoints(database)
    if time_ns < checkpoints.base().time_ns:
        return past
    checkpoint = checkpoints.before(time_ns)
    records = PastRecords(database, checkpoint.time_ns)
    with transaction(past), CatalogStore(past, keeps_history=False).batch() as batch:
        if only:
            batch.records.put(only, records.get(only))
        else:
            rows = list(records.stored_rows())
            past.executemany("INSERT INTO records VALUES (?, ?)", (row[:2] for row in rows))
            index_listings(past, {subject: listing for subject, _, listing in rows if listing})
        for entry in checkpoints.entries_after(checkpoint, time_ns, only):
            batch.enter(entry)
        runs = database.execute("SELECT * FROM runs WHERE time <= ?", (time_ns,))
        past.executemany("INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", runs)
        reads = database.execute(
            "SELECT id, subject, job_namespace, job, first, iif(last <= :at, last, first)"
            " FROM reads WHERE first <= :at",
            {"at": time_ns},
        )
        past.executemany("INSERT INTO reads VALUES (?, ?, ?, ?, ?, ?)", reads)
    return past
