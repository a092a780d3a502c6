"""What the native route does beyond the shared scenario."""

import json

import pytest

from tests.backends.scenario import (
    Edge,
    Grant,
    Key,
    assert_clean,
    check_grants,
    check_lineage,
    deliver,
    see,
    started,
)
from tests.exporters.datahub import models
from tests.exporters.datahub.adapter import connector_schema

QUICK_RETRIES = {
    "retry_on_failure": {"initial_interval": "1ms", "max_retries": 3, "on_refused_key": "reject"}
}


def calls(double):
    return double.requests["read"], double.requests["write"]


def view_of_orders(world, column="id", **more):
    edges = [Edge("id", world.pg("orders"), column)]
    return world.define(world.virtual("shop.main.v"), ["id"], edges, **more)


def run_aspect(double, row, name):
    return double.value(f"urn:li:dataProcessInstance:{row['payload']['run_id']}", name)


def test_a_batch_costs_one_read_and_one_write_and_a_known_statement_no_read(backend, double):
    world, table = backend.world, backend.world.virtual("shop.main.t")
    edges = [Edge("id", world.pg("orders"), "id")]
    with started(backend) as submit:
        submit(world.sample())
        assert calls(double) == (1, 1)
        submit([world.run("load", table, edges)])
        assert calls(double) == (2, 2)
        assert_clean(submit([world.run("load", table, edges) for _ in range(30)]), 53)
        assert calls(double) == (2, 3)


def test_a_200_that_stored_nothing_is_not_sent(backend, double):
    world, double.forgetful = backend.world, True
    backend.settings |= QUICK_RETRIES
    with started(backend) as submit:
        status = submit([view_of_orders(world), world.sample()[14]])
    assert (status["sent"], status["lost_retries"]) == (0, 2)
    assert "answered 200 but did not store" in status["last_error"]


def test_a_fact_that_datahub_refuses_costs_no_other(backend, double, monkeypatch):
    world, check = backend.world, models.check_aspect

    def refuse_one_column(urn, name, value):
        if name == "schemaMetadata" and "forbidden" in json.dumps(value):
            raise models.Invalid("this column is against the rules")
        check(urn, name, value)

    monkeypatch.setattr(models, "check_aspect", refuse_one_column)
    rows = [view_of_orders(world), world.define(world.virtual("shop.main.x"), ["id", "forbidden"])]
    with started(backend) as submit:
        status = submit(rows)
    assert (status["sent"], status["rejected"]) == (len(rows) - 1, 1)
    assert "against the rules" in status["last_error"]


@pytest.mark.parametrize("echoed", ["dataTransformLogic", "dataProcessInstanceProperties"])
def test_a_refusal_that_echoes_the_request_shows_no_sql_or_subject(backend, monkeypatch, echoed):
    def echo(_urn, name, value):
        if name == echoed:
            raise models.Invalid(f"Failed to validate {value}")

    monkeypatch.setattr(models, "check_aspect", echo)
    with started(backend) as submit:
        error = submit([backend.world.sample()[9]])["last_error"]
    assert "Failed to validate" in error
    assert "svc-etl" not in error
    assert "FROM customers" not in error


def test_a_fact_that_always_gives_500_costs_no_other(backend, double, monkeypatch):
    world, answer = backend.world, double.answer
    backend.settings |= QUICK_RETRIES
    monkeypatch.setattr(
        double, "answer", lambda call: (500, None) if b"poison" in call.content else answer(call)
    )
    names = ("a", "poison", "b", "c")
    with started(backend) as submit:
        status = submit([world.define(world.virtual(f"shop.main.{n}"), ["id"]) for n in names])
    assert (status["sent"], status["lost_retries"]) == (3, 1)


def test_a_write_that_landed_behind_a_503_is_repeated_without_harm(backend, double, monkeypatch):
    answer = double.answer

    def lose_the_first_answer_to_a_write(*call):
        answered = answer(*call)
        return (503, None) if calls(double) == (1, 1) else answered

    backend.settings |= QUICK_RETRIES
    monkeypatch.setattr(double, "answer", lose_the_first_answer_to_a_write)
    with started(backend) as submit:
        status = submit(backend.world.sample())
    assert_clean(status, 22)
    assert status["retried"] == 22
    check_lineage(backend)
    check_grants(backend)


def test_a_tag_that_is_no_role_tag_is_counted(backend):
    row = view_of_orders(backend.world, tags=[("analyst", "select", "")])
    row["payload"]["datasets"][-1]["tags"].append({"key": "tier", "value": "gold"})
    with started(backend) as submit:
        assert submit([row])["not_carried"] == 1


def test_a_tag_added_between_our_read_and_our_write_survives(backend, double):
    world, view = backend.world, backend.world.virtual("shop.main.v")
    gold = {"tags": [{"tag": "urn:li:tag:GOLD"}]}
    double.before_write = lambda: double.put(backend.urn(view), "globalTags", gold)
    deliver(backend, [view_of_orders(world, tags=[("analyst", "select", "")])])
    seen = see(backend, view)
    assert (seen.other_tags, seen.grants) == ({("", "GOLD")}, {Grant("analyst", "select")})


def test_an_edge_drawn_by_a_person_outlasts_a_redefinition(backend, double):
    world, view = backend.world, backend.world.virtual("shop.main.v")
    deliver(backend, [view_of_orders(world)])
    lineage = double.value(backend.urn(view), "upstreamLineage")
    drawn = {"dataset": backend.urn(world.pg("manual")), "type": "TRANSFORMED"}
    lineage = lineage | {"upstreams": [*lineage["upstreams"], drawn]}
    double.put(backend.urn(view), "upstreamLineage", lineage)
    deliver(backend, [world.define(view, ["id"])])
    seen = see(backend, view)
    assert (seen.sources, seen.edges) == ({world.pg("manual")}, set())


def test_a_source_is_listed_with_the_columns_read_until_a_connector_takes_it_over(backend, double):
    world, orders = backend.world, backend.world.pg("orders")
    deliver(backend, [view_of_orders(world, "id"), view_of_orders(world, "amount")])
    assert see(backend, orders).columns == ["amount", "id"]
    double.put(backend.urn(orders), "schemaMetadata", connector_schema(["id"]))
    before = dict(double.aspects[backend.urn(orders)])
    deliver(backend, [view_of_orders(world, "tenant"), world.drop(orders)])
    assert double.aspects[backend.urn(orders)] == before


@pytest.mark.parametrize(
    ("listed", "read", "joined"),
    [
        ("amount", "AMOUNT", "amount"),
        ("address", "address.city", "address"),
        ("[version=2.0].[type=struct].Items.[type=double].price", "items[].price", "Items.price"),
    ],
)
def test_an_edge_starts_at_the_column_that_the_connector_lists(backend, listed, read, joined):
    world = backend.world
    backend.catalogue(world.pg("orders"), [listed], "")
    deliver(backend, [view_of_orders(world, read)])
    assert see(backend, "shop.main.v").edges == {Edge("id", world.pg("orders"), joined)}


def test_a_change_after_a_wipe_does_not_trust_what_was_read(backend, double):
    world = backend.world
    with started(backend) as submit:
        submit([view_of_orders(world, tags=[("analyst", "select", "")])])
        double.wipe()
        assert_clean(submit([view_of_orders(world, tags=[("intern", "select", "")])]), 2)
    seen = see(backend, "shop.main.v")
    assert (seen.columns, seen.grants) == (["id"], {Grant("intern", "select")})
    assert see(backend, world.pg("orders")).columns == ["id"]


def test_a_write_revives_a_dropped_table_without_its_old_columns_and_grants(backend):
    world, table = backend.world, backend.world.virtual("shop.main.t")
    write = [Edge("new", world.pg("orders"), "id")]
    tags = [("analyst", "select", ""), ("analyst", "visible", "old")]
    with started(backend) as submit:
        submit([world.run("load", table, write)])
        submit([world.define(table, ["old"], tags=tags), world.drop(table)])
        assert_clean(submit([world.run("load", table, write)]), 4)
    seen = see(backend, table)
    assert (seen.columns, seen.grants) == (["new"], set())


def test_runs_show_their_outcome_identity_parent_and_sql(backend, double):
    sample = backend.world.sample()
    deliver(backend, sample)
    results = [run_aspect(double, r, "dataProcessInstanceRunEvent")["result"] for r in sample[9:12]]
    assert [(result["type"], result["nativeResultType"]) for result in results] == [
        ("SUCCESS", "COMPLETE"),
        ("FAILURE", "FAIL"),
        ("FAILURE", "ABORT"),
    ]
    payload = sample[9]["payload"]
    properties = run_aspect(double, sample[9], "dataProcessInstanceProperties")["customProperties"]
    assert (properties["client"], properties["roles"]) == ("flight", "etl")
    links = run_aspect(double, sample[9], "dataProcessInstanceRelationships")
    assert links["parentInstance"].endswith(payload["parent"]["run_id"])
    (logic,) = double.value(links["parentTemplate"], "dataTransformLogic")["transforms"]
    assert logic["queryStatement"]["value"] == payload["sql"]


def test_types_masks_and_sources_are_shown(backend, double):
    world = backend.world
    deliver(backend, world.sample())
    customers = backend.urn(world.virtual("shop.main.customers"))
    kinds = {
        field["fieldPath"]: next(iter(field["type"]["type"])).rpartition(".")[2]
        for urn in (customers, backend.urn(world.virtual("shop.main.orders")))
        for field in double.value(urn, "schemaMetadata")["fields"]
    }
    assert [kinds[path] for path in ("address", "notes", "items", "items.price")] == [
        "RecordType",
        "NullType",
        "ArrayType",
        "NumberType",
    ]
    edges = double.value(customers, "upstreamLineage")["fineGrainedLineages"]
    assert "DIRECT:TRANSFORMATION (masking)" in [edge["transformOperation"] for edge in edges]
    function = backend.urn(world.virtual("shop.main.big_orders"))
    assert double.value(function, "subTypes") == {"typeNames": ["Table Function"]}
    (detached,) = (urn for urn in double.aspects if "legacy" in urn)
    source = double.value(detached, "dataPlatformInstanceProperties")["customProperties"]
    assert source == {"alias": "old", "type": "MYSQL", "attached": "false"}


def test_a_name_too_long_for_a_urn_is_shown_whole(backend, double):
    name = "顧客" * 100
    deliver(backend, [backend.world.define(backend.world.virtual(f"a.b.{name}"), ["id"])])
    shown = [double.value(urn, "datasetProperties") for urn in double.aspects]
    assert [properties["name"] for properties in shown if properties] == [name]


def test_a_task_keeps_its_latest_inputs(backend, monkeypatch):
    monkeypatch.setattr("acl_lineage_pipeline.exporters.datahub._lineage.MAX_TASK_INPUTS", 2)
    world, table = backend.world, backend.world.virtual("shop.main.t")
    edges = [Edge("id", Key("file", f"/in/{day}.csv"), "id") for day in range(4)]
    deliver(backend, [world.run("load", table, [edge]) for edge in edges])
    seen = see(backend, table)
    assert (seen.edges, seen.sources) == (set(edges[2:]), {edge.source for edge in edges[2:]})
