"""The places where the facts cannot tell, and the exit codes of the gate."""

import uuid

import pytest

from .facts import NAMESPACE, answer, ask, define, drop, edge, event, write

PEOPLE = define("people", ["id", "ssn"], visible=["id"], masked=["ssn"])
REPORT = define("report", ["x"], visible=["x"])
PARENT = {"namespace": "airflow", "job": "load", "run_id": str(uuid.UUID(int=10**9))}


def unchecked(*rows):
    return {
        (".".join(filter(None, (found["place"]["name"], found["place"]["field"]))), found["reason"])
        for found in answer("exposure", rows=rows)["unchecked"]
    }


def without_edges(name, source, **more):
    return write(name, edge(source, "id", "x"), **more) | {"edges": []}


def test_a_table_with_no_definition_is_unchecked_and_a_physical_one_is_not():
    assert unchecked(PEOPLE, write("mine", edge("people", "ssn", "x"))) == {
        ("mine.x", "unknown_grants")
    }
    assert unchecked(PEOPLE, write("mine", edge("people", "id", "x"))) == set()
    assert unchecked(PEOPLE, write("pg", edge("people", "ssn", "x"))) == set()
    assert unchecked(PEOPLE, write("mine", edge("people", "ssn", "x")), drop("mine")) == set()


def test_no_tag_speaks_for_a_column_that_a_run_added():
    added = write("report", edge("people", "ssn", "new"))
    assert unchecked(PEOPLE, REPORT, added) == {("report.new", "unknown_field_tags")}


def test_a_view_that_has_never_bound_may_show_anything():
    view = define("view", [], rights="select", approximate=True)
    assert unchecked(PEOPLE, view) == {("view", "unknown_sources")}
    assert unchecked(REPORT, view) == set()


@pytest.mark.parametrize("doubt", ["approximate", "truncated"])
def test_a_write_that_is_not_exact_is_unchecked_and_so_is_what_is_made_from_it(doubt):
    inexact = write("pg", edge("people", "id", "x"), **{doubt: True})
    onward = write("report", edge("pg", "x", "x"))
    assert unchecked(PEOPLE, REPORT, inexact, onward) == {
        ("pg", "inexact_lineage"),
        ("report", "downstream_of_unchecked"),
    }


def test_a_statement_with_an_unknown_target_is_unchecked_if_what_it_read_is():
    inexact = write("stage", edge("people", "id", "x"), approximate=True)
    stage = define("stage", ["x"], visible=["x"], role="loader")
    unknown = write("stage", job="mystery", approximate=True, roles=["loader"])
    unknown |= {"datasets": [], "outputs": []}
    assert unchecked(PEOPLE, stage, unknown) == set()
    assert ("", "unanalysed_write") in unchecked(PEOPLE, stage, inexact, unknown)


def test_a_write_with_no_column_edges_is_unchecked_only_if_its_source_holds_a_secret():
    assert unchecked(PEOPLE, REPORT, without_edges("report", "people")) == {
        ("report", "no_column_lineage")
    }
    assert unchecked(PEOPLE, REPORT, without_edges("people", "report")) == set()


def test_a_delete_and_an_edge_of_unknown_subtype_are_checked():
    delete = write("report", edge("people", "ssn", "", "FILTER", type="INDIRECT"))
    assert unchecked(PEOPLE, REPORT, delete) == set()
    people, report = (NAMESPACE, "people"), (NAMESPACE, "report")
    rows = [PEOPLE, REPORT, event([people], [report], {"x": (people, "ssn")})]
    found = answer("exposure", rows=rows)
    assert (found["unchecked"], [e["kind"] for e in found["exposures"]]) == ([], ["copy"])
    assert found["exposures"][0]["path"][0]["producer"] == "DBT"


def test_the_jobs_own_event_settles_an_ingest_after_a_read():
    read = without_edges("report", "people", parent=PARENT) | {"outputs": []}
    ingest = write("report", parent=PARENT, approximate=True)
    assert unchecked(PEOPLE, REPORT, read, ingest) == {("report", "ingest_after_read")}
    people, report = (NAMESPACE, "people"), (NAMESPACE, "report")
    own = event([people], [report], {"x": (people, "id")}, run_id=PARENT["run_id"], by="SPARK")
    assert unchecked(PEOPLE, REPORT, read, ingest, own) == set()


def test_a_name_that_did_not_join_is_unchecked_until_the_printed_rule_joins_it(tmp_path):
    people, report = ("duckdb://dev", "node.main.people"), ("duckdb://dev", "node.main.report")
    rows = [
        define("c.main.people", ["ssn"], masked=["ssn"]),
        define("c.main.report", ["x"], visible=["x"]),
        event([people], [report], {"x": (people, "ssn")}),
    ]
    assert unchecked(*rows) == {("node.main.people", "unjoined_name")}
    (rule,) = {pair["rule"] for pair in answer("exposure", rows=rows)["unjoined"]}
    assert f"    - {rule}\n" in ask("exposure", rows=rows).stdout
    config = tmp_path / "config.yaml"
    config.write_text(
        f"processors: {{rename: {{datasets: [{rule}]}}}}\n"
        "service: {pipelines: {logs: {processors: [rename]}}}\n"
    )
    joined = answer("exposure", "--config", config, rows=rows)
    assert [e["exposed"]["name"] for e in joined["exposures"]] == ["c.main.report"]
    assert joined["unchecked"] == joined["unjoined"] == []


def test_an_unchecked_place_is_printed_with_its_reason_and_remedy():
    result = ask("exposure", rows=[PEOPLE, write("mine", edge("people", "ssn", "x"))])
    assert result.stdout.splitlines()[:3] == [
        "unchecked: mine.x [acl://test], for analyst",
        "    It holds withheld data, and its grants are unknown.",
        "    remedy: Have the node define it or read the node's policy, so that its grants are"
        " known, or drop it.",
    ]
    assert result.stderr == "Nothing found among 1 role; 1 place unchecked.\n"


CLEAN = [PEOPLE, REPORT]
DOUBT = [*CLEAN, write("mine", edge("people", "ssn", "x"))]
SUM = write("report", edge("people", "ssn", "x", "AGGREGATION"))


@pytest.mark.parametrize(
    ("rows", "options", "code"),
    [
        (CLEAN, ["--strict"], 0),
        (DOUBT, [], 3),
        (DOUBT, ["--no-strict"], 0),
        (DOUBT, ["--strict"], 3),
        ([define("table", ["a"])], ["--strict"], 3),
        ([*DOUBT, SUM], ["--strict"], 1),
        ([*CLEAN, SUM], ["--fail-on", "aggregate"], 1),
        ([*CLEAN, SUM], ["--fail-on", "transformation"], 0),
        ([*DOUBT, SUM], ["--fail-on", "copy", "--strict"], 3),
        ([*CLEAN, write("report", edge("people", "ssn", "x"))], ["--fail-on", "copy"], 1),
    ],
)
def test_the_exit_code(rows, options, code):
    result = ask("exposure", *options, rows=rows)
    assert result.exit_code == code
    assert ("No exposures" in result.stderr) == (rows is CLEAN)
