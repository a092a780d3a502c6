"""Marquez under the shared loop: the order of its writes."""

from collections.abc import AsyncIterator, Mapping

from acl_lineage_pipeline._sync import Plan, StaleRead, Target, Work
from acl_lineage_pipeline.facts import Dataset, DatasetId

from ._api import Api, Hidden
from ._config import NamespaceConfig
from ._events import dataset_event, header, mention
from ._jobs import Keys
from ._plan import Planner, Retagging, Writes
from ._reading import Reader
from ._stored import Placed, Seen, Stored
from ._tags import is_ours


class MarquezTarget(Target[Seen, Writes]):
    """Stale tags go first, then new tags in bulk, then events, and last what is to be hidden."""

    draws_runs = True
    cannot_forget = (
        "Marquez only hides datasets and jobs: its database keeps them, with every event, column "
        "edge and tag name, and its Events page still lists the runs."
    )

    def __init__(self, api: Api, mapping: Mapping[str, NamespaceConfig]) -> None:
        self._api, self._keys = api, Keys(mapping)
        self._reader = Reader(api, self._keys)

    def name_of(self, dataset: Dataset) -> DatasetId:
        return self._keys(dataset.id)

    async def read(self, work: Work) -> Seen:
        return await self._reader.read(work)

    def plan(self, work: Work, seen: Seen) -> Plan[Writes]:
        return Planner(work, seen, self._keys).plan()

    async def write(self, writes: Writes) -> None:
        try:
            await self._write(writes)
        except BaseException:  # a failed event leaves some of its writes behind
            self._reader.forget(writes.after.datasets, writes.after.jobs)
            raise
        self._reader.remember(writes.before, writes.after)
        if writes.hidden_datasets:
            self._reader.forget(writes.hidden_datasets, writes.after.jobs)

    async def _write(self, writes: Writes) -> None:
        api, shown = self._api, dict[DatasetId, frozenset[Placed] | None]()
        # Once an event has cleared the DROP, a second try could not tell that these are old.
        for job in writes.jobs_of_former_lives():
            await api.hide("jobs", job)
        for each in writes.retaggings:
            # First, while a column that is about to go still shows its tags.
            await api.remove_tags(each.key, filter(is_ours, each.before.tags - each.after.tags))
            if each.in_bulk:
                shown[each.key] = await self._tag_in_bulk(each, writes.after.time_ns)
            elif not each.before.displaced:
                shown[each.key] = each.before.tags & each.after.tags
        for event in writes.events:
            await api.post(event)
        for each in writes.retaggings:
            if (tags := shown.get(each.key)) is None:  # columns may have come back with old tags
                tags = (await api.dataset(each.key)).tags
            await api.remove_tags(each.key, filter(is_ours, tags - each.after.tags))
            await api.add_tags(each.key, filter(is_ours, each.after.tags - tags))
        for job in writes.hidden_jobs:
            await api.hide("jobs", job)
        for key in writes.hidden_datasets:
            await api.hide("datasets", key)

    async def _tag_in_bulk(self, each: Retagging, time_ns: int) -> frozenset[Placed] | None:
        """The tags that the dataset then has, or `None` if the route cannot be used."""
        api, key, tags = self._api, each.key, each.after.tags - each.before.tags
        # With no tags it only asks whether the dataset is hidden.
        dataset = each.after if tags else Stored()
        try:
            stored = await api.put(key, dataset, tags) if api.has_bulk_route else None
            if stored is None and api.has_bulk_route and not each.before.exists:
                await api.post(dataset_event(key, Stored(), time_ns))  # and so its namespace
                stored = await api.put(key, dataset, tags) if tags else dataset
        except Hidden:
            if each.before.exists:
                raise
            await self._bring_back(key)
            raise StaleRead("Marquez had hidden the dataset") from None
        return stored.tags if stored else None

    async def _bring_back(self, key: DatasetId) -> None:
        """Only as a job's input does a hidden dataset return with its columns and their notes."""
        job = key[0], f"restore:{key[1]}"
        # Dated 1970, since Marquez starts a dataset's graph from its newest job.
        event = header("JobEvent", 0) | {"job": {"namespace": job[0], "name": job[1]}}
        await self._api.post(event | {"inputs": [mention(key, Stored())]})
        if description := await self._api.documentation(key):
            described = Stored(description=description)
            await self._api.post(event | {"inputs": [mention(key, described)]})
        await self._api.hide("jobs", job)

    async def owned(self) -> AsyncIterator[Dataset]:
        ours = {mapped.namespace: name for name, mapped in self._keys.mapping.items()}
        async for (namespace, name), stored in self._api.datasets():
            if stored.is_ours or any(map(is_ours, stored.tags)):
                unmapped = ours.get(namespace, namespace), name
                namespace = unmapped[0] if self._keys(unmapped) == (namespace, name) else namespace
                physical = not namespace.startswith("acl://") or "/source/" in namespace
                yield Dataset(namespace=namespace, name=name, physical=physical)
