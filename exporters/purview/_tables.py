"""A dataset as entities: its names, its columns and its role tags."""

import re
from collections import defaultdict
from collections.abc import Iterable
from urllib.parse import unquote

import attrs
import msgspec

from acl_lineage_pipeline._model import Wanted
from acl_lineage_pipeline._sync.flat_columns import FlatColumns
from acl_lineage_pipeline._text import first_line, short_hash
from acl_lineage_pipeline.errors import Rejected
from acl_lineage_pipeline.facts import DatasetId

from ._assets import DEFINED, DROPPED, REFERENCED, Asset, Entity, Ref
from ._types import COLUMN, DATASET, MAX_COLUMNS, MAX_NAME_BYTES, MAX_VALUE_BYTES

Grant = tuple[str, str]
"""A role, and one of its rights or what it sees of a column."""

_ROLE_LABEL = "acl_role_"
_DROPPED_LABEL = "acl_dropped"
_MAX_LABEL = 50
_HASH_BYTES = 17

# Purview rewrites braces itself; the others would let two datasets or columns share a name.
_ESCAPES = {ord(character): f"%{ord(character):02X}" for character in "%#{}"}
_NAME_ESCAPES = _ESCAPES | {ord("/"): "%2F"}


def table_ref(dataset: DatasetId) -> Ref:
    return Ref(DATASET, f"{dataset[0].translate(_ESCAPES)}/{dataset[1].translate(_NAME_ESCAPES)}")


def dataset_of(ref: Ref) -> DatasetId:
    """The reverse of `table_ref`."""
    namespace, _, name = ref.qualified_name.rpartition("/")
    return unquote(namespace), unquote(name)


def is_our_label(label: str) -> bool:
    return label.startswith(_ROLE_LABEL) or label == _DROPPED_LABEL


def cut(text: str, size: int) -> str:
    encoded = text.encode()
    return text if len(encoded) <= size else encoded[: size - 3].decode(errors="ignore") + "..."


def fitted(name: str) -> str:
    """A name that is too long is cut, and kept apart from others by a hash."""
    if len(name.encode()) <= MAX_NAME_BYTES:
        return name
    return f"{cut(name, MAX_NAME_BYTES - _HASH_BYTES)}-{short_hash(name, _HASH_BYTES - 1)}"


def as_wanted(wanted: Wanted, old: Asset | None) -> tuple[Asset, dict[str, str]]:
    """The asset with all that `wanted` has, and the name of each path's column."""
    old = old or Asset(Entity(table_ref(wanted.id), {}))
    grants = _grants_by_path(wanted)
    # A definition that this state has not seen may have given the types.
    knows_types = bool(wanted.defined_by or wanted.grants_complete) or old.state != DEFINED
    kind = old.table.text("acl_type")
    if wanted.status != "dropped" and (wanted.defined_by or not kind):
        kind = wanted.type  # a DROP calls a view a table
    attributes = {
        "name": wanted.id[1],
        "acl_namespace": wanted.id[0],
        "acl_state": DEFINED if wanted.defined_by or not knows_types else REFERENCED,
        "acl_type": kind,
    }
    table = _entity(old.table, attributes, grants[""], wanted)
    if wanted.status == "dropped":
        # Marked, not deleted: tools drop and rebuild a table nightly, and Purview has no restore.
        marked = {**table.attributes, "acl_state": DROPPED}
        table = attrs.evolve(table, attributes=marked, labels=frozenset([_DROPPED_LABEL]))
    flat = FlatColumns(wanted, old.columns, fitted)
    columns = {name: _entity(old.columns[name], {}, (), wanted) for name in flat.kept}
    for path, name in flat.names.items():
        column = old.columns.get(flat.shown_as.get(path, "")) or _new_column(table.ref, name)
        new, known = cut(wanted.paths.by_path[path].type, MAX_VALUE_BYTES), column.text("data_type")
        data_type = (new or known) if knows_types else (known or new)
        columns[name] = _entity(
            column, {"name": name, "data_type": data_type}, grants[path], wanted
        )
    return attrs.evolve(old, table=table, columns=_counted(columns)), flat.names


def as_source(wanted: Wanted, old: Asset) -> tuple[Asset, dict[str, str]]:
    """The asset with the columns that it lacks, and the name of each path's column."""
    flat, columns = FlatColumns(wanted, old.columns, fitted), dict(old.columns)
    # A view may go on naming a column that its source's definition has removed.
    if wanted.physical or wanted.defined_by or old.state != DEFINED or not old.columns:
        grants = _grants_by_path(wanted)
        for path in flat.names.keys() - flat.shown_as.keys():
            name, data_type = flat.names[path], wanted.paths.by_path[path].type
            attributes = {"name": name, "data_type": cut(data_type, MAX_VALUE_BYTES)}
            column = _new_column(old.table.ref, name)
            columns[name] = _entity(column, attributes, grants[path], wanted)
    names = {path: name for path, name in flat.names.items() if name in columns}
    return attrs.evolve(old, columns=_counted(columns)), names


def grants_of(entity: Entity) -> set[Grant]:
    """From the exact attribute. One that someone has spoilt holds none."""
    try:
        roles = msgspec.json.decode(entity.text("acl_roles") or "{}", type=dict[str, list[str]])
    except (msgspec.DecodeError, RecursionError):
        return set()
    return {(role, value) for role, values in roles.items() for value in values}


def label(role: str, value: str) -> str:
    """A label is short and plain, so any other role is told apart by a hash."""
    whole = f"{_ROLE_LABEL}{role}_{value}"
    if len(whole) <= _MAX_LABEL and _plain(whole) == whole:
        return whole
    ending = f"-{short_hash([role, value])}_{_plain(value)[:12]}"
    return f"{_ROLE_LABEL}{_plain(role)}"[: _MAX_LABEL - len(ending)] + ending


def _grants_by_path(wanted: Wanted) -> dict[str, list[Grant]]:
    grants = defaultdict(list)
    for tag in wanted.role_tags:
        grants[tag.field].append((tag.role, tag.value))
    return grants


def _new_column(table: Ref, name: str) -> Entity:
    ref = Ref(COLUMN, fitted(f"{table.qualified_name}#{name.translate(_ESCAPES)}"))
    return Entity(ref, {}, table=table)


def _entity(
    old: Entity, attributes: dict[str, str], grants: Iterable[Grant], wanted: Wanted
) -> Entity:
    """`old` with these attributes and grants, and those of its own that may not be removed."""
    on_field = old.table is not None
    kept = (g for g in grants_of(old) if not wanted.may_remove_tag(g[0], on_field=on_field))
    grants = sorted({*grants, *kept})
    values = defaultdict(list)
    for role, value in grants:
        values[role].append(value)
    roles = msgspec.json.encode(values) if values else b""
    if len(roles) > MAX_VALUE_BYTES:
        raise Rejected(
            f"the roles of {first_line(old.ref.qualified_name, 120)} have {len(roles)} bytes; "
            f"Purview takes {MAX_VALUE_BYTES}"
        )
    labels = {label(*grant) for grant in grants}
    if not wanted.grants_complete:
        labels |= old.labels - {_DROPPED_LABEL}
    attributes = {**old.attributes, **attributes, "acl_roles": roles.decode()}
    return attrs.evolve(old, attributes=attributes, labels=frozenset(labels))


def checked(ref: Ref) -> Ref:
    """A table's name is never cut, since it must lead back to the dataset."""
    if (size := len(ref.qualified_name.encode())) > MAX_NAME_BYTES:
        name = first_line(ref.qualified_name, 120)
        raise Rejected(f"the name {name} has {size} bytes; Purview takes {MAX_NAME_BYTES}")
    return ref


def _counted(columns: dict[str, Entity]) -> dict[str, Entity]:
    if len(columns) > MAX_COLUMNS:
        raise Rejected(f"a dataset has {len(columns)} columns; Purview takes {MAX_COLUMNS}")
    return columns


def _plain(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "-", text)
