"""A dataset's columns as Marquez needs them: flat, whole, and never retyped.

Marquez keys a column by its name and type. A second type makes a second column, which has none
of the first one's edges or tags and can never be tagged. So the first type stays, and a later
one is shown as the column's description.
"""

from collections.abc import Callable, Iterable, Mapping

from acl_lineage_pipeline.datasets import field_finder, flatten
from acl_lineage_pipeline.facts import Field
from acl_lineage_pipeline.openlineage import Event, facet

from ._names import column_name, column_type
from ._stored import Column, Stored

_TYPE_NOTE = "Type in duckdb-acl: "
_UNKNOWN_PRODUCER = "urn:acl-lineage-pipeline:another-producer"

Finder = Callable[[str], str | None]


def declared(stored: Stored, schema: Iterable[Field]) -> dict[str, Column]:
    """The columns of `schema`, each joined to the one that Marquez has."""
    return {field.path: _column(stored, field.path, field.type) for field in flatten(schema)}


def with_paths(
    stored: Stored, columns: Mapping[str, Column], paths: Iterable[str], *, known: bool
) -> dict[str, Column]:
    """`columns`, and an untyped one for each of `paths` that is not among them.

    Where the dataset's columns are `known`, a path into one of them is no new column.
    """
    missing = [path for path in paths if path not in columns]
    if missing and known:
        find = finder(columns)
        missing = [path for path in missing if find(path) is None]
    return {**columns, **{path: _column(stored, path, "") for path in missing}}


def finder(columns: Mapping[str, Column]) -> Finder:
    """From an edge's path to its column, or else to the column that it lies in."""
    find = None

    def column(path: str) -> str | None:
        nonlocal find
        if path in columns:
            return path
        find = find or field_finder(map(Field, columns))
        found = find(path)
        return found.path if found else None

    return column


def schema_facet(columns: Mapping[str, Column]) -> Event:
    return facet("SchemaDatasetFacet", fields=[_field(*column) for column in columns.items()])


def others_schema_facet(stored: Stored) -> Event:
    """Another producer's columns, repeated under its name so that they stay its own."""
    theirs = stored.facets.get("schema") or {"_producer": _UNKNOWN_PRODUCER}
    details = {field.get("name"): field for field in theirs.get("fields") or ()}
    fields = [details.get(name, {}) | _field(name, c) for name, c in stored.columns.items()]
    return schema_facet({}) | theirs | {"fields": fields}


def _column(stored: Stored, path: str, type_now: str) -> Column:
    type_now = column_type(type_now)
    old = stored.columns.get(path) or Column(stored.retired.get(column_name(path), type_now))
    if not type_now or (old.description and not old.description.startswith(_TYPE_NOTE)):
        return old
    return Column(old.type, None if old.type == type_now else _TYPE_NOTE + type_now)


def _field(name: str, column: Column) -> Event:
    # Even an unknown type is a string: with none, each event would add the column again.
    field = {"name": name, "type": column.type}
    return field | {"description": column.description} if column.description else field
