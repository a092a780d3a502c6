"""What the native route does beyond the shared scenario."""

import pytest

from tests.backends.scenario import (
    CUSTOMERS,
    PROFILES,
    Edge,
    Grant,
    Key,
    assert_clean,
    check_columns,
    check_lineage,
    deliver,
    see,
    started,
)

from .store import Store

ONE_TRY = {"retry_on_failure": {"enabled": False}}


@pytest.fixture
def world(backend):
    return backend.world


@pytest.fixture
def view(world):
    return world.virtual("shop.main.v")


def typed(row, *fields):
    row["payload"]["datasets"][-1]["schema"] = list(fields)
    return row


def once(double, method, path, answer):
    """Answer the next such request in the double's place; `None` from `answer` lets it pass."""

    def intercept(request):
        if request.method != method or not request.path.startswith(f"/api/v1/{path}"):
            return None
        double.intercept = lambda request: None
        return answer()

    double.intercept = intercept


def test_the_sample_is_accounted_for(backend, world, double):
    with started(backend) as submit:
        status = submit(world.sample())
    # Skipped: a read and a DETACH.
    assert (status["sent"], status["skipped"], status["not_carried"]) == (20, 2, 0)
    runs = double.store.statuses[f'acl_prod-{world.id}_client_flight."dbt.profiles"']
    assert [runs[at]["executionStatus"] for at in sorted(runs)] == ["Successful", "Failed"]
    edge = backend.upstream(world.virtual(PROFILES))[world.virtual(CUSTOMERS)]
    assert edge["pipeline"]["name"] == "dbt.profiles"
    assert edge["sqlQuery"].startswith("INSERT INTO mart.main.profiles")
    edge = backend.upstream(world.virtual(CUSTOMERS))[world.pg("customers")]
    functions = {entry["function"] for entry in edge["columnsLineage"]}
    assert "TRANSFORMATION, masking of card (definition)" in functions


def test_calls_per_fact(backend, world, double, view):
    edges = [Edge("id", world.pg("orders"), "id")]
    definition = world.define(view, ["id"], edges, tags=[("analyst", "select", "")])
    table = world.virtual("shop.main.t")
    with started(backend) as submit:
        submit([definition, world.run("load", table, edges)])
        double.requests.clear()
        submit([world.run("load", table, edges) for _ in range(10)])
        # Reads happen only if the machine is so slow that what was read has expired.
        assert double.requests["write"] == 1
        assert double.requests["read"] <= 3
        double.requests.clear()
        submit([world.again(definition)])
        assert double.requests["write"] == 0
        assert double.requests["read"] <= 4


def test_types(backend, world, view):
    expected = {
        "INTEGER": ("INT", None),
        "VARCHAR": ("STRING", None),
        "DECIMAL(9,2)": ("DECIMAL", None),
        "DECIMAL(2,9)": ("DECIMAL", None),
        "TIMESTAMP WITH TIME ZONE": ("TIMESTAMPZ", None),
        "UBIGINT[3]": ("ARRAY", "UINT"),
        "DATE[][]": ("ARRAY", "ARRAY"),
        "STRUCT": ("STRUCT", None),
        "MAP(VARCHAR, INTEGER)": ("MAP", None),
        "my_type": ("UNKNOWN", None),
    }
    deliver(backend, [typed(world.define(view, []), *({"name": t, "type": t} for t in expected))])
    columns = backend.tables(view)[0]["columns"]
    assert {c["name"]: (c["dataType"], c.get("arrayDataType")) for c in columns} == expected
    assert all(c["dataTypeDisplay"] == c["name"].lower() for c in columns)
    assert (columns[2]["precision"], columns[2]["scale"]) == (9, 2)


@pytest.mark.parametrize("outage", [False, True])
def test_a_change_of_type_keeps_lineage_and_notes(backend, world, double, view, outage):
    reader, written = world.virtual("shop.main.reader"), Edge("id", world.pg("orders"), "id")
    deliver(
        backend,
        [
            world.define(view, ["id"], kind="TABLE"),
            world.run("load", view, [written]),
            world.run("copy", reader, [Edge("id", view, "id")]),
        ],
    )
    backend.annotate(view, "id", "PII", "Ask")
    if outage:
        once(double, "PUT", "lineage", lambda: (503, {}))
    deliver(backend, [typed(world.define(view, [], kind="TABLE"), {"name": "id", "type": "UUID"})])
    seen = see(backend, view)
    assert (seen.types, seen.edges) == ({"id": "UUID"}, {written})
    assert (seen.other_tags, seen.descriptions) == ({("id", "PII")}, {"id": "Ask"})
    assert see(backend, reader).edges == {Edge("id", view, "id")}


def test_a_redefinition_keeps_what_a_write_drew_on_the_same_pair(backend, world, view):
    defined, written = (Edge(column, world.pg("orders"), column) for column in "ab")
    deliver(backend, [world.define(view, "ab", [defined]), world.run("load", view, [written])])
    deliver(backend, [world.define(view, "ab")])
    assert see(backend, view).edges == {written}


def test_an_edge_that_a_person_drew_stays_theirs(backend, world, view):
    source = world.pg("orders")
    deliver(backend, [world.define(view, "ab", [Edge("a", source, "a")])])
    origin, target = (backend.tables(key)[0] for key in (source, view))
    link = {
        "fromColumns": [origin["columns"][0]["fullyQualifiedName"]],
        "toColumn": target["columns"][1]["fullyQualifiedName"],
    }
    edge = {
        "fromEntity": {"id": origin["id"], "type": "table"},
        "toEntity": {"id": target["id"], "type": "table"},
        "lineageDetails": {"description": "Checked", "columnsLineage": [link]},
    }
    backend.call("PUT", "lineage", json={"edge": edge})
    deliver(backend, [world.run("load", view, [Edge("a", source, "a")]), world.define(view, "ab")])
    assert see(backend, view).edges == {Edge("a", source, "a"), Edge("b", source, "a")}
    details = backend.upstream(view)[source]
    assert (details["source"], details["description"]) == ("Manual", "Checked")


def test_an_edit_between_the_read_and_the_patch_survives(backend, world, double, view):
    deliver(backend, [world.define(view, ["id"])])
    edit = [{"op": "add", "path": "/columns/0/description", "value": "Just now"}]
    table = backend.tables(view)[0]["id"]
    once(double, "PATCH", "tables", lambda: double.store.patch(table, edit, None) and None)
    deliver(backend, [world.define(view, ["id"], tags=[("analyst", "masked", "id")])])
    seen = see(backend, view)
    assert seen.descriptions == {"id": "Just now"}
    assert seen.grants == {Grant("analyst", "masked", "id")}


@pytest.mark.parametrize(
    ("method", "path"), [("PUT", "lineage"), ("POST", "tables"), ("POST", "tags")]
)
def test_a_200_that_stored_nothing_is_not_sent(backend, world, double, view, method, path):
    backend.settings |= ONE_TRY
    swallowed = (method, f"/api/v1/{path}")
    double.intercept = lambda r: (200, None) if (r.method, r.path) == swallowed else None
    edges, tags = [Edge("id", world.pg("orders"), "id")], [("analyst", "select", "")]
    with started(backend) as submit:
        status = submit([world.define(view, ["id"], edges, tags=tags)])
    assert (status["sent"], status["lost_retries"]) == (0, 1)
    assert "did not store" in status["last_error"]


def test_a_revoke_that_the_server_ignores_is_not_sent(backend, world, double, view):
    deliver(backend, [world.define(view, ["id"], tags=[("analyst", "visible", "id")])])
    backend.settings |= ONE_TRY
    unchanged = backend.tables(view)[0]
    double.intercept = lambda request: (200, unchanged) if request.method == "PATCH" else None
    with started(backend) as submit:
        assert submit([world.define(view, ["id"])])["lost_retries"] == 1


def test_a_wiped_backend_gets_the_definitions_that_a_run_needs(backend, world, double):
    sample = world.sample()
    with started(backend) as submit:
        submit(sample[:9])
        double.store = Store()
        assert_clean(submit(sample[9:10]), 10)
        assert Grant("analyst", "masked", "ssn") in see(backend, CUSTOMERS).grants
        assert_clean(submit(sample), 32)
    check_columns(backend)
    check_lineage(backend)


def test_a_connector_takes_over_an_inferred_table(backend, world, view):
    table = world.pg("orders")
    backend.catalogue(world.pg("other"), [], "")
    deliver(backend, [world.define(view, ["id"], [Edge("id", table, "id")])])
    assert see(backend, table).columns == ["id"]
    backend.catalogue(table, ["ID", "address"], "From the connector")
    edges = [Edge("a", table, "id"), Edge("b", table, "address.city"), Edge("c", table, "missing")]
    with started(backend) as submit:
        assert submit([world.define(view, "abc", edges)])["not_carried"] == 1
        assert see(backend, view).edges == {Edge("a", table, "ID"), Edge("b", table, "address")}
        submit([world.define(table, ["x"])])
        assert_clean(submit([world.drop(table)]), 3)
    assert see(backend, table).columns == ["ID", "address"]


def test_views_side_by_side_all_widen_one_source(backend, world):
    source = world.pg("orders")
    edges = {world.virtual(f"shop.main.v{n}"): Edge("x", source, f"s.c{n}") for n in range(20)}
    deliver(backend, [world.define(key, ["x"], [edge]) for key, edge in edges.items()])
    assert all(see(backend, key).edges == {edge} for key, edge in edges.items())


def test_a_write_revives_a_dropped_table_without_its_old_grants(backend, world, view):
    edge = Edge("id", world.pg("orders"), "id")
    created = world.define(view, ["id", "old"], tags=[("analyst", "visible", "id")])
    deliver(backend, [created, world.drop(view), world.run("load", view, [edge])])
    seen = see(backend, view)
    assert (seen.columns, seen.grants, seen.edges) == (["id"], set(), {edge})


def test_a_table_loops_only_when_data_moves_between_its_columns(backend, world, view):
    deliver(backend, [world.define(view, "ab"), world.run("scale", view, [Edge("a", view, "a")])])
    assert see(backend, view).sources == set()
    deliver(backend, [world.run("copy", view, [Edge("b", view, "a")])])
    assert see(backend, view).edges == {Edge("b", view, "a")}


def test_a_deleted_service_of_a_connector_is_not_restored(backend, world, double, view):
    backend.catalogue(world.pg("other"), [], "")
    (service,) = double.store.entities["services/databaseServices"].values()
    backend.call("DELETE", f"services/databaseServices/{service['id']}?recursive=true")
    with started(backend) as submit:
        status = submit([world.define(view, ["id"], [Edge("id", world.pg("orders"), "id")])])
    assert (status["rejected"], service["deleted"]) == (1, True)
    assert "is deleted in OpenMetadata" in status["last_error"]


def test_awkward_names_stay_apart(backend, world, double):
    keys = [
        *(Key(namespace, "s.t") for namespace in ("acl://a/b", "acl://a_b", "acl://a.b", "a::b")),
        *(world.virtual("d.s." + "x" * 300 + end) for end in "12"),
        *map(world.virtual, ["t", "s.t", "d.s.t", "d.s.inner.t", "d.s.a\x01b", "d.s.a\nb", "d.s."]),
    ]
    tags = [("a.b>c", "visible", "id")]
    deliver(backend, [world.define(key, ["id", "ID"], tags=tags) for key in keys])
    assert len(double.store.entities["tables"]) == len(keys)
