"""What follows from the kept state: adoption, plans, forgetting, and other producers' jobs."""

import json
from pathlib import Path

import httpx
import pytest

from acl_lineage_pipeline._model import Bounds, compaction
from tests.backends.scenario import Edge, Key, check_lineage, deliver, see
from tests.backends.world import SAMPLE
from tests.exporters.marquez.driving import Driver, foreign_run, loads_of_new_files

from .helpers import stored, view

RELEASED = Path(__file__).with_name("released-requests.jsonl")


def replay_the_released_exporter(purview):
    """Its requests for the sample facts, with the guids that this server assigns."""
    guids = {}
    with httpx.Client(base_url=purview.url, trust_env=False, timeout=300) as http:
        for line in RELEASED.read_text().splitlines():
            for old, new in guids.items():
                line = line.replace(old, new)
            call = json.loads(line)
            answer = http.request(
                call["method"], call["path"], params=call.get("query"), json=call.get("json")
            ).raise_for_status()
            for placeholder, guid in call.get("assigned", {}).items():
                guids[guid] = answer.json()["guidAssignments"][placeholder]


def test_what_the_released_exporter_wrote_is_adopted(backend, purview):
    replay_the_released_exporter(purview)
    world = backend.world
    world.cluster, world.postgres = "acl://prod", "postgres://pg.prod:5432"
    world.lake = "acl://prod/source/lake"
    backend.annotate(world.virtual("shop.main.customers"), "ssn", "PII", "Ask first")
    kinds = ("acl_dataset", "acl_column", "acl_process")
    before = {kind: set(stored(purview, kind)) for kind in kinds}
    driver = Driver(backend)
    driver.learn(map(json.loads, SAMPLE.read_text().splitlines()))
    driver.reconcile()
    assert driver.plan() == []
    tables, columns, processes = (set(stored(purview, kind)) for kind in kinds)
    assert (tables, columns >= before["acl_column"]) == (before["acl_dataset"], True)
    assert len(processes) == len(before["acl_process"])
    assert len(processes - before["acl_process"]) == 1  # the RENAME's, which loses its source
    assert see(backend, "shop.main.customers").descriptions == {"ssn": "Ask first"}
    check_lineage(backend)


def test_a_plan_names_each_tag_column_and_edge(backend):
    world = backend.world
    deliver(backend, [view(backend, tags=[("analyst", "visible", "id")])])
    edge, tags = Edge("code", world.pg("orders"), "id"), [("analyst", "masked", "id")]
    driver = Driver(backend)
    driver.learn([world.define(world.virtual("shop.main.v"), ["id", "code"], [edge], tags=tags)])
    orders = f"{world.postgres}/sales.public.orders"
    assert driver.plan() == [
        "shop.main.v: add column code VARCHAR",
        f"shop.main.v: add edge code from {orders} id",
        "shop.main.v: add tag analyst masked on id",
        "shop.main.v: change job definition of shop.main.v",
        f"shop.main.v: remove edge id from {orders} id",
        "shop.main.v: remove tag analyst visible on id",
    ]


@pytest.mark.parametrize("server", ["backend", pytest.param("on_atlas", marks=pytest.mark.peers)])
def test_a_forgotten_dataset_goes_with_the_edges_from_it(request, server):
    backend = request.getfixturevalue(server)
    world, table = backend.world, backend.world.virtual("shop.main.t")
    secret, kept = (Edge("id", world.pg(name), "id") for name in ("secret", "kept"))
    runs = [world.run("both", table, [secret, kept]), world.run("one", table, [secret])]
    runs[0]["payload"]["sql"] = "INSERT INTO t FROM secret, kept"
    deliver(backend, runs)
    backend.double.search_page = 2
    driver = Driver(backend)
    assert driver.owned() >= {table, secret.source, kept.source}
    driver.forget(secret.source)
    assert (backend.read(secret.source), see(backend, table).edges) == (None, {kept})
    [process] = backend.writers(table)
    assert (process["attributes"]["name"], process["attributes"]["acl_sql"] or "") == ("both", "")
    assert secret.source not in driver.owned()


def test_forgetting_leaves_a_scanners_asset(backend, purview):
    world, table = backend.world, backend.world.pg("customers")
    backend.catalogue(table, ["id"], "From the scan")
    deliver(backend, [world.run("load", table, [Edge("id", world.pg("orders"), "id")])])
    Driver(backend).forget(table)
    assert (see(backend, table).columns, stored(purview, "acl_process")) == (["id"], [])


def test_a_job_that_reads_a_new_file_on_each_run_does_not_grow_it(backend, purview, monkeypatch):
    monkeypatch.setattr(compaction, "MAX_WRITES_FROM_FILES", 3)
    driver = Driver(backend)
    driver.send(loads_of_new_files(backend.world, 30), Bounds(max_evictable=2))
    assert max(len(stored(purview, kind)) for kind in ("acl_dataset", "acl_process")) < 10
    assert driver.plan() == []


def test_another_producers_run_is_its_job_with_column_lineage(backend):
    table, edge = backend.world.pg("copy"), Edge("id", backend.world.pg("orders"), "id")
    deliver(backend, [foreign_run("daily.copy", table, [edge]) for _ in range(2)])
    [process] = backend.writers(table)
    named = process["attributes"]["acl_namespace"], process["attributes"]["name"]
    assert (named, see(backend, table).edges) == (("airflow", "daily.copy"), {edge})


def test_a_job_that_purviews_own_integration_reports_is_not_added_again(backend, purview):
    table, edge = backend.world.pg("copy"), Edge("id", backend.world.pg("orders"), "id")
    backend.catalogue(table, ["id"], "From the scan")
    output = {"guid": backend.copies(table)[0]["entity"]["guid"]}
    theirs = {"qualifiedName": "airflow://daily/copy", "name": "copy", "outputs": [output]}
    backend.api.batch_create_or_update(
        {"entities": [{"typeName": "Process", "attributes": theirs}]}
    )
    deliver(backend, [foreign_run(job, table, [edge]) for job in ("daily.copy", "daily.other")])
    assert [each.attributes["name"] for each in stored(purview, "acl_process")] == ["daily.other"]


@pytest.mark.parametrize("server", ["backend", pytest.param("on_atlas", marks=pytest.mark.peers)])
def test_a_scanned_files_columns_are_found_under_its_schema(request, server):
    backend = request.getfixturevalue(server)
    world, file = backend.world, Key(f"wasbs://{backend.world.id}", "in/people.parquet")
    name = f"https://{world.id}.blob.core.windows.net/{file.name}"

    def entity(number, kind, title, **links):
        attributes = {"qualifiedName": name if number == 1 else f"{name}#{title}", "name": title}
        links = {link: {"guid": guid} for link, guid in links.items()}
        named = {"typeName": kind, "guid": f"-{number}", "attributes": attributes}
        return named | {"relationshipAttributes": links}

    entities = [
        entity(1, "azure_blob_path", "people.parquet", tabular_schema="-2"),
        entity(2, "tabular_schema", "tabular_schema"),
        entity(3, "column", "Address", composeSchema="-2"),
    ]
    backend.api.batch_create_or_update({"entities": entities})
    scanned = {"type": "azure_blob_path", "qualified_name": name.replace(file.name, "{name}")}
    backend.settings["namespaces"] = {file.namespace: [scanned]}
    cities = world.virtual("shop.main.cities")
    deliver(backend, [world.define(cities, ["city"], [Edge("city", file, "address.city")])])
    [process] = backend.writers(cities)
    [mapping] = json.loads(process["attributes"]["columnMapping"])
    assert mapping["DatasetMapping"]["Source"] == name
    assert mapping["ColumnMapping"] == [{"Source": "Address", "Sink": "city"}]
