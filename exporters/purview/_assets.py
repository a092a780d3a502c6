"""Keeps the assets of datasets in step with the facts, writing only what differs."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from weakref import WeakValueDictionary

import attrs

from acl_lineage_pipeline.cache import Cache
from acl_lineage_pipeline.datasets import FlatField, diff_tags, field_finder
from acl_lineage_pipeline.facts import Dataset, DatasetId, Fact, Field

from . import _tables as tables
from ._api import DataMap, Found
from ._config import ScannedAsset
from ._model import PROCESS, Entity, Ref
from ._tables import DEFINED, DROPPED, REFERENCED

_SCANNED = "scanned"


@attrs.frozen
class Asset:
    """What stands for a dataset in Purview: this exporter's asset, or a scanner's."""

    ref: Ref
    guid: str
    state: str
    columns: frozenset[str]
    _find: Callable[[str], FlatField | None] = attrs.field(init=False)

    @_find.default
    def _finder(self) -> Callable[[str], FlatField | None]:
        return field_finder(map(Field, sorted(self.columns)))

    def column(self, path: str) -> str:
        """The column that an edge's field is, or is part of."""
        field = self._find(path)
        return field.path if field else path

    def lacking(self, types: Mapping[str, str]) -> dict[str, str]:
        if self.state == _SCANNED:
            return {}
        known = self._find if self.state == DEFINED else self.columns.__contains__
        return {path: data_type for path, data_type in types.items() if not known(path)}


class Assets:
    def __init__(self, api: DataMap, scanned: Mapping[str, Sequence[ScannedAsset]]) -> None:
        self._api = api
        self._scanned = scanned
        self._known: Cache[DatasetId, Asset] = Cache(capacity=200_000)
        # Readers of a dataset run side by side, and must not each create it.
        self._locks: WeakValueDictionary[DatasetId, asyncio.Lock] = WeakValueDictionary()

    def forget(self) -> None:
        self._known.clear()

    async def define(self, dataset: Dataset) -> tuple[Asset, list[str]]:
        """Make it as defined, or mark it dropped. Also returns the processes that write it."""
        async with self._lock(dataset):
            self._known.discard(dataset.id)
            asset, found = await self._read(dataset)
            if asset is None or asset.state != _SCANNED:
                dropped = dataset.lifecycle == "DROP"
                wanted = _as_dropped(dataset, found) if dropped else tables.definition(dataset)
                asset = await self._replace(wanted, found)
            writers = found.entity.links("outputFromProcesses") if found else []
            ours = [link.guid for link in writers if link.type_name == PROCESS]
            return self._remember(dataset, asset), ours

    async def mention(
        self, dataset: Dataset, paths: Iterable[str], definition: Fact | None, *, written: bool
    ) -> Asset | None:
        """Make sure that it is there with these columns. Reading a dropped name gives `None`."""
        types = tables.column_types(dataset, paths)
        async with self._lock(dataset):
            asset = self._known.get(dataset.id)
            if asset is None or asset.state == DROPPED:
                asset = await self._establish(dataset, types, definition, written)
                if asset is None:
                    return None
                self._remember(dataset, asset)
            if lacking := asset.lacking(types):
                await self._api.write(tables.columns(dataset, lacking))
                grown = attrs.evolve(asset, columns=asset.columns.union(lacking))
                asset = self._remember(dataset, grown)
            return asset

    async def _establish(
        self, dataset: Dataset, types: dict[str, str], definition: Fact | None, written: bool
    ) -> Asset | None:
        asset, found = await self._read(dataset)
        if asset and asset.state != DROPPED:
            return asset
        if definition and definition.target and not definition.is_drop:
            return await self._replace(tables.definition(definition.target), found)
        if (asset or definition) and not written:
            return None
        wanted = [tables.table(dataset, REFERENCED), *tables.columns(dataset, types)]
        return await self._replace(wanted, found, whole=False)

    async def _read(self, dataset: Dataset) -> tuple[Asset | None, Found | None]:
        for scanned in self._scanned.get(dataset.namespace, ()):
            name = scanned.name_for(dataset.name)
            if name and (found := await self._api.read(Ref(scanned.type, name))):
                ref = Ref(scanned.type, found.entity.text("qualifiedName") or name)
                names = (link.display_text or "" for link in found.entity.links("columns"))
                return Asset(ref, found.entity.guid, _SCANNED, frozenset(names)), found
        ref = tables.table_ref(dataset)
        if found := await self._api.read(ref):
            state = found.entity.text("acl_state")
            return Asset(ref, found.entity.guid, state, frozenset(found.columns())), found
        return None, None

    async def _replace(
        self, wanted: Sequence[Entity], found: Found | None, *, whole: bool = True
    ) -> Asset:
        """`wanted` is a table and its columns; when `whole`, its other columns are deleted."""
        table, *columns = wanted
        stored_columns = found.columns() if found else {}
        names: Collection[str] = [column.attributes["name"] for column in columns]
        stored = [found.entity if found else None, *map(stored_columns.get, names)]
        pairs = list(zip(wanted, stored, strict=True))
        guids = await self._api.write([new for new, old in pairs if not (old and old.has(new))])
        for new, old in pairs:
            if old:  # labels in a write count only when it creates the asset
                change = diff_tags(old.labels or (), new.labels, ours=tables.is_our_label)
                await self._api.relabel(old.guid, *change)
        if whole:
            gone = sorted(stored_columns.keys() - names)
            await self._api.delete([stored_columns[name].guid for name in gone])
        else:
            names = {*names, *stored_columns}
        guid = found.entity.guid if found else guids[table.ref]
        return Asset(table.ref, guid, table.attributes["acl_state"], frozenset(names))

    def _remember(self, dataset: Dataset, asset: Asset) -> Asset:
        self._known.put(dataset.id, asset, weight=1 + len(asset.columns))
        return asset

    def _lock(self, dataset: Dataset) -> asyncio.Lock:
        return self._locks.setdefault(dataset.id, asyncio.Lock())


def _as_dropped(dataset: Dataset, found: Found | None) -> list[Entity]:
    """Marked, not deleted: tools drop and rebuild a table nightly, and Purview has no restore."""
    stored = found.columns() if found else {}
    types = {name: column.text("data_type") for name, column in stored.items()}
    return [tables.table(dataset, DROPPED), *tables.columns(dataset, types)]
