"""The contents of a ledger's events. Each is stored once, however often it recurs."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

import msgspec

from ...facts import Field, Tag
from ..digests import short_hash
from ..state import Grant, Key

FAMILY, JOB = "family", "job"
"""The kinds of shared ledger: of evicted datasets with similar names, and of a job's reads."""

CATALOG: Key = ("catalog", "", "")
"""The ledger of what concerns every dataset, such as a write whose target is unknown."""

INDIRECT = "INDIRECT"
"""The `subtype` of an edge that carries no data, such as a join key."""

Evidence = Literal["exact", "approximate", "truncated", "engine", "guess", "forgotten"]
"""How far the edges of a write or a definition can be believed.

- `exact`: a node analysed the whole statement.
- `approximate`, `truncated`: the sender said that edges may be missing.
- `engine`: a producer such as Spark reported them from its query plan.
- `guess`: a producer such as dbt-ol guessed them from the SQL text.
- `forgotten`: older writes were summed up, and not all of them were exact.
"""

_NUMBERED_WORD = re.compile(r"(?<![^\W_])[^\W_\d]*+\d[^\W_]*+")
_PSEUDONYM = re.compile(r"#[0-9a-f]{16}")


class _Part(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """It is stored as an array, so a new field goes last and has a default."""


class ColumnEdge(_Part, frozen=True):
    """One column of a source that goes into one column of the target."""

    target: str
    """Empty if the column that it goes into has no name that we know."""
    source: str
    """Empty if it may be any column of the source."""
    subtype: str = "IDENTITY"
    masks: bool = False
    functions: tuple[tuple[str, ...], ...] = ()
    """The functions on each path, if the edge was derived from SQL."""


class Source(_Part, frozen=True):
    """One dataset that a write or a definition reads."""

    key: Key
    edges: tuple[ColumnEdge, ...] = ()
    is_used: bool = True
    """False if no column edge of the whole run starts here."""
    is_function: bool = False
    is_input: bool = True
    """False if only an edge names it, as when a producer takes a CTE for a table."""
    listed: tuple[str, ...] | None = None
    """Those of the edges' columns that the event's own schema has, if it gave one."""
    tags: tuple[Tag, ...] = ()


class Write(_Part, frozen=True, tag=1):
    """What a statement puts into one dataset."""

    sources: tuple[Source, ...] = ()
    evidence: Evidence = "exact"
    columns: tuple[str, ...] = ()
    """The columns that the fact shows the target to have."""
    roles: tuple[str, ...] = ()
    """The pseudonyms of the roles that ran it on a node."""
    is_copy: bool = False
    """A node copied each column of one table under the same name, as it does for a RENAME."""
    reads_anything: bool = False
    """It may have read datasets that are not among `sources`."""
    exact: tuple[str, ...] = ()
    """This field and the next two are those of `Derivation`."""
    exact_but_for: tuple[tuple[str, tuple[str, ...]], ...] = ()
    written: tuple[str, ...] | None = None
    has_unnamed_columns: bool = False
    """It passes on a `*` from a table whose columns were not all known, or has no schema."""
    is_view: bool = False
    """It holds no rows, and so shows its sources as they are whenever it is read."""
    is_timeless: bool = False
    """It came from an earlier release, which did not note when the sources were read."""
    producer: str = ""
    """Empty for a node."""
    file: str = ""
    owners: tuple[str, ...] = ()
    tags: tuple[Tag, ...] = ()
    """Those that another producer gave the target, which a policy may protect."""
    partly_traced: tuple[str, ...] = ()
    """This field and the next three are those of `Derivation`."""
    may_take: tuple[str, ...] | None = None
    never_takes: tuple[str, ...] = ()
    has_unread_input: bool = False

    def cannot_take(self, column: str) -> bool:
        """Tell whether a source's column is proved to go nowhere but along this write's edges.

        `column` is its name with the case folded.
        """
        return column in self.never_takes or not (self.may_take is None or column in self.may_take)


class Definition(_Part, frozen=True, tag=2):
    """What a node says that a table or a view is made of."""

    sources: tuple[Source, ...] = ()
    evidence: Evidence = "exact"
    columns: tuple[str, ...] = ()
    is_stored: bool = False
    """It is a virtual table, so what is written to it goes into its sources."""

    @property
    def storage(self) -> set[Key]:
        """The keys of the datasets that it is made of."""
        return {source.key for source in self.sources}


class Withheld(_Part, frozen=True):
    """A field that was masked for some roles or hidden from them, and not shown to them since."""

    field: str
    roles: tuple[str, ...]
    is_masked: bool
    since_ns: int
    granted: tuple[str, ...] = ()
    """The roles that could select from the dataset when the mask was last in force."""


class Grants(_Part, frozen=True, tag=3):
    """What each role sees of a dataset."""

    grants: tuple[Grant, ...] = ()
    columns: tuple[Field, ...] = ()
    """The columns that the grants speak of."""
    masked_by_definition: tuple[str, ...] = ()
    from_policy: bool = False
    """They were read from the node's policy, which is right where role tags are not."""
    withheld: tuple[Withheld, ...] | None = None
    """Set if this sums up several older versions: all that they left withheld."""
    storage: Key | None = None
    """The physical table behind a table under a schema alias, which has no definition."""
    includes_policy: bool = False
    """It sums up a version from the policy, after which role tags can end no mask."""


Body = Write | Definition | Grants

encode_body = msgspec.msgpack.Encoder().encode
decode_body = msgspec.msgpack.Decoder(Body).decode


def stands_for_its_source(edge: ColumnEdge) -> bool:
    """Tell whether a definition's edge copies or masks one named column into another.

    What is withheld of the one is then withheld of the other.
    """
    return (edge.subtype == "IDENTITY" or edge.masks) and bool(edge.source and edge.target)


def union_of_sources(sources: Iterable[Source]) -> tuple[Source, ...]:
    """Merge the entries for each source into one, with all their edges and tags.

    A flag such as `is_used` stays set only if all of them have it.
    """
    grouped: dict[Key, list[Source]] = {}
    for source in sources:
        grouped.setdefault(source.key, []).append(source)
    return tuple(
        same[0]
        if len(same) == 1
        else Source(
            key,
            tuple(dict.fromkeys(edge for source in same for edge in source.edges)),
            all(source.is_used for source in same),
            all(source.is_function for source in same),
            all(source.is_input for source in same),
            same[0].listed if len({source.listed for source in same}) == 1 else None,
            tuple(dict.fromkeys(tag for source in same for tag in source.tags)),
        )
        for key, same in grouped.items()
    )


def family_of(key: Key) -> Key:
    """Return the key of a dataset's family: those whose names differ from it only in numbers.

    `exports/2026-03-01/part7` and `exports/2026-03-02/part1` are both `exports/#-#-#/#`. The key
    has only a digest of that, so that it keeps no name which `forget` would have to find.
    """
    return FAMILY, "", short_hash([key[1], _NUMBERED_WORD.sub("#", key[2])], 16)


@lru_cache(1024)
def job_key(namespace: str, name: str) -> Key:
    """Return the key of the ledger that lists what was read under a job's runs."""
    return JOB, "", family_of((JOB, namespace, name))[2]


def rename_id(new: Key) -> str:
    """Return the `run_id` by which a `rename` event says where its rows went."""
    return "to " + short_hash(new, 16)


def pseudonym(role: str) -> str:
    """Return the digest by which a ledger names a run's role. A digest is returned as it is."""
    if _PSEUDONYM.fullmatch(role):
        return role
    return "#" + short_hash(role, 16)
