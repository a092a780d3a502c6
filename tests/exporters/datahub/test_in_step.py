"""Adopting the first release's writes, `plan`, `forget`, first loads and other producers' jobs."""

import functools
import json
from pathlib import Path

import pytest

from acl_lineage_pipeline.exporters.datahub import DataHubExporter
from tests.backends.scenario import Edge, Grant, Key, deliver, see, started
from tests.exporters.steps import Steps, foreign_run, replay
from tests.support import sample_rows

RELEASED = Path(__file__).with_name("released-requests.jsonl")
SELECT = [("analyst", "select", "")]


@pytest.fixture
def world(backend):
    return backend.world


@pytest.fixture
def steps(double):
    return functools.partial(Steps, DataHubExporter, double)


@pytest.fixture
def history(world):
    """A view of a PostgreSQL table, and a table that is written from the view."""
    view, table = world.virtual("shop.main.v"), world.virtual("shop.main.t")
    tags = [*SELECT, ("analyst", "masked", "ssn")]
    edges = [Edge("ssn", world.pg("people"), "ssn")]
    rows = [world.define(view, ["ssn"], edges, tags=tags)]
    return view, table, [*rows, world.run("load", table, [Edge("tax_id", view, "ssn")])]


def test_what_the_first_release_wrote_is_adopted(double, steps):
    replay(double, RELEASED, double.token)
    before, sample = set(double.aspects), steps(sample_rows())
    assert not [line for line in sample.plan() if "add dataset" in line or " tag " in line]
    assert sample.strays() == []
    sample.reconcile()
    assert (set(double.aspects), sample.plan()) == (before, [])
    assert len(steps([]).strays()) > 10


def test_the_first_releases_tags_and_edges_are_ours_to_remove(backend, double):
    replay(double, RELEASED, double.token)
    customers, profiles = (
        Key("acl://prod", n) for n in ("shop.main.customers", "mart.main.profiles")
    )
    backend.world.cluster = "acl://prod"
    assert backend.tasks(profiles)
    deliver(backend, [backend.world.define(customers, ["id"]), backend.world.drop(profiles)])
    seen = see(backend, customers)
    assert (seen.columns, seen.grants, seen.sources) == (["id"], set(), set())
    assert backend.tasks(profiles) == []


def test_plan_names_each_difference(backend, world, steps, history):
    view, table, rows = history
    deliver(backend, rows)
    assert steps(rows).plan() == []
    backend.remove_role_tag(view, Grant("analyst", "masked", "ssn"))
    backend.add_role_tag(view, Grant("intern", "visible", "ssn"))
    backend.remove_edges(view, world.pg("people"))
    backend.soft_delete(table)
    assert steps(rows).plan() == [
        "shop.main.t: add dataset",
        f"shop.main.t: change job flight.load -> prod-{world.id}.shop.main.t: deleted -> shown",
        f"shop.main.v: add edge from pg-{world.id}.prod:5432.sales.public.people",
        "shop.main.v: add tag analyst masked on ssn",
        "shop.main.v: remove tag intern visible on ssn",
    ]
    steps(rows).reconcile()
    assert steps(rows).plan() == []


def test_plan_finds_what_was_stored_and_never_published(backend, double, steps, history):
    view, table, rows = history
    double.kafka_failures = 1
    with started(backend, retry_on_failure={"enabled": False}) as submit:
        submit(rows[:1])
    assert see(backend, view).sources == set()
    assert "shop.main.v: change dataset search is out of date" in steps(rows).plan()
    steps(rows).reconcile()
    assert steps(rows).plan() == []
    assert (len(see(backend, view).edges), len(see(backend, table).edges)) == (1, 1)


@pytest.mark.parametrize("version", ["v1.2.0", "v1.6.0"])
def test_a_forgotten_dataset_leaves_only_its_name(backend, double, steps, history, version):
    view, table, rows = history
    double.version = version
    deliver(backend, rows)
    backend.annotate(view, "", "GOLD", "Checked")
    steps([]).forget(view)
    seen = backend.read(view)
    assert (seen.dropped, seen.columns, seen.grants, seen.sources) == (True, [], set(), set())
    assert seen.other_tags == {("", "GOLD")}
    assert see(backend, table).sources == set()
    assert "ssn" not in json.dumps(double.aspects[backend.tasks(table)[0]])
    assert {dataset.name for dataset in steps([]).strays()} == {table.name, "sales.public.people"}


def test_a_new_life_clears_the_tasks_of_the_old_on_the_oldest_server(backend, double, history):
    _, table, rows = history
    double.version = "v1.2.0"
    deliver(backend, rows)
    deliver(backend, [backend.world.drop(table), backend.world.define(table, ["tax_id"])])
    assert see(backend, table).sources == set()


def test_a_first_load_takes_half_the_calls_of_the_first_release(backend, world, double):
    columns = [f"column_{number}" for number in range(20)]
    tags = [(f"role_{n}", "visible", column) for n in range(5) for column in columns]
    rows = [
        world.define(
            world.virtual(f"a.b.v{n}"), columns, [Edge("column_0", world.pg(n), "id")], tags=tags
        )
        for n in range(100)
    ]
    deliver(backend, rows)
    assert double.requests.total() <= 10 // 2


def test_a_dotted_column_is_not_the_member_of_a_struct(backend, world, double):
    row = world.define(view := world.virtual("shop.main.v"), ["a.b"])
    struct = {"name": "a", "type": "STRUCT", "fields": [{"name": "b", "type": "INTEGER"}]}
    row["payload"]["datasets"][-1]["schema"].append(struct)
    deliver(backend, [row])
    fields = double.value(backend.urn(view), "schemaMetadata")["fields"]
    assert [field["fieldPath"] for field in fields] == ['"a.b"', "a", "a.b"]


def test_another_producers_run_is_a_task_of_its_own_flow(backend, world, double):
    source, target = world.pg("orders"), world.pg("copy")
    events = [
        foreign_run("nightly.copy", target, source, kind=kind) for kind in ("START", "COMPLETE")
    ]
    deliver(backend, events)
    assert see(backend, target).edges == {Edge("id", source, "id")}
    (task,) = backend.tasks(target)
    assert task.startswith(
        "urn:li:dataJob:(urn:li:dataFlow:(airflow,nightly,scheduler),nightly.copy"
    )
    run = f"urn:li:dataProcessInstance:{events[0]['run']['runId']}"
    assert double.value(run, "dataProcessInstanceRelationships")["parentTemplate"] == task


@pytest.mark.parametrize("ours_came_first", [False, True])
@pytest.mark.parametrize("rest", ["scheduler),nightly.copy)", "prod),copy)"])
def test_a_job_that_datahub_reports_itself_gets_no_twin(
    backend, world, double, rest, ours_came_first
):
    source, target = world.pg("orders"), world.pg("copy")
    if ours_came_first:
        deliver(backend, [foreign_run("nightly.copy", target, source)])
    theirs = f"urn:li:dataJob:(urn:li:dataFlow:(airflow,nightly,{rest}"
    lineage = {"inputDatasets": [], "outputDatasets": []}
    lineage["outputDatasetEdges"] = [{"destinationUrn": backend.urn(target)}]
    double.put(theirs, "dataJobInfo", {"name": "copy", "type": {"string": "COMMAND"}})
    double.put(theirs, "dataJobInputOutput", lineage)
    before = dict(double.aspects[theirs])
    deliver(backend, [event := foreign_run("nightly.copy", target, source, 2)])
    assert (backend.tasks(target), double.aspects[theirs]) == ([theirs], before)
    assert f"urn:li:dataProcessInstance:{event['run']['runId']}" not in double.aspects
