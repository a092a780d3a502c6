"""Edges. OpenMetadata keeps one for each pair of tables and replaces it whole, so each is merged.

A column link's `function` names its source column, and says whether a definition or a write drew
it. That is how we take back our own links and no others, with nothing remembered here.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import attrs

from acl_lineage_pipeline._model import ShownEdge

from ._api import Json

_BY_DEFINITION, _BY_WRITE = "ViewLineage", "OpenLineage"
# The first release wrote no column, and put all that shared a function in one entry.
_FUNCTION = re.compile(r"(.*?)(?: of (.*))? \((definition|write)\)", re.DOTALL)

Pair = tuple[str, str]
"""The fully qualified names of an edge's source and target."""
MayRemove = Callable[[str, str, bool | None], bool]
"""Asked with a link's two columns, or none for the edge, and whether a definition drew it."""


class Link(NamedTuple):
    """A column link. Each column is named within its table."""

    to_column: str
    from_column: str
    function: str
    drawn_by: str = ""
    """`definition` or `write`, or empty if it is not ours."""


class Statement(NamedTuple):
    """A write, as an edge shows it."""

    pipeline: Json
    """A reference to it, with no id if it is yet to be made."""
    sql: str


@attrs.frozen
class TableEdge:
    """An edge between two tables."""

    details: Json
    """All of `lineageDetails` but the links."""
    links: frozenset[Link] = frozenset()

    @property
    def is_someone_elses(self) -> bool:
        """A person or a connector drew it, or added to it. We change only our links in it."""
        return (
            self.details.get("source") not in (_BY_DEFINITION, _BY_WRITE)
            or bool(self.details.get("description"))
            or not all(link.drawn_by for link in self.links)
        )

    def lineage_details(self, pair: Pair) -> Json:
        entries = []
        for to, origin, function, drawn_by in sorted(self.links):
            text = f"{function} of {origin} ({drawn_by})" if drawn_by else function
            entry = {"fromColumns": [f"{pair[0]}.{origin}"], "toColumn": f"{pair[1]}.{to}"}
            entries.append(entry | ({"function": text} if text else {}))
        return self.details | {"columnsLineage": entries}


@attrs.define
class WantedEdge:
    """All that a table's definition and writes say of one source."""

    links: set[Link] = attrs.Factory(set)
    statements: list[Statement] = attrs.Factory(list)


def link_of(edge: ShownEdge, to_column: str, from_column: str, *, written: bool) -> Link:
    function = (edge.subtype or edge.type) + (", masking" if edge.masking else "")
    return Link(to_column, from_column, function, "write" if written else "definition")


def parsed(pair: Pair, lineage_details: Json) -> TableEdge:
    details = dict(lineage_details)
    return TableEdge(details, frozenset(_links(pair, details.pop("columnsLineage", None) or ())))


def _links(pair: Pair, entries: Iterable[Json]) -> Iterator[Link]:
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


def merged(
    stored: TableEdge | None, wanted: WantedEdge | None, may_remove: MayRemove, *, own_table: bool
) -> TableEdge | None:
    """The edge as it should be, or `None` if there should be none."""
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
    if edge.is_someone_elses:
        return TableEdge(edge.details, links)
    if wanted and wanted.statements:
        has_grown = not links <= edge.links
        return TableEdge(_of_a_write(edge.details, wanted.statements, has_grown=has_grown), links)
    is_written = edge.details["source"] == _BY_WRITE
    if not (wanted or links):
        # A connector's view has such edges too.
        is_ours = own_table or is_written or bool(edge.links)
        if is_ours and may_remove("", "", None if is_written else True):
            return None
    elif is_written and may_remove("", "", False):
        return TableEdge(_without_a_write(edge.details) | {"source": _BY_DEFINITION}, links)
    return TableEdge(edge.details, links)


def _of_a_write(details: Json, statements: Sequence[Statement], *, has_grown: bool) -> Json:
    """An edge shows one statement: the last that added to it, so that they do not take turns."""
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
    return _without_a_write(details) | members | ({"sqlQuery": last.sql} if last.sql else {})


def _without_a_write(details: Json) -> Json:
    return {key: value for key, value in details.items() if key not in ("pipeline", "sqlQuery")}
