"""The `openlineage` route, which reshapes events so that DataHub's endpoint loses least."""

import uuid
from collections import Counter

import attrs

from acl_lineage_pipeline._model.datasets import respelled
from acl_lineage_pipeline._model.digests import digest, short_hash
from acl_lineage_pipeline._sync.details import count_details
from acl_lineage_pipeline.component import Delivery
from acl_lineage_pipeline.errors import Skipped
from acl_lineage_pipeline.facts import Dataset, DatasetId, Fact, Field, Job
from acl_lineage_pipeline.http import Backend
from acl_lineage_pipeline.openlineage import Event, facet, render

from ._columns import ColumnFinder, typed_paths
from ._urns import Names, escape

LINEAGE_PATH = "openapi/openlineage/api/v1/lineage"


class OpenLineageRoute:
    """Posts each fact as one RunEvent."""

    def __init__(self, http: Backend, names: Names, counters: Counter[str]) -> None:
        self._http = http
        self._names = names
        self._counters = counters

    async def send(self, delivery: Delivery) -> None:
        fact = delivery.fact
        if fact.is_run:
            await self._post(self._run(delivery))
            self._counters["not_carried"] += bool(fact.parent or fact.root_parent) + count_details(
                fact
            )
            return
        if fact.event_type == "NAMESPACE" or fact.is_drop:
            raise Skipped("DataHub's OpenLineage endpoint has no event for a source or a DROP")
        target = fact.datasets[fact.outputs[0]]
        # Even if unchanged: this route cannot ask whether DataHub still has it.
        await self._post(self._definition(delivery, target))
        self._counters["not_carried"] += len(target.tags) + count_details(fact)

    async def _post(self, run: Fact) -> None:
        event: Event = render(run)
        # Without this facet, or with a `parent`, DataHub finds no orchestrator and answers 500.
        name = self._names.task(run.job, run.origin, None).orchestrator
        engine = facet("ProcessingEngineRunFacet", name=name, version="1")
        event["run"].setdefault("facets", {})["processing_engine"] = engine
        await self._http.request("POST", LINEAGE_PATH, json=event)

    def _run(self, delivery: Delivery) -> Fact:
        """Prepare a run for the endpoint, under a task of its own for each set of edges.

        An event replaces its task's edges, so runs that differ in them must not share one.
        """
        fact = delivery.fact
        if fact.event_type != "RUN_COMPLETE":
            bare = attrs.evolve(fact, inputs=(), outputs=(), edges=())
            return attrs.evolve(bare, job=self._job(fact, " failed"), parent=None, root_parent=None)
        run = self._renamed(delivery, {})
        lineage = short_hash((run.datasets, run.inputs, run.edges))
        return attrs.evolve(run, job=self._job(fact, f" #{lineage}"))

    def _definition(self, delivery: Delivery, target: Dataset) -> Fact:
        """Turn a definition into a run of a task of its own, since DataHub takes only runs."""
        fact = delivery.fact
        # A schema would replace the connector's, and DataHub reads only its top level.
        catalogued = target.physical and self._names.place(target.namespace).mapped
        types = {} if catalogued else typed_paths(target.schema)
        schema = tuple(Field(path, native_type) for path, native_type in types.items())
        job = self._job(attrs.evolve(fact, job=Job(f"{target.namespace}/definitions", "define")))
        run_id = uuid.UUID(bytes=digest((target.id, fact.node, fact.seq, fact.time_ns)), version=4)
        run = self._renamed(delivery, {target.id: schema})
        return attrs.evolve(run, event_type="RUN_COMPLETE", run_id=str(run_id), job=job)

    def _job(self, fact: Fact, variant: str = "") -> Job:
        """Return the job under which the endpoint makes the same task as the native route."""
        task = self._names.task(fact.job, fact.origin, fact.target, variant)
        if not task.id.startswith(f"{task.flow}."):  # the endpoint reads the flow from the name
            task = task.named(task.id, f"{task.flow}.")
        return Job(task.cluster, task.id)

    def _renamed(self, delivery: Delivery, schemas: dict[DatasetId, tuple[Field, ...]]) -> Fact:
        """Return the fact with DataHub's final names, and with only the given `schemas`.

        The endpoint would drop a namespace's host, and it escapes nothing.
        """
        fact = delivery.fact
        datasets, columns = [], []
        for dataset in fact.datasets:
            asset = self._names.asset(dataset)
            datasets.append(
                Dataset(
                    namespace=asset.place.platform,
                    name=asset.name,
                    physical=dataset.physical,
                    schema=schemas.get(dataset.id, ()),
                )
            )
            definition = None if dataset.id in schemas else delivery.definitions.get(dataset.id)
            defined = definition.target if definition else None
            columns.append(ColumnFinder(typed_paths((defined or dataset).schema)))
        edges = respelled(fact.edges, lambda index, path: escape(columns[index].spell(path)))
        return attrs.evolve(
            fact, datasets=tuple(datasets), edges=edges, parent=None, root_parent=None
        )
