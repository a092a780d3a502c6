"""Requests, bad answers and `doctor`, on the double."""

import logging

import pytest

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline.component import Context
from acl_lineage_pipeline.errors import ConfigError
from acl_lineage_pipeline.exporters.marquez import MarquezExporter
from tests.backends.scenario import Edge, Grant, Key, deliver, see, started

from .backend import named
from .model import Refusal


def refuse(double, method, ending, *answer, times=99):
    left = iter(range(times))

    def fault(asked, path):
        if asked == method and path.endswith(ending) and next(left, None) is not None:
            raise Refusal(*answer)

    double.fault = fault


def send_one(backend, row=None):
    world, retry = (
        backend.world,
        {"initial_interval": "1ms", "max_retries": 3, "on_refused_key": "reject"},
    )
    backend.config = lambda: {"endpoint": backend.url, "retry_on_failure": retry}
    tags = [("analyst", "select", ""), ("analyst", "masked", "id")]
    with started(backend) as submit:
        return submit([row or world.define(world.virtual("shop.main.v"), ["id"], tags=tags)])


@pytest.mark.parametrize(
    ("method", "ending", "answer", "counter", "reason"),
    [
        ("POST", "/lineage", (500, {"code": 400, "message": "bad time"}), "rejected", "bad time"),
        ("POST", "/lineage", (422, {"errors": ["no job"]}), "rejected", "no job"),
        ("POST", "/lineage", (200, {}), "rejected", "not stored"),
        ("POST", "/lineage", (201,), "rejected", "not found"),
        ("POST", "/lineage", (500,), "lost_retries", "HTTP 500"),
        ("PUT", "main.v", (200, {"hello": 1}), "lost_retries", "not Marquez's"),
        ("GET", "main.v", (503,), "lost_retries", "HTTP 503"),
        ("GET", "main.v", (200, {"hello": 1}), "lost_retries", "not Marquez's"),
    ],
)
def test_a_fact_that_did_not_arrive_is_not_sent(doubled, method, ending, answer, counter, reason):
    refuse(doubled.double, method, ending, *answer)
    status = send_one(doubled)
    assert (status["sent"], status[counter]) == (0, 1)
    assert reason in status["last_error"]


GRANTED = {Grant("analyst", "select"), Grant("analyst", "masked", "id")}


@pytest.mark.parametrize("status", [403, 404, 405])
def test_without_the_bulk_route_tags_go_one_by_one(doubled, status):
    refuse(doubled.double, "PUT", "", status)
    assert send_one(doubled)["sent"] == 1
    assert see(doubled, "shop.main.v").grants == GRANTED


def test_a_definition_with_many_tags_costs_two_writes(doubled):
    world, columns = doubled.world, [f"c{number}" for number in range(20)]
    tags = [(f"role{number}", "visible", column) for number in range(5) for column in columns]
    deliver(doubled, [world.define(world.virtual("shop.main.first"), ["id"])])
    before = doubled.writes()
    edges = [Edge(column, world.pg("t"), column) for column in columns]
    deliver(doubled, [world.define(world.virtual("shop.main.v"), columns, edges, tags=tags)])
    assert doubled.writes() - before == 2
    assert see(doubled, "shop.main.v").grants == {Grant(*tag) for tag in tags}


def test_facets_outlast_a_failure_between_the_bulk_route_and_its_event(doubled):
    key = doubled.world.virtual("shop.main.v")
    doubled.post_dataset(named(key, [("id", "VARCHAR")], ownership={"owners": []}))
    deliver(doubled, [doubled.world.define(key, ["id"])])
    refuse(doubled.double, "POST", "/lineage", 503)
    assert send_one(doubled)["lost_retries"] == 1
    assert doubled.get(key)["facets"] == {}
    refuse(doubled.double, "POST", "/lineage", times=0)
    assert send_one(doubled)["sent"] == 1
    assert doubled.get(key)["facets"].keys() >= {"ownership", "schema", "tags"}


def test_two_writers_that_first_name_one_dataset_at_once_both_arrive(doubled):
    world, double = doubled.world, doubled.double
    edge = Edge("id", world.pg("orders"), "id")

    def overtake(_request, moment):
        if moment == "during":
            double.hold = lambda request, moment: None
            doubled.post_dataset(named(edge.source, [("id", "int4")]))

    double.hold = overtake
    status = send_one(doubled, world.run("load", world.virtual("shop.main.t"), [edge]))
    assert (status["sent"], status["retried"]) == (1, 1)
    assert see(doubled, "shop.main.t").edges == {edge}
    assert see(doubled, edge.source).types == {"id": "int4"}


@pytest.mark.parametrize(("job", "column"), [("j", "c" * 256), ("j", " "), ("é" * 2000, "id")])
def test_a_name_that_marquez_cannot_hold_is_respelled(backend, job, column):
    world, table = backend.world, backend.world.virtual("shop.main.t")
    deliver(backend, [world.run(job, table, [Edge(column, world.pg("orders"), "id")])])
    [edge], [name] = see(backend, table).edges, backend.writers(table)
    assert (edge.column[:200], name[:200]) == (column[:200], job[:200])


def test_a_run_costs_one_write_unless_it_repeats_within_the_interval(doubled):
    world, table = doubled.world, doubled.world.virtual("shop.main.t")
    edge = Edge("id", Key(world.lake, "main.s"), "id")
    deliver(doubled, [world.define(table, ["id"], tags=[("etl", "visible", "id")])])
    before = doubled.writes()
    deliver(doubled, [world.run("load", table, [edge]) for _ in range(30)])
    assert doubled.writes() - before == 30
    doubled.settings["repeat_interval"] = "1h"
    deliver(doubled, [world.run("load", table, [edge]) for _ in range(30)])
    assert doubled.writes() - before == 31


def test_a_mapping_to_a_namespace_that_would_break_marquez_is_refused():
    exporter = {"endpoint": "http://127.0.0.1:1", "namespaces": {"a": {"namespace": "my db"}}}
    service = {"pipelines": {"logs": {"exporters": ["marquez"]}}}
    with pytest.raises(ConfigError, match="letters, digits"):
        Pipeline.from_dict({"exporters": {"marquez": exporter}, "service": service})


async def failed_checks(url):
    context = Context(id="marquez", host=None, logger=logging.getLogger("marquez"))
    exporter = MarquezExporter(MarquezExporter.Config(endpoint=url), context)
    await exporter.start()
    try:
        checks = await exporter.check()
    finally:
        await exporter.shutdown()
    assert all(check.fix for check in checks if not check.ok)
    return [check.name for check in checks if not check.ok]


async def test_doctor_passes_marquez_and_fails_a_wrong_base_url(backend):
    assert await failed_checks(backend.url) == []
    assert await failed_checks(f"{backend.url}/api/v1") == ["API"]


@pytest.mark.parametrize(
    ("method", "answer", "failed"),
    [
        ("GET", (401,), "key"),
        ("GET", (200, {"status": "up"}), "API"),
        ("POST", (403,), "write"),
        ("POST", (200,), "write"),
    ],
)
async def test_doctor_names_what_is_wrong(double, method, answer, failed):
    refuse(double, method, "", *answer)
    assert await failed_checks(double.url) == [failed]
