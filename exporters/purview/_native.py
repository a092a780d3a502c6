"""The native route: one fact as Data Map writes."""

from acl_lineage_pipeline.cache import digest
from acl_lineage_pipeline.component import Delivery
from acl_lineage_pipeline.datasets import read_paths
from acl_lineage_pipeline.errors import Skipped
from acl_lineage_pipeline.facts import Dataset, DatasetId

from . import _processes as processes
from ._api import DataMap, Stored, Vanished
from ._assets import Asset, Assets
from ._config import PurviewConfig
from ._model import PROCESS, Entity

_PARTS_PER_READ = 10


class NativeRoute:
    def __init__(self, api: DataMap, config: PurviewConfig) -> None:
        self._api = api
        self._assets = Assets(api, config.namespaces)

    async def export(self, delivery: Delivery) -> None:
        fact = delivery.fact
        if fact.event_type not in ("DATASET", "RUN_COMPLETE") or not fact.outputs:
            raise Skipped("Purview has no place for a source, a plain read or a failed run")
        await self._api.ensure_types()
        send = self._run if fact.is_run else self._definition
        try:
            for index in dict.fromkeys(fact.outputs):
                await send(delivery, fact.datasets[index])
        except Vanished:
            self._assets.forget()
            raise

    async def _definition(self, delivery: Delivery, target: Dataset) -> None:
        """A DROP too. It leaves the statements' processes: a RENAME's lineage needs them."""
        output, writers = await self._assets.define(target)
        sources = await self._sources(delivery)
        wanted = processes.of_definition(delivery.fact, target, output, sources)
        stored = await self._stored_parts(target, len(writers))
        guids = {asset.ref: asset.guid for asset in sources.values()}

        def is_current(process: Entity) -> bool:
            old = stored.pop(process.ref.qualified_name, None)
            if old is None or not old.has(process) or old.guid not in writers:
                return False
            inputs = {link.guid for link in old.links("inputs")}
            return inputs == {guids[ref] for ref in process.inputs}

        await self._api.write([process for process in wanted if not is_current(process)])
        await self._api.delete([part.guid for part in reversed(stored.values())])

    async def _stored_parts(self, target: Dataset, at_most: int) -> dict[str, Stored]:
        """The processes of the last definition, in order."""
        prefix = processes.definition_prefix(target)
        parts: dict[str, Stored] = {}
        for first in range(1, at_most + 1, _PARTS_PER_READ):
            names = [f"{prefix}{number}" for number in range(first, first + _PARTS_PER_READ)]
            found = await self._api.read_many(PROCESS, names)
            parts |= {name: found[name] for name in names if name in found}
            if names[-1] not in found:
                break
        return parts

    async def _run(self, delivery: Delivery, target: Dataset) -> None:
        fact = delivery.fact
        paths = [
            edge.target_field
            for edge in fact.edges
            if edge.target_field and fact.datasets[edge.target].id == target.id
        ]
        definition = delivery.definitions.get(target.id)
        output = await self._assets.mention(target, paths, definition, written=True)
        sources = await self._sources(delivery)
        wanted = processes.of_run(fact, target, output, sources)
        # With the guids in it, an asset that was deleted and made again is linked again.
        content = digest([wanted, output.guid, sorted(asset.guid for asset in sources.values())])
        if self._assets.written.get(wanted[0].ref) != content:
            self._assets.written.discard(wanted[0].ref)
            await self._api.write(wanted)
            self._assets.written.put(wanted[0].ref, content)

    async def _sources(self, delivery: Delivery) -> dict[DatasetId, Asset]:
        paths, definitions = read_paths(delivery.fact), delivery.definitions
        return {
            source.id: await self._assets.mention(
                source, paths[source.id], definitions.get(source.id), written=False
            )
            for source in delivery.fact.sources
        }
