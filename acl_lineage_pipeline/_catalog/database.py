"""The file's format, and opening it."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from ..errors import ConfigError

VERSION = 1
_APPLICATION_ID = int.from_bytes(b"aclC")

_SCHEMA = """
-- A name has at most two rows: the live dataset, and one for all that was dropped under it.
CREATE TABLE datasets (
    id INTEGER PRIMARY KEY,
    namespace TEXT NOT NULL,
    name TEXT NOT NULL,
    dropped INTEGER NOT NULL DEFAULT 0,
    type TEXT NOT NULL,
    physical INTEGER NOT NULL,
    definition BLOB,
    drop_order INTEGER,
    UNIQUE (name, namespace, dropped)
);
CREATE INDEX datasets_by_drop ON datasets (drop_order) WHERE drop_order IS NOT NULL;
CREATE TABLE fields (
    dataset INTEGER NOT NULL,
    position INTEGER NOT NULL,
    key TEXT NOT NULL,
    path TEXT NOT NULL,
    type TEXT NOT NULL,
    PRIMARY KEY (dataset, position)
) WITHOUT ROWID;
CREATE TABLE grants (
    dataset INTEGER NOT NULL,
    role TEXT NOT NULL,
    field TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (dataset, role, field, value)
) WITHOUT ROWID;
-- An edge with no type says only that the target reads the source.
CREATE TABLE edges (
    target INTEGER NOT NULL,
    target_column TEXT NOT NULL,
    target_field TEXT NOT NULL,
    source INTEGER NOT NULL,
    source_column TEXT NOT NULL,
    source_field TEXT NOT NULL,
    type TEXT NOT NULL,
    subtype TEXT NOT NULL,
    masking INTEGER NOT NULL,
    defined INTEGER NOT NULL,
    job TEXT NOT NULL,
    approximate INTEGER NOT NULL,
    truncated INTEGER NOT NULL,
    PRIMARY KEY (
        target, target_column, target_field, source, source_field, type, subtype, masking, defined
    )
) WITHOUT ROWID;
CREATE INDEX edges_by_source
    ON edges (source, source_column, job, approximate, truncated);
CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    run_id TEXT NOT NULL,
    outcome TEXT NOT NULL,
    time TEXT NOT NULL,
    job_namespace TEXT NOT NULL,
    job TEXT NOT NULL,
    namespace TEXT,
    name TEXT,
    UNIQUE (run_id, outcome)
);
CREATE INDEX runs_by_target ON runs (name, namespace);
CREATE TABLE sources (
    namespace TEXT NOT NULL,
    alias TEXT NOT NULL,
    type TEXT NOT NULL,
    PRIMARY KEY (namespace, alias)
) WITHOUT ROWID;
-- Grows with every change but a new run, so that a reader can keep its answers.
CREATE TABLE revision (number INTEGER NOT NULL);
INSERT INTO revision VALUES (0)
"""


def in_memory() -> sqlite3.Connection:
    database = sqlite3.connect(":memory:", isolation_level=None)
    _create(database)
    return database


def open_for_writing(path: Path, timeout: float) -> sqlite3.Connection:
    with _explained(path), contextlib.ExitStack() as on_error:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Never opened if it exists: closing it would release this process's locks on it.
        with contextlib.suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        database = sqlite3.connect(
            path, timeout=timeout, isolation_level=None, check_same_thread=False
        )
        on_error.callback(database.close)
        with transaction(database):
            if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
                _create(database)
            _check_format(database, path)
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = FULL")
        database.execute(f"PRAGMA journal_size_limit = {16 << 20}")
        on_error.pop_all()
    return database


@contextlib.contextmanager
def snapshot(path: Path) -> Iterator[sqlite3.Connection]:
    """The file as it is now, whatever is written meanwhile."""
    if not path.is_file():
        raise ConfigError(f"{path}: no such catalog file")
    address = f"{path.resolve().as_uri()}?mode=ro"
    if not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists():
        address += "&immutable=1"  # nobody writes it, and SQLite could not make its side files
    with (
        _explained(path),
        contextlib.closing(sqlite3.connect(address, uri=True, isolation_level=None)) as database,
    ):
        database.execute("BEGIN")
        _check_format(database, path)
        yield database


@contextlib.contextmanager
def transaction(database: sqlite3.Connection) -> Iterator[None]:
    database.execute("BEGIN IMMEDIATE")
    with database:
        yield


def _create(database: sqlite3.Connection) -> None:
    for statement in _SCHEMA.split(";"):
        database.execute(statement)
    database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    database.execute(f"PRAGMA user_version = {VERSION}")


def _check_format(database: sqlite3.Connection, path: Path) -> None:
    if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise ConfigError(f"{path}: not a catalog file")
    version = database.execute("PRAGMA user_version").fetchone()[0]
    if version != VERSION:
        raise ConfigError(
            f"{path}: the catalog has format version {version}, and this program reads"
            f" {VERSION}; upgrade it, or name another file"
        )


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise ConfigError(f"{path}: cannot be used as a catalog: {error}") from None
