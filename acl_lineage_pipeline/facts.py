"""The fact: what a node or another producer says about one definition, grant, run or source."""

import re

import attrs
import msgspec

__all__ = [
    "Assertion",
    "ColumnCounts",
    "Counts",
    "Dataset",
    "DatasetDetails",
    "DatasetId",
    "Derivation",
    "Edge",
    "Fact",
    "Field",
    "Job",
    "JobDetails",
    "Origin",
    "Owner",
    "Parent",
    "RunDetails",
    "SourceLocation",
    "Symlink",
    "Tag",
]

DatasetId = tuple[str, str]
"""A dataset's namespace and name."""

TABLE_EDGE = "TABLE"
"""The `type` of an edge that names no field, and only says which output a source went into."""
RENAME_EDGE = "RENAME"
"""The `subtype` of a table edge whose source is the name that its target had before."""

_UUID = re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_GUESSERS = re.compile(r"\b(?:dbt|airflow|sqlmesh)\b", re.IGNORECASE)


@attrs.frozen(weakref_slot=False)
class Field:
    """A column, or a member of a struct. An empty `type` is unknown."""

    name: str
    type: str = ""
    fields: "tuple[Field, ...]" = ()


@attrs.frozen(weakref_slot=False)
class Tag:
    """A label on a dataset or a field. A node states grants as `acl.role.*` tags."""

    key: str
    value: str
    field: str = ""
    """A field path, or empty for a tag on the dataset."""


@attrs.frozen(weakref_slot=False)
class Symlink:
    """Another name of the same dataset."""

    namespace: str
    name: str
    type: str = ""


@attrs.frozen(weakref_slot=False)
class Owner:
    """A person or a team that owns a dataset or a job."""

    name: str
    type: str = ""


@attrs.frozen(kw_only=True, weakref_slot=False)
class Assertion:
    """The result of one test of a dataset's quality."""

    kind: str
    """What was tested, such as `not_null`."""
    success: bool
    column: str = ""
    name: str = ""
    severity: str = ""


@attrs.frozen(kw_only=True, weakref_slot=False)
class ColumnCounts:
    """How many values a column has, and how many of them are null or distinct."""

    column: str
    values: int | None = None
    nulls: int | None = None
    distinct: int | None = None


@attrs.frozen(kw_only=True, weakref_slot=False)
class Counts:
    """An amount of data in rows, bytes and files. `None` is unknown."""

    rows: int | None = None
    bytes: int | None = None
    files: int | None = None
    columns: tuple[ColumnCounts, ...] = ()


@attrs.frozen(kw_only=True, weakref_slot=False)
class DatasetDetails:
    """What a producer says about a dataset besides its columns and lineage.

    A part is `None` if it was not stated, and empty if its facet was marked `_deleted`.
    """

    description: str | None = None
    column_descriptions: tuple[tuple[str, str], ...] = ()
    """Pairs of a field's path and its description."""
    owners: tuple[Owner, ...] | None = None
    version: str | None = None
    statistics: Counts | None = None
    """How much this run read or wrote."""
    metrics: Counts | None = None
    """How much the whole dataset holds."""
    assertions: tuple[Assertion, ...] | None = None
    deleted_facets: tuple[str, ...] = ()
    """The names of all the dataset's facets that were marked `_deleted`."""


@attrs.frozen(kw_only=True, weakref_slot=False)
class SourceLocation:
    """Where a job's source code is kept. dbt states only the `path`."""

    type: str = ""
    """The version control system, such as `git`."""
    url: str = ""
    repository: str = ""
    path: str = ""
    version: str = ""
    branch: str = ""
    tag: str = ""


@attrs.frozen(kw_only=True, weakref_slot=False)
class JobDetails:
    """What a producer says about a job: its description, its owners and its source file.

    A part is `None` if it was not stated, and empty if its facet was marked `_deleted`.
    """

    description: str | None = None
    owners: tuple[Owner, ...] | None = None
    source: SourceLocation | None = None
    deleted_facets: tuple[str, ...] = ()
    """The names of all the job's facets that were marked `_deleted`."""


@attrs.frozen(kw_only=True, weakref_slot=False)
class RunDetails:
    """When a run started, which period it was scheduled for, and which engine ran it."""

    started_ns: int = 0
    """The time of its START, once the run's events have been joined; 0 if none was seen."""
    nominal_start_ns: int | None = None
    nominal_end_ns: int | None = None
    engine: str = ""
    engine_version: str = ""
    adapter_version: str = ""
    """The version of the engine's OpenLineage integration."""


@attrs.frozen(kw_only=True, weakref_slot=False)
class Derivation:
    """What our own reading of a run's SQL proves about one of its outputs."""

    exact: tuple[str, ...] = ()
    """The columns whose DIRECT sources are all among the edges. A constant has none."""
    exact_but_for: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """Columns that would be exact but for these user-defined functions, which may read tables."""
    written: tuple[str, ...] | None = None
    """The only columns that were written; `None` if that is unknown or depends on a `*`."""
    all_columns: bool = False
    """Whether the output's `schema` lists every column of the table."""
    replaces: bool = False
    """Whether the statement replaced all the rows of the table."""
    reads_known: bool = False
    """Whether the run's inputs include every table that the statement read."""
    partly_traced: tuple[str, ...] = ()
    """The columns that the producer left out, and of which we found only some sources."""
    may_take: tuple[str, ...] | None = None
    """If known, the only source columns that may reach an inexact column, besides its edges."""
    never_takes: tuple[str, ...] = ()
    """Source columns that reach no column but by their edges, as with `* EXCLUDE (ssn)`."""
    has_unread_input: bool = False
    """Whether the run lists an input that the statement does not read, though a hook may."""


@attrs.frozen(kw_only=True, weakref_slot=False)
class Dataset:
    """A table, view, function or file. It is `physical` unless a node's catalog defines it."""

    namespace: str
    name: str
    type: str = ""
    physical: bool
    lifecycle: str = ""
    schema: tuple[Field, ...] = ()
    tags: tuple[Tag, ...] = ()
    symlinks: tuple[Symlink, ...] = ()
    details: DatasetDetails | None = None
    derivation: Derivation | None = None
    """Set on an output whose lineage we derived from the run's SQL."""
    rebuilt: str = ""
    """`table` or `view` for a dbt model that each run makes anew, so that nothing earlier stays."""
    partial_schema: bool = False
    """Whether `schema` may leave columns out, and list some that do not exist, as dbt's does."""
    explicit_lineage: bool = False
    """Whether the edges into this output name all its sources, as a `lineage` facet's do."""

    @property
    def id(self) -> DatasetId:
        """The namespace and the name."""
        return self.namespace, self.name


class _KeptFacet(msgspec.Struct, frozen=True, gc=False):
    """A facet that we do not read, and pass on because `keep_facets` names it."""

    slot: str
    """`run` or `job`; on a dataset `facets`, `inputFacets` or `outputFacets`."""
    name: str
    json: str


@attrs.frozen(kw_only=True, weakref_slot=False)
class _DatasetWithFacets(Dataset):
    """A dataset with kept facets, which so follow it through a `rename` and leave with it."""

    _facets: tuple[_KeptFacet, ...] = ()


@attrs.frozen(kw_only=True, weakref_slot=False)
class Edge:
    """One step of column lineage. `target` and `source` index the fact's datasets."""

    target: int
    target_field: str = ""
    """Empty for the whole target: a join, filter or group key."""
    source: int
    source_field: str = ""
    """Empty for an opaque source."""
    type: str
    subtype: str = ""
    masking: bool = False
    functions: tuple[tuple[str, ...], ...] = ()
    """On an edge that we derived from SQL, the functions on each path from source to target.

    For `sha256(ssn) || upper(ssn)` it is `(("sha256",), ("upper",))`."""


@attrs.frozen(weakref_slot=False)
class Job:
    """What a run is one execution of: a statement, a model or a task."""

    namespace: str = ""
    name: str = ""


@attrs.frozen(weakref_slot=False)
class Parent:
    """The run that another run is a step of."""

    namespace: str = ""
    job: str = ""
    run_id: str = ""

    @property
    def usable(self) -> bool:
        """Whether it has a job and a UUID. A strict backend refuses an event over any other."""
        return bool(self.job and _UUID.fullmatch(self.run_id))


@attrs.frozen(kw_only=True, weakref_slot=False)
class Origin:
    """The OpenLineage producer, other than a node, whose event a fact was read from."""

    producer: str = ""
    processing_type: str = ""
    """BATCH or STREAMING, from the `jobType` facet, as are the next two."""
    integration: str = ""
    job_type: str = ""
    snapshot: bool = False
    """Whether each event states the whole run, as the `emissionPattern` of `jobType` can say."""
    untyped: bool = False
    """Whether the event had no `eventType`."""
    _facets: tuple[_KeptFacet, ...] = attrs.field(default=(), repr=False)
    """The kept facets of the run and the job."""
    _facets_dropped: int = attrs.field(default=0, eq=False, repr=False)
    """How many facets decoding left out. It is not stored or sent on, so it is counted once."""

    @property
    def guesses_from_text(self) -> bool:
        """Whether the producer guesses column lineage from SQL text, as dbt-ol and Airflow do."""
        return bool(_GUESSERS.search(self.integration or self.producer))


@attrs.frozen(kw_only=True, slots=False)  # a dict is quicker to fill and copy
class Fact:
    """One definition, grant, run or attached source.

    It is immutable: `replace` gives a changed copy. `inputs` and `outputs` index `datasets`.
    """

    event_type: str
    """RUN_COMPLETE, RUN_FAIL, RUN_ABORT, DATASET, NAMESPACE, or POLICY for a node's grants.

    With an `origin` also RUN_START, RUN_RUNNING, RUN_OTHER and JOB, and never the last two."""
    time_ns: int
    seq: int | None = None
    node: str = ""
    run_id: str = ""
    job: Job = Job()
    parent: Parent | None = None
    root_parent: Parent | None = None
    datasets: tuple[Dataset, ...] = ()
    inputs: tuple[int, ...] = ()
    outputs: tuple[int, ...] = ()
    edges: tuple[Edge, ...] = ()
    approximate: bool = False
    truncated: bool = False
    sql: str = ""
    dialect: str = ""
    client: str = ""
    issuer: str = ""
    subject: str = ""
    node_group: str = ""
    roles: tuple[str, ...] = ()
    origin: Origin | None = None
    """`None` for a node's fact."""
    job_details: JobDetails | None = None
    run_details: RunDetails | None = None
    _size: int = attrs.field(default=0, eq=False, repr=False)
    """Bytes as JSON when it was decoded; queues and caches are bounded by it."""
    _made_up_namespace: bool = attrs.field(default=False, eq=False, repr=False)
    """The sender gave no job namespace, so we made one up that ends in the `client`."""
    # No copy inherits these two, whether `replace` or `attrs.evolve` makes it.
    _checked: object = attrs.field(default=None, init=False, eq=False, repr=False)
    """The limits that this very object has passed."""
    _verbatim: str = attrs.field(default="", init=False, eq=False, repr=False)
    """The event as it came, for a relay."""

    def replace(self, **changes: object) -> "Fact":
        """A changed copy, as from `attrs.evolve` but in a fifth of the time."""
        values = self.__dict__.copy()
        values["_checked"] = None
        values["_verbatim"] = ""
        values.update(changes)
        if len(values) != len(self.__dict__):
            raise TypeError(f"a fact has no {', '.join(changes.keys() - self.__dict__.keys())}")
        return _from_values(values)

    @property
    def is_run(self) -> bool:
        """Whether it is an event of a run, at any stage."""
        return self.event_type.startswith("RUN_")

    @property
    def target(self) -> Dataset | None:
        """The dataset that is defined or written, or the source that is attached."""
        if self.event_type == "NAMESPACE":
            return self.datasets[0]
        return self.datasets[self.outputs[0]] if self.outputs else None

    @property
    def is_drop(self) -> bool:
        """Whether it is a DROP or a DETACH."""
        target = self.target if self.event_type in ("DATASET", "NAMESPACE") else None
        return target is not None and target.lifecycle == "DROP"

    @property
    def sources(self) -> tuple[Dataset, ...]:
        """What is read, once each: the inputs, and any other dataset that an edge starts at."""
        datasets = self.datasets
        indices = dict.fromkeys([*self.inputs, *[edge.source for edge in self.edges]])
        return tuple({datasets[i].id: datasets[i] for i in indices}.values())


def _from_values(values: dict[str, object]) -> Fact:
    """A fact that takes over `values`, which has every field. `Fact(...)` is far slower."""
    fact = object.__new__(Fact)
    object.__setattr__(fact, "__dict__", values)
    return fact


attrs.resolve_types(Field)
