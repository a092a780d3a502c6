"""Keeping other people's web pages away from a port that a browser can reach."""

import ipaddress
import re

from aiohttp import web
from aiohttp.typedefs import Handler

from acl_lineage_pipeline.listener import ListenerConfig

_HOST = re.compile(r"(?:\[([^\]]*)\]|([^:]*))(?::\d*)?")
# These say nothing secret, and a cluster calls them by a service's name.
_PROBES = ("/healthz", "/readyz")
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
        " connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
        " require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def reading(config: ListenerConfig, handler: Handler) -> Handler:
    """Wrap a GET handler to add the security headers and, with no token, to check `Host`.

    A name that is not the server's own gets a 403, except on the health probes.
    """

    async def guarded(request: web.Request) -> web.StreamResponse:
        is_open = config.token or request.path in _PROBES
        if not is_open and not _is_ours(request.headers.get("Host", ""), config):
            raise web.HTTPForbidden(
                text="with no token, call this server by its IP address or as localhost;"
                " set `auth` to use another name"
            )
        response = await handler(request)
        response.headers.update(_HEADERS)
        return response

    return guarded


def asking(config: ListenerConfig, handler: Handler) -> Handler:
    """Wrap a POST handler as `reading` does, and refuse any request that a web page could make."""

    async def guarded(request: web.Request) -> web.StreamResponse:
        if "Origin" in request.headers:
            raise web.HTTPForbidden(text="a web page may not call this route")
        if request.headers.get("X-Acl-Lineage") != "1":
            raise web.HTTPForbidden(text="this route needs the header `X-Acl-Lineage: 1`")
        return await handler(request)

    return reading(config, guarded)


def changing(config: ListenerConfig, handler: Handler) -> Handler:
    """Wrap a POST handler as `asking` does, and also require `auth` off loopback."""

    async def guarded(request: web.Request) -> web.StreamResponse:
        refuse_strangers(config)
        return await handler(request)

    return asking(config, guarded)


def refuse_strangers(config: ListenerConfig) -> None:
    """Raise a 403 if any machine may call this listener, as with `auth: none` beyond loopback."""
    if not (config.authenticates or config.loopback):
        raise web.HTTPForbidden(text="off loopback, this route needs `auth` to be set")


def _is_ours(host: str, config: ListenerConfig) -> bool:
    """Return whether a `Host` header is an IP address, localhost or the configured host.

    DNS rebinding needs a name that a stranger controls, so any IP address is safe.
    """
    match = _HOST.fullmatch(host)
    if not match:
        return False
    name = (match[1] or match[2] or "").lower()
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return name in ("", "localhost", config.host.lower())
    return True
