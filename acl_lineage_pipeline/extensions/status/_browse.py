"""The page's questions to the catalog, answered off the event loop."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from acl_lineage_pipeline.catalog import Catalog, CatalogWriter
from acl_lineage_pipeline.component import Host, in_thread
from acl_lineage_pipeline.errors import ConfigError

from ._web import answer, number, text

_MOST_RESULTS = 100
_MOST_EDGES = 400
_MOST_DATASETS = 40
_MOST_EXPOSURES = 200
_DEEPEST = 10


class Browser:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._threads = asyncio.Semaphore(2)
        self._searching_exposures = asyncio.Lock()
        self._exposures: dict[str, object] = {}
        self._exposures_of: tuple[CatalogWriter | None, int] = (None, 0)
        self._next_search = 0.0

    def routes(self) -> dict[str, Handler]:
        return {
            "/page/search": self._search,
            "/page/graph": self._graph,
            "/page/path": self._path,
            "/page/access": self._access,
            "/page/exposures": self._find_exposures,
        }

    async def _search(self, request: web.Request) -> web.Response:
        words = request.query.get("text", "").strip()

        def search(catalog: Catalog) -> object:
            found = catalog.search(words, _MOST_RESULTS + 1)
            return {"datasets": found[:_MOST_RESULTS], "more": len(found) > _MOST_RESULTS}

        return await self._ask(search)

    async def _graph(self, request: web.Request) -> web.Response:
        namespace, name = text(request, "namespace"), text(request, "name")
        depth = int(number(request, "depth", 3, most=_DEEPEST))
        return await self._ask(lambda catalog: _neighbourhood(catalog, namespace, name, depth))

    async def _path(self, request: web.Request) -> web.Response:
        namespace, name, field = (text(request, key) for key in ("namespace", "name", "field"))
        return await self._ask(
            lambda catalog: [
                hop.step
                for downstream in (False, True)
                for hop in catalog.lineage(name, namespace, field=field, downstream=downstream).hops
            ]
        )

    async def _access(self, request: web.Request) -> web.Response:
        namespace, name = text(request, "namespace"), text(request, "name")
        return await self._ask(
            lambda catalog: {
                "dataset": catalog.describe(namespace, name),
                "grants": catalog.access(name, namespace),
            }
        )

    async def _find_exposures(self, _request: web.Request) -> web.Response:
        writer = self._writer()

        def find(catalog: Catalog) -> object:
            searched, revision = self._exposures_of
            resting = time.monotonic() < self._next_search
            if searched is not writer or (revision != catalog.revision and not resting):
                began = time.thread_time()
                found = catalog.exposures()
                listed = {"exposures": found[:_MOST_EXPOSURES], "roles": len(catalog.roles())}
                self._exposures = {"count": len(found), **listed}
                self._exposures_of = writer, catalog.revision
                # A long search slows delivery, so it gets a tenth of the time at most.
                cost = time.thread_time() - began
                self._next_search = time.monotonic() + 10 * cost if cost > 1 else 0.0
            return self._exposures

        async with self._searching_exposures:
            return await self._ask(find)

    async def _ask(self, question: Callable[[Catalog], object]) -> web.Response:
        path = self._writer().path

        def ask() -> object:
            with Catalog.open(path) as catalog:
                return question(catalog)

        try:
            async with self._threads:
                return answer(await in_thread(ask))
        except ConfigError as error:
            raise web.HTTPNotFound(text=str(error)) from None

    def _writer(self) -> CatalogWriter:
        for exporter in self._host.exporters.values():
            if isinstance(writer := getattr(exporter, "catalog", None), CatalogWriter):
                return writer
        raise web.HTTPNotImplemented(text="no pipeline has a `catalog` exporter")


def _neighbourhood(catalog: Catalog, namespace: str, name: str, depth: int) -> dict[str, Any]:
    """The nearest datasets on both sides, and the column edges that lead to them."""
    steps = []
    places: dict[Any, None] = {}
    complete = True
    for downstream in (False, True):
        walk = catalog.lineage(
            name, namespace, field="", downstream=downstream, depth=depth, limit=_MOST_EDGES
        )
        side = {walk.start: None}
        for hop in walk.hops:
            if hop.far not in side and len(side) > _MOST_DATASETS // 2:
                complete = False
            elif hop.near in side:
                side[hop.far] = None
                steps.append(hop.step)
        places |= side
        complete &= walk.complete
    datasets = [
        {
            **catalog.describe(place.namespace, place.name),
            "dropped": place.dropped,
            "grants": [] if place.dropped else catalog.access(place.name, place.namespace),
        }
        for place in places
    ]
    return {"datasets": datasets, "steps": list(dict.fromkeys(steps)), "complete": complete}
