"""A recording HTTP backend on loopback, for the demo and for tests."""

import contextlib
import gzip
import json
import ssl
import sys
import threading
from collections.abc import Callable, Iterator
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import attrs


@attrs.frozen
class Request:
    method: str
    path: str
    headers: Message
    body: bytes

    @property
    def json(self) -> Any:
        packed = self.headers.get("Content-Encoding") == "gzip"
        return json.loads(gzip.decompress(self.body) if packed else self.body)


Answer = Callable[[Request], int | tuple[Any, ...]]
"""Gives a status, or `(status, body)`, or `(status, body, headers)`."""


@attrs.define
class Sink:
    answer: Answer
    url: str = ""
    requests: list[Request] = attrs.Factory(list)
    accepted: list[Request] = attrs.Factory(list)

    @property
    def events(self) -> list[Any]:
        bodies = [request.json for request in self.accepted]
        return [event for body in bodies for event in (body if isinstance(body, list) else [body])]


def _filled(
    status: int, body: bytes = b"", headers: dict[str, str] | None = None
) -> tuple[int, bytes, dict[str, str]]:
    return status, body, headers or {}


class _Server(ThreadingHTTPServer):
    request_queue_size = 256
    sink: Sink

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # clients hang up on purpose
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def _handle(self) -> None:
        sink = self.server.sink
        length = int(self.headers.get("Content-Length", 0))
        request = Request(self.command, self.path, self.headers, self.rfile.read(length))
        if len(request.body) < length:
            return
        sink.requests.append(request)
        reply = sink.answer(request)
        status, body, headers = _filled(*reply) if isinstance(reply, tuple) else _filled(reply)
        if status < 300:
            sink.accepted.append(request)
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _handle

    def log_message(self, format: str, *arguments: Any) -> None:
        pass


@contextlib.contextmanager
def running_sink(
    answer: Answer = lambda request: 201, *, tls: ssl.SSLContext | None = None, port: int = 0
) -> Iterator[Sink]:
    with _Server(("127.0.0.1", port), _Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
        server.sink = Sink(answer, f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.sink
        finally:
            server.shutdown()
