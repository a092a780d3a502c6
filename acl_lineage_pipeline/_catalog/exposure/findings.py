"""`ExposureReport`: the findings of a catalog, each with the path that explains it."""

import functools
import itertools
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ..._model import Key
from ..._model.visibility import each_bit
from ..records import StoredRecords
from ..results import KINDS, Accepted, ExposedField, Exposure, Gap, Place, Step, Unchecked
from ..times import iso
from . import advice, earlier
from .building import GraphBuilder
from .datasets import Datasets
from .flow import Edges, Trail
from .graph import NO_STEP, Maker
from .policy import Policy
from .rulings import Rulings
from .secrets import Secrets
from .unchecked import Doubts

_NUMBERS = itertools.count(1)
_LONGEST_PATH = 64
_MOST_STEPS_KEPT = 200_000


class Selection(NamedTuple):
    """The part of a report that passes a filter."""

    fields: list[ExposedField]
    unchecked: list[Unchecked]
    accepted: list[Accepted]


class ExposureReport:
    """Holds every finding, unchecked place and accepted one. It outlives its catalog's closing."""

    def __init__(
        self, database: sqlite3.Connection, policy: Policy, now_ns: int, gaps: Sequence[Gap] = ()
    ) -> None:
        self.number = next(_NUMBERS)
        """Each report of this process has its own, and a later one a higher."""
        self.revision = int(database.execute("SELECT revision FROM marks").fetchone()[0])
        """That of the catalog which it was made from."""
        self._datasets = datasets = Datasets(StoredRecords(database))
        self.roles = datasets.bit_of.names(datasets.roles)
        """Those that have a grant, or from which something stays withheld."""
        rulings = Rulings(policy, datasets.bit_of, now_ns)
        builder = _built(datasets, policy, rulings)
        datasets.release()
        self._graph, self._secrets = builder.graph, Secrets(builder.graph, datasets, rulings)
        self._exposed: dict[Place, tuple[int, int]] = {}
        self._entries: dict[Place, str] = {}
        self._steps: dict[tuple[bool, int], Step] = {}
        self.fields = self._find(rulings)
        """The findings by field: copies first, then by name."""
        doubts = Doubts(builder, datasets, self._secrets, rulings)
        self.unchecked = doubts.places(gaps)
        """The places where the facts cannot tell."""
        self.unjoined = doubts.unjoined
        """Other producers' datasets that look like the node's."""
        self.accepted = rulings.accepted
        """What the policy accepts. None of it is in `fields` or `unchecked`."""
        self.notices = rulings.notices()
        """The policy's entries that have expired or match nothing."""
        self.copies_outside = self._count_copies_outside()
        """The number of fields outside the node that hold withheld data. They are not judged."""

    @property
    def count(self) -> int:
        """The number of findings: one for each role and field."""
        return sum(len(field.roles) for field in self.fields)

    def exposures(self, fields: Iterable[ExposedField] | None = None) -> list[Exposure]:
        """List the findings on these of `fields`, or on all, each with its most telling path."""
        asked: dict[str, list[Place]] = {}
        for field in self.fields if fields is None else fields:
            for role in field.roles:
                asked.setdefault(role, []).append(field.exposed)
        found = [self._exposure(role, place) for role in asked for place in asked[role]]
        found.sort(key=lambda e: (KINDS.index(e.kind), e.role, e.exposed.name, e.exposed.field))
        return found

    def select(
        self, *, role: str = "", kind: str = "", matches: Callable[[Place], bool] | None = None
    ) -> Selection:
        """Return what concerns a role, a kind of finding, and the places that `matches` accepts.

        A place passes if it matches, or any withheld field does whose data may reach it.
        What is about the whole catalog always passes. No path is built.
        """
        bit_of = self._datasets.bit_of
        chosen = bit_of.named(role) if role else -1
        from_match = matches and self._secrets.reaching_from(
            lambda n: matches(self._graph.place(n))
        )
        fields = []
        for field in self.fields:
            node, roles = self._exposed[field.exposed]
            roles &= chosen
            if matches and from_match and not matches(field.exposed):
                roles &= from_match(node)
            if kind:
                own = (n for n in each_bit(roles) if KINDS[self._kind(node, 1 << n)] == kind)
                roles = sum(1 << number for number in own)
            if roles:
                strongest = KINDS[self._kind(node, roles)]
                fields.append(ExposedField(field.exposed, strongest, bit_of.names(roles)))

        reached = set[tuple[str, str]]()
        if matches and (self.unchecked or self.accepted):
            reached = self._secrets.datasets_reached_from(lambda n: matches(self._graph.place(n)))

        def passes(each: Unchecked | Accepted) -> bool:
            if role and each.roles and role not in each.roles:
                return False
            place = each.place
            is_reached = (place.namespace, place.name) in reached
            return not (matches and place.name) or is_reached or matches(place)

        return Selection(
            fields, [*filter(passes, self.unchecked)], [*filter(passes, self.accepted)]
        )

    def _key(self, field: ExposedField) -> Key:
        return self._graph.table_of[self._exposed[field.exposed][0]].info.key

    def _find(self, rulings: Rulings) -> list[ExposedField]:
        """Return the exposed fields that the policy does not accept, and fill in `_exposed`."""
        graph, secrets, names = self._graph, self._secrets, self._datasets.bit_of.names
        by_kind: list[list[ExposedField]] = [[] for _ in KINDS]
        for node, visible in secrets.visible.items():
            roles = secrets.reaching(node) & visible & ~rulings.outside
            if roles and len(graph.parts_of[node]) > 1:
                roles &= ~self._reported_for_struct(node)
            if roles:
                place = graph.place(node)
                kind = self._kind(node, roles)
                if left := rulings.accept(place, roles, KINDS[kind]):
                    kind = kind if left == roles else self._kind(node, left)
                    by_kind[kind].append(ExposedField(place, KINDS[kind], names(left)))
                    self._exposed[place] = node, left
        return [
            field
            for fields in by_kind
            for field in sorted(fields, key=lambda f: (f.exposed.name, f.exposed.field))
        ]

    def _count_copies_outside(self) -> int:
        secrets, datasets = self._secrets, self._datasets
        outside = (t for t in self._graph.tables if t.is_live and t.info.is_physical)
        return sum(
            bool(secrets.reaching(node) & datasets.roles and not secrets.up.held[node])
            for table in outside
            if not datasets.is_storage(table.info)
            for node in self._graph.columns.intersection(table.fields)
        )

    def _kind(self, node: int, roles: int) -> int:
        """Return the index in `KINDS` of the strongest path by which these roles' data got here."""
        reaching = self._secrets.reaching
        return 0 if reaching(node, 0) & roles else 1 if reaching(node, 1) & roles else 2

    def _reported_for_struct(self, member: int) -> int:
        """Return the roles for which the struct around a member is a finding of no weaker kind."""
        graph, secrets = self._graph, self._secrets
        whole = graph.table_of[member].nodes.get(graph.parts_of[member][:-1])
        if whole is None:
            return 0
        reported = secrets.visible.get(whole, 0)
        for kind in range(len(KINDS)):
            reported &= secrets.reaching(whole, kind) | ~secrets.reaching(member, kind)
        return reported

    @functools.cached_property
    def _inexact_labels(self) -> frozenset[int]:
        """The labels that a path avoids if it can, since an exact path is more convincing."""
        return frozenset(
            number
            for number, label in enumerate(self._graph.labels)
            if label.is_approximate or label.maker.truncated
        )

    def _exposure(self, role: str, exposed: Place) -> Exposure:
        """Build one role's finding on a field, with the path by which the data got there."""
        graph, (node, roles) = self._graph, self._exposed[exposed]
        roles &= self._datasets.bit_of.named(role)
        kind = self._kind(node, roles)
        number = (roles & self._secrets.reaching(node, kind)).bit_length() - 1
        up, down = self._secrets.trails(node, number, kind, self._inexact_labels)
        protection, withheld_since = self._secrets.protection(up, 1 << number)
        back, onward = _steps_of(graph.up, up), _steps_of(graph.down, down)
        labels = [graph.labels[graph.up.labels[edge]] for edge in back]
        labels += [graph.labels[graph.down.labels[edge]] for edge in onward]
        makers, info = [label.maker for label in labels], graph.table_of[node].info
        shown_since = info.unchanged_since(graph.parts_of[node], 1 << number)
        since_ns = max(withheld_since, shown_since, *(maker.since_ns for maker in makers))
        shared_source = tuple(self._step(edge, True) for edge in back[-_LONGEST_PATH:])
        path = tuple(self._step(edge, False) for edge in onward[-_LONGEST_PATH:])
        writes = (maker for maker in reversed(makers[len(back) :]) if maker.job is not None)
        origin, write = graph.place(up.seed), next(writes, Maker())
        return Exposure(
            role,
            origin,
            protection,
            exposed,
            KINDS[kind],
            any(label.is_approximate for label in labels),
            any(maker.truncated for maker in makers),
            shared_source,
            path,
            len(labels) - len(shared_source) - len(path),
            iso(since_ns) if since_ns > 0 else None,
            self._note(up.seed, node) if protection != "protected" else "",
            write.job,
            write.file,
            tuple(dict.fromkeys((*write.owners, *info.owners))),
            advice.remedy_for_finding(role, origin, exposed, write.job),
            self._accept_entry(exposed),
        )

    def _accept_entry(self, exposed: Place) -> str:
        """Write the one entry that accepts all the findings on a field."""
        if exposed not in self._entries:
            roles = self._datasets.bit_of.names(self._exposed[exposed][1])
            qualifier = self._datasets.qualifier(exposed)
            self._entries[exposed] = advice.accept_entry(str(exposed), roles, qualifier)
        return self._entries[exposed]

    def _note(self, origin: int, exposed: int) -> str:
        """Return why a finding may be false where role tags alone cannot tell, or else nothing."""
        source, info = (self._graph.table_of[node].info for node in (origin, exposed))
        notes = []
        if info.is_view and not info.view_owner:
            notes.append(
                advice.NOTE_ON_A_VIEWS_OWNER if info.is_under_policy else advice.NOTE_ON_A_VIEW
            )
        if source.is_masked_whole(self._graph.parts_of[origin]):
            notes.append(advice.NOTE_ON_A_STRUCT)
        return " ".join(notes)

    def _step(self, edge: int, is_upward: bool) -> Step:
        if step := self._steps.get((is_upward, edge)):
            return step
        if len(self._steps) > _MOST_STEPS_KEPT:
            self._steps = {}
        edges = self._graph.up if is_upward else self._graph.down
        near, far = edges.starts[edge], edges.end_of(edge)
        ends = (far, near) if is_upward else (near, far)
        step = self._steps[is_upward, edge] = self._graph.step(edges.labels[edge], *ends)
        return step


def _built(datasets: Datasets, policy: Policy, rulings: Rulings) -> GraphBuilder:
    """Build the whole graph, with a node for each field that the policy may protect."""
    builder = GraphBuilder(datasets, {name.lower() for name in policy.masks})
    for info in datasets if policy.protect else ():
        if rulings.protecting(info):
            for path in filter(None, (*info.declared, *rulings.assumed_fields(info))):
                builder.graph.node(builder.table(info), path)
    earlier.add_lapsed_masks(builder, datasets)
    earlier.add_earlier_states(builder, datasets)
    builder.finish()
    return builder


def _steps_of(edges: Edges, trail: Trail) -> list[int]:
    """List the edges of a trail that a definition or a job made, first to last."""
    return [edge for edge in trail.edges() if edges.labels[edge] != NO_STEP][::-1]
