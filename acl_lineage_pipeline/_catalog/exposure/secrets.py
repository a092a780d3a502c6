"""Which fields hold data that is withheld from which roles.

One integer a node holds all of it, as planes of one bit a role. There are three groups of planes:
what is withheld from the role, what is masked for others and was written on the way here, and the
same before any write. Each group has a plane for each kind: data that arrived by copies alone, by
no aggregate, and by any way.
"""

from collections.abc import Mapping

from ..._model.withheld import tagged_since
from ..results import Protection
from .acceptance import Rulings
from .fields import (
    AGGREGATE,
    ALIKE,
    COPIED,
    COPY,
    EARLIER,
    MASKED,
    TRANSFORMATION,
    FieldGraph,
    Table,
)
from .flow import WRITTEN, Edges, Flow, Trail

_KINDS = (COPY, TRANSFORMATION, AGGREGATE)
_WITHHELD, _WRITTEN, _UNWRITTEN = 0, 3, 6
"""The first plane of each group."""


def _only(*sorts: int) -> list[int]:
    """Edges of these sorts pass every bit, and the others none."""
    return [-1 if sort in sorts else 0 for sort in range(8)]


class Secrets:
    """Spreads what is withheld up to the columns behind it, and then down with the data."""

    def __init__(self, graph: FieldGraph, bit_of: Mapping[str, int], rulings: Rulings) -> None:
        self._graph, self._bit_of, self._rulings = graph, bit_of, rulings
        self._width = len(bit_of)
        self.everyone = (1 << self._width) - 1
        self.order = graph.order()
        self.visible: dict[int, int] = {}
        """For each field of a live dataset, the roles that read it in the clear."""
        self._protected: dict[int, int] = {}
        self._chosen: dict[int, int] = {}
        origins = self._origins()
        self.with_a_secret = 0
        """The roles from which anything is withheld."""
        for bits in origins.values():
            self.with_a_secret |= bits & self.everyone | bits >> self._width
        # What a definition shows to a role with no grant is no secret from it.
        shown = self._shown()
        passing = _only(COPIED, MASKED, EARLIER)
        self.up = Flow(graph.up, origins, self.order[::-1], passing=passing, stopped=shown)
        self.down = self._spread_down()

    def _origins(self) -> dict[int, int]:
        """Two planes: withheld from the role, and masked for others while the role has no grant."""
        graph, origins = self._graph, dict[int, int]()
        for table in graph.tables.values():
            if table.sights:
                self._add_tagged(table, origins)
            if entries := self._rulings.protecting(table.place):
                for node in table.fields:
                    if barred := self._rulings.barred(entries, graph.place(node)):
                        self._protected[node] = barred
                        origins[node] = origins.get(node, 0) | barred
        for node, entry in graph.remembered.items():
            origins[node] = sum(self._bit_of[role] for role in entry.roles)
            if entry.how == "masked":
                sights = graph.table_of[node].sights
                granted = sum(self._bit_of.get(role, 0) for role in entry.granted)
                granted |= sights.selecting if sights else 0
                origins[node] |= (self.everyone & ~granted) << self._width
        return origins

    def _add_tagged(self, table: Table, origins: dict[int, int]) -> None:
        graph, sights = self._graph, table.sights
        assert sights
        ungranted = (self.everyone & ~sights.selecting) << self._width
        for node in table.fields:
            if node not in graph.columns:
                continue
            parts = graph.parts_of[node]
            visible = sights.tagged(parts)[0]
            if visible and node not in graph.masked_by_definition:
                self.visible[node] = visible
            if visible == sights.selecting:
                continue
            masked, hidden = sights.withheld(parts)
            bits = masked | hidden
            if masked:
                self._chosen[node] = visible
                bits |= ungranted
            if len(parts) > 1:  # a struct stands for its members
                all_masked, all_hidden = sights.withheld(parts[:-1])
                bits &= ~(all_masked | hidden & all_hidden | (ungranted if all_masked else 0))
            if bits:
                origins[node] = bits

    def _spread_down(self) -> Flow:
        graph, width = self._graph, self._width
        withheld, unwritten = self._planes(_WITHHELD), self._planes(_UNWRITTEN)
        seeds = {}
        for node, bits in enumerate(self.up.held):
            if node in graph.masked_by_definition:  # the secret is the column behind it
                bits = self._protected.get(node, 0)
            if bits:
                seeds[node] = (bits & self.everyone) * withheld | (bits >> width) * unwritten
        passing = [0] * 8
        for kind in _KINDS:
            carried = self._planes(_WITHHELD, kind) | self._planes(_WRITTEN, kind)
            passing[kind | WRITTEN] = carried * self.everyone
            passing[kind] = (carried | self._planes(_UNWRITTEN, kind)) * self.everyone
        # Where a copy masks the field for some role, someone has chosen who sees it there.
        written = self._planes(_WRITTEN)
        return Flow(
            graph.down,
            seeds,
            self.order,
            passing=passing,
            moved_from=_UNWRITTEN * width,
            moved_by=(_UNWRITTEN - _WRITTEN) * width,
            stopped={node: roles * written for node, roles in self._chosen.items() if roles},
        )

    def _planes(self, group: int, first_kind: int = COPY) -> int:
        """Multiplied by a set of roles, it puts the set in these planes of a group."""
        return sum(1 << (group + kind) * self._width for kind in _KINDS[first_kind:])

    def _shown(self) -> dict[int, int]:
        """The roles to which some definition shows the column behind a node, in the second plane.

        A node with no definition on either side is left out: its roles all have a grant on it.
        """
        up, back = self._graph.up, Edges()
        for start, end in zip(up.starts, up.ends, strict=True):
            if end & 7 in (COPIED, ALIKE):
                back.add(end >> 3, start, COPIED, 0)
        joined = {*up.starts, *(end >> 3 for end in up.ends)}
        seeds = {node: self.visible[node] for node in joined if node in self.visible}
        behind = Flow(up, seeds, self.order[::-1], passing=_only(COPIED, ALIKE)).held
        shown = Flow(back, {node: behind[node] for node in joined if behind[node]}, self.order).held
        return {node: shown[node] << self._width for node in joined if shown[node]}

    def reaching(self, node: int, kind: int = AGGREGATE) -> int:
        """The roles whose withheld data is at the node, by a way of this kind or a stronger."""
        bits = self.down.held[node] >> kind * self._width
        return (bits | bits >> _WRITTEN * self._width) & self.everyone

    def reaching_if_written(self, node: int) -> int:
        unwritten = self.down.held[node] >> (_UNWRITTEN + AGGREGATE) * self._width
        return self.reaching(node) | unwritten

    def trails(
        self, node: int, number: int, kind: int, doubtful: frozenset[int]
    ) -> tuple[Trail, Trail]:
        """How data got here for the role of that number: up from its origin, and then down."""
        bit = kind * self._width + number
        if not self.down.held[node] >> bit & 1:
            bit += _WRITTEN * self._width
        down = self.down.trail(node, bit, doubtful)
        is_ungranted = down.seed_bit >= _UNWRITTEN * self._width
        return self.up.trail(down.seed, number + self._width * is_ungranted), down

    def protection(self, up: Trail, role: str) -> tuple[Protection, int]:
        """Why the origin of a trail is withheld from the role, and since when."""
        graph, node, bit = self._graph, up.seed, self._bit_of[role]
        is_ungranted = up.seed_bit >= self._width
        if entry := graph.remembered.get(node):
            how: Protection = "masked" if entry.how == "masked" else "hidden"
            return "ungranted" if is_ungranted else how, entry.since_ns
        table, parts = graph.table_of[node], graph.parts_of[node]
        masked, hidden = table.sights.withheld(parts) if table.sights else (0, 0)
        if is_ungranted:
            theirs = (grant for name, grant in table.grants.items() if self._bit_of[name] & masked)
            return "ungranted", min(tagged_since(grant, parts) for grant in theirs)
        if (masked | hidden) & bit:
            return "masked" if masked & bit else "hidden", tagged_since(table.grants[role], parts)
        return "protected", 0
