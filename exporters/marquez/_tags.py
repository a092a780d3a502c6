"""Role tags in Marquez, where a tag is a bare name and is upper-cased on a column."""

from collections import defaultdict
from collections.abc import Collection, Mapping

import msgspec

from acl_lineage_pipeline._model import Wanted
from acl_lineage_pipeline._model.datasets import ROLE_TAG_PREFIX, RoleTag, role_tags
from acl_lineage_pipeline._model.digests import short_hash
from acl_lineage_pipeline.facts import Dataset, Tag
from acl_lineage_pipeline.openlineage import PRODUCER, Event, facet

from ._stored import PlacedTag, StoredDataset

DROPPED: PlacedTag = ("", "acl.dropped")
"""Marquez's pages do not show its own flag for a DROP."""


def is_our_tag(placed: PlacedTag) -> bool:
    """Return whether a tag is a role tag or `acl.dropped`, which only we add and remove."""
    return placed == DROPPED or placed[1].lower().startswith(ROLE_TAG_PREFIX)


def describe_tag(placed: PlacedTag) -> str:
    """Spell a role tag for a plan, such as `analyst masked on ssn`."""
    column, tag = placed
    words = (tag.lower() if column else tag).removeprefix(ROLE_TAG_PREFIX).replace("=", " ")
    return f"{words} on {column}" if column else words


def placed_tags(wanted: Wanted, names: Mapping[str, str]) -> set[PlacedTag]:
    """Spell the wanted role tags for Marquez, on the dataset and on the columns in `names`."""
    return {
        (names[tag.field], _column_tag_prefix(tag.role) + tag.value.upper())
        if tag.field
        else ("", f"{ROLE_TAG_PREFIX}{tag.role}={tag.value}")
        for tag in wanted.role_tags
        if not tag.field or tag.field in names
    }


def kept_tags(wanted: Wanted, stored: StoredDataset, columns: Collection[str]) -> set[PlacedTag]:
    """Return the stored tags to keep: people's, and the role tags that may not be removed."""

    def stays(column: str, tag: str) -> bool:
        unknown = (
            r for r in wanted.roles_with_unknown_fields if tag.startswith(_column_tag_prefix(r))
        )
        is_shown = not column or column in columns
        return is_shown and not wanted.may_remove_tag(next(unknown, ""), on_field=bool(column))

    return {tag for tag in stored.tags - {DROPPED} if not is_our_tag(tag) or stays(*tag)}


def tags_facet(wanted: Wanted, old: Event | None) -> Event | None:
    """Build the `tags` facet, which has the tags as the node spelled them.

    It keeps the tags of `old` that may not be removed, and is `old` itself if nothing changes.
    """
    had = _tags_in(old) if old and old.get("_producer") == PRODUCER else None
    if had is None and not (wanted.role_tags or wanted.tags):
        return old
    had_roles = set(role_tags(Dataset(namespace="", name="", physical=False, tags=had or ())))
    had_others = {tag for tag in had or () if not tag.key.startswith(ROLE_TAG_PREFIX)}
    kept = (t for t in had_roles if not wanted.may_remove_tag(t.role, on_field=bool(t.field)))
    roles = {*wanted.role_tags, *kept}
    knows_all = wanted.grants_complete or "tags" in wanted.deleted_facets
    others = set(wanted.tags) | (set() if knows_all else had_others)
    if (roles, others) == (had_roles, had_others):
        return old
    listed = [*_node_tags(roles), *sorted(others, key=lambda t: (t.field, t.key, t.value))]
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


def _node_tags(roles: set[RoleTag]) -> list[Tag]:
    """Group role tags as a node sends them, such as `acl.role.etl` = `insert,select`."""
    values = defaultdict(list)
    for tag in sorted(roles):
        is_rls = tag.value == "rls" and not tag.field
        key = ROLE_TAG_PREFIX + tag.role + ".rls" * is_rls
        values[key, tag.field].append("true" if is_rls else tag.value)
    return [Tag(key, ",".join(each), field) for (key, field), each in values.items()]


def _column_tag_prefix(role: str) -> str:
    """Return the upper-cased start of a role's column tags, such as `ACL.ROLE.ETL=`.

    A hash keeps the role `Analyst` apart from `analyst`.
    """
    mark = "" if role.upper().lower() == role else f"~{short_hash(role)}"
    return f"{ROLE_TAG_PREFIX}{role}{mark}=".upper()
