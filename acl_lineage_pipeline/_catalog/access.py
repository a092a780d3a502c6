"""What a role may see of a dataset."""

from collections.abc import Iterable, Iterator
from typing import Literal

import msgspec

from .graph import Graph, Node
from .paths import Key

Sight = Literal["visible", "masked", "hidden", "partly"]

_WRITING = frozenset(("insert", "update", "delete", "merge"))


class Access(msgspec.Struct):
    role: str
    namespace: str
    name: str
    capabilities: list[str]
    row_filter: bool
    fields: dict[str, Sight]


class Grant:
    """One role's tags on one dataset. A tag covers a struct's members, unless they have theirs."""

    def __init__(self, graph: Graph, dataset: int, role: str, tags: Iterable[tuple[str, str]]):
        self._graph = graph
        self.dataset = dataset
        self.role = role
        self._capabilities: list[str] = []
        self._row_filter = False
        self._tagged: dict[Key, Node] = {}
        self._sights: dict[Key, Sight] = {}
        for path, value in tags:
            if path:
                node = graph.node(dataset, path)
                self._tagged[node.key] = node
                if value == "masked":
                    self._sights[node.key] = "masked"
                elif value == "visible":
                    self._sights.setdefault(node.key, "visible")
            elif value == "rls":
                self._row_filter = True
            else:
                self._capabilities.append(value)
        self._tags_below: dict[Key, list[Key]] = {}
        for key in self._sights:
            for depth in range(1, len(key)):
                self._tags_below.setdefault(key[:depth], []).append(key)
        self._only_writes = bool(self._capabilities) and _WRITING.issuperset(self._capabilities)

    def clear_parts(self, node: Node) -> list[Node]:
        """What the role can read of a field: all of it, some members, or nothing."""
        if self._only_writes:
            return []
        if self._sight(node.key) == "visible":
            return [node]
        return [self._tagged[key] for key in self._visible_below(node.key)]

    def withheld(self) -> Iterator[tuple[Node, Sight]]:
        """The fields of which the role sees nothing in the clear, members before their struct."""
        for node in reversed(self._nodes()):
            key = node.key
            if self._is_withheld(key) and (key in self._sights or not self._is_withheld(key[:-1])):
                yield node, self._sight(key)

    def summary(self) -> Access:
        place = self._graph.place(self.dataset, "")
        nodes = self._nodes()
        sights = {node.key: self._sight(node.key) for node in nodes}
        parents = {key[:-1] for key in sights}
        members: dict[Key, set[Sight]] = {}
        for key in sorted(sights.keys() - parents):
            for depth in range(1, len(key)):
                members.setdefault(key[:depth], set()).add(sights[key])
        listed = {key[:-1] for key in self._graph.fields(self.dataset).values()}
        for key, found in members.items():
            if key in sights:
                whole = found if key in listed else found | {sights[key]}
                sights[key] = whole.pop() if len(whole) == 1 else "partly"
        fields = {node.path: sights[node.key] for node in nodes}
        return Access(
            self.role, place.namespace, place.name, self._capabilities, self._row_filter, fields
        )

    def _nodes(self) -> list[Node]:
        listed = [self._graph.node(self.dataset, path) for path in self._graph.fields(self.dataset)]
        return list(dict.fromkeys([*listed, *self._tagged.values()]))

    def _sight(self, key: Key) -> Sight:
        while key and key not in self._sights:
            key = key[:-1]
        return self._sights.get(key, "hidden")

    def _visible_below(self, key: Key) -> list[Key]:
        return [
            below for below in self._tags_below.get(key, ()) if self._sights[below] == "visible"
        ]

    def _is_withheld(self, key: Key) -> bool:
        return bool(key) and self._sight(key) != "visible" and not self._visible_below(key)


def grants(graph: Graph, *, role: str | None = None, dataset: int | None = None) -> list[Grant]:
    conditions = ["role = :role"] * (role is not None) + ["dataset = :id"] * (dataset is not None)
    rows = graph.database.execute(
        f"SELECT role, dataset, field, value FROM grants WHERE {' AND '.join(['1', *conditions])}",
        {"role": role, "id": dataset},
    )
    tags: dict[tuple[int, str], list[tuple[str, str]]] = {}
    for granted_to, granted_on, path, value in rows:
        tags.setdefault((granted_on, granted_to), []).append((path, value))
    return [Grant(graph, *grant, found) for grant, found in tags.items()]
