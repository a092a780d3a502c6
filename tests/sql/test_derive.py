"""What we derive from a run's SQL, by example."""

import attrs
import pytest

from acl_lineage_pipeline._sql import lineage
from acl_lineage_pipeline.facts import Edge, Field, Origin
from tests.sql.runs import dataset, derived, run_of

ADDRESS = Field("address", "STRUCT", (Field("city", "VARCHAR"), Field("zip", "VARCHAR")))
KNOWN = {
    "people": (Field("id", "INTEGER"), Field("SSN", "VARCHAR")),
    "orders": (Field("id", "INTEGER"), Field("amount", "INTEGER")),
    "homes": (ADDRESS,),
}
INPUTS = (*KNOWN, "unknown")
SPARK, AIRFLOW = Origin(integration="SPARK"), Origin(integration="AIRFLOW")
_MARKS = {"IDENTITY": "", "TRANSFORMATION": "~", "AGGREGATION": "+", "": "'"}


def result(sql, dialect="duckdb", **more):
    return derived(
        run_of(sql, INPUTS, dialect, **more),
        KNOWN | {"out": KNOWN["people"]} if "out" in sql else KNOWN,
    )


def direct(fact):
    """`v<p.SSN~` is an edge into `v` from `people.SSN`. `v?` is a column that is not exact."""
    output = fact.target
    edges = [
        f"{edge.target_field}<{fact.datasets[edge.source].name[12]}.{edge.source_field}"
        + _MARKS[edge.subtype]
        for edge in fact.edges
        if edge.type == "DIRECT"
    ]
    doubts = [f"{f.name}?" for f in output.schema if f.name not in output.derivation.exact]
    return " ".join([*sorted(edges), *doubts])


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ('select * from "memory"."main"."people"', "SSN<p.SSN id<p.id"),
        ("select o.id, ssn as v from orders o join people p on p.id = o.id", "id<o.id v<p.SSN"),
        ("select {'a': ssn} as v, ssn.upper() as w, 1 as one from people", "v<p.SSN~ w<p.SSN~"),
        ("select columns('^S') from people", "SSN<p.SSN"),
        ("select * replace (md5(ssn) as ssn) from people", "id<p.id ssn<p.SSN~"),
        ("select s.a from (select {'a': id, 'b': ssn} as s from people)", "a<p.id"),
        ("select address.city from homes", "city<h.address.city"),
        ("select to_json(p) as v from (select id from people) p", "v<p.id~"),
        ("select sum(amount) as v, count(*) as n from orders", "v<o.amount+"),
        ("select lag(ssn) over (order by id) as v from people", "v<p.SSN~"),
        ("select case when ssn = 'x' then id end as v from people", "v<p.id~"),
        ("select id from orders except select ssn from people", "id<o.id"),
        ("select id from people left join orders using (id)", "id<p.id"),
        ("select upper(ssn) from people", "<p.SSN~"),
        ("select arg_max(id, ssn) as v, count(p.*) as n from people p", "v<p.id+"),
        (
            "select nullif(id, ssn) as v, struct_extract(p, 'id') as w from people p",
            "v<p.id~ w<p.id",
        ),
        # Tables whose columns are unknown.
        ("with s as (select * from unknown) select a as b from s", "b<u.a"),
        ("select ssn, a from people, unknown", "a<u.a ssn<p.SSN"),
        ("select a from unknown, main.other", "a?"),
        ("select ssn from unknown natural join unknown u, people", "ssn<p.SSN ssn?"),
        ("select a as b, b as c from unknown", "b<u.a c<u.a c?"),
        ("select to_json(u) as v from unknown u", "v<u.~ v?"),
        # Constructs that are not on our list.
        ("select id, my_macro(id) as v from people", "id<p.id v<p.id~ v?"),
        ("select getvariable('x') as v", "v?"),
        ("select p.id, v from people p, read_csv('x.csv')", "id<p.id v?"),
        ("select missing from people", "missing?"),
    ],
)
def test_a_query_in_duckdb(sql, expected):
    assert direct(result(sql)) == expected


@pytest.mark.parametrize(
    ("dialect", "sql", "expected"),
    [
        ("snowflake", "select dateadd(day, 1, a) as v from UNKNOWN", "v<u.a~"),
        (
            "snowflake",
            "select f.value:k::text as v from people, lateral flatten(input => ssn) f",
            "v<p.SSN~",
        ),
        ("snowflake", "select object_construct(*) as v from people", "v<p.SSN~ v<p.id~"),
        ("snowflake", "select $2 as v from people", "v?"),
        ("snowflake", "select identifier('ssn') as v from people", "v?"),
        ("bigquery", "select * except (id) from `memory.main.people`", "SSN<p.SSN"),
        ("bigquery", "select date_trunc(a, month) as v from unknown", "v<u.a~"),
        ("bigquery", "select v from people, unnest(split(ssn)) as v", "v<p.SSN~"),
        ("postgres", "select a as b, b as c, d::text from unknown", "b<u.a c<u.b d<u.d~"),
        ("postgres", "select max from (select max(ssn) from people) p, unknown", "max<p.SSN+ max?"),
        ("postgres", "select date_bin('1 day', a, b) as v from unknown", "v<u.a~ v<u.b~"),
        ("snowflake", "select max_by(ssn, id) as v from people", "v<p.SSN+"),
        ("snowflake", "select f.value v from people, table(flatten(input => ssn)) f", "v<p.SSN~"),
        ("snowflake", "select array_agg(id) within group (order by ssn) v from people", "v<p.id+"),
        ("snowflake", "select mode() within group (order by ssn) v from people", "v<p.SSN+"),
        ("bigquery", "select v.id from (select struct(id, ssn as s) v from people)", "id<p.id"),
        ("bigquery", "select (select as struct p.* except (ssn)) v from people p", "v<p.id"),
        ("postgres", "select jsonb_build_object('a', ssn) as v from people", "v<p.SSN~"),
        ("spark", "select v from people lateral view explode(split(ssn, '-')) x as v", "v<p.SSN~"),
        ("clickhouse", "select ssn from people", "ssn<p.SSN ssn?"),
    ],
)
def test_a_query_in_another_dialect(dialect, sql, expected):
    assert direct(result(sql, dialect)) == expected


@pytest.mark.parametrize(
    ("sql", "expected", "written", "replaces"),
    [
        ("create or replace table out as select id from orders", "id<o.id", ("id",), True),
        (
            "create table if not exists out (id) as select amount from orders",
            "id<o.amount",
            ("id",),
            False,
        ),
        (
            "create table out as select id, -amount from orders",
            "SSN<o.amount~ id<o.id",
            ("id", "SSN"),
            True,
        ),
        ("insert into out select * from orders", "SSN<o.amount id<o.id", None, False),
        ("insert into out (ssn) select amount from orders", "SSN<o.amount", ("SSN",), False),
        ("insert into out by name select 1 as id", "", ("id",), False),
        ("truncate out; insert into out (id) select id from orders", "id<o.id", ("id",), True),
        ("delete from out where id = 1; insert into out (id) values (1)", "", ("id",), False),
        (
            "update out set ssn = amount from orders o where o.id = out.id",
            "SSN<o.amount",
            ("SSN",),
            False,
        ),
        (
            "create temp table t as select ssn as v from people; insert into out (id) from t",
            "id<p.SSN",
            None,
            False,
        ),
        (
            "insert into out (id) select ssn from people on conflict "
            "do update set ssn = excluded.id",
            "SSN<p.SSN id<p.SSN",
            ("id", "SSN"),
            False,
        ),
        (
            "merge into out t using orders o on t.id = o.id when matched then "
            "update set ssn = amount when not matched then insert (id) values (id)",
            "SSN<o.amount id<o.id",
            ("SSN", "id"),
            False,
        ),
        ("call f(); insert into out (id) select id from orders", "id<o.id id? SSN?", None, False),
    ],
)
def test_a_statement_that_writes(sql, expected, written, replaces):
    fact = result(sql, origin=AIRFLOW)
    derivation = fact.target.derivation
    assert (direct(fact), derivation.written, derivation.replaces) == (expected, written, replaces)


def test_edges_have_their_subtypes_and_the_functions_on_each_path():
    fact = result(
        "select sha256(lower(ssn)) || my.redact(ssn) as v, if(p.id = 1, 1, 0) as w "
        "from people p join orders o on p.id = o.id where amount > 1 order by 1"
    )
    assert {(e.target_field, e.source_field, e.subtype, e.functions) for e in fact.edges} == {
        ("v", "SSN", "TRANSFORMATION", (("lower", "sha256"), ("my.redact",))),
        ("w", "id", "CONDITIONAL", ()),
        ("", "id", "JOIN", ()),
        ("", "amount", "FILTER", ()),
        ("", "SSN", "SORT", ()),
    }
    assert fact.target.derivation.exact_but_for == (("v", ("my.redact",)),)
    assert fact.approximate
    assert not fact.target.derivation.reads_known


def guess(column, source, field):
    return Edge(target=0, target_field=column, source=source, source_field=field, type="DIRECT")


def test_an_exact_result_replaces_a_guess_and_its_invented_columns():
    fact = run_of("select ssn as v from orders, people", INPUTS, edges=(guess("v", 2, "ssn"),))
    fact = fact.replace(datasets=(dataset("out", "v gone"), *fact.datasets[1:]))
    fact = derived(fact, KNOWN)
    assert (direct(fact), fact.approximate) == ("v<p.SSN", False)
    assert fact.target.schema == (Field("v", "VARCHAR"),)
    assert fact.target.derivation.all_columns


def test_a_guess_stands_where_we_cannot_tell_if_its_source_is_known_to_exist():
    edges = guess("a", 4, "a"), guess("a", 1, "a"), guess("a", 1, "id")
    assert direct(result("select a from people, unknown, main.other", edges=edges)) == "a<p.id' a?"


def test_an_engines_own_lineage_is_kept_and_only_filled():
    sql, edges = "insert into out select * from orders", (guess("id", 1, "id"),)
    fact = result(sql, "unknown", origin=SPARK, edges=edges)
    assert direct(fact) == "SSN<o.amount id<p.id' id?"
    assert not fact.approximate


def test_a_table_that_the_event_does_not_list_becomes_an_input():
    fact = derived(run_of('select a from "memory"."main"."seed"', ()), {})
    assert [source.name for source in fact.sources] == ["memory.main.seed"]
    assert fact.target.derivation.reads_known
    assert not derived(run_of("select a from seed", ()), {}).target.derivation.reads_known


@pytest.mark.parametrize(
    ("sql", "may_take", "never_takes"),
    [
        ("select * exclude (a) from unknown", None, ("a",)),
        ("select * exclude (a), upper(a) from unknown", None, ()),
        ("select a from unknown, main.other", ("a",), ()),
        ("select upper(ssn) from people", ("ssn",), ()),
        ("select my_macro(id) as v from people", None, ()),
    ],
)
def test_what_is_not_exact_is_bounded_where_it_can_be(sql, may_take, never_takes):
    derivation = result(sql).target.derivation
    assert (derivation.may_take, derivation.never_takes) == (may_take, never_takes)


def test_an_input_that_the_statement_does_not_read_is_noted():
    run = run_of("select 1 as one from people", ["people"])
    assert not derived(run, KNOWN).target.derivation.has_unread_input
    assert derived(run.replace(sql="select 1 as one"), KNOWN).target.derivation.has_unread_input


def test_a_nodes_write_that_it_could_not_analyse_gets_its_tables_but_no_edges():
    def node_run(sql):
        return derived(run_of(sql, (), origin=None, approximate=True), KNOWN)

    fact = node_run("insert into out select ssn from people")
    assert ([source.name for source in fact.sources], fact.edges) == (["memory.main.people"], ())
    assert (fact.approximate, fact.target.derivation.reads_known) == (True, True)
    assert not node_run("insert into out from a_temporary_table").target.derivation.reads_known


def test_a_nodes_edges_get_their_functions_and_nothing_else_changes():
    edge = attrs.evolve(guess("SSN", 1, "SSN"), subtype="AGGREGATION")
    run = run_of(
        "insert into out (ssn) select max(ssn) from people", INPUTS, origin=None, edges=(edge,)
    )
    assert derived(run, KNOWN) == run.replace(edges=(attrs.evolve(edge, functions=(("max",),)),))


@pytest.mark.parametrize(
    "sql",
    [
        "vacuum * 'SECRET'",
        "select * from (",
        "select * from " + "(" * 5000 + "people" + ")" * 5000,
        "select * from people " + "join orders " * 60 + "(",
        "select *, * from (" * 30 + "select * from people" + ")" * 30,
        "select columns('(a+)+$') from people",
        "select " + "1, " * 200_000 + "ssn from people",
    ],
    ids=range(7),
)
def test_what_cannot_be_traced_within_the_limits_proves_nothing(sql, caplog):
    fact = result(sql)
    assert (fact.approximate, fact.edges, fact.target.derivation.exact) == (True, (), ())
    assert not caplog.records


def test_long_chains_of_unions_and_operators_are_exact():
    unions = " union all ".join(["select ssn from people"] * 1500)
    assert direct(result(unions)) == "ssn<p.SSN"
    assert direct(result(f"select {' || '.join(['ssn'] * 1500)} as v from people")) == "v<p.SSN~"


def test_a_statement_is_parsed_again_only_for_other_columns(monkeypatch):
    parsed, parse = [], lineage.parse
    monkeypatch.setattr(lineage, "parse", lambda *given: parsed.append(given) or parse(*given))
    run = run_of("select * from people -- seen before", INPUTS)
    assert derived(run, KNOWN) == derived(run, KNOWN)
    assert len(parsed) == 1
    assert direct(derived(run, {"people": (Field("new"),)})) == "new<p.new"
