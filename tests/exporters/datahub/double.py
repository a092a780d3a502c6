"""A strict, stateful double of DataHub 1.6's metadata service, modelled on its source.

It has the OpenAPI v3 entity routes, the graph and the OpenLineage endpoint. Where the server trims
an unknown member or skips an unknown aspect in silence, the double refuses the request.
"""

import json
import re
from urllib.parse import unquote

from tests.backends.serving import Double
from tests.exporters.datahub import converter, models
from tests.exporters.datahub.index import Index

ENTITIES = "/openapi/v3/entity/"
READ = "/openapi/v3/entity/generic/batchGet"
WRITE = "/openapi/v3/entity/generic"
SCROLL = "/openapi/v3/entity/scroll"
RELATIONSHIPS = "/openapi/relationships/v1/"
MAX_CHANGE_EVENT = 5 << 20
LINEAGE = "/openapi/openlineage/api/v1/lineage"


class DataHubDouble(Double):
    def __init__(self, token):
        super().__init__()
        self.token = token
        self.version = "v1.6.0"
        self.events = []  # the OpenLineage events that it accepted
        self.refusals = []  # why requests were refused or dropped
        self.read_only = False  # the token lacks the Edit Entity privilege
        self.create_only = False  # it has Create Entity, which from 1.7 cannot overwrite
        self.kafka_failures = 0  # so many writes are stored, not published, and answered with 500
        self.forgetful = False  # writes are answered with 200 and not stored
        self.ignores_versions = False  # `If-Version-Match` has no effect
        self.before_write = None  # called once, between a client's read and its write

    def wipe(self):
        self.aspects = {}  # URN -> aspect name -> (value, version)
        self.series = {}  # (URN, aspect name) -> time -> value
        self.index = Index()

    def kind(self, request):
        writes = request.path in (WRITE, LINEAGE) or request.method == "DELETE"
        return "write" if writes else "read"

    def value(self, urn, aspect):
        return self.aspects.get(urn, {}).get(aspect, (None,))[0]

    def put(self, urn, aspect, value):
        """Write as a person or a connector would."""
        models.check_aspect(urn, aspect, value)
        with self.lock:
            self._store(urn, aspect, value)

    def answer(self, request):
        method, path = request.method, request.path
        if (method, path) == ("GET", "/config"):
            versions = {"acryldata/datahub": {"version": self.version}}
            return 200, {"noCode": "true", "versions": versions}
        if self.token and request.token != self.token:
            return 401, {"error": "Unauthorized to perform this action."}
        if method == "GET" and path.startswith(ENTITIES):
            kind, names = path.removeprefix(ENTITIES), request.params.get("aspects", "").split()
            return 200, self._page(self.index.documents, [kind], names, request.params)
        if (method, path) == ("GET", RELATIONSHIPS):
            return 200, self._related(request.params)
        if method == "DELETE" and path.startswith(ENTITIES):
            return self._delete(unquote(path.rpartition("/")[2]))
        routes = {READ: self._read, WRITE: self._write, SCROLL: self._scroll}
        route = (routes | {LINEAGE: self._lineage}).get(path)
        if method != "POST" or route is None:
            return 404, {"error": f"No endpoint {method} {path}."}
        if not request.headers.get("Content-Type", "").startswith("application/json"):
            return 415, None
        try:
            return route(request.content, request.params)
        except (models.Invalid, ValueError) as error:
            self.refusals.append(str(error))
            return 400, {"error": "Validation Error", "message": str(error)}

    def _read(self, body, query):
        versioned = query.get("systemMetadata") == "true"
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

    def _is_before(self, *version):
        return tuple(map(int, re.findall(r"\d+", self.version))) < version

    def _scroll(self, body, query):
        request = json.loads(body)
        if self._is_before(1, 3):
            request.pop("filter", None)  # an unknown member, which it passes over
        found = self.index.search(request.get("filter", {"and": [{"criteria": []}]}))
        return 200, self._page(found, request["entities"], request.get("aspects", ["-"]), query)

    def _page(self, found, kinds, names, query):
        """The index says which entities; their aspects come from the store."""
        urns = sorted(urn for urn in found if models.entity_type(urn) in kinds)
        if query.get("includeSoftDelete") != "true":
            urns = [urn for urn in urns if not self.index.is_removed(urn)]
        start = int(query.get("scrollId", 0))
        end = start + int(query.get("count", 10))
        page = {"entities": [self._entity(urn, names) for urn in urns[start:end]]}
        return page | ({"scrollId": str(end)} if end < len(urns) else {})

    def _related(self, query):
        edges = self.index.outgoing if query["direction"] == "OUTGOING" else self.index.incoming
        found = [
            {"relationshipType": kind, "urn": urn}
            for kind, urn in sorted(edges.get(query["urn"], ()))
            if kind == query["relationshipTypes"]
        ]
        return {"start": 0, "total": len(found), "entities": found[: int(query.get("count", 200))]}

    def _delete(self, urn):
        if self.read_only:
            return 403, {"error": "urn:li:corpuser:reader is unauthorized to DELETE entities."}
        self.aspects.pop(urn, None)
        self.index.remove(urn)
        return 200, None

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
        exists = any(urn in self.aspects for _, urn, _, _ in writes)
        if self.create_only and exists and not self._is_before(1, 7):
            return 403, {"error": "urn:li:corpuser:creator is unauthorized to UPDATE entities."}
        if query.get("async") != "false":
            return 202, {}  # queued, and so not to be relied on
        for _, urn, name, aspect in writes:
            actual = str(self.aspects.get(urn, {}).get(name, (None, -1))[1])
            expected = aspect.get("headers", {}).get("If-Version-Match", actual)
            if expected != actual and not self.ignores_versions:
                message = f"Expected version {expected}, actual version {actual}"
                return 412, {"error": "Precondition Error", "message": message}
        published = not self.kafka_failures and not any(
            len(json.dumps([self.value(urn, name), aspect["value"]])) > MAX_CHANGE_EVENT
            for _, urn, name, aspect in writes
        )
        self.kafka_failures = max(0, self.kafka_failures - 1)
        changed = {kind: {} for kind in request}
        for kind, urn, name, aspect in writes:
            # A write that changes nothing need not be listed in the answer.
            if not self.forgetful and self._store(urn, name, aspect["value"], published):
                changed[kind].setdefault(urn, []).append(name)
        if not published:
            return 500, {"error": "Internal server error occurred"}
        versioned = query.get("systemMetadata") == "true"
        return 200, {
            kind: [self._entity(urn, names, versioned) for urn, names in entities.items()]
            for kind, entities in changed.items()
        }

    def _store(self, urn, name, value, published=True):
        """A write that changes nothing publishes nothing."""
        if "timestampMillis" in value:
            self.series.setdefault((urn, name), {})[value["timestampMillis"]] = value
        aspects = self.aspects.setdefault(urn, {})
        old, version = aspects.get(name, (None, 0))
        if old != value:
            aspects[name] = (value, version + 1)
            if published:
                self.index.publish(urn, name, old, value)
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


def running_datahub(token=None):
    return DataHubDouble(token).running()
