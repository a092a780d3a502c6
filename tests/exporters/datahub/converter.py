"""What DataHub 1.6 makes of an OpenLineage event, with its server's default settings."""

import re
import uuid
from datetime import datetime

RESULTS = {"COMPLETE": "SUCCESS", "FAIL": "FAILURE", "ABORT": "FAILURE"}
TYPES = {"string": "String", "int": "Number", "long": "Number", "timestamp": "Time"}
FILE_SYSTEMS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "abfss": "abs", "file": "file"}
NOT_IN_A_URI = re.compile(r'[\s"<>|{}\\^`\[\]]|%(?![0-9A-Fa-f]{2})')


def convert(event):
    """Yield (URN, aspect name, value). Every event is read as a RunEvent."""
    run_facets = event["run"].get("facets", {})
    engine = run_facets.get("processing_engine", {}).get("name")
    orchestrator = engine.lower() if engine else _orchestrator(event["producer"])
    if "parent" in run_facets:
        _orchestrator(run_facets["parent"]["_producer"])
    name = event["job"]["name"]
    flow_name, _, task_name = name.partition(".")
    flow = f"urn:li:dataFlow:({orchestrator},{flow_name},{event['job']['namespace']})"
    job = f"urn:li:dataJob:({flow},{name})"
    run_id = str(uuid.UUID(event["run"]["runId"]))
    run = f"urn:li:dataProcessInstance:{run_id}"
    millis = int(datetime.fromisoformat(event["eventTime"]).timestamp() * 1000)
    result = {"type": RESULTS[event["eventType"]], "nativeResultType": event["eventType"]}
    inputs, outputs = _by_urn(event.get("inputs", [])), _by_urn(event.get("outputs", []))

    yield flow, "dataFlowInfo", {"name": flow_name}
    yield job, "dataJobInfo", {"name": task_name or name, "type": {"string": orchestrator}}
    edges = []
    for urn, dataset in [*inputs.items(), *outputs.items()]:
        facets = dataset.get("facets", {})
        yield urn, "status", {"removed": False}
        if "fields" in facets.get("schema", {}):
            yield urn, "schemaMetadata", _schema(urn, facets["schema"]["fields"])
        edges += _column_edges(urn, facets.get("columnLineage", {}).get("fields", {}))
    lineage = {
        "inputDatasets": [],
        "outputDatasets": [],
        "inputDatasetEdges": [{"destinationUrn": urn} for urn in inputs],
        "outputDatasetEdges": [{"destinationUrn": urn} for urn in outputs],
        "fineGrainedLineages": edges,
    }
    yield job, "dataJobInputOutput", lineage
    yield run, "dataProcessInstanceInput", {"inputs": list(inputs)}
    yield run, "dataProcessInstanceOutput", {"outputs": list(outputs)}
    yield run, "dataProcessInstanceRelationships", {"parentTemplate": job, "upstreamInstances": []}
    outcome = {"timestampMillis": millis, "status": "COMPLETE", "result": result}
    yield run, "dataProcessInstanceRunEvent", outcome


def _orchestrator(producer):
    known = re.fullmatch(r"https://github\.com/OpenLineage/OpenLineage/.*/(.*)", producer)
    if not known:
        raise ValueError("Unable to determine orchestrator")
    return known[1]


def _by_urn(datasets):
    return {urn: dataset for dataset in datasets if (urn := _dataset_urn(dataset))}


def _dataset_urn(dataset):
    namespace, name = dataset["namespace"], dataset["name"]
    for link in dataset.get("facets", {}).get("symlinks", {}).get("identifiers", []):
        if link["type"] == "TABLE":
            namespace, name = "hive", link["name"]
    platform, separator, location = namespace.partition("://")
    if separator and NOT_IN_A_URI.search(location + name):
        return None
    if separator and platform in FILE_SYSTEMS:
        platform, name = FILE_SYSTEMS[platform], f"{location}/{name.lstrip('/')}"
    return f"urn:li:dataset:(urn:li:dataPlatform:{platform},{name},PROD)"


def _schema(urn, fields):
    return {
        "schemaName": "",
        "platform": urn.removeprefix("urn:li:dataset:(").split(",")[0],
        "version": 1,
        "hash": "",
        "platformSchema": {"com.linkedin.schema.MySqlDDL": {"tableSchema": ""}},
        "fields": [_field(field["name"], field.get("type", "")) for field in fields],
    }


def _field(name, native_type):
    kind = f"com.linkedin.schema.{TYPES.get(native_type, 'Null')}Type"
    return {"fieldPath": name, "nativeDataType": native_type, "type": {"type": {kind: {}}}}


def _column_edges(urn, fields):
    for name, field in fields.items():
        upstreams = [
            f"urn:li:schemaField:({source},{input_field['field']})"
            for input_field in field["inputFields"]
            if (source := _dataset_urn(input_field))
        ]
        if upstreams:
            yield {
                "upstreamType": "FIELD_SET",
                "upstreams": sorted(upstreams),
                "downstreamType": "FIELD_SET",
                "downstreams": [f"urn:li:schemaField:({urn},{name})"],
            }
