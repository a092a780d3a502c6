"""Where a role sees in the clear what is masked for it, or hidden from it, elsewhere."""

from collections import deque
from collections.abc import Iterator
from typing import Literal

import msgspec

from .access import Grant, Sight, grants
from .graph import Graph, Link, Node, Place, Step
from .paths import column_of

Kind = Literal["copy", "transformation", "aggregate"]

_KINDS: tuple[Kind, ...] = ("copy", "transformation", "aggregate")
_KIND_OF_SUBTYPE = {"IDENTITY": 0, "AGGREGATION": 2}
_LONGEST_PATH = 64
_CARRIES_DATA = "type = 'DIRECT' AND NOT masking AND target_field != ''"
_COPIED_BY_DEFINITION = (
    f"{_CARRIES_DATA} AND defined AND subtype = 'IDENTITY' AND source_field != ''"
)


class Exposure(msgspec.Struct, gc=False):
    role: str
    origin: Place
    protection: Sight
    """`masked` or `hidden`: how `origin` is kept from the role."""
    exposed: Place
    kind: Kind
    approximate: bool
    truncated: bool
    shared_source: list[Step]
    """The definitions, from `origin` back, that copy the column where `path` starts."""
    path: list[Step]
    steps_left_out: int
    """Of a very long path, only the end is listed."""


class _Move(msgspec.Struct, gc=False):
    near: Node
    far: Node
    link: Link
    downstream: bool
    rank: int
    """Lower tells more: by kind, and within a kind an exact fact before a doubtful one."""
    step: Step | None = None


class _Trail(msgspec.Struct, gc=False):
    origin: Node
    protection: Sight
    move: _Move | None = None
    before: "_Trail | None" = None
    length: int = 0
    kind: int = 0
    approximate: int = 0
    truncated: int = 0

    def then(self, move: _Move) -> "_Trail":
        return _Trail(
            self.origin,
            self.protection,
            move,
            self,
            self.length + 1,
            max(self.kind, move.rank // 2),
            self.approximate or move.link.approximate,
            self.truncated or move.link.truncated,
        )


class _Moves(dict[Node, list[_Move]]):
    """The moves out of each field, worked out once for all roles."""

    def __init__(self, graph: Graph, where: str, *, downstream: bool) -> None:
        self._graph = graph
        self._where = where
        self._downstream = downstream
        self._columns: dict[int, dict[str, list[Link]]] = {}

    def __missing__(self, node: Node) -> list[_Move]:
        columns = self._columns_of(node.dataset)
        links = columns.get(column_of(node.path), []) + columns.get("", [])
        moves = self[node] = [
            _Move(near, far, link, self._downstream, _rank(link))
            for link, near, far in self._graph.follow(node, links)
        ]
        return moves

    def _columns_of(self, dataset: int) -> dict[str, list[Link]]:
        if dataset not in self._columns:
            columns = self._columns[dataset] = {}
            for link in self._graph.links(dataset, downstream=self._downstream, where=self._where):
                columns.setdefault(column_of(link.near_field), []).append(link)
        return self._columns[dataset]


def _rank(link: Link) -> int:
    kind = _KIND_OF_SUBTYPE.get(link.subtype, 1) if link.near_field else 1
    return 2 * kind + (link.approximate or link.truncated)


def find_exposures(graph: Graph) -> list[Exposure]:
    """One for each role and field, with the path that tells the most. Copies come first."""
    flows = _Moves(graph, _CARRIES_DATA, downstream=True)
    copied_from = _Moves(graph, _COPIED_BY_DEFINITION, downstream=False)
    by_role: dict[str, dict[int, Grant]] = {}
    for grant in grants(graph):
        by_role.setdefault(grant.role, {})[grant.dataset] = grant
    found = []
    for role, granted in by_role.items():
        exposed: dict[Node, _Trail] = {}
        for node, trail in _spread(_secrets(granted, copied_from), flows):
            if node.dataset in granted:
                for part in granted[node.dataset].clear_parts(node):
                    exposed.setdefault(part, trail)
        found += [_exposure(graph, role, node, trail) for node, trail in exposed.items()]
    found.sort(key=lambda e: (_KINDS.index(e.kind), e.role, e.exposed.name, e.exposed.field))
    return found


def _secrets(granted: dict[int, Grant], copied_from: _Moves) -> dict[Node, _Trail]:
    """The fields kept from the role, then the columns that their definitions copy."""
    withheld = [pair for grant in granted.values() for pair in grant.withheld()]
    withheld.sort(key=lambda pair: pair[1] != "masked")
    secrets = {node: _Trail(node, protection) for node, protection in withheld}
    waiting = deque(secrets)
    while waiting:
        node = waiting.popleft()
        for move in copied_from[node]:
            if move.far not in secrets:
                secrets[move.far] = secrets[node].then(move)
                waiting.append(move.far)
    return secrets


def _spread(secrets: dict[Node, _Trail], flows: _Moves) -> Iterator[tuple[Node, _Trail]]:
    """Each field that the secrets reach, once: breadth first, all copies before anything else."""
    reached = set(secrets)
    yield from secrets.items()
    waiting = deque(secrets.items())
    put_off: list[list[tuple[_Move, _Trail]]] = [[] for _ in range(2 * len(_KINDS))]
    for rank, now_due in enumerate(put_off):
        for move, before in now_due:
            if move.far not in reached:
                reached.add(move.far)
                waiting.append((move.far, before.then(move)))
                yield waiting[-1]
        while waiting:
            node, trail = waiting.popleft()
            for move in flows[node]:
                if move.far in reached:
                    continue
                if move.rank > rank:
                    put_off[move.rank].append((move, trail))
                else:
                    reached.add(move.far)
                    waiting.append((move.far, trail.then(move)))
                    yield waiting[-1]


def _exposure(graph: Graph, role: str, node: Node, trail: _Trail) -> Exposure:
    shared_source: list[Step] = []
    path: list[Step] = []
    at = trail
    for _ in range(min(trail.length, _LONGEST_PATH)):
        move = at.move
        assert move and at.before
        if move.step is None:
            near = graph.place(move.near.dataset, move.near.path)
            far = graph.place(move.far.dataset, move.far.path)
            move.step = graph.step(move.link, near, far, downstream=move.downstream)
        (path if move.downstream else shared_source).append(move.step)
        at = at.before
    return Exposure(
        role,
        graph.place(trail.origin.dataset, trail.origin.path),
        trail.protection,
        graph.place(node.dataset, node.path),
        _KINDS[trail.kind],
        bool(trail.approximate),
        bool(trail.truncated),
        shared_source[::-1],
        path[::-1],
        at.length,
    )
