import json

import pytest

from .facts import answer, ask, catalog_of, define, edge, event, on, struct, write

STORED = [edge("pg", "ssn", "ssn")]
PEOPLE = define("people", ["ssn"], STORED, masked=["ssn"])
REPORT = define("report", ["x", "y"], visible=["x", "y"])
LEAK = [PEOPLE, REPORT, write("report", edge("people", "ssn", "x"), edge("people", "ssn", "y"))]


@pytest.fixture
def policy(tmp_path):
    def option(text):
        path = tmp_path / "policy.yaml"
        path.write_text(text if isinstance(text, str) else json.dumps(text))
        return "--policy", path

    return option


def exposed(found):
    return {
        f"{e['role']} {e['exposed']['name']}.{e['exposed']['field']}" for e in found["exposures"]
    }


@pytest.mark.parametrize("field", ["people.ssn", "PEOPLE.S?N", "*.ssn", "people", "pg.ssn"])
def test_a_protected_field_is_withheld_from_every_other_role_by_any_path(policy, field):
    rows = [
        define("people", ["ssn"], STORED, visible=["ssn"], role="hr"),
        define("view", ["x"], [edge("pg", "ssn", "x", "TRANSFORMATION")], visible=["x"]),
    ]
    assert exposed(answer("exposure", rows=rows)) == set()
    for roles, expected in [(["hr"], set()), ([], {"hr people.ssn"})]:
        option = policy({"protect": [{"field": field, "roles": roles}]})
        found = answer("exposure", *option, rows=rows)
        assert exposed(found) == {"analyst view.x", *expected}
        assert {e["protection"] for e in found["exposures"]} == {"protected"}


def test_brackets_in_a_pattern_are_those_of_a_list(policy):
    orders = define("orders", [struct("items", "sku", "price", type="STRUCT[]")], visible=["items"])
    option = policy("protect: [{field: 'orders.items[].price', roles: []}]")
    assert exposed(answer("exposure", *option, rows=[orders])) == {"analyst orders.items[].price"}


def test_an_accepted_finding_is_listed_apart_and_does_not_fail(policy):
    one = policy("accept: [{role: analyst, field: report.x, reason: agreed, until: 2200-03-01}]")
    result = ask("exposure", *one, rows=LEAK)
    assert result.exit_code == 1
    assert "sees report.x" not in result.stdout
    line = "accepted until 2200-03-01: report.x [acl://test] (copy), for analyst: agreed\n"
    assert line in result.stdout
    both = policy("accept: [{field: 'report.*', reason: agreed}]")
    assert ask("exposure", "--strict", *both, rows=LEAK).exit_code == 0


@pytest.mark.parametrize(
    ("entry", "notice"),
    [
        ("{field: 'report.*', reason: r, until: 2020-01-01}", "report.* has expired"),
        ("{field: 'report.*', reason: r, role: intern}", "report.* is unused"),
        ("{field: 'report.*', reason: r, namespace: 'acl://other'}", "report.* is unused"),
        ("{field: report.z, reason: r}", "report.z is unused"),
    ],
)
def test_an_entry_that_accepts_nothing_is_reported(policy, entry, notice):
    option = policy(f"accept:\n  - {entry}")
    result = ask("exposure", *option, rows=LEAK)
    assert result.exit_code == 1
    assert f"{option[1]}:2: the entry for {notice}.\n2 exposures" in result.stderr


def test_an_entry_accepts_through_its_last_day(policy):
    option = policy("accept: [{field: report, reason: r, until: 2026-03-10}]")
    rows = [on(day, row) for day, row in enumerate(LEAK, 1)]
    times = ("2026-03-10T23:59:59Z", "2026-03-11")
    assert [ask("exposure", *option, "--as-of", t, rows=rows).exit_code for t in times] == [0, 1]


def test_accepting_an_unchecked_write_accepts_what_is_made_from_it(policy):
    inexact = write("stage", edge("people", "id", "x"), approximate=True)
    rows = [
        PEOPLE,
        REPORT,
        define("stage", ["x"]),
        inexact,
        write("report", edge("stage", "x", "x")),
    ]
    assert ask("exposure", "--strict", rows=rows).exit_code == 3
    option = policy("accept: [{role: analyst, field: stage, reason: ids only}]")
    found = answer("exposure", *option, rows=rows)
    assert (found["unchecked"], found["notices"]) == ([], [])
    assert [(a["place"]["name"], a["kind"]) for a in found["accepted"]] == [("stage", "unchecked")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("acept: []", "policy.yaml:1: policy: unknown key `acept`; did you mean `accept`?"),
        ("accept:\n  - {field: a.b}", "policy.yaml:2: accept: `reason` is required"),
        ("accept: [{field: a, reason: r, until: soon}]", "expected a date"),
        ("accept: [{field: a, reason: r, role: }]", "name a role"),
        ("accept: [{field: *.ssn, reason: r}]", "quote a value that starts with *"),
        ("protect: [{field: a.b}]", "`roles` is required"),
        ("protect: [{field: [a, b], roles: []}]", "expected one value"),
        ("- a", "expected a mapping"),
        *((text, "the policy is empty") for text in ("", "\n# later\n", "---\n", "{}", "accept:")),
        ("protect: []", "the policy is empty"),
        ("accept: [{field: a, reason: r}]\nprotect:", "policy.yaml:2: protect: it has no entry"),
    ],
)
def test_a_mistake_in_the_file_exits_2_with_its_line(policy, text, message):
    result = ask("exposure", *policy(text), rows=LEAK)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


CONFINED = "protect: [{field: %s, only_in: ['raw.*', 'staging.*']}]"
PII = {"tags": {"tags": [{"key": "pii", "value": "true", "field": "ssn"}]}}


def job(source, target, *, on_the_source=None, on_the_target=None, minute=0, **columns):
    """Make Spark's event for a job in a warehouse that has no node."""
    edges = {name: (("pg://w", source), field) for name, field in columns.items()}
    row = event([("pg://w", source)], [("pg://w", target)], edges, by="SPARK")
    row["inputs"][0]["facets"] = on_the_source or {}
    row["outputs"][0]["facets"] |= on_the_target or {}
    return row | {"eventTime": f"2026-03-20T12:{minute:02}:00Z"}


def test_only_in_needs_no_node_and_no_role(policy):
    option, staged = policy(CONFINED % "raw.c.ssn"), job("raw.c", "staging.c", ssn="ssn", id="id")
    innocent = ask("exposure", *option, rows=[staged, job("staging.c", "mart.m", v="id")])
    assert (innocent.exit_code, innocent.stderr) == (0, "No exposures.\n")
    found = answer("exposure", *option, rows=[staged, job("staging.c", "mart.m", v="ssn")])
    assert exposed(found) == {"(anyone) mart.m.v"}


@pytest.mark.parametrize("field", ["raw.c.ssn", "raw.*.ssn", "raw.c.address.zip", "raw.c"])
def test_a_protected_field_counts_though_no_event_has_named_it(policy, field):
    found = answer("exposure", *policy(CONFINED % f"'{field}'"), rows=[job("raw.c", "mart.m")])
    assert [(u["place"]["name"], u["reason"]) for u in found["unchecked"]] == [
        ("mart.m", "no_column_lineage")
    ]


def test_a_protected_member_goes_with_its_struct(policy):
    rows = [job("raw.c", "mart.m", v="address")]
    found = answer("exposure", *policy(CONFINED % "raw.c.address.zip"), rows=rows)
    assert [e["exposed"]["name"] for e in found["exposures"]] == ["mart.m"]


def test_a_tag_that_a_reader_gave_outlives_that_readers_table(policy):
    emptied = {"lifecycleStateChange": {"lifecycleStateChange": "TRUNCATE"}}
    rows = [
        job("raw.c", "raw.d", on_the_source=PII, v="ssn"),
        job("raw.d", "mart.m", minute=1, v="v"),
        job("raw.other", "raw.d", on_the_target=emptied, minute=2, v="id"),
    ]
    found = answer("exposure", *policy("protect: [{tag: pii, only_in: ['raw.*']}]"), rows=rows)
    assert exposed(found) == {"(anyone) mart.m.v"}


def test_a_filter_by_the_withheld_field_keeps_its_findings_and_doubts():
    pay = define("pay", ["net"], masked=["net"])
    doubts = [
        write(f"from_{name}", edge(name, "id", "x"), approximate=True) for name in ("people", "pay")
    ]
    report = catalog_of(*LEAK, pay, *doubts).exposure_report()
    kept = report.select(matches=lambda place: place.field == "ssn")
    assert [field.exposed.field for field in kept.fields] == ["x", "y"]
    assert {doubt.place.name for doubt in kept.unchecked} == {"from_people"}
    assert report.select(role="intern") == ([], [], [])
    assert report.select(kind="aggregate").fields == []
