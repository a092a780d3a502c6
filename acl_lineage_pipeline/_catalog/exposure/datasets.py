"""Gathers what the state and the ledgers say about each dataset, before any edge is followed."""

import sys
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from ..._model import DatasetState, Key
from ..._model.columns import Columns, Parts, parts_of, with_paths
from ..._model.ledger.bodies import (
    CATALOG,
    FAMILY,
    ColumnEdge,
    Definition,
    Grants,
    Source,
    Withheld,
    family_of,
    pseudonym,
)
from ..._model.ledger.timeline import (
    ALWAYS,
    BEGINNING,
    DEFINITIONS,
    END,
    WRITES,
    Period,
    Timeline,
    ledger_of,
)
from ..._model.ledger.withholding import with_known_fields, withheld_after
from ..._model.names import quoted
from ..._model.node_policy import grants_under_alias, policy_was_read
from ..._model.state import FUNCTION, TABLE, Ledger, LedgerEvent, ledger_key
from ..._model.transaction import ended_key
from ..._model.visibility import Visibility, each_bit
from ...facts import Field, Tag
from ..records import StoredRecords
from ..results import ANYONE, Place
from ..steps import place_of
from .aliases import alias_tables


class RoleBits(dict[str, int]):
    """Gives each role the next free bit when it is first looked up."""

    def __init__(self) -> None:
        self.by_number: list[str] = []
        self.of_roles = 0
        """The bits of all the real roles, without those that `add_watcher` gave out."""

    def __missing__(self, role: str) -> int:
        bit = self[role] = 1 << len(self.by_number)
        self.by_number.append(role)
        self.of_roles |= bit
        return bit

    def add_watcher(self) -> int:
        """Allocate the bit of a *watcher*: a pseudo-role for anyone who reads a dataset.

        The policy's `protect` entries use watchers to judge datasets whatever their grants.
        """
        self.by_number.append(ANYONE)
        return 1 << len(self.by_number) - 1

    def named(self, name: str) -> int:
        """Return the bit of a role, or for `ANYONE` those of all watchers."""
        return self.get(name, 0) | ~self.of_roles * (name == ANYONE)

    def names(self, bits: int) -> list[str]:
        """List the names whose bits are set, sorted."""
        return sorted({self.by_number[number] for number in each_bit(bits)})


class GrantVersion(NamedTuple):
    """What roles saw of a dataset while one version of its grants was in force."""

    event: LedgerEvent
    visibility: Visibility
    from_policy: bool
    members: dict[Parts, tuple[str, ...]]
    """The paths of each struct's members, at every depth."""


class DatasetInfo:
    """All that `exposure` knows of one name, whatever the time."""

    def __init__(self, timeline: Timeline, state: DatasetState | None) -> None:
        self.key, self.timeline = timeline.key, timeline
        key = self.key
        is_dataset = key[0] in (TABLE, FUNCTION)
        self.is_live = is_dataset and (
            timeline.is_live if timeline.events else bool(state and state.status != "dropped")
        )
        place = place_of(state) if state else Place(key[1], key[2], "")
        self.place = replace(
            place, dropped=is_dataset and not self.is_live and bool(timeline.drops)
        )
        self.is_defined = bool(timeline.of_kind(*DEFINITIONS))
        """A node has defined it, now or earlier."""
        self.is_physical = state.physical if state else not _may_be_virtual(key)
        self.is_foreign = not (state and state.named_by_node)
        self.is_view = bool(state and state.type == "VIEW")
        self.is_function = bool(state and state.type in ("FUNCTION", "TABLE_FUNCTION"))
        self.view_owner = state.policy.view_owner if state and state.policy else ""
        self.tags: tuple[Tag, ...] = state.tags if state else ()
        owners = state.details.parts.owners if state and state.details else None
        self.owners = tuple(owner.name for owner in owners or ())

        self.paths: dict[str, None] = {}
        """The fields that it has today."""
        self.closed_structs: list[str] = []
        """The structs among them whose members are all listed."""
        self.declared: dict[str, None] = {}
        """The fields that its definitions and writes have ever named."""
        if state and state.status != "dropped":
            self._add_columns(state.columns, are_complete=state.complete.columns)

        self.definitions: list[tuple[Definition, Period, LedgerEvent]] = []
        self.settled_ns = 0
        """Since when it has had today's sources, and grants that were not summed up."""
        self.stored_here: dict[Key, None] = {}
        """The virtual tables that keep their rows in this dataset."""
        self.follows: dict[Key, None] = {}
        """The datasets that it shows as they are when it is read."""
        self.copies: list[tuple[LedgerEvent, Source]] = []
        """The writes that copied a whole table into it, as a RENAME does."""
        self.tags_of_sources: list[tuple[Key, tuple[Tag, ...]]] = []
        """What the jobs that wrote it have said of their inputs."""
        self.has_named_columns = False
        """A write has named its columns. Otherwise we know only those that were read."""
        self.is_written_by_others = False
        """It holds rows that another producer than a node wrote."""

        self.versions: list[GrantVersion] = []
        self.granted = 0
        """The bits of the roles that have a grant on it today."""
        self.visibility: Visibility | None = None
        """What roles see of it today; `None` if it has no grants or they are unknown."""
        self.masked_by_definition: tuple[str, ...] = ()
        self.lapsed: list[Withheld] = []
        """What its earlier grants withheld, and no later ones have shown."""
        self.alias_storage: Key | None = None
        self.policy_was_read = False

    @property
    def has_unknown_grants(self) -> bool:
        """Whether roles may read it, and no fact has said which."""
        is_no_place = self.is_physical or (self.is_function and not self.is_defined)
        return self.is_live and self.visibility is None and not is_no_place

    @property
    def is_under_policy(self) -> bool:
        """Whether its latest grants were read from the node's policy."""
        return bool(self.versions) and self.versions[-1].from_policy

    def is_masked_whole(self, parts: Parts) -> bool:
        """Whether role tags mask all of a field's struct, as they do for a mask on one member."""
        return any(
            not version.from_policy
            and parts[:1] in version.members
            and version.visibility.withheld(parts[:1])[0]
            for version in self.versions[-1:]
        )

    def unchanged_since(self, parts: Parts, role: int) -> int:
        """Return since when, in ns, the role with this bit has seen a field as now, or else 0."""

        def seen(version: GrantVersion) -> list[int]:
            visibility = version.visibility
            return [bits & role for bits in (visibility.selecting, *visibility.tagged(parts))]

        since_ns = 0
        for version in reversed(self.versions):
            if seen(version) != seen(self.versions[-1]):
                break
            since_ns = version.event.start[0]
        return since_ns

    def former_definitions(self) -> list[Period]:
        """List the periods in which it was defined with other sources than today."""
        present = [each.sources for each, period, _ in self.definitions if period.end == END]
        return [period for each, period, _ in self.definitions if each.sources not in present]

    def _add_columns(self, fields: tuple[Field, ...], *, are_complete: bool) -> None:
        if not any(field.fields for field in fields):
            self.paths |= {sys.intern(quoted(field.name)): None for field in fields}
            return
        columns = Columns(fields)
        self.paths |= dict.fromkeys(columns.by_path)
        if are_complete:
            self.closed_structs += (path for path in columns.by_path if any(columns.members(path)))

    def read_contents(self) -> None:
        """Fill in its definitions, columns, sources and tags from the ledger's events."""
        timeline, defined_until = self.timeline, (-1, 0)
        for event, period in timeline.definitions:
            definition = timeline.definition(event)
            self.definitions.append((definition, period, event))
            self.declared |= dict.fromkeys(map(sys.intern, definition.columns))
            self.follows |= dict.fromkeys(source.key for source in definition.sources)
            if period.end == END and self.is_live:  # the state passes over one that comes late
                self.paths |= dict.fromkeys(map(sys.intern, definition.columns))
            if period.end == END and definition.evidence != "truncated":
                defined_until = max(defined_until, event.end)
        self.settled_ns = max((period.end[0] for period in self.former_definitions()), default=0)
        count = len(timeline.clears)
        present = {id(event) for event, _ in timeline.writes_in(range(count, count + 1))}
        read_now, tagged = set[Key](), list[tuple[Key, tuple[Tag, ...], bool]]()
        for event in timeline.of_kind(*WRITES):
            write = timeline.write(event)
            columns = dict.fromkeys(map(sys.intern, write.columns))
            self.declared |= columns
            self.has_named_columns |= bool(columns) and not write.has_unnamed_columns
            if self.is_live and id(event) in present and event.end >= defined_until:
                self.paths = columns | self.paths if columns.keys() - self.paths else self.paths
            self.is_written_by_others |= bool(write.producer) and id(event) in present
            if id(event) in present or not self.is_live:
                self.tags += write.tags
            if id(event) in present:
                read_now.update(source.key for source in write.sources)
            # A rebuild from other tables takes no tag off the ones that it was made from before.
            is_past = id(event) not in present
            tagged += ((s.key, s.tags, is_past) for s in write.sources if s.tags)
            if write.is_view:
                self.follows |= dict.fromkeys(source.key for source in write.sources)
            if write.is_copy:
                self.copies.append((event, write.sources[0]))
        self.tags_of_sources = [
            (k, tags) for k, tags, past in tagged if not (past and k in read_now)
        ]

    def read_grants(self, bit_of: RoleBits) -> None:
        """Fill in `versions`, today's `visibility`, and the earlier masks in `lapsed`."""
        bodies = self._grant_bodies()
        for event, grants in bodies:
            visibility = Visibility(grants.grants, bit_of)
            self.versions.append(
                GrantVersion(event, visibility, grants.from_policy, _members(grants))
            )
            self.alias_storage = grants.storage or self.alias_storage
            if grants.withheld is not None:
                self.settled_ns = max(self.settled_ns, event.end[0])
        if not bodies:
            return
        event, grants = bodies[-1]
        if self.is_live and all(event.end >= drop.start for drop in self.timeline.drops[-1:]):
            self._add_columns(grants.columns, are_complete=False)
            tagged = {parts_of(quoted(field.name))[0] for field in grants.columns}
            untagged = {parts[0] for p in self.paths if (parts := parts_of(p))} - tagged
            self.visibility = self.versions[-1].visibility
            if untagged:
                self.visibility = Visibility(grants.grants, bit_of, untagged)
            self.paths |= dict.fromkeys(self.visibility.paths)
            self.masked_by_definition = grants.masked_by_definition
            self.granted = sum({bit_of[grant.role] for grant in grants.grants})
        if len(bodies) > 1 or self.visibility is None or grants.withheld is not None:
            entries = (self._less_what_is_in_force(entry, bit_of) for entry in self.withheld())
            self.lapsed = [entry for entry in entries if entry.roles]

    def show_storage(self, storage: Key, grants: Grants, bit_of: RoleBits) -> None:
        """Make this a live table under a schema alias, with the alias's grants on its storage."""
        # No fact may have named it, and then nothing tells since when roles can read it.
        event = self.versions.pop().event if self.versions else LedgerEvent("grants", *ALWAYS)
        self.visibility = Visibility(grants.grants, bit_of)
        self.versions.append(GrantVersion(event, self.visibility, True, _members(grants)))
        self.granted = sum({bit_of[grant.role] for grant in grants.grants})
        self._add_columns(grants.columns, are_complete=False)
        self.is_live = self.policy_was_read = True
        self.is_physical, self.alias_storage = False, storage
        self.place = replace(self.place, dropped=False)

    def withheld(self) -> list[Withheld]:
        """List all that is withheld of its fields, by today's grants or by earlier ones."""
        return withheld_after([(event.start[0], body) for event, body in self._grant_bodies()])

    def _less_what_is_in_force(self, entry: Withheld, bit_of: RoleBits) -> Withheld:
        """Return an entry without the roles from which today's grants withhold as much."""
        if self.visibility is None or entry.field not in self.paths:
            return entry
        masked, hidden = self.visibility.withheld(parts_of(entry.field))
        in_force = masked if entry.is_masked else masked | hidden
        return replace(entry, roles=tuple(r for r in entry.roles if not bit_of[r] & in_force))

    def _grant_bodies(self) -> list[tuple[LedgerEvent, Grants]]:
        timeline = self.timeline
        stated = [(e, body) for e in timeline.grant_versions() if (body := timeline.grants(e))]
        filled = with_known_fields([(0, body) for _, body in stated])
        return [(event, body) for (event, _), (_, body) in zip(stated, filled, strict=True)]


class Datasets:
    """Every dataset that the catalog's state or ledgers name, by key."""

    def __init__(self, records: StoredRecords) -> None:
        self._records, self._ledgers = records, records.ledgers()
        self.bit_of = RoleBits()
        self._known: dict[Key, DatasetInfo] = {}
        for state in records.outlines():  # their writes are read from the ledgers
            if self._resolved(state.key) == state.key:
                self._load(state.key, state)
        kinds = {ledger_key((kind, "", ""))[0]: kind for kind in (TABLE, FUNCTION, FAMILY)}
        for (kind, namespace, name), ledger in self._ledgers.items():
            if kind in kinds and isinstance(ledger, Ledger) and not ledger.merged_into:
                key = kinds[kind], namespace, name
                if key not in self._known:
                    self._load(key, None)
        self.catalog = self[CATALOG]
        self.marks = self.catalog.timeline.of_kind("mark")
        """One for each processor that has removed lineage."""
        self._members: dict[Key, list[DatasetInfo]] = {}
        for info in self:
            self._declare_sources(info)
        self._add_alias_tables()
        for info in self:
            self._link_to_storage(info)
            for key, tags in info.tags_of_sources:
                self[key].tags = tuple(dict.fromkeys((*self[key].tags, *tags)))
        self.roles = 0
        """The bits of the roles that have a grant, or from which something stays withheld."""
        for info in self:
            self.roles |= info.granted
            for entry in info.lapsed:
                self.roles |= sum(map(self.bit_of.__getitem__, entry.roles))
        self._names = Counter(info.place.name.lower() for info in self if info.is_live)
        self._pseudonyms = {pseudonym(role): bit for role, bit in self.bit_of.items()}

    def __iter__(self) -> Iterator[DatasetInfo]:
        return iter(list(self._known.values()))

    def __getitem__(self, key: Key) -> DatasetInfo:
        if key not in self._known:
            resolved = self._resolved(key)
            if resolved not in self._known:
                self._load(resolved, None)
            return self._known[resolved]
        return self._known[key]

    def timeline(self, key: Key) -> Timeline:
        """Return the timeline of any ledger, such as that of a job's reads."""
        return Timeline(self._ledgers, key)

    def family(self, info: DatasetInfo) -> DatasetInfo | None:
        """Return a dataset's *family*, if any: a summary of evicted ones with similar names."""
        return self._known.get(family_of(info.key)) if info.key[0] in (TABLE, FUNCTION) else None

    def members_of(self, family: Key) -> list[DatasetInfo]:
        """List the datasets still kept whose names fit a `family`, or none for any other key."""
        if family[0] == FAMILY and not self._members:
            for info in (info for info in self if info.key[0] in (TABLE, FUNCTION)):
                self._members.setdefault(family_of(info.key), []).append(info)
        return self._members.get(family, [])

    def is_storage(self, info: DatasetInfo) -> bool:
        """Whether a live table of a node keeps its rows in this physical dataset."""
        return info.is_physical and any(self[key].is_live for key in info.stored_here)

    def qualifier(self, place: Place) -> str:
        """Return the place's namespace if its name alone is ambiguous, or else nothing."""
        return place.namespace if self._names[place.name.lower()] > 1 else ""

    def release(self) -> None:
        """Let go of the ledgers, and of the database that they are read from."""
        del self._records, self._ledgers
        for info in self:
            del info.timeline, info.definitions, info.declared, info.copies

    def bits_of_run(self, pseudonyms: tuple[str, ...]) -> int:
        """Return the bits of the roles with these pseudonyms, or 0 unless all are known."""
        bits = [self._pseudonyms.get(each, 0) for each in pseudonyms]
        return sum(set(bits)) if all(bits) else 0

    def _resolved(self, key: Key) -> Key:
        """Return the key under which a dataset is kept, following merged names.

        A run calls a table function a table until it is defined, so the kind may change too.
        """
        while (ledger := ledger_of(self._ledgers, key)) and ledger.merged_into:
            key = ledger.merged_into
        function = FUNCTION, key[1], key[2]
        is_function = key[0] == TABLE and not ledger and ledger_of(self._ledgers, function)
        return function if is_function else key

    def _load(self, key: Key, state: DatasetState | None) -> None:
        info = self._known[key] = DatasetInfo(Timeline(self._ledgers, key), state)
        if state and state.status == "dropped" and (last := self._records.dataset(ended_key(key))):
            info.tags = last.tags
        is_virtual = key[0] in (TABLE, FUNCTION) and not info.is_physical
        info.policy_was_read = is_virtual and policy_was_read(self._records, key, state)
        info.read_contents()
        info.read_grants(self.bit_of)

    def _add_alias_tables(self) -> None:
        """Give each physical table in an aliased schema its virtual name, columns and grants."""
        physical = {i.key: not i.is_foreign for i in self if i.is_physical and i.is_live}
        for key, storage_key in alias_tables(self._records, physical):
            info, storage = self[key], self[storage_key]
            last_change = max((event.start for event in storage.timeline.events), default=BEGINNING)
            is_dropped = any(drop.end >= last_change for drop in info.timeline.drops[-1:])
            if info.definitions or (is_dropped and not info.is_live):
                continue
            known = self._records.dataset(key)
            paths = (*info.paths, *storage.paths, *storage.declared)
            columns = with_paths(known.columns if known else (), filter(None, paths), nested=True)
            grants = Grants(grants_under_alias(self._records, key, columns), columns)
            info.show_storage(storage.key, grants, self.bit_of)

    def _link_to_storage(self, info: DatasetInfo) -> None:
        """Give a table under a schema alias a definition that copies each column of its storage."""
        if info.alias_storage and not info.definitions:
            storage = self[info.alias_storage]
            paths = {*info.paths, *info.declared, *storage.paths, *storage.declared}
            source = Source(storage.key, tuple(ColumnEdge(path, path) for path in sorted(paths)))
            definition = Definition((source,), is_stored=True)
            info.definitions.append((definition, ALWAYS, info.versions[0].event))
            info.follows[storage.key] = None
            self._declare_sources(info)

    def _declare_sources(self, info: DatasetInfo) -> None:
        """Note on each source of a dataset's definitions its columns, and if it is storage."""
        for definition, _, _ in info.definitions:
            for source in definition.sources:
                behind = self[source.key]
                behind.declared |= {sys.intern(edge.source): None for edge in source.edges}
                if definition.is_stored:
                    behind.stored_here[info.key] = None


def _members(grants: Grants) -> dict[Parts, tuple[str, ...]]:
    if not any(field.fields for field in grants.columns):
        return {}
    columns = Columns(grants.columns)
    below = {path: tuple(m.path for m in columns.members(path)) for path in columns.by_path}
    return {parts_of(path): members for path, members in below.items() if members}


def _may_be_virtual(key: Key) -> bool:
    """Guess from its namespace whether a dataset with no record is one of a node's catalog."""
    scheme, _, cluster = key[1].partition("://")
    return scheme == "acl" and "/" not in cluster
