"""What a backend with one entity for each name should show of a dataset, and may remove from it.

    CREATE OR REPLACE VIEW contacts AS SELECT id FROM people;     -- it had `email` too

The `Wanted` of `contacts` has the column `id`, and since the definition was whole,
`may_remove_column("email")` is true. After a definition with no schema it would be false.

- A dropped dataset has no grants and no edges into it. Its columns are left as they are.
- What was written from an ended life, or from a column that has gone, has edges straight from the
  sources behind it. While the name is dropped, an edge from the name itself may stay. Once the name
  is live again, or if it was renamed, that edge must go.
- A view's edges follow the name.
- A copied struct has an edge for each of its members.
"""

import enum
from functools import cached_property
from typing import Literal, NamedTuple

import attrs

from ..facts import Dataset, DatasetDetails, DatasetId, Field, Job, JobDetails, Origin, Symlink, Tag
from .columns import Columns, parts_of
from .datasets import RoleTag


class Trust(enum.Enum):
    """How much of the history a state has seen."""

    WHOLE = "whole"
    """All of it since the state began."""
    PARTIAL = "partial"
    """It is in memory, or something was evicted."""


class ShownEdge(NamedTuple):
    """A column edge. Both paths are keys of `Wanted.paths.by_path`, of their own datasets."""

    target_field: str
    """Empty for the whole target: a join, filter or group key."""
    source: DatasetId
    source_field: str
    type: str
    subtype: str
    masking: bool
    bridged: bool = False
    """It stands for a path through a life that has ended, other than by a RENAME."""


@attrs.frozen(kw_only=True)
class ShownLineage:
    """A definition's lineage, or that of one statement that writes the dataset."""

    job: Job | None = None
    """`None` for a definition. One job may have several statements."""
    job_details: JobDetails | None = None
    origin: Origin | None = None
    sources: tuple[DatasetId, ...] = ()
    """With or without column edges. None is dropped, and each is in `Work.sources`."""
    edges: tuple[ShownEdge, ...] = ()
    approximate: bool = False
    """Edges may be missing: the sender said so, or an edge names no column of its source."""
    truncated: bool = False
    sql: str = ""
    dialect: str = ""
    time_ns: int = 0
    """When it was first seen."""


@attrs.frozen(kw_only=True)
class Wanted:
    """A dataset as a backend should show it. Only a `may_remove_…` method allows a removal."""

    id: DatasetId
    type: str
    physical: bool
    status: Literal["mentioned", "live", "dropped", "forgotten"]
    """Mentioned: make it if it is missing, but never bring a dropped one back. Live: also bring
    it back, as `renewed()`. Forgotten: remove all that we wrote of it, and our edges from it."""
    defined_by: Literal["", "node", "other"] = ""
    columns: tuple[Field, ...] = ()
    role_tags: frozenset[RoleTag] = frozenset()
    """Each is on the dataset, or on a key of `paths.by_path`."""
    tags: tuple[Tag, ...] = ()
    """Those that are not role tags."""
    symlinks: tuple[Symlink, ...] = ()
    details: DatasetDetails | None = None
    """Its latest description, owners, tests and counts. Paths are keys of `paths.by_path`."""
    definition: ShownLineage | None = None
    writes: tuple[ShownLineage, ...] = ()
    is_abridged: bool = False
    """`writes` has every edge, but leaves out jobs that the backend was given before."""
    time_ns: int = 0
    """The time of its definition or DROP, or else when it was first seen."""
    leaves_a_marker: bool = False
    """If it is dropped and the backend lacks it, make it as dropped: another instance, or this one
    after a restart, may yet mention it."""
    orphans: int = 0
    """How many edges and tags were left out because they name a column that does not exist."""

    columns_complete: bool = False
    grants_complete: bool = False
    roles_with_unknown_fields: frozenset[str] = frozenset()
    definition_complete: bool = False
    writes_complete: bool = False
    ended_sources: frozenset[tuple[DatasetId, tuple[str, ...]]] = frozenset()
    """Sources whose edges must go, each with a removed column's parts, or `()` for all columns."""
    former_columns: frozenset[tuple[str, ...]] = frozenset()
    """The parts of each path that is known to have gone, though it may be back."""
    former_sources: frozenset[DatasetId] = frozenset()
    """The sources from which written edges have been removed."""
    dropped_sources: frozenset[DatasetId] = frozenset()
    """An edge from one of these is left as it is."""
    deleted_facets: frozenset[str] = frozenset()
    """Facets that a producer has cleared, such as `tags`. What this lacks of them is to go."""

    @cached_property
    def paths(self) -> Columns:
        """Its columns at every depth, to look up by path."""
        return Columns(self.columns)

    @property
    def dataset(self) -> Dataset:
        """Its name, columns, symlinks, details and the tags that are not role tags."""
        return Dataset(
            namespace=self.id[0],
            name=self.id[1],
            type=self.type,
            physical=self.physical,
            schema=self.columns,
            tags=self.tags,
            symlinks=self.symlinks,
            details=self.details,
        )

    @property
    def lineages(self) -> tuple[ShownLineage, ...]:
        """Its definition, if it has one, and then its writes."""
        return (self.definition, *self.writes) if self.definition else self.writes

    def renewed(self) -> "Wanted":
        """Return a copy that allows every removal, for a backend that shows an earlier life."""
        return attrs.evolve(
            self,
            columns_complete=bool(self.columns),
            grants_complete=True,
            definition_complete=True,
            writes_complete=True,
        )

    def may_remove_column(self, path: str) -> bool:
        """Tell whether a column that the backend shows is known to have gone."""
        is_known = self.columns_complete or (self.columns and parts_of(path) in self.former_columns)
        return bool(is_known) and self.paths.find(path) is None

    def may_remove_tag(self, role: str, *, on_field: bool) -> bool:
        """Tell whether a role tag that the backend shows, and `role_tags` lacks, may go."""
        return self.grants_complete and not (on_field and role in self.roles_with_unknown_fields)

    def may_remove_edge(
        self,
        source: DatasetId | None,
        source_field: str = "",
        target_field: str = "",
        *,
        defined: bool | None,
    ) -> bool:
        """Tell whether an edge of ours that the backend shows, and `lineages` lack, may go.

        Leave the fields empty for a table edge. `defined` says whether a definition or a write
        made it, and is `None`, like `source`, where the backend cannot tell.
        """
        if target_field and self.columns_complete and not self.paths.nearest(target_field):
            return True
        is_former = source in self.former_sources or parts_of(target_field) in self.former_columns
        if is_former and not defined:
            return True
        if source in self.dropped_sources:
            return False
        parts = parts_of(source_field)
        has_ended = any((source, parts[:n]) in self.ended_sources for n in range(len(parts) + 1))
        as_written = self.writes_complete or has_ended
        if defined is None:
            return as_written and (self.definition_complete or not self.defined_by)
        return self.definition_complete if defined else as_written
