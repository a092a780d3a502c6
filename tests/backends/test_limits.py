"""A backend has just the limits that its adapter declares, so no allowance outlives its cause."""

from .adapter import Limit
from .history import History, Step
from .scenario import Edge, deliver, see


def test_old_column_edges_stay_only_where_that_is_declared(backend):
    world, view = backend.world, backend.world.virtual("shop.main.v")
    old, new = (Edge("id", world.pg(name), "id") for name in ("old", "new"))
    deliver(backend, [world.define(view, ["id"], [old])], [world.define(view, ["id"], [new])])
    kept = Limit.KEEPS_OLD_COLUMN_EDGES in backend.limits
    assert see(backend, view).edges == ({old, new} if kept else {new})


def test_written_edges_outlast_a_drop_only_where_that_is_declared(backend):
    world, table = backend.world, backend.world.virtual("shop.main.t")
    old, new = (Edge("id", world.pg(name), "id") for name in ("old", "new"))
    first = [world.run("load", table, [old])]
    deliver(backend, first, [world.drop(table)], [world.run("load", table, [new])])
    kept = Limit.KEEPS_EDGES_PAST_A_DROP in backend.limits
    assert see(backend, table).edges == ({old, new} if kept else {new})


def test_a_failed_run_draws_no_edge(backend):
    world, table = backend.world, backend.world.virtual("shop.main.t")
    edge = Edge("id", world.pg("p"), "id")
    defined = world.define(table, ["id"], kind="TABLE")
    deliver(backend, [defined], [world.run("load", table, [edge], outcome="FAIL")])
    seen = see(backend, table)
    assert (seen.sources, seen.edges) == (set(), set())


def test_a_foreign_job_outlasts_a_drop_only_where_that_is_declared(backend):
    history = History(backend.world)
    steps = [
        Step("write", {"name": "a", "edges": [("id", "q", "id")]}),
        Step("foreign", {"name": "a", "edges": [("id", "p", "id")]}),
        Step("drop", {"name": "a"}),
        Step("write", {"name": "a", "edges": [("id", "q", "id")]}),
    ]
    deliver(backend, *map(history.take, steps))
    kept = Limit.KEEPS_EDGES_PAST_A_DROP in backend.limits
    assert see(backend, history.key("a")).sources == set(map(history.key, "pq" if kept else "q"))


def test_every_backend_can_remove_an_edge_whose_source_is_dropped(backend):
    world, (table, view) = backend.world, (backend.world.virtual(f"shop.main.{n}") for n in "tv")
    old, new = Edge("id", table, "id"), Edge("id", world.pg("new"), "id")
    defined = [world.define(table, ["id"]), world.define(view, ["id"], [old])]
    redefined = [world.drop(table), world.define(view, ["id"], [new], lifecycle="ALTER")]
    deliver(backend, defined, *([row] for row in redefined))
    assert see(backend, view).sources == {new.source}
