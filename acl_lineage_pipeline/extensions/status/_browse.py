"""The routes by which the page, and the commands' `--endpoint`, read the catalog."""

from collections.abc import Callable
from functools import partial
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from acl_lineage_pipeline._catalog.questions import AccessAnswer, Answer, ChangesAnswer
from acl_lineage_pipeline._catalog.spreadsheet import csv_lines
from acl_lineage_pipeline.catalog import Catalog, Place
from acl_lineage_pipeline.component import Host
from acl_lineage_pipeline.errors import ConfigError

from . import _findings, _grants, _paths
from ._asking import Asker
from ._graph import GraphQuestion, graph
from ._web import number, offset_in, page_of, place_in, sliced, text

_PAGE_SIZE = 50
_DEPTH, _DEEPEST = 3, 10
_LARGEST_QUESTION = 2 << 20


class Browser:
    """Each route reads its query here, on the event loop, and the catalog in a thread."""

    def __init__(self, host: Host) -> None:
        self._asker = Asker(host)
        self._marks = _findings.LatestMarks()

    def routes(self) -> dict[str, Handler]:
        return {
            "/page/search": self._search,
            "/page/graph": self._graph,
            "/page/path": self._path,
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
        writer = self._asker.writer()
        question = await request.clone(client_max_size=_LARGEST_QUESTION).read()
        try:
            return web.Response(
                body=await writer._answer(question), content_type="application/json"
            )
        except ConfigError as error:
            raise web.HTTPServiceUnavailable(text=str(error)) from None

    async def _search(self, request: web.Request) -> web.Response:
        words, offset = _words(request), offset_in(request)

        def search(catalog: Catalog) -> object:
            found = catalog.datasets(words, offset=offset, limit=_PAGE_SIZE)
            return page_of(found.items, found.total, offset, _PAGE_SIZE)

        return await self._asker.unless_known(request, search)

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
        place, offset, depth = _picked(request), offset_in(request), _depth(request)
        downstream = "downstream" in request.query

        def follow(catalog: Catalog) -> object:
            if not place.field:
                return _paths.neighbours(catalog, place, downstream=downstream, offset=offset)
            return _paths.steps(catalog, place, downstream=downstream, depth=depth, offset=offset)

        return await self._asker.unless_known(request, follow)

    async def _access(self, request: web.Request) -> web.Response:
        place = place_in(request, field=request.query.get("field", ""))
        offset = offset_in(request) if "offset" in request.query else None
        grid = partial(_grants.grid, place=place, moment=request.query.get("on"), offset=offset)
        return await self._asker.unless_known(request, grid)

    async def _access_csv(self, request: web.Request) -> web.Response:
        place, moment = place_in(request), request.query.get("on")
        return await self._csv(lambda catalog: _grants.grants_on(catalog, place, moment)[1])

    async def _roles(self, request: web.Request) -> web.Response:
        words, offset = _words(request).casefold(), offset_in(request)

        def search(catalog: Catalog) -> object:
            found = [role for role in catalog.roles() if words in role.casefold()]
            found.sort(key=lambda role: role.casefold() != words)
            return sliced(found, offset, _PAGE_SIZE)

        return await self._asker.unless_known(request, search)

    async def _role(self, request: web.Request) -> web.Response:
        role, words, offset = text(request, "role"), _words(request), offset_in(request)
        grants = partial(_grants.of_role, role=role, text=words, offset=offset)
        return await self._asker.unless_known(request, grants)

    async def _role_csv(self, request: web.Request) -> web.Response:
        role = text(request, "role")
        return await self._csv(lambda catalog: AccessAnswer(catalog.access(role=role), [], [], []))

    async def _exposures(self, request: web.Request) -> web.Response:
        wanted, offset = _filter(request), offset_in(request)
        if (show := request.query.get("show", "findings")) not in _findings.LISTS:
            raise web.HTTPBadRequest(text=f"`show` must be one of {', '.join(_findings.LISTS)}")
        report = await self._asker.report()

        def listing(catalog: Catalog) -> object:
            found = _findings.listing(report, wanted, show, offset)
            return found | {"behind": report.revision != catalog.revision}

        return await self._asker.unless_known(request, listing, report.number)

    async def _exposures_csv(self, request: web.Request) -> web.Response:
        wanted, report = _filter(request), await self._asker.report()
        return await self._csv(lambda _: _findings.download(report, wanted))

    async def _changes(self, request: web.Request) -> web.Response:
        asked, offset = _changes_asked(request), offset_in(request)

        def changes(catalog: Catalog) -> object:
            found = catalog.changes(**asked, offset=offset, limit=_PAGE_SIZE)
            gaps = list(map(str, catalog.gaps(asked["since"], asked["until"])))
            return page_of(found.items, found.total, offset, _PAGE_SIZE) | {"gaps": gaps}

        return await self._asker.unless_known(request, changes)

    async def _changes_csv(self, request: web.Request) -> web.Response:
        asked = _changes_asked(request)
        return await self._csv(lambda catalog: ChangesAnswer(catalog.changes(**asked).items, []))

    async def _csv(self, question: Callable[[Catalog], Answer]) -> web.Response:
        def lines(catalog: Catalog) -> str:
            return "".join(f"{line}\r\n" for line in csv_lines(question(catalog)))

        return web.Response(text=await self._asker.ask(lines), content_type="text/csv")


def _words(request: web.Request) -> str:
    return request.query.get("text", "").strip()


def _depth(request: web.Request) -> int:
    return int(number(request, "depth", _DEPTH, most=_DEEPEST))


def _picked(request: web.Request) -> Place:
    """The field is the chosen dataset's, unless `in_name` names another."""
    prefix = "in_" if "in_name" in request.query else ""
    return place_in(request, prefix, request.query.get("field", ""))


def _filter(request: web.Request) -> _findings.Filter:
    role, kind = (request.query.get(name, "") for name in ("role", "kind"))
    return _findings.Filter(_words(request), role, kind)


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
