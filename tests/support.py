"""What many tests share: the sample facts, a recording HTTP backend, and the command."""

import contextlib
import gzip
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import attrs

from acl_lineage_pipeline.openlineage import render
from acl_lineage_pipeline.records import decode

ROOT = Path(__file__).parents[1]
SAMPLE = ROOT / "examples" / "sample-facts.jsonl"
COMMAND = [sys.executable, "-m", "acl_lineage_pipeline"]
OUTCOMES = ("sent", "skipped", "rejected", "lost_queue", "lost_retries", "lost_key", "lost_stopped")


def sample_rows():
    return [json.loads(line) for line in SAMPLE.read_text().splitlines()]


def sample_facts():
    return [decode(row) for row in sample_rows()]


def sample_events():
    return [render(fact) for fact in sample_facts()]


def by_time(events):
    return sorted(events, key=lambda event: event["eventTime"])


def balanced(books):
    return books["events"] == sum(books[name] for name in OUTCOMES) + books["queue_fill"]


def config_for(exporters, *, processors=None, receivers=None, extensions=None, **service):
    """A config with one pipeline that uses all of these."""
    parts = {"receivers": receivers or {}, "processors": processors or {}, "exporters": exporters}
    pipeline = {kind: list(components) for kind, components in parts.items()}
    service |= {"extensions": list(extensions or {}), "pipelines": {"logs": pipeline}}
    return parts | {"extensions": extensions or {}, "service": service}


def cli(*arguments, env=None, **options):
    """Run `acl-lineage` in a process of its own."""
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=300,
        env=os.environ | (env or {}),
        **options,
    )


@attrs.frozen
class Request:
    method: str
    path: str
    headers: object
    body: bytes

    @property
    def json(self):
        packed = self.headers.get("Content-Encoding") == "gzip"
        return json.loads(gzip.decompress(self.body) if packed else self.body)


@attrs.define
class Sink:
    """`answer(request)` gives a status, or `(status, body)`, or `(status, body, headers)`."""

    answer: object
    url: str = ""
    requests: list = attrs.Factory(list)
    accepted: list = attrs.Factory(list)

    @property
    def events(self):
        bodies = [request.json for request in self.accepted]
        return [event for body in bodies for event in (body if isinstance(body, list) else [body])]


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):  # clients hang up on purpose
            super().handle_error(request, client_address)


@contextlib.contextmanager
def running_sink(answer=lambda request: 201, *, tls=None, port=0):
    sink = Sink(answer)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle_any(self):
            length = int(self.headers.get("Content-Length", 0))
            request = Request(self.command, self.path, self.headers, self.rfile.read(length))
            if len(request.body) < length:
                return
            sink.requests.append(request)
            reply = sink.answer(request)
            reply = reply if isinstance(reply, tuple) else (reply,)
            status, body, headers = (*reply, *(b"", {})[len(reply) - 1 :])
            if status < 300:
                sink.accepted.append(request)
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_any

        def log_message(self, *arguments):
            pass

    with _Server(("127.0.0.1", port), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
        sink.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield sink
        finally:
            server.shutdown()
