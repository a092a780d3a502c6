"""A strict, stateful double of DataHub 1.6's metadata service, modelled on its source.

It has the OpenAPI v3 entity routes and the OpenLineage endpoint. Where the server trims an
unknown member or skips an unknown aspect in silence, the double refuses the request.
"""

import json

from tests.backends.serving import Double
from tests.exporters.datahub import converter, models

ENTITIES = "/openapi/v3/entity/"
READ = "/openapi/v3/entity/generic/batchGet"
WRITE = "/openapi/v3/entity/generic"
LINEAGE = "/openapi/openlineage/api/v1/lineage"


class DataHubDouble(Double):
    def __init__(self, token):
        super().__init__()
        self.token = token
        self.version = "v1.6.0"
        self.events = []  # the OpenLineage events that it accepted
        self.refusals = []  # why requests were refused or dropped
        self.read_only = False  # the token lacks the Edit Entity privilege
        self.forgetful = False  # writes are answered with 200 and not stored
        self.before_write = None  # called once, between a client's read and its write

    def wipe(self):
        self.aspects = {}  # URN -> aspect name -> (value, version)

    def kind(self, request):
        return "write" if request.path in (WRITE, LINEAGE) else "read"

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
            return 200, self._scroll(path.removeprefix(ENTITIES), request.params)
        route = {READ: self._read, WRITE: self._write, LINEAGE: self._lineage}.get(path)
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

    def _scroll(self, kind, query):
        urns = sorted(urn for urn in self.aspects if models.entity_type(urn) == kind)
        if query.get("includeSoftDelete") != "true":
            urns = [urn for urn in urns if self.value(urn, "status") != {"removed": True}]
        start = int(query.get("scrollId", 0))
        end = start + int(query.get("count", 10))
        names = query.get("aspects", "").split()
        page = {"entities": [self._entity(urn, names) for urn in urns[start:end]]}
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
        if query.get("async") != "false":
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


def running_datahub(token=None):
    return DataHubDouble(token).running()
