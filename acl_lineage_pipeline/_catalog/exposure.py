"""Where a role sees in the clear what is masked for it, or hidden from it, elsewhere."""

from collections import deque
from typing import Literal

import msgspec

from .access import Grant, Sight, grants
from .graph import Graph, Link, Links, Node, Place, Step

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
    shared_source: tuple[Step, ...]
    """The definitions, from `origin` back, that copy the column where `path` starts."""
    path: tuple[Step, ...]
    steps_left_out: int
    """Of a very long path, only the end is listed."""


class _Move(msgspec.Struct, gc=False):
    start: Node
    near: Node
    """The part of `start` that the link takes."""
    far: Node
    link: Link
    downstream: bool
    rank: int
    """Lower tells more: by kind, and within a kind an exact fact before a doubtful one."""
    step: Step | None = None


class _Trail(msgspec.Struct, gc=False):
    origin: Place
    protection: Sight
    kind: int = 0
    approximate: bool = False
    truncated: bool = False
    length: int = 0
    shared_source: tuple[Step, ...] = ()
    path: tuple[Step, ...] = ()

    def then(self, move: _Move, step: Step) -> "_Trail":
        return _Trail(
            self.origin,
            self.protection,
            max(self.kind, move.rank // 2),
            self.approximate or step.approximate,
            self.truncated or step.truncated,
            self.length + 1,
            self.shared_source if move.downstream else (*self.shared_source, step)[-_LONGEST_PATH:],
            (*self.path, step)[-_LONGEST_PATH:] if move.downstream else (),
        )


class _Moves(dict[Node, list[_Move]]):
    """The moves out of each field, worked out once for all roles."""

    def __init__(self, graph: Graph, where: str, *, downstream: bool) -> None:
        self._graph = graph
        self._where = where
        self._downstream = downstream
        self._links: dict[int, Links] = {}

    def __missing__(self, node: Node) -> list[_Move]:
        graph, dataset = self._graph, node.dataset
        if dataset not in self._links:
            links = graph.links(dataset, downstream=self._downstream, where=self._where)
            self._links[dataset] = Links(graph, dataset, links)
        moves = self[node] = [
            _Move(node, near, far, link, self._downstream, _rank(link))
            for link, near, far in graph.follow(node, self._links[dataset])
        ]
        return moves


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
        withheld = [pair for grant in granted.values() for pair in grant.withheld()]
        withheld.sort(key=lambda pair: pair[1] != "masked")
        search = _Search(graph, dict(withheld))
        search.spread(copied_from)
        search.spread(flows)
        exposed: dict[Node, Node] = {}
        for node in search.reached:
            if node.dataset in granted:
                for part in granted[node.dataset].clear_parts(node):
                    exposed.setdefault(part, node)
        found += [search.exposure(role, part, node) for part, node in exposed.items()]
    found.sort(key=lambda e: (_KINDS.index(e.kind), e.role, e.exposed.name, e.exposed.field))
    return found


class _Search:
    """The fields that hold what is withheld from one role."""

    def __init__(self, graph: Graph, withheld: dict[Node, Sight]) -> None:
        self._graph = graph
        self._withheld = withheld
        self._trails: dict[Node, _Trail] = {}
        self.reached: dict[Node, _Move | None] = dict.fromkeys(withheld)
        """In the order found, each with the move that led to it."""

    def spread(self, moves: _Moves) -> None:
        """Breadth first, and by moves of one rank as far as they go before the next rank."""
        reached = self.reached
        ranks: list[deque[_Move]] = [deque() for _ in range(2 * len(_KINDS))]
        for node in reached:
            for move in moves[node]:
                ranks[move.rank].append(move)
        for rank, waiting in enumerate(ranks):
            queues = [waiting] * rank + ranks[rank:]
            while waiting:
                move = waiting.popleft()
                if move.far not in reached:
                    reached[move.far] = move
                    for onward in moves[move.far]:
                        queues[onward.rank].append(onward)

    def exposure(self, role: str, exposed: Node, reached_at: Node) -> Exposure:
        trail = self._trail(reached_at)
        return Exposure(
            role,
            trail.origin,
            trail.protection,
            self._place(exposed),
            _KINDS[trail.kind],
            trail.approximate,
            trail.truncated,
            trail.shared_source,
            trail.path,
            trail.length - len(trail.shared_source) - len(trail.path),
        )

    def _trail(self, node: Node) -> _Trail:
        moves = []
        while node not in self._trails and (move := self.reached[node]):
            moves.append(move)
            node = move.start
        trail = self._trails.get(node) or _Trail(self._place(node), self._withheld[node])
        for move in reversed(moves):
            if move.step is None:
                near, far = self._place(move.near), self._place(move.far)
                move.step = self._graph.step(move.link, near, far, downstream=move.downstream)
            trail = self._trails[move.far] = trail.then(move, move.step)
        return trail

    def _place(self, node: Node) -> Place:
        return self._graph.place(node.dataset, node.path)
