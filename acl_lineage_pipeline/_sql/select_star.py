"""Column lineage for `select *`, which dbt-ol and other producers leave out."""

import importlib.util
import re
from collections.abc import Callable
from functools import cache

import attrs

from .._model.datasets import merge_fields
from ..facts import Dataset, Edge, Fact, Field

_MAX_SQL_LENGTH = 32_000
_STAR = re.compile(r"\*(?!\s*+\))")  # `count(*)` is not worth loading sqlglot for


def derive(fact: Fact, columns_of: Callable[[Dataset], tuple[Field, ...]]) -> Fact:
    """The run with edges for the columns that its SQL selects by `*`, marked approximate.

    `columns_of` gives the known columns of a dataset. What the producer said of a column stands.
    The same object comes back if there is nothing to add, or the `sql` extra is missing.
    """
    if len(fact.outputs) != 1 or len(fact.sql) > _MAX_SQL_LENGTH or not _STAR.search(fact.sql):
        return fact
    target, output = fact.outputs[0], fact.datasets[fact.outputs[0]]
    told = {edge.target_field.lower() for edge in fact.edges}
    listed = {field.name.lower(): field.name for field in output.schema}
    # dbt's schemas list only the columns that someone documented.
    is_dbt = fact.origin is not None and fact.origin.integration == "DBT"
    is_complete = listed and told >= listed.keys() and not is_dbt
    if is_complete or not (fact.inputs or fact.edges) or not _has_sqlglot():
        return fact
    from .columns import Table, selected_columns

    read = [*fact.inputs, *[edge.source for edge in fact.edges]]
    indices = list({fact.datasets[index].id: index for index in read}.values())
    sources = [fact.datasets[index] for index in indices]
    schemas = [merge_fields(columns_of(source), source.schema) for source in sources]
    tables = tuple(
        Table(source.name, tuple([field.name for field in schema]))
        for source, schema in zip(sources, schemas, strict=True)
    )
    by_name = [{field.name: field for field in schema} for schema in schemas]
    edges: list[Edge] = []
    fields: list[Field] = []
    for column in selected_columns(fact.sql, fact.dialect, tables):
        field = Field(listed.get(column.name.lower(), column.name))
        for table, name, kind, subtype in column.inputs:
            if subtype == "IDENTITY" and name in by_name[table]:
                field = attrs.evolve(by_name[table][name], name=field.name)
            if column.name.lower() not in told:
                edges.append(
                    Edge(
                        target=target,
                        target_field=field.name,
                        source=indices[table],
                        source_field=name,
                        type=kind,
                        subtype=subtype,
                    )
                )
        if column.name.lower() not in listed:
            fields.append(field)
    if not edges:
        return fact
    datasets = list(fact.datasets)
    datasets[target] = attrs.evolve(output, schema=(*output.schema, *fields))
    return fact.replace(datasets=tuple(datasets), edges=(*fact.edges, *edges), approximate=True)


@cache
def _has_sqlglot() -> bool:
    return importlib.util.find_spec("sqlglot") is not None
