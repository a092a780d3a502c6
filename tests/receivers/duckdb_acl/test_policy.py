"""Reading the node's policy, from the stand-in to the catalogs."""

import json
import logging
import re

import pytest

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline.catalog import Catalog
from acl_lineage_pipeline.receivers.duckdb_acl._platform import GRANTS_TO_MAKE
from tests.backends.doubles import BACKENDS, on_double
from tests.backends.scenario import see
from tests.backends.world import World
from tests.exporters.catalog.adapter import CatalogFile
from tests.peers.process import wait_until
from tests.receivers.duckdb_acl.test_pipeline import books, over_flight
from tests.standins.door import Door
from tests.standins.node import Node
from tests.standins.policy import Grant, Object
from tests.support import ROOT, cli, config_for

COLUMNS = ["id", "ssn", "email"]
SECRETS = ("SECRET-IN-A-MASK", "SECRET-IN-A-FILTER", "SECRET-IN-A-VIEW", "SECRET-IN-A-REFUSAL")
READ_ONLY = set(re.findall(r"platform\.\w+", GRANTS_TO_MAKE))
MASK = {"ssn": "'SECRET-IN-A-MASK'"}


def definition(node, name, kind, roles=("clerk", "etl"), masked=()):
    """What the node sends: on a view every field is visible, and a function has no tags."""
    tags = [
        {
            "key": f"acl.role.{role}",
            "value": "masked" if field in masked else "visible",
            "field": field,
        }
        if field
        else {"key": f"acl.role.{role}", "value": "select"}
        for role in roles
        for field in ("", *COLUMNS)
    ]
    target = named(node, name) | {"type": kind, "tags": tags}
    return {"event_type": "DATASET", "datasets": [target], "outputs": [0]}


def copy(node, source, target):
    edge = {"source": 0, "target": 1, "type": "DIRECT", "subtype": "IDENTITY"}
    return {
        "event_type": "RUN_COMPLETE",
        "run_id": f"0190a1b2-0000-7000-8000-{node.take_seq():012}",
        "job": {"namespace": f"{node.namespace}/client/flight", "name": "load"},
        "datasets": [named(node, source) | {"schema": []}, named(node, target)],
        "inputs": [0],
        "outputs": [1],
        "edges": [edge | {"source_field": name, "target_field": name} for name in COLUMNS],
        "roles": ["etl"],
    }


def named(node, name):
    schema = [{"name": column, "type": "VARCHAR"} for column in COLUMNS]
    return {
        "namespace": node.namespace,
        "name": name,
        "type": "TABLE",
        "physical": False,
        "schema": schema,
    }


def set_up(node):
    """Give the node one object of each kind, and return their names."""
    policy, people = node.policy, "phys.raw.people"
    policy.sql("CREATE SCHEMA phys.raw")
    for table in ("people", "later"):
        policy.sql(f"CREATE TABLE phys.raw.{table} AS SELECT '1' id, '078-05' ssn, 'a@b' email")
    with policy.change():
        policy.aliases["c.raw"] = "phys.raw"
        policy.objects = {
            "c.main.view": Object("view", f"{people} WHERE id <> 'SECRET-IN-A-VIEW'"),
            "c.main.table": Object("table", people, {"email": "trim(email)", "ssn": "md5(ssn)"}),
            "c.main.function": Object("function", people),
        }
        policy.grants = {
            ("clerk", "c"): Grant(),
            ("etl", "c"): Grant(),
            ("etl", "c.raw"): Grant(("select", "insert")),
            ("clerk", "c.main.view"): Grant(
                None, "id <> 'SECRET-IN-A-FILTER'", hidden=("email",), masks=MASK
            ),
            ("clerk", "c.main.function"): Grant(only=("id", "ssn"), masks=MASK),
            ("clerk", "c.raw.people"): Grant(masks=MASK | {"email": "lower(email)"}),
        }
    node.emit(
        [
            definition(node, "c.main.view", "VIEW"),
            definition(node, "c.main.table", "TABLE", masked=("ssn", "email")),
            definition(node, "c.main.function", "TABLE_FUNCTION", roles=()),
        ]
    )
    return [*policy.objects, "c.raw.people"]


def really_gets(node, name):
    """Read as each role, and compare the values with those of the physical table."""
    stored, found = {"id": ["1"], "ssn": ["078-05"], "email": ["a@b"]}, set()
    for role in {role for role, _ in node.policy.grants}:
        values = node.policy.read(role, name)
        found |= {
            (role, c, "") for c in node.policy.capabilities(role, name) if values or c != "select"
        }
        found |= {
            (role, "visible" if v == stored[c] else "masked", c) for c, v in (values or {}).items()
        }
        if values and node.policy.grants.get((role, name), Grant()).rls:
            found.add((role, "rls", ""))
    return found


def shown(backend, name):
    return set(map(tuple, see(backend, backend.world.virtual(name)).grants))


@pytest.fixture
def catalog(node, tmp_path):
    backend = CatalogFile(World(), tmp_path / "catalog.db")
    node.namespace = backend.world.cluster
    return backend


def reading(backend, door, ca_file, exporters=None, extensions=None, **settings):
    receivers = over_flight(door, ca_file, bootstrap=False, retire=False, **settings)
    exporters = {backend.exporter: backend.config(), **(exporters or {})}
    return Pipeline.from_dict(config_for(exporters, receivers=receivers, extensions=extensions))


def assert_true(pipeline, backend, node, names):
    assert pipeline.flush(120)
    assert books(pipeline)["policy"] == {"state": "read"}
    assert {n: shown(backend, n) for n in names} == {n: really_gets(node, n) for n in names}


@pytest.mark.parametrize("name", BACKENDS)
def test_every_catalog_shows_what_each_role_really_gets(node, door, ca_file, name):
    with on_double(name) as backend:
        node.namespace = backend.world.cluster
        names = set_up(node)
        with reading(backend, door, ca_file) as pipeline:
            assert_true(pipeline, backend, node, names)
            assert ("clerk", "masked", "ssn") in shown(backend, "c.main.view")
            node.emit(
                [definition(node, "c.main.view", "VIEW"), copy(node, "c.main.view", "c.raw.later")]
            )
            assert_true(pipeline, backend, node, [*names, "c.raw.later"])
            with node.policy.change() as policy:  # neither makes a fact
                del policy.grants["clerk", "c.raw.people"], policy.grants["etl", "c.raw"]
            assert_true(pipeline, backend, node, [*names, "c.raw.later"])


def test_in_process_it_reads_the_same(node, catalog):
    names, receivers = set_up(node), {"duckdb_acl": {"connection": "db", "bootstrap": False}}
    config = config_for({"catalog": catalog.config()}, receivers=receivers)
    with Pipeline.from_dict(config, objects={"db": node.connection}) as pipeline:
        assert_true(pipeline, catalog, node, names)


def test_a_change_is_seen_unasked_and_only_it_is_sent(node, door, ca_file, catalog):
    names = set_up(node)
    with reading(catalog, door, ca_file, policy_interval="1h") as pipeline:
        assert_true(pipeline, catalog, node, names)
        before = books(pipeline)["accepted"]
        with node.policy.change() as policy:
            policy.refused.add("c.main.view")
        wait_until(lambda: shown(catalog, "c.main.view") == set())
        assert pipeline.flush(120)
        assert books(pipeline)["accepted"] == before + 1


def test_without_facts_read_only_grants_are_enough(node, door, ca_file, catalog):
    door.scope, door.granted = None, READ_ONLY
    set_up(node)
    with reading(catalog, door, ca_file, facts=False, policy_interval="50ms") as pipeline:
        pipeline.submit(definition(node, "c.main.view", "VIEW"))  # as acl-otel would bring it
        assert_true(pipeline, catalog, node, ["c.main.view", "c.raw.people"])
        with node.policy.change() as policy:
            policy.grants["etl", "c.main.view"] = Grant(masks=MASK)
        wait_until(lambda: ("etl", "masked", "ssn") in shown(catalog, "c.main.view"))
    assert not any("acl_" in statement for statement in door.statements)


def test_what_went_while_the_service_was_down_loses_its_grants(
    node, door, ca_file, catalog, tmp_path
):
    names, storage = set_up(node), {"file_storage": {"directory": str(tmp_path / "state")}}
    with reading(catalog, door, ca_file, extensions=storage) as pipeline:
        assert_true(pipeline, catalog, node, names)
    with node.policy.change() as policy:
        policy.objects, policy.aliases, policy.grants = {}, {}, {}
    with reading(catalog, door, ca_file, extensions=storage) as pipeline:
        assert pipeline.flush(120)
    assert [shown(catalog, name) for name in names] == [set()] * len(names)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        ("ALTER TABLE platform.rights ALTER columns TYPE INTEGER USING 1", "has a shape that"),
        ("ALTER TABLE platform.rights DROP masks", "missing required field `masks`"),
        ("UPDATE platform.rights SET masks = ['''SECRET-IN-A-MASK''']", "a form that we do not"),
        ("DROP TABLE platform.schemas", "has no platform.schemas"),
    ],
)
def test_an_answer_of_another_shape_is_reported_and_costs_nothing(
    node, door, ca_file, catalog, damage, reason
):
    names = set_up(node)
    with reading(catalog, door, ca_file) as pipeline:
        assert_true(pipeline, catalog, node, names)
        with node.policy_change():
            node.policy.sql(f"DELETE FROM platform.functions; {damage}")
        assert pipeline.flush(120)
        assert reason in books(pipeline)["policy"]["reason"]
        assert "SECRET" not in json.dumps(pipeline.status())
        assert {n: shown(catalog, n) for n in names} == {n: really_gets(node, n) for n in names}
    with Catalog.open(catalog.config()["path"]) as file:
        assert "a change of the policy could not be read" in file.gaps()[-1].reason


def test_the_status_and_doctor_print_the_grants_to_make(node, door, ca_file, catalog, tmp_path):
    set_up(node)
    door.scope, door.granted = None, READ_ONLY - {"platform.effective_rights"}
    with reading(catalog, door, ca_file, facts=False) as pipeline:
        assert pipeline.flush(120)
        status = books(pipeline)["policy"]
    assert status["reason"].endswith("may not read platform.effective_rights")
    assert status["fix"] == GRANTS_TO_MAKE
    config = config_for({"debug": {}}, receivers=over_flight(door, ca_file, facts=False))
    (file := tmp_path / "config.yaml").write_text(json.dumps(config))
    refused = cli("doctor", "--config", file, env={"NODE_TOKEN": "node-token"})
    assert (refused.returncode, GRANTS_TO_MAKE in refused.stdout) == (1, True)
    door.granted = READ_ONLY
    assert cli("doctor", "--config", file, env={"NODE_TOKEN": "node-token"}).returncode == 0


def test_one_cluster_s_policy_does_not_hide_that_another_s_is_refused(
    node, door, ca_file, catalog, authority
):
    set_up(node)
    with Node("other") as other, Door(other, authority=authority) as refusing:
        refusing.scope, refusing.granted = None, set()
        endpoints = [door.endpoint, refusing.endpoint]
        with reading(catalog, door, ca_file, facts=False, endpoints=endpoints) as pipeline:
            assert pipeline.flush(120)
            assert books(pipeline)["policy"]["reason"].startswith(refusing.endpoint)
            assert shown(catalog, "c.raw.people") == really_gets(node, "c.raw.people")


def test_the_manual_s_recipe_has_those_grants():
    page = (ROOT / "docs" / "how-to" / "node.md").read_text()
    assert set(re.findall(r"GRANT \w+ (platform\.\w+)", page)) == READ_ONLY


def test_no_mask_filter_or_view_text_is_stored_logged_or_sent(
    node, door, ca_file, catalog, sink, tmp_path, caplog
):
    caplog.set_level(logging.DEBUG)
    names = set_up(node)
    with node.policy.change() as policy:
        policy.refused.add("c.main.table")
    exporters = {
        "file": {"path": str(tmp_path / "rows.jsonl"), "encoding": "rows"},
        "openlineage": {"endpoint": sink.url},
    }
    storage = {"file_storage": {"directory": str(tmp_path / "state")}}
    with reading(catalog, door, ca_file, exporters, storage) as pipeline:
        assert_true(pipeline, catalog, node, names)
    kept = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"acl.policy." in kept
    assert not [s for s in SECRETS if s.encode() in kept or s in caplog.text + str(sink.events)]
    assert len(sink.events) == 3  # OpenLineage has no event for the policy


def test_a_second_tier_gets_the_policy_with_the_facts(node, door, ca_file, catalog, tmp_path):
    names, rows = set_up(node), tmp_path / "rows.jsonl"
    relay = {"file": {"path": str(rows), "encoding": "rows"}}
    with Pipeline.from_dict(
        config_for(relay, receivers=over_flight(door, ca_file, bootstrap=False))
    ) as first:
        assert first.flush(120)
    with Pipeline.from_dict(config_for({"catalog": catalog.config()})) as second:
        second.submit(rows.read_text().splitlines())
        assert second.flush(120)
    assert {n: shown(catalog, n) for n in names} == {n: really_gets(node, n) for n in names}


def test_a_name_that_a_filter_excludes_is_not_in_the_store(node, door, ca_file, catalog, tmp_path):
    set_up(node)
    config = config_for(
        {"catalog": catalog.config()},
        receivers=over_flight(door, ca_file, bootstrap=False),
        processors={"filter": {"exclude": {"datasets": ["c.main.view"]}}},
        extensions={"file_storage": {"directory": str(tmp_path / "state")}},
    )
    with Pipeline.from_dict(config) as pipeline:
        assert_true(pipeline, catalog, node, ["c.main.table"])
    kept = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert (b'"c.main.table"' in kept, b"c.main.view" in kept) == (True, False)
