"""How much the store takes, how much more it may, and giving space back.

Deleting a row writes to the log, and emptying the log may extend the file. A store that filled
its own disk could therefore never drain, so it stops short of that.
"""

import shutil
import sqlite3
from pathlib import Path

_RESERVE = 1 << 20  # new facts leave this much for removing old ones
_TIGHT = 64 << 20  # with less than this, the log is emptied before every commit
_COMMIT_OVERHEAD = 256 << 10
_COST_OF_A_BYTE = 3  # in the log, in the file, and slack in the pages
_FREED_AT_ONCE = 512  # pages; more would hold up commits
_FULL = "the disk is full"


class Space:
    def __init__(self, db: sqlite3.Connection, directory: Path, max_size: int) -> None:
        self._db = db
        self._directory = directory
        self._max_size = max_size
        self._room = 0  # on the disk when last asked, less what may have been taken since
        self._unclaimed = 0  # of that, what this transaction's new facts may still take
        self.measure()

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
        self._unclaimed = self._room - _RESERVE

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

    def give_back(self) -> bool:
        """True if there is more."""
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
        self._db.execute("PRAGMA busy_timeout = 0")  # a reader must not hold up commits
        try:
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            self._db.execute("PRAGMA busy_timeout = 10000")
