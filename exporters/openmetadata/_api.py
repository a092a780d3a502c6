"""Calls to OpenMetadata's own API, and the entities that tables and labels hang from."""

import asyncio
from collections.abc import Container, Mapping

from acl_lineage_pipeline.cache import Cache, Locks
from acl_lineage_pipeline.errors import DeliveryError, Rejected, Retryable
from acl_lineage_pipeline.http import Backend, segment

from ._columns import Json

API = "api/v1"
TTL = 60.0
"""How long what was read is trusted; people and connectors write there too."""


class Stale(Exception):
    """The backend is not as it was read. `error` is the outcome if reading again does not help."""

    def __init__(self, error: DeliveryError) -> None:
        super().__init__(str(error))
        self.error = error


def not_stored(what: str) -> Stale:
    return Stale(Rejected(f"OpenMetadata answered with success but did not store {what}"))


class Api:
    def __init__(self, http: Backend) -> None:
        self._http = http
        self._ids: Cache[tuple[str, str], str] = Cache()
        self._locks = Locks()

    def forget(self) -> None:
        self._ids.clear()

    def lock(self, *key: str) -> asyncio.Lock:
        """Facts that the lane sends side by side can still share a source, a schema or a tag."""
        return self._locks[key]

    async def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        params: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        accept: Container[int] = (),
    ) -> Json:
        """The answer's object; an empty one for no body or a status in `accept`."""
        response = await self._http.request(
            method,
            f"{API}/{path}",
            json=body,
            params=params,
            headers=headers,
            accept=(404, 409, 412),
        )
        if response.status_code in accept:
            return {}
        if response.status_code == 404:
            raise Stale(self._http.error(response))
        if not response.is_success:
            raise Stale(Retryable(self._http.describe(response), outage=False))
        answer = self._http.json(response) if response.content else {}
        if not isinstance(answer, dict):
            raise Rejected(f"not OpenMetadata's answer: {self._http.describe(response)}")
        return answer

    async def entity(
        self, method: str, path: str, body: object, headers: Mapping[str, str] | None = None
    ) -> Json:
        """A write that is answered with what was stored."""
        answer = await self.call(method, path, body, headers=headers)
        if "id" not in answer:
            raise not_stored(f"anything for {method} {path}")
        return answer

    async def find(self, collection: str, name: str, **params: str) -> Json | None:
        path = f"{collection}/name/{segment(name)}"
        found = await self.call("GET", path, params={"include": "all", **params}, accept=(404,))
        return found if "id" in found else None

    async def restore(self, collection: str, entity_id: str) -> None:
        await self.entity("PUT", f"{collection}/restore", {"id": entity_id})

    def known(self, collection: str, name: str) -> str | None:
        return self._ids.get((collection, name))

    async def ensure(self, collection: str, name: str, body: Json, *, restore: bool = True) -> str:
        """The entity's id. One that exists is never written to: it may be someone else's."""
        async with self.lock(collection, name):
            if known := self.known(collection, name):
                return known
            found = await self.find(collection, name) or await self.entity("POST", collection, body)
            if found.get("deleted"):
                if not restore:
                    raise Rejected(f"{name} is deleted in OpenMetadata: restore or purge it")
                await self.restore(collection, found["id"])
            self._ids.put((collection, name), found["id"])
            return str(found["id"])
