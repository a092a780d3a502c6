"""Turning runs into events, under jobs and with datasets that keep Marquez's table graph true."""

from collections.abc import Iterable, Mapping

from acl_lineage_pipeline._formats.detail_facets import job_detail_facets
from acl_lineage_pipeline._model import ShownLineage
from acl_lineage_pipeline._sync.details import start_of
from acl_lineage_pipeline.facts import DatasetId, Fact
from acl_lineage_pipeline.openlineage import Event, event_time, facet, render

from . import _jobs as jobs
from ._events import Events, NamedEdge, event_header
from ._names import job_name
from ._stored import NO_EDGES, JobId, StoredJob

_MAX_URL = 255


class Runs:
    """Adds the events of one plan's runs to `events`."""

    def __init__(
        self, events: Events, keys: jobs.DatasetKeys, missing_parents: Iterable[str]
    ) -> None:
        self._events, self._keys, self._missing_parents = events, keys, set(missing_parents)
        self.not_carried = 0

    def add_start(self, start: Fact) -> None:
        """Add a START with no datasets, and a JobEvent that restores the edges that it erases."""
        self._add_missing_parent(start)
        self._add_keeping_edges(self._render(start), jobs.job_of(start), start.time_ns)

    def add_run(self, run: Fact, column_edges: Mapping[DatasetId, list[NamedEdge]]) -> StoredJob:
        """Add the event for a run, and a JobEvent that restores any table edges that it erases.

        It returns the inputs and outputs that the run is sent with.
        """
        self._add_missing_parent(run)
        own_job, events, event = jobs.job_of(run), self._events, self._render(run)
        before = events.jobs.get(own_job)
        edges = jobs.edges_to_send(run, self._keys.edges_of(run), before)
        job = jobs.job_to_send(run, edges, before)
        event["job"]["name"] += job[1].removeprefix(own_job[1])
        has_failed = run.event_type in ("RUN_FAIL", "RUN_ABORT")
        erased = jobs.erased_edges(run, edges, before)
        if erased and not has_failed:  # first, since a second try could not tell what was erased
            self._redraw(jobs.stand_in_job(run.job, erased), erased, run.time_ns, {})
        is_going = run.event_type in ("RUN_START", "RUN_RUNNING")
        # Marquez would not draw a streaming job's edges again after a START that lacks them.
        started_ns = 0 if is_going or (before and _is_streaming(run)) else start_of(run)
        if started_ns and (before.starts if before else {}).get(run.run_id) != started_ns // 10**6:
            # An output would get a version, which Marquez might make current after the run's end.
            start = {"eventType": "START", "eventTime": _event_time(started_ns)}
            events.add_run(event | start, job, NO_EDGES, {})
        if run.event_type == "RUN_COMPLETE":
            time_ns = events.completion_time(run.time_ns, edges.outputs)
            event["eventTime"] = _event_time(time_ns)
        events.add_run(event, job, edges, column_edges)
        if is_going and not _is_streaming(run):
            events.jobs[job] = before  # Marquez draws a batch job when it ends
        if erased and has_failed:
            self._redraw(job, erased, run.time_ns, event["job"]["facets"])
        return edges

    def add_stand_in(
        self, job: JobId, write: ShownLineage, edges: StoredJob, column_edges: list[NamedEdge]
    ) -> None:
        """Add a run of a stand-in job, which draws a write, with its SQL and job details."""
        facets = job_detail_facets(write.job_details)
        facets |= {"sql": facet("SQLJobFacet", query=write.sql)} if write.sql else {}
        self._fit_job_facets(facets)
        self._events.add_own_run(job, "LINEAGE", write.time_ns, edges, column_edges, facets)

    def _render(self, run: Fact) -> Event:
        """Render a run without its column edges, under Marquez's names and within its limits."""
        opaque = any(not edge.source_field for edge in run.edges)
        event = render(run.replace(edges=(), approximate=run.approximate or opaque))
        event["job"] |= {"namespace": jobs.job_of(run)[0], "name": job_name(run.job.name)}
        if parent := jobs.parent_of(run):
            named = {"namespace": parent.namespace, "name": parent.job}
            event["run"]["facets"]["parent"]["job"] = named
        for each in (*event["inputs"], *event["outputs"]):
            each["namespace"], each["name"] = self._keys((each["namespace"], each["name"]))
        self._fit_job_facets(event["job"]["facets"])
        return event

    def _fit_job_facets(self, facets: Event) -> None:
        """Change what Marquez would refuse in a job's facets."""
        for name in ("sql", "jobType"):  # Marquez refuses these without their members
            if facets.get(name, {}).get("_deleted"):
                del facets[name]
        if "jobType" in facets:  # the specification does not require this member, but Marquez does
            facets["jobType"] = {"jobType": ""} | facets["jobType"]
        if len(facets.get("sourceCodeLocation", {}).get("url", "")) > _MAX_URL:
            del facets["sourceCodeLocation"]["url"]
            self.not_carried += 1

    def _add_missing_parent(self, run: Fact) -> None:
        """Add an event that creates a run's parent, with no state, if Marquez lacks that run.

        Marquez would create it too, but for good under a job in the child's namespace, with the
        child's outcome, and clearing that job's description.
        """
        if (parent := jobs.parent_of(run)) and parent.run_id in self._missing_parents:
            self._missing_parents.remove(parent.run_id)
            event = event_header("RunEvent", run.time_ns) | {
                "run": {"runId": parent.run_id},
                "job": {"namespace": parent.namespace, "name": parent.job, "facets": {}},
            }
            self._add_keeping_edges(event, (parent.namespace, parent.job), run.time_ns)

    def _add_keeping_edges(self, event: Event, job: JobId, time_ns: int) -> None:
        """Add a RunEvent without datasets, and a JobEvent that restores the edges it erases."""
        before = self._events.jobs.get(job)
        self._events.add_run(event, job, NO_EDGES, {})
        if before and before != NO_EDGES:
            self._redraw(job, before, time_ns, event["job"]["facets"])

    def _redraw(self, job: JobId, edges: StoredJob, time_ns: int, facets: Event) -> None:
        """Add a JobEvent that gives a job these table edges, and makes no run."""
        named = {"job": {"namespace": job[0], "name": job[1], "facets": facets}}
        self._events.add_run(event_header("JobEvent", time_ns) | named, job, edges, {})


def _event_time(time_ns: int) -> str:
    return event_time(Fact(event_type="", time_ns=time_ns))


def _is_streaming(run: Fact) -> bool:
    return run.origin is not None and run.origin.processing_type.upper() == "STREAMING"
