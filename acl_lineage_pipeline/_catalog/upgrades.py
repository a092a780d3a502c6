"""Brings a catalog of an earlier format up to the present one."""

import sqlite3

from .._model import Bounds, DatasetState, Key, Record, commit, decode
from .._model.ledger.importing import ledgers_from_format_1
from .._model.ledger.transfer import copy_of, merge_copies
from .._model.state import FUNCTION, TABLE, Ledger
from .._model.stored import decode_format_1
from . import format1
from .checkpoints import Checkpoints
from .database import SINCE_FORMAT_3, VERSION, Damaged
from .index import index_dataset
from .journal import Journal, apply_entry
from .records import StoredRecords, key_in, subject_of

_MOST_REPLAYED = 5_000  # so that an upgrade takes seconds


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
    _add_ledgers_from_journal(database)
    _add_ledgers(database, "records", StoredRecords(database))
    for key, state in StoredRecords(database).scan(TABLE, FUNCTION):
        if isinstance(state, DatasetState):
            index_dataset(database, subject_of(key), None, state)
    _move_base(database)
    database.execute(f"PRAGMA user_version = {VERSION}")


def _add_ledgers_from_journal(database: sqlite3.Connection) -> None:
    """Note the latest facts in ledgers, since they say what the records of format 2 forgot."""
    query = "SELECT time FROM journal ORDER BY time DESC LIMIT 1 OFFSET ?"
    (after_ns,) = database.execute(query, (_MOST_REPLAYED,)).fetchone() or (-1,)
    replayed: dict[Key, Record] = {}
    for _, entry in Journal(database).entries(after_ns=after_ns):
        commit(replayed, apply_entry(replayed, entry, Bounds()))
    ledgers = (key for key, record in replayed.items() if isinstance(record, Ledger))
    copies = (copy_of(replayed, (kind.partition(" ")[2], at, name)) for kind, at, name in ledgers)
    records = StoredRecords(database)
    records.update(merge_copies(records, filter(None, copies)).records)
    records.flush()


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
