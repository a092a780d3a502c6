"""What the senders report of a `MarkedNode`'s history: once in full, and once thinned at random.

A name's first letter says where it lives: `a` under a schema alias, `x` outside the node, and any
other in the node's own catalog. A leading slash names a virtual table's storage. An edge is a
source, its field, the target's column, and how the one becomes the other.
"""

import itertools
import uuid
from datetime import UTC, datetime

import openlineage_sql

from acl_lineage_pipeline._model.policy_facts import ALIAS_TYPE, policy_fact
from acl_lineage_pipeline._model.state import Grant
from acl_lineage_pipeline.records import decode

NAMESPACE, STORAGE, OUTSIDE = "acl://test", "acl://test/source/lake", "postgres://pg"
COLUMNS = ("a", "b", "s")
LEAVES = ("a", "b", "s.x", "s.y")
SCHEMA = [
    {"name": "a", "type": "VARCHAR"},
    {"name": "b", "type": "VARCHAR"},
    {"name": "s", "type": "STRUCT", "fields": [{"name": n, "type": "VARCHAR"} for n in "xy"]},
]
START = 1_780_000_000
_LIFECYCLES = {"overwrite": "OVERWRITE", "partition": "OVERWRITE", "truncate": "TRUNCATE"}


def is_outside(name):
    return name.startswith("x")


def full_name(name):
    return f"{'pg.public' if is_outside(name) else 'c.lake' if name[0] == 'a' else 'c.main'}.{name}"


class Reports:
    def __init__(self, rng, reads_policy):
        self.rng, self.reads_policy = rng, reads_policy
        self.whole, self.thinned = [], []
        self._ticks, self._numbers = itertools.count(1), itertools.count(1)
        self._named, self._running = set(), []

    # The node and its policy.

    def alias(self, roles):
        grants = [Grant(role, ("select",), {"visible": ("*",)}) for role in roles]
        self._policy("c.lake.*", grants, kind=ALIAS_TYPE)

    def define(self, name, kind, lifecycle, sights, edges):
        """With no `edges` its source is down, and it comes with its rights alone."""
        tags, grants = [], []
        for role, leaves in sights.items():
            true = dict(leaves)
            if true["s.x"] == true["s.y"]:
                true = {"a": true["a"], "b": true["b"], "s": true["s.x"]}
            paths = {how: tuple(p for p in true if true[p] == how) for how in ("visible", "masked")}
            grants.append(Grant(role, ("select",), paths))
            tagged = dict.fromkeys(COLUMNS, "visible") if kind == "VIEW" else true
            tags += [
                {"key": f"acl.role.{role}", "value": value, "field": path}
                for path, value in {"": "select", **(tagged if edges else {})}.items()
                if value != "hidden"
            ]
        target = _dataset(name, type=kind, lifecycle=lifecycle, tags=tags)
        if edges:
            self._both(self._row("DATASET", target | {"schema": SCHEMA}, edges))
        else:
            self._both(self._row("DATASET", target, approximate=True))
        self._named.add(name)
        owner = "operator" if kind == "VIEW" else ""
        self._policy(full_name(name), grants, kind=kind, view_owner=owner)

    def drop(self, name):
        self._named.discard(name)
        self._both(self._row("DATASET", _dataset(name, lifecycle="DROP")))

    def copy(self, name, source, event_type="RUN_COMPLETE"):
        edges = [(source, column, column, "IDENTITY") for column in COLUMNS]
        self._both(self._run(name, edges, event_type=event_type, roles=["etl"]))

    def write(self, name, writer, edges):
        """Thinned, it is often as a client, a limit or a failed analysis leaves it."""
        sources = [source for source, *_ in edges]
        roles = {"roles": [writer]} if self.rng.random() < 0.9 else {}
        told = self.rng.choice(["all"] * 8 + ["tables", "some", "ingest", "target", "nothing"])
        self.whole.append(self._run(name, edges, roles=[writer]))
        if told == "all":
            self.thinned.append(self._run(name, edges, **roles))
        elif told == "tables":
            self.thinned.append(self._run(name, [], sources, approximate=True, **roles))
        elif told == "some":
            self.thinned.append(self._run(name, edges[:1], sources, truncated=True, **roles))
        elif told == "ingest":
            parent = {"namespace": "airflow", "job": "load", "run_id": self._run_id()}
            self.thinned.append(self._run(None, [], sources, parent=parent, **roles))
            self.thinned.append(self._run(name, [], parent=parent))
        else:
            self.thinned.append(
                self._run(name if told == "target" else None, [], approximate=True, **roles)
            )
        self._named.add(name)

    def _policy(self, name, grants, **more):
        if self.reads_policy:
            self._both(policy_fact(NAMESPACE, name, grants, time_ns=self._now() * 10**9, **more))

    def _run(self, name, edges, sources=(), event_type="RUN_COMPLETE", **more):
        written = {column for _, _, column, _ in edges}
        if not (written and name in self._named):  # CREATE TABLE AS lists every column
            written = COLUMNS
        target = name and _dataset(name, schema=[f for f in SCHEMA if f["name"] in written])
        job = {"namespace": "jobs", "name": f"job{self.rng.randrange(4)}"}
        return self._row(event_type, target, edges, sources, run_id=self._run_id(), job=job, **more)

    def _row(self, event_type, target, edges=(), sources=(), **more):
        read = list(dict.fromkeys([*sources, *(source for source, *_ in edges)]))
        payload = {
            "event_type": event_type,
            "datasets": [*map(_dataset, read), *filter(None, [target])],
            "inputs": list(range(len(read))),
            "outputs": [len(read)] if target else [],
            "edges": [
                {
                    "source": read.index(source),
                    "source_field": path,
                    "target": len(read),
                    "target_field": column,
                    "type": "INDIRECT" if how == "JOIN" else "DIRECT",
                    "subtype": "TRANSFORMATION" if how == "MASK" else how,
                    "masking": how == "MASK",
                }
                for source, path, column, how in edges
            ],
        }
        time = self._now()
        return decode({"ts": time, "seq": time - START, "node": "n", "payload": payload | more})

    # Other producers.

    def job(self, target, mode, template, tables, edges):
        """Report the START of a job that has just run. Its end may follow other statements."""
        rng, sql = self.rng, template.format(*map(full_name, tables))
        producer = "dbt" if mode == "table" else rng.choice(["spark", "airflow", "dbt"])
        if mode in _LIFECYCLES:
            producer = "spark"
        if producer != "dbt":
            verb = "OVERWRITE" if mode == "overwrite" and rng.random() < 0.5 else "INTO"
            sql = f"INSERT {verb} {full_name(target)} {sql}"
        lineage = _true_lineage(edges) if producer == "spark" else _guessed_lineage(sql)
        sources = dict.fromkeys(tables if "{1}" in template else tables[:1])
        run = {"runId": self._run_id()}

        def event(sql, lineage, has_schema):
            facets = {"columnLineage": {"fields": lineage}} if lineage else {}
            facets |= {"schema": {"fields": SCHEMA}} if has_schema else {}
            if mode in _LIFECYCLES:
                facets["lifecycleStateChange"] = {"lifecycleStateChange": _LIFECYCLES[mode]}
            job = {
                "jobType": {
                    "processingType": "BATCH",
                    "integration": producer.upper(),
                    "jobType": "MODEL",
                }
            }
            if sql:
                job["sql"] = {"query": sql, "dialect": "duckdb"}
            if producer == "dbt":
                model = {"config": {"materialized": "table" if mode == "table" else "incremental"}}
                facets["dbt_model"] = model
            return {
                "producer": f"https://example.com/{producer}",
                "run": run,
                "job": {"namespace": producer, "name": f"fill_{target}", "facets": job},
                "inputs": [_named(name) for name in sources],
                "outputs": [_named(target) | {"facets": facets}],
            }

        whole = event(sql, lineage, has_schema=True)
        kept = {name: field for name, field in lineage.items() if rng.random() < 0.8}
        thinned = event(
            sql if rng.random() < 0.5 else "", kept, producer != "dbt" and rng.random() < 0.7
        )
        skew = rng.uniform(-1, 1)
        self._event("START", whole, thinned, skew)
        self._running.append((whole, thinned if rng.random() < 0.9 else None, skew))

    def end_some_runs(self, share=0.8):
        running, self._running = self._running, []
        for run in running:
            if self.rng.random() < share:
                self._event("COMPLETE", *run)
            else:
                self._running.append(run)

    def _event(self, event_type, whole, thinned, skew):
        time = self._now()
        for facts, event, at in ((self.whole, whole, time), (self.thinned, thinned, time + skew)):
            if event:
                when = datetime.fromtimestamp(at, UTC).isoformat()
                facts.append(decode(event | {"eventType": event_type, "eventTime": when}))

    def _both(self, fact):
        self.whole.append(fact)
        self.thinned.append(fact)

    def _now(self):
        return START + 10 * next(self._ticks)

    def _run_id(self):
        return str(uuid.UUID(int=next(self._numbers)))


def _true_lineage(edges):
    """As an engine reports it from its plan."""
    fields = {}
    for source, path, column, how in edges:
        kind = {"type": "INDIRECT" if how == "JOIN" else "DIRECT", "subtype": how}
        for each in [column] if column else list(fields):
            read = _named(source) | {"field": path, "transformations": [kind]}
            fields.setdefault(each, {"inputFields": []})["inputFields"].append(read)
    return fields


def _guessed_lineage(sql):
    """As dbt-ol and Airflow report it, from OpenLineage's own parser."""
    try:
        parsed = openlineage_sql.parse([sql], dialect="duckdb")
    except RuntimeError:
        return {}
    return {
        column.descendant.name: {
            "inputFields": [
                _named(read.origin.name) | {"field": read.name}
                for read in column.lineage
                if read.origin
            ]
        }
        for column in (parsed.column_lineage if parsed else ())
    }


def _named(name):
    return {"namespace": OUTSIDE if is_outside(name) else NAMESPACE, "name": full_name(name)}


def _dataset(name, **more):
    if name.startswith("/"):
        return {"namespace": STORAGE, "name": f"main.{name[1:]}", "type": "TABLE", "physical": True}
    return _named(name) | {"type": "TABLE", "physical": False, **more}
