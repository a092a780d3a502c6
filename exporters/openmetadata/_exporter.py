"""The `openmetadata` exporter: its two routes, and what `doctor` asks of it."""

from collections.abc import Sequence

from acl_lineage_pipeline._model.digests import short_hash
from acl_lineage_pipeline._sync import SyncedExporter
from acl_lineage_pipeline.component import Check, Context, Delivery
from acl_lineage_pipeline.errors import DeliveryError
from acl_lineage_pipeline.http import HttpExporter

from ._api import API, DATABASE_SERVICES, OLDEST, Api
from ._config import OpenMetadataConfig
from ._events import OpenLineageRoute
from ._names import entity_name, fqn
from ._target import OpenMetadataTarget

_NEEDS = {
    "native": ("IngestionBotRole", ("Create", "Delete", "EditAll", "ViewAll")),
    "openlineage": ("LineageBotRole", ("EditLineage",)),
}


class OpenMetadataExporter(HttpExporter[OpenMetadataConfig]):
    """Tables, column lineage, role tags and run outcomes in OpenMetadata."""

    Config = OpenMetadataConfig

    def __new__(cls, config: OpenMetadataConfig, context: Context) -> "OpenMetadataExporter":
        """Make the subclass for the route that the config names."""
        return super().__new__(_NativeExporter if config.route == "native" else _EventExporter)

    def __init__(self, config: OpenMetadataConfig, context: Context) -> None:
        super().__init__(config, context)
        context.counters["not_carried"] += 0  # in the status from the start

    @property
    def backend(self) -> str:
        return f"{super().backend} {short_hash([self.config.route, self.config.namespaces])}"

    async def check(self) -> Sequence[Check]:
        # The version needs no token, so it could not prove the key.
        checks, response = await self.probe("GET", f"{API}/users/loggedInUser")
        if response is None:
            return checks
        api = Api(self.http)
        try:
            checks.append(await self._check_version(api))
            checks.append(await self._check_rights(api))
            for namespace, place in self.config.namespaces.items():
                name = fqn(entity_name(place.service))
                found = await api.find(DATABASE_SERVICES, name)
                live = found is not None and not found.get("deleted")
                detail = f"the service {name}" if live else f"there is no database service {name}"
                fix = "" if live else "name it as OpenMetadata does, or run its connector first"
                checks.append(Check(f"namespace {namespace}", live, detail, fix))
        except DeliveryError as error:
            checks.append(Check("API", False, str(error), "check that `endpoint` is OpenMetadata"))
        return checks

    async def _check_version(self, api: Api) -> Check:
        version, oldest = await api.version(), OLDEST[self.config.route]
        if await api.is_before(oldest):
            fix = f"upgrade to OpenMetadata {'.'.join(map(str, oldest))} or later"
            return Check("version", False, version, fix)
        return Check("version", True, version)

    async def _check_rights(self, api: Api) -> Check:
        role, needed = _NEEDS[self.config.route]
        answer = await api.call("GET", "permissions/table") or {}
        allowed = {
            permission["operation"]
            for permission in answer.get("permissions") or ()
            if permission.get("access") in ("allow", "conditionalAllow")
        }
        if "EditAll" in allowed:
            allowed.add("EditLineage")
        if missing := [operation for operation in needed if operation not in allowed]:
            return Check("rights", False, f"lacks {', '.join(missing)}", f"give the bot {role}")
        return Check("rights", True, ", ".join(needed))


class _NativeExporter(OpenMetadataExporter, SyncedExporter[OpenMetadataConfig]):
    """Keeps OpenMetadata in step with the state, through its REST API."""

    serial = True

    def target(self) -> OpenMetadataTarget:
        return OpenMetadataTarget(Api(self.http), self.config)


class _EventExporter(OpenMetadataExporter):
    """Passes each fact on to OpenMetadata's OpenLineage endpoint."""

    uses_definitions = True

    def __init__(self, config: OpenMetadataConfig, context: Context) -> None:
        super().__init__(config, context)
        self._route = OpenLineageRoute(self.http, config.namespaces)

    async def export(self, delivery: Delivery) -> None:
        not_carried = await self._route.export(delivery)
        self.context.counters["not_carried"] += not_carried
