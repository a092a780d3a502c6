"""The records that the model's state is made of, and their stored form.

They are stored as arrays, so a new field goes last and has a default.
"""

import zlib
from typing import Literal, NamedTuple, Protocol

import msgspec

from ..facts import Dataset, DatasetId, Fact, Field, Job, Symlink, Tag

FORMAT_VERSION = 1

Key = tuple[str, str, str]
"""A record's kind, namespace and name. A node's names are in lower case."""

TABLE, FUNCTION, SOURCE = "table", "function", "source"
"""The kinds of key that users know: a table, view or file; a table function; an attached source."""

Status = Literal["mentioned", "live", "dropped"]
Ending = Literal["dropped", "renamed", "column", "redefined"]


class _Value(msgspec.Struct, frozen=True, array_like=True, gc=False):
    pass


class Version(NamedTuple):
    """Where a fact stands in time."""

    time_ns: int
    node: str = ""
    seq: int | None = None

    def is_before(self, other: "Version") -> bool:
        """By time, then by `seq` on one node. What is not before counts as later, by arrival."""
        if self.time_ns != other.time_ns:
            return self.time_ns < other.time_ns
        if self.node != other.node or self.seq is None or other.seq is None:
            return False
        return self.seq < other.seq

    def is_same_fact(self, other: "Version") -> bool:
        return self.seq is not None and self == other


class StoredEdge(NamedTuple):
    """A column edge, with its paths spelled as `columns.Columns` spells them."""

    target_field: str
    """Empty for the whole target: a join, filter or group key."""
    source_field: str
    """Empty for an opaque source."""
    type: str
    subtype: str = ""
    masking: bool = False
    was_masked: bool = False
    """The source field was masked for all of the run's roles when it ran."""
    unseen: tuple[str, ...] = ()
    """The members of the source field that were masked or hidden for all of the run's roles."""


class Input(_Value, frozen=True):
    """One source of a definition or a write. With no links, only the table is known."""

    key: Key
    dataset: Dataset
    """Its name, type and `physical` flag, as the fact gave them."""
    edges: tuple[StoredEdge, ...] = ()
    frozen_id: str = ""
    """Empty for the source as it is now, or else a key of `DatasetState.frozen_sources`."""
    suspected: bool = False
    """It was only read under the same parent run as this ingest. No catalog draws it."""


class StoredLineage(_Value, frozen=True):
    """What one definition, or one statement however often it runs, is made from."""

    inputs: tuple[Input, ...] = ()
    job: Job | None = None
    """`None` for a definition."""
    approximate: bool = False
    truncated: bool = False
    sql: str = ""
    dialect: str = ""
    origin: tuple[str, str, str, str] | None = None
    """Another producer's URI, processing type, integration and job type."""
    since_ns: int = 0
    """When it was first seen."""
    shape: bytes = b""
    """A digest by which a repeat of the statement is known at little cost."""
    last_ns: int = 0
    """When another producer last ran it, which decides whether an overwrite ends it."""


class FrozenSource(_Value, frozen=True):
    """What a source was made from when it ended, as far as its reader used it.

    After a "redefined" the source lives on, and its reader has a second input for that.
    """

    ending: Ending
    lineages: tuple[StoredLineage, ...] = ()


class Grant(_Value, frozen=True):
    """What one role may do with a dataset."""

    role: str
    rights: tuple[str, ...] = ()
    """Its capabilities, such as `select`, and `rls` when its rows are filtered."""
    fields: dict[str, tuple[str, ...]] | None = None
    """The paths that are `visible` and those that are `masked`. `None` is unknown."""
    since_ns: int = 0
    """When the role got the grant."""
    changed: dict[str, int] = {}
    """When each field's tag last changed, if that was later."""


class Withheld(_Value, frozen=True):
    """A field that stays withheld from some roles although no grant in force says so."""

    roles: tuple[str, ...]
    field: str
    how: str
    since_ns: int = 0
    behind: tuple[tuple[Key, str], ...] = ()
    """The columns that the field copied or masked."""
    granted: tuple[str, ...] = ()
    """The roles that could select from the dataset when the mask lapsed."""


class DatasetState(_Value, frozen=True, tag=1, tag_field="record"):
    """All that is known of one name."""

    key: Key
    name: str
    """As its definition spells it, or else as it was first seen."""
    type: str
    physical: bool
    status: Status = "mentioned"
    life: int = 1
    defined_by: Literal["", "node", "other"] = ""
    version: Version | None = None
    """Of the definition or DROP in force."""
    ended: Version | None = None
    """Where the last life ended: an earlier write belongs to that one."""
    columns: tuple[Field, ...] = ()
    columns_complete: bool = False
    grants: tuple[Grant, ...] | None = None
    """`None` is unknown, which is not the same as none."""
    definition: StoredLineage | None = None
    definition_complete: bool = False
    writes: tuple[StoredLineage, ...] = ()
    writes_complete: bool = False
    """We saw this life begin, or saw it overwritten, so no earlier write can be missing."""
    writes_lost: bool = False
    """It had more distinct writes than are kept."""
    frozen_sources: dict[str, FrozenSource] = {}
    """The ended lives that its inputs name, and theirs in turn, by a digest of their content."""
    withheld: tuple[Withheld, ...] = ()
    tags: tuple[Tag, ...] = ()
    """Those that are not role tags."""
    symlinks: tuple[Symlink, ...] = ()
    lifecycle: str = ""
    former_names: tuple[str, ...] = ()
    """Other spellings under which a backend may have been sent it."""
    clashes: bool = False
    """A table function that shares its name with a table."""
    named_by_node: bool = False
    digest: bytes = b""
    """Of the last definition that had a schema, so that its resend changes nothing."""
    revision: int = 0
    """Goes up with each definition or DROP that changes it."""
    overwritten_ns: int = 0
    born_ns: int = 0
    """When this life was first seen."""
    turn: int = 0
    """Its place among the records that wait to be forgotten."""
    defined_columns: int = 0
    """How many of `columns`, from the first, the grants in force speak of. Runs added the rest."""
    former_columns: tuple[str, ...] = ()
    """The latest paths that have gone. A backend that is behind may still show them."""
    former_sources: tuple[Key, ...] = ()
    """Likewise, the sources of writes whose every edge went with such a column."""

    @property
    def id(self) -> DatasetId:
        return self.key[1], self.name

    @property
    def shown_id(self) -> DatasetId:
        """Its name in a backend."""
        return self.key[1], f"{self.name}()" if self.clashes else self.name

    @property
    def lists_every_column(self) -> bool:
        """False after a truncated definition, which may have left new columns out."""
        return self.columns_complete and not (self.definition and self.definition.truncated)

    @property
    def lineages(self) -> tuple[StoredLineage, ...]:
        return (self.definition, *self.writes) if self.definition else self.writes


class KeyList(_Value, frozen=True, tag=2, tag_field="record"):
    """A few keys: a page of a dataset's readers, a place in a queue, or a symlink's target."""

    keys: tuple[Key, ...] = ()
    is_split: bool = False


class QueueEnds(_Value, frozen=True, tag=3, tag_field="record"):
    """The two ends of a queue of records that wait to be forgotten."""

    first: int = 1
    next: int = 1


class PendingRename(_Value, frozen=True):
    """A DROP and a CREATE that may be a RENAME whose run has yet to come."""

    old: Key
    new: Key
    new_life: int
    until_ns: int


class NodeState(_Value, frozen=True, tag=4, tag_field="record"):
    """What one node said last, as far as it may be part of a RENAME."""

    copied: tuple[Key, Key] | None = None
    """Its last fact copied the first into the second, all IDENTITY, or then dropped the first."""
    dropped: Key | None = None
    """Its last fact dropped this."""
    pending: tuple[PendingRename, ...] = ()


class OpenRun(_Value, frozen=True, tag=5, tag_field="record"):
    """The union of another producer's events for one run."""

    fact: Fact
    started_ns: int


class ParentRun(_Value, frozen=True, tag=6, tag_field="record"):
    """What a job outside the node has read from it and loaded into it."""

    reads: tuple[Input, ...] = ()
    ingests: tuple[tuple[Key, Job], ...] = ()
    explained: tuple[Key, ...] = ()
    """The targets for which the job's own event gave the column lineage."""


Record = DatasetState | KeyList | QueueEnds | NodeState | OpenRun | ParentRun


class Records(Protocol):
    """The state, as the model reads it. A plain `dict` will do."""

    def get(self, key: Key, /) -> Record | None: ...


def is_dataset(key: Key) -> bool:
    """False for the model's own bookkeeping."""
    return key[0] in (TABLE, FUNCTION, SOURCE)


def is_evictable(record: Record) -> bool:
    """True for what a full memory should evict before any live dataset."""
    if isinstance(record, DatasetState):
        return not (record.withheld or (record.status == "live" and is_dataset(record.key)))
    return isinstance(record, OpenRun | ParentRun)


def size_of(record: Record) -> int:
    """Roughly its bytes in memory."""
    return 200 + 8 * len(msgspec.msgpack.encode(record))


_decode = msgspec.msgpack.Decoder(Record).decode


def encode(record: Record) -> bytes:
    return sealed(msgspec.msgpack.encode(record))


def decode(stored: bytes) -> Record:
    """Raises `ValueError` if it is damaged, or from a later release."""
    record: Record = _decode(unsealed(stored))
    return record


def sealed(body: bytes, version: int = FORMAT_VERSION) -> bytes:
    """The format's version, a CRC-32, and `body`."""
    return bytes([version]) + zlib.crc32(body).to_bytes(4) + body


def unsealed(stored: bytes, version: int = FORMAT_VERSION) -> memoryview:
    body = memoryview(stored)[5:]
    if zlib.crc32(body).to_bytes(4) != stored[1:5]:
        raise ValueError("a record of the state is damaged: its checksum does not match")
    if stored[0] != version:
        raise ValueError(f"a record of the state has format {stored[0]}: upgrade to read it")
    return body
