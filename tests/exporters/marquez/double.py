"""A double of Marquez's REST API, over `Model`."""

import json
import re
from datetime import datetime, timedelta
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
                self._ingest(request)
                return 201, None
            case ["GET", "namespaces"]:
                names = _page(sorted(self.model.namespaces), request)
                return 200, {"namespaces": [{"name": name} for name in names]}
            case ["GET", "namespaces", namespace, "datasets"]:
                return 200, self._datasets(namespace, request)
            case ["GET" | "DELETE", "namespaces", namespace, "datasets", name]:
                dataset = self.model.dataset(namespace, name)
                dataset.hidden = method == "DELETE"
                return 200, _dataset(dataset)
            case ["GET", "namespaces", namespace, "datasets", name, "versions"]:
                dataset = self.model.dataset(namespace, name)
                newest = sorted(dataset.versions.values(), key=lambda v: v.time, reverse=True)
                return 200, {"versions": [_dataset(dataset, v) for v in _page(newest, request)]}
            case ["PUT", "namespaces", namespace, "datasets", name]:
                return 200, _dataset(self.model.put((namespace, name), request.json))
            case ["GET" | "DELETE", "namespaces", namespace, "jobs", name]:
                job = self.model.job(namespace, name)
                job.hidden = method == "DELETE"
                # Unlike the graph, this route falls back on the run that is dated last, whose
                # datasets it lists even if they are hidden.
                shown = self._job((namespace, name), job)
                if last := max(job.runs, key=lambda run: run.changed, default=None):
                    for side in ("inputs", "outputs"):
                        shown[side] = shown[side] or [*map(_named, getattr(last, side))]
                return 200, shown
            case ["GET", "namespaces", namespace, "jobs"]:
                jobs = [each for each in self.model.jobs.items() if each[0][0] == namespace]
                return 200, {"jobs": [self._job(*each) for each in _page(jobs, request)]}
            case ["GET", "jobs", "runs", run_id] if run_id in self.model.runs:
                return 200, _run(self.model.runs[run_id])
            case ["POST" | "DELETE", "namespaces", namespace, "datasets", name, *rest] if rest:
                _tag(self.model.dataset(namespace, name), method == "POST", rest)
                return 200, {"namespace": namespace, "name": name}
            case ["GET", "lineage"] if request.params["nodeId"].startswith("job:"):
                key = _node(request)
                return 200, {"graph": [self._job_node(key, self.model.job(*key))]}
            case ["GET", "lineage"]:
                return 200, {"graph": self._around(*_node(request))}
            case ["GET", "column-lineage"]:
                return 200, {"graph": self._upstream(*_node(request))}
        raise not_found("HTTP 404")

    def _ingest(self, request):
        try:
            event = json.loads(request.content)
        except ValueError as error:
            raise Refusal(500, {"code": 400, "message": str(error)}) from None
        self.events = [*self.events[-99:], event]
        self.model.ingest(event, lambda: self.meanwhile(request))

    def _datasets(self, namespace, request):
        if namespace not in self.model.namespaces:
            raise not_found(f"Namespace '{namespace}'")
        datasets = self.model.datasets
        keys = sorted(key for key in datasets if key[0] == namespace and not datasets[key].hidden)
        page = [_dataset(datasets[key]) for key in _page(keys, request)]
        for dataset in page[10:]:  # its query reads the facets of ten, whatever the limit
            dataset["facets"] = {}
        return {"datasets": page, "totalCount": len(keys)}

    def _job(self, key, job):
        def shown(keys):
            return [_named(key) for key in keys if not self.model.datasets[key].hidden]

        runs = [*map(_run, sorted(job.runs, key=lambda run: run.changed, reverse=True)[:10])]
        return _named(key) | {
            "inputs": shown(job.inputs),
            "outputs": shown(job.outputs),
            "description": job.description,
            "facets": {name: body for name, (_, body) in job.facets.items()},
            "latestRun": next(iter(runs), None),
            "latestRuns": runs,
        }

    def _around(self, namespace, name):
        dataset = self.model.dataset(namespace, name)
        card = [{"name": column} for column in (dataset.current.card if dataset.current else ())]
        nodes = [{"type": "DATASET", "data": _named(dataset.key) | {"fields": card}}]
        return nodes + [self._job_node(*each) for each in self.model.jobs_around(dataset.key)]

    def _job_node(self, key, job):
        return {"type": "JOB", "data": self._job(key, job) | {"facets": {}, "latestRuns": None}}

    def _upstream(self, namespace, name_and_field):
        name, _, field = name_and_field.rpartition(":")
        reached = self.model.dataset(namespace, name).named(field)
        for column in reached:
            reached += [source for source in column.sources if source not in reached]
        return [{"data": _source(column)} for column in reached]


def _run(run):
    times = [datetime.fromisoformat(time) for time in (run.started, run.ended) if time]
    duration = (times[1] - times[0]) // timedelta(milliseconds=1) if len(times) == 2 else None
    shown = {"id": run.id, "state": run.state, "facets": run.facets}
    for side, keys in (("input", run.inputs), ("output", run.outputs)):
        shown[f"{side}DatasetVersions"] = [{"datasetVersionId": _named(key)} for key in keys]
    return shown | {"startedAt": run.started, "endedAt": run.ended, "durationMs": duration}


def _node(request):
    """A colon that a digit follows is taken for a port's, so such a name has no graph."""
    if match := re.fullmatch(r"\w+:(.*?):(?!//|\d)(.*)", request.params["nodeId"], re.DOTALL):
        return match.groups()
    raise Refusal(500, UNEXPECTED)


def _page(items, request):
    start = int(request.params.get("offset", 0))
    return items[start : start + int(request.params.get("limit", 100))]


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


def _named(key):
    return {"namespace": key[0], "name": key[1]}


def _dataset(dataset, version=None):
    version = version or dataset.current
    return {
        **_named(dataset.key),
        "sourceName": dataset.source,
        "currentVersion": version and version.id,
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
