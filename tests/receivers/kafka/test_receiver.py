"""On librdkafka's mock broker."""

import json
import signal
import threading

from acl_lineage_pipeline import Pipeline
from tests.peers.process import free_port, running, wait_until
from tests.support import COMMAND, by_time, cli, config_for, sample_events, sample_rows

from .support import books, by_dataset, numbers, reader, reader_config, rows, saved


def test_two_tiers_give_the_same_events_as_one(mock, sink):
    topic = mock.new_topic()
    exporter = {"kafka": {"brokers": [mock.address], "logs": {"topic": topic}, "timeout": 60}}
    with Pipeline.from_dict(config_for(exporter)) as first:
        first.submit(sample_rows())
        assert first.flush(60)
    with reader(mock, topic, sink.url) as second:
        wait_until(lambda: mock.committed(topic, topic) == 22)
        assert books(second)["partitions"] == [f"{topic}[{number}]" for number in range(4)]
    assert by_time(sink.events) == by_time(sample_events())


def test_bad_messages_are_counted_and_passed(mock, sink, caplog):
    topic = mock.new_topic()
    bad = [b"\x0a\xff not protobuf", b'{"payload": {"event_type": "WHAT"}}', b" " * 5000, None]
    mock.write(topic, [(0, value) for value in bad])
    bomb = {"compression.type": "zstd", "message.max.bytes": 10**8, "batch.size": 10**8}
    mock.write(topic, [(0, bytes(40 << 20))] * 2, bomb | {"linger.ms": 50_000})
    mock.write(topic, rows([0, 4]))
    with reader(mock, topic, sink.url, limits={"max_request_size": 4000}) as pipeline:
        wait_until(lambda: mock.committed(topic, topic) == 8)
        counts = [books(pipeline)[name] for name in ("accepted", "invalid", "ignored")]
    assert counts == [2, 5, 1]
    assert f"{topic}[0] offset 2: larger than max_request_size" in caplog.text
    assert f"{topic}[0] offset 5: Decompression" in caplog.text


def test_an_offset_waits_for_its_fact_and_a_full_queue_pauses(mock, sink):
    topic, backend_up = mock.new_topic(), threading.Event()
    mock.write(topic, rows(range(8)))
    small = {"sending_queue": {"queue_size": 10}}
    with reader(mock, topic, sink.url, exporter=small) as pipeline:
        wait_until(lambda: mock.committed(topic, topic) == 8)
        sink.answer = lambda _: 200 if backend_up.wait(120) else 503
        mock.write(topic, rows(range(8, 1000)))
        wait_until(lambda: books(pipeline)["paused"])
        assert books(pipeline)["accepted"] < 300
        assert mock.committed(topic, topic) == 8
        backend_up.set()
        wait_until(lambda: mock.committed(topic, topic) == 1000)
        assert not books(pipeline)["paused"]
    assert list(by_dataset(sorted(numbers(sink.events))).values()) == [
        list(range(table, 1000, 8)) for table in range(8)
    ]
    assert all(seen == sorted(seen) for seen in by_dataset(numbers(sink.events)).values())


def test_a_stuck_fact_holds_back_only_its_own_partition(mock, sink):
    topic = mock.new_topic()
    mock.write(topic, rows(range(40)))
    sink.answer = lambda request: 503 if b"table_1" in request.body else 200
    with reader(mock, topic, sink.url):
        wait_until(lambda: len(sink.events) == 35)
        assert wait_until(lambda: (n := mock.committed(topic, topic)) >= 30 and n) == 30


def test_a_stop_commits_what_was_delivered_and_no_more(mock, sink):
    topic = mock.new_topic()
    mock.write(topic, rows(range(40)))
    never = {"autocommit": {"interval": "1h"}}
    with reader(mock, topic, sink.url, receiver=never) as pipeline:
        wait_until(lambda: pipeline.status()["exporters"]["openlineage"]["sent"] == 40)
        sink.answer = lambda _: 503
        mock.write(topic, rows(range(40, 50)))
        wait_until(lambda: books(pipeline)["accepted"] == 50)
        assert mock.committed(topic, topic) == 0
    assert wait_until(lambda: mock.committed(topic, topic)) == 40


def test_a_stored_fact_is_committed_before_it_is_delivered(mock, sink, tmp_path):
    topic = mock.new_topic()
    mock.write(topic, rows(range(20)))
    sink.answer = lambda _: 503
    stored = {"sending_queue": {"storage": "file_storage"}}
    storage = {"file_storage": {"directory": str(tmp_path)}}
    with reader(mock, topic, sink.url, exporter=stored, extensions=storage) as pipeline:
        wait_until(lambda: mock.committed(topic, topic) == 20)
        assert pipeline.status()["exporters"]["openlineage"]["queue_fill"] == 20


def test_it_starts_and_stops_while_the_brokers_are_down(mock, sink, tmp_path):
    nowhere = {"brokers": [f"127.0.0.1:{free_port()}"]}
    config = reader_config(mock, "facts", sink.url, receiver=nowhere)
    command, log = (
        [*COMMAND, "run", "--config", saved(tmp_path / "c.yaml", config)],
        tmp_path / "log",
    )

    def complains():
        return all(words in log.read_text() for words in ("Connection refused", "ready"))

    with running(command, log=log, ready=complains) as process:
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0


def test_doctor_reads_nothing(mock, sink, tmp_path):
    topic = mock.new_topic()
    mock.write(topic, rows(range(4)))
    config = saved(tmp_path / "config.yaml", reader_config(mock, topic, sink.url))
    findings = json.loads(cli("doctor", "--json", "--config", config).stdout)["receivers::kafka"]
    assert {check["name"]: check["ok"] for check in findings} == dict.fromkeys(
        ["reachable", "TLS", "password", f"topic {topic}"], True
    )
    assert mock.committed(topic, topic) == 0
