"""Where a dataset or a field comes from, or goes."""

from collections import deque
from collections.abc import Iterator

import msgspec

from .graph import Graph, Link, Node, Place, Step

DEFAULT_LIMIT = 2_000


class Hop(msgspec.Struct, gc=False):
    """A step, and the two places of the walk that it joins."""

    near: Place
    far: Place
    step: Step


class Lineage(msgspec.Struct):
    start: Place
    downstream: bool
    hops: list[Hop]
    """Nearest first."""
    complete: bool
    """False if the limit cut the walk short."""


def trace(graph: Graph, start: Node, *, downstream: bool, depth: int | None, limit: int) -> Lineage:
    """From a field, the fields that it joins; from a dataset, the datasets."""
    lineage = Lineage(graph.place(start.dataset, start.path), downstream, [], True)
    neighbours = _fields if start.key else _datasets
    seen = {start}
    waiting = deque([(start, 0)])
    while waiting:
        node, distance = waiting.popleft()
        if distance == depth:
            break
        here = graph.place(node.dataset, node.path)
        for link, near, far, reached in neighbours(graph, node, downstream):
            if downstream and far.dropped and not _is_read(graph, link.far):
                continue
            if len(lineage.hops) == limit:
                lineage.complete = False
                return lineage
            there = graph.place(reached.dataset, reached.path)
            step = graph.step(link, near, far, downstream=downstream)
            lineage.hops.append(Hop(here, there, step))
            # A field that only filters a dataset, or comes from an opaque one, ends there.
            if reached not in seen and bool(reached.key) == bool(start.key):
                seen.add(reached)
                waiting.append((reached, distance + 1))
    return lineage


_Neighbours = Iterator[tuple[Link, Place, Place, Node]]


def _fields(graph: Graph, node: Node, downstream: bool) -> _Neighbours:
    for link, near, far in graph.follow(node, graph.column_links(node, downstream=downstream)):
        yield link, graph.place(near.dataset, near.path), graph.place(far.dataset, far.path), far


def _datasets(graph: Graph, node: Node, downstream: bool) -> _Neighbours:
    for link in graph.links(node.dataset, downstream=downstream):
        near = graph.place(node.dataset, link.near_field)
        yield link, near, graph.place(link.far, link.far_field), graph.node(link.far, "")


def _is_read(graph: Graph, dataset: int) -> bool:
    query = "SELECT 1 FROM edges WHERE source = :id AND target != :id"
    return bool(graph.database.execute(query, {"id": dataset}).fetchone())
