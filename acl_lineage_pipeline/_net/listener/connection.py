"""One accepted connection, cut off when its peer stalls."""

import asyncio
from collections.abc import Callable
from typing import cast

from .config import ListenerConfig


class Connection(asyncio.Protocol):
    """A connection with deadlines for headers and for a body, which aiohttp's protocol lacks.

    A stalled peer gets no 408, only a closed connection: OTLP senders retry only the latter.
    """

    def __init__(
        self, http: asyncio.Protocol, config: ListenerConfig, on_stall: Callable[[], None]
    ) -> None:
        self._http = http
        self._config = config
        self._on_stall = on_stall
        self._loop = asyncio.get_running_loop()
        self._transport: asyncio.Transport | None = None
        self._deadline: asyncio.TimerHandle | None = None
        self._idle = False
        self._handling = False
        self.closed = asyncio.Event()

    def headers_arrived(self) -> None:
        self._idle, self._handling = False, True
        self._allow(self._config.read_body_timeout)

    def body_arrived(self) -> None:
        if self._handling:
            self._allow(None)

    def answered(self) -> None:
        self._idle, self._handling = True, False
        self._allow(self._config.idle_timeout)

    def abort(self) -> None:
        if self._transport is not None:
            self._transport.abort()

    def _allow(self, seconds: float | None) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
        if seconds is not None and self._transport is not None:
            self._deadline = self._loop.call_later(seconds, self._expire)

    def _expire(self) -> None:
        if not self._idle:
            self._on_stall()
        self.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._allow(self._config.read_header_timeout)
        self._http.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        if self._idle:
            self._idle = False
            self._allow(self._config.read_header_timeout)
        self._http.data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._allow(None)
        self._transport = None
        self.closed.set()
        self._http.connection_lost(exc)

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()
