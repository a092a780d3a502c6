"""The Data Map calls that the exporter makes, each with proof that it took effect."""

import asyncio
import re
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import httpx
import msgspec

from acl_lineage_pipeline.errors import Rejected, Retryable
from acl_lineage_pipeline.http import Backend, segment

from ._model import COLUMN, DATASET, PROCESS, TYPES, Entity, Ref

API = "datamap/api/atlas/v2"

_VERSION = {"api-version": "2023-09-01"}
_ENTITIES_PER_WRITE = 100
_GUIDS_PER_DELETE = 40  # they travel in the URL
_NO_SUCH_TYPE = ("ATLAS-404-00-001", "ATLAS-400-00-014")
_NO_SUCH_NAME = "ATLAS-404-00-009"
_OUR_TYPE = re.compile(rf"\b(?:{DATASET}|{COLUMN}|{PROCESS})\b")
_UNRESOLVED = "ATLAS-404-00-00A"

T = TypeVar("T")


class Vanished(Retryable):
    """Something that was there a moment ago is not: what is remembered is out of date."""


class Link(msgspec.Struct, rename="camel"):
    guid: str
    type_name: str = ""
    display_text: str | None = None
    entity_status: str | None = None
    relationship_status: str | None = None


class Stored(msgspec.Struct, rename="camel"):
    guid: str
    attributes: dict[str, Any] = {}
    status: str | None = None
    labels: list[str] | None = None
    relationship_attributes: dict[str, list[Link] | Link | None] = {}

    def text(self, attribute: str) -> str:
        return str(self.attributes.get(attribute) or "")

    def has(self, entity: Entity) -> bool:
        return all(self.text(key) == value for key, value in entity.attributes.items())

    def links(self, name: str) -> list[Link]:
        """The live ones: a link that was removed stays listed, with a status."""
        links = self.relationship_attributes.get(name)
        return [
            link
            for link in (links if isinstance(links, list) else ())
            if "DELETED" not in (link.entity_status, link.relationship_status)
        ]


class Found(msgspec.Struct, rename="camel"):
    entity: Stored
    referred_entities: dict[str, Stored] = {}

    def columns(self) -> dict[str, Stored]:
        listed = (self.referred_entities.get(link.guid) for link in self.entity.links("columns"))
        return {column.text("name"): column for column in listed if column}


class _Many(msgspec.Struct):
    entities: list[Stored] = []


class _Mutation(msgspec.Struct, rename="camel"):
    guid_assignments: dict[str, str] = {}
    mutated_entities: dict[str, list[Any]] = {}


class _Named(msgspec.Struct):
    name: str


class _Type(_Named, rename="camel"):
    attribute_defs: list[_Named] | None = None


class DataMap:
    def __init__(self, http: Backend, collection: str | None) -> None:
        self._http = http
        self._write_params = _VERSION | ({"collectionId": collection} if collection else {})
        self._has_types = False
        self._creating_types = asyncio.Lock()

    async def read_type(self, name: str) -> _Type | None:
        path = f"{API}/types/typedef/name/{segment(name)}"
        response = await self._http.request("GET", path, accept=(400, 404))
        return None if _code(response) in _NO_SUCH_TYPE else self._decode(response, _Type)

    async def missing_types(self) -> dict[str, list[dict[str, Any]]]:
        missing: dict[str, list[dict[str, Any]]] = {}
        for category, definitions in TYPES.items():
            for definition in definitions:
                stored = await self.read_type(definition["name"])
                if stored is None:
                    missing.setdefault(category, []).append(definition)
                    continue
                wanted = {attribute["name"] for attribute in definition.get("attributeDefs", ())}
                if lacking := wanted - {each.name for each in stored.attribute_defs or ()}:
                    raise Rejected(
                        f"the account's type {definition['name']} lacks "
                        f"{', '.join(sorted(lacking))}, which Purview would drop in silence"
                    )
        return missing

    async def ensure_types(self) -> None:
        async with self._creating_types:
            if not self._has_types and (missing := await self.missing_types()):
                path = f"{API}/types/typedefs"
                response = await self._http.request("POST", path, json=missing, accept=(409,))
                if response.status_code == 409:
                    raise Retryable("another writer is creating the asset types", outage=False)
            self._has_types = True

    async def read(self, ref: Ref) -> Found | None:
        path = f"{API}/entity/uniqueAttribute/type/{segment(ref.type)}"
        params = {"attr:qualifiedName": ref.qualified_name}
        response = await self._http.request("GET", path, params=params, accept=(400, 404))
        if _code(response) == _NO_SUCH_NAME:
            return None
        found = self._decode(response, Found)
        return None if found.entity.status == "DELETED" else found

    async def read_many(self, type_name: str, names: Sequence[str]) -> dict[str, Stored]:
        path = f"{API}/entity/bulk/uniqueAttribute/type/{type_name}"
        params = {f"attr_{number}:qualifiedName": name for number, name in enumerate(names)}
        response = await self._http.request("GET", path, params=params, accept=(400, 404))
        if _code(response) == _NO_SUCH_NAME:
            return {}
        entities = self._decode(response, _Many).entities
        return {each.text("qualifiedName"): each for each in entities if each.status != "DELETED"}

    async def write(self, entities: Sequence[Entity]) -> dict[Ref, str]:
        """Create or update them, a table before its columns. Returns their guids."""
        guids: dict[Ref, str] = {}
        for batch in _batches(entities, _ENTITIES_PER_WRITE):
            placeholders = {entity.ref: f"-{number}" for number, entity in enumerate(batch, 1)}
            response = await self._http.request(
                "POST",
                f"{API}/entity/bulk",
                params=self._write_params,
                json={"entities": [_body(entity, placeholders) for entity in batch]},
                accept=(400, 404),
            )
            if _code(response) == _UNRESOLVED:
                raise Vanished(self._http.describe(response), outage=False)
            assigned = self._decode(response, _Mutation).guid_assignments
            if any(placeholder not in assigned for placeholder in placeholders.values()):
                raise _not_done(response, "stored")
            guids |= {ref: assigned[placeholder] for ref, placeholder in placeholders.items()}
        return guids

    async def delete(self, guids: Sequence[str]) -> None:
        for batch in _batches(guids, _GUIDS_PER_DELETE):
            params = [("guid", guid) for guid in batch]
            response = await self._http.request("DELETE", f"{API}/entity/bulk", params=params)
            if not self._decode(response, _Mutation).mutated_entities.get("DELETE"):
                raise _not_done(response, "deleted")

    async def relabel(self, guid: str, add: list[str], remove: list[str]) -> None:
        """Never a POST, which would replace the labels that people added."""
        path = f"{API}/entity/guid/{segment(guid)}/labels"
        for method, labels in (("DELETE", remove), ("PUT", add)):
            if labels:
                response = await self._http.request(method, path, json=labels)
                if response.status_code != 204:
                    raise _not_done(response, "labelled")

    def _decode(self, response: httpx.Response, shape: type[T]) -> T:
        if _code(response) in _NO_SUCH_TYPE and _OUR_TYPE.search(response.text):
            self._has_types = False
            raise Vanished(self._http.describe(response), outage=False)
        if not response.is_success:
            raise self._http.error(response)
        try:
            return msgspec.convert(self._http.json(response), shape)
        except msgspec.ValidationError as error:
            message = self._http.quote(f"the answer is not the Data Map's: {error}")
            raise Retryable(message, outage=False) from None


def _not_done(response: httpx.Response, verb: str) -> Retryable:
    message = f"HTTP {response.status_code}, but the answer does not show the assets as {verb}"
    return Retryable(message, outage=False)


def _code(response: httpx.Response) -> object:
    """A 404 may be a wrong URL, an absent asset or a bad body; only this code tells which."""
    if response.is_success:
        return None
    try:
        return msgspec.json.decode(response.content, type=dict).get("errorCode")
    except (ValueError, RecursionError):
        return None


def _batches(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _body(entity: Entity, placeholders: dict[Ref, str]) -> dict[str, Any]:
    def link(ref: Ref) -> dict[str, Any]:
        # A name finds only what is stored already, never an asset of the same request.
        if ref in placeholders:
            return {"typeName": ref.type, "guid": placeholders[ref]}
        return ref.json()

    attributes: dict[str, Any] = {"qualifiedName": entity.ref.qualified_name, **entity.attributes}
    body = {"typeName": entity.ref.type, "guid": placeholders[entity.ref], "attributes": attributes}
    if entity.output:
        attributes |= {"inputs": [*map(link, entity.inputs)], "outputs": [link(entity.output)]}
    return {
        **body,
        **({"labels": sorted(entity.labels)} if entity.labels else {}),
        **({"relationshipAttributes": {"table": link(entity.table)}} if entity.table else {}),
    }
