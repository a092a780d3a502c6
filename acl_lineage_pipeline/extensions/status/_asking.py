"""Putting the page's questions to the catalog, off the event loop."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

from aiohttp import web

from acl_lineage_pipeline.catalog import Catalog, CatalogWriter, ExposureReport
from acl_lineage_pipeline.component import Host, in_thread
from acl_lineage_pipeline.errors import ConfigError

from ._web import answer

T = TypeVar("T")

_OLDEST_ANSWER_SECONDS = 10
"""A new run changes no revision, and `7d` moves with the clock, so answers also grow old."""


class Asker:
    """Asks the first catalog that an exporter has, a few questions at a time."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._threads = asyncio.Semaphore(2)

    def writer(self) -> CatalogWriter:
        """Return the writer of the first exporter that has a catalog, or raise a 501."""
        for exporter in self._host.exporters.values():
            if isinstance(writer := getattr(exporter, "catalog", None), CatalogWriter):
                return writer
        raise web.HTTPNotImplemented(text="no pipeline has a `catalog` exporter")

    async def report(self) -> ExposureReport:
        """Return the latest exposure report, or raise a 503 if it cannot be made."""
        try:
            return await self.writer().report()
        except (ConfigError, OSError) as error:
            raise web.HTTPServiceUnavailable(text=str(error)) from None

    async def ask(self, question: Callable[[Catalog], T]) -> T:
        """Open the catalog in a thread, and return what `question` makes of it.

        It raises a 404 for a name that the catalog lacks, and a 503 if the file cannot be read.
        """
        path = self.writer().path

        def ask() -> T:
            with Catalog.open(path) as catalog:
                try:
                    return question(catalog)
                except ConfigError as error:
                    raise web.HTTPNotFound(text=str(error)) from None

        try:
            async with self._threads:
                return await in_thread(ask)
        except ConfigError as error:
            raise web.HTTPServiceUnavailable(text=str(error)) from None

    async def unless_known(
        self, request: web.Request, question: Callable[[Catalog], object], check: int = 0
    ) -> web.Response:
        """Respond with the answer to `question` as JSON, or with 304 if the page has it already.

        The ETag changes with the catalog, every ten seconds, and with `check`, the number of the
        exposure report that the answer uses.
        """
        known, period = request.headers.get("If-None-Match"), time.time() // _OLDEST_ANSWER_SECONDS

        def respond(catalog: Catalog) -> web.Response:
            version = f'"{catalog.revision}-{check}-{period:.0f}"'
            response = web.Response(status=304) if known == version else answer(question(catalog))
            response.headers["ETag"] = version
            return response

        return await self.ask(respond)
