"""What an exporter remembers of its backend."""

import time
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

from ._text import digest, short_hash

__all__ = ["Cache", "digest", "short_hash"]

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Cache(Generic[K, V]):
    """Bounded by total weight, least recently used out first.

    Entries expire after `ttl` seconds, so what someone changed in the backend is seen in the end.
    """

    def __init__(self, capacity: int = 100_000, ttl: float = 600.0) -> None:
        self._capacity = capacity
        self._ttl = ttl
        self._weight = 0
        self._entries: OrderedDict[K, tuple[V, int, float]] = OrderedDict()

    def get(self, key: K) -> V | None:
        entry = self._entries.get(key)
        if entry is None or entry[2] < time.monotonic():
            return None
        self._entries.move_to_end(key)
        return entry[0]

    def put(self, key: K, value: V, weight: int = 1) -> None:
        self.discard(key)
        self._entries[key] = (value, weight, time.monotonic() + self._ttl)
        self._weight += weight
        while self._weight > self._capacity:
            self.discard(next(iter(self._entries)))

    def discard(self, key: K) -> None:
        if entry := self._entries.pop(key, None):
            self._weight -= entry[1]

    def clear(self) -> None:
        self._entries.clear()
        self._weight = 0
