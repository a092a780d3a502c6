"""Keeps the assets of datasets in step with the facts, writing only what differs."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import attrs

from acl_lineage_pipeline.cache import Cache, Locks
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

    def lacking(self, types: Mapping[str, str], *, past_definition: bool) -> dict[str, str]:
        if self.state == _SCANNED or (
            self.state == DEFINED and self.columns and not past_definition
        ):
            return {}
        known = self._find if self.state == DEFINED else self.columns.__contains__
        return {path: data_type for path, data_type in types.items() if not known(path)}


class Assets:
    def __init__(self, api: DataMap, scanned: Mapping[str, Sequence[ScannedAsset]]) -> None:
        self._api = api
        self._scanned = scanned
        self._known: Cache[DatasetId, Asset] = Cache(capacity=200_000)
        self.written: Cache[Ref, bytes] = Cache()
        """The digests of the statements' processes that Purview is known to have."""
        # Readers of a dataset run side by side, and must not each create it.
        self._locks = Locks()

    def forget(self) -> None:
        self._known.clear()
        self.written.clear()

    async def define(self, dataset: Dataset) -> tuple[Asset, list[str]]:
        """Make it as defined, or mark it dropped. Also returns the processes that wrote it."""
        async with self._locks[dataset.id]:
            self._known.discard(dataset.id)
            asset, found = await self._read(dataset)
            dropped = dataset.lifecycle == "DROP"
            if asset is None or asset.state != _SCANNED:
                wanted = _as_dropped(dataset, found) if dropped else tables.definition(dataset)
                asset = await self._replace(wanted, found)
            elif dropped:  # it cannot be marked, so nothing would tell its next life from this one
                await self._delete_processes(_writers(found))
            return self._remember(dataset, asset), _writers(found)

    async def mention(
        self, dataset: Dataset, paths: Iterable[str], definition: Fact | None, *, written: bool
    ) -> Asset:
        """Make sure that it is there with these columns. Only a write revives a dropped name."""
        types = tables.column_types(dataset, paths)
        # A view may go on naming a column that its source's definition has removed.
        may_grow = written or dataset.physical
        async with self._locks[dataset.id]:
            asset = self._known.get(dataset.id)
            # Read before adding a column: another instance may have defined it since.
            if (
                asset is None
                or asset.state == DROPPED
                or asset.lacking(types, past_definition=may_grow)
            ):
                self._known.discard(dataset.id)
                asset = await self._establish(dataset, types, definition, written)
                self._remember(dataset, asset)
            if lacking := asset.lacking(types, past_definition=may_grow):
                await self._api.write(tables.columns(dataset, lacking))
                grown = attrs.evolve(asset, columns=asset.columns.union(lacking))
                asset = self._remember(dataset, grown)
            return asset

    async def _establish(
        self, dataset: Dataset, types: dict[str, str], definition: Fact | None, written: bool
    ) -> Asset:
        asset, found = await self._read(dataset)
        if asset and asset.state != DROPPED:
            return asset
        if definition and definition.target and not definition.is_drop:
            return await self._replace(tables.definition(definition.target), found)
        if asset and not written:
            return asset
        state = DROPPED if definition and not written else REFERENCED
        wanted = [tables.table(dataset, state), *tables.columns(dataset, types)]
        return await self._replace(wanted, found)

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

    async def _replace(self, wanted: Sequence[Entity], found: Found | None) -> Asset:
        """`wanted` is a table and all its columns."""
        table, *columns = wanted
        names = frozenset(column.attributes["name"] for column in columns)
        state = table.attributes["acl_state"]
        if found is None:
            return Asset(table.ref, (await self._api.write(wanted))[table.ref], state, names)
        if found.entity.text("acl_state") == DROPPED != state:  # a new table under the old name
            await self._delete_processes(_writers(found))
        stored = found.columns()
        await self._api.delete([stored[name].guid for name in sorted(stored.keys() - names)])
        # The table's state goes last: a second try takes it to mean that the rest is done.
        pairs = [(column, stored.get(column.attributes["name"])) for column in columns]
        pairs.append((table, found.entity))
        for new, old in pairs:
            if old:  # labels in a write count only when it creates the asset
                change = diff_tags(old.labels or (), new.labels, ours=tables.is_our_label)
                await self._api.relabel(old.guid, *change)
        await self._api.write([new for new, old in pairs if not (old and old.has(new))])
        return Asset(table.ref, found.entity.guid, state, names)

    async def _delete_processes(self, guids: Sequence[str]) -> None:
        if guids:
            self.written.clear()
            await self._api.delete(guids)

    def _remember(self, dataset: Dataset, asset: Asset) -> Asset:
        self._known.put(dataset.id, asset, weight=1 + len(asset.columns))
        return asset


def _writers(found: Found | None) -> list[str]:
    links = found.entity.links("outputFromProcesses") if found else []
    return [link.guid for link in links if link.type_name == PROCESS]


def _as_dropped(dataset: Dataset, found: Found | None) -> list[Entity]:
    """Marked, not deleted: tools drop and rebuild a table nightly, and Purview has no restore."""
    stored = found.columns() if found else {}
    types = {name: column.text("data_type") for name, column in stored.items()}
    return [tables.table(dataset, DROPPED), *tables.columns(dataset, types)]
