"""The `datahub` exporter: its two routes, and what `doctor` asks of it."""

from collections.abc import Sequence

from acl_lineage_pipeline._model.digests import short_hash
from acl_lineage_pipeline._sync import SyncedExporter
from acl_lineage_pipeline.component import Check, Context, Delivery
from acl_lineage_pipeline.errors import DeliveryError
from acl_lineage_pipeline.http import HttpExporter

from ._api import ASPECTS, READ_PATH, WRITE_PATH, Aspect, EntityApi, Json, upserts
from ._config import DataHubConfig
from ._events import OpenLineageRoute
from ._target import DataHubTarget
from ._urns import Names

_NO_SUCH_VERSION = "-2"


class DataHubExporter(HttpExporter[DataHubConfig]):
    """Writes datasets, role tags, column lineage and runs to DataHub."""

    Config = DataHubConfig

    def __new__(cls, config: DataHubConfig, context: Context) -> "DataHubExporter":
        """Make the subclass for the route that the config names."""
        return super().__new__(_NativeExporter if config.route == "native" else _EventExporter)

    def __init__(self, config: DataHubConfig, context: Context) -> None:
        super().__init__(config, context)
        self._api, self._names = EntityApi(self.http), Names(config)

    @property
    def backend(self) -> str:
        naming = [self.config.route, self.config.env, self.config.namespaces]
        return f"{super().backend} {short_hash(naming)}"

    async def check(self) -> Sequence[Check]:
        checks, answer = await self.probe("POST", READ_PATH, json={}, reads=True)
        if answer is None:
            return checks
        try:
            checks.append(await self._check_version())
            if checks[-1].ok and self.config.route == "native":
                checks.append(await self._check_rights())
        except DeliveryError as error:
            fix = "point `endpoint` at the metadata service, or at the frontend's /api/gms"
            checks.append(Check("API", False, str(error), fix))
        return checks

    async def _check_version(self) -> Check:
        version = self.http.quote(await self._api.version()) or "not reported"
        if self.config.route == "native" and await self._api.is_before(1, 2):
            fix = "upgrade to DataHub 1.2 or later, or set `route: openlineage`"
            return Check("version", False, version, fix)
        return Check("version", True, version)

    async def _check_rights(self) -> Check:
        """Check that the token may write and that conditions are obeyed, without changing anything.

        Up to 1.6 DataHub authorises a write by its entity types, and from 1.7 by each URN. So this
        names every type, and updates one dataset on a condition that cannot hold.
        """
        body: dict[str, list[Json]] = {kind: [] for kind in ASPECTS}
        async for page in self._api.search(["dataset"], {}):
            for urn, entity in (await self._api.read(page[:10], fresh=True)).items():
                if status := entity.get("status"):
                    body |= upserts({(urn, "status"): Aspect(status.value, _NO_SUCH_VERSION)})
            break
        response = await self.http.request("POST", WRITE_PATH, json=body, accept=(403, 412))
        if response.status_code == 403:
            fix = "give the token's user the Edit Entity privilege on all resources"
            return Check("rights", False, self.http.describe(response), fix)
        if body["dataset"] and response.status_code != 412:
            detail = (
                "the server ignores `If-Version-Match`, so we could undo an edit made meanwhile"
            )
            return Check("version guard", False, detail, "upgrade DataHub")
        detail = "may update" if body["dataset"] else "may write; there is no dataset to update"
        return Check("rights", True, detail)


class _NativeExporter(DataHubExporter, SyncedExporter[DataHubConfig]):
    """Keeps DataHub in step with the state, through its entity API."""

    # Facts about different datasets still share sources, tags and flows. One ordered batch at a
    # time keeps them from undoing each other's conditional writes.
    serial = True

    def target(self) -> DataHubTarget:
        return DataHubTarget(self._api, self._names, self.context)


class _EventExporter(DataHubExporter):
    """Passes each fact on to DataHub's OpenLineage endpoint."""

    uses_definitions = True

    def __init__(self, config: DataHubConfig, context: Context) -> None:
        super().__init__(config, context)
        self._route = OpenLineageRoute(self.http, self._names, context.counters)

    async def export(self, delivery: Delivery) -> None:
        await self._route.send(delivery)
