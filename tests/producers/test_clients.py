"""The OpenLineage project's own clients, over HTTP."""

import os
import subprocess
import uuid
from datetime import UTC, datetime
from pathlib import Path
from unittest import mock

import pytest
from openlineage.client import OpenLineageClient
from openlineage.client import event_v2 as events
from openlineage.client import facet_v2 as facets

from acl_lineage_pipeline.records import decode
from tests.peers.process import maven_classpath
from tests.producers.service import all_that_leaves, planted_in, recorded, recording

PLANTED = {f"PLANTED_{kind}" for kind in ("CONSTANT", "OWNER", "SOURCE_LINE", "VARIABLE")}
PRODUCER = "https://example.com/python-job"


def python_run():
    """The events of one run. The client adds the variable that its config names."""
    lineage, ownership = facets.column_lineage_dataset, facets.ownership_job
    column = lineage.Fields([lineage.InputField("s3://lake", "raw", "id")])
    described = {"columnLineage": lineage.ColumnLineageDatasetFacet({"id": column})}
    job_facets = {
        "sql": facets.sql_job.SQLJobFacet("SELECT id FROM raw WHERE name = 'PLANTED_CONSTANT'"),
        "sourceCode": facets.source_code_job.SourceCodeJobFacet("python", "PLANTED_SOURCE_LINE"),
        "ownership": ownership.OwnershipJobFacet([ownership.Owner("PLANTED_OWNER")]),
    }
    run_id = str(uuid.uuid4())
    return [
        events.RunEvent(
            eventType=stage,
            eventTime=datetime.now(UTC).isoformat(),
            producer=PRODUCER,
            run=events.Run(run_id),
            job=events.Job("etl", "clean", job_facets),
            outputs=[events.OutputDataset("s3://lake", "clean", facets=described)],
        )
        for stage in (events.RunState.START, events.RunState.COMPLETE)
    ]


def check_runs(folder, count):
    """`count` runs arrived whole, and of their planted values only the owner then leaves."""
    lines = recorded(folder)
    facts = [decode(line) for line in lines]
    assert [fact.event_type for fact in facts] == ["RUN_START", "RUN_COMPLETE"] * count
    for fact, line in zip(facts, lines, strict=True):
        (edge,) = fact.edges
        assert (fact.sources[0].name, edge.source_field, fact.target.name) == ("raw", "id", "clean")
        assert planted_in(line) == PLANTED
    assert planted_in(all_that_leaves(folder / "out", lines)) == {"PLANTED_OWNER"}


def test_openlineage_python_delivers_plain_gzipped_and_asynchronously(tmp_path):
    # The client also sets variables of its own, which would mislead the other producers.
    with recording(tmp_path) as url, mock.patch.dict(os.environ):
        os.environ.update(OPENLINEAGE_URL=url, PLANTED="PLANTED_VARIABLE")
        transports = [
            {},
            {"transport": {"type": "http", "url": url, "compression": "gzip"}},
            {"transport": {"type": "async_http", "url": url, "compression": "gzip"}},
        ]
        for transport in transports:
            config = {"facets": {"environment_variables": ["PLANTED"]}} | transport
            client = OpenLineageClient(config=config)
            for event in python_run():
                client.emit(event)
            assert client.close(120)
    check_runs(tmp_path, len(transports))


@pytest.mark.peers
def test_openlineage_java_delivers_plain_and_gzipped(tmp_path):
    classpath = maven_classpath("openlineage-java", "io.openlineage:openlineage-java:1.54.0")
    command = ["java", "-cp", classpath, Path(__file__).with_name("Emit.java")]
    with recording(tmp_path) as url:
        for more in ({}, {"COMPRESSION": "gzip"}):  # this client does not read OPENLINEAGE_URL
            transport = {"TYPE": "http", "URL": url} | more
            variables = {f"OPENLINEAGE__TRANSPORT__{key}": text for key, text in transport.items()}
            subprocess.run(command, env=os.environ | variables, check=True)
    check_runs(tmp_path, 2)
