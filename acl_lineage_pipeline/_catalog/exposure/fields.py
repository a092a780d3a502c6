"""Every field of every life of every dataset as a node, and the edges that carry data."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from ..._model import DatasetState, Key
from ..._model.columns import Columns, Parts, members_below, parts_of
from ..._model.names import quoted
from ..._model.state import (
    FUNCTION,
    TABLE,
    FrozenSource,
    Grant,
    Input,
    StoredEdge,
    StoredLineage,
    Withheld,
)
from ..._model.transaction import ended_key, waiting_key
from ..._model.visibility import Visibility
from ..._model.withheld import RENAMED, STORED, is_opaque, stands_for_its_source, stored_in
from ...facts import Field
from ..index import has_unknown_grants
from ..records import StoredRecords
from ..results import Place, Reason
from ..steps import at, ended_place, place_of
from .flow import WRITTEN, Edges

COPY, TRANSFORMATION, AGGREGATE, DOUBTFUL = range(4)
"""The sorts of edge in `down`. A doubtful one leads from all of a source to all of a target."""
COPIED, MASKED, EARLIER, ALIKE = range(4)
"""The sorts of edge in `up`: to what a definition copies or masks, to the same field in the past,
and from a twin of a storage to the storage. No secret passes the last."""

PART, SAME = 0, 1
"""The labels of edges that are no step: between a whole and a part, and between two names."""

_SORTS = {"IDENTITY": COPY, "": COPY, "AGGREGATION": AGGREGATE}
_ENDED = "*"
# Copies of a struct into itself nest a path without end; past these, the whole field stands in.
_MOST_MEMBERS = 1_000
_DEEPEST_PATH = 60
_STORED = StoredLineage(job=STORED)
_COPY = StoredEdge("?", "?", "DIRECT", "IDENTITY")


class Label(NamedTuple):
    """How an edge came about. Neither has the fields of any one edge."""

    lineage: StoredLineage
    link: StoredEdge


class Table:
    """One life of a dataset. Only a live one has more than a place and nodes."""

    __slots__ = (
        *("any_field", "every_field", "grants", "is_foreign", "is_live", "is_nodes", "is_view"),
        *("key", "nodes", "place", "sights", "sources", "unknown_grants"),
    )

    def __init__(self, key: Key, place: Place) -> None:
        self.key, self.place = key, place
        self.nodes: dict[str | Parts, int] = {}
        """By each spelling of a path, and by its parts."""
        self.sources: dict[Table, None] = {}
        self.any_field: int | None = None
        """The node that each of its fields leads to."""
        self.every_field: int | None = None
        """The node that leads to each of its fields."""
        self.sights: Visibility | None = None
        self.grants: Mapping[str, Grant] = {}
        self.is_live = self.is_view = self.unknown_grants = False
        self.is_foreign = self.is_nodes = False

    @property
    def fields(self) -> list[int]:
        return [node for name, node in self.nodes.items() if isinstance(name, tuple)]


class Doubt(NamedTuple):
    """Data may have gone from any field of `source`, or from anywhere, into any of `target`."""

    source: Table | None
    target: Table
    reason: Reason
    job: str | None


class FieldGraph:
    """`down` follows data. `up` leads from a field to the columns that hold the same secret."""

    def __init__(self, records: StoredRecords, bit_of: Mapping[str, int]) -> None:
        self._records, self._bit_of = records, bit_of
        self.tables: dict[tuple[Key, str], Table] = {}
        self.table_of: list[Table] = []
        self.path_of: list[str] = []
        self.parts_of: list[Parts] = []
        self.columns: set[int] = set()
        """The nodes that are fields of a dataset today."""
        self.masked_by_definition: set[int] = set()
        self.remembered: dict[int, Withheld] = {}
        self.doubts: list[Doubt] = []
        self.down, self.up = Edges(), Edges()
        self.labels = [Label(StoredLineage(), _COPY)] * 2
        self._nested: list[int] = []
        self._members: dict[tuple[Table, Parts], int] = {}
        self._twins: dict[tuple[Table, Table], Table] = {}
        self._closed: set[int] = set()
        """The structs of which all members are listed."""
        self._stored: dict[Table, list[tuple[int, int]]] = {}
        self._renamed: dict[Table, list[tuple[int, int, int]]] = {}
        """Of each life that a RENAME ended: a field, the column that stored it, and the label."""
        for _, state in records.scan(TABLE, FUNCTION):
            if isinstance(state, DatasetState):
                self._add_dataset(state)
        for _, state in records.scan(waiting_key((TABLE, "", ""))[0]):
            if isinstance(state, DatasetState):
                self._add_waiting(state)
        self._join_storage()
        self._join_former_storage()
        self._join_lives()
        self._join_members()
        self._join_wholes()

    def place(self, node: int) -> Place:
        return at(self.table_of[node].place, self.path_of[node])

    def order(self) -> list[int]:
        """Every node, with sources before what is made from them, as far as cycles allow."""
        rank: dict[Table, int] = {}
        seen: set[Table] = set()
        tables = iter([*self.tables.values(), *self._twins.values()])
        path: list[tuple[Table | None, Iterator[Table]]] = [(None, tables)]
        while path:
            table = next((each for each in path[-1][1] if each not in seen), None)
            if table:
                seen.add(table)
                path.append((table, iter(table.sources)))
            elif done := path.pop()[0]:
                rank[done] = len(rank)
        ranks = list(map(rank.__getitem__, self.table_of))
        return sorted(range(len(ranks)), key=ranks.__getitem__)

    def node(self, table: Table, path: str) -> int:
        node = table.nodes.get(path)
        if node is None:
            path = sys.intern(path)
            parts = parts_of(path)
            node = table.nodes.get(parts)
            if node is None:
                node = table.nodes[parts] = self._new_node(table, path, parts)
                if len(parts) > 1:
                    self._nested.append(node)
            table.nodes[path] = node
        return node

    def _new_node(self, table: Table, path: str = "", parts: Parts = ()) -> int:
        self.table_of.append(table)
        self.path_of.append(path)
        self.parts_of.append(parts)
        return len(self.path_of) - 1

    def _table(self, key: Key, life: str = "", place: Place | None = None) -> Table:
        if (key, life) not in self.tables:
            self.tables[key, life] = Table(key, place or Place(key[1], key[2], "", bool(life)))
        return self.tables[key, life]

    def _label(self, lineage: StoredLineage, link: StoredEdge) -> int:
        """`lineage` has no inputs, so that the state need not be kept."""
        self.labels.append(Label(lineage, link))
        return len(self.labels) - 1

    def _add_dataset(self, state: DatasetState) -> None:
        table = self._table(state.key)
        table.place, table.is_view = place_of(state), state.type == "VIEW"
        table.is_live = state.status != "dropped"
        table.unknown_grants = has_unknown_grants(state)
        table.is_foreign = not state.named_by_node
        table.is_nodes = state.named_by_node and not state.physical
        paths, structs = _paths(state.columns)
        if state.grants:
            table.sights = Visibility.of(state, self._bit_of)
            table.grants = {
                g.role: Grant("", (), None, g.since_ns, g.changed) for g in state.grants
            }
            paths = list(dict.fromkeys((*paths, *table.sights.paths)))
        self._add_columns(table, paths)
        if state.complete.columns:
            self._closed.update(self.node(table, path) for path in structs)
        self._add_lineages(table, state.lineages, state.frozen_sources)
        for entry in state.withheld:
            self._add_remembered(table, entry)
        if state.writes:
            self._add_storage(state)
        if state.writes_lost:
            self.doubts.append(Doubt(None, table, "inexact_lineage", None))
        has_never_bound = state.defined_by == "node" and not (
            state.in_force.digest or state.physical
        )
        if has_never_bound and not (state.writes or table.sources):
            self.doubts.append(Doubt(None, table, "unknown_sources", None))

    def _add_columns(self, table: Table, paths: Iterable[str]) -> None:
        for path in paths:
            self.columns.add(node := self.node(table, path))
            self.path_of[node] = sys.intern(path)

    def _add_waiting(self, waiting: DatasetState) -> None:
        """Writes that wait for a RENAME that may never come count for their name meanwhile."""
        table = self._table((TABLE, *waiting.key[1:]))
        if not table.is_live:
            table.place = replace(table.place, dropped=False)
            table.is_live, table.unknown_grants = True, not waiting.physical
        self._add_columns(table, Columns(waiting.columns).by_path)
        self._add_lineages(table, waiting.writes, waiting.frozen_sources)
        if state := self._records.dataset(table.key):
            self._add_storage(state)

    def _add_lineages(
        self, table: Table, lineages: Iterable[StoredLineage], past: Mapping[str, FrozenSource]
    ) -> None:
        waiting = [(table, lineages)]
        while waiting:
            target, lineages = waiting.pop()
            behind_masks: dict[int, int | None] = {}
            is_renamed = False
            for lineage in lineages:
                bare = replace(lineage, inputs=(), sql="", fingerprint=b"")
                for source in lineage.inputs:
                    life = past.get(source.frozen_id)
                    if life and _is_filled_by(life, target.key) and lineage.job is None:
                        continue  # by a later table of the target's name
                    if life and (source.key, source.frozen_id) not in self.tables:
                        ended = self._table(source.key, source.frozen_id, ended_place(source, life))
                        waiting.append((ended, life.lineages))
                    if not self._is_opaque(source):
                        origin = self._table(source.key, source.frozen_id if life else "")
                        target.sources[origin] = None
                        self._add_links(target, origin, bare, source.edges, behind_masks)
                        if reason := _doubt_about(lineage, source, origin is target):
                            job = lineage.job.name if lineage.job else None
                            self.doubts.append(Doubt(origin, target, reason, job))
                        if life and life.ending == "renamed":
                            self._add_rename(target, source, bare)
                            self._renamed.setdefault(origin, [])
                            is_renamed = True
            if is_renamed:
                self._add_moved_storage(target, lineages)

    def _is_opaque(self, source: Input) -> bool:
        return is_opaque(source, None) and is_opaque(source, self._records.dataset(source.key))

    def _add_links(
        self,
        target: Table,
        source: Table,
        lineage: StoredLineage,
        links: Iterable[StoredEdge],
        behind_masks: dict[int, int | None],
    ) -> None:
        """`behind_masks` has the storage of each field that the target's definition masks."""
        node, add, written = self.node, self.down.add, 0 if lineage.job is None else WRITTEN
        filled, read = target.nodes.get, source.nodes.get  # most nodes exist, and this loop is hot
        labels: dict[object, int] = {}
        for link in links:
            target_field, source_field, kind, subtype, masking, was_masked, unseen = link
            if kind == "INDIRECT" or not target_field or was_masked:
                continue
            which = subtype if source_field and not (masking or unseen) else link
            label = labels.get(which) or labels.setdefault(which, self._label(lineage, link))
            end: int | None = filled(target_field) or node(target, target_field)
            assert end is not None
            start = read(source_field) or (
                node(source, source_field) if source_field else self.any_field(source)
            )
            if not written and stands_for_its_source(link):
                if not target.place.life:  # what was behind an ended life, the memory knows
                    self.up.add(end, start, MASKED if masking else COPIED, label)
                elif target in self._renamed:
                    self._renamed[target].append((end, start, label))
                if masking:
                    self.masked_by_definition.add(end)
                    behind_masks[end] = None if target.place.life else start
            if written and behind_masks:  # nobody reads it there, but it reaches the storage
                end = behind_masks.get(end, end)
            if not masking and end is not None:
                sort = _SORTS.get(subtype, TRANSFORMATION) if source_field else TRANSFORMATION
                add(start, end, sort | written, label)

    def _add_rename(self, table: Table, source: Input, lineage: StoredLineage) -> None:
        former = self._table(source.key, _ENDED, Place(*source.dataset.id, "", True))
        for link in filter(stands_for_its_source, source.edges):
            ends = self.node(table, link.target_field), self.node(former, link.source_field)
            self.up.add(*ends, EARLIER, self._label(lineage, link))

    def _add_moved_storage(self, table: Table, lineages: Iterable[StoredLineage]) -> None:
        """What is withheld in a renamed table's storage is withheld under its earlier names too."""
        label = self._label(_STORED, _COPY)
        for source in (s for lineage in lineages if lineage.job is None for s in lineage.inputs):
            for link in filter(stands_for_its_source, source.edges):
                column = self.node(self._table(source.key), link.source_field)
                self.up.add(column, self.node(table, link.target_field), EARLIER, label)

    def _add_storage(self, state: DatasetState) -> None:
        """A write to a virtual table reaches its storage, and so the other views of that."""
        waiting = [state]
        while waiting:
            state = waiting.pop()
            if (table := self._table(state.key)) in self._stored:
                continue
            stored, virtual = self._stored.setdefault(table, []), {}
            for source, link in stored_in(state):
                if not self._is_opaque(source):
                    storage = self.node(self._table(source.key), link.source_field)
                    stored.append((self.node(table, link.target_field), storage))
                    virtual[source.key] = not source.dataset.physical
            waiting += filter(None, (self._records.dataset(k) for k in virtual if virtual[k]))

    def _add_remembered(self, table: Table, entry: Withheld) -> None:
        if entry.how == RENAMED:
            if len(entry.behind) == 2:  # or else one was forgotten or filtered out
                (storage, column), (former, path) = entry.behind
                earlier = self.node(self._table((TABLE, *former[1:]), _ENDED), path)
                label = self._label(_STORED, _COPY)
                self.up.add(self.node(self._table(storage), column), earlier, EARLIER, label)
            return
        origin = self._new_node(table, entry.field, parts_of(entry.field))
        self.remembered[origin] = entry
        is_masked = (table.key, entry.field) not in entry.behind
        how = _COPY._replace(subtype="TRANSFORMATION", masking=True) if is_masked else _COPY
        for key, path in dict.fromkeys([(table.key, entry.field), *entry.behind]):
            label = SAME if key == table.key else self._label(StoredLineage(), how)
            present = (TABLE, *key[1:]) if key == ended_key((TABLE, *key[1:])) else key
            if present == key:
                self.up.add(origin, self.node(self._table(key), path), EARLIER, label)
            self.up.add(origin, self.node(self._table(present, _ENDED), path), EARLIER, label)

    def _join_storage(self) -> None:
        """Add the edges from written tables down to their storage.

        A rebuilt table has the old one's storage by name only. So it gets a twin of the storage,
        which has all the same readers but the table's own ended lives.
        """
        up, label = self.up, self._label(_STORED, _COPY)
        for key in {key: None for key, life in self.tables if life}:
            table = self._table(key)
            for edge in [edge for node in table.fields for edge in up.out.get(node, ())]:
                column, sort = up.ends[edge] >> 3, up.ends[edge] & 7
                if sort != EARLIER and not table.is_view:
                    up.ends[edge] = self._twin(column, table) << 3 | sort
        for table, stored in self._stored.items():
            for field, column in stored:
                twins = self._twins.get((self.table_of[column], table))
                self.down.add(field, self._twin(column, table) if twins else column, COPY, label)

    def _twin(self, column: int, table: Table) -> int:
        storage, down, up = self.table_of[column], self.down, self.up
        if storage.is_nodes or storage.place.life:
            return column
        if (storage, table) not in self._twins:
            twin = self._twins[storage, table] = Table(storage.key, storage.place)
            twin.sources[table] = None
            for own in storage.fields:
                start = self.node(twin, self.path_of[own])
                down.add(start, self.any_field(storage), COPY, PART)
                up.add(start, own, ALIKE, SAME)
                for edges in (down, up):
                    for edge in edges.out.get(own, ()):
                        far, sort = edges.ends[edge] >> 3, edges.ends[edge] & 7
                        if not (self.table_of[far].key == table.key and self.is_ended(far)):
                            edges.add(start, far, sort, edges.labels[edge])
        return self.node(self._twins[storage, table], self.path_of[column])

    def _join_former_storage(self) -> None:
        """What a renamed table withholds is withheld in what was copied from its former storage.

        That name may store another table by now, so the twin leaves out today's definitions.
        """
        down = self.down
        for life, stored in self._renamed.items():
            for field, column, label in stored:
                storage = self.table_of[column]
                if (storage, storage) not in self._twins:
                    twin = self._twins[storage, storage] = Table(storage.key, storage.place)
                    for own in storage.fields:
                        start = self.node(twin, self.path_of[own])
                        down.add(start, self.any_field(storage), COPY, PART)
                        for edge in down.out.get(own, ()):
                            far, sort = down.ends[edge] >> 3, down.ends[edge] & 7
                            reader = self.table_of[far]
                            if reader.key != life.key and (sort & WRITTEN or reader.place.life):
                                down.add(start, far, sort, down.labels[edge])
                former = self.node(self._twins[storage, storage], self.path_of[column])
                self.up.add(field, former, EARLIER, label)

    def is_ended(self, node: int) -> bool:
        return self.table_of[node].place.dropped

    def _join_lives(self) -> None:
        """A field is the same before its sources were replaced. A definition reads a name, so what
        it withholds is withheld in that name's ended lives too."""
        lives = [table for table in self.tables.values() if table.place.life]
        for life in lives:
            former = self._table(life.key, _ENDED)
            former.place = replace(life.place, life="")
            for node in life.fields:
                path = self.path_of[node]
                self.up.add(self.node(former, path), node, EARLIER, SAME)
                if not life.place.dropped:
                    self.up.add(self.node(self._table(life.key), path), node, EARLIER, SAME)
        up = self.up
        for edge in range(len(up.ends)) if lives else ():
            column = up.ends[edge] >> 3
            former_life = self.tables.get((self.table_of[column].key, _ENDED))
            is_by_name = self.table_of[column] is self.tables.get((self.table_of[column].key, ""))
            if former_life and is_by_name and up.ends[edge] & 7 in (COPIED, MASKED):
                node = self.node(former_life, self.path_of[column])
                up.add(up.starts[edge], node, EARLIER, up.labels[edge])

    def _join_members(self) -> None:
        """A copied struct keeps its members apart. Anything else made from it mixes them."""
        own = {edges: len(edges.ends) for edges in (self.down, self.up)}
        for member in self._nested:  # it grows meanwhile
            table, parts = self.table_of[member], self.parts_of[member]
            dotted = table.nodes.get((".".join(parts),))
            if dotted is not None and member not in self.columns:
                for edges in own:  # a column named `net.total`, which a run named before we knew
                    edges.add(dotted, member, COPY, PART)
                    edges.add(member, dotted, COPY, PART)
                continue
            exists = False
            for depth in range(1, len(parts)):
                if (whole := table.nodes.get(parts[:depth])) is None:
                    whole = self.node(table, _path_above(self.path_of[member], depth))
                exists = (exists or whole in self.columns) and whole not in self._closed
                if whole in self.masked_by_definition:
                    self.masked_by_definition.add(member)
                for edges, count in own.items():
                    for edge in [each for each in edges.out.get(whole, ()) if each < count]:
                        self._carry(edges, edge, member, depth)
                    edges.add(whole, member, COPY, PART)
            if exists:
                self.columns.add(member)
        for struct in self._closed:  # of one that was copied in part, the members speak
            for edge in self.down.out.get(struct, ()):
                link = self.labels[self.down.labels[edge]].link
                if link.unseen and link.subtype == "IDENTITY":
                    self.down.ends[edge] |= DOUBTFUL

    def _carry(self, edges: Edges, edge: int, member: int, depth: int) -> None:
        far, sort, label = edges.ends[edge] >> 3, edges.ends[edge] & 7, edges.labels[edge]
        link = self.labels[label].link
        if link.unseen and _is_among(self.parts_of[member], link.unseen):
            return
        if link.subtype == "IDENTITY":
            below = self.parts_of[member][depth:]
            table, parts = self.table_of[far], self.parts_of[far] + below
            column = table, parts[:1]
            has_room = self._members.get(column, 0) < _MOST_MEMBERS and len(parts) <= _DEEPEST_PATH
            if parts in table.nodes:
                far = table.nodes[parts]
            elif has_room:
                self._members[column] = self._members.get(column, 0) + 1
                path = self.path_of[far] + members_below(self.path_of[member], depth)
                far = self.node(table, path)
        edges.add(member, far, sort, label)

    def any_field(self, table: Table) -> int:
        if table.any_field is None:
            table.any_field = self._new_node(table)
        return table.any_field

    def _join_wholes(self) -> None:
        for source, target, _, _ in self.doubts:
            if target.every_field is None:
                target.every_field = self._new_node(target)
                for node in (*target.fields, self.any_field(target)):
                    self.down.add(target.every_field, node, COPY, PART)
            if source:
                self.down.add(self.any_field(source), target.every_field, DOUBTFUL, PART)
        for table in self.tables.values():
            for node in table.fields if table.any_field is not None else ():
                self.down.add(node, self.any_field(table), COPY, PART)


def _doubt_about(lineage: StoredLineage, source: Input, is_itself: bool) -> Reason | None:
    """Why we cannot tell which fields of `source` went where, if we cannot."""
    if source.suspected:
        return "ingest_after_read"
    is_exact = not (lineage.approximate or lineage.truncated)
    # A node has analysed the whole statement, so a source that it gives no edge gave no data.
    is_analysed = not lineage.origin and (is_itself or any(each.edges for each in lineage.inputs))
    if not source.edges and not (is_exact and is_analysed):
        return "no_column_lineage"
    return None if is_exact else "inexact_lineage"


def _is_filled_by(storage: FrozenSource, table: Key) -> bool:
    stored = (lineage for lineage in storage.lineages if lineage.job == STORED)
    return any(source.key == table for lineage in stored for source in lineage.inputs)


def _paths(fields: tuple[Field, ...]) -> tuple[list[str], list[str]]:
    """Those of all fields, and those of the structs whose members are listed."""
    if not any(field.fields for field in fields):
        return [quoted(field.name) for field in fields], []
    columns = Columns(fields)
    return list(columns.by_path), [path for path in columns.by_path if any(columns.members(path))]


def _is_among(member: Parts, paths: Iterable[str]) -> bool:
    return any(member[: len(parts)] == parts for parts in map(parts_of, paths))


def _path_above(path: str, depth: int) -> str:
    """The first `depth` names of a path."""
    below = members_below(path, depth)
    if path.endswith(below):
        return path[: -len(below)]
    return ".".join('"' + name.replace('"', '""') + '"' for name in parts_of(path)[:depth])
