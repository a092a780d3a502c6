"""A dataset as entities: its names, its columns and its role tags."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

import msgspec

from acl_lineage_pipeline.cache import short_hash
from acl_lineage_pipeline.datasets import RoleTag, field_finder, flatten, role_tags
from acl_lineage_pipeline.errors import Rejected
from acl_lineage_pipeline.facts import Dataset

from ._model import COLUMN, DATASET, MAX_COLUMNS, Entity, Ref

DEFINED, REFERENCED, DROPPED = "defined", "referenced", "dropped"

_ROLE_LABEL = "acl_role_"
_DROPPED_LABEL = "acl_dropped"
_MAX_LABEL = 50

# Purview rewrites braces itself; the others would let two datasets or columns share a name.
_ESCAPES = {ord(character): f"%{ord(character):02X}" for character in "%#{}"}
_NAME_ESCAPES = _ESCAPES | {ord("/"): "%2F"}


def table_ref(dataset: Dataset) -> Ref:
    name = dataset.name.translate(_NAME_ESCAPES)
    return Ref(DATASET, f"{dataset.namespace.translate(_ESCAPES)}/{name}")


def is_our_label(label: str) -> bool:
    return label.startswith(_ROLE_LABEL) or label == _DROPPED_LABEL


def table(dataset: Dataset, state: str, tags: Iterable[RoleTag] = ()) -> Entity:
    attributes = {
        "name": dataset.name,
        "acl_namespace": dataset.namespace,
        "acl_state": state,
        "acl_roles": _roles(tags),
    }
    if state == DROPPED:  # a DROP calls a view a table, so the type stays as it was
        return Entity(table_ref(dataset), attributes, frozenset([_DROPPED_LABEL]))
    return Entity(table_ref(dataset), attributes | {"acl_type": dataset.type}, _labels(tags))


def columns(
    dataset: Dataset, types: Mapping[str, str], tags: Mapping[str, list[RoleTag]] | None = None
) -> list[Entity]:
    """One flat column for each path, since Purview's lineage matches columns by bare name."""
    owner = table_ref(dataset)
    if len(types) > MAX_COLUMNS:
        raise Rejected(f"a dataset has {len(types)} columns; Purview takes {MAX_COLUMNS}")
    entities = []
    for path, data_type in types.items():
        own = (tags or {}).get(path, [])
        ref = Ref(COLUMN, f"{owner.qualified_name}#{path.translate(_ESCAPES)}")
        attributes = {"name": path, "data_type": data_type, "acl_roles": _roles(own)}
        entities.append(Entity(ref, attributes, _labels(own), table=owner))
    return entities


def column_types(dataset: Dataset, paths: Iterable[str] = ()) -> dict[str, str]:
    """The schema's columns, then those of `paths` that it does not cover, untyped."""
    find = field_finder(dataset.schema)
    types = {field.path: field.type for field in flatten(dataset.schema) if field.path}
    return types | {path: "" for path in paths if not find(path)}


def definition(dataset: Dataset) -> list[Entity]:
    """The table, then its columns."""
    find, types = field_finder(dataset.schema, or_parent=False), column_types(dataset)
    tags: dict[str, list[RoleTag]] = defaultdict(list)
    for tag in role_tags(dataset):
        path = tag.field
        if path and path not in types:
            path = field.path if (field := find(path)) else path
            types.setdefault(path, "")
        tags[path].append(tag)
    return [table(dataset, DEFINED, tags[""]), *columns(dataset, types, tags)]


def _roles(tags: Iterable[RoleTag]) -> str:
    values: dict[str, list[str]] = defaultdict(list)
    for tag in tags:
        values[tag.role].append(tag.value)
    return msgspec.json.encode(values).decode() if values else ""


def _labels(tags: Iterable[RoleTag]) -> frozenset[str]:
    return frozenset(_label(tag.role, tag.value) for tag in tags)


def _label(role: str, value: str) -> str:
    """A label is short and plain, so any other role is told apart by a hash."""
    label = f"{_ROLE_LABEL}{role}_{value}"
    if len(label) <= _MAX_LABEL and _plain(label) == label:
        return label
    ending = f"-{short_hash([role, value])}_{_plain(value)[:12]}"
    return f"{_ROLE_LABEL}{_plain(role)}"[: _MAX_LABEL - len(ending)] + ending


def _plain(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "-", text)
