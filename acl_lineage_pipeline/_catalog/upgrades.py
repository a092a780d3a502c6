"""Brings a catalog of an earlier format up to the present one."""

import sqlite3

from .._model import DatasetState, decode
from .._model.ledger.importing import ledgers_from_format_1
from .._model.ledger.transfer import merge_copies
from .._model.state import FUNCTION, TABLE
from .._model.stored import decode_format_1
from . import format1
from .checkpoints import Checkpoints
from .database import SINCE_FORMAT_3, VERSION, Damaged
from .index import index_dataset
from .records import StoredRecords, key_in, subject_of


def upgrade(database: sqlite3.Connection) -> None:
    """Convert a catalog in place. The caller holds the transaction."""
    if database.execute("PRAGMA user_version").fetchone()[0] == 1:
        format1.upgrade(database)
    else:
        _upgrade_format_2(database)


def _upgrade_format_2(database: sqlite3.Connection) -> None:
    for statement in SINCE_FORMAT_3.split(";"):
        database.execute(statement)
    database.execute("DELETE FROM roles WHERE NOT granted")
    database.execute("ALTER TABLE roles DROP COLUMN granted")
    for table in ("records", "base"):
        database.execute(f"DELETE FROM {table} WHERE subject GLOB 'parent?0?*'")  # now in ledgers
    _add_ledgers(database, "records", StoredRecords(database))
    for key, state in StoredRecords(database).scan(TABLE, FUNCTION):
        if isinstance(state, DatasetState):
            index_dataset(database, subject_of(key), None, state)
    _move_base(database)
    database.execute(f"PRAGMA user_version = {VERSION}")


def _add_ledgers(database: sqlite3.Connection, table: str, records: StoredRecords) -> None:
    """Put into `records` the ledger of each dataset in a table, from which `exposure` judges it."""
    for (body,) in database.execute(f"SELECT body FROM {table}"):
        if old := decode_format_1(body):
            records.update(merge_copies(records, ledgers_from_format_1(old)).records)
    records.flush()


def _move_base(database: sqlite3.Connection) -> None:
    """Turn the table that held the state at the horizon into the first versions of records."""
    checkpoints = Checkpoints(database)
    base = checkpoints.rewrite_base()
    try:
        for subject, body in database.execute("SELECT subject, body FROM base").fetchall():
            base.put(key_in(subject), decode(body))
    except (ValueError, TypeError) as error:
        raise Damaged(str(error)) from None
    _add_ledgers(database, "base", base)
    database.execute("DROP TABLE base")
    checkpoints.note_late(0)  # entries from before the horizon that were yet to expire
