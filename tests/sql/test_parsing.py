"""Our shortcuts through sqlglot give what sqlglot gives without them."""

import gc
import itertools
from pathlib import Path

import pytest
from sqlglot import exp

from acl_lineage_pipeline._sql.dialects import KNOWN
from acl_lineage_pipeline._sql.lineage import parsing

CONSTRUCTS = Path(__file__).with_name("constructs.sql").read_text().splitlines()[1:]
NAMES = (
    *("a", "t.a", '"t"."A b"', "`t.a`", "[a]", "s.t.a", "t.*", "t.", "t.1", "t.date", "date.a"),
    *("/* x */ t /* y */ . a /* z */", "a -- x\n", "a(+)", "t.a:b", "if", "if.a", "prior"),
    *("connect_by_root", "lambda", "lambda.a", "current_role", "sysdate", "interval.a", "@a"),
)
ITEMS = (
    *("{0}", "{0}, 1", "{0} as b", "({0})", "f({0}, {0})", "f({0} as b)", "f(x -> {0})"),
    *("cast({0} as int)", "count(distinct {0})", "extract({0} from d)", "dateadd({0}, 1, {0})"),
    *("case {0} when {0} then {0} else {0} end", "1 in ({0}, {0})"),
)
PLACES = (*[f"select {item} from t" for item in ITEMS], "select {0}", "update t set a = {0}, b = 1")


def trees(statements, dialect):
    """The tree of each statement, with its comments, or `None` if it is invalid."""
    scripts = (parsing.parse(sql, dialect) for sql in statements)
    return [script and repr(script.statements) for script in scripts]


@pytest.mark.parametrize("dialect", ["", *sorted(KNOWN)])
def test_the_shortcut_for_a_lone_column_changes_no_tree(dialect, monkeypatch):
    statements = [place.format(name) for place, name in itertools.product(PLACES, NAMES)]
    statements += CONSTRUCTS if dialect == "duckdb" else ()
    quick = trees(statements, dialect)
    monkeypatch.setattr(parsing, "_is_at_lone_column", lambda *_: False)
    assert quick == trees(statements, dialect)
    assert sum(map(bool, quick)) > len(statements) / 3


def test_the_tables_are_those_that_sqlglot_finds_in_its_order():
    scripts = [script for sql in CONSTRUCTS if (script := parsing.parse(sql, "duckdb"))]
    assert len(scripts) > len(CONSTRUCTS) / 2
    for script in scripts:
        tables = [t for each in script.statements for t in each.find_all(exp.Table, bfs=False)]
        assert script.tables == tuple(dict.fromkeys(filter(None, map(parsing.name_of, tables))))


def test_a_released_tree_is_freed_without_the_garbage_collector():
    script = parsing.parse("select upper(t.released) as b from t", "duckdb")
    script.release()
    del script
    names = [each.name for each in gc.get_objects() if type(each) is exp.Identifier]
    assert "released" not in names
