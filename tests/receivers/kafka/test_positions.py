"""Where a group reads on, when Apache Kafka's topics change under it."""

import time

import pytest

from acl_lineage_pipeline._service.intake import Intake
from tests.peers.process import wait_until

from .support import arrived, books, by_dataset, held, numbers, reader, rows

pytestmark = pytest.mark.peers

LATEST = {"initial_offset": "latest"}
SMALL = {"sending_queue": {"queue_size": 10}}


@pytest.fixture
def gaps(monkeypatch):
    reported = []
    monkeypatch.setattr(Intake, "missed", lambda _intake, *gap: reported.append(gap))
    return reported


@pytest.mark.parametrize("paused", [True, False])
def test_a_topic_that_is_made_again_is_read_from_its_start(broker, sink, gaps, paused):
    topic = broker.new_topic(1)
    broker.write(topic, rows(range(1000), 1))
    release = held(sink)
    if not paused:
        release.set()
    with reader(broker, topic, sink.url, exporter=SMALL) as pipeline:
        wait_until(lambda: books(pipeline)["paused"] if paused else len(sink.events) == 1000)
        broker.delete_topic(topic)
        broker.new_topic(1, name=topic)
        broker.write(topic, rows(range(5000, 6200), 1))
        release.set()
        wait_until(lambda: arrived(sink) >= {*range(5000, 6200)})
        wait_until(lambda: broker.committed(topic, topic) == 1200)
        assert books(pipeline)["lost_positions"] == 1
    for seen in by_dataset(numbers(sink.events)).values():
        assert seen[-150:] == [*range(seen[-150], 6200, 8)]
        assert not paused or seen == sorted(set(seen))
    assert [reason for *_, reason in gaps] == ["the topic was replaced"]


def test_an_offset_that_was_committed_late_into_the_new_topic_is_not_believed(broker, sink):
    topic = broker.new_topic(1)
    broker.write(topic, rows(range(10), 1))
    with reader(broker, topic, sink.url):
        wait_until(lambda: broker.committed(topic, topic) == 10)
    with broker.consumer(topic, topic) as (consumer, places):
        old = consumer.committed(places, 60)
        broker.delete_topic(topic)
        broker.new_topic(1, name=topic)
        broker.write(topic, rows(range(10, 30), 1))
        consumer.commit(offsets=old, asynchronous=False)
    assert broker.committed(topic, topic) == 10
    with reader(broker, topic, sink.url):
        wait_until(lambda: broker.committed(topic, topic) == 20)
    assert arrived(sink) == {*range(30)}


def test_latest_applies_once_and_whatever_comes_later_is_read(broker, sink):
    topic, added = broker.new_topic(2), broker.new_topic(1)
    broker.write(topic, rows(range(6), 2))
    sink.answer = lambda _: 503
    never = LATEST | {"autocommit": {"interval": "1h"}}
    with reader(broker, topic, sink.url, receiver=never) as pipeline:
        broker.write(topic, [(0, value) for _, value in rows(range(10, 14))])  # perhaps too early
        wait_until(lambda: books(pipeline)["accepted"] == 4)
        assert broker.committed(topic, topic) == 6
    broker.add_partitions(topic, 4)
    broker.write(topic, rows(range(14, 22)))
    broker.write(added, rows([22], 1))
    sink.answer = lambda _: 200
    with reader(broker, topic, sink.url, receiver=LATEST | {"logs": {"topics": [topic, added]}}):
        wait_until(lambda: len(arrived(sink)) == 13)
        broker.add_partitions(topic, 5)
        broker.write(topic, rows([24], 5))
        wait_until(lambda: 24 in arrived(sink))
    assert arrived(sink) == {*range(10, 23), 24}


def test_latest_does_not_apply_again_to_a_group_whose_topic_was_replaced(broker, sink):
    topic = broker.new_topic(1)
    with reader(broker, topic, sink.url, receiver=LATEST) as pipeline:
        wait_until(lambda: books(pipeline)["partitions"])
    wait_until(lambda: not broker.shares(topic))
    broker.delete_topic(topic)
    broker.new_topic(1, name=topic)
    broker.write(topic, rows(range(5), 1))
    with reader(broker, topic, sink.url, receiver=LATEST):
        wait_until(lambda: len(sink.events) == 5)


@pytest.mark.parametrize(("initial", "deleted"), [("earliest", 25), ("latest", 25), ("latest", 30)])
def test_what_retention_deleted_is_counted_and_the_rest_is_read(
    broker, sink, gaps, initial, deleted
):
    topic, settings = broker.new_topic(1), {"initial_offset": initial}
    now_ms = time.time_ns() // 10**6
    with reader(broker, topic, sink.url, receiver=settings) as pipeline:
        broker.write(topic, rows(range(10), 1), timestamp=now_ms + 60_000)
        wait_until(lambda: broker.committed(topic, topic) == 10)
        assert books(pipeline)["lost_positions"] == 0
    broker.write(topic, rows(range(10, 30), 1), timestamp=now_ms + 61_000)
    broker.delete_before(topic, 0, deleted)
    with reader(broker, topic, sink.url, receiver=settings) as pipeline:
        wait_until(lambda: broker.committed(topic, topic) == 30)
        counts = [books(pipeline)[name] for name in ("accepted", "lost_positions", "lost_messages")]
    assert counts == [30 - deleted, 1, deleted - 10]
    [(since, until, _)] = gaps
    assert deleted == 30 or until - since == 10**9


def test_a_transactions_markers_leave_no_lag_and_are_no_loss(broker, sink):
    topic = broker.new_topic(1)
    broker.write_transaction(topic, rows(range(3), 1))
    broker.write_transaction(topic, rows(range(3, 6), 1))
    broker.write_transaction(topic, rows(range(6, 9), 1), commit=False)
    with reader(broker, topic, sink.url) as pipeline:
        wait_until(lambda: broker.committed(topic, topic) == 12)
        assert (books(pipeline)["lost_positions"], books(pipeline)["ignored"]) == (0, 0)
    assert arrived(sink) == {*range(6)}
