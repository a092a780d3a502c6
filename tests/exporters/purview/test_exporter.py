import json
from collections import Counter

import pytest
from pyapacheatlas.core.whatif import WhatIfValidator

from acl_lineage_pipeline.errors import ConfigError
from tests.backends.scenario import Edge, Key, assert_clean, deliver, is_gone, see, started
from tests.backends.serving import serving

from .helpers import doctor, outcome, stored, view


def cost(purview, submit, rows):
    before = Counter(purview.requests)
    assert not submit(rows)["last_error"]
    spent = purview.requests - before
    return spent["read"], spent["write"]


def test_pyapacheatlas_finds_no_fault_in_what_is_sent(backend, purview):
    requests = []
    purview.intercept = requests.append
    deliver(backend, backend.world.sample())
    entities = [
        entity
        for request in requests
        if (request.method, request.path[-5:]) == ("POST", "/bulk")
        for entity in request.json["entities"]
    ]
    assert {each["typeName"] for each in entities} == {"acl_dataset", "acl_column", "acl_process"}
    types = [each for each in purview.store.types.values() if "superTypes" in each]
    validator = WhatIfValidator(type_defs={"entityDefs": types})
    assert validator.validate_entities(entities)["total"] == 0
    entities[0]["attributes"]["misspelt"] = "x"
    assert validator.validate_entities(entities)["total"] == 1


def test_reads_and_writes_for_each_kind_of_fact(backend, purview):
    world = backend.world
    edges = [Edge("id", world.pg("orders"), "id")]
    table = world.virtual("shop.main.t")
    with started(backend) as submit:
        submit([view(backend)])
        assert cost(purview, submit, [world.define(table, ["id"], edges)]) == (1, 1)
        assert cost(purview, submit, [world.define(table, ["id"], edges)]) == (3, 0)
        granted = world.define(table, ["id"], edges, tags=[("analyst", "masked", "id")])
        assert cost(purview, submit, [granted]) == (0, 2)
        assert cost(purview, submit, [world.run("load", table, edges)]) == (0, 1)
        assert cost(purview, submit, [world.run("load", table, edges) for _ in range(9)]) == (0, 0)
        assert cost(purview, submit, [world.drop(table)]) == (0, 4)


def test_a_first_load_takes_far_fewer_calls_than_it_has_datasets(backend, purview):
    deliver(backend, [view(backend, f"v{number}") for number in range(100)])
    assert purview.requests.total() < 40


def test_calls_that_time_out_by_their_size_are_halved(backend, purview):
    purview.slow_above = 8
    rows = [view(backend, f"v{number}") for number in range(12)]
    deliver(backend, rows)
    writes = backend.writes()
    status = outcome(backend, [*map(backend.world.again, rows)])
    assert (status["sent"], status["retried"], backend.writes()) == (12, 0, writes)


@pytest.mark.parametrize("status", [409, 412])
def test_a_conflict_between_writers_is_tried_again(backend, purview, status):
    answers = iter([(status, None)])
    purview.intercept = lambda r: r.method == "POST" and "/bulk" in r.path and next(answers, None)
    deliver(backend, [view(backend)])
    assert (next(answers, None), see(backend, "shop.main.v").columns) == (None, ["id"])


def test_a_table_that_another_writer_made_meanwhile_still_gets_its_labels(backend, purview):
    def first(request):
        if request.path.endswith("/entity/bulk") and not purview.store.nodes:
            purview.store.upsert([each | {"labels": []} for each in request.json["entities"]])

    purview.intercept = first
    deliver(backend, [view(backend, tags=[("analyst", "masked", "id")])])
    assert see(backend, "shop.main.v").grants == {("analyst", "masked", "id")}


def test_what_has_no_place_is_skipped_or_counted(backend):
    sample = backend.world.sample()
    status = outcome(backend, [sample[line - 1] for line in (1, 5, 11, 12, 15, 22)])
    assert (status["sent"], status["skipped"], status["not_carried"]) == (1, 5, 3)


def test_readers_side_by_side_create_their_source_once(backend, purview):
    requests = []
    purview.intercept = requests.append
    deliver(backend, [view(backend, f"v{number}") for number in range(20)])
    assert sum(b'"name":"sales.public.orders"' in each.content for each in requests) == 1


@pytest.mark.parametrize("answer", [{}, {"guidAssignments": {}}, [], "ok", None])
def test_a_200_that_stored_nothing_is_not_sent(backend, purview, answer):
    purview.intercept = lambda r: (200, answer) if r.path.endswith("/entity/bulk") else None
    status = outcome(backend, [view(backend)])
    assert (status["sent"], status["lost_retries"]) == (0, 1)


@pytest.mark.parametrize("path", ["/entity/bulk", "/labels"])
def test_a_200_that_removed_nothing_is_not_sent(backend, purview, path):
    deliver(backend, [view(backend, tags=[("analyst", "select", "")])])
    purview.intercept = lambda r: r.method == "DELETE" and r.path.endswith(path) and (200, {})
    status = outcome(backend, [backend.world.drop(backend.world.virtual("shop.main.v"))])
    assert (status["sent"], status["lost_retries"]) == (0, 1)


def test_a_failure_at_any_request_is_made_good_by_the_retry(backend, purview):
    world = backend.world
    backend.settings["retry_on_failure"] = {
        "initial_interval": "1ms",
        "max_retries": 3,
        "on_refused_key": "reject",
    }
    with started(backend) as submit:
        for failing in range(5):
            purview.intercept = lambda request: None
            key, source = world.virtual(f"shop.main.v{failing}"), world.pg(f"t{failing}")
            old = [Edge("old", world.pg("orders"), "id")]
            submit([world.define(key, ["id", "old"], old, tags=[("a", "visible", "id")])])
            answers = iter([*[None] * failing, (503, None)])
            purview.intercept = lambda request, answers=answers: next(answers, None)
            new = [Edge("id", source, "id")]
            status = submit([world.define(key, ["id"], new, tags=[("a", "masked", "id")])])
            assert status["retried"] == failing + 1
            seen = see(backend, key)
            assert (seen.columns, seen.edges) == (["id"], set(new))
            assert seen.grants == {("a", "masked", "id")}
    assert_clean(status, 10)


def test_a_source_that_someone_deleted_is_made_again(backend, purview):
    with started(backend) as submit:
        submit([view(backend)])
        backend.api.batch_delete(guid=[node.guid for node in stored(purview, "acl_dataset")])
        assert_clean(submit([view(backend)]), 2)
    assert see(backend, "shop.main.v").edges == {Edge("id", backend.world.pg("orders"), "id")}


def test_a_table_dropped_and_rebuilt_keeps_its_notes_and_readers(backend):
    world = backend.world
    table, edges = world.virtual("mart.main.t"), [Edge("id", world.pg("orders"), "id")]
    reader = world.define(world.virtual("mart.main.r"), ["id"], [Edge("id", table, "id")])
    with started(backend) as submit:
        submit([world.define(table, ["id"], tags=[("a", "visible", "id")])])
        submit([world.run("build", table, edges), reader])
        backend.annotate(table, "id", "PII", "Ask first")
        submit([world.drop(table)])
        seen = backend.read(table)
        assert (seen.dropped, seen.grants) == (True, set())
        submit([world.run("build", table, edges)])
    assert not is_gone(backend, "mart.main.t")
    seen = see(backend, table)
    assert (seen.edges, seen.descriptions) == (set(edges), {"id": "Ask first"})
    assert see(backend, "mart.main.r").sources == {table}


def test_a_long_mapping_is_split_and_its_spare_parts_are_deleted(backend, purview):
    world = backend.world
    key, columns = world.virtual("shop.main.v"), [f'{n}"é' + "x" * 900 for n in range(200)]
    edges = [Edge(column, world.pg(f"t{n % 3}"), column) for n, column in enumerate(columns)]
    deliver(backend, [world.define(key, columns, edges)])
    assert len(stored(purview, "acl_process")) > 10
    assert see(backend, key).edges == set(edges)
    deliver(backend, [world.define(key, columns, edges[:1])])
    assert len(stored(purview, "acl_process")) == 1
    deliver(backend, [world.define(key, columns)])
    assert stored(purview, "acl_process") == []


def test_names_that_purview_or_the_separators_would_merge_stay_apart(backend):
    world = backend.world
    names = ["a{b}", "a%7Bb%7D", "x", "x#id", "source/lake"]
    keys = [*map(world.virtual, names), Key(f"{world.cluster}/source", "lake")]
    edges = {key: Edge("id", world.pg(f"t{n}"), "id") for n, key in enumerate(keys)}
    deliver(backend, [world.define(key, ["id"], [edge]) for key, edge in edges.items()])
    assert {key: see(backend, key).edges for key in keys} == {k: {e} for k, e in edges.items()}


def test_roles_that_no_label_can_spell_are_exact_in_the_attribute(backend, purview):
    roles = ["a.b", "a-b", "a b", "größe", "r" * 80, "r" * 81]
    deliver(backend, [view(backend, tags=[(role, "masked", "id") for role in roles])])
    [column] = [node for node in stored(purview, "acl_column") if node.labels]
    assert json.loads(column.attributes["acl_roles"]) == {role: ["masked"] for role in roles}
    assert sum(label.endswith("_masked") for label in column.labels) == len(roles)


def test_a_tag_on_an_unlisted_field_does_not_land_on_its_parent(backend):
    status = outcome(backend, [view(backend, tags=[("analyst", "visible", "id.part")])])
    assert (see(backend, "shop.main.v").grants, status["not_carried"]) == (set(), 1)


def test_long_sql_and_columns_are_cut_and_a_long_name_is_rejected_alone(backend, purview):
    world = backend.world
    run = world.run("load", world.virtual("t"), [Edge("id", world.pg("orders"), "id")])
    run["payload"]["sql"] = "SELECT " + "é" * 40_000
    wide = world.define(world.virtual("v"), ["é" * 3000 + ending for ending in "ab"])
    status = outcome(backend, [world.define(world.virtual("é" * 3000), ["id"]), run, wide])
    assert (status["sent"], status["rejected"]) == (2, 1)
    assert "bytes; Purview takes 4096" in status["last_error"]
    assert len(set(see(backend, "v").columns)) == 2
    assert stored(purview, "acl_process")[0].attributes["acl_sql"].endswith("éé...")


def test_too_many_columns_are_rejected_before_any_asset_is_written(backend, purview):
    world = backend.world
    status = outcome(backend, [world.define(world.virtual("v"), [*map(str, range(20_001))])])
    assert "20001 columns; Purview takes 20000" in status["last_error"]
    assert (status["rejected"], purview.store.nodes) == (1, {})


def test_the_collection_is_named_only_for_new_assets(backend, purview):
    backend.settings["collection"] = "a&b"
    deliver(backend, [view(backend)])
    assert ("collectionId", "a&b") in purview.last_write.query
    deliver(backend, [view(backend, tags=[("analyst", "select", "")])])
    assert "collectionId" not in purview.last_write.params  # it would undo a steward's move


def test_a_type_that_would_drop_attributes_is_refused(backend, purview):
    foreign = {"name": "acl_process", "superTypes": ["Process"], "attributeDefs": []}
    purview.store.create_types({"entityDefs": [foreign]})
    status = outcome(backend, [view(backend)])
    assert status["rejected"] == 1
    assert "columnMapping" in status["last_error"]
    assert doctor(backend).keys() == {"asset types"}


def test_a_wrong_url_is_not_taken_for_an_empty_account(backend, purview):
    backend.settings["endpoint"] += "/wrong"
    assert outcome(backend, [view(backend)])["rejected"] == 1
    assert doctor(backend).keys() == {"API"}
    assert purview.requests["write"] == 0


def test_doctor_finds_a_misspelt_scanned_type_and_writes_nothing(backend, purview):
    assert doctor(backend) == {}
    backend.settings["namespaces"] = {"ns": [{"type": "pg_table", "qualified_name": "{name}"}]}
    assert doctor(backend) == {"namespaces": "no type pg_table"}
    assert purview.requests["write"] == 0


def test_doctor_finds_a_collection_that_does_not_exist(backend, purview):
    backend.settings["collection"] = "finance"
    assert doctor(backend) == {"collection": "no collection finance"}
    purview.collections.add("finance")
    assert doctor(backend) == {}


def test_the_openlineage_route_posts_every_fact_with_whole_schemas(backend):
    requests = []
    with serving(lambda request: requests.append(request) or (201, None)) as url:
        backend.settings = {"endpoint": url, "route": "openlineage", "path": "v1/events"}
        assert outcome(backend, backend.world.sample())["sent"] == 22
    assert {(each.method, each.path) for each in requests} == {("POST", "/v1/events")}
    [update] = [each.json for each in requests if b"UPDATE profiles" in each.content]
    fields = update["outputs"][0]["facets"]["schema"]["fields"]
    assert [field["name"] for field in fields] == ["id", "tax_id", "spend"]


def test_the_accelerators_200_is_not_sent(backend):
    with serving(lambda _: (200, {"message": "Successfully ingested OpenLineage event"})) as url:
        backend.settings = {"endpoint": url, "route": "openlineage"}
        status = outcome(backend, [view(backend)])
    assert (status["sent"], status["rejected"]) == (0, 1)


@pytest.mark.parametrize(("status", "faults"), [(400, set()), (401, {"key"}), (404, {"API"})])
def test_doctor_on_the_openlineage_route(backend, status, faults):
    with serving(lambda _: (status, None)) as url:
        backend.settings = {"endpoint": url, "route": "openlineage"}
        assert doctor(backend).keys() == faults


def scanned(template):
    return {"namespaces": {"ns": [{"type": "t", "qualified_name": template}]}}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"entra": {}}, "credential"),
        ({"entra": {"credential": "default"}}, "managed_identity"),
        ({"entra": {"credential": "client_secret"}}, "tenant_id"),
        ({"entra": {"credential": "managed_identity"}, "auth": {"api_key_env": "K"}}, "not both"),
        ({"entra": {"credential": "workload_identity", "authority": "http://[::1]"}}, "https"),
        ({"route": "openlineage", "collection": "c"}, "route: native"),
        ({"route": "openlineage", "repeat_interval": "1m"}, "route: native"),
        ({"endpoint": ""}, "endpoint"),
        (scanned("{table.__class__}"), "placeholders"),
        (scanned("{schema}"), "same asset"),
    ],
)
def test_a_bad_config_says_what_is_wrong(backend, settings, words):
    backend.settings |= settings
    with pytest.raises(ConfigError, match=words), started(backend):
        pass
