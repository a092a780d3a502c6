"""Other producers' details reach Marquez through us as they do directly."""

import json
import re
import uuid
from datetime import datetime
from urllib.parse import quote

import pytest

from acl_lineage_pipeline import Pipeline
from tests.backends.described import DELETED, URL, Producer
from tests.backends.scenario import assert_clean, deliver, started
from tests.backends.world import World
from tests.producers.events import dataset_event, facet, needs_recorded, recorded_lines

from .backend import job_path, named
from .driving import Driver


@pytest.fixture
def producer(backend):
    return Producer(backend.world)


def run_of(backend, run_id):
    return backend.http.get(f"/jobs/runs/{run_id}").raise_for_status().json()


def job_of(backend, producer):
    return backend.http.get(job_path(producer.job)).raise_for_status().json()


def test_a_run_shows_as_running_and_its_job_keeps_its_edges_meanwhile(backend, producer):
    with started(backend) as submit:
        for number in (1, 2):
            submit([producer.start(number)])
            assert job_of(backend, producer)["latestRun"]["state"] == "RUNNING"
            if number == 2:
                assert backend.writers(producer.clean) == {"clean": {producer.raw}}
            submit([producer.end(number)])
            run = run_of(backend, producer.run_id(number))
            assert (run["state"], run["durationMs"]) == ("COMPLETED", 5000)
    assert backend.writers(producer.clean) == {"clean": {producer.raw}}


@pytest.mark.parametrize("order", ["together", "late", "again"])
def test_a_run_has_its_duration_however_its_start_comes(backend, producer, order):
    start, end = producer.start(1), producer.end(1)
    batches = {
        "together": [[start, end]],
        "late": [[end], [start]],
        "again": [[start, end], [start]],
    }
    deliver(backend, *batches[order])
    run = run_of(backend, producer.run_id(1))
    assert (run["state"], run["durationMs"]) == ("COMPLETED", 5000)
    assert backend.writers(producer.clean) == {"clean": {producer.raw}}


def test_repeat_interval_leaves_no_run_running(doubled):
    producer, doubled.settings["repeat_interval"] = Producer(doubled.world), "1h"
    starts, ends = ([make(n) for n in range(3)] for make in (producer.start, producer.end))
    deliver(doubled, starts[:2], ends[:2], starts[2:], ends[2:])
    assert [run.state for run in doubled.double.model.runs.values()] == ["COMPLETED"] * 2


def test_details_become_facets_and_deleted_ones_are_marked(backend, producer):
    deliver(backend, [producer.end(1)])
    job, facets = job_of(backend, producer), backend.get(producer.clean)["facets"]
    assert (job["description"], job["facets"]["sourceCodeLocation"]["url"]) == ("Clean it", URL)
    assert (
        facets["ownership"]["owners"]
        == job["facets"]["ownership"]["owners"]
        == [{"name": "user:ann"}]
    )
    assert facets["version"]["datasetVersion"] == "7"
    assert backend.get(producer.raw)["facets"]["dataQualityMetrics"]["rowCount"] == 5
    deliver(backend, [producer.end(2, text="Sort")])
    assert job_of(backend, producer)["description"] == "Sort it"
    gone = dict.fromkeys(["documentation", "ownership"], DELETED)
    of_job = gone | dict.fromkeys(["sql", "jobType", "sourceCodeLocation"], DELETED)
    deliver(backend, [producer.end(3, job=of_job, dataSource=DELETED, custom=DELETED, **gone)])
    facets = backend.get(producer.clean)["facets"]
    assert [facets[name].get("_deleted") for name in ("custom", "ownership")] == [True, True]
    assert not job_of(backend, producer)["description"]


def test_a_dataset_event_deletes_a_facet_that_we_would_repeat(backend, producer):
    backend.post_dataset(named(producer.clean, [("id", "text")], custom={"a": 1}))
    deliver(backend, [producer.end(1)])
    assert backend.get(producer.clean)["facets"]["custom"]["a"] == 1
    deliver(backend, [dataset_event(producer.clean._asdict() | {"facets": {"custom": DELETED}})])
    assert backend.get(producer.clean)["facets"]["custom"]["_deleted"]


def test_a_stand_in_has_its_jobs_details(backend, producer):
    driver = Driver(backend)
    driver.learn([producer.end(1)])
    driver.reconcile()
    (name,) = backend.writers(producer.clean)
    assert backend.http.get(job_path((producer.job[0], name))).json()["description"] == "Clean it"


def test_a_failed_run_draws_no_edge_and_still_shows_its_tests(backend, producer):
    deliver(backend, [producer.end(1, "FAIL")])
    (test,) = backend.get(producer.raw)["facets"]["dataQualityAssertions"]["assertions"]
    assert (test["success"], backend.writers(producer.clean)) == (False, {"clean": set()})


def test_a_test_does_not_overtake_the_write_that_it_tests(doubled):
    producer = Producer(doubled.world)
    tested = producer.end(3)["inputs"][0] | {"name": producer.clean.name, "facets": {}}
    test = producer.end(3) | {"inputs": [tested], "outputs": []}
    test["job"] = test["job"] | {"name": "test"}
    deliver(doubled, [producer.end(1), producer.end(2), test])
    assert "dataQualityAssertions" in doubled.get(producer.clean)["facets"]


def test_a_job_type_with_only_the_required_members_is_stored(backend, producer):
    kind = facet(processingType="BATCH", integration="FLINK")
    deliver(backend, [producer.end(1, job={"jobType": kind})])
    assert job_of(backend, producer)["facets"]["jobType"]["integration"] == "FLINK"


def test_a_source_url_that_marquez_cannot_hold_is_counted(backend, producer):
    location = facet(type="git", url=URL + "x" * 255)
    with started(backend) as submit:
        status = submit([producer.end(1, job={"sourceCodeLocation": location})])
    assert (status["sent"], status["not_carried"]) == (1, 1)


def copy_of(lines, mark):
    """The events under namespaces and run ids of their own."""
    text = re.sub(r'("namespace": ?"[^"]*)"', rf'\1-{mark}"', "\n".join(lines))
    text = re.sub(r'(?<=runId": ")[^"]+', lambda id_: marked(id_[0], mark), text)
    return [json.loads(line) for line in text.splitlines()]


def marked(run_id, mark):
    return str(uuid.uuid5(uuid.UUID(run_id), mark))


def summary(backend, events, mark):
    """What Marquez shows of a copy of the events, under names that every copy has."""
    runs = {
        each: run_of(backend, marked(each, mark)) for each in {e["run"]["runId"] for e in events}
    }
    named = (
        each for e in events for each in (e["job"], *e.get("inputs", ()), *e.get("outputs", ()))
    )
    jobs, datasets = {}, {}
    for namespace in {each["namespace"] for each in named}:
        for kind, found in (("jobs", jobs), ("datasets", datasets)):
            path = f"/namespaces/{quote(f'{namespace}-{mark}', safe='')}/{kind}"
            for each in backend.http.get(path, params={"limit": 1000}).json().get(kind, ()):
                found[each["name"]] = backend.http.get(
                    f"{path}/{quote(each['name'], safe='')}"
                ).json()
    return {
        "runs with a duration": {i for i, run in runs.items() if run["durationMs"] is not None},
        "column descriptions": {
            (name, field["name"], field["description"])
            for name, dataset in datasets.items()
            for field in dataset["fields"]
            if field["description"]
        },
        "jobs with owners": {name for name, job in jobs.items() if "ownership" in job["facets"]},
        "jobs with documentation": {
            n: j["description"] for n, j in jobs.items() if j["description"]
        },
        "runs with nominalTime": {i for i, run in runs.items() if "nominalTime" in run["facets"]},
        "datasets with input statistics": {
            name for name, dataset in datasets.items() if "inputStatistics" in dataset["facets"]
        },
    }


@needs_recorded
@pytest.mark.parametrize("batch_size", [1, 1000])
def test_recorded_events_show_the_same_directly_and_through_us(backend, batch_size):
    producer = Producer(World())
    events = [*map(json.loads, recorded_lines()), producer.start(1), producer.end(1)]
    lines, (direct, ours) = [*map(json.dumps, events)], (World().id, World().id)
    for event in copy_of(lines, direct):
        backend.http.post("/lineage", json=event).raise_for_status()
    with Pipeline.from_dict({"exporters": {"marquez": backend.config()}}) as pipeline:
        copies = copy_of(lines, ours)
        for start in range(0, len(copies), batch_size):
            pipeline.submit(copies[start : start + batch_size])
            pipeline.flush(timeout=240)
        assert_clean(pipeline.status()["exporters"]["marquez"], len(events))
    expected = summary(backend, events, direct)
    assert all(expected.values())
    shown = summary(backend, events, ours)
    for row, directly in expected.items():
        assert shown[row] == directly, row
    # Sent directly, a RUNNING event resets the start, so the durations come from the events.
    times = {
        (e["run"]["runId"], e["eventType"]): datetime.fromisoformat(e["eventTime"]) for e in events
    }
    for run_id in expected["runs with a duration"]:
        seconds = (times[run_id, "COMPLETE"] - times[run_id, "START"]).total_seconds()
        assert run_of(backend, marked(run_id, ours))["durationMs"] == pytest.approx(
            1000 * seconds, abs=1.1
        )
