"""Drafting lineage: a definition as its dataset's upstreams, and a write as its task's inputs."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from acl_lineage_pipeline._model import ShownEdge, ShownLineage, Wanted
from acl_lineage_pipeline._sync.names import gone_sources, listed_dataset
from acl_lineage_pipeline.facts import DatasetId

from ._api import Json
from ._columns import ColumnFinder, field_paths
from ._draft import ACTOR, MARK, Draft
from ._urns import Names, field_of, field_urn

MAX_TASK_INPUTS = 1000
MAX_COLUMN_LINEAGE_BYTES = 1_000_000
"""A change event holds the old and the new aspect, and Kafka takes 5 MiB."""

_OUR_OPERATION = re.compile(r"(?:IN)?DIRECT:")
_BYTES_AROUND_AN_EDGE = 140
_TABLE_EDGES = {
    "upstreams": "dataset",
    "inputDatasetEdges": "destinationUrn",
    "outputDatasetEdges": "destinationUrn",
}
"""The lists of table edges in lineage aspects, and where an edge names its dataset."""

MayRemove = Callable[[str, str, str], bool]
"""Says whether an edge may be removed, given the source's URN, its column and the target's column.
Both columns are empty for a table edge."""


class ColumnEdge(NamedTuple):
    """One edge of fine-grained lineage, between the URNs of two fields."""

    operation: str
    downstream: str
    upstream: str


class Lineages:
    """Drafts the lineage aspects, and keeps the edges that people or connectors drew."""

    def __init__(self, draft: Draft, names: Names, datasets: Mapping[DatasetId, Wanted]) -> None:
        self._draft = draft
        self._names = names
        self._datasets = datasets
        self._fields: dict[DatasetId, dict[str, str]] = {}

    def show_definition(self, wanted: Wanted) -> None:
        """Make a dataset's `upstreamLineage` show its definition."""
        lineages = [wanted.definition] if wanted.definition else []
        kind = "TRANSFORMED" if wanted.physical and wanted.type == "TABLE" else "VIEW"
        stamp = {"auditStamp": {"time": 0, "actor": ACTOR}, "properties": {"written_by": MARK}}
        upstreams = {urn: {"dataset": urn, "type": kind} | stamp for urn in self._sources(lineages)}
        self._set_upstreams(
            self._urn(wanted.id),
            upstreams,
            self._column_edges(wanted, lineages),
            self._may_remove(wanted, defined=True),
        )

    def show_writes(self, task: str, wanted: Wanted, writes: Sequence[ShownLineage]) -> None:
        """Make a task show these writes of its target, which may be none."""
        edges, may_remove = self._column_edges(wanted, writes), self._may_remove(wanted)
        self._set_inputs(task, self._sources(writes), edges, may_remove)
        present, target = self._draft.get(task, "dataJobInputOutput"), self._urn(wanted.id)
        outputs = {edge["destinationUrn"]: edge for edge in present.get("outputDatasetEdges", ())}
        if writes:
            outputs.setdefault(target, {"destinationUrn": target})
        elif wanted.writes_complete and not present.get("inputDatasetEdges"):
            outputs.pop(target, None)
        if present or outputs:
            members = _NO_LINEAGE | present | {"outputDatasetEdges": list(outputs.values())}
            self._draft.set(task, "dataJobInputOutput", members)

    def unlink(self, reader: str, sources: Collection[str]) -> None:
        """Remove our edges from these datasets to another dataset, or to a task."""
        if reader.startswith("urn:li:dataJob:"):
            self._set_inputs(reader, [], [], lambda source, *_: source in sources)
        else:
            self._set_upstreams(reader, {}, [], lambda source, *_: source in sources)

    def linked_datasets(self, urn: str) -> set[str]:
        """Return the datasets at the ends of our edges in a dataset's or a task's lineage."""
        aspect = self._draft.get(urn, _lineage_aspect(urn))
        edges = column_edges(aspect.get("fineGrainedLineages", ()))
        return {field_of(end)[0] for edge in edges for end in (edge.downstream, edge.upstream)} | {
            edge[key]
            for member, key in _TABLE_EDGES.items()
            for edge in aspect.get(member, ())
            if _is_our_table_edge(edge)
        }

    def rename(self, urn: str, renames: Mapping[str, str]) -> None:
        """Make our edges in a dataset's or a task's lineage name the new URN for each old one."""
        if self.linked_datasets(urn).isdisjoint(renames):
            return
        aspect = dict(self._draft.get(urn, _lineage_aspect(urn)))
        for member in _TABLE_EDGES.keys() & aspect.keys():
            key, edges = _TABLE_EDGES[member], []
            present = {edge[key] for edge in aspect[member]}
            for edge in aspect[member]:
                if edge[key] not in renames or not _is_our_table_edge(edge):
                    edges.append(edge)
                elif renames[edge[key]] not in present:
                    edges.append(edge | {key: renames[edge[key]]})
            aspect[member] = edges

        @functools.cache
        def listed(dataset: str) -> ColumnFinder:
            fields = self._draft.get(dataset, "schemaMetadata").get("fields", ())
            return ColumnFinder(field["fieldPath"] for field in fields)

        def moved(field: str) -> str:
            dataset, path = field_of(field)
            new = renames.get(dataset)
            return field_urn(new, listed(new).exact(path)) if new else field

        columns = [
            ColumnEdge(operation, moved(downstream), moved(upstream))
            for operation, downstream, upstream in column_edges(
                aspect.get("fineGrainedLineages", ())
            )
        ]
        aspect = self._with_column_edges(aspect, columns, lambda *_: True)
        self._draft.set(urn, _lineage_aspect(urn), aspect)

    def move_upstreams(self, former: str, urn: str) -> None:
        """Move our edges into a dataset from its former entity to its present one."""
        old = self._draft.get(former, "upstreamLineage")
        ours = {x["dataset"]: x for x in old.get("upstreams", ()) if _is_our_table_edge(x)}
        if ours:
            edges = column_edges(old.get("fineGrainedLineages", ()))
            self._set_upstreams(urn, ours, edges, lambda *_: False)
            self.rename(urn, {former: urn})
            self._set_upstreams(former, {}, [], lambda *_: True)

    def _set_upstreams(
        self, urn: str, wanted: dict[str, Json], edges: list[ColumnEdge], may_remove: MayRemove
    ) -> None:
        """Add the wanted upstreams and column edges to a dataset, and remove our stale ones."""
        present = self._draft.get(urn, "upstreamLineage")
        upstreams = {
            source: upstream
            for upstream in present.get("upstreams", ())
            if (source := upstream["dataset"]) in wanted
            or upstream.get("properties", {}).get("written_by") != MARK
            or not may_remove(source, "", "")
        }
        upstreams |= {source: each for source, each in wanted.items() if source not in upstreams}
        if present or upstreams:
            members = self._with_column_edges(present, edges, may_remove)
            self._draft.set(urn, "upstreamLineage", members | {"upstreams": [*upstreams.values()]})

    def _set_inputs(
        self, task: str, wanted: Sequence[str], edges: list[ColumnEdge], may_remove: MayRemove
    ) -> None:
        """Add the wanted inputs and column edges to a task, and remove our stale ones.

        Past `MAX_TASK_INPUTS`, our oldest inputs are removed too.
        """
        present = self._draft.get(task, "dataJobInputOutput")
        old = {edge["destinationUrn"]: edge for edge in present.get("inputDatasetEdges", ())}
        # An edge that a person drew has a stamp and properties; ours has neither.
        others = old.keys() - wanted
        kept = [u for u in old if u in others and (len(old[u]) > 1 or not may_remove(u, "", ""))]
        ranked = [*kept, *wanted]
        evicted = {urn for urn in ranked[:-MAX_TASK_INPUTS] if len(old.get(urn, ())) <= 1}
        self._draft.not_carried += len(evicted.intersection(wanted))
        stay = set(ranked) - evicted
        inputs = [old.get(u, {"destinationUrn": u}) for u in dict.fromkeys([*old, *wanted])]
        if present or inputs:
            members = self._with_column_edges(
                _NO_LINEAGE | present,
                [edge for edge in edges if field_of(edge.upstream)[0] not in evicted],
                lambda source, *columns: source in evicted or may_remove(source, *columns),
            )
            members["inputDatasetEdges"] = [x for x in inputs if x["destinationUrn"] in stay]
            self._draft.set(task, "dataJobInputOutput", members)

    def _with_column_edges(
        self, aspect: Json, wanted: list[ColumnEdge], may_remove: MayRemove
    ) -> Json:
        """Return a lineage aspect with the wanted column edges and without our stale ones.

        Past `MAX_COLUMN_LINEAGE_BYTES`, the oldest edges are left out.
        """
        entries = aspect.get("fineGrainedLineages", [])
        present, new = column_edges(entries), dict.fromkeys(wanted)
        kept = [
            edge
            for edge in present
            if edge not in new
            and not may_remove(*field_of(edge.upstream), field_of(edge.downstream)[1])
        ]
        room, edges = MAX_COLUMN_LINEAGE_BYTES, []
        for edge in reversed([*kept, *new]):
            room -= len("".join(edge).encode()) + _BYTES_AROUND_AN_EDGE
            if room >= 0:
                edges.append(edge)
            elif edge in new:
                self._draft.not_carried += 1
        if set(edges) == set(present):
            return {"fineGrainedLineages": []} | aspect
        theirs = [entry for entry in entries if not _is_ours(entry)]
        return aspect | {"fineGrainedLineages": theirs + _entries(reversed(edges))}

    def _may_remove(self, wanted: Wanted, *, defined: bool = False) -> MayRemove:
        """Return `wanted.may_remove_edge` as a function of a source's URN and two columns."""
        ids = {self._urn(source): source for source in gone_sources(wanted)}
        return lambda urn, *columns: wanted.may_remove_edge(ids.get(urn), *columns, defined=defined)

    def _urn(self, dataset: DatasetId) -> str:
        return self._names.asset(listed_dataset(dataset)).urn

    def _sources(self, lineages: Iterable[ShownLineage]) -> list[str]:
        return [*dict.fromkeys(self._urn(source) for each in lineages for source in each.sources)]

    def _column_edges(self, wanted: Wanted, lineages: Iterable[ShownLineage]) -> list[ColumnEdge]:
        return [
            ColumnEdge(
                _operation(edge),
                self._field(wanted.id, edge.target_field),
                self._field(edge.source, edge.source_field),
            )
            for lineage in lineages
            for edge in lineage.edges
            if edge.target_field
        ]

    def _field(self, dataset: DatasetId, path: str) -> str:
        """Return a column's URN, spelled as DataHub lists it, which a connector may have set."""
        if dataset not in self._fields:
            fields = self._draft.get(self._urn(dataset), "schemaMetadata").get("fields", ())
            listed = ColumnFinder(field["fieldPath"] for field in fields)
            urn = self._urn(dataset)
            self._fields[dataset] = {
                path: field_urn(urn, listed.spell(field_path))
                for path, field_path in field_paths(self._datasets[dataset].paths).items()
            }
        return self._fields[dataset].get(path) or field_urn(self._urn(dataset), path)


_NO_LINEAGE: Json = {"inputDatasets": [], "outputDatasets": [], "inputDatasetEdges": []}


def column_edges(entries: Iterable[Json]) -> list[ColumnEdge]:
    """Return the column edges that we wrote among an aspect's `fineGrainedLineages`."""
    return [
        ColumnEdge(entry["transformOperation"], downstream, upstream)
        for entry in filter(_is_ours, entries)
        for downstream in entry.get("downstreams", ())
        for upstream in entry.get("upstreams", ())
    ]


def _lineage_aspect(urn: str) -> str:
    return "dataJobInputOutput" if urn.startswith("urn:li:dataJob:") else "upstreamLineage"


def _is_our_table_edge(edge: Json) -> bool:
    """Return whether we drew a table edge: ours is bare on a task, and marked on a dataset."""
    return len(edge) == 1 or edge.get("properties", {}).get("written_by") == MARK


def _is_ours(entry: Json) -> bool:
    """Return whether we wrote an entry of `fineGrainedLineages`, judging by its operation."""
    return bool(_OUR_OPERATION.match(entry.get("transformOperation", "")))


def _entries(edges: Iterable[ColumnEdge]) -> list[Json]:
    """Build `fineGrainedLineages` with one downstream each, as DataHub's patches require."""
    grouped: dict[tuple[str, str], list[str]] = defaultdict(list)
    for operation, downstream, upstream in edges:
        grouped[operation, downstream].append(upstream)
    return [
        {
            "upstreamType": "FIELD_SET",
            "upstreams": upstreams,
            "downstreamType": "FIELD",
            "downstreams": [downstream],
            "transformOperation": operation,
            "confidenceScore": 1.0,
        }
        for (operation, downstream), upstreams in grouped.items()
    ]


def _operation(edge: ShownEdge) -> str:
    """Spell an edge's kind as a `transformOperation`, such as `DIRECT:IDENTITY`."""
    kind = "DIRECT" if edge.type == "DIRECT" else "INDIRECT"
    return f"{kind}:{edge.subtype}" + (" (masking)" if edge.masking else "")
