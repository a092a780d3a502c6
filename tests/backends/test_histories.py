"""Particular histories that every backend must get right."""

import itertools
import json

import pytest
from click.testing import CliRunner

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline._cli import main

from . import scenario
from .scenario import Edge, Grant, Limit, config_of, deliver, is_gone, see, started
from .serving import Outage

QUICK_RETRIES = {"initial_interval": 0.001, "max_retries": 3}


def tables(backend, *names):
    return [backend.world.virtual(f"shop.main.{name}") for name in names]


def copy_of(source, *columns):
    return [Edge(column, source, column) for column in columns]


def origins(backend, key, column):
    """The columns upstream of this one, at any distance."""
    found = [(key, column)]
    for dataset, name in found:
        edges = seen.edges if (seen := backend.read(dataset)) else ()
        found += {(e.source, e.source_column) for e in edges if e.column == name} - {*found}
    return set(found[1:])


def test_lineage_reaches_a_table_that_is_built_under_another_name_and_swapped_in(backend):
    world, (model, scratch, backup, report) = backend.world, tables(backend, *"mtbr")

    def rename(old, new):
        return [
            world.drop(old),
            world.run("rename", new, copy_of(old, "id")),
            world.define(new, ["id"], kind="TABLE"),
        ]

    def build(source):
        created = world.define(scratch, ["id"], kind="TABLE")
        return [created, world.run("build", scratch, copy_of(source, "id"))]

    first, second = world.pg("first"), world.pg("second")
    rows = [*build(first), *rename(scratch, model)]
    deliver(backend, [*rows, world.define(report, ["id"], copy_of(model, "id"))])
    assert (first, "id") in origins(backend, report, "id")
    # A new pipeline, which knows nothing of the first build.
    rows = [*build(second), *rename(model, backup), *rename(scratch, model), world.drop(backup)]
    deliver(backend, rows)
    assert (second, "id") in origins(backend, report, "id")
    kept = Limit.KEEPS_EDGES_PAST_A_DROP in backend.limits
    assert ((first, "id") in origins(backend, report, "id")) == kept
    assert is_gone(backend, scratch.name)
    assert is_gone(backend, backup.name)


def test_a_reader_does_not_overtake_the_rename_that_makes_its_source(doubled):
    world, (old, new, reader) = doubled.world, tables(doubled, "old", "new", "reader")
    with started(doubled, retry_on_failure={"initial_interval": 0.2}) as submit:
        submit([*(world.define(key, ["id"]) for key in (old, new)), *map(world.drop, (new, old))])
        outages = iter([Outage.BEFORE])
        doubled.double.outage = lambda request: (
            next(outages, None) if b"rename" in request.content else None
        )
        renamed = world.run("rename", new, copy_of(old, "id"))
        submit([renamed, world.run("read", reader, copy_of(new, "id"))])
    assert see(doubled, reader).edges == {Edge("id", new, "id")}


def test_a_stale_view_brings_no_column_back_to_its_source(backend):
    world, (table, view) = backend.world, tables(backend, "t", "v")
    edges = copy_of(table, "id", "ssn")
    deliver(backend, [world.define(table, ["id", "ssn"]), world.define(view, ["id", "ssn"], edges)])
    granted = world.define(view, ["id", "ssn"], edges, tags=[("etl", "select", "")])
    deliver(backend, [world.define(table, ["id"]), granted])
    assert see(backend, table).columns == ["id"]


def test_a_definition_removes_the_column_that_a_late_write_brought_back(backend):
    world, (table,) = backend.world, tables(backend, "t")
    late = world.run("load", table, copy_of(world.pg("p"), "old"))
    defined = world.define(table, ["id"], kind="TABLE")
    deliver(backend, [defined, late], [world.again(defined)])
    assert see(backend, table).columns == ["id"]


def test_a_late_write_into_an_ended_life_draws_nothing_into_the_next(backend):
    world, (table,) = backend.world, tables(backend, "t")
    late = world.run("late", table, copy_of(world.pg("p"), "id"))
    dropped, filled = world.drop(table), world.run("load", table, copy_of(world.pg("q"), "id"))
    with started(backend) as submit:
        for row in (dropped, filled, late):
            submit([row])
    assert see(backend, table).sources == {world.pg("q")}


def test_a_change_of_type_survives_an_outage_in_which_a_reader_is_dropped(doubled):
    world, double, (table, view) = doubled.world, doubled.double, tables(doubled, "t", "v")
    with started(doubled, retry_on_failure={"enabled": False}) as submit:
        submit([world.define(table, ["id"]), world.define(view, ["id"], copy_of(table, "id"))])
        double.outage = lambda request: Outage.AFTER if double.kind(request) == "write" else None
        submit([world.define(table, {"id": "INTEGER"})])
        double.outage = lambda _request: None
        submit([world.drop(view)])
        status = submit([world.define(table, {"id": "INTEGER"})])
    assert (status["sent"], status["lost_retries"], status["rejected"]) == (4, 1, 0)


@pytest.mark.parametrize("outage", [Outage.BEFORE, Outage.AFTER])
def test_an_outage_at_any_write_of_a_revival_leaves_no_trace_of_the_old_table(doubled, outage):
    world, double = doubled.world, doubled.double
    for failing in itertools.count(1):
        table, view = tables(doubled, f"t{failing}", f"v{failing}")
        old = copy_of(world.pg("old"), "id", "ssn")
        columns = {"id": "INTEGER", "ssn": "VARCHAR"}  # the write gives `id` another type
        defined = world.define(table, columns, old, tags=[("etl", "masked", "id")])
        with started(doubled, retry_on_failure=QUICK_RETRIES) as submit:
            submit([defined, world.define(view, ["id"], copy_of(table, "id"))])
            at = double.requests["write"] + failing
            double.outage = lambda request, at=at: (
                outage
                if (double.kind(request), double.requests["write"]) == ("write", at)
                else None
            )
            rows = [world.drop(table), world.run("load", table, copy_of(world.pg("new"), "id"))]
            scenario.assert_clean(submit(rows), 4)
        double.outage = lambda _request: None
        seen = see(doubled, table)
        assert (seen.columns, seen.grants, seen.sources) == (["id"], set(), {world.pg("new")})
        assert see(doubled, view).edges == set(copy_of(table, "id"))
        if double.requests["write"] < at:
            break


def test_a_dead_letter_that_is_retried_after_a_drop_does_not_revive_the_table(doubled, tmp_path):
    world, (table,) = doubled.world, tables(doubled, "t")
    storage = {"file_storage": {"directory": str(tmp_path / "state")}}
    stored = {"extensions": storage, "sending_queue": {"storage": "file_storage"}}
    with started(doubled, **stored) as submit:
        submit([world.define(table, ["id"], kind="TABLE", tags=[("etl", "select", "")])])
        doubled.double.outage = lambda _request: Outage.REFUSAL
        assert submit([world.run("load", table, copy_of(world.pg("p"), "id"))])["rejected"] == 1
        doubled.double.outage = lambda _request: None
        submit([world.drop(table)])
    config = str(written(tmp_path, doubled, **stored))
    retried = CliRunner().invoke(main, ["dead-letters", "retry", "--config", config])
    assert retried.exit_code == 0, retried.output
    assert retried.stdout.startswith("1 retried")
    assert is_gone(doubled, table.name)


def written(directory, backend, **settings):
    path = directory / "config.yaml"
    path.write_text(json.dumps(config_of(backend, **settings)))
    return path


def test_a_stored_queue_delivers_a_write_and_then_its_drop_after_a_restart(doubled, tmp_path):
    world, (table, other) = doubled.world, tables(doubled, "t", "u")
    storage = {"file_storage": {"directory": str(tmp_path)}}
    stored = {"extensions": storage, "sending_queue": {"storage": "file_storage"}}
    rows = [
        world.define(table, ["id"], kind="TABLE"),
        world.run("load", table, copy_of(world.pg("p"), "id")),
        world.run("copy", other, copy_of(table, "id")),
        world.drop(table),
    ]
    doubled.double.outage = lambda _request: Outage.BEFORE
    with Pipeline.from_dict(config_of(doubled, **stored)) as pipeline:
        pipeline.submit(rows)
    doubled.double.outage = lambda _request: None
    with started(doubled, **stored) as submit:
        assert submit([])["sent"] == len(rows)
    assert is_gone(doubled, table.name)
    assert see(doubled, other).columns == ["id"]


def test_a_resend_refills_a_backend_that_was_wiped(doubled):
    world, sample = doubled.world, doubled.world.sample()
    with started(doubled, retry_on_failure=QUICK_RETRIES) as submit:
        submit(sample)
        before = {name: see(doubled, name) for name in (scenario.CUSTOMERS, scenario.REVENUE)}
        doubled.double.wipe()
        resent = [world.again(sample[line - 1]) for line in (8, 21, 5, 6, 9)]
        scenario.assert_clean(submit([*resent, *sample[9:]]), 2 * len(sample) - 4)
    assert {name: see(doubled, name) for name in before} == before
    scenario.check_lineage(doubled)
    scenario.check_grants(doubled)


def test_a_resend_refills_a_backend_that_was_wiped_while_facts_kept_coming(doubled):
    world, double, (view, other) = doubled.world, doubled.double, tables(doubled, "v", "w")
    defined = world.define(view, ["id"], copy_of(world.pg("p"), "id"), tags=[("etl", "select", "")])

    def wipe_once(request):
        if b"unrelated" in request.content:
            double.outage = lambda _request: None
            double.wipe()

    with started(
        doubled, retry_on_failure=QUICK_RETRIES, sending_queue={"num_consumers": 1}
    ) as submit:
        submit([defined])
        before = see(doubled, view)
        double.outage = wipe_once
        marker = world.run("unrelated", other, copy_of(view, "id"))
        scenario.assert_clean(submit([marker, world.again(defined)]), 3)
    assert see(doubled, view) == before


def test_a_new_mapping_gets_the_kept_definitions(doubled):
    world, (view,) = doubled.world, tables(doubled, "v")
    with Pipeline.from_dict(config_of(doubled)) as pipeline:
        pipeline.submit([world.define(view, ["id"], copy_of(world.pg("p"), "id"))])
        assert pipeline.flush(timeout=120)
        doubled.catalogue(world.pg("p"), ["id"], "From the connector")
        pipeline.reload(config_of(doubled))
        assert pipeline.flush(timeout=120)
        assert pipeline.status()["exporters"][doubled.exporter]["sent"] >= 2
    assert Edge("id", world.pg("p"), "id") in see(doubled, view).edges


def test_without_physical_names_the_virtual_catalog_is_whole(backend):
    world = backend.world
    with started(backend, processors={"physical": {}}) as submit:
        status = submit(world.sample())
    scenario.assert_clean(status, status["events"])
    scenario.check_columns(backend)
    scenario.check_grants(backend)
    profiles = see(backend, scenario.PROFILES)
    assert Edge("tax_id", world.virtual(scenario.CUSTOMERS), "ssn") in profiles.edges
    assert {source.namespace for source in profiles.sources} == {world.cluster}
    assert backend.read(world.pg("customers")) is None


ALIKE = [
    ("a,b", "a%2Cb"),
    ("a/b", "a%2Fb"),
    ("a#b", "a%23b"),
    ("a{b", "a%7Bb"),
    ("a>b", "a__reserved__arrow__b"),
    ("x.y.t", "x/y.t"),
]


def test_names_that_differ_by_an_escape_stay_apart(backend):
    names = [f"shop.{'' if '.' in name else 'main.'}{name}" for pair in ALIKE for name in pair]
    columns = {backend.world.virtual(name): [f"c{n}"] for n, name in enumerate(names)}
    deliver(backend, [backend.world.define(key, own) for key, own in columns.items()])
    assert {key: see(backend, key).columns for key in columns} == columns


def test_roles_that_look_alike_are_told_apart(backend):
    world, (view,) = backend.world, tables(backend, "v")
    roles = [
        "analyst",
        "Analyst",
        "data team",
        "data-team",
        "data.team",
        "eu.rls",
        "a=b:c",
        "größe",
    ]
    for granted in (roles, roles[::2], roles[:1]):
        tags = [(role, *tag) for role in granted for tag in (("select", ""), ("masked", "id"))]
        deliver(backend, [world.define(view, ["id"], tags=tags)])
        grants = see(backend, view).grants
        assert {grant.role for grant in grants if not grant.column} == set(granted)
        assert len({grant.role for grant in grants if grant.column}) == len(granted)
    assert grants == {Grant(*tag) for tag in tags}


def test_a_tag_on_an_unlisted_member_does_not_make_its_whole_struct_visible(doubled):
    (view,) = tables(doubled, "v")
    tags = [("analyst", "visible", "address.city")]
    deliver(doubled, [doubled.world.define(view, ["address"], tags=tags)])
    assert Grant("analyst", "visible", "address") not in see(doubled, view).grants
