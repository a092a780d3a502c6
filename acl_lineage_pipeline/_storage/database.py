"""The storage directory: locking it, and making and opening the store's file in it."""

import sqlite3
from pathlib import Path

from ..errors import ConfigError
from . import sqlite
from .schema import STORE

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
    """Make an empty store in the directory, unless it has one."""
    path = directory / FILE_NAME
    if path.exists():
        return
    if (log := sqlite.log_of(path)).exists() and log.stat().st_size:
        raise STORE.damaged(path, f"it is missing, and its log {log.name} is there")
    STORE.create(path)


def connect(directory: Path, *, verify: bool = False, fsync: bool = True) -> sqlite3.Connection:
    """Open the directory's store for reading and writing, as `FileKind.open` does."""
    return STORE.open(directory / FILE_NAME, verify=verify, fsync=fsync)
