"""A double of Purview's Data Map on loopback.

The front has what Purview's docs add to Atlas: the path, the token, `api-version`, the size limits,
the rewriting of braces, search, collections, and the answers to a slow call and to two writers.
Behind it is the `Store` double or, given its client, a real Atlas.
"""

import re
from urllib.parse import unquote, urlencode

from tests.backends.serving import Double

from .store import Refusal, Store, check_labels

API = "/datamap/api/atlas/v2"
SEARCH = "/datamap/api/search/query"
COLLECTIONS = "/account/collections/"
_VERSION = ("api-version", "2023-09-01")
_MAX_URL = 8192
_LISTS = ("entities", "referredEntities")


class PurviewDouble(Double):
    def __init__(self, atlas):
        super().__init__()
        self.last_write = None
        #: The bearer tokens that it takes; `None` asks for none.
        self.tokens = None
        #: Sees each request first, and may return a (status, JSON value) in the store's place.
        self.intercept = lambda request: None
        self.collections = set()
        #: A call that carries more entities than this, either way, times out.
        self.slow_above = float("inf")
        self.search_page = 1000
        self.is_a_front = atlas is not None
        self._atlas = atlas
        self._being_written = set()

    def wipe(self):
        self.store = Store()
        self._index = {}  # Atlas cannot search on Lucene, so the front does

    def kind(self, request):
        return "read" if request.path == SEARCH else super().kind(request)

    def answer(self, request):
        if self.tokens is not None and request.token not in self.tokens:
            return 401, {"error": {"code": "Unauthenticated", "message": "Invalid token"}}
        if len(request.path) + len(urlencode(request.query)) > _MAX_URL:
            return 414, None
        try:
            return self.intercept(request) or self._front(request)
        except Refusal as refusal:
            return refusal.status, refusal.body

    def _front(self, request):
        if (request.method, request.path) == ("POST", SEARCH):
            _require_version(request)
            return 200, self._search(request.json)
        if request.method == "GET" and request.path.startswith(COLLECTIONS):
            name = unquote(request.path.removeprefix(COLLECTIONS))
            if name in self.collections:
                return 200, {"name": name}
            return 404, {"error": {"code": "NotFound", "message": "No such collection"}}
        if not request.path.startswith(f"{API}/"):
            return 404, None
        body = request.json if request.content else None
        if body is not None and "application/json" not in request.headers.get("content-type", ""):
            return 415, None
        if (request.method, request.path) == ("POST", f"{API}/entity/bulk"):
            return self._write(request, body)
        return self._pass_on(request, body)

    def _write(self, request, body):
        _require_version(request)
        self.last_write, entities = request, body.get("entities", ())
        for entity in entities:
            _apply_purview_rules(entity.get("attributes", {}))
        if len(entities) > self.slow_above:
            return 408, None
        names = {entity.get("attributes", {}).get("qualifiedName") for entity in entities}
        if names & self._being_written:
            raise Refusal("409-00-000", "another request is writing one of these entities")
        self._being_written |= names
        try:
            self.meanwhile(request)
            return self._pass_on(request, body)
        finally:
            self._being_written -= names

    def _pass_on(self, request, body):
        method, path = request.method, request.path.removeprefix(API)
        if self._atlas is None:
            answer = _route(self.store, method, path, request.query, body)
            status = 204 if answer is None else 200
        else:
            response = self._atlas.request(method, path, params=request.query, json=body)
            status, answer = response.status_code, response.json() if response.content else None
        if status == 200:
            mutated = answer.get("mutatedEntities", {})
            self._index |= {header["guid"]: header for header in mutated.get("CREATE", ())}
            for header in mutated.get("DELETE", ()):
                self._index.pop(header["guid"], None)
            if sum(len(answer.get(key, ())) for key in _LISTS) > self.slow_above:
                return 408, None
        return status, answer

    def _search(self, body):
        found = [
            {"id": guid, "entityType": header["typeName"], **header["attributes"]}
            for guid, header in self._index.items()
            if header["typeName"] == body["filter"]["entityType"]
        ]
        start = int(body.get("continuationToken") or 0)
        end = start + min(body.get("limit", 50), self.search_page)
        more = {"continuationToken": str(end)} if end < len(found) else {}
        return {"@search.count": len(found), "value": found[start:end], **more}


def _require_version(request):
    if _VERSION not in request.query:
        raise Refusal("400-00-01A", "api-version is required")


def _apply_purview_rules(attributes):
    for key, value in attributes.items():
        limit = 4 * 1024 if key in ("name", "qualifiedName") else 32 * 1024
        if isinstance(value, str) and len(value.encode()) > limit:
            raise Refusal("400-00-01A", f"{key} is over {limit} bytes")
    if name := attributes.get("qualifiedName"):
        attributes["qualifiedName"] = name.replace("{", "%7B").replace("}", "%7D")


def _route(store, method, path, query, body):
    names = [value for key, value in query if re.fullmatch(r"attr(_\w+)?:qualifiedName", key)]
    guids = [value for key, value in query if key == "guid"]
    match method, path.strip("/").split("/"):
        case "GET", ["types", "typedef", "name", name]:
            return store.type(name)
        case "POST", ["types", "typedefs"]:
            return store.create_types(body)
        case "PUT", ["types", "typedefs"]:
            return store.update_types(body)
        case "POST", ["entity", "bulk"]:
            return store.upsert(body.get("entities"))
        case "DELETE", ["entity", "bulk"]:
            return store.delete(guids)
        case "GET", ["entity", "bulk"]:
            return _many(store, [*map(store.node, guids)], query)
        case "GET", ["entity", "guid", guid]:
            return _one(store, store.node(guid), query)
        case "GET", ["entity", "uniqueAttribute", "type", type_name]:
            if node := store.find(type_name, *names):
                return _one(store, node, query)
            raise Refusal("404-00-009", f"Instance {type_name} with {names} does not exist")
        case "GET", ["entity", "bulk", "uniqueAttribute", "type", type_name]:
            nodes = [node for name in names if (node := store.find(type_name, name))]
            return _many(store, nodes, query) if nodes else {}
        case (("PUT" | "POST" | "DELETE"), ["entity", "guid", guid, "labels"]):
            node, labels = store.node(guid), check_labels(body)
            changed = {"PUT": node.labels | labels, "POST": labels, "DELETE": node.labels - labels}
            node.labels = changed[method]
            return None
    raise Refusal("501-00-000", f"the double has no {method} {path}")


def _one(store, node, query):
    answer = _many(store, [node], query)
    return {"entity": answer.pop("entities")[0], **answer}


def _many(store, nodes, query):
    entities, referred = [*map(store.show, nodes)], {}
    for node, entity in zip(nodes, entities, strict=True):
        if ("ignoreRelationships", "true") in query:
            del entity["relationshipAttributes"]
        else:
            referred |= store.referred(node, minimal=("minExtInfo", "true") in query)
    return {"entities": entities, "referredEntities": referred}


def running_purview(atlas=None):
    return PurviewDouble(atlas).running()
