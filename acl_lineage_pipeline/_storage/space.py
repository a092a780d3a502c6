"""How much the store takes, how much more it may, and giving space back.

Deleting a row writes to the log, and emptying the log may extend the file, so a full disk could
keep the queues from ever draining. Three rules prevent that. New facts leave some of the disk
free, also for a catalog that has to take them. On a tight disk the log keeps blocks of its own,
which no other program can take. And the file is extended before a commit that will need it.
"""

import contextlib
import errno
import os
import shutil
import sqlite3
import sys
from pathlib import Path

from . import sqlite
from .database import FILE_NAME

_LEFT_FREE = 8 << 20  # or a quarter of a small disk
_LOG_RESERVE = 1 << 20
_TIGHT = 64 << 20  # with less than this, the log is emptied before every commit
_COMMIT_OVERHEAD = 256 << 10
_COST_OF_A_BYTE = 3  # in the log, in the file, and slack in the pages
_FREED_AT_ONCE = 512  # pages; more would hold up commits
_FULL = "the disk is full"


class Space:
    """Tracks the store's size and the disk's free space for one connection.

    Close it only after every connection to the file is closed.
    """

    def __init__(self, db: sqlite3.Connection, directory: Path, max_size: int) -> None:
        self._db = db
        self._directory = directory
        self._max_size = max_size
        self._left_free = min(_LEFT_FREE, shutil.disk_usage(directory).total // 4)
        self._room = 0  # on the disk when last asked, less what may have been taken since
        self._unclaimed = 0  # of that, what this transaction's new facts may still take
        self._file: int | None = None  # closing it would drop this process's locks on the file
        self.measure()

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)

    def measure(self) -> None:
        """Read the bytes in use, `size`, and the size of the file with its free pages."""
        self.size, self._file_size = self._db.execute(
            "SELECT (page_count - freelist_count) * page_size, page_count * page_size"
            " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        ).fetchone()

    def before_transaction(self, growth: int) -> None:
        """Work out how much room there is for a transaction that adds about `growth` bytes."""
        self._room -= _COMMIT_OVERHEAD
        if self._room < _TIGHT + _COST_OF_A_BYTE * growth:
            self.empty_log()
            self._room = shutil.disk_usage(self._directory).free - _COMMIT_OVERHEAD
        self._unclaimed = self._room - self._left_free

    def refusal(self, growth: int) -> str | None:
        """Claim room for `growth` bytes of new facts, or return the reason why there is none."""
        if self.size >= self._max_size:
            return f"it has reached max_size ({self._max_size} bytes)"
        if _COST_OF_A_BYTE * growth > self._unclaimed:
            return _FULL
        self._unclaimed -= _COST_OF_A_BYTE * growth
        return None

    def before_commit(self) -> None:
        """Make sure of the disk blocks that the commit needs, or raise `OSError`."""
        before = self._file_size
        self.measure()
        grown = max(0, self._file_size - before)
        self._room -= 2 * grown
        if grown and self._room < 0:
            raise OSError(_FULL)
        if grown and self._room < _TIGHT:
            if self._file is None:
                self._file = os.open(self._directory / FILE_NAME, os.O_WRONLY)
            if not _allocate(self._file, self._file_size):
                raise OSError(_FULL)

    def give_back(self) -> bool:
        """Return some free pages to the file system, and return whether more are left."""
        self._room = 0
        self.empty_log()
        self.measure()
        if self.size < self._file_size:
            # Each page that moves passes through the log, which needs room.
            pages = min(_FREED_AT_ONCE, shutil.disk_usage(self._directory).free >> 16 or 1)
            self._db.executescript(f"PRAGMA incremental_vacuum({pages})")
            self.empty_log()
            self.measure()
        return bool(self.size < self._file_size)

    def empty_log(self) -> None:
        """Move the write-ahead log into the file. On a tight disk the log keeps its blocks."""
        log = sqlite.log_of(self._directory / FILE_NAME)
        tight = shutil.disk_usage(self._directory).free < _TIGHT
        keeps_blocks = tight and log.exists() and log.stat().st_size <= _LOG_RESERVE
        sqlite.empty_log(self._db, truncate=not keeps_blocks)
        if tight:  # SQLite locks no part of the log's file, and ignores zeros at its end
            with contextlib.suppress(OSError), open(log, "r+b", buffering=0) as file:
                _allocate(file.fileno(), _LOG_RESERVE)


def is_out_of_room(error: sqlite3.Error) -> bool:
    """Return whether SQLite failed in a way that a full disk or quota would explain."""
    return error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)


def _allocate(descriptor: int, size: int) -> bool:
    """Give a file blocks up to `size`, where the system can. Returns False if there is no room."""
    try:
        if sys.platform == "linux":
            os.posix_fallocate(descriptor, 0, size)
    except OSError as error:
        return error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return True
