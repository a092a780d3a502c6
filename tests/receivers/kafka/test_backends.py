"""The catalogs' doubles behind a consumer group, in the orders that are worst for them.

A first tier writes to librdkafka's mock broker, and the test itself plays the group: it decides
which instance gets which message, and when.
"""

import asyncio
import contextlib
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from acl_lineage_pipeline import Pipeline, http
from acl_lineage_pipeline._kafka.conclusions import concluded
from acl_lineage_pipeline._sync import loop
from acl_lineage_pipeline.exporters.openmetadata import _writing
from acl_lineage_pipeline.receivers.kafka._messages import read
from acl_lineage_pipeline.settings import Limits
from tests.backends import scenario
from tests.backends.doubles import BACKENDS, on_double
from tests.backends.scenario import FAILURES, RENAMED, Edge, Grant, see
from tests.backends.test_cases import case_faults
from tests.cases import case_rows
from tests.peers.kafka import mock_broker
from tests.support import config_for

from .support import writer


@pytest.fixture(params=BACKENDS)
def backend(request):
    with on_double(request.param) as adapter:
        yield adapter


class Group:
    def __init__(self, broker, backend):
        self.broker = broker
        self.backend = backend

    def partitions(self, rows):
        """What a first tier makes of `rows`, with a partition for each key."""
        topic, partitions, limits = self.broker.new_topic(), {}, Limits()
        with writer(self.broker, topic) as first:
            first.submit(rows)
            assert first.flush(120)
        for message in self.broker.read(topic):
            facts = read(message.value(), None, "otlp_proto", limits).facts
            facts = concluded(facts, message.headers(), limits)
            partitions.setdefault(message.key().lower(), []).extend(facts)
        return sorted(partitions.values(), key=lambda facts: facts[0].time_ns)

    @contextlib.contextmanager
    def instance(self):
        """Yields its `submit`. Its receiver reads nothing, but makes it one of a group."""
        name, topic = self.backend.exporter, self.broker.new_topic()
        kafka = {"brokers": [self.broker.address], "group_id": topic, "logs": {"topics": [topic]}}
        config = config_for({name: self.backend.config()}, receivers={"kafka": kafka})
        with Pipeline.from_dict(config) as pipeline:

            def submit(*facts):
                assert pipeline.submit(facts) == len(facts)
                assert pipeline.flush(240)
                status = pipeline.status()["exporters"][name]
                assert not any(status[failure] for failure in FAILURES), status["last_error"]

            yield submit

    def deliver(self, *partitions):
        """One after the other, each through an instance of its own."""
        for facts in partitions:
            with self.instance() as submit:
                submit(*facts)


@pytest.fixture
def group(backend, monkeypatch):
    monkeypatch.setattr(loop, "_SECOND_LOOK_SECONDS", 0)
    with mock_broker() as broker:
        yield Group(broker, backend)


@pytest.mark.parametrize("step", [1, -1], ids=["oldest first", "newest first"])
@pytest.mark.parametrize("case", ["dbt-in-transaction", "dbt-fixed-model-autocommit"])
def test_a_dbt_case_is_right_in_either_order_of_its_datasets(backend, group, case, step):
    group.deliver(*group.partitions(backend.world.adopt(case_rows(case)))[::step])
    assert case_faults(backend, case) == []


def test_columns_lineage_and_role_tags_are_right_when_every_reader_comes_first(backend, group):
    group.deliver(*reversed(group.partitions(backend.world.sample())))
    scenario.check_columns(backend)
    scenario.check_lineage(backend)
    scenario.check_grants(backend)
    assert scenario.is_gone(backend, RENAMED)
    types = see(backend, scenario.CUSTOMERS).types
    assert (types["ssn"] == "") == (backend.exporter == "marquez")  # as the how-to says


def test_a_read_after_the_drop_of_a_name_that_the_backend_never_had(backend, group):
    group.deliver(*group.partitions(backend.world.sample()[17:19]))
    assert scenario.is_gone(backend, RENAMED)


def test_a_partition_that_comes_back_finds_what_another_instance_wrote(backend, group):
    world, view = backend.world, backend.world.virtual("shop.main.latest")
    revoked = world.define(view, ["id"])
    granted = world.define(view, ["id"], tags=[("analyst", "select", "")])
    with group.instance() as first_owner:
        first_owner(world.again(revoked))
        group.deliver([world.again(granted)])
        assert see(backend, view).grants == {Grant("analyst", "select")}
        first_owner(world.again(revoked))
    assert see(backend, view).grants == set()


COLUMNS = ["a", "b", "c"]
TAGS = [("analyst", "select", ""), ("analyst", "masked", "a"), ("analyst", "masked", "b")]


def damage(backend, table):
    """What is not as `COLUMNS` and `TAGS` define it."""
    try:
        seen = see(backend, table)
    except AssertionError:  # Purview's reader insists that labels and `acl_roles` agree
        return {"role tags"}
    return {
        *(["columns"] if seen.columns != COLUMNS else []),
        *(["role tags"] if seen.grants != {Grant(*tag) for tag in TAGS} else []),
    }


def test_a_reader_of_what_another_instance_defined_meanwhile(backend, group):
    world = backend.world
    table, first, second = (world.virtual(f"shop.main.{name}") for name in ("t", "v1", "v2"))
    with group.instance() as reader:
        reader(world.run("one", first, [Edge("a", table, "a")]))
        group.deliver([world.define(table, COLUMNS, tags=TAGS)])
        reader(world.run("two", second, [Edge("b", table, "b")]))
        reader(world.run("one", first, [Edge("a", table, "a")]))
    assert damage(backend, table) == set()
    assert see(backend, first).edges == {Edge("a", table, "a")}
    assert see(backend, second).edges == {Edge("b", table, "b")}


class Interloper:
    """An instance that delivers a row between two requests of another.

    Where `waits(fact)`, it takes its second look only once the other has finished.
    """

    def __init__(self, monkeypatch, submit, *, waits):
        self._countdown, self._delivering = [], None
        self._pool = self._finished = self._written = None
        request, look_again = http.Backend.request, loop.Loop._look_again

        async def interrupted(*arguments, **options):
            if self._countdown and (row := self._countdown.pop()):
                self._delivering = self._pool.submit(submit, row)
                self._delivering.add_done_callback(lambda _: self._written.set())
                await asyncio.to_thread(self._written.wait, 240)
            return await request(*arguments, **options)

        async def after_the_other(looking, items, *arguments):
            if self._delivering and waits(items[0].fact):
                self._written.set()
                await asyncio.to_thread(self._finished.wait, 240)
            await look_again(looking, items, *arguments)

        monkeypatch.setattr(http.Backend, "request", interrupted)
        monkeypatch.setattr(loop.Loop, "_look_again", after_the_other)

    def cuts_in(self, row, point, other):
        """Deliver `row` after `point` requests of `other()`. False if that makes no more."""
        self._written, self._finished = threading.Event(), threading.Event()
        with ThreadPoolExecutor(1) as self._pool:
            self._countdown = [row, *[None] * point]
            other()
            self._finished.set()
            if self._countdown:
                self._countdown = []
                return False
            self._delivering.result()
        self._delivering = None
        return True


@pytest.mark.parametrize("reader_is", ["prompt", "slow"])
def test_a_definition_that_lands_between_two_requests_of_a_reader(
    backend, group, monkeypatch, reader_is
):
    """At each such point in turn. A prompt reader has finished by the definer's second look."""
    world, at_once, after_a_resend = backend.world, set(), set()
    with group.instance() as definer, group.instance() as reader:
        second = Interloper(
            monkeypatch, definer, waits=lambda fact: reader_is == "prompt" and not fact.is_run
        )
        reader(*world.sample()[:9])  # so that what is set up once is there
        for point in itertools.count():
            table, view = (world.virtual(f"shop.main.{name}{point}") for name in "tv")
            definition = world.define(table, COLUMNS, tags=TAGS)
            run = world.run(f"job{point}", view, [Edge("a", table, "a")])
            if not second.cuts_in(definition, point, partial(reader, run)):
                break
            assert see(backend, view).edges == {Edge("a", table, "a")}
            at_once |= damage(backend, table)
            definer(world.again(definition))
            after_a_resend |= damage(backend, table)
    assert point > 1
    when_slow = {"marquez": {"columns"}, "purview": {"role tags"}}  # as the how-to says
    assert at_once == (when_slow.get(backend.exporter, set()) if reader_is == "slow" else set())
    assert after_a_resend == set()


@pytest.mark.parametrize("before", ["read", "unknown"])
def test_a_read_that_lands_between_two_requests_of_a_definer(backend, group, monkeypatch, before):
    """At each such point in turn. The definer has finished by the reader's second look."""
    world = backend.world
    monkeypatch.setattr(_writing, "_WORTH_A_BULK_CALL", 1)  # OpenMetadata's bulk call overwrites
    with group.instance() as definer, group.instance() as reader:
        second = Interloper(monkeypatch, reader, waits=lambda fact: fact.is_run)
        definer(*world.sample()[:9])  # so that what is set up once is there
        for point in itertools.count():
            table, view = (world.virtual(f"shop.main.{name}{point}") for name in "tv")
            edges = [Edge("a", table, "a"), Edge("b", table, "b")]
            if before == "read":
                reader(world.run(f"first{point}", view, edges[:1]))
            run = world.run(f"second{point}", view, edges)
            definition = world.define(table, COLUMNS, tags=TAGS)
            if not second.cuts_in(run, point, partial(definer, definition)):
                break
            assert see(backend, view).edges == set(edges), point
            assert damage(backend, table) == set(), point
    assert point > 1


def test_one_job_that_writes_through_two_instances_keeps_all_its_edges(backend, group):
    world = backend.world
    edges = {
        world.virtual(f"mart.main.t{n}"): Edge("id", world.pg(f"source_{n}"), "id")
        for n in range(3)
    }
    runs = [world.run("nightly", target, [edge]) for target, edge in edges.items()]
    with group.instance() as one:
        one(runs[0])
        group.deliver([runs[1]])
        one(runs[2])
    for target, edge in edges.items():
        seen = see(backend, target)
        assert (seen.sources, seen.edges) == ({edge.source}, {edge})
