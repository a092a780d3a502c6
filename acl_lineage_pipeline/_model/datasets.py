"""Helpers for names, column types and role tags that every catalog's exporter needs.

    CREATE TABLE mart."q4.final".scores (totals DECIMAL(9, 2)[]);

has a name of three parts, and a column whose `ColumnType` is a DECIMAL one list deep.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import attrs

from ..facts import Dataset, DatasetId, Edge, Fact, Field
from .digests import short_hash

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
    """Split a name at its dots: `mart."q4.final".Scores` gives `mart`, `q4.final`, `Scores`."""
    if '"' not in name:
        return tuple(name.split("."))
    parts = []
    position = 0
    while position <= len(name):
        match = _PART.match(name, position)
        assert match  # the second branch matches anywhere
        parts.append(match[2] if match[1] is None else match[1].replace('""', '"'))
        position = match.end() + 1
    return tuple(parts)


def shortened(name: str, limit: int) -> str:
    """Cut a name that is longer than `limit` to its start and a hash of the whole."""
    return name if len(name) <= limit else f"{name[: limit - 17]}-{short_hash(name, 16)}"


@attrs.frozen
class ColumnType:
    """A column's type, taken apart so that a backend can map it to its own."""

    name: str
    """DuckDB's own upper-case name, of the element if it is a list; empty when unknown."""
    list_depth: int = 0
    precision: int | None = None
    scale: int | None = None


def parse_type(text: str) -> ColumnType:
    """Parse a type such as `numeric(9,2)[]`, and give an alias DuckDB's own name."""
    element, depth = _without_lists(text.strip())
    match = _TYPE.fullmatch(element)
    name = " ".join((match[1] + (match[3] or "") if match else element).upper().split())
    name = _ALIASES.get(name, name)
    digits = re.fullmatch(r"\s*(\d{1,3})\s*(?:,\s*(\d{1,3})\s*)?", (match and match[2]) or "")
    if name == "DECIMAL" and digits:
        return ColumnType(name, depth, int(digits[1]), int(digits[2] or 0))
    return ColumnType(name, depth)


def _without_lists(text: str) -> tuple[str, int]:
    """Cut the list marks off the end of a type or name, and count them."""
    end, depth = len(text), 0
    while text.endswith("]", 0, end) and (start := text.rfind("[", 0, end)) >= 0:
        if not _LISTS.match(text, start, end):
            break
        end, depth = start, depth + 1
    return text[:end], depth


@attrs.frozen
class FlatField:
    """A column or struct member, with its whole path."""

    path: str
    """As edges and tags spell it: `address.city`, `items[].price`."""
    parts: tuple[str, ...]
    type: str


def flatten(schema: Iterable[Field]) -> list[FlatField]:
    """List the fields at every depth, once each, a struct before its members."""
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


def field_finder(schema: Iterable[Field]) -> Callable[[str], FlatField | None]:
    """Return a function that finds a path's field, or else its nearest listed parent."""
    fields = flatten(schema)
    by_path = {field.path: field for field in fields}
    by_parts = {tuple(part.lower() for part in field.parts): field for field in reversed(fields)}
    deepest = max(map(len, by_parts), default=0)

    def find(path: str) -> FlatField | None:
        if path in by_path:
            return by_path[path]
        parts = tuple(_without_lists(part)[0].lower() for part in split_name(path)[: deepest + 1])
        return next(filter(None, (by_parts.get(parts[:n]) for n in range(len(parts), 0, -1))), None)

    return find


def respelled(edges: Iterable[Edge], spell: Callable[[int, str], str]) -> tuple[Edge, ...]:
    """Rename both fields of each edge to `spell(index of its dataset, path)`."""
    return tuple(
        attrs.evolve(
            edge,
            source_field=edge.source_field and spell(edge.source, edge.source_field),
            target_field=edge.target_field and spell(edge.target, edge.target_field),
        )
        for edge in edges
    )


def merge_fields(known: Sequence[Field], seen: Sequence[Field]) -> tuple[Field, ...]:
    """Append to `known` the columns whose exact names only `seen` has."""
    merged: dict[str, Field] = {}
    for field in (*known, *seen):
        merged.setdefault(field.name, field)
    return tuple(merged.values())


def is_dropped(dataset: Dataset, definitions: Mapping[DatasetId, Fact]) -> bool:
    """Tell whether the dataset's entry in `definitions` is a DROP."""
    definition = definitions.get(dataset.id)
    return definition is not None and definition.is_drop


def completed(dataset: Dataset, definitions: Mapping[DatasetId, Fact]) -> Dataset | None:
    """Return a run's dataset as its definition describes it, plus the columns only the run has.

    Return `None` if `definitions` has none for it, or has a DROP.
    """
    definition = definitions.get(dataset.id)
    if definition is None or definition.is_drop or (defined := definition.target) is None:
        return None
    return attrs.evolve(
        defined, lifecycle=dataset.lifecycle, schema=merge_fields(defined.schema, dataset.schema)
    )


@attrs.frozen(order=True)
class RoleTag:
    """One thing that a role may do with a dataset, or sees of a field."""

    field: str
    """A field path, or empty for the dataset."""
    role: str
    value: str
    """On a field `visible` or `masked`; on the dataset one capability, or `rls`."""


def role_tags(dataset: Dataset) -> list[RoleTag]:
    """Split a dataset's `acl.role.*` tags into one `RoleTag` for each value, sorted."""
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
