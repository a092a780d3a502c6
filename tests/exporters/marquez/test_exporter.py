"""What is particular to Marquez, read back from it."""

import pytest

from tests.backends.scenario import (
    CUSTOMERS,
    PROFILES,
    RENAMED,
    Edge,
    Grant,
    Key,
    deliver,
    see,
    started,
)

from .backend import named


def typed(row, **types):
    for field in row["payload"]["datasets"][-1]["schema"]:
        field["type"] = types.get(field["name"], field["type"])
    return row


def upstream(backend, key, column):
    graph = backend.graph("/column-lineage", f"datasetField:{key.namespace}:{key.name}:{column}")
    return {(node["data"]["dataset"], node["data"]["field"]) for node in graph}


def test_the_column_graph_is_connected_from_end_to_end(backend):
    deliver(backend, backend.world.sample())
    reached = upstream(backend, backend.world.virtual(PROFILES), "tax_id")
    assert {(CUSTOMERS, "ssn"), ("sales.public.customers", "ssn")} <= reached


def test_a_table_that_is_read_before_it_is_defined_stays_connected(backend):
    world, sample = backend.world, backend.world.sample()
    deliver(backend, [sample[9]])
    deliver(backend, [sample[7]])
    assert ("sales.public.customers", "ssn") in upstream(backend, world.virtual(PROFILES), "tax_id")
    seen = see(backend, CUSTOMERS)
    assert Grant("analyst", "masked", "ssn") in seen.grants
    assert seen.descriptions["ssn"] == "Type in duckdb-acl: VARCHAR"


def test_a_retyped_column_keeps_its_tags_and_shows_its_new_type(backend):
    world, view = backend.world, backend.world.virtual("shop.main.v")
    deliver(backend, [world.define(view, ["id"], tags=[("analyst", "visible", "id")])])
    masked = [("analyst", "masked", "id")]
    deliver(backend, [typed(world.define(view, ["id"], tags=masked), id="BIGINT")])
    seen = see(backend, view)
    assert (seen.columns, seen.grants) == (["id"], {Grant(*masked[0])})
    assert seen.descriptions == {"id": "Type in duckdb-acl: BIGINT"}
    deliver(backend, [world.define(view, ["id"])])
    assert see(backend, view).descriptions == {}


def test_a_column_that_comes_back_with_another_type_has_only_its_new_tags(backend):
    world, view = backend.world, backend.world.virtual("shop.main.v")
    deliver(backend, [world.define(view, ["id", "x"], tags=[("intern", "visible", "x")])])
    deliver(
        backend, [world.define(view, ["id"]), world.run("load", view, [Edge("id", view, "id")])]
    )
    masked = [("analyst", "masked", "x")]
    deliver(backend, [typed(world.define(view, ["id", "x"], tags=masked), x="DATE")])
    assert see(backend, view).grants == {Grant(*masked[0])}


def test_a_write_keeps_the_definitions_facets(backend):
    sample = backend.world.sample()
    deliver(backend, sample[:9])
    deliver(backend, sample[9:14])
    facets = backend.get(backend.world.virtual(PROFILES))["facets"]
    assert facets["datasetType"]["datasetType"] == "TABLE"
    assert len(facets["tags"]["tags"]) == 4
    assert [field["name"] for field in facets["schema"]["fields"]] == ["id", "tax_id", "spend"]


def test_a_drop_shows_as_a_tag_until_a_write_brings_the_name_back(backend):
    world, table = backend.world, backend.world.virtual(RENAMED)
    tags = [("analyst", "select", ""), ("analyst", "visible", "id")]
    source = Edge("id", world.pg("orders"), "id")
    deliver(backend, [world.define(table, ["id"], [source], tags=tags), *world.sample()[17:19]])
    seen = backend.read(table)
    assert (seen.other_tags, seen.grants, seen.sources) == ({("", "acl.dropped")}, set(), set())
    renamed = world.virtual("mart.main.model")
    assert ("sales.public.orders", "id") in upstream(backend, renamed, "id")
    deliver(backend, [world.run("load", table, [source._replace(column="code")])])
    seen = see(backend, table)
    assert (seen.other_tags, seen.columns) == (set(), ["code"])


def test_a_job_keeps_its_name_until_that_would_cost_it_an_edge(backend):
    world, table = backend.world, backend.world.virtual("shop.main.t")
    a, b, c = (Edge("id", world.pg(name), "id") for name in "abc")
    deliver(backend, [world.run("load", table, [a]), world.run("load", table, [a, b])])
    assert backend.writers(table) == {"load": {a.source, b.source}}
    deliver(backend, [world.run("load", table, [c]), world.run("load", table, [c])])
    writers = backend.writers(table)
    assert writers.pop("load") == {a.source, b.source}
    assert [(name[:5], inputs) for name, inputs in writers.items()] == [("load~", {c.source})]


@pytest.mark.parametrize("line", [10, 19], ids=["under a parent", "named by its SQL"])
def test_a_rollback_with_no_inputs_leaves_its_jobs_edges(backend, line):
    row = backend.world.sample()[line - 1]
    payload = row["payload"]
    target = Key(*(payload["datasets"][-1][part] for part in Key._fields))
    deliver(backend, [row])
    before = see(backend, target).sources
    aborted = {"event_type": "RUN_ABORT", "inputs": [], "edges": []}
    aborted["run_id"] = payload["run_id"][:-8] + "00000000"
    deliver(backend, [row | {"seq": 99, "payload": payload | aborted}])
    assert see(backend, target).sources == before != set()


def test_a_symlink_is_left_out_and_counted(backend):
    world, view, table = backend.world, backend.world.virtual("shop.main.v"), backend.world.pg("t")
    row = world.define(view, ["id", "total"], [Edge("id", table, "id")])
    row["payload"]["datasets"][-1]["symlinks"] = [{**table._asdict(), "type": "TABLE"}]
    with started(backend) as submit:
        assert submit([row])["not_carried"] == 1
    assert "symlinks" not in backend.get(view)["facets"]


def test_what_a_catalogued_table_lacks_is_counted_not_added(backend):
    world, table = backend.world, backend.world.pg("customers")
    backend.catalogue(table, ["address"], "From the connector")
    view = world.virtual("shop.main.v")
    edges = [Edge("city", table, "address.city"), Edge("city", table, "rowid")]
    with started(backend) as submit:
        assert submit([world.define(view, ["city"], edges)])["not_carried"] == 1
    assert see(backend, view).edges == {Edge("city", table, "address")}
    assert see(backend, table).columns == ["address"]


def test_a_source_with_no_declared_identity_is_joined_with_its_database(backend):
    world, table = backend.world, backend.world.pg("orders")
    backend.post_dataset(named(table, [("id", "int4")]))
    mapping = {world.lake: {"namespace": world.postgres, "database": "sales"}}
    backend.config = lambda: {"endpoint": backend.url, "namespaces": mapping}
    view = world.virtual("shop.main.v")
    edge = Edge("id", Key(world.lake, "public.orders"), "id")
    deliver(backend, [world.define(view, ["id"], [edge])])
    assert see(backend, view).edges == {edge._replace(source=table)}


def test_namespaces_that_marquez_cannot_hold_are_respelled_and_stay_apart(backend):
    world, view = backend.world, backend.world.virtual("shop.main.v")
    edges = [Edge("id", Key(f"{world.lake}/a{odd}b", "t"), "id") for odd in " ?"]
    deliver(backend, [world.define(view, ["id"], edges)])
    namespaces = {edge.source.namespace for edge in see(backend, view).edges}
    assert [name[:-8] for name in namespaces] == [f"{world.lake}/a_b-"] * 2
    assert backend.http.get("/namespaces").status_code == 200


def test_a_long_type_is_shortened(backend):
    world, view = backend.world, backend.world.virtual("shop.main.v")
    enum = "ENUM({})".format(", ".join(f"'{n * 7919}'" for n in range(2000)))
    deliver(backend, [typed(world.define(view, ["kind"]), kind=enum)])
    assert see(backend, view).types == {"kind": enum[:1024] + "…"}


def test_long_names_are_shortened_and_stay_apart(backend):
    world, view = backend.world, backend.world.virtual("shop.main.v")
    edges = [Edge("id", world.pg("é" * 400 + ending), "id") for ending in "ab"]
    deliver(backend, [world.define(view, ["id"], edges)])
    sources = see(backend, view).sources
    assert [len(source.name) for source in sources] == [255, 255]
    assert [see(backend, source).columns for source in sources] == [["id"], ["id"]]


def test_facts_side_by_side_add_each_source_column_once(backend):
    world, table = backend.world, backend.world.pg("shared")
    reads = [
        world.run(f"sql:{n:016}", world.virtual(f"shop.main.t{n}"), [Edge("a", table, f"c{n % 5}")])
        for n in range(20)
    ]
    write = world.run("physical:UPDATE", table, [Edge("c0", world.pg("other"), "a")])
    deliver(backend, [*reads[:10], write, *reads[10:]])
    assert see(backend, table).columns == [f"c{n}" for n in range(5)]
