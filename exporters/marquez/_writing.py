"""Carrying out a plan in Marquez, without undoing what people have edited since it was read."""

from collections.abc import Collection

from acl_lineage_pipeline._sync import StaleRead
from acl_lineage_pipeline._sync.concurrency import call_each
from acl_lineage_pipeline.facts import DatasetId

from ._api import Api, DatasetHidden
from ._events import dataset_entry, dataset_event, event_header
from ._plan import TagChange, Writes
from ._reading import READS_AT_ONCE
from ._stored import JobId, PlacedTag, StoredDataset, was_edited
from ._tags import is_our_tag


class Writer:
    """Makes the calls of one plan."""

    def __init__(self, api: Api, writes: Writes) -> None:
        self._api, self._writes = api, writes
        self._just_read = set(writes.before.just_read)
        self._written: set[DatasetId] = set()

    async def write(self) -> None:
        """Remove stale tags, add new ones in bulk, post the events, mend the tags, and hide."""
        api, writes = self._api, self._writes
        shown: dict[DatasetId, frozenset[PlacedTag] | None] = {}
        # Once an event has cleared the DROP, a second try could not tell that these are old.
        for job in writes.jobs_of_revived_datasets():
            await api.hide("jobs", job)
            self._just_read.clear()
        for each in writes.tag_changes:
            # First, while a column that is about to go still shows its tags.
            if stale := list(filter(is_our_tag, each.before.tags - each.after.tags)):
                await api.remove_tags(each.key, stale)
                self._just_read.clear()
            if each.in_bulk:
                await self._check_for_edits(None, [each.key])
                shown[each.key] = await self._tag_in_bulk(each)
            elif not each.before.damage:
                shown[each.key] = each.before.tags & each.after.tags
        for event, named_job, datasets in writes.posts:
            await self._check_for_edits(named_job, datasets)
            await api.post(event)
        for each in writes.tag_changes:
            if (tags := shown.get(each.key)) is None:  # columns may have come back with old tags
                tags = (await api.dataset(each.key)).tags
            await api.remove_tags(each.key, filter(is_our_tag, tags - each.after.tags))
            await api.add_tags(each.key, filter(is_our_tag, each.after.tags - tags))
        for job in writes.hidden_jobs:
            await api.hide("jobs", job)
        for key in writes.hidden_datasets:
            await api.hide("datasets", key)

    async def _check_for_edits(self, job: JobId | None, datasets: Collection[DatasetId]) -> None:
        """Read again what the next write names, and raise `StaleRead` if someone has edited it.

        Marquez has no conditional write, so a read just before is the only protection. It is
        skipped when the plan's own reading was the last call, and for what did not exist then.
        """
        before, after = self._writes.before, self._writes.after

        async def check(key: DatasetId) -> None:
            now, read = await self._api.dataset(key), before.unrepaired[key]
            is_extended = key not in self._written and now.columns.keys() - read.columns.keys()
            if was_edited(now, read, after.datasets[key]) or (now.foreign_schema and is_extended):
                raise StaleRead(f"others keep editing {key[1]} in Marquez")

        if job not in self._just_read:
            if job and (read := before.jobs.get(job)):
                known = read.description.text, (after.jobs[job] or read).description.text
                if await self._api.job_description(job) not in (*known, None):
                    raise StaleRead(f"others keep editing the job {job[1]} in Marquez")
            existing = [key for key in datasets if before.unrepaired[key].exists]
            await call_each(check, existing, READS_AT_ONCE)
        self._just_read.clear()
        self._written.update(datasets)

    async def _tag_in_bulk(self, each: TagChange) -> frozenset[PlacedTag] | None:
        """Add a dataset's new tags in one call, and return all that it then has.

        The result is `None` if the bulk route cannot be used.
        """
        api, key, tags = self._api, each.key, each.after.tags - each.before.tags
        # With no tags it only asks whether the dataset is hidden.
        dataset = each.after if tags else StoredDataset()
        try:
            stored = await api.put(key, dataset, tags) if api.has_bulk_route else None
            if stored is None and api.has_bulk_route and not each.before.exists:
                # An event creates the namespace, which the bulk route needs.
                await api.post(dataset_event(key, StoredDataset(), self._writes.after.time_ns))
                stored = await api.put(key, dataset, tags) if tags else dataset
        except DatasetHidden:
            if each.before.exists:
                raise
            await self._unhide(key)
            raise StaleRead("Marquez had hidden the dataset") from None
        return stored.tags if stored else None

    async def _unhide(self, key: DatasetId) -> None:
        """Make a hidden dataset visible again, with its columns and descriptions.

        Only naming it as a job's input does that, so a job is made for it and then hidden.
        """
        job = key[0], f"restore:{key[1]}"
        # Dated 1970, since Marquez starts a dataset's graph from its newest job.
        event = event_header("JobEvent", 0) | {"job": {"namespace": job[0], "name": job[1]}}
        await self._api.post(event | {"inputs": [dataset_entry(key, StoredDataset())]})
        if description := await self._api.documentation(key):
            described = StoredDataset(description=description)
            await self._api.post(event | {"inputs": [dataset_entry(key, described)]})
        await self._api.hide("jobs", job)
