"""The eight things that must be true in every backend, read back through its own API.

    class TestMine(Scenario):
        @pytest.fixture
        def backend(self, server):
            return MyBackend(World(), server)

Each test takes only `backend`, so it can also be called to show that a naive exporter fails it.
"""

import contextlib

import pytest

from acl_lineage_pipeline import Pipeline
from tests.support import config_for

from .adapter import Backend, Grant, Limit, Seen
from .world import Edge, Key, World

__all__ = [
    "Backend",
    "Edge",
    "Grant",
    "Key",
    "Limit",
    "Scenario",
    "Seen",
    "World",
]

CUSTOMERS, ORDERS, PROFILES = (
    "shop.main.customers",
    "shop.main.orders",
    "mart.main.profiles",
)
REVENUE, RENAMED = "shop.main.revenue_by_city", "mart.main.model__tmp"
COLUMNS = {
    CUSTOMERS: [
        "id",
        "name",
        "ssn",
        "card",
        "address",
        "address.city",
        "address.zip",
        "notes",
    ],
    ORDERS: ["id", "customer_id", "total", "items", "items.sku", "items.price"],
    PROFILES: ["id", "tax_id", "spend"],
    REVENUE: ["city", "revenue"],
    "shop.main.big_orders": ["id"],
    'mart."q4.final".Scores': ["score", "rate"],
    "mart.main.model": ["id"],
}
# Each is a table's name as the node quotes it, and a column's name.
ODD_NAMES = {
    "dots": ('"q4.final"', "net.total"),
    "quotes": ('"say ""hi"" it\'s"', 'the "best" one\'s'),
    "commas": ("a,b", "x,y"),
    "parentheses": ("f(x)", "sum(x)"),
    "slashes": ("in/out", "km/h"),
    "colons": ("a::b", "x::int"),
    "letters": ("Größe_顧客", "prénom_名"),
    "url": ("50% off?#&+", "a%2Fb #?"),
}
FAILURES = (
    "rejected",
    "lost_queue",
    "lost_retries",
    "lost_key",
    "lost_stopped",
    "queue_fill",
)


def config_of(backend, processors=None, extensions=None, **settings):
    exporters = {backend.exporter: backend.config() | settings}
    return config_for(exporters, processors=processors, extensions=extensions)


@contextlib.contextmanager
def started(backend, **settings):
    """A new pipeline that remembers nothing. Yields `submit(rows)`, which returns the status."""
    name = backend.exporter
    with Pipeline.from_dict(config_of(backend, **settings)) as pipeline:

        def submit(rows):
            pipeline.submit(rows)
            pipeline.flush(timeout=240)
            return pipeline.status()["exporters"][name]

        yield submit


def deliver(backend, *batches):
    """Send the batches through one new pipeline, which must lose none of them."""
    with started(backend) as submit:
        for rows in batches:
            status = submit(rows)
    assert_clean(status, sum(map(len, batches)))


def assert_clean(status, count):
    assert not {name: status[name] for name in FAILURES if status[name]}, status["last_error"]
    assert status["sent"] + status["skipped"] == status["events"] == count


def see(backend, key):
    key = key if isinstance(key, Key) else backend.world.virtual(key)
    seen = backend.read(key)
    assert seen is not None, f"{key} is missing"
    assert not seen.dropped, f"{key} is marked as dropped"
    return seen


def is_gone(backend, name):
    seen = backend.read(backend.world.virtual(name))
    return seen is None or seen.dropped


def snapshot(backend):
    keys = [
        *map(backend.world.virtual, COLUMNS),
        *map(backend.world.pg, ["customers", "orders"]),
    ]
    return {key: see(backend, key) for key in keys}


def check_columns(backend):
    for name, columns in COLUMNS.items():
        seen = see(backend, name)
        assert (name, seen.columns, seen.copies) == (name, sorted(columns), 1)


def check_lineage(backend):
    world = backend.world
    customers, profiles = see(backend, CUSTOMERS), see(backend, PROFILES)
    assert customers.sources == {world.pg("customers")}
    assert {e for e in customers.edges if e.column == "ssn"} == {
        Edge("ssn", world.pg("customers"), "ssn")
    }
    assert {e for e in profiles.edges if e.column == "tax_id"} == {
        Edge("tax_id", world.virtual(CUSTOMERS), "ssn"),
        Edge("tax_id", Key(world.lake, "main.profiles"), "tax_id"),
    }
    assert Edge("spend", world.virtual(ORDERS), "items.price") in profiles.edges
    assert {world.virtual(CUSTOMERS), world.virtual(ORDERS)} <= profiles.sources
    assert Edge("revenue", world.pg("orders"), "amount") in see(backend, REVENUE).edges


def check_grants(backend):
    assert see(backend, CUSTOMERS).grants == {
        Grant("analyst", "select"),
        Grant("analyst", "rls"),
        Grant("analyst", "masked", "ssn"),
        *(Grant("analyst", "visible", column) for column in ("id", "name", "address.city")),
        Grant("etl", "insert"),
        Grant("etl", "select"),
        *(Grant("etl", "visible", column) for column in ("id", "name", "ssn", "card", "address")),
    }
    assert see(backend, PROFILES).grants == {
        Grant("analyst", "select"),
        *(Grant("analyst", "visible", column) for column in COLUMNS[PROFILES]),
    }
    assert see(backend, ORDERS).grants == set()


def check_arrival(backend, case, target, columns, source):
    """The definition arrives whole, or is rejected with the reason if the backend says so."""
    edges = {Edge(column, source, column) for column in columns}
    tags = [("analyst", "select", ""), ("analyst", "masked", columns[-1])]
    with started(backend) as submit:
        status = submit([backend.world.define(target, columns, sorted(edges), tags=tags)])
    if case in backend.rejects:
        assert (status["rejected"], status["sent"]) == (1, 0)
        assert backend.rejects[case] in status["last_error"]
        return
    assert_clean(status, 1)
    seen = see(backend, target)
    assert seen.columns == sorted(columns)
    assert seen.edges == edges
    assert seen.grants == {Grant(*tag) for tag in tags}


class Scenario:
    def test_1_every_virtual_dataset_has_its_columns_once(self, backend):
        deliver(backend, backend.world.sample())
        check_columns(backend)

    def test_2_column_lineage_runs_from_postgres_to_profiles(self, backend):
        deliver(backend, backend.world.sample())
        check_lineage(backend)

    def test_3_role_tags_follow_grants_and_revokes(self, backend):
        sample = backend.world.sample()
        with started(backend) as submit:
            submit(sample[:20])
            assert see(backend, ORDERS).grants == {
                Grant("analyst", "select"),
                Grant("analyst", "visible", "id"),
                Grant("analyst", "visible", "total"),
            }
            assert_clean(submit(sample[20:]), len(sample))
        check_grants(backend)

    def test_3_a_mask_replaces_visible_even_after_a_restart(self, backend):
        world, view = backend.world, backend.world.virtual("shop.main.people")
        before = [("analyst", "visible", "ssn"), ("intern", "select", "")]
        deliver(backend, [world.define(view, ["ssn"], tags=before)])
        deliver(backend, [world.define(view, ["ssn"], tags=[("analyst", "masked", "ssn")])])
        assert see(backend, view).grants == {Grant("analyst", "masked", "ssn")}

    def test_4_partial_and_failed_writes_erase_nothing(self, backend):
        world, sample = backend.world, backend.world.sample()
        never = Edge("tax_id", world.virtual(CUSTOMERS), "card")
        failed = world.run("sql:00000000000000f1", world.virtual(PROFILES), [never], outcome="FAIL")
        with started(backend) as submit:
            submit(sample[:10])
            before = see(backend, PROFILES)
            assert before.edges
            assert before.grants
            assert_clean(submit([*sample[10:14], failed]), 15)
        after = see(backend, PROFILES)
        assert (after.columns, after.types) == (before.columns, before.types)
        assert after.grants == before.grants
        assert after.sources >= before.sources
        assert after.edges >= before.edges
        assert never not in after.edges

    @pytest.mark.parametrize("second_job", ["sql:00000000000000b2", "load"])
    def test_4_statements_on_one_table_keep_all_their_edges(self, backend, second_job):
        world = backend.world
        left, right, table = (world.virtual(f"shop.main.{name}") for name in ("l", "r", "t"))
        edges = [Edge("a", left, "a"), Edge("b", right, "b"), Edge("b", left, "b")]
        defined = [world.define(key, ["a", "b"], kind="TABLE") for key in (left, right, table)]
        deliver(backend, [*defined, world.run("load", table, edges[:1])])
        deliver(backend, [world.run(second_job, table, edges[1:2])])
        assert see(backend, table).sources == {left, right}
        granted = [("etl", "insert", "")]
        deliver(
            backend,
            [world.run(second_job, table, edges[2:])],
            [world.define(table, ["a", "b"], tags=granted, kind="TABLE")],
        )
        seen = see(backend, table)
        assert (seen.sources, seen.edges) == ({left, right}, set(edges))

    def test_4_one_job_name_keeps_the_edges_of_each_table_it_writes(self, backend):
        world = backend.world
        writes = {Key(world.lake, f"main.{n}"): Edge("id", world.pg(n), "id") for n in ("a", "b")}
        deliver(
            backend,
            [world.run("physical:INSERT", key, [e]) for key, e in writes.items()],
        )
        for key, edge in writes.items():
            seen = see(backend, key)
            assert (seen.sources, seen.edges) == ({edge.source}, {edge})

    def test_5_a_redefined_view_loses_its_old_edges(self, backend):
        world, view = backend.world, backend.world.virtual("shop.main.latest")
        old, new = (
            Edge("id", world.pg("orders"), "id"),
            Edge("id", world.pg("customers"), "id"),
        )
        removed = Edge("total", world.pg("orders"), "amount")
        deliver(backend, [world.define(view, ["id", "total"], [old, removed])])
        assert see(backend, view).edges == {old, removed}
        deliver(backend, [world.define(view, ["id"], [new], lifecycle="ALTER")])
        seen = see(backend, view)
        assert (seen.columns, seen.sources) == (["id"], {new.source})
        kept = Limit.KEEPS_OLD_COLUMN_EDGES in backend.limits
        assert seen.edges == ({old, removed, new} if kept else {new})

    def test_5_a_dropped_view_is_gone_until_it_is_created_again(self, backend):
        world, view = backend.world, backend.world.virtual(RENAMED)
        edges = [Edge("id", world.pg("orders"), "id")]
        with started(backend) as submit:
            submit([world.define(view, ["id"], edges)])
            see(backend, view)
            submit(world.sample()[17:19])  # a RENAME: the DROP, then a read of the old name
            assert is_gone(backend, RENAMED)
            assert_clean(submit([world.define(view, ["id"], edges)]), 4)
        seen = see(backend, view)
        assert (seen.columns, seen.edges) == (["id"], set(edges))

    def test_6_what_people_added_is_untouched(self, backend):
        world, sample = backend.world, backend.world.sample()
        deliver(backend, sample[:9])
        if Limit.NO_ANNOTATIONS in backend.limits:
            with pytest.raises(NotImplementedError):
                backend.annotate(world.virtual(ORDERS), "", "GOLD", "Checked daily")
            return
        notes = {"": ("GOLD", "Checked daily"), "id": ("PII", "Ask before sharing")}
        for name in (ORDERS, PROFILES):
            for column, (tag, description) in notes.items():
                backend.annotate(world.virtual(name), column, tag, description)
        deliver(backend, sample[9:])  # writes to one, a grant and a revoke on the other
        for name in (ORDERS, PROFILES):
            seen = see(backend, name)
            for column, (tag, description) in notes.items():
                assert (column, tag) in seen.other_tags
                assert seen.descriptions.get(column) == description
        check_grants(backend)

    def test_6_a_catalogued_table_is_joined_and_left_as_it_was(self, backend):
        world, table = backend.world, backend.world.pg("customers")
        columns = ["id", "name", "ssn", "card", "address", "created_at"]
        if Limit.NO_CONNECTORS in backend.limits:
            with pytest.raises(NotImplementedError):
                backend.catalogue(table, columns, "From the connector")
            return
        backend.catalogue(table, columns, "From the connector")
        before = see(backend, table)
        written = Edge("name", Key(world.lake, "main.names"), "name")
        deliver(backend, [*world.sample(), world.run("physical:UPDATE", table, [written])])
        after = see(backend, table)
        assert (after.columns, after.types, after.copies) == (
            sorted(columns),
            before.types,
            1,
        )
        assert after.descriptions == before.descriptions
        assert after.descriptions[""] == "From the connector"
        assert written in after.edges
        check_lineage(backend)

    def test_7_sending_it_all_again_changes_nothing(self, backend):
        sample = backend.world.sample()
        with started(backend) as submit:
            submit(sample)
            before = snapshot(backend)
            assert_clean(submit(sample), 2 * len(sample))
        assert snapshot(backend) == before
        deliver(backend, sample)
        assert snapshot(backend) == before

    def test_7_restarting_midway_changes_nothing(self, backend):
        sample = backend.world.sample()
        for rows in (
            sample[:9],
            sample[9:10],
            sample[10:12],
            sample[12:20],
            sample[20:],
        ):
            deliver(backend, rows)
        check_columns(backend)
        check_lineage(backend)
        check_grants(backend)

    def test_7_a_drop_outlasts_a_restart(self, backend):
        world = backend.world
        created = world.define(world.virtual(RENAMED), ["id"], kind="TABLE")
        dropped, read = world.sample()[17:19]
        deliver(backend, [created, dropped])
        deliver(backend, [read])
        assert is_gone(backend, RENAMED)

    def test_7_unchanged_definitions_cost_no_writes(self, backend):
        world, sample = backend.world, backend.world.sample()
        current = [sample[line - 1] for line in (5, 6, 8, 9, 21)]
        with started(backend) as submit:
            submit(sample)
            before, writes = snapshot(backend), backend.writes()
            assert writes != 0
            assert_clean(submit([*map(world.again, current)]), len(sample) + len(current))
        assert backend.writes() == writes
        deliver(backend, [*map(world.again, current)])
        assert backend.writes() == writes
        assert snapshot(backend) == before

    def test_7_two_clusters_do_not_collide(self, backend):
        world = backend.world
        ours, theirs = Key(world.cluster, ORDERS), Key(world.other_cluster, ORDERS)
        sources = {ours: world.pg("orders")}
        sources[theirs] = Key(world.other_postgres, sources[ours].name)
        columns = {ours: "id", theirs: "code"}
        edges = {key: Edge(column, sources[key], column) for key, column in columns.items()}
        tags = {key: ("analyst", "masked", column) for key, column in columns.items()}
        deliver(
            backend,
            [world.define(k, [columns[k]], [edges[k]], tags=[tags[k]]) for k in edges],
        )
        for key, column in columns.items():
            seen = see(backend, key)
            assert (seen.columns, seen.edges) == ([column], {edges[key]})
            assert seen.grants == {Grant(*tags[key])}
        deliver(backend, [world.drop(theirs)])
        assert see(backend, ours).columns == ["id"]

    @pytest.mark.parametrize("case", ODD_NAMES)
    def test_8_odd_names_arrive_or_are_rejected_with_the_reason(self, backend, case):
        world, (table, column) = backend.world, ODD_NAMES[case]
        target = world.virtual(f"shop.main.{table}")
        check_arrival(backend, case, target, ["id", column], world.pg(table))

    def test_8_names_that_differ_only_in_their_quotes_stay_apart(self, backend):
        world, columns = (
            backend.world,
            {'shop."a.b".c': "first", 'shop.a."b.c"': "second"},
        )
        deliver(
            backend,
            [world.define(world.virtual(name), [c]) for name, c in columns.items()],
        )
        for name, column in columns.items():
            assert see(backend, name).columns == [column]

    def test_8_a_wide_table_arrives_or_is_rejected_with_the_reason(self, backend):
        world, columns = backend.world, [f"column_{n:04}" for n in range(2000)]
        check_arrival(backend, "wide", world.virtual("shop.main.wide"), columns, world.pg("wide"))
