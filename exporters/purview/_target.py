"""The `native` route, with Purview's Data Map as a target of the shared loop."""

from collections.abc import AsyncIterator, Mapping

import attrs
from cachetools import TTLCache

from acl_lineage_pipeline._model import Wanted
from acl_lineage_pipeline._sync import Plan, Target, Work
from acl_lineage_pipeline._sync.flat_columns import FlatColumns
from acl_lineage_pipeline._sync.names import listed_dataset
from acl_lineage_pipeline.facts import Dataset, DatasetId, Fact

from ._api import DataMap
from ._assets import DROPPED, Asset, Entity, Reading, Ref
from ._changes import Changes
from ._details import described_asset
from ._plan import Planner, Scanned, named_sources
from ._reading import Reader
from ._tables import dataset_of, fit_name, table_ref
from ._types import DATASET

_MAX_CACHED_ENTITIES = 100_000
_CACHE_SECONDS = 60.0


class PurviewTarget(Target[Reading, Changes]):
    """Reads, plans and writes assets, which it caches for a minute.

    A stale entry cannot undo anyone's edit, because writes leave out what people edit.
    """

    shows_starts = False
    cannot_forget = (
        "Purview may keep deleted assets and their history, and a scanner's assets are left alone."
    )

    def __init__(self, api: DataMap, scanned: Scanned) -> None:
        self._api, self._scanned = api, scanned
        self._known: TTLCache[DatasetId, Asset] = TTLCache(
            _MAX_CACHED_ENTITIES, _CACHE_SECONDS, getsizeof=_cache_size
        )

    def name_of(self, dataset: Dataset) -> Ref:
        return table_ref(dataset.id)

    def skips(self, fact: Fact) -> str | None:
        if fact.event_type in ("NAMESPACE", "RUN_FAIL", "RUN_ABORT") or not fact.outputs:
            return "Purview has no place for a source, a plain read or a failed run"
        return None

    async def read(self, work: Work) -> Reading:
        sources = named_sources(work)
        # A source's descriptions can be compared only if it is read in detail.
        whole = {wanted.id for wanted in work.datasets} | {x.id for x in sources if x.details}
        known = {
            wanted.id: asset
            for wanted in (*work.datasets, *sources)
            if not work.fresh
            and (asset := self._known.get(wanted.id))
            and _is_enough(asset, wanted, is_source=wanted.id not in whole)
        }
        reader = Reader(self._api, self._scanned, known.values())
        await reader.read_tables(
            [x.id for x in sources if x.id not in known and x.id not in whole], detailed=False
        )
        for source in sources:
            asset = reader.assets.get(source.id)
            if asset and asset.state == DROPPED and source.status == "live":
                whole.add(source.id)
        unread = sorted(whole - known.keys())
        await reader.read_tables(unread, detailed=True)
        await reader.read_writers(unread)
        for name in whole.union(source.id for source in sources) - known.keys():
            self._remember(name, reader.assets.get(name))
        forgotten = (wanted.id for wanted in work.datasets if wanted.status == "forgotten")
        return Reading(known | reader.assets, await reader.readers(forgotten))

    def plan(self, work: Work, reading: Reading) -> Plan[Changes]:
        return Planner(work, reading, self._scanned).plan()

    async def write(self, writes: Changes) -> None:
        for name in writes.after:
            self._known.pop(name, None)
        await self._api.delete(writes.deleted)
        for old, new in writes.relabelled:
            await self._api.relabel(old.guid, new.labels - old.labels, old.labels - new.labels)
        guids = await self._api.write([*writes.parts, *writes.processes, *writes.tables])
        for name, asset in writes.after.items():
            self._remember(name, asset and _with_guids(asset, guids))
        if writes.reaches_readers:
            self._known.clear()

    async def owned(self, *, with_deleted: bool = False) -> AsyncIterator[Dataset]:
        async for names in self._api.search(DATASET):
            for stored in (await self._api.by_name(DATASET, names, "attributes")).entities:
                yield listed_dataset(dataset_of(stored.ref), stored.text("acl_type"))

    def _remember(self, name: DatasetId, asset: Asset | None) -> None:
        if asset:
            self._known[name] = asset
        else:
            self._known.pop(name, None)


def _cache_size(asset: Asset) -> int:
    return min(1 + len(asset.columns) + 10 * len(asset.writers), _MAX_CACHED_ENTITIES)


def _is_enough(asset: Asset, wanted: Wanted, *, is_source: bool) -> bool:
    """Return whether a cached asset has all that planning `wanted` needs to know."""
    if not is_source:
        # A description is written only after a fresh read, since someone may have edited it.
        texts = {each.text("description") for each in asset.writers.values()}
        jobs = (each.job_details for each in wanted.writes if each.job_details)
        is_described = all(job.description is None or job.description in texts for job in jobs)
        is_described &= asset.scanned or described_asset(asset, wanted) is asset
        return asset.detailed and is_described and wanted.status != "forgotten"
    # Read before adding a column: another pipeline may have defined the dataset since.
    has_all = len(FlatColumns(wanted, asset.columns, fit_name).shown_as) == len(
        wanted.paths.by_path
    )
    return asset.scanned or (has_all and asset.state != DROPPED)


def _with_guids(asset: Asset, guids: Mapping[Ref, str]) -> Asset:
    """Return the asset with the guids that its newly written entities were given."""

    def stored(entity: Entity) -> Entity:
        return attrs.evolve(entity, guid=guids[entity.ref]) if entity.ref in guids else entity

    return attrs.evolve(
        asset,
        table=stored(asset.table),
        columns={name: stored(column) for name, column in asset.columns.items()},
        writers={ref: stored(process) for ref, process in asset.writers.items()},
    )
