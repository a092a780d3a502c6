"""How long `/healthz` waits while a batch of 200 `select *` models over 200 columns is derived."""

import json
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

from benchmarks.harness import COMMAND
from tests.peers.process import free_port, listening, running
from tests.producers.events import dataset, event, facet

MODELS = COLUMNS = 200


def model(number):
    """Each reads the one before it, so no statement or set of columns has been seen."""
    source = f"db.main.m{number}"
    columns = [f"column_{n}" for n in range(COLUMNS)] if number == 0 else []
    selected = ", ".join(columns) or "*"
    facets = {
        "sql": facet(
            query=f"with s as (select {selected} from {source}) select * from s", dialect="duckdb"
        ),
        "jobType": facet(integration="DBT", jobType="MODEL", processingType="BATCH"),
    }
    return event(
        run={"runId": str(uuid.uuid4())},
        job={"namespace": "dbt", "name": f"m{number + 1}", "facets": facets},
        inputs=[dataset(source, namespace="duckdb://db")],
        outputs=[dataset(f"db.main.m{number + 1}", namespace="duckdb://db")],
    )


def main():
    events, status = free_port(), free_port()
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(1) as pool:
        folder = Path(name)
        config = {
            "receivers": {"openlineage": {"endpoint": f"127.0.0.1:{events}"}},
            "exporters": {"file": {"path": str(folder / "out.jsonl")}},
            "extensions": {
                "status": {"endpoint": f"127.0.0.1:{status}"},
                "file_storage": {"directory": str(folder / "state")},
            },
        }
        (folder / "config.yaml").write_text(json.dumps(config))
        command = [*COMMAND, "run", "--config", folder / "config.yaml"]
        with (
            running(
                command, log=folder / "log", ready=lambda: listening(events) and listening(status)
            ),
            httpx.Client(trust_env=False, timeout=120) as client,
        ):
            url = f"http://127.0.0.1:{events}/api/v1/lineage/batch"
            batch = [model(number) for number in range(MODELS)]
            start, waits = time.perf_counter(), []
            posted = pool.submit(client.post, url, json=batch)
            while not posted.done() or (folder / "out.jsonl").read_bytes().count(b"\n") < MODELS:
                asked = time.perf_counter()
                client.get(f"http://127.0.0.1:{status}/healthz").raise_for_status()
                waits.append(time.perf_counter() - asked)
                time.sleep(0.01)
                if posted.done():
                    posted.result().raise_for_status()
            seconds = time.perf_counter() - start
        last = json.loads((folder / "out.jsonl").read_bytes().splitlines()[-1])
    if len(last["outputs"][0]["facets"]["columnLineage"]["fields"]) != COLUMNS:
        raise SystemExit("the last model does not have its column lineage")
    print(
        f"{MODELS * COLUMNS} edges in {seconds:.1f} s; /healthz waited at most {max(waits):.3f} s"
    )


if __name__ == "__main__":
    main()
