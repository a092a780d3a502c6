"""A run that comes before its parent leaves the parent under its own job, and that job unharmed."""

import uuid

import pytest

from tests.backends.described import Producer
from tests.backends.scenario import deliver
from tests.producers.events import event, facet

from .backend import job_path


@pytest.fixture
def parent(backend):
    return Producer(backend.world)


def child_of(parent, number, namespace):
    """The end of a run of the job `step`, under run `number` of `parent`."""
    named = {"namespace": parent.job[0], "name": parent.job[1]}
    facets = {"parent": facet(run={"runId": parent.run_id(number)}, job=named)}
    return event(
        eventTime=parent.end(number, seconds=3)["eventTime"],
        run={"runId": str(uuid.uuid4()), "facets": facets},
        job={"namespace": namespace, "name": "step"},
        inputs=[],
        outputs=[],
    )


def job(backend, key):
    response = backend.http.get(job_path(key))
    return None if response.status_code == 404 else response.raise_for_status().json()


def states(backend, key):
    return {run["id"]: run["state"] for run in job(backend, key)["latestRuns"]}


def test_marquez_makes_a_missing_parent_beside_its_child_and_clears_its_description(
    backend, parent
):
    elsewhere = f"spark-{backend.world.id}"
    for each in (parent.end(1), child_of(parent, 2, elsewhere), child_of(parent, 3, parent.job[0])):
        backend.http.post("/lineage", json=each).raise_for_status()
    assert states(backend, (elsewhere, "clean")) == {parent.run_id(2): "COMPLETED"}
    assert job(backend, parent.job)["description"] is None


@pytest.mark.parametrize("order", ["in a backlog", "child first"])
def test_a_parent_in_another_namespace_keeps_its_run(backend, parent, order):
    elsewhere = f"spark-{backend.world.id}"
    start, end = parent.start(1), parent.end(1)
    children = [child_of(parent, 1, elsewhere) for _ in range(3)]
    batches = [[start, *children, end]] if order == "in a backlog" else [children, [start], [end]]
    deliver(backend, *batches)
    assert states(backend, parent.job) == {parent.run_id(1): "COMPLETED"}
    assert job(backend, parent.job)["latestRun"]["durationMs"] == 5000
    assert job(backend, (elsewhere, "clean")) is None
    assert len(states(backend, (elsewhere, "clean.step"))) == 3


def test_a_parent_that_has_not_reported_keeps_its_description_and_edges(backend, parent):
    deliver(backend, [parent.end(1)], [child_of(parent, 2, parent.job[0])])
    assert states(backend, parent.job) == {parent.run_id(1): "COMPLETED", parent.run_id(2): "NEW"}
    assert job(backend, parent.job)["description"] == "Clean it"
    assert backend.writers(parent.clean) == {"clean": {parent.raw}}
