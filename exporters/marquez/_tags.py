"""The tags that the exporter owns. A Marquez tag is a bare name, upper-cased on a column."""

from collections import defaultdict
from collections.abc import Collection, Mapping

import msgspec

from acl_lineage_pipeline._model import Wanted
from acl_lineage_pipeline._model.datasets import ROLE_TAG_PREFIX, RoleTag, role_tags
from acl_lineage_pipeline._text import short_hash
from acl_lineage_pipeline.facts import Dataset, Tag
from acl_lineage_pipeline.openlineage import PRODUCER, Event, facet

from ._stored import Placed, Stored

DROPPED: Placed = ("", "acl.dropped")
"""Marquez's pages do not show its own flag for a DROP."""


def is_ours(placed: Placed) -> bool:
    return placed == DROPPED or placed[1].lower().startswith(ROLE_TAG_PREFIX)


def in_words(placed: Placed) -> str:
    column, tag = placed
    words = (tag.lower() if column else tag).removeprefix(ROLE_TAG_PREFIX).replace("=", " ")
    return f"{words} on {column}" if column else words


def placed_tags(wanted: Wanted, names: Mapping[str, str]) -> set[Placed]:
    """Those of its role tags that stand on the dataset, or on one of the columns in `names`."""
    return {
        (names[tag.field], _on_a_column(tag.role) + tag.value.upper())
        if tag.field
        else ("", f"{ROLE_TAG_PREFIX}{tag.role}={tag.value}")
        for tag in wanted.role_tags
        if not tag.field or tag.field in names
    }


def kept_tags(wanted: Wanted, stored: Stored, columns: Collection[str]) -> set[Placed]:
    """People's tags, and the role tags that may not be removed, on the columns that stay."""

    def stays(column: str, tag: str) -> bool:
        unknown = (r for r in wanted.roles_with_unknown_fields if tag.startswith(_on_a_column(r)))
        is_shown = not column or column in columns
        return is_shown and not wanted.may_remove_tag(next(unknown, ""), on_field=bool(column))

    return {tag for tag in stored.tags - {DROPPED} if not is_ours(tag) or stays(*tag)}


def tags_facet(wanted: Wanted, old: Event | None) -> Event | None:
    """The same tags in the exact words of the node. It is `old` if that says the same."""
    had = _tags_in(old) if old and old.get("_producer") == PRODUCER else None
    if had is None and not (wanted.role_tags or wanted.tags):
        return old
    had_roles = set(role_tags(Dataset(namespace="", name="", physical=False, tags=had or ())))
    had_others = {tag for tag in had or () if not tag.key.startswith(ROLE_TAG_PREFIX)}
    kept = (t for t in had_roles if not wanted.may_remove_tag(t.role, on_field=bool(t.field)))
    roles = {*wanted.role_tags, *kept}
    others = set(wanted.tags) | (set() if wanted.grants_complete else had_others)
    if (roles, others) == (had_roles, had_others):
        return old
    listed = [*_as_the_node_says(roles), *sorted(others, key=lambda t: (t.field, t.key, t.value))]
    source = {} if wanted.physical else {"source": "DUCKDB_ACL"}
    tags = [
        {"key": tag.key, "value": tag.value} | source | ({"field": tag.field} if tag.field else {})
        for tag in listed
    ]
    return facet("TagsDatasetFacet", tags=tags)


def _tags_in(body: Event) -> tuple[Tag, ...]:
    try:
        return msgspec.convert(body.get("tags"), tuple[Tag, ...])
    except msgspec.ValidationError:
        return ()


def _as_the_node_says(roles: set[RoleTag]) -> list[Tag]:
    values = defaultdict(list)
    for tag in sorted(roles):
        is_rls = tag.value == "rls" and not tag.field
        key = ROLE_TAG_PREFIX + tag.role + ".rls" * is_rls
        values[key, tag.field].append("true" if is_rls else tag.value)
    return [Tag(key, ",".join(each), field) for (key, field), each in values.items()]


def _on_a_column(role: str) -> str:
    """A hash keeps `Analyst` apart from `analyst`, once both are upper-cased."""
    mark = "" if role.upper().lower() == role else f"~{short_hash(role)}"
    return f"{ROLE_TAG_PREFIX}{role}{mark}=".upper()
