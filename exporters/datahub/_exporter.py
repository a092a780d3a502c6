"""The exporter: it picks the route, and answers `doctor`."""

import re
from collections.abc import Sequence

from acl_lineage_pipeline.cache import short_hash
from acl_lineage_pipeline.component import Check, Context, Delivery
from acl_lineage_pipeline.datasets import ROLE_TAG_PREFIX
from acl_lineage_pipeline.errors import DeliveryError
from acl_lineage_pipeline.http import HttpExporter

from ._api import READ_PATH, WRITE_PATH, EntityApi
from ._config import DataHubConfig
from ._events import OpenLineageRoute
from ._native import NativeRoute
from ._urns import Names

_OLDEST_NATIVE = (1, 2)
_WRITTEN_TYPES = (
    "dataset",
    "tag",
    "dataFlow",
    "dataJob",
    "dataProcessInstance",
    "dataPlatform",
    "dataPlatformInstance",
)


class DataHubExporter(HttpExporter[DataHubConfig]):
    """Datasets, role tags, column lineage and runs in DataHub."""

    Config = DataHubConfig
    uses_definitions = True

    def __init__(self, config: DataHubConfig, context: Context) -> None:
        super().__init__(config, context)
        names = Names(config)
        self._native = NativeRoute(EntityApi(self.http), names)
        self._openlineage = OpenLineageRoute(self.http, names, context.counters)
        # Facts about different datasets still share sources, tags and flows. One ordered batch
        # at a time keeps them from undoing each other's conditional writes.
        self.batches = self.serial = config.route == "native"

    @property
    def backend(self) -> str:
        naming = [self.config.route, self.config.env, self.config.namespaces]
        return f"{super().backend} {short_hash(naming)}"

    async def export(self, delivery: Delivery) -> None:
        await self._openlineage.send(delivery)

    async def export_batch(self, deliveries: Sequence[Delivery]) -> Sequence[DeliveryError | None]:
        outcomes = await self._native.send(deliveries)
        for delivery, error in zip(deliveries, outcomes, strict=True):
            if error is None and (target := delivery.fact.target):
                others = [tag for tag in target.tags if not tag.key.startswith(ROLE_TAG_PREFIX)]
                self.context.counters["not_carried"] += len(others)
        return outcomes

    async def check(self) -> Sequence[Check]:
        checks, answer = await self.probe("POST", READ_PATH, json={})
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
        match self.http.json(await self.http.request("GET", "config")):
            case {"versions": {"acryldata/datahub": {"version": str(version)}}}:
                number = re.match(r"v(\d{1,4})\.(\d{1,4})\.", version)
            case _:
                return Check("version", True, "not reported")
        # DataHub Cloud counts its releases from v0.3, apart from the open-source ones.
        known = number is not None and not version.startswith("v0.3.")
        too_old = number and known and (int(number[1]), int(number[2])) < _OLDEST_NATIVE
        if too_old and self.config.route == "native":
            fix = "upgrade to DataHub 1.2 or later, or set `route: openlineage`"
            return Check("version", False, self.http.quote(version), fix)
        return Check("version", True, self.http.quote(version))

    async def _check_rights(self) -> Check:
        """DataHub authorises a write by its entity types, so an empty one tests the policy."""
        nothing: dict[str, list[object]] = {kind: [] for kind in _WRITTEN_TYPES}
        response = await self.http.request("POST", WRITE_PATH, json=nothing, accept=(403,))
        if response.status_code == 403:
            fix = "give the token's user the Edit Entity privilege on all resources"
            return Check("rights", False, self.http.describe(response), fix)
        return Check("rights", True, "may write")
