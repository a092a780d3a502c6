"""Reading from Marquez what a plan needs.

An event replaces the descriptions of the job and of every dataset that it names, so those are read
afresh for each batch. Only the edges of other jobs are cached, because only we change them.
"""

import time
from collections.abc import Iterable, Iterator, Sequence, Set

import attrs
from cachetools import TTLCache

from acl_lineage_pipeline._model import ShownLineage, Wanted
from acl_lineage_pipeline._sync import Work
from acl_lineage_pipeline._sync.concurrency import call_each
from acl_lineage_pipeline.facts import DatasetId, Fact

from . import _jobs as jobs
from ._api import Api
from ._stored import (
    JobId,
    Reading,
    StoredDataset,
    StoredJob,
    restore_displaced,
    restore_latest_version,
)

READS_AT_ONCE = 4
_MAX_CACHED_INPUTS = 100_000
_MAX_CACHED_RUNS = 10_000
_CACHE_SECONDS = 600


class Cache:
    """Holds what outlasts a batch: the edges of jobs, and which parent runs Marquez has."""

    def __init__(self) -> None:
        self.jobs: TTLCache[JobId, StoredJob | None] = TTLCache(
            _MAX_CACHED_INPUTS,
            _CACHE_SECONDS,
            getsizeof=lambda job: min(1 + len(job.inputs if job else ()), _MAX_CACHED_INPUTS),
        )
        self.runs: TTLCache[str, bool] = TTLCache(_MAX_CACHED_RUNS, _CACHE_SECONDS)


class Reader:
    """Reads the datasets and jobs of one batch."""

    def __init__(self, api: Api, keys: jobs.DatasetKeys, cache: Cache, work: Work) -> None:
        self._api, self._keys, self._work = api, keys, work
        self._cache, self._known_runs = cache.jobs, cache.runs
        self._missing_parents: dict[str, JobId] = {}
        """The job of each parent run that Marquez lacks, by the run's id."""
        self._datasets: dict[DatasetId, StoredDataset] = {}
        self._unrepaired: dict[DatasetId, StoredDataset] = {}
        self._jobs: dict[JobId, StoredJob | None] = {}
        self._just_read: set[JobId] = set()

    async def read(self) -> Reading:
        """Read what the work names, then the jobs that write it, then what must be drawn again."""
        work, keys = self._work, self._keys
        in_runs = (dataset.id for run in work.runs for dataset in run.datasets)
        attached = (fact.datasets[0].id for fact in work.attachments)
        measured = (each.dataset for each in work.measurements)
        await self._find_missing_parents()
        own_jobs = {jobs.job_of(run): run for run in (*work.starts, *work.runs)}
        await self._read_jobs([*own_jobs, *self._missing_parents.values()], may_be_cached=False)
        redrawn = (job for job, run in own_jobs.items() if run.origin)
        for job in (*redrawn, *self._missing_parents.values()):
            self._jobs[job] = (stored := self._jobs[job]) and stored.restored()
        await self._read_jobs(map(self._job_to_send, work.runs), may_be_cached=False)
        for edges in self._edges_to_redraw():
            work.claim_too(edges.outputs, edges.inputs)
        await self._read_datasets(
            map(keys, [*(w.id for w in work.datasets), *in_runs, *attached, *measured])
        )
        self._just_read = set(self._jobs)
        for key in self._outputs_of_repeated_runs():
            latest = await self._our_last_version(key)
            self._datasets[key] = restore_latest_version(self._datasets[key], latest)
        for wanted in work.datasets:
            await self._read_writers(wanted)
        undrawn = [each for wanted in work.datasets for each in self._undrawn_lineages(wanted)]
        await self._read_datasets(keys(source) for each in undrawn for source in each.sources)
        revived = list(filter(self._is_revived, work.sources.values()))
        for wanted in revived:
            await self._read_writers(wanted)
        await self._read_datasets(self._datasets_to_repeat([*work.datasets, *revived]))
        return Reading(
            self._datasets,
            self._jobs,
            time.time_ns(),
            self._unrepaired,
            frozenset(self._just_read),
            self._missing_parents.keys(),
        )

    async def _find_missing_parents(self) -> None:
        runs = *self._work.starts, *self._work.runs
        for parent in filter(None, map(jobs.parent_of, runs)):
            if parent.run_id in self._known_runs or await self._api.has_run(parent.run_id):
                self._known_runs[parent.run_id] = True
            else:
                self._missing_parents[parent.run_id] = parent.namespace, parent.job

    def _job_to_send(self, run: Fact) -> JobId:
        drawn = self._jobs[jobs.job_of(run)]
        edges = jobs.edges_to_send(run, self._keys.edges_of(run), drawn)
        return jobs.job_to_send(run, edges, drawn)

    async def _read_datasets(self, keys: Iterable[DatasetId]) -> None:
        unread = [key for key in dict.fromkeys(keys) if key not in self._datasets]
        found = await call_each(self._api.dataset, unread, READS_AT_ONCE)
        for key, stored in zip(unread, found, strict=True):
            self._datasets[key] = self._unrepaired[key] = stored
            self._just_read.clear()

    async def _read_jobs(self, names: Iterable[JobId], *, may_be_cached: bool) -> None:
        async def read(job: JobId) -> None:
            expected = None if self._work.fresh else self._cache.get(job)
            self._jobs[job] = self._cache[job] = await self._api.job(job, expected)
            self._just_read.clear()

        unread = dict.fromkeys(job for job in names if job not in self._jobs)
        with self._cache.timer:  # no entry expires between the test and the look-up
            self._jobs |= {j: self._cache[j] for j in unread if may_be_cached and j in self._cache}
        await call_each(read, [job for job in unread if job not in self._jobs], READS_AT_ONCE)

    async def _our_last_version(self, key: DatasetId) -> StoredDataset | None:
        self._just_read.clear()
        return await self._api.our_last_version(key)

    def _outputs_of_repeated_runs(self) -> set[DatasetId]:
        """Return the datasets that a failed try at a repeated run may have set back."""
        return {
            key
            for run in self._work.runs
            if self._work.fresh and run.event_type == "RUN_COMPLETE"
            for key in self._keys.edges_of(run).outputs
            if run.time_ns // 1000 <= self._datasets[key].latest_run_us
        }

    async def _read_writers(self, wanted: Wanted) -> None:
        """Read the jobs that write a dataset, its `define:` job among them."""
        key = self._keys(wanted.id)
        stored = self._datasets[key]
        if stored.jobs is None or (stored.exists and wanted.status == "forgotten"):
            stored = self._datasets[key] = await self._recover_memo(key, wanted)
        definition = [jobs.definition_job(key)] * (stored.defined or stored.dropped)
        writers = (*(stored.jobs or ()), *definition)
        await self._read_jobs(writers, may_be_cached=not self._work.fresh)

    async def _recover_memo(self, key: DatasetId, wanted: Wanted) -> StoredDataset:
        """Return a dataset with its memo rebuilt from our last version and from the table graph.

        A version has no list of jobs if another producer, or the first release, wrote it.
        """
        stored = self._datasets[key]
        is_displaced = not (stored.is_ours or wanted.physical)
        if is_displaced and (ours := await self._our_last_version(key)):
            stored = restore_displaced(stored, ours)
        around = await self._api.jobs_around(key)
        self._just_read.clear()
        self._jobs |= {job: each for job, each in around.items() if not self._jobs.get(job)}
        writers = (job for job, each in around.items() if key in each.outputs)
        return attrs.evolve(stored, jobs=tuple(dict.fromkeys([*(stored.jobs or ()), *writers])))

    def _undrawn_lineages(self, wanted: Wanted) -> Sequence[ShownLineage]:
        """Return the lineages of `wanted` that may have to be drawn, whose sources must be read."""
        work, keys = self._work, self._keys
        key = keys(wanted.id)
        stored, definition = self._datasets[key], jobs.definition_job(key)
        sources = {keys(source) for write in wanted.writes for source in write.sources}
        writers = [self._jobs.get(job) for job in stored.jobs or () if job != definition]
        shown = {name for job in writers if job and key in job.outputs for name in job.inputs}
        may_lose_edges = (
            any(keys.may_remove_input(name, wanted, defined=False) for name in shown - sources)
            or any(run.origin for run in work.runs)
            or any(each.status == "forgotten" for each in work.datasets)
        )
        if work.fresh or may_lose_edges:
            return wanted.lineages

        def is_drawn(lineage: ShownLineage, inputs: Set[DatasetId]) -> bool:
            edges = ((e.target_field, keys(e.source), e.source_field) for e in lineage.edges)
            has_columns = all(edge in stored.edges for edge in edges if edge[0])
            return has_columns and inputs >= set(map(keys, lineage.sources))

        due = (write for write in wanted.writes if write.time_ns <= work.until_ns)
        undrawn = [write for write in due if not is_drawn(write, shown)]
        if lineage := wanted.definition:
            inputs = job.inputs if (job := self._jobs.get(definition)) else frozenset[DatasetId]()
            is_exact = len(inputs) == len(lineage.sources) and is_drawn(lineage, inputs)
            undrawn += [] if work.runs and is_exact else [lineage]
        return undrawn

    def _is_revived(self, source: Wanted) -> bool:
        """Return whether a source is live in the state, while Marquez shows it as dropped."""
        stored = self._datasets.get(self._keys(source.id))
        return source.status == "live" and stored is not None and stored.dropped

    def _datasets_to_repeat(self, planned: Iterable[Wanted]) -> set[DatasetId]:
        """Return the datasets that an event may have to name again, only to keep their edges."""
        found: set[DatasetId] = set()
        for wanted in planned:
            definition = self._jobs.get(jobs.definition_job(self._keys(wanted.id)))
            found |= self._keys.kept_inputs(wanted, definition)
        for edges in self._edges_to_redraw():
            found |= edges.inputs | edges.outputs
        return found

    def _edges_to_redraw(self) -> Iterator[StoredJob]:
        """Yield the stored table edges that the batch's events erase, and that it draws again."""
        for job in (*map(jobs.job_of, self._work.starts), *self._missing_parents.values()):
            if drawn := self._jobs[job]:
                yield drawn
        for run in self._work.runs:
            drawn = self._jobs[jobs.job_of(run)]
            if erased := jobs.erased_edges(run, self._keys.edges_of(run), drawn):
                yield erased
