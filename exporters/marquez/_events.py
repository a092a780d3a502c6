"""Building OpenLineage events that repeat what Marquez holds, so that they erase nothing."""

import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from typing import NamedTuple

import attrs

from acl_lineage_pipeline._model.digests import digest
from acl_lineage_pipeline.facts import DatasetId, Fact
from acl_lineage_pipeline.openlineage import PRODUCER, Event, event_time, facet

from ._datasets import STATE_FACETS
from ._stored import (
    MEMO,
    NO_EDGES,
    NOT_REPEATED,
    Column,
    JobId,
    Reading,
    StoredDataset,
    StoredJob,
    millis,
)

_SPEC = "https://openlineage.io/spec"
_MAX_STARTS = 10
_OF_ONE_VERSION = ("inputStatistics", "dataQualityMetrics", "dataQualityAssertions")
"""The facets that describe a dataset's rows, and so are no longer true after a write."""


class NamedEdge(NamedTuple):
    """A column edge in Marquez's names, which must match exactly or the edge is skipped."""

    column: str
    """Empty for a join, filter or group key."""
    source: DatasetId
    source_column: str
    type: str
    subtype: str
    masking: bool


class Post(NamedTuple):
    """An event to post, with the job and the datasets whose descriptions it replaces."""

    event: Event
    job: JobId | None
    datasets: Collection[DatasetId]


def event_header(kind: str, time_ns: int) -> Event:
    """Build the members that every event has. `kind` is RunEvent, JobEvent or DatasetEvent."""
    return {
        "eventTime": event_time(Fact(event_type="", time_ns=time_ns)),
        "producer": PRODUCER,
        "schemaURL": f"{_SPEC}/2-0-2/OpenLineage.json#/$defs/{kind}",
    }


def documentation(of: str, description: str) -> Event:
    """Build a `documentation` facet. `of` is "Dataset" or "Job"."""
    marker = {} if description else {"_deleted": True}  # Marquez requires a text even then
    return facet(f"Documentation{of}Facet", description=description) | marker


def dataset_entry(
    key: DatasetId, stored: StoredDataset, facets: Mapping[str, Event] | None = None
) -> Event:
    """Build a dataset's entry in an event, with `facets` and its stored description and DROP.

    Marquez clears those two whenever an event names the dataset without them.
    """
    facets = dict(facets or {})
    if stored.dropped:
        drop = facet("LifecycleStateChangeDatasetFacet", lifecycleStateChange="DROP")
        facets["lifecycleStateChange"] = drop
    if stored.description is not None:
        facets["documentation"] = documentation("Dataset", stored.description)
    named: Event = {"namespace": key[0], "name": key[1]}
    return named | {"facets": facets} if facets else named


def dataset_event(key: DatasetId, stored: StoredDataset, time_ns: int) -> Event:
    """Build a DatasetEvent that makes `stored` the dataset's current version."""
    return event_header("DatasetEvent", time_ns) | {
        "dataset": dataset_entry(key, stored, _version_facets(stored))
    }


def fields(columns: Mapping[str, Column]) -> list[Event]:
    """Build the `fields` of a `schema` facet from flat columns."""
    # Even an unknown type is a string: with none, each event would add the column again.
    return [
        {"name": name, "type": type_} | ({"description": description} if description else {})
        for name, (type_, description) in columns.items()
    ]


class Events:
    """Collects one plan's events in order, and tracks what Marquez will hold after them."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self.posts: list[Post] = []
        self.datasets = dict(reading.datasets)
        self.jobs = dict(reading.jobs)
        self.unwritten: set[DatasetId] = set()
        """The datasets that some event has yet to bring up to date."""
        self.inline: set[DatasetId] = set()
        """The unwritten datasets that are new, so that naming them as an input creates them."""
        self.repeated: set[DatasetId] = set()
        """The outputs of runs that Marquez may have already. It makes any one of a run's versions
        current, so a dataset event must follow."""

    def add_dataset(self, key: DatasetId) -> None:
        """Add a DatasetEvent that writes a dataset as it is now planned."""
        # Dated now, since a version with the same columns is reused and its latest facets win.
        stored = self._stamped(key)
        self.posts.append(Post(dataset_event(key, stored, stored.written_us * 1000), None, [key]))
        self.unwritten.discard(key)

    def add_run(
        self,
        event: Event,
        job: JobId,
        edges: StoredJob,
        column_edges: Mapping[DatasetId, Iterable[NamedEdge]],
    ) -> None:
        """Add a RunEvent or JobEvent that gives `job` the inputs and outputs of `edges`.

        `event` is complete except for its datasets. Those that it does list pass on their facets.
        """
        is_run, is_complete = "run" in event, event.get("eventType") == "COMPLETE"
        read, written = (
            {(each["namespace"], each["name"]): each for each in event.get(side, ())}
            for side in ("inputs", "outputs")
        )
        inputs = [self._input(key, read.get(key, {}), is_run) for key in sorted(edges.inputs)]
        has_failed = event.get("eventType") in ("FAIL", "ABORT")
        outputs = []
        for key in sorted(edges.outputs):
            stored = self.datasets[key]
            if not has_failed and job not in (stored.jobs or ()):
                stored = self.datasets[key] = attrs.evolve(stored, jobs=(*(stored.jobs or ()), job))
                self.unwritten.add(key)
            if is_complete:
                facets = {n: body for n, body in stored.facets.items() if n not in _OF_ONE_VERSION}
                self.datasets[key] = attrs.evolve(stored, facets=facets)
            outputs.append(self._output(key, written.get(key, {}), list(column_edges.get(key, ()))))
            if is_complete:
                self.unwritten.discard(key)
        before, facets = self.jobs.get(job) or NO_EDGES, dict(event["job"].get("facets", {}))
        stated = facets.pop("documentation", None)
        about = before.description.updated(stated.get("description", "") if stated else None)
        text, mark = about
        facets |= {"documentation": documentation("Job", text)} if text or stated else {}
        facets |= {MEMO: facet("JobFacet", mark=mark)} if mark else {}
        starts = list(before.starts.items())
        if event.get("eventType") in ("START", "RUNNING"):
            starts.append(
                (event["run"]["runId"], millis(datetime.fromisoformat(event["eventTime"])))
            )
        self.jobs[job] = attrs.evolve(edges, description=about, starts=dict(starts[-_MAX_STARTS:]))
        event = event | {
            "job": event["job"] | {"facets": facets},
            "inputs": inputs,
            "outputs": outputs,
        }
        self.posts.append(Post(event, job, edges.inputs | edges.outputs))

    def completion_time(self, time_ns: int, outputs: Collection[DatasetId]) -> int:
        """Return the time to send a completed run with, and note it in its outputs' memos.

        A run that may be a redelivery is dated a few microseconds later. It finds its old versions,
        and of two facets with one time Marquez shows either, so the old memo could come back and
        lose track of the jobs that have run since.
        """
        time_us, written = time_ns // 1000, {key: self.datasets[key] for key in outputs}
        is_late = any(time_us <= stored.latest_run_us for stored in written.values())
        shift_us = 1 + max(stored.late_runs for stored in written.values()) if is_late else 0
        for key, stored in written.items():
            self.datasets[key] = attrs.evolve(
                stored,
                latest_run_us=max(stored.latest_run_us, time_us),
                late_runs=max(stored.late_runs, shift_us),
            )
        self.repeated.update(outputs if is_late else ())
        return time_ns + shift_us * 1000

    def add_own_run(
        self,
        job: JobId,
        kind: str,
        time_ns: int,
        edges: StoredJob,
        column_edges: list[NamedEdge],
        facets: Event,
    ) -> None:
        """Add a completed run that we make up, to draw a definition or a stand-in's lineage.

        Marquez stores column edges only from a run. `facets` are for its job.
        """
        (key,) = edges.outputs
        # A run id that comes back finds its old version, with whatever readers added to that.
        run_id = digest(
            [job, time_ns, self.datasets[key].version, _version_facets(self.datasets[key])]
        )
        job_type = {"processingType": "BATCH", "integration": "DUCKDB_ACL", "jobType": kind}
        facets = facets | {"jobType": facet("JobTypeJobFacet", **job_type)}
        # Asked about a job with no inputs, Marquez answers with those of the run that is dated
        # last. So this one must not tie with a run of the same fact that had some.
        event = event_header("RunEvent", time_ns if edges.inputs else time_ns + 1000) | {
            "eventType": "COMPLETE",
            "run": {"runId": str(uuid.UUID(bytes=digest([run_id, column_edges]), version=5))},
            "job": {"namespace": job[0], "name": job[1], "facets": facets},
        }
        self.add_run(event, job, edges, {key: column_edges})

    def _stamped(self, key: DatasetId) -> StoredDataset:
        """Give a dataset the `written_us` of the next event, unique in the plan, and return it."""
        written_us = self._reading.time_ns // 1000 + 1 + len(self.posts)
        self.datasets[key] = attrs.evolve(self.datasets[key], written_us=written_us)
        return self.datasets[key]

    def _input(self, key: DatasetId, given: Event, may_make: bool) -> Event:
        """Build an input's entry, and first add an event for it if it has unwritten changes.

        With `may_make`, a new dataset needs no such event, because the entry carries its schema.
        """
        facets, of_run = passed_on(given), given.get("inputFacets", {})
        if key in self.unwritten and key in self.inline and may_make:
            self.unwritten.discard(key)
            facets = _version_facets(self._stamped(key)) | facets
        elif key in self.unwritten:  # the graph would not list columns that an input adds
            self.add_dataset(key)
        if given:  # Marquez adds them to the current version, whose facets we repeat
            now = {**self.datasets[key].facets, **passed_on(given), **of_run}
            self.datasets[key] = attrs.evolve(self.datasets[key], facets=now)
        entry = dataset_entry(key, self.datasets[key], facets)
        return entry | ({"inputFacets": of_run} if of_run else {})

    def _output(self, key: DatasetId, given: Event, edges: list[NamedEdge]) -> Event:
        """Build an output's entry, with all of its facets and these column edges."""
        stored = self._stamped(key)
        stored = self.datasets[key] = attrs.evolve(
            stored,
            facets={**stored.facets, **passed_on(given)},
            edges=stored.edges.union(edge[:3] for edge in edges if edge.column),
        )
        self.inline.discard(key)
        facets = _version_facets(stored)
        facets |= {"columnLineage": _column_lineage_facet(edges)} if edges else {}
        change = given.get("facets", {}).get("lifecycleStateChange", {})
        if change.get("lifecycleStateChange", "DROP") != "DROP":
            facets["lifecycleStateChange"] = change
        of_run = {"outputFacets": given["outputFacets"]} if "outputFacets" in given else {}
        return dataset_entry(key, stored, facets) | of_run


def passed_on(given: Event) -> Event:
    """Return the facets of an event's dataset that go to Marquez as the event has them."""
    return {
        name: body
        for name, body in given.get("facets", {}).items()
        if name not in (*NOT_REPEATED, *STATE_FACETS)
        and (name != "dataSource" or "name" in body)  # Marquez fails on a deleted one
    }


def _version_facets(stored: StoredDataset) -> Event:
    """Build all the facets of a new version, since it shows only those that come with it."""
    schema = facet("SchemaDatasetFacet", fields=fields(stored.columns))
    if theirs := stored.foreign_schema:  # repeated under that producer's name, so it stays its own
        details = {field.get("name"): field for field in theirs.get("fields") or ()}
        merged = [details.get(field["name"], {}) | field for field in schema["fields"]]
        schema = schema | theirs | {"fields": merged}
    return {**stored.facets, "schema": schema, MEMO: stored.memo()}


def _column_lineage_facet(column_edges: Iterable[NamedEdge]) -> Event:
    """Build a `columnLineage` facet. Edges into no column go in its `dataset` list."""
    steps: dict[str, dict[tuple[DatasetId, str], list[Event]]] = defaultdict(dict)
    for edge in dict.fromkeys(column_edges):
        step: Event = {"type": edge.type, "masking": edge.masking}
        step |= {"subtype": edge.subtype} if edge.subtype else {}
        steps[edge.column].setdefault((edge.source, edge.source_column), []).append(step)
    columns = {
        column: [
            {"namespace": key[0], "name": key[1], "field": field, "transformations": listed}
            for (key, field), listed in sources.items()
        ]
        for column, sources in steps.items()
    }
    whole = {"dataset": columns.pop("")} if "" in columns else {}
    typed = {column: _output_field(sources) for column, sources in columns.items()}
    return facet("ColumnLineageDatasetFacet", fields=typed, **whole)


def _output_field(sources: list[Event]) -> Event:
    """Build one column's entry in a `columnLineage` facet from its input fields.

    Marquez labels edges only by the older `transformationType`, so that is added.
    """
    steps = [step for source in sources for step in source["transformations"]]
    kinds = {"MASKED" if s["masking"] else s.get("subtype", s["type"]) for s in steps}
    return {"inputFields": sources, "transformationType": ",".join(sorted(kinds))[:255]}
