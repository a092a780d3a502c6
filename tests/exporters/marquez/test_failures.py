"""Requests, bad answers and `doctor`, on the double."""

import logging

import pytest

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline.component import Context
from acl_lineage_pipeline.errors import ConfigError
from acl_lineage_pipeline.exporters.marquez import MarquezExporter
from tests.backends.scenario import Edge, Grant, Key, deliver, see, started

from .model import Refusal


def refuse(double, method, ending, *answer, times=99):
    left = iter(range(times))

    def fault(asked, path):
        if asked == method and path.endswith(ending) and next(left, None) is not None:
            raise Refusal(*answer)

    double.fault = fault


def send_one(backend, row=None):
    world, retry = backend.world, {"initial_interval": "1ms"}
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
        ("POST", "/lineage", (201,), "lost_retries", "does not show it"),
        ("POST", "/lineage", (500,), "lost_retries", "HTTP 500"),
        ("POST", "MASKED", (404, {"message": "Field 'id' not found"}), "rejected", "not found"),
        ("GET", "main.v", (503,), "lost_retries", "HTTP 503"),
        ("GET", "main.v", (200, {"hello": 1}), "lost_retries", "not Marquez's"),
    ],
)
def test_a_fact_that_did_not_arrive_is_not_sent(doubled, method, ending, answer, counter, reason):
    refuse(doubled.double, method, ending, *answer)
    status = send_one(doubled)
    assert (status["sent"], status[counter]) == (0, 1)
    assert reason in status["last_error"]


def test_a_retry_goes_on_from_the_tag_that_failed(doubled):
    refuse(doubled.double, "POST", "MASKED", 500, times=1)
    assert send_one(doubled)["sent"] == 1
    assert len(doubled.double.events) == 1
    granted = {Grant("analyst", "select"), Grant("analyst", "masked", "id")}
    assert see(doubled, "shop.main.v").grants == granted


@pytest.mark.parametrize(
    ("job", "column", "reason"),
    [
        ("j", "c" * 256, "limit of 255 characters"),
        ("j", " ", "blank column name"),
        ("é" * 600, "id", "over 1024 bytes"),
    ],
)
def test_a_name_that_marquez_cannot_hold_is_rejected_unsent(doubled, job, column, reason):
    world = doubled.world
    edge = Edge(column, world.pg("orders"), "id")
    status = send_one(doubled, world.run(job, world.virtual("shop.main.t"), [edge]))
    assert (status["rejected"], doubled.writes()) == (1, 0)
    assert reason in status["last_error"]


def test_a_run_costs_one_write(doubled):
    world, table = doubled.world, doubled.world.virtual("shop.main.t")
    edge = Edge("id", Key(world.lake, "main.s"), "id")
    deliver(doubled, [world.define(table, ["id"], tags=[("etl", "visible", "id")])])
    before = doubled.writes()
    deliver(doubled, [world.run("load", table, [edge]) for _ in range(30)])
    assert doubled.writes() - before == 30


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
