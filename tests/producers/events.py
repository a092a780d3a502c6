"""OpenLineage events for tests: made up here, or recorded from Spark and Airflow."""

import os
import uuid
from pathlib import Path

from tests.schemas import needs_folder
from tests.support import ROOT

RECORDED = Path(
    os.environ.get("OPENLINEAGE_EVENTS") or ROOT.parent / "shared" / "openlineage-events"
)
needs_recorded = needs_folder(RECORDED, "OPENLINEAGE_EVENTS", "events recorded from producers")

PRODUCER = "https://example.com/etl/1.0"
SPEC = "https://openlineage.io/spec/2-0-2/OpenLineage.json#/$defs/"
LAKE = "s3://lake"


def recorded_lines():
    files = sorted(RECORDED.glob("*.jsonl"))
    assert files, f"no events in {RECORDED}: set OPENLINEAGE_EVENTS"
    return [line for file in files for line in file.read_bytes().splitlines()]


def facet(**members):
    return {"_producer": PRODUCER, "_schemaURL": SPEC + "BaseFacet", **members}


def dataset(name, *columns, namespace=LAKE, **facets):
    if columns:
        facets["schema"] = facet(fields=[{"name": each, "type": "string"} for each in columns])
    return {"namespace": namespace, "name": name, "facets": facets}


def input_field(name, field, namespace=LAKE, **members):
    return {"namespace": namespace, "name": name, "field": field, **members}


def copied(source, *columns, namespace=LAKE):
    """A `columnLineage` facet in which each column comes from the one of its name."""
    fields = {each: {"inputFields": [input_field(source, each, namespace)]} for each in columns}
    return facet(fields=fields)


def event(stage="COMPLETE", number=1, *, run_facets=None, job_facets=None, **members):
    """A RunEvent. By default it copies `raw.id` into `clean.id`."""
    return {
        "eventType": stage,
        "eventTime": "2026-11-03T09:15:00.123456Z",
        "producer": PRODUCER,
        "schemaURL": SPEC + "RunEvent",
        "run": {"runId": str(uuid.UUID(int=number, version=4)), "facets": run_facets or {}},
        "job": {"namespace": "etl", "name": "clean", "facets": job_facets or {}},
        "inputs": [dataset("raw", "id")],
        "outputs": [dataset("clean", "id", columnLineage=copied("raw", "id"))],
    } | members


def dataset_event(described, **members):
    return {
        "eventTime": "2026-11-03T09:15:00.123456Z",
        "producer": PRODUCER,
        "schemaURL": SPEC + "DatasetEvent",
        "dataset": described,
    } | members
