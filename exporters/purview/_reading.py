"""Reading assets in bulk: tables first, then the processes around them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

import attrs

from acl_lineage_pipeline.facts import DatasetId

from ._api import Answer, DataMap, Detail, StoredEntity
from ._assets import Asset, Entity, Ref
from ._plan import Scanned, scanned_refs
from ._tables import check_name_size, is_our_label, table_ref
from ._types import COLUMN, DATASET, DETAILS, PROCESS

_ATTRIBUTES = {
    DATASET: ("name", "acl_namespace", "acl_type", "acl_state", "acl_roles"),
    COLUMN: ("name", "data_type", "acl_roles"),
    PROCESS: ("name", "acl_namespace", "acl_sql", "acl_accuracy", "columnMapping"),
}


class Reader:
    """Reads the assets of one batch. The `known` ones save it a call to learn their names."""

    def __init__(self, api: DataMap, scanned: Scanned, known: Iterable[Asset]) -> None:
        self._api, self._scanned = api, scanned
        self._refs = {asset.table.guid: asset.table.ref for asset in known}
        self._tables: dict[DatasetId, StoredEntity] = {}
        self.assets: dict[DatasetId, Asset] = {}

    async def read_tables(self, datasets: Collection[DatasetId], *, detailed: bool) -> None:
        """Read each dataset's asset into `assets`: a scanner's if there is one, or else ours."""
        untried = {
            name: [*scanned_refs(name, self._scanned), check_name_size(table_ref(name))]
            for name in datasets
        }
        while untried:
            by_type: dict[str, dict[DatasetId, str]] = defaultdict(dict)
            for name, refs in untried.items():
                ref = refs.pop(0)
                by_type[ref.type][name] = ref.qualified_name
            for type_name, names in by_type.items():
                for name in await self._read_type(type_name, names, detailed):
                    del untried[name]
            untried = {name: refs for name, refs in untried.items() if refs}

    async def _read_type(
        self, type_name: str, names: Mapping[DatasetId, str], detailed: bool
    ) -> list[DatasetId]:
        """Read the assets of one type that have these names, and return the datasets found."""
        scanned = type_name != DATASET
        detail: Detail = "all" if detailed and not scanned else "links"
        answer = await self._api.by_name(type_name, names.values(), detail)
        # Purview lowers the case of some scanners' names.
        stored = {each.ref.qualified_name.lower(): each for each in answer.entities if scanned}
        stored |= {each.ref.qualified_name: each for each in answer.entities}
        found = {
            name: table
            for name, asked in names.items()
            if (table := stored.get(asked) or (stored.get(asked.lower()) if scanned else None))
        }
        # A file's columns hang on a schema of their own.
        links = (link.guid for table in found.values() for link in table.links("tabular_schema"))
        schemas = {each.guid: each for each in (await self._api.by_guid(links, "links")).entities}
        for name, table in found.items():
            owner = (
                next((schemas.get(x.guid) for x in table.links("tabular_schema")), None) or table
            )
            others = (x for x in table.links("outputFromProcesses") if x.type_name != PROCESS)
            self._tables[name], self._refs[table.guid] = table, table.ref
            self.assets[name] = Asset(
                _entity(table),
                _columns(owner, answer if detail == "all" else Answer()),
                other_writers=frozenset(link.display_text or "" for link in others),
                scanned=scanned,
                detailed=False,
            )
        return list(found)

    async def read_writers(self, datasets: Collection[DatasetId]) -> None:
        """Add our processes into these datasets to their assets, which were read in detail."""
        guids = {name: self._linked(name, "outputFromProcesses") for name in datasets}
        processes = await self._processes(guid for some in guids.values() for guid in some)
        for name in guids.keys() & self.assets.keys():
            found = filter(None, map(processes.get, guids[name]))
            writers = {process.ref: process for process in found}
            self.assets[name] = attrs.evolve(self.assets[name], writers=writers, detailed=True)

    async def readers(self, datasets: Iterable[DatasetId]) -> dict[Ref, Entity]:
        """Read our processes that have one of these datasets as an input."""
        guids = (guid for name in datasets for guid in self._linked(name, "inputToProcesses"))
        return {process.ref: process for process in (await self._processes(guids)).values()}

    def _linked(self, name: DatasetId, relationship: str) -> list[str]:
        """Return the guids of our processes that a dataset's asset has this relationship to."""
        links = self._tables[name].links(relationship) if name in self._tables else []
        return [link.guid for link in links if link.type_name == PROCESS]

    async def _processes(self, guids: Iterable[str]) -> dict[str, Entity]:
        """Read processes by guid, with their inputs and output resolved to names."""
        stored = (await self._api.by_guid(guids, "links")).entities
        ends = (x.guid for each in stored for x in (*each.links("inputs"), *each.links("outputs")))
        unknown = await self._api.by_guid((g for g in ends if g not in self._refs), "attributes")
        self._refs |= {each.guid: each.ref for each in unknown.entities}

        def linked(process: StoredEntity, relationship: str) -> list[Ref]:
            return [self._refs[x.guid] for x in process.links(relationship) if x.guid in self._refs]

        return {
            each.guid: attrs.evolve(
                _entity(each),
                inputs=frozenset(linked(each, "inputs")),
                output=next(iter(linked(each, "outputs")), None),
            )
            for each in stored
        }


def _entity(stored: StoredEntity, table: Ref | None = None) -> Entity:
    """Convert a stored entity, keeping only the attributes and labels that we write."""
    attributes = {name: stored.text(name) for name in _ATTRIBUTES.get(stored.type_name, ())}
    optional = ("description", *DETAILS[stored.type_name]) if stored.type_name in DETAILS else ()
    attributes |= {name: stored.text(name) for name in optional if stored.text(name)}
    labels = filter(is_our_label, stored.labels or ()) if stored.type_name != PROCESS else ()
    return Entity(stored.ref, attributes, frozenset(labels), table=table, guid=stored.guid)


def _columns(owner: StoredEntity, answer: Answer) -> dict[str, Entity]:
    """Return a table's columns by name, in full if the answer has them."""
    columns = {}
    for link in owner.links("columns"):
        if stored := answer.referred_entities.get(link.guid):
            columns[stored.text("name")] = _entity(stored, owner.ref)
        else:  # only its name was read, so it stands under its guid and is never written
            name = link.display_text or ""
            columns[name] = Entity(Ref(link.type_name, link.guid), {"name": name}, guid=link.guid)
    return columns
