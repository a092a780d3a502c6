"""Keeping the rows of other producers' runs together in a state's index.

A run is found by its id, which may be random. Under that key each new run, and each evicted one,
would rewrite a page of the index of its own. So its row has the time of its first write in its
kind, as in `run 1793697300000000000`, and memory says which row a run has. That also tells without
a query that a run is new. Rows of earlier formats have the plain kind.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from sqlite3 import Connection
from typing import Any

from .._model import Key
from .._model.state import RUN
from . import records


class StateRows:
    """Reads the rows of one state by the keys of their records."""

    def __init__(self, read: Callable[..., Any], pipeline: int) -> None:
        """`read(call, *arguments)` returns `call(connection, *arguments)`."""
        self._read, self._pipeline = read, pipeline
        self._read_row = partial(read, records.get, pipeline)
        self.run_kinds: dict[Key, str] = read(_kinds_of_runs, pipeline)
        """The kind of each stored run's row. Whoever writes or deletes one keeps it up to date."""

    def read_row(self, key: Key) -> bytes | None:
        """Return the body of a record's row, or `None` if it has none."""
        body: bytes | None = self._read_row((self.run_kinds.get(key, key[0]), *key[1:]))
        return body

    def kind_for(self, run: Key) -> str:
        """Return the kind of a run's row, or the kind to give it if it has none yet."""
        return self.run_kinds.get(run) or f"{RUN} {time.time_ns()}"

    def all_keys(self) -> Iterator[Key]:
        """Yield the key of every record."""
        for key in records.all_keys(self._read, self._pipeline):
            yield (RUN, *key[1:]) if key[0].startswith(f"{RUN} ") else key


def _kinds_of_runs(db: Connection, pipeline: int) -> dict[Key, str]:
    query = "SELECT kind, namespace, name FROM records WHERE pipeline = ? AND kind BETWEEN ? AND ?"
    rows = db.execute(query, (pipeline, RUN, f"{RUN} ~"))
    return {(RUN, namespace, name): kind for kind, namespace, name in rows}
