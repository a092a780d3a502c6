"""The extension that serves the status, its routes and the web page."""

from collections.abc import Callable, Mapping
from typing import cast

import attrs
import msgspec
from aiohttp import web

from acl_lineage_pipeline._service import commands
from acl_lineage_pipeline.component import Context, Extension
from acl_lineage_pipeline.listener import Listener, ListenerConfig, host_and_port
from acl_lineage_pipeline.settings import setting

from ._browse import Browser
from ._files import page_files
from ._guards import asking, changing, reading, refuse_strangers
from ._letters import dead_letters
from ._tail import Tail
from ._web import answer, number, offset_in

_FLUSH_TIMEOUT = 30.0
_LONGEST_FLUSH = 3600.0
# The page's questions name up to five things, and a character takes up to 12 bytes in a URL.
_MAX_URL_SIZE = 256 << 10


@attrs.frozen(kw_only=True)
class StatusConfig(ListenerConfig):
    """The settings of a `status` extension."""

    endpoint: str = setting(
        "127.0.0.1:13133", doc="host:port; port 0 takes a free one.", validator=host_and_port
    )


class StatusExtension(Extension[StatusConfig]):
    """Serves the status object, health checks, flush, resend and the web page."""

    Config = StatusConfig
    listens = True
    _takes_commands = True

    def __init__(self, config: StatusConfig, context: Context) -> None:
        super().__init__(config, context)
        self._tail = Tail(context.host)
        self._browser = Browser(context.host)
        self._listener: Listener | None = None
        self._unwatch: Callable[[], None] | None = None

    async def start(self) -> None:
        # The page's own files hold no data, and it needs them to ask for the token.
        public = {**page_files(), "/healthz": self._health, "/readyz": self._readiness}
        private = {
            "/status": self._status,
            "/page/dead-letters": self._dead_letters,
            "/page/tail": self._tail.since,
            **self._browser.routes(),
        }
        actions = {"/flush": self._flush, "/resend": self._resend}
        routes = [
            *(web.get(p, reading(self.config, h)) for p, h in (public | private).items()),
            *(web.post(p, changing(self.config, h)) for p, h in actions.items()),
            web.post("/command", asking(self.config, self._command)),
            web.post("/catalog/ask", asking(self.config, self._browser.answer_command)),
        ]
        self._listener = Listener(
            self.config,
            routes,
            logger=self.context.logger,
            counters=self.context.counters,
            open_paths=public,
            max_url_size=_MAX_URL_SIZE,
        )
        await self._listener.start()
        self._unwatch = self.context.host.watch(self._tail.add)

    async def shutdown(self) -> None:
        self._browser.close()
        if self._unwatch:
            self._unwatch()
            self._unwatch = None
        if self._listener:
            await self._listener.stop()

    def status(self) -> Mapping[str, object]:
        listener = self._listener
        return {"endpoint": listener and listener.address, "url": listener and listener.url}

    async def _health(self, _request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _readiness(self, _request: web.Request) -> web.Response:
        if not self.context.host.ready:
            raise web.HTTPServiceUnavailable(text="not ready")
        return web.Response(text="ready\n")

    async def _status(self, _request: web.Request) -> web.Response:
        return answer(self.context.host.status())

    async def _dead_letters(self, request: web.Request) -> web.Response:
        return answer(await dead_letters(self.context.host, offset_in(request)))

    async def _command(self, request: web.Request) -> web.Response:
        try:
            command = commands.decode_command(await request.read())
        except msgspec.DecodeError as error:
            raise web.HTTPBadRequest(text=f"not a command: {error}") from None
        if not commands.TABLE[type(command)].by_port:
            raise web.HTTPForbidden(text="this command reaches a service only through its store")
        if not isinstance(command, commands.Status):
            refuse_strangers(self.config)
        body = await commands.answer(cast(commands.Operable, self.context.host), command)
        return web.Response(body=body, content_type="application/json")

    async def _flush(self, request: web.Request) -> web.Response:
        timeout = number(request, "timeout", _FLUSH_TIMEOUT, most=_LONGEST_FLUSH)
        return answer({"flushed": await self.context.host.flush(timeout)})

    async def _resend(self, _request: web.Request) -> web.Response:
        return answer(await self.context.host.resend())
