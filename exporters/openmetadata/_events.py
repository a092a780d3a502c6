"""The `openlineage` route, whose endpoint takes only runs and only draws edges."""

import re
import uuid
from collections.abc import Mapping

import attrs

from acl_lineage_pipeline._model.datasets import (
    completed,
    is_dropped,
    respelled,
    role_tags,
    split_name,
)
from acl_lineage_pipeline._model.digests import digest
from acl_lineage_pipeline._sync.details import count_details
from acl_lineage_pipeline.component import Delivery
from acl_lineage_pipeline.errors import Rejected, Skipped
from acl_lineage_pipeline.facts import Dataset, Fact, Field, Job
from acl_lineage_pipeline.http import Backend
from acl_lineage_pipeline.openlineage import Event, facet, render

from ._api import API
from ._columns import ColumnIndex, columns_of
from ._config import Place
from ._names import escape, fqn, table_name

_NOT_TABLES = ("FILE", "FUNCTION")
_LIST_MARKS = re.compile(r"(?<!\])(?:\[\d*\])+\Z")


class OpenLineageRoute:
    """Posts each definition and completed write as one RunEvent."""

    def __init__(self, http: Backend, places: Mapping[str, Place]) -> None:
        self._http = http
        self._places = places

    async def export(self, delivery: Delivery) -> int:
        """Send a fact, and return how many of its parts the endpoint has no place for."""
        fact, target = delivery.fact, delivery.fact.target
        if fact.event_type not in ("DATASET", "RUN_COMPLETE") or fact.is_drop or target is None:
            raise Skipped("the OpenLineage endpoint takes only definitions and completed writes")
        run = self._as_run(delivery, target)
        if not run.inputs or target.type in _NOT_TABLES:
            raise Skipped("the OpenLineage endpoint only draws edges between two tables")
        event = self._event(run)
        response = await self._http.request("POST", f"{API}/openlineage/lineage", json=event)
        answer = self._http.json(response)
        drawn = answer.get("lineageEdgesCreated") if isinstance(answer, dict) else None
        if not isinstance(drawn, int):
            raise Rejected(f"not OpenMetadata's answer: {self._http.describe(response)}")
        if drawn < (expected := len(event["inputs"])):
            raise Rejected(
                f"OpenMetadata drew {drawn} of {expected} edges into {target.name}: its "
                "OpenLineage endpoint only joins tables that it has; catalogue them, or use "
                "`route: native`"
            )
        return len(fact.edges) - len(run.edges) + len(role_tags(target)) + count_details(fact)

    def _as_run(self, delivery: Delivery, target: Dataset) -> Fact:
        """Turn a fact into a completed run, with tables and columns under the server's names."""
        fact, definitions = delivery.fact, delivery.definitions
        datasets = [
            dataset
            if dataset is target and not fact.is_run
            else completed(dataset, definitions) or dataset
            for dataset in fact.datasets
        ]
        indices = [ColumnIndex(columns_of(dataset.schema)) for dataset in datasets]

        def column(dataset: int, path: str) -> str:
            unlisted = (escape(_LIST_MARKS.sub("", part)) for part in split_name(path))
            return fqn(*(indices[dataset].find(path) or unlisted))

        inputs = {
            index
            for index in {*fact.inputs, *(edge.source for edge in fact.edges)}
            if (source := fact.datasets[index]).id != target.id
            and source.type not in _NOT_TABLES
            and not is_dropped(source, definitions)
        }
        edges = respelled((edge for edge in fact.edges if edge.source in inputs), column)
        if not fact.is_run:
            run_id = uuid.UUID(bytes=digest([target.id, fact.time_ns, fact.seq]), version=4)
            job = Job(target.namespace, f"define:{target.name}")
            fact = attrs.evolve(fact, event_type="RUN_COMPLETE", run_id=str(run_id), job=job)
        renamed = tuple(map(self._with_server_names, datasets))
        return attrs.evolve(fact, datasets=renamed, inputs=tuple(sorted(inputs)), edges=edges)

    def _with_server_names(self, dataset: Dataset) -> Dataset:
        # A symlink would be tried first, and put a virtual table's edges on the physical one.
        return attrs.evolve(
            dataset,
            name=fqn(*table_name(dataset, self._places)[1:]),
            symlinks=(),
            schema=tuple(Field(escape(f.name), f.type or "UNKNOWN") for f in dataset.schema),
        )

    def _event(self, run: Fact) -> Event:
        """Render a run, and name the service of each dataset whose namespace is mapped."""
        event = render(run)
        event["eventTime"] = event["eventTime"][:-4] + "Z"  # milliseconds are known to be taken
        for dataset in (*event["inputs"], *event["outputs"]):
            if place := self._places.get(dataset["namespace"]):
                # The server reads this spelling only, as the service to look in.
                source = facet("DatasourceDatasetFacet", name=fqn(place.service))
                dataset.setdefault("facets", {})["datasource"] = source
        return event
