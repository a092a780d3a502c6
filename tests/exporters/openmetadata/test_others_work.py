"""What people and the node's own connector have written outlasts our writes, and our stops."""

import copy
import itertools

import pytest

from tests.backends.described import Producer
from tests.backends.scenario import Edge, Grant, deliver, see, started
from tests.exporters.marquez.driving import Driver

from .double import BOT

MASKED = [("analyst", "select", ""), ("analyst", "masked", "id")]


@pytest.fixture
def world(backend):
    return backend.world


@pytest.fixture
def view(world):
    return world.virtual("shop.main.v")


def draw_by_hand(backend, source, target, column="id"):
    """Add a link from `source.id` to the edge between two tables, as the lineage editor does."""
    ends = [backend.tables(key)[0] for key in (source, target)]
    origin, to = (end["fullyQualifiedName"] for end in ends)
    details = backend.upstream(target).get(source, {"columnsLineage": []})
    details["columnsLineage"].append(
        {"fromColumns": [f"{origin}.id"], "toColumn": f"{to}.{column}"}
    )
    backend.double.store.put_edge(ends[0]["id"], ends[1]["id"], details)


def send_until(backend, stop_after, fact):
    """Send a fact, refuse all writes after the first `stop_after`, and return whether it went."""
    double, writes = backend.double, itertools.count()
    double.intercept = lambda request: (
        (400, {})
        if request.token == BOT and request.method != "GET" and next(writes) >= stop_after
        else None
    )
    with started(backend) as submit:
        sent = submit([fact])["sent"]
    double.intercept = lambda request: None
    return sent


@pytest.mark.parametrize("stop_after", range(7))
def test_a_stop_at_any_point_of_a_retype_loses_nothing(backend, world, double, view, stop_after):
    source, reader = world.virtual("shop.main.s"), world.virtual("shop.main.reader")
    deliver(backend, [world.define(key, ["id"]) for key in (source, view, reader)])
    draw_by_hand(backend, source, view)
    draw_by_hand(backend, view, reader)
    note = {"op": "add", "path": "/columns/0/extension", "value": {"steward": "finance"}}
    backend.patch(backend.tables(view)[0], [note])
    retype = world.define(view, {"id": "UUID"})
    assert send_until(backend, stop_after, retype) == (stop_after == 6)
    deliver(backend, [retype])  # a new pipeline, which remembers nothing
    assert see(backend, view).edges == {Edge("id", source, "id")}
    assert see(backend, reader).edges == {Edge("id", view, "id")}
    table = double.store.by_id("tables", backend.tables(view)[0]["id"])
    assert [(x["dataType"], x["extension"]) for x in table["columns"]] == [("UUID", note["value"])]
    assert "backup" not in repr([table, double.store.edges])


@pytest.mark.parametrize("drawn_by", ["Manual", "OpenLineage"])
@pytest.mark.parametrize("stop_after", range(5))
def test_a_link_from_a_topic_outlasts_a_retype(backend, world, double, view, drawn_by, stop_after):
    deliver(backend, [world.define(view, ["id"])])
    table, linked = backend.tables(view)[0], double.store.add_topic("clicks", "id")
    link = {"fromColumns": ["kafka.clicks.id"], "toColumn": f"{table['fullyQualifiedName']}.id"}
    double.store.put_edge(linked["id"], table["id"], {"source": drawn_by, "columnsLineage": [link]})
    double.store.put_edge(double.store.add_topic("views")["id"], table["id"], {"source": drawn_by})
    before, retype = copy.deepcopy(double.store.edges), world.define(view, {"id": "UUID"})
    assert send_until(backend, stop_after, retype) == (stop_after == 4)
    deliver(backend, [retype])
    assert double.store.edges == before


@pytest.mark.parametrize("stop_after", range(1, 6))
@pytest.mark.parametrize(
    "then", ["the old type", "a third type", "the reader's retype", "a write", "reconcile"]
)
def test_whatever_follows_a_stopped_retype_brings_the_links_back(backend, world, then, stop_after):
    source, view, reader = (world.virtual(f"shop.main.{name}") for name in ("s", "v", "reader"))
    defined = [world.define(key, {"id": "INTEGER"}) for key in (source, view, reader)]
    deliver(backend, defined)
    draw_by_hand(backend, source, view)
    draw_by_hand(backend, view, reader)
    retype = world.define(view, {"id": "UUID"})
    send_until(backend, stop_after, retype)
    if then == "reconcile":
        driver = Driver(backend)
        driver.learn([*defined, retype])
        driver.reconcile()
    else:
        facts = {
            "the old type": [world.define(view, {"id": "INTEGER"})],
            "a third type": [world.define(view, {"id": "DATE"})],
            "the reader's retype": [world.define(reader, {"id": "DATE"}), retype],
            "a write": [world.run("load", view, [Edge("id", source, "id")])],
        }
        deliver(backend, *([fact] for fact in facts[then]))
    assert see(backend, view).edges == {Edge("id", source, "id")}
    assert see(backend, reader).edges == {Edge("id", view, "id")}
    deliver(backend, [world.define(reader, {"id": "DATE"})])  # which reads the edge into it
    assert "backup" not in repr([backend.double.store.edges, backend.tables(view)])


def test_a_link_that_is_drawn_while_a_batch_is_written_stays(backend, world, double, view):
    edge = Edge("a", world.pg("orders"), "id")
    deliver(backend, [world.define(view, "ab", [edge])])

    def draw(request, moment):
        if (request.method, moment) == ("PATCH", "after"):
            double.hold = lambda request, moment: None
            draw_by_hand(backend, edge.source, view, "b")

    double.hold = draw
    deliver(backend, [world.define(view, "abc", [edge, edge._replace(column="c")])])
    assert {edge.column for edge in see(backend, view).edges} == set("abc")


def ingest(backend, schema="main", service="node"):
    """Write `shop.<schema>.v` as the node's own connector does, and return it."""
    config = {
        "type": "CustomDatabase",
        "sourcePythonClass": "acl_openmetadata.source.AclNodeSource",
    }
    about = {"serviceType": "CustomDatabase", "connection": {"config": config}}
    backend.call("PUT", "services/databaseServices", json={"name": service} | about)
    backend.call("PUT", "databases", json={"name": "shop", "service": service})
    body = {"name": schema, "database": f"{service}.shop"}
    parent = backend.call("PUT", "databaseSchemas", json=body)["fullyQualifiedName"]
    column = {"name": "id", "dataType": "VARCHAR", "dataLength": 1, "dataTypeDisplay": "VARCHAR"}
    body = {
        "name": "v",
        "databaseSchema": parent,
        "columns": [column],
        "schemaDefinition": "SELECT",
    }
    return backend.call("PUT", "tables", json=body)


def stored(double, table):
    return double.store.by_id("tables", table["id"], "all")


def labels(table):
    return [x["tagFQN"] for holder in (table, *table["columns"]) for x in holder["tags"]]


@pytest.mark.parametrize(("schema", "is_mapped"), [("main", False), ("main", True), ("a.b", True)])
def test_the_connectors_table_gets_only_labels_and_edges(backend, world, double, schema, is_mapped):
    table = ingest(backend, schema, "node" if is_mapped else f"acl_prod-{world.id}")
    if is_mapped:
        backend.settings["namespaces"] = {world.cluster: {"service": "node"}}
    view, edge = world.virtual(f"shop.{schema}.v"), Edge("id", world.pg("orders"), "id")
    tags = [*MASKED, ("analyst", "visible", "more")]
    with started(backend) as submit:
        status = submit([world.define(view, {"id": "UUID", "more": "DATE"}, [edge], tags=tags)])
        assert (status["not_carried"], len(double.store.edges[table["id"]])) == (1, 1)
        assert labels(stored(double, table)) == [
            "acl_role.analyst.select",
            "acl_role.analyst.masked",
        ]
        submit([world.drop(view)])
    assert stored(double, table) == table | {"version": 0.3}
    assert (len(double.store.entities["tables"]), double.store.edges[table["id"]]) == (2, {})


@pytest.mark.parametrize("is_mapped", [False, True])
def test_the_connector_takes_over_our_table_without_erasing_a_link(backend, world, view, is_mapped):
    service = "node" if is_mapped else f"acl_prod-{world.id}"
    backend.settings["namespaces"] = {world.cluster: {"service": "node"}} if is_mapped else {}
    ingest(backend, "other", service)
    edge = Edge("id", world.pg("orders"), "id")
    deliver(backend, [world.define(view, ["id"], tags=MASKED), world.run("load", view, [edge])])
    ingest(backend, "main", service)
    backend.settings["namespaces"] = {world.cluster: {"service": service}}  # for reading it back
    seen = see(backend, view)
    assert (seen.edges, seen.grants) == ({edge}, {Grant(*tag) for tag in MASKED})


@pytest.mark.parametrize("step", ["forget", "reconcile"])
def test_a_command_leaves_the_connectors_table(backend, world, double, view, step):
    table, driver = ingest(backend), Driver(backend)
    backend.settings["namespaces"] = {world.cluster: {"service": "node"}}
    facts = [world.define(view, {"id": "UUID"}, tags=MASKED), world.drop(view)]
    deliver(backend, facts[:1])
    assert driver.owned() == set()
    driver.learn(facts)
    driver.forget(view) if step == "forget" else driver.reconcile()
    assert stored(double, table) == table | {"version": 0.3}


def test_a_schema_that_the_connector_deleted_costs_only_its_tables(backend, world, double, view):
    table = ingest(backend)
    backend.call("DELETE", f"databaseSchemas/{table['databaseSchema']['id']}?recursive=true")
    backend.settings["namespaces"] = {world.cluster: {"service": "node"}}
    edges = [Edge("id", key, "id") for key in (view, world.virtual("shop.main.w"), world.pg("t"))]
    with started(backend) as submit:
        status = submit([world.run("load", world.pg("copy"), edges)])
    assert (status["sent"], status["not_carried"], stored(double, table)["deleted"]) == (1, 2, True)
    assert see(backend, world.pg("copy")).edges == {edges[-1]}


def test_our_table_under_a_nested_schemas_former_name_is_retired(backend, world, double):
    backend.settings["namespaces"] = {world.cluster: {"service": "node"}}
    deliver(backend, [world.define(world.virtual('shop."a/b".v'), ["id"], tags=MASKED)])
    deliver(backend, [world.define(world.virtual("shop.a.b.v"), ["id"], tags=MASKED)])
    tables = double.store.entities["tables"]
    assert {name: (x["deleted"], len(labels(x))) for name, x in tables.items()} == {
        "node.shop.a/b.v": (True, 0),
        'node.shop."a.b".v': (False, 2),
    }


@pytest.mark.parametrize("order", ["together", "apart", "starts first", "starts late"])
def test_runs_of_one_millisecond_each_get_a_row(backend, double, order):
    producer = Producer(backend.world)
    starts, ends = (
        [made | {"run": {"runId": producer.run_id(number)}} for number in range(3)]
        for made in (producer.start(0), producer.end(0))
    )
    events = {"starts first": starts + ends[::-1], "starts late": ends + starts[::-1]}
    batches = [[each] for each in events.get(order, ends + ends)]
    deliver(backend, *([ends] if order == "together" else batches))
    (rows,) = double.store.statuses.values()
    assert sorted((x["executionId"], x["executionStatus"]) for x in rows.values()) == sorted(
        (producer.run_id(number), "Successful") for number in range(3)
    )
