"""Columns as DataHub lists them: flat, with dotted paths."""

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
    """Each field's type by its path. DataHub nests `items.price` under `items`, not `items[]`."""
    paths: dict[str, str] = {}
    for field in flatten(schema):
        paths.setdefault(".".join(field.parts), field.type)
    paths.pop("", None)
    return paths


def field_paths(fields: Iterable[FlatField]) -> dict[str, str]:
    """DataHub's path for each of ours. The column `a.b` keeps its quotes only beside a struct's."""
    joined = {field.path: ".".join(field.parts) for field in fields}
    uses = Counter(joined.values())
    return {path: path if uses[bare] > 1 and '"' in path else bare for path, bare in joined.items()}


def schema_field(path: str, native_type: str) -> Json:
    parsed = parse_type(native_type)
    kind = "Array" if parsed.list_depth else _KINDS.get(parsed.name, "Null")
    return {
        "fieldPath": path,
        "nativeDataType": native_type,
        "type": {"type": {f"com.linkedin.schema.{kind}Type": {}}},
        "nullable": True,
    }


class Columns:
    """Finds the listed column that an edge's or a tag's path means."""

    def __init__(self, paths: Iterable[str]) -> None:
        # Some connectors write `[version=2.0].[type=struct].a`; lineage leaves the brackets out.
        self._exact = dict.fromkeys(_V2_ANNOTATIONS.sub("", path) for path in paths)
        self._folded = {path.lower(): path for path in reversed(self._exact)}
        self._depth = max((path.count(".") for path in self._exact), default=0) + 1

    def listed(self, path: str) -> str | None:
        """The column itself or, failing that, its nearest listed parent."""
        if path in self._exact:
            return path
        parts = _parts(path.lower())[: self._depth]
        parents = (".".join(parts[:length]) for length in range(len(parts), 0, -1))
        return next((self._folded[parent] for parent in parents if parent in self._folded), None)

    def spell(self, path: str) -> str:
        return self.listed(path) or plain(path)

    def own(self, path: str) -> str:
        """The column as it is listed, and never its parent."""
        return path if path in self._exact else self._folded.get(path.lower(), path)


def plain(path: str) -> str:
    return ".".join(_parts(path)) or path


def _parts(path: str) -> list[str]:
    return [_LIST_MARKS.sub("", part) for part in split_name(path)]
