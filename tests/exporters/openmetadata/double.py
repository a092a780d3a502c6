"""A strict, stateful double of OpenMetadata 2.0: its own API and its OpenLineage endpoint."""

import re
from urllib.parse import unquote

from tests.backends.serving import Double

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


def _body(request, media_type="application/json"):
    if request.headers.get("Content-Type") != media_type:
        raise Refusal(415, "Unsupported Media Type")
    try:
        return request.json
    except ValueError:
        raise Refusal(400, "Invalid request format") from None


class OpenMetadataDouble(Double):
    def __init__(self, open_access):
        super().__init__()
        self.services = {}
        """The OpenLineage endpoint's own `namespaceToServiceMapping`."""
        self.intercept = lambda request: None
        """May return the (status, body) to answer with instead."""
        self._open_access = open_access

    def wipe(self):
        self.store = Store()

    def kind(self, request):
        return None if request.token == PERSON else super().kind(request)

    def answer(self, request):
        try:
            return self.intercept(request) or self._route(request)
        except Refusal as refusal:
            return refusal.status, {"code": refusal.status, "message": str(refusal)}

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
        entity = self.store.find(collection, fqn, request.params.get("include"))
        hidden = {"tags", "sourceHash"} - set(request.params.get("fields", "").split(","))
        return 200, _without(entity, hidden)

    def _list(self, request, collection):
        live = [e for e in self.store.entities[collection].values() if not e["deleted"]]
        return 200, {"data": live[: int(request.params.get("limit", 10))]}

    def _create(self, request, collection):
        update, bot = request.method == "PUT", request.token != PERSON
        return self.store.create(collection, _body(request), update=update, bot=bot)

    def _restore(self, request, collection):
        models.check("RestoreEntity", _body(request))
        entity = self.store.by_id(collection, _body(request)["id"], "all")
        return 200, _without(self.store.set_deleted(entity, False), {"tags"})

    def _patch(self, request, id):
        operations = _body(request, "application/json-patch+json")
        return 200, self.store.patch(id, operations, request.headers.get("If-Match"))

    def _delete(self, request, collection, id):
        if request.params.get("hardDelete") == "true":
            raise Refusal(400, "the double only deletes softly")
        return 200, self.store.set_deleted(self.store.by_id(collection, id), True)

    def _put_status(self, request, fqn):
        status = _body(request)
        models.check("PipelineStatus", status)
        pipeline = self.store.find("pipelines", fqn)
        if status.get("taskStatus"):
            raise Refusal(400, "Invalid task name")
        self.store.statuses.setdefault(fqn, {})[status["timestamp"]] = status
        return 200, pipeline | {"pipelineStatus": status}

    def _put_edge(self, request):
        models.check("AddLineageRequest", _body(request))
        edge = _body(request)["edge"]
        ends = edge["fromEntity"]["id"], edge["toEntity"]["id"]
        self.store.put_edge(*ends, edge.get("lineageDetails", {}))
        return 200, None

    def _lineage(self, request, id):
        depths = [int(request.params.get(f"{way}streamDepth", 1)) for way in ("up", "down")]
        if max(depths) > 1:
            raise Refusal(400, "the double only looks one step away")
        lineage = self.store.lineage(self.store.by_id("tables", id), *depths)
        models.check("EntityLineage", lineage)
        return 200, lineage

    def _delete_edge(self, request, source_id, target_id):
        self.store.delete_edge(source_id, target_id)
        return 200, None

    def _openlineage(self, request):
        return 200, endpoint.receive(self.store, _body(request), self.services)


def _without(value, keys):
    """A GET leaves out, at every depth, the fields that it was not asked for."""
    if isinstance(value, list):
        return [_without(item, keys) for item in value]
    if isinstance(value, dict):
        return {key: _without(item, keys) for key, item in value.items() if key not in keys}
    return value


def running_openmetadata(*, open_access=True):
    """With `open_access`, a request that has no token counts as the ingestion bot's."""
    models.available()
    return OpenMetadataDouble(open_access).running()
