"""A dbt model's run with a statement, and the lineage that we derive for it."""

from acl_lineage_pipeline._sql.derive import KnownColumns, Statement
from acl_lineage_pipeline.facts import Dataset, Fact, Field, Origin

NAMESPACE = "duckdb://test"
DBT = Origin(integration="DBT", job_type="MODEL")


def dataset(name, columns=""):
    schema = tuple(map(Field, columns.split()))
    return Dataset(namespace=NAMESPACE, name=f"memory.main.{name}", physical=True, schema=schema)


def run_of(sql, inputs, dialect="duckdb", origin=DBT, **more):
    """A completed run that writes the table `out`."""
    return Fact(
        event_type="RUN_COMPLETE",
        time_ns=1,
        datasets=(dataset("out"), *map(dataset, inputs)),
        outputs=(0,),
        inputs=tuple(range(1, len(inputs) + 1)),
        sql=sql,
        dialect=dialect,
        origin=origin,
    ).replace(**more)


def derived(fact, complete, partial=None):
    """`complete` and `partial` give each table's known fields, by its last name."""
    known = {
        dataset(name).id: KnownColumns(fields, is_complete, fields if name == "out" else ())
        for tables, is_complete in ((complete, True), (partial or {}, False))
        for name, fields in tables.items()
    }
    return Statement(fact).derive(known)
