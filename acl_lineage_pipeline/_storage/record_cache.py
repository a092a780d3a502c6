"""A cache of the model's records, decoded from their rows.

The store and the embedded catalog both keep their records through this module.
"""

import threading

from .._model import Key, Record
from .record_rows import ReadRow, load

DEFAULT_CACHE_BYTES = 24 << 20

_UNKNOWN = object()
_BYTES_DECODED = 8  # in memory, for each that is stored
_BYTES_OF_A_KEY = 400


class RecordCache:
    """Reads records on demand, and keeps the recently used ones up to `max_bytes` of memory.

    It holds two generations, and drops the older when the newer fills half the room. So a hit is
    one look-up in a dict, where an LRU would also reorder it. Absent records are cached too. A
    generation's largest record is not counted, or each use of a huge one would push out the rest.
    """

    def __init__(self, read_row: ReadRow, max_bytes: int = DEFAULT_CACHE_BYTES) -> None:
        self.max_bytes = max_bytes
        self._read_row = read_row
        self._lock = threading.RLock()  # the model reads on another thread for a large fact
        self.clear()

    def __len__(self) -> int:
        return len(self._newer) + len(self._older)

    def clear(self) -> None:
        """Drop every cached record, as after a rollback or another process's write."""
        self._newer: dict[Key, Record | None] = {}
        self._older: dict[Key, Record | None] = {}
        self._sizes: dict[Key, int] = {}
        self._older_sizes: dict[Key, int] = {}
        self._bytes = self._largest = 0

    def get(self, key: Key, /) -> Record | None:
        """Return a record, or `None` if there is none. Raises `ValueError` if it is damaged."""
        if (record := self._newer.get(key, _UNKNOWN)) is not _UNKNOWN:
            return record  # type: ignore[return-value]
        with self._lock:
            if key in self._older:
                found, size = self._older[key], self._older_sizes[key]
            else:
                found, size = load(self._read_row, key)
            self.put(key, found, size)
        return found

    def put(self, key: Key, record: Record | None, stored_size: int) -> None:
        """Cache a record that has just been read or written."""
        with self._lock:
            if 2 * (self._bytes - _BYTES_DECODED * self._largest) > self.max_bytes:
                self._older, self._older_sizes = self._newer, self._sizes
                self._newer, self._sizes, self._bytes, self._largest = {}, {}, 0, 0
            if key not in self._sizes:
                self._bytes += _BYTES_OF_A_KEY
            self._bytes += _BYTES_DECODED * (stored_size - self._sizes.get(key, 0))
            self._newer[key], self._sizes[key] = record, stored_size
            self._older.pop(key, None)
            if stored_size > self._largest:
                self._largest = stored_size
