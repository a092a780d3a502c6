"""Merging our lineage into OpenMetadata's edges, which are one per pair of tables.

A write replaces the whole edge, with others' links. The `function` of our links names the source
column and says whether a definition or a write drew it, which is how we later recognise them.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import attrs

from acl_lineage_pipeline._model import ShownEdge

from ._api import Json
from ._backups import split_backup, with_backup

_BY_DEFINITION, _BY_WRITE = "ViewLineage", "OpenLineage"
# The first release wrote no column, and put all that shared a function in one entry.
_FUNCTION = re.compile(r"(.*?)(?: of (.*))? \((definition|write)\)", re.DOTALL)

Pair = tuple[str, str]
"""The fully qualified names of an edge's source and target."""
MayRemove = Callable[[str, str, bool | None], bool]
"""Says whether a link may be removed, given its source column, its target column and whether a
definition drew it. With empty columns it asks about the whole edge."""


class Link(NamedTuple):
    """A link between two columns, each named within its table."""

    to_column: str
    from_column: str
    function: str
    drawn_by: str = ""
    """`definition` or `write`, or empty if it is not ours."""


class Statement(NamedTuple):
    """The pipeline and the SQL that an edge shows for a write."""

    pipeline: Json
    """A reference to it, with no id if it is yet to be made."""
    sql: str


@attrs.frozen
class TableEdge:
    """An edge between two tables."""

    details: Json
    """All of `lineageDetails` but the links."""
    links: frozenset[Link] = frozenset()
    has_backup: bool = False
    """Its description ends in a backup of its links and SQL, as `_backups.py` explains."""

    @property
    def foreign_parts(self) -> set[object]:
        """The links and the description that others have added."""
        links = {link[:2] for link in self.links if not link.drawn_by}
        return {*links, *filter(None, [self.details.get("description")])}

    @property
    def is_foreign(self) -> bool:
        """Whether a person or a connector drew it or added to it, so that only our links change."""
        is_drawn_by_us = self.details.get("source") in (_BY_DEFINITION, _BY_WRITE)
        return not is_drawn_by_us or bool(self.foreign_parts)

    def lineage_details(self, pair: Pair) -> Json:
        """Build the `lineageDetails` with which to write the edge."""
        entries = []
        for to, origin, function, drawn_by in sorted(self.links):
            text = f"{function} of {origin} ({drawn_by})" if drawn_by else function
            entry = {"fromColumns": [f"{pair[0]}.{origin}"], "toColumn": f"{pair[1]}.{to}"}
            entries.append(entry | ({"function": text} if text else {}))
        return self.details | {"columnsLineage": entries}


@attrs.define
class WantedEdge:
    """The links and statements that a table's definition and writes have from one source."""

    links: set[Link] = attrs.Factory(set)
    statements: list[Statement] = attrs.Factory(list)


def link_of(edge: ShownEdge, to_column: str, from_column: str, *, written: bool) -> Link:
    """Build our link for a column edge. `written` means that a write drew it, not a definition."""
    function = (edge.subtype or edge.type) + (", masking" if edge.masking else "")
    return Link(to_column, from_column, function, "write" if written else "definition")


def parse_edge(pair: Pair, lineage_details: Json) -> TableEdge:
    """Parse an edge's `lineageDetails`, and put back the links and the SQL of any backup in it."""
    details, backup = split_backup(dict(lineage_details), tuple[list[Link], str])
    links, sql = backup or ([], "")
    links += _links(pair, details.pop("columnsLineage", None) or ())
    return TableEdge(details | ({"sqlQuery": sql} if sql else {}), frozenset(links), bool(backup))


def backed_up(edge: TableEdge, links: Iterable[Link]) -> TableEdge:
    """Return the edge with a backup of its SQL and of the `links` that it is to have later."""
    backup = sorted(links), edge.details.get("sqlQuery") or ""
    return TableEdge(with_backup(edge.details, backup), edge.links)


def _links(pair: Pair, entries: Iterable[Json]) -> Iterator[Link]:
    """Yield the links in an edge's `columnsLineage`, and tell ours by their `function`."""
    for entry in entries:
        to, text = (
            entry.get("toColumn", "").removeprefix(f"{pair[1]}."),
            entry.get("function") or "",
        )
        ours = _FUNCTION.fullmatch(text)
        for column in entry.get("fromColumns") or () if to else ():
            origin = column.removeprefix(f"{pair[0]}.")
            # The UI adds a person's link to the entry that is there, under our function.
            if ours and (ours[2] or origin).lower() == origin.lower():
                yield Link(to, origin, ours[1], ours[3])
            else:
                yield Link(to, origin, "" if ours else text)


def merge_edge(
    stored: TableEdge | None, wanted: WantedEdge | None, may_remove: MayRemove, *, own_table: bool
) -> TableEdge | None:
    """Return the stored edge with the wanted links added and our stale ones removed.

    The result is `None` if there should be no edge. `own_table` says whether the target is ours.
    """
    edge = stored or TableEdge({"source": _BY_DEFINITION})
    theirs = {link[:2] for link in edge.links if not link.drawn_by}
    links = frozenset(
        link for link in (wanted.links if wanted else ()) if link[:2] not in theirs
    ) | {
        link
        for link in edge.links
        if not link.drawn_by
        or not may_remove(link.from_column, link.to_column, link.drawn_by == "definition")
    }
    if edge.is_foreign:
        return TableEdge(edge.details, links)
    if wanted and wanted.statements:
        has_grown = not links <= edge.links
        return TableEdge(
            _with_statement(edge.details, wanted.statements, has_grown=has_grown), links
        )
    is_written = edge.details["source"] == _BY_WRITE
    if not (wanted or links):
        # A connector's view has such edges too.
        is_ours = own_table or is_written or bool(edge.links)
        if is_ours and may_remove("", "", None if is_written else True):
            return None
    elif is_written and may_remove("", "", False):
        return TableEdge(_without_statement(edge.details) | {"source": _BY_DEFINITION}, links)
    return TableEdge(edge.details, links)


def _with_statement(details: Json, statements: Sequence[Statement], *, has_grown: bool) -> Json:
    """Return an edge's details with the pipeline and SQL of one of the statements that write it.

    The statement changes only when the edge gains a link, so that several do not take turns.
    """
    pipeline = details.get("pipeline") or {}
    name = pipeline.get("fullyQualifiedName")
    if pipeline and not has_grown:
        statements = [each for each in statements if each.pipeline["fullyQualifiedName"] == name]
        if not statements or (
            statements[-1].pipeline.get("id") == pipeline["id"]
            and details.get("sqlQuery", "") in [each.sql for each in statements]
        ):
            return details
    last = statements[-1]
    members = {"source": _BY_WRITE, "pipeline": last.pipeline}
    return _without_statement(details) | members | ({"sqlQuery": last.sql} if last.sql else {})


def _without_statement(details: Json) -> Json:
    return {key: value for key, value in details.items() if key not in ("pipeline", "sqlQuery")}
