"""How Marquez 0.51 stores events, traps included. `test_model.py` holds it to the real server."""

import datetime
import re
import uuid
from collections import defaultdict

import attrs

_NAMESPACE = re.compile(r"[a-zA-Z0-9:;=/_.@+-]{1,1024}")
_INDEX_BYTES = 2704
_OWNERS = {"DatasetEvent": ["dataset"], "JobEvent": ["job"]}
_STATES = {"COMPLETE": "COMPLETED", "FAIL": "FAILED", "ABORT": "ABORTED"}
_REQUIRED = {
    "documentation": ["description"],
    "jobType": ["processingType", "integration", "jobType"],
    "nominalTime": ["nominalStartTime"],
    "sql": ["query"],
}
UNEXPECTED = {"code": 500, "message": "There was an error processing your request."}


class Refusal(Exception):
    def __init__(self, status, body=None):
        self.status, self.body = status, body


def not_found(what):
    return Refusal(404, {"code": 404, "message": f"{what} not found."})


@attrs.define(eq=False)
class Column:
    dataset: "Dataset"
    name: str
    type: str | None
    description: str | None = None
    tags: set = attrs.Factory(set)
    sources: set = attrs.Factory(set)


@attrs.define(eq=False)
class Version:
    time: str
    id: str = attrs.Factory(lambda: str(uuid.uuid4()))
    card: tuple = ()  # the columns that it was made with, which the table graph lists
    columns: dict = attrs.Factory(dict)  # used as an ordered set
    facets: dict = attrs.Factory(dict)  # name: (event time, body)


@attrs.define(eq=False)
class Dataset:
    key: tuple
    description: str | None = None
    deleted: bool = False
    hidden: bool = False
    source: str = "default"
    tags: set = attrs.Factory(set)
    columns: dict = attrs.Factory(dict)
    versions: dict = attrs.Factory(dict)
    current: Version | None = None

    def column(self, name, type_, description):
        # A null type defeats the unique key, so it makes a new row every time.
        key = (name, object() if type_ is None else type_)
        column = self.columns.setdefault(key, Column(self, name, type_))
        column.description = description
        return column

    def named(self, name):
        found = [column for column in self.columns.values() if column.name == name]
        if not found:
            raise not_found(f"Field '{name}'")
        return found


@attrs.define
class Job:
    inputs: list = attrs.Factory(list)
    outputs: list = attrs.Factory(list)
    hidden: bool = False
    description: str | None = None
    facets: dict = attrs.Factory(dict)  # name: (event time, body), of its current version
    runs: list = attrs.Factory(list)
    versions: dict = attrs.Factory(dict)  # (inputs, outputs): (when it was first seen, its facets)


@attrs.define(eq=False)
class Run:
    id: str | None
    job: tuple | None = None  # the first that it was seen under, for good
    state: str = "NEW"
    changed: str = ""
    started: str | None = None
    ended: str | None = None
    facets: dict = attrs.Factory(dict)
    job_facets: dict = attrs.Factory(dict)
    inputs: dict = attrs.Factory(dict)  # of all its events, used as ordered sets
    outputs: dict = attrs.Factory(dict)


class Model:
    def __init__(self):
        self.namespaces = {"default"}
        self.datasets = {}
        self.sources = set()
        self.jobs = defaultdict(Job)
        self.runs = {}

    def job(self, namespace, name):
        if (namespace, name) not in self.jobs or self.jobs[namespace, name].hidden:
            raise not_found(f"Job '{name}'")
        return self.jobs[namespace, name]

    def dataset(self, namespace, name):
        if (namespace, name) not in self.datasets or self.datasets[namespace, name].hidden:
            raise not_found(f"Dataset '{name}'")
        if len(name) > 255 and sum(n.startswith(name[:255]) for _, n in self.datasets) > 1:
            raise Refusal(500, UNEXPECTED)
        return self.datasets[namespace, name]

    def jobs_around(self, key):
        """The graph starts from the newest job version that ever wrote, or else read, `key`."""
        ever = [
            (key in outputs, time, name)
            for name, job in self.jobs.items()
            for (inputs, outputs), (time, _) in job.versions.items()
            if key in inputs | outputs
        ]
        first = self.jobs[max(ever)[2]] if ever else Job()
        reach = {*first.inputs, *first.outputs}
        return [
            (name, job)
            for name, job in self.jobs.items()
            if key in (named := {*job.inputs, *job.outputs}) and named & reach and not job.hidden
        ]

    def put(self, key, meta):
        """The deprecated route: one transaction, which adds tags and makes a bare version."""
        if key[0] not in self.namespaces:
            raise not_found(f"Namespace '{key[0]}'")
        if meta["sourceName"] not in self.sources:
            raise not_found(f"Source '{meta['sourceName']}'")
        dataset = self.datasets.get(key) or Dataset(key, source=meta["sourceName"])
        if meta.get("description") is not None:
            dataset.description, dataset.deleted, dataset.hidden = meta["description"], False, False
        if dataset.hidden:
            raise Refusal(500, UNEXPECTED)
        self.datasets[key] = dataset
        dataset.tags.update(meta.get("tags", ()))
        fields = [(f["name"], f.get("type"), f.get("description")) for f in meta["fields"]]
        columns = [dataset.column(*field) for field in fields]
        for column, field in zip(columns, meta["fields"], strict=True):
            column.tags.update(field.get("tags", ()))
        now = datetime.datetime.now(datetime.UTC).isoformat()
        dataset.current = _version(dataset, fields, None, None, now)
        dataset.current.columns.update(dict.fromkeys(columns))
        return dataset

    def ingest(self, event, give_way):
        """An event is not one transaction: other requests come in at each `give_way()`."""
        kind = event.get("schemaURL", "").rpartition("/")[2]
        _validate(event, kind)
        named = [*event.get("inputs", ()), *event.get("outputs", ())]
        named += [event["dataset"]] if kind == "DatasetEvent" else []
        new = {(each["namespace"], each["name"]) for each in named} - self.datasets.keys()
        give_way()
        if new & self.datasets.keys():  # both made its row, and only one can have the name
            raise Refusal(500)
        if kind == "DatasetEvent":
            dataset, version, _ = self._mention(event["dataset"], event["eventTime"], None)
            dataset.current = version
        else:
            self._run(event, None if kind == "JobEvent" else event["run"]["runId"])

    def _run(self, event, run_id):
        time = event["eventTime"]
        readable, inputs, outputs = {}, [], []
        for named in event.get("inputs", ()):
            dataset, version, _ = self._mention(named, time, run_id, is_input=True)
            inputs.append(dataset.key)
            if run_id is None:
                continue
            dataset.current = version
            for column in version.columns:
                readable.setdefault((*dataset.key, column.name), []).append(column)
        for named in event.get("outputs", ()):
            dataset, version, columns = self._mention(named, time, run_id)
            outputs.append(dataset.key)
            lineage = named.get("facets", {}).get("columnLineage", {}).get("fields", {})
            for column in columns:
                for of in lineage.get(column.name, {}).get("inputFields", ()):
                    column.sources.update(
                        readable.get((of["namespace"], of["name"], of["field"]), ())
                    )
            if event.get("eventType") == "COMPLETE":
                # Marquez makes each version of the run current, in no set order.
                of_run = (v for (*_, by), v in dataset.versions.items() if by == run_id)
                dataset.current = next(of_run)
        run = self.runs.setdefault(run_id, Run(run_id)) if run_id else Run(None)
        run.inputs |= dict.fromkeys(inputs)
        run.outputs |= dict.fromkeys(outputs)
        self._update_job(event, run)

    def _update_job(self, event, run):
        """A run's edges reach the graph when it ends, but an event with none erases them."""
        key, time = self._job_key(event), event["eventTime"]
        job, run.job = self.jobs[key], run.job or key
        facets, state = event["job"].get("facets", {}), _STATES.get(event.get("eventType"))
        job.hidden, job.description = False, facets.get("documentation", {}).get("description")
        _add_facets(run.job_facets, facets, time)
        is_streaming = facets.get("jobType", {}).get("processingType") == "STREAMING"
        if run.id:
            job.runs += [run] * (run not in job.runs)
            run.facets |= event["run"].get("facets", {})
            if "eventType" in event:
                run.state, run.changed = state or "RUNNING", time
                run.started, run.ended = (run.started, time) if state else (time, run.ended)
            if is_streaming and state and not (event.get("inputs") or event.get("outputs")):
                return
            job.inputs = job.inputs if event.get("inputs") else []
            job.outputs = job.outputs if event.get("outputs") else []
        version = frozenset(run.inputs), frozenset(run.outputs)
        if not run.id or (version not in job.versions if is_streaming else state):
            if len(facets.get("sourceCodeLocation", {}).get("url", "")) > 255:
                raise Refusal(500)
            job.inputs, job.outputs = (
                list(run.inputs) or job.inputs,
                list(run.outputs) or job.outputs,
            )
            _, job.facets = job.versions.setdefault(version, (time, {}))
            for name, (its_time, body) in run.job_facets.items():
                _add_facets(job.facets, {name: body}, its_time)

    def _job_key(self, event):
        namespace = re.sub(r"[^a-zA-Z0-9:/_.@+-]", "_", event["job"]["namespace"])
        self.namespaces.add(namespace)
        name = event["job"]["name"]
        if parent := event.get("run", {}).get("facets", {}).get("parent"):
            self._find_parent(parent, namespace, event)
            prefix = parent["job"]["name"] + "."
            name = prefix + name.removeprefix(prefix)
        return namespace, name

    def _find_parent(self, parent, namespace, event):
        """A parent that is unknown, or known under another job, is made beside its child."""
        run_id, name = parent["run"]["runId"], parent["job"]["name"]
        if run_id in self.runs:
            if self.runs[run_id].job == (parent["job"]["namespace"], name):
                return
            run_id = str(uuid.uuid5(uuid.UUID(run_id), name))
        job, state = self.jobs[namespace, name], _STATES.get(event.get("eventType"), "RUNNING")
        run = self.runs.setdefault(run_id, Run(run_id, (namespace, name), state))
        job.description = None
        job.runs += [run] * (run not in job.runs)

    def _mention(self, named, time, run_id, *, is_input=False):
        key, facets = (named["namespace"], named["name"]), named.get("facets", {})
        self.namespaces.add(key[0])
        if not _NAMESPACE.fullmatch(key[0]) or not key[1].strip():
            raise Refusal(400)
        source = facets.get("dataSource", {"name": "default"})["name"]
        self.sources.add(source)
        dataset = self.datasets.setdefault(key, Dataset(key, source=source))
        for link in facets.get("symlinks", {}).get("identifiers", ()):
            self.datasets.setdefault((link["namespace"], link["name"]), dataset)
        lifecycle = facets.get("lifecycleStateChange", {}).get("lifecycleStateChange")
        dataset.deleted, dataset.hidden = lifecycle == "DROP", False
        dataset.description = facets.get("documentation", {}).get("description")
        fields = [
            (field["name"], field.get("type"), field.get("description"))
            for field in facets.get("schema", {}).get("fields", ())
        ]
        if any(len(n) > 255 or len(f"{n}{t}".encode()) > _INDEX_BYTES for n, t, _ in fields):
            raise Refusal(500, "<html>\n<title>Error 500 Internal Server Error</title>")
        columns = [dataset.column(*field) for field in fields]
        version = (is_input and dataset.current) or _version(
            dataset, fields, lifecycle or "", run_id, time
        )
        version.columns.update(dict.fromkeys(columns))
        _add_facets(version.facets, facets | named.get("inputFacets", {}), time)
        return dataset, version, columns


def _add_facets(stored, facets, time):
    for name, body in facets.items():
        # Of two with one time Marquez shows either. The older is the one that does harm.
        if time > stored.get(name, ("",))[0]:
            stored[name] = (time, body)


def _version(dataset, fields, lifecycle, run_id, time):
    made = Version(time, card=tuple(name for name, *_ in fields))
    return dataset.versions.setdefault((frozenset(fields), lifecycle, run_id), made)


def _validate(event, kind):
    required = ("eventTime", "producer", *_OWNERS.get(kind, ["job", "run"]))
    errors = [f"{name} must not be null" for name in required if name not in event]
    if not errors:
        owners = [event[name] for name in required[2:]]
        for owner in (*owners, *event.get("inputs", ()), *event.get("outputs", ())):
            for name, body in owner.get("facets", {}).items():
                errors += [
                    f"{name}.{member} must not be null"
                    for member in ("_producer", "_schemaURL", *_REQUIRED.get(name, ()))
                    if member not in body
                ]
    if errors:
        raise Refusal(422, {"errors": errors})
