"""The `native` route: tables, role labels, edges and pipelines through OpenMetadata's own API."""

from collections.abc import AsyncIterator

from acl_lineage_pipeline._sync import Plan, Target, Work
from acl_lineage_pipeline.errors import Rejected
from acl_lineage_pipeline.facts import Dataset, Fact

from ._api import DATABASE_SERVICES, OLDEST, Api, Json, each
from ._columns import replaced
from ._config import OpenMetadataConfig
from ._names import TableName, database_service, dataset_of, fqn, table_name
from ._pipelines import pipeline_names, pipeline_of
from ._planning import JobKey, Planner, Seen, Writes
from ._tables import Table, as_dataset, as_source, is_marked
from ._writing import Writer, read_edges


class OpenMetadataTarget(Target[Seen, Writes]):
    """It takes one batch at a time, since batches share services, schemas and tags."""

    cannot_forget = (
        "OpenMetadata keeps pipelines with their runs, and services, databases and schemas. "
        "A table that people have described or tagged is only deleted softly."
    )

    def __init__(self, api: Api, config: OpenMetadataConfig) -> None:
        self._api = api
        self._config = config
        self._writer = Writer(api, config.namespaces)

    def name_of(self, dataset: Dataset) -> TableName:
        return table_name(dataset, self._config.namespaces)

    def skips(self, fact: Fact) -> str | None:
        if fact.target is None:
            return "OpenMetadata has no place for a run that writes nothing"
        return "a detached source keeps its tables and their lineage" if fact.is_drop else None

    async def read(self, work: Work) -> Seen:
        api, seen = self._api, Seen()
        if await api.is_before(OLDEST["native"]):
            raise Rejected(
                f"OpenMetadata {await api.version()} drops changes to columns without saying so: "
                "the native route needs 1.13.2 or later"
            )
        if work.fresh:
            api.clear()
        for fact in work.attachments:
            source = fact.datasets[0]
            service = database_service(source.namespace, self._config.namespaces)
            seen.services[source.id] = await api.find(DATABASE_SERVICES, service.name)
        await self._read_tables(work, seen)
        await each(lambda x: self._read_edges(seen.tables[x.id], seen), work.datasets)
        for table in (seen.tables[wanted.id] for wanted in work.datasets):
            erased = self._writer.erased.get(table.name.fqn) or {}
            seen.edges |= {pair: edge for pair, edge in erased.items() if pair in seen.edges}
            seen.erased |= erased.keys() & seen.edges.keys()
        jobs = {(run.job, run.origin) for run in work.runs}
        jobs |= {(x.job, x.origin) for wanted in work.datasets for x in wanted.writes if x.job}
        await each(lambda job: self._read_pipeline(job, seen), jobs)
        return seen

    async def _read_tables(self, work: Work, seen: Seen) -> None:
        names = {wanted.id: self.name_of(wanted.dataset) for wanted in work.by_id.values()}
        schemas: dict[str, list[str]] = {}
        for name in names.values():
            schemas.setdefault(fqn(*name[:3]), []).append(name.fqn)
        await each(lambda schema: self._api.find_tables(*schema), schemas.items())
        stored: dict[TableName, Json | None] = {}

        async def find(name: TableName) -> None:
            stored[name] = await self._api.find("tables", name.fqn, fqn(*name[:3]))

        await each(find, set(names.values()))
        # Two names can be one here, such as `t` and `default.t`. The first speaks for both.
        tables: dict[TableName, Table] = {}
        for wanted in (*work.datasets, *work.sources.values()):
            name = names[wanted.id]
            if name not in tables:
                decide = as_source if wanted.id in work.sources else as_dataset
                seen.tables[wanted.id] = tables[name] = decide(name, wanted, stored[name])
            else:
                seen.tables[wanted.id] = Table(name, wanted, tables[name].after or None)

    async def _read_edges(self, table: Table, seen: Seen) -> None:
        stored, name = table.stored, table.name.fqn
        if stored and "id" in stored and not stored.get("deleted"):
            columns = stored.get("columns") or ()
            downstream = bool(
                table.wanted.status == "forgotten"
                or self._writer.erased.get(name)
                or (table.members and replaced(columns, table.members["columns"]))
            )
            edges, ends = await read_edges(self._api, name, downstream=downstream)
            seen.edges |= edges
            seen.ends |= ends

    async def _read_pipeline(self, job: JobKey, seen: Seen) -> None:
        names = pipeline_names(*job, self._config.pipeline_services)
        stored = {name: await self._api.find("pipelines", name) for name in names}
        seen.pipelines[job] = pipeline_of(*job, names, stored)

    def plan(self, work: Work, seen: Seen) -> Plan[Writes]:
        return Planner(self._config, work, seen).plan()

    async def write(self, writes: Writes) -> None:
        await self._writer.write(writes)

    async def owned(self) -> AsyncIterator[Dataset]:
        api, places = self._api, self._config.namespaces
        async for service in api.listed(DATABASE_SERVICES):
            name = service["fullyQualifiedName"]
            namespaces = [
                namespace
                for namespace in (*places, service.get("displayName") or "")
                if database_service(namespace, places).name == name
            ]
            if not namespaces:
                continue
            async for database in api.listed("databases", service=name):
                query = {"database": database["fullyQualifiedName"], "fields": "sourceHash"}
                async for table in api.listed("tables", **query):
                    if is_marked(table) and (dataset := dataset_of(table, namespaces, places)):
                        yield dataset
