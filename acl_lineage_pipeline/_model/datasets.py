"""Names, fields, types and role tags, as every catalog's exporter needs them."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import attrs

from .._cache import short_hash
from ..facts import Dataset, DatasetId, Edge, Fact, Field

__all__ = [
    "ROLE_TAG_PREFIX",
    "ColumnType",
    "FlatField",
    "RoleTag",
    "completed",
    "diff_tags",
    "field_finder",
    "flatten",
    "is_dropped",
    "merge_fields",
    "parse_type",
    "read_paths",
    "respelled",
    "role_tags",
    "shortened",
    "split_name",
]

ROLE_TAG_PREFIX = "acl.role."

_PART = re.compile(r'"((?:[^"]|"")*+)"(?:\[\d*\])*(?=\.|\Z)|([^.]*)')
_LISTS = re.compile(r"(?:\[\d*\])+\Z")
_TYPE = re.compile(r"([^(]*)(?:\((.*)\)(.*))?", re.DOTALL)
_ALIASES = {
    "BOOL": "BOOLEAN",
    "BPCHAR": "VARCHAR",
    "BYTEA": "BLOB",
    "CHAR": "VARCHAR",
    "DATETIME": "TIMESTAMP",
    "FLOAT4": "FLOAT",
    "FLOAT8": "DOUBLE",
    "INT": "INTEGER",
    "INT2": "SMALLINT",
    "INT4": "INTEGER",
    "INT8": "BIGINT",
    "NUMERIC": "DECIMAL",
    "REAL": "FLOAT",
    "STRING": "VARCHAR",
    "TEXT": "VARCHAR",
    "TIME WITH TIME ZONE": "TIMETZ",
    "TIMESTAMP WITH TIME ZONE": "TIMESTAMPTZ",
    "VARINT": "BIGNUM",
}


def split_name(name: str) -> tuple[str, ...]:
    """`mart."q4.final".Scores` is `mart`, `q4.final` and `Scores`."""
    parts = []
    position = 0
    while position <= len(name):
        match = _PART.match(name, position)
        assert match  # the second branch matches anywhere
        parts.append(match[2] if match[1] is None else match[1].replace('""', '"'))
        position = match.end() + 1
    return tuple(parts)


def shortened(name: str, limit: int) -> str:
    """`name` if it has at most `limit` characters, or else its start and a hash of the whole."""
    return name if len(name) <= limit else f"{name[: limit - 17]}-{short_hash(name, 16)}"


@attrs.frozen
class ColumnType:
    name: str
    """DuckDB's own upper-case name, of the element if it is a list; empty when unknown."""
    list_depth: int = 0
    precision: int | None = None
    scale: int | None = None


def parse_type(text: str) -> ColumnType:
    element, depth = _without_lists(text.strip())
    match = _TYPE.fullmatch(element)
    name = " ".join((match[1] + (match[3] or "") if match else element).upper().split())
    name = _ALIASES.get(name, name)
    digits = re.fullmatch(r"\s*(\d{1,3})\s*(?:,\s*(\d{1,3})\s*)?", (match and match[2]) or "")
    if name == "DECIMAL" and digits:
        return ColumnType(name, depth, int(digits[1]), int(digits[2] or 0))
    return ColumnType(name, depth)


def _without_lists(text: str) -> tuple[str, int]:
    end, depth = len(text), 0
    while text.endswith("]", 0, end) and (start := text.rfind("[", 0, end)) >= 0:
        if not _LISTS.match(text, start, end):
            break
        end, depth = start, depth + 1
    return text[:end], depth


@attrs.frozen
class FlatField:
    path: str
    """As edges and tags spell it: `address.city`, `items[].price`."""
    parts: tuple[str, ...]
    type: str


def flatten(schema: Iterable[Field]) -> list[FlatField]:
    """Every field at every depth, once each, a parent before its children."""
    flat: dict[str, FlatField] = {}
    for field in _walk(schema, "", ()):
        flat.setdefault(field.path, field)
    return list(flat.values())


def _walk(fields: Iterable[Field], prefix: str, parents: tuple[str, ...]) -> Iterator[FlatField]:
    for field in fields:
        flat = FlatField(prefix + field.name, (*parents, field.name), field.type)
        yield flat
        if field.fields:
            lists = "[]" * parse_type(field.type).list_depth
            yield from _walk(field.fields, f"{flat.path}{lists}.", flat.parts)


def field_finder(
    schema: Iterable[Field], *, or_parent: bool = True
) -> Callable[[str], FlatField | None]:
    """A look-up from an edge's or tag's path to its field, or else its nearest listed parent.

    Turn `or_parent` off for a tag: what a role sees of a member, it need not see of the struct.
    """
    fields = flatten(schema)
    by_path = {field.path: field for field in fields}
    by_parts = {tuple(part.lower() for part in field.parts): field for field in reversed(fields)}
    deepest = max(map(len, by_parts), default=0)

    def find(path: str) -> FlatField | None:
        if path in by_path:
            return by_path[path]
        parts = tuple(_without_lists(part)[0].lower() for part in split_name(path)[: deepest + 1])
        if not or_parent:
            return by_parts.get(parts)
        return next(filter(None, (by_parts.get(parts[:n]) for n in range(len(parts), 0, -1))), None)

    return find


def read_paths(fact: Fact) -> dict[DatasetId, list[str]]:
    """For each source, the fields that edges start at, once each."""
    paths: dict[DatasetId, dict[str, None]] = {source.id: {} for source in fact.sources}
    for edge in fact.edges:
        if edge.source_field:
            paths[fact.datasets[edge.source].id][edge.source_field] = None
    return {source: list(fields) for source, fields in paths.items()}


def respelled(edges: Iterable[Edge], spell: Callable[[int, str], str]) -> tuple[Edge, ...]:
    """The edges with each field named by `spell(index of its dataset, path)`."""
    return tuple(
        attrs.evolve(
            edge,
            source_field=edge.source_field and spell(edge.source, edge.source_field),
            target_field=edge.target_field and spell(edge.target, edge.target_field),
        )
        for edge in edges
    )


def merge_fields(known: Sequence[Field], seen: Sequence[Field]) -> tuple[Field, ...]:
    """`known` as it is, then the fields that only `seen` has. Nothing shrinks or is retyped."""
    merged: dict[str, Field] = {}
    for field in (*known, *seen):
        merged.setdefault(field.name, field)
    return tuple(merged.values())


def is_dropped(dataset: Dataset, definitions: Mapping[DatasetId, Fact]) -> bool:
    definition = definitions.get(dataset.id)
    return definition is not None and definition.is_drop


def completed(dataset: Dataset, definitions: Mapping[DatasetId, Fact]) -> Dataset | None:
    """A run's view of a dataset, made whole from its definition; `None` if it has no live one."""
    definition = definitions.get(dataset.id)
    if definition is None or definition.is_drop or (defined := definition.target) is None:
        return None
    return attrs.evolve(
        defined, lifecycle=dataset.lifecycle, schema=merge_fields(defined.schema, dataset.schema)
    )


@attrs.frozen(order=True)
class RoleTag:
    field: str
    """A field path, or empty for the dataset."""
    role: str
    value: str
    """On a field `visible` or `masked`; on the dataset one capability, or `rls`."""


def role_tags(dataset: Dataset) -> list[RoleTag]:
    """The `acl.role.*` tags, sorted, with one value each: most catalogs' tags have none."""
    found = set()
    for tag in dataset.tags:
        if not tag.key.startswith(ROLE_TAG_PREFIX):
            continue
        role = tag.key.removeprefix(ROLE_TAG_PREFIX)
        if not tag.field and role.endswith(".rls") and tag.value in ("true", "false"):
            if tag.value == "true":
                found.add(RoleTag("", role.removesuffix(".rls"), "rls"))
        else:
            values = filter(None, map(str.strip, tag.value.split(",")))
            found.update(RoleTag(tag.field, role, value) for value in values)
    return sorted(found)


def diff_tags(
    present: Iterable[str], wanted: Iterable[str], *, ours: Callable[[str], bool]
) -> tuple[list[str], list[str]]:
    """The tags to add and to remove. Only `ours` are ever removed."""
    has, wants = set(present), set(wanted)
    return sorted(wants - has), sorted(filter(ours, has - wants))
