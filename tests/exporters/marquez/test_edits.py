"""A description that a steward edits while facts flow is not put back."""

import pytest

from tests.backends.scenario import Edge, deliver, see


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
