import asyncio
import json
import re

import pytest
from click.testing import CliRunner

from acl_lineage_pipeline._cli import main
from acl_lineage_pipeline.catalog import CatalogWriter
from tests.support import SAMPLE

from .facts import ask, define, deliveries, drop, edge, sample, write

HOSTILE = '"]; click n0 "javascript:x" <img src=x> `a` %%{init}%% fa:fa-x $$x$$ \x1b[2J\x9b\n'


def steps(*arguments, rows=None):
    answer = json.loads(ask("lineage", *arguments, "--json", rows=rows).stdout)
    return [
        tuple(f"{step[end]['name']}.{step[end]['field']}" for end in ("source", "target"))
        for step in answer["steps"]
    ]


def test_exposure_prints_the_path_and_exits_1():
    result = ask("exposure")
    assert result.exit_code == 1
    assert result.stdout.splitlines()[:3] == [
        "analyst sees mart.main.profiles.tax_id in the clear (copy), since 2026-11-03T09:16:03Z",
        "    shop.main.customers.ssn [acl://prod]  masked for analyst",
        "    → mart.main.profiles.tax_id [acl://prod]  copy by job dbt.profiles",
    ]
    assert result.stderr == "2 exposures among 2 roles.\n"


def test_exposure_prints_a_shared_source_a_member_and_a_doubt():
    people = define("people", ["card"], [edge("pg", "card", "card")], rights="select")
    total = edge("pg", "card.limit", "x", "AGGREGATION")
    report = define("report", ["x"], [total], visible=["x"], approximate=True)
    headline, *path = ask("exposure", rows=[people, report]).stdout.splitlines()[:5]
    assert headline.startswith("analyst sees report.x in the clear (aggregate, approximate)")
    assert path == [
        "    people.card [acl://test]  hidden from analyst",
        "    ← pg.card [postgres://pg]  copy by definition",
        "      pg.card.limit [postgres://pg]",
        "    → report.x [acl://test]  aggregate by definition, approximate",
    ]


@pytest.mark.parametrize(("lines", "message"), [(9, "No exposures"), (7, "no role tags")])
def test_exposure_exits_0_without_a_finding(lines, message):
    result = ask("exposure", "--json", "--no-strict", rows=sample()[:lines])
    assert (result.exit_code, json.loads(result.stdout)["exposures"]) == (0, [])
    assert message in result.stderr


def test_an_invalid_fact_is_named_costs_no_other_and_exits_1():
    result = ask("access", "--role", "etl", rows=['{"event_type": "DATASET"}', *sample()])
    assert result.exit_code == 1
    assert result.stderr.startswith("stdin:1")
    assert "shop.main.customers" in result.stdout


@pytest.mark.parametrize(
    "call", [["exposure"], ["access", "--role", "etl"], ["lineage", "mart.main.profiles"]]
)
def test_a_catalog_file_answers_as_its_facts_do(tmp_path, call):
    async def fill(writer):
        await writer.open()
        await writer.add(deliveries(*sample()))
        await writer.close()

    path = tmp_path / "catalog.db"
    asyncio.run(fill(CatalogWriter(path, max_history=10, timeout=5)))
    result = CliRunner().invoke(main, [*call, "--json", "--catalog", str(path)])
    assert json.loads(result.stdout) == json.loads(ask(*call, "--json").stdout)


def test_one_facts_option_takes_several_files_before_or_after_the_name(tmp_path):
    files = [tmp_path / name for name in ("b", "a")]
    for file, lines in zip(files, (sample()[:20], sample()[20:]), strict=True):
        file.write_text("\n".join(lines))
    facts = ["--facts", *map(str, files)]
    assert CliRunner().invoke(main, ["exposure", *facts]).stdout == ask("exposure").stdout
    expected = ask("lineage", "mart.main.profiles").stdout
    for call in ([*facts, "mart.main.profiles"], ["mart.main.profiles", *facts]):
        assert CliRunner().invoke(main, ["lineage", *call]).stdout == expected


def test_the_tree_of_a_field():
    assert ask("lineage", "mart.main.profiles.tax_id").stdout.splitlines() == [
        "mart.main.profiles.tax_id [acl://prod]",
        "├── shop.main.customers.ssn [acl://prod]  copy by job dbt.profiles",
        "│   └── sales.public.customers.ssn [postgres://pg.prod:5432]  copy by definition",
        "└── main.profiles.tax_id [acl://prod/source/lake]  copy by definition",
    ]


def test_the_tree_of_a_dataset_names_the_fields_and_opens_a_cycle_once():
    rows = [write("a", edge("b", "y", "x")), write("b", edge("a", "x", "y"), edge("a", "z", "z"))]
    assert ask("lineage", "a", rows=rows).stdout.splitlines() == [
        "a [acl://test]",
        "└── b [acl://test]  y → x by job load",
        "    └── a [acl://test]  x → y, z by job load; listed elsewhere",
    ]


def test_downstream_follows_a_member_and_stops_at_the_depth():
    call = ("sales.public.orders.items[].price", "--downstream")
    price, spend = "shop.main.orders.items[].price", "mart.main.profiles.spend"
    assert steps(*call) == [(call[0], price), (price, spend), (spend, spend)]
    assert steps(*call, "--depth", "1") == [(call[0], price)]


def test_downstream_leaves_out_a_dropped_dead_end():
    rows = [write(name, edge("pg", "a", "a")) for name in ("gone", "here")]
    assert steps("pg.a", "--downstream", rows=[*rows, drop("gone")]) == [("pg.a", "here.a")]


def test_a_cut_answer_says_so():
    result = ask("lineage", "mart.main.profiles", "--limit", "3", "--format", "json")
    answer = json.loads(result.stdout)
    assert (len(answer["steps"]), answer["complete"]) == (3, False)
    assert "--limit" in result.stderr


@pytest.mark.parametrize("name", ['mart."q4.final".Scores.rate', 'MART."Q4.FINAL".scores.RATE'])
def test_a_quoted_name_is_found_in_any_case(name):
    assert steps(name) == [("/data/in/rates.parquet.rate", 'mart."q4.final".Scores.rate')]


def test_a_name_in_two_namespaces_needs_one():
    rows = [*sample(), *(line.replace("acl://prod", "acl://test") for line in sample())]
    result = ask("lineage", "shop.main.orders", rows=rows)
    assert result.exit_code == 2
    assert "acl://prod, acl://test; choose one with --namespace" in result.stderr
    chosen = ask("lineage", "shop.main.orders", "--namespace", "acl://test", rows=rows)
    assert chosen.stdout.startswith("shop.main.orders [acl://test]\n")


def test_mermaid_points_the_way_that_data_flows():
    rows = [write("b", edge("a", "x", "y"), edge("c", "z", "y", "CONDITIONAL", type="INDIRECT"))]
    assert ask("lineage", "b.y", "--format", "mermaid", rows=rows).stdout.splitlines() == [
        "flowchart LR",
        '    n0["b.y<br>acl#58;//test"]',
        '    n1["a.x<br>acl#58;//test"]',
        '    n2["c.z<br>acl#58;//test"]',
        '    n1 -->|"copy by job load"| n0',
        '    n2 -.->|"conditional by job load"| n0',
    ]


def test_names_stay_text_in_mermaid():
    rows = [write("t", edge(HOSTILE, HOSTILE, "x"), job=HOSTILE)]
    lines = ask("lineage", "t.x", "--format", "mermaid", rows=rows).stdout.splitlines()
    text = r"(?:[\w .,/-]|#\d+;)+"
    assert len(lines) == 4
    assert not re.search("#36;#36;|#92;n|fa#58;fa-", lines[2])
    assert re.fullmatch(rf'    n1\["{text}<br>{text}"\]', lines[2])
    assert re.fullmatch(rf'    n1 -->\|"{text}"\| n0', lines[3])


@pytest.mark.parametrize(
    "call",
    [
        ["lineage", "t"],
        ["lineage", "t", "--json"],
        ["lineage", "click"],
        ["access", HOSTILE],
        ["access", "--role", HOSTILE],
        ["exposure"],
    ],
)
def test_names_cannot_drive_a_terminal(call):
    rows = [
        define(HOSTILE, [HOSTILE], masked=[HOSTILE], role=HOSTILE),
        define("t", ["x"], visible=["x"], role=HOSTILE),
        write("t", edge(HOSTILE, HOSTILE, "x"), job=HOSTILE),
    ]
    output = ask(*call, rows=rows).output
    assert re.search(r"\\(x1b|u001b)\[2J\\(x9b|u009b)\\n", output)
    assert output.replace("\n", "").isprintable()


def test_access_to_a_dataset_is_fields_by_roles():
    rows = [
        re.split(r"  +", line) for line in ask("access", "shop.main.customers").stdout.splitlines()
    ]
    assert rows[1] == ["field", "analyst", "etl"]
    assert rows[3:] == [
        ["(rights)", "select, row filter", "insert, select"],
        ["id", "visible", "visible"],
        ["name", "visible", "visible"],
        ["ssn", "masked", "visible"],
        ["card", "hidden", "visible"],
        ["address", "partly", "visible"],
        ["address.city", "visible", "visible"],
        ["address.zip", "hidden", "visible"],
        ["notes", "hidden", "hidden"],
    ]


def test_access_of_a_role_lists_each_dataset_that_it_is_granted():
    grants = json.loads(ask("access", "--role", "analyst", "--json").stdout)["grants"]
    assert [(grant["name"], grant["row_filter"]) for grant in grants] == [
        ("mart.main.profiles", False),
        ("shop.main.customers", True),
    ]
    table = ask("access", "--role", "analyst").stdout
    assert re.search(r"shop.main.customers +acl://prod +select, row filter +ssn +masked", table)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (["lineage", "profiles"], "no dataset profiles; near it: mart.main.profiles"),
        (["lineage", "mart.main.profiles.nope"], "no field nope; its fields are id, tax_id"),
        (["lineage", "shop.main.customers.address.nope"], "no field address.nope"),
        (["lineage", "main.archive", "--json", "--format", "mermaid"], "one of --json"),
        (["access", "--role", "nobody"], "the roles are analyst, etl"),
        (["access", "caf\udce9"], "no dataset caf\ufffd"),
        (["access"], "give a DATASET"),
        (["exposure", "--catalog", str(SAMPLE)], "one of --catalog"),
    ],
)
def test_a_wrong_call_exits_2(call, message):
    result = ask(*call)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.parametrize("path", [SAMPLE, SAMPLE.with_name("missing.db")])
def test_a_file_that_is_no_catalog_exits_2(path):
    result = CliRunner().invoke(main, ["exposure", "--catalog", str(path)])
    assert result.exit_code == 2
    assert path.name in result.stderr


def test_lineage_takes_a_pattern_as_access_does():
    assert steps("*.ssn", "--downstream") == [
        ("sales.public.customers.ssn", "shop.main.customers.ssn"),
        ("shop.main.customers.ssn", "mart.main.profiles.tax_id"),
    ]
    assert set(steps("MART.*")) > set(steps("mart.main.profiles"))
    trees = ask("lineage", "mart.main.*").stdout.splitlines()
    assert [line.split()[0] for line in trees if line[0].isalpha()] == [
        *("mart.main.model", "mart.main.profiles")
    ]
    assert "Stopped after the 2 nearest" in ask("lineage", "*", "--limit", 2).stderr
    nothing = ask("lineage", "*.nothing")
    assert (nothing.exit_code, "no dataset or field matches" in nothing.stderr) == (2, True)
