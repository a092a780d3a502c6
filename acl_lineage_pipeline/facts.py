"""The fact: what a node says about one definition, grant, run or source."""

import re

import attrs

__all__ = [
    "Dataset",
    "DatasetId",
    "Edge",
    "Fact",
    "Field",
    "Job",
    "Origin",
    "Parent",
    "Symlink",
    "Tag",
]

DatasetId = tuple[str, str]
"""A dataset's namespace and name."""

_UUID = re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")


@attrs.frozen(weakref_slot=False)
class Field:
    name: str
    type: str = ""
    fields: "tuple[Field, ...]" = ()


@attrs.frozen(weakref_slot=False)
class Tag:
    key: str
    value: str
    field: str = ""
    """A field path, or empty for a tag on the dataset."""


@attrs.frozen(weakref_slot=False)
class Symlink:
    namespace: str
    name: str
    type: str = ""


@attrs.frozen(kw_only=True, weakref_slot=False)
class Dataset:
    namespace: str
    name: str
    type: str = ""
    physical: bool
    lifecycle: str = ""
    schema: tuple[Field, ...] = ()
    tags: tuple[Tag, ...] = ()
    symlinks: tuple[Symlink, ...] = ()

    @property
    def id(self) -> DatasetId:
        return self.namespace, self.name


@attrs.frozen(kw_only=True, weakref_slot=False)
class Edge:
    """`target` and `source` index the fact's datasets."""

    target: int
    target_field: str = ""
    """Empty for the whole target: a join, filter or group key."""
    source: int
    source_field: str = ""
    """Empty for an opaque source."""
    type: str
    subtype: str = ""
    masking: bool = False


@attrs.frozen(weakref_slot=False)
class Job:
    namespace: str = ""
    name: str = ""


@attrs.frozen(weakref_slot=False)
class Parent:
    namespace: str = ""
    job: str = ""
    run_id: str = ""

    @property
    def usable(self) -> bool:
        """A strict backend refuses a whole event over a parent that is not."""
        return bool(self.job and _UUID.fullmatch(self.run_id))


@attrs.frozen(kw_only=True, weakref_slot=False)
class Origin:
    """The OpenLineage producer, other than a node, whose event a fact was read from."""

    producer: str = ""
    processing_type: str = ""
    """BATCH or STREAMING, from the `jobType` facet, as are the next two."""
    integration: str = ""
    job_type: str = ""


@attrs.frozen(weakref_slot=False)
class _Conclusion:
    """What a first tier's model concluded about a fact, for a reader that sees only some facts."""

    verdict: str
    inherited: "tuple[Fact, ...]" = ()
    """After a RENAME, the writes that the new name takes over."""


@attrs.frozen(kw_only=True, slots=False)  # a dict is quicker to fill and copy
class Fact:
    """Immutable: `replace` gives a changed copy. `inputs` and `outputs` index `datasets`."""

    event_type: str
    """RUN_COMPLETE, RUN_FAIL, RUN_ABORT, DATASET or NAMESPACE."""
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
    _conclusion: _Conclusion | None = attrs.field(default=None, eq=False, repr=False)
    _size: int = attrs.field(default=0, eq=False, repr=False)
    """Bytes as JSON when it was decoded; queues and caches are bounded by it."""

    def replace(self, **changes: object) -> "Fact":
        """As `attrs.evolve`, in a fifth of the time."""
        copy = object.__new__(Fact)
        copy.__dict__.update(self.__dict__, **changes)
        if len(copy.__dict__) != len(self.__dict__):
            raise TypeError(f"a fact has no {', '.join(changes.keys() - self.__dict__.keys())}")
        return copy

    @property
    def is_run(self) -> bool:
        return self.event_type.startswith("RUN_")

    @property
    def target(self) -> Dataset | None:
        """The dataset that is defined or written, or the source that is attached."""
        if self.event_type == "NAMESPACE":
            return self.datasets[0]
        return self.datasets[self.outputs[0]] if self.outputs else None

    @property
    def is_drop(self) -> bool:
        """A DROP or a DETACH."""
        target = None if self.is_run else self.target
        return target is not None and target.lifecycle == "DROP"

    @property
    def sources(self) -> tuple[Dataset, ...]:
        """What is read, once each: the inputs, and any other dataset that an edge starts at."""
        datasets = self.datasets
        indices = dict.fromkeys([*self.inputs, *[edge.source for edge in self.edges]])
        return tuple({datasets[i].id: datasets[i] for i in indices}.values())


attrs.resolve_types(Field)
