"""The places that withheld data may reach, where the facts do not tell whether a role sees it."""

from collections.abc import Callable, Iterator

from ..._model.unjoined import unjoined
from ..results import Place, Reason, Unchecked, Unjoined
from .acceptance import Rulings
from .fields import Doubt, FieldGraph, Table
from .flow import Flow
from .secrets import Secrets

_REMEDIES: dict[Reason, str] = {
    "unknown_grants": "Have the node define it, so that it reports its grants, or drop it.",
    "unknown_field_tags": "Resend the node's definitions while their sources are attached.",
    "unknown_sources": "Resend the node's definitions while their sources are attached.",
    "no_column_lineage": "Have the job report column lineage, and rebuild the table.",
    "inexact_lineage": "Rebuild the table with a statement that the node can follow in full.",
    "ingest_after_read": "Send the job's own OpenLineage events, with column lineage, here too.",
    "downstream_of_unchecked": "Settle that dataset, or mask the fields here.",
    "unjoined_name": "If they are the same, join them with a rule of the `rename` processor.",
    "no_role_tags": "Check that the node reports grants, and that no `identity` processor with"
    " `role_tags: false` stands before the catalog.",
    "not_looking": "Load an archive of that time's facts into the catalog, if there is one.",
}

_Place = tuple[Place, int, Reason, str]
"""With its roles, and a sentence on why it is unchecked."""


def whole_catalog(reason: Reason, detail: str) -> Unchecked:
    return Unchecked(Place("", "", ""), [], reason, detail, _REMEDIES[reason])


def lookalikes(graph: FieldGraph) -> list[tuple[Table, Table, Unjoined]]:
    """Other producers' datasets that look like the node's, each with the node's."""
    live = {(t.place.namespace, t.place.name): t for t in graph.tables.values() if t.is_live}
    foreign = [name for name, table in live.items() if table.is_foreign]
    ours = (name for name, table in live.items() if table.is_nodes)
    return [
        (live[theirs], live[own], Unjoined(live[theirs].place, live[own].place, found.rule))
        for found in (unjoined(foreign, ours) if foreign else ())
        for theirs, own in found.pairs
    ]


class Doubts:
    """Finds the unchecked places."""

    def __init__(self, graph: FieldGraph, secrets: Secrets, rulings: Rulings) -> None:
        self._graph, self._secrets, self._rulings = graph, secrets, rulings

    def places(
        self, alike: list[tuple[Table, Table, Unjoined]], names: Callable[[int], list[str]]
    ) -> list[Unchecked]:
        """Each once, with all its roles, and less what the policy accepts."""
        found: dict[Place, _Place] = {}
        for each in (*self._unknown(), *self._doubtful(), *self._unjoined(alike)):
            place, roles, reason, detail = found.get(each[0], each)
            found[place] = place, roles | each[1], reason, detail
        return [
            Unchecked(place, names(left), reason, detail, _REMEDIES[reason])
            for place, roles, reason, detail in sorted(found.values(), key=_by_name)
            if (left := self._rulings.accept(place, roles, "unchecked"))
        ]

    def _unknown_roles(self, node: int) -> int:
        table = self._graph.table_of[node]
        if table.unknown_grants:
            return self._secrets.everyone
        return table.sights.unknown(self._graph.parts_of[node]) if table.sights else 0

    def _unknown(self) -> Iterator[_Place]:
        """Fields that hold withheld data, in a dataset whose grants or field tags are unknown."""
        graph, secrets = self._graph, self._secrets
        for table in graph.tables.values():
            if not (table.unknown_grants or (table.sights and table.sights.has_unknowns)):
                continue
            reason: Reason = "unknown_grants" if table.unknown_grants else "unknown_field_tags"
            what = "its grants" if table.unknown_grants else "the tags of this field"
            for node in graph.columns.intersection(table.fields):
                roles = secrets.reaching(node) & self._unknown_roles(node)
                if roles and (whole := table.nodes.get(graph.parts_of[node][:-1])) is not None:
                    roles &= ~secrets.reaching(whole)
                if roles:
                    detail = f"It holds withheld data, and {what} are unknown."
                    yield graph.place(node), roles, reason, detail

    def _doubtful(self) -> Iterator[_Place]:
        """The targets of writes that we cannot follow, and where roles read what came of them."""
        graph, secrets = self._graph, self._secrets
        if not graph.doubts:
            return
        seeds: dict[int, int] = {}
        causes: dict[int, Doubt] = {}
        accepted: dict[int, int] = {}
        for doubt in graph.doubts:
            node, roles = doubt.target.every_field, self._roles_in_doubt(doubt)
            assert node is not None
            if doubt.target.is_live and node not in accepted:
                accepted[node] = 0
                for _, theirs in self._rulings.accepting(doubt.target.place):
                    accepted[node] |= theirs
            if roles:
                seeds[node] = seeds.get(node, 0) | roles
                causes.setdefault(node, doubt)
                if doubt.target.is_live and doubt.job is not None:
                    yield doubt.target.place, roles, doubt.reason, _detail(doubt)
        # What the policy accepts of a write, it accepts of all that is made from it.
        maybe = Flow(graph.down, seeds, secrets.order, stopped=accepted)
        for node, roles in seeds.items():  # no field below tells of these
            table, cause = graph.table_of[node], causes[node]
            roles &= self._readers(table) & (accepted.get(node, 0) if table.fields else -1)
            if roles:
                yield table.place, roles, cause.reason, _detail(cause)
        for node in sorted(graph.columns):
            if roles := maybe.held[node]:
                roles &= secrets.visible.get(node, 0) | self._unknown_roles(node)
            if roles:
                table = graph.table_of[node]
                cause = causes[maybe.trail(node, roles.bit_length() - 1).seed]
                if cause.target is table:
                    yield table.place, roles, cause.reason, _detail(cause)
                else:
                    detail = f"It is made from {cause.target.place}. {_detail(cause, 'that')}"
                    yield table.place, roles, "downstream_of_unchecked", detail

    def _readers(self, table: Table) -> int:
        if table.unknown_grants:
            return self._secrets.everyone
        return table.sights.selecting if table.sights else 0

    def _roles_in_doubt(self, doubt: Doubt) -> int:
        # Of an ended life, a reader keeps only the columns that it has edges from.
        if doubt.source is None or (doubt.source.place.life and doubt.reason == "inexact_lineage"):
            return self._secrets.with_a_secret
        node = self._graph.any_field(doubt.source)
        if doubt.job is None:
            return self._secrets.reaching(node)
        return self._secrets.reaching_if_written(node)

    def _unjoined(self, alike: list[tuple[Table, Table, Unjoined]]) -> Iterator[_Place]:
        for theirs, own, _ in alike:
            roles = 0
            for node in (*theirs.fields, *own.fields):
                roles |= self._secrets.reaching_if_written(node)
            if roles:
                detail = f"It looks like {own.place} in {own.place.namespace}, under another name."
                yield theirs.place, roles, "unjoined_name", detail


def _detail(doubt: Doubt, it: str = "it") -> str:
    if doubt.source is None:
        if doubt.reason == "unknown_sources":
            return f"No definition has said what {it} is made from."
        return f"More statements have written {it} than are kept."
    holds = "may have held" if doubt.source.place.life else "holds"
    source = f"{doubt.source.place}, which {holds} withheld data"
    if doubt.reason == "ingest_after_read":
        return f"Job {doubt.job} loaded {it} under the same parent run as a read of {source}."
    maker = (
        f"The definition of {it} reads" if doubt.job is None else f"Job {doubt.job} wrote {it} from"
    )
    if doubt.reason == "no_column_lineage":
        return f"{maker} {source}, and has no column lineage."
    return f"{maker} {source}, and its column lineage is approximate or truncated."


def _by_name(found: _Place) -> tuple[str, str, str]:
    return found[0].name, found[0].field, found[0].namespace
