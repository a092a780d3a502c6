"""Edges. OpenMetadata keeps one for each pair of tables and replaces it whole, so each is merged.

A column link's `function` says whether a definition or a write drew it. That is how a
redefinition takes back its own links and no others, with nothing remembered here.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import attrs

from acl_lineage_pipeline.cache import Cache
from acl_lineage_pipeline.facts import Edge
from acl_lineage_pipeline.http import segment

from ._api import TTL, Api, not_stored
from ._columns import Json

_BY_DEFINITION, _BY_WRITE = "ViewLineage", "OpenLineage"
_DEFINED, _WRITTEN = " (definition)", " (write)"


class Link(NamedTuple):
    to_column: str
    function: str
    from_column: str


@attrs.frozen
class TableEdge:
    details: Json
    """All of `lineageDetails` but the links."""
    links: frozenset[Link] = frozenset()


Upstream = dict[str, TableEdge]
"""A table's incoming edges, by the id of their source."""
Links = Mapping[str, frozenset[Link]]


def function_of(edge: Edge, *, written: bool) -> str:
    masking = ", masking" if edge.masking else ""
    return f"{edge.subtype or edge.type}{masking}{_WRITTEN if written else _DEFINED}"


def with_definition(stored: Upstream, defined: Links, *, own_table: bool) -> Upstream:
    edges: Upstream = {}
    for source in {**stored, **defined}:
        edge = stored.get(source) or TableEdge({"source": _BY_DEFINITION})
        others = frozenset(link for link in edge.links if not link.function.endswith(_DEFINED))
        ours = edge.details.get("source") == _BY_DEFINITION and (own_table or others != edge.links)
        if source in defined or others or not ours:
            edges[source] = TableEdge(edge.details, others | defined.get(source, frozenset()))
    return edges


def with_write(stored: Upstream, written: Links, details: Json) -> Upstream:
    """Only a write that adds something changes an edge, so statements do not take turns on it."""
    edges = dict(stored)
    for source, links in written.items():
        edge = stored.get(source) or TableEdge({"source": _BY_DEFINITION})
        if _is_someone_elses(edge):
            edges[source] = TableEdge(edge.details, edge.links | links)
        elif edge.details["source"] == _BY_DEFINITION or not links <= edge.links:
            kept = dict(edge.details)
            if kept["source"] == _BY_WRITE:
                kept.pop("sqlQuery", None)  # it would be shown as this job's
            edges[source] = TableEdge(kept | details | {"source": _BY_WRITE}, edge.links | links)
    return edges


def _is_someone_elses(edge: TableEdge) -> bool:
    return edge.details.get("source") not in (_BY_DEFINITION, _BY_WRITE) or not all(
        map(_is_ours, edge.links)
    )


def _is_ours(link: Link) -> bool:
    return link.function.endswith((_DEFINED, _WRITTEN))


def without_ours(stored: Upstream) -> Upstream:
    """What people and connectors drew."""
    return {
        source: TableEdge(edge.details, frozenset(x for x in edge.links if not _is_ours(x)))
        for source, edge in stored.items()
        if _is_someone_elses(edge)
    }


def links_of_writes(stored: Upstream) -> Links:
    """What writes drew, by source. A join or filter key leaves an edge with no links."""
    return {
        source: links
        for source, edge in stored.items()
        if (links := frozenset(x for x in edge.links if x.function.endswith(_WRITTEN)))
        or edge.details.get("source") == _BY_WRITE
    }


def with_links(stored: Upstream, links: Links) -> Upstream:
    return {
        source: TableEdge(edge.details, edge.links | links.get(source, frozenset()))
        for source, edge in stored.items()
    }


class Edges:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._upstream: Cache[str, Upstream] = Cache(ttl=TTL)

    def forget(self) -> None:
        self._upstream.clear()

    async def change(
        self, target: str, change: Callable[[Upstream], Upstream], *, trust_cache: bool = False
    ) -> None:
        async with self._api.lock("lineage", target):
            cached = self._upstream.get(target) if trust_cache else None
            if cached is not None and change(cached) == cached:
                return
            stored = await self._read_upstream(target)
            wanted = change(stored)
            if wanted == stored:
                return
            self._upstream.discard(target)
            for source, edge in wanted.items():
                if edge != stored.get(source):
                    await self._put(source, target, edge)
            for source in stored.keys() - wanted.keys():
                path = f"lineage/table/{segment(source)}/table/{segment(target)}"
                await self._api.call("DELETE", path, accept=(404,))
            # The server drops a link to a column that it does not know, and answers 200.
            if _links(await self._read_upstream(target)) != _links(wanted):
                raise not_stored("all of the lineage")

    async def links_at(self, table: str, columns: set[str]) -> dict[str, Links]:
        """The links that start or end at these columns of a table, by the id of their target."""
        found: dict[str, Links] = {}
        for target, upstream in (await self._read(table, downstream_depth=1)).items():
            links = {
                source: frozenset(x for x in edge.links if {x.to_column, x.from_column} & columns)
                for source, edge in upstream.items()
            }
            if any(links.values()):
                found[target] = links
        return found

    async def _read_upstream(self, target: str) -> Upstream:
        upstream = (await self._read(target, downstream_depth=0)).get(target, {})
        weight = 1 + sum(1 + len(edge.links) for edge in upstream.values())
        self._upstream.put(target, upstream, weight)
        return upstream

    async def _read(self, table: str, *, downstream_depth: int) -> dict[str, Upstream]:
        params = {"upstreamDepth": "1", "downstreamDepth": str(downstream_depth)}
        graph = await self._api.call("GET", f"lineage/table/{segment(table)}", params=params)
        # An edge that has a deleted end can be neither written nor deleted.
        nodes = graph.get("nodes") or ()
        live = {table, *(n["id"] for n in nodes if n["type"] == "table" and not n.get("deleted"))}
        edges: dict[str, Upstream] = {}
        for edge in [*(graph.get("upstreamEdges") or ()), *(graph.get("downstreamEdges") or ())]:
            source, target = edge["fromEntity"], edge["toEntity"]
            if source in live and target in live:
                details = dict(edge.get("lineageDetails") or {})
                links = _flattened(details.pop("columnsLineage", None) or ())
                edges.setdefault(target, {})[source] = TableEdge(details, links)
        return edges

    async def _put(self, source: str, target: str, edge: TableEdge) -> None:
        body = {
            "fromEntity": {"id": source, "type": "table"},
            "toEntity": {"id": target, "type": "table"},
            "lineageDetails": edge.details | {"columnsLineage": _grouped(edge.links)},
        }
        await self._api.call("PUT", "lineage", {"edge": body})


def _links(upstream: Upstream) -> Links:
    return {source: edge.links for source, edge in upstream.items()}


def _flattened(entries: Iterable[Json]) -> frozenset[Link]:
    return frozenset(
        Link(entry["toColumn"], entry.get("function") or "", column)
        for entry in entries
        if entry.get("toColumn")
        for column in entry.get("fromColumns") or ()
    )


def _grouped(links: Iterable[Link]) -> list[Json]:
    groups: dict[tuple[str, str], list[str]] = {}
    for link in sorted(links):
        groups.setdefault((link.to_column, link.function), []).append(link.from_column)
    return [
        {"fromColumns": columns, "toColumn": to} | ({"function": function} if function else {})
        for (to, function), columns in groups.items()
    ]
