"""The calls to Marquez's REST API."""

from collections.abc import AsyncIterator, Callable, Container, Iterable
from typing import Any, TypeVar

import httpx
import msgspec

from acl_lineage_pipeline.errors import Rejected, Retryable
from acl_lineage_pipeline.facts import DatasetId
from acl_lineage_pipeline.http import Backend, segment
from acl_lineage_pipeline.openlineage import Event

from ._events import fields
from ._stored import JobId, PlacedTag, StoredDataset, StoredJob, parse_dataset, parse_job

LINEAGE = "api/v1/lineage"
NAMESPACES = "api/v1/namespaces"

_NO_SUCH_ROUTE = (403, 405, 410, 501)
_DATASETS_PER_PAGE = 10  # Marquez lists the facets of ten, whatever the limit
_NAMESPACES_PER_PAGE = 100
_MAX_LISTED = 10_000_000
_VERSIONS = 10

T = TypeVar("T")


class DatasetHidden(Retryable):
    """The bulk route answered 500, as it does for a dataset that someone has hidden."""


class Api:
    """A client for the routes of one Marquez server, which takes Marquez's own names."""

    def __init__(self, http: Backend) -> None:
        self._http = http
        self.has_bulk_route = True

    async def dataset(self, key: DatasetId) -> StoredDataset:
        """Read a dataset. If Marquez lacks it or hides it, the result has `exists` false."""
        return await self._get(_path("datasets", key), parse_dataset) or StoredDataset()

    async def documentation(self, key: DatasetId) -> str | None:
        """Read the text of the `documentation` facet on a dataset's current version."""

        def parse(answer: Any) -> str | None:
            text: str | None = answer["facets"].get("documentation", {}).get("description")
            return text

        return await self._get(_path("datasets", key), parse)

    async def our_last_version(self, key: DatasetId) -> StoredDataset | None:
        """Read a dataset's ten latest versions, and return the last one that we wrote, if any."""

        def parse(answer: Any) -> StoredDataset | None:
            versions = (parse_dataset(_without_nulls(each)) for each in answer["versions"])
            ours = (version for version in versions if version.is_ours)
            return max(ours, key=lambda version: version.written_us, default=None)

        return await self._get(f"{_path('datasets', key)}/versions?limit={_VERSIONS}", parse)

    async def job(self, job: JobId, expected: StoredJob | None = None) -> StoredJob | None:
        """Read a job, or return `None` if Marquez lacks it or hides it.

        Marquez's route for a job goes through every run in its database. So `expected` is returned
        instead if the table graph, which does not, shows the same edges and description.
        """
        shown = expected and (await self._graph("job", job, depth=0)).get(job)
        if shown and shown == expected and shown.description.text == expected.description.text:
            return expected
        return await self._get(_path("jobs", job), parse_job)

    async def job_description(self, job: JobId) -> str | None:
        """Read a job's description, from the graph if it can be. A missing job gives `None`."""
        found = (await self._graph("job", job, depth=0)).get(job) or await self.job(job)
        return found.description.text if found else None

    async def has_run(self, run_id: str) -> bool:
        path = f"api/v1/jobs/runs/{segment(run_id)}"
        return await self._get(path, lambda answer: answer["id"]) is not None

    async def jobs_around(self, key: DatasetId) -> dict[JobId, StoredJob]:
        """Read the jobs that have a dataset as an input or output."""
        found = await self._graph("dataset", key, depth=1)
        return {job: each for job, each in found.items() if key in each.inputs | each.outputs}

    async def _graph(self, kind: str, key: tuple[str, str], depth: int) -> dict[JobId, StoredJob]:
        """Read the jobs in the table graph around a node. Some names fail, and so give none."""

        def parse(answer: Any) -> dict[JobId, StoredJob]:
            nodes = (node["data"] for node in answer["graph"] if node["type"] == "JOB")
            return {(node["namespace"], node["name"]): parse_job(node) for node in nodes}

        path = f"{LINEAGE}?nodeId={segment(f'{kind}:{key[0]}:{key[1]}')}&depth={depth}"
        return await self._get(path, parse, absent=(400, 404, 500)) or {}

    async def datasets(self) -> AsyncIterator[tuple[DatasetId, StoredDataset]]:
        """Yield every dataset of every namespace."""

        def parse(page: Any) -> list[tuple[DatasetId, StoredDataset]]:
            return [((d["namespace"], d["name"]), parse_dataset(d)) for d in page["datasets"]]

        def names(page: Any) -> list[str]:
            return [namespace["name"] for namespace in page["namespaces"]]

        async for namespace in self._pages(NAMESPACES, _NAMESPACES_PER_PAGE, names):
            path = f"{NAMESPACES}/{segment(namespace)}/datasets"
            async for dataset in self._pages(path, _DATASETS_PER_PAGE, parse):
                yield dataset

    async def post(self, event: Event) -> None:
        """Post one OpenLineage event, and raise unless Marquez has stored it."""
        response = await self._http.request("POST", LINEAGE, json=event, accept=(500,))
        if response.status_code == 201:
            return
        if response.status_code != 500:
            raise Rejected(f"not stored, or Marquez would say 201: {self._http.describe(response)}")
        if response.content.replace(b" ", b"").startswith(b'{"code":400'):
            raise Rejected(self._http.describe(response))  # Marquez could not parse the event
        raise Retryable("HTTP 500: the event was not stored; Marquez's log says why", outage=False)

    async def put(
        self, key: DatasetId, dataset: StoredDataset, tags: Iterable[PlacedTag]
    ) -> StoredDataset | None:
        """Add many tags in one call of the bulk route, and return the dataset as it then is.

        The call also makes a version with the given columns and no facets. The result is `None` if
        Marquez lacks the namespace or the route.
        """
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
        response = await self._http.request(
            "PUT", path, json=meta, accept=(404, 500, *_NO_SUCH_ROUTE)
        )
        if response.status_code == 500:
            raise DatasetHidden(self._http.describe(response), outage=False)
        self.has_bulk_route &= response.status_code not in _NO_SUCH_ROUTE
        return self._parsed(response, parse_dataset) if response.is_success else None

    async def add_tags(self, key: DatasetId, tags: Iterable[PlacedTag]) -> None:
        for placed in sorted(tags):
            await self._http.request("POST", _tag_path(key, placed))

    async def remove_tags(self, key: DatasetId, tags: Iterable[PlacedTag]) -> None:
        for placed in sorted(tags):
            await self._http.request("DELETE", _tag_path(key, placed), accept=(404,))

    async def hide(self, kind: str, key: tuple[str, str]) -> None:
        """Hide a job or a dataset until an event names it again. Marquez deletes nothing."""
        await self._http.request("DELETE", _path(kind, key), accept=(404,))

    async def _pages(
        self, path: str, size: int, parse: Callable[[Any], list[T]]
    ) -> AsyncIterator[T]:
        """Yield the items of a listing, which is read `size` at a time."""
        for offset in range(0, _MAX_LISTED, size):
            page = await self._get(f"{path}?limit={size}&offset={offset}", parse) or []
            for item in page:
                yield item
            if len(page) < size:
                return

    async def _get(
        self, path: str, parse: Callable[[Any], T], absent: Container[int] = (404,)
    ) -> T | None:
        """GET `path` and parse the answer, or return `None` for a status in `absent`."""
        response = await self._http.request("GET", path, accept=absent)
        return None if response.status_code in absent else self._parsed(response, parse)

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


def _tag_path(key: DatasetId, placed: PlacedTag) -> str:
    column, tag = placed
    field = f"/fields/{segment(column)}" if column else ""
    return f"{_path('datasets', key)}{field}/tags/{segment(tag)}"
