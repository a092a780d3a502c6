"""Real DuckDB says what a value is, and `sql` must let none of them leave.

A statement is run with a planted word that names no table, column or function. If DuckDB runs it
all the same, it took the word for a value.
"""

import contextlib
import tempfile
from collections import Counter

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acl_lineage_pipeline._sql.lexer import normalize
from tests.processors.test_no_leak import NUMBER, RUN, WORD, changed, leaks

# `@` stands for a text, `%` for the path of a CSV file, `#` for a number, `~` for a table.
TABLES = [
    "%",
    "% AS x",
    "x: %",
    "t, %",
    "t AS values, %",
    "repeat(@.upper(), 1)",
    "t AS y(a, b), %",
    "t JOIN % USING (c)",
    "(% JOIN t USING (c))",
    "t JOIN t AS u ON [t.c, 'a'] IS DISTINCT FROM [u.c], %",
    "(SELECT 1) AS one, (FROM %)",
    "t, LATERAL read_csv(%)",
    "t, system.main.read_csv(%)",
    '"read_csv"(%)',
    "x: read_csv(%)",
    "read_csv([%, %], nullstr = @)",
    "read_csv(%, nullstr := @, names => [@])",
    "read_csv(%, columns = {c: 'VARCHAR', n: 'INT'}, nullstr = upper(@))",
    "(read_csv(%) JOIN t USING (c))",
    "((t JOIN t u USING (c)) JOIN repeat(@, 1) ON true)",
    "repeat(@ || 'x', 1)",
    "repeat(CASE WHEN @ = 'x' THEN @ ELSE @::VARCHAR END, 1)",
    "repeat((@ = 'a'), 1)",
    "repeat(MAP {@: @}, 1)",
    "glob(@)",
    "t PIVOT (sum(n) FOR c IN (@, 'b'))",
    "t PIVOT (sum(n) FOR (c, c) IN ((@, 'b')))",
    "t PIVOT (sum(n) FOR c IN ('b')), %",
    "t UNPIVOT (v FOR k IN (n AS @))",
    "t UNPIVOT INCLUDE NULLS (v FOR k IN (n AS @))",
    "(PIVOT t ON c IN (@, 'b') USING sum(n))",
    "(PIVOT_WIDER t ON c IN ('b'), n::TEXT IN (@ AS other))",
    "(PIVOT % ON c IN ('b'))",
    "(PIVOT read_csv(%) ON c IN ('b'))",
    "(UNPIVOT t ON n AS @ INTO NAME k VALUE v)",
    "(UNPIVOT % ON n)",
    "(DESCRIBE %)",
    "(TABLE %)",
]
QUERIES = [
    "FROM ~",
    "SELECT 1 FROM ~",
    "SELECT extract(year FROM now()), trim(BOTH 'a' FROM 'b') FROM ~ ORDER BY 1 DESC, 2",
    "WITH w AS (FROM ~) SELECT * FROM w",
    "SELECT 1 UNION ALL SELECT 2 FROM ~",
    "SELECT (SELECT count(*) FROM ~)",
    "CREATE TABLE made AS SELECT 1 AS one FROM ~",
    "CREATE OR REPLACE VIEW made AS SELECT 1 AS one FROM ~",
    "INSERT INTO target (k) SELECT 1 FROM ~",
    "UPDATE target SET k = 1 FROM ~ WHERE false",
    "DELETE FROM target USING ~ WHERE false",
    "MERGE INTO target USING (SELECT 1 AS k FROM ~) USING (k) WHEN MATCHED THEN DELETE",
    "COPY (SELECT 1 FROM ~) TO 'out.csv'",
    "EXPLAIN SELECT 1 FROM ~",
    "SELECT 1; SELECT 1 FROM ~",
]
COMMANDS = [
    "ATTACH @",
    "ATTACH @ AS other (TYPE duckdb)",
    "ATTACH OR REPLACE DATABASE @ || '.db' AS other",
    "ATTACH IF NOT EXISTS lower(@)",
    "CREATE SECRET (TYPE http, BEARER_TOKEN @)",
    "CREATE OR REPLACE TEMPORARY SECRET s (TYPE http, HTTP_PROXY_PASSWORD @, SCOPE 'a')",
    "SET VARIABLE v = @",
    "SET temp_directory TO @",
    "SET GLOBAL temp_directory = @",
    "PRAGMA temp_directory = @",
    "CALL repeat(@, 1)",
    "EXPLAIN ANALYZE CALL repeat(@, 1)",
    "EXPLAIN (FORMAT json) COPY t TO %",
    "PREPARE p AS COPY t TO %",
    "SELECT 1; SET VARIABLE v = @",
    "COPY t TO %",
    "COPY % TO 'out.csv'",
    "WITH w AS (COPY t TO % (NULL @)) SELECT 1",
    "COPY t (c, n) FROM % (HEADER)",
    "COPY t TO 'out.csv' (FORMAT csv, NULL @)",
    "COPY (FROM t) TO 'out.csv' WITH (NULLSTR @, HEADER true)",
    "COPY t TO 'out.parquet' (KV_METADATA {k: @})",
    "EXPORT DATABASE 'out' (NULLSTR @)",
    "MERGE INTO t USING % USING (c) WHEN MATCHED THEN DELETE",
    "MERGE INTO t USING read_csv(%) USING (c) WHEN MATCHED THEN DELETE",
    "PIVOT t ON c IN (@)",
    "UNPIVOT t ON n @",
    "UNPIVOT t ON @: n",
    "SUMMARIZE %",
    "DESC %",
    "COMMENT ON TABLE t IS @",
    "CREATE TYPE e AS ENUM (@)",
    "CREATE TABLE d (a VARCHAR DEFAULT @)",
    "SELECT * FROM t WHERE c = @ AND n < #",
]
TEXTS = [f"'{WORD}'", f'"{WORD}"', f"`{WORD}`", WORD, f"$${WORD}$$", f"a.{WORD}", f'"a ""{WORD}"']
PATHS = [
    *(f"{quote}{WORD}.csv{quote}" for quote in ("'", '"', "`", "")),
    *(f'"{WORD}".csv', f"{WORD} . csv", f'"./{WORD}*.csv"', f"{WORD}.CSV.gz"),
]


@pytest.fixture(scope="module")
def runs():
    """Whether DuckDB runs a statement. It loads no extension, and stays in a scratch directory."""
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    setup = "CREATE TABLE t AS SELECT 'b' AS c, 1 AS n; CREATE TABLE target (k INT)"

    def run(sql):
        with contextlib.chdir(directory):
            if sql.startswith(("ATTACH", "SET", "PRAGMA", "PREPARE")) or "SECRET" in sql:
                connection = duckdb.connect(config=offline | {"threads": 1})
                connection.execute(setup)
            else:
                connection = shared.cursor()
            with connection:
                try:
                    connection.execute(f"BEGIN; {sql}")
                except duckdb.Error:
                    return False
        return True

    with tempfile.TemporaryDirectory() as directory, duckdb.connect(config=offline) as shared:
        shared.execute(setup)
        for name in (f"{WORD}.csv", f"{WORD}.CSV.gz"):
            shared.execute(f"COPY t TO '{directory}/{name}' (FORMAT csv)")
        yield run


def planted(template, text, path):
    return template.translate({ord("@"): text, ord("%"): path, ord("#"): NUMBER})


def spellings(template):
    """Each spelling in all places at once, and in each place alone."""
    for text, path in zip(TEXTS + TEXTS[1:2], PATHS, strict=True):
        yield planted(template, text, path)
    if "@" in template and "%" in template:
        yield from (planted(template, text, PATHS[0]) for text in TEXTS[1:4])


def test_no_value_leaves_from_any_place_where_duckdb_takes_one(runs):
    templates = [*COMMANDS, *(f"SELECT 1 FROM {table}" for table in TABLES)]
    templates += [query.replace("~", table) for query in QUERIES for table in ("%", "glob(@)")]
    accepted = {template: list(filter(runs, spellings(template))) for template in templates}
    assert [template for template, statements in accepted.items() if not statements] == []
    statements = [sql for each in accepted.values() for sql in each]
    kept = Counter(sql for sql in statements if WORD in (normalize(sql) or ""))
    assert list(kept) == []
    assert leaks([changed(RUN, sql=sql) for sql in statements], {"sql": None}) == set()


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from(QUERIES[:6]), max_size=1),
    st.sampled_from(QUERIES),
    st.sampled_from(TABLES),
    st.sampled_from(TEXTS[1:4]),
    st.sampled_from(PATHS[1:]),
    st.sampled_from([" ", "\n\t", "/* */", "\u00a0", " -- x\n"]),
    st.sampled_from([str, str.lower, str.title]),
)
def test_nor_in_any_nesting_spacing_or_case(runs, inner, outer, table, text, path, gap, case):
    for query in inner:
        table = f"({query.replace('~', table)})"
    sql = planted(case(outer.replace("~", table)).replace(" ", gap), text, path)
    result = normalize(sql)
    assert normalize(result) == result
    assert WORD not in result or not runs(sql)


@pytest.mark.parametrize(
    "sql",
    [
        'SELECT "km/h", t.json, "a.csv" FROM mart."q4.final".Scores t, "Order Lines" AS l(a, b)',
        'SELECT a IS DISTINCT FROM "b/c", extract(year FROM "d/e") FROM t ORDER BY a DESC, f(b)',
        "FROM t, unnest(t.items), generate_series(a, b) JOIN u USING (c) WHERE d IN (e, f)",
        "INSERT INTO t (a, b) SELECT a, sum(b) FROM (VALUES (c, d), (e, f)) GROUP BY a, g(b)",
        "MERGE INTO t USING s ON f(a) WHEN MATCHED THEN UPDATE SET a = b, c = g(d)",
        "CREATE TABLE t (a INT, b DECIMAL, FOREIGN KEY (a) REFERENCES u(b))",
        "ALTER TABLE t ALTER a TYPE INT USING f(a)",
        "PIVOT t ON c IN (?) USING sum(n) GROUP BY d",
        "UNPIVOT t ON a, b INTO NAME k VALUE v",
        "FROM t PIVOT (sum(n) FOR c IN (?)) WHERE a IN (b)",
        "ATTACH ? AS pg (TYPE postgres, READ_ONLY)",
        "COPY t (a, b) TO ? (FORMAT parquet, HEADER true)",
        "FROM read_csv(?, header = true, delim := ?)",
    ],
)
def test_names_that_are_names_stay(sql):
    assert normalize(sql) == sql


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        ('FROM "s3://b/x.parquet?X-Amz-Signature=abc"', "FROM ?"),
        ('ATTACH "postgres://u:pw@h/d" AS pg', "ATTACH ? AS pg"),
        ("ATTACH 'a.db' (ENCRYPTION_KEY abc)", "ATTACH ? (ENCRYPTION_KEY ?)"),
        ('CREATE SECRET (TYPE s3, SECRET "t")', "CREATE SECRET (TYPE s3, SECRET ?)"),
        ('INSTALL x FROM "http://u:pw@h"', "INSTALL ? FROM ?"),
        ('CONNECT "host=h password=p"', "CONNECT ?"),
        (
            "CREATE TABLE t (a INT) WITH (location = p)",
            "CREATE TABLE t (a INT) WITH (location = ?)",
        ),
    ],
)
def test_values_that_need_a_server_or_an_extension_to_run(raw, expected):
    assert normalize(raw) == expected


EXPRESSIONS = [
    *(
        "@",
        "c = @",
        "c || @",
        "upper(@)",
        "[@]",
        "{k: @}",
        "{k: @}.k",
        "MAP {@: n}",
        "c IN (@, 'a')",
    ),
    *("CASE WHEN n > 0 THEN @ END", "c LIKE @", "@::ENUM(@, 'z')", "(SELECT @)", "NOT c = @"),
    *("EXISTS (SELECT @)", "@ COLLATE nocase", "list_transform([c], lambda x: x || @)"),
    *("count(*) FILTER (c = @) OVER ()", "[{k: @::ENUM(@)}]", "(SELECT s FROM (SELECT c = @) s)"),
    *(
        "#",
        "-#",
        "0.#",
        "n + #",
        "#::HUGEINT",
        "[n][#]",
        "n BETWEEN 0 AND #",
        "c[1:#]",
        "c.len() + #",
    ),
    "sum(n) OVER (ROWS # PRECEDING)",
]


def schema_of(name, kind):
    is_list = kind.id == "list"
    inner = kind.child if is_list else kind
    if inner.id != "struct":
        return {"name": name, "type": str(kind)}
    members = [schema_of(*member) for member in inner.children]
    return {"name": name, "type": str(kind), "fields": members}


@pytest.mark.parametrize("mode", ["normalize", "drop"])
def test_no_value_leaves_in_the_names_and_types_that_duckdb_gives_columns(mode):
    texts = [f"'{WORD}'", f"'it''s \"{WORD}\". (x'"]
    selected = [planted(each, text, "") for each in EXPRESSIONS for text in texts]
    with duckdb.connect() as connection:
        connection.execute("CREATE TABLE t AS SELECT 'b' AS c, 1 AS n LIMIT 0")
        connection.execute(f"CREATE TABLE made AS SELECT {', '.join(selected)} FROM t")
        made = connection.table("made")
        schema = list(map(schema_of, made.columns, made.types))
    names = [field["name"] for field in schema]
    assert all(WORD in str(field) or NUMBER in str(field) for field in schema)
    paths = [*names, *('"' + name.replace('"', '""') + '"' for name in names)]
    row = changed(RUN, sql="")
    row["payload"]["datasets"][2] |= {
        "schema": schema,
        "tags": [{"key": "acl.role.a", "value": "masked", "field": path} for path in paths],
    }
    row["payload"]["edges"] = [
        {"target": 2, "target_field": path, "source": 0, "source_field": path, "type": "DIRECT"}
        for path in paths
    ]
    assert leaks([row], {"sql": {"mode": mode}}) == set()


def test_no_keyword_as_an_alias_hides_a_value(runs):
    keywords = duckdb.sql("SELECT keyword_name FROM duckdb_keywords()").fetchall()
    templates = ["FROM t ~, %", "FROM ~: glob(@)", "PIVOT t AS ~ ON c IN (@)", "SELECT 1 ~ FROM %"]
    statements = [
        planted(template.replace("~", keyword), WORD, f"{WORD}.csv")
        for template in templates
        for (keyword,) in keywords
    ]
    assert [sql for sql in statements if WORD in normalize(sql) and runs(sql)] == []
