"""DataHub's OpenAPI v3 entity routes: read many aspects, and write many if they are unchanged."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import httpx
import msgspec

from acl_lineage_pipeline.errors import Rejected, Retryable
from acl_lineage_pipeline.http import Backend

Json = dict[str, Any]
AspectId = tuple[str, str]
"""An entity's URN and an aspect's name."""

READ_PATH = "openapi/v3/entity/generic/batchGet?systemMetadata=true"
WRITE_PATH = "openapi/v3/entity/generic?async=false"
RUN_EVENT = "dataProcessInstanceRunEvent"


class Aspect(NamedTuple):
    value: Json | None
    version: str | None
    """In a write, the version that it must replace; `None` replaces any."""


ABSENT = Aspect(None, "-1")


class Conflict(Exception):
    """Someone wrote an aspect between our read and our write."""


class _Version(msgspec.Struct):
    version: str = "1"


class _Listed(msgspec.Struct, rename="camel"):
    value: Json
    system_metadata: _Version | None = None


_ANSWER = msgspec.json.Decoder(dict[str, list[dict[str, str | _Listed]]])


class EntityApi:
    def __init__(self, http: Backend) -> None:
        self._http = http

    async def read(self, wanted: Collection[AspectId]) -> dict[AspectId, Aspect]:
        body = _by_entity((aspect_id, {}) for aspect_id in wanted)
        found = self._listed(await self._http.request("POST", READ_PATH, json=body))
        return {aspect_id: found.get(aspect_id, ABSENT) for aspect_id in wanted}

    async def write(self, changes: Mapping[AspectId, Aspect]) -> None:
        """Return only once DataHub has shown that it holds every change."""
        body = _by_entity((aspect_id, _upsert(aspect)) for aspect_id, aspect in changes.items())
        response = await self._http.request("POST", WRITE_PATH, json=body, accept=(412,))
        if response.status_code == 412:
            raise Conflict
        # The answer may leave out a write that changed nothing. Run events are indexed later,
        # so they cannot be read back; the run's other aspects vouch for them.
        listed = self._listed(response) if response.status_code == 200 else {}
        unlisted = [key for key in changes if key not in listed and key[1] != RUN_EVENT]
        for (urn, name), stored in (await self.read(unlisted) if unlisted else {}).items():
            if stored.value != changes[urn, name].value:
                raise Retryable(
                    f"DataHub answered {response.status_code} but did not store {name} of {urn}",
                    outage=False,
                )

    def _listed(self, response: httpx.Response) -> dict[AspectId, Aspect]:
        try:
            answer = _ANSWER.decode(response.content)
        except msgspec.DecodeError:
            raise Rejected(
                f"HTTP {response.status_code}, but not with DataHub's list of entities: "
                "the native route needs the metadata service of DataHub 1.2 or later"
            ) from None
        return {
            (str(entity.get("urn")), name): Aspect(
                aspect.value, (aspect.system_metadata or _Version()).version
            )
            for entities in answer.values()
            for entity in entities
            for name, aspect in entity.items()
            if isinstance(aspect, _Listed)
        }


def _upsert(aspect: Aspect) -> Json:
    if aspect.version is None:
        return {"value": aspect.value}
    return {"value": aspect.value, "headers": {"If-Version-Match": aspect.version}}


def _by_entity(aspects: Iterable[tuple[AspectId, Json]]) -> dict[str, list[Json]]:
    entities: dict[str, Json] = {}
    for (urn, name), aspect in aspects:
        entities.setdefault(urn, {"urn": urn})[name] = aspect
    by_type: dict[str, list[Json]] = {}
    for urn, entity in entities.items():
        by_type.setdefault(urn.split(":", 3)[2], []).append(entity)
    return by_type
