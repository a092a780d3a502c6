"""The `native` route: what each kind of fact becomes through OpenMetadata's own API."""

import contextlib
import functools
from collections.abc import Mapping

from acl_lineage_pipeline.component import Delivery
from acl_lineage_pipeline.datasets import is_dropped, role_tags
from acl_lineage_pipeline.errors import Skipped
from acl_lineage_pipeline.facts import Dataset, DatasetId, Edge, Fact
from acl_lineage_pipeline.http import Backend, segment

from ._api import Api, Stale
from ._columns import Json
from ._config import Place
from ._edges import Edges, Link, Links, function_of, with_definition, with_write
from ._names import entity_name, fqn, service_name
from ._tables import Table, Tables, service_body

_TRIES = 3


class NativeRoute:
    def __init__(self, http: Backend, places: Mapping[str, Place]) -> None:
        self._api = Api(http)
        self._edges = Edges(self._api)
        self._tables = Tables(self._api, self._edges, places)

    async def export(self, delivery: Delivery) -> int:
        """Store the fact. Returns how many of its edges and tags had no place."""
        for _ in range(_TRIES):
            try:
                return await self._export(delivery)
            except Stale as stale:
                error = stale.error
                for cache in (self._api, self._edges, self._tables):
                    cache.forget()
        raise error

    async def _export(self, delivery: Delivery) -> int:
        fact = delivery.fact
        if (target := fact.target) is None:
            raise Skipped("OpenMetadata has no place for a statement that only reads")
        if fact.event_type == "NAMESPACE":
            if fact.is_drop:
                raise Skipped("a detached source keeps its tables and their lineage")
            await self._tables.ensure_service(target.namespace)
            return 0
        if fact.is_drop:
            await self._tables.drop(target)
            return 0
        return await (self._run(delivery) if fact.is_run else self._define(delivery, target))

    async def _define(self, delivery: Delivery, target: Dataset) -> int:
        if target.physical and not target.schema:
            paths = _target_paths(delivery.fact, target)
            table = await self._tables.mention(target, paths, written=True)
        else:
            table = await self._tables.define(target)
        links, left_out = await self._links(delivery, target, table)
        if not table.deleted:
            change = functools.partial(with_definition, defined=links, own_table=table.ours)
            await self._edges.change(table.id, change)
        return left_out + sum(
            not table.ours or bool(tag.field and not table.columns.has(tag.field))
            for tag in role_tags(target)
        )

    async def _run(self, delivery: Delivery) -> int:
        fact, completed = delivery.fact, delivery.fact.event_type == "RUN_COMPLETE"
        pipeline, pipeline_id = await self._ensure_pipeline(fact)
        details: Json = {"pipeline": {"id": pipeline_id, "type": "pipeline"}}
        if fact.sql:
            details["sqlQuery"] = fact.sql
        not_carried = 0
        for target in (fact.datasets[index] for index in fact.outputs if completed):
            await self._catch_up(target, delivery.definitions)
            table = await self._tables.mention(target, _target_paths(fact, target), written=True)
            links, left_out = await self._links(delivery, target, table)
            not_carried += left_out
            if links:
                change = functools.partial(with_write, written=links, details=details)
                await self._edges.change(table.id, change, trust_cache=True)
        status: Json = {
            "timestamp": fact.time_ns // 1_000_000,
            "executionStatus": "Successful" if completed else "Failed",
            "executionId": fact.run_id,
            "taskStatus": [],
        }
        await self._api.entity("PUT", f"pipelines/{segment(pipeline)}/status", status)
        return not_carried

    async def _ensure_pipeline(self, fact: Fact) -> tuple[str, str]:
        service, job = service_name(fact.job.namespace), entity_name(fact.job.name)
        body = service_body(service, fact.job.namespace, "CustomPipeline")
        await self._api.ensure("services/pipelineServices", service, body)
        name = fqn(service, job)
        return name, await self._api.ensure("pipelines", name, {"name": job, "service": service})

    async def _catch_up(self, dataset: Dataset, definitions: Mapping[DatasetId, Fact]) -> None:
        """A kept definition that the backend lacks goes first, in place of an inferred table."""
        kept = definitions.get(dataset.id)
        if kept and kept.target and not kept.is_drop and not await self._tables.exists(dataset):
            await self._define(Delivery(kept), kept.target)

    async def _links(self, delivery: Delivery, target: Dataset, table: Table) -> tuple[Links, int]:
        """The links from each source, and the number of edges that cannot be drawn."""
        fact, left_out = delivery.fact, 0
        links: dict[str, frozenset[Link]] = {}
        by_source: dict[DatasetId, list[Edge]] = {}
        for edge in _edges_into(fact, target):
            by_source.setdefault(fact.datasets[edge.source].id, []).append(edge)
        for dataset in fact.sources:
            edges = by_source.get(dataset.id, [])
            source = None if table.deleted else await self._source(dataset, edges, delivery)
            if source is None or source.deleted:
                left_out += len(edges) or 1
                if source and fact.is_run:
                    await self._inherit(table, source, edges)
                continue
            found = set(links.get(source.id, ()))
            for edge in (edge for edge in edges if edge.target_field and edge.source_field):
                to, origin = table.column(edge.target_field), source.column(edge.source_field)
                if to is None or origin is None:
                    left_out += 1
                elif to != origin:
                    found.add(Link(to, function_of(edge, written=fact.is_run), origin))
            # A loop is only worth drawing when data moves from one column to another.
            if found or source.id != table.id:
                links[source.id] = frozenset(found)
        return links, left_out

    async def _inherit(self, table: Table, old: Table, edges: list[Edge]) -> None:
        """A RENAME. A deleted table takes no edges, so those into it go to the new name."""
        moved = {old.column(edge.source_field): table.column(edge.target_field) for edge in edges}
        for source, links in self._tables.drawn_before_drop(old).items():
            kept = frozenset(
                x._replace(to_column=to) for x in links if (to := moved.get(x.to_column))
            )
            change = functools.partial(with_write, written={source: kept}, details={})
            if source != table.id:
                # Nothing makes a DROP or an ALTER of that source wait for this fact.
                with contextlib.suppress(Stale):
                    await self._edges.change(table.id, change)

    async def _source(
        self, dataset: Dataset, edges: list[Edge], delivery: Delivery
    ) -> Table | None:
        if is_dropped(dataset, delivery.definitions) and not await self._tables.exists(dataset):
            return None
        await self._catch_up(dataset, delivery.definitions)
        paths = dict.fromkeys(edge.source_field for edge in edges if edge.source_field)
        return await self._tables.mention(dataset, paths, written=False)


def _edges_into(fact: Fact, target: Dataset) -> list[Edge]:
    return [edge for edge in fact.edges if fact.datasets[edge.target].id == target.id]


def _target_paths(fact: Fact, target: Dataset) -> list[str]:
    paths = [field.name for field in target.schema]
    paths += (edge.target_field for edge in _edges_into(fact, target))
    return [path for path in dict.fromkeys(paths) if path]
