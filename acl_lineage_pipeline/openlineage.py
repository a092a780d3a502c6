"""Rendering a fact as an OpenLineage 2-0-2 event. The same fact always gives the same bytes."""

from datetime import datetime, timedelta
from typing import Any
from urllib.parse import quote

import msgspec

from ._columns import columns, schema_fields
from .facts import Dataset, Fact, Parent

__all__ = ["PRODUCER", "Event", "event_time", "facet", "render", "render_json"]

Event = dict[str, Any]

PRODUCER = "urn:acl-lineage-pipeline:producer"

_SPEC = "https://openlineage.io/spec"
_RUN_EVENT = f"{_SPEC}/2-0-2/OpenLineage.json#/$defs/RunEvent"
_DATASET_EVENT = f"{_SPEC}/2-0-2/OpenLineage.json#/$defs/DatasetEvent"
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


def render(fact: Fact) -> Event:
    """A new event, of plain dicts and lists, which the caller may change."""
    event: Event = msgspec.json.decode(render_json(fact))
    return event


def render_json(fact: Fact) -> bytes:
    event: Event = {"eventTime": event_time(fact), "producer": PRODUCER}
    if fact.is_run:
        event["schemaURL"] = _RUN_EVENT
        event["eventType"] = fact.event_type.removeprefix("RUN_")
        event["run"] = {"runId": fact.run_id, "facets": _run_facets(fact)}
        event["job"] = _job(fact)
        event["inputs"] = [_named(source, _input_facets(source)) for source in fact.sources]
        event["outputs"] = _outputs(fact)
    else:
        event["schemaURL"] = _DATASET_EVENT
        event["dataset"] = _source(fact) if fact.event_type == "NAMESPACE" else _definition(fact)
    return msgspec.json.encode(event)


def event_time(fact: Fact) -> str:
    moment = _EPOCH + timedelta(0, 0, fact.time_ns // 1000)
    return moment.isoformat("T", "microseconds") + "Z"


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
    lineage = _column_lineage(fact, dataset)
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


def _outputs(fact: Fact) -> list[Event]:
    outputs = []
    for dataset in {fact.datasets[i].id: fact.datasets[i] for i in fact.outputs}.values():
        facets = _output_facets(dataset)
        if fact.event_type != "RUN_COMPLETE":
            facets.pop("lifecycleStateChange", None)
        elif lineage := _column_lineage(fact, dataset):
            facets["columnLineage"] = lineage
        outputs.append(_named(dataset, facets))
    return outputs


def _input_facets(dataset: Dataset) -> Event:
    if not dataset.symlinks:
        return {}
    identifiers = [
        {"namespace": link.namespace, "name": link.name, "type": link.type}
        for link in dataset.symlinks
    ]
    return {"symlinks": facet("SymlinksDatasetFacet", identifiers=identifiers)}


def _output_facets(dataset: Dataset) -> Event:
    facets = _input_facets(dataset)
    if dataset.schema:
        facets["schema"] = facet("SchemaDatasetFacet", fields=schema_fields(dataset.schema))
    if dataset.lifecycle in _LIFECYCLES:
        facets["lifecycleStateChange"] = _lifecycle(dataset)
    return facets


def _lifecycle(dataset: Dataset) -> Event:
    return facet("LifecycleStateChangeDatasetFacet", lifecycleStateChange=dataset.lifecycle)


def _tags(dataset: Dataset) -> Event:
    tags = [
        {"key": tag.key, "value": tag.value, "source": "DUCKDB_ACL"}
        | ({"field": tag.field} if tag.field else {})
        for tag in dict.fromkeys(dataset.tags)
    ]
    return facet("TagsDatasetFacet", tags=tags)


def _column_lineage(fact: Fact, target: Dataset) -> Event | None:
    fields = columns(fact, target)
    if not fields:
        return None
    whole_target = fields.pop("", None)
    lineage = facet("ColumnLineageDatasetFacet", fields=fields)
    if whole_target:
        lineage["dataset"] = whole_target.input_fields
    return lineage


def _approximate(fact: Fact) -> bool:
    return fact.approximate or "" in [edge.source_field for edge in fact.edges]


_JOB_TYPE = facet(
    "JobTypeJobFacet", processingType="BATCH", integration="DUCKDB_ACL", jobType="QUERY"
)


def _job(fact: Fact) -> Event:
    facets = {"jobType": _JOB_TYPE}
    if fact.sql:
        facets["sql"] = facet("SQLJobFacet", query=fact.sql, dialect=fact.dialect or "duckdb")
    return {"namespace": fact.job.namespace, "name": fact.job.name, "facets": facets}


def _run_facets(fact: Fact) -> Event:
    own = facet("AclRunFacet", approximate=_approximate(fact), truncated=fact.truncated)
    for name in ("client", "issuer", "subject", "node_group"):
        if value := getattr(fact, name):
            own[name] = value
    if fact.roles:
        own["roles"] = list(fact.roles)
    facets = {"duckdb_acl": own}
    ancestors = [run for run in (fact.parent, fact.root_parent) if run and run.usable]
    if ancestors:
        facets["parent"] = facet("ParentRunFacet", **_run_and_job(ancestors[0]))
        if ancestors[-1] is fact.root_parent:
            facets["parent"]["root"] = _run_and_job(ancestors[-1])
    return facets


def _run_and_job(parent: Parent) -> Event:
    return {
        "run": {"runId": parent.run_id},
        "job": {"namespace": parent.namespace, "name": parent.job},
    }
