"""What follows from the kept state: adoption, plans, repairs, forgetting and others' jobs."""

import json
import re
import time
import uuid
from pathlib import Path

import pytest

from acl_lineage_pipeline._model import Bounds, compaction, is_dataset
from acl_lineage_pipeline._sync import Refresh
from tests.backends.scenario import Edge, Grant, check_lineage, deliver, see, started
from tests.cases import case_rows

from .backend import job_path, named
from .driving import Driver, foreign_run, loads_of_new_files
from .model import Refusal

RELEASED = Path(__file__).with_name("released-requests.jsonl")
MASKED = [("analyst", "select", ""), ("analyst", "masked", "id")]


def replay_the_released_exporter(backend):
    """Its requests for the sample facts, under this world's names and run ids."""
    world, text = backend.world, RELEASED.read_text()
    for shared, own in {
        "acl://prod": world.cluster,
        "acl%3A%2F%2Fprod": world.cluster.replace("://", "%3A%2F%2F"),
        "postgres://pg.prod:5432": world.postgres,
        "legacy.example.com": f"legacy-{world.id}.example.com",
        "/data/in/": f"/data/{world.id}/",
        '"airflow"': f'"airflow-{world.id}"',
    }.items():
        text = text.replace(shared, own)
    text = re.sub(
        r'(?<="runId":")[^"]+', lambda id_: str(uuid.uuid5(uuid.UUID(id_[0]), world.id)), text
    )
    for call in map(json.loads, text.splitlines()):
        path = call["path"].removeprefix("/api/v1")
        backend.http.request(call["method"], path, json=call.get("json")).raise_for_status()


def test_what_the_released_exporter_wrote_is_adopted(backend):
    world, driver = backend.world, Driver(backend)
    replay_the_released_exporter(backend)
    customers, profiles = map(world.virtual, ("shop.main.customers", "mart.main.profiles"))
    backend.annotate(customers, "ssn", "PII", "Ask first")
    before = {key: (see(backend, key), backend.writers(key)) for key in (customers, profiles)}
    driver.learn(world.sample())
    assert not [line for line in driver.plan() if re.search("add (dataset|tag)|remove tag", line)]
    driver.reconcile()
    assert driver.plan() == []
    for key, (seen, writers) in before.items():
        now = see(backend, key)
        assert (now.types, now.grants, backend.writers(key)) == (seen.types, seen.grants, writers)
        assert (now.other_tags, now.descriptions) == (seen.other_tags, seen.descriptions)
    check_lineage(backend)


def test_a_plan_names_each_tag_column_and_edge(backend):
    world, view = backend.world, backend.world.virtual("shop.main.v")
    old, new = Edge("id", world.pg("old"), "id"), Edge("code", world.pg("new"), "id")
    deliver(backend, [world.define(view, ["id"], [old], tags=[("analyst", "visible", "id")])])
    driver = Driver(backend)
    driver.learn([world.define(view, ["id", "code"], [new], tags=MASKED[1:])])
    assert driver.plan() == [
        "shop.main.v: add column code VARCHAR",
        f"shop.main.v: add edge code from {world.postgres}/sales.public.new id",
        f"shop.main.v: add edge from {world.postgres}/sales.public.new",
        "shop.main.v: add tag analyst masked on id",
        f"shop.main.v: remove edge from {world.postgres}/sales.public.old",
        "shop.main.v: remove tag analyst visible on id",
        "sales.public.new: add column id",
        "sales.public.new: add dataset",
    ]


def annotated_view(backend):
    world, view = backend.world, backend.world.virtual("shop.main.v")
    rows = [world.define(view, ["id"], [Edge("id", world.pg("orders"), "id")], tags=MASKED)]
    deliver(backend, rows)
    backend.annotate(view, "", "GOLD", "Checked daily")
    backend.annotate(view, "id", "PII", "Ask first")
    driver = Driver(backend)
    driver.learn(rows)
    assert driver.plan() == []
    return view, driver, see(backend, view)


def test_a_hidden_dataset_comes_back_with_peoples_notes_and_without_stale_tags(backend):
    view, driver, before = annotated_view(backend)
    backend.add_role_tag(view, Grant("intern", "visible", "id"))
    backend.soft_delete(view)
    assert "shop.main.v: add dataset" in driver.plan()
    driver.reconcile()
    assert (see(backend, view), driver.plan()) == (before, [])


def test_columns_that_a_connector_retyped_get_their_tags_back(backend):
    view, driver, before = annotated_view(backend)
    backend.take_over(view)
    assert "shop.main.v: change dataset id is typed text" in driver.plan()
    driver.reconcile()
    assert (see(backend, view), driver.plan()) == (before, [])
    deliver(backend, [backend.world.define(view, ["id"], tags=[("etl", "visible", "id")])])
    assert see(backend, view).grants == {Grant("etl", "visible", "id")}


def test_a_definition_is_recovered_though_an_earlier_version_has_a_later_date(backend):
    world, view = backend.world, backend.world.virtual("shop.main.v")
    definition = world.define(view, ["id", "code"], tags=MASKED)
    reader = world.define(world.virtual("shop.main.w"), ["id"], [Edge("id", view, "id")])
    deliver(backend, [reader])
    deliver(backend, [definition])
    backend.annotate(view, "", "GOLD", "Checked daily")
    driver = Driver(backend)
    driver.learn([definition])
    assert driver.plan() == []


def test_a_view_that_a_reader_brings_back_gets_its_sources_again(backend):
    world, view = backend.world, backend.world.virtual("shop.main.v")
    reader, edge = world.virtual("shop.main.a"), Edge("id", world.pg("orders"), "id")
    dropped = world.drop(view)
    rows = [world.define(view, ["id"], [edge]), world.run("load", reader, [Edge("id", view, "id")])]
    deliver(backend, rows)
    backend.hide_job(view.namespace, f"define:{view.name}")
    backend.hide_job(*backend.get(reader)["facets"]["acl_lineage_memo"]["jobs"][0])
    deliver(backend, [dropped])
    driver = Driver(backend)
    driver.learn(rows)

    async def readers_first(exporter):
        for key in sorted(filter(is_dataset, driver.view.records)):
            await exporter.export_updates([Refresh((key,), driver.view, time.time())])

    driver.call(readers_first)
    assert (see(backend, view).sources, driver.plan()) == ({edge.source}, [])


def test_a_stand_in_draws_lost_lineage_until_the_job_runs_again(backend):
    world, table = backend.world, backend.world.virtual("shop.main.t")
    edge, driver = Edge("id", world.pg("orders"), "id"), Driver(backend)
    driver.learn([world.run("load", table, [edge])])
    driver.reconcile()
    assert [name[:13] for name in backend.writers(table)] == ["load~lineage-"]
    assert (see(backend, table).edges, driver.plan()) == ({edge}, [])
    deliver(backend, [world.run("load", table, [edge])])
    assert backend.writers(table) == {"load": {edge.source}}


def test_a_write_that_waits_in_the_queue_gets_no_stand_in(doubled):
    world, table = doubled.world, doubled.world.virtual("shop.main.t")
    runs = [world.run(job, table, [Edge("id", world.pg(job), "id")]) for job in "abc"]
    deliver(doubled, runs)
    assert [event["job"]["name"] for event in doubled.double.events] == ["a", "b", "c"]


def test_a_run_reads_only_its_job_and_the_datasets_that_it_names(doubled):
    world, table = doubled.world, doubled.world.virtual("shop.main.t")
    edges = [Edge("id", world.pg(name), "id") for name in "abcdef"]
    with started(doubled) as submit:
        submit([world.define(table, ["id"], edges[:1], kind="TABLE")])
        submit([world.run(edge.source.name, table, [edge]) for edge in edges[1:]])
        before = doubled.double.requests.copy()
        submit([world.run(edges[1].source.name, table, [edges[1]])])
    spent = doubled.double.requests - before
    assert (spent["read"], spent["write"]) == (3, 1)


def test_a_table_that_is_made_again_leaves_the_table_graph_of_the_old_one(backend):
    world, table = backend.world, backend.world.virtual("shop.main.t")
    old, new = (Edge("id", world.pg(name), "id") for name in ("old", "new"))
    with started(backend) as submit:
        for row in (world.run("a", table, [old]), world.drop(table), world.run("b", table, [new])):
            submit([row])
    assert backend.writers(table) == {"b": {new.source}}


def test_a_job_of_a_tables_former_life_is_hidden_though_the_first_try_fails(doubled):
    world, table = doubled.world, doubled.world.virtual("shop.main.t")
    old, new = (Edge("id", world.pg(name), "id") for name in ("old", "new"))
    deliver(doubled, [world.run("a", table, [old])])
    deliver(doubled, [world.drop(table)])
    refusals = [Refusal(503)]

    def refuse_to_hide_once(method, path):
        if method == "DELETE" and "/jobs/" in path and refusals:
            raise refusals.pop()

    doubled.double.fault = refuse_to_hide_once
    deliver(doubled, [world.run("b", table, [new])])
    assert (doubled.writers(table), refusals) == ({"b": {new.source}}, [])


def test_a_run_that_comes_again_does_not_lose_track_of_later_jobs(backend):
    world, table = backend.world, backend.world.virtual("shop.main.t")
    a, b, c = (Edge("id", world.pg(name), "id") for name in "abc")
    first, second = world.run("a", table, [a]), world.run("b", table, [b])
    for row in (first, first, second, first):
        deliver(backend, [row])
    memo = backend.get(table)["facets"]["acl_lineage_memo"]
    assert [name for _, name in memo["jobs"]] == ["a", "b"]
    deliver(backend, [world.drop(table), world.run("c", table, [c])])
    assert backend.writers(table) == {"c": {c.source}}


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_a_run_that_comes_again_does_not_bring_back_its_old_version(doubled, is_interrupted):
    world, table = doubled.world, doubled.world.virtual("shop.main.t")
    first = world.run("a", table, [Edge("id", world.pg("a"), "id")])
    deliver(doubled, [first])
    deliver(doubled, [world.run("b", table, [Edge("code", world.pg("b"), "id")])])
    doubled.double.events.clear()
    refusals = [Refusal(503)] * is_interrupted

    def refuse_the_event_after_the_run(method, _path):
        if method == "POST" and doubled.double.events and refusals:
            raise refusals.pop()

    doubled.double.fault = refuse_the_event_after_the_run
    deliver(doubled, [first])
    memo = doubled.get(table)["facets"]["acl_lineage_memo"]
    assert [name for _, name in memo["jobs"]] == ["a", "b"]
    assert (sorted(see(doubled, table).columns), refusals) == (["code", "id"], [])


def test_a_run_that_is_out_of_date_when_it_is_sent_adds_no_edge(backend):
    world, table = backend.world, backend.world.virtual("shop.main.t")
    old, new = (Edge("id", world.pg(name), "id") for name in ("old", "new"))
    deliver(
        backend, [world.run("a", table, [old]), world.drop(table), world.run("b", table, [new])]
    )
    assert (see(backend, table).sources, see(backend, table).edges) == ({new.source}, {new})


def test_a_dbt_model_is_drawn_from_its_sources_and_not_from_its_temporary_table(backend):
    world = backend.world
    deliver(backend, world.adopt(case_rows("dbt-in-transaction")))
    names = {source.name for source in see(backend, "c.exp.m").sources}
    assert names == {"c.main.people", "exp.m"}


def test_a_sources_card_lists_the_columns_of_all_its_readers(backend):
    world, source = backend.world, backend.world.pg("orders")
    for column in ("id", "total"):
        view = world.virtual(f"shop.main.{column}")
        deliver(backend, [world.define(view, [column], [Edge(column, source, column)])])
    assert sorted(backend.card(source)) == ["id", "total"]


def test_a_forgotten_dataset_is_hidden_with_its_jobs_and_loses_its_role_tags(doubled):
    view, driver, _ = annotated_view(doubled)
    world, theirs = doubled.world, doubled.world.pg("theirs")
    doubled.post_dataset(named(theirs, [("id", "int4")]))
    copies = [world.virtual(f"shop.main.copy{number}") for number in range(12)]
    deliver(doubled, [world.run(key.name, key, [Edge("id", view, "id")]) for key in copies])
    assert driver.owned() == {world.pg("orders"), view, *copies}
    driver.forget(view, theirs)
    assert (doubled.read(view), doubled.writers(copies[0])) == (None, {})
    assert see(doubled, theirs).columns == ["id"]
    doubled.post_run([named(view)], [])
    assert see(doubled, view).grants == set()


def test_a_job_that_reads_a_new_file_on_each_run_does_not_grow_the_graph(doubled, monkeypatch):
    monkeypatch.setattr(compaction, "MAX_WRITES_FROM_FILES", 3)
    driver, model = Driver(doubled), doubled.double.model
    driver.send(loads_of_new_files(doubled.world, 30), Bounds(max_evictable=2))
    assert sum(not dataset.hidden for dataset in model.datasets.values()) < 10
    assert sum(not job.hidden for job in model.jobs.values()) < 10
    assert driver.plan() == []


def test_a_streaming_job_that_never_ends_is_drawn_in_both_graphs(backend):
    table, edge = backend.world.pg("copy"), Edge("id", backend.world.pg("orders"), "id")
    event = run_of(backend, "copy", table, [edge], "START")
    event["job"]["facets"]["jobType"]["processingType"] = "STREAMING"
    deliver(backend, [event])
    assert (backend.writers(table), see(backend, table).edges) == ({"copy": {edge.source}}, {edge})


def job(backend, name):
    return backend.http.get(job_path((backend.world.id, name))).json()


def run_of(backend, *arguments):
    return foreign_run(*arguments, namespace=backend.world.id)


def test_another_producers_run_is_its_job_with_column_lineage(backend):
    table, edge = backend.world.pg("copy"), Edge("id", backend.world.pg("orders"), "id")
    last = run_of(backend, "copy", table, [edge])
    deliver(backend, [last | {"eventType": "START"}, last | {"inputs": [], "outputs": []}])
    assert (backend.writers(table), see(backend, table).edges) == ({"copy": {edge.source}}, {edge})
    assert job(backend, "copy")["facets"]["jobType"]["integration"] == "AIRFLOW"
    assert job(backend, "copy")["latestRun"]["id"] == last["run"]["runId"]


def test_a_run_that_its_producer_also_sent_straight_to_marquez_stays_one_run(backend):
    table, edge = backend.world.pg("copy"), Edge("id", backend.world.pg("orders"), "id")
    event = run_of(backend, "copy", table, [edge])
    about = named(table, documentation={"description": "Copies"})["facets"]
    columns = [("id", "int4"), ("more", "text")]
    direct = event | {"job": event["job"] | {"facets": about}, "outputs": [named(table, columns)]}
    backend.http.post("/lineage", json=direct).raise_for_status()
    deliver(backend, [event])
    seen, shown = see(backend, table), job(backend, "copy")
    assert (seen.types, seen.edges, list(backend.writers(table))) == (
        dict(columns),
        {edge},
        ["copy"],
    )
    assert (shown["description"], shown["latestRun"]["id"]) == ("Copies", event["run"]["runId"])


def test_another_producers_failure_or_other_output_erases_no_table_edge(backend):
    world = backend.world
    first, second, edge = world.pg("a"), world.pg("b"), Edge("id", world.pg("orders"), "id")
    deliver(backend, [run_of(backend, "copy", first, [edge])])
    deliver(backend, [run_of(backend, "copy", None, [], "FAIL")])
    assert backend.writers(first) == {"copy": {edge.source}}
    deliver(backend, [run_of(backend, "copy", second, [edge])])
    assert backend.writers(second) == {"copy": {edge.source}}
    assert see(backend, first).sources == {edge.source}


def test_a_job_event_is_drawn_in_both_graphs(backend):
    table, edge = backend.world.pg("copy"), Edge("id", backend.world.pg("orders"), "id")
    event = run_of(backend, "copy", table, [edge])
    del event["run"], event["eventType"]
    deliver(backend, [event | {"schemaURL": "https://openlineage.io/spec#/$defs/JobEvent"}])
    assert (backend.writers(table), see(backend, table).edges) == ({"copy": {edge.source}}, {edge})
