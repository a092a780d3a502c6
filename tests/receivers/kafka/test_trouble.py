"""What the status and `doctor` say when Apache Kafka is unwell, and what outlasts that."""

import logging

import pytest
import yaml

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline._kafka import connection as connecting
from tests.peers.process import free_port, wait_until
from tests.support import ROOT, sample_rows

from .support import books, exported, fact, reader, rows, writer

pytestmark = pytest.mark.peers


def failed_checks(broker, *topics):
    config = connecting.ConnectionConfig(brokers=(broker.address,))
    checks = connecting.Connection(config, logging.getLogger("test")).probe(topics)
    return {check.name: check.detail for check in checks if not check.ok}


def says(status, key, words):
    wait_until(lambda: words in (status()[key] or ""), f"{words!r} in {key}")


def test_one_missing_topic_of_two_is_named_while_the_other_flows(broker, sink):
    topic = broker.new_topic()
    missing = f"{topic}-missing"
    with reader(broker, topic, sink.url, receiver={"logs": {"topics": [topic, missing]}}) as both:
        broker.write(topic, rows(range(8)))
        wait_until(lambda: len(sink.events) == 8)
        says(lambda: books(both), "last_error", missing)
        assert [*failed_checks(broker, topic, missing)] == [f"topic {missing}"]
        broker.new_topic(name=missing)
        broker.write(missing, rows(range(8, 16)))
        wait_until(lambda: len(sink.events) == 16 and books(both)["last_error"] is None)


def test_a_compacted_topic_is_named(broker, sink):
    topic = broker.new_topic(1, config={"cleanup.policy": "compact,delete"})
    assert "compacted" in failed_checks(broker, topic)[f"topic {topic}"]
    with writer(broker, topic) as first, reader(broker, topic, sink.url) as second:
        says(lambda: exported(first), "broker_error", "compacted")
        says(lambda: books(second), "last_error", "compacted")


def test_a_writer_sees_new_partitions_within_seconds(broker):
    topic = broker.new_topic(1)
    with writer(broker, topic, {"logs": {"topic": topic, "encoding": "openlineage"}}) as pipeline:

        def is_spread():
            pipeline.submit([fact(number) for number in range(8)])
            assert pipeline.flush(60)
            return len({message.partition() for message in broker.read(topic)}) > 1

        assert not is_spread()
        broker.add_partitions(topic, 4)
        wait_until(is_spread, timeout=30)


def first_tier_example(broker, topic, tmp_path):
    """examples/kafka-in.yaml, with no time to spare: it would give up within a second."""
    config = yaml.safe_load((ROOT / "examples" / "kafka-in.yaml").read_text())
    config["receivers"]["otlp"] = {"protocols": {"http": {"endpoint": f"127.0.0.1:{free_port()}"}}}
    config["extensions"] = {"file_storage": {"directory": str(tmp_path)}}
    config["exporters"]["kafka"] |= {
        "brokers": [broker.address],
        "logs": {"topic": topic},
        "timeout": 0.5,
        "retry_on_failure": {"initial_interval": "1ms", "max_interval": "10ms"},
    }
    return Pipeline.from_dict(config)


def test_a_frozen_broker_is_named_and_the_first_tier_example_outlasts_it(
    broker, sink, tmp_path, monkeypatch
):
    monkeypatch.setattr(connecting, "_PROBE_SECONDS", 3.0)
    topic = broker.new_topic()
    with (
        first_tier_example(broker, topic, tmp_path) as first,
        reader(broker, topic, sink.url) as second,
    ):
        wait_until(lambda: books(second)["partitions"])
        with broker.frozen():
            first.submit(sample_rows())
            assert failed_checks(broker, topic) == {
                "reachable": "the brokers gave no answer within 3 s"
            }
            says(lambda: books(second), "last_error", "the brokers gave no answer")
            says(lambda: exported(first), "last_error", "the brokers gave no answer")
            # By now the batch's first fact is tried alone. Take it past every bounded retry.
            retried = exported(first)["retried"]
            wait_until(lambda: exported(first)["retried"] > retried + 11)
        wait_until(lambda: len({event["eventTime"] for event in sink.events}) == 22, timeout=120)
        wait_until(lambda: exported(first)["sent"] == 22 and books(second)["last_error"] is None)
