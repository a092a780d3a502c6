"""Finds the places that withheld data may reach, where the facts cannot tell who sees it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..._model.columns import parts_of
from ..._model.unjoined import unjoined
from ..results import Gap, Place, Reason, Unchecked, Unjoined
from . import advice
from .building import GraphBuilder
from .datasets import Datasets
from .flow import Flow
from .graph import Down, Label, Maker, Table
from .rulings import Rulings
from .secrets import Secrets

_MOST_NAMES = 3


class _Found(NamedTuple):
    """An unchecked place, before the policy's `accept` entries are applied."""

    table: Table
    place: Place
    roles: int
    reason: Reason
    detail: str
    maker: Maker = Maker()


class _Cause(NamedTuple):
    """The doubtful edge by which a doubt entered the graph."""

    label: Label
    table: Table
    place: Place
    """The field that it concerns, or the dataset if it concerns every field."""


class Doubts:
    """Follows each doubt to where a role could see its result, and lists those places."""

    def __init__(
        self, builder: GraphBuilder, datasets: Datasets, secrets: Secrets, rulings: Rulings
    ) -> None:
        self._builder, self._graph, self._datasets = builder, builder.graph, datasets
        self._secrets, self._rulings = secrets, rulings
        self._jobs_with_unknown_target: dict[str, None] = {}
        self._alike = list(self._lookalikes())
        self.unjoined = [pair for _, _, pair in self._alike]
        """Other producers' datasets that look like the node's."""

    def places(self, gaps: Sequence[Gap]) -> list[Unchecked]:
        """List each unchecked place once with all its roles, less what the policy accepts.

        `gaps` are the periods whose facts were lost. Call it only once: it adds to the rulings'
        `accepted`.
        """
        found: dict[Place, _Found] = {}
        for each in (*self._with_unknown_readers(), *self._reached_by_doubts(), *self._unjoined()):
            first = found.setdefault(each.place, each)
            found[each.place] = first._replace(roles=first.roles | each.roles)
        places = list(self._of_the_catalog(gaps))
        for table, place, roles, reason, detail, maker in sorted(found.values(), key=_by_name):
            if names := self._datasets.bit_of.names(
                self._rulings.accept(place, roles, "unchecked")
            ):
                entry = advice.accept_entry(str(place), names, self._datasets.qualifier(place))
                owners = tuple(dict.fromkeys((*maker.owners, *table.info.owners)))
                remedy, job = advice.REMEDIES[reason], maker.job or None
                places.append(
                    Unchecked(place, names, reason, detail, remedy, job, maker.file, owners, entry)
                )
        return places

    def _of_the_catalog(self, gaps: Sequence[Gap]) -> Iterator[Unchecked]:
        """Yield the unchecked entries about the whole catalog that the policy does not accept."""
        doubts: list[tuple[Reason, str, str]] = []
        if gaps:
            more = f" There are {len(gaps) - 1} earlier gaps." if len(gaps) > 1 else ""
            last = max(gaps, key=lambda gap: gap.until or "")
            # With the count in its name, accepting this accepts no gap that is found later.
            doubts.append(("not_looking", f"{len(gaps)}.{last.until or ''}", f"{last}{more}"))
        elif not (self._datasets.roles or self._rulings.protects_anything):
            doubts.append(("no_role_tags", "", "The catalog has no role tags."))
        for mark in self._datasets.marks:
            name = mark.job.name if mark.job else ""
            doubts.append(("filtered", name, f"The processor {name} has removed lineage."))
        if self._datasets.roles and (read := list(self._builder.read_without_policy)):
            names = ", ".join(sorted(info.place.name for info in read)[:_MOST_NAMES])
            names += f" and {len(read) - _MOST_NAMES} more" if len(read) > _MOST_NAMES else ""
            cause = "Role tags miss a grant's masks on a view or under a schema alias"
            doubts.append(("policy_not_read", "", f"{cause}, and data was written from {names}."))
        for job in self._jobs_with_unknown_target:
            cause = "The node could not tell what it wrote, and its roles can read withheld data"
            doubts.append(("unanalysed_write", job, f"Job {job} ran a statement. {cause}."))
        remedies = advice.REMEDIES | {"unanalysed_write": advice.REMEDY_FOR_UNKNOWN_TARGET}
        for reason, which, detail in doubts:
            name = f"{reason}.{which}" if which else reason
            if not self._rulings.accept_for_the_catalog(name):
                entry = advice.accept_entry(name)
                yield Unchecked(
                    Place("", "", ""), [], reason, detail, remedies[reason], accept=entry
                )

    def _unknown_roles(self, node: int) -> int:
        """Return the roles of which we do not know whether they see this field."""
        info = self._graph.table_of[node].info
        if info.view_owner == "client":
            return 0
        if info.has_unknown_grants:
            return self._datasets.roles
        return info.visibility.unknown(self._graph.parts_of[node]) if info.visibility else 0

    def _with_unknown_readers(self) -> Iterator[_Found]:
        """Yield the fields that do hold withheld data, where we cannot tell who sees them."""
        graph, secrets, outside = self._graph, self._secrets, self._rulings.outside
        for table in (table for table in graph.tables if table.is_live):
            info = table.info
            reason: Reason
            if info.has_unknown_grants:
                reason = "unknown_grants"
                why = "It holds withheld data, and its grants are unknown."
            elif info.visibility and info.visibility.has_unknowns:
                reason = "unknown_field_tags"
                why = "It holds withheld data, and the tags of this field are unknown."
            elif outside and info.is_physical:
                reason = "outside_the_node"
                why = "Another producer wrote a protected field here, where no grant applies."
            else:
                continue
            for node in graph.columns.intersection(table.fields):
                watching = self._unknown_roles(node) | secrets.visible.get(node, 0) & outside
                roles = secrets.reaching(node) & watching
                if roles and (whole := table.nodes.get(graph.parts_of[node][:-1])) is not None:
                    roles &= ~secrets.reaching(whole)
                if roles:
                    maker = secrets.last_write(node, roles.bit_length() - 1)
                    yield _Found(table, graph.place(node), roles, reason, why, maker)

    def _reached_by_doubts(self) -> Iterator[_Found]:
        """Yield the targets of writes that we cannot follow, and what was made from them."""
        graph, secrets = self._graph, self._secrets
        seeds: dict[int, int] = {}
        causes: dict[int, _Cause] = {}
        for (node, place), (roles, label) in self._entering().items():
            cause = _Cause(label, graph.table_of[node], place)
            if cause.table.info is self._datasets.catalog:
                continue
            # What the policy accepts of a write, it accepts of all that is made from it.
            if roles := self._rulings.accept(place, roles, "unchecked"):
                seeds[node], causes[node] = roles, cause
                if node != cause.table.unlisted and (roles := roles & self._concerned_by(cause)):
                    yield _described(cause.table, roles, cause)
        maybe = Flow(graph.down, seeds, secrets.order)
        self._note_unknown_targets(maybe.held)
        for node in sorted(graph.columns) if seeds else ():
            if roles := maybe.held[node]:
                found = secrets.visible.get(node, 0) & secrets.reaching(node, Down.COPY)
                roles &= (secrets.visible.get(node, 0) | self._unknown_roles(node)) & ~found
            if roles:
                cause = causes[maybe.trail(node, roles.bit_length() - 1).seed]
                yield _described(graph.table_of[node], roles, cause, graph.place(node))
        for table in graph.tables if seeds else ():
            unnamed = table.unnamed
            if unnamed is not None and (roles := maybe.held[unnamed] & self._reading_whole(table)):
                yield _described(
                    table, roles, causes[maybe.trail(unnamed, roles.bit_length() - 1).seed]
                )

    def _entering(self) -> dict[tuple[int, Place], tuple[int, Label]]:
        """Return the roles and first label for each node that doubtful edges bring secrets to."""
        graph = self._graph
        entering: dict[tuple[int, Place], tuple[int, Label]] = {}
        for start, end, label in self._doubtful_edges():
            roles, fields = self._carried(start, label), graph.fanning_out.get(end)
            for node in ([end] if fields is None else fields) if roles else ():
                earlier, first = entering.get(which := (node, graph.place(node)), (0, label))
                entering[which] = earlier | roles, first
        return entering

    def _note_unknown_targets(self, maybe_held: Sequence[int]) -> None:
        """Note each job whose target is unknown, if it read what holds or may hold a secret."""
        for start, end, label in self._doubtful_edges():
            is_unknown = self._graph.table_of[end].info is self._datasets.catalog
            if is_unknown and (maybe_held[start] or self._carried(start, label)):
                self._jobs_with_unknown_target[label.maker.job or ""] = None

    def _doubtful_edges(self) -> Iterator[tuple[int, int, Label]]:
        """Yield the start, the end and the label of each doubtful edge, in the order added."""
        graph, down = self._graph, self._graph.down
        for edge in sorted(edge for start in graph.doubtful for edge in down.out.get(start, ())):
            if (label := graph.labels[down.labels[edge]]).doubt:
                yield down.starts[edge], down.end_of(edge), label

    def _carried(self, start: int, label: Label) -> int:
        """Return the roles whose secrets are proved to reach the start of a doubtful edge."""
        if start == self._builder.anything:
            return self._secrets.with_a_secret
        if label.maker.job is None:
            return self._secrets.reaching(start)
        return self._secrets.reaching_if_written(start)

    def _concerned_by(self, cause: _Cause) -> int:
        """Return the roles for which a doubt is listed at its target, whatever they see of it."""
        table, info = cause.table, cause.table.info
        assert cause.label.doubt
        if not table.is_live or info.view_owner == "client":
            return 0
        needs_a_reader = cause.label.doubt.needs_a_reader or cause.label.maker.job is None
        roles = self._datasets.roles if info.is_physical and not needs_a_reader else 0
        return roles if cause.place.field else roles | self._reading_whole(table)

    def _reading_whole(self, table: Table) -> int:
        """Return the roles that may see the columns of a table that nobody has named."""
        info = table.info
        if not table.is_live or info.view_owner == "client" or (info.is_defined and info.paths):
            return 0
        readers = info.visibility.selecting if info.visibility and not info.paths else 0
        unknown = self._datasets.roles if info.has_unknown_grants else 0
        return readers | unknown | self._secrets.watchers_of(table)

    def _lookalikes(self) -> Iterator[tuple[Table, Table, Unjoined]]:
        """Yield other producers' datasets that look like the node's, each with the node's."""
        live = {(t.place.namespace, t.place.name): t for t in self._graph.tables if t.is_live}
        foreign = [name for name, table in live.items() if table.info.is_foreign]
        ours = (n for n, t in live.items() if not (t.info.is_foreign or t.info.is_physical))
        for found in unjoined(foreign, ours) if foreign else ():
            for theirs, own in ((live[a], live[b]) for a, b in found.pairs):
                yield theirs, own, Unjoined(theirs.place, own.place, found.rule)

    def _unjoined(self) -> Iterator[_Found]:
        """Yield the look-alikes of the node's datasets where either holds withheld data."""
        for theirs, own, _ in self._alike:
            roles = 0
            for node in (*theirs.fields, *own.fields):
                roles |= self._secrets.reaching_if_written(node) & self._datasets.roles
            if roles:
                detail = f"It looks like {own.place} in {own.place.namespace}, under another name."
                yield _Found(theirs, theirs.place, roles, "unjoined_name", detail)


def _described(table: Table, roles: int, cause: _Cause, field: Place | None = None) -> _Found:
    """Describe a doubt where it entered, or at a table or another `field` made from that."""
    maker, doubt = cause.label.maker, cause.label.doubt
    assert doubt
    entered = parts_of(cause.place.field)
    is_within = field is None or parts_of(field.field)[: len(entered)] == entered
    if cause.table is table and is_within:
        return _Found(table, cause.place, roles, doubt.reason, advice.cause_of(doubt, maker), maker)
    detail = f"It is made from {cause.place}. {advice.cause_of(doubt, maker, 'that')}"
    if doubt.needs_a_reader or not cause.table.is_live:  # that one is not listed with its remedy
        detail += f" {advice.REMEDIES[doubt.reason]}" if cause.table.is_live else ""
    place = field if field and cause.table is table else table.place
    return _Found(table, place, roles, "downstream_of_unchecked", detail, maker)


def _by_name(found: _Found) -> tuple[str, str, str]:
    return found.place.name, found.place.field, found.place.namespace
