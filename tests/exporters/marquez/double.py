"""A double of Marquez's REST API, over `Model`."""

import json
import re
from urllib.parse import unquote

from tests.backends.serving import Double

from .model import UNEXPECTED, Model, Refusal, not_found


class MarquezDouble(Double):
    """`fault(method, path)` may raise a `Refusal` to answer with."""

    def __init__(self):
        super().__init__()
        self.events = []
        self.fault = lambda method, path: None

    def wipe(self):
        self.model = Model()

    def answer(self, request):
        try:
            self.fault(request.method, request.path)
            return self._route(request.method, request)
        except Refusal as refusal:
            return refusal.status, refusal.body

    def _route(self, method, request):
        match [method, *map(unquote, request.path.removeprefix("/api/v1/").split("/"))]:
            case ["POST", "lineage"]:
                self._ingest(request.content)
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
                return 200, {"graph": self._jobs_around(*_node(request))}
            case ["GET", "column-lineage"]:
                return 200, {"graph": self._upstream(*_node(request))}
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


def _node(request):
    return re.fullmatch(r"\w+:(.*?):(?!//|\d)(.*)", request.params["nodeId"]).groups()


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


def running_double():
    return MarquezDouble().running()
