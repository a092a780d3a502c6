"""The tags that the exporter owns. A Marquez tag is a bare name, upper-cased on a column."""

from acl_lineage_pipeline.cache import short_hash
from acl_lineage_pipeline.datasets import ROLE_TAG_PREFIX, RoleTag, field_finder, role_tags
from acl_lineage_pipeline.facts import Dataset

from ._stored import Placed, Stored

DROPPED: Placed = ("", "acl.dropped")
"""Marquez's pages do not show its own flag for a DROP."""


def is_ours(placed: Placed) -> bool:
    return placed == DROPPED or placed[1].lower().startswith(ROLE_TAG_PREFIX)


def tags_of_definition(dataset: Dataset, stored: Stored) -> tuple[set[Placed], int]:
    """The tags to show, and how many have no column to stand on."""
    if dataset.lifecycle == "DROP":
        return {DROPPED}, 0
    find = field_finder(dataset.schema, or_parent=False)
    wanted, homeless = set(), 0
    for tag in role_tags(dataset):
        column = field.path if tag.field and (field := find(tag.field)) else tag.field
        if not column:
            wanted.add(("", f"{ROLE_TAG_PREFIX}{tag.role}={tag.value}"))
        elif column in stored.columns:
            wanted.add((column, _on_a_column(tag)))
        else:
            homeless += 1
    return wanted, homeless


def _on_a_column(tag: RoleTag) -> str:
    """A hash keeps `Analyst` apart from `analyst`, once both are upper-cased."""
    mark = "" if tag.role.upper().lower() == tag.role else f"~{short_hash(tag.role)}"
    return f"{ROLE_TAG_PREFIX}{tag.role}{mark}={tag.value}".upper()


def tags_after_run(stored: Stored) -> set[Placed]:
    """A run changes no grant, but a write may bring a dropped name back."""
    return {*filter(is_ours, stored.tags - {DROPPED}), *([DROPPED] if stored.dropped else [])}
