"""The traps that the exporter works round. With a real server, these check the double's model."""

import pytest

from .backend import dataset_path, named

ID = [("id", "INTEGER")]


@pytest.fixture
def table(backend):
    return backend.world.virtual("shop.main.t")


@pytest.fixture
def source(backend):
    return backend.world.pg("s")


def derived(table, source, columns=ID):
    lineage = {"fields": {"id": {"inputFields": [{**source._asdict(), "field": "id"}]}}}
    return named(table, columns, columnLineage=lineage)


def test_a_write_shows_only_the_columns_and_facets_it_came_with(backend, table):
    backend.post_dataset(named(table, [*ID, ("total", "DOUBLE")], tags={"tags": []}))
    backend.post_run([], [named(table, ID)], "FAIL")
    assert backend.read(table).columns == ["id", "total"]
    backend.post_run([], [named(table, ID)])
    assert backend.read(table).columns == ["id"]
    assert "tags" not in backend.get(table)["facets"]


def test_a_read_adds_columns_and_clears_the_description_and_the_drop(backend, table):
    dropped = {"lifecycleStateChange": "DROP"}
    about = {"description": "Orders"}
    backend.post_dataset(named(table, ID, documentation=about, lifecycleStateChange=dropped))
    before = backend.read(table)
    assert (before.dropped, before.descriptions) == (True, {"": "Orders"})
    backend.post_run([named(table, [("id", ""), ("more", "")])], [])
    after = backend.read(table)
    assert (after.columns, after.dropped, after.descriptions) == (["id", "id", "more"], False, {})


def test_a_column_with_no_type_is_added_by_every_event(backend, table):
    for _ in range(2):
        backend.post_dataset(named(table, [("untyped",), ("empty", "")]))
    assert backend.read(table).columns == ["empty", "untyped", "untyped"]


def test_an_edge_needs_a_run_and_both_columns_and_then_stays(backend, table, source):
    assert backend.post_dataset(derived(table, source)).status_code == 201
    assert backend.post_run([named(source)], [derived(table, source)]).status_code == 201
    assert backend.post_run([named(source, ID)], [derived(table, source, [])]).status_code == 201
    assert backend.read(table).edges == set()
    backend.post_run([named(source)], [derived(table, source)], "FAIL")
    backend.post_run([], [named(table, [("other", "")])])
    assert backend.read(table).edges == {("id", source, "id")}


def test_a_retyped_column_loses_its_tags_and_takes_no_more(backend, table):
    tag = f"{dataset_path(table)}/fields/id/tags/pii"
    backend.post_dataset(named(table, ID))
    backend.http.post(tag)
    assert backend.read(table).other_tags == {("id", "PII")}
    backend.post_dataset(named(table, [("id", "BIGINT")]))
    assert backend.read(table).other_tags == set()
    assert backend.http.post(tag).status_code == 500


def test_the_table_graph_shows_a_jobs_last_run_even_if_aborted(backend, table, source):
    backend.post_run([named(source)], [named(table)])
    assert backend.writers(table) == {"job": {source}}
    backend.post_run([], [named(table)], "ABORT")
    assert backend.writers(table) == {"job": set()}


def test_a_symlink_makes_two_names_one_dataset(backend, table, source):
    link = {"identifiers": [{**source._asdict(), "type": "TABLE"}]}
    backend.post_dataset(named(table, ID, symlinks=link))
    backend.post_dataset(named(source, [("other", "")]))
    assert [field["name"] for field in backend.get(table)["fields"]] == ["other"]


def test_datasets_whose_names_differ_only_past_255_characters_cannot_be_read(backend):
    keys = [backend.world.virtual("n" * 255 + ending) for ending in "ab"]
    for key in keys:
        assert backend.post_dataset(named(key, ID)).status_code == 201
    assert backend.http.get(dataset_path(keys[0])).status_code == 500


def test_the_answers_to_bad_events(backend, table):
    assert backend.http.post("/lineage", json={}).status_code == 422
    unparsable = backend.http.post("/lineage", content=b"{")
    assert (unparsable.status_code, unparsable.json()["code"]) == (500, 400)
    too_long = backend.post_dataset(named(table, [("c" * 256, "")]))
    assert (too_long.status_code, too_long.text[:6]) == (500, "<html>")


def put(backend, key, *fields, **more):
    meta = {"type": "DB_TABLE", "physicalName": key.name, "sourceName": "default"}
    return backend.http.put(dataset_path(key), json=meta | {"fields": fields, **more})


def test_the_bulk_route_adds_tags_and_keeps_edges_but_shows_no_facets(backend, table, source):
    tagged = {"name": "id", "type": "INTEGER", "tags": ["as_spelled"]}
    assert put(backend, table, tagged).status_code == 404  # no such namespace yet
    backend.post_run([named(source, ID)], [derived(table, source)])
    backend.http.post(f"{dataset_path(table)}/fields/id/tags/pii")
    answer = put(backend, table, tagged, tags=["gold"]).json()
    assert (sorted(answer["fields"][0]["tags"]), answer["facets"]) == (["PII", "as_spelled"], {})
    seen = backend.read(table)
    assert (("", "gold") in seen.other_tags, seen.edges) == (True, {("id", source, "id")})


def test_a_hidden_dataset_fails_the_bulk_route_and_comes_back_with_its_facets(backend, table):
    about = {"description": "Orders"}
    backend.post_dataset(named(table, [("id", "INTEGER", "A key")], documentation=about))
    backend.http.delete(dataset_path(table)).raise_for_status()
    assert (backend.get(table), put(backend, table).status_code) == (None, 500)
    job = {"namespace": table.namespace, "name": "reader"}
    backend.post(schemaURL="urn:spec#/$defs/JobEvent", job=job, inputs=[named(table)])
    assert backend.read(table).descriptions == {"id": "A key"}
    assert backend.get(table)["facets"]["documentation"]["description"] == "Orders"


def test_a_hidden_job_leaves_the_table_graph_but_not_the_column_graph(backend, table, source):
    backend.post_run([named(source, ID)], [derived(table, source)])
    backend.hide_job(backend.world.cluster, "job")
    seen = backend.read(table)
    assert (seen.sources, seen.edges) == (set(), {("id", source, "id")})
    backend.post_run([named(source)], [named(table, ID)])
    assert backend.read(table).sources == {source}


def test_a_card_in_the_table_graph_lacks_the_columns_that_readers_added(backend, table, source):
    for columns in (ID, [*ID, ("total", "DOUBLE")]):
        backend.post_run([named(source, columns)], [named(table)])
    assert (backend.read(source).columns, backend.card(source)) == (["id", "total"], ["id"])


def test_a_name_that_starts_with_a_digit_is_stored_but_has_no_graph(backend):
    key = backend.world.virtual("2024.main.t")
    backend.post_dataset(named(key, ID))
    node = {"nodeId": f"dataset:{key.namespace}:{key.name}"}
    assert backend.get(key)
    assert backend.http.get("/lineage", params=node).status_code == 500


def test_a_listing_has_the_facets_of_its_first_ten_datasets_only(backend):
    keys = [backend.world.virtual(f"t{number:02}") for number in range(12)]
    for key in keys:
        backend.post_dataset(named(key, ID))
    listed = backend.http.get(dataset_path(keys[0]).rpartition("/")[0]).json()["datasets"]
    assert [bool(dataset["facets"]) for dataset in listed] == [True] * 10 + [False] * 2


def test_a_start_with_no_datasets_erases_its_jobs_edges_and_a_job_event_restores_them(
    backend, table, source
):
    backend.post_run([named(source)], [named(table)])
    backend.post_run([named(backend.world.pg("other"))], [named(table)], "START")
    assert backend.writers(table) == {"job": {source}}
    backend.post_run([], [], "START")
    assert backend.writers(table) == {}
    job = {"namespace": backend.world.cluster, "name": "job"}
    backend.post(
        schemaURL="urn:spec#/$defs/JobEvent",
        job=job,
        inputs=[named(source)],
        outputs=[named(table)],
    )
    assert backend.writers(table) == {"job": {source}}
