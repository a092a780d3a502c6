"""Remembers what was worked out from a fact's datasets and edges, which most runs repeat.

The decoders give every run of a statement the very same tuples. Hashing or comparing those would
cost as much as the work that is saved, so a memo finds them by their identity.
"""

import threading
from collections.abc import Callable, Hashable, Sized
from typing import Generic, Protocol, TypeVar

from .facts import Dataset, Edge

T = TypeVar("T")

_MAX_BYTES = 4 << 20
_MAX_BYTES_OF_ONE = 64 << 10
_BYTES_OF_AN_ENTRY = 512
_BYTES_OF_AN_ITEM = 100


class Graph(Protocol):
    """A fact or a payload, as far as it says which datasets go into which."""

    @property
    def datasets(self) -> tuple[Dataset, ...]: ...
    @property
    def edges(self) -> tuple[Edge, ...]: ...
    @property
    def inputs(self) -> tuple[int, ...]: ...
    @property
    def outputs(self) -> tuple[int, ...]: ...


def graph_key(graph: Graph) -> Hashable:
    """Return a key that is equal for facts which share their tuples of datasets and edges."""
    return id(graph.datasets), id(graph.edges), tuple(graph.inputs), tuple(graph.outputs)


class Memo(Generic[T]):
    """A cache for the results of one pure function. It empties when it is full.

    Any thread may use it.
    """

    def __init__(self) -> None:
        self._results: dict[Hashable, T] = {}
        self._pinned: list[Sized] = []  # so that no other tuple gets an id that is in a key
        self._bytes = 0
        self._lock = threading.Lock()
        self.get: Callable[[Hashable], T | None] = self._results.get

    def keep(self, key: Hashable, result: T, size: int, *graphs: Graph) -> T:
        """Remember a result, unless it is large, and return it.

        `size` is the bytes of the JSON that it was made from, or 0 for a fact that was built by
        hand, which may yet change. `graphs` count toward its size, and must include all those
        whose `graph_key` is in `key`.
        """
        parts: list[Sized] = [part for graph in graphs for part in (graph.datasets, graph.edges)]
        inner = (len(each.schema) + len(each.tags) for graph in graphs for each in graph.datasets)
        weight = max(size, _BYTES_OF_AN_ITEM * (sum(map(len, parts)) + sum(inner)))
        if size and weight <= _MAX_BYTES_OF_ONE and {tuple}.issuperset(map(type, parts)):
            with self._lock:
                if self._bytes > _MAX_BYTES:
                    self._results.clear()
                    self._pinned, self._bytes = [], 0
                self._pinned += parts
                self._results[key] = result
                self._bytes += weight + _BYTES_OF_AN_ENTRY
        return result
