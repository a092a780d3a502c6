"""Events that add to Marquez and take nothing away."""

import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import attrs

from acl_lineage_pipeline._text import digest
from acl_lineage_pipeline.facts import DatasetId, Fact
from acl_lineage_pipeline.openlineage import PRODUCER, Event, event_time, facet

from ._datasets import OWN_FACETS
from ._stored import MEMO, NOT_REPEATED, Column, Drawn, JobId, Seen, Stored

_SPEC = "https://openlineage.io/spec"


class Line(NamedTuple):
    """A column edge in Marquez's names, which must match exactly or the edge is skipped."""

    column: str
    """Empty for a join, filter or group key."""
    source: DatasetId
    source_column: str
    type: str
    subtype: str
    masking: bool


def header(kind: str, time_ns: int) -> Event:
    return {
        "eventTime": event_time(Fact(event_type="", time_ns=time_ns)),
        "producer": PRODUCER,
        "schemaURL": f"{_SPEC}/2-0-2/OpenLineage.json#/$defs/{kind}",
    }


def documentation(of: str, description: str) -> Event:
    kind = f"Documentation{of}Facet"
    schema = f"{_SPEC}/facets/1-0-1/{kind}.json#/$defs/{kind}"
    return {"_producer": PRODUCER, "_schemaURL": schema, "description": description}


def mention(key: DatasetId, stored: Stored, facets: Mapping[str, Event] | None = None) -> Event:
    """Any mention clears a dataset's description and its DROP, unless it repeats them."""
    facets = dict(facets or {})
    if stored.dropped:
        drop = facet("LifecycleStateChangeDatasetFacet", lifecycleStateChange="DROP")
        facets["lifecycleStateChange"] = drop
    if stored.description:
        facets.setdefault("documentation", documentation("Dataset", stored.description))
    named: Event = {"namespace": key[0], "name": key[1]}
    return named | {"facets": facets} if facets else named


def dataset_event(key: DatasetId, stored: Stored, time_ns: int) -> Event:
    return header("DatasetEvent", time_ns) | {"dataset": mention(key, stored, _version(stored))}


def fields(columns: Mapping[str, Column]) -> list[Event]:
    # Even an unknown type is a string: with none, each event would add the column again.
    return [
        {"name": name, "type": type_} | ({"description": description} if description else {})
        for name, (type_, description) in columns.items()
    ]


class Events:
    """The events of one plan, in order, and what Marquez will hold after them."""

    def __init__(self, seen: Seen) -> None:
        self._seen = seen
        self.listed: list[Event] = []
        self.datasets = dict(seen.datasets)
        self.jobs = dict(seen.jobs)
        self.unwritten: set[DatasetId] = set()
        """The datasets that some event has yet to bring up to date."""
        self.inline: set[DatasetId] = set()
        """Those of them that are new, so that being read is enough to make them."""
        self.repeated: set[DatasetId] = set()
        """The outputs of runs that Marquez may have already. It makes any one of a run's versions
        current, so a dataset event must follow."""

    def add_dataset(self, key: DatasetId) -> None:
        # Dated now, since a version with the same columns is reused and its latest facets win.
        stored = self._stamped(key)
        self.listed.append(dataset_event(key, stored, stored.written_us * 1000))
        self.unwritten.discard(key)

    def add_run(
        self, event: Event, job: JobId, edges: Drawn, lines: Mapping[DatasetId, Iterable[Line]]
    ) -> None:
        """`event` has all but its datasets. Facets of those that it does have are passed on."""
        is_run, is_complete = "run" in event, event.get("eventType") == "COMPLETE"
        given = {(d["namespace"], d["name"]): d.get("facets", {}) for d in event.get("outputs", ())}
        inputs = [self._input(key, may_make=is_run) for key in sorted(edges.inputs)]
        has_failed = event.get("eventType") in ("FAIL", "ABORT")
        outputs = []
        for key in sorted(edges.outputs):
            stored = self.datasets[key]
            if not has_failed and job not in (stored.jobs or ()):
                stored = self.datasets[key] = attrs.evolve(stored, jobs=(*(stored.jobs or ()), job))
                self.unwritten.add(key)
            outputs.append(self._output(key, given.get(key, {}), list(lines.get(key, ()))))
            if is_complete:
                self.unwritten.discard(key)
        if (before := self.jobs.get(job)) and before.description:
            about = documentation("Job", before.description)
            event["job"].setdefault("facets", {}).setdefault("documentation", about)
        self.jobs[job] = attrs.evolve(edges, description=before.description if before else None)
        self.listed.append(event | {"inputs": inputs, "outputs": outputs})

    def date_completion(self, time_ns: int, outputs: Collection[DatasetId]) -> int:
        """The time to send a completed run with: a few microseconds on, if it may be a repeat.

        A run that comes again finds its old versions. Of two facets with one time, Marquez shows
        either, so the old memo could come back and lose track of the jobs that have run since.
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
        self, job: JobId, kind: str, time_ns: int, edges: Drawn, lines: list[Line], sql: str = ""
    ) -> None:
        """Only a run joins the column graph, so a definition and a stand-in are runs too."""
        (key,) = edges.outputs
        # A run id that comes back finds its old version, with whatever readers added to that.
        run_id = digest([job, time_ns, self.datasets[key].version, _version(self.datasets[key])])
        facets = {
            "jobType": facet(
                "JobTypeJobFacet", processingType="BATCH", integration="DUCKDB_ACL", jobType=kind
            ),
            **({"sql": facet("SQLJobFacet", query=sql)} if sql else {}),
        }
        # Asked about a job with no inputs, Marquez answers with those of the run that is dated
        # last. So this one must not tie with a run of the same fact that had some.
        event = header("RunEvent", time_ns if edges.inputs else time_ns + 1000) | {
            "eventType": "COMPLETE",
            "run": {"runId": str(uuid.UUID(bytes=digest([run_id, lines]), version=5))},
            "job": {"namespace": job[0], "name": job[1], "facets": facets},
        }
        self.add_run(event, job, edges, {key: lines})

    def _stamped(self, key: DatasetId) -> Stored:
        """The dataset as the next event writes it. No two events of a plan share a stamp."""
        written_us = self._seen.time_ns // 1000 + 1 + len(self.listed)
        self.datasets[key] = attrs.evolve(self.datasets[key], written_us=written_us)
        return self.datasets[key]

    def _input(self, key: DatasetId, *, may_make: bool) -> Event:
        if key in self.unwritten and key in self.inline and may_make:
            self.unwritten.discard(key)
            stored = self._stamped(key)
            return mention(key, stored, _version(stored))
        if key in self.unwritten:  # a reader's columns would be missing from its card in the graph
            self.add_dataset(key)
        return mention(key, self.datasets[key])

    def _output(self, key: DatasetId, given: Event, lines: list[Line]) -> Event:
        stored = self._stamped(key)
        kept = {n: body for n, body in given.items() if n not in (*NOT_REPEATED, *OWN_FACETS)}
        stored = self.datasets[key] = attrs.evolve(
            stored,
            description=given.get("documentation", {}).get("description") or stored.description,
            facets={**stored.facets, **kept},
            edges=stored.edges.union(line[:3] for line in lines if line.column),
        )
        self.inline.discard(key)
        facets = _version(stored) | ({"columnLineage": _lineage(lines)} if lines else {})
        if (change := given.get("lifecycleStateChange")) and change[
            "lifecycleStateChange"
        ] != "DROP":
            facets["lifecycleStateChange"] = change
        return mention(key, stored, facets)


def _version(stored: Stored) -> Event:
    """An output becomes the current version, which shows only the facets that came with it."""
    schema = facet("SchemaDatasetFacet", fields=fields(stored.columns))
    if theirs := stored.others_schema:  # repeated under that producer's name, so it stays its own
        details = {field.get("name"): field for field in theirs.get("fields") or ()}
        merged = [details.get(field["name"], {}) | field for field in schema["fields"]]
        schema = schema | theirs | {"fields": merged}
    return {**stored.facets, "schema": schema, MEMO: stored.memo()}


def _lineage(lines: Iterable[Line]) -> Event:
    steps: dict[str, dict[tuple[DatasetId, str], list[Event]]] = defaultdict(dict)
    for line in dict.fromkeys(lines):
        step: Event = {"type": line.type, "masking": line.masking}
        step |= {"subtype": line.subtype} if line.subtype else {}
        steps[line.column].setdefault((line.source, line.source_column), []).append(step)
    columns = {
        column: [
            {"namespace": key[0], "name": key[1], "field": field, "transformations": listed}
            for (key, field), listed in sources.items()
        ]
        for column, sources in steps.items()
    }
    whole = {"dataset": columns.pop("")} if "" in columns else {}
    typed = {column: _with_type(sources) for column, sources in columns.items()}
    return facet("ColumnLineageDatasetFacet", fields=typed, **whole)


def _with_type(sources: list[Event]) -> Event:
    """Marquez labels edges only by the older `transformationType` of their target column."""
    steps = [step for source in sources for step in source["transformations"]]
    kinds = {"MASKED" if s["masking"] else s.get("subtype", s["type"]) for s in steps}
    return {"inputFields": sources, "transformationType": ",".join(sorted(kinds))[:255]}
