"""Renders a fact as an OpenLineage 2-0-2 event. The same fact always gives the same bytes."""

from typing import NamedTuple
from urllib.parse import quote

import msgspec

from ._formats.columns import Columns, columns_by_target, lineage_entries, schema_fields
from ._formats.detail_facets import (
    Side,
    dataset_detail_facets,
    job_detail_facets,
    run_detail_facets,
)
from ._formats.spec import (
    DATASET_EVENT,
    JOB_EVENT,
    PRODUCER,
    RUN_EVENT,
    UNKNOWN_DIALECT,
    URI,
    Event,
    facet,
)
from ._formats.times import format_time
from ._memo import Memo, graph_key
from .facts import (
    RENAME_EDGE,
    TABLE_EDGE,
    Dataset,
    DatasetId,
    Fact,
    Origin,
    Parent,
    _DatasetWithFacets,
    _KeptFacet,
)

__all__ = ["PRODUCER", "Event", "event_time", "facet", "render", "render_json"]

_UNKNOWN_PRODUCER = "urn:acl-lineage-pipeline:unknown-producer"
_LIFECYCLES = frozenset(("ALTER", "CREATE", "DROP", "OVERWRITE", "RENAME", "TRUNCATE"))
_encode = msgspec.json.Encoder().encode


def render(fact: Fact) -> Event:
    """Render a fact as an event of plain dicts and lists, which the caller may change."""
    event: Event = msgspec.json.decode(render_json(fact))
    return event


def render_json(fact: Fact) -> bytes:
    """Render a fact as an event, as one line of JSON."""
    if fact.origin is not None:
        return fact._verbatim.encode() or _encode(_foreign_event(fact, fact.origin))
    if fact.event_type.startswith("RUN_"):
        graph = _graph(fact)
        return _encode(
            {
                "eventTime": event_time(fact),
                "producer": PRODUCER,
                "schemaURL": RUN_EVENT,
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
            "schemaURL": DATASET_EVENT,
            "dataset": _source(fact) if fact.event_type == "NAMESPACE" else _definition(fact),
        }
    )


def event_time(fact: Fact) -> str:
    """Return the fact's time as ISO 8601 in UTC, to the microsecond."""
    return format_time(fact.time_ns)


def _named(dataset: Dataset, facets: Event, side: Side) -> Event:
    """Render a dataset with `facets`, its details and the facets that were kept as text."""
    named: Event = {"namespace": dataset.namespace, "name": dataset.name}
    if dataset.details:
        named |= dataset_detail_facets(dataset.details, side)
    if isinstance(dataset, _DatasetWithFacets):
        for kept in dataset._facets:
            named.setdefault(kept.slot, {})[kept.name] = msgspec.Raw(kept.json)
    if facets:
        named.setdefault("facets", {}).update(facets)
    return named


def _source(fact: Fact) -> Event:
    """Render the source that a fact attaches or detaches, as a dataset of the type SOURCE."""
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
    return _named(source, facets, "dataset")


def _definition(fact: Fact) -> Event:
    """Render the dataset that a node defines or drops, with its lineage and grants."""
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
    return _named(dataset, facets, "dataset")


class _Graph(NamedTuple):
    """The large part of a run's event, which every run of a statement repeats."""

    inputs: msgspec.Raw
    outputs: msgspec.Raw
    is_opaque: bool


_graphs: Memo[_Graph] = Memo()


def _graph(fact: Fact) -> _Graph:
    """Render a run's inputs and outputs, or recall them from an earlier run of its statement."""
    if known := _graphs.get(key := (graph_key(fact), fact.event_type)):
        return known
    inputs = _encode([_named(source, _symlinks(source), "input") for source in fact.sources])
    outputs = _encode(_outputs(fact))
    graph = _Graph(msgspec.Raw(inputs), msgspec.Raw(outputs), _has_opaque_source(fact))
    return _graphs.keep(key, graph, fact._size and fact._size + len(inputs) + len(outputs), fact)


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
        outputs.append(_named(dataset, facets, "output"))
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
        descriptions = dict(dataset.details.column_descriptions) if dataset.details else None
        fields = schema_fields(dataset.schema, descriptions)
        facets["schema"] = facet("SchemaDatasetFacet", fields=fields)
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
    return "" in [edge.source_field for edge in fact.edges if edge.type != TABLE_EDGE]


_JOB_TYPE = msgspec.Raw(
    _encode(
        facet("JobTypeJobFacet", processingType="BATCH", integration="DUCKDB_ACL", jobType="QUERY")
    )
)


def _job(fact: Fact) -> Event:
    facets: Event = {"jobType": _JOB_TYPE}
    if fact.job_details:
        facets |= job_detail_facets(fact.job_details)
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
    if fact.run_details:
        facets |= run_detail_facets(fact.run_details)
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
    """Render another producer's fact under that producer's name, adding nothing of our own."""
    # Under our own name it would be read back from a file as a node's fact.
    usable = origin.producer != PRODUCER and URI.fullmatch(origin.producer)
    event: Event = {
        "eventTime": event_time(fact),
        "producer": origin.producer if usable else _UNKNOWN_PRODUCER,
    }
    columns = columns_by_target(fact)
    approximate = _approximate(fact)
    side: Side = "dataset" if fact.event_type == "DATASET" else "output"
    renames = (edge for edge in fact.edges if edge.subtype == RENAME_EDGE)
    old_names = {fact.datasets[e.target].id: fact.datasets[e.source].id for e in renames}
    outputs = []
    for dataset_id, dataset in _targets(fact).items():
        facets = _output_facets(dataset)
        if (old := old_names.get(dataset_id)) and (change := facets.get("lifecycleStateChange")):
            change["previousIdentifier"] = {"namespace": old[0], "name": old[1]}
        if lineage := _column_lineage(columns.get(dataset_id)):
            facets["columnLineage"] = lineage
        if approximate or fact.truncated:
            facets["duckdb_acl"] = facet(
                "AclDatasetFacet", approximate=approximate, truncated=fact.truncated
            )
        outputs.append(rendered := _foreign_dataset(dataset, facets, side))
        if dataset.rebuilt:
            model = facet("DatasetFacet", config={"materialized": dataset.rebuilt})
            rendered.setdefault("facets", {}).setdefault("dbt_model", model)
    entries = lineage_entries(fact)
    if fact.event_type == "DATASET":
        for entry in entries[:1]:
            stated = facet("LineageDatasetFacet", inputs=entry["inputs"], fields=entry["fields"])
            outputs[0].setdefault("facets", {})["lineage"] = stated
        return event | {"schemaURL": DATASET_EVENT, "dataset": outputs[0]}
    event["schemaURL"] = RUN_EVENT if fact.is_run else JOB_EVENT
    if fact.is_run:
        facets = run_detail_facets(fact.run_details) | _kept(origin._facets, "run")
        _add_parent(fact, facets)
        if not (origin.untyped and fact.event_type == "RUN_OTHER"):
            event["eventType"] = fact.event_type[4:]
        event["run"] = {"runId": fact.run_id, "facets": facets}
    event["job"] = _foreign_job(fact, origin)
    if entries:
        event["job"]["facets"]["lineage"] = facet("LineageJobFacet", entries=entries)
    unread = set(old_names.values()) - {fact.datasets[index].id for index in fact.inputs}
    event["inputs"] = [
        _foreign_dataset(each, _output_facets(each), "input")
        for each in fact.sources
        if each.id not in unread
    ]
    event["outputs"] = outputs
    return event


def _foreign_job(fact: Fact, origin: Origin) -> Event:
    facets = job_detail_facets(fact.job_details) | _kept(origin._facets, "job")
    if origin.processing_type or origin.integration or origin.job_type:
        facets["jobType"] = facet(
            "JobTypeJobFacet", processingType=origin.processing_type, integration=origin.integration
        ) | ({"jobType": origin.job_type} if origin.job_type else {})
        if origin.snapshot:  # the schema wants a window's length with PERIODIC, and we keep none
            pattern = {"eventTrigger": "EVENT_BASED", "eventContentMode": "COMPLETE_SNAPSHOT"}
            facets["jobType"]["emissionPattern"] = pattern
    if fact.sql:
        facets["sql"] = facet("SQLJobFacet", query=fact.sql)
        if fact.dialect not in ("", UNKNOWN_DIALECT):
            facets["sql"]["dialect"] = fact.dialect
    return {"namespace": fact.job.namespace, "name": fact.job.name, "facets": facets}


def _foreign_dataset(dataset: Dataset, facets: Event, side: Side) -> Event:
    if dataset.type:
        facets["datasetType"] = facet("DatasetTypeDatasetFacet", datasetType=dataset.type)
    if dataset.tags:
        facets["tags"] = _tags(dataset, source="")
    return _named(dataset, facets, side)


def _kept(facets: tuple[_KeptFacet, ...], slot: str) -> Event:
    return {each.name: msgspec.Raw(each.json) for each in facets if each.slot == slot}
