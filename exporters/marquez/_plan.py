"""Planning the events, tags and hidings that make Marquez show the state. It makes no call."""

from collections.abc import Callable, Iterable
from typing import Literal

import attrs

from acl_lineage_pipeline._formats.detail_facets import dataset_detail_facets
from acl_lineage_pipeline._model import ShownEdge, ShownLineage, Wanted
from acl_lineage_pipeline._sync import Difference, Plan, Work
from acl_lineage_pipeline._sync.details import stated_descriptions
from acl_lineage_pipeline._sync.flat_columns import FlatColumns, nearest_column
from acl_lineage_pipeline.facts import DatasetDetails, DatasetId, Fact

from . import _datasets as datasets
from . import _jobs as jobs
from ._events import Events, NamedEdge, Post, passed_on
from ._names import column_name
from ._runs import Runs
from ._stored import JobId, Reading, StoredDataset, StoredJob
from ._tags import is_our_tag

_MAX_OTHER_JOBS = 100


@attrs.frozen
class TagChange:
    """One dataset before and after a plan, from which its tag calls follow."""

    key: DatasetId
    before: StoredDataset
    after: StoredDataset
    in_bulk: bool = False
    """Use the bulk route, which also tells a new dataset from one that someone has hidden."""


@attrs.frozen
class Writes:
    """The calls of one plan, and what Marquez holds before and after them."""

    tag_changes: list[TagChange]
    posts: list[Post]
    hidden_jobs: list[JobId]
    hidden_datasets: list[DatasetId]
    before: Reading
    after: Reading

    def jobs_of_revived_datasets(self) -> list[JobId]:
        """Return the jobs to hide that wrote a dropped dataset which this plan brings back."""
        dropped = (key for key, stored in self.before.datasets.items() if stored.dropped)
        revived = {key for key in dropped if not self.after.datasets[key].dropped}
        shown = ((job, self.before.jobs.get(job)) for job in self.hidden_jobs)
        return [job for job, drawn in shown if drawn and drawn.outputs & revived]


class Planner:
    """Plans the writes for one batch, from the work and from what was read for it."""

    def __init__(self, work: Work, reading: Reading, keys: jobs.DatasetKeys) -> None:
        self._work, self._reading, self._keys = work, reading, keys
        self._events = Events(reading)
        self._runs = Runs(self._events, keys, reading.missing_parents)
        self._with_lineage: dict[DatasetId, Wanted] = {}
        """The datasets whose lineage is planned as well as their columns, by the facts' names."""
        self._names: dict[DatasetId, datasets.Names] = {}
        self._nearest: dict[DatasetId, Callable[[str], str | None]] = {}
        self._tag_changes: dict[DatasetId, TagChange] = {}
        self._hidden_jobs: list[JobId] = []
        self._hidden_datasets: list[DatasetId] = []
        self._differences: list[Difference] = []
        self._not_carried = 0

    def plan(self) -> Plan[Writes]:
        """Plan datasets, then definitions, then runs, and then stand-ins for what no run drew."""
        work, events = self._work, self._events
        for fact in work.attachments:
            name = fact.datasets[0].id
            self._set_dataset(
                name, datasets.updated_attachment(fact, events.datasets[self._keys(name)])
            )
        in_runs = {dataset.id for run in work.runs for dataset in run.datasets}
        for wanted in work.datasets:
            if wanted.status == "forgotten":
                self._forget(wanted)
            else:
                self._plan_dataset(wanted, is_source=False, is_in_a_run=wanted.id in in_runs)
        for wanted in work.sources.values():
            if self._keys(wanted.id) in events.datasets:
                self._plan_dataset(wanted, is_source=True, is_in_a_run=wanted.id in in_runs)
        for name, details, _, run_id in work.measurements:
            if not run_id:  # those of a run go with its event
                self._add_event_facets(name, details)
        for wanted in self._with_lineage.values():
            self._draw_definition(wanted)
        for start in work.starts:
            self._runs.add_start(start)
        for run in work.runs:
            self._plan_run(run)
        for wanted in self._with_lineage.values():
            self._draw_writes(wanted)
        for key in sorted(events.unwritten | events.repeated):
            events.add_dataset(key)
        after = Reading(events.datasets, events.jobs, self._reading.time_ns)
        tag_changes = list(self._tag_changes.values())
        hidden = self._hidden_jobs, self._hidden_datasets
        writes = Writes(tag_changes, events.posts, *hidden, self._reading, after)
        return Plan(writes, tuple(self._differences), self._not_carried + self._runs.not_carried)

    def _plan_dataset(self, wanted: Wanted, *, is_source: bool, is_in_a_run: bool) -> None:
        """Plan a dataset's columns, facets and tags."""
        stored = self._events.datasets[self._keys(wanted.id)]
        is_needed = wanted.status != "dropped" or wanted.leaves_a_marker or is_in_a_run
        if not (stored.exists or is_needed):
            return
        if stored.dropped and wanted.status == "live":
            wanted, is_source = wanted.renewed(), False
        shape = datasets.updated_source if is_source and stored.exists else datasets.updated_dataset
        after, self._names[wanted.id] = shape(wanted, stored)
        if wanted.status != "dropped":
            after = datasets.with_details(after, wanted, self._described_columns(wanted, after))
        if not is_source:
            self._with_lineage[wanted.id] = wanted
            self._not_carried += len(wanted.symlinks)
            after = attrs.evolve(after, jobs=self._jobs_to_track(wanted, after))
        self._set_dataset(
            wanted.id, after, may_be_hidden=self._work.fresh or bool(wanted.defined_by)
        )

    def _described_columns(self, wanted: Wanted, stored: StoredDataset) -> datasets.Names:
        """Return the column of each path that has a description, and count those with none."""
        if not (stated := stated_descriptions(wanted).keys() - {""}):
            return {}
        shown_as = FlatColumns(wanted, stored.columns, column_name).shown_as
        self._not_carried += len(stated - shown_as.keys())
        return {path: name for path, name in shown_as.items() if path in stated}

    def _add_event_facets(self, name: DatasetId, details: DatasetDetails) -> None:
        """Plan to show a dataset's counts, test results and deletion markers without a run."""
        facets = passed_on(dataset_detail_facets(details, "dataset"))
        stored = self._events.datasets[self._keys(name)]
        self._set_dataset(name, attrs.evolve(stored, facets={**stored.facets, **facets}))

    def _set_dataset(
        self, name: DatasetId, after: StoredDataset, *, may_be_hidden: bool = False
    ) -> None:
        """Plan that a dataset becomes `after`, and note which calls that takes."""
        key, events = self._keys(name), self._events
        before, first = events.datasets[key], self._reading.datasets[key]
        events.datasets[key] = after
        if after == before and after.tags == before.tags:
            return
        self._differences += datasets.differences(name, before, after)
        tags_columns = any(column for column, _ in after.tags - first.tags)
        in_bulk = tags_columns or (may_be_hidden and not first.exists)
        self._tag_changes[key] = TagChange(key, first, after, in_bulk)
        if after != first or in_bulk:  # the bulk route leaves a version with no facets
            events.unwritten.add(key)
        if not (first.exists or in_bulk):
            events.inline.add(key)

    def _jobs_to_track(self, wanted: Wanted, stored: StoredDataset) -> tuple[JobId, ...]:
        """Choose the jobs for a dataset's memo: those with wanted edges, and the latest others."""
        sources, shown = self._sources(wanted.writes), self._writers(self._keys(wanted.id), stored)
        others = [job for job, drawn in shown.items() if not drawn.inputs <= sources]
        surplus = set(others[:-_MAX_OTHER_JOBS])
        return tuple(job for job in shown if job not in surplus)

    def _draw_definition(self, wanted: Wanted) -> None:
        """Add a run of the dataset's `define:` job if it is out of date, or hide the job."""
        key, events = self._keys(wanted.id), self._events
        job, lineage = jobs.definition_job(key), wanted.definition or ShownLineage()
        if not self._has_read_sources(lineage):
            return
        drawn = events.jobs.get(job)
        had = drawn.inputs if drawn else frozenset[DatasetId]()
        inputs = self._sources([lineage]) | self._keys.kept_inputs(wanted, drawn)
        if drawn and had and wanted.status == "dropped" and not inputs:
            self._hide(wanted.id, job, drawn)
            return
        column_edges = self._named_edges(wanted.id, lineage.edges)
        lacks_edges = self._report_edges(wanted.id, had, inputs, column_edges)
        is_defined = wanted.defined_by == "node" and wanted.status == "live"
        if lacks_edges or (is_defined and key in events.unwritten):
            edges = StoredJob(frozenset(inputs), frozenset([key]))
            events.add_own_run(job, "DEFINITION", wanted.time_ns, edges, column_edges, {})

    def _plan_run(self, run: Fact) -> None:
        """Plan a run's events, with its column edges if it has written anything."""
        has_written = run.event_type not in ("RUN_FAIL", "RUN_ABORT", "JOB")
        written = {run.datasets[index].id for index in run.outputs if has_written}
        edges = {self._keys(n): self._named_edges(n, self._run_edges(run, n)) for n in written}
        sent = self._runs.add_run(run, edges)
        for source in run.sources:  # a failed run may lose an input, but not the tests that failed
            if source.details and self._keys(source.id) not in sent.inputs:
                self._add_event_facets(source.id, source.details)

    def _run_edges(self, run: Fact, target: DatasetId) -> list[ShownEdge]:
        """Return a run's column edges into `target`, without those that have ended since.

        Marquez could never remove them. A struct that the run copies adds the edges of its members.
        """
        edges = [
            ShownEdge(
                *(e.target_field, run.datasets[e.source].id, e.source_field),
                *(e.type, e.subtype, e.masking),
            )
            for e in run.edges
            if e.source_field and run.datasets[e.target].id == target
        ]
        if (wanted := self._with_lineage.get(target)) is None or wanted.status == "dropped":
            return edges if self._work.by_id[target].status != "dropped" else []
        ends = {edge[:3] for write in wanted.writes for edge in write.edges}
        filled = {edge[:2] for edge in edges}

        def holds(edge: ShownEdge) -> bool:
            if (source := self._work.by_id[edge.source]).status == "dropped":
                return edge.source in wanted.dropped_sources
            column = _nearest_path(wanted, edge.target_field)
            return (column, edge.source, _nearest_path(source, edge.source_field)) in ends

        own = (edge for write in wanted.writes if write.job == run.job for edge in write.edges)
        return [*filter(holds, edges), *(e for e in own if _fills_a_struct_above(e, filled))]

    def _draw_writes(self, wanted: Wanted) -> None:
        """Hide the jobs whose edges into a dataset have ended, and add or hide its stand-ins.

        A run into a dropped dataset stays visible, as history, until the name is used again.
        """
        key, events = self._keys(wanted.id), self._events
        sources, hidden = self._sources(wanted.writes), len(self._hidden_jobs)
        for job, drawn in self._writers(key, events.datasets[key]).items():
            is_history = wanted.status == "dropped" and not jobs.is_stand_in(job)
            may_hide = jobs.is_our_job(job, drawn) and not is_history
            if may_hide and self._keys.is_out_of_date(drawn, wanted, sources):
                self._hide(wanted.id, job, drawn, drawn.inputs - sources)
        has_hidden = len(self._hidden_jobs) > hidden
        shown = _inputs(self._writers(key, events.datasets[key]).values())
        for write in wanted.writes:
            is_queued = write.time_ns > self._work.until_ns and not has_hidden
            if write.job is None or is_queued or not self._has_read_sources(write):
                continue
            inputs = self._sources([write])
            column_edges = self._named_edges(wanted.id, write.edges, counts=not self._work.runs)
            if self._report_edges(wanted.id, shown & inputs, inputs, column_edges):
                edges = StoredJob(frozenset(inputs), frozenset([key]))
                job = jobs.stand_in_job(write.job, edges)
                self._runs.add_stand_in(job, write, edges, column_edges)
                shown |= inputs
        writers = self._writers(key, events.datasets[key])
        by_runs = _inputs(drawn for job, drawn in writers.items() if not jobs.is_stand_in(job))
        for job, drawn in writers.items():
            if jobs.is_stand_in(job) and drawn.outputs == {key} and drawn.inputs <= by_runs:
                self._hide(wanted.id, job, drawn, ())

    def _forget(self, wanted: Wanted) -> None:
        """Plan to hide a dataset and our jobs around it, and to remove its role tags."""
        key, events = self._keys(wanted.id), self._events
        stored = events.datasets[key]
        # A job that also reads other datasets may go only if they are drawn again here.
        at_hand = {self._keys(each.id) for each in self._work.datasets}
        gone = {self._keys(each.id) for each in self._work.datasets if each.status == "forgotten"}
        for job, drawn in list(events.jobs.items()):
            if drawn and jobs.is_our_job(job, drawn):
                is_read = key in drawn.inputs and (drawn.inputs <= gone or drawn.outputs <= at_hand)
                if key in drawn.outputs or is_read:
                    self._hide(wanted.id, job, drawn, ())
        if stored.exists:
            bare = attrs.evolve(stored, tags=frozenset(t for t in stored.tags if not is_our_tag(t)))
            self._tag_changes[key] = TagChange(key, stored, bare)
        if stored.exists and not datasets.has_foreign_schema(wanted, stored):
            self._hidden_datasets.append(key)
            self._report(wanted.id, "remove", "dataset")

    def _hide(
        self, name: DatasetId, job: JobId, drawn: StoredJob, lost: Iterable[DatasetId] | None = None
    ) -> None:
        """Plan to hide a job, and report the edges from `lost` (by default all) as removed."""
        self._events.jobs[job] = None
        self._hidden_jobs.append(job)
        self._report(name, "remove", "job", job[1])
        for source in drawn.inputs if lost is None else lost:
            self._report(name, "remove", "edge", f"from {'/'.join(source)}")

    def _writers(self, key: DatasetId, stored: StoredDataset) -> dict[JobId, StoredJob]:
        """Return the visible jobs that write a dataset, except its `define:` job."""
        shown = {job: self._events.jobs.get(job) for job in stored.jobs or ()}
        shown.pop(jobs.definition_job(key), None)
        return {job: drawn for job, drawn in shown.items() if drawn and key in drawn.outputs}

    def _has_read_sources(self, lineage: ShownLineage) -> bool:
        """Return whether all sources were read, which is skipped for lineage already drawn."""
        return self._sources([lineage]) <= self._events.datasets.keys()

    def _sources(self, lineages: Iterable[ShownLineage]) -> set[DatasetId]:
        return {self._keys(source) for lineage in lineages for source in lineage.sources}

    def _named_edges(
        self, target: DatasetId, edges: Iterable[ShownEdge], *, counts: bool = True
    ) -> list[NamedEdge]:
        """Spell edges in Marquez's names. With `counts`, one with no column is `not_carried`."""
        column_edges = []
        for edge in edges:
            read = self._column(edge.source, edge.source_field)
            filled = edge.target_field and self._column(target, edge.target_field)
            if read and filled is not None:
                column_edges.append(NamedEdge(filled, self._keys(edge.source), read, *edge[3:6]))
            else:
                self._not_carried += counts
        return column_edges

    def _column(self, dataset: DatasetId, path: str) -> str | None:
        """Return Marquez's column for a path, or the one that contains it, if there is any."""
        if name := self._names.get(dataset, {}).get(path):
            return name
        if dataset not in self._nearest:
            columns = self._events.datasets[self._keys(dataset)].columns
            self._nearest[dataset] = nearest_column(columns)
        return self._nearest[dataset](path)

    def _report_edges(
        self,
        name: DatasetId,
        had: Iterable[DatasetId],
        inputs: set[DatasetId],
        column_edges: list[NamedEdge],
    ) -> bool:
        """Report how the wanted edges differ from the stored ones, and return whether they do."""
        said, stored = len(self._differences), self._events.datasets[self._keys(name)]
        for source in inputs.symmetric_difference(had):
            action: Literal["add", "remove"] = "add" if source in inputs else "remove"
            self._report(name, action, "edge", f"from {'/'.join(source)}")
        for column, source, read in {
            edge[:3] for edge in column_edges if edge.column
        } - stored.edges:
            self._report(name, "add", "edge", f"{column} from {'/'.join(source)} {read}")
        return len(self._differences) > said

    def _report(
        self, name: DatasetId, action: Literal["add", "remove"], what: str, detail: str = ""
    ) -> None:
        self._differences.append(Difference(name, action, what, detail))


def _inputs(drawn: Iterable[StoredJob]) -> set[DatasetId]:
    return {source for job in drawn for source in job.inputs}


def _nearest_path(dataset: Wanted, path: str) -> str:
    field = dataset.paths.nearest(path) if path else None
    return field.path if field else path


def _fills_a_struct_above(edge: ShownEdge, filled: set[tuple[str, DatasetId]]) -> bool:
    """Return whether `edge` leads into a member of a struct that `filled` has from its source."""
    path = edge.target_field
    above = (path[:at].rstrip("[]") for at, character in enumerate(path) if character == ".")
    return not edge.bridged and any((struct, edge.source) in filled for struct in above)
