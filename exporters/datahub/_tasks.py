"""Drafting jobs as DataHub's flows and tasks, and runs as process instances."""

from collections.abc import Iterable

from acl_lineage_pipeline._model import ShownLineage, Wanted
from acl_lineage_pipeline._sync.details import known, run_properties, start_of
from acl_lineage_pipeline.facts import Counts, Dataset, Fact, JobDetails, SourceLocation

from ._api import Json
from ._details import add_operation, show_job_details
from ._draft import ACTOR, MARK, Draft
from ._lineage import Lineages
from ._urns import PLATFORM, Names, Task, run_urn

_RESULTS = {"RUN_COMPLETE": "SUCCESS", "RUN_FAIL": "FAILURE", "RUN_ABORT": "FAILURE"}
_NO_DETAILS = JobDetails(description="", owners=(), source=SourceLocation())


def writes_by_task(wanted: Wanted, names: Names) -> dict[Task, list[ShownLineage]]:
    """Group a dataset's writes by the task that shows them."""
    tasks: dict[Task, list[ShownLineage]] = {}
    for write in wanted.writes:
        if write.job:
            tasks.setdefault(names.task(write.job, write.origin, wanted.dataset), []).append(write)
    return tasks


def task_of(run: Fact, names: Names) -> Task:
    return names.task(run.job, run.origin, run.target)


class Tasks:
    """Drafts tasks and runs, except for jobs that DataHub's own integrations report."""

    def __init__(self, draft: Draft, names: Names, lineages: Lineages) -> None:
        self._draft = draft
        self._names = names
        self._lineages = lineages

    def show_writes(self, wanted: Wanted, found: Iterable[str]) -> None:
        """Draft a task for each job that writes a dataset, and clear our tasks that no longer do.

        `found` are the tasks that may have the dataset as an output in DataHub, whoever made them.
        """
        draft, target = self._draft, self._names.asset(wanted.dataset).urn
        tasks = {
            self._current_or_former(task, wanted.dataset): writes
            for task, writes in writes_by_task(wanted, self._names).items()
        }
        for task, writes in tasks.items():
            if theirs := self._integrations_task(task):
                draft.not_carried += not self._has_output(theirs, target)
                self._retire(task.urn)
            else:
                self._add(task, next((x.sql for x in reversed(writes) if x.sql), ""), latest=False)
                self._lineages.show_writes(task.urn, wanted, writes)
                show_job_details(draft, task.urn, writes[-1].job_details)
        for urn in sorted(set(found) - {task.urn for task in tasks}):
            if self.is_ours(urn) and self._has_output(urn, target):
                self._lineages.show_writes(urn, wanted, ())
                if wanted.status == "forgotten":
                    self._retire(urn)

    def add_start(self, start: Fact) -> None:
        """Draft a run as started: of its task if that exists, and else of the task's flow.

        A START may not name the run's outputs yet, and they decide which task it has in the end.
        """
        task = task_of(start, self._names)
        if not self._integrations_task(task):
            self._draft.create(task.flow_urn, "dataFlowInfo", {"name": task.flow_title})
            parent = task.urn if self._draft.get(task.urn, "dataJobInfo") else task.flow_urn
            self._add_instance(start.replace(inputs=(), outputs=()), parent)

    def add_run(self, run: Fact) -> None:
        """Draft a run of its job's task, and the task itself if it is missing."""
        task = self._current_or_former(task_of(run, self._names), run.target)
        if self._integrations_task(task):
            return
        self._add(task, run.sql, latest=True)
        show_job_details(self._draft, task.urn, run.job_details)
        if run.event_type != "JOB":
            self._add_instance(run, task.urn)
        for output in (run.datasets[at] for at in run.outputs if run.event_type == "RUN_COMPLETE"):
            if (written := output.details and output.details.statistics) and written != Counts():
                urn = self._names.asset(output).urn
                add_operation(self._draft, urn, run.time_ns // 1_000_000, written)

    def _add_instance(self, run: Fact, parent_template: str) -> None:
        """Draft the process instance for a run, with an event for the state that it has reached."""
        urn, millis, started = run_urn(run.run_id), run.time_ns // 10**6, start_of(run) // 10**6
        relationships = {"parentTemplate": parent_template, "upstreamInstances": []}
        if parent := next((p for p in (run.parent, run.root_parent) if p and p.usable), None):
            relationships["parentInstance"] = run_urn(parent.run_id)
        event: Json = {"timestampMillis": millis, "status": "STARTED"}
        if result := _RESULTS.get(run.event_type):
            outcome = {"type": result, "nativeResultType": run.event_type.removeprefix("RUN_")}
            event |= {"status": "COMPLETE", "result": outcome}
            event |= {"durationMillis": max(millis - started, 0)} if started else {}
        inputs = [self._names.asset(source).urn for source in run.sources]
        outputs = [self._names.asset(run.datasets[index]).urn for index in run.outputs]
        aspects: dict[str, Json] = {
            "dataProcessInstanceProperties": {
                "name": run.run_id,
                "created": {"time": started or millis, "actor": ACTOR},
                "customProperties": _run_properties(run),
            },
            "dataProcessInstanceRelationships": relationships,
            "dataProcessInstanceInput": {"inputs": inputs},
            "dataProcessInstanceOutput": {"outputs": outputs},
        }
        for name, value in aspects.items():
            self._draft.set(urn, name, value)
        self._draft.append(urn, "dataProcessInstanceRunEvent", event)

    def is_ours(self, urn: str) -> bool:
        """Return whether we made a task: it is in a flow of `acl`, or has our marker."""
        return (
            urn.startswith(f"urn:li:dataJob:(urn:li:dataFlow:({PLATFORM},")
            or self._draft.properties(urn, "dataJobInfo").get("written_by") == MARK
        )

    def _current_or_former(self, task: Task, target: Dataset | None) -> Task:
        """Return the first release's task for this job, to keep its runs, or else `task`.

        The former task is passed over if it writes another dataset, or if `task` exists already.
        """
        draft, former = self._draft, task.former
        if not (former and target) or draft.get(task.urn, "dataJobInfo"):
            return task
        outputs = draft.get(former.urn, "dataJobInputOutput").get("outputDatasetEdges")
        fits = not outputs or self._has_output(former.urn, self._names.asset(target).urn)
        return former if fits and draft.get(former.urn, "dataJobInfo") else task

    def _integrations_task(self, task: Task) -> str | None:
        """Return the URN under which one of DataHub's integrations reports the job, if any."""
        draft = self._draft
        for urn in task.namesakes:
            if draft.get(urn, "dataJobInfo") and not (self.is_ours(urn) or draft.is_removed(urn)):
                return urn
        return None

    def _has_output(self, task: str, dataset: str) -> bool:
        lineage = self._draft.get(task, "dataJobInputOutput")
        edges = [edge["destinationUrn"] for edge in lineage.get("outputDatasetEdges", ())]
        return dataset in (*edges, *lineage.get("outputDatasets", ()))

    def _add(self, task: Task, sql: str, *, latest: bool) -> None:
        """Create or restore a task and its flow. Its SQL is replaced only if `latest`."""
        draft = self._draft
        draft.create(task.flow_urn, "dataFlowInfo", {"name": task.flow_title})
        info: Json = {"name": task.title, "type": {"string": task.type}, "flowUrn": task.flow_urn}
        if task.orchestrator != PLATFORM:
            info["customProperties"] = {"written_by": MARK}
        draft.create(task.urn, "dataJobInfo", info)
        for urn in (task.flow_urn, task.urn):
            draft.set_removed(urn, removed=False)
        if sql and (latest or not draft.get(task.urn, "dataTransformLogic").get("transforms")):
            transform = {"queryStatement": {"value": sql, "language": "SQL"}}
            draft.update(task.urn, "dataTransformLogic", {"transforms": [transform]})

    def _retire(self, urn: str) -> None:
        """Soft-delete a task of ours, and remove its SQL and its details."""
        if self._draft.get(urn, "dataJobInfo") and self.is_ours(urn):
            self._draft.set_removed(urn, removed=True)
            show_job_details(self._draft, urn, _NO_DETAILS)
            if self._draft.get(urn, "dataTransformLogic"):
                self._draft.set(urn, "dataTransformLogic", {"transforms": []})


def _run_properties(run: Fact) -> dict[str, str]:
    """Build a run's custom properties: its accuracy, caller, parents, engine and reads."""
    approximate = run.approximate or not all(edge.source_field for edge in run.edges)
    properties = {
        "approximate": "true" if approximate else "",
        "truncated": "true" if run.truncated else "",
        "client": run.client,
        "issuer": run.issuer,
        "subject": run.subject,
        "roles": ", ".join(run.roles),
        "node_group": run.node_group,
        "producer": run.origin.producer if run.origin else "",
        **run_properties(run),
    }
    for source in run.sources:
        if counts := source.details and source.details.statistics:
            amounts = known(rows=counts.rows, bytes=counts.bytes, files=counts.files).items()
            properties[f"read {source.name}"] = ", ".join(f"{n} {unit}" for unit, n in amounts)
    for name, other in (("parent", run.parent), ("root", run.root_parent)):
        if other and other.usable:
            properties[name] = f"{other.namespace}/{other.job}/{other.run_id}"
    return {name: value for name, value in properties.items() if value}
