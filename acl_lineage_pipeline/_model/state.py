"""The records that the model's state is made of.

    CREATE VIEW contacts AS SELECT id, email FROM people;
    INSERT INTO report SELECT email FROM contacts;

leaves a `DatasetState` for each of the three names. `people` is only "mentioned". `contacts` is
"live", with a `definition` whose one `Input` is `people`. `report` is "live", with one of `writes`.
The other kinds of record are bookkeeping: indexes, queues, and runs that may get more events.

Records are immutable and stored as arrays, so a new field goes last and has a default.
"""

from typing import Literal, NamedTuple, Protocol

import msgspec

from ..facts import Dataset, DatasetDetails, DatasetId, Fact, Field, Job, JobDetails, Symlink, Tag

Key = tuple[str, str, str]
"""A record's kind, namespace and name. A node's names are in lower case."""

TABLE, FUNCTION, SOURCE = "table", "function", "source"
"""The kinds of key that users know: a table, view or file; a table function; an attached source."""
RUN = "run"
"""The kind of key of another producer's run."""

Status = Literal["mentioned", "live", "dropped"]
"""A dataset is "mentioned" while facts have only read it, and "live" once defined or written."""

Ending = Literal["dropped", "renamed", "column", "redefined"]
"""Why a source was frozen: it was dropped or renamed, lost the column, or got other sources."""


class _Value(msgspec.Struct, frozen=True, array_like=True, gc=False):
    pass


class Version(NamedTuple):
    """A fact's position in time."""

    time_ns: int
    node: str = ""
    seq: int | None = None

    @classmethod
    def of(cls, fact: Fact) -> "Version":
        return cls(fact.time_ns, fact.node, fact.seq)

    def is_before(self, other: "Version") -> bool:
        """Compare by time, and then by `seq` if both facts are one node's.

        In a tie neither is before the other, so the one that arrives last wins.
        """
        if self.time_ns != other.time_ns:
            return self.time_ns < other.time_ns
        if self.node != other.node or self.seq is None or other.seq is None:
            return False
        return self.seq < other.seq

    def is_same_fact(self, other: "Version") -> bool:
        """Tell whether both are one fact, delivered twice. Without a `seq` we cannot know."""
        return self.seq is not None and self == other


class StoredEdge(NamedTuple):
    """A column edge of one `Input`, with its paths spelled as `columns.Columns` spells them."""

    target_field: str
    """Empty for the whole target: a join, filter or group key."""
    source_field: str
    """Empty for an opaque source."""
    type: str
    subtype: str = ""
    masking: bool = False


class Input(_Value, frozen=True):
    """One source of a definition or a write. With no edges, only the table is known."""

    key: Key
    dataset: Dataset
    """Its name, type and `physical` flag, as the fact gave them."""
    edges: tuple[StoredEdge, ...] = ()
    frozen_id: str = ""
    """Empty for the source as it is now, or else a key of `DatasetState.frozen_sources`."""


class StoredLineage(_Value, frozen=True):
    """The sources of one definition, or of one statement however often it runs."""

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
    fingerprint: bytes = b""
    """The digest by which `repeats.py` recognises the statement's next run."""
    last_ns: int = 0
    """When another producer last ran it, which decides whether an overwrite ends it."""
    run_id: str = ""
    """The one run of another producer that stated it, whose later events may replace it."""
    job_details: JobDetails | None = None


class FrozenSource(_Value, frozen=True):
    """A reader's own copy of what a source was made from, taken when the source ended.

    It has only the edges that lead to the columns which the reader used. After "redefined" the
    source still exists, and the reader has a second, unfrozen `Input` for it.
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


class Life(_Value, frozen=True):
    """The times that decide whether a late write belongs to a dataset as it is now."""

    number: int = 1
    """Goes up each time that the name is used again after a DROP."""
    began_ns: int = 0
    last_drop: Version | None = None
    """Where the previous life ended. An earlier write belongs to that one."""
    overwritten_ns: int = 0
    """Other producers' writes from before this time have been overwritten."""
    deleted_ns: dict[str, int] = {}
    """When each facet was last marked `_deleted`, which clears what earlier events said in it."""
    misdated: Version | None = None
    """The last definition or DROP that was dated in the future, with the time that it gave."""

    def has_seen_misdated(self, version: Version) -> bool:
        """Tell whether a fact that is dated in the future has been applied or superseded.

        That is so if it is the fact in `misdated`, or an earlier one of the same node. Without a
        `seq` on both, the answer is no.
        """
        last = self.misdated
        if last is None or last.node != version.node or last.seq is None or version.seq is None:
            return False
        return version.seq <= last.seq and version.time_ns <= last.time_ns

    @property
    def last_drop_ns(self) -> int:
        """When the previous life ended, or 0 if we know of none."""
        return self.last_drop.time_ns if self.last_drop else 0


class Completeness(_Value, frozen=True):
    """Which parts of a dataset we know in full. Only those may remove anything from a catalog."""

    columns: bool = False
    definition: bool = False
    writes: bool = False
    """We saw this life begin, or saw it overwritten, so no earlier write can be missing."""


class InForce(_Value, frozen=True):
    """What the definitions so far have said, beyond the columns, edges and grants themselves."""

    lifecycle: str = ""
    digest: bytes = b""
    """A hash by which a resend is recognised. Empty until a definition has had a schema."""
    revision: int = 0
    """Goes up with each definition or DROP that changes the dataset."""
    columns_listed_at: Version | None = None
    """The last definition that listed every column."""
    absent_at: dict[str, Version] = {}
    """For each path that was added later, the last such definition that lacked it."""


class Former(_Value, frozen=True):
    """What a dataset no longer has. A backend that is behind may still show it."""

    names: tuple[DatasetId, ...] = ()
    """Other spellings, and the names of datasets that were merged into it."""
    columns: tuple[str, ...] = ()
    sources: tuple[Key, ...] = ()
    """The sources from which written edges were removed."""


class StoredDetails(_Value, frozen=True):
    """The latest description, owners, tests and counts of a dataset; see `details.py`."""

    parts: DatasetDetails
    stated_ns: dict[str, int] = {}
    """When each of the parts was stated, by its name."""


class AppliedPolicy(_Value, frozen=True):
    """What the node's policy has told of a dataset, besides its true grants."""

    read_ns: int
    """When the read of the policy that first gave these values ended."""
    view_owner: str = ""
    """For a view `client` or `operator`, or empty if the node does not say."""
    storage: Key | None = None
    """For a table under a schema alias, the physical table."""


class DatasetState(_Value, frozen=True, tag=7, tag_field="record"):
    """All that is known of one name."""

    key: Key
    name: str
    """As its definition spells it, or else as it was first seen."""
    type: str
    physical: bool
    status: Status = "mentioned"
    defined_by: Literal["", "node", "other"] = ""
    version: Version | None = None
    """The position in time of the definition or DROP in force."""

    # What a catalog shows.
    columns: tuple[Field, ...] = ()
    defined_columns: int = 0
    """How many of `columns`, from the first, the definition lists. Runs added the rest."""
    grants: tuple[Grant, ...] | None = None
    """`None` is unknown, which is not the same as none."""
    tags: tuple[Tag, ...] = ()
    """Those that are not role tags."""
    symlinks: tuple[Symlink, ...] = ()

    # What it is made from.
    definition: StoredLineage | None = None
    writes: tuple[StoredLineage, ...] = ()
    frozen_sources: dict[str, FrozenSource] = {}
    """The ended sources that its inputs name, and theirs in turn, by a digest of their content."""

    # What the rules need for the next fact.
    life: Life = Life()
    complete: Completeness = Completeness()
    in_force: InForce = InForce()
    former: Former = Former()
    named_by_node: bool = False
    shares_name: bool = False
    """It is a table function, and there is a table of the same name."""
    queue_position: int = 0
    """Its latest position in the queue of evictable datasets."""
    policy: AppliedPolicy | None = None
    """`None` unless `grants` are those of the node's policy; see `node_policy.py`."""
    details: StoredDetails | None = None

    @property
    def id(self) -> DatasetId:
        """Its namespace and name."""
        return self.key[1], self.name

    @property
    def shown_id(self) -> DatasetId:
        """Its namespace and name in a backend, where a function that shares its name gains `()`."""
        return self.key[1], f"{self.name}()" if self.shares_name else self.name

    @property
    def lists_every_column(self) -> bool:
        """Whether `columns` has them all. A truncated definition may have left new ones out."""
        return self.complete.columns and not (self.definition and self.definition.truncated)

    @property
    def lineages(self) -> tuple[StoredLineage, ...]:
        """Its definition, if it has one, and then its writes."""
        return (self.definition, *self.writes) if self.definition else self.writes

    def writes_in_common(self, earlier: "DatasetState") -> int:
        """Return the number of writes in `earlier` if this record begins with them all, or else 0.

        Most facts only append a write, and one comparison of tuples shows that quickly.
        """
        count = len(earlier.writes)
        return count if self.writes[:count] == earlier.writes else 0


class KeyList(_Value, frozen=True, tag=2, tag_field="record"):
    """A few keys: a page of a dataset's readers, an entry of a queue, or what an alias names."""

    keys: tuple[Key, ...] = ()
    is_split: bool = False
    """A page of readers whose keys have moved into sixteen pages below it."""


class QueueEnds(_Value, frozen=True, tag=3, tag_field="record"):
    """The positions of a queue's oldest entry and of its next one; see `queues.py`."""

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
    """The source and target of a plain copy, if nothing followed it but the source's DROP."""
    dropped: Key | None = None
    """Its last fact dropped this."""
    pending: tuple[PendingRename, ...] = ()


class OpenRun(_Value, frozen=True, tag=5, tag_field="record"):
    """Another producer's run, kept for the events of it that may still come."""

    fact: Fact
    """The union of its events so far."""
    started_ns: int
    applied_to: bytes = b""
    """A digest of its datasets' lives when the union was applied, if events may follow singly."""
    times_grown: int = 0
    """How many of its events have added datasets or edges."""
    is_provisional: bool = False
    """It counts as completed only because an event had no `eventType`."""


Moment = tuple[int, int]
"""A time in nanoseconds, and the node's `seq` or 0."""

LedgerEventKind = Literal[
    "create",  # a node's definition with that lifecycle
    "define",  # any other definition of a node
    "grants",  # the role tags that came with a definition
    "policy",  # grants that changed when the node's policy was read
    "write",  # a completed run
    "stream",  # a run that writes all the time, and has not ended
    "open",  # any other run that has not ended
    "drop",  # a node's DROP, which a rollback may undo
    "rename",  # a node's DROP that was part of a RENAME
    "foreign drop",  # another producer's DROP or RENAME
    "rebuild",  # all rows were replaced
    "overwrite",  # some or all rows were replaced
    "mark",  # something was removed or forgotten
]


class LedgerEvent(_Value, frozen=True):
    """One thing that happened to a dataset, once or again and again from `start` to `end`."""

    kind: LedgerEventKind
    start: Moment
    end: Moment
    clock: str = ""
    """The node or the job that dated it."""
    body: str = ""
    """The digest of its `LedgerBody`, if it has one."""
    job: Job | None = None
    run_id: str = ""
    """Another producer's run, or the parent run of a node's ingest or read."""
    fingerprint: bytes = b""
    """The digest by which `repeats.py` recognises the statement's next run."""


class Ledger(_Value, frozen=True, tag=40, tag_field="record"):
    """What may have gone into one dataset and when, as the package `ledger` explains."""

    events: tuple[LedgerEvent, ...] = ()
    merged_into: Key | None = None
    """Another name of the dataset, whose ledger has taken over the events."""
    outlives_drop: bool = False
    """The dataset is dropped, but a field of it stays withheld, so it must not be evicted."""


class LedgerBody(_Value, frozen=True, tag=41, tag_field="record"):
    """The edges or grants of a `LedgerEvent`, encoded. Only `exposure` needs to decode them."""

    data: bytes


class PolicyRule(_Value, frozen=True, tag=20, tag_field="record"):
    """What the node's policy grants on one name, or on every table under one schema alias."""

    time_ns: int
    grants: tuple[Grant, ...]
    """Their fields may also be `hidden`, and the path `*` stands for all other columns."""
    columns: tuple[Field, ...] = ()
    """Those that any role reads."""
    is_under_alias: bool = False
    """It is a table of a source that the policy knows only because a grant names it."""
    view_owner: str = ""
    copies: tuple[str, ...] = ()
    """The table's own columns whose expression passes a value on, as `trim` does."""
    computed: tuple[str, ...] = ()
    """Its own columns with any other expression."""
    storage: DatasetId | None = None
    """For an alias, its physical schema, as a name that ends in `.*`."""
    tags_then: tuple[Grant, ...] | None = None
    """The grants by the node's role tags when the policy was read."""
    tags_now: tuple[Grant, ...] | None = None
    """The grants by the role tags of the node's latest definition."""


class RestoredMark(_Value, frozen=True, tag=30, tag_field="record"):
    """What is unconfirmed of a dataset that came from a backup; see `restored.py`."""

    version: Version | None = None
    """The version of the definition that was restored. Its redelivery confirms nothing."""
    is_confirmed: bool = False
    """A later fact has said what the dataset's columns and grants are."""
    life: tuple[int, int] = (0, 0)
    """When it was last dropped and overwritten, as the backup had it."""
    jobs: frozenset[int] = frozenset()
    """Hashes of the jobs whose writes were restored, and that have not run since."""
    restored_ns: int = 0
    """Set only in the one mark of the whole state."""


Record = (
    Ledger
    | LedgerBody
    | RestoredMark
    | DatasetState
    | PolicyRule
    | KeyList
    | QueueEnds
    | NodeState
    | OpenRun
)


class Records(Protocol):
    """The state, as the model reads it. A plain `dict` will do."""

    def get(self, key: Key, /) -> Record | None: ...


class WritableRecords(Records, Protocol):
    """A state that the model's indexes and queues can also change. `None` deletes a record."""

    def put(self, key: Key, record: Record | None) -> None: ...


def ledger_key(key: Key) -> Key:
    """Return the key of the record that holds a dataset's ledger."""
    return f"ledger {key[0]}", key[1], key[2]


def is_dataset(key: Key) -> bool:
    """Tell whether the key is a table's, function's or source's, and not the model's own."""
    return key[0] in (TABLE, FUNCTION, SOURCE)


def is_evictable(records: Records, key: Key) -> bool:
    """Tell whether a full memory should evict this record before any live dataset.

    Those are other producers' runs, copies of ended lives, and datasets that are not live and
    withhold no field.
    """
    record = records.get(key)
    if not isinstance(record, DatasetState):
        return isinstance(record, OpenRun)
    return not (is_dataset(key) and (record.status == "live" or still_withholds(records, key)))


def still_withholds(records: Records, key: Key) -> bool:
    """Tell whether a dropped dataset has a field that stays withheld in its copies."""
    ledger = records.get(ledger_key(key))
    return isinstance(ledger, Ledger) and ledger.outlives_drop
