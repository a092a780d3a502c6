"""Noticing that the store has gone back in time, however an older copy was put in its place.

Beside `pipeline.db` lies an empty file, the witness, such as `changed-1793697300000000000`. It is
renamed after each commit that changes a state, and the store records which file it is and what it
was called. A copy can carry a file's name and content, but not its identity:

    pipeline.db alone was put back            the witness has a later time than the store knows
    a copy was laid over the directory        so has one of the two witnesses
    the directory was replaced by a copy      the witness is another file, or is missing
"""

import contextlib
import ctypes
import os
import sqlite3
import struct
import sys
import time
from pathlib import Path

import msgspec

from . import sqlite, tables

_PREFIX = "changed-"
_KEY = ("store", "witness")
_AT_FDCWD, _STATX_BTIME = -100, 0x800


class _Record(msgspec.Struct):
    version: int = 1
    file: str = ""
    """The witness's identity. It is empty in a backup of a store that had no witness."""
    changed_ns: int = 0
    restored_ns: int = 0


class Witness:
    """The witness of one store, and the store's record of it."""

    def __init__(self, db: sqlite3.Connection, directory: Path) -> None:
        """Read both, and change neither. The store must not have been upgraded yet."""
        self._directory = directory
        # Listed first: a running service renames the witness only after its commit.
        self._files = {time_ns: _identity(self._path(time_ns)) for time_ns in self._times()}
        stored = tables.get_state(db, *_KEY)
        self._record = record = msgspec.json.decode(stored or b"{}", type=_Record)
        self._named_ns = next((t for t, file in self._files.items() if file == record.file), None)
        self.went_back = self._named_ns is None or max(self._files) > record.changed_ns
        """Whether a later state than this store's may have been sent to the backends."""
        if stored is None:
            # Before format 3 there was no witness, but SQLite's backup resets this counter.
            self.went_back = db.execute("PRAGMA schema_version").fetchone() == (1,)

    @property
    def restored_ns(self) -> int:
        """When the store was last found to have gone back, or 0 if it never was."""
        return self._record.restored_ns

    @property
    def needs_renewing(self) -> bool:
        """Whether `renew` must be called before the store is used."""
        return self.went_back or self._named_ns is None

    def renew(self, db: sqlite3.Connection) -> None:
        """Make a new witness, and record it in the caller's transaction. Then call `publish`."""
        self._named_ns = min(self._files, default=1) - 1  # a name that is free, and is no later
        self._path(self._named_ns).touch(mode=0o600)
        sqlite.sync_to_disk(self._directory)
        self._record.file = _identity(self._path(self._named_ns))
        self._record.changed_ns = max([self._record.changed_ns, *self._files])
        if self.went_back:
            self._record.restored_ns = time.time_ns()
        self.note_change(db)

    def note_change(self, db: sqlite3.Connection) -> None:
        """Record, in the caller's transaction, that a state changes now."""
        self._record.changed_ns = max(time.time_ns(), self._record.changed_ns + 1)
        tables.put_state(db, *_KEY, msgspec.json.encode(self._record))

    def publish(self) -> None:
        """Rename the witness to the time of the change that has just been committed."""
        assert self._named_ns is not None
        with contextlib.suppress(OSError):  # a witness that is behind raises no false alarm
            for earlier in self._files.keys() - {self._named_ns}:
                self._path(earlier).unlink(missing_ok=True)
            self._files.clear()
            self._path(self._named_ns).rename(self._path(self._record.changed_ns))
            self._named_ns = self._record.changed_ns

    def _path(self, time_ns: int) -> Path:
        return self._directory / f"{_PREFIX}{time_ns}"

    def _times(self) -> list[int]:
        names = (path.name.removeprefix(_PREFIX) for path in self._directory.glob(f"{_PREFIX}*"))
        return [int(name) for name in names if name.removeprefix("-").isdecimal()]


def mark_as_copy(db: sqlite3.Connection) -> None:
    """Make a copy of an older format's store count as one that went back, once it is used."""
    if tables.get_state(db, *_KEY) is None:
        tables.put_state(db, *_KEY, msgspec.json.encode(_Record()))


def _identity(path: Path) -> str:
    """Return a file's time of creation, or its inode's number where that time is unknown.

    Neither changes with a rename or a `chown`. The time is better, since an inode's number is
    often used again at once, and is not stable on every file system.
    """
    if sys.platform == "linux" and (statx := getattr(ctypes.CDLL(None), "statx", None)):
        found = ctypes.create_string_buffer(256)  # `os.stat` does not give the time on Linux
        statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, found)
        if struct.unpack_from("I", found)[0] & _STATX_BTIME:
            return "{}.{}".format(*struct.unpack_from("qI", found, 80))
    with contextlib.suppress(FileNotFoundError):
        return str(path.stat().st_ino)
    return "gone"
