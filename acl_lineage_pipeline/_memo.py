"""A bounded table of results, for work that a node's repeated statements would redo."""

from collections.abc import Hashable
from typing import Generic, TypeVar

V = TypeVar("V")

_MAX_BYTES = 4 << 20
_MAX_ENTRY_BYTES = 64 << 10
_ENTRY_OVERHEAD = 256


class Memo(Generic[V]):
    """Starts afresh when it is full, so that a hit costs one look-up and no bookkeeping."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, V] = {}
        self._bytes = 0
        self.get = self._entries.get

    def keep(self, key: Hashable, value: V, size: int) -> None:
        """Remember `value`, unless `size`, its bytes as JSON, is too large to be worth it."""
        if size > _MAX_ENTRY_BYTES:
            return
        if self._bytes > _MAX_BYTES:
            self._entries.clear()
            self._bytes = 0
        self._bytes += size + _ENTRY_OVERHEAD
        self._entries[key] = value
