"""What people and connectors have written in DataHub outlasts our writes."""

from tests.backends.scenario import Edge, Grant, see, started

from .adapter import connector_schema, dataset_urn

MASKED = [("analyst", "select", ""), ("analyst", "masked", "id")]


def test_an_edit_stays_on_a_server_that_ignores_the_version_guard(backend, double):
    world, view = backend.world, backend.world.virtual("shop.main.v")
    double.ignores_versions = True
    with started(backend) as submit:
        submit([world.define(view, ["id"], tags=[("intern", "select", "")])])
        backend.annotate(view, "", "GOLD", "Checked daily")
        submit([world.define(view, ["id"], tags=MASKED)])
    seen = see(backend, view)
    assert (seen.other_tags, seen.grants) == ({("", "GOLD")}, {Grant(*tag) for tag in MASKED})


def test_a_connectors_virtual_dataset_gets_only_tags_and_edges(backend, double):
    world, view = backend.world, backend.world.virtual("shop.main.v")
    backend.settings["namespaces"] = {world.cluster: {"platform": "duckdb"}}
    backend.urn = lambda key: dataset_urn("duckdb", key.name)
    double.put(backend.urn(view), "schemaMetadata", connector_schema(["id"]))
    edges, tags = [Edge("id", world.pg("orders"), "id")], [*MASKED, ("etl", "visible", "more")]
    with started(backend) as submit:
        assert submit([world.define(view, ["id", "more"], edges, tags=tags)])["not_carried"] == 1
        assert see(backend, view).grants == {Grant(*tag) for tag in MASKED}
        assert len(double.value(backend.urn(view), "upstreamLineage")["upstreams"]) == 1
        submit([world.drop(view)])
    seen = see(backend, view)
    assert (seen.types, seen.grants, seen.dropped) == ({"id": "TEXT"}, set(), False)
