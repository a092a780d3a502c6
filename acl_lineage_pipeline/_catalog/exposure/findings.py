"""Where a role sees in the clear what is withheld from it elsewhere."""

import functools
import itertools
import sqlite3
from collections.abc import Iterable, Sequence

from ..._model import Key
from ..._model.visibility import role_bits
from ..._model.withheld import tagged_since
from ..records import StoredRecords
from ..results import KINDS, ExposedField, Exposure, Gap, Place, Step
from ..steps import step_of
from ..times import iso
from .acceptance import Rulings
from .fields import SAME, FieldGraph
from .flow import Edges, Trail
from .policy import Policy
from .secrets import Secrets
from .unchecked import Doubts, lookalikes, whole_catalog

_NUMBERS = itertools.count(1)
_LONGEST_PATH = 64
_MOST_STEPS_KEPT = 200_000
_ON_VIEWS = (
    "A node tags a view's fields visible even where a grant masks them, so this may be false."
    " If so, accept it in a policy file."
)


class ExposureReport:
    """Every finding, unchecked place and accepted one. It stays usable after its catalog closes."""

    def __init__(
        self, database: sqlite3.Connection, policy: Policy, now_ns: int, gaps: Sequence[Gap] = ()
    ) -> None:
        self.number = next(_NUMBERS)
        """Each report of this process has its own, and a later one a higher."""
        self.revision = int(database.execute("SELECT revision FROM marks").fetchone()[0])
        """That of the catalog which it was made from."""
        rows = database.execute("SELECT DISTINCT role FROM roles")
        self._bit_of = role_bits(role for (role,) in rows)
        self.roles = list(self._bit_of)
        """Those that have a grant, or from which something stays withheld."""
        self._graph = graph = FieldGraph(StoredRecords(database), self._bit_of)
        rulings = Rulings(policy, self._bit_of, now_ns)
        self._secrets = Secrets(graph, self._bit_of, rulings)
        self._nodes: dict[Place, int] = {}
        self._steps: dict[tuple[bool, int], Step] = {}
        self.fields = self._find(rulings)
        """The findings by field: copies first, then by name."""
        alike = lookalikes(graph)
        self.unchecked = [whole_catalog("not_looking", str(gap)) for gap in gaps]
        """The places where the facts cannot tell."""
        if not self.roles and not gaps:
            doubt = whole_catalog("no_role_tags", "The catalog has no role tags.")
            if accepted := next(rulings.accepting(doubt.place), None):
                rulings.note(accepted[0], doubt.place, [], "unchecked")
            else:
                self.unchecked.append(doubt)
        self.unchecked += Doubts(graph, self._secrets, rulings).places(alike, self._names)
        self.unjoined = [pair for _, _, pair in alike]
        """Other producers' datasets that look like the node's."""
        self.accepted = rulings.accepted
        """What the policy accepts. None of it is in `fields` or `unchecked`."""
        self.notices = rulings.notices()
        """The policy's entries that have expired or match nothing."""

    @property
    def count(self) -> int:
        """The number of findings: one for each role and field."""
        return sum(len(field.roles) for field in self.fields)

    def exposures(self, fields: Iterable[ExposedField] | None = None) -> list[Exposure]:
        """The findings on these of `fields`, or on all, each with the path that tells the most."""
        asked: dict[str, list[Place]] = {}
        for field in self.fields if fields is None else fields:
            for role in field.roles:
                asked.setdefault(role, []).append(field.exposed)
        found = [self._exposure(role, place) for role in asked for place in asked[role]]
        found.sort(key=lambda e: (KINDS.index(e.kind), e.role, e.exposed.name, e.exposed.field))
        return found

    def _key(self, field: ExposedField) -> Key:
        return self._graph.table_of[self._nodes[field.exposed]].key

    def _names(self, bits: int) -> list[str]:
        names = []
        while bits:
            number = bits.bit_length() - 1
            names.append(self.roles[number])
            bits ^= 1 << number
        return names[::-1]

    def _find(self, rulings: Rulings) -> list[ExposedField]:
        graph, secrets = self._graph, self._secrets
        by_kind: list[list[ExposedField]] = [[] for _ in KINDS]
        for node, visible in secrets.visible.items():
            roles = secrets.reaching(node) & visible
            if roles and len(graph.parts_of[node]) > 1:
                roles &= ~self._told_by_struct(node)
            if roles:
                place = graph.place(node)
                kind = self._kind(node, roles)
                if left := rulings.accept(place, roles, KINDS[kind]):
                    kind = kind if left == roles else self._kind(node, left)
                    by_kind[kind].append(ExposedField(place, KINDS[kind], self._names(left)))
                    self._nodes[place] = node
        return [
            field
            for fields in by_kind
            for field in sorted(fields, key=lambda f: (f.exposed.name, f.exposed.field))
        ]

    def _kind(self, node: int, roles: int) -> int:
        reaching = self._secrets.reaching
        return 0 if reaching(node, 0) & roles else 1 if reaching(node, 1) & roles else 2

    def _told_by_struct(self, member: int) -> int:
        """The roles for which the struct around a member is a finding of no weaker kind."""
        graph, secrets = self._graph, self._secrets
        whole = graph.table_of[member].nodes.get(graph.parts_of[member][:-1])
        if whole is None:
            return 0
        told = secrets.visible.get(whole, 0)
        for kind in range(len(KINDS)):
            told &= secrets.reaching(whole, kind) | ~secrets.reaching(member, kind)
        return told

    @functools.cached_property
    def _doubtful_labels(self) -> frozenset[int]:
        return frozenset(
            number
            for number, (lineage, link) in enumerate(self._graph.labels)
            if lineage.approximate or lineage.truncated or not link.source_field
        )

    def _exposure(self, role: str, exposed: Place) -> Exposure:
        graph, node, bit = self._graph, self._nodes[exposed], self._bit_of[role]
        kind = self._kind(node, bit)
        up, down = self._secrets.trails(node, bit.bit_length() - 1, kind, self._doubtful_labels)
        protection, withheld_since = self._secrets.protection(up, role)
        back, onward = _steps_of(graph.up, up), _steps_of(graph.down, down)
        labels = [graph.labels[graph.up.labels[edge]] for edge in back]
        labels += [graph.labels[graph.down.labels[edge]] for edge in onward]
        table = graph.table_of[node]
        since_ns = max(
            withheld_since,
            tagged_since(table.grants[role], graph.parts_of[node]),
            *(lineage.since_ns for lineage, _ in labels),
        )
        shared_source = tuple(self._step(edge, True) for edge in back[-_LONGEST_PATH:])
        path = tuple(self._step(edge, False) for edge in onward[-_LONGEST_PATH:])
        return Exposure(
            role,
            graph.place(up.seed),
            protection,
            exposed,
            KINDS[kind],
            any(lineage.approximate or not link.source_field for lineage, link in labels),
            any(lineage.truncated for lineage, _ in labels),
            shared_source,
            path,
            len(labels) - len(shared_source) - len(path),
            iso(since_ns) if since_ns else None,
            _ON_VIEWS if table.is_view else "",
        )

    def _step(self, edge: int, is_upward: bool) -> Step:
        if step := self._steps.get((is_upward, edge)):
            return step
        if len(self._steps) > _MOST_STEPS_KEPT:
            self._steps = {}
        graph = self._graph
        edges = graph.up if is_upward else graph.down
        near, far = graph.place(edges.starts[edge]), graph.place(edges.ends[edge] >> 3)
        ends = (far, near) if is_upward else (near, far)
        step = self._steps[is_upward, edge] = step_of(*graph.labels[edges.labels[edge]], *ends)
        return step


def _steps_of(edges: Edges, trail: Trail) -> list[int]:
    """The edges of a trail that a definition or a job made, first to last."""
    return [edge for edge in trail.edges() if edges.labels[edge] > SAME][::-1]
