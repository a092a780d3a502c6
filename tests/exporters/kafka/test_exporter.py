"""On librdkafka's mock broker."""

import json

import pytest

from acl_lineage_pipeline import Pipeline, otlp
from acl_lineage_pipeline.errors import NotTried, Rejected, Retryable
from acl_lineage_pipeline.exporters.kafka._exporter import _in_order
from acl_lineage_pipeline.exporters.kafka._messages import Key, Message
from acl_lineage_pipeline.openlineage import render
from acl_lineage_pipeline.testing import check_exporter, dataset, definition
from tests.peers.kafka import mock_broker
from tests.peers.process import free_port
from tests.support import balanced, config_for, sample_facts


@pytest.fixture(scope="module")
def mock():
    with mock_broker() as broker:
        yield broker


def settings(broker, topic, encoding="otlp_proto"):
    logs = {"topic": topic, "encoding": encoding}
    return {"brokers": [broker.address], "logs": logs, "timeout": 60}


def export(config, facts):
    with Pipeline.from_dict(config_for({"kafka": config})) as pipeline:
        pipeline.submit(facts)
        assert pipeline.flush(120)
    books = pipeline.status()["exporters"]["kafka"]
    assert balanced(books)
    return books


@pytest.mark.parametrize("encoding", ["otlp_proto", "otlp_json", "openlineage"])
def test_the_exporter_contract(mock, encoding):
    check_exporter("kafka", settings(mock, mock.new_topic(), encoding))


@pytest.mark.parametrize(
    ("encoding", "read", "expected"),
    [
        ("otlp_proto", lambda value: otlp.decode_request(value, "proto").facts, lambda f: [f]),
        ("otlp_json", lambda value: otlp.decode_request(value, "json").facts, lambda f: [f]),
        ("openlineage", json.loads, render),
    ],
)
def test_a_dataset_has_one_key_and_partition_and_keeps_its_order(mock, encoding, read, expected):
    topic, facts = mock.new_topic(), sample_facts()
    assert export(settings(mock, topic, encoding), facts)["sent"] == len(facts)
    wanted, found, partitions = {}, {}, {}
    for fact in facts:
        named = fact.target or fact.job
        wanted.setdefault(f"{named.namespace}/{named.name}", []).append(expected(fact))
    for message in mock.read(topic):
        found.setdefault(message.key().decode(), []).append(read(message.value()))
        assert partitions.setdefault(message.key(), message.partition()) == message.partition()
    assert found == wanted
    assert len(set(partitions.values())) > 1


def test_a_fact_that_is_too_large_costs_no_other(mock):
    topic = mock.new_topic()
    small = definition(dataset("c.s.t", "id"))
    wide = definition(dataset("c.s.t", *(f"column_{n}" for n in range(500))))
    config = settings(mock, topic) | {
        "producer": {"max_message_bytes": 5000, "compression": "zstd"}
    }
    books = export(config, [small, wide, small])
    assert (books["sent"], books["rejected"], len(mock.read(topic))) == (2, 1, 2)
    assert "producer.max_message_bytes" in books["last_error"]


def test_without_a_broker_facts_are_retried_and_then_counted():
    config = {
        "brokers": [f"127.0.0.1:{free_port()}"],
        "timeout": 0.1,
        "retry_on_failure": {"max_retries": 1, "initial_interval": "1ms"},
    }
    books = export(config, sample_facts())
    assert (books["lost_retries"], books["retried"]) == (22, 22)
    assert books["last_error"].startswith("no answer within 0.1 s")


def test_a_new_topic_gets_the_kept_definitions(mock):
    old, new = mock.new_topic(), mock.new_topic()
    view = definition(dataset("c.s.v", "id"))
    with Pipeline.from_dict(config_for({"kafka": settings(mock, old)})) as pipeline:
        pipeline.submit(view)
        assert pipeline.flush(60)
        pipeline.reload(config_for({"kafka": settings(mock, new)}))
        assert pipeline.flush(60)
    assert [message.key() for message in mock.read(new)] == [b"acl://test/c.s.v"]


def test_a_fact_that_overtook_a_failed_one_goes_again():
    keys = [[b"a"], [b"b"], [b"c", b"d"], [b"e"], [b"a"], [b"b"], [b"c"], [b"e"]]
    groups = [[Message(Key(key, key), b"") for key in each] for each in keys]
    late = Retryable("late")
    outcomes = _in_order(groups, iter([late, Rejected("large"), None, late, *[None] * 5]))
    assert [outcome and type(outcome) for outcome in outcomes] == [
        *(Retryable, Rejected, Retryable, None),
        *(NotTried, None, NotTried, None),
    ]


def test_every_spelling_of_a_name_goes_to_the_partition_of_the_lower_case_one(mock):
    topic = mock.new_topic()
    for spell in (str.lower, str.upper, str.capitalize):
        export(settings(mock, topic), [definition(dataset(spell(f"c.s.t{n}"))) for n in range(12)])
    messages = mock.read(topic)
    assert len({message.key() for message in messages}) == 36
    assert len({(message.key().lower(), message.partition()) for message in messages}) == 12
