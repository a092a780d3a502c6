"""The graph of fields that `exposure` searches: its nodes, its edges and their labels."""

import sys
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

from msgspec.structs import replace

from ..._model.columns import Parts, members_below, parts_of
from ..._model.ledger.bodies import ColumnEdge, Withheld
from ..._model.ledger.timeline import NOW, Period
from ..results import EARLIER, Place, Reason, Step
from ..steps import at
from .datasets import DatasetInfo
from .flow import Edges


class Down(IntEnum):
    """The sorts of edge that follow data. `flow.WRITTEN` is added where a run made the edge."""

    COPY = 0
    """`SELECT ssn`"""
    TRANSFORMATION = 1
    """`SELECT upper(ssn)`, or `max(ssn)`, which gives one value away."""
    AGGREGATE = 2
    """`SELECT sum(pay)`"""
    DOUBTFUL = 3
    """A job read `people`, and did not say what it made of `ssn`."""


class Up(IntEnum):
    """The sorts of edge from a field to another column that holds the same secret."""

    COPIED = 0
    """From a view's `ssn` to the `tax_id` that its definition selects."""
    MASKED = 1
    """From a virtual table's `sha256(ssn) AS ssn` to the stored `ssn`."""
    EARLIER = 2
    """From `people.ssn` to that column before a rebuild, a new definition or a RENAME."""


class Maker(NamedTuple):
    """The definition or the write that made some edges."""

    job: str | None = None
    """`None` for a definition."""
    producer: str = ""
    since_ns: int = 0
    approximate: bool = False
    truncated: bool = False
    file: str = ""
    owners: tuple[str, ...] = ()
    is_rename: bool = False
    """The job only gave the rows another name, which does not count as writing them."""
    is_storage: bool = False
    """The edges lead from a virtual table down to where it keeps what is written to it."""


class Doubt(NamedTuple):
    """The reason why data may have gone along an edge, although no fact proves that it did."""

    reason: Reason
    source: "Table | None"
    """`None` if the data may have come from any dataset."""
    needs_a_reader: bool = False
    """It is reported only where a role could see the result."""


_COPY = ColumnEdge("?", "?")
MASK = ColumnEdge("?", "?", "TRANSFORMATION", masks=True)


class Label(NamedTuple):
    """How an edge came about. Many edges share one, so `edge` has the fields of any of them."""

    maker: Maker = Maker()
    edge: ColumnEdge = _COPY
    unseen: tuple[str, ...] = ()
    """The members of the source struct that the run's roles could not see."""
    doubt: Doubt | None = None

    @property
    def is_approximate(self) -> bool:
        """Whether its sender said so, or named no source column."""
        return self.maker.approximate or not self.edge.source


NO_STEP = 0
"""The label of an edge that no path shows, such as that from a struct to its member."""

# Copies of a struct into itself nest a path without end; past these, the whole field stands in.
_MOST_MEMBERS = 1_000
_DEEPEST_PATH = 60


class Table:
    """A dataset with the contents that it has now, or had during some earlier period."""

    __slots__ = ("any_field", "info", "nodes", "period", "place", "sources", "unlisted", "unnamed")

    def __init__(self, info: DatasetInfo, period: Period, *, dropped: bool = False) -> None:
        self.info, self.period = info, period
        self.place = info.place
        if period is not NOW:
            self.place = replace(info.place, dropped=dropped, life="" if dropped else EARLIER)
        self.nodes: dict[str | Parts, int] = {}
        """The node of each field, by each spelling of its path and by its parts."""
        self.sources: dict[Table, None] = {}
        self.any_field: int | None = None
        """The node that each of its fields leads to."""
        self.unnamed: int | None = None
        """The node that stands for the columns that nobody has named."""
        self.unlisted: int | None = None
        """The node for other columns that it may or may not have, as an event gave no schema."""

    @property
    def is_present(self) -> bool:
        """Whether it is the dataset as it is now, which may be dropped."""
        return self.period is NOW

    @property
    def is_live(self) -> bool:
        """Whether it is the dataset as it is now, and that exists."""
        return self.period is NOW and self.info.is_live

    @property
    def fields(self) -> list[int]:
        """The nodes of its fields, each once."""
        return [node for name, node in self.nodes.items() if isinstance(name, tuple)]


class FieldGraph:
    """Has a numbered node for each field of each `Table`.

    `down` edges follow data. `up` edges lead from a field to the columns that hold the same secret.
    """

    def __init__(self) -> None:
        self.tables: list[Table] = []
        self.table_of: list[Table] = []
        self.path_of: list[str] = []
        self.parts_of: list[Parts] = []
        self.columns: set[int] = set()
        """The nodes that are fields of a live dataset today."""
        self.closed_structs: set[int] = set()
        """The structs whose members are all listed."""
        self.masked_by_definition: set[int] = set()
        """The fields that show a mask to everyone, so that the secret is the column behind them."""
        self.lapsed: dict[int, Withheld] = {}
        """The nodes that stand for a mask which is no longer in force."""
        self.outlived: dict[int, tuple[int, int]] = {}
        """The earlier states of columns that a dropped dataset masked.

        Each has the column's present node, and the time in ns at which that state ended.
        """
        self.fanning_out: dict[int, list[int] | None] = {}
        """The nodes that pass a doubt on to some fields of their table, or with `None` to all."""
        self.doubtful: dict[int, None] = {}
        """The nodes that doubtful edges start at."""
        self.down, self.up = Edges(), Edges()
        self.labels = [Label()]
        self._nested: list[int] = []
        self._members: dict[tuple[Table, Parts], int] = {}
        self._partly_read: list[tuple[int, Table, Callable[[Parts], bool]]] = []

    def place(self, node: int) -> Place:
        return at(self.table_of[node].place, self.path_of[node])

    def step(self, label: int, source: int, target: int) -> Step:
        """Describe the edge between two nodes as a step of a path."""
        maker, edge = self.labels[label][:2]
        return Step(
            self.place(source),
            self.place(target),
            "DIRECT",
            edge.subtype,
            edge.masks,
            maker.job,
            self.labels[label].is_approximate,
            maker.truncated,
            maker.producer,
            maker.is_storage,
        )

    def node(self, table: Table, path: str) -> int:
        """Return the node of a field, made if it is new. Paths are compared in any letter case."""
        node = table.nodes.get(path)
        if node is None:
            path = sys.intern(path)
            parts = parts_of(path)
            node = table.nodes.get(parts)
            if node is None:
                node = table.nodes[parts] = self.new_node(table, path)
                if len(parts) > 1:
                    self._nested.append(node)
            table.nodes[path] = node
        return node

    def new_node(self, table: Table, path: str = "") -> int:
        """Make a node that no look-up by path finds."""
        self.table_of.append(table)
        self.path_of.append(path)
        self.parts_of.append(parts_of(path))
        return len(self.path_of) - 1

    def any_field(self, table: Table, is_unseen: Callable[[Parts], bool] | None = None) -> int:
        """Return a node that holds what any field of the table does, but for `is_unseen` ones."""
        if is_unseen:
            self._partly_read.append((node := self.new_node(table), table, is_unseen))
            return node
        if table.any_field is None:
            table.any_field = self.new_node(table)
        return table.any_field

    def unnamed(self, table: Table) -> int:
        """Return the node for whatever columns the table has besides its known fields."""
        if table.unnamed is None:
            table.unnamed = self.new_node(table)
        return table.unnamed

    def unlisted(self, table: Table) -> int:
        """Return the table's `unlisted` node. It is no place, but a read of `*` takes from it."""
        if table.unlisted is None:
            table.unlisted = self.new_node(table)
        return table.unlisted

    def label(self, label: Label) -> int:
        """Store a label, and return the number by which edges refer to it."""
        self.labels.append(label)
        return len(self.labels) - 1

    def add_doubt(self, start: int, end: int, label: Label) -> None:
        """Add a `Down.DOUBTFUL` edge: data may have gone from `start` to `end`."""
        self.doubtful[start] = None
        self.down.add(start, end, Down.DOUBTFUL, self.label(label))

    def order(self) -> list[int]:
        """List every node, with sources before what is made from them, as far as cycles allow."""
        rank: dict[Table, int] = {}
        seen: set[Table] = set()
        path: list[tuple[Table | None, Iterator[Table]]] = [(None, iter(self.tables))]
        while path:
            table = next((each for each in path[-1][1] if each not in seen), None)
            if table:
                seen.add(table)
                path.append((table, iter(table.sources)))
            elif done := path.pop()[0]:
                rank[done] = len(rank)
        ranks = list(map(rank.__getitem__, self.table_of))
        return sorted(range(len(ranks)), key=ranks.__getitem__)

    def finish(self) -> None:
        """Add the edges between wholes and their parts, once all other edges are there."""
        self._join_members()
        for node, fields in self.fanning_out.items():
            table = self.table_of[node]
            for field in (*table.fields, self.unnamed(table)) if fields is None else fields:
                self.down.add(node, field, Down.COPY, NO_STEP)
        for node, table, is_unseen in self._partly_read:
            self._gather(table, (f for f in table.fields if not is_unseen(self.parts_of[f])), node)
        for table in self.tables:
            if table.any_field is not None:
                self._gather(table, table.fields, table.any_field)

    def _gather(self, table: Table, fields: Iterable[int], into: int) -> None:
        """Add an edge to the node `into` from these fields, and from the table's unnamed ones."""
        others = (node for node in (table.unnamed, table.unlisted) if node is not None)
        for field in (*fields, *others):
            self.down.add(field, into, Down.COPY, NO_STEP)

    def _join_members(self) -> None:
        """Give each member of a struct the edges of the struct.

        A copied struct keeps its members apart. Anything else that is made from it mixes them.
        A member also joins its struct in `masked_by_definition`, `doubtful` and, unless the struct
        is in `closed_structs`, `columns`.
        """
        own = {edges: len(edges.ends) for edges in (self.down, self.up)}
        for member in self._nested:  # it grows meanwhile
            table, parts = self.table_of[member], self.parts_of[member]
            dotted = table.nodes.get((".".join(parts),))
            if dotted is not None and member not in self.columns:
                for edges in own:  # a column named `net.total`, which a run named before we knew
                    edges.add(dotted, member, Down.COPY, NO_STEP)
                    edges.add(member, dotted, Down.COPY, NO_STEP)
                # With no definition, the dotted name may itself be a misread member of a struct.
                if table.info.is_defined or parts[:1] not in table.nodes:
                    continue
            exists = False
            for depth in range(1, len(parts)):
                if (whole := table.nodes.get(parts[:depth])) is None:
                    whole = self.node(table, _path_above(self.path_of[member], depth))
                exists = (exists or whole in self.columns) and whole not in self.closed_structs
                if whole in self.masked_by_definition:
                    self.masked_by_definition.add(member)
                if whole in self.doubtful:
                    self.doubtful[member] = None
                for edges, count in own.items():
                    for edge in [each for each in edges.out.get(whole, ()) if each < count]:
                        self._copy_edge_to_member(edges, edge, member, depth)
                    edges.add(whole, member, Down.COPY, NO_STEP)
            if exists:
                self.columns.add(member)
        for struct in self.closed_structs:  # of one that was copied in part, the members speak
            for edge in self.down.out.get(struct, ()):
                label = self.labels[self.down.labels[edge]]
                if label.unseen and label.edge.subtype == "IDENTITY":
                    self.down.ends[edge] |= Down.DOUBTFUL

    def _copy_edge_to_member(self, edges: Edges, edge: int, member: int, depth: int) -> None:
        """Repeat a struct's edge for its `member`, unless the run could not see that.

        An edge that copies the struct leads to the same member of the copy. `depth` is the number
        of names in the struct's path.
        """
        far, sort, number = edges.end_of(edge), edges.sort_of(edge), edges.labels[edge]
        label = self.labels[number]
        if label.unseen and _is_among(self.parts_of[member], label.unseen):
            return
        if label.edge.subtype == "IDENTITY" and self.parts_of[far]:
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
        edges.add(member, far, sort, number)


def _is_among(member: Parts, paths: Iterable[str]) -> bool:
    return any(member[: len(parts)] == parts for parts in map(parts_of, paths))


def _path_above(path: str, depth: int) -> str:
    """Return the first `depth` names of a path."""
    below = members_below(path, depth)
    if path.endswith(below):
        return path[: -len(below)]
    return ".".join('"' + name.replace('"', '""') + '"' for name in parts_of(path)[:depth])
