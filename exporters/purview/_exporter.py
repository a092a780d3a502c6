"""The `purview` exporter: its two routes, and what `doctor` asks of it."""

import attrs

from acl_lineage_pipeline._model.datasets import completed
from acl_lineage_pipeline._model.digests import short_hash
from acl_lineage_pipeline._sync import SyncedExporter
from acl_lineage_pipeline.component import Check, Context, Delivery
from acl_lineage_pipeline.errors import DeliveryError, Rejected
from acl_lineage_pipeline.http import HttpExporter, Keys, segment
from acl_lineage_pipeline.openlineage import render_json

from ._api import API, DataMap
from ._config import PurviewConfig
from ._entra import Entra
from ._target import PurviewTarget

_TOKEN_TTL = 60.0  # well inside the five minutes by which azure-identity renews early
_ACCELERATOR_ANSWER = b"Successfully ingested OpenLineage event"


class PurviewExporter(HttpExporter[PurviewConfig]):
    """Microsoft Purview: assets, column lineage and role tags through the Data Map API."""

    Config = PurviewConfig

    def __new__(cls, config: PurviewConfig, context: Context) -> "PurviewExporter":
        """Make the subclass for the route that the config names."""
        return super().__new__(_NativeExporter if config.route == "native" else _EventExporter)

    def __init__(self, config: PurviewConfig, context: Context) -> None:
        self._entra = Entra(config.entra, config) if config.entra else None
        super().__init__(config, context)
        self._api = DataMap(self.http, config.collection)

    def keys(self) -> Keys | None:
        return Keys("entra", self._entra.token, _TOKEN_TTL) if self._entra else None

    @property
    def backend(self) -> str:
        url = self.http.url(API if self.config.route == "native" else self.config.path)
        return f"{url} {short_hash([self.config.collection, self.config.namespaces])}"

    async def start(self) -> None:
        if self._entra:
            self._entra.open()
        await super().start()

    async def shutdown(self) -> None:
        await super().shutdown()
        if self._entra:
            await self._entra.close()

    async def check(self) -> list[Check]:
        checks = []
        if self._entra:
            try:
                await self._entra.token()
            except DeliveryError as error:
                return [Check("sign-in", False, str(error), "check `entra` and its secret")]
            checks.append(Check("sign-in", True, "Entra gave a token"))
        if self.config.route == "openlineage":
            # Not an event, so nothing is stored; a front refuses it only after reading the key.
            expect = (*range(200, 300), 400, 422)
            found, _ = await self.probe("POST", self.config.path, json={}, expect=expect)
            return checks + found
        found, response = await self.probe("GET", f"{API}/types/typedef/name/DataSet")
        if response is None:
            return checks + found
        return checks + found + await self._check_types() + await self._check_collection()

    async def _check_collection(self) -> list[Check]:
        if not (name := self.config.collection):
            return []
        path = f"account/collections/{segment(name)}?api-version=2019-11-01-preview"
        fix = "set `collection` to the collection's id, which is not its display name"
        try:
            response = await self.http.request("GET", path, accept=(401, 403, 404))
        except DeliveryError as error:
            return [Check("collection", False, str(error), fix)]
        if response.status_code == 404:
            return [Check("collection", False, f"no collection {name}", fix)]
        # A Data Curator need not have the right to read the account's collections.
        return [Check("collection", True, "present" if response.is_success else "not readable")]

    async def _check_types(self) -> list[Check]:
        scanned = {asset.type for assets in self.config.namespaces.values() for asset in assets}
        try:
            changes = await self._api.type_changes()
            unknown = [name for name in sorted(scanned) if not await self._api.read_type(name)]
        except DeliveryError as error:
            fix = "check `endpoint`, and that nothing else defines a type named acl_*"
            return [Check("asset types", False, str(error), fix)]
        state = "to be created or extended with the first fact" if changes else "present"
        checks = [Check("asset types", True, f"{state}; only a write proves Data Curator")]
        fix = "copy the type from a scanned asset into `namespaces`"
        return checks + [Check("namespaces", False, f"no type {name}", fix) for name in unknown]


class _NativeExporter(PurviewExporter, SyncedExporter[PurviewConfig]):
    """Keeps Purview in step with the state, through the Data Map API."""

    def target(self) -> PurviewTarget:
        return PurviewTarget(self._api, self.config.namespaces)


class _EventExporter(PurviewExporter):
    """Passes each fact on to an OpenLineage endpoint in front of Purview."""

    all_event_types = True
    uses_definitions = True

    async def export(self, delivery: Delivery) -> None:
        fact = delivery.fact
        if fact.is_run:
            whole = (completed(each, delivery.definitions) or each for each in fact.datasets)
            fact = attrs.evolve(fact, datasets=tuple(whole))
        response = await self.http.request("POST", self.config.path, content=render_json(fact))
        if _ACCELERATOR_ANSWER in response.content:
            raise Rejected(
                "this is the Databricks solution accelerator, which answers 200 and drops every "
                "event that is not from Databricks: use `route: native`"
            )
