"""What one more fact costs after a short history and after one ten times as long.

Each workload goes through a pipeline with a store and an embedded catalog, one step to a commit.
The figures are a step's CPU time, its bytes written, and its bytes in the queue while the catalog
is held up. It fails if any has more than doubled.
"""

import contextlib
import datetime
import sqlite3
import sys
import tempfile
import time
import uuid
from pathlib import Path

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline.facts import Job
from acl_lineage_pipeline.testing import dataset, definition, drop, write

LIMIT = 2
STEPS_MEASURED, STEPS_QUEUED = 40, 10
START = datetime.datetime.now(datetime.UTC) - datetime.timedelta(days=200)
COLUMNS = [f"column_{number}" for number in range(10)]


def _event(kind, step, inputs=(), outputs=()):
    streams = {"jobType": {"processingType": "STREAMING", "integration": "FLINK"}}
    return {
        "eventType": kind,
        "eventTime": (START + datetime.timedelta(minutes=step)).isoformat(),
        "producer": "https://example.com/flink",
        "run": {"runId": str(uuid.UUID(int=1))},
        "job": {"namespace": "flink", "name": "stream", "facets": streams},
        "inputs": list(inputs),
        "outputs": list(outputs),
    }


def _start_of_stream():
    """A job in which each of 100 columns comes from 40 topics: 4,000 edges."""
    topics = [{"namespace": "kafka://broker", "name": f"topic_{number}"} for number in range(40)]
    fields = {
        f"column_{number}": {"inputFields": [t | {"field": f"column_{number}"} for t in topics]}
        for number in range(100)
    }
    sink = {"namespace": "iceberg://lake", "name": "db.sink"}
    return _event("START", 0, topics, [sink | {"facets": {"columnLineage": {"fields": fields}}}])


def heartbeats(step):
    return [_event("RUNNING", step) if step else _start_of_stream()]


def new_files(step):
    file = {"namespace": "s3://landing", "name": f"in/part-{step}.json"}
    return [_event("RUNNING", step, [file]) if step else _start_of_stream()]


def _at(hour, order):
    return {
        "time_ns": int(START.timestamp() + 3600 * hour + order) * 10**9,
        "seq": 9 * hour + order,
    }


def _copied(source):
    return {name: (source, name) for name in COLUMNS}


def hourly_exports(hour):
    raw, model = dataset("shop.main.raw", *COLUMNS), dataset("mart.main.model", *COLUMNS)
    path = f"export/{START + datetime.timedelta(hours=hour):%Y-%m-%d/%H}"
    export = dataset(path, *COLUMNS, namespace="s3://lake", physical=True)
    return [
        drop(model, **_at(hour, 1)),
        write(model, _copied(raw), job=Job("acl://test", "build"), **_at(hour, 2)),
        definition(model, **_at(hour, 3)),
        write(export, _copied(model), job=Job("acl://test", "export"), **_at(hour, 4)),
    ]


def ad_hoc_statements(step):
    raw, table = dataset("shop.main.raw", *COLUMNS), dataset("mart.main.table", *COLUMNS)
    sql = f"INSERT INTO t SELECT {', '.join(f'f_{step}_{n}(c)' for n in range(140))} FROM raw"
    job = Job("acl://test", f"sql:{step:016x}")
    return [write(table, _copied(raw), job=job, sql=sql, **_at(step, 1))]


WORKLOADS = {
    "heartbeats": (heartbeats, 100),
    "new_files": (new_files, 150),
    "hourly_exports": (hourly_exports, 50),
    "ad_hoc_statements": (ad_hoc_statements, 190),
}


def _used():
    written = Path("/proc/self/io").read_text().partition("wchar:")[2].split()[0]
    return time.process_time(), int(written)


def cost_of_a_step(pipeline, workload, steps):
    before = _used()
    for step in steps:
        pipeline.submit(workload(step))
        pipeline.flush(timeout=600)
    return [(now - then) / len(steps) for then, now in zip(before, _used(), strict=True)]


def queue_space_of_a_step(pipeline, workload, steps, catalog):
    with contextlib.closing(sqlite3.connect(catalog, timeout=600)) as other_writer:
        other_writer.execute("BEGIN IMMEDIATE")
        for step in steps:
            pipeline.submit(workload(step))
        queued = pipeline.status()["exporters"]["catalog"]["queue_bytes"]
    pipeline.flush(timeout=600)
    return queued / len(steps)


def measure(name):
    """Print a step's cost at both ages, and return the largest of the ratios."""
    (workload, young), costs, done = WORKLOADS[name], [], 0
    with tempfile.TemporaryDirectory() as folder:
        config = {
            # The exposure check runs by the clock, so whether one fell within the few steps that
            # are timed would be chance. `year` counts it.
            "exporters": {"catalog": {"path": f"{folder}/catalog.db", "check_exposure": False}},
            "extensions": {"file_storage": {"directory": folder, "fsync": False}},
        }
        with Pipeline.from_dict(config) as pipeline:
            for age in (young, 10 * young):
                for first in range(done, age, 50):
                    steps = range(first, min(first + 50, age))
                    pipeline.submit([fact for step in steps for fact in workload(step)])
                    pipeline.flush(timeout=600)
                timed = range(age, age + STEPS_MEASURED)
                held = range(timed.stop, done := timed.stop + STEPS_QUEUED)
                seconds, written = cost_of_a_step(pipeline, workload, timed)
                queued = queue_space_of_a_step(pipeline, workload, held, f"{folder}/catalog.db")
                costs.append((seconds, written, queued))
                print(
                    f"{name:18} after {age:5,}: {seconds * 1e3:6.1f} ms, "
                    f"{written / 1e3:6,.0f} kB written, {queued:6,.0f} bytes queued",
                    flush=True,
                )
            status = pipeline.status()["exporters"]["catalog"]
    if status["sent"] + status["skipped"] != status["events"]:
        raise SystemExit(f"not every fact was delivered: {status}")
    return max(old / young for young, old in zip(*costs, strict=True))


if __name__ == "__main__":
    if grown := [name for name in sys.argv[1:] or WORKLOADS if measure(name) > LIMIT]:
        sys.exit(f"over {LIMIT} times: {', '.join(grown)}")
