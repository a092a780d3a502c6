"""The routes by which the page, and the commands' `--endpoint`, read the catalog."""

import asyncio
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from acl_lineage_pipeline._catalog.jobs import describe_job, search_jobs
from acl_lineage_pipeline._catalog.questions import Answer, ChangesAnswer
from acl_lineage_pipeline._catalog.spreadsheet import csv_file
from acl_lineage_pipeline._catalog.times import iso, nanoseconds
from acl_lineage_pipeline.catalog import Catalog, Place
from acl_lineage_pipeline.component import Host
from acl_lineage_pipeline.errors import ConfigError

from . import _findings, _grants, _paths
from ._asking import Asker
from ._graph import GraphQuestion, graph
from ._web import number, offset_in, page_of, place_in, sliced, text

_PAGE_SIZE = 50
_JOBS_SHOWN = 3
_DEPTH = 3
_LARGEST_QUESTION = 2 << 20


class Browser:
    """Serves the page's catalog routes. Each reads its query here, and the catalog in a thread."""

    def __init__(self, host: Host) -> None:
        self._asker = Asker(host)
        self._marks = _findings.LatestMarks()

    def routes(self) -> dict[str, Handler]:
        return {
            "/page/search": self._search,
            "/page/jobs": self._jobs,
            "/page/job": self._job,
            "/page/graph": self._graph,
            "/page/path": self._path,
            "/page/path.csv": self._path_csv,
            "/page/access": self._access,
            "/page/access.csv": self._access_csv,
            "/page/roles": self._roles,
            "/page/role": self._role,
            "/page/role.csv": self._role_csv,
            "/page/exposures": self._exposures,
            "/page/exposures.csv": self._exposures_csv,
            "/page/changes": self._changes,
            "/page/changes.csv": self._changes_csv,
        }

    def close(self) -> None:
        self._marks.close()

    async def answer_command(self, request: web.Request) -> web.Response:
        """Answer the JSON question that a command with `--endpoint` has posted."""
        writer = self._asker.writer()
        question = await request.clone(client_max_size=_LARGEST_QUESTION).read()
        try:
            pieces = await writer._answer(question)
        except ConfigError as error:
            raise web.HTTPServiceUnavailable(text=str(error)) from None
        return web.Response(body=_in_turns(pieces), content_type="application/json")

    async def _search(self, request: web.Request) -> web.Response:
        words, offset = _words(request), offset_in(request)

        def search(catalog: Catalog) -> object:
            found = catalog.datasets(words, offset=offset, limit=_PAGE_SIZE, dropped=bool(words))
            jobs = search_jobs(catalog._database, words, 0, _JOBS_SHOWN) if words else None
            return page_of(found.items, found.total, offset, _PAGE_SIZE) | {"jobs": jobs}

        return await self._asker.unless_known(request, search)

    async def _jobs(self, request: web.Request) -> web.Response:
        words, offset = _words(request), offset_in(request)

        def search(catalog: Catalog) -> object:
            found = search_jobs(catalog._database, words, offset, _PAGE_SIZE)
            return page_of(found.items, found.total, offset, _PAGE_SIZE)

        return await self._asker.unless_known(request, search)

    async def _job(self, request: web.Request) -> web.Response:
        job = text(request, "name"), request.query.get("namespace")
        return await self._asker.unless_known(request, lambda c: describe_job(c._database, *job))

    async def _graph(self, request: web.Request) -> web.Response:
        picked = _picked(request)
        question = GraphQuestion(
            place_in(request),
            _depth(request),
            picked if picked.field else None,
            "unfolded" in request.query,
        )
        marks = await self._marks.of(self._asker.writer())
        draw = partial(graph, question=question, marks=marks)
        return await self._asker.unless_known(request, draw, marks.number if marks else -1)

    async def _path(self, request: web.Request) -> web.Response:
        side, offsets = _side(request), (offset_in(request), offset_in(request, "readers"))
        return await self._asker.unless_known(request, lambda c: side.listing(c, *offsets))

    async def _path_csv(self, request: web.Request) -> web.Response:
        return await self._csv(_side(request).download)

    async def _access(self, request: web.Request) -> web.Response:
        place = place_in(request, field=request.query.get("field", ""))
        offset = offset_in(request) if "offset" in request.query else None
        grid = partial(_grants.grid, place=place, moment=request.query.get("on"), offset=offset)
        return await self._asker.unless_known(request, grid)

    async def _access_csv(self, request: web.Request) -> web.Response:
        place, moment = place_in(request), request.query.get("on")
        return await self._csv(lambda catalog: _grants.grants_on(catalog, place, moment)[1], moment)

    async def _roles(self, request: web.Request) -> web.Response:
        words, offset = _words(request).casefold(), offset_in(request)

        def search(catalog: Catalog) -> object:
            found = [role for role in catalog.roles() if words in role.casefold()]
            found.sort(key=lambda role: role.casefold() != words)
            return sliced(found, offset, _PAGE_SIZE)

        return await self._asker.unless_known(request, search)

    async def _role(self, request: web.Request) -> web.Response:
        asked, offsets = _role_asked(request), (offset_in(request), offset_in(request, "unknown"))
        return await self._asker.unless_known(request, lambda c: asked.listing(c, *offsets))

    async def _role_csv(self, request: web.Request) -> web.Response:
        asked = _role_asked(request)
        return await self._csv(asked.download, asked.moment)

    async def _exposures(self, request: web.Request) -> web.Response:
        wanted, show, offset = _filter(request), _list_shown(request), offset_in(request)
        report = await self._asker.report()

        def listing(catalog: Catalog) -> object:
            found = _findings.listing(catalog, report, wanted, show, offset)
            return found | {"behind": report.revision != catalog.revision}

        return await self._asker.unless_known(request, listing, report.number)

    async def _exposures_csv(self, request: web.Request) -> web.Response:
        wanted, show, report = _filter(request), _list_shown(request), await self._asker.report()
        body = await self._asker.ask(lambda _: _findings.download(report, wanted, show))
        return _csv_response(body)

    async def _changes(self, request: web.Request) -> web.Response:
        asked, offset = _changes_asked(request), offset_in(request)

        def changes(catalog: Catalog) -> object:
            found = catalog.changes(**asked, offset=offset, limit=_PAGE_SIZE)
            gaps = list(map(str, catalog.gaps(asked["since"], asked["until"])))
            # A dataset whose grants are unknown has no changes to show for a role.
            unknown = catalog.unknown_grants(asked["name"]) if asked["roles"] else []
            about = {"gaps": gaps, "unknown": len(unknown)}
            return page_of(found.items, found.total, offset, _PAGE_SIZE) | about

        return await self._asker.unless_known(request, changes)

    async def _changes_csv(self, request: web.Request) -> web.Response:
        asked = _changes_asked(request)

        def changes(catalog: Catalog) -> ChangesAnswer:
            gaps = catalog.gaps(asked["since"], asked["until"])
            return ChangesAnswer(catalog.changes(**asked).items, gaps)

        return await self._csv(changes)

    async def _csv(
        self, question: Callable[[Catalog], Answer], moment: str | None = None
    ) -> web.Response:
        """Answer with a CSV file, whose rows say that they are about `moment`, or about now."""

        def file(catalog: Catalog) -> bytes:
            return csv_file(question(catalog), iso(nanoseconds(moment or "0s")))

        return _csv_response(await self._asker.ask(file))


async def _in_turns(pieces: list[bytes]) -> AsyncIterator[bytes]:
    for piece in pieces:
        yield piece
        await asyncio.sleep(0)


def _csv_response(body: bytes) -> web.Response:
    return web.Response(body=body, content_type="text/csv", charset="utf-8")


def _words(request: web.Request) -> str:
    return request.query.get("text", "").strip()


def _depth(request: web.Request) -> int | None:
    if request.query.get("depth") == "all":
        return None
    return int(number(request, "depth", _DEPTH, most=1000))


def _side(request: web.Request) -> _paths.Side:
    return _paths.Side(_picked(request), "downstream" in request.query, _depth(request))


def _role_asked(request: web.Request) -> _grants.RoleQuestion:
    return _grants.RoleQuestion(text(request, "role"), _words(request), request.query.get("on"))


def _picked(request: web.Request) -> Place:
    """Return the query's `field`, as one of the chosen dataset or of the one in `in_name`."""
    prefix = "in_" if "in_name" in request.query else ""
    return place_in(request, prefix, request.query.get("field", ""))


def _filter(request: web.Request) -> _findings.Filter:
    role, kind = (request.query.get(name, "") for name in ("role", "kind"))
    return _findings.Filter(_words(request), role, kind)


def _list_shown(request: web.Request) -> str:
    if (show := request.query.get("show", "findings")) not in _findings.LISTS:
        raise web.HTTPBadRequest(text=f"`show` must be one of {', '.join(_findings.LISTS)}")
    return show


def _changes_asked(request: web.Request) -> dict[str, Any]:
    query, words = request.query, _words(request)
    return {
        "since": query.get("since"),
        "until": query.get("until"),
        "name": query.get("name", f"*{words}*" if words else None),
        "namespace": query.get("namespace"),
        "roles": query.getall("role", []),
        "edges": "edges" in query,
        "newest_first": True,
    }
