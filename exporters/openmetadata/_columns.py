"""Turning fields into OpenMetadata's columns, and changing stored columns without losing notes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal

from acl_lineage_pipeline._model.columns import Columns
from acl_lineage_pipeline._model.datasets import parse_type, split_name
from acl_lineage_pipeline._model.names import quoted
from acl_lineage_pipeline.facts import Field

from ._api import Json
from ._names import escape, fqn, unescape

_TYPE_KEYS = ("dataType", "arrayDataType", "dataTypeDisplay", "dataLength", "precision", "scale")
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
_CONNECTORS_TYPES = _TYPES | {
    **dict.fromkeys(("HUGEINT", "UHUGEINT", "UBIGINT"), "NUMERIC"),
    "UINTEGER": "BIGINT",
    "USMALLINT": "INT",
    "UTINYINT": "SMALLINT",
    "VARCHAR": "VARCHAR",
    "VARIANT": "JSON",
}


def columns_of(fields: Iterable[Field], *, like_connector: bool = False) -> list[Json]:
    """Convert fields to columns, keeping the first of any names that differ only in case.

    With `like_connector` they get the types that the node's own connector gives them, so that it
    need not retype them when it takes the table over.
    """
    columns: dict[str, Json] = {}
    for field in fields:
        column = _column(field, like_connector)
        columns.setdefault(_key(column), column)
    return list(columns.values())


def _key(column: Json) -> str:
    """Return the name by which OpenMetadata matches a column, which ignores case."""
    return str(column["name"]).lower()


def _column(field: Field, like_connector: bool) -> Json:
    """Convert a field and its members to a column, with the nearest of OpenMetadata's types."""
    parsed = parse_type(field.type)
    kind = (_CONNECTORS_TYPES if like_connector else _TYPES).get(parsed.name, "UNKNOWN")
    column: Json = {
        "name": escape(field.name),
        "dataType": kind,
        "dataTypeDisplay": field.type.lower() or "unknown",
    }
    if parsed.list_depth:
        column |= {
            "dataType": "ARRAY",
            "arrayDataType": kind if parsed.list_depth == 1 or like_connector else "ARRAY",
        }
    elif kind == "VARCHAR":
        column["dataLength"] = 1  # what connectors give for no limit
    elif parsed.precision is not None and (parsed.scale or 0) <= parsed.precision:
        column |= {"precision": parsed.precision, "scale": parsed.scale or 0}
    # The server only notices new children of a column that has a list of them already.
    if field.fields or kind in ("STRUCT", "UNKNOWN"):
        column["children"] = columns_of(field.fields, like_connector=like_connector)
    return column


def model_path(column: str) -> str:
    """Convert a column's escaped name within its table to the path that a fact would use."""
    return column and ".".join(quoted(unescape(name)) for name in split_name(column))


def without_columns(
    columns: Sequence[Json], may_remove: Callable[[str], bool], parents: tuple[str, ...] = ()
) -> list[Json]:
    """Return the columns without those, at any depth, whose path `may_remove` accepts."""
    kept = []
    for column in columns:
        names = (*parents, column["name"])
        if not may_remove(model_path(fqn(*names))):
            children = column.get("children")
            kept.append(
                column | {"children": without_columns(children, may_remove, names)}
                if children
                else column
            )
    return kept


def merge_columns(
    stored: Sequence[Json], wanted: Sequence[Json], retype: Literal["none", "unknown", "all"]
) -> list[Json]:
    """Return the `stored` columns, plus the `wanted` ones that they lack.

    `retype` says which stored columns take the wanted type: none, those of unknown type, or all.
    """
    columns = {_key(column): column for column in stored}
    for column in wanted:
        old = new = columns.setdefault(_key(column), column)
        is_typed = column["dataTypeDisplay"] != "unknown"
        if is_typed and (retype == "all" or (retype == "unknown" and old["dataType"] == "UNKNOWN")):
            new = _retyped(old, column) | {"name": old["name"]}
        if old.get("children") or (column.get("children") and new.get("children") is not None):
            children = merge_columns(
                old.get("children") or (), column.get("children") or (), retype
            )
            new = new | {"children": children}
        columns[_key(column)] = new
    return list(columns.values())


def _retyped(old: Json, column: Json) -> Json:
    """Return `column` with the notes of `old`: all of its members that are not about its type."""
    return {
        key: value for key, value in old.items() if key not in (*_TYPE_KEYS, "children")
    } | column


def replace_columns(stored: Sequence[Json], wanted: Sequence[Json]) -> list[Json]:
    """Return exactly the `wanted` columns, with the notes of stored columns of the same names."""
    before = {_key(column): column for column in stored}
    columns = []
    for column in wanted:
        old = before.get(_key(column), {})
        new = _retyped(old, column)
        if "children" in column:
            new["children"] = replace_columns(old.get("children") or (), column["children"])
        columns.append(new)
    return columns


def walk(
    columns: Sequence[Json], parents: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Json]]:
    """Yield every column at any depth, after the names of its parents and itself."""
    for column in columns:
        names = (*parents, column["name"])
        yield names, column
        yield from walk(column.get("children") or (), names)


def map_columns(
    columns: Sequence[Json],
    change: Callable[[tuple[str, ...], Json], Json],
    parents: tuple[str, ...] = (),
) -> list[Json]:
    """Return the columns with `change(names, column)` applied to each, at any depth."""
    changed = []
    for column in columns:
        names = (*parents, column["name"])
        if children := column.get("children"):
            column = column | {"children": map_columns(children, change, names)}
        changed.append(change(names, column))
    return changed


def columns_losing_links(before: Sequence[Json], after: Sequence[Json]) -> dict[str, str]:
    """Map each column whose links a change would damage to its name afterwards, or to `""`.

    The server deletes a retyped column and adds it again, and so also the columns inside it.
    """
    new = {fqn(*names).lower(): (fqn(*names), _type_of(column)) for names, column in walk(after)}
    changed: dict[str, str] = {}
    for names, column in walk(before):
        name, now = fqn(*names), new.get(fqn(*names).lower(), ("", None))
        if now != (name, _type_of(column)) or fqn(*names[:-1]) in changed:
            changed[name] = now[0]
    return changed


def _type_of(column: Json) -> tuple[str, str | None]:
    return column["dataType"], column.get("arrayDataType")


class ColumnIndex:
    """Looks up a table's columns by a fact's paths."""

    def __init__(self, columns: Sequence[Json]) -> None:
        self._paths = Columns(_fields(columns))
        self._names = {tuple(map(unescape, names)): names for names, _ in walk(columns)}

    def find(self, path: str) -> tuple[str, ...] | None:
        """Return the escaped names of the column at `path` and of its parents, or `None`."""
        found = self._paths.find(path)
        return self._names[found.parts] if found else None

    def nearest(self, path: str) -> tuple[str, ...] | None:
        """Like `find`, but fall back on the nearest struct that would contain the column."""
        found = self._paths.nearest(path)
        return self._names[found.parts] if found else None


def _fields(columns: Sequence[Json]) -> tuple[Field, ...]:
    return tuple(
        Field(unescape(column["name"]), "", _fields(column.get("children") or ()))
        for column in columns
    )
