"""Which SQL dialect a fact's statement is written in."""

from ..facts import Fact

_SYNONYMS = {
    "postgresql": "postgres",
    "sqlserver": "tsql",
    "mssql": "tsql",
    "mariadb": "mysql",
    "sparksql": "spark",
    "spark_sql": "spark",
    "flink": "spark",  # which quotes names and strings alike, and which sqlglot lacks
    "awsathena": "athena",
}
KNOWN = frozenset(
    {"athena", "bigquery", "clickhouse", "databricks", "duckdb", "hive", "mysql", "oracle"}
    | {"postgres", "presto", "redshift", "snowflake", "spark", "sqlite", "teradata", "trino"}
    | {"tsql"}
)


def dialect_of(fact: Fact) -> str:
    """Return sqlglot's name for the dialect of the fact's SQL, or "" if it is not known.

    Spark, Hive and Trino often state no dialect, so the producer's own name is the second choice.
    """
    if fact.origin is None and not fact.dialect:
        return "duckdb"
    for stated in (fact.dialect, fact.origin.integration if fact.origin else ""):
        name = _SYNONYMS.get(stated.lower(), stated.lower())
        if name in KNOWN:
            return name
    return ""
