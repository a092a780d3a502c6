"""Value types for Purview's assets, used both for what it holds and for what it should hold."""

from collections.abc import Mapping
from typing import NamedTuple

import attrs

from acl_lineage_pipeline.facts import DatasetId

DEFINED, REFERENCED, DROPPED = "defined", "referenced", "dropped"


class Ref(NamedTuple):
    """An asset's type and qualified name.

    We refer to assets by name, as Purview refuses a stale name but accepts a stale guid.
    """

    type: str
    qualified_name: str


@attrs.frozen
class Entity:
    """A table, column or process, with only the attributes and labels that we write."""

    ref: Ref
    attributes: Mapping[str, str]
    labels: frozenset[str] = frozenset()
    """Only this exporter's own."""
    table: Ref | None = None
    inputs: frozenset[Ref] = frozenset()
    output: Ref | None = None
    guid: str = attrs.field(default="", eq=False)
    """Empty until it is stored."""

    def text(self, attribute: str) -> str:
        return self.attributes.get(attribute, "")


@attrs.frozen
class Asset:
    """A dataset's table, columns and writing processes, which may be ours or a scanner's."""

    table: Entity
    columns: Mapping[str, Entity] = attrs.Factory(dict)
    """By name. Of a scanner's asset, or one that is not `detailed`, only the names are known."""
    writers: Mapping[Ref, Entity] = attrs.Factory(dict)
    """This exporter's processes into it."""
    other_writers: frozenset[str] = frozenset()
    """The names of the processes that other programs report into it."""
    scanned: bool = False
    detailed: bool = True
    """False if it was read only as a source, without its processes."""

    @property
    def state(self) -> str:
        return self.table.text("acl_state")


@attrs.frozen
class Reading:
    """The assets that were read for one batch."""

    assets: Mapping[DatasetId, Asset]
    readers: Mapping[Ref, Entity] = attrs.Factory(dict)
    """This exporter's processes out of the datasets that are to be forgotten."""
