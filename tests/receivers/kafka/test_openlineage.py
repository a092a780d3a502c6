"""Other producers' events on Apache Kafka: from their own transport, and between two tiers."""

import json
import uuid
from datetime import UTC, datetime

import pytest
from openlineage.client import OpenLineageClient, event_v2, facet_v2

from acl_lineage_pipeline.openlineage import render
from acl_lineage_pipeline.records import decode
from tests.peers.process import wait_until
from tests.support import by_time

from .support import books, reader, spark_like_run, writer

pytestmark = pytest.mark.peers

SECRET = "planted-source-line"


def emit_a_run(broker, topic):
    """With the real client's Kafka transport."""
    transport = {"type": "kafka", "topic": topic, "config": {"bootstrap.servers": broker.address}}
    client = OpenLineageClient(config={"transport": transport})
    lineage = facet_v2.column_lineage_dataset
    source = lineage.InputField("postgres://db:5432", "shop.public.people", "ssn")
    facets = {
        "columnLineage": lineage.ColumnLineageDatasetFacet({"tax_id": lineage.Fields([source])})
    }
    code = facet_v2.source_code_job.SourceCodeJobFacet("python", SECRET)
    run = {
        "run": event_v2.Run(str(uuid.uuid4())),
        "job": event_v2.Job("nightly", "copy_people", {"sourceCode": code}),
        "producer": "https://example.com/nightly",
    }
    states = event_v2.RunState
    for state, datasets in [
        (states.START, {"inputs": [event_v2.InputDataset(source.namespace, source.name)]}),
        (
            states.COMPLETE,
            {"outputs": [event_v2.OutputDataset("s3://lake", "people", facets=facets)]},
        ),
    ]:
        now = datetime.now(UTC).isoformat()
        client.emit(event_v2.RunEvent(eventType=state, eventTime=now, **run, **datasets))
    client.close()


def test_the_python_clients_transport_is_read_without_its_other_facets(broker, sink):
    topic = broker.new_topic(3)
    emit_a_run(broker, topic)
    with reader(broker, topic, sink.url) as pipeline:
        wait_until(lambda: broker.committed(topic, topic) == 2)
        assert (books(pipeline)["accepted"], books(pipeline)["invalid"]) == (2, 0)
        assert books(pipeline)["facets_dropped"] >= 2
    start, complete = by_time(sink.events)
    assert (start["eventType"], complete["eventType"]) == ("START", "COMPLETE")
    assert complete["producer"] == "https://example.com/nightly"
    [field] = complete["outputs"][0]["facets"]["columnLineage"]["fields"]["tax_id"]["inputFields"]
    assert (field["name"], field["field"]) == ("shop.public.people", "ssn")
    assert SECRET not in json.dumps(sink.events)


def test_with_every_facet_kept_it_is_a_relay(broker, sink):
    topic = broker.new_topic(3)
    emit_a_run(broker, topic)
    with reader(broker, topic, sink.url, receiver={"keep_facets": ["*"]}):
        wait_until(lambda: len(sink.events) == 2)
    assert by_time(sink.events) == [json.loads(message.value()) for message in broker.read(topic)]


@pytest.mark.parametrize("encoding", ["otlp_proto", "otlp_json", "openlineage"])
def test_runs_pass_two_tiers_whole_and_each_in_one_partition(broker, sink, encoding):
    topic = broker.new_topic(3)
    events = [event for number in range(12) for event in spark_like_run(number)]
    logs = {"topic": topic, "encoding": encoding}
    with writer(broker, topic, {"logs": logs}) as first:
        assert first.submit(events) == len(events)
        assert first.flush(60)
    with reader(broker, topic, sink.url):
        wait_until(lambda: len(sink.events) == len(events))
    assert by_time(sink.events) == by_time([render(decode(event)) for event in events])
    messages = broker.read(topic)
    for run_id in {event["run"]["runId"] for event in events}:
        assert len({m.partition() for m in messages if run_id.encode() in m.value()}) == 1
    assert (len({message.partition() for message in messages}) > 1) == (encoding == "openlineage")
