"""What happens to a store before it is used: an upgrade, and marking a restored state."""

import logging
import sqlite3
import time
from functools import partial
from pathlib import Path

from .._model import DatasetState, Key, Record, restored
from ..errors import ConfigError
from ..settings import Limits
from . import migration, records, sqlite
from .record_rows import load, rows_for
from .schema import STORE
from .space import is_out_of_room
from .witness import Witness


def make_ready(db: sqlite3.Connection, path: Path, limits: Limits, log: logging.Logger) -> Witness:
    """Upgrade the service's store and mark it if it went back in time. Returns its witness.

    It is one transaction, so a crash leaves the file as it was. An ordinary start writes nothing.
    """
    witness = Witness(db, path.parent)
    if not witness.needs_renewing and sqlite.format_of(db) == STORE.version:
        return witness
    try:
        with sqlite.transaction(db):
            migration.upgrade(db, path, limits, log)
            witness.renew(db)
            if witness.went_back and _mark_restored(db, witness.restored_ns):
                log.warning(
                    "%s is a restored copy, so the catalogs may know more than it does. What they "
                    "show of a dataset is left alone until a new fact confirms it",
                    path,
                )
    except (sqlite3.OperationalError, OSError) as error:
        if isinstance(error, sqlite3.Error) and not is_out_of_room(error):
            raise
        raise ConfigError(
            f"cannot prepare {path} ({error}). It is unchanged; "
            "an upgrade needs free space of about twice its size"
        ) from None
    witness.publish()
    return witness


def open_for_reading(path: Path, limits: Limits, log: logging.Logger) -> sqlite3.Connection:
    """Open a store as `make_ready` would leave it, without changing the file.

    If it needs an upgrade or was restored, that is done to a temporary copy.
    """
    db = STORE.open(path, read_only=True)
    went_back = Witness(db, path.parent).went_back
    if not went_back and sqlite.format_of(db) == STORE.version:
        return db
    db.backup(copy := sqlite.temporary())
    db.close()
    with sqlite.transaction(copy):
        migration.upgrade(copy, path, limits, log)
        if went_back:
            _mark_restored(copy, time.time_ns())
    return copy


def _mark_restored(db: sqlite3.Connection, restored_ns: int) -> bool:
    """Mark every dataset of every state as unconfirmed. Returns whether there was any."""
    found = False
    for pipeline in records.pipeline_ids(db).values():
        read_row = partial(records.get, db, pipeline)
        marks: dict[Key, Record] = {restored.STATE_KEY: restored.state_mark(restored_ns)}
        for key in records.dataset_keys(db, pipeline):
            try:
                state, _ = load(read_row, key)
            except ValueError:  # a damaged record counts as missing
                continue
            if isinstance(state, DatasetState):
                marks[restored.key_for(key)] = restored.mark_for(state)
                found = True
        for key, mark in marks.items():
            records.write(db, pipeline, rows_for(read_row, key, None, mark)[0], marks)
    return found
