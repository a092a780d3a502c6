"""The `native` route, on which a batch costs about one read and one conditional write."""

from collections.abc import AsyncIterator, Iterator, Mapping, Set
from itertools import zip_longest
from typing import NamedTuple

import attrs
from cachetools import TTLCache

from acl_lineage_pipeline._sync import Difference, Plan, Target, Work
from acl_lineage_pipeline._sync.differences import differences
from acl_lineage_pipeline.component import Context
from acl_lineage_pipeline.facts import Dataset, Fact

from ._api import ABSENT, Aspect, Entity, EntityApi, entity_type
from ._datasets import Datasets
from ._describing import describe_aspect
from ._details import add_measurement, assertion_urn
from ._draft import MARK, Draft
from ._former import FormerNames
from ._lineage import Lineages
from ._publishing import Change, Publisher
from ._tasks import Tasks, task_of, writes_by_task
from ._urns import PLATFORM, Names, Place, platform_urn, tag_urn

_MAX_CACHED = 100_000
_WRITERS_SECONDS = 600
_INDEXING_SECONDS = 60
"""How long search may take to show a write."""


class Reading(NamedTuple):
    """What DataHub holds of a batch's datasets, and of the entities around them."""

    entities: dict[str, Entity]
    writers: Mapping[str, Set[str]]
    """For a dataset, the tasks that have it as an output."""
    unindexed: Set[str]
    """The datasets that search hides although they are live, or shows although they are not."""


class Writes(NamedTuple):
    """Aspects to change, and aspects that are stored and must be published again."""

    changes: list[Change]
    unpublished: list[Change]
    retirements: list[Change]
    """Changes under former URNs. They go last, so that a move that was cut short is made again."""
    more_points: list[list[Change]]
    """Further writes, since one can add only one point to each time series."""


class DataHubTarget(Target[Reading, Writes]):
    """Reads, plans and writes datasets, tasks and runs through the OpenAPI v3 entity routes."""

    cannot_forget = (
        "DataHub keeps a forgotten dataset's name, runs, assertions and earlier "
        "aspects until it purges the soft delete; `datahub delete --hard` does so at once."
    )

    def __init__(self, api: EntityApi, names: Names, context: Context) -> None:
        self._api = api
        self._names = names
        self._publisher = Publisher(api, context)
        self._writers: TTLCache[str, frozenset[str]] = TTLCache(
            _MAX_CACHED, _WRITERS_SECONDS, getsizeof=lambda tasks: min(1 + len(tasks), _MAX_CACHED)
        )
        self._just_written: TTLCache[str, bool] = TTLCache(_MAX_CACHED, _INDEXING_SECONDS)

    def name_of(self, dataset: Dataset) -> str:
        return self._names.asset(dataset).urn

    def skips(self, fact: Fact) -> str | None:
        if fact.event_type == "NAMESPACE":
            place = self._names.place(fact.datasets[0].namespace)
            if place.mapped or not place.instance:
                return "the source has no platform instance of ours"
        return None

    async def read(self, work: Work) -> Reading:
        entities = await self._api.read(self._urns(work), fresh=work.fresh)
        urns = {self.name_of(wanted.dataset): wanted for wanted in work.datasets}
        known = {urn: self._writers.get(urn) for urn in urns}
        unknown = [urn for urn in urns if entities[urn] and (work.fresh or known[urn] is None)]
        forgotten = [urn for urn, wanted in urns.items() if wanted.status == "forgotten"]
        stored = [urn for urn in entities if entities[urn] and entity_type(urn) == "dataset"]
        checked = [urn for urn in stored if work.fresh and not self._just_written.get(urn)]
        former = FormerNames(Draft(entities), self._names, work).to_retire
        found, checked = await self._search([*unknown, *former], [*forgotten, *former], checked)
        # Search lags, so it may lack a task that we have just made.
        others = found.union(*filter(None, known.values())) - entities.keys()
        entities |= await self._api.read(others, fresh=work.fresh)
        writers: dict[str, set[str]] = {urn: set() for urn in urns}
        for urn, entity in entities.items():
            lineage = entity.get("dataJobInputOutput", ABSENT).value or {}
            for edge in lineage.get("outputDatasetEdges", ()):
                output = edge["destinationUrn"]
                if output in former:
                    output = self.name_of(work.by_id[former[output]].dataset)
                writers.get(output, set()).add(urn)
        for urn, tasks in writers.items():
            self._writers[urn] = frozenset(tasks)
        is_removed = Draft(entities).is_removed
        return Reading(entities, writers, {u for u in checked if (u in found) == is_removed(u)})

    def _urns(self, work: Work) -> Iterator[str]:
        """Yield the URN of every entity that a plan of this work looks at."""
        yield platform_urn(PLATFORM)
        for fact in work.attachments:
            yield self._names.place(fact.datasets[0].namespace).instance_urn
        tasks = {task_of(run, self._names) for run in (*work.starts, *work.runs)}
        for name, details, *_ in work.measurements:
            urn = self.name_of(work.by_id[name].dataset)
            yield from (assertion_urn(urn, test) for test in details.assertions or ())
        for wanted in (*work.sources.values(), *work.datasets):
            asset = self._names.asset(wanted.dataset)
            yield from filter(None, (asset.urn, asset.former_urn))
            if asset.place.instance and not asset.place.mapped:
                yield asset.place.instance_urn
            yield from map(tag_urn, wanted.role_tags)
            tasks.update(writes_by_task(wanted, self._names))
        for task in tasks:
            yield from (task.flow_urn, task.urn, *task.namesakes)
            if task.former:
                yield task.former.urn

    async def _search(
        self, written: list[str], read: list[str], checked: list[str]
    ) -> tuple[set[str], list[str]]:
        """Search for the writers of `written`, the readers of `read`, and `checked` themselves.

        It returns the URNs found, and those of `checked` that it could look for, which on DataHub
        1.2 is none.
        """
        found: set[str] = set()
        if not (written or read or checked):
            return found, []
        if await self._api.is_before(1, 3):
            for urns, relationship in (
                (written, "Produces"),
                (read, "Consumes"),
                (read, "DownstreamOf"),
            ):
                for urn in urns:
                    found.update(await self._api.pointing_at(urn, relationship))
            return {urn for urn in found if entity_type(urn) in ("dataset", "dataJob")}, []
        any_of = {
            "outputDatasetEdges": written,
            "inputDatasetEdges": read,
            "upstreams": read,
            "urn": checked,
        }
        async for page in self._api.search(["dataset", "dataJob"], any_of):
            found.update(page)
        return found, checked

    def plan(self, work: Work, reading: Reading) -> Plan[Writes]:
        draft = Draft(reading.entities)
        former = FormerNames(draft, self._names, work)
        self._draft_changes(draft, work, reading, former)
        former_urns = {asset.former_urn: name for name, asset in former.assets.items()}
        changes, retirements, found = [], [], list[Difference]()
        for subject, change in draft.changes():
            if change.urn in former_urns:
                retirements.append(change)
                continue
            changes.append(change)
            if subject:
                before = describe_aspect(change.urn, change.name, change.old.value or {})
                found += differences(
                    subject, before, describe_aspect(change.urn, change.name, change.value)
                )
        for urn in dict.fromkeys(change.urn for change in retirements):
            what = "dataset" if urn in former.to_retire else "edge"
            detail = "under" if urn in former.to_retire else "and role tags of ours under"
            detail += f" its former URN {urn}"
            found.append(Difference(former_urns[urn], "remove", what, detail))
        unpublished: list[Change] = []
        for name, wanted in work.by_id.items():
            urn = self.name_of(wanted.dataset)
            is_ours = draft.properties(urn, "datasetProperties").get("written_by") == MARK
            if urn in reading.unindexed and is_ours:
                found.append(Difference(name, "change", "dataset", "search is out of date"))
                unpublished += (
                    Change(each, aspect, ABSENT, value)
                    for each in (urn, *reading.writers.get(urn, ()))
                    for aspect, (value, _) in reading.entities[each].items()
                    if value and not aspect.startswith("editable") and not aspect.endswith("Key")
                )
        series = (
            [Change(urn, name, Aspect(None, None), point) for point in points]
            for (urn, name), points in draft.points.items()
        )
        first, *more = [list(filter(None, each)) for each in zip_longest(*series)] or [[]]
        writes = Writes([*changes, *first], unpublished, retirements, more)
        return Plan(writes, tuple(found), draft.not_carried)

    def _draft_changes(
        self, draft: Draft, work: Work, reading: Reading, former: FormerNames
    ) -> None:
        """Draft the moves, then sources and datasets, then their lineage, and last the runs."""
        datasets = Datasets(draft, self._names)
        lineages = Lineages(draft, self._names, work.by_id)
        tasks = Tasks(draft, self._names, lineages)
        former.move(lineages, tasks, reading.entities)
        for fact in work.attachments:
            draft.subject = fact.datasets[0].id
            datasets.attach(fact)
        for draft.subject, source in work.sources.items():
            datasets.show_source(source)
        # Columns first: an edge is spelled as the datasets at its ends list them.
        renewed = []
        for wanted in work.datasets:
            draft.subject = wanted.id
            renewed.append(datasets.show(wanted))
        for wanted in renewed:
            draft.subject, urn = wanted.id, self.name_of(wanted.dataset)
            lineages.show_definition(wanted)
            tasks.show_writes(wanted, reading.writers[urn])
        if gone := {self.name_of(w.dataset): w.id for w in renewed if w.status == "forgotten"}:
            draft.subject = next(iter(gone.values()))
            for urn in reading.entities:
                kind = entity_type(urn)
                if kind == "dataset" or (kind == "dataJob" and tasks.is_ours(urn)):
                    lineages.unlink(urn, gone)
        draft.subject = None
        if work.starts or work.runs or work.measurements:
            datasets.add_platform(Place(PLATFORM, ""))
        for start in work.starts:
            tasks.add_start(start)
        for run in work.runs:
            tasks.add_run(run)
        for each in work.measurements:
            add_measurement(draft, self.name_of(work.by_id[each.dataset].dataset), each)

    async def write(self, writes: Writes) -> None:
        for urn, name, _, value in (*writes.changes, *writes.unpublished, *writes.retirements):
            if name == "status":
                self._just_written[urn] = True
            for edge in value.get("outputDatasetEdges", ()):
                if (tasks := self._writers.get(edge["destinationUrn"])) is not None:
                    self._writers[edge["destinationUrn"]] = tasks | {urn}
        await self._publisher.write(writes.changes, writes.unpublished)
        for changes in filter(None, (*writes.more_points, writes.retirements)):
            await self._publisher.write(changes, [])

    async def owned(self, *, with_deleted: bool = False) -> AsyncIterator[Dataset]:
        marked = {"customProperties": [f"written_by={MARK}"]}
        async for page in self._api.search(["dataset"], marked, with_deleted=with_deleted):
            draft = Draft(await self._api.read(page, fresh=True))
            for urn in page:
                properties = draft.properties(urn, "datasetProperties")
                name = draft.get(urn, "datasetProperties").get("qualifiedName", "")
                dataset = Dataset(
                    namespace=properties.get("namespace", ""), name=name, physical=True
                )
                asset = self._names.asset(dataset)
                is_marked = properties.get("written_by") == MARK
                is_shown = is_marked and (with_deleted or not draft.is_removed(urn))
                is_ours = Datasets(draft, self._names).is_ours(attrs.evolve(asset, urn=urn))
                if is_shown and is_ours and urn in (asset.urn, asset.former_urn):
                    yield dataset
