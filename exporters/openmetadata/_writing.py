"""Carrying out a plan, and checking that OpenMetadata stored what it answered 200 to."""

from collections.abc import Iterable, Mapping, Sequence

from acl_lineage_pipeline._sync import StaleRead
from acl_lineage_pipeline.errors import Rejected
from acl_lineage_pipeline.http import segment

from ._api import DATABASE_SERVICES, Api, Json, each, not_stored
from ._columns import replaced, walk
from ._config import Place
from ._edges import Pair, TableEdge, parsed
from ._names import Parent, fqn, schema_entities
from ._pipelines import Pipeline
from ._planning import Writes
from ._tables import DROPPED, Table, shown
from ._tags import role_labels, tag_entities

_WORTH_A_BULK_CALL = 4
_ROWS_PER_CALL = 100


async def read_edges(
    api: Api, table: str, *, downstream: bool = False
) -> tuple[dict[Pair, TableEdge], dict[str, Json]]:
    """A live table's edges from and perhaps to other tables, and their ends by name."""
    params = {"upstreamDepth": "1", "downstreamDepth": str(int(downstream))}
    graph = await api.call("GET", f"lineage/table/name/{segment(table)}", params=params) or {}
    nodes = [graph.get("entity") or {}, *(graph.get("nodes") or ())]
    ends = {node["fullyQualifiedName"]: node for node in nodes if node.get("type") == "table"}
    names = {node["id"]: name for name, node in ends.items()}
    edges = {}
    for edge in [*(graph.get("upstreamEdges") or ()), *(graph.get("downstreamEdges") or ())]:
        if edge["fromEntity"] in names and edge["toEntity"] in names:
            pair = names[edge["fromEntity"]], names[edge["toEntity"]]
            edges[pair] = parsed(pair, edge.get("lineageDetails") or {})
    return edges, ends


class Writer:
    """Writes one batch at a time, with the calls of each step side by side."""

    def __init__(self, api: Api, places: Mapping[str, Place]) -> None:
        self._api = api
        self._places = places
        self._ids: dict[tuple[str, str], str] = {}
        self.erased: dict[str, dict[Pair, TableEdge]] = {}
        """Edges that a change of a table's columns damaged, until they are written again."""

    async def write(self, writes: Writes) -> None:
        self._ids = {("tables", name): known for name, known in writes.ids.items()}
        if deleted := [table for table in writes.tables if table.step == "restore"]:
            await self._ensure(self._parents(table) for table in deleted)
            await each(lambda table: self._api.restore("tables", table.stored or {}), deleted)
            raise StaleRead("others keep deleting the same tables in OpenMetadata")
        new = [table for table in writes.tables if not table.stored]
        await self._ensure([service] for service in writes.services)
        await self._ensure(pipeline.entities() for pipeline in writes.pipelines)
        await self._ensure(map(self._parents, new))
        await self._ensure(map(tag_entities, _new_labels(writes.tables)))
        await each(self._add_task, [x for x in writes.pipelines if x.stored and not x.has_its_task])
        await self._create(new)
        for name, edges in writes.erased.items():
            if edges:
                self.erased[name] = self.erased.get(name, {}) | edges
        await each(self._change, [x for x in writes.tables if x.stored and x.members])
        by_target: dict[str, dict[Pair, TableEdge | None]] = {}
        for pair, edge in writes.edges.items():
            by_target.setdefault(pair[1], {})[pair] = edge
        await each(self._draw, by_target.values())
        for name in writes.erased:
            self.erased.pop(name, None)
        await each(self._delete, [table for table in writes.tables if table.step])
        await each(self._record, writes.statuses.items())

    def _parents(self, table: Table) -> Sequence[Parent]:
        return schema_entities(table.wanted.id[0], table.name, self._places)

    async def _ensure(self, chains: Iterable[Sequence[Parent]]) -> None:
        """Make each chain of entities exist. One that does is never written: it may not be ours."""
        levels: list[dict[str, tuple[Parent, str]]] = [{}, {}, {}]
        for chain in chains:
            for depth, entity in enumerate(chain):
                levels[depth][entity.name] = entity, chain[depth - 1].name if depth else ""
        for level in filter(None, levels):
            await each(lambda pair: self._ensure_one(*pair), level.values())

    async def _ensure_one(self, entity: Parent, parent: str) -> None:
        collection, name, body, may_restore = entity
        found = await self._api.find(collection, name, parent)
        found = found or await self._api.create(collection, name, body, parent)
        self._ids[collection, name] = found["id"]
        if not found.get("deleted"):
            return
        if not may_restore:
            raise Rejected(f"{name} is deleted in OpenMetadata: restore or purge it")
        await self._api.restore(collection, found)
        if collection in (DATABASE_SERVICES, "databases", "databaseSchemas"):
            await self._drop_again(collection, name)
            raise StaleRead(f"others keep deleting {name} in OpenMetadata")

    async def _drop_again(self, collection: str, name: str) -> None:
        """A restore brings back all the tables below it, the dropped ones too."""
        if collection in ("databases", "databaseSchemas"):
            query = {collection[:-1]: name, "fields": "sourceHash"}
            tables = [table async for table in self._api.listed("tables", **query)]
            dropped = [table for table in tables if table.get("sourceHash") == DROPPED]
            await each(lambda table: self._api.delete_table(table, hard=False), dropped)
        else:
            async for database in self._api.listed("databases", service=name):
                await self._drop_again("databases", database["fullyQualifiedName"])

    async def _add_task(self, pipeline: Pipeline) -> None:
        stored = await self._api.find("pipelines", pipeline.name) or {}
        if stored:
            tasks = [*(stored.get("tasks") or ()), pipeline.task]
            await self._api.patch("pipelines", stored, {"tasks": tasks})

    async def _create(self, tables: list[Table]) -> None:
        """A bulk call overwrites, so it gets only tables that nobody else would make meanwhile."""
        bulk = {
            table.name: table
            for table in tables
            if table.wanted.columns_complete and not (table.wanted.physical or table.step)
        }
        rows = list(bulk.values()) if len(bulk) >= _WORTH_A_BULK_CALL else []
        for start in range(0, len(rows), _ROWS_PER_CALL):
            await self._create_many(rows[start : start + _ROWS_PER_CALL])
        await each(self._create_one, [x for x in tables if not rows or x.name not in bulk])

    async def _create_many(self, tables: list[Table]) -> None:
        for table in tables:
            self._api.changed("tables", table.name.fqn, fqn(*table.name[:3]))
        bodies = [_creation(table) for table in tables]
        result = await self._api.call("PUT", "tables/bulk", bodies, params={"async": "false"}) or {}
        if result.get("numberOfRowsPassed") != len(tables):
            for table in tables:  # one call each, to be told the reason
                if not await self._api.find("tables", table.name.fqn):
                    await self._create_one(table)

    async def _create_one(self, table: Table) -> None:
        name, schema = table.name.fqn, fqn(*table.name[:3])
        self._accept(table, await self._api.create("tables", name, _creation(table), schema))

    async def _change(self, table: Table) -> None:
        stored, members = table.stored or {}, table.members or {}
        answer = await self._api.patch("tables", stored, members)
        self._accept(table, answer)
        changed = set(replaced(stored.get("columns") or (), members["columns"]).values())
        if any(x.get("extension") and fqn(*at) in changed for at, x in walk(members["columns"])):
            await self._api.patch("tables", answer, members)  # a retype loses custom properties

    def _accept(self, table: Table, answer: Json) -> None:
        self._ids["tables", table.name.fqn] = answer["id"]
        expected = answer | (table.members or {})
        if shown(answer).keys() != shown(expected).keys():
            raise not_stored(f"the columns and labels of {table.name.fqn}")

    async def _delete(self, table: Table) -> None:
        name = table.name.fqn
        entity = {"id": self._ids["tables", name], "fullyQualifiedName": name}
        await self._api.delete_table(entity, hard=table.step == "purge")

    async def _draw(self, edges: Mapping[Pair, TableEdge | None]) -> None:
        """The edges into one table. The server drops a link to a column that it does not know."""
        for pair, edge in edges.items():
            if edge:
                await self._put(pair, edge)
            else:
                source, target = (segment(self._ids["tables", end]) for end in pair)
                path = f"lineage/table/{source}/table/{target}"
                await self._api.call("DELETE", path, accept=(404,))
        if written := {pair: edge.links for pair, edge in edges.items() if edge}:
            target = next(iter(written))[1]
            stored, _ = await read_edges(self._api, target)
            if any(pair not in stored or stored[pair].links != written[pair] for pair in written):
                raise not_stored(f"all of the lineage into {target}")

    async def _put(self, pair: Pair, edge: TableEdge) -> None:
        details = edge.lineage_details(pair)
        if pipeline := details.pop("pipeline", None):
            known = pipeline.get("id") or self._ids["pipelines", pipeline["fullyQualifiedName"]]
            named = details | {"pipeline": {"id": known, "type": "pipeline"}}
            if await self._put_details(pair, named, accept=(404,)) is not None:
                return
        await self._put_details(pair, details)  # an edge cannot name a pipeline that is deleted

    async def _put_details(
        self, pair: Pair, details: Json, accept: tuple[int, ...] = ()
    ) -> Json | None:
        """A bulk call gives no ids, and from 2.0 an edge can do without."""
        unknown = [end for end in pair if ("tables", end) not in self._ids]
        if unknown and not await self._api.is_before((2, 0)):
            path = "lineage/table/name/{}/table/name/{}".format(*map(segment, pair))
            return await self._api.call("PUT", path, details, accept=accept)
        for name in unknown:
            if not (table := await self._api.find("tables", name)):
                raise not_stored(name)
            self._ids["tables", name] = table["id"]
        source, target = ({"id": self._ids["tables", end], "type": "table"} for end in pair)
        edge = {"fromEntity": source, "toEntity": target, "lineageDetails": details}
        return await self._api.call("PUT", "lineage", {"edge": edge}, accept=accept)

    async def _record(self, runs: tuple[str, dict[int, Json]]) -> None:
        """The route for one status would reindex all that names the pipeline."""
        path, statuses = f"pipelines/{segment(runs[0])}/status/bulk", list(runs[1].values())
        for start in range(0, len(statuses), _ROWS_PER_CALL):
            await self._api.entity("PUT", path, statuses[start : start + _ROWS_PER_CALL])


def _creation(table: Table) -> Json:
    return {"name": table.name.table, "databaseSchema": fqn(*table.name[:3])} | (
        table.members or {}
    )


def _new_labels(tables: Iterable[Table]) -> set[str]:
    def labels(table: Json | None) -> set[str]:
        columns = (column for _, column in walk((table or {}).get("columns") or ()))
        return {label for holder in (table or {}, *columns) for label in role_labels(holder)}

    return {label for table in tables for label in labels(table.members) - labels(table.stored)}
