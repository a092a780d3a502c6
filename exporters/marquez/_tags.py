"""The tags that the exporter owns. A Marquez tag is a bare name, upper-cased on a column."""

from acl_lineage_pipeline.datasets import ROLE_TAG_PREFIX, field_finder, role_tags, split_name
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
    find = field_finder(dataset.schema)
    wanted, homeless = set(), 0
    for tag in role_tags(dataset):
        name = f"{ROLE_TAG_PREFIX}{tag.role}={tag.value}"
        column = tag.field
        # Never the column that the field lies in: what holds for a part need not for the whole.
        if column and (field := find(column)) and len(field.parts) == len(split_name(column)):
            column = field.path
        if not column:
            wanted.add(("", name))
        elif column in stored.columns:
            wanted.add((column, name.upper()))
        else:
            homeless += 1
    return wanted, homeless


def tags_after_run(stored: Stored) -> set[Placed]:
    """A run changes no grant, but a write may bring a dropped name back."""
    return {*filter(is_ours, stored.tags - {DROPPED}), *([DROPPED] if stored.dropped else [])}
