"""The gate, and `check`, on models that the real dbt builds and that leak or only seem to."""

import json

import pytest

from tests.catalog.facts import NAMESPACE, define, on
from tests.peers import dbt
from tests.producers.leaks import INNOCENT, LEAKS, MODELS, SOURCE_TABLES, SSN, write_project
from tests.producers.service import recording
from tests.support import cli

pytestmark = pytest.mark.peers

POLICY = {"protect": [{"field": "shop.main.customers.ssn", "only_in": ["shop.*"]}]}
RULE = {"namespace": "duckdb://mart.duckdb", "to_namespace": NAMESPACE}
_TABLES = (
    "SELECT table_name, table_schema, list(column_name ORDER BY ordinal_position) "
    "FROM information_schema.columns WHERE table_catalog = 'mart' GROUP BY ALL"
)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """The built project, with its events in `raw.jsonl` and a node's facts in `node.jsonl`.

    The node masks `ssn` for `analyst`, who sees every column of every model.
    """
    folder = tmp_path_factory.mktemp("leaks")
    write_project(folder)
    dbt.query(folder, "shop.duckdb", SOURCE_TABLES)
    with recording(folder) as url:
        dbt.run(folder, "dbt-ol", "run", OPENLINEAGE_URL=url)
    [tables] = dbt.query(folder, "mart.duckdb", _TABLES)
    facts = [
        define(
            "shop.main.customers", ["id", "name", "ssn"], visible=["id", "name"], masked=["ssn"]
        ),
        define("shop.main.contacts", ["id", "note"], visible=["id", "note"]),
        *(define(f"mart.{schema}.{name}", names, visible=names) for name, schema, names in tables),
    ]
    (folder / "node.jsonl").write_text("\n".join(json.dumps(on(1, fact)) for fact in facts))
    (folder / "policy.yaml").write_text(json.dumps(POLICY))
    (folder / "c.yaml").write_text(json.dumps({"processors": {"rename": {"datasets": [RULE]}}}))
    return folder


def verdicts(project, *words):
    """The models that have a finding, with its columns, and those that are only unchecked."""
    result = cli(*words, "--json", cwd=project)
    assert result.returncode == 1, result.stderr
    answer, found = json.loads(result.stdout), {}
    for place in (each["exposed"] for each in answer["exposures"]):
        found.setdefault(place["name"].split(".")[-1], set()).add(place["field"].lower())
    unchecked = {each["place"]["name"].split(".")[-1] for each in answer["unchecked"]}
    return found, unchecked - found.keys()


def named(prefix, models):
    return {model for model in models if model.startswith(prefix)}


def test_the_models_leak_as_their_names_say(project):
    assert len(LEAKS) >= 30
    assert len(INNOCENT) >= 15
    [tables] = dbt.query(project, "mart.duckdb", _TABLES)
    reads = [f"FROM {schema}.{name}" for name, schema, _ in tables]
    _, *rows = dbt.query(project, "mart.duckdb", "ATTACH 'shop.duckdb'", *reads)
    holds = {name: SSN in str(found) for (name, *_), found in zip(tables, rows, strict=True)}
    assert holds == {model: model.startswith("leak_") for model in MODELS}


def test_with_a_node_no_leak_is_clean_nine_in_ten_are_findings_and_the_rest_is_clean(project):
    words = "--facts", "node.jsonl", "raw.jsonl", "--config", "c.yaml"
    found, unchecked = verdicts(project, "exposure", *words)
    print(len(found), "findings; unchecked:", sorted(unchecked))
    assert found.keys() | unchecked == named("leak_", MODELS)
    assert len(found) >= 0.9 * len(LEAKS)


def test_check_on_the_manifest_gives_the_findings_of_the_build(project):
    production = "--config", "c.yaml", "--facts", "node.jsonl"
    built = verdicts(project, "exposure", *production, "raw.jsonl")
    assert verdicts(project, "check", "target/manifest.json", *production) == built


@pytest.mark.parametrize(
    "command", [("exposure", "--facts", "raw.jsonl"), ("check", "target/manifest.json")], ids=str
)
def test_with_only_a_policy_and_unknown_columns_no_leak_is_clean(project, command):
    found, unchecked = verdicts(project, *command, "--policy", "policy.yaml")
    print(len(found), "findings; unchecked:", sorted(unchecked))
    assert named("leak_", found.keys() | unchecked) == named("leak_", MODELS)
    assert not named("innocent_", found)


def test_the_remedy_of_docs_generate_makes_check_as_exact_as_with_a_node(project, tmp_path):
    unsure = cli("check", "target/manifest.json", "--policy", "policy.yaml", cwd=project)
    assert "`dbt docs generate`" in unsure.stderr
    dbt.run(project, "dbt", "docs", "generate", "--target-path", str(tmp_path))
    words = "check", tmp_path / "manifest.json", "--policy", "policy.yaml"
    found, unchecked = verdicts(project, *words)
    print(len(found), "findings; unchecked:", sorted(unchecked))
    assert found.keys() | unchecked == named("leak_", MODELS)
    assert len(found) >= 0.85 * len(LEAKS)  # only a database knows the names that it makes up
