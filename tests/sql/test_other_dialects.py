"""Other producers' statements leave normalised, or not at all."""

import pytest

from acl_lineage_pipeline.facts import Origin
from acl_lineage_pipeline.processors.sql import SqlProcessor
from tests.processors.support import started
from tests.sql.runs import run_of

DBT_COMMENT = '/* {"app": "dbt", "node_id": "model.a.b"} */\n'


def leaving(sql, dialect, **more):
    run = run_of(sql, (), dialect, datasets=(), outputs=(), **more)  # so no namespace tells it
    return started(SqlProcessor).process(run).sql


@pytest.mark.parametrize(
    ("dialect", "sql", "expected"),
    [
        ("snowflake", r"""select $$a$$, 'a\'b', x:a."b", 47 // c""", 'select ?, ?, x:a."b", ?'),
        ("snowflake", "select * from @stage/a/b.csv", "select * from ?"),
        (
            "snowflake",
            DBT_COMMENT + "create view v as (select 0x47)",
            "create view v as (select ?)",
        ),
        ("bigquery", r'''select "a", b'a', """a " b""", r'a\'b' # c''', "select ?, ?, ?, ?"),
        (
            "bigquery",
            "select a from `p-1.d.t` where b = -4.7",
            "select a from `p-1.d.t` where b = -?",
        ),
        ("postgresql", r"select E'a\'b', $t$a$t$, U&'a', a #>> '{b}'", "select ?, ?, ?, a #>> ?"),
        ("spark", """select "a", 47L, 4.7BD, X'47' /*+ hint('a') */""", "select ?, ?, ?, ?"),
        ("spark", "select * from parquet.`/data/a`", "select * from ?"),
        (
            "hive",
            "insert into t partition (d='a') select 1",
            "insert into t partition (d=?) select ?",
        ),
        ("tsql", """select N'a', [a b], "c" """, "select ?, [a b], ?"),
        ("oracle", "select q'[a' b 'c]' from dual", "select ? from dual"),
        ("", """select 'a', "b", 47 -- c""", "select ?, ?, ?"),
        ("", *["CREATE TABLE IF NOT EXISTS t2 AS SELECT * FROM t1;"] * 2),
    ],
)
def test_a_statement_keeps_its_shape_and_no_constant(dialect, sql, expected):
    assert leaving(sql, dialect) == expected


def test_the_producers_name_settles_a_dialect_that_it_does_not_state():
    sql = r"select a[0], 'b\'c' from t"
    assert leaving(sql, "") == ""
    assert leaving(sql, "", origin=Origin(integration="HIVE")) == "select a[?], ? from t"


@pytest.mark.parametrize("dialect", ["snowflake", "bigquery", "spark", "hive", "mysql", ""])
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT `k FROM p WHERE ssn = 'x' AND `k",
        "select 'open",
        "select 1 /* a /* b */ c */",
        "select 1; set password = unquoted",
        "create user u identified by unquoted",
        "def model(dbt, session):\n    return dbt.ref('a')",
    ],
)
def test_a_statement_with_no_single_reading_is_removed(dialect, sql):
    assert leaving(sql, dialect) == ""
