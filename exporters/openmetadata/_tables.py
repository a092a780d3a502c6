"""Tables: created when missing, patched when they are ours and differ, else left alone.

A table's `sourceHash` says whose it is. A connector that catalogues the table later writes its
own hash there, and so takes the table over.
"""

import contextlib
import functools
from collections.abc import Collection, Mapping, Sequence

from acl_lineage_pipeline.cache import Cache, digest
from acl_lineage_pipeline.datasets import RoleTag, role_tags
from acl_lineage_pipeline.facts import Dataset
from acl_lineage_pipeline.http import segment

from ._api import TTL, Api, Stale, not_stored
from ._columns import (
    ColumnIndex,
    Json,
    columns_of,
    redefined,
    retyped,
    untyped_field,
    walk,
    widened,
)
from ._config import Place
from ._edges import Edges, Links, Upstream, links_of_writes, with_links, without_ours
from ._names import TableName, entity_name, fqn, place_of, table_name
from ._tags import ensure_tags, role_labels, set_role_labels

_OURS = "acl-lineage:"
_INFERRED = f"{_OURS}1:inferred"
_DROPPED = f"{_OURS}1:dropped"
_TABLE_TYPES = {
    "VIEW": "View",
    "TABLE_FUNCTION": "View",
    "FILE": "External",
    "FUNCTION": "External",
}
_PATCH = {"Content-Type": "application/json-patch+json"}


class Table:
    """What an edge needs to know of a stored table."""

    def __init__(self, entity: Json) -> None:
        self.id: str = entity["id"]
        self.name: str = entity["fullyQualifiedName"]
        self.deleted = bool(entity.get("deleted"))
        self.ours = (entity.get("sourceHash") or "").startswith(_OURS)
        self.inferred = entity.get("sourceHash") == _INFERRED
        # Also one that was restored for a new table, and has not got its columns yet.
        self.dropped = self.deleted or entity.get("sourceHash") == _DROPPED
        self.columns = ColumnIndex(entity.get("columns") or ())

    def column(self, path: str) -> str | None:
        names = self.columns.find(path)
        return f"{self.name}.{fqn(*names)}" if names else None

    def has(self, paths: Collection[str]) -> bool:
        return all(map(self.columns.has, paths))


class Tables:
    def __init__(self, api: Api, edges: Edges, places: Mapping[str, Place]) -> None:
        self._api = api
        self._edges = edges
        self._places = places
        self._tables: Cache[TableName, Table] = Cache(ttl=TTL)
        self._unlinked: Cache[str, dict[str, Links]] = Cache(1000, ttl=float("inf"))
        self._drawn_before_drop: Cache[str, Links] = Cache()

    def forget(self) -> None:
        self._tables.clear()

    def drawn_before_drop(self, table: Table) -> Links:
        """What writes had drawn into a table that this process has just dropped."""
        return self._drawn_before_drop.get(table.id) or {}

    async def exists(self, dataset: Dataset) -> bool:
        name = table_name(dataset, self._places)
        async with self._api.lock("tables", *name):
            return bool(self._tables.get(name) or await self._read(name))

    async def define(self, dataset: Dataset) -> Table:
        name = table_name(dataset, self._places)
        async with self._api.lock("tables", *name):
            stored = await self._read(name)
            if stored and dataset.physical and not Table(stored).ours:
                return Table(stored)
            wanted: Json = {
                "tableType": _table_type(dataset),
                "columns": columns_of(dataset.schema),
            }
            wanted["sourceHash"] = f"{_OURS}1:{digest(wanted)[:9].hex()}"
            return await self._replace(dataset, stored, wanted, role_tags(dataset))

    async def mention(self, dataset: Dataset, paths: Collection[str], *, written: bool) -> Table:
        """The table that a fact reads or writes at `paths`, inferred if nothing has defined it."""
        table = await self._mention(dataset, paths, written)
        return await self._relink(table) if written else table  # an earlier try may have retyped

    async def _mention(self, dataset: Dataset, paths: Collection[str], written: bool) -> Table:
        name = table_name(dataset, self._places)
        async with self._api.lock("tables", *name):
            table = self._tables.get(name)
            if table and not table.dropped and table.has(paths):
                return table
            stored = await self._read(name)
            table = Table(stored) if stored else None
            if not stored or not table or (table.dropped and table.ours and written):
                wanted = {
                    "tableType": _table_type(dataset),
                    "columns": widened(
                        columns_of(dataset.schema), map(untyped_field, _unlisted(dataset, paths))
                    ),
                    "sourceHash": _INFERRED,
                }
                return await self._replace(dataset, stored, wanted, ())
            if table.deleted or not (table.inferred or (table.ours and dataset.physical)):
                return table
            missing = [path for path in _unlisted(dataset, paths) if not table.columns.has(path)]
            columns = widened(stored["columns"], [*dataset.schema, *map(untyped_field, missing)])
            if columns == stored["columns"]:
                return table
            return await self._patch(name, stored, {"columns": columns})

    async def drop(self, dataset: Dataset) -> None:
        name = table_name(dataset, self._places)
        async with self._api.lock("tables", *name):
            stored = await self._read(name)
            self._tables.discard(name)
            if (
                stored
                and not stored.get("deleted")
                and (Table(stored).ours or not dataset.physical)
            ):
                await self._clear_lineage(stored["id"])
                emptied = {
                    "sourceHash": _DROPPED,
                    "columns": stored["columns"],
                    "tags": stored.get("tags"),
                }
                set_role_labels(emptied, ())
                await self._patch(name, stored, emptied)
                self._tables.discard(name)
                params = {"hardDelete": "false", "recursive": "true"}
                await self._api.call("DELETE", f"tables/{segment(stored['id'])}", params=params)

    async def _clear_lineage(self, table: str) -> None:
        """Or it would come back with the next table of that name. A RENAME still needs it."""

        def clear(stored: Upstream) -> Upstream:
            # An earlier try may have removed some of it.
            links = {**links_of_writes(stored), **(self._drawn_before_drop.get(table) or {})}
            self._drawn_before_drop.put(table, links, 1 + sum(map(len, links.values())))
            return without_ours(stored)

        await self._edges.change(table, clear)

    async def ensure_service(self, namespace: str) -> None:
        name = entity_name(place_of(namespace, self._places).service)
        await self._api.ensure(
            "services/databaseServices",
            fqn(name),
            service_body(name, namespace, "CustomDatabase"),
            restore=namespace not in self._places,
        )

    async def _ensure_schema(self, namespace: str, name: TableName) -> None:
        await self.ensure_service(namespace)
        restore = namespace not in self._places
        for depth, collection, parent in (
            (1, "databases", "service"),
            (2, "databaseSchemas", "database"),
        ):
            body = {"name": name[depth], parent: fqn(*name[:depth])}
            await self._api.ensure(collection, fqn(*name[: depth + 1]), body, restore=restore)

    async def _read(self, name: TableName) -> Json | None:
        stored = await self._api.find("tables", fqn(*name), fields="columns,tags,sourceHash")
        if stored:
            self._remember(name, stored)
        return stored

    def _remember(self, name: TableName, stored: Json) -> Table:
        table = Table(stored)
        self._tables.put(name, table, 1 + len(table.columns))
        return table

    async def _replace(
        self, dataset: Dataset, stored: Json | None, wanted: Json, tags: Sequence[RoleTag]
    ) -> Table:
        name = table_name(dataset, self._places)
        if not stored or stored.get("deleted"):
            await self._ensure_schema(dataset.namespace, name)
        if stored and stored.get("deleted"):
            self._drawn_before_drop.discard(stored["id"])
            await self._api.restore("tables", stored["id"])
            stored = await self._read(name)
        if not stored:
            set_role_labels(wanted, tags)
            await ensure_tags(self._api, tags)
            body = {"name": name.table, "databaseSchema": fqn(*name[:3]), **wanted}
            return self._accept(name, await self._api.entity("POST", "tables", body), wanted)
        wanted["columns"] = redefined(stored["columns"], wanted["columns"])
        wanted["tags"] = stored.get("tags")
        set_role_labels(wanted, tags)
        if wanted["sourceHash"] == stored.get("sourceHash") and _shape(wanted) == _shape(stored):
            table = Table(stored)
        else:
            await ensure_tags(self._api, tags)
            await self._save_links(stored, wanted)
            table = await self._patch(name, stored, wanted)
            self._edges.forget()  # a column that went took its links along
        return await self._relink(table)

    async def _relink(self, table: Table) -> Table:
        for target, links in (self._unlinked.get(table.id) or {}).items():
            with contextlib.suppress(Stale):  # that table, or its column, has gone since
                await self._edges.change(target, functools.partial(with_links, links=links))
        self._unlinked.discard(table.id)
        return table

    async def _save_links(self, stored: Json, wanted: Json) -> None:
        """A change of type erases a column's lineage. Keep it, across retries, to draw it again."""
        if changed := retyped(stored["columns"], wanted["columns"]):
            columns = {f"{stored['fullyQualifiedName']}.{column}" for column in changed}
            self._unlinked.put(stored["id"], await self._edges.links_at(stored["id"], columns))

    async def _patch(self, name: TableName, stored: Json, wanted: Json) -> Table:
        """One guarded write: unlike a PUT it can remove labels, and it touches nothing else."""
        self._tables.discard(name)
        operations = [{"op": "add", "path": f"/{key}", "value": new} for key, new in wanted.items()]
        headers = _PATCH | {"If-Match": f'W/"{stored["version"]}"'}
        path = f"tables/{segment(stored['id'])}"
        answer = await self._api.entity("PATCH", path, operations, headers)
        return self._accept(name, answer, stored | wanted)

    def _accept(self, name: TableName, answer: Json, wanted: Json) -> Table:
        if _shape(answer) != _shape(wanted):
            raise not_stored(f"the columns and labels of {fqn(*name)}")
        return self._remember(name, answer)


def service_body(name: str, namespace: str, kind: str) -> Json:
    return {
        "name": name,
        "displayName": namespace or name,
        "serviceType": kind,
        "connection": {"config": {"type": kind}},
    }


def _table_type(dataset: Dataset) -> str:
    return _TABLE_TYPES.get(dataset.type, "Regular")


def _unlisted(dataset: Dataset, paths: Collection[str]) -> list[str]:
    listed = ColumnIndex(columns_of(dataset.schema))
    return [path for path in paths if not listed.has(path)]


def _shape(table: Json) -> object:
    columns = walk(table.get("columns") or ())
    return role_labels(table), {names: (c["dataType"], role_labels(c)) for names, c in columns}
