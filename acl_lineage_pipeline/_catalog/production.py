"""Copies the present state of a catalog, so that a change can be tried without touching it."""

import contextlib
import sqlite3
from typing import ClassVar

import msgspec

from .._storage.sqlite import transaction
from ..errors import ConfigError
from .database import VERSION, in_memory
from .exposure.policy import Policy
from .reader import Catalog

_PRESENT = ("addresses", "gaps", "marks", "names", "records", "roles", "runs", "writers")
"""The tables that hold the present state. The others hold history, or what was announced."""


class StateAnswer(msgspec.Struct):
    """A catalog without its history, and the policy that it is judged by."""

    database: bytes
    """An SQLite file."""
    policy: Policy | None

    def opened(self) -> sqlite3.Connection:
        """Return the copy as a database in memory."""
        database = sqlite3.connect(":memory:", isolation_level=None)
        database.deserialize(self.database)
        if database.execute("PRAGMA user_version").fetchone()[0] != VERSION:
            database.close()
            raise ConfigError("the service runs another release: use the same one for `check`")
        return database


class StateQuestion(msgspec.Struct, tag="state"):
    """Asks for a copy of a catalog's present state."""

    Answer: ClassVar = StateAnswer
    as_of: ClassVar = None

    policy: Policy | None

    def answer_from(self, catalog: Catalog) -> StateAnswer:
        """Copy the tables of the present state into a new SQLite file."""
        with contextlib.closing(in_memory()) as copy:
            with transaction(copy):
                for table in _PRESENT:
                    rows = catalog._database.execute(f"SELECT * FROM {table}")
                    marks = ", ".join("?" * len(rows.description))
                    copy.execute(f"DELETE FROM {table}")
                    copy.executemany(f"INSERT INTO {table} VALUES ({marks})", rows)
            return StateAnswer(copy.serialize(), self.policy)
