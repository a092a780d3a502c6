"""A double of Purview's Data Map on loopback.

The front has what Purview's docs add to Atlas: the path, the token, `api-version`, the size limits
and the rewriting of braces. Behind it is the `Store` double or, given its client, a real Atlas.
"""

import re

from tests.backends.serving import Double

from .store import Refusal, Store, check_labels

API = "/datamap/api/atlas/v2"


class PurviewDouble(Double):
    def __init__(self, atlas):
        super().__init__()
        self.last_write = None
        #: The bearer tokens that it takes; `None` asks for none.
        self.tokens = None
        #: Sees each request first, and may return a (status, JSON value) in the store's place.
        self.intercept = lambda request: None
        self._atlas = atlas

    def wipe(self):
        self.store = Store()

    def answer(self, request):
        if self.tokens is not None and request.token not in self.tokens:
            return 401, {"error": {"code": "Unauthenticated", "message": "Invalid token"}}
        if not request.path.startswith(f"{API}/"):
            return 404, None
        try:
            return self.intercept(request) or self._pass_on(request)
        except Refusal as refusal:
            return refusal.status, refusal.body

    def _pass_on(self, request):
        method, path = request.method, request.path.removeprefix(API)
        body = request.json if request.content else None
        if body is not None and "application/json" not in request.headers.get("content-type", ""):
            return 415, None
        if (method, path) == ("POST", "/entity/bulk"):
            if ("api-version", "2023-09-01") not in request.query:
                raise Refusal("400-00-01A", "api-version is required")
            self.last_write = request
            for entity in body.get("entities", ()):
                _apply_purview_rules(entity.get("attributes", {}))
        if self._atlas is None:
            answer = _route(self.store, method, path, request.query, body)
            return 204 if answer is None else 200, answer
        response = self._atlas.request(method, path, params=request.query, json=body)
        return response.status_code, response.json() if response.content else None


def _apply_purview_rules(attributes):
    for key, value in attributes.items():
        limit = 4 * 1024 if key in ("name", "qualifiedName") else 32 * 1024
        if isinstance(value, str) and len(value.encode()) > limit:
            raise Refusal("400-00-01A", f"{key} is over {limit} bytes")
    if name := attributes.get("qualifiedName"):
        attributes["qualifiedName"] = name.replace("{", "%7B").replace("}", "%7D")


def _route(store, method, path, query, body):
    names = [value for key, value in query if re.fullmatch(r"attr(_\w+)?:qualifiedName", key)]
    match method, path.strip("/").split("/"):
        case "GET", ["types", "typedef", "name", name]:
            return store.type(name)
        case "POST", ["types", "typedefs"]:
            return store.create_types(body)
        case "POST", ["entity", "bulk"]:
            return store.upsert(body.get("entities"))
        case "DELETE", ["entity", "bulk"]:
            return store.delete([value for key, value in query if key == "guid"])
        case "GET", ["entity", "guid", guid]:
            return _with_referred(store, store.node(guid))
        case "GET", ["entity", "uniqueAttribute", "type", type_name]:
            if node := store.find(type_name, *names):
                return _with_referred(store, node)
            raise Refusal("404-00-009", f"Instance {type_name} with {names} does not exist")
        case "GET", ["entity", "bulk", "uniqueAttribute", "type", type_name]:
            nodes = [store.show(node) for name in names if (node := store.find(type_name, name))]
            return {"entities": nodes} if nodes else {}
        case (("PUT" | "POST" | "DELETE"), ["entity", "guid", guid, "labels"]):
            node, labels = store.node(guid), check_labels(body)
            changed = {"PUT": node.labels | labels, "POST": labels, "DELETE": node.labels - labels}
            node.labels = changed[method]
            return None
    raise Refusal("501-00-000", f"the double has no {method} {path}")


def _with_referred(store, node):
    return {"entity": store.show(node), "referredEntities": store.referred(node)}


def running_purview(atlas=None):
    return PurviewDouble(atlas).running()
