"""The records that format 1 stored differently, and their upgrades."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import msgspec

from ..facts import Dataset, Field, Job, Symlink, Tag
from .state import (
    Completeness,
    DatasetState,
    Ending,
    Former,
    FrozenSource,
    Grant,
    InForce,
    Input,
    Key,
    KeyList,
    Life,
    Status,
    StoredEdge,
    StoredLineage,
    Version,
)


class _Edge1(NamedTuple):
    target_field: str
    source_field: str
    type: str
    subtype: str = ""
    masking: bool = False
    was_masked: bool = False
    """The source field was masked for all of the run's roles."""
    unseen: tuple[str, ...] = ()


class _Input1(msgspec.Struct, array_like=True):
    key: Key
    dataset: Dataset
    edges: tuple[_Edge1, ...] = ()
    frozen_id: str = ""
    suspected: bool = False
    """It was only read under the same parent run as this ingest."""


class _Lineage1(msgspec.Struct, array_like=True):
    inputs: tuple[_Input1, ...] = ()
    job: Job | None = None
    approximate: bool = False
    truncated: bool = False
    sql: str = ""
    dialect: str = ""
    origin: tuple[str, str, str, str] | None = None
    since_ns: int = 0
    fingerprint: bytes = b""
    last_ns: int = 0

    def upgraded(self, for_exposure: bool) -> StoredLineage:
        """Convert this lineage to today's `StoredLineage`.

        Inputs that were only `suspected` are dropped. With `for_exposure` they are kept, and an
        edge from a field that was masked for the run's roles becomes a masking one.
        """

        def edge(old: _Edge1) -> StoredEdge:
            if for_exposure and old.was_masked:
                return StoredEdge(*old[:3], "TRANSFORMATION", True)
            return StoredEdge(*old[:5])

        inputs = tuple(
            Input(each.key, each.dataset, tuple(map(edge, each.edges)), each.frozen_id)
            for each in self.inputs
            if for_exposure or not each.suspected
        )
        return StoredLineage(inputs, *msgspec.structs.astuple(self)[1:])


class _Frozen1(msgspec.Struct, array_like=True):
    ending: Ending
    lineages: tuple[_Lineage1, ...] = ()


class Withheld1(msgspec.Struct, array_like=True):
    """A field that stayed withheld from some roles although no grant in force said so."""

    roles: tuple[str, ...]
    field: str
    how: str
    since_ns: int = 0
    behind: tuple[tuple[Key, str], ...] = ()
    """The columns that the field copied or masked."""
    granted: tuple[str, ...] = ()


class ParentRun1(msgspec.Struct, array_like=True, tag=6, tag_field="record"):
    """What a job outside the node had read and loaded. Ledgers have taken its place."""

    def upgraded(self) -> KeyList:
        """Return an empty record, which is evicted when the run would have been."""
        return KeyList()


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
    definition: _Lineage1 | None
    definition_complete: bool
    writes: tuple[_Lineage1, ...]
    writes_complete: bool
    writes_lost: bool
    frozen_sources: dict[str, _Frozen1]
    withheld: tuple[Withheld1, ...]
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

    def upgraded(self, *, for_exposure: bool = False) -> DatasetState:
        """Convert this record to today's `DatasetState`.

        `for_exposure` gives the form from which a ledger is built: it keeps the inputs that were
        only suspected, and marks as masking the edges from fields that were masked for the run's
        roles.
        """

        def lineages(old: Iterable[_Lineage1]) -> tuple[StoredLineage, ...]:
            return tuple(each.upgraded(for_exposure) for each in old)

        unmoved = set(self.__struct_fields__) & set(DatasetState.__struct_fields__)
        unmoved -= {"life", "definition", "writes", "frozen_sources"}
        listed_at = self.version if self.columns_complete and self.defined_columns else None
        former_names = tuple((self.key[1], name) for name in self.former_names)
        return DatasetState(
            **{name: getattr(self, name) for name in unmoved},
            definition=self.definition.upgraded(for_exposure) if self.definition else None,
            writes=lineages(self.writes),
            frozen_sources={
                name: FrozenSource(source.ending, lineages(source.lineages))
                for name, source in self.frozen_sources.items()
            },
            life=Life(self.life, self.began_ns, self.last_drop, self.overwritten_ns),
            complete=Completeness(
                self.columns_complete, self.definition_complete, self.writes_complete
            ),
            in_force=InForce(self.lifecycle, self.digest, self.revision, listed_at),
            former=Former(former_names, self.former_columns, self.former_sources),
        )
