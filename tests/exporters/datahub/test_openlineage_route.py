"""`route: openlineage` passes the points that DataHub's endpoint can carry, and counts the rest."""

import pytest

from tests.backends import scenario
from tests.backends.scenario import Edge, Scenario, deliver, see, started
from tests.exporters.steps import foreign_run


@pytest.fixture(autouse=True)
def _route(backend):
    backend.settings["route"] = "openlineage"


def test_every_event_is_stored_and_what_cannot_be_is_counted(backend, double):
    sample = backend.world.sample()
    with started(backend) as submit:
        status = submit(sample)
    scenario.assert_clean(status, len(sample))
    assert double.refusals == []
    assert status["skipped"] == 4  # two ATTACH, a DETACH and a DROP
    tags = sum(len(d.get("tags", ())) for row in sample for d in row["payload"]["datasets"])
    assert status["not_carried"] == tags + 4  # and four runs' parents
    assert len(double.events) == 18


def test_defined_datasets_have_their_columns_and_lineage(backend):
    deliver(backend, backend.world.sample())
    for name in (scenario.CUSTOMERS, scenario.ORDERS, scenario.PROFILES, scenario.REVENUE):
        assert see(backend, name).columns == sorted(scenario.COLUMNS[name])
    scenario.check_lineage(backend)
    assert see(backend, 'mart."q4.final".Scores').edges


def test_partial_and_failed_writes_erase_nothing(backend):
    sample = backend.world.sample()
    deliver(backend, sample[:10])
    before = see(backend, scenario.PROFILES)
    deliver(backend, sample[10:14])
    after = see(backend, scenario.PROFILES)
    assert (after.columns, after.types) == (before.columns, before.types)
    assert after.edges > before.edges


@pytest.mark.parametrize(
    "point",
    [
        Scenario.test_4_one_job_name_keeps_the_edges_of_each_table_it_writes,
        Scenario.test_5_a_redefined_view_loses_its_old_edges,
        Scenario.test_6_a_catalogued_table_is_joined_and_left_as_it_was,
        Scenario.test_7_sending_it_all_again_changes_nothing,
        Scenario.test_8_names_that_differ_only_in_their_quotes_stay_apart,
    ],
    ids=lambda point: point.__name__,
)
def test_points_of_the_scenario(backend, point):
    point(Scenario(), backend)


def test_statements_of_one_job_keep_all_their_edges(backend):
    Scenario().test_4_statements_on_one_table_keep_all_their_edges(backend, "load")


@pytest.mark.parametrize(("table", "column"), scenario.ODD_NAMES.values())
def test_odd_names_arrive_in_each_cluster(backend, table, column):
    world = backend.world
    edges = {
        scenario.Key(cluster, f"shop.main.{table}"): Edge(column, world.pg(source), column)
        for cluster, source in ((world.cluster, table), (world.other_cluster, "other"))
    }
    deliver(backend, [world.define(key, [column], [edge]) for key, edge in edges.items()])
    for key, edge in edges.items():
        seen = see(backend, key)
        assert (seen.columns, seen.edges) == ([column], {edge})


def test_a_resend_reaches_a_server_that_was_wiped(backend, double):
    backend.settings["route"] = "openlineage"
    view = backend.world.virtual("shop.main.v")
    defined = backend.world.define(view, ["id"])
    with started(backend) as submit:
        submit([defined])
        double.wipe()
        submit([backend.world.again(defined)])
    assert backend.read(view).columns == ["id"]


@pytest.mark.parametrize("job", ["nightly", "nightly.copy"])
def test_another_producers_run_stays_in_its_own_flow(backend, double, job):
    source, target = backend.world.pg("orders"), backend.world.pg("copy")
    deliver(backend, [foreign_run(job, target, source)])
    assert see(backend, target).edges == {Edge("id", source, "id")}
    assert "urn:li:dataFlow:(airflow,nightly,scheduler)" in backend.tasks(target)[0]
    assert double.events[0]["job"]["facets"]["jobType"]["integration"] == "AIRFLOW"
