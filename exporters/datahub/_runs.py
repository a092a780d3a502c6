"""What a run does to DataHub's flows, tasks and task runs."""

from acl_lineage_pipeline.component import Delivery
from acl_lineage_pipeline.facts import Fact

from ._api import RUN_EVENT, Json
from ._datasets import ACTOR, Datasets, caveats
from ._draft import Draft
from ._edges import ColumnEdge, fine_grained, is_our_edge
from ._urns import PLATFORM, Names, Place, run_urn

MAX_TASK_INPUTS = 1000
"""A job that loads a new file in each run would otherwise grow one aspect without end."""


class Runs:
    def __init__(self, draft: Draft, names: Names) -> None:
        self._draft = draft
        self._names = names
        self._datasets = Datasets(draft, names)

    def add_task(self, delivery: Delivery) -> None:
        """All that repeats from run to run. Only a completed run adds lineage."""
        fact, draft = delivery.fact, self._draft
        task = self._names.task(fact)
        self._datasets.introduce(Place(PLATFORM, ""))
        draft.create(task.flow_urn, "dataFlowInfo", {"name": fact.job.namespace})
        info = {"name": task.title, "type": {"string": "SQL"}, "flowUrn": task.flow_urn}
        draft.create(task.urn, "dataJobInfo", info)
        if fact.sql:
            transform = {"queryStatement": {"value": fact.sql, "language": "SQL"}}
            draft.update(task.urn, "dataTransformLogic", {"transforms": [transform]})
        if fact.event_type == "RUN_COMPLETE":
            self._datasets.restore(delivery.definitions)
            for index in fact.outputs:
                self._datasets.note_write(fact.datasets[index])
            self._datasets.note_reads(fact)
            self._add_lineage(fact, task.urn)

    def add_run(self, fact: Fact) -> None:
        millis = fact.time_ns // 1_000_000
        outcome = fact.event_type.removeprefix("RUN_")
        relationships = {"parentTemplate": self._names.task(fact).urn, "upstreamInstances": []}
        if parent := next((p for p in (fact.parent, fact.root_parent) if p and p.usable), None):
            relationships["parentInstance"] = run_urn(parent.run_id)
        result = {
            "type": "SUCCESS" if outcome == "COMPLETE" else "FAILURE",
            "nativeResultType": outcome,
        }
        aspects: dict[str, Json] = {
            "dataProcessInstanceProperties": {
                "name": fact.run_id,
                "created": {"time": millis, "actor": ACTOR},
                "customProperties": _run_properties(fact),
            },
            "dataProcessInstanceRelationships": relationships,
            "dataProcessInstanceInput": {"inputs": self._inputs(fact)},
            "dataProcessInstanceOutput": {"outputs": self._outputs(fact)},
            RUN_EVENT: {"timestampMillis": millis, "status": "COMPLETE", "result": result},
        }
        urn = run_urn(fact.run_id)
        for name, value in aspects.items():
            self._draft.overwrite(urn, name, value)

    def _inputs(self, fact: Fact) -> list[str]:
        return [self._names.asset(source).urn for source in fact.sources]

    def _outputs(self, fact: Fact) -> list[str]:
        return [self._names.asset(fact.datasets[index]).urn for index in fact.outputs]

    def _add_lineage(self, fact: Fact, task_urn: str) -> None:
        """Earlier statements' edges stay, as the rows that they wrote do."""
        present = self._draft.get(task_urn, "dataJobInputOutput")
        read = self._inputs(fact)
        inputs = _with_edges(present.get("inputDatasetEdges", []), read)
        outputs = _with_edges(present.get("outputDatasetEdges", []), self._outputs(fact))
        earlier = (
            [urn for urn in inputs if urn not in read] if len(inputs) > MAX_TASK_INPUTS else []
        )
        evicted = set(earlier[: len(inputs) - MAX_TASK_INPUTS])
        known = present.get("fineGrainedLineages", [])
        edges: list[ColumnEdge] = [
            (lineage["transformOperation"], downstream, upstream)
            for lineage in filter(is_our_edge, known)
            for downstream in lineage.get("downstreams", [])
            for upstream in lineage.get("upstreams", [])
            if _dataset_of(upstream) not in evicted
        ]
        edges += self._datasets.column_edges(fact)
        lineage = {
            "inputDatasets": present.get("inputDatasets", []),
            "outputDatasets": present.get("outputDatasets", []),
            "inputDatasetEdges": [edge for urn, edge in inputs.items() if urn not in evicted],
            "outputDatasetEdges": list(outputs.values()),
            "fineGrainedLineages": [e for e in known if not is_our_edge(e)] + fine_grained(edges),
        }
        self._draft.update(task_urn, "dataJobInputOutput", lineage)


def _with_edges(present: list[Json], urns: list[str]) -> dict[str, Json]:
    edges = {edge["destinationUrn"]: edge for edge in present}
    return edges | {urn: {"destinationUrn": urn} for urn in urns if urn not in edges}


def _dataset_of(field_urn: str) -> str:
    return field_urn.removeprefix("urn:li:schemaField:(").rpartition(",")[0]


def _run_properties(fact: Fact) -> dict[str, str]:
    properties = caveats(fact) | {
        "client": fact.client,
        "issuer": fact.issuer,
        "subject": fact.subject,
        "roles": ", ".join(fact.roles),
        "node_group": fact.node_group,
    }
    for name, run in (("parent", fact.parent), ("root", fact.root_parent)):
        if run and run.usable:
            properties[name] = f"{run.namespace}/{run.job}/{run.run_id}"
    return {name: value for name, value in properties.items() if value}
