"""Calls to DataHub's OpenAPI routes, which read, write and search many entities at a time."""

import re
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import httpx
import msgspec
from cachetools import TTLCache

from acl_lineage_pipeline._sync import StaleRead
from acl_lineage_pipeline.errors import Rejected, Retryable
from acl_lineage_pipeline.http import Backend

Json = dict[str, Any]
AspectId = tuple[str, str]
"""An entity's URN and an aspect's name."""

READ_PATH = "openapi/v3/entity/generic/batchGet?systemMetadata=true"
WRITE_PATH = "openapi/v3/entity/generic?async=false&systemMetadata=true"
TIME_SERIES = ("dataProcessInstanceRunEvent", "assertionRunEvent", "datasetProfile", "operation")
"""The aspects that each write adds a point to. They have no version, and cannot be read back."""
ASPECTS = {
    "dataPlatform": "dataPlatformInfo",
    "dataPlatformInstance": "dataPlatformInstanceProperties",
    "tag": "status tagProperties",
    "dataFlow": "status dataFlowInfo",
    "dataJob": "status dataJobInfo dataJobInputOutput dataTransformLogic ownership",
    "dataset": "status datasetProperties subTypes dataPlatformInstance browsePathsV2 "
    "schemaMetadata editableSchemaMetadata globalTags upstreamLineage ownership",
    "assertion": "assertionInfo dataPlatformInstance",
    "dataProcessInstance": "dataProcessInstanceProperties dataProcessInstanceRelationships "
    "dataProcessInstanceInput dataProcessInstanceOutput",
}
"""What we read of each type of entity. The types are written in this order, so that a dataset is
marked as dropped or renewed only once its tasks have been cleared."""

_ENTITIES_PER_READ = 200
_ASPECTS_PER_WRITE = 1000
_BYTES_PER_WRITE = 4 << 20
_SEARCH_PAGE = 500
_CACHE_BYTES = 8 << 20
_CACHE_SECONDS = 60


class Aspect(NamedTuple):
    """An aspect's value and version. In a write, the version is the one that it must replace."""

    value: Json | None
    version: str | None


ABSENT = Aspect(None, "-1")
Entity = dict[str, Aspect]


class _Version(msgspec.Struct):
    version: str = "1"


class _StoredAspect(msgspec.Struct, rename="camel"):
    value: Json
    system_metadata: _Version | None = None


_decode_answer = msgspec.json.Decoder(dict[str, list[dict[str, str | _StoredAspect]]]).decode
_decode_entity = msgspec.msgpack.Decoder(Entity).decode


def entity_type(urn: str) -> str:
    return urn.split(":", 3)[2]


class EntityApi:
    """A client for one DataHub, which caches entities for a minute and writes conditionally."""

    def __init__(self, http: Backend) -> None:
        self._http = http
        self._cache: TTLCache[str, bytes] = TTLCache(
            _CACHE_BYTES,
            _CACHE_SECONDS,
            getsizeof=lambda packed: min(len(packed) + 500, _CACHE_BYTES),
        )
        self._served_from_cache: set[str] = set()
        self._version: str | None = None

    async def read(self, urns: Iterable[str], *, fresh: bool) -> dict[str, Entity]:
        """Read entities by URN, from the cache unless `fresh`. A missing one has no aspects."""
        cached = {urn: None if fresh else self._cache.get(urn) for urn in urns}
        entities = {urn: _decode_entity(packed) for urn, packed in cached.items() if packed}
        unread = [urn for urn in cached if urn not in entities]
        self._served_from_cache.update(entities)
        self._served_from_cache.difference_update(unread)
        for start in range(0, len(unread), _ENTITIES_PER_READ):
            chunk = unread[start : start + _ENTITIES_PER_READ]
            body = _by_entity(
                ((urn, name), {}) for urn in chunk for name in ASPECTS[entity_type(urn)].split()
            )
            found = _parse_entities(
                await self._http.request("POST", READ_PATH, json=body, reads=True)
            )
            for urn in chunk:
                entities[urn] = found.get(urn, {})
                self._remember(urn, entities[urn])
        return entities

    def _remember(self, urn: str, entity: Entity) -> None:
        self._cache[urn] = msgspec.msgpack.encode(entity)

    async def write(self, changes: Mapping[AspectId, Aspect]) -> None:
        """Write aspects, and return only once DataHub has shown that it holds them all.

        If an aspect is no longer at the version that it names, this raises `StaleRead`.
        """
        try:
            await self._check_versions(changes)
            for chunk in _chunks(changes):
                await self._write(chunk)
        except BaseException:
            self._cache.clear()
            raise
        finally:
            self._served_from_cache.clear()

    async def _check_versions(self, changes: Mapping[AspectId, Aspect]) -> None:
        """Read again what was planned from the cache, and raise `StaleRead` if it has changed.

        Some servers ignore `If-Version-Match`, and there this is all that protects people's edits.
        """
        cached = [
            key for key, x in changes.items() if x.version and key[0] in self._served_from_cache
        ]
        stored = await self.read((urn for urn, _ in cached), fresh=True)
        for urn, name in cached:
            if stored[urn].get(name, ABSENT).version != changes[urn, name].version:
                raise StaleRead("others keep changing the same entities in DataHub")

    async def _write(self, changes: Mapping[AspectId, Aspect]) -> None:
        """Make one write, and read back any aspect that its answer does not list."""
        body = upserts(changes)
        response = await self._http.request("POST", WRITE_PATH, json=body, accept=(412,))
        if response.status_code == 412:
            raise StaleRead("HTTP 412: others keep changing the same entities in DataHub")
        listed = (
            _parse_entities(response) if response.status_code == 200 and response.content else {}
        )
        for urn, written in listed.items():
            if packed := self._cache.get(urn):
                self._remember(urn, _decode_entity(packed) | written)
        # The answer may leave out a write that changed nothing.
        unlisted = [
            (urn, name) for urn, name in changes if name not in (*TIME_SERIES, *listed.get(urn, ()))
        ]
        stored = await self.read((urn for urn, _ in unlisted), fresh=True)
        for urn, name in unlisted:
            if stored[urn].get(name, ABSENT).value != changes[urn, name].value:
                raise Retryable(
                    f"DataHub answered {response.status_code} but did not store {name} of {urn}",
                    outage=False,
                )

    async def search(
        self,
        types: Collection[str],
        any_of: Mapping[str, Collection[str]],
        *,
        with_deleted: bool = False,
    ) -> AsyncIterator[list[str]]:
        """Yield pages of the URNs that have, in any field of `any_of`, one of its values.

        DataHub 1.2 has no filter, and gives every entity of these types.
        """
        criteria = [
            {"criteria": [{"field": field, "values": list(values), "condition": "EQUAL"}]}
            for field, values in any_of.items()
            if values
        ]
        body = {"entities": list(types)} | ({"filter": {"and": criteria}} if criteria else {})
        params = {"count": str(_SEARCH_PAGE), "skipCache": "true"}
        params |= {"includeSoftDelete": "true"} if with_deleted else {}
        while True:
            page = await self._get("POST", "openapi/v3/entity/scroll", params, body)
            yield [entity["urn"] for entity in page.get("entities") or ()]
            if not page.get("entities") or page.get("scrollId") in (None, params.get("scrollId")):
                return
            params["scrollId"] = page["scrollId"]

    async def pointing_at(self, urn: str, relationship: str) -> list[str]:
        """Return the entities that have this relationship to `urn` in DataHub's graph."""
        params = {"urn": urn, "relationshipTypes": relationship, "direction": "INCOMING"}
        page = await self._get("GET", "openapi/relationships/v1/", params | {"count": "10000"})
        return [entity["urn"] for entity in page.get("entities") or ()]

    async def version(self) -> str:
        """Return the server's version, or an empty string if it does not say."""
        if self._version is None:
            match await self._get("GET", "config", {}):
                case {"versions": {"acryldata/datahub": {"version": str(version)}}}:
                    self._version = version
                case _:
                    self._version = ""
        return self._version

    async def is_before(self, *release: int) -> bool:
        """Return whether the server is older than this release. An unknown one counts as new."""
        version = await self.version()
        number = re.match(r"v(\d{1,4})\.(\d{1,4})\.", version)
        # DataHub Cloud counts its releases from v0.3, apart from the open-source ones.
        if number is None or version.startswith("v0.3."):
            return False
        return (int(number[1]), int(number[2])) < release

    async def _get(
        self, method: str, path: str, params: Mapping[str, str], body: object = None
    ) -> Json:
        response = await self._http.request(method, path, params=params, json=body, reads=True)
        answer = self._http.json(response)
        if not isinstance(answer, dict):
            raise Rejected(f"not DataHub's answer: {self._http.describe(response)}")
        return answer


def upserts(changes: Mapping[AspectId, Aspect]) -> dict[str, list[Json]]:
    """Build the body of a write. An aspect with no version replaces whatever is stored."""
    return _by_entity(
        (key, {"value": value} | ({"headers": {"If-Version-Match": version}} if version else {}))
        for key, (value, version) in changes.items()
    )


def _parse_entities(response: httpx.Response) -> dict[str, Entity]:
    """Parse an answer's entities by URN, with each aspect's value and version."""
    try:
        answer = _decode_answer(response.content)
    except msgspec.DecodeError:
        raise Rejected(
            f"HTTP {response.status_code}, but not with DataHub's list of entities: "
            "the native route needs the metadata service of DataHub 1.2 or later"
        ) from None
    return {
        str(entity.get("urn")): {
            name: Aspect(aspect.value, (aspect.system_metadata or _Version()).version)
            for name, aspect in entity.items()
            if isinstance(aspect, _StoredAspect)
        }
        for entities in answer.values()
        for entity in entities
    }


def _chunks(changes: Mapping[AspectId, Aspect]) -> Iterator[dict[AspectId, Aspect]]:
    """Split changes into writes of bounded size, in the order of `ASPECTS`, by whole entities."""
    order = list(ASPECTS)
    chunk: dict[AspectId, Aspect] = {}
    size, last = 0, ""
    for key in sorted(changes, key=lambda key: (order.index(entity_type(key[0])), key[0])):
        if key[0] != last and (len(chunk) >= _ASPECTS_PER_WRITE or size >= _BYTES_PER_WRITE):
            yield chunk
            chunk, size = {}, 0
        chunk[key], last = changes[key], key[0]
        size += len(msgspec.json.encode(changes[key]))
    if chunk:
        yield chunk


def _by_entity(aspects: Iterable[tuple[AspectId, Json]]) -> dict[str, list[Json]]:
    """Group aspects by entity, and entities by type, as the API's bodies do."""
    entities: dict[str, Json] = {}
    for (urn, name), aspect in aspects:
        entities.setdefault(urn, {"urn": urn})[name] = aspect
    by_type: dict[str, list[Json]] = {}
    for urn, entity in entities.items():
        by_type.setdefault(entity_type(urn), []).append(entity)
    return by_type
