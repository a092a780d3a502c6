"""What OpenMetadata does that an exporter would not expect, and how ours makes up for it."""

import pytest

from tests.backends.scenario import Edge, Grant, assert_clean, deliver, see, started


@pytest.fixture
def world(backend):
    return backend.world


@pytest.fixture
def view(world):
    return world.virtual("shop.main.v")


def entity(double, collection):
    (found,) = double.store.entities[collection].values()
    return found


def test_a_server_that_drops_column_changes_is_refused(backend, world, double, view):
    deliver(backend, [world.define(view, ["id"], tags=[("analyst", "visible", "id")])])
    double.version = "1.13.1"
    double.requests.clear()
    with started(backend) as submit:
        status = submit([world.define(view, ["id"])])
    assert (status["sent"], double.requests["write"]) == (0, 0)
    assert "1.13.2" in status["last_error"]


def test_the_oldest_server_takes_a_first_load(backend, world, double):
    double.version = "1.13.2"
    edges = {world.virtual(f"a.b.v{n}"): Edge("id", world.pg(f"t{n}"), "id") for n in range(12)}
    deliver(backend, [world.define(key, ["id"], [edge]) for key, edge in edges.items()])
    assert all(see(backend, key).edges == {edge} for key, edge in edges.items())


def test_a_chip_names_its_role(backend, world, double, view):
    deliver(backend, [world.define(view, ["id"], tags=[("analyst", "masked", "id")])])
    assert double.store.find("tags", "acl_role.analyst.masked")["displayName"] == "analyst: masked"


def test_runs_fill_the_executions_tab_without_reindexing(backend, world, double, view):
    edges = [Edge("id", world.pg("orders"), "id")]
    deliver(
        backend, [world.run("load", view, edges), world.run("load", view, edges, outcome="FAIL")]
    )
    (runs,) = double.store.statuses.values()
    rows = [row for _, run in sorted(runs.items()) for row in run["taskStatus"]]
    assert [(row["name"], row["executionStatus"]) for row in rows] == [
        ("load", "Successful"),
        ("load", "Failed"),
    ]
    assert double.reindexed == 0


@pytest.mark.parametrize("restarted", [False, True])
def test_an_edge_from_a_dropped_table_is_removed(backend, world, view, restarted):
    source = world.virtual("shop.main.t")
    before = [world.define(source, ["id"]), world.define(view, ["id"], [Edge("id", source, "id")])]
    after = [world.drop(source), world.define(view, ["id"]), world.define(source, ["id"])]
    with started(backend) as submit:
        for row in before if restarted else before + after:
            submit([row])
    if restarted:
        deliver(backend, *([row] for row in after))
    assert see(backend, view).sources == set()


def test_links_are_drawn_again_behind_a_cached_lineage_read(backend, world, double, view):
    double.store.cached_lineage = {}
    edge, reader = Edge("id", world.pg("orders"), "id"), world.virtual("shop.main.reader")
    rows = [
        world.define(view, ["id"], [edge]),
        world.define(reader, ["id"], [Edge("id", view, "id")]),
    ]
    deliver(backend, rows)
    deliver(backend, [world.define(view, {"id": "UUID"}, [edge])])
    double.store.cached_lineage = None
    assert see(backend, view).edges == {edge}
    assert see(backend, reader).edges == {Edge("id", view, "id")}


def test_an_edge_outlives_its_deleted_pipeline(backend, world, double, view):
    written, defined = (Edge(column, world.pg("orders"), column) for column in "ab")
    deliver(backend, [world.define(view, "ab"), world.run("load", view, [written])])
    backend.call("DELETE", f"pipelines/{entity(double, 'pipelines')['id']}")
    deliver(backend, [world.define(view, "ab", [defined])])
    assert see(backend, view).edges == {written, defined}


def test_a_link_that_a_person_added_to_our_entry_stays(backend, world, double, view):
    source = world.pg("orders")
    edges = [Edge("a", source, "a"), Edge("b", source, "b")]
    deliver(backend, [world.define(view, "ab", edges)])
    (sources,) = double.store.edges.values()
    (details,) = sources.values()
    first, second = details["columnsLineage"]
    first["fromColumns"] += second["fromColumns"]  # as the lineage editor does
    theirs = Edge("a", source, "b")
    deliver(backend, [world.define(view, "abc", [*edges, Edge("c", source, "a")])])
    assert theirs in see(backend, view).edges
    deliver(backend, [world.define(view, "ab")])
    assert see(backend, view).edges == {theirs}


def test_restoring_a_service_does_not_bring_back_dropped_tables(backend, world, double, view):
    dropped, other = world.virtual("shop.main.dropped"), world.virtual("shop.main.other")
    deliver(backend, [world.define(key, ["id"]) for key in (view, dropped, other)])
    deliver(backend, [world.drop(dropped)])
    service = entity(double, "services/databaseServices")
    backend.call("DELETE", f"services/databaseServices/{service['id']}?recursive=true")
    deliver(backend, [world.define(view, ["id"], tags=[("analyst", "select", "")])])
    assert see(backend, view).grants == {Grant("analyst", "select")}
    assert (backend.read(dropped).dropped, backend.read(other).dropped) == (True, False)


def test_a_retype_keeps_a_columns_custom_properties(backend, world, double, view):
    deliver(backend, [world.define(view, ["id"])])
    note = {"op": "add", "path": "/columns/0/extension", "value": {"steward": "finance"}}
    backend.patch(backend.tables(view)[0], [note])
    deliver(backend, [world.define(view, {"id": "UUID"})])
    (column,) = entity(double, "tables")["columns"]
    assert (column["dataType"], column.get("extension")) == ("UUID", note["value"])


def test_removing_a_column_keeps_the_sql_of_its_edges(backend, world, view):
    reader = world.virtual("shop.main.reader")
    rows = [
        world.run("load", view, [Edge(c, world.pg("orders"), c) for c in "ab"]),
        world.run("copy", reader, [Edge(c, view, c) for c in "ab"]),
    ]
    for row in rows:
        row["payload"]["sql"] = "INSERT INTO t SELECT a, b FROM s"
    deliver(backend, [world.define(view, "ab", kind="TABLE"), *rows])
    with started(backend) as submit:
        assert_clean(submit([world.define(view, "a", kind="TABLE")]), 1)
    for details in (backend.upstream(view)[world.pg("orders")], backend.upstream(reader)[view]):
        assert details.get("sqlQuery") == "INSERT INTO t SELECT a, b FROM s"
