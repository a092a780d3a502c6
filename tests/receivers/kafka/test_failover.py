"""The catalogs behind a topic on Apache Kafka are right however often the reader changes."""

import base64
import contextlib
import itertools
import json
import random

import pytest
from confluent_kafka import KafkaException, Producer

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline.catalog import Catalog
from acl_lineage_pipeline.records import decode
from tests.backends.comparing import CheckedHistory
from tests.backends.doubles import BACKENDS, on_double
from tests.backends.generator import random_steps, seeds
from tests.backends.scenario import FAILURES, Grant, see
from tests.backends.test_cases import case_faults
from tests.backends.world import World
from tests.cases import CASES, case_rows
from tests.compat.stored import SECOND
from tests.peers.process import wait_until
from tests.producers import test_cases as producers
from tests.producers.sinks import opened
from tests.support import config_for

from .support import QUICK, books, exported, writer

pytestmark = pytest.mark.peers


@pytest.fixture(params=BACKENDS)
def backend(request):
    with on_double(request.param) as adapter:
        yield adapter


class Group:
    """A first tier, and two readers of one partition: one at work and one standing by."""

    def __init__(self, broker, backend, stack, processors=None):
        self.broker, self.backend, self.topic = broker, backend, broker.new_topic(1)
        self._stack, self._names = stack, itertools.count()
        self.first = stack.enter_context(writer(broker, self.topic, processors=processors))
        self.active = self._start()
        self._await_partition()
        self.standby = self._start()

    def config(self):
        kafka = {
            "brokers": [self.broker.address],
            "group_id": self.topic,
            "client_id": f"reader-{next(self._names)}",
            "logs": {"topics": [self.topic]},
        }
        exporter = {self.backend.exporter: self.backend.config() | {"timeout": 120}}
        return config_for(exporter, receivers={"kafka": kafka | QUICK | {"session_timeout": 60}})

    def _start(self):
        return self._stack.enter_context(Pipeline.from_dict(self.config()))

    def _await_partition(self):
        wait_until(lambda: books(self.active)["partitions"], "the partition", 240)

    def send(self, rows):
        self.first.submit(rows)
        assert self.first.flush(120)
        written = exported(self.first)["sent"]
        wait_until(lambda: self.broker.committed(self.topic, self.topic) == written, timeout=240)
        status = self.active.status()["exporters"][self.backend.exporter]
        assert not any(status[name] for name in FAILURES), status["last_error"]

    def fail_over(self):
        """Stop the reader at work for good. The other has seen none of the facts."""
        self.active.close()
        self.active = self.standby
        self._await_partition()
        self.standby = self._start()

    def crash(self, uncommitted):
        """Leave the group as a kill would: its last messages are delivered, but not committed."""
        offset = self.broker.committed(self.topic, self.topic) - uncommitted
        self.standby.close()
        self.active.close()
        wait_until(lambda: not self.broker.shares(self.topic), "an empty group")
        with self.broker.consumer(self.topic, self.topic) as (consumer, [place]):
            place.offset = offset

            def is_committed():
                with contextlib.suppress(KafkaException):  # a member is still on its way out
                    return consumer.commit(offsets=[place], asynchronous=False)

            wait_until(is_committed, "the commit")
        self.active = self._start()
        self._await_partition()
        self.standby = self._start()

    def swap(self):
        """Have the reader at work leave and rejoin, with its state and its exporter's caches."""
        wait_until(lambda: len(self.broker.shares(self.topic)) == 2, "both readers", 240)
        while not books(self.standby)["partitions"]:
            self.active.reload(self.config())
            wait_until(lambda: any(books(r)["partitions"] for r in (self.active, self.standby)))
        self.active, self.standby = self.standby, self.active


@pytest.fixture
def group(broker, backend):
    with contextlib.ExitStack() as stack:
        yield Group(broker, backend, stack)


def test_every_case_is_right_with_a_failover_at_any_point(backend, group):
    """Each copy of a case is cut at another row: in the middle of a RENAME, for one."""
    copies, before, after = [], [], []
    for case in CASES:
        count = len(case_rows(case))
        cuts = range(1, count) if case.startswith("dbt-in") else [count // 2]
        for cut in cuts:
            world = World()
            rows = [row | {"node": world.cluster} for row in world.adopt(case_rows(case))]
            copies.append((case, cut, world))
            before += rows[:cut]
            after += rows[cut:]
    group.send(before)
    group.fail_over()
    group.send(after)
    assert (
        books(group.active)["replayed"]
        == exported(group.first)["sent"] - books(group.active)["accepted"]
        > 0
    )
    found = {}
    for case, cut, backend.world in copies:
        if faults := case_faults(backend, case):
            found[case, cut] = faults
    assert found == {}


@pytest.mark.parametrize("case", producers.ANSWERS)
def test_other_producers_cases_are_right_with_a_failover_before_the_end(broker, tmp_path, case):
    """The readers share one catalog file, which must also judge exposure as if fed directly."""
    file = producers.FOLDER / f"{case}.jsonl"
    rows = list(map(json.loads, file.read_bytes().splitlines()))
    processors = {"rename": producers.JOINS_DBT}
    direct = config_for({"catalog": {"path": str(tmp_path / "direct.db")}}, processors=processors)
    with Pipeline.from_dict(direct) as pipeline:
        pipeline.submit(rows)
        assert pipeline.flush(120)
    with opened("catalog", tmp_path, []) as backend, contextlib.ExitStack() as stack:
        group = Group(broker, backend, stack, processors)
        group.send(rows[:-1])
        group.fail_over()
        group.send(rows[-1:])
    answers = producers.ANSWERS[case].items()
    assert [fault for each in answers for fault in producers.faults_of(backend, *each)] == []
    assert exposure_of(backend.path) == exposure_of(tmp_path / "direct.db")


def exposure_of(path):
    with Catalog.open(path) as catalog:
        report = catalog.exposure_report()
    return report.exposures(), report.unchecked


@pytest.mark.parametrize("seed", seeds(1))
def test_a_random_history_is_right_across_failovers(backend, group, seed):
    history, chance = CheckedHistory(backend.world, lists=seed % 2), random.Random(seed)
    rows = [row for step in random_steps(seed, 30) for row in history.take(step)]
    first, second, third = sorted(chance.sample(range(1, len(rows)), 3))
    group.send(rows[:first])
    group.fail_over()
    group.send(rows[first:second])
    group.swap()
    group.send(rows[second:third])
    group.crash(chance.randint(1, third))
    group.send(rows[third:])
    assert history.faults(backend.read, backend.limits) == []


def test_a_reader_that_gets_its_partition_back_undoes_what_the_other_wrote(backend, group):
    world, view = backend.world, backend.world.virtual("shop.main.latest")
    revoked = world.define(view, ["id"])
    granted = world.define(view, ["id"], tags=[("analyst", "select", "")])
    group.send([world.again(revoked)])
    group.swap()
    group.send([world.again(granted)])
    assert see(backend, view).grants == {Grant("analyst", "select")}
    group.swap()
    group.send([world.again(revoked)])
    assert see(backend, view).grants == set()
    assert books(group.active)["replayed"] == 1  # only what it had missed


def reader_into(broker, topic, exporters, **rest):
    kafka = {"brokers": [broker.address], "group_id": topic, "logs": {"topics": [topic]}, **QUICK}
    return Pipeline.from_dict(config_for(exporters, receivers={"kafka": kafka}, **rest))


@pytest.mark.parametrize("stored", [False, True])
def test_a_restart_replays_only_what_the_state_has_lost(broker, tmp_path, stored):
    topic, rows = broker.new_topic(1), case_rows("dbt-in-transaction")
    storage = {"file_storage": {"directory": str(tmp_path / "state")}} if stored else None
    catalog = {"catalog": {"path": str(tmp_path / "catalog.db")}}
    for part, total in ((rows[:4], 4), (rows[4:], len(rows))):
        broker.write(topic, [(0, json.dumps(row)) for row in part])
        with reader_into(broker, topic, catalog, extensions=storage) as only:
            wait_until(lambda total=total: broker.committed(topic, topic) == total)
    assert books(only)["replayed"] == (0 if stored else 4)


def test_the_messages_of_the_last_release_are_read_in_order(broker, tmp_path):
    """It spread them over the partitions by dataset, and gave each a header."""
    topic = broker.new_topic(4)
    producer = Producer({"bootstrap.servers": broker.address})
    for message in map(json.loads, SECOND.file("kafka.jsonl").read_bytes().splitlines()):
        producer.produce(topic, **message | {"value": base64.b64decode(message["value"])})
    assert producer.flush(60) == 0
    facts = SECOND.file("kafka-facts.jsonl").read_bytes().splitlines()
    rows = {"file": {"path": str(tmp_path / "rows.jsonl"), "encoding": "rows"}}
    with reader_into(broker, topic, rows) as only:
        wait_until(lambda: broker.committed(topic, topic) == 13)
        assert (books(only)["accepted"], books(only)["invalid"]) == (len(facts), 0)
    written = (tmp_path / "rows.jsonl").read_bytes().splitlines()
    assert list(map(decode, written)) == sorted(map(decode, facts), key=lambda fact: fact.time_ns)
