"""Spreads sets of roles along the edges of a graph, and traces how one role reached a node.

A set is the bits of an integer, so one pass serves every role. The caller gives the bits their
meaning, and says for each sort of edge which of them pass.
"""

import functools
from array import array
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence

import msgspec

WRITTEN = 4
"""Added to the sort of an edge that a run made. The sorts are the numbers below 8."""

_MOST_TRAILS = 200_000


class Edges:
    """Directed edges between numbered nodes, each with a sort and the number of a label."""

    def __init__(self) -> None:
        self.starts = array("i")
        self.ends = array("i")
        """The far node times 8, plus the sort."""
        self.labels = array("i")
        self.out: defaultdict[int, list[int]] = defaultdict(list)

    def add(self, start: int, end: int, sort: int, label: int) -> None:
        self.out[start].append(len(self.ends))
        self.starts.append(start)
        self.ends.append(end << 3 | sort)
        self.labels.append(label)

    def end_of(self, edge: int) -> int:
        return self.ends[edge] >> 3

    def sort_of(self, edge: int) -> int:
        return self.ends[edge] & 7

    def into(self, node: int) -> Iterator[int]:
        """Yield the edges that end at a node. Call this only once all edges have been added."""
        first, following = self._by_end
        edge = first[node] if node < len(first) else -1
        while edge >= 0:
            yield edge
            edge = following[edge]

    @functools.cached_property
    def _by_end(self) -> tuple[Sequence[int], Sequence[int]]:
        """Linked lists in two arrays: each node's first edge, and each edge's next."""
        ends = self.ends
        first = array("i", [-1]) * ((max(ends, default=0) >> 3) + 1)
        following = array("i", [-1]) * len(ends)
        for edge in reversed(range(len(ends))):
            node = ends[edge] >> 3
            following[edge], first[node] = first[node], edge
        return first, following


class Trail(msgspec.Struct, gc=False):
    """The path from a seed to a node, as a linked list that starts at the last edge."""

    seed: int
    seed_bit: int
    edge: int = -1
    before: "Trail | None" = None

    def edges(self) -> Iterator[int]:
        """Yield the path's edges, from the last to the first."""
        trail = self
        while trail.before:
            yield trail.edge
            trail = trail.before


class Flow:
    """Computes the bits that each node holds once the seeds have spread as far as they can.

    `passing[sort]` are the bits that an edge lets through. On a written edge, the bits from
    `moved_from` upward also move down by `moved_by`. `stopped` are bits that a node never holds.
    """

    def __init__(
        self,
        edges: Edges,
        seeds: Mapping[int, int],
        order: Sequence[int],
        *,
        passing: Sequence[int] = (-1,) * 8,
        moved_from: int = 0,
        moved_by: int = 0,
        stopped: Mapping[int, int] | None = None,
    ) -> None:
        self._edges = edges
        self._seeds = seeds
        self._passing = passing
        self._moved_from = moved_from
        self._moved_by = moved_by
        self._trails: dict[tuple[int, int], Trail] = {}
        self._dead_ends: set[tuple[int, int]] = set()
        self.held = [0] * len(order)
        if seeds:
            self._spread(order, stopped or {})

    def _spread(self, order: Sequence[int], stopped: Mapping[int, int]) -> None:
        """Pass the bits on. With sources first in `order`, only a cycle visits a node twice."""
        held, out, ends, passing = self.held, self._edges.out, self._edges.ends, self._passing
        moved_from, moved_to = self._moved_from, self._moved_from - self._moved_by
        for node, bits in self._seeds.items():
            held[node] = bits
        waiting, is_waiting = deque(order), [True] * len(order)
        while waiting:
            node = waiting.popleft()
            is_waiting[node] = False
            bits = held[node]
            if not bits or node not in out:
                continue
            if node in stopped:
                bits &= ~stopped[node]
            written = bits | bits >> moved_from << moved_to if moved_from else bits
            for edge in out[node]:
                end = ends[edge]
                far = end >> 3
                before = held[far]
                after = before | (written if end & WRITTEN else bits) & passing[end & 7]
                if after != before:
                    held[far] = after
                    if not is_waiting[far]:
                        is_waiting[far] = True
                        waiting.append(far)
        for node, bits in stopped.items():
            held[node] &= ~bits

    def trail(self, node: int, bit: int, avoided: frozenset[int] = frozenset()) -> Trail:
        """Find a short path by which a node got a bit, without `avoided` labels if possible."""
        if len(self._trails) + len(self._dead_ends) > _MOST_TRAILS:
            self._trails, self._dead_ends = {}, set()
        trail = self._search((node, bit), avoided) if avoided else None
        trail = trail or self._search((node, bit), frozenset())
        assert trail  # every bit that is held came from a seed
        return trail

    def _search(self, goal: tuple[int, int], avoided: frozenset[int]) -> Trail | None:
        """Search backward, breadth first, as far as a seed or a trail that is already known."""
        trails, dead_ends = self._trails, self._dead_ends if avoided else set()
        onward: dict[tuple[int, int], tuple[int, tuple[int, int]] | None] = {goal: None}
        waiting = deque([goal])
        while waiting:
            at = node, bit = waiting.popleft()
            if at in dead_ends:
                continue
            trail = trails.get(at)
            if trail is None and self._seeds.get(node, 0) >> bit & 1:
                trail = Trail(node, bit)
            if trail:
                while step := onward[at]:
                    edge, at = step
                    trail = trails[at] = Trail(trail.seed, trail.seed_bit, edge, trail)
                return trail
            for edge, earlier in self._arrivals(node, bit):
                if earlier not in onward and self._edges.labels[edge] not in avoided:
                    onward[earlier] = edge, at
                    waiting.append(earlier)
        dead_ends.update(onward)
        return None

    def _arrivals(self, node: int, bit: int) -> Iterator[tuple[int, tuple[int, int]]]:
        """Yield each edge that brings the bit, with the node and the bit that it starts from."""
        edges, unmoved = self._edges, bit + self._moved_by
        for edge in edges.into(node):
            sort, start = edges.sort_of(edge), edges.starts[edge]
            if self._passing[sort] >> bit & 1:
                may_have_moved = sort & WRITTEN and unmoved >= self._moved_from > bit
                if may_have_moved and self.held[start] >> unmoved & 1:
                    yield edge, (start, unmoved)
                if self.held[start] >> bit & 1:
                    yield edge, (start, bit)
