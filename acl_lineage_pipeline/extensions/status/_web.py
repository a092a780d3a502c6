"""Reading a query and writing an answer."""

import math

import msgspec
from aiohttp import web


def answer(value: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), content_type="application/json")


def number(request: web.Request, name: str, default: float, *, most: float = 2**53) -> float:
    try:
        value = float(request.query.get(name, default))
    except ValueError:
        value = math.nan
    if not 0 <= value <= most:
        raise web.HTTPBadRequest(text=f"`{name}` must be a number from 0 to {most:.0f}")
    return value


def text(request: web.Request, name: str) -> str:
    if name not in request.query:
        raise web.HTTPBadRequest(text=f"`{name}` is missing")
    return request.query[name]
