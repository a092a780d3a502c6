"""Jobs as pipelines of one task, and runs as their statuses."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from acl_lineage_pipeline.facts import Fact, Job, Origin

from ._api import PIPELINE_SERVICES, Json
from ._names import OURS, Prerequisite, entity_name, fqn, service_entity, service_name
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
        known = {"id": self.stored["id"]} if self.stored else {}
        return known | {"type": "pipeline", "fullyQualifiedName": self.name}

    def entities(self) -> tuple[Prerequisite, Prerequisite]:
        """Describe the pipeline's service and the pipeline, in the order to create them."""
        name = service_name(self.job.namespace)
        service = service_entity(PIPELINE_SERVICES, name, self.job.namespace)
        body = {"service": fqn(name), "tasks": [self.task], "sourceHash": f"{OURS}1:job"}
        return service, Prerequisite("pipelines", self.name, self.task | body)

    def status(self, run: Fact) -> Json:
        """Build the pipeline status that records a run."""
        millis, outcome = run.time_ns // 1_000_000, _STATUSES.get(run.event_type, "Pending")
        row = self.task | {"executionStatus": outcome, "startTime": millis, "endTime": millis}
        return {
            "timestamp": millis,
            "executionStatus": outcome,
            "executionId": run.run_id,
            "taskStatus": [row],
        }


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
