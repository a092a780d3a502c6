"""A description that a steward edits while facts flow is not put back."""

import pytest

from tests.backends.described import Producer
from tests.backends.scenario import Edge, assert_clean, deliver, see, started
from tests.producers.events import SPEC, facet

from .backend import job_path


def edit_after(backend, method, nth, edit):
    """Call `edit` once, when the exporter's `nth` request with this method has taken effect."""
    double, requests = backend.double, []

    def hold(request, moment):
        if moment == "after" and request.method == method:
            requests.append(request)
            if len(requests) == nth:
                double.hold = lambda request, moment: None
                edit()

    double.hold = hold


@pytest.mark.parametrize(("side", "column"), [("input", ""), ("output", ""), ("output", "id")])
def test_an_edit_between_two_runs_stays(doubled, side, column):
    world = doubled.world
    keys = {"input": world.virtual("shop.main.s"), "output": world.virtual("shop.main.t")}
    runs = [world.run("load", keys["output"], [Edge("id", keys["input"], "id")]) for _ in range(6)]
    deliver(doubled, runs[:1])
    doubled.annotate(keys[side], column, "GOLD", "Old")
    edit_after(doubled, "POST", 2, lambda: doubled.annotate(keys[side], column, "GOLD", "New"))
    deliver(doubled, runs[1:])
    assert see(doubled, keys[side]).descriptions == {column: "New"}


@pytest.mark.parametrize("method", ["DELETE", "PUT"])
@pytest.mark.parametrize("column", ["", "id"])
def test_an_edit_between_two_writes_of_one_fact_stays(doubled, method, column):
    world, view = doubled.world, doubled.world.virtual("shop.main.v")
    deliver(doubled, [world.define(view, ["id"], tags=[("intern", "visible", "id")])])
    edit_after(doubled, method, 1, lambda: doubled.annotate(view, column, "GOLD", "New"))
    deliver(doubled, [world.define(view, ["id"], tags=[("analyst", "masked", "id")])])
    seen = see(doubled, view)
    assert seen.descriptions == {column: "New"}
    assert [grant.role for grant in seen.grants] == ["analyst"]


@pytest.mark.parametrize("is_sibling", [False, True])
def test_a_jobs_new_description_stays(doubled, is_sibling):
    world, table = doubled.world, doubled.world.virtual("shop.main.t")
    first, second = (Edge("id", world.pg(name), "id") for name in "ab")
    edge = second if is_sibling else first
    deliver(doubled, [world.run("load", table, [first]), world.run("load", table, [edge])])
    job = doubled.double.model.jobs[f"{world.cluster}/client/flight", max(doubled.writers(table))]
    edit_after(doubled, "POST", 1, lambda: setattr(job, "description", "Nightly"))
    deliver(doubled, [world.run("load", table, [edge]) for _ in range(3)])
    assert job.description == "Nightly"


def test_the_description_of_a_job_of_failed_runs_stays(doubled):
    world, table = doubled.world, doubled.world.virtual("shop.main.t")
    deliver(doubled, [world.run("load", table, [Edge("id", world.pg("a"), "id")])])
    deliver(doubled, [world.run("load", table, [], outcome="ABORT")])
    job = doubled.double.model.jobs[max(doubled.double.model.jobs)]
    job.description = "Rollbacks"
    deliver(doubled, [world.run("load", table, [], outcome="ABORT")])
    assert (len(job.runs), job.description) == (2, "Rollbacks")


@pytest.mark.parametrize("name", ["load", "2load"], ids=["with a graph", "with none"])
def test_a_job_that_is_edited_between_runs_keeps_its_description(backend, name):
    world, table = backend.world, backend.world.virtual("shop.main.t")
    runs = [world.run(name, table, [Edge("id", world.pg("a"), "id")]) for _ in range(4)]
    key = f"{world.cluster}/client/flight", name
    with started(backend) as submit:
        submit(runs[:2])
        about = {"documentation": facet(description="Nightly")}
        job = {"namespace": key[0], "name": name, "facets": about}
        edges = {"inputs": [world.pg("a")._asdict()], "outputs": [table._asdict()]}
        backend.post(schemaURL=f"{SPEC}JobEvent", job=job, **edges).raise_for_status()
        assert_clean(submit(runs[2:]), 4)
    assert backend.http.get(job_path(key)).json()["description"] == "Nightly"


def test_a_known_job_is_checked_in_the_graph_and_its_start_is_sent_once(doubled):
    producer, paths = Producer(doubled.world), []
    with started(doubled) as submit:
        submit([producer.end(0)])
        doubled.double.fault = lambda method, path: paths.append(path)
        for each in (producer.start(1), producer.end(1)):
            submit([each])
    assert paths
    assert not [path for path in paths if "/jobs/" in path]
    assert [each.get("eventType") for each in doubled.double.events].count("START") == 1
