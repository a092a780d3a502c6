"""How much the store takes, how much more it may, and giving space back."""

import shutil
import sqlite3
from pathlib import Path

from . import database

_RESERVE = 1 << 20
_COMMIT_OVERHEAD = 128 << 10
_FREED_AT_ONCE = 512  # pages; more would hold up commits


class Space:
    def __init__(self, db: sqlite3.Connection, directory: Path, max_size: int) -> None:
        self._db = db
        self._directory = directory
        self._max_size = max_size
        self._room = 0  # on the disk when last asked, less what may have been taken since
        self.measure()

    def measure(self) -> None:
        self.size, self._free_pages = self._db.execute(
            "SELECT (page_count - freelist_count) * page_size, freelist_count"
            " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        ).fetchone()

    def refusal(self, growth: int) -> str | None:
        """Why this many more bytes cannot be taken.

        Deleting a row writes to the log too, so a store that filled its disk could never drain.
        """
        if self.size >= self._max_size:
            return f"it has reached max_size ({self._max_size} bytes)"
        needed = 3 * growth + _COMMIT_OVERHEAD  # in the log, in the file, and slack in the pages
        if needed > self._room:
            free = shutil.disk_usage(self._directory).free
            self._room = free - database.size_of_log(self._directory) - _RESERVE
        if needed > self._room:
            return "the disk is full"
        self._room -= needed
        return None

    def give_back(self) -> bool:
        """True if there is more."""
        self._room = 0
        self.empty_log()
        self.measure()
        if self._free_pages:
            # Each page that moves passes through the log, which needs room.
            pages = min(_FREED_AT_ONCE, shutil.disk_usage(self._directory).free >> 16 or 1)
            self._db.executescript(f"PRAGMA incremental_vacuum({pages})")
            self.empty_log()
            self.measure()
        return bool(self._free_pages)

    def empty_log(self) -> None:
        self._db.execute("PRAGMA busy_timeout = 0")  # a reader must not hold up commits
        try:
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            self._db.execute("PRAGMA busy_timeout = 10000")
