"""The catalogs' doubles behind a consumer group: no kept definitions, no order across datasets.

Each dataset's facts go through an instance of their own, the latest dataset first, so that every
reader comes before the definition of what it reads.
"""

import asyncio
import itertools

import pytest

from acl_lineage_pipeline import http
from acl_lineage_pipeline.records import decode
from tests.backends import scenario
from tests.backends.doubles import BACKENDS, on_double
from tests.backends.scenario import (
    CUSTOMERS,
    RENAMED,
    REVENUE,
    Edge,
    Grant,
    deliver,
    see,
)


@pytest.fixture(params=BACKENDS)
def backend(request):
    with on_double(request.param) as adapter:
        yield adapter


def test_columns_lineage_and_role_tags_do_not_depend_on_the_order_of_datasets(backend):
    world, partitions = backend.world, {}
    for row in world.sample():
        fact = decode(row)
        named = fact.target or fact.job
        partitions.setdefault((named.namespace, named.name), []).append(row)
    for rows in reversed(partitions.values()):
        deliver(backend, rows)

    scenario.check_columns(backend)
    scenario.check_lineage(backend)
    scenario.check_grants(backend)
    assert scenario.is_gone(backend, RENAMED)

    # What does depend on it, as docs/kafka.md says.
    if backend.exporter == "marquez":
        customers = see(backend, CUSTOMERS)
        assert (customers.types["ssn"], customers.types["name"]) == ("", "VARCHAR")
        assert "VARCHAR" in customers.descriptions["ssn"]
    if backend.exporter == "datahub":
        read = {edge.source_column for edge in see(backend, REVENUE).edges}
        assert "address.city" in read
        assert "address.city" in see(backend, world.pg("customers")).columns
    assert world.virtual(RENAMED) in see(backend, "mart.main.model").sources


def test_a_read_after_the_drop_of_a_name_that_the_backend_never_had(backend):
    for row in backend.world.sample()[17:19]:
        deliver(backend, [row])
    assert scenario.is_gone(backend, RENAMED) == (backend.exporter != "openmetadata")


def test_a_partition_that_comes_back_finds_what_another_instance_wrote(backend):
    world, view = backend.world, backend.world.virtual("shop.main.latest")
    revoked = world.define(view, ["id"])
    granted = world.define(view, ["id"], tags=[("analyst", "select", "")])
    with scenario.started(backend) as first_owner:
        first_owner([world.again(revoked)])
        deliver(backend, [world.again(granted)])
        assert see(backend, view).grants == {Grant("analyst", "select")}
        first_owner([world.again(revoked)])
    assert see(backend, view).grants == set()


COLUMNS = ["a", "b", "c"]
TAGS = [("analyst", "select", ""), ("analyst", "masked", "a"), ("analyst", "masked", "b")]


def damage(backend, table):
    """What is not as `COLUMNS` and `TAGS` define it."""
    try:
        seen = see(backend, table)
    except AssertionError:  # Purview's reader insists that labels and `acl_roles` agree
        return {"role tags"}
    return {
        *(["columns"] if seen.columns != COLUMNS else []),
        *(["role tags"] if seen.grants != {Grant(*tag) for tag in TAGS} else []),
    }


def test_a_reader_of_what_another_instance_defined_meanwhile(backend):
    world = backend.world
    table, first, second = (world.virtual(f"shop.main.{name}") for name in ("t", "v1", "v2"))
    with scenario.started(backend) as reader:
        reader([world.run("one", first, [Edge("a", table, "a")])])
        deliver(backend, [world.define(table, COLUMNS, tags=TAGS)])
        reader([world.run("two", second, [Edge("b", table, "b")])])
        reader([world.run("one", first, [Edge("a", table, "a")])])
    assert damage(backend, table) == set()
    assert see(backend, first).edges == {Edge("a", table, "a")}
    assert see(backend, second).edges == {Edge("b", table, "b")}


def test_a_definition_that_lands_between_two_requests_of_a_reader(backend, monkeypatch):
    """At each such point in turn. No catalog's API can make a write depend on an earlier read."""
    world, request, countdown = backend.world, http.Backend.request, []
    at_once, after_a_resend = set(), set()

    async def interrupted(*arguments, **options):
        if countdown and (row := countdown.pop()):
            await asyncio.to_thread(definer, [row])
        return await request(*arguments, **options)

    monkeypatch.setattr(http.Backend, "request", interrupted)
    with scenario.started(backend) as definer, scenario.started(backend) as reader:
        reader(world.sample()[:9])  # so that what is set up once is there
        for point in itertools.count():
            table, view = (world.virtual(f"shop.main.{name}{point}") for name in "tv")
            definition = world.define(table, COLUMNS, tags=TAGS)
            countdown[:] = [definition, *[None] * point]
            reader([world.run(f"job{point}", view, [Edge("a", table, "a")])])
            if countdown:  # the reader makes fewer requests than that
                countdown.clear()
                break
            assert see(backend, view).edges == {Edge("a", table, "a")}
            at_once |= damage(backend, table)
            definer([world.again(definition)])
            after_a_resend |= damage(backend, table)
    assert point > 1
    edges = {"marquez": ({"columns"}, {"columns"}), "purview": ({"role tags"}, set())}
    assert (at_once, after_a_resend) == edges.get(backend.exporter, (set(), set()))


def test_one_job_that_writes_through_two_instances_keeps_all_its_edges(backend):
    world = backend.world
    edges = {
        world.virtual(f"mart.main.t{n}"): Edge("id", world.pg(f"source_{n}"), "id")
        for n in range(3)
    }
    runs = [world.run("nightly", target, [edge]) for target, edge in edges.items()]
    with scenario.started(backend) as one:
        one(runs[:1])
        deliver(backend, runs[1:2])
        one(runs[2:])
    for target, edge in edges.items():
        seen = see(backend, target)
        assert (seen.sources, seen.edges) == ({edge.source}, {edge})
