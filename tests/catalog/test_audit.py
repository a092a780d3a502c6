"""What `access`, `lineage --downstream` and `--format csv` give an auditor."""

import csv
import json
import re

import pytest

from .facts import NAMESPACE, answer, ask, catalog_of, define, drop, edge, on, sample, struct, write


def table(result):
    return [re.split(r"  +", line) for line in result.stdout.splitlines()]


def sights(*arguments, rows=None):
    grants = answer("access", *arguments, rows=rows)["grants"]
    return {(grant["role"], grant["name"]): grant["fields"] for grant in grants}


def test_all_is_every_grant():
    assert list(sights("--all")) == [
        ("analyst", "mart.main.profiles"),
        ("analyst", "shop.main.customers"),
        ("etl", "shop.main.customers"),
    ]


@pytest.mark.parametrize("name", ["shop.main.customers.ssn", "*.SSN", "shop.*.s?n"])
def test_a_field_or_a_pattern_stands_for_a_dataset(name):
    assert sights(name) == {
        ("analyst", "shop.main.customers"): {"ssn": "masked"},
        ("etl", "shop.main.customers"): {"ssn": "visible"},
    }


def test_a_struct_comes_with_its_members():
    (fields,) = sights("shop.main.customers.address", "--role", "analyst").values()
    assert fields == {"address": "partly", "address.city": "visible", "address.zip": "hidden"}


def test_several_roles_stand_side_by_side_with_their_union():
    people = define("people", ["a", struct("s", "x", "y")], visible=["s.x"], masked=["a"])
    people["datasets"][0]["tags"] += define("", [], visible=["s.y"], role="hr")["datasets"][0][
        "tags"
    ]
    found = table(ask("access", "--role", "hr", "--role", "analyst", rows=[people]))
    assert found[1] == ["field", "hr", "analyst", "(union)"]
    assert found[4:6] == [["a", "hidden", "masked", "masked"], ["s", "partly", "partly", "visible"]]


def test_a_role_that_cannot_select_sees_nothing():
    rows = [define("people", ["a"], visible=["a"], rights="insert")]
    assert sights("people", rows=rows) == {("analyst", "people"): {"a": "hidden"}}


def test_what_is_unknown_says_so():
    rows = [write("mine", edge("pg", "a", "a")), write("unbound", edge("pg", "a", "a"))]
    rows.append(define("unbound", [], rights="select"))
    assert ask("access", "mine", rows=rows).stdout == "mine [acl://test]  grants: unknown\n"
    assert sights("unbound", rows=rows) == {("analyst", "unbound"): {"a": "unknown"}}
    assert table(ask("access", "--role", "analyst", rows=rows))[-1][::2] == ["mine", "unknown"]
    assert ask("access", "pg", rows=rows).stderr == "No such grant.\n"


def test_downstream_goes_on_through_filters_and_opaque_sources_and_names_the_readers():
    rows = [
        define("people", ["ssn", "pay"]),
        write("filtered", edge("people", "ssn", "", "FILTER", type="INDIRECT")),
        write("after", edge("filtered", "a", "a")),
        write("scored", edge("people", "", "score", "TRANSFORMATION")),
        write("dumped", edge("people", "pay", "x")) | {"edges": []},
        write("other", edge("people", "pay", "pay")),
        write("unused", edge("after", "a", "a"), job="dashboard") | {"edges": [], "outputs": []},
    ]
    found = answer("lineage", "people.ssn", "--downstream", rows=rows)
    reached = {(step["target"]["name"], step["target"]["field"]) for step in found["steps"]}
    assert reached == {("filtered", ""), ("after", "a"), ("scored", "score"), ("dumped", "")}
    assert [(r["place"]["name"], r["job"]) for r in found["readers"]] == [("after", "dashboard")]
    assert "read by job dashboard" in ask("lineage", "people.ssn", "--downstream", rows=rows).stdout


@pytest.mark.parametrize("leaking", range(3))
@pytest.mark.parametrize("is_dropped", [False, True])
def test_a_findings_path_names_the_life_that_held_the_data(leaking, is_dropped):
    rows = [define("people", ["ssn"], masked=["ssn"]), define("report", ["x"], visible=["x"])]
    for night in range(3):
        source = edge("people", "ssn", "x") if night == leaking else edge(f"pg{night}", "x", "x")
        rows.append(write("stage", source) if is_dropped else define("stage", ["x"], [source]))
        rows += [write("report", edge("stage", "x", "x")), *[drop("stage")] * is_dropped]
    rows.append(define("stage", ["x"], [edge("pg_today", "x", "x")]))
    rows = [on(day, row) for day, row in enumerate(rows, 1)]
    catalog = catalog_of(*rows)
    (found,) = catalog.exposures()
    stop = found.path[-1].source
    assert (found.path[0].target, stop.dropped) == (stop, is_dropped)
    behind = catalog.lineage(stop.name, field=stop.field, life=stop.life).hops
    assert [str(hop.far) for hop in behind] == ["people.ssn"]
    (printed,) = json.loads(ask("exposure", "--json", rows=rows).stdout)["exposures"]
    assert printed["path"][-1]["source"]["life"] == stop.life


def test_an_old_life_is_told_from_the_table_that_has_its_name_now():
    catalog = catalog_of(
        write("stage", edge("pg_old", "a", "a")),
        write("kept", edge("stage", "a", "a", "TRANSFORMATION")),
        drop("stage"),
        write("stage", edge("pg_new", "b", "b")),
    )
    (old,) = catalog.neighbours(NAMESPACE, "kept", downstream=False)
    assert (old.place.dropped, old.edges, old.jobs) == (True, 1, [("load", "")])
    life = old.place.life
    assert catalog.describe(NAMESPACE, "stage", life=life)["fields"] == [{"path": "a", "type": ""}]
    assert [str(hop.far) for hop in catalog.lineage("stage", life=life).hops] == ["pg_old"]
    assert [str(hop.far) for hop in catalog.lineage("stage").hops] == ["pg_new"]
    assert catalog.lineage("stage", downstream=True).hops == []
    assert catalog.lineage("kept", depth=1).beyond_depth == [old.place]


def test_search_puts_the_exact_match_first_in_any_case():
    catalog = catalog_of(
        define("a.clients_old", ["ssn_verified"], visible=["ssn_verified"]),
        define("b.clients", ["ssn_verified", "ssn"]),
        define("c.Клиенты", ["Straße"]),
    )

    def found(text, **more):
        return [(row["name"], row["field"]) for row in catalog.datasets(text, **more).items]

    assert found("clients") == [("b.clients", ""), ("a.clients_old", "")]
    assert found("ssn") == [("b.clients", "ssn"), ("a.clients_old", "ssn_verified")]
    assert found("clients.ssn") == [("b.clients", "ssn")]
    assert found("клиенты") + found("STRASSE") == [("c.Клиенты", ""), ("c.Клиенты", "Straße")]
    assert found("", role="analyst") == [("a.clients_old", "")]
    assert (found("", offset=2), catalog.datasets(limit=1).total) == ([("c.Клиенты", "")], 3)


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", '"=1', "a;=1", "\t=1"])
@pytest.mark.parametrize(
    "call", [["access", "--all"], ["exposure"], ["lineage", "t.x"], ["changes", "--since", "1d"]]
)
def test_a_name_stays_text_in_a_spreadsheet(call, name):
    rows = [
        define(name, [name], masked=[name], role=name),
        define("t", ["x"], visible=["x"], role=name),
        write("t", edge(name, name, "x"), job=name),
    ]
    header, *lines = csv.reader(ask(*call, "--format", "csv", rows=rows).stdout.splitlines())
    assert {len(line) for line in lines} == {len(header)}
    cells = [part for line in lines for cell in line for part in cell.split(";")]
    assert [cell for cell in cells if name[-2:] in cell]
    assert not [cell for cell in cells if cell.lstrip(' \t"').startswith(tuple("=+-@"))]


def test_the_csv_of_exposure_has_every_status(tmp_path):
    (policy := tmp_path / "policy.yaml").write_text("accept: [{field: '*.spend', reason: a sum}]")
    rows = [*sample(), write("mine", edge("shop.main.customers", "ssn", "x"))]
    rows[-1]["datasets"][1]["namespace"] = "acl://prod"
    result = ask("exposure", "--format", "csv", "--policy", policy, rows=rows)
    found = [
        (r["status"], r["role"], r["field"]) for r in csv.DictReader(result.stdout.splitlines())
    ]
    assert found == [
        ("finding", "analyst", "tax_id"),
        ("unchecked", "analyst", "x"),
        ("accepted", "analyst", "spend"),
    ]


def test_findings_are_grouped_by_field_and_a_limit_leaves_out_only_paths():
    people = define("people", ["ssn"], masked=["ssn"])
    report = define("report", ["x", "y"], visible=["x", "y"])
    for definition in (people, report):
        tags = definition["datasets"][0]["tags"]
        tags += [tag | {"key": "acl.role.clerk"} for tag in tags]
    rows = [people, report, write("report", *(edge("people", "ssn", to) for to in "xy"))]
    result = ask("exposure", "--limit", 1, rows=rows)
    assert [line.partition(", since")[0] for line in result.stdout.splitlines()] == [
        "analyst, clerk see report.x in the clear (copy)",
        "    people.ssn [acl://test]  masked for analyst, clerk",
        "    → report.x [acl://test]  copy by job load",
        "    remedy: Mask or hide report.x, or keep people.ssn out of job load and rebuild the"
        " tables on the path.",
        '    accept: {field: "report.x", roles: ["analyst", "clerk"], reason: "why this is safe"}',
        "",
        "analyst, clerk see report.y in the clear (copy)",
    ]
    assert "Only the first 1 fields" in result.stderr
    assert result.stderr.endswith("4 exposures among 2 roles.\n")
