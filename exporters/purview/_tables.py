"""Building a dataset's table and column entities, with their names and role tags."""

import re
from collections import defaultdict
from collections.abc import Iterable
from urllib.parse import unquote

import attrs
import msgspec

from acl_lineage_pipeline._model import Wanted
from acl_lineage_pipeline._model.digests import short_hash
from acl_lineage_pipeline._sync.flat_columns import FlatColumns
from acl_lineage_pipeline._text import first_line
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
    """Return the name of our asset for a dataset, such as `acl://prod/shop.main.orders`."""
    return Ref(DATASET, f"{dataset[0].translate(_ESCAPES)}/{dataset[1].translate(_NAME_ESCAPES)}")


def dataset_of(ref: Ref) -> DatasetId:
    """Return the dataset that `table_ref` gives this name."""
    namespace, _, name = ref.qualified_name.rpartition("/")
    return unquote(namespace), unquote(name)


def is_our_label(label: str) -> bool:
    return label.startswith(_ROLE_LABEL) or label == _DROPPED_LABEL


def cut_bytes(text: str, size: int) -> str:
    """Cut text to at most `size` bytes of UTF-8, ending in `...` if anything is lost."""
    encoded = text.encode()
    return text if len(encoded) <= size else encoded[: size - 3].decode(errors="ignore") + "..."


def fit_name(name: str) -> str:
    """Cut a name that is too long for Purview, and add a hash to keep it apart from others."""
    if len(name.encode()) <= MAX_NAME_BYTES:
        return name
    return f"{cut_bytes(name, MAX_NAME_BYTES - _HASH_BYTES)}-{short_hash(name, _HASH_BYTES - 1)}"


def updated_asset(wanted: Wanted, old: Asset | None) -> tuple[Asset, dict[str, str]]:
    """Return the asset with the wanted columns, state and grants, and each path's column name."""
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
    table = _with_grants(old.table, attributes, grants[""], wanted)
    if wanted.status == "dropped":
        # Marked, not deleted: tools drop and rebuild a table nightly, and Purview has no restore.
        marked = {**table.attributes, "acl_state": DROPPED}
        table = attrs.evolve(table, attributes=marked, labels=frozenset([_DROPPED_LABEL]))
    flat = FlatColumns(wanted, old.columns, fit_name)
    columns = {name: _with_grants(old.columns[name], {}, (), wanted) for name in flat.kept}
    for path, name in flat.names.items():
        column = old.columns.get(flat.shown_as.get(path, "")) or _new_column(table.ref, name)
        new, known = (
            cut_bytes(wanted.paths.by_path[path].type, MAX_VALUE_BYTES),
            column.text("data_type"),
        )
        data_type = (new or known) if knows_types else (known or new)
        columns[name] = _with_grants(
            column, {"name": name, "data_type": data_type}, grants[path], wanted
        )
    return attrs.evolve(old, table=table, columns=_check_column_count(columns)), flat.names


def updated_source(wanted: Wanted, old: Asset) -> tuple[Asset, dict[str, str]]:
    """Return a source's asset with the columns that it lacks, and each path's column name."""
    flat, columns = FlatColumns(wanted, old.columns, fit_name), dict(old.columns)
    # A view may go on naming a column that its source's definition has removed.
    if wanted.physical or wanted.defined_by or old.state != DEFINED or not old.columns:
        grants = _grants_by_path(wanted)
        for path in flat.names.keys() - flat.shown_as.keys():
            name, data_type = flat.names[path], wanted.paths.by_path[path].type
            attributes = {"name": name, "data_type": cut_bytes(data_type, MAX_VALUE_BYTES)}
            column = _new_column(old.table.ref, name)
            columns[name] = _with_grants(column, attributes, grants[path], wanted)
    names = {path: name for path, name in flat.names.items() if name in columns}
    return attrs.evolve(old, columns=_check_column_count(columns)), names


def grants_of(entity: Entity) -> set[Grant]:
    """Parse an entity's grants from its `acl_roles` attribute. A spoilt one has none."""
    try:
        roles = msgspec.json.decode(entity.text("acl_roles") or "{}", type=dict[str, list[str]])
    except (msgspec.DecodeError, RecursionError):
        return set()
    return {(role, value) for role, values in roles.items() for value in values}


def label(role: str, value: str) -> str:
    """Return the label for a grant, with a hash if the role is too long or has odd characters."""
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
    ref = Ref(COLUMN, fit_name(f"{table.qualified_name}#{name.translate(_ESCAPES)}"))
    return Entity(ref, {}, table=table)


def _with_grants(
    old: Entity, attributes: dict[str, str], grants: Iterable[Grant], wanted: Wanted
) -> Entity:
    """Return `old` with these attributes and grants, and its grants that may not be removed."""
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


def check_name_size(ref: Ref) -> Ref:
    """Return `ref`, or raise `Rejected` if it is too long. A table's name is never cut."""
    if (size := len(ref.qualified_name.encode())) > MAX_NAME_BYTES:
        name = first_line(ref.qualified_name, 120)
        raise Rejected(f"the name {name} has {size} bytes; Purview takes {MAX_NAME_BYTES}")
    return ref


def _check_column_count(columns: dict[str, Entity]) -> dict[str, Entity]:
    if len(columns) > MAX_COLUMNS:
        raise Rejected(f"a dataset has {len(columns)} columns; Purview takes {MAX_COLUMNS}")
    return columns


def _plain(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "-", text)
