"""The questions that a catalog answers."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..errors import ConfigError
from .access import Access, grants
from .database import snapshot
from .exposure import Exposure, find_exposures
from .graph import Graph, Node
from .lineage import DEFAULT_LIMIT, Lineage, trace

_RECENT_RUNS = 20


class Catalog:
    """A name that it does not hold is a `ConfigError`."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    @classmethod
    @contextlib.contextmanager
    def open(cls, path: Path) -> Iterator["Catalog"]:
        """The file as it is now; its writer goes on meanwhile."""
        with snapshot(path) as database:
            yield cls(database)

    @property
    def revision(self) -> int:
        """Grows whenever a dataset, field, edge or role tag changes."""
        return int(self._database.execute("SELECT number FROM revision").fetchone()[0])

    def roles(self) -> list[str]:
        rows = self._database.execute("SELECT DISTINCT role FROM grants ORDER BY role")
        return [role for (role,) in rows]

    def search(self, text: str, limit: int) -> list[dict[str, Any]]:
        """The live datasets with `text` in their name, or else in that of a `field`."""
        return self._rows(
            """
            SELECT * FROM (
                SELECT namespace, name, type, physical,
                    (SELECT count(DISTINCT role) FROM grants WHERE dataset = id) AS roles,
                    CASE WHEN instr(lower(namespace || ' ' || name), lower(:text)) THEN '' ELSE (
                        SELECT path FROM fields WHERE dataset = id AND (
                            instr(lower(name || '.' || path), lower(:text))
                            OR instr(key, :lower)
                        )
                    ) END AS field
                FROM datasets WHERE NOT dropped
            ) WHERE field IS NOT NULL
            ORDER BY field != '', roles = 0, physical, name, namespace LIMIT :limit
            """,
            {"text": text, "lower": text.lower(), "limit": limit},
        )

    def describe(self, namespace: str, name: str) -> dict[str, Any]:
        """A dataset with its fields, its source's aliases and the latest runs that wrote it."""
        values = {"id": self._dataset(name, namespace), "namespace": namespace, "name": name}
        (dataset,) = self._rows(
            "SELECT namespace, name, type, physical, dropped FROM datasets WHERE id = :id", values
        )
        return dataset | {
            "fields": self._rows(
                "SELECT path, type FROM fields WHERE dataset = :id ORDER BY position", values
            ),
            "sources": self._rows(
                "SELECT alias, type FROM sources WHERE namespace = :namespace", values
            ),
            "runs": self._rows(
                "SELECT run_id, outcome, time, job_namespace, job FROM runs WHERE name = :name"
                f" AND namespace = :namespace ORDER BY id DESC LIMIT {_RECENT_RUNS}",
                values,
            ),
        }

    def lineage(
        self,
        name: str,
        namespace: str | None = None,
        *,
        field: str | None = None,
        downstream: bool = False,
        depth: int | None = None,
        limit: int = DEFAULT_LIMIT,
    ) -> Lineage:
        """With no `field`, `name` may end in one."""
        graph = Graph(self._database)
        if field is None:
            start = self._dataset_or_field(graph, name, namespace)
        else:
            start = graph.node(self._dataset(name, namespace), field)
        return trace(graph, start, downstream=downstream, depth=depth, limit=limit)

    def access(
        self, name: str | None = None, namespace: str | None = None, *, role: str | None = None
    ) -> list[Access]:
        if role is not None and role not in (roles := self.roles()):
            known = f"the roles are {_some(roles)}" if roles else "the catalog has no role tags"
            raise ConfigError(f"no grant names the role {role}; {known}")
        dataset = None if name is None else self._dataset(name, namespace)
        found = (g.summary() for g in grants(Graph(self._database), role=role, dataset=dataset))
        return sorted(
            (access for access in found if namespace in (None, access.namespace)),
            key=lambda access: (access.name, access.namespace, access.role),
        )

    def exposures(self) -> list[Exposure]:
        return find_exposures(Graph(self._database))

    def _dataset_or_field(self, graph: Graph, text: str, namespace: str | None) -> Node:
        ends = [len(text), *(at for at in range(len(text) - 1, 0, -1) if text[at] == ".")]
        for collation in ("BINARY", "NOCASE"):
            for end in ends:
                if dataset := self._find(text[:end], namespace, collation):
                    return _known_field(graph, dataset, text[end + 1 :])
        raise self._unknown(text)

    def _dataset(self, name: str, namespace: str | None) -> int:
        dataset = self._find(name, namespace, "BINARY") or self._find(name, namespace, "NOCASE")
        if dataset is None:
            raise self._unknown(name)
        return dataset

    def _find(self, name: str, namespace: str | None, collation: str) -> int | None:
        rows = self._database.execute(
            f"SELECT id, namespace, dropped FROM datasets WHERE name = ? COLLATE {collation}"
            " AND namespace = coalesce(?, namespace) ORDER BY dropped, namespace",
            (name, namespace),
        ).fetchall()
        namespaces = [found for _, found, dropped in rows if dropped == rows[0][2]]
        if len(set(namespaces)) > 1:
            raise ConfigError(f"{name} is in {_some(namespaces)}; choose one with --namespace")
        return int(rows[0][0]) if rows else None

    def _unknown(self, text: str) -> ConfigError:
        words = [text, *filter(None, reversed(text.split(".")[-2:]))]
        near = next(filter(None, (self.search(word, 5) for word in words)), [])
        hint = f"; near it: {_some([found['name'] for found in near])}" if near else ""
        return ConfigError(f"the catalog has no dataset {text}{hint}")

    def _rows(self, query: str, values: dict[str, Any]) -> list[dict[str, Any]]:
        cursor = self._database.execute(query, values)
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in cursor]


def _known_field(graph: Graph, dataset: int, path: str) -> Node:
    """A physical source has no schema here, so a field that an edge names is known too."""
    listed = [graph.node(dataset, known) for known in graph.fields(dataset)]
    node = graph.node(dataset, path)
    has_members = any(field.key[:-1] == node.key[:-1] for field in listed if len(node.key) > 1)
    if not path or node in listed:
        return node
    for downstream in (False, True):
        if not has_members and any(
            graph.follow(node, graph.column_links(node, downstream=downstream))
        ):
            return node
    known = f"; its fields are {_some([field.path for field in listed])}" if listed else ""
    raise ConfigError(f"{graph.place(dataset, '')} has no field {path}{known}")


def _some(names: list[str], most: int = 12) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
