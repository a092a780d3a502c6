"""The native route: Purview's Data Map under the shared loop."""

from collections.abc import AsyncIterator, Mapping

import attrs

from acl_lineage_pipeline._cache import Cache
from acl_lineage_pipeline._model import Wanted
from acl_lineage_pipeline._sync import Plan, Target, Work
from acl_lineage_pipeline._sync.flat_columns import FlatColumns
from acl_lineage_pipeline.facts import Dataset, DatasetId, Fact

from ._api import DataMap
from ._assets import DROPPED, Asset, Entity, Ref, Seen
from ._changes import Changes
from ._plan import Planner, Scanned, named_sources
from ._reading import Reading
from ._tables import dataset_of, fitted, table_ref
from ._types import DATASET

_MAX_REMEMBERED_ENTITIES = 100_000
_REMEMBERED_SECONDS = 60.0


class PurviewTarget(Target[Seen, Changes]):
    """No write names what people add, so what was just read or written can be trusted a while."""

    cannot_forget = (
        "Purview may keep deleted assets and their history, and a scanner's assets are left alone."
    )

    def __init__(self, api: DataMap, scanned: Scanned) -> None:
        self._api, self._scanned = api, scanned
        self._known: Cache[DatasetId, Asset] = Cache(_MAX_REMEMBERED_ENTITIES, _REMEMBERED_SECONDS)

    def name_of(self, dataset: Dataset) -> Ref:
        return table_ref(dataset.id)

    def skips(self, fact: Fact) -> str | None:
        if fact.event_type in ("NAMESPACE", "RUN_FAIL", "RUN_ABORT") or not fact.outputs:
            return "Purview has no place for a source, a plain read or a failed run"
        return None

    async def read(self, work: Work) -> Seen:
        whole, sources = {wanted.id for wanted in work.datasets}, named_sources(work)
        known = {
            wanted.id: asset
            for wanted in (*work.datasets, *sources)
            if not work.fresh
            and (asset := self._known.get(wanted.id))
            and _will_do(asset, wanted, is_source=wanted.id not in whole)
        }
        reading = Reading(self._api, self._scanned, known.values())
        await reading.read_tables([s.id for s in sources if s.id not in known], detailed=False)
        for source in sources:
            asset = reading.assets.get(source.id)
            if asset and asset.state == DROPPED and source.status == "live":
                whole.add(source.id)
        unread = sorted(whole - known.keys())
        await reading.read_tables(unread, detailed=True)
        await reading.read_writers(unread)
        for name in whole.union(source.id for source in sources) - known.keys():
            self._remember(name, reading.assets.get(name))
        forgotten = (wanted.id for wanted in work.datasets if wanted.status == "forgotten")
        return Seen(known | reading.assets, await reading.readers(forgotten))

    def plan(self, work: Work, seen: Seen) -> Plan[Changes]:
        return Planner(work, seen, self._scanned).plan()

    async def write(self, writes: Changes) -> None:
        for name in writes.after:
            self._known.discard(name)
        await self._api.delete(writes.deleted)
        for old, new in writes.relabelled:
            await self._api.relabel(old.guid, new.labels - old.labels, old.labels - new.labels)
        guids = await self._api.write([*writes.parts, *writes.processes, *writes.tables])
        for name, asset in writes.after.items():
            self._remember(name, asset and _with_guids(asset, guids))
        if writes.reaches_readers:
            self._known.clear()

    async def owned(self) -> AsyncIterator[Dataset]:
        async for names in self._api.search(DATASET):
            for stored in (await self._api.by_name(DATASET, names, "attributes")).entities:
                namespace, name = dataset_of(stored.ref)
                physical = not namespace.startswith("acl://") or "/source/" in namespace
                kind = stored.text("acl_type")
                yield Dataset(namespace=namespace, name=name, type=kind, physical=physical)

    def _remember(self, name: DatasetId, asset: Asset | None) -> None:
        if asset:
            self._known.put(name, asset, 1 + len(asset.columns) + 10 * len(asset.writers))
        else:
            self._known.discard(name)


def _will_do(asset: Asset, wanted: Wanted, *, is_source: bool) -> bool:
    if not is_source:
        return asset.detailed and wanted.status != "forgotten"
    # Read before adding a column: another instance may have defined the dataset since.
    has_all = len(FlatColumns(wanted, asset.columns, fitted).shown_as) == len(wanted.paths.by_path)
    return asset.scanned or (has_all and asset.state != DROPPED)


def _with_guids(asset: Asset, guids: Mapping[Ref, str]) -> Asset:
    def stored(entity: Entity) -> Entity:
        return attrs.evolve(entity, guid=guids[entity.ref]) if entity.ref in guids else entity

    return attrs.evolve(
        asset,
        table=stored(asset.table),
        columns={name: stored(column) for name, column in asset.columns.items()},
        writers={ref: stored(process) for ref, process in asset.writers.items()},
    )
