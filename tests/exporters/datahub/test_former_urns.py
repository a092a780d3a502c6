"""Datasets that the first release gave another URN.

The recording holds the writes of commit 2ecc9c8 for `history()` with `NAMESPACES`.
"""

import copy
import json
from pathlib import Path

import pytest

from acl_lineage_pipeline.exporters.datahub import DataHubExporter
from acl_lineage_pipeline.exporters.datahub._config import NamespaceConfig
from tests.backends.scenario import Edge, Key, deliver, started
from tests.backends.serving import Outage
from tests.exporters.datahub.adapter import connector_schema, dataset_urn
from tests.exporters.steps import Steps, replay

RECORDING = Path(__file__).with_name("released-former-urns.jsonl")
NAMESPACES = {
    "s3://lake": {"platform": "s3"},
    "s3://other": {"platform": "s3"},
    "snowflake://acme": {"platform": "snowflake", "platform_instance": "EU", "lowercase": True},
}
FILE, SNOW = Key("s3://lake", "dir/a.csv"), Key("snowflake://acme", "DW.PUBLIC.T")
QUERY = Key("bigquery", "project.sales.t")
VIEW, TABLE = Key("acl://prod", "shop.main.v"), Key("acl://prod", "shop.main.t")
SELECT = [("analyst", "select", "")]
OLD_FILE, NEW_FILE = dataset_urn("s3", "dir/a.csv"), dataset_urn("s3", "lake/dir/a.csv")
OLD_SNOW, NEW_SNOW = (dataset_urn("snowflake", f"{x}.dw.public.t") for x in ("eu", "EU"))


def history(world):
    world.cluster = "acl://prod"
    return [
        world.define(VIEW, ["id"], [Edge("id", FILE, "id"), Edge("id", QUERY, "id")]),
        world.define(SNOW, ["id", "old"], [Edge("id", QUERY, "id")], kind="TABLE", tags=SELECT),
        world.run("load", SNOW, [Edge("old", FILE, "old")]),
        world.run("load", SNOW, [Edge("id", FILE, "id")]),
        world.run("copy", TABLE, [Edge("id", SNOW, "id")]),
    ]


@pytest.fixture
def rows(backend, double):
    replay(double, RECORDING, double.token)
    backend.settings["namespaces"] = NAMESPACES
    return history(backend.world)


def steps(double, rows):
    namespaces = {name: NamespaceConfig(**entry) for name, entry in NAMESPACES.items()}
    return Steps(DataHubExporter, double, rows, namespaces=namespaces)


def lineage(double):
    """Every lineage aspect of a live entity, with the order of its lists left out."""

    def ordered(value):
        if isinstance(value, dict):
            return {key: ordered(member) for key, member in value.items()}
        return sorted(map(ordered, value), key=str) if isinstance(value, list) else value

    return {
        urn: ordered(value)
        for urn in double.aspects
        for name in ("upstreamLineage", "dataJobInputOutput")
        if (value := double.value(urn, name)) and not double.index.is_removed(urn)
    }


def moved(before):
    text = json.dumps(before).replace(OLD_FILE, NEW_FILE).replace(OLD_SNOW, NEW_SNOW)
    assert text != json.dumps(before)
    return json.loads(text)


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for urn, aspect in expected.items():
        for member, entries in aspect.items():
            assert sorted(map(canonical, found[urn][member])) == sorted(map(canonical, entries))


def canonical(entry):
    return json.dumps(entry, sort_keys=True)


@pytest.mark.parametrize("version", ["v1.2.0", "v1.6.0"])
def test_one_write_moves_all_earlier_lineage(backend, double, rows, version):
    double.version = version
    double.put(OLD_FILE, "editableDatasetProperties", {"description": "Checked"})
    double.put(OLD_FILE, "globalTags", {"tags": [{"tag": "urn:li:tag:GOLD"}]})
    before, entities = lineage(double), set(double.aspects)
    deliver(backend, rows[3:4])
    assert_same(lineage(double), moved(before))
    assert {x for x in double.aspects.keys() - entities if "dataProcess" not in x} == {
        NEW_FILE,
        NEW_SNOW,
    }
    assert {urn for urn in double.aspects if double.index.is_removed(urn)} == {OLD_FILE, OLD_SNOW}
    assert double.value(OLD_FILE, "editableDatasetProperties") == {"description": "Checked"}
    assert double.value(OLD_FILE, "globalTags") == {"tags": [{"tag": "urn:li:tag:GOLD"}]}
    assert {f["fieldPath"] for f in double.value(NEW_FILE, "schemaMetadata")["fields"]} == {
        "id",
        "old",
    }
    role_tags = [double.value(urn, "globalTags")["tags"] for urn in (OLD_SNOW, NEW_SNOW)]
    assert role_tags == [[], [{"tag": "urn:li:tag:acl.role.analyst:select"}]]
    after = copy.deepcopy(double.aspects)
    deliver(backend, rows[3:4])
    assert double.aspects == after


def test_plan_shows_the_move_and_reconcile_makes_it(double, rows):
    before, known = lineage(double), steps(double, rows)
    assert {
        f"dir/a.csv: remove dataset under its former URN {OLD_FILE}",
        f"DW.PUBLIC.T: remove dataset under its former URN {OLD_SNOW}",
        "shop.main.v: add edge from lake/dir/a.csv",
        "shop.main.v: remove edge from dir/a.csv",
    } <= set(known.plan())
    known.reconcile()
    assert (known.plan(), known.strays()) == ([], [])
    assert_same(lineage(double), moved(before))


@pytest.mark.parametrize(
    ("aspect", "value"),
    [("schemaMetadata", connector_schema(["id"])), ("datasetProperties", {"name": "By hand"})],
)
def test_another_makers_entity_stays_and_our_edges_leave_it(backend, double, rows, aspect, value):
    double.put(OLD_FILE, aspect, value)
    before, theirs = lineage(double), dict(double.aspects[OLD_FILE])
    deliver(backend, rows)
    assert double.aspects[OLD_FILE] == theirs
    assert_same(lineage(double), moved(before))


def test_a_file_of_the_same_name_in_another_bucket_takes_nothing(backend, double, rows):
    before = lineage(double)
    source = Edge("id", Key("s3://other", FILE.name), "id")
    deliver(backend, [backend.world.define(Key("acl://prod", "shop.main.w"), ["id"], [source])])
    assert not double.index.is_removed(OLD_FILE)
    assert before.items() <= lineage(double).items()


def test_a_move_that_was_cut_short_is_finished(backend, double, rows):
    before = lineage(double)
    double.outage = lambda request: Outage.REFUSAL if b'"moved"' in request.content else None
    with started(backend) as submit:
        assert submit(rows[3:4])["rejected"] == 1
    assert NEW_FILE in double.aspects
    double.outage = lambda request: None
    deliver(backend, rows[3:4])
    assert double.index.is_removed(OLD_FILE)
    assert_same(lineage(double), moved(before))


def test_a_drop_reaches_the_tasks_of_the_former_urn(backend, double, rows):
    (task,) = backend.related(OLD_SNOW, "Produces", "INCOMING")
    deliver(backend, [backend.world.drop(SNOW)])
    assert double.index.is_removed(OLD_SNOW)
    assert double.index.is_removed(NEW_SNOW)
    assert backend.related(task, "Consumes") == []


def test_forget_empties_the_former_entity_too(double, rows):
    nothing = steps(double, [])
    (stray,) = (dataset for dataset in nothing.strays() if dataset.name == FILE.name)
    nothing.forget(stray)
    assert double.value(OLD_FILE, "schemaMetadata")["fields"] == []
    assert FILE.name not in json.dumps(list(lineage(double).values()))


def test_an_unchanged_urn_costs_one_read_and_one_write(backend, double, rows):
    double.requests.clear()
    view = Key("acl://prod", "shop.main.w")
    deliver(backend, [backend.world.define(view, ["id"], [Edge("id", QUERY, "id")])])
    assert double.requests == {"read": 1, "write": 1}
