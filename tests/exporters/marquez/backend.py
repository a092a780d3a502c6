"""The scenario's view of Marquez, through its REST API alone."""

import datetime
import uuid
from urllib.parse import quote

import httpx

from tests.backends.adapter import Backend, Grant, Limit, Seen
from tests.backends.world import Key

PRODUCER = "https://example.com/another-producer"


def dataset_path(key):
    return "/namespaces/{}/datasets/{}".format(*(quote(part, safe="") for part in key))


def job_path(key):
    return "/namespaces/{}/jobs/{}".format(*(quote(part, safe="") for part in key))


def named(key, columns=None, **facets):
    """A dataset in another producer's event. A column is its name, type and description."""
    if columns is not None:
        members = ("name", "type", "description")
        facets["schema"] = {"fields": [dict(zip(members, c, strict=False)) for c in columns]}
    signed = {"_producer": PRODUCER, "_schemaURL": PRODUCER}
    return {**key._asdict(), "facets": {name: signed | body for name, body in facets.items()}}


def as_seen(column):
    """A column's name as `Seen` spells it."""
    return Seen(columns=[column], grants=(), sources=(), edges=()).columns[0]


def _grant(column, tag):
    """A column's tags are upper-cased."""
    role, value = (tag.lower() if column else tag).removeprefix("acl.role.").rsplit("=", 1)
    return Grant(role, value, column)


class Marquez(Backend):
    exporter = "marquez"
    limits = frozenset({Limit.KEEPS_OLD_COLUMN_EDGES, Limit.KEEPS_EDGES_PAST_A_DROP})

    def __init__(self, world, url, double=None, token=None, **settings):
        super().__init__(world)
        self.url, self.double, self.settings = url, double, settings
        headers = {"Content-Type": "application/json"} | (
            {"Authorization": f"Bearer {token}"} if token else {}
        )
        self.http = httpx.Client(base_url=f"{url}/api/v1", headers=headers, timeout=120)
        self.mapped = {}

    def close(self):
        self.http.close()

    def config(self):
        namespaces = {ours: {"namespace": theirs} for ours, theirs in self.mapped.items()}
        mapping = {"namespaces": namespaces} if namespaces else {}
        return {"endpoint": self.url, **self.settings, **mapping}

    def writes(self):
        return self.double and self.double.requests["write"]

    def get(self, key):
        response = self.http.get(dataset_path(key))
        return None if response.status_code == 404 else response.raise_for_status().json()

    def graph(self, route, node):
        response = self.http.get(route, params={"nodeId": node, "depth": 5})
        return response.raise_for_status().json()["graph"]

    def writers(self, key):
        """Each job that the table graph draws into the dataset, with its inputs."""
        jobs = self._jobs_into(key)
        return {job["name"]: {self._ours(**source) for source in job["inputs"]} for job in jobs}

    def _jobs_into(self, key):
        graph = self.graph("/lineage", f"dataset:{key.namespace}:{key.name}")
        jobs = [node["data"] for node in graph if node["type"] == "JOB"]
        return [job for job in jobs if key._asdict() in job["outputs"]]

    def card(self, key):
        """The columns that the table graph lists for the dataset."""
        graph = self.graph("/lineage", f"dataset:{key.namespace}:{key.name}")
        cards = [node["data"] for node in graph if node["type"] == "DATASET"]
        [card] = [each for each in cards if (each["namespace"], each["name"]) == key]
        return [field["name"] for field in card["fields"]]

    def hide_job(self, *key):
        self.http.delete(job_path(key)).raise_for_status()

    def post(self, **event):
        now = datetime.datetime.now(datetime.UTC).isoformat()
        return self.http.post("/lineage", json={"eventTime": now, "producer": PRODUCER, **event})

    def post_dataset(self, dataset):
        return self.post(schemaURL=f"{PRODUCER}#/$defs/DatasetEvent", dataset=dataset)

    def post_run(self, inputs, outputs, outcome="COMPLETE"):
        job = {"namespace": self.world.cluster, "name": "job"}
        run = {"runId": str(uuid.uuid4())}
        return self.post(eventType=outcome, run=run, job=job, inputs=inputs, outputs=outputs)

    def read(self, key):
        theirs = self._theirs(key)
        if (dataset := self.get(theirs)) is None:
            return None
        owners = {"": dataset, **{field["name"]: field for field in dataset["fields"]}}
        tags = {(on, tag) for on, owner in owners.items() for tag in owner["tags"]}
        roles = {(on, tag) for on, tag in tags if tag.lower().startswith("acl.role.")}
        return Seen(
            columns=[field["name"] for field in dataset["fields"]],
            types={field["name"]: field["type"] for field in dataset["fields"]},
            grants={_grant(on, tag) for on, tag in roles},
            sources=set().union(*self.writers(theirs).values()),
            edges={
                (column["name"], self._ours(of["namespace"], of["dataset"]), of["field"])
                for column in dataset["columnLineage"] or ()
                for of in column["inputFields"]
            },
            other_tags=tags - roles,
            descriptions={on: o["description"] for on, o in owners.items() if o["description"]},
            dropped=dataset["deleted"],
            copies=1 + (theirs != key and self.get(key) is not None),
        )

    def annotate(self, key, column, tag, description):
        """Marquez's pages edit only tags; a description comes in an event."""
        dataset = self.get(key)
        columns = [
            (f["name"], f["type"], description if f["name"] == column else f["description"])
            for f in dataset["fields"]
        ]
        text = dataset["description"] if column else description
        facets = {"documentation": {"description": text}} if text else {}
        self.post_dataset(named(key, columns, **facets)).raise_for_status()
        field = f"/fields/{column}" if column else ""
        self.http.post(f"{dataset_path(key)}{field}/tags/{tag}").raise_for_status()

    def catalogue(self, key, columns, description):
        self.mapped[key.namespace] = f"postgres://db-{self.world.id}.internal:5432"
        columns = [(name, "text", f"About {name}") for name in columns]
        dataset = named(self._theirs(key), columns, documentation={"description": description})
        self.post_dataset(dataset).raise_for_status()

    def wipe(self, keys):
        """Marquez's API deletes nothing, so a real server can only hide them."""
        if self.double:
            super().wipe(keys)
            return
        for key in filter(self.get, map(self._theirs, keys)):
            for job in self._jobs_into(key):
                self.hide_job(job["namespace"], job["name"])
        for key in keys:
            self.http.delete(dataset_path(self._theirs(key)))

    def remove_role_tag(self, key, grant):
        self.http.delete(self._tag_path(key, grant)).raise_for_status()

    def add_role_tag(self, key, grant):
        """By the bulk route where a column has two rows, as it has after `take_over`."""
        response = self.http.post(self._tag_path(key, grant))
        if response.status_code == 500:
            dataset = self.get(key)
            tag = f"acl.role.{grant.role}={grant.value}".upper()
            for field in dataset["fields"]:
                field["tags"] += [tag] * (as_seen(field["name"]) == grant.column)
            meta = {"type": "DB_TABLE", "physicalName": key.name, "sourceName": "default"}
            response = self.http.put(dataset_path(key), json=meta | {"fields": dataset["fields"]})
        response.raise_for_status()

    def _tag_path(self, key, grant):
        names = {as_seen(field["name"]): field["name"] for field in self.get(key)["fields"]}
        field = f"/fields/{quote(names[grant.column], safe='')}" if grant.column else ""
        return f"{dataset_path(key)}{field}/tags/acl.role.{grant.role}={grant.value}"

    def remove_edges(self, key, source):
        """From the table graph. Nothing removes an edge from the column graph."""
        for job in self._jobs_into(self._theirs(key)):
            if self._theirs(source)._asdict() in job["inputs"]:
                self.hide_job(job["namespace"], job["name"])

    def soft_delete(self, key):
        self.http.delete(dataset_path(self._theirs(key))).raise_for_status()

    def take_over(self, key):
        dataset = self.get(key)
        columns = [(field["name"], "text", field["description"]) for field in dataset["fields"]]
        text = dataset["description"]
        facets = {"documentation": {"description": text}} if text else {}
        self.post_dataset(named(key, columns, **facets)).raise_for_status()

    def _theirs(self, key):
        return Key(self.mapped.get(key.namespace, key.namespace), key.name)

    def _ours(self, namespace, name):
        ours = {theirs: ours for ours, theirs in self.mapped.items()}
        return Key(ours.get(namespace, namespace), name)
