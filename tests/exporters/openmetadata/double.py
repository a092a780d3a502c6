"""A strict, stateful double of OpenMetadata 2.0: its own API and its OpenLineage endpoint."""

import re
from urllib.parse import unquote

from tests.backends.serving import Double

from . import endpoint, models
from .models import Refusal
from .store import COLLECTIONS, Store, walk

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
    ("PUT", "tables/bulk", "Create", "_create_tables"),
    ("PATCH", f"{_ANY}/{_PART}", "EditAll", "_patch"),
    ("DELETE", f"{_ANY}/{_PART}", "Delete", "_delete"),
    ("PUT", f"tables/{_PART}/tableProfile", "EditAll", "_put_profile"),
    ("POST", f"dataQuality/testCases/testCaseResults/{_PART}", "EditAll", "_post_result"),
    ("DELETE", f"pipelines/{_PART}/status/{_PART}", "EditAll", "_delete_status"),
    ("GET", f"pipelines/{_PART}/status", "ViewAll", "_list_statuses"),
    ("PUT", f"pipelines/{_PART}/status", "EditAll", "_put_status"),
    ("PUT", f"pipelines/{_PART}/status/bulk", "EditAll", "_put_statuses"),
    ("PUT", f"lineage/table/name/{_PART}/table/name/{_PART}", "EditLineage", "_put_edge_by_name"),
    ("GET", f"lineage/table/name/{_PART}", "ViewAll", "_lineage_by_name"),
    ("PUT", "lineage", "EditLineage", "_put_edge"),
    ("GET", f"lineage/table/{_PART}", "ViewAll", "_lineage"),
    ("DELETE", f"lineage/table/{_PART}/table/{_PART}", "EditLineage", "_delete_edge"),
    ("POST", "openlineage/lineage", "EditLineage", "_openlineage"),
]
_SINCE = {"_openlineage": (1, 12), "_put_edge_by_name": (2, 0)}
_FILTERS = ("service", "database", "databaseSchema", "parent")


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
        self.version = "2.0.7"
        self.reindexed = 0
        """How often it has reindexed all that names a pipeline, as one status does."""
        self.services = {}
        """The OpenLineage endpoint's own `namespaceToServiceMapping`."""
        self.intercept = lambda request: None
        """May return the (status, body) to answer with instead."""
        self.open_access = open_access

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
            return 200, {"version": self.version, "revision": "double", "timestamp": 0}
        for method, pattern, operation, handler in _ROUTES:
            match = method == request.method and re.fullmatch(f"/api/v1/{pattern}", request.path)
            if not match or self._is_before(_SINCE.get(handler, ())):
                continue
            if request.token not in _RIGHTS or not (request.token or self.open_access):
                raise Refusal(401, "Not Authorized! Invalid token")
            if operation not in _RIGHTS[request.token]:
                raise Refusal(403, f"operations [{operation}] not allowed")
            return getattr(self, handler)(request, *map(unquote, match.groups()))
        raise Refusal(404, "HTTP 404 Not Found")

    def _is_before(self, version):
        return tuple(map(int, re.findall(r"\d+", self.version))) < version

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
        return 200, _projected(entity, request)

    def _list(self, request, collection):
        query = request.params
        prefixes = [query[key] + "." for key in _FILTERS if key in query]
        names = sorted(
            fqn
            for fqn, entity in self.store.entities[collection].items()
            if all(map(fqn.startswith, prefixes))
            and (query.get("include") == "all" or not entity["deleted"])
        )
        rest = [fqn for fqn in names if fqn > bytes.fromhex(query.get("after", "")).decode()]
        page = rest[: int(query.get("limit", 10))]
        paging = {"after": page[-1].encode().hex()} if page != rest else {}
        data = [_projected(self.store.entities[collection][fqn], request) for fqn in page]
        return 200, {"data": data, "paging": paging | {"total": len(names)}}

    def _create(self, request, collection):
        update, bot = request.method == "PUT", request.token != PERSON
        return self.store.create(collection, _body(request), update=update, bot=bot)

    def _create_tables(self, request):
        """It answers 200 whatever becomes of the rows, and gives no ids."""
        if request.params.get("async", "false") != "false":
            return 202, {}
        passed, failed = [], []
        for body in _body(request):
            self.meanwhile(request)  # each row is a transaction of its own
            try:
                table = self.store.create("tables", body, update=True)[1]
                passed.append({"request": table["fullyQualifiedName"], "status": 200})
            except Refusal as refusal:
                failed.append({"request": body["name"], "message": str(refusal), "status": 400})
        result = {
            "status": "success" if not failed else "partialSuccess" if passed else "failure",
            "numberOfRowsProcessed": len(passed) + len(failed),
            "numberOfRowsPassed": len(passed),
            "numberOfRowsFailed": len(failed),
            "successRequest": passed,
            "failedRequest": failed,
        }
        models.check("BulkOperationResult", result)
        return 200, result

    def _restore(self, request, collection):
        models.check("RestoreEntity", _body(request))
        entity = self.store.by_id(collection, _body(request)["id"], "all")
        return 200, _without(self.store.set_deleted(collection, entity, False), {"tags"})

    def _patch(self, request, collection, id):
        operations = _body(request, "application/json-patch+json")
        if request.token != PERSON and any(x["path"] == "/displayName" for x in operations):
            raise Refusal(403, "operations [EditDisplayName] denied by IngestionBotPolicy")
        return 200, self.store.patch(
            id,
            operations,
            request.headers.get("If-Match"),
            collection=collection,
            source=request.params.get("changeSource"),
            drops_columns=collection == "tables" and self._is_before((1, 13, 2)),
        )

    def _delete(self, request, collection, id):
        hard = request.params.get("hardDelete") == "true"
        entity = self.store.by_id(collection, id, "all" if hard else "non-deleted")
        if request.params.get("recursive") != "true" and any(
            self.store.contents(collection, entity)
        ):
            raise Refusal(400, f"{COLLECTIONS[collection][0]} is not empty")
        if hard:
            return 200, self.store.purge(collection, entity)
        return 200, self.store.set_deleted(collection, entity, True)

    def _put_profile(self, request, id):
        body, table = _body(request), self.store.by_id("tables", id)
        models.check("CreateTableProfileRequest", body)
        prefix = table["fullyQualifiedName"]
        known = {column["fullyQualifiedName"] for column in walk(table["columns"])}
        if any(f"{prefix}.{column['name']}" not in known for column in body["columnProfile"]):
            raise Refusal(400, "Invalid column name")
        self.store.add_point(prefix, body, body["tableProfile"]["timestamp"])
        return 200, table

    def _post_result(self, request, fqn):
        body = _body(request)
        models.check("CreateTestCaseResult", body)
        self.store.find("dataQuality/testCases", fqn)
        self.store.add_point(fqn, body, body["timestamp"])
        return 201, body

    def _list_statuses(self, request, fqn):
        first, last = (int(request.params[key]) for key in ("startTs", "endTs"))
        last = int(request.params.get("after", last))
        rows = sorted(self.store.statuses.get(fqn, {}).items(), reverse=True)
        rows = [row for key, row in rows if first <= key <= last]
        limit = int(request.params.get("limit", 10))
        paging = {"after": str(rows[limit]["timestamp"])} if rows[limit:] else {}
        return 200, {"data": rows[:limit], "paging": paging}

    def _delete_status(self, request, fqn, timestamp):
        if self.store.statuses.get(fqn, {}).pop(int(timestamp), None) is None:
            raise Refusal(404, "Failed to find pipeline status")
        return 200, self.store.find("pipelines", fqn)

    def _put_status(self, request, fqn):
        self.reindexed += 1
        return self._store_statuses(fqn, [_body(request)])

    def _put_statuses(self, request, fqn):
        if len(_body(request)) > 1000:
            raise Refusal(400, "size must be between 1 and 1000")
        return self._store_statuses(fqn, _body(request))

    def _store_statuses(self, fqn, statuses):
        for status in statuses:
            models.check("PipelineStatus", status)
            self.store.put_status(fqn, status)
        return 200, self.store.find("pipelines", fqn) | {"pipelineStatus": statuses[-1]}

    def _put_edge_by_name(self, request, *names):
        ids = [self.store.find("tables", fqn)["id"] for fqn in names]
        source, target = ({"id": id, "type": "table"} for id in ids)
        edge = {"fromEntity": source, "toEntity": target, "lineageDetails": _body(request)}
        models.check("AddLineageRequest", {"edge": edge})
        self.store.put_edge(*ids, _body(request))
        return 200, None

    def _lineage_by_name(self, request, fqn):
        return self._lineage(request, self.store.find("tables", fqn)["id"])

    def _put_edge(self, request):
        models.check("AddLineageRequest", _body(request))
        edge = _body(request)["edge"]
        ends = edge["fromEntity"]["id"], edge["toEntity"]["id"]
        if self.store.end(ends[0])[1]["type"] != edge["fromEntity"]["type"]:
            raise Refusal(404, f"{edge['fromEntity']['type']} instance for {ends[0]} not found")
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


def _projected(entity, request):
    """A GET leaves out, at every depth, the fields that it was not asked for."""
    optional = {"columns", "extension", "owners", "schemaDefinition", "sourceHash", "tags", "tasks"}
    return _without(entity, optional - set(request.params.get("fields", "").split(",")))


def _without(value, keys):
    if isinstance(value, list):
        return [_without(item, keys) for item in value]
    if isinstance(value, dict):
        return {key: _without(item, keys) for key, item in value.items() if key not in keys}
    return value


def running_openmetadata(*, open_access=True):
    """With `open_access`, a request that has no token counts as the ingestion bot's."""
    models.available()
    return OpenMetadataDouble(open_access).running()
