import json
import uuid

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline.records import encode_row
from acl_lineage_pipeline.testing import dataset, write
from tests.support import config_for

QUICK = {"session_timeout": 6, "heartbeat_interval": 0.3, "autocommit": {"interval": 0.05}}
PATIENT = {"timeout": 300, "retry_on_failure": {"max_retries": 10**6, "max_interval": 0.05}}
SOURCE = dataset("shop.main.source", "id")


def fact(number, tables=8):
    """The `number`th write. `numbers` finds it again by its run id."""
    target = dataset(f"mart.main.table_{number % tables}", "id")
    return write(target, {"id": (SOURCE, "id")}, run_id=str(uuid.UUID(int=number, version=4)))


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


def saved(path, config):
    path.write_text(json.dumps(config))
    return path
