"""openlineage-python, sending the same facts as the same events. It strips nothing.

python -m benchmarks.peer FACTS URL TRANSPORT CONCURRENCY
"""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import attrs
from openlineage.client import event_v2 as events
from openlineage.client.facet_v2 import RunFacet, job_type_job, schema_dataset, sql_job
from openlineage.client.facet_v2 import column_lineage_dataset as lineage
from openlineage.client.transport.async_http import AsyncHttpConfig, AsyncHttpTransport
from openlineage.client.transport.http import HttpConfig, HttpTransport
from requests import Session

READING = threading.Lock()


@attrs.define
class AclRunFacet(RunFacet):
    client: str
    issuer: str
    roles: list
    approximate: bool
    truncated: bool


def event_of(line):
    row = json.loads(line)
    payload = row["payload"]
    datasets = payload["datasets"]
    target = datasets[payload["outputs"][0]]
    columns = {}
    for edge in payload["edges"]:
        source = datasets[edge["source"]]
        steps = [lineage.Transformation(edge["type"], edge["subtype"])]
        field = lineage.InputField(source["namespace"], source["name"], edge["source_field"], steps)
        columns.setdefault(edge["target_field"], []).append(field)
    fields = [schema_dataset.SchemaDatasetFacetFields(**field) for field in target["schema"]]
    output_facets = {
        "schema": schema_dataset.SchemaDatasetFacet(fields),
        "columnLineage": lineage.ColumnLineageDatasetFacet(
            {name: lineage.Fields(inputs) for name, inputs in columns.items()}
        ),
    }
    job_facets = {
        "jobType": job_type_job.JobTypeJobFacet("BATCH", "DUCKDB_ACL", "QUERY"),
        "sql": sql_job.SQLJobFacet(payload["sql"], payload["dialect"]),
    }
    own = AclRunFacet(*map(payload.get, ("client", "issuer", "roles", "approximate", "truncated")))
    return events.RunEvent(
        eventTime=datetime.fromtimestamp(row["ts"] / 1e6, UTC).isoformat(),
        eventType=events.RunState.COMPLETE,
        run=events.Run(payload["run_id"], {"duckdb_acl": own}),
        job=events.Job(**payload["job"], facets=job_facets),
        inputs=[
            events.InputDataset(datasets[i]["namespace"], datasets[i]["name"])
            for i in payload["inputs"]
        ],
        outputs=[events.OutputDataset(target["namespace"], target["name"], output_facets)],
    )


def send_sync(lines, url):
    session = Session()
    session.trust_env = False  # otherwise every request scans the environment for proxies
    transport = HttpTransport(HttpConfig(url=url, session=session))
    while line := next_line(lines):
        transport.emit(event_of(line))


def next_line(lines):
    with READING:
        return lines.readline()


def main(path, url, kind, concurrency):
    with open(path, "rb") as lines:
        if kind == "http":  # one transport a thread
            with ThreadPoolExecutor(concurrency) as threads:
                list(threads.map(send_sync, [lines] * concurrency, [url] * concurrency))
        else:
            config = AsyncHttpConfig(url, max_concurrent_requests=concurrency)
            transport = AsyncHttpTransport(config)
            for line in lines:
                transport.emit(event_of(line))
            transport.close(-1)


if __name__ == "__main__":
    main(*sys.argv[1:4], int(sys.argv[4]))
