"""`check`: what a manifest or some facts would expose, beyond what production already does."""

import json

import pytest
from click.testing import CliRunner

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline._cli import main
from tests.catalog.facts import NAMESPACE, define, edge, on, write
from tests.cli.manifests import manifest, write_manifest
from tests.support import config_for

CUSTOMERS = define("shop.main.customers", ["id", "ssn"], visible=["id"], masked=["ssn"])
REPORT = define("mart.main.report", ["id", "v"], visible=["id", "v"])
OLD_LEAK = write("mart.main.report", edge("shop.main.customers", "ssn", "v"))
LEAKING = {"report": "select id, ssn as v from shop.main.customers"}
FIXED = {"report": "select id, 'x' as v from shop.main.customers"}


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check(*words):
    return CliRunner().invoke(main, ["check", *map(str, words)], catch_exceptions=False)


def facts_file(path, *payloads):
    rows = [json.dumps(on(day, payload)) for day, payload in enumerate(payloads, 1)]
    path.write_text("\n".join(rows))
    return path


def checked(folder, models, *production, words=(), **more):
    """The exit code and the JSON for these models against these facts."""
    path = write_manifest(folder, manifest(models, **more))
    source = ["--facts", facts_file(folder / "prod.jsonl", *production)] if production else []
    result = check(path, *source, *words, "--json")
    return result.exit_code, json.loads(result.stdout)


def places(entries, key):
    return sorted({f"{each[key]['name']}.{each[key]['field']}".rstrip(".") for each in entries})


def test_a_new_leak_fails(tmp_path):
    code, answer = checked(tmp_path, LEAKING, CUSTOMERS, REPORT)
    assert (code, places(answer["exposures"], "exposed")) == (1, ["mart.main.report.v"])
    assert answer["exposures"][0]["exposed"]["namespace"] == NAMESPACE


def test_a_leak_that_production_has_passes(tmp_path):
    code, answer = checked(tmp_path, LEAKING, CUSTOMERS, REPORT, OLD_LEAK)
    assert (code, answer["exposures"], answer["cleared"]) == (0, [], [])


def test_a_fix_clears_the_models_downstream_but_not_an_incremental_one(tmp_path):
    copy = {"copy": "select v from mart.main.report"}
    production = CUSTOMERS, REPORT, define("mart.main.copy", ["v"], visible=["v"])
    words = ["--facts", write_manifest(tmp_path / "main", manifest(LEAKING | copy))]
    code, answer = checked(tmp_path, copy | FIXED, *production, words=words)
    assert code == 0
    assert places(answer["cleared"], "exposed") == ["mart.main.copy.v", "mart.main.report.v"]
    incremental = {"materialized": "incremental"}
    _, answer = checked(tmp_path, copy | FIXED, *production, words=words, copy=incremental)
    assert places(answer["cleared"], "exposed") == ["mart.main.report.v"]


def test_a_new_model_whose_grants_are_unknown_is_unchecked(tmp_path):
    code, answer = checked(tmp_path, LEAKING, CUSTOMERS)
    assert code == 3
    assert {each["place"]["name"] for each in answer["unchecked"]} == {"mart.main.report"}
    assert checked(tmp_path, LEAKING, CUSTOMERS, words=["--no-strict"])[0] == 0
    assert checked(tmp_path, FIXED, CUSTOMERS)[0] == 0


def test_a_model_with_a_hook_that_writes_is_unchecked(tmp_path):
    hook = {"post-hook": [{"sql": "update {{ this }} set v = (select max(ssn) from customers)"}]}
    assert checked(tmp_path, FIXED, CUSTOMERS, REPORT, report=hook)[0] == 3


@pytest.mark.parametrize(
    ("hook", "code"),
    [
        ("{{ outer_macro() }}", 3),
        ("create table copy as (from shop.main.customers)", 3),
        ("grant select, insert, update on {{ this }} to x", 0),
        ("insert into audit values (now()); create index i on {{ this }} (id)", 0),
    ],
)
@pytest.mark.parametrize("of_the_run", [False, True])
def test_a_hook_is_unchecked_only_if_it_may_copy_rows(tmp_path, hook, code, of_the_run):
    content = manifest(FIXED, report={} if of_the_run else {"pre-hook": [{"sql": hook}]})
    content["macros"] = {
        "macro.mart.a": {"name": "outer_macro", "macro_sql": "{{ lib.inner_macro(1) }}"},
        "macro.lib.b": {"name": "inner_macro", "macro_sql": "insert into x select * from y"},
    }
    if of_the_run:
        node = {"resource_type": "operation", "name": "mart-on-run-end-0", "raw_code": hook}
        content["nodes"]["operation.mart.end"] = node | {"database": "mart", "schema": "main"}
    production = facts_file(tmp_path / "prod.jsonl", CUSTOMERS, REPORT)
    assert check(write_manifest(tmp_path, content), "--facts", production).exit_code == code


@pytest.mark.parametrize(("stores", "code"), [(True, 1), (False, 0)])
def test_a_test_that_stores_its_failures_is_checked_as_a_model(tmp_path, stores, code):
    content = manifest(FIXED | {"unique_ssn": "select ssn from shop.main.customers"})
    test = {"resource_type": "test", "config": {"materialized": "test", "store_failures": stores}}
    content["nodes"]["model.mart.unique_ssn"] |= test
    (tmp_path / "p.yaml").write_text(
        "protect: [{field: shop.main.customers.ssn, only_in: [shop.*]}]"
    )
    assert check(write_manifest(tmp_path, content), "--policy", "p.yaml").exit_code == code


def test_a_column_that_is_removed_while_something_reads_it_is_listed(tmp_path):
    first = write("mart.main.report", edge("shop.main.customers", "id", "id"))
    view = define("mart.main.view", ["w"], [edge("mart.main.report", "v", "w")])
    models = {"report": "select id from shop.main.customers"}
    code, answer = checked(tmp_path, models, CUSTOMERS, REPORT, first, view)
    (removed,) = answer["removed"]
    assert (code, removed["column"]["field"]) == (0, "v")
    assert [(each["name"], each["field"]) for each in removed["read_by"]] == [
        ("mart.main.view", "w")
    ]


def test_a_changed_grant_is_checked_whatever_its_date(tmp_path):
    hidden = define("mart.main.report", ["id", "v"], visible=["id"])
    production = facts_file(tmp_path / "prod.jsonl", CUSTOMERS, hidden, OLD_LEAK)
    result = check("--facts", production, facts_file(tmp_path / "grant.jsonl", REPORT))
    assert result.exit_code == 1
    assert "analyst sees mart.main.report.v in the clear" in result.stdout


def test_namespace_settles_a_name_that_several_have(tmp_path):
    other = json.loads(
        json.dumps(define("shop.main.customers", ["id", "ssn"], visible=["id", "ssn"])).replace(
            NAMESPACE, "acl://other"
        )
    )
    path = write_manifest(tmp_path, manifest(LEAKING))
    words = path, "--facts", facts_file(tmp_path / "prod.jsonl", CUSTOMERS, REPORT, other)
    refused = check(*words)
    assert (refused.exit_code, "--namespace: acl://other, acl://test" in refused.stderr) == (
        2,
        True,
    )
    assert check(*words, "--namespace", NAMESPACE).exit_code == 1


def test_a_rename_rule_for_dbts_own_namespace_applies(tmp_path):
    rule = {
        "namespace": "duckdb://dev.duckdb",
        "name": "node.*",
        "to_namespace": NAMESPACE,
        "to_name": "shop.*",
    }
    (tmp_path / "c.yaml").write_text(json.dumps({"processors": {"rename": {"datasets": [rule]}}}))
    models = {"report": "select id, ssn as v from node.main.customers"}
    assert checked(tmp_path, models, CUSTOMERS, REPORT, words=["--config", "c.yaml"])[0] == 1
    assert checked(tmp_path, models, CUSTOMERS, REPORT)[0] == 3


def test_a_catalog_and_a_service_answer_as_their_facts_do_and_stay_as_they_are(tmp_path):
    path, file = write_manifest(tmp_path, manifest(LEAKING)), tmp_path / "catalog.db"
    expected = check(path, "--facts", facts_file(tmp_path / "prod.jsonl", CUSTOMERS, REPORT))
    settings = config_for(
        {"catalog": {"path": str(file), "check_exposure": False}},
        extensions={"status": {"endpoint": "127.0.0.1:0"}},
    )
    with Pipeline.from_dict(settings) as pipeline:
        pipeline.submit([on(1, CUSTOMERS), on(2, REPORT)])
        assert pipeline.flush(timeout=60)
        asked = check(path, "--endpoint", pipeline.status()["extensions"]["status"]["url"])
    before = file.read_bytes()
    for result in (asked, check(path, "--catalog", file)):
        assert (result.exit_code, result.stdout) == (1, expected.stdout)
    assert file.read_bytes() == before


def test_names_stay_text_in_markdown_and_sarif(tmp_path):
    name = "x`` @all <img src=x> [a](b) {0}"
    report = define("mart.main.report", [name], visible=[name])
    path = write_manifest(
        tmp_path, manifest({"report": f'select ssn as "{name}" from shop.main.customers'})
    )
    (tmp_path / "models").mkdir()
    (tmp_path / "models/report.sql").write_text(f'select\n  ssn as "{name}"\nfrom x')
    words = path, "--facts", facts_file(tmp_path / "prod.jsonl", CUSTOMERS, report), "--format"
    comment = check(*words, "markdown").stdout
    assert comment.startswith("### acl-lineage: 1 new exposure.\n")
    assert f"- ``` mart.main.report.{name} ``` holds `shop.main.customers.ssn` (copy)" in comment
    assert "\n`````text\n" in comment
    (result,) = json.loads(check(*words, "sarif").stdout)["runs"][0]["results"]
    assert r"\[a\](b) {{0}}" in result["message"]["text"]
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "models/report.sql"},
        "region": {"startLine": 2},
    }


def uncompiled():
    content = manifest(LEAKING)
    del content["nodes"]["model.mart.report"]["compiled_code"]
    return json.dumps(content)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (uncompiled(), "1 of 1 models are not compiled, such as report: run `dbt compile`"),
        (json.dumps(manifest(LEAKING, version=99)), "v99.json, and we read v7 to v12"),
        (json.dumps(manifest(LEAKING)).replace("/manifest/", "/run-results/"), "dbt's run-results"),
        (json.dumps(manifest(LEAKING))[:200], "not a whole dbt manifest"),
        (json.dumps(manifest({"a": "from x.y.b", "b": "from x.y.a"})), "depends on itself"),
        ("", "has no facts to check"),
    ],
    ids=range(6),
)
def test_a_file_that_cannot_be_checked_says_why(tmp_path, text, message):
    (tmp_path / "m.json").write_text(text)
    result = check("m.json")
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


def test_a_manifest_over_the_limit_is_refused(tmp_path):
    (tmp_path / "c.yaml").write_text(
        "processors: {sql: }\nservice: {limits: {max_definitions_size: 100}}"
    )
    result = check(write_manifest(tmp_path, manifest(LEAKING)), "--config", "c.yaml")
    assert (result.exit_code, "max_definitions_size" in result.stderr) == (2, True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_that_a_shell_has_saved_again_is_read(tmp_path, encoding):
    (tmp_path / "m.json").write_text(json.dumps(manifest(LEAKING), indent=2), encoding)
    assert (
        check("m.json", "--facts", facts_file(tmp_path / "p.jsonl", CUSTOMERS, REPORT)).exit_code
        == 1
    )
