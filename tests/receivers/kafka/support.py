import json
import threading
import time
import uuid

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline.records import encode_row
from acl_lineage_pipeline.testing import dataset, write
from tests.support import config_for

QUICK = {"session_timeout": 6, "heartbeat_interval": 0.2, "autocommit": {"interval": 0.05}}
PATIENT = {"timeout": 300, "retry_on_failure": {"max_retries": 10**6, "max_interval": 0.05}}
SOURCE = dataset("shop.main.source", "id")


def fact(number, tables=8):
    """The `number`th write. `numbers` finds it again by its run id."""
    target = dataset(f"mart.main.table_{number % tables}", "id")
    return write(target, {"id": (SOURCE, "id")}, run_id=str(uuid.UUID(int=number, version=4)))


def spark_like_run(number):
    """A run's events, of which only some name the output, and the last another job."""
    source = {"namespace": "s3://lake", "name": f"raw/{number}"}
    target = {"namespace": "s3://lake", "name": f"clean/{number}"}
    steps = [("START", "load", [source], []), ("RUNNING", "load", [], [target])]
    return [
        {
            "eventType": kind,
            "eventTime": f"2026-11-03T09:{number:02}:0{second}Z",
            "producer": "https://example.com/spark",
            "schemaURL": "https://openlineage.io/spec/2-0-2/OpenLineage.json#/$defs/RunEvent",
            "run": {"runId": str(uuid.UUID(int=number, version=4))},
            "job": {"namespace": "spark", "name": f"{job}_{number}"},
            "inputs": inputs,
            "outputs": outputs,
        }
        for second, (kind, job, inputs, outputs) in enumerate(
            [*steps, ("COMPLETE", "plan", [], [])]
        )
    ]


def rows(numbers, partitions=4):
    """Messages for `Broker.write`. A dataset's facts share a partition."""
    return [(number % partitions, encode_row(fact(number))) for number in numbers]


def numbers(events):
    """(dataset, number) of each event, in order."""
    return [(e["outputs"][0]["name"], int(e["run"]["runId"][-12:], 16)) for e in events]


def by_dataset(pairs):
    grouped = {}
    for name, number in pairs:
        grouped.setdefault(name, []).append(number)
    return grouped


def reader_config(broker, topic, url, *, receiver=None, exporter=None, **rest):
    """The group is named after the topic."""
    kafka = {"brokers": [broker.address], "group_id": topic, "logs": {"topics": [topic]}, **QUICK}
    return config_for(
        {"openlineage": {"endpoint": url, **PATIENT, **(exporter or {})}},
        receivers={"kafka": kafka | (receiver or {})},
        **rest,
    )


def reader(*arguments, **options):
    return Pipeline.from_dict(reader_config(*arguments, **options))


def books(pipeline):
    return pipeline.status()["receivers"]["kafka"]


def writer(broker, topic, settings=None, **rest):
    kafka = {"brokers": [broker.address], "logs": {"topic": topic}, "timeout": 60}
    return Pipeline.from_dict(config_for({"kafka": kafka | (settings or {})}, **rest))


def exported(pipeline):
    return pipeline.status()["exporters"]["kafka"]


def held(sink):
    """Answers wait for the event that this returns."""
    release = threading.Event()
    sink.answer = lambda _: 200 if release.wait(300) else 503
    return release


def stays(condition, seconds):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert condition()
        time.sleep(0.2)


def arrived(sink):
    return {number for _, number in numbers(sink.events)}


def in_order(sink, count):
    return by_dataset(numbers(sink.events)) == {
        f"mart.main.table_{table}": list(range(table, count, 8)) for table in range(8)
    }


def saved(path, config):
    path.write_text(json.dumps(config))
    return path
