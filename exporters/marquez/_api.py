"""The calls to Marquez's REST API."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

import msgspec

from acl_lineage_pipeline.errors import Rejected, Retryable
from acl_lineage_pipeline.facts import DatasetId
from acl_lineage_pipeline.http import Backend, segment
from acl_lineage_pipeline.openlineage import Event

from ._stored import Placed, Stored, parse_dataset

LINEAGE = "api/v1/lineage"
NAMESPACES = "api/v1/namespaces"

T = TypeVar("T")


class JobEdges(NamedTuple):
    inputs: frozenset[DatasetId]
    outputs: frozenset[DatasetId]

    @classmethod
    def of(cls, job_or_event: object) -> "JobEdges":
        job = msgspec.convert(job_or_event, _Job)
        return cls(
            *(frozenset((d.namespace, d.name) for d in s) for s in (job.inputs, job.outputs))
        )


class _Named(msgspec.Struct):
    namespace: str
    name: str


class _Job(msgspec.Struct):
    inputs: list[_Named]
    outputs: list[_Named]


class Api:
    def __init__(self, http: Backend) -> None:
        self._http = http

    async def dataset(self, key: DatasetId) -> Stored:
        return await self._get(_path("datasets", key), parse_dataset) or Stored()

    async def job(self, key: tuple[str, str]) -> JobEdges | None:
        return await self._get(_path("jobs", key), JobEdges.of)

    async def post(self, event: Event) -> None:
        response = await self._http.request("POST", LINEAGE, json=event, accept=(500,))
        if response.status_code == 201:
            return
        if response.status_code != 500:
            raise Rejected(f"not stored, or Marquez would say 201: {self._http.describe(response)}")
        if response.content.replace(b" ", b"").startswith(b'{"code":400'):
            raise Rejected(self._http.describe(response))  # Marquez could not parse the event
        raise Retryable("HTTP 500: the event was not stored; Marquez's log says why", outage=False)

    async def add_tags(self, key: DatasetId, tags: Iterable[Placed]) -> None:
        for placed in sorted(tags):
            await self._http.request("POST", _tag_path(key, placed))

    async def remove_tags(self, key: DatasetId, tags: Iterable[Placed]) -> None:
        for placed in sorted(tags):
            await self._http.request("DELETE", _tag_path(key, placed))

    async def _get(self, path: str, parse: Callable[[object], T]) -> T | None:
        response = await self._http.request("GET", path, accept=(404,))
        if response.status_code == 404:
            return None
        try:
            return parse(self._http.json(response))
        except msgspec.ValidationError as error:
            raise Retryable(f"the answer is not Marquez's: {error}", outage=False) from None


def _path(kind: str, key: tuple[str, str]) -> str:
    return f"{NAMESPACES}/{segment(key[0])}/{kind}/{segment(key[1])}"


def _tag_path(key: DatasetId, placed: Placed) -> str:
    column, tag = placed
    field = f"/fields/{segment(column)}" if column else ""
    return f"{_path('datasets', key)}{field}/tags/{segment(tag)}"
