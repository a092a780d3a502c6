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

    Producers often state none. The second choice is the producer's own name, as for Spark, and the
    third is the kind of database that all the datasets are in, as in `snowflake://account`.
    """
    if fact.origin is None and not fact.dialect:
        return "duckdb"
    stated = [fact.dialect]
    if fact.origin:
        schemes = {dataset.namespace.partition("://")[0] for dataset in fact.datasets}
        stated += [fact.origin.integration, *(schemes if len(schemes) == 1 else ())]
    names = (_SYNONYMS.get(each.lower(), each.lower()) for each in stated)
    return next((name for name in names if name in KNOWN), "")
