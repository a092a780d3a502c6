"""A strict, stateful double of OpenMetadata 2.0: its own API and its OpenLineage endpoint."""

import contextlib
import json
import re
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from . import endpoint, models
from .models import Refusal
from .store import COLLECTIONS, Store

BOT, LINEAGE_BOT, PERSON = "ingestion-bot-token", "lineage-bot-token", "a-person-token"
_OPERATIONS = ("Create", "Delete", "EditAll", "EditLineage", "ViewAll")
_RIGHTS = {None: _OPERATIONS, BOT: _OPERATIONS, PERSON: _OPERATIONS}
_RIGHTS[LINEAGE_BOT] = ("EditLineage", "ViewAll")
_ANY = f"({'|'.join(COLLECTIONS)})"
_PART = "([^/]+)"
_ROUTES = [
    ("GET", "users/loggedInUser", "ViewAll", "_user"),
    ("GET", "permissions/table", "ViewAll", "_permissions"),
    ("GET", f"{_ANY}/name/{_PART}", "ViewAll", "_get"),
    ("GET", _ANY, "ViewAll", "_list"),
    ("POST", _ANY, "Create", "_create"),
    ("PUT", _ANY, "Create", "_create"),
    ("PUT", f"{_ANY}/restore", "EditAll", "_restore"),
    ("PATCH", f"tables/{_PART}", "EditAll", "_patch"),
    ("DELETE", f"{_ANY}/{_PART}", "Delete", "_delete"),
    ("PUT", f"pipelines/{_PART}/status", "EditAll", "_put_status"),
    ("PUT", "lineage", "EditLineage", "_put_edge"),
    ("GET", f"lineage/table/{_PART}", "ViewAll", "_lineage"),
    ("DELETE", f"lineage/table/{_PART}/table/{_PART}", "EditLineage", "_delete_edge"),
    ("POST", "openlineage/lineage", "EditLineage", "_openlineage"),
]


class Request:
    def __init__(self, method, target, headers, content):
        parts = urlsplit(target)
        self.method, self.headers, self.content = method, headers, content
        self.path, self.query = parts.path, dict(parse_qsl(parts.query))
        self.token = headers.get("Authorization", "").removeprefix("Bearer ") or None

    def json(self, media_type="application/json"):
        if self.headers.get("Content-Type") != media_type:
            raise Refusal(415, "Unsupported Media Type")
        try:
            return json.loads(self.content)
        except ValueError:
            raise Refusal(400, "Invalid request format") from None


class OpenMetadataDouble:
    def __init__(self, open_access):
        self.url = None
        self.store = Store()
        self.requests = Counter()
        """By "read" and "write". A person's are not counted."""
        self.services = {}
        """The OpenLineage endpoint's own `namespaceToServiceMapping`."""
        self.intercept = lambda request: None
        """May return the (status, body) to answer with instead."""
        self._open_access = open_access
        self._lock = threading.Lock()

    def answer(self, request):
        with self._lock:
            if request.token != PERSON:
                self.requests["read" if request.method == "GET" else "write"] += 1
            try:
                status, body = self.intercept(request) or self._route(request)
            except Refusal as refusal:
                status, body = refusal.status, {"code": refusal.status, "message": str(refusal)}
            return status, b"" if body is None else json.dumps(body).encode()

    def _route(self, request):
        if request.path == "/api/v1/system/version":
            return 200, {"version": "2.0.7", "revision": "double", "timestamp": 0}
        for method, pattern, operation, handler in _ROUTES:
            match = method == request.method and re.fullmatch(f"/api/v1/{pattern}", request.path)
            if not match:
                continue
            if request.token not in _RIGHTS or not (request.token or self._open_access):
                raise Refusal(401, "Not Authorized! Invalid token")
            if operation not in _RIGHTS[request.token]:
                raise Refusal(403, f"operations [{operation}] not allowed")
            return getattr(self, handler)(request, *map(unquote, match.groups()))
        raise Refusal(404, "HTTP 404 Not Found")

    def _user(self, request):
        bot = request.token != PERSON
        return 200, {"name": "lineage" if bot else "admin", "isBot": bot}

    def _permissions(self, request):
        permissions = [
            {"operation": name, "access": "allow" if name in _RIGHTS[request.token] else "notAllow"}
            for name in _OPERATIONS
        ]
        return 200, {"resource": "table", "permissions": permissions}

    def _get(self, request, collection, fqn):
        entity = self.store.find(collection, fqn, request.query.get("include"))
        hidden = {"tags", "sourceHash"} - set(request.query.get("fields", "").split(","))
        return 200, _without(entity, hidden)

    def _list(self, request, collection):
        live = [e for e in self.store.entities[collection].values() if not e["deleted"]]
        return 200, {"data": live[: int(request.query.get("limit", 10))]}

    def _create(self, request, collection):
        update, bot = request.method == "PUT", request.token != PERSON
        return self.store.create(collection, request.json(), update=update, bot=bot)

    def _restore(self, request, collection):
        models.check("RestoreEntity", request.json())
        entity = self.store.by_id(collection, request.json()["id"], "all")
        return 200, _without(self.store.set_deleted(entity, False), {"tags"})

    def _patch(self, request, id):
        operations = request.json("application/json-patch+json")
        return 200, self.store.patch(id, operations, request.headers.get("If-Match"))

    def _delete(self, request, collection, id):
        if request.query.get("hardDelete") == "true":
            raise Refusal(400, "the double only deletes softly")
        return 200, self.store.set_deleted(self.store.by_id(collection, id), True)

    def _put_status(self, request, fqn):
        status = request.json()
        models.check("PipelineStatus", status)
        pipeline = self.store.find("pipelines", fqn)
        if status.get("taskStatus"):
            raise Refusal(400, "Invalid task name")
        self.store.statuses.setdefault(fqn, {})[status["timestamp"]] = status
        return 200, pipeline | {"pipelineStatus": status}

    def _put_edge(self, request):
        models.check("AddLineageRequest", request.json())
        edge = request.json()["edge"]
        ends = edge["fromEntity"]["id"], edge["toEntity"]["id"]
        self.store.put_edge(*ends, edge.get("lineageDetails", {}))
        return 200, None

    def _lineage(self, request, id):
        depths = [int(request.query.get(f"{way}streamDepth", 1)) for way in ("up", "down")]
        if max(depths) > 1:
            raise Refusal(400, "the double only looks one step away")
        lineage = self.store.lineage(self.store.by_id("tables", id), *depths)
        models.check("EntityLineage", lineage)
        return 200, lineage

    def _delete_edge(self, request, source_id, target_id):
        self.store.delete_edge(source_id, target_id)
        return 200, None

    def _openlineage(self, request):
        return 200, endpoint.receive(self.store, request.json(), self.services)


def _without(value, keys):
    """A GET leaves out, at every depth, the fields that it was not asked for."""
    if isinstance(value, list):
        return [_without(item, keys) for item in value]
    if isinstance(value, dict):
        return {key: _without(item, keys) for key, item in value.items() if key not in keys}
    return value


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_one(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers, content)
        status, answer = self.server.double.answer(request)
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_one


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextlib.contextmanager
def running_openmetadata(*, open_access=True):
    """Yield a double on loopback: `.url`, and `.requests` counted by "read" and "write".

    With `open_access`, a request that has no token counts as the ingestion bot's.
    """
    models.available()
    double = OpenMetadataDouble(open_access)
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.double, double.url = double, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield double
        finally:
            server.shutdown()
