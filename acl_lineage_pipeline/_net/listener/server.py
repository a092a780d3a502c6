"""Accepts connections, and passes their requests to aiohttp routes."""

import asyncio
import contextlib
import logging
import socket
import ssl
from collections import Counter
from collections.abc import Callable, Container, Iterable

from aiohttp import web
from aiohttp.typedefs import Handler

from ...errors import KeyUnavailable
from ..reloading import Reloading
from .access import Access, bind
from .config import ListenerConfig
from .connection import Connection

Explain = Callable[[web.Request, int, str], web.Response]

# aiohttp's own log quotes a malformed request, token and all.
_SILENT = logging.Logger("silent", logging.CRITICAL + 1)


def _as_text(_request: web.Request, status: int, message: str) -> web.Response:
    return web.Response(status=status, text=message + "\n")


class Listener:
    """An HTTP server for `routes`, with TLS, a token and deadlines.

    Bodies arrive still compressed, and `request.read()` takes at most 1 MiB. Changed `tls` files
    apply to the next connection.

    `open_paths` need no token. `explain(request, status, message)` words each refusal. `counters`
    gets `unauthorized`, `connections_refused`, `connections_stalled` and `handshakes_failed`.
    """

    def __init__(
        self,
        config: ListenerConfig,
        routes: Iterable[web.AbstractRouteDef],
        *,
        logger: logging.Logger,
        counters: Counter[str] | None = None,
        open_paths: Container[str] = (),
        explain: Explain = _as_text,
        max_url_size: int = 8190,
    ) -> None:
        self.config = config
        self.address: str | None = None
        """The bound host:port, while it listens."""
        self._routes = list(routes)
        self._logger = logger
        self._counters = Counter[str]() if counters is None else counters
        self._open_paths = open_paths
        self._explain = explain
        self._max_url_size = max_url_size
        self._accepting: asyncio.Task[None] | None = None
        self._connections: set[asyncio.Task[None]] = set()

    @property
    def url(self) -> str | None:
        """The base URL, while it listens."""
        return self.address and f"{'https' if self.config.tls else 'http'}://{self.address}"

    async def start(self) -> None:
        """Listen, or raise `ConfigError` if the port, a certificate or the token is missing."""
        self._access = Access(self.config, self._logger)
        tls = None
        if files := self.config.tls:
            tls = Reloading((files.cert_file, files.key_file, files.client_ca_file), files.context)

        @web.middleware
        async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
            return await self._guarded(request, handler)

        application = web.Application(middlewares=[guard])
        application.add_routes(self._routes)
        runner = web.AppRunner(
            application,
            access_log=None,
            logger=_SILENT,
            auto_decompress=False,
            max_line_size=self._max_url_size,
            keepalive_timeout=self.config.idle_timeout + self.config.read_header_timeout,
            read_bufsize=64 * 1024,
        )
        await runner.setup()
        assert runner.server is not None
        self._server = runner.server
        self._socket, self.address = bind(self.config)
        self._socket.setblocking(False)
        self._accepting = asyncio.create_task(self._accept(tls))

    async def stop(self, grace: float = 0.2) -> None:
        """Free the port, then end within twice `grace`. Safe twice, and without a start."""
        accepting, self._accepting, self.address = self._accepting, None, None
        if accepting is None:
            return
        try:
            accepting.cancel()
            await asyncio.wait([accepting])
            with contextlib.suppress(OSError):  # a forked child's copy must stop listening too
                self._socket.shutdown(socket.SHUT_RDWR)
            self._socket.close()
            self._server.pre_shutdown()
            await self._server.shutdown(grace)
        finally:
            self._socket.close()
            for connection in self._connections:
                connection.cancel()
        if self._connections:
            await asyncio.wait(self._connections)

    async def _accept(self, tls: Reloading[ssl.SSLContext] | None) -> None:
        """Accept connections until cancelled, closing those over `max_connections` at once."""
        # asyncio's own server would hide a connection until its TLS handshake is over.
        loop = asyncio.get_running_loop()
        while True:
            try:
                accepted, _ = await loop.sock_accept(self._socket)
            except OSError as error:
                self._logger.warning("cannot accept a connection: %s", error)
                await asyncio.sleep(0.5)
                continue
            if len(self._connections) < self.config.max_connections:
                task = asyncio.create_task(self._serve(accepted, tls.get() if tls else None))
                self._connections.add(task)
                task.add_done_callback(self._connections.discard)
            else:
                self._counters["connections_refused"] += 1
                accepted.close()
            await asyncio.sleep(0)  # a flood of connections must not starve the loop

    async def _serve(self, accepted: socket.socket, tls: ssl.SSLContext | None) -> None:
        """Do one connection's TLS handshake, and hand it to aiohttp until it closes."""
        connection = Connection(self._server(), self.config, self._count_stall)
        try:
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: connection,
                accepted,
                ssl=tls,
                ssl_handshake_timeout=self.config.read_header_timeout if tls else None,
            )
            await connection.closed.wait()
        except OSError:
            self._counters["handshakes_failed"] += 1
        finally:
            connection.abort()

    def _count_stall(self) -> None:
        self._counters["connections_stalled"] += 1

    async def _guarded(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Check the token, run the handler, and have `explain` word any error."""
        connection = request.transport.get_protocol() if request.transport else None
        if not isinstance(connection, Connection):
            raise ConnectionResetError("the sender has gone")
        connection.headers_arrived()
        request.content.on_eof(connection.body_arrived)
        try:
            if request.path not in self._open_paths:
                self._check_token(request)
            return await handler(request)
        except web.HTTPError as error:
            response = self._explain(request, error.status, error.text or error.reason)
            error.headers.popall("Content-Type", None)
            response.headers.update(error.headers)
            return response
        except (web.HTTPException, ConnectionError):
            raise
        except Exception as error:
            self._logger.error("a request failed with %s", type(error).__name__)
            return self._explain(request, 500, "internal error")
        finally:
            connection.answered()

    def _check_token(self, request: web.Request) -> None:
        """Raise a 401 for a wrong token, or a 503 if our own cannot be read."""
        try:
            allowed = self._access.allows(request.headers.get("Authorization", ""))
        except KeyUnavailable as error:
            self._logger.warning("refusing requests: %s", error)
            raise web.HTTPServiceUnavailable(
                text="the server cannot read its token", headers={"Retry-After": "1"}
            ) from None
        if not allowed:
            self._counters["unauthorized"] += 1
            raise web.HTTPUnauthorized(
                text="the bearer token is missing or wrong", headers={"WWW-Authenticate": "Bearer"}
            )
