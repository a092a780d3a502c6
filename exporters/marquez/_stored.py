"""Datasets and jobs as Marquez stores them, parsed from its answers.

Marquez forgets whatever an event leaves out of a dataset, so each event repeats what is read here.
"""

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

import attrs
import msgspec

from acl_lineage_pipeline._sync.details import Marked
from acl_lineage_pipeline.facts import DatasetId
from acl_lineage_pipeline.openlineage import PRODUCER, Event, facet

MEMO = "acl_lineage_memo"
"""The facet in which we store what Marquez cannot tell us cheaply, such as a dataset's jobs."""

NOT_REPEATED = (
    "schema",
    "columnLineage",
    "documentation",
    "lifecycleStateChange",
    "symlinks",
    MEMO,
)
"""The facets that we do not copy from the stored version to the next. All are built anew, except
`symlinks`, which is never sent because it would merge two datasets for good."""

_MEMO_VERSION = 1
_MAX_RETIRED = 2000
_UNKNOWN_PRODUCER = "urn:acl-lineage-pipeline:another-producer"

JobId = tuple[str, str]
"""A job's namespace, and its name with its parent's before it."""

PlacedTag = tuple[str, str]
"""A column's name, or empty for the dataset, and a tag on it."""

ColumnEdge = tuple[str, DatasetId, str]
"""A column, and the dataset and column that it comes from."""


class Column(NamedTuple):
    type: str
    description: str | None = None


@attrs.frozen(kw_only=True)
class StoredDataset:
    """A dataset in Marquez. Equality covers only the fields that an event would change."""

    exists: bool = False
    dropped: bool = False
    description: str | None = None
    columns: Mapping[str, Column] = attrs.Factory(dict)
    facets: Mapping[str, Event] = attrs.Factory(dict)
    defined: bool = False
    """A definition has been written in this life."""
    damage: tuple[str, ...] = ()
    """What another program's later version has hidden or changed, as lines for a plan."""

    tags: frozenset[PlacedTag] = attrs.field(default=frozenset(), eq=False)
    edges: frozenset[ColumnEdge] = attrs.field(default=frozenset(), eq=False)
    jobs: tuple[JobId, ...] | None = attrs.field(default=(), eq=False)
    """The jobs that write it, or `None` if it has no memo that lists them."""
    retired: Mapping[str, str] = attrs.field(factory=dict, eq=False)
    """The types of columns that have gone: Marquez keeps their rows, but shows them to nobody."""
    marks: Mapping[str, str] = attrs.field(factory=dict, eq=False)
    """The hashes of the descriptions that we wrote, by column, with `""` for the dataset's."""
    foreign_schema: Event | None = attrs.field(default=None, eq=False)
    """The `schema` facet, if the columns are another producer's."""
    is_ours: bool = attrs.field(default=False, eq=False)
    source_name: str = attrs.field(default="default", eq=False)
    version: str = attrs.field(default="", eq=False)
    written_us: int = attrs.field(default=0, eq=False)
    """When we wrote this version. Marquez orders versions by their events' times instead."""
    latest_run_us: int = attrs.field(default=0, eq=False)
    """The time of the latest run that has completed into it."""
    late_runs: int = attrs.field(default=0, eq=False)
    """How many runs have come with a time up to `latest_run_us`, as a redelivered run does."""

    def memo(self) -> Event:
        """Build the `MEMO` facet that goes with each version that we write."""
        return facet("DatasetFacet") | {
            "version": _MEMO_VERSION,
            "definition": "written" if self.defined else "",
            "retired": dict(list(self.retired.items())[-_MAX_RETIRED:]),
            "jobs": self.jobs,
            "marks": self.marks,
            "writtenUs": self.written_us,
            "latestRunUs": self.latest_run_us,
            "lateRuns": self.late_runs,
        }


@attrs.frozen
class StoredJob:
    """A job with the inputs and outputs of its last run, which the table graph draws."""

    inputs: frozenset[DatasetId]
    outputs: frozenset[DatasetId]
    from_node: bool = attrs.field(default=False, eq=False)
    description: Marked = attrs.field(default=Marked(), eq=False)
    starts: Mapping[str, int] = attrs.field(factory=dict, eq=False)
    """When each of its latest runs started, in milliseconds, by run id."""
    erased: "StoredJob | None" = attrs.field(default=None, eq=False)
    """The edges of its last run that wrote, if a START or a failed run has taken their place."""

    def restored(self) -> "StoredJob":
        """Return the job as it was before a write that stopped between erasing and redrawing."""
        edges = self.erased or self
        return attrs.evolve(self, inputs=edges.inputs, outputs=edges.outputs, erased=None)


NO_EDGES = StoredJob(frozenset(), frozenset())


@attrs.frozen
class Reading:
    """The datasets and jobs that were read for one batch, under Marquez's names."""

    datasets: Mapping[DatasetId, StoredDataset]
    jobs: Mapping[JobId, StoredJob | None]
    time_ns: int
    unrepaired: Mapping[DatasetId, StoredDataset] = attrs.Factory(dict)
    """The datasets exactly as Marquez gave them, before `restore_…` mended any."""
    just_read: frozenset[JobId] = frozenset()
    """The jobs of the batch's runs, if they and their datasets were the last things read."""
    missing_parents: Collection[str] = ()
    """The ids of the batch's parent runs that Marquez lacks."""


class _Answer(msgspec.Struct, rename="camel"):
    pass


class _Named(_Answer):
    namespace: str
    name: str


class _Field(_Answer):
    name: str
    type: str | None = None
    description: str | None = None
    tags: list[str] = []


class _InputField(_Answer):
    namespace: str | None = None
    dataset: str | None = None
    field: str | None = None


class _ColumnLineage(_Answer):
    name: str
    input_fields: list[_InputField] = []


class _Dataset(_Answer):
    fields: list[_Field]
    tags: list[str]
    description: str | None = None
    deleted: bool = False
    facets: dict[str, Any] = {}
    column_lineage: list[_ColumnLineage] | None = None
    source_name: str = "default"
    current_version: str | None = None


class _Memo(_Answer):
    version: int = _MEMO_VERSION
    definition: str = ""
    retired: dict[str, str] = {}
    jobs: tuple[JobId, ...] | None = None
    marks: dict[str, str] = {}
    written_us: int = 0
    latest_run_us: int = 0
    late_runs: int = 0


class _Version(_Answer):
    dataset_version_id: _Named


class _Run(_Answer):
    id: str = ""
    state: str = ""
    input_dataset_versions: list[_Version] | None = None
    output_dataset_versions: list[_Version] | None = None
    started_at: datetime | None = None
    facets: dict[str, Any] | None = None


class _Job(_Answer):
    inputs: list[_Named]
    outputs: list[_Named]
    description: str | None = None
    facets: dict[str, dict[str, Any]] | None = None
    latest_run: _Run | None = None
    latest_runs: list[_Run] | None = None


def parse_dataset(answer: object) -> StoredDataset:
    """Parse Marquez's JSON for a dataset, or raise `msgspec.ValidationError`."""
    dataset = msgspec.convert(answer, _Dataset)
    facets = {name: body for name, body in dataset.facets.items() if isinstance(body, dict)}
    written, schema = facets.get(MEMO, {}), facets.get("schema", {"_producer": _UNKNOWN_PRODUCER})
    memo = msgspec.convert(written, _Memo) if written.get("version") == _MEMO_VERSION else _Memo()
    # Marquez lists columns in no set order, but the facet has them as they were sent.
    position = {field.get("name"): index for index, field in enumerate(schema.get("fields") or ())}
    fields = sorted(dataset.fields, key=lambda field: position.get(field.name, len(position)))
    is_ours = schema.get("_producer") == PRODUCER
    return StoredDataset(
        exists=True,
        dropped=dataset.deleted,
        description=dataset.description,
        columns={field.name: Column(field.type or "", field.description) for field in fields},
        facets={name: body for name, body in facets.items() if name not in NOT_REPEATED},
        defined=bool(memo.definition),
        tags=frozenset(
            [("", tag) for tag in dataset.tags]
            + [(field.name, tag) for field in fields for tag in field.tags]
        ),
        edges=frozenset(
            (column.name, (source.namespace, source.dataset), source.field)
            for column in dataset.column_lineage or ()
            for source in column.input_fields
            if source.namespace and source.dataset and source.field
        ),
        jobs=memo.jobs,
        marks=memo.marks,
        written_us=memo.written_us,
        latest_run_us=memo.latest_run_us,
        late_runs=memo.late_runs,
        retired=memo.retired,
        foreign_schema=schema if fields and not is_ours else None,
        is_ours=is_ours,
        source_name=dataset.source_name,
        version=dataset.current_version or "",
    )


def parse_job(answer: object) -> StoredJob:
    """Parse Marquez's JSON for a job, or raise `msgspec.ValidationError`."""
    job = msgspec.convert(answer, _Job)
    drawn = StoredJob(_keys(job.inputs), _keys(job.outputs))
    facets = (job.latest_run and job.latest_run.facets) or {}
    mark = str((job.facets or {}).get(MEMO, {}).get("mark", ""))
    runs = reversed(job.latest_runs or ())
    starts = {run.id: millis(run.started_at) for run in runs if run.started_at}
    description = Marked(job.description or "", mark)
    erased = _erased(drawn, job.latest_runs or [])
    return StoredJob(
        drawn.inputs, drawn.outputs, "duckdb_acl" in facets, description, starts, erased
    )


def _erased(drawn: StoredJob, runs: list[_Run]) -> StoredJob | None:
    """Return the edges of the last run that wrote, if `drawn` are none or a failed run's."""

    def edges(run: _Run) -> StoredJob:
        sides = run.input_dataset_versions, run.output_dataset_versions
        inputs, outputs = (_keys(x.dataset_version_id for x in side or ()) for side in sides)
        return StoredJob(inputs, outputs)

    failed = (edges(run) for run in runs if run.state in ("FAILED", "ABORTED"))
    before = (
        edges(run)
        for run in runs
        if run.state == "COMPLETED" or (run.state == "RUNNING" and edges(run) != NO_EDGES)
    )
    return next(before, None) if drawn in (NO_EDGES, *failed) else None


def _keys(datasets: Iterable[_Named]) -> frozenset[DatasetId]:
    return frozenset((each.namespace, each.name) for each in datasets)


def millis(time: datetime) -> int:
    return round(time.timestamp() * 1e6) // 1000


def restore_latest_version(current: StoredDataset, ours: StoredDataset | None) -> StoredDataset:
    """Return our latest version `ours` in place of `current`, if `current` is an older one.

    A redelivered run makes its old version current again, with the old columns and memo.
    """
    if ours is None or ours.written_us <= current.written_us:
        return current
    # A listed version has no column edges, and tags are not kept by version.
    return attrs.evolve(ours, edges=current.edges, tags=current.tags, dropped=current.dropped)


def restore_displaced(current: StoredDataset, ours: StoredDataset) -> StoredDataset:
    """Give a node's dataset back the types, facets and memo of our last version, `ours`.

    The `current` version has displaced it, and is either another producer's or the bare one that
    the bulk route leaves. Its descriptions are kept.
    """
    retyped = {
        name: ours.columns[name].type
        for name, column in current.columns.items()
        if name in ours.columns and ours.columns[name].type != column.type
    }
    damage = [f"{name} is typed {current.columns[name].type}" for name in retyped]
    is_bare = (current.foreign_schema or {}).get("_producer") == _UNKNOWN_PRODUCER
    own = {name: body for name, body in ours.facets.items() if body.get("_producer") == PRODUCER}
    return attrs.evolve(
        current,
        columns={
            name: Column(retyped[name], column.description or ours.columns[name].description)
            if name in retyped
            else column
            for name, column in current.columns.items()
        },
        facets={**(ours.facets if is_bare else own), **current.facets},
        defined=ours.defined,
        marks=ours.marks,
        latest_run_us=ours.latest_run_us,
        late_runs=ours.late_runs,
        damage=(*damage, *["its facets are missing"] * is_bare),
        tags=frozenset(placed for placed in current.tags if placed[0] not in retyped),
        retired={**ours.retired, **{name: column.type for name, column in ours.columns.items()}},
    )


def was_edited(now: StoredDataset, read: StoredDataset, planned: StoredDataset) -> bool:
    """Return whether `now` has a description or a DROP that we have neither read nor planned."""
    for name, column in now.columns.items():
        known = (read.columns.get(name), planned.columns.get(name))
        if column not in known and any(each and each.type == column.type for each in known):
            return True
    states = [(each.description, each.dropped) for each in (read, planned)]
    return now.exists and (now.description, now.dropped) not in states
