import pytest

from tests.backends.scenario import CUSTOMERS, ORDERS, PROFILES, Edge, see, started

from .double import LINEAGE_BOT


@pytest.fixture
def backend(backend, monkeypatch):
    monkeypatch.setenv("DOUBLE_TOKEN", LINEAGE_BOT)
    backend.settings["route"] = "openlineage"
    return backend


def test_definitions_and_writes_join_catalogued_tables(backend):
    world, sample = backend.world, backend.world.sample()
    for key in (world.pg("customers"), *map(world.virtual, (CUSTOMERS, ORDERS, PROFILES))):
        backend.catalogue(key, ["id", "ssn", "tax_id"], "")
    with started(backend) as submit:
        status = submit([sample[7], sample[9]])
    assert (status["sent"], status["not_carried"]) == (2, 13)  # the role tags
    assert Edge("ssn", world.pg("customers"), "ssn") in see(backend, CUSTOMERS).edges
    assert Edge("tax_id", world.virtual(CUSTOMERS), "ssn") in see(backend, PROFILES).edges


def test_a_200_that_drew_nothing_is_rejected_and_the_rest_is_skipped(backend, double):
    statuses = []
    route = double._route
    double.intercept = lambda request: statuses.append((answer := route(request))[0]) or answer
    with started(backend) as submit:
        status = submit(backend.world.sample())
    assert (status["sent"], status["rejected"], status["skipped"]) == (0, 11, 11)
    assert statuses == [200] * 11
    assert "use `route: native`" in status["last_error"]


def test_one_unknown_source_among_two_is_rejected(backend):
    world = backend.world
    for name in (CUSTOMERS, PROFILES):
        backend.catalogue(world.virtual(name), ["id"], "")
    with started(backend) as submit:
        status = submit(world.sample()[9:10])
    assert status["rejected"] == 1
    assert "drew 1 of 2 edges" in status["last_error"]


def test_neither_a_symlink_nor_a_namesake_takes_the_edge(backend):
    world = backend.world
    view, source = world.virtual("shop.main.v"), world.pg("orders")
    namesake = source._replace(namespace=world.other_postgres)
    for key in (namesake, source, view):
        backend.catalogue(key, ["id"], "")
    row = world.define(view, ["id"], [Edge("id", source, "id")])
    row["payload"]["datasets"][-1]["symlinks"] = [{**source._asdict(), "type": "TABLE"}]
    with started(backend) as submit:
        assert submit([row])["sent"] == 1
    assert see(backend, view).edges == {Edge("id", source, "id")}


def test_columns_are_spelled_as_the_server_has_them(backend):
    world, columns = backend.world, ["net.total", "x::int"]
    view, source = world.virtual("shop.main.v"), world.virtual("shop.main.t")
    for key in (view, source):
        backend.catalogue(key, ["net.total", "x__reserved__colon__int"], "")
    edges = {Edge(column, source, column) for column in columns}
    with started(backend) as submit:
        submit([world.define(source, columns), world.define(view, columns, sorted(edges))])
    assert see(backend, view).edges == edges
