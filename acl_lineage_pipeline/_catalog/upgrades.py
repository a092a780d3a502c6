"""Brings a catalog of an earlier format up to the present one."""

import sqlite3

from .._model import DatasetState
from .._model.state import FUNCTION, TABLE
from . import format1
from .database import SINCE_FORMAT_3, VERSION
from .index import index_dataset
from .records import StoredRecords, subject_of


def upgrade(database: sqlite3.Connection) -> None:
    """Convert a catalog in place. The caller holds the transaction."""
    if database.execute("PRAGMA user_version").fetchone()[0] == 1:
        format1.upgrade(database)
    else:
        _upgrade_format_2(database)


def _upgrade_format_2(database: sqlite3.Connection) -> None:
    for statement in SINCE_FORMAT_3.split(";"):
        database.execute(statement)
    for key, state in StoredRecords(database).scan(TABLE, FUNCTION):
        if isinstance(state, DatasetState):
            index_dataset(database, subject_of(key), None, state)
    database.execute(f"PRAGMA user_version = {VERSION}")
