"""Carrying out a plan, and checking that OpenMetadata stored what it answered 200 to."""

from collections.abc import Iterable, Mapping, Sequence

from acl_lineage_pipeline._sync import StaleRead
from acl_lineage_pipeline._sync.concurrency import call_each
from acl_lineage_pipeline.errors import Rejected
from acl_lineage_pipeline.facts import JobDetails
from acl_lineage_pipeline.http import segment

from ._api import DATABASE_SERVICES, Api, Json, not_stored
from ._backups import unfinished
from ._columns import columns_losing_links, walk
from ._config import Place
from ._details import CHANGE_SOURCE, PIPELINE_MARK, pipeline_changes, table_changes
from ._edges import Pair, TableEdge, parse_edge
from ._names import Prerequisite, fqn, schema_entities
from ._pipelines import Pipeline
from ._planning import Writes
from ._quality import TEST_CASES, Result
from ._tables import DROPPED, Table, describe_table
from ._tags import role_labels, tag_entities

_WORTH_A_BULK_CALL = 4
_ROWS_PER_CALL = 100


async def read_edges(
    api: Api, table: str, *, downstream: bool = False
) -> tuple[dict[Pair, TableEdge], dict[str, Json]]:
    """Read the edges into a live table, and perhaps those to other tables, and their ends by name.

    An edge into it may come from any kind of entity, such as a topic.
    """
    params = {"upstreamDepth": "1", "downstreamDepth": str(int(downstream))}
    graph = await api.call("GET", f"lineage/table/name/{segment(table)}", params=params) or {}
    nodes = [graph.get("entity") or {}, *(graph.get("nodes") or ())]
    nodes.sort(key=lambda node: node.get("type") == "table")  # a table wins over a namesake
    ends = {node["fullyQualifiedName"]: node for node in nodes if "fullyQualifiedName" in node}
    names = {node["id"]: name for name, node in ends.items()}
    edges = {}
    for edge in [*(graph.get("upstreamEdges") or ()), *(graph.get("downstreamEdges") or ())]:
        source, target = names.get(edge["fromEntity"]), names.get(edge["toEntity"])
        if source and target and ends[target]["type"] == "table":
            edges[source, target] = parse_edge((source, target), edge.get("lineageDetails") or {})
    return edges, ends


class Writer:
    """Makes the calls of one plan, with those of each step side by side."""

    def __init__(self, api: Api, places: Mapping[str, Place], writes: Writes) -> None:
        self._api, self._places, self._writes = api, places, writes
        self._ids = {("tables", name): known for name, known in writes.ids.items()}
        self._backed_up = {end for pair in writes.backups for end in pair}
        self._unfinished: list[tuple[Json, Json]] = []
        """The tables that need step 4 of `_backups.py`: each as it is stored, and its members."""

    async def write(self) -> None:
        """Create what is missing, change tables, write edges, delete tables, and add details."""
        writes = self._writes
        if deleted := [table for table in writes.tables if table.step == "restore"]:
            await self._ensure(self._parents(table) for table in deleted)
            await call_each(lambda table: self._api.restore("tables", table.stored or {}), deleted)
            raise StaleRead("others keep deleting the same tables in OpenMetadata")
        new = [table for table in writes.tables if not table.stored]
        await self._ensure([service] for service in writes.services)
        await self._ensure(pipeline.entities() for pipeline in writes.pipelines)
        await self._ensure(map(self._parents, new))
        await self._ensure(map(tag_entities, _new_labels(writes.tables)))
        await call_each(
            self._add_task, [x for x in writes.pipelines if x.stored and not x.has_its_task]
        )
        await self._create(new)
        await call_each(self._write_edges, _by_target(writes.backups))
        await call_each(self._patch_table, [x for x in writes.tables if x.stored and x.members])
        await call_each(self._write_edges, _by_target(writes.edges))
        await call_each(lambda table: self._api.patch("tables", *table), self._unfinished)
        await call_each(self._delete, [table for table in writes.tables if table.step])
        await call_each(self._describe_table, writes.described_tables)
        await call_each(self._describe_pipeline, writes.described_pipelines.items())
        await call_each(self._write_profile, writes.profiles)
        await self._ensure(result.entities for result in writes.results)
        await call_each(self._write_result, writes.results)
        for pipeline, key in writes.stale_statuses:
            await self._api.call(
                "DELETE", f"pipelines/{segment(pipeline)}/status/{key}", accept=(404,)
            )
        await call_each(self._write_statuses, writes.statuses.items())

    def _parents(self, table: Table) -> Sequence[Prerequisite]:
        return schema_entities(table.wanted.id[0], table.name, self._places)

    async def _ensure(self, chains: Iterable[Sequence[Prerequisite]]) -> None:
        """Create or restore each chain of entities, parents first. None is ever changed."""
        levels: list[dict[str, tuple[Prerequisite, str]]] = [{}, {}, {}]
        for chain in chains:
            for depth, entity in enumerate(chain):
                levels[depth][entity.name] = entity, chain[depth - 1].name if depth else ""
        for level in filter(None, levels):
            await call_each(lambda pair: self._ensure_one(*pair), level.values())

    async def _ensure_one(self, entity: Prerequisite, parent: str) -> None:
        """Create an entity if it is missing, or restore it if it is deleted and we may."""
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
        """Delete the dropped tables under an entity again, since its restore brought them back."""
        if collection in ("databases", "databaseSchemas"):
            query = {collection[:-1]: name, "fields": "sourceHash"}
            tables = [table async for table in self._api.listed("tables", **query)]
            dropped = [table for table in tables if table.get("sourceHash") == DROPPED]
            await call_each(lambda table: self._api.delete_table(table, hard=False), dropped)
        else:
            async for database in self._api.listed("databases", service=name):
                await self._drop_again("databases", database["fullyQualifiedName"])

    async def _add_task(self, pipeline: Pipeline) -> None:
        stored = await self._api.find("pipelines", pipeline.name) or {}
        if stored:
            tasks = [*(stored.get("tasks") or ()), pipeline.task]
            await self._api.patch("pipelines", stored, {"tasks": tasks})

    async def _create(self, tables: list[Table]) -> None:
        """Create tables. The bulk call overwrites, so it gets those that only we would create."""
        bulk = {
            table.name: table
            for table in tables
            if table.wanted.columns_complete
            and not (table.wanted.physical or table.in_connectors_service or table.step)
        }
        rows = list(bulk.values()) if len(bulk) >= _WORTH_A_BULK_CALL else []
        for start in range(0, len(rows), _ROWS_PER_CALL):
            await self._create_many(rows[start : start + _ROWS_PER_CALL])
        await call_each(self._create_one, [x for x in tables if not rows or x.name not in bulk])

    async def _create_many(self, tables: list[Table]) -> None:
        """Create tables with one bulk call, and any that it refuses one by one."""
        for table in tables:
            self._api.invalidate("tables", table.name.fqn, fqn(*table.name[:3]))
        bodies = [_creation(table) for table in tables]
        result = await self._api.call("PUT", "tables/bulk", bodies, params={"async": "false"}) or {}
        if result.get("numberOfRowsPassed") != len(tables):
            for table in tables:  # one call each, to be told the reason
                if not await self._api.find("tables", table.name.fqn):
                    await self._create_one(table)

    async def _create_one(self, table: Table) -> None:
        name, schema = table.name.fqn, fqn(*table.name[:3])
        self._verify(table, await self._api.create("tables", name, _creation(table), schema))

    async def _patch_table(self, table: Table) -> None:
        """Change a table, and mark it as unfinished if that erases something to be put back."""
        stored, members = table.stored or {}, table.members or {}
        retyped = set(columns_losing_links(stored["columns"], members["columns"]).values())
        columns = (column for names, column in walk(members["columns"]) if fqn(*names) in retyped)
        erases = table.name.fqn in self._backed_up or any(x.get("extension") for x in columns)
        has_two_steps = "sourceHash" in members and (table.is_unfinished or (retyped and erases))
        first = unfinished(members, retyped) if has_two_steps else members
        answer = await self._api.patch("tables", stored, first)
        self._verify(table, answer)
        if has_two_steps:
            definition = {"schemaDefinition": stored.get("schemaDefinition")}
            self._unfinished.append((answer | definition, members))

    def _verify(self, table: Table, answer: Json) -> None:
        """Note a written table's id, and raise unless the answer has its columns and labels."""
        self._ids["tables", table.name.fqn] = answer["id"]
        expected = answer | (table.members or {})
        if describe_table(answer).keys() != describe_table(expected).keys():
            raise not_stored(f"the columns and labels of {table.name.fqn}")

    async def _delete(self, table: Table) -> None:
        name = table.name.fqn
        entity = {"id": self._ids["tables", name], "fullyQualifiedName": name}
        await self._api.delete_table(entity, hard=table.step == "purge")

    async def _write_edges(self, edges: Mapping[Pair, TableEdge | None]) -> None:
        """Write or delete edges into one table, and check that the server dropped no link."""
        target = next(iter(edges))[1]
        await self._check_for_edits(target, edges)
        for pair, edge in edges.items():
            if edge:
                await self._put(pair, edge)
            else:
                source, target = (segment(self._ids["tables", end]) for end in pair)
                path = f"lineage/table/{source}/table/{target}"
                await self._api.call("DELETE", path, accept=(404,))
        if written := {pair: edge for pair, edge in edges.items() if edge}:
            stored, _ = await read_edges(self._api, target)
            if not all(self._shows(pair, stored.get(pair), edge) for pair, edge in written.items()):
                raise not_stored(f"all of the lineage into {target}")

    def _shows(self, pair: Pair, stored: TableEdge | None, written: TableEdge) -> bool:
        """Return whether an edge that was read back is the one that was just written."""
        if stored is None or written is self._writes.backups.get(pair):
            return stored is not None and stored.has_backup
        # An old backup may name a column that has gone since, whose link the server drops.
        before = self._writes.before.edges.get(pair)
        return stored.links == written.links or bool(before and before.has_backup)

    async def _check_for_edits(self, target: str, edges: Mapping[Pair, TableEdge | None]) -> None:
        """Read edges again, and raise `StaleRead` if someone has edited one since the plan.

        An edge has no version to guard it with, so a read just before is the only protection.
        """
        before = self._writes.before
        if target not in before.ends or before.ends[target].get("deleted"):
            return  # this plan has created it, or it cannot be read
        stored, _ = await read_edges(self._api, target)
        for pair, planned in edges.items():
            now, read, wanted = (
                edge.foreign_parts if edge else set()
                for edge in (stored.get(pair), before.edges.get(pair), planned)
            )
            if not read & wanted <= now <= read | wanted:
                raise StaleRead(f"others keep editing the lineage into {target} in OpenMetadata")

    async def _put(self, pair: Pair, edge: TableEdge) -> None:
        """Write one edge, without its pipeline if that has been deleted."""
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
        """PUT an edge by its tables' ids, or from 2.0 by name, since a bulk call gives no ids."""
        unknown = [end for end in pair if ("tables", end) not in self._ids]
        if unknown and not await self._api.is_before((2, 0)):
            path = "lineage/table/name/{}/table/name/{}".format(*map(segment, pair))
            return await self._api.call("PUT", path, details, accept=accept)
        for name in unknown:
            self._ids["tables", name] = (await self._stored("tables", name))["id"]
        source, target = ({"id": self._ids["tables", end], "type": "table"} for end in pair)
        source["type"] = self._writes.before.ends.get(pair[0], source)["type"]
        edge = {"fromEntity": source, "toEntity": target, "lineageDetails": details}
        return await self._api.call("PUT", "lineage", {"edge": edge}, accept=accept)

    async def _stored(self, collection: str, name: str) -> Json:
        """Return an entity that this plan has found or created."""
        if (entity := await self._api.find(collection, name)) is None:
            raise not_stored(name)
        return entity

    async def _describe_table(self, table: Table) -> None:
        """Patch in a table's descriptions and owners. The server notes no source for a POST."""
        stored = await self._stored("tables", table.name.fqn)
        if changes := table_changes(stored, table.wanted, self._writes.before.accounts):
            await self._api.patch("tables", stored, changes, CHANGE_SOURCE)

    async def _describe_pipeline(self, job: tuple[str, JobDetails]) -> None:
        stored = {"sourceHash": PIPELINE_MARK} | await self._stored("pipelines", job[0])
        if changes := pipeline_changes(stored, job[1], self._writes.before.accounts):
            await self._api.patch("pipelines", stored, changes)

    async def _write_profile(self, profile: tuple[str, Json]) -> None:
        path = f"tables/{segment((await self._stored('tables', profile[0]))['id'])}/tableProfile"
        await self._api.call("PUT", path, profile[1], accept=(409,))  # a first try has stored it

    async def _write_result(self, result: Result) -> None:
        path = f"{TEST_CASES}/testCaseResults/{segment(result.entities[1].name)}"
        await self._api.call("POST", path, result.body, accept=(409,))

    async def _write_statuses(self, runs: tuple[str, dict[int, Json]]) -> None:
        """Record a pipeline's runs in bulk. The route for one run would reindex its lineage."""
        path, statuses = f"pipelines/{segment(runs[0])}/status/bulk", list(runs[1].values())
        for start in range(0, len(statuses), _ROWS_PER_CALL):
            await self._api.entity("PUT", path, statuses[start : start + _ROWS_PER_CALL])


def _by_target(edges: Mapping[Pair, TableEdge | None]) -> list[dict[Pair, TableEdge | None]]:
    """Group edges by the table that they lead into."""
    groups: dict[str, dict[Pair, TableEdge | None]] = {}
    for pair, edge in edges.items():
        groups.setdefault(pair[1], {})[pair] = edge
    return list(groups.values())


def _creation(table: Table) -> Json:
    """Build the body of the request that creates a table."""
    return {"name": table.name.table, "databaseSchema": fqn(*table.name[:3])} | (
        table.members or {}
    )


def _new_labels(tables: Iterable[Table]) -> set[str]:
    """Return the role labels that these changes add to a table or a column."""

    def labels(table: Json | None) -> set[str]:
        columns = (column for _, column in walk((table or {}).get("columns") or ()))
        return {label for holder in (table or {}, *columns) for label in role_labels(holder)}

    return {label for table in tables for label in labels(table.members) - labels(table.stored)}
