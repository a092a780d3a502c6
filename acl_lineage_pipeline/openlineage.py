"""Rendering a fact as an OpenLineage 2-0-2 event. The same fact always gives the same bytes."""

import re
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec

from ._formats.columns import Columns, columns_by_target, schema_fields
from ._memo import Memo
from .facts import Dataset, DatasetId, Fact, Origin, Parent, _DatasetWithFacets, _KeptFacet

__all__ = ["PRODUCER", "Event", "event_time", "facet", "render", "render_json"]

Event = dict[str, Any]

PRODUCER = "urn:acl-lineage-pipeline:producer"
UNKNOWN_DIALECT = "unknown"
"""The `dialect` of another producer's SQL that names none. An empty one would be DuckDB's."""

_UNKNOWN_PRODUCER = "urn:acl-lineage-pipeline:unknown-producer"
_URI = re.compile(
    r"[A-Za-z][A-Za-z0-9+.-]*:(?:[\w.~:/?#@!$&'()*+,;=-]|%[0-9A-Fa-f]{2})*+", re.ASCII
)
_SPEC = "https://openlineage.io/spec"
_RUN_EVENT = f"{_SPEC}/2-0-2/OpenLineage.json#/$defs/RunEvent"
_DATASET_EVENT = f"{_SPEC}/2-0-2/OpenLineage.json#/$defs/DatasetEvent"
_JOB_EVENT = f"{_SPEC}/2-0-2/OpenLineage.json#/$defs/JobEvent"
_FACET_VERSIONS = {
    "ColumnLineageDatasetFacet": "1-2-0",
    "DatasetTypeDatasetFacet": "1-0-1",
    "DatasourceDatasetFacet": "1-0-1",
    "JobTypeJobFacet": "2-0-4",
    "LifecycleStateChangeDatasetFacet": "1-0-1",
    "ParentRunFacet": "1-2-0",
    "ProcessingEngineRunFacet": "1-1-1",
    "SQLJobFacet": "1-1-0",
    "SchemaDatasetFacet": "1-2-0",
    "SymlinksDatasetFacet": "1-0-1",
    "TagsDatasetFacet": "1-0-0",
}
_SCHEMA_URLS = {
    **{
        name: f"{_SPEC}/facets/{version}/{name}.json#/$defs/{name}"
        for name, version in _FACET_VERSIONS.items()
    },
    "AclRunFacet": "https://hugr-lab.github.io/acl-otel/schemas/AclRunFacet.json",
    "AclDatasetFacet": "urn:acl-lineage-pipeline:schemas:1:AclDatasetFacet.json",
}
_LIFECYCLES = frozenset(("ALTER", "CREATE", "DROP", "OVERWRITE", "RENAME", "TRUNCATE"))
_EPOCH = datetime(1970, 1, 1)
_encode = msgspec.json.Encoder().encode


def render(fact: Fact) -> Event:
    """A new event, of plain dicts and lists, which the caller may change."""
    event: Event = msgspec.json.decode(render_json(fact))
    return event


def render_json(fact: Fact) -> bytes:
    """The event as one line of JSON."""
    if fact.origin is not None:
        return fact._verbatim.encode() or _encode(_foreign_event(fact, fact.origin))
    if fact.event_type.startswith("RUN_"):
        graph = _graph(fact)
        return _encode(
            {
                "eventTime": event_time(fact),
                "producer": PRODUCER,
                "schemaURL": _RUN_EVENT,
                "eventType": fact.event_type[4:],
                "run": {"runId": fact.run_id, "facets": _run_facets(fact, graph.is_opaque)},
                "job": _job(fact),
                "inputs": graph.inputs,
                "outputs": graph.outputs,
            }
        )
    return _encode(
        {
            "eventTime": event_time(fact),
            "producer": PRODUCER,
            "schemaURL": _DATASET_EVENT,
            "dataset": _source(fact) if fact.event_type == "NAMESPACE" else _definition(fact),
        }
    )


def event_time(fact: Fact) -> str:
    """The fact's time in UTC, to the microsecond."""
    second, nanoseconds = divmod(fact.time_ns, 1_000_000_000)
    return f"{_second(second)}.{nanoseconds // 1000:06}Z"


@lru_cache(maxsize=16)
def _second(second: int) -> str:
    return (_EPOCH + timedelta(0, second)).isoformat()


def facet(kind: str, /, **members: object) -> Event:
    """A facet by the name of its schema, such as `SchemaDatasetFacet`."""
    return {"_producer": PRODUCER, "_schemaURL": _SCHEMA_URLS[kind], **members}


def _named(dataset: Dataset, facets: Event) -> Event:
    named: Event = {"namespace": dataset.namespace, "name": dataset.name}
    if facets:
        named["facets"] = facets
    return named


def _source(fact: Fact) -> Event:
    source = fact.datasets[0]
    address = facet("DatasourceDatasetFacet", name=source.name)
    if "://" in source.namespace:
        address["uri"] = quote(source.namespace, safe=":/?@!$&'()*+,;=%[]")
    kind = facet("DatasetTypeDatasetFacet", datasetType="SOURCE")
    if source.type:
        kind["subType"] = source.type
    facets = {"dataSource": address, "datasetType": kind}
    if source.lifecycle == "DROP":
        facets["lifecycleStateChange"] = _lifecycle(source)
    return _named(source, facets)


def _definition(fact: Fact) -> Event:
    dataset = fact.datasets[fact.outputs[0]]
    facets = _output_facets(dataset)
    if dataset.type:
        facets["datasetType"] = facet("DatasetTypeDatasetFacet", datasetType=dataset.type)
    # Backends keep the last facet that they saw, so an empty one is what takes a grant back.
    whole = not dataset.physical and dataset.lifecycle != "DROP"
    lineage = _column_lineage(columns_by_target(fact).get(dataset.id))
    if lineage or whole:
        facets["columnLineage"] = lineage or facet("ColumnLineageDatasetFacet", fields={})
    if dataset.tags or whole:
        facets["tags"] = _tags(dataset)
    approximate = _approximate(fact)
    if approximate or fact.truncated:
        facets["duckdb_acl"] = facet(
            "AclDatasetFacet", approximate=approximate, truncated=fact.truncated
        )
    return _named(dataset, facets)


class _Graph(NamedTuple):
    """The large part of a run's event, which every run of a statement repeats."""

    inputs: msgspec.Raw
    outputs: msgspec.Raw
    is_opaque: bool
    made_from: object
    """Held so that no other object gets the ids by which this is found."""


_graphs: Memo[_Graph] = Memo()


def _graph(fact: Fact) -> _Graph:
    # Decoding gives the runs of one statement the very same tuples, and comparing would be slow.
    datasets, edges = fact.datasets, fact.edges
    key = id(datasets), id(edges), tuple(fact.inputs), tuple(fact.outputs), fact.event_type
    if (graph := _graphs.get(key)) is None:
        inputs = _encode([_named(source, _symlinks(source)) for source in fact.sources])
        outputs = _encode(_outputs(fact))
        graph = _Graph(
            msgspec.Raw(inputs), msgspec.Raw(outputs), _has_opaque_source(fact), (datasets, edges)
        )
        if fact._size and type(datasets) is tuple and type(edges) is tuple:
            _graphs.keep(key, graph, fact._size + len(inputs) + len(outputs))
    return graph


def _outputs(fact: Fact) -> list[Event]:
    complete = fact.event_type == "RUN_COMPLETE"
    columns = columns_by_target(fact) if complete else {}
    outputs = []
    for dataset_id, dataset in _targets(fact).items():
        facets = _output_facets(dataset)
        if not complete:
            facets.pop("lifecycleStateChange", None)
        elif lineage := _column_lineage(columns.get(dataset_id)):
            facets["columnLineage"] = lineage
        outputs.append(_named(dataset, facets))
    return outputs


def _targets(fact: Fact) -> dict[DatasetId, Dataset]:
    targets = {}
    for index in fact.outputs:
        dataset = fact.datasets[index]
        targets[dataset.namespace, dataset.name] = dataset
    return targets


def _symlinks(dataset: Dataset) -> Event:
    if not dataset.symlinks:
        return {}
    identifiers = [
        {"namespace": link.namespace, "name": link.name, "type": link.type}
        for link in dataset.symlinks
    ]
    return {"symlinks": facet("SymlinksDatasetFacet", identifiers=identifiers)}


def _output_facets(dataset: Dataset) -> Event:
    facets = _symlinks(dataset)
    if dataset.schema:
        facets["schema"] = facet("SchemaDatasetFacet", fields=schema_fields(dataset.schema))
    if dataset.lifecycle in _LIFECYCLES:
        facets["lifecycleStateChange"] = _lifecycle(dataset)
    return facets


def _lifecycle(dataset: Dataset) -> Event:
    return facet("LifecycleStateChangeDatasetFacet", lifecycleStateChange=dataset.lifecycle)


class _Tag(msgspec.Struct, omit_defaults=True, frozen=True, gc=False):
    key: str
    value: str
    source: str = ""
    field: str = ""


def _tags(dataset: Dataset, source: str = "DUCKDB_ACL") -> Event:
    tags = dict.fromkeys([_Tag(tag.key, tag.value, source, tag.field) for tag in dataset.tags])
    return facet("TagsDatasetFacet", tags=list(tags))


def _column_lineage(fields: Columns | None) -> Event | None:
    if not fields:
        return None
    whole_target = fields.pop("", None)
    lineage = facet("ColumnLineageDatasetFacet", fields=fields)
    if whole_target:
        lineage["dataset"] = whole_target.input_fields
    return lineage


def _approximate(fact: Fact) -> bool:
    return fact.approximate or _has_opaque_source(fact)


def _has_opaque_source(fact: Fact) -> bool:
    return "" in [edge.source_field for edge in fact.edges]


_JOB_TYPE = msgspec.Raw(
    _encode(
        facet("JobTypeJobFacet", processingType="BATCH", integration="DUCKDB_ACL", jobType="QUERY")
    )
)


def _job(fact: Fact) -> Event:
    facets: Event = {"jobType": _JOB_TYPE}
    if fact.sql:
        facets["sql"] = facet("SQLJobFacet", query=fact.sql, dialect=fact.dialect or "duckdb")
    return {"namespace": fact.job.namespace, "name": fact.job.name, "facets": facets}


def _run_facets(fact: Fact, is_opaque: bool) -> Event:
    own = facet("AclRunFacet", approximate=fact.approximate or is_opaque, truncated=fact.truncated)
    for name in ("client", "issuer", "subject", "node_group"):
        if value := getattr(fact, name):
            own[name] = value
    if fact.roles:
        own["roles"] = list(fact.roles)
    facets = {"duckdb_acl": own}
    if fact.parent or fact.root_parent:
        _add_parent(fact, facets)
    return facets


def _add_parent(fact: Fact, facets: Event) -> None:
    ancestors = [run for run in (fact.parent, fact.root_parent) if run and run.usable]
    if ancestors:
        facets["parent"] = facet("ParentRunFacet", **_run_and_job(ancestors[0]))
        if ancestors[-1] is fact.root_parent:
            facets["parent"]["root"] = _run_and_job(ancestors[-1])


def _run_and_job(parent: Parent) -> Event:
    return {
        "run": {"runId": parent.run_id},
        "job": {"namespace": parent.namespace, "name": parent.job},
    }


def _foreign_event(fact: Fact, origin: Origin) -> Event:
    """Another producer's event stays that producer's, and says nothing that it did not say."""
    # Under our own name it would be read back from a file as a node's fact.
    usable = origin.producer != PRODUCER and _URI.fullmatch(origin.producer)
    event: Event = {
        "eventTime": event_time(fact),
        "producer": origin.producer if usable else _UNKNOWN_PRODUCER,
    }
    columns = columns_by_target(fact)
    approximate = _approximate(fact)
    outputs = []
    for dataset_id, dataset in _targets(fact).items():
        facets = _output_facets(dataset)
        if lineage := _column_lineage(columns.get(dataset_id)):
            facets["columnLineage"] = lineage
        if approximate or fact.truncated:
            facets["duckdb_acl"] = facet(
                "AclDatasetFacet", approximate=approximate, truncated=fact.truncated
            )
        outputs.append(_foreign_dataset(dataset, facets))
    if fact.event_type == "DATASET":
        return event | {"schemaURL": _DATASET_EVENT, "dataset": outputs[0]}
    event["schemaURL"] = _RUN_EVENT if fact.is_run else _JOB_EVENT
    if fact.is_run:
        facets = _kept(origin._facets, "run")
        _add_parent(fact, facets)
        event["eventType"] = fact.event_type[4:]
        event["run"] = {"runId": fact.run_id, "facets": facets}
    event["job"] = _foreign_job(fact, origin)
    event["inputs"] = [_foreign_dataset(each, _output_facets(each)) for each in fact.sources]
    event["outputs"] = outputs
    return event


def _foreign_job(fact: Fact, origin: Origin) -> Event:
    facets = _kept(origin._facets, "job")
    if origin.processing_type or origin.integration or origin.job_type:
        facets["jobType"] = facet(
            "JobTypeJobFacet", processingType=origin.processing_type, integration=origin.integration
        ) | ({"jobType": origin.job_type} if origin.job_type else {})
    if fact.sql:
        facets["sql"] = facet("SQLJobFacet", query=fact.sql)
        if fact.dialect not in ("", UNKNOWN_DIALECT):
            facets["sql"]["dialect"] = fact.dialect
    return {"namespace": fact.job.namespace, "name": fact.job.name, "facets": facets}


def _foreign_dataset(dataset: Dataset, facets: Event) -> Event:
    if dataset.type:
        facets["datasetType"] = facet("DatasetTypeDatasetFacet", datasetType=dataset.type)
    if dataset.tags:
        facets["tags"] = _tags(dataset, source="")
    if not isinstance(dataset, _DatasetWithFacets):
        return _named(dataset, facets)
    named = _named(dataset, _kept(dataset._facets, "facets") | facets)
    for slot in ("inputFacets", "outputFacets"):
        if kept := _kept(dataset._facets, slot):
            named[slot] = kept
    return named


def _kept(facets: tuple[_KeptFacet, ...], slot: str) -> Event:
    return {each.name: msgspec.Raw(each.json) for each in facets if each.slot == slot}
