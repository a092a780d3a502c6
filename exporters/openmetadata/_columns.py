"""Fields as OpenMetadata's columns, and changes to a stored table that keep what people added."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal

from acl_lineage_pipeline._model.columns import Columns
from acl_lineage_pipeline._model.datasets import parse_type, split_name
from acl_lineage_pipeline._model.names import quoted
from acl_lineage_pipeline.facts import Field

from ._api import Json
from ._names import escape, fqn, unescape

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


def model_path(column: str) -> str:
    """A column's name within its table, as a fact would spell it."""
    return column and ".".join(quoted(unescape(name)) for name in split_name(column))


def pruned(
    columns: Sequence[Json], may_remove: Callable[[str], bool], parents: tuple[str, ...] = ()
) -> list[Json]:
    """Without the columns, at any depth, whose paths may be removed."""
    kept = []
    for column in columns:
        names = (*parents, column["name"])
        if not may_remove(model_path(fqn(*names))):
            children = column.get("children")
            kept.append(
                column | {"children": pruned(children, may_remove, names)} if children else column
            )
    return kept


def widened(
    stored: Sequence[Json], wanted: Sequence[Json], retype: Literal["none", "unknown", "all"]
) -> list[Json]:
    """`stored` and the columns that it lacks. `retype` says which may take the wanted type."""
    columns = {_key(column): column for column in stored}
    for column in wanted:
        old = new = columns.setdefault(_key(column), column)
        is_typed = column["dataTypeDisplay"] != "unknown"
        if is_typed and (retype == "all" or (retype == "unknown" and old["dataType"] == "UNKNOWN")):
            new = _retyped(old, column) | {"name": old["name"]}
        if old.get("children") or (column.get("children") and new.get("children") is not None):
            children = widened(old.get("children") or (), column.get("children") or (), retype)
            new = new | {"children": children}
        columns[_key(column)] = new
    return list(columns.values())


def _retyped(old: Json, column: Json) -> Json:
    return {key: value for key, value in old.items() if key not in _TYPE_KEYS} | column


def redefined(stored: Sequence[Json], wanted: Sequence[Json]) -> list[Json]:
    """`wanted`, with the descriptions, tags and all else that the stored columns have."""
    before = {_key(column): column for column in stored}
    columns = []
    for column in wanted:
        old = before.get(_key(column), {})
        new = _retyped(old, column)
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


def replaced(before: Sequence[Json], after: Sequence[Json]) -> dict[str, str]:
    """The columns whose links the server will not keep as they are, each with its name afterwards.

    That is empty for one that goes. One that is retyped is deleted and added again.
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
    """Finds the names of the column that a fact's path means."""

    def __init__(self, columns: Sequence[Json]) -> None:
        self._paths = Columns(_fields(columns))
        self._names = {tuple(map(unescape, names)): names for names, _ in walk(columns)}

    def find(self, path: str) -> tuple[str, ...] | None:
        found = self._paths.find(path)
        return self._names[found.parts] if found else None

    def nearest(self, path: str) -> tuple[str, ...] | None:
        """The column, or else the nearest struct above it that is listed."""
        found = self._paths.nearest(path)
        return self._names[found.parts] if found else None


def _fields(columns: Sequence[Json]) -> tuple[Field, ...]:
    return tuple(
        Field(unescape(column["name"]), "", _fields(column.get("children") or ()))
        for column in columns
    )
