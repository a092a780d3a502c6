"""Calls to OpenMetadata's own API, with a short-lived cache of its entities."""

import re
from collections.abc import AsyncIterator, Container, Iterable, Mapping
from typing import Any, TypeVar

import msgspec
from cachetools import TTLCache

from acl_lineage_pipeline._sync import StaleRead
from acl_lineage_pipeline.errors import Rejected
from acl_lineage_pipeline.http import Backend, segment

Json = dict[str, Any]
T = TypeVar("T")

API = "api/v1"
DATABASE_SERVICES, PIPELINE_SERVICES = "services/databaseServices", "services/pipelineServices"
OLDEST = {"native": (1, 13, 2), "openlineage": (1, 12, 0)}
"""Before 1.13.2 a guarded PATCH echoes changes to columns, and stores none."""

_FIELDS = {
    "tables": "columns,tags,sourceHash,extension,owners,schemaDefinition",
    "pipelines": "tasks,sourceHash,owners",
}
_WORTH_A_LISTING = 8
_CACHE_BYTES = 8 << 20
_TTL = 60.0
_PAGE = 100


def not_stored(what: str) -> StaleRead:
    """Build the error for a write that the server acknowledged and does not show."""
    return StaleRead(f"OpenMetadata answered with success but did not store {what}")


class Api:
    """A client for one OpenMetadata server, which caches entities for a minute.

    A stale entry cannot undo anyone's edit: a PATCH names its version, and a POST only creates.
    """

    def __init__(self, http: Backend) -> None:
        self._http = http
        self._entities: TTLCache[tuple[str, str], bytes] = TTLCache(
            _CACHE_BYTES, _TTL, getsizeof=lambda packed: min(len(packed) + 400, _CACHE_BYTES)
        )
        self._children: TTLCache[tuple[str, str], set[str]] = TTLCache(1000, 10 * _TTL)
        self._version: TTLCache[None, str] = TTLCache(1, _TTL)

    def clear(self) -> None:
        self._entities.clear()
        self._children.clear()

    async def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        params: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        accept: Container[int] = (),
    ) -> Json | None:
        """Make a request, and return the answer's JSON object, or `None` for a status in `accept`.

        An answer with no body gives `{}`. Any other 404, 409 or 412 raises `StaleRead`.
        """
        stale = (404, 409, 412)
        response = await self._http.request(
            method, f"{API}/{path}", json=body, params=params, headers=headers, accept=stale
        )
        if response.status_code in accept:
            return None
        if response.status_code in stale:
            raise StaleRead(self._http.describe(response))
        answer = self._http.json(response) if response.content else {}
        if not isinstance(answer, dict):
            raise Rejected(f"not OpenMetadata's answer: {self._http.describe(response)}")
        return answer

    async def entity(
        self, method: str, path: str, body: object, headers: Mapping[str, str] | None = None
    ) -> Json:
        """Make a write, and return the entity that the server answers with."""
        answer = await self.call(method, path, body, headers=headers)
        if not answer or "id" not in answer:
            raise not_stored(f"anything for {method} {path}")
        return answer

    async def version(self) -> str:
        if (version := self._version.get(None)) is None:
            answer = await self.call("GET", "system/version", accept=(404,)) or {}
            if not isinstance(version := answer.get("version"), str):
                raise Rejected("the server gives no version: is `endpoint` OpenMetadata's address?")
            self._version[None] = version = self._http.quote(version)
        return version

    async def is_before(self, release: tuple[int, ...]) -> bool:
        """Return whether the server is older than `release`. An unknown version counts as new."""
        number = re.match(r"(\d{1,4})\.(\d{1,4})\.(\d{1,4})", await self.version())
        return number is not None and tuple(map(int, number.groups())) < release

    async def find(self, collection: str, name: str, parent: str = "") -> Json | None:
        """Return the entity with this full name, even a deleted one, or `None`.

        No call is made if the children of `parent` are cached and it is not among them.
        """
        if (packed := self._entities.get((collection, name))) is not None:
            return msgspec.msgpack.decode(packed) or None
        siblings = self._children.get((collection, parent))
        if siblings is not None and name not in siblings:
            return None
        path = f"{collection}/name/{segment(name)}"
        found = await self.call("GET", path, params=_query(collection), accept=(404,))
        return self._remember(collection, name, found if found and "id" in found else None)

    async def find_tables(self, schema: str, names: Iterable[str]) -> None:
        """Cache a schema's first page of tables with one call, if many of `names` are uncached."""
        unknown = sum(self._entities.get(("tables", name)) is None for name in names)
        if unknown < _WORTH_A_LISTING or self._children.get(("tables", schema)) is not None:
            return
        query = _query("tables") | {"databaseSchema": schema, "limit": str(_PAGE)}
        page = await self.call("GET", "tables", params=query, accept=(404,)) or {}
        listed = {table["fullyQualifiedName"]: table for table in page.get("data") or ()}
        for name, table in listed.items():
            self._remember("tables", name, table)
        if not page.get("paging", {}).get("after"):
            self._children["tables", schema] = set(listed)

    async def listed(self, collection: str, **query: str) -> AsyncIterator[Json]:
        """Yield the live entities of a collection that match `query`."""
        query["limit"] = str(_PAGE)
        while True:
            page = await self.call("GET", collection, params=query, accept=(404,)) or {}
            for entity in page.get("data") or ():
                yield entity
            after = page.get("paging", {}).get("after")
            if not after or after == query.get("after"):
                return
            query["after"] = after

    async def create(self, collection: str, name: str, body: Json, parent: str = "") -> Json:
        """POST a new entity and return it. One that exists already raises `StaleRead`."""
        self.invalidate(collection, name, parent)
        created = await self.entity("POST", collection, body)
        self._remember(collection, name, created)
        if collection in ("classifications", "tags"):
            self._children["tags", name] = set()
        return created

    async def patch(self, collection: str, stored: Json, members: Json, source: str = "") -> Json:
        """Replace these members of an entity, unless it has changed since `stored` was read.

        Unlike a PUT, this can remove labels, and it touches nothing else. The server notes
        `source` as the origin of each change.
        """
        self.invalidate(collection, stored["fullyQualifiedName"])
        if definition := stored.get("schemaDefinition"):  # a PATCH that omits it erases it
            members = members | {"schemaDefinition": definition}
        operations = [
            {"op": "add", "path": f"/{key}", "value": new} for key, new in members.items()
        ]
        version = f'W/"{stored["version"]}"'
        headers = {"Content-Type": "application/json-patch+json", "If-Match": version}
        path = f"{collection}/{segment(stored['id'])}{source and '?changeSource=' + source}"
        return await self.entity("PATCH", path, operations, headers)

    async def restore(self, collection: str, entity: Json) -> None:
        """Undo the soft delete of an entity, and of all that it contains."""
        self.clear()  # all that it holds comes back too
        await self.entity("PUT", f"{collection}/restore", {"id": entity["id"]})

    async def delete_table(self, table: Json, *, hard: bool) -> None:
        self.invalidate("tables", table["fullyQualifiedName"])
        params = {"hardDelete": str(hard).lower(), "recursive": "true"}
        await self.call("DELETE", f"tables/{segment(table['id'])}", params=params)

    def invalidate(self, collection: str, name: str, parent: str = "") -> None:
        """Drop an entity from the cache, and note that `parent` may now contain it."""
        self._entities.pop((collection, name), None)
        if (siblings := self._children.get((collection, parent))) is not None:
            siblings.add(name)

    def _remember(self, collection: str, name: str, entity: Json | None) -> Json | None:
        self._entities[collection, name] = msgspec.msgpack.encode(entity)
        return entity


def _query(collection: str) -> dict[str, str]:
    return {"include": "all"} | ({"fields": _FIELDS[collection]} if collection in _FIELDS else {})
