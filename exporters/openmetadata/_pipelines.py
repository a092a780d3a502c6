"""Jobs as pipelines of one task, and runs as their statuses."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from acl_lineage_pipeline._sync.details import known, run_properties, start_of
from acl_lineage_pipeline.facts import Counts, Dataset, DatasetDetails, Fact, Job, Origin

from ._api import PIPELINE_SERVICES, Json
from ._details import PIPELINE_MARK
from ._names import Prerequisite, entity_name, fqn, service_entity, service_name
from ._tables import is_marked

_STATUSES = {"RUN_COMPLETE": "Successful", "RUN_FAIL": "Failed", "RUN_ABORT": "Failed"}


class Pipeline(NamedTuple):
    """The pipeline that stands for a job."""

    job: Job
    name: str
    stored: Json | None
    is_ours: bool

    @property
    def task(self) -> Json:
        """The pipeline's one task, without which the Executions tab shows no run."""
        return {"name": entity_name(self.job.name)}

    @property
    def has_its_task(self) -> bool:
        tasks = (self.stored or {}).get("tasks") or ()
        return any(task["name"] == self.task["name"] for task in tasks)

    @property
    def reference(self) -> Json:
        """The reference by which an edge names it, with no id if it is yet to be created."""
        by_id = {"id": self.stored["id"]} if self.stored else {}
        return by_id | {"type": "pipeline", "fullyQualifiedName": self.name}

    def entities(self) -> tuple[Prerequisite, Prerequisite]:
        """Describe the pipeline's service and the pipeline, in the order to create them."""
        name = service_name(self.job.namespace)
        service = service_entity(PIPELINE_SERVICES, name, self.job.namespace)
        body = {"service": fqn(name), "tasks": [self.task], "sourceHash": PIPELINE_MARK}
        return service, Prerequisite("pipelines", self.name, self.task | body)

    def status(self, run: Fact) -> Json:
        """Build the pipeline status for a run. It is keyed by its start, so its end replaces it."""
        millis, outcome = run.time_ns // 1_000_000, _STATUSES.get(run.event_type, "Pending")
        started = start_of(run) // 1_000_000 or millis
        row = self.task | {"executionStatus": outcome, "startTime": started}
        return {
            "timestamp": started,
            "executionStatus": outcome,
            "executionId": run.run_id,
            "taskStatus": [row if outcome == "Pending" else row | {"endTime": millis}],
        }


def run_details(run: Fact, table_of: Callable[[Dataset], str]) -> Json:
    """Build the members of a status that hold a run's nominal time, engine, counts and versions."""

    def usages(indices: tuple[int, ...]) -> Iterator[Json]:
        for dataset in (run.datasets[index] for index in indices):
            details = dataset.details or DatasetDetails()
            counts = details.statistics or Counts()
            if said := known(rowCount=counts.rows, sizeBytes=counts.bytes, version=details.version):
                yield {"datasetFQN": table_of(dataset)} | said

    members = {
        "parameters": run_properties(run),
        "inputs": list(usages(run.inputs)),
        "outputs": list(usages(run.outputs)),
    }
    return {name: value for name, value in members.items() if value}


def pipeline_names(job: Job, origin: Origin | None, services: Mapping[str, str]) -> list[str]:
    """List the names that OpenMetadata's own integrations would give a job, and last ours."""
    service = service_name(job.namespace)
    ours = fqn(service, entity_name(job.name))
    if origin is None:
        return [ours]
    parent = job.name.partition(".")[0]  # an Airflow DAG, or a Spark application
    prefix = re.sub(r"[^A-Za-z0-9_-]", "_", job.namespace)
    return [
        fqn(entity_name(services.get(job.namespace, service)), entity_name(parent)),
        *(fqn("openlineage", entity_name(f"{prefix}-{name}")) for name in (parent, job.name)),
        ours,
    ]


def pipeline_of(
    job: Job, origin: Origin | None, names: list[str], stored: Mapping[str, Json | None]
) -> Pipeline:
    """Choose a job's pipeline: another integration's live one under `names`, or else ours."""
    for name in names if origin else ():
        if (found := stored[name]) and not found.get("deleted") and not is_marked(found):
            return Pipeline(job, name, found, is_ours=False)
    return Pipeline(job, names[-1], stored[names[-1]], is_ours=True)
