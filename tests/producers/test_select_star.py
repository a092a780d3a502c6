import duckdb
import pytest

from acl_lineage_pipeline._sql import select_star
from acl_lineage_pipeline._sql.lexer import normalize
from acl_lineage_pipeline._sql.select_star import derive
from acl_lineage_pipeline.facts import Field
from acl_lineage_pipeline.records import decode
from tests.producers.events import copied, dataset, event, facet

KNOWN = {
    "db.main.people": (Field("id", "INTEGER"), Field("SSN", "VARCHAR")),
    "db.main.orders": (Field("id", "INTEGER"), Field("amount", "INTEGER")),
    "db.main.unknown": (),
}


def run(sql, dialect="duckdb", **facets):
    return decode(
        event(
            job_facets={"sql": facet(query=sql, dialect=dialect)},
            inputs=[dataset(name) for name in KNOWN],
            outputs=[dataset("db.main.out", **facets)],
        )
    )


def derived(fact):
    return derive(fact, lambda source: KNOWN[source.name])


def edges(fact):
    return " ".join(
        f"{edge.target_field}<{fact.datasets[edge.source].name[8]}.{edge.source_field}"
        + {"IDENTITY": "", "TRANSFORMATION": "~", "AGGREGATION": "+", "": "?"}[edge.subtype]
        for edge in fact.edges
    )


QUERIES = [
    ('select * from "db"."main"."people"', "id<p.id SSN<p.SSN"),
    ("select * exclude (ssn) from people", "id<p.id"),
    ("select * replace (md5(ssn) as ssn) from main.people", "id<p.id SSN<p.SSN~"),
    ("select * rename (ssn as Tax) from people", "id<p.id Tax<p.SSN"),
    ("select *, id::decimal(9, 2) as d from orders", "id<o.id amount<o.amount d<o.id~"),
    ("select p.*, 1 as one from people p, orders", "id<p.id SSN<p.SSN"),
    (
        "select * from people join orders using (id)",
        "id<p.id~ id<o.id~ SSN<p.SSN amount<o.amount",
    ),
    (
        "with people as (select id, sum(amount) as total from orders group by id) "
        "select * from people where total > 10 and date '2020-01-01' < today() - interval 3 day",
        "id<o.id total<o.amount+",
    ),
    (
        "select * from people union all select id, amount::text from orders",
        "id<p.id id<o.id SSN<p.SSN SSN<o.amount~",
    ),
    (
        "select *, (select max(amount) from orders) as top from people limit 5",
        "id<p.id SSN<p.SSN top<o.amount+",
    ),
    (
        "with s as (select * from unknown), r as (select a as b from s) select * from r",
        "b<u.a",
    ),
]


@pytest.mark.parametrize(("sql", "expected"), QUERIES)
def test_the_edges_and_the_columns_that_duckdb_gives(sql, expected):
    fact = derived(run(sql))
    assert (edges(fact), fact.approximate) == (expected, True)
    assert edges(derived(run(normalize(sql)))) == expected
    with duckdb.connect() as db:
        db.sql("attach ':memory:' as db; use db; create table people (id int, SSN text)")
        db.sql("create table orders (id int, amount int); create table unknown (a int)")
        columns = db.sql(sql).columns
    assert [field.name.lower() for field in fact.target.schema] == [c.lower() for c in columns]


@pytest.mark.parametrize(
    ("sql", "dialect", "expected"),
    [
        ("select * from renamed.main.people", "duckdb", "id<p.id SSN<p.SSN"),
        ("CREATE TABLE t AS SELECT * FROM `people`;", "unknown", "id<p.id SSN<p.SSN"),
        ("insert into t (a, b) select * from PEOPLE", "snowflake", "a<p.id b<p.SSN"),
    ],
)
def test_other_statements_and_names(sql, dialect, expected):
    assert edges(derived(run(sql, dialect))) == expected


def test_a_copied_column_keeps_its_type_and_what_the_producer_said_stands():
    fact = derived(run("select * from people", columnLineage=copied("db.main.orders", "id")))
    assert edges(fact) == "id<o.id? SSN<p.SSN"
    assert fact.target.schema == KNOWN["db.main.people"]


def test_columns_that_an_event_leaves_out_of_a_schema_are_still_copied():
    documented = dataset("db.main.out", "id", columnLineage=copied("db.main.people", "id"))
    facets = {"sql": facet(query="select * from people"), "jobType": facet(integration="DBT")}
    inputs = [dataset("db.main.people", "id")]
    fact = decode(event(job_facets=facets, inputs=inputs, outputs=[documented]))
    assert edges(derived(fact)) == "id<p.id? SSN<p.SSN"


@pytest.mark.parametrize(
    "sql",
    [
        "select count(*), id * 2 as twice from people",
        "select * from unknown",
        "select * from other.people",
        "insert into t select * from people",
        "select * from people; select * from orders",
        "vacuum * 'SECRET'",
        "select * from (",
        "select * from " + "(" * 5000 + "people" + ")" * 5000,
        "select * from people " + "join orders " * 60,
        "select *, * from (" * 30 + "select * from people" + ")" * 30,
    ],
    ids=range(10),
)
def test_what_cannot_be_told_in_bounded_time_is_left_alone(sql, caplog):
    fact = run(sql)
    assert derived(fact) is fact
    assert not caplog.records


def test_without_the_extra_nothing_is_derived(monkeypatch):
    monkeypatch.setattr(select_star, "_has_sqlglot", lambda: False)
    fact = run("select * from people")
    assert derived(fact) is fact
