"""Marquez as a target of the shared loop."""

from collections.abc import AsyncIterator, Mapping

from acl_lineage_pipeline._sync import Plan, Target, Work
from acl_lineage_pipeline._sync.names import listed_dataset
from acl_lineage_pipeline.facts import Dataset, DatasetId

from ._api import Api
from ._config import NamespaceConfig
from ._jobs import DatasetKeys
from ._plan import Planner, Writes
from ._reading import Cache, Reader
from ._stored import Reading
from ._tags import is_our_tag
from ._writing import Writer


class MarquezTarget(Target[Reading, Writes]):
    """Reads, plans and writes the datasets, jobs and runs of one Marquez."""

    draws_runs = True
    cannot_forget = (
        "Marquez only hides datasets and jobs: its database keeps them, with every event, column "
        "edge and tag name, and its Events page still lists the runs."
    )

    def __init__(self, api: Api, mapping: Mapping[str, NamespaceConfig]) -> None:
        self._api, self._keys = api, DatasetKeys(mapping)
        self._cache = Cache()

    def name_of(self, dataset: Dataset) -> DatasetId:
        return self._keys(dataset.id)

    async def read(self, work: Work) -> Reading:
        return await Reader(self._api, self._keys, self._cache, work).read()

    def plan(self, work: Work, reading: Reading) -> Plan[Writes]:
        return Planner(work, reading, self._keys).plan()

    async def write(self, writes: Writes) -> None:
        changed = {
            job: stored
            for job, stored in writes.after.jobs.items()
            if job not in writes.before.jobs or stored is not writes.before.jobs[job]
        }
        try:
            await Writer(self._api, writes).write()
        except BaseException:  # a failed event leaves some of its writes behind
            for job in writes.after.jobs:
                self._cache.jobs.pop(job, None)
            raise
        self._cache.jobs.update(changed)
        if writes.hidden_datasets:  # Marquez leaves them out of every job's inputs and outputs
            self._cache.jobs.clear()

    async def owned(self, *, with_deleted: bool = False) -> AsyncIterator[Dataset]:
        ours = {mapped.namespace: name for name, mapped in self._keys.mapping.items()}
        async for (namespace, name), stored in self._api.datasets():
            if stored.is_ours or any(map(is_our_tag, stored.tags)):
                unmapped = ours.get(namespace, namespace), name
                namespace = unmapped[0] if self._keys(unmapped) == (namespace, name) else namespace
                yield listed_dataset((namespace, name))
