"""Fields as OpenMetadata's columns, and changes to a stored table that keep what people added."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from acl_lineage_pipeline.datasets import field_finder, parse_type, split_name
from acl_lineage_pipeline.facts import Field

from ._names import escape, fqn, unescape

Json = dict[str, Any]

_MAX_PATH_DEPTH = 32
_TYPE_KEYS = ("dataType", "arrayDataType", "dataTypeDisplay", "precision", "scale", "children")
_SAME_WORD = "BIGINT BIT BLOB BOOLEAN DATE DECIMAL DOUBLE ENUM FLOAT GEOMETRY INTERVAL JSON MAP"
_SAME_WORD += " SMALLINT STRUCT TIME TIMESTAMP TINYINT UNION UUID VARIANT"
_TYPES = {
    **{name: name for name in _SAME_WORD.split()},
    **dict.fromkeys(("UTINYINT", "USMALLINT", "UINTEGER", "UBIGINT"), "UINT"),
    **dict.fromkeys(("HUGEINT", "UHUGEINT"), "LARGEINT"),
    **dict.fromkeys(("TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"), "TIMESTAMP"),
    **dict.fromkeys(("TIMETZ", "TIME_NS"), "TIME"),
    "BIGNUM": "NUMERIC",
    "INTEGER": "INT",
    "TIMESTAMPTZ": "TIMESTAMPZ",
    "VARCHAR": "STRING",  # OpenMetadata's VARCHAR demands a length
}


def columns_of(fields: Iterable[Field]) -> list[Json]:
    """Once each; like DuckDB, OpenMetadata matches columns without regard to case."""
    columns: dict[str, Json] = {}
    for field in fields:
        column = _column(field)
        columns.setdefault(_key(column), column)
    return list(columns.values())


def _key(column: Json) -> str:
    return str(column["name"]).lower()


def _column(field: Field) -> Json:
    parsed = parse_type(field.type)
    kind = _TYPES.get(parsed.name, "UNKNOWN")
    column: Json = {
        "name": escape(field.name),
        "dataType": kind,
        "dataTypeDisplay": field.type.lower() or "unknown",
    }
    if parsed.list_depth:
        column |= {
            "dataType": "ARRAY",
            "arrayDataType": kind if parsed.list_depth == 1 else "ARRAY",
        }
    elif parsed.precision is not None and (parsed.scale or 0) <= parsed.precision:
        column |= {"precision": parsed.precision, "scale": parsed.scale or 0}
    # The server only notices new children of a column that has a list of them already.
    if field.fields or kind in ("STRUCT", "UNKNOWN"):
        column["children"] = columns_of(field.fields)
    return column


def path_parts(path: str) -> list[str]:
    """`items[].price` is `items` and `price`."""
    return [
        re.sub(r"(?<!\])(?:\[\d*\])+\Z", "", part) for part in split_name(path)[:_MAX_PATH_DEPTH]
    ]


def untyped_field(path: str) -> Field:
    *parents, name = path_parts(path)
    field = Field(name)
    for parent in reversed(parents):
        field = Field(parent, "", (field,))
    return field


def widened(stored: Sequence[Json], seen: Iterable[Field]) -> list[Json]:
    """`stored` and the fields that it lacks. Nothing is retyped: that would cost its lineage."""
    columns = {_key(column): column for column in stored}
    nested: dict[str, list[Field]] = {}
    for field in seen:
        key = escape(field.name).lower()
        if key not in columns:
            columns[key] = _column(field)
        elif field.fields and columns[key].get("children") is not None:
            nested.setdefault(key, []).extend(field.fields)
    for key, fields in nested.items():
        columns[key] = columns[key] | {"children": widened(columns[key]["children"], fields)}
    return list(columns.values())


def redefined(stored: Sequence[Json], wanted: Sequence[Json]) -> list[Json]:
    """`wanted`, with the descriptions, tags and all else that the stored columns have."""
    before = {_key(column): column for column in stored}
    columns = []
    for column in wanted:
        old = before.get(_key(column), {})
        new = {key: value for key, value in old.items() if key not in _TYPE_KEYS} | column
        if "children" in column:
            new["children"] = redefined(old.get("children") or (), column["children"])
        columns.append(new)
    return columns


def walk(
    columns: Sequence[Json], parents: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Json]]:
    for column in columns:
        names = (*parents, column["name"])
        yield names, column
        yield from walk(column.get("children") or (), names)


def retyped(before: Sequence[Json], after: Sequence[Json]) -> set[str]:
    """The columns that the server will delete and add again, as it does when a type changes."""
    old = {names: _type_of(column) for names, column in walk(before)}
    changed: set[tuple[str, ...]] = set()
    for names, column in walk(after):
        if names in old and (names[:-1] in changed or old[names] != _type_of(column)):
            changed.add(names)
    return {fqn(*names) for names in changed}


def _type_of(column: Json) -> tuple[str, str | None]:
    return column["dataType"], column.get("arrayDataType")


class ColumnIndex:
    """Finds the column that an edge's or a tag's path means, or else its nearest parent."""

    def __init__(self, columns: Sequence[Json]) -> None:
        self._find = field_finder(_fields(columns))
        self._names = {tuple(map(unescape, names)): names for names, _ in walk(columns)}

    def __len__(self) -> int:
        return len(self._names)

    def find(self, path: str) -> tuple[str, ...] | None:
        found = self._find(path)
        return self._names[found.parts] if found else None

    def has(self, path: str) -> bool:
        found = self._find(path)
        return bool(found and (found.path == path or len(found.parts) >= len(path_parts(path))))


def _fields(columns: Sequence[Json]) -> tuple[Field, ...]:
    return tuple(
        Field(unescape(column["name"]), "", _fields(column.get("children") or ()))
        for column in columns
    )
