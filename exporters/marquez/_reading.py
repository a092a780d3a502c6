"""Reading what a plan needs from Marquez, and remembering it while facts keep coming."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence, Set
from typing import TypeVar

import attrs

from acl_lineage_pipeline._cache import Cache
from acl_lineage_pipeline._model import ShownLineage, Wanted
from acl_lineage_pipeline._sync import Work
from acl_lineage_pipeline.facts import DatasetId

from . import _jobs as jobs
from ._api import Api
from ._stored import Drawn, JobId, Seen, Stored, caught_up, recovered

# An event built on an old reading would undo a description that someone has changed since. So a
# reading serves only while facts keep coming with no pause, and then not for long.
_PAUSE = 0.01
_MAX_AGE = 60.0
_MAX_AGE_IF_OTHERS_WRITE_IT = 10.0
_MAX_COLUMNS = 200_000
_READS_AT_ONCE = 4

K = TypeVar("K")
V = TypeVar("V")
_Datasets = dict[DatasetId, Stored]
_Jobs = dict[JobId, Drawn | None]


class Reader:
    """Reads for one exporter. The loop keeps two batches off a dataset that either may change."""

    def __init__(self, api: Api, keys: jobs.Keys) -> None:
        self._api, self._keys = api, keys
        self._datasets: Cache[DatasetId, tuple[float, Stored]] = Cache(_MAX_COLUMNS)
        self._jobs: Cache[JobId, tuple[Drawn | None]] = Cache()

    async def read(self, work: Work) -> Seen:
        if self._api.idle_seconds > _PAUSE:
            self._datasets.clear()
        in_runs = (dataset.id for run in work.runs for dataset in run.datasets)
        attached = (fact.datasets[0].id for fact in work.attachments)
        stored: dict[DatasetId, Stored] = {}
        drawn = await _each(map(jobs.job_of, work.runs), lambda job: self._job(job, work.fresh))
        await self._add(stored, [*(w.id for w in work.datasets), *in_runs, *attached], work.fresh)
        for key in self._maybe_set_back(work, stored):
            stored[key] = caught_up(stored[key], await self._api.our_last_version(key))
        for wanted in work.datasets:
            await self._add_writers(wanted, stored, drawn, work.fresh)
        doubted = (each for w in work.datasets for each in self._doubted(w, work, stored, drawn))
        await self._add(stored, [name for each in doubted for name in each.sources], work.fresh)
        revived = [source for source in work.sources.values() if self._revives(source, stored)]
        for wanted in revived:
            await self._add_writers(wanted, stored, drawn, work.fresh)
        bystanders = self._bystanders(work, [*work.datasets, *revived], drawn) - stored.keys()
        return Seen(stored | await _each(bystanders, self._api.dataset), drawn, time.time_ns())

    def forget(self, datasets: Iterable[DatasetId], changed: Iterable[JobId]) -> None:
        for key in datasets:
            self._datasets.discard(key)
        for job in changed:
            self._jobs.discard(job)

    def remember(self, before: Seen, after: Seen) -> None:
        """A dataset that has been written is no younger for that: it is as old as its reading."""
        for key, stored in after.datasets.items():
            if stored is not before.datasets[key] and (entry := self._datasets.get(key)):
                self._put(key, entry[0], attrs.evolve(stored, version=str(after.time_ns)))
        for job, drawn in after.jobs.items():
            if job not in before.jobs or drawn is not before.jobs[job]:
                self._jobs.put(job, (drawn,), 1 + len(drawn.inputs if drawn else ()))

    async def _add(self, stored: _Datasets, names: Iterable[DatasetId], fresh: bool) -> None:
        unread = [key for key in map(self._keys, names) if key not in stored]
        stored |= await _each(unread, lambda key: self._dataset(key, fresh))

    def _maybe_set_back(self, work: Work, stored: _Datasets) -> set[DatasetId]:
        """Where a first try at a repeated run may have left one of its old versions current."""
        return {
            key
            for run in work.runs
            if work.fresh and run.event_type == "RUN_COMPLETE"
            for key in self._keys.drawn_by(run).outputs
            if run.time_ns // 1000 <= stored[key].latest_run_us
        }

    async def _add_writers(
        self, wanted: Wanted, stored: _Datasets, drawn: _Jobs, fresh: bool
    ) -> None:
        key = self._keys(wanted.id)
        if stored[key].jobs is None or (stored[key].exists and wanted.status == "forgotten"):
            stored[key] = await self._without_a_memo(key, wanted, stored[key], drawn)
        definition = [jobs.definition_job(key)] * (stored[key].defined or stored[key].dropped)
        unread = [job for job in (*(stored[key].jobs or ()), *definition) if job not in drawn]
        drawn |= await _each(unread, lambda job: self._job(job, fresh))

    def _doubted(
        self, wanted: Wanted, work: Work, stored: _Datasets, drawn: _Jobs
    ) -> Sequence[ShownLineage]:
        """The lineage that may have to be drawn. A run need not read the sources of the rest."""
        key = self._keys(wanted.id)
        sources = {self._keys(source) for write in wanted.writes for source in write.sources}
        definition = jobs.definition_job(key)
        writers = [drawn.get(job) for job in stored[key].jobs or () if job != definition]
        shown = {name for job in writers if job and key in job.outputs for name in job.inputs}
        may_lose_edges = (
            any(self._keys.may_go(source, wanted, defined=False) for source in shown - sources)
            or any(run.origin for run in work.runs)
            or any(each.status == "forgotten" for each in work.datasets)
        )
        if work.fresh or may_lose_edges:
            return wanted.lineages

        def is_drawn(lineage: ShownLineage, inputs: Set[DatasetId]) -> bool:
            edges = ((e.target_field, self._keys(e.source), e.source_field) for e in lineage.edges)
            has_columns = all(edge in stored[key].edges for edge in edges if edge[0])
            return has_columns and inputs >= set(map(self._keys, lineage.sources))

        due = (write for write in wanted.writes if write.time_ns <= work.until_ns)
        doubted = [write for write in due if not is_drawn(write, shown)]
        if lineage := wanted.definition:
            inputs = job.inputs if (job := drawn.get(definition)) else frozenset[DatasetId]()
            is_exact = len(inputs) == len(lineage.sources) and is_drawn(lineage, inputs)
            doubted += [] if work.runs and is_exact else [lineage]
        return doubted

    def _revives(self, source: Wanted, stored: _Datasets) -> bool:
        return source.status == "live" and stored.get(self._keys(source.id), Stored()).dropped

    async def _without_a_memo(
        self, key: DatasetId, wanted: Wanted, stored: Stored, drawn: _Jobs
    ) -> Stored:
        """Its current version is another producer's, or older than the list of jobs."""
        is_displaced = not (stored.is_ours or wanted.physical)
        if is_displaced and (ours := await self._api.our_last_version(key)):
            stored = recovered(stored, ours)
        around = await self._api.jobs_around(key)
        drawn.update(around)
        writers = (job for job, each in around.items() if key in each.outputs)
        return attrs.evolve(stored, jobs=tuple(dict.fromkeys([*(stored.jobs or ()), *writers])))

    def _bystanders(self, work: Work, whole: Iterable[Wanted], drawn: _Jobs) -> set[DatasetId]:
        """The datasets that an event may have to name again, to keep their edges."""
        found: set[DatasetId] = set()
        for wanted in whole:
            definition = drawn.get(jobs.definition_job(self._keys(wanted.id)))
            found |= self._keys.kept_inputs(wanted, definition)
        for run in work.runs:
            if erased := jobs.erased(run, self._keys.drawn_by(run), drawn[jobs.job_of(run)]):
                found |= erased.inputs | erased.outputs
        return found

    async def _dataset(self, key: DatasetId, fresh: bool) -> Stored:
        entry = None if fresh else self._datasets.get(key)
        if entry and time.monotonic() - entry[0] < _max_age(entry[1]):
            return entry[1]
        stored = await self._api.dataset(key)
        self._put(key, time.monotonic(), stored)
        return stored

    def _put(self, key: DatasetId, read_at: float, stored: Stored) -> None:
        weight = 10 + len(stored.columns) + len(stored.tags) + len(stored.edges)
        self._datasets.put(key, (read_at, stored), weight)

    async def _job(self, job: JobId, fresh: bool) -> Drawn | None:
        if fresh or (entry := self._jobs.get(job)) is None:
            entry = (await self._api.job(job),)
            self._jobs.put(job, entry, 1 + len(entry[0].inputs if entry[0] else ()))
        return entry[0]


def _max_age(stored: Stored) -> float:
    return _MAX_AGE_IF_OTHERS_WRITE_IT if stored.others_schema or stored.description else _MAX_AGE


async def _each(keys: Iterable[K], read: Callable[[K], Awaitable[V]]) -> dict[K, V]:
    """A few at a time. No read is left running when one fails."""
    found: dict[K, V] = {}
    distinct = dict.fromkeys(keys)
    remaining = iter(distinct)

    async def keep_reading() -> None:
        for key in remaining:
            found[key] = await read(key)

    if len(distinct) <= _READS_AT_ONCE:
        await keep_reading()
        return found
    readers = (keep_reading() for _ in range(_READS_AT_ONCE))
    for failure in filter(None, await asyncio.gather(*readers, return_exceptions=True)):
        raise failure
    return found
