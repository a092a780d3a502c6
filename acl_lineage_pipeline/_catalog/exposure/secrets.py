"""Works out which fields hold data that is withheld from which roles.

A secret first spreads up, from a masked field to the columns behind it, and then down with the
data. To do that for all roles in one pass, each node holds one integer. It packs nine sets of
roles side by side, set 0 in the lowest bits, and each set has a bit for every role:

| the data is | by copies alone | by no aggregate | by any path |
| --- | --- | --- | --- |
| withheld from the role | set 0 | 1 | 2 |
| masked for others, and has been written since | 3 | 4 | 5 |
| masked for others, and has only passed through views | 6 | 7 | 8 |

Say `people.ssn` is masked for `analyst`, and `intern` has no grant on `people`:

| node | made by | analyst is in sets | intern is in sets |
| --- | --- | --- | --- |
| `people.ssn` | | 0 1 2 | 6 7 8 |
| `view.ssn` | `CREATE VIEW … SELECT ssn` | 0 1 2 | 6 7 8 |
| `report.x` | `INSERT … SELECT upper(ssn)` | 1 2 | 4 5 |
| `totals.n` | `INSERT … SELECT count(x)` | 2 | 5 |

So a transformation clears sets 0, 3 and 6, an aggregate also clears 1, 4 and 7, and a write moves
sets 6 to 8 into 3 to 5. A role that sees a field has a finding there if it is in sets 0 to 5.
"""

import functools
from collections.abc import Callable

from ..._model.visibility import each_bit
from ..results import Protection
from .datasets import Datasets
from .flow import WRITTEN, Edges, Flow, Trail
from .graph import Down, FieldGraph, Maker, Table, Up
from .rulings import Rulings

_KINDS = (Down.COPY, Down.TRANSFORMATION, Down.AGGREGATE)
_WITHHELD, _WRITTEN, _UNWRITTEN = 0, 3, 6
"""The first of the three role sets in each row of the table above."""


def _only(*sorts: int) -> list[int]:
    """Return a `passing` by which edges of these sorts pass every bit, and the others none."""
    return [-1 if sort in sorts else 0 for sort in range(8)]


class Secrets:
    """Knows for each node from which roles its data is withheld, and which roles read it."""

    def __init__(self, graph: FieldGraph, datasets: Datasets, rulings: Rulings) -> None:
        self._graph, self._datasets, self._rulings = graph, datasets, rulings
        self._width = len(datasets.bit_of.by_number)
        self._all_roles = (1 << self._width) - 1
        self.order = graph.order()
        self.visible: dict[int, int] = {}
        """For each field of a live dataset, the roles that read it in the clear."""
        self._protected: dict[int, int] = {}
        """For each field that the policy protects, the roles and watchers that it bars."""
        self._unmasked: dict[int, int] = {}
        """For each field that is masked for some role, the roles that read it in the clear."""
        self._origins = self._find_origins()
        self.with_a_secret = 0
        """The bits of the roles from which anything is withheld."""
        for bits in self._origins.values():
            self.with_a_secret |= bits & self._all_roles | bits >> self._width
        self._shown = self._shown_by_a_definition()
        self.up, self.down = self._spread(self._origins)
        self._add_watchers()

    def reaching(self, node: int, kind: int = Down.AGGREGATE) -> int:
        """Return the bits of the roles whose withheld data reaches a node.

        Only paths that give away at least as much as `kind`, a `Down`, are counted.
        """
        bits = self.down.held[node] >> kind * self._width
        return (bits | bits >> _WRITTEN * self._width) & self._all_roles

    def reaching_if_written(self, node: int) -> int:
        """Return the roles whose withheld data a write would take from the node."""
        unwritten = self.down.held[node] >> (_UNWRITTEN + Down.AGGREGATE) * self._width
        return self.reaching(node) | unwritten

    def reaching_from(self, is_origin: Callable[[int], bool]) -> Callable[[int], int]:
        """Return a function like `reaching` that counts only the secrets of the chosen nodes."""
        held = self._spread({n: bits for n, bits in self._origins.items() if is_origin(n)})[1].held
        shifts = [(row + Down.AGGREGATE) * self._width for row in (_WITHHELD, _WRITTEN)]
        return lambda node: (held[node] >> shifts[0] | held[node] >> shifts[1]) & self._all_roles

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
        """Return the paths by which a role's withheld data reached a node: up, and then down.

        The first leads from the withheld field to the column behind it, and the second from there
        to `node`. `number` is the position of the role's bit. Labels in `avoided` are avoided if
        possible.
        """
        bit = kind * self._width + number
        if not self.down.held[node] >> bit & 1:
            bit += _WRITTEN * self._width
        down = self.down.trail(node, bit, avoided)
        is_ungranted = down.seed_bit >= _UNWRITTEN * self._width
        return self.up.trail(down.seed, number + self._width * is_ungranted), down

    def last_write(self, node: int, number: int) -> Maker:
        """Return the last write by which a role's withheld data reached a node, or a blank one.

        `number` is the position of the role's bit.
        """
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
        """Return the nodes at which secrets start, each with two sets of roles in one integer.

        The lower set has the roles from which the field is withheld. The upper has, for a masked
        field, the roles with no grant on its dataset. It also fills in `visible`.
        """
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
        """Add a table's withheld fields to `origins`, and its clear ones to `visible`."""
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
                self._unmasked[node] = visible
                bits |= ungranted
            if len(parts) > 1:  # a struct stands for its members
                all_masked, all_hidden = visibility.withheld(parts[:-1])
                bits &= ~(all_masked | hidden & all_hidden | (ungranted if all_masked else 0))
            if bits:
                origins[node] = bits

    def _add_watchers(self) -> None:
        """Add the policy's watchers to `visible`, in datasets that may not hold protected fields.

        A protected field that reaches such a dataset is then a finding, whoever has a grant there.
        """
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
        """Return the watcher bits of the policy's entries that bar their fields from this table."""
        if not (self._rulings.outside and table.is_live) or self._datasets.is_storage(table.info):
            return 0
        is_outside = table.info.is_physical and table.info.is_written_by_others
        return self._rulings.forbidding(table.place) | self._rulings.outside * is_outside

    def _spread(self, origins: dict[int, int]) -> tuple[Flow, Flow]:
        """Spread these origins up to the columns behind them, and from there down with the data."""
        graph, width = self._graph, self._width
        up = Flow(graph.up, origins, self.order[::-1], passing=_only(*Up), stopped=self._shown)
        withheld, unwritten = self._multiplier(_WITHHELD), self._multiplier(_UNWRITTEN)
        seeds = {}
        for node, bits in enumerate(up.held):
            if node in graph.masked_by_definition:  # the secret is the column behind it
                bits &= self._protected.get(node, 0)
            if bits:
                seeds[node] = (bits & self._all_roles) * withheld | (bits >> width) * unwritten
        passing = [0] * 8
        for kind in _KINDS:
            carried = self._multiplier(_WITHHELD, kind) | self._multiplier(_WRITTEN, kind)
            passing[kind | WRITTEN] = carried * self._all_roles
            passing[kind] = (carried | self._multiplier(_UNWRITTEN, kind)) * self._all_roles
        # Where a copy masks the field for some role, someone has chosen who sees it there.
        written = self._multiplier(_WRITTEN)
        return up, Flow(
            graph.down,
            seeds,
            self.order,
            passing=passing,
            moved_from=_UNWRITTEN * width,
            moved_by=(_UNWRITTEN - _WRITTEN) * width,
            stopped={node: roles * written for node, roles in self._unmasked.items() if roles},
        )

    def _multiplier(self, first_set: int, first_kind: int = Down.COPY) -> int:
        """Return the number by which to multiply roles' bits to copy them into some of the sets.

        Those are the three sets from `first_set` on, less the ones for kinds before `first_kind`.
        With two roles, `_multiplier(0)` is `0b01_01_01`.
        """
        return sum(1 << (first_set + kind) * self._width for kind in _KINDS[first_kind:])

    def _shown_by_a_definition(self) -> dict[int, int]:
        """Return for each node the roles to which some view shows its column in the clear.

        What a definition shows to a role is no secret from it merely for being masked for others.
        So the bits are shifted into the upper set of `_find_origins`, which they cancel.
        """
        up, back = self._graph.up, Edges()
        for start, end in zip(up.starts, up.ends, strict=True):
            if end & 7 == Up.COPIED:
                back.add(end >> 3, start, Up.COPIED, 0)
        joined = {*up.starts, *(end >> 3 for end in up.ends)}
        seeds = {node: self.visible[node] for node in joined if node in self.visible}
        behind = Flow(up, seeds, self.order[::-1], passing=_only(Up.COPIED)).held
        shown = Flow(back, {node: behind[node] for node in joined if behind[node]}, self.order).held
        found = {node: shown[node] for node in joined if shown[node]}
        shown_since = functools.cache(functools.partial(self._shown_since, back))
        for node, (present, end_ns) in self._graph.outlived.items():
            found[node] = sum(bit for bit, ns in shown_since(present).items() if ns < end_ns)
        return {node: bits << self._width for node, bits in found.items()}

    def _shown_since(self, back: Edges, column: int) -> dict[int, int]:
        """Return for each role's bit since when, in ns, a definition has shown it this column.

        `back` leads from each column to the fields that copy it.
        """
        graph, up, behind = self._graph, self._graph.up, [column]
        for node in behind:  # it grows meanwhile
            copied = (up.end_of(e) for e in up.out.get(node, ()) if up.sort_of(e) == Up.COPIED)
            behind += [each for each in copied if each not in behind]
        since: dict[int, int] = {}
        copied_ns = max(graph.table_of[node].info.settled_ns for node in behind)
        waiting, seen = [(node, copied_ns) for node in behind], set(behind)
        for node, settled_ns in waiting:  # it grows meanwhile
            info = graph.table_of[node].info
            settled_ns = max(settled_ns, info.settled_ns)
            for bit in (1 << number for number in each_bit(self.visible.get(node, 0))):
                ns = max(settled_ns, info.unchanged_since(graph.parts_of[node], bit))
                since[bit] = min(ns, since.get(bit, ns))
            copies = {back.end_of(edge) for edge in back.out.get(node, ())} - seen
            waiting += ((copy, settled_ns) for copy in sorted(copies))
            seen |= copies
        return since
