"""A double of Marquez's REST API, over `Model`."""

import contextlib
import json
import re
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from .model import UNEXPECTED, Model, Refusal, not_found


class Double:
    """`requests` counts by method. `fault(method, path)` may raise a `Refusal` to answer with."""

    def __init__(self):
        self.url = ""
        self.model = Model()
        self.requests = Counter()
        self.events = []
        self.fault = lambda method, path: None
        self._lock = threading.Lock()

    def answer(self, method, target, body):
        url = urlsplit(target)
        with self._lock:
            self.requests[method] += 1
            try:
                self.fault(method, url.path)
                return self._route(method, url, body)
            except Refusal as refusal:
                return refusal.status, refusal.body

    def _route(self, method, url, body):
        match [method, *map(unquote, url.path.removeprefix("/api/v1/").split("/"))]:
            case ["POST", "lineage"]:
                self._ingest(body)
                return 201, None
            case ["GET", "namespaces"]:
                return 200, {"namespaces": [{"name": name} for name in self.model.namespaces]}
            case ["GET", "namespaces", namespace, "datasets", name]:
                return 200, _dataset(self.model.dataset(namespace, name))
            case ["GET", "namespaces", namespace, "jobs", name]:
                if (namespace, name) not in self.model.jobs:
                    raise not_found(f"Job '{name}'")
                return 200, _job((namespace, name), self.model.jobs[namespace, name])
            case ["POST" | "DELETE", "namespaces", namespace, "datasets", name, *rest] if rest:
                _tag(self.model.dataset(namespace, name), method == "POST", rest)
                return 200, {"namespace": namespace, "name": name}
            case ["GET", "lineage"]:
                return 200, {"graph": self._jobs_around(*_node(url))}
            case ["GET", "column-lineage"]:
                return 200, {"graph": self._upstream(*_node(url))}
        raise not_found("HTTP 404")

    def _ingest(self, body):
        try:
            event = json.loads(body)
        except ValueError as error:
            raise Refusal(500, {"code": 400, "message": str(error)}) from None
        self.events = [*self.events[-99:], event]
        self.model.ingest(event)

    def _jobs_around(self, namespace, name):
        key = self.model.dataset(namespace, name).key
        return [
            {"type": "JOB", "data": _job(job_key, job)}
            for job_key, job in self.model.jobs.items()
            if key in job.inputs or key in job.outputs
        ]

    def _upstream(self, namespace, name_and_field):
        name, _, field = name_and_field.rpartition(":")
        reached = self.model.dataset(namespace, name).named(field)
        for column in reached:
            reached += [source for source in column.sources if source not in reached]
        return [{"data": _source(column)} for column in reached]


def _node(url):
    return re.fullmatch(r"\w+:(.*?):(?!//|\d)(.*)", parse_qs(url.query)["nodeId"][0]).groups()


def _tag(dataset, adding, path):
    match path:
        case ["tags", tag]:
            owners = [dataset]
        case ["fields", field, "tags", tag]:
            owners, tag = dataset.named(field), tag.upper()
        case _:
            raise not_found("HTTP 404")
    if adding and len(owners) > 1:
        raise Refusal(500, UNEXPECTED)
    for owner in owners:
        (owner.tags.add if adding else owner.tags.discard)(tag)


def _source(column):
    namespace, name = column.dataset.key
    return {"namespace": namespace, "dataset": name, "field": column.name}


def _job(key, job):
    def named(keys):
        return [{"namespace": namespace, "name": name} for namespace, name in keys]

    return {**named([key])[0], "inputs": named(job.inputs), "outputs": named(job.outputs)}


def _dataset(dataset):
    version = dataset.current
    return {
        "namespace": dataset.key[0],
        "name": dataset.key[1],
        "description": dataset.description,
        "deleted": dataset.deleted,
        "tags": sorted(dataset.tags),
        "fields": [
            {"name": c.name, "type": c.type, "description": c.description, "tags": sorted(c.tags)}
            for c in reversed(version.columns if version else ())  # in no promised order
        ],
        "facets": {name: body for name, (_, body) in version.facets.items()} if version else {},
        "columnLineage": [
            {"name": column.name, "inputFields": [*map(_source, column.sources)]}
            for column in dataset.columns.values()
            if column.sources
        ]
        or None,
    }


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def _serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, answer = self.server.double.answer(self.command, self.path, body)
        content = (json.dumps(answer) if isinstance(answer, dict) else answer or "").encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_DELETE = _serve

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextlib.contextmanager
def running_double():
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.double = Double()
        server.double.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.double
        finally:
            server.shutdown()
