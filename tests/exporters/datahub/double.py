"""A strict, stateful double of DataHub 1.6's metadata service, modelled on its source.

It has the OpenAPI v3 entity routes and the OpenLineage endpoint. Where the server trims an
unknown member or skips an unknown aspect in silence, the double refuses the request.
"""

import contextlib
import json
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from tests.exporters.datahub import converter, models

ENTITIES = "/openapi/v3/entity/"
READ = "/openapi/v3/entity/generic/batchGet"
WRITE = "/openapi/v3/entity/generic"
LINEAGE = "/openapi/openlineage/api/v1/lineage"


class DataHubDouble:
    def __init__(self, token):
        self.url = ""
        self.token = token
        self.version = "v1.6.0"
        self.requests = Counter()  # by "read" and "write"
        self.aspects = {}  # URN -> aspect name -> (value, version)
        self.events = []  # the OpenLineage events that it accepted
        self.refusals = []  # why requests were refused or dropped
        self.read_only = False  # the token lacks the Edit Entity privilege
        self.forgetful = False  # writes are answered with 200 and not stored
        self.before_write = None  # called once, between a client's read and its write
        self._lock = threading.RLock()

    def value(self, urn, aspect):
        return self.aspects.get(urn, {}).get(aspect, (None,))[0]

    def put(self, urn, aspect, value):
        """Write as a person or a connector would."""
        models.check_aspect(urn, aspect, value)
        with self._lock:
            self._store(urn, aspect, value)

    def answer(self, method, target, headers, body):
        """Return the status and the JSON of the answer."""
        url = urlsplit(target)
        query = parse_qs(url.query)
        with self._lock:
            self.requests["write" if url.path in (WRITE, LINEAGE) else "read"] += 1
            if (method, url.path) == ("GET", "/config"):
                versions = {"acryldata/datahub": {"version": self.version}}
                return 200, {"noCode": "true", "versions": versions}
            if self.token and headers.get("Authorization") != f"Bearer {self.token}":
                return 401, {"error": "Unauthorized to perform this action."}
            if method == "GET" and url.path.startswith(ENTITIES):
                return 200, self._scroll(url.path.removeprefix(ENTITIES), query)
            route = {READ: self._read, WRITE: self._write, LINEAGE: self._lineage}.get(url.path)
            if method != "POST" or route is None:
                return 404, {"error": f"No endpoint {method} {url.path}."}
            if not headers.get("Content-Type", "").startswith("application/json"):
                return 415, None
            try:
                return route(body, query)
            except (models.Invalid, ValueError) as error:
                self.refusals.append(str(error))
                return 400, {"error": "Validation Error", "message": str(error)}

    def _read(self, body, query):
        versioned = query.get("systemMetadata") == ["true"]
        answer = {}
        for kind, entities in json.loads(body).items():
            found = []
            for entity in entities:
                urn = _urn_of(entity, kind)
                for name in entity:
                    models.check_aspect_name(urn, name)
                found.append(self._entity(urn, entity, versioned))
            answer[kind] = [entity for entity in found if len(entity) > 1]
        return 200, answer

    def _scroll(self, kind, query):
        urns = sorted(urn for urn in self.aspects if models.entity_type(urn) == kind)
        if query.get("includeSoftDelete") != ["true"]:
            urns = [urn for urn in urns if self.value(urn, "status") != {"removed": True}]
        start = int(query.get("scrollId", ["0"])[0])
        end = start + int(query.get("count", ["10"])[0])
        page = {"entities": [self._entity(urn, query.get("aspects")) for urn in urns[start:end]]}
        return page | ({"scrollId": str(end)} if end < len(urns) else {})

    def _entity(self, urn, names, versioned=False):
        entity = {"urn": urn}
        for name, (value, version) in self.aspects.get(urn, {}).items():
            if not names or name in names:
                entity[name] = {"value": value}
                if versioned:
                    entity[name]["systemMetadata"] = {"version": str(version)}
        return entity

    def _write(self, body, query):
        if self.read_only:
            return 403, {"error": "urn:li:corpuser:reader is unauthorized to CREATE entities."}
        if self.before_write:
            interfere, self.before_write = self.before_write, None
            interfere()
        request = json.loads(body)
        writes = []
        for kind, entities in request.items():
            for entity in entities:
                urn = _urn_of(entity, kind)
                writes += [(kind, urn, name, aspect) for name, aspect in entity.items()]
        for _, urn, name, aspect in writes:
            models.check_aspect(urn, name, aspect.get("value"))
        if query.get("async") != ["false"]:
            return 202, {}  # queued, and so not to be relied on
        for _, urn, name, aspect in writes:
            actual = str(self.aspects.get(urn, {}).get(name, (None, -1))[1])
            expected = aspect.get("headers", {}).get("If-Version-Match", actual)
            if expected != actual:
                message = f"Expected version {expected}, actual version {actual}"
                return 412, {"error": "Precondition Error", "message": message}
        stored = {kind: {} for kind in request}
        for kind, urn, name, aspect in writes:
            # A write that changes nothing need not be listed in the answer.
            if not self.forgetful and self._store(urn, name, aspect["value"]):
                stored[kind].setdefault(urn, {"urn": urn})[name] = {"value": aspect["value"]}
        return 200, {kind: list(entities.values()) for kind, entities in stored.items()}

    def _store(self, urn, name, value):
        aspects = self.aspects.setdefault(urn, {})
        old, version = aspects.get(name, (None, 0))
        if old != value:
            aspects[name] = (value, version + 1)
        return old != value

    def _lineage(self, body, _query):
        try:
            event = json.loads(body)
            writes = list(converter.convert(event))
            for write in writes:
                models.check_aspect(*write)
        except (models.Invalid, KeyError, ValueError) as error:
            self.refusals.append(repr(error))
            return 500, None
        self.events.append(event)
        for write in writes:
            self._store(*write)
        return 200, None


def _urn_of(entity, kind):
    urn = entity.pop("urn")
    if models.entity_type(urn).lower() != kind.lower():
        raise models.Invalid(f"{urn} is not a {kind}")
    return urn


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, answer = self.server.double.answer(self.command, self.path, self.headers, body)
        content = b"" if answer is None else json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = serve

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextlib.contextmanager
def running_datahub(token=None):
    """Yield a double on loopback: `.url`, and `.requests` counted by "read" and "write"."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.double = DataHubDouble(token)
        server.double.url = f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server.double
        finally:
            server.shutdown()
            thread.join()
