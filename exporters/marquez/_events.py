"""Shaping a fact into the one event that adds it to Marquez and takes nothing away."""

import uuid
from collections import defaultdict
from collections.abc import Mapping

import attrs

from acl_lineage_pipeline.cache import digest
from acl_lineage_pipeline.component import Delivery
from acl_lineage_pipeline.datasets import completed, is_dropped
from acl_lineage_pipeline.facts import Dataset, DatasetId, Fact, Field, Job
from acl_lineage_pipeline.openlineage import PRODUCER, Event, facet, render

from ._columns import Finder, declared, finder, others_schema_facet, schema_facet, with_paths
from ._names import checked_name, namespace_name
from ._stored import MEMO, Column, Stored

_LIFECYCLE = "lifecycleStateChange"
_DOCUMENTATION = (
    "https://openlineage.io/spec/facets/1-0-1/DocumentationDatasetFacet.json"
    "#/$defs/DocumentationDatasetFacet"
)
# Built anew for each event. `symlinks` is never sent: it would merge two datasets for good.
_NOT_REPEATED = ("schema", "columnLineage", "documentation", "symlinks", _LIFECYCLE)
_OF_A_DEFINITION = ("tags", "datasetType", "duckdb_acl")


def datasets_of(fact: Fact) -> list[Dataset]:
    """Every dataset that the fact's event names."""
    return [*fact.sources, *_targets(fact)]


def _targets(fact: Fact) -> list[Dataset]:
    indices = (0,) if fact.event_type == "NAMESPACE" else fact.outputs
    return list({fact.datasets[i].id: fact.datasets[i] for i in indices}.values())


class Shaped:
    """The `event` for a delivery, given what Marquez holds under each of the `keys`.

    `after` is what Marquez will then hold. There is no event for an unchanged definition.
    """

    def __init__(
        self,
        delivery: Delivery,
        keys: Mapping[DatasetId, DatasetId],
        stored: Mapping[DatasetId, Stored],
    ) -> None:
        self._fact = delivery.fact
        self._definitions = delivery.definitions
        self._keys = keys
        self._finders: dict[DatasetId, Finder] = {}
        self.after = dict(stored)
        self.not_carried = sum(len(dataset.symlinks) for dataset in datasets_of(self._fact))
        self.event: Event | None = self._run() if self._fact.is_run else self._definition()

    def _run(self) -> Event:
        event = render(self._fact)
        event["job"]["namespace"] = namespace_name(self._fact.job.namespace)
        checked_name("job", self._fact.job.name)
        outputs = [output.get("facets", {}) for output in event["outputs"]]
        event["inputs"] = self._inputs(outputs)
        event["outputs"] = [
            self._written(target, facets)
            if self._fact.event_type == "RUN_COMPLETE"
            else self._mentioned(target, {})
            for target, facets in zip(_targets(self._fact), outputs, strict=True)
        ]
        return event

    def _definition(self) -> Event | None:
        fact, target = self._fact, _targets(self._fact)[0]
        event = render(fact)
        facets = event["dataset"].get("facets", {})
        content = {name: body for name, body in facets.items() if name != _LIFECYCLE}
        sources = [self._keys[source.id] for source in fact.sources]
        definition = digest([content, sources, fact.is_drop]).hex()
        key = self._keys[target.id]
        stored = self.after[key]
        is_same = (stored.definition, stored.dropped) == (definition, fact.is_drop)
        if is_same and not _has_grown(target, stored, facets):
            return None
        inputs = self._inputs([facets])
        output = self._defined(target, facets, definition)
        if fact.event_type == "NAMESPACE":
            return event | {"dataset": output}
        # Only a run joins the graphs. Its id follows its content, since a run id that comes
        # back with other columns leaves the dataset's current version to chance.
        run_id = uuid.UUID(bytes=digest([fact.time_ns, output]), version=5)
        job = Job(key[0], f"define:{key[1]}")
        run = render(Fact(event_type="RUN_COMPLETE", time_ns=fact.time_ns, job=job))
        run["job"]["facets"]["jobType"]["jobType"] = "DEFINITION"
        return run | {"run": {"runId": str(run_id)}, "inputs": inputs, "outputs": [output]}

    def _inputs(self, outputs: list[Event]) -> list[Event]:
        paths = defaultdict(list)
        for facets in outputs:
            for column in _lineage_fields(facets).values():
                for source in column["inputFields"]:
                    paths[source["namespace"], source["name"]].append(source["field"])
        return [self._read(source, paths[source.id]) for source in self._fact.sources]

    def _read(self, dataset: Dataset, paths: list[str]) -> Event:
        """An edge is stored only if its source column is, so missing ones are sent along."""
        key = self._keys[dataset.id]
        stored, facets = self.after[key], {}
        if not (_is_others(dataset, stored) or self._is_closed(dataset, stored)):
            schema = self._schema(dataset, stored)
            columns = declared(stored, schema) | dict(stored.columns)
            columns = with_paths(stored, columns, paths, known=bool(schema or stored.definition))
            if len(columns) > len(stored.columns):
                facets = {"schema": schema_facet(columns)}
                self.after[key] = attrs.evolve(
                    stored, columns=columns, facets={**stored.facets, **facets}
                )
        self._finders[dataset.id] = finder(self.after[key].columns)
        return self._mentioned(dataset, facets)

    def _is_closed(self, dataset: Dataset, stored: Stored) -> bool:
        """A view may go on naming a column that its source's definition has removed."""
        is_target = any(dataset.id == target.id for target in _targets(self._fact))
        is_open = dataset.physical or stored.dropped or is_target
        return bool(stored.definition and stored.columns) and not is_open

    def _schema(self, dataset: Dataset, stored: Stored) -> tuple[Field, ...]:
        """What the fact says of the columns, made whole if Marquez lacks the definition."""
        target = self._fact.target
        dataset = target if target and target.id == dataset.id else dataset
        whole = None if stored.definition else completed(dataset, self._definitions)
        return (whole or dataset).schema

    def _mentioned(self, dataset: Dataset, facets: Event) -> Event:
        """Any mention clears a dataset's description and its DROP, unless it repeats them."""
        key = self._keys[dataset.id]
        stored = self.after[key]
        if not stored.exists:
            dropped = is_dropped(dataset, self._definitions)
            stored = self.after[key] = attrs.evolve(stored, exists=True, dropped=dropped)
        facets = dict(facets)
        if stored.dropped:
            facets[_LIFECYCLE] = facet(
                "LifecycleStateChangeDatasetFacet", lifecycleStateChange="DROP"
            )
        if stored.description:
            facets["documentation"] = {
                "_producer": PRODUCER,
                "_schemaURL": _DOCUMENTATION,
                "description": stored.description,
            }
        named: Event = {"namespace": key[0], "name": key[1]}
        return named | {"facets": facets} if facets else named

    def _written(self, dataset: Dataset, facets: Event) -> Event:
        stored = self.after[self._keys[dataset.id]]
        kept = stored.columns
        if stored.dropped:  # a new table under the old name
            stored, kept = attrs.evolve(stored, definition=""), {}
        schema = self._schema(dataset, stored)
        columns = declared(stored, schema)
        columns = {**kept, **columns, **(kept if stored.definition else {})}
        return self._output(dataset, stored, columns, facets, known=bool(columns))

    def _defined(self, dataset: Dataset, facets: Event, definition: str) -> Event:
        stored = self.after[self._keys[dataset.id]]
        others = {
            name: body
            for name, body in stored.facets.items()
            if name not in _OF_A_DEFINITION or body.get("_producer") != PRODUCER
        }
        stored = attrs.evolve(stored, facets=others, definition=definition)
        # A dropped table keeps its columns: a RENAME's lineage runs through them.
        columns = declared(stored, dataset.schema) or stored.columns
        return self._output(dataset, stored, columns, facets, known=bool(dataset.schema))

    def _output(
        self,
        dataset: Dataset,
        stored: Stored,
        columns: Mapping[str, Column],
        own_facets: Event,
        *,
        known: bool,
    ) -> Event:
        """An output becomes the current version, which shows only what came with it."""
        if _is_others(dataset, stored):
            columns, schema = stored.columns, others_schema_facet(stored)
        else:
            columns = with_paths(stored, columns, _lineage_fields(own_facets), known=known)
            schema = schema_facet(columns)
        facets = {
            name: body
            for name, body in {**stored.facets, **own_facets}.items()
            if name not in _NOT_REPEATED
        } | {"schema": schema}
        types = {**stored.retired, **{name: column.type for name, column in stored.columns.items()}}
        after = self.after[self._keys[dataset.id]] = attrs.evolve(
            stored,
            exists=True,
            dropped=dataset.lifecycle == "DROP",
            columns=columns,
            facets=dict(facets),
            retired={name: type_ for name, type_ in types.items() if name not in columns},
        )
        if after.definition or after.retired:
            facets[MEMO] = after.memo()
        if _LIFECYCLE in own_facets:
            facets[_LIFECYCLE] = own_facets[_LIFECYCLE]
        if "columnLineage" in own_facets:
            facets["columnLineage"] = self._lineage(own_facets["columnLineage"], finder(columns))
        return self._mentioned(dataset, facets)

    def _lineage(self, lineage: Event, find_target: Finder) -> Event:
        """The facet in Marquez's names, which must match exactly or the edge is skipped."""
        sources = defaultdict(list)
        for path, column in lineage["fields"].items():
            target = find_target(path)
            for source in column["inputFields"]:
                field = self._finders[source["namespace"], source["name"]](source["field"])
                if target and field:
                    sources[target].append(self._renamed(source) | {"field": field})
                else:
                    self.not_carried += 1
        shaped = lineage | {"fields": {name: _with_type(s) for name, s in sources.items()}}
        if "dataset" in lineage:
            shaped["dataset"] = [self._renamed(source) for source in lineage["dataset"]]
        return shaped

    def _renamed(self, source: Event) -> Event:
        namespace, name = self._keys[source["namespace"], source["name"]]
        return source | {"namespace": namespace, "name": name}


def _is_others(dataset: Dataset, stored: Stored) -> bool:
    return dataset.physical and stored.has_others_columns


def _has_grown(dataset: Dataset, stored: Stored, facets: Event) -> bool:
    """Since its definition was written, a write has added a column that the definition lacks."""
    if not dataset.schema or dataset.physical:
        return False
    defined = with_paths(
        stored, declared(stored, dataset.schema), _lineage_fields(facets), known=True
    )
    return bool(stored.columns.keys() - defined.keys())


def _lineage_fields(facets: Event) -> Event:
    fields: Event = facets.get("columnLineage", {}).get("fields", {})
    return fields


def _with_type(sources: list[Event]) -> Event:
    """Marquez labels edges only by the older `transformationType` of their target column."""
    steps = [step for source in sources for step in source["transformations"]]
    kinds = {"MASKED" if s.get("masking") else s.get("subtype", s["type"]) for s in steps}
    return {"inputFields": sources, "transformationType": ",".join(sorted(kinds))[:255]}
