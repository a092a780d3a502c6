"""The `native` route: tables, role labels, edges and pipelines through OpenMetadata's own API."""

from collections.abc import AsyncIterator

import attrs

from acl_lineage_pipeline._model import Wanted
from acl_lineage_pipeline._sync import Plan, Target, Work
from acl_lineage_pipeline._sync.concurrency import call_each
from acl_lineage_pipeline._sync.details import split_owner, start_of
from acl_lineage_pipeline.errors import Rejected
from acl_lineage_pipeline.facts import Dataset, Fact, Owner
from acl_lineage_pipeline.http import segment

from ._api import DATABASE_SERVICES, OLDEST, Api, Json
from ._backups import finished, is_unfinished
from ._columns import columns_losing_links
from ._config import OpenMetadataConfig
from ._names import (
    TableName,
    database_service,
    dataset_of,
    entity_name,
    fqn,
    is_connectors_cluster,
    schema_entities,
    table_name,
)
from ._pipelines import pipeline_names, pipeline_of
from ._planning import JobKey, Planner, Reading, Writes, job_details
from ._tables import Table, is_marked, plan_source, plan_table
from ._writing import Writer, read_edges

_MAX_SHIFT_MS = 1000
"""How far past its time we look for a run's row, which other runs may have pushed along."""


class OpenMetadataTarget(Target[Reading, Writes]):
    """Reads, plans and writes one batch at a time, as batches share services, schemas and tags."""

    cannot_forget = (
        "OpenMetadata keeps pipelines with their runs, and services, databases and schemas. "
        "A table that people have described or tagged is only deleted softly."
    )

    def __init__(self, api: Api, config: OpenMetadataConfig) -> None:
        self._api = api
        self._config = config

    def name_of(self, dataset: Dataset) -> TableName:
        return table_name(dataset, self._config.namespaces)

    def skips(self, fact: Fact) -> str | None:
        if fact.target is None and fact.origin is None:
            return "OpenMetadata has no place for a statement that writes nothing"
        return "a detached source keeps its tables and their lineage" if fact.is_drop else None

    async def read(self, work: Work) -> Reading:
        api, reading = self._api, Reading()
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
            reading.services[source.id] = await api.find(DATABASE_SERVICES, service.name)
        await self._read_tables(work, reading)
        await call_each(lambda x: self._read_edges(reading.tables[x.id], reading), work.datasets)
        jobs = {(run.job, run.origin) for run in (*work.starts, *work.runs)}
        jobs |= {(x.job, x.origin) for wanted in work.datasets for x in wanted.writes if x.job}
        await call_each(lambda job: self._read_pipeline(job, reading), jobs)
        await self._read_rows(work, reading)
        details = [*(x.details for x in work.by_id.values()), *(x for *_, x in job_details(work))]
        owners = list({owner: None for each in details if each for owner in each.owners or ()})
        reading.accounts = dict(zip(owners, await call_each(self._account, owners), strict=True))
        reading.is_before_2 = await api.is_before((2, 0))
        return reading

    async def _account(self, owner: Owner) -> Json | None:
        """Return a reference to the user or the team with an owner's name, if there is one."""
        name, is_group = split_owner(owner)
        if not is_group and name:
            email = name.lower()
            user = await self._api.find("users", fqn(entity_name(email.partition("@")[0])))
            if user and not user.get("deleted") and ("@" not in name or user["email"] == email):
                return {"id": user["id"], "type": "user"}
        team = await self._api.find("teams", fqn(entity_name(name)))
        may_own = team and not team.get("deleted") and team.get("teamType") == "Group"
        return {"id": team["id"], "type": "team"} if team and may_own else None

    async def _read_tables(self, work: Work, reading: Reading) -> None:
        """Read the batch's tables, and decide what becomes of each."""
        names = {wanted.id: self.name_of(wanted.dataset) for wanted in work.by_id.values()}
        schemas: dict[str, list[str]] = {}
        for name in names.values():
            schemas.setdefault(fqn(*name[:3]), []).append(name.fqn)
        await call_each(lambda schema: self._api.find_tables(*schema), schemas.items())
        stored: dict[TableName, Json | None] = {}

        async def find(name: TableName) -> None:
            stored[name] = await self._api.find("tables", name.fqn, fqn(*name[:3]))

        await call_each(find, set(names.values()))
        # Two names can be one here, such as `t` and `default.t`. The first speaks for both.
        tables: dict[TableName, Table] = {}
        for wanted in (*work.datasets, *work.sources.values()):
            name = names[wanted.id]
            if name not in tables:
                table = await self._table(name, wanted, stored[name])
                decide = plan_source if wanted.id in work.sources else plan_table
                reading.tables[wanted.id] = tables[name] = decide(table)
            else:
                reading.tables[wanted.id] = Table(name, wanted, tables[name].after or None)
        for wanted in work.datasets:
            if former := await self._under_former_schema(names[wanted.id], wanted):
                reading.tables[wanted.id[0], former.name.fqn] = plan_table(former)

    async def _table(self, name: TableName, wanted: Wanted, stored: Json | None) -> Table:
        """Wrap a stored table, with what its service and its schema say about whose it is."""
        api, places, namespace = self._api, self._config.namespaces, wanted.id[0]
        table = Table(name, wanted, stored)
        if namespace in places and not (stored and not stored.get("deleted")):
            parents = schema_entities(namespace, name, places)
            service, *inner = [await api.find(each.collection, each.name) or {} for each in parents]
            # A connector deletes the schemas that it does not list, and we restore none of them.
            if not service.get("deleted") and any(each.get("deleted") for each in inner):
                return Table(name, wanted, {"deleted": True}, in_connectors_service=True)
        is_shared = namespace in places and not wanted.physical
        if not (is_shared or wanted.physical):
            service = await api.find(DATABASE_SERVICES, fqn(name.service)) or {}
            is_shared = "sourcePythonClass" in service.get("connection", {}).get("config", {})
        if stored and is_unfinished(stored):
            table = attrs.evolve(table, stored=finished(stored), is_unfinished=True)
        return attrs.evolve(table, in_connectors_service=is_shared)

    async def _under_former_schema(self, name: TableName, wanted: Wanted) -> Table | None:
        """Return, as dropped, our copy of a table under 0.1's name `raw/eu` for `raw.eu`."""
        former = name._replace(schema=name.schema.replace(".", "/"))
        if former == name or not is_connectors_cluster(wanted.id[0], self._config.namespaces):
            return None
        stored = await self._api.find("tables", former.fqn)
        dropped = attrs.evolve(wanted, status="dropped", role_tags=frozenset()).renewed()
        return Table(former, dropped, stored) if stored and is_marked(stored) else None

    async def _read_edges(self, table: Table, reading: Reading) -> None:
        """Read the edges into a table, and those out of it if the plan may change them."""
        stored, name = table.stored, table.name.fqn
        if stored and "id" in stored and not stored.get("deleted"):
            columns = stored.get("columns") or ()
            downstream = bool(
                table.wanted.status == "forgotten"
                or table.is_unfinished
                or (table.members and columns_losing_links(columns, table.members["columns"]))
            )
            edges, ends = await read_edges(self._api, name, downstream=downstream)
            reading.edges |= edges
            reading.ends |= ends

    async def _read_pipeline(self, job: JobKey, reading: Reading) -> None:
        """Look a job up under each name that it may have, and choose its pipeline."""
        names = pipeline_names(*job, self._config.pipeline_services)
        stored = {name: await self._api.find("pipelines", name) for name in names}
        reading.pipelines[job] = pipeline_of(*job, names, stored)

    async def _read_rows(self, work: Work, reading: Reading) -> None:
        """Read which runs our pipelines show under the keys that the batch's runs may take."""
        times: dict[str, list[int]] = {}
        for run in (*work.starts, *work.runs):
            pipeline = reading.pipelines[run.job, run.origin]
            if pipeline.is_ours and pipeline.stored:
                ends = [run.time_ns] * (run.run_id in work.late_starts)
                times.setdefault(pipeline.name, []).extend([start_of(run) or run.time_ns, *ends])

        async def read(name: str) -> None:
            first, last = (pick(times[name]) // 1_000_000 for pick in (min, max))
            span = {"startTs": str(first - 1), "endTs": str(last + _MAX_SHIFT_MS)}
            rows = self._api.listed(f"pipelines/{segment(name)}/status", **span)
            reading.rows[name] = {x["timestamp"]: x.get("executionId", "") async for x in rows}

        await call_each(read, times)

    def plan(self, work: Work, reading: Reading) -> Plan[Writes]:
        return Planner(self._config, work, reading).plan()

    async def write(self, writes: Writes) -> None:
        await Writer(self._api, self._config.namespaces, writes).write()

    async def owned(self, *, with_deleted: bool = False) -> AsyncIterator[Dataset]:
        api, places = self._api, self._config.namespaces
        include = "all" if with_deleted else "non-deleted"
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
                async for table in api.listed("tables", include=include, **query):
                    if is_marked(table) and (dataset := dataset_of(table, namespaces, places)):
                        yield dataset
