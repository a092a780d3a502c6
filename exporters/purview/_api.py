"""Calls to Purview's Data Map API. Each write checks in the answer that it took effect."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, TypeVar
from urllib.parse import quote

import httpx
import msgspec

from acl_lineage_pipeline._sync import StaleRead
from acl_lineage_pipeline.errors import Rejected, Retryable
from acl_lineage_pipeline.http import Backend, segment

from ._assets import Entity, Ref
from ._types import COLUMN, DATASET, DETAILS, PROCESS, TYPES

API = "datamap/api/atlas/v2"

Detail = Literal["all", "links", "attributes"]
"""How much of an entity to read: also its columns in full, also its links, or only attributes."""

_DETAIL = {
    "all": [],
    "links": [("minExtInfo", "true")],
    "attributes": [("minExtInfo", "true"), ("ignoreRelationships", "true")],
}
_SEARCH = "datamap/api/search/query"
_VERSION = {"api-version": "2023-09-01"}
_ENTITIES_PER_WRITE = 100
_GUIDS_PER_CALL = 40  # they travel in the URL, as names do
_QUERY_BYTES = 4000
_RESULTS_PER_SEARCH = 1000
_MAX_SEARCHES = 10_000
_NO_SUCH_TYPE = ("ATLAS-404-00-001", "ATLAS-400-00-014")
_NO_SUCH_NAME = "ATLAS-404-00-009"
_VANISHED = ("ATLAS-404-00-00A", "ATLAS-404-00-005")
_OUR_TYPE = re.compile(rf"\b(?:{DATASET}|{COLUMN}|{PROCESS})\b")

T = TypeVar("T")


class _TooSlow(Retryable):
    """The server answered 408, which a smaller call may avoid."""


class Link(msgspec.Struct, rename="camel"):
    """One end of a relationship."""

    guid: str
    type_name: str = ""
    display_text: str | None = None
    entity_status: str | None = None
    relationship_status: str | None = None


class StoredEntity(msgspec.Struct, rename="camel"):
    """An entity as the Data Map returns it."""

    guid: str
    type_name: str = ""
    attributes: dict[str, Any] = {}
    status: str | None = None
    labels: list[str] | None = None
    relationship_attributes: dict[str, list[Link] | Link | None] = {}

    @property
    def ref(self) -> Ref:
        return Ref(self.type_name, self.text("qualifiedName"))

    def text(self, attribute: str) -> str:
        """Return an attribute as text, which is empty if it is not set."""
        return str(self.attributes.get(attribute) or "")

    def links(self, name: str) -> list[Link]:
        """Return a relationship's live links. Purview also lists removed ones, with a status."""
        links = self.relationship_attributes.get(name) or []
        return [
            link
            for link in (links if isinstance(links, list) else [links])
            if "DELETED" not in (link.entity_status, link.relationship_status)
        ]


class Answer(msgspec.Struct, rename="camel"):
    """The live entities that were asked for, and by guid those that they own."""

    entities: list[StoredEntity] = []
    referred_entities: dict[str, StoredEntity] = {}


class _Header(msgspec.Struct):
    guid: str = ""


class _Mutation(msgspec.Struct, rename="camel"):
    guid_assignments: dict[str, str] = {}
    mutated_entities: dict[str, list[_Header]] = {}


class _Result(msgspec.Struct, rename="camel"):
    qualified_name: str


class _Results(msgspec.Struct, rename="camel"):
    value: list[_Result]
    continuation_token: str | None = None


class _Type(msgspec.Struct, rename="camel"):
    name: str
    attribute_defs: list[dict[str, Any]] | None = None


class DataMap:
    """A client for one account's Data Map."""

    def __init__(self, http: Backend, collection: str | None) -> None:
        self._http = http
        self._collection = {"collectionId": collection} if collection else {}
        self._has_types = False
        self._creating_types = asyncio.Lock()

    async def read_type(self, name: str) -> _Type | None:
        """Read a type's definition, or return `None` if the account lacks it."""
        path = f"{API}/types/typedef/name/{segment(name)}"
        response = await self._http.request("GET", path, accept=(400, 404))
        return None if _error_code(response) in _NO_SUCH_TYPE else self._decode(response, _Type)

    async def type_changes(self) -> dict[str, dict[str, list[dict[str, Any]]]]:
        """Return the type definitions to POST, which are missing, and to PUT, which are older.

        A type of the same name that lacks one of our first attributes raises `Rejected`.
        """
        changes: dict[str, dict[str, list[dict[str, Any]]]] = {}
        for category, definitions in TYPES.items():
            for definition in definitions:
                name, own = definition["name"], definition.get("attributeDefs", ())
                if (stored := await self.read_type(name)) is None:
                    changes.setdefault("POST", {}).setdefault(category, []).append(definition)
                    continue
                present = stored.attribute_defs or []
                added = [x for x in own if x["name"] not in {each.get("name") for each in present}]
                if lacking := {each["name"] for each in added}.difference(DETAILS.get(name, ())):
                    raise Rejected(
                        f"the account's type {name} lacks {', '.join(sorted(lacking))}, "
                        "which Purview would drop in silence"
                    )
                if added:  # an update may remove no attribute, even one that someone else added
                    extended = definition | {"attributeDefs": [*present, *added]}
                    changes.setdefault("PUT", {}).setdefault(category, []).append(extended)
        return changes

    async def ensure_types(self) -> None:
        """Create our types or bring them up to date, unless that is known to be done."""
        async with self._creating_types:
            for method, body in ({} if self._has_types else await self.type_changes()).items():
                path = f"{API}/types/typedefs"
                response = await self._http.request(method, path, json=body, accept=(409,))
                if response.status_code == 409:
                    raise Retryable("another writer is creating the asset types", outage=False)
            self._has_types = True

    async def by_name(self, type_name: str, names: Iterable[str], detail: Detail) -> Answer:
        """Read the live entities of one type that have these qualified names."""
        path = f"{API}/entity/bulk/uniqueAttribute/type/{segment(type_name)}"

        def query(some: Sequence[str]) -> list[tuple[str, str]]:
            return [(f"attr_{at}:qualifiedName", name) for at, name in enumerate(some)]

        return await self._read(path, _batches_for_urls(names), query, detail)

    async def by_guid(self, guids: Iterable[str], detail: Detail) -> Answer:
        """Read the live entities that have these guids."""

        def query(some: Sequence[str]) -> list[tuple[str, str]]:
            return [*_VERSION.items(), *(("guid", guid) for guid in some)]

        batches = _batches(list(dict.fromkeys(guids)), _GUIDS_PER_CALL)
        return await self._read(f"{API}/entity/bulk", batches, query, detail)

    async def _read(
        self,
        path: str,
        batches: Iterable[Sequence[str]],
        query: Callable[[Sequence[str]], list[tuple[str, str]]],
        detail: Detail,
    ) -> Answer:
        """Read entities batch by batch, and join the answers. Deleted ones are left out."""
        whole = Answer()

        async def read(some: Sequence[str]) -> None:
            params = query(some) + _DETAIL[detail]
            response = await self._http.request("GET", path, params=params, accept=(400, 404, 408))
            if _lacks_our_types(response):
                self._has_types = False
            elif _error_code(response) != _NO_SUCH_NAME:
                answer = self._decode(response, Answer)
                whole.entities += [each for each in answer.entities if each.status != "DELETED"]
                whole.referred_entities |= answer.referred_entities

        for batch in batches:
            await _call_or_halve(read, batch)
        return whole

    async def search(self, type_name: str) -> AsyncIterator[list[str]]:
        """Yield pages of the qualified names of a type's assets, from an index that may lag."""
        query = {"filter": {"entityType": type_name}, "limit": _RESULTS_PER_SEARCH}
        for _ in range(_MAX_SEARCHES):
            response = await self._http.request(
                "POST", _SEARCH, params=_VERSION, json=query, reads=True
            )
            results = self._decode(response, _Results)
            yield [result.qualified_name for result in results.value]
            if not (results.value and results.continuation_token):
                return
            query["continuationToken"] = results.continuation_token
        raise Rejected(f"the search did not end after {_MAX_SEARCHES} pages")

    async def write(self, entities: Sequence[Entity]) -> dict[Ref, str]:
        """Create or update entities, and return their guids. Each must follow those it names."""
        guids: dict[Ref, str] = {}

        async def write(batch: Sequence[Entity]) -> None:
            placeholders = {entity.ref: f"-{number}" for number, entity in enumerate(batch, 1)}
            response = await self._http.request(
                "POST",
                f"{API}/entity/bulk",
                params=_VERSION | ({} if batch[0].guid else self._collection),
                json={"entities": [_body(entity, placeholders) for entity in batch]},
                accept=(400, 404, 408, 409, 412),
            )
            mutation = self._decode(response, _Mutation)
            created = {header.guid for header in mutation.mutated_entities.get("CREATE", ())}
            for entity in batch:
                if not (guid := mutation.guid_assignments.get(placeholders[entity.ref])):
                    raise _unconfirmed(response, "stored")
                guids[entity.ref] = guid
                # Labels are ignored on an update, and a table that is made anew has no columns.
                if guid != entity.guid if entity.guid else entity.labels and guid not in created:
                    raise StaleRead("someone else has made or deleted an asset meanwhile")

        if entities:
            await self.ensure_types()
        # Two datasets can share a scanner's asset, and with it a process.
        groups = [list({each.ref: each for each in entities}.values())]
        if self._collection:  # naming it in an update would move back what someone has moved
            groups = [[x for x in groups[0] if not x.guid], [x for x in groups[0] if x.guid]]
        for group in groups:
            for batch in _batches(group, _ENTITIES_PER_WRITE):
                await _call_or_halve(write, batch)
        return guids

    async def delete(self, guids: Sequence[str]) -> None:
        """Delete entities by guid, and raise `StaleRead` if a call deletes nothing."""
        for batch in _batches(list(dict.fromkeys(guids)), _GUIDS_PER_CALL):
            params = [("guid", guid) for guid in batch]
            response = await self._http.request(
                "DELETE", f"{API}/entity/bulk", params=params, accept=(404, 409, 412)
            )
            if not self._decode(response, _Mutation).mutated_entities.get("DELETE"):
                raise StaleRead(str(_unconfirmed(response, "deleted")))

    async def relabel(self, guid: str, add: Iterable[str], remove: Iterable[str]) -> None:
        """Remove and add an entity's labels. A POST would replace people's labels too."""
        path = f"{API}/entity/guid/{segment(guid)}/labels"
        for method, labels in (("DELETE", sorted(remove)), ("PUT", sorted(add))):
            if labels:
                response = await self._http.request(
                    method, path, json=labels, accept=(404, 409, 412)
                )
                self._raise_for(response)
                if response.status_code != 204:
                    raise _unconfirmed(response, "labelled")

    def _raise_for(self, response: httpx.Response) -> None:
        """Raise the error that a failed answer stands for, such as `StaleRead` for a conflict."""
        if response.is_success:
            return
        if _lacks_our_types(response):
            self._has_types = False
            raise StaleRead(self._http.describe(response))
        if response.status_code in (409, 412) or _error_code(response) in _VANISHED:
            raise StaleRead(self._http.describe(response))
        if response.status_code == 408:
            raise _TooSlow(self._http.describe(response))
        raise self._http.error(response)

    def _decode(self, response: httpx.Response, shape: type[T]) -> T:
        self._raise_for(response)
        try:
            return msgspec.convert(self._http.json(response), shape)
        except msgspec.ValidationError as error:
            message = self._http.quote(f"the answer is not the Data Map's: {error}")
            raise Retryable(message, outage=False) from None


async def _call_or_halve(
    call: Callable[[Sequence[T]], Awaitable[None]], items: Sequence[T]
) -> None:
    """Make a call for `items`, and if it times out or is too large, make it for each half."""
    try:
        await call(items)
    except Retryable as error:
        is_too_large = isinstance(error, _TooSlow) or "max_answer_size" in str(error)
        if len(items) == 1 or not is_too_large:
            raise
        await _call_or_halve(call, items[: len(items) // 2])
        await _call_or_halve(call, items[len(items) // 2 :])


def _lacks_our_types(response: httpx.Response) -> bool:
    return _error_code(response) in _NO_SUCH_TYPE and bool(_OUR_TYPE.search(response.text))


def _batches_for_urls(names: Iterable[str]) -> Iterator[list[str]]:
    """Split names into batches that each fit in a URL's query."""
    batch: list[str] = []
    size = 0
    for name in dict.fromkeys(names):
        cost = len("&attr_99%3AqualifiedName=") + len(quote(name, safe=""))
        if batch and size + cost > _QUERY_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(name)
        size += cost
    if batch:
        yield batch


def _unconfirmed(response: httpx.Response, verb: str) -> Retryable:
    """Build the error for a successful answer that does not show the change."""
    message = f"HTTP {response.status_code}, but the answer does not show the assets as {verb}"
    return Retryable(message, outage=False)


def _error_code(response: httpx.Response) -> object:
    """Return Atlas's `errorCode`, which tells a wrong URL, an absent asset and a bad body apart."""
    if response.is_success:
        return None
    try:
        return msgspec.json.decode(response.content, type=dict).get("errorCode")
    except (ValueError, RecursionError):
        return None


def _batches(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _body(entity: Entity, placeholders: dict[Ref, str]) -> dict[str, Any]:
    """Build an entity's JSON. `placeholders` has the temporary guids of the request's entities."""

    def link(ref: Ref) -> dict[str, Any]:
        # A name finds only what is stored already, never an asset of the same request.
        if ref in placeholders:
            return {"typeName": ref.type, "guid": placeholders[ref]}
        return {"typeName": ref.type, "uniqueAttributes": {"qualifiedName": ref.qualified_name}}

    attributes: dict[str, Any] = {"qualifiedName": entity.ref.qualified_name, **entity.attributes}
    body = {"typeName": entity.ref.type, "guid": placeholders[entity.ref], "attributes": attributes}
    if entity.output:
        attributes |= {
            "inputs": [*map(link, sorted(entity.inputs))],
            "outputs": [link(entity.output)],
        }
    return {
        **body,
        **({"labels": sorted(entity.labels)} if entity.labels else {}),
        **({"relationshipAttributes": {"table": link(entity.table)}} if entity.table else {}),
    }
