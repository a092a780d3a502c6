"""Several instances in one group, on Apache Kafka."""

import contextlib
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline.records import encode_row
from tests.peers.process import running, wait_until
from tests.support import COMMAND, ROOT

from .support import (
    books,
    by_dataset,
    fact,
    held,
    in_order,
    numbers,
    reader,
    reader_config,
    rows,
    saved,
    stays,
)

pytestmark = pytest.mark.peers

FACTS, TABLES, PARTITIONS = 6000, 120, 12


class Backend:
    """Takes batches of events, and holds its answers while it has `limit` or more."""

    def __init__(self):
        self.arrivals = []
        self.limit = float("inf")

    def __call__(self, request):
        sender = request.headers["X-Instance"]
        self.arrivals.extend([(*pair, sender) for pair in numbers(request.json)])
        wait_until(lambda: len(self.arrivals) < self.limit, timeout=400)
        return 200

    def fill_to(self, limit):
        self.limit = limit
        wait_until(lambda: len(self.arrivals) >= limit, f"{limit} events", timeout=300)


def test_one_instance_killed_and_one_added_lose_nothing_and_keep_order(broker, sink, tmp_path):
    topic = broker.new_topic(PARTITIONS)
    backend = sink.answer = Backend()

    def instance(name):
        exporter = {"batch": True, "headers": {"X-Instance": name}}
        receiver = {"client_id": name, "drain_timeout": 300}
        config = reader_config(broker, topic, sink.url, receiver=receiver, exporter=exporter)
        command = [*COMMAND, "run", "--config", saved(tmp_path / f"{name}.yaml", config)]
        log = tmp_path / f"{name}.log"
        return running(command, log=log, ready=lambda: "ready" in log.read_text())

    def write(start, end):
        facts = ((n % PARTITIONS, encode_row(fact(n, TABLES))) for n in range(start, end))
        broker.write(topic, facts)

    def shared_by(names):
        even = dict.fromkeys(names, PARTITIONS // len(names))
        wait_until(lambda: broker.shares(topic) == even, f"a group of {names}", timeout=300)

    with contextlib.ExitStack() as stack:
        processes = {name: stack.enter_context(instance(name)) for name in "abc"}
        shared_by("abc")
        backend.limit = 1500
        write(0, 5400)
        backend.fill_to(1500)
        busiest = backend.arrivals[-1][2]  # its last batch is here, but it has had no answer
        processes.pop(busiest).kill()
        shared_by(list(processes))
        backend.fill_to(3600)
        processes["d"] = stack.enter_context(instance("d"))
        backend.limit = float("inf")
        shared_by(list(processes))
        write(5400, FACTS)
        wait_until(lambda: broker.committed(topic, topic) == FACTS, "the last commit", timeout=300)
    assert [process.returncode for process in processes.values()] == [0, 0, 0]

    assert {number for _, number, _ in backend.arrivals} == set(range(FACTS))
    assert {sender for *_, sender in backend.arrivals} == set("abcd")
    repeats = 0
    for arrivals in by_dataset((name, rest) for name, *rest in backend.arrivals).values():
        assert arrivals[0][0] < TABLES <= FACTS <= arrivals[-1][0] + TABLES
        for (earlier, sender), (later, next_sender) in itertools.pairwise(arrivals):
            if later != earlier + TABLES:  # only the killed one's heir may go back
                assert later <= earlier
                assert sender == busiest != next_sender
                repeats += 1
    assert repeats


def test_a_full_queue_pauses_without_leaving_the_group(broker, sink, caplog):
    caplog.set_level("INFO")
    topic, release = broker.new_topic(), held(sink)
    broker.write(topic, rows(range(1000)))
    with reader(broker, topic, sink.url, exporter={"sending_queue": {"queue_size": 10}}) as only:
        wait_until(lambda: books(only)["paused"])
        stays(lambda: broker.shares(topic) == {"acl-lineage": 4}, 8)  # past the session timeout
        assert books(only)["accepted"] < 300
        assert broker.committed(topic, topic) == 0
        release.set()
        wait_until(lambda: broker.committed(topic, topic) == 1000)
    assert in_order(sink, 1000)
    assert caplog.text.count(f"reading {topic}") == 1


@pytest.mark.parametrize("stored", [False, True])
def test_a_partition_moves_only_once_its_facts_are_delivered(broker, sink, tmp_path, stored):
    topic, release = broker.new_topic(), held(sink)
    broker.write(topic, rows(range(1500)))
    queue = {"queue_size": 300} | ({"storage": "file_storage"} if stored else {})
    options = {
        "exporter": {"sending_queue": queue},
        "extensions": {"file_storage": {"directory": str(tmp_path)}},
    }
    with reader(broker, topic, sink.url, **options) as old:
        wait_until(lambda: books(old)["paused"])
        with reader(broker, topic, sink.url, receiver={"client_id": "new"}) as new:
            wait_until(lambda: "new" in broker.shares(topic))
            stays(lambda: not books(new)["partitions"], 2)
            release.set()
            wait_until(lambda: len(books(new)["partitions"]) == 2)
            broker.write(topic, rows(range(1500, 1600)))
            wait_until(lambda: len(sink.events) >= 1600)
            assert books(new)["accepted"] >= 50
            assert books(old)["undrained"] == 0
    assert in_order(sink, 1600)


def test_a_drain_is_bounded_and_what_it_left_is_read_again(broker, sink):
    topic, release = broker.new_topic(), held(sink)
    broker.write(topic, rows(range(40)))
    with reader(broker, topic, sink.url, receiver={"drain_timeout": 0.5}) as old:
        wait_until(lambda: books(old)["accepted"] == 40)
        with reader(broker, topic, sink.url) as new:
            wait_until(lambda: books(new)["accepted"] == 20)
            assert books(old)["undrained"] == 2
            release.set()
            wait_until(lambda: broker.committed(topic, topic) == 40)
            assert old.flush(60)
            # Of each of the four datasets that moved, one fact was on its way and four were not.
            assert old.status()["exporters"]["openlineage"]["skipped"] == 16


def test_a_reload_keeps_the_partitions_until_their_facts_are_delivered(broker, sink):
    topic, release = broker.new_topic(), held(sink)
    broker.write(topic, rows(range(200)))
    with reader(broker, topic, sink.url) as old, ThreadPoolExecutor() as pool:
        try:
            wait_until(lambda: books(old)["accepted"] == 200)
            changed = reader_config(broker, topic, sink.url, receiver={"client_id": "reloaded"})
            reloading = pool.submit(old.reload, changed)
            with reader(broker, topic, sink.url, receiver={"client_id": "other"}) as other:
                broker.write(topic, rows(range(200, 300)))
                stays(lambda: not books(other)["accepted"], 2)
                release.set()
                reloading.result(120)
                wait_until(lambda: broker.committed(topic, topic) == 300)
                assert books(old)["undrained"] == 0
        finally:
            release.set()
    assert in_order(sink, 300)


def test_a_reload_that_cannot_drain_says_so(broker, sink):
    topic, release = broker.new_topic(), held(sink)
    broker.write(topic, rows(range(40)))
    with reader(broker, topic, sink.url, receiver={"drain_timeout": 0.2}) as pipeline:
        wait_until(lambda: books(pipeline)["accepted"] == 40)
        pipeline.reload(reader_config(broker, topic, sink.url))
        release.set()
        assert books(pipeline)["undrained"] == 4
        wait_until(lambda: broker.committed(topic, topic) == 40)


def test_the_second_tier_example_waits_out_a_refused_key(broker, sink):
    example = yaml.safe_load((ROOT / "examples" / "kafka-out.yaml").read_text())
    exporter = {k: v for k, v in example["exporters"]["marquez"].items() if k != "endpoint"}
    exporter["retry_on_failure"] = {"initial_interval": "1ms", "max_interval": "20ms"}
    topic = broker.new_topic()
    broker.write(topic, rows(range(200)))
    sink.answer = lambda _: 401
    with reader(broker, topic, sink.url, exporter=exporter) as pipeline:
        wait_until(lambda: pipeline.status()["exporters"]["openlineage"]["retried"] > 100)
        assert broker.committed(topic, topic) == 0
        sink.answer = lambda _: 200
        wait_until(lambda: broker.committed(topic, topic) == 200)
    assert in_order(sink, 200)


def test_an_exporter_that_is_renamed_in_an_outage_gets_the_whole_backlog(broker, sink):
    topic, small = broker.new_topic(), {"sending_queue": {"queue_size": 300}}
    broker.write(topic, rows(range(1200)))
    sink.answer = lambda _: 503
    config = reader_config(broker, topic, sink.url, exporter=small)
    with Pipeline.from_dict(config) as pipeline:
        wait_until(lambda: books(pipeline)["paused"])
        config["exporters"] = {"openlineage/new": config["exporters"]["openlineage"]}
        config["service"]["pipelines"]["logs"]["exporters"] = ["openlineage/new"]
        pipeline.reload(config)
        wait_until(lambda: pipeline.status()["exporters"]["openlineage/new"]["retried"])
        assert broker.committed(topic, topic) == 0
        sink.answer = lambda _: 200
        wait_until(lambda: broker.committed(topic, topic) == 1200)
    assert in_order(sink, 1200)


def test_a_reload_goes_on_where_it_was(broker, sink):
    topic = broker.new_topic()
    broker.write(topic, rows(range(100)))
    with reader(broker, topic, sink.url, receiver={"autocommit": {"interval": "1h"}}) as pipeline:
        wait_until(lambda: pipeline.status()["exporters"]["openlineage"]["sent"] == 100)
        pipeline.reload(reader_config(broker, topic, sink.url))
        broker.write(topic, rows(range(100, 200)))
        wait_until(lambda: broker.committed(topic, topic) == 200)
    assert in_order(sink, 200)
