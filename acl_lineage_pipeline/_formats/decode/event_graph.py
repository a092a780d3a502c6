"""Reads the job and the datasets of an OpenLineage event: all that its next run says again."""

from typing import Any, NamedTuple

import attrs
import msgspec

from ..._memo import Memo
from ...errors import InvalidFact
from ...facts import (
    RENAME_EDGE,
    TABLE_EDGE,
    Dataset,
    DatasetId,
    Edge,
    Field,
    Job,
    Symlink,
    Tag,
)
from ...facts import _KeptFacet as KeptFacet
from ..columns import field_path
from ..reading import EventSettings, is_virtual
from ..spec import UNKNOWN_DIALECT
from . import details
from . import event_schema as schema
from .facets import FacetSorter, located, matcher
from .lineage_facet import entries_by_target
from .payload import Foreign, Payload, with_facets

_OLDER_TRANSFORMATIONS = {
    "IDENTITY": schema.Transformation("DIRECT", "IDENTITY"),
    "MASKED": schema.Transformation("DIRECT", "TRANSFORMATION", masking=True),
}
_UNKNOWN_TRANSFORMATION = schema.Transformation()
_REBUILT = ("table", "view")
_NO_SOURCES = schema.Lineage([])
_read_parts = msgspec.json.Decoder(schema.EventGraph).decode


class EventGraph(NamedTuple):
    """What an event says apart from its run. Events share it, so it must not be changed."""

    payload: Payload
    foreign: Foreign
    facets_dropped: int
    bytes_dropped: int


_graphs: Memo[EventGraph] = Memo()


def read_graph(
    event: schema.Event, settings: EventSettings, output_tags: list[Tag], *, is_a_nodes: bool
) -> EventGraph:
    """Read an event's job and datasets, or recall them from an earlier event with the same text.

    `output_tags` are those that the run's facets give to each output. Raises `InvalidFact`.
    """
    parts = event.job, event.inputs, event.outputs, event.dataset
    text = b'{"job":%b,"inputs":%b,"outputs":%b,"dataset":%b}' % parts
    choices = settings.keep_facets, settings.node_namespaces, is_a_nodes, *output_tags
    key = text, event.producer, choices
    if graph := _graphs.get(key):
        return graph
    reader = _GraphReader(text, settings, event.producer or "", output_tags, is_a_nodes=is_a_nodes)
    graph = reader.graph()
    return _graphs.keep(key, graph, len(text) + len(repr(key[1:])), graph.payload)


class _GraphReader:
    """Builds the part of a payload that comes from an event's job and datasets."""

    def __init__(
        self,
        text: bytes,
        settings: EventSettings,
        producer: str,
        output_tags: list[Tag],
        *,
        is_a_nodes: bool,
    ) -> None:
        try:
            self._event = _read_parts(text)
        except msgspec.ValidationError as error:
            raise located(error) from None
        self._settings = settings
        self._is_a_nodes = is_a_nodes
        self._sorter = FacetSorter(settings.keep_facets, has_deletions=b'"_deleted"' in text)
        self._payload = Payload("", ())
        self._foreign = Foreign(producer)
        self._datasets: list[Dataset] = []
        self._dataset_facets: dict[int, tuple[KeptFacet, ...]] = {}
        self._sources: dict[DatasetId, int] = {}
        self._edges: list[Edge] = []
        self._output_tags = output_tags
        self._is_dbt = "/integration/dbt" in producer

    def graph(self) -> EventGraph:
        """Read the job with its inputs and outputs, or else the one described dataset."""
        event, payload, sorter = self._event, self._payload, self._sorter
        if event.job:
            self._read_job(event.job)
        elif event.dataset:
            self._read_description(event.dataset)
        payload.datasets, payload.edges = tuple(self._datasets), tuple(self._edges)
        if self._dataset_facets and not self._is_a_nodes:
            payload.datasets = with_facets(payload.datasets, self._dataset_facets)
        return EventGraph(payload, self._foreign, sorter.dropped, sorter.dropped_bytes)

    def _read_job(self, job: schema.EventJob) -> None:
        payload, foreign = self._payload, self._foreign
        _require_names(job, "job")
        payload.event_type, payload.job = "JOB", Job(job.namespace, job.name)
        kept: list[KeptFacet] = []
        facets = self._sorter.read(job.facets, "job", "job", kept)
        foreign.facets, payload.job_details = tuple(kept), details.job_details(facets)
        if kind := facets.get("jobType"):
            foreign.processing_type = kind.processing_type or ""
            foreign.integration, foreign.job_type = kind.integration or "", kind.job_type or ""
            mode = kind.emission_pattern and kind.emission_pattern.event_content_mode
            foreign.snapshot = str(mode).upper() == "COMPLETE_SNAPSHOT"
            self._is_dbt |= foreign.integration.upper() == "DBT"
        if (sql := facets.get("sql")) and sql.query:
            payload.sql = sql.query
            payload.dialect = sql.dialect or ("" if self._is_a_nodes else UNKNOWN_DIALECT)
        inputs = enumerate(self._event.inputs or ())
        payload.inputs = tuple([self._add_input(each, f"inputs[{n}]") for n, each in inputs])
        outputs = [
            self._add(each, f"outputs[{n}]") for n, each in enumerate(self._event.outputs or ())
        ]
        entries = None
        if stated := facets.get("lineage"):
            entries = entries_by_target(stated, job, self._event.inputs or ())
            listed = {self._datasets[index].id for index, _ in outputs}
            unlisted = (schema.EventDataset(*name) for name in entries if name not in listed)
            outputs += [self._add(each, "job.facets.lineage") for each in unlisted]
        payload.outputs = tuple([index for index, _ in outputs])
        for index, own in outputs:
            entry = entries.get(self._datasets[index].id) if entries else None
            if entries is not None and not (entry or own.keys() & {"lineage", "columnLineage"}):
                entry = _NO_SOURCES
            self._add_lineage(index, own, entry)

    def _read_description(self, described: schema.EventDataset) -> None:
        index, facets = self._add(described, "dataset")
        dataset = self._datasets[index]
        if self._is_a_nodes and dataset.type == "SOURCE":
            self._payload.event_type = "NAMESPACE"
            self._datasets[index] = attrs.evolve(
                dataset,
                type=facets["datasetType"].sub_type or "",
                physical=True,
                lifecycle=dataset.lifecycle or "CREATE",
            )
            return
        self._payload.event_type, self._payload.outputs = "DATASET", (index,)
        self._add_lineage(index, facets)
        self._payload.inputs = tuple(self._sources.values())

    def _note_precision(self, own: schema.Acl) -> None:
        self._payload.approximate |= bool(own.approximate)
        self._payload.truncated |= bool(own.truncated)

    def _add_input(self, dataset: schema.EventDataset, place: str) -> int:
        index, _ = self._add(dataset, place, written=False)
        self._sources.setdefault((dataset.namespace, dataset.name), index)
        return index

    def _add(
        self, dataset: schema.EventDataset, place: str, *, written: bool = True
    ) -> tuple[int, dict[str, Any]]:
        """Add a dataset; return its index and the facets that we know."""
        _require_names(dataset, place)
        index = len(self._datasets)
        kept: list[KeptFacet] = []
        facets = self._sorter.read(dataset.facets, "facets", place, kept)
        if dataset.input_facets:
            facets |= self._sorter.read(dataset.input_facets, "inputFacets", place, kept)
        if dataset.output_facets:
            facets |= self._sorter.read(dataset.output_facets, "outputFacets", place, kept)
        if kept:
            self._dataset_facets[index] = tuple(kept)
        if own := facets.get("duckdb_acl"):
            self._note_precision(own)
        kind, fields = facets.get("datasetType"), facets.get("schema")
        lifecycle = facets.get("lifecycleStateChange") if written else None
        links, model = facets.get("symlinks"), facets.get("dbt_model") if written else None
        materialized = model and model.config and model.config.materialized
        tags = [tag.as_tag() for tag in facets["tags"].tags or ()] if "tags" in facets else []
        descriptions: list[tuple[str, str]] = []
        columns = _fields(fields.fields, "", descriptions) if fields and fields.fields else ()
        if descriptions and not self._sorter.passes("documentation"):
            descriptions = []
        self._datasets.append(
            Dataset(
                namespace=dataset.namespace,
                name=dataset.name,
                type=((kind and kind.dataset_type) or self._usual_type(dataset.namespace)).upper(),
                physical=self._is_physical(dataset.namespace),
                lifecycle=((lifecycle and lifecycle.lifecycle_state_change) or "").upper(),
                schema=columns,
                tags=tuple(tags + self._output_tags if written else tags),
                symlinks=tuple(map(_link, links.identifiers or ())) if links else (),
                details=details.dataset_details(facets, tuple(descriptions)),
                rebuilt=str(materialized) if materialized in _REBUILT else "",
                partial_schema=self._is_dbt and bool(columns),
            )
        )
        return index, facets

    def _add_lineage(
        self, target: int, facets: dict[str, Any], entry: schema.Lineage | None = None
    ) -> None:
        """Add the edges into an output, from its `entry` in the job's `lineage` or its facets."""
        stated, columns = entry or facets.get("lineage"), facets.get("columnLineage")
        if stated and (stated.inputs is not None or stated.fields):
            self._datasets[target] = attrs.evolve(self._datasets[target], explicit_lineage=True)
            self._add_stated_edges(target, stated)
            columns = columns and _not_contradicted(columns, stated)
        if columns:
            self._add_column_edges(target, columns)
        is_renamed = self._datasets[target].lifecycle == "RENAME"
        old = facets["lifecycleStateChange"].previous_identifier if is_renamed else None
        if old and old.namespace and old.name:
            source = self._source(old.namespace, old.name)
            self._edges.append(
                Edge(target=target, source=source, type=TABLE_EDGE, subtype=RENAME_EDGE)
            )

    def _add_stated_edges(self, target: int, stated: schema.Lineage) -> None:
        for name, column in (stated.fields or {}).items():
            sources = [each for each in (column and column.inputs) or () if each.type != "JOB"]
            self._add_column(target, name, sources, _UNKNOWN_TRANSFORMATION)
        for each in stated.inputs or ():
            if each.field:
                self._add_column(target, "", [each], _UNKNOWN_TRANSFORMATION)
            elif each.namespace and each.name and each.type != "JOB":
                source = self._source(each.namespace, each.name)
                self._edges.append(Edge(target=target, source=source, type=TABLE_EDGE))

    def _source(self, namespace: str, name: str) -> int:
        """Return the index of an edge's source. dbt-ol leaves seeds out of `inputs`."""
        if (index := self._sources.get((namespace, name))) is None:
            index = self._add_input(schema.EventDataset(namespace, name), "field")
        return index

    def _add_column_edges(self, target: int, lineage: schema.ColumnLineage) -> None:
        for name, column in (lineage.fields or {}).items():
            if column and column.input_fields:
                older = (column.transformation_type or "").upper()
                usual = _OLDER_TRANSFORMATIONS.get(older, _UNKNOWN_TRANSFORMATION)
                self._add_column(target, name, column.input_fields, usual)
        if lineage.dataset:
            self._add_column(target, "", lineage.dataset, _UNKNOWN_TRANSFORMATION)

    def _add_column(
        self, target: int, name: str, inputs: list[schema.InputField], usual: schema.Transformation
    ) -> None:
        for each in inputs:
            if not (each.namespace and each.name):
                self._payload.approximate = True
                continue
            source = self._source(each.namespace, each.name)
            for step in each.transformations or (usual,):
                self._edges.append(
                    Edge(
                        target=target,
                        target_field=name,
                        source=source,
                        source_field=each.field or "",
                        type=(step.type or ("DIRECT" if name else "INDIRECT")).upper(),
                        subtype=(step.subtype or "").upper(),
                        masking=bool(step.masking),
                    )
                )

    def _is_physical(self, namespace: str) -> bool:
        if patterns := self._settings.node_namespaces:
            return "/source/" in namespace or not matcher(patterns)(namespace)
        return not is_virtual(namespace)

    def _usual_type(self, namespace: str) -> str:
        """Infer the type of a node's dataset from its namespace, where the event states none."""
        if not self._is_a_nodes:
            return ""
        if namespace == "file":
            return "FILE"
        return "FUNCTION" if namespace.endswith("/function") else "TABLE"


def _not_contradicted(
    columns: schema.ColumnLineage, stated: schema.Lineage
) -> schema.ColumnLineage:
    """Keep of `columnLineage` the columns that `lineage` leaves out, from tables that it names."""
    by_field = (each for c in (stated.fields or {}).values() if c for each in c.inputs or ())
    tables = {(each.namespace, each.name) for each in (*(stated.inputs or ()), *by_field)}

    def named(inputs: list[schema.InputField] | None) -> list[schema.InputField]:
        return [each for each in inputs or () if (each.namespace, each.name) in tables]

    fields: dict[str, schema.Column | None] = {
        name: schema.Column(named(column.input_fields), column.transformation_type)
        for name, column in (columns.fields or {}).items()
        if column and name not in (stated.fields or ())
    }
    return schema.ColumnLineage(fields, named(columns.dataset))


def _require_names(named: schema.EventDataset | schema.EventJob, place: str) -> None:
    if not named.namespace.strip():
        raise InvalidFact(f"`{place}.namespace` is empty")
    if not named.name.strip():
        raise InvalidFact(f"`{place}.name` is empty")


def _fields(
    fields: list[schema.SchemaField], parent: str, descriptions: list[tuple[str, str]]
) -> tuple[Field, ...]:
    """Convert the fields below the path `parent`, and add their descriptions to `descriptions`."""
    converted = []
    for field in fields:
        if not field.name:
            continue
        if field.description and isinstance(field.description, str):
            descriptions.append((field_path(parent, field.name), field.description))
        members = field.fields and _fields(
            field.fields, field_path(parent, field.name), descriptions
        )
        converted.append(Field(field.name, field.type or "", members or ()))
    return tuple(converted)


def _link(identifier: schema.Identifier) -> Symlink:
    return Symlink(identifier.namespace, identifier.name, identifier.type or "")
