"""The storage directory: making, locking, checking and opening its SQLite file."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from ..errors import ConfigError

FORMAT_VERSION = 1
FILE_NAME = "pipeline.db"
_APPLICATION_ID = int.from_bytes(b"aclq")

# Ids rise in the order of admission. A definition holds for the queued facts whose ids lie
# between its `since` and its `until`, so an old one is kept while such a fact waits.
_SCHEMA = f"""
PRAGMA page_size = 16384;
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE queue (
    id INTEGER PRIMARY KEY, exporter TEXT NOT NULL, pipeline TEXT NOT NULL,
    admitted REAL NOT NULL, body BLOB NOT NULL);
CREATE INDEX queue_by_exporter ON queue (exporter);
CREATE TABLE definitions (
    pipeline TEXT NOT NULL, namespace TEXT NOT NULL, name TEXT NOT NULL,
    since INTEGER NOT NULL, until INTEGER, body BLOB NOT NULL);
CREATE INDEX definitions_by_name ON definitions (pipeline, namespace, name, since);
CREATE INDEX definitions_replaced ON definitions (until, since) WHERE until IS NOT NULL;
CREATE TABLE dead_letters (
    id INTEGER PRIMARY KEY AUTOINCREMENT, exporter TEXT NOT NULL, pipeline TEXT NOT NULL,
    time REAL NOT NULL, outcome TEXT NOT NULL, reason TEXT NOT NULL,
    retry INTEGER NOT NULL DEFAULT 0, body BLOB NOT NULL);
CREATE INDEX dead_letters_by_exporter ON dead_letters (exporter);
CREATE INDEX dead_letters_to_retry ON dead_letters (exporter) WHERE retry;
CREATE TABLE state (
    owner TEXT NOT NULL, key TEXT NOT NULL, value BLOB NOT NULL, PRIMARY KEY (owner, key));
"""


class InUse(ConfigError):
    pass


def lock(directory: Path, patience: float = 0.0) -> sqlite3.Connection:
    """Held until the connection closes or the process ends. A forked child does not inherit it."""
    path = directory / "lock"
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not path.exists():  # closing any descriptor of the file would drop this process's lock
            path.touch(mode=0o600)
        holder = sqlite3.connect(
            path, timeout=patience, isolation_level=None, check_same_thread=False
        )
    except (OSError, sqlite3.Error) as error:
        raise ConfigError(f"cannot use the storage directory {directory}: {error}") from None
    try:
        holder.execute("PRAGMA journal_mode = OFF")
        holder.execute("BEGIN EXCLUSIVE")
    except sqlite3.Error as error:
        holder.close()
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise InUse(f"another process is using the storage directory {directory}") from None
        raise ConfigError(f"cannot lock {path}: {error}") from None
    return holder


def create(directory: Path) -> None:
    """Made aside and then renamed, so that an empty file is always a damaged one."""
    path, draft = directory / FILE_NAME, directory / f"{FILE_NAME}.new"
    if path.exists():
        return
    log = directory / f"{FILE_NAME}-wal"
    if log.exists() and log.stat().st_size:
        raise damaged(path, f"it is missing, and its log {log.name} is there")
    try:
        draft.unlink(missing_ok=True)
        draft.touch(mode=0o600)
        with closing(sqlite3.connect(draft, isolation_level=None)) as db:
            db.executescript(f"PRAGMA journal_mode = OFF; {_SCHEMA}")
        os.replace(draft, path)
    except (OSError, sqlite3.Error) as error:
        raise ConfigError(f"cannot create {path}: {error}") from None


def connect(directory: Path, *, verify: bool = False, fsync: bool = True) -> sqlite3.Connection:
    path = directory / FILE_NAME
    try:
        if not path.stat().st_size:  # SQLite would take it for new, and delete its log
            raise damaged(path, "it is empty")
        uri = f"{path.resolve().as_uri()}?mode=rw"
        db = sqlite3.connect(
            uri, timeout=10, isolation_level=None, check_same_thread=False, uri=True
        )
    except (OSError, sqlite3.Error) as error:
        raise ConfigError(f"cannot open {path}: {error}") from None
    try:
        _check(db, path, verify)
        db.execute("PRAGMA journal_mode = WAL")
        db.execute(f"PRAGMA synchronous = {'FULL' if fsync else 'NORMAL'}")
        db.execute("PRAGMA secure_delete = FAST")  # zeroing whole pages would double the writes
        db.execute(f"PRAGMA journal_size_limit = {32 << 20}")
    except sqlite3.OperationalError as error:
        db.close()
        raise ConfigError(f"cannot open {path}: {error}") from None
    except sqlite3.Error as error:
        db.close()
        raise damaged(path, str(error)) from None
    except ConfigError:
        db.close()
        raise
    return db


def _check(db: sqlite3.Connection, path: Path, verify: bool) -> None:
    if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise damaged(path, "it is another program's, or its header is lost")
    version = db.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT_VERSION:
        raise ConfigError(
            f"{path} has format version {version}, newer than the {FORMAT_VERSION} that this "
            "release reads: upgrade acl-lineage-pipeline"
        )
    if verify and (finding := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
        raise damaged(path, " ".join(finding.split()))


def damaged(path: Path, cause: str) -> ConfigError:
    return ConfigError(
        f"{path} is damaged ({cause}). The file is kept: restore it from a backup, "
        "or move the directory aside to start empty"
    )
