"""Rebuilds the catalog as it was at some time, by replaying its journal through the model."""

import sqlite3
from collections.abc import Iterable

from .._model import Key
from .._storage.sqlite import transaction
from .database import in_memory
from .journal import Entry, Journal
from .records import StoredRecords
from .store import CatalogStore


def replayed(database: sqlite3.Connection, time_ns: int, only: Key | None) -> sqlite3.Connection:
    """Return an in-memory catalog with the state at `time_ns`.

    With `only`, it has just that dataset's fields, grants and definition.
    """
    past, journal, base = in_memory(), Journal(database), StoredRecords(database, "base")
    (horizon,) = database.execute("SELECT horizon FROM marks").fetchone()
    if horizon is not None and time_ns < horizon:
        return past
    entries: Iterable[Entry]
    with transaction(past), CatalogStore(past, keeps_history=False).batch() as batch:
        if only:
            batch.records.put(only, base.get(only))
            entries = journal.entries_about(only, time_ns)
        else:
            for key, record in base.scan():
                batch.records.put(key, record)
            entries = (entry for _, entry in journal.entries(time_ns))
        for entry in entries:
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
