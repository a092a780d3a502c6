"""The storage directory: making, locking, checking and opening its SQLite file."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from ..errors import ConfigError
from .schema import APPLICATION_ID, FORMAT_VERSION, NEW_FILE

FILE_NAME = "pipeline.db"


class InUse(ConfigError):
    """Another process holds the storage directory."""


def lock(directory: Path, patience: float = 0.0) -> sqlite3.Connection:
    """Take the directory for this process, until the connection that is returned closes.

    A forked child does not inherit the lock.
    """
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
    """Make the file if it is missing: aside, so that an empty file is always a damaged one."""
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
            db.executescript(f"PRAGMA journal_mode = OFF; {NEW_FILE}")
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


def connect_read_only(directory: Path) -> sqlite3.Connection:
    """A connection that can change nothing, and that a running service does not hold up."""
    path = directory / FILE_NAME
    try:
        uri = f"{path.resolve(strict=True).as_uri()}?mode=ro"
        db = sqlite3.connect(
            uri, timeout=10, isolation_level=None, check_same_thread=False, uri=True
        )
    except (OSError, sqlite3.Error) as error:
        raise ConfigError(f"cannot open {path}: {error}") from None
    try:
        _check(db, path, verify=False)
    except sqlite3.Error as error:
        db.close()
        raise ConfigError(f"cannot open {path}: {error}") from None
    except ConfigError:
        db.close()
        raise
    return db


def format_of(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _check(db: sqlite3.Connection, path: Path, verify: bool) -> None:
    if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise damaged(path, "it is another program's, or its header is lost")
    version = format_of(db)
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
