"""The calls to Marquez's REST API."""

import time
from collections.abc import AsyncIterator, Callable, Container, Iterable
from typing import Any, TypeVar

import httpx
import msgspec

from acl_lineage_pipeline.errors import Rejected, Retryable
from acl_lineage_pipeline.facts import DatasetId
from acl_lineage_pipeline.http import Backend, segment
from acl_lineage_pipeline.openlineage import Event

from ._events import fields
from ._stored import Drawn, JobId, Placed, Stored, parse_dataset, parse_job

LINEAGE = "api/v1/lineage"
NAMESPACES = "api/v1/namespaces"

_NO_SUCH_ROUTE = (403, 405, 410, 501)
_DATASETS_PER_PAGE = 10  # Marquez lists the facets of ten, whatever the limit
_NAMESPACES_PER_PAGE = 100
_MAX_LISTED = 10_000_000
_VERSIONS = 10

T = TypeVar("T")


class Hidden(Retryable):
    """The bulk route failed as it does for a dataset that somebody has hidden."""


class Api:
    """One Marquez."""

    def __init__(self, http: Backend) -> None:
        self._http = http
        self._open_calls = 0
        self._last_call_ended = 0.0
        self.has_bulk_route = True

    @property
    def idle_seconds(self) -> float:
        return 0.0 if self._open_calls else time.monotonic() - self._last_call_ended

    async def dataset(self, key: DatasetId) -> Stored:
        return await self._get(_path("datasets", key), parse_dataset) or Stored()

    async def documentation(self, key: DatasetId) -> str | None:
        """The description that came with the current version."""

        def parse(answer: Any) -> str | None:
            text: str | None = answer["facets"].get("documentation", {}).get("description")
            return text

        return await self._get(_path("datasets", key), parse)

    async def our_last_version(self, key: DatasetId) -> Stored | None:
        def parse(answer: Any) -> Stored | None:
            versions = (parse_dataset(_without_nulls(each)) for each in answer["versions"])
            ours = (version for version in versions if version.is_ours)
            return max(ours, key=lambda version: version.written_us, default=None)

        return await self._get(f"{_path('datasets', key)}/versions?limit={_VERSIONS}", parse)

    async def job(self, job: JobId) -> Drawn | None:
        return await self._get(_path("jobs", job), parse_job)

    async def jobs_around(self, key: DatasetId) -> dict[JobId, Drawn]:
        """From the table graph, which is slow, and fails with 500 for some names."""

        def parse(answer: Any) -> dict[JobId, Drawn]:
            nodes = (node["data"] for node in answer["graph"] if node["type"] == "JOB")
            found = {(node["namespace"], node["name"]): parse_job(node) for node in nodes}
            return {job: each for job, each in found.items() if key in each.inputs | each.outputs}

        path = f"{LINEAGE}?nodeId={segment(f'dataset:{key[0]}:{key[1]}')}&depth=1"
        return await self._get(path, parse, absent=(400, 404, 500)) or {}

    async def datasets(self) -> AsyncIterator[tuple[DatasetId, Stored]]:
        """Every dataset of every namespace."""

        def parse(page: Any) -> list[tuple[DatasetId, Stored]]:
            return [((d["namespace"], d["name"]), parse_dataset(d)) for d in page["datasets"]]

        def names(page: Any) -> list[str]:
            return [namespace["name"] for namespace in page["namespaces"]]

        async for namespace in self._pages(NAMESPACES, _NAMESPACES_PER_PAGE, names):
            path = f"{NAMESPACES}/{segment(namespace)}/datasets"
            async for dataset in self._pages(path, _DATASETS_PER_PAGE, parse):
                yield dataset

    async def post(self, event: Event) -> None:
        response = await self._call("POST", LINEAGE, event, accept=(500,))
        if response.status_code == 201:
            return
        if response.status_code != 500:
            raise Rejected(f"not stored, or Marquez would say 201: {self._http.describe(response)}")
        if response.content.replace(b" ", b"").startswith(b'{"code":400'):
            raise Rejected(self._http.describe(response))  # Marquez could not parse the event
        raise Retryable("HTTP 500: the event was not stored; Marquez's log says why", outage=False)

    async def put(self, key: DatasetId, dataset: Stored, tags: Iterable[Placed]) -> Stored | None:
        """Add many tags in one call. `None` if Marquez lacks the namespace, or the route."""
        on: dict[str, list[str]] = {}
        for column, tag in sorted(tags):
            on.setdefault(column, []).append(tag)
        meta = {
            "type": "DB_TABLE",
            "physicalName": key[1],
            "sourceName": dataset.source_name,
            "tags": on.get("", []),
            "fields": [
                each | {"tags": on.get(each["name"], [])} for each in fields(dataset.columns)
            ],
        }
        path = _path("datasets", key)
        response = await self._call("PUT", path, meta, accept=(404, 500, *_NO_SUCH_ROUTE))
        if response.status_code == 500:
            raise Hidden(self._http.describe(response), outage=False)
        self.has_bulk_route &= response.status_code not in _NO_SUCH_ROUTE
        return self._parsed(response, parse_dataset) if response.is_success else None

    async def add_tags(self, key: DatasetId, tags: Iterable[Placed]) -> None:
        for placed in sorted(tags):
            await self._call("POST", _tag_path(key, placed))

    async def remove_tags(self, key: DatasetId, tags: Iterable[Placed]) -> None:
        for placed in sorted(tags):
            await self._call("DELETE", _tag_path(key, placed), accept=(404,))

    async def hide(self, kind: str, key: tuple[str, str]) -> None:
        """Marquez deletes nothing: it hides a job or dataset until an event names it again."""
        await self._call("DELETE", _path(kind, key), accept=(404,))

    async def _pages(
        self, path: str, size: int, parse: Callable[[Any], list[T]]
    ) -> AsyncIterator[T]:
        for offset in range(0, _MAX_LISTED, size):
            page = await self._get(f"{path}?limit={size}&offset={offset}", parse) or []
            for item in page:
                yield item
            if len(page) < size:
                return

    async def _get(
        self, path: str, parse: Callable[[Any], T], absent: Container[int] = (404,)
    ) -> T | None:
        response = await self._call("GET", path, accept=absent)
        return None if response.status_code in absent else self._parsed(response, parse)

    async def _call(
        self, method: str, path: str, body: object = None, *, accept: Container[int] = ()
    ) -> httpx.Response:
        self._open_calls += 1
        try:
            return await self._http.request(method, path, json=body, accept=accept)
        finally:
            self._open_calls -= 1
            self._last_call_ended = time.monotonic()

    def _parsed(self, response: httpx.Response, parse: Callable[[Any], T]) -> T:
        answer = self._http.json(response)
        try:
            return parse(answer)
        except (msgspec.ValidationError, LookupError, TypeError, AttributeError) as error:
            message = self._http.quote(f"the answer is not Marquez's: {error}")
            raise Retryable(message, outage=False) from None


def _without_nulls(version: dict[str, Any]) -> dict[str, Any]:
    return {"fields": [], "tags": []} | {k: v for k, v in version.items() if v is not None}


def _path(kind: str, key: tuple[str, str]) -> str:
    return f"{NAMESPACES}/{segment(key[0])}/{kind}/{segment(key[1])}"


def _tag_path(key: DatasetId, placed: Placed) -> str:
    column, tag = placed
    field = f"/fields/{segment(column)}" if column else ""
    return f"{_path('datasets', key)}{field}/tags/{segment(tag)}"
