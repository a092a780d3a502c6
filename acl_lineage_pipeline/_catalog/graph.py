"""The stored edges as a graph of fields, read as far as a walk needs it."""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from itertools import starmap

import msgspec

from .paths import KEY_SEPARATOR, Key, column_of, key_of, tail

# Copies of a struct into itself nest a path without end; past this many, the whole field stands in.
_MOST_PATHS_IN_A_FIELD = 1_000
_DEEPEST_PATH = 100


class Place(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """A field, or with no `field` a whole dataset."""

    namespace: str
    name: str
    field: str
    dropped: bool = False

    def __str__(self) -> str:
        return f"{self.name}.{self.field}" if self.field else self.name


class Step(msgspec.Struct, frozen=True, gc=False):
    source: Place
    target: Place
    type: str
    subtype: str
    masking: bool
    job: str | None
    """`None` where the target's definition makes the step."""
    approximate: bool
    truncated: bool


class Link(msgspec.Struct, gc=False):
    """A stored edge, from the end that a walk is at to the far one."""

    near_field: str
    far: int
    far_field: str
    type: str
    subtype: str
    masking: int
    defined: int
    job: str
    approximate: int
    truncated: int


class Node(msgspec.Struct, eq=False, gc=False):
    """There is one for each field of a `Graph`, so identity is equality."""

    dataset: int
    key: Key
    path: str


class Links:
    """Some links of one dataset, by the field at their near end."""

    def __init__(self, graph: "Graph", dataset: int, links: list[Link]) -> None:
        self.at: dict[Key, list[Link]] = {}
        self.inside: dict[Key, list[Link]] = {}
        """Those of the field's members, at any depth."""
        by_path: dict[str, list[Link]] = {}
        for link in links:
            by_path.setdefault(link.near_field, []).append(link)
        for path, found in by_path.items():
            key = graph.node(dataset, path).key
            self.at.setdefault(key, []).extend(found)
            for depth in range(1, min(len(key), _DEEPEST_PATH)):
                self.inside.setdefault(key[:depth], []).extend(found)


class Graph:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        self._nodes: dict[tuple[int, Key], Node] = {}
        self._spellings: dict[tuple[int, str], Node] = {}
        self._datasets: dict[int, tuple[str, str, int]] = {}
        self._fields: dict[int, dict[str, Key]] = {}
        self._columns: dict[tuple[int, str, bool], Links] = {}
        self._carried: Counter[Node] = Counter()

    def fields(self, dataset: int) -> dict[str, Key]:
        if dataset not in self._fields:
            rows = self.database.execute(
                "SELECT path, key FROM fields WHERE dataset = ? ORDER BY position", (dataset,)
            )
            self._fields[dataset] = {path: tuple(key.split(KEY_SEPARATOR)) for path, key in rows}
        return self._fields[dataset]

    def node(self, dataset: int, path: str) -> Node:
        node = self._spellings.get((dataset, path))
        if node is None:
            # Only the schema can tell a column named `net.total` from a struct's member.
            key = (self.fields(dataset).get(path) if "." in path else None) or key_of(path)
            node = self._nodes.setdefault((dataset, key), Node(dataset, key, path))
            self._spellings[dataset, path] = node
        return node

    def place(self, dataset: int, path: str) -> Place:
        if dataset not in self._datasets:
            self._datasets[dataset] = self.database.execute(
                "SELECT namespace, name, dropped FROM datasets WHERE id = ?", (dataset,)
            ).fetchone()
        namespace, name, dropped = self._datasets[dataset]
        return Place(namespace, name, path, bool(dropped))

    def links(
        self, dataset: int, *, downstream: bool, where: str = "1", **values: str
    ) -> list[Link]:
        near, far = ("source", "target") if downstream else ("target", "source")
        rows = self.database.execute(
            f"SELECT {near}_field, {far}, {far}_field, type, subtype, masking,"
            f" defined, job, approximate, truncated FROM edges WHERE {near} = :dataset"
            f" AND {where.format(near=near)}",
            {"dataset": dataset, **values},
        )
        return list(starmap(Link, rows))

    def column_links(self, node: Node, *, downstream: bool) -> Links:
        column = column_of(node.path)
        asked = (node.dataset, column, downstream)
        if asked not in self._columns:
            where = "{near}_column = :column"
            links = self.links(node.dataset, downstream=downstream, where=where, column=column)
            self._columns[asked] = Links(self, node.dataset, links)
        return self._columns[asked]

    def follow(self, node: Node, links: Links) -> Iterator[tuple[Link, Node, Node]]:
        """The links that hold a part of `node`, each with that part at its two ends.

        A copied struct keeps its members apart; anything else made from it mixes them.
        """
        for link in links.at.get(node.key, ()):
            yield link, node, self.node(link.far, link.far_field)
        for link in links.inside.get(node.key, ()):
            near = self.node(node.dataset, link.near_field)
            yield link, near, self.node(link.far, link.far_field)
        for depth in range(min(len(node.key), _DEEPEST_PATH)):
            for link in links.at.get(node.key[:depth], ()):
                far = self.node(link.far, link.far_field)
                copied = link.subtype == "IDENTITY" and depth and far.key
                yield link, node, self._member(far, node, depth) if copied else far

    def _member(self, whole: Node, like: Node, depth: int) -> Node:
        key = whole.key + like.key[depth:]
        member = self._nodes.get((whole.dataset, key))
        if member is None:
            self._carried[whole] += 1
            if self._carried[whole] > _MOST_PATHS_IN_A_FIELD or len(key) > _DEEPEST_PATH:
                return whole
            members = len(like.key) - depth
            path = whole.path + tail(like.path, len(key_of(like.path)) - members)
            member = self._nodes[whole.dataset, key] = Node(whole.dataset, key, path)
        return member

    def step(self, link: Link, near: Place, far: Place, *, downstream: bool) -> Step:
        return Step(
            *((near, far) if downstream else (far, near)),
            link.type,
            link.subtype,
            bool(link.masking),
            None if link.defined else link.job,
            bool(link.approximate),
            bool(link.truncated),
        )
