"""A dbt-duckdb project, built by the real `dbt-ol`."""

import json
import re
import shutil
from pathlib import Path

import pytest
import yaml

from acl_lineage_pipeline.openlineage import render
from acl_lineage_pipeline.records import decode
from tests.backends.world import Key, World
from tests.peers import dbt
from tests.producers.service import (
    ANY_PORT,
    all_that_leaves,
    planted_in,
    post,
    recorded,
    recording,
    service,
)
from tests.producers.sinks import SINKS, edges, lineage, sent_to
from tests.support import cli

pytestmark = pytest.mark.peers

DUCKDB = "duckdb://dev.duckdb"
_NODE_TABLE = "CREATE TABLE customers AS SELECT 1 AS id, 'Ann' AS name, '000-00-0000' AS ssn"


def build(project, url):
    if not project.exists():
        shutil.copytree(Path(__file__).with_name("dbt_project"), project)
        dbt.query(project, "node.duckdb", _NODE_TABLE)
    dbt.run(project, "dbt-ol", "build", OPENLINEAGE_URL=url, PLANTED="PLANTED_VARIABLE")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A folder with the events of three builds."""
    folder = tmp_path_factory.mktemp("dbt")
    with recording(folder) as url:
        for _ in range(3):
            build(folder / "project", url)
    assert len(recorded(folder)) == 3 * 12
    return folder


def local(name):
    return Key(DUCKDB, f"dev.main.{name}")


MODELS = {
    local("stg_orders"): edges(local("raw_orders"), "order_id<id customer_id amount"),
    local("orders"): edges(local("stg_orders"), "order_id customer_id amount"),
    local("revenue"): edges(local("orders"), "customer_id total<amount"),
    local("people"): edges(Key(DUCKDB, "node.main.customers"), "id tax_id<ssn"),
    Key(DUCKDB, "node.main.people_copy"): edges(local("people"), "id tax_id"),
}


@pytest.mark.parametrize("sink", SINKS)
def test_three_builds_give_each_model_once_with_its_column_lineage(sink, built, tmp_path):
    with sent_to(sink, tmp_path, [built / "raw.jsonl"], [DUCKDB]) as backend:
        for key, expected in MODELS.items():
            seen = backend.read(key)
            assert (seen.edges, seen.copies, seen.dropped) == (expected, 1, False), key
            assert seen.columns == sorted(edge.column for edge in expected)


def test_lineage_follows_a_column_from_the_seed_to_the_last_model(built):
    shown = lineage("dev.main.raw_orders.amount", "--downstream", "--facts", built / "raw.jsonl")
    assert re.search(r"(?s)stg_orders\.amount.*\.orders\.amount.*revenue\.total", shown)


def test_descriptions_and_owners_leave_and_no_constant_does(built, tmp_path):
    kinds = ("COMMENT", "CONSTANT", "DESCRIPTION", "OWNER", "VARIABLE")
    assert planted_in(b"".join(recorded(built))) == {f"PLANTED_{kind}" for kind in kinds}
    assert planted_in(all_that_leaves(tmp_path / "out", recorded(built))) == {
        "PLANTED_DESCRIPTION",
        "PLANTED_OWNER",
    }


def node_events(world):
    """The node masks `ssn` for `analyst`, who sees all of the table that dbt writes back."""
    customers, copy = world.virtual("shop.main.customers"), world.virtual("shop.main.people_copy")
    sees = [("analyst", "select", ""), ("analyst", "visible", "id")]
    rows = [
        world.define(
            customers,
            ["id", "name", "ssn"],
            sorted(edges(world.pg("customers"), "id name ssn")),
            tags=[*sees, ("analyst", "visible", "name"), ("analyst", "masked", "ssn")],
            kind="TABLE",
        ),
        world.define(
            copy, ["id", "tax_id"], tags=[*sees, ("analyst", "visible", "tax_id")], kind="TABLE"
        ),
    ]
    return [render(decode(row)) for row in rows]


def test_one_rename_rule_joins_dbt_to_the_node_and_its_absence_is_named(built, tmp_path):
    world = World()
    rule = {
        "namespace": DUCKDB,
        "name": "node.*",
        "to_namespace": world.cluster,
        "to_name": "shop.*",
    }
    pipelines = {"joined": ["rename", "sql"], "apart": ["sql"]}
    config = {
        "receivers": {"openlineage": ANY_PORT, "openlineage/node": ANY_PORT | {"from_node": True}},
        "processors": {"rename": {"datasets": [rule]}, "sql": None},
        "exporters": {f"catalog/{name}": {"path": str(tmp_path / name)} for name in pipelines},
        "service": {
            "pipelines": {
                f"logs/{name}": {
                    "receivers": ["openlineage", "openlineage/node"],
                    "processors": processors,
                    "exporters": [f"catalog/{name}"],
                }
                for name, processors in pipelines.items()
            }
        },
    }
    with service(tmp_path, config) as urls:
        post(urls["openlineage/node"], node_events(world))
        build(built / "project", urls["openlineage"])

    joined = ("--catalog", tmp_path / "joined")
    shown = lineage("sales.public.customers.ssn", "--downstream", *joined)
    assert re.search(r"(?s)shop\.main\.customers\.ssn.*people\.tax_id.*people_copy\.tax_id", shown)
    result = cli("exposure", *joined)
    assert result.returncode == 1
    assert re.search(r"(?s)(?=.*analyst)(?=.*people_copy\.tax_id)", result.stdout)
    assert "to_namespace" not in result.stdout

    apart = cli("exposure", "--catalog", tmp_path / "apart").stdout
    assert "No exposures" not in apart
    assert yaml.safe_load(re.search(r"\{namespace:.*?\}", apart)[0]) == rule

    # The same, from files and with no service.
    (tmp_path / "node.jsonl").write_text("\n".join(map(json.dumps, node_events(world))))
    files = ("--facts", tmp_path / "node.jsonl", built / "raw.jsonl")
    assert (
        "people_copy.tax_id"
        in cli("exposure", *files, "--config", tmp_path / "service.yaml").stdout
    )
