"""A dataset's record as format 1 stored it, and its upgrade. Other records have not changed."""

from typing import Literal

import msgspec

from ..facts import Field, Symlink, Tag
from .state import (
    Completeness,
    DatasetState,
    Former,
    FrozenSource,
    Grant,
    InForce,
    Key,
    Life,
    Status,
    StoredLineage,
    Version,
    Withheld,
)


class DatasetState1(msgspec.Struct, array_like=True, tag=1, tag_field="record"):
    """The fields of format 1, in their stored order."""

    key: Key
    name: str
    type: str
    physical: bool
    status: Status
    life: int
    defined_by: Literal["", "node", "other"]
    version: Version | None
    last_drop: Version | None
    columns: tuple[Field, ...]
    columns_complete: bool
    grants: tuple[Grant, ...] | None
    definition: StoredLineage | None
    definition_complete: bool
    writes: tuple[StoredLineage, ...]
    writes_complete: bool
    writes_lost: bool
    frozen_sources: dict[str, FrozenSource]
    withheld: tuple[Withheld, ...]
    tags: tuple[Tag, ...]
    symlinks: tuple[Symlink, ...]
    lifecycle: str
    former_names: tuple[str, ...]
    shares_name: bool
    named_by_node: bool
    digest: bytes
    revision: int
    overwritten_ns: int
    began_ns: int
    queue_position: int
    defined_columns: int = 0
    former_columns: tuple[str, ...] = ()
    former_sources: tuple[Key, ...] = ()

    def upgraded(self) -> DatasetState:
        """Return the same dataset as today's record."""
        unmoved = set(self.__struct_fields__) & set(DatasetState.__struct_fields__) - {"life"}
        listed_at = self.version if self.columns_complete and self.defined_columns else None
        former_names = tuple((self.key[1], name) for name in self.former_names)
        return DatasetState(
            **{name: getattr(self, name) for name in unmoved},
            life=Life(self.life, self.began_ns, self.last_drop, self.overwritten_ns),
            complete=Completeness(
                self.columns_complete, self.definition_complete, self.writes_complete
            ),
            in_force=InForce(self.lifecycle, self.digest, self.revision, listed_at),
            former=Former(former_names, self.former_columns, self.former_sources),
        )
