"""On librdkafka's mock broker."""

import json

import pytest

from acl_lineage_pipeline import Pipeline, otlp
from acl_lineage_pipeline.errors import ConfigError, NotTried, Rejected, Retryable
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


@pytest.mark.parametrize("encoding", ["proto", "json"])
@pytest.mark.parametrize(("given", "key"), [({}, b"logs"), ({"partition_key": "eu"}, b"eu")])
def test_otlp_messages_share_one_key_and_keep_their_order(mock, encoding, given, key):
    topic, facts = mock.new_topic(), sample_facts()
    export(settings(mock, topic, f"otlp_{encoding}") | given, facts)
    messages = mock.read(topic)
    assert {(each.key(), each.partition()) for each in messages} == {(key, messages[0].partition())}
    written = [otlp.decode_request(each.value(), encoding).facts for each in messages]
    assert [(fact.seq, fact.job) for (fact,) in written] == [(fact.seq, fact.job) for fact in facts]


@pytest.mark.parametrize("partition", [0, 1])
def test_a_given_partition_wins_over_the_hash(mock, partition):
    topic = mock.new_topic()
    export(settings(mock, topic) | {"partition": partition}, sample_facts())
    assert {each.partition() for each in mock.read(topic)} == {partition}


def test_events_cannot_share_one_key(mock):
    with pytest.raises(ConfigError, match="keyed by dataset"):
        export(settings(mock, "events", "openlineage") | {"partition_key": "eu"}, [])


def test_a_dataset_s_events_have_one_key_and_partition_and_keep_their_order(mock):
    topic, facts = mock.new_topic(), sample_facts()
    assert export(settings(mock, topic, "openlineage"), facts)["sent"] == len(facts)
    wanted, found, partitions = {}, {}, {}
    for fact in facts:
        named = fact.target or fact.job
        wanted.setdefault(f"{named.namespace}/{named.name}", []).append(render(fact))
    for message in mock.read(topic):
        found.setdefault(message.key().decode(), []).append(json.loads(message.value()))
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
    assert [b"c.s.v" in message.value() for message in mock.read(new)] == [True]


def test_a_fact_that_overtook_a_failed_one_goes_again():
    messages = [Message(Key(key, key), b"") for key in (b"a", b"b", b"a", b"b", b"c")]
    outcomes = _in_order(messages, [Retryable("late"), Rejected("large"), None, None, None])
    assert [each and type(each) for each in outcomes] == [Retryable, Rejected, NotTried, None, None]


def test_every_spelling_of_a_name_goes_to_the_partition_of_the_lower_case_one(mock):
    topic = mock.new_topic()
    for spell in (str.lower, str.upper, str.capitalize):
        export(
            settings(mock, topic, "openlineage"),
            [definition(dataset(spell(f"c.s.t{n}"))) for n in range(12)],
        )
    messages = mock.read(topic)
    assert len({message.key() for message in messages}) == 36
    assert len({(message.key().lower(), message.partition()) for message in messages}) == 12
