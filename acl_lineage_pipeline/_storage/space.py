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

from .database import FILE_NAME

_LEFT_FREE = 8 << 20  # or a quarter of a small disk
_LOG_RESERVE = 1 << 20
_TIGHT = 64 << 20  # with less than this, the log is emptied before every commit
_COMMIT_OVERHEAD = 256 << 10
_COST_OF_A_BYTE = 3  # in the log, in the file, and slack in the pages
_FREED_AT_ONCE = 512  # pages; more would hold up commits
_FULL = "the disk is full"


class Space:
    """The disk as one connection sees it. Close it after every connection to the file."""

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
        self.size, self._file_size = self._db.execute(
            "SELECT (page_count - freelist_count) * page_size, page_count * page_size"
            " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        ).fetchone()

    def before_transaction(self, growth: int) -> None:
        self._room -= _COMMIT_OVERHEAD
        if self._room < _TIGHT + _COST_OF_A_BYTE * growth:
            self.empty_log()
            self._room = shutil.disk_usage(self._directory).free - _COMMIT_OVERHEAD
        self._unclaimed = self._room - self._left_free

    def refusal(self, growth: int) -> str | None:
        """Why this many more bytes cannot be taken."""
        if self.size >= self._max_size:
            return f"it has reached max_size ({self._max_size} bytes)"
        if _COST_OF_A_BYTE * growth > self._unclaimed:
            return _FULL
        self._unclaimed -= _COST_OF_A_BYTE * growth
        return None

    def before_commit(self) -> None:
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
        """Return some free pages to the file system. True if there are more."""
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
        log = self._directory / f"{FILE_NAME}-wal"
        tight = shutil.disk_usage(self._directory).free < _TIGHT
        keeps_blocks = tight and log.exists() and log.stat().st_size <= _LOG_RESERVE
        self._db.execute("PRAGMA busy_timeout = 0")  # a reader must not hold up commits
        try:
            self._db.execute(f"PRAGMA wal_checkpoint({'RESTART' if keeps_blocks else 'TRUNCATE'})")
        finally:
            self._db.execute("PRAGMA busy_timeout = 10000")
        if tight:  # SQLite locks no part of the log's file, and ignores zeros at its end
            with contextlib.suppress(OSError), open(log, "r+b", buffering=0) as file:
                _allocate(file.fileno(), _LOG_RESERVE)


def _allocate(descriptor: int, size: int) -> bool:
    """Give a file blocks up to `size`, where the system can. False if there is no room."""
    try:
        if sys.platform == "linux":
            os.posix_fallocate(descriptor, 0, size)
    except OSError as error:
        return error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return True
