"""Reading a query and writing an answer."""

import math
from collections.abc import Sequence

import msgspec
from aiohttp import web

from acl_lineage_pipeline.catalog import Place


def answer(value: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), content_type="application/json")


def page_of(items: Sequence[object], total: int, offset: int, size: int) -> dict[str, object]:
    """Wrap one page of a long list with what the pager needs to know of the whole."""
    return {"items": items, "total": total, "offset": offset, "size": size}


def sliced(items: Sequence[object], offset: int, size: int) -> dict[str, object]:
    """Cut one page out of a whole list, and wrap it as `page_of` does."""
    return page_of(items[offset : offset + size], len(items), offset, size)


def number(request: web.Request, name: str, default: float, *, most: float = 2**53) -> float:
    """Return a query parameter as a number from 0 to `most`, or raise a 400."""
    try:
        value = float(request.query.get(name, default))
    except ValueError:
        value = math.nan
    if not 0 <= value <= most:
        raise web.HTTPBadRequest(text=f"`{name}` must be a number from 0 to {most:.0f}")
    return value


def offset_in(request: web.Request, name: str = "offset") -> int:
    return int(number(request, name, 0, most=10**9))


def text(request: web.Request, name: str) -> str:
    """Return a required query parameter, or raise a 400."""
    if name not in request.query:
        raise web.HTTPBadRequest(text=f"`{name}` is missing")
    return request.query[name]


def place_in(request: web.Request, prefix: str = "", field: str = "") -> Place:
    """Return the place in the query's `namespace`, `name` and `life`, each after `prefix`."""
    namespace, name = (text(request, prefix + key) for key in ("namespace", "name"))
    return Place(namespace, name, field, life=request.query.get(f"{prefix}life", ""))
