"""The scenario's facts, under names that no other run shares."""

import datetime
import itertools
import json
import re
import secrets
import uuid
from pathlib import Path
from typing import NamedTuple

SAMPLE = Path(__file__).parents[2] / "examples" / "sample-facts.jsonl"
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Key(NamedTuple):
    """A dataset as facts name it."""

    namespace: str
    name: str


class Edge(NamedTuple):
    """`column` of the dataset at hand comes from `source_column` of `source`."""

    column: str
    source: Key
    source_column: str


class World:
    """Two clusters and their sources. Each call that makes a row dates it after the last."""

    def __init__(self):
        self.id = "w" + secrets.token_hex(4)
        self.cluster = f"acl://prod-{self.id}"
        self.other_cluster = f"acl://test-{self.id}"
        self.postgres = f"postgres://pg-{self.id}.prod:5432"
        self.other_postgres = f"postgres://pg-{self.id}.test:5432"
        self.lake = f"{self.cluster}/source/lake"
        self.now = datetime.datetime.now(datetime.UTC).replace(microsecond=0)
        self._seq = itertools.count(1)
        # In the past, since Marquez hides an edge until its date.
        self._start = self.now - datetime.timedelta(hours=1)

    @property
    def namespaces(self):
        """Every namespace that its datasets can have, each before any that it starts with."""
        sources = [self.lake, f"{self.cluster}/source/phys", f"{self.cluster}/function"]
        clusters = [self.cluster, self.other_cluster]
        return [*sources, *clusters, self.postgres, self.other_postgres, "file"]

    def virtual(self, name):
        return Key(self.cluster, name)

    def pg(self, table):
        return Key(self.postgres, f"sales.public.{table}")

    def sample(self):
        """The sample facts: line n of the file is item n - 1."""
        return self.adopt(map(json.loads, SAMPLE.read_bytes().splitlines()))

    def adopt(self, rows):
        """One cluster's rows under this world's names, dated after its last in their own order."""
        text = _UUID.sub(lambda found: self._uuid(found[0]), json.dumps(list(rows)))
        for shared, own in {
            "acl://prod": self.cluster,
            "acl://test": self.cluster,
            "mart.corp": f"mart-{self.id}.corp",
            "postgres://pg.prod:5432": self.postgres,
            "legacy.example.com": f"legacy-{self.id}.example.com",
            "/data/in/": f"/data/{self.id}/",
            '"airflow"': f'"airflow-{self.id}"',
        }.items():
            text = text.replace(shared, own)
        rows = json.loads(text)
        for row in sorted(rows, key=lambda row: datetime.datetime.fromisoformat(row["ts"])):
            row["ts"], row["seq"] = self._stamp()
        first = rows[0]["node"]
        return [
            {"ts": row["ts"], "seq": row["seq"], "payload": row["payload"]}
            | {"node": f"{'node' if row['node'] == first else row['node']}-{self.id}"}
            for row in rows
        ]

    def again(self, row):
        """A definition as a node resends it: a new fact, with no lifecycle."""
        datasets = [
            {key: value for key, value in dataset.items() if key != "lifecycle"}
            for dataset in row["payload"]["datasets"]
        ]
        return self._row({**row["payload"], "datasets": datasets})

    def define(self, target, columns, edges=(), *, tags=(), kind="VIEW", lifecycle="CREATE"):
        """`tags` are (role, value, column), with "" for the whole dataset."""
        output = self.dataset(target, type=kind, lifecycle=lifecycle, schema=_schema(columns))
        if tags:
            output["tags"] = [
                {
                    "key": f"acl.role.{role}",
                    "value": value,
                    **({"field": on} if on else {}),
                }
                for role, value, on in tags
            ]
        return self._fact("DATASET", output, edges)

    def drop(self, target):
        return self._fact("DATASET", self.dataset(target, lifecycle="DROP"), ())

    def run(self, job, target, edges, *, outcome="COMPLETE"):
        written = list(dict.fromkeys(edge.column for edge in edges))
        return self._fact(
            f"RUN_{outcome}",
            self.dataset(target, schema=_schema(written)),
            edges,
            run_id=str(uuid.uuid4()),
            job={"namespace": f"{self.cluster}/client/flight", "name": job},
        )

    def _uuid(self, original):
        return str(uuid.uuid5(uuid.UUID(original), self.id))

    def dataset(self, key, **more):
        physical = key.namespace not in (self.cluster, self.other_cluster)
        return {**key._asdict(), "type": "TABLE", "physical": physical, **more}

    def payload(self, event_type, output, edges):
        sources = list(dict.fromkeys(edge.source for edge in edges))
        return {
            "event_type": event_type,
            "run_id": "",
            "job": {"namespace": "", "name": ""},
            "parent": None,
            "root_parent": None,
            "datasets": [*map(self.dataset, sources), output],
            "inputs": list(range(len(sources))),
            "outputs": [len(sources)],
            "edges": [
                {
                    "target": len(sources),
                    "target_field": edge.column,
                    "source": sources.index(edge.source),
                    "source_field": edge.source_column,
                    "type": "DIRECT",
                    "subtype": "IDENTITY",
                    "masking": False,
                }
                for edge in edges
            ],
            "approximate": False,
            "truncated": False,
        }

    def _fact(self, event_type, output, edges, **more):
        return self._row(self.payload(event_type, output, edges) | more)

    def _row(self, payload):
        ts, seq = self._stamp()
        return {"ts": ts, "seq": seq, "node": f"node-{self.id}", "payload": payload}

    def _stamp(self):
        seq = next(self._seq)
        return (self._start + datetime.timedelta(seconds=seq)).isoformat(), seq


def _schema(columns):
    """From names, or from names and their types."""
    types = columns if isinstance(columns, dict) else {}
    return [{"name": column, "type": types.get(column, "VARCHAR")} for column in columns]
