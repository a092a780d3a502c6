"""Columns as DataHub lists them, which is flat and with dotted paths."""

import re
from collections import Counter
from collections.abc import Iterable

from acl_lineage_pipeline._model.datasets import FlatField, flatten, parse_type, split_name
from acl_lineage_pipeline.facts import Field

from ._api import Json

_LIST_MARKS = re.compile(r"\[\d*\]")
_V2_ANNOTATIONS = re.compile(r"\[(?:version|key|type)=[^\]]*\]\.?")
_KINDS = {
    name: kind
    for kind, names in {
        "Array": "LIST ARRAY",
        "Boolean": "BOOLEAN",
        "Bytes": "BLOB BIT GEOMETRY",
        "Date": "DATE",
        "Enum": "ENUM",
        "Map": "MAP",
        "Number": "TINYINT SMALLINT INTEGER BIGINT HUGEINT UTINYINT USMALLINT UINTEGER UBIGINT "
        "UHUGEINT BIGNUM FLOAT DOUBLE DECIMAL",
        "Record": "STRUCT JSON VARIANT",
        "String": "VARCHAR UUID",
        "Time": "TIME TIMETZ TIME_NS TIMESTAMP TIMESTAMPTZ TIMESTAMP_S TIMESTAMP_MS TIMESTAMP_NS "
        "INTERVAL",
        "Union": "UNION",
    }.items()
    for name in names.split()
}


def typed_paths(schema: Iterable[Field]) -> dict[str, str]:
    """Map each field's DataHub path, such as `items.price` for `items[].price`, to its type."""
    paths: dict[str, str] = {}
    for field in flatten(schema):
        paths.setdefault(".".join(field.parts), field.type)
    paths.pop("", None)
    return paths


def field_paths(fields: Iterable[FlatField]) -> dict[str, str]:
    """Map each of our paths to DataHub's.

    A column named `a.b` loses its quotes, unless a struct `a` has a member `b` too.
    """
    joined = {field.path: ".".join(field.parts) for field in fields}
    uses = Counter(joined.values())
    return {path: path if uses[bare] > 1 and '"' in path else bare for path, bare in joined.items()}


def schema_field(path: str, native_type: str) -> Json:
    """Build one entry of a `schemaMetadata` aspect's fields."""
    parsed = parse_type(native_type)
    kind = "Array" if parsed.list_depth else _KINDS.get(parsed.name, "Null")
    return {
        "fieldPath": path,
        "nativeDataType": native_type,
        "type": {"type": {f"com.linkedin.schema.{kind}Type": {}}},
        "nullable": True,
    }


class ColumnFinder:
    """Finds a path among the columns that DataHub lists, ignoring case and annotations."""

    def __init__(self, paths: Iterable[str]) -> None:
        # Some connectors write `[version=2.0].[type=struct].a`; lineage leaves the brackets out.
        self._exact = dict.fromkeys(_V2_ANNOTATIONS.sub("", path) for path in paths)
        self._folded = {path.lower(): path for path in reversed(self._exact)}
        self._depth = max((path.count(".") for path in self._exact), default=0) + 1

    def listed(self, path: str) -> str | None:
        """Return the listed column at `path`, or else its nearest listed parent, or `None`."""
        if path in self._exact:
            return path
        parts = _parts(path.lower())[: self._depth]
        parents = (".".join(parts[:length]) for length in range(len(parts), 0, -1))
        return next((self._folded[parent] for parent in parents if parent in self._folded), None)

    def spell(self, path: str) -> str:
        """Like `listed`, but fall back on the path itself, without quotes and list marks."""
        return self.listed(path) or plain_path(path)

    def exact(self, path: str) -> str:
        """Return the listed spelling of this very column, or `path` if it is not listed."""
        return path if path in self._exact else self._folded.get(path.lower(), path)


def plain_path(path: str) -> str:
    """Remove the quotes and list marks from a path."""
    return ".".join(_parts(path)) or path


def _parts(path: str) -> list[str]:
    return [_LIST_MARKS.sub("", part) for part in split_name(path)]
