"""The types of the catalog's answers. Each encodes to the JSON that the commands print."""

from typing import Generic, Literal, TypeVar

import msgspec

T = TypeVar("T")

Sight = Literal["visible", "masked", "hidden", "partly", "unknown"]
Kind = Literal["copy", "transformation", "aggregate"]
Protection = Literal["masked", "hidden", "ungranted", "protected"]
Reason = Literal[
    "unknown_grants",
    "unknown_field_tags",
    "unknown_sources",
    "no_column_lineage",
    "unaccounted_column",
    "unused_input",
    "guessed_lineage",
    "inexact_lineage",
    "unanalysed_write",
    "unfinished_run",
    "overwritten",
    "ingest_after_read",
    "forgotten",
    "downstream_of_unchecked",
    "outside_the_node",
    "unjoined_name",
    "policy_not_read",
    "no_role_tags",
    "filtered",
    "not_looking",
]

ANYONE = "(anyone)"
"""The role of a finding that is one for whoever reads the dataset, as under `only_in`."""

EARLIER = "earlier"
"""The `life` of a rebuilt or redefined place on a finding's path, if `lineage` has no id for it."""

KINDS: tuple[Kind, ...] = ("copy", "transformation", "aggregate")
"""From the kind of finding that gives most away to the one that gives least."""


class Place(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """Names a field of a dataset or, if `field` is empty, the whole dataset."""

    namespace: str
    name: str
    field: str
    dropped: bool = False
    life: str = ""
    """Set for a dataset as it once was: before a DROP, or before its sources were replaced."""

    def __str__(self) -> str:
        return f"{self.name}.{self.field}" if self.field else self.name


class Step(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """One edge of lineage, which says how `target` is made from `source`."""

    source: Place
    target: Place
    type: str
    subtype: str
    masking: bool
    job: str | None
    """`None` where a definition makes the step."""
    approximate: bool
    truncated: bool
    producer: str = ""
    """What reported the job, such as DBT or SPARK, if that was not a node."""
    storage: bool = False
    """`target` is where the virtual table of `source` keeps what is written to it."""


class Hop(msgspec.Struct, gc=False):
    """One step of a lineage walk, from the place `near` its start to the `far` one."""

    near: Place
    far: Place
    step: Step


class Neighbour(msgspec.Struct, gc=False):
    """A dataset that is one step from another, with the number of edges between them."""

    place: Place
    edges: int
    jobs: list[tuple[str, str]]
    """Each job that makes the step, and its producer if that is not a node."""
    distance: int = 1
    """The steps from where a walk began. `edges` and `jobs` are those of the last."""


class Reader(msgspec.Struct, frozen=True, gc=False):
    """A job that read a dataset and wrote nothing."""

    place: Place
    job_namespace: str
    job: str
    time: str
    """Of its latest read."""


class Lineage(msgspec.Struct):
    """The result of a walk upstream or downstream from a dataset or a field."""

    start: Place
    downstream: bool
    hops: list[Hop]
    """Nearest first."""
    complete: bool
    """False if the limit cut the walk short."""
    readers: list[Reader] = []
    """Downstream, the jobs that only read one of the places."""
    beyond_depth: list[Place] = []
    """The places where `depth` stopped a walk that had further to go."""
    matches: list[Place] = []
    """If `start` is a pattern, the datasets and fields that the walk began at."""


class Access(msgspec.Struct):
    """What one role may do with one dataset, and what it sees of each field."""

    role: str
    namespace: str
    name: str
    capabilities: list[str]
    row_filter: bool
    fields: dict[str, Sight]


class Exposure(msgspec.Struct, gc=False):
    """A finding: a role sees in the clear what is withheld from it elsewhere."""

    role: str
    origin: Place
    protection: Protection
    """Why `origin` is withheld. `ungranted` is masked for others, and not granted to this role."""
    exposed: Place
    kind: Kind
    approximate: bool
    truncated: bool
    shared_source: tuple[Step, ...]
    """The definitions, from `origin` back, that copy or mask the column where `path` starts."""
    path: tuple[Step, ...]
    steps_left_out: int
    """Of a very long path, only the end is listed."""
    since: str | None = None
    """When the last of the protection, the steps and the grant on `exposed` began, if known."""
    note: str = ""
    """Why it may be false, if role tags alone cannot settle it."""
    job: str | None = None
    """The job that made the last write on the path. `None` if there are only definitions."""
    file: str = ""
    """The job's source file, if its producer named one."""
    owners: tuple[str, ...] = ()
    """Those of the job, and then those of the dataset."""
    remedy: str = ""
    """What would clear it."""
    accept: str = ""
    """The entry that would accept it, to paste into the `accept` list of a policy."""


class ExposedField(msgspec.Struct, gc=False):
    """A field that some roles see in the clear, with the strongest kind of finding on it."""

    exposed: Place
    kind: Kind
    roles: list[str]


class Unchecked(msgspec.Struct, gc=False):
    """A place that withheld data may reach, where the facts do not tell who sees it."""

    place: Place
    """It has no name where the whole catalog is unchecked."""
    roles: list[str]
    reason: Reason
    detail: str
    remedy: str
    """What would settle it."""
    job: str | None = None
    """The job whose write is in doubt."""
    file: str = ""
    """The job's source file, if its producer named one."""
    owners: tuple[str, ...] = ()
    """Those of the job, and then those of the dataset."""
    accept: str = ""
    """The entry that would accept it, to paste into the `accept` list of a policy."""


class Accepted(msgspec.Struct, gc=False):
    """Findings, or an unchecked place, that an entry of the policy accepts."""

    place: Place
    roles: list[str]
    kind: Kind | Literal["unchecked"]
    reason: str
    until: str | None


class PolicyNotice(msgspec.Struct, gc=False):
    """An entry of the policy that has no effect, because it has expired or matches nothing."""

    problem: Literal["expired", "unused"]
    entry: str
    """Its file and line."""
    field: str


class Unjoined(msgspec.Struct, gc=False):
    """Another producer's dataset whose name looks like that of one of the node's."""

    foreign: Place
    node: Place
    rule: str
    """The rule of the `rename` processor that would join them, as YAML."""


class Change(msgspec.Struct, gc=False):
    """One entry of a dataset's history, such as a grant, a mask or a new field."""

    time: str
    change: str
    """`created`, `dropped`, `field_added`, `field_dropped`, `granted`, `revoked`, `rights`,
    `masked`, `hidden`, `shown`, `edge_added` or `edge_removed`."""
    namespace: str
    name: str
    field: str
    role: str
    before: str
    after: str


class Gap(msgspec.Struct, frozen=True, gc=False):
    """A period for which the catalog lacks facts. An end that is `None` is open."""

    since: str | None
    until: str | None
    reason: str

    def __str__(self) -> str:
        if self.since is None:
            span = f"before {self.until}" if self.until else "at any time"
        else:
            span = f"from {self.since} to {self.until}"
        return f"The catalog was not looking {span}: {self.reason}."


class Page(msgspec.Struct, Generic[T]):
    """Some consecutive items of a long list."""

    items: list[T]
    total: int
    """The length of the whole list."""
