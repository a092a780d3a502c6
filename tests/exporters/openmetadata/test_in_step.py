"""Adopting the first release's writes, `plan`, `forget`, first loads and other producers' jobs."""

import functools
from pathlib import Path

import pytest

from acl_lineage_pipeline.exporters.openmetadata import OpenMetadataExporter
from tests.backends.scenario import Edge, Grant, Key, deliver, see, started
from tests.exporters.steps import Steps, foreign_run, replay
from tests.support import sample_rows

from .double import BOT

RELEASED = Path(__file__).with_name("released-requests.jsonl")


@pytest.fixture
def world(backend):
    return backend.world


@pytest.fixture
def steps(double):
    return functools.partial(Steps, OpenMetadataExporter, double)


@pytest.fixture
def history(world):
    """A view of a PostgreSQL table, and a table that is written from the view."""
    view, table = world.virtual("shop.main.v"), world.virtual("shop.main.t")
    tags = [("analyst", "select", ""), ("analyst", "masked", "ssn")]
    edges = [Edge("ssn", world.pg("people"), "ssn")]
    rows = [world.define(view, ["ssn"], edges, tags=tags)]
    return view, table, [*rows, world.run("load", table, [Edge("tax_id", view, "ssn")])]


def names(double):
    return {fqn for entities in double.store.entities.values() for fqn in entities}


def test_what_the_first_release_wrote_is_adopted(double, steps):
    replay(double, RELEASED, BOT)
    before, sample = names(double), steps(sample_rows())
    assert not [line for line in sample.plan() if "add dataset" in line or " tag " in line]
    assert sample.strays() == []
    sample.reconcile()
    assert (names(double), sample.plan()) == (before, [])
    assert double.store.find("pipelines", 'acl_prod_client_flight."dbt.profiles"')["tasks"]
    assert len(steps([]).strays()) == sum(
        not table["deleted"] for table in double.store.entities["tables"].values()
    )


def test_the_first_releases_labels_and_links_are_ours_to_remove(backend, double):
    replay(double, RELEASED, BOT)
    customers = Key("acl://prod", "shop.main.customers")
    backend.world.cluster = "acl://prod"
    assert see(backend, customers).edges
    deliver(backend, [backend.world.define(customers, ["id"])])
    seen = see(backend, customers)
    assert (seen.columns, seen.grants, seen.sources) == (["id"], set(), set())


def test_plan_names_each_difference(backend, world, steps, history):
    view, table, rows = history
    deliver(backend, rows)
    assert steps(rows).plan() == []
    source = backend.tables(world.pg("people"))[0]["fullyQualifiedName"]
    backend.remove_role_tag(view, Grant("analyst", "masked", "ssn"))
    backend.add_role_tag(view, Grant("intern", "visible", "ssn"))
    backend.take_over(world.pg("people"))  # its first ingestion retypes, which erases the link
    backend.soft_delete(table)
    assert steps(rows).plan() == [
        "shop.main.t: add column tax_id (varchar as string)",
        "shop.main.t: add dataset Regular",
        f"shop.main.v: add edge ssn from {source}.ssn (IDENTITY)",
        "shop.main.v: add tag analyst masked on ssn",
        "shop.main.v: remove tag intern visible on ssn",
    ]
    steps(rows).reconcile()
    assert steps(rows).plan() == []
    assert see(backend, world.pg("people")).types == {"ssn": "TEXT"}


@pytest.mark.parametrize("described", [False, True])
def test_a_forgotten_table_is_purged_unless_people_wrote_on_it(backend, steps, history, described):
    view, table, rows = history
    deliver(backend, rows)
    if described:
        backend.annotate(view, "ssn", "PII", "Ask")
    steps([]).forget(view)
    seen = backend.read(view)
    if described:
        assert (seen.dropped, seen.grants, seen.descriptions) == (True, set(), {"ssn": "Ask"})
    else:
        assert seen is None
    assert see(backend, table).sources == set()
    assert {dataset.name for dataset in steps([]).strays()} == {table.name, "sales.public.people"}


def test_every_table_of_ours_can_be_found_and_forgotten(backend, world, double, steps):
    keys = [
        Key("file", "/in/a.b.csv"),
        Key("s3://bucket", "main.t"),
        world.virtual("d.s." + "x" * 300),
        *map(world.virtual, ["t", "s.t", "d.s.inner.t", 'd."a/b%".t', 'd.s."a.b"', "d.s.a\nb>"]),
    ]
    deliver(backend, [world.define(key, ["id"], kind="TABLE") for key in keys])
    backend.catalogue(world.pg("theirs"), ["id"], "")
    steps([]).forget(*steps([]).strays())
    assert [table["name"] for table in double.store.entities["tables"].values()] == ["theirs"]


def first_load(world, count):
    columns = [f"column_{number}" for number in range(3)]
    tags = [(f"role_{n}", "visible", column) for n in range(5) for column in columns]
    edges = [[Edge("column_0", world.pg(f"t{n}"), "id")] for n in range(count)]
    return [
        world.define(world.virtual(f"a.b.v{n}"), columns, edges[n], tags=tags) for n in range(count)
    ]


def test_a_first_load_takes_half_the_calls_of_the_first_release(backend, world, double):
    deliver(backend, first_load(world, 100))
    assert double.requests.total() <= 744 // 2


def test_a_row_that_a_bulk_call_refuses_is_named_and_costs_no_other(backend, world, double):
    rows = first_load(world, 8)
    prepare = double.store._prepare

    def refuse(table):
        if table["name"] == "v3":
            table["columns"] *= 2
        prepare(table)

    double.store._prepare = refuse
    with started(backend) as submit:
        status = submit(rows)
    assert (status["sent"], status["rejected"]) == (7, 1)
    assert "Column name is repeated" in status["last_error"]


def test_another_producers_run_is_a_pipeline_of_its_namespace(backend, world, double):
    source, target = world.pg("orders"), world.pg("copy")
    deliver(
        backend,
        [foreign_run("nightly.copy", target, source, kind=k) for k in ("START", "COMPLETE")],
    )
    assert see(backend, target).edges == {Edge("id", source, "id")}
    pipeline = backend.upstream(target)[source]["pipeline"]["fullyQualifiedName"]
    assert pipeline == 'scheduler."nightly.copy"'
    assert [run["executionStatus"] for run in double.store.statuses[pipeline].values()] == [
        "Successful"
    ]


@pytest.mark.parametrize(
    ("service", "name"),
    [("scheduler", "nightly"), ("airflow_prod", "nightly"), ("openlineage", "scheduler-nightly")],
)
def test_a_job_that_openmetadata_reports_itself_gets_no_twin(backend, world, double, service, name):
    source, target = world.pg("orders"), world.pg("copy")
    backend.call(
        "PUT", "services/pipelineServices", json={"name": service, "serviceType": "Airflow"}
    )
    theirs = backend.call("PUT", "pipelines", json={"name": name, "service": service})
    if service == "airflow_prod":
        backend.settings["pipeline_services"] = {"scheduler": service}
    deliver(backend, [foreign_run("nightly.copy", target, source)])
    assert list(double.store.entities["pipelines"].values()) == [theirs]
    assert backend.upstream(target)[source]["pipeline"]["id"] == theirs["id"]
    assert see(backend, target).edges == {Edge("id", source, "id")}
    assert double.store.statuses == {}
