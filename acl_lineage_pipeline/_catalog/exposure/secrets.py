"""Works out which fields hold data that is withheld from which roles.

A secret first spreads up, from a masked field to the columns behind it, and then down with the
data. To do that for all roles in one pass, each node holds one integer. It has nine planes, each
with a bit for every role:

| the data is | by copies alone | by no aggregate | by any path |
| --- | --- | --- | --- |
| withheld from the role | plane 0 | 1 | 2 |
| masked for others, and has been written since | 3 | 4 | 5 |
| masked for others, and has only passed through views | 6 | 7 | 8 |

Say `people.ssn` is masked for `analyst`, and `intern` has no grant on `people`:

| node | made by | analyst is in planes | intern is in planes |
| --- | --- | --- | --- |
| `people.ssn` | | 0 1 2 | 6 7 8 |
| `view.ssn` | `CREATE VIEW … SELECT ssn` | 0 1 2 | 6 7 8 |
| `report.x` | `INSERT … SELECT upper(ssn)` | 1 2 | 4 5 |
| `totals.n` | `INSERT … SELECT count(x)` | 2 | 5 |

So an edge clears the columns of the first table that it does not qualify for, and a write moves the
third row to the second. A role that sees a field has a finding there if it is in planes 0 to 5.
"""

from collections.abc import Callable

from ..results import Protection
from .datasets import Datasets
from .flow import WRITTEN, Edges, Flow, Trail
from .graph import Down, FieldGraph, Maker, Table, Up
from .rulings import Rulings

_KINDS = (Down.COPY, Down.TRANSFORMATION, Down.AGGREGATE)
_WITHHELD, _WRITTEN, _UNWRITTEN = 0, 3, 6
"""The first plane of each row."""


def _only(*sorts: int) -> list[int]:
    """Return a `passing` by which edges of these sorts pass every bit, and the others none."""
    return [-1 if sort in sorts else 0 for sort in range(8)]


class Secrets:
    """Knows for each node from which roles its data is withheld, and which roles read it."""

    def __init__(self, graph: FieldGraph, datasets: Datasets, rulings: Rulings) -> None:
        self._graph, self._datasets, self._rulings = graph, datasets, rulings
        self._width = len(datasets.bit_of.by_number)
        self._plane = (1 << self._width) - 1
        self.order = graph.order()
        self.visible: dict[int, int] = {}
        """For each field of a live dataset, the roles that read it in the clear."""
        self._protected: dict[int, int] = {}
        self._chosen: dict[int, int] = {}
        self._origins = self._find_origins()
        self.with_a_secret = 0
        """The roles from which anything is withheld."""
        for bits in self._origins.values():
            self.with_a_secret |= bits & self._plane | bits >> self._width
        self._shown = self._shown_by_a_definition()
        self.up, self.down = self._spread(self._origins)
        self._add_watchers()

    def reaching(self, node: int, kind: int = Down.AGGREGATE) -> int:
        """Return the roles whose withheld data is at the node, by this kind or a stronger one."""
        bits = self.down.held[node] >> kind * self._width
        return (bits | bits >> _WRITTEN * self._width) & self._plane

    def reaching_if_written(self, node: int) -> int:
        """Return the roles whose withheld data a write would take from the node."""
        unwritten = self.down.held[node] >> (_UNWRITTEN + Down.AGGREGATE) * self._width
        return self.reaching(node) | unwritten

    def reaching_from(self, is_origin: Callable[[int], bool]) -> Callable[[int], int]:
        """Return a function like `reaching` that counts only the secrets of the chosen nodes."""
        held = self._spread({n: bits for n, bits in self._origins.items() if is_origin(n)})[1].held
        shifts = [(row + Down.AGGREGATE) * self._width for row in (_WITHHELD, _WRITTEN)]
        return lambda node: (held[node] >> shifts[0] | held[node] >> shifts[1]) & self._plane

    def datasets_reached_from(self, is_origin: Callable[[int], bool]) -> set[tuple[str, str]]:
        """Name the datasets that the chosen nodes' secrets may reach, also by doubtful edges."""
        graph, origins = self._graph, [node for node in self._origins if is_origin(node)]
        behind = Flow(graph.up, dict.fromkeys(origins, 1), self.order[::-1]).held
        seeds = {node: 1 for node, bit in enumerate(behind) if bit}
        for node in graph.doubtful if seeds else ():
            if not graph.table_of[node].place.name:  # it stands for any dataset
                seeds[node] = 1
        held = Flow(graph.down, seeds, self.order).held
        places = {graph.table_of[node].place for node, bit in enumerate(held) if bit}
        return {(place.namespace, place.name) for place in places}

    def trails(
        self, node: int, number: int, kind: int, avoided: frozenset[int]
    ) -> tuple[Trail, Trail]:
        """Trace how data got here for the role of that number: up from its origin, then down."""
        bit = kind * self._width + number
        if not self.down.held[node] >> bit & 1:
            bit += _WRITTEN * self._width
        down = self.down.trail(node, bit, avoided)
        is_ungranted = down.seed_bit >= _UNWRITTEN * self._width
        return self.up.trail(down.seed, number + self._width * is_ungranted), down

    def last_write(self, node: int, number: int) -> Maker:
        """Return the last write by which the withheld data of the role of that number got here."""
        edges = self.trails(node, number, Down.AGGREGATE, frozenset())[1].edges()
        makers = (self._graph.labels[self._graph.down.labels[edge]].maker for edge in edges)
        return next((maker for maker in makers if maker.job is not None), Maker())

    def protection(self, up: Trail, bit: int) -> tuple[Protection, int]:
        """Say why the origin of a trail is withheld from the role with this bit, and since when."""
        graph, node = self._graph, up.seed
        is_ungranted = up.seed_bit >= self._width
        if entry := graph.lapsed.get(node):
            how: Protection = "masked" if entry.is_masked else "hidden"
            return "ungranted" if is_ungranted else how, entry.since_ns
        info, parts = graph.table_of[node].info, graph.parts_of[node]
        masked, hidden = info.visibility.withheld(parts) if info.visibility else (0, 0)
        if is_ungranted:
            return "ungranted", info.unchanged_since(parts, masked & -masked)
        if (masked | hidden) & bit:
            return "masked" if masked & bit else "hidden", info.unchanged_since(parts, bit)
        return "protected", 0

    def _find_origins(self) -> dict[int, int]:
        """Return two planes: withheld from the role, and masked while the role has no grant."""
        graph, rulings, origins = self._graph, self._rulings, dict[int, int]()
        for table in (table for table in graph.tables if table.is_present):
            if table.info.visibility:
                self._add_tagged(table, origins)
            if entries := rulings.protecting(table.info):
                for node in table.fields:
                    if barred := rulings.barred(entries, table.info, graph.place(node)):
                        self._protected[node] = barred
                        origins[node] = origins.get(node, 0) | barred
        bit_of = self._datasets.bit_of
        for node, entry in graph.lapsed.items():
            origins[node] = sum(bit_of.get(role, 0) for role in entry.roles)
            if entry.is_masked:
                visibility = graph.table_of[node].info.visibility
                granted = sum(bit_of.get(role, 0) for role in entry.granted)
                granted |= visibility.selecting if visibility else 0
                origins[node] |= (self._datasets.roles & ~granted) << self._width
        return origins

    def _add_tagged(self, table: Table, origins: dict[int, int]) -> None:
        """Note who sees each field of a dataset with grants, and from whom it is withheld."""
        graph, visibility = self._graph, table.info.visibility
        assert visibility
        ungranted = (self._datasets.roles & ~visibility.selecting) << self._width
        shows_anything = table.info.view_owner != "client"  # it is read with the reader's grants
        for node in table.fields:
            if node not in graph.columns:
                continue
            parts = graph.parts_of[node]
            visible = visibility.tagged(parts)[0]
            if visible and shows_anything and node not in graph.masked_by_definition:
                self.visible[node] = visible
            if visible == visibility.selecting:
                continue
            masked, hidden = visibility.withheld(parts)
            bits = masked | hidden
            if masked:
                self._chosen[node] = visible
                bits |= ungranted
            if len(parts) > 1:  # a struct stands for its members
                all_masked, all_hidden = visibility.withheld(parts[:-1])
                bits &= ~(all_masked | hidden & all_hidden | (ungranted if all_masked else 0))
            if bits:
                origins[node] = bits

    def _add_watchers(self) -> None:
        """Let the policy's stand-ins for readers see the datasets that may not hold its fields."""
        graph, rulings = self._graph, self._rulings
        for table in graph.tables if rulings.outside else ():
            watchers = self.watchers_of(table)
            for node in graph.columns.intersection(table.fields) if watchers else ():
                # A column behind a protected one is where the data comes from, not a copy.
                own = self._protected.get(node, 0) & ~rulings.outside
                exempt = self.up.held[node] & ~own | (own and rulings.naming(graph.place(node)))
                if node not in graph.masked_by_definition:
                    self.visible[node] = self.visible.get(node, 0) | watchers & ~exempt

    def watchers_of(self, table: Table) -> int:
        """Return the bits of the policy's entries that do not allow their fields in this table."""
        if not (self._rulings.outside and table.is_live) or self._datasets.is_storage(table.info):
            return 0
        is_outside = table.info.is_physical and table.info.is_written_by_others
        return self._rulings.forbidding(table.place) | self._rulings.outside * is_outside

    def _spread(self, origins: dict[int, int]) -> tuple[Flow, Flow]:
        """Spread these origins up to the columns behind them, and from there down with the data."""
        graph, width = self._graph, self._width
        up = Flow(graph.up, origins, self.order[::-1], passing=_only(*Up), stopped=self._shown)
        withheld, unwritten = self._planes(_WITHHELD), self._planes(_UNWRITTEN)
        seeds = {}
        for node, bits in enumerate(up.held):
            if node in graph.masked_by_definition:  # the secret is the column behind it
                bits &= self._protected.get(node, 0)
            if bits:
                seeds[node] = (bits & self._plane) * withheld | (bits >> width) * unwritten
        passing = [0] * 8
        for kind in _KINDS:
            carried = self._planes(_WITHHELD, kind) | self._planes(_WRITTEN, kind)
            passing[kind | WRITTEN] = carried * self._plane
            passing[kind] = (carried | self._planes(_UNWRITTEN, kind)) * self._plane
        # Where a copy masks the field for some role, someone has chosen who sees it there.
        written = self._planes(_WRITTEN)
        return up, Flow(
            graph.down,
            seeds,
            self.order,
            passing=passing,
            moved_from=_UNWRITTEN * width,
            moved_by=(_UNWRITTEN - _WRITTEN) * width,
            stopped={node: roles * written for node, roles in self._chosen.items() if roles},
        )

    def _planes(self, row: int, first_kind: int = Down.COPY) -> int:
        """Return the factor that copies a set of roles into a row's planes, from a kind onward."""
        return sum(1 << (row + kind) * self._width for kind in _KINDS[first_kind:])

    def _shown_by_a_definition(self) -> dict[int, int]:
        """Return, in the second plane, the roles to which some view shows the column of a node.

        What a definition shows to a role is no secret from it merely for being masked for others.
        """
        up, back = self._graph.up, Edges()
        for start, end in zip(up.starts, up.ends, strict=True):
            if end & 7 == Up.COPIED:
                back.add(end >> 3, start, Up.COPIED, 0)
        joined = {*up.starts, *(end >> 3 for end in up.ends)}
        seeds = {node: self.visible[node] for node in joined if node in self.visible}
        behind = Flow(up, seeds, self.order[::-1], passing=_only(Up.COPIED)).held
        shown = Flow(back, {node: behind[node] for node in joined if behind[node]}, self.order).held
        return {node: shown[node] << self._width for node in joined if shown[node]}
