"""`sql`, `physical` and `identity`, one at a time."""

import subprocess
import sys

import pytest
from attrs import evolve

from acl_lineage_pipeline.errors import ConfigError
from acl_lineage_pipeline.facts import Dataset, Job, Origin, Parent, Symlink, Tag
from acl_lineage_pipeline.processors.identity import IdentityProcessor
from acl_lineage_pipeline.processors.physical import PhysicalProcessor
from acl_lineage_pipeline.processors.sql import SqlProcessor
from acl_lineage_pipeline.records import decode
from tests.processors.support import SAMPLE, dropped_lines, named_edges, started
from tests.support import sample_rows

WRITE, GRANT, RAW_UPDATE = SAMPLE[10], SAMPLE[8], SAMPLE[13]
KEY = "0123456789abcdef0123456789abcdef"


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("ACL_LINEAGE_PSEUDONYM_KEY", KEY)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (SqlProcessor, {}),
        (SqlProcessor, {"mode": "drop"}),
        (PhysicalProcessor, {}),
        (IdentityProcessor, {"level": "none", "role_tags": False}),
        (IdentityProcessor, {"level": "client"}),
        (IdentityProcessor, {"level": "pseudonym"}),
    ],
)
def test_a_second_pass_returns_the_very_same_fact(kind, settings):
    first, second = started(kind, **settings), started(kind, **settings)
    passed = list(filter(None, map(first.process, SAMPLE.values())))
    assert kind.idempotent
    assert passed != list(SAMPLE.values())
    assert all(second.process(fact) is fact for fact in passed)


def test_sql_is_normalized_or_dropped():
    normalized = started(SqlProcessor).process(RAW_UPDATE)
    assert normalized == evolve(
        RAW_UPDATE, sql="UPDATE profiles SET spend = spend * ? WHERE id = ?"
    )
    dropped = started(SqlProcessor, mode="drop").process(RAW_UPDATE)
    assert dropped == evolve(RAW_UPDATE, sql="", dialect="")


@pytest.mark.parametrize(("sql", "dialect"), [("SELECT 'open", "duckdb"), ("SET x = y", "mysql")])
def test_sql_that_cannot_be_read_is_removed_and_counted(sql, dialect):
    processor = started(SqlProcessor)
    assert processor.process(evolve(WRITE, sql=sql, dialect=dialect)).sql == ""
    assert processor.context.counters == {"unreadable": 1}


def test_sql_needs_no_duckdb():
    code = "import sys, acl_lineage_pipeline.processors.sql; sys.exit('duckdb' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_sources_physical_definitions_and_physical_runs_are_dropped():
    assert dropped_lines(started(PhysicalProcessor)) == [1, 2, 7, 17, 22]


def test_keep_lets_everything_through():
    processor = started(PhysicalProcessor, keep=True)
    assert all(processor.process(fact) is fact for fact in SAMPLE.values())


def test_edges_between_virtual_datasets_follow_them():
    fact = started(PhysicalProcessor).process(evolve(SAMPLE[16], sql="FROM rates"))
    assert [dataset.name for dataset in fact.datasets] == ["score", 'mart."q4.final".Scores']
    assert (fact.inputs, fact.outputs, fact.sql) == ((0,), (1,), "")
    assert named_edges(fact) == [edge for edge in named_edges(SAMPLE[16]) if edge[0] == "score"]


def test_a_write_to_a_physical_table_stays_as_a_read():
    datasets = (*WRITE.datasets[:2], evolve(WRITE.datasets[2], physical=True))
    fact = started(PhysicalProcessor).process(evolve(WRITE, datasets=datasets))
    assert (fact.datasets, fact.outputs, fact.edges) == (datasets[:2], (), ())


def test_only_a_symlink_to_a_virtual_dataset_of_the_fact_stays():
    links = (Symlink(*WRITE.datasets[0].id), Symlink("s3://lake", "profiles/"))
    datasets = (*WRITE.datasets[:2], evolve(WRITE.datasets[2], symlinks=links))
    fact = started(PhysicalProcessor).process(evolve(WRITE, datasets=datasets))
    assert (fact.target.symlinks, fact.sql, fact.edges) == (links[:1], "", WRITE.edges)


@pytest.mark.parametrize("change", [{"truncated": True}, {"job": Job("ns", "physical:INSERT")}])
def test_sql_that_may_name_unlisted_tables_is_removed(change):
    assert started(PhysicalProcessor).process(evolve(WRITE, **change)).sql == ""


def test_a_physical_name_is_cut_out_of_jobs_parents_and_tags():
    source, table = GRANT.datasets
    fact = started(PhysicalProcessor).process(
        evolve(
            WRITE,
            job=Job("etl", f"load_{source.name}.daily"),
            parent=Parent(source.namespace, f"{source.name}2", "id"),
            datasets=(source, source, evolve(table, tags=(Tag("from", source.name),))),
        )
    )
    assert fact.job == Job("etl", "load_?.daily")
    assert fact.parent == Parent("?", f"{source.name}2", "id")
    assert fact.target.tags == (Tag("from", "?"),)


def test_a_job_named_after_a_virtual_table_keeps_its_name():
    behind = Dataset(namespace="acl://prod/source/lake", name="main.profiles", physical=True)
    job = Job("etl", "mart.main.profiles")
    fact = evolve(WRITE, job=job, datasets=(*WRITE.datasets, behind))
    assert started(PhysicalProcessor).process(fact).job == job


@pytest.mark.parametrize(
    ("level", "removed"),
    [
        ("subject", {}),
        ("client", {"subject": ""}),
        ("none", {"subject": "", "client": "", "issuer": "", "node_group": "", "roles": ()}),
    ],
)
def test_each_level_removes_its_fields_and_keeps_role_tags(level, removed):
    processor = started(IdentityProcessor, level=level)
    assert processor.process(WRITE) == evolve(WRITE, **removed)
    assert processor.process(GRANT) is GRANT


def test_role_tags_can_go_while_other_tags_stay():
    source, table = GRANT.datasets
    table = evolve(table, tags=(*table.tags, Tag("pii", "true")))
    fact = started(IdentityProcessor, role_tags=False).process(
        evolve(GRANT, datasets=(source, table))
    )
    assert fact.target.tags == (Tag("pii", "true"),)


def pseudonym_of(subject, **settings):
    processor = started(IdentityProcessor, level="pseudonym", **settings)
    return processor.process(evolve(WRITE, subject=subject)).subject


def test_a_pseudonym_depends_on_the_subject_and_the_key(monkeypatch):
    monkeypatch.setenv("OTHER_KEY", KEY[::-1])
    assert pseudonym_of("alice") == "pseudonym:6a6e69b109c11b2f380efb4f4806b783c6bd2381"
    assert (
        pseudonym_of("bob") != pseudonym_of("alice") != pseudonym_of("alice", key_env="OTHER_KEY")
    )
    assert pseudonym_of("") == ""


@pytest.mark.parametrize("subject", ["pseudonym:" + "a" * 40, "pseudonym:é", "pseudonym:"])
def test_a_subject_that_only_looks_like_a_pseudonym_is_replaced(subject):
    assert pseudonym_of(subject) != subject


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_key_file_gives_the_same_pseudonyms_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "key").write_bytes(f"{KEY}\r\n".encode(encoding))
    from_file = pseudonym_of("alice", key_file=str(tmp_path / "key"), key_env="NOT_SET")
    assert from_file == pseudonym_of("alice")


def test_a_missing_key_stops_the_start(tmp_path):
    with pytest.raises(ConfigError, match="set NOT_SET"):
        pseudonym_of("alice", key_env="NOT_SET")
    with pytest.raises(ConfigError, match="cannot read"):
        pseudonym_of("alice", key_file=str(tmp_path / "key"))
    (tmp_path / "key").write_text("\n")
    with pytest.raises(ConfigError, match="is empty"):
        pseudonym_of("alice", key_file=str(tmp_path / "key"))


def test_the_client_leaves_a_job_namespace_that_we_made_up():
    row = sample_rows()[9]
    fact = decode(row | {"payload": row["payload"] | {"job": None}})
    assert fact.job.namespace == "acl://prod/client/flight"
    result = started(IdentityProcessor, level="none").process(fact)
    assert result.job == Job("acl://prod/client/unknown", fact.job.name)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("load_SALES.Public.CUSTOMERS", "load_?"),
        ('copy "sales"."public"."customers" daily', 'copy "?" daily'),
        ("load_sales_public_customers_v2", "load_?_v2"),
        ("loadSalesPublicCustomers", "load?"),
        ("dag/public/customers", "dag/?"),
        ("sales%2Epublic%2Ecustomers", "?"),
        ("ｓａｌｅｓ.public.customers", "?"),
        ("from PG.PROD", "from ?"),
        ("republic.customers", "republic.customers"),
    ],
)
def test_a_physical_name_is_cut_out_however_it_is_spelled(name, expected):
    assert GRANT.datasets[0].id == ("postgres://pg.prod:5432", "sales.public.customers")
    fact = evolve(WRITE, job=Job("etl", name), datasets=(*WRITE.datasets, GRANT.datasets[0]))
    assert started(PhysicalProcessor).process(fact).job.name == expected


def test_another_producers_sql_and_the_linked_name_of_a_path_do_not_pass_physical():
    path = Dataset(
        namespace="file", name="/w/1", physical=True, symlinks=(Symlink("hive", "hr.pay"),)
    )
    foreign = evolve(WRITE, origin=Origin(), job=Job("spark", "insert.hr_pay"))
    processor = started(PhysicalProcessor)
    assert processor.process(foreign).sql == "" != foreign.sql
    assert (
        processor.process(evolve(foreign, datasets=(*WRITE.datasets, path))).job.name == "insert.?"
    )


@pytest.mark.parametrize(
    ("dialect", "sql", "expected"),
    [
        ("spark", "SELECT `a` FROM t WHERE b = 'x' -- y", "SELECT `a` FROM t WHERE b = ?"),
        ("spark", "SELECT a FROM parquet.`/b/x`", "SELECT a FROM ?"),
        ("trino", 'SELECT "a", 1 FROM t', 'SELECT "a", ? FROM t'),
        (
            "",
            'CREATE TABLE IF NOT EXISTS t AS SELECT "x";',
            "CREATE TABLE IF NOT EXISTS t AS SELECT ?;",
        ),
        ("", '/* {"x": 1} */ SELECT "x" FROM "s"."t"', 'SELECT ? FROM "s"."t"'),
        ("sqlite", 'SELECT "x"', "SELECT ?"),
        ("mysql", 'SELECT "x", 0xFF /*! x */', "SELECT ?, ?"),
        ("spark", r"SELECT /*+ x */ 'a\' x', 12L, r'x'", "SELECT ?, ?, ?"),
        ("snowflake", "DROP TABLE t; SELECT $$x$$ FROM @s/x", "DROP TABLE t; SELECT ? FROM ?"),
        ("snowflake", "SELECT 1; PUT file:///x @s", ""),
        ("bigquery", 'SELECT b"x", """x""" FROM `p.d.t`', "SELECT ?, ? FROM `p.d.t`"),
        ("trino", "SELECT 1 // x", ""),
        ("trino", "SELECT 'O'x', 'x'x'", ""),
        ("duckdb", "def model(dbt, session):\n    # x\n    return t", ""),
        ("mysql", r"SELECT 'a\', x, \''", ""),
        ("mysql", "SELECT 1 # x", "SELECT ?"),
        ("bigquery", "SELECT '''it's x, isn't it'''", "SELECT ?"),
        ("oracle", "SELECT q'!it's x, isn't it!'", "SELECT ?"),
        ("oracle", "CREATE USER u IDENTIFIED BY x", ""),
        ("snowflake", "SELECT 1 // x", "SELECT ?"),
        ("tsql", "SELECT /* /* */ 'a */ x', '", ""),
    ],
)
def test_another_dialect_is_normalized_only_where_its_quoting_is_sure(dialect, sql, expected):
    fact = evolve(WRITE, origin=Origin(), sql=sql, dialect=dialect)
    result = started(SqlProcessor).process(fact)
    assert result.sql == expected
    assert started(SqlProcessor).process(result) is result


def test_a_failed_statement_loses_the_quoted_names_that_may_be_values():
    sql = 'UPDATE c."t" SET a = 1 WHERE "t"."e" = "a@example.com"'
    fact = evolve(WRITE, event_type="RUN_FAIL", sql=sql, dialect="duckdb")
    assert started(SqlProcessor).process(fact).sql == 'UPDATE c."t" SET a = ? WHERE "t"."e" = ?'
