"""A stand-in for a duckdb-acl node: a real DuckDB with the node's lineage functions and ring."""

import contextlib
import json
import queue
import threading
import time

import duckdb
import pyarrow

from .policy import Policy

NO_NAMESPACE = "no namespace: set acl_lineage_namespace"
NO_POLICY_CATALOG = "acl_lineage_resend needs a policy catalog (acl_use_db)"

_METRICS = "STRUCT(name TEXT, attributes TEXT, value BIGINT)[]"
_EXTENSION = """
CREATE MACRO acl_lineage_events() AS TABLE
    SELECT make_timestamptz(ts) AS ts, seq, node, payload::JSON AS payload FROM ring;
CREATE MACRO acl_metrics() AS TABLE
    SELECT 'acl.lineage.events' AS name, json_object('event_type', event_type) AS attributes, value
    FROM made
    UNION ALL SELECT unnest(node_metrics(), recursive := true);
CREATE MACRO acl_catalogs() AS TABLE SELECT unnest(map_keys(node_catalogs())) AS vcat;
CREATE MACRO acl_relations() AS TABLE FROM declared_relations() UNION ALL BY NAME
    SELECT key AS vcat, 'object_' || unnest(range(value)) AS vname
    FROM (SELECT unnest(map_entries(node_catalogs()), recursive := true));
CREATE MACRO acl_lineage_status() AS node_status();
CREATE MACRO acl_lineage_flush() AS node_flush();
CREATE MACRO acl_lineage_resend() AS node_resend(''), (catalog) AS node_resend(catalog);
CREATE MACRO current_setting(name) AS node_setting(name);
"""


def write(name):
    """The payload of a write, told from the others by its job's name."""
    return {
        "event_type": "RUN_COMPLETE",
        "run_id": "0190a1b2-0000-7000-8000-000000000001",
        "job": {"namespace": "acl://prod/client/flight", "name": name},
        "datasets": [_table(f"shop.main.t{sum(name.encode()) % 64}")],
        "inputs": [],
        "outputs": [0],
        "edges": [],
    }


def definition(name, **members):
    """The payload of a definition. A name that ends in `()` is a table function's."""
    if name.endswith("()"):
        name, members = name.removesuffix("()"), members | {"type": "TABLE_FUNCTION"}
    if members.get("lifecycle") != "DROP":
        members["schema"] = [{"name": "id", "type": "INTEGER"}]
    return {
        "event_type": "DATASET",
        "run_id": "",
        "job": {"namespace": "", "name": ""},
        "datasets": [_table(name) | members],
        "inputs": [],
        "outputs": [0],
        "edges": [],
    }


def _table(name):
    return {"namespace": "acl://prod", "name": name, "type": "TABLE", "physical": False}


def _quoted(part):
    return '"' + part.replace('"', '""') + '"' if {".", '"'} & {*part} else part


class Node:
    """Its attributes are the node's settings, and may be changed while it runs.

    `catalogs` maps a virtual catalog to its objects' names, or to their number; None is "no policy
    catalog". Change it within `policy_change`, as a statement would.
    `policy` has the objects that a test gives grants on; a resend leaves those out.
    A resend puts `resend_burst` definitions into the ring at once, then calls `between_bursts`.
    """

    def __init__(self, name="node-1", *, buffer=1000, catalogs=(), loaded=True):
        self.name = name
        self.buffer = buffer
        self.level = "on"
        self.namespace = "acl://prod"
        self.catalogs = None if catalogs is None else dict(catalogs)
        self.policy_version = 1
        self.max_result_rows = 0
        self.resend_burst = 100
        self.between_bursts = lambda: None
        self.resends = []
        self.policy = Policy(self)
        self._lock = threading.RLock()
        self._jobs = queue.Queue()
        self._boot()
        if loaded:
            self.load()
        self._worker = threading.Thread(target=self._work, daemon=True)
        self._worker.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._jobs.put(None)
        self._worker.join()
        with self._lock:
            self.connection.close()

    def cursor(self):
        """A connection for another thread. DuckDB refuses two calls on one at the same time."""
        with self._lock:
            return self.connection.cursor()

    def load(self):
        """What `LOAD acl` does: until then the functions do not exist."""
        with self._lock:
            self.policy.install(self._writer)
            self._writer.execute(_EXTENSION)

    def restart(self):
        """Become a new process with the same name: an empty ring, and `seq` from 1 again."""
        with self._lock:
            self._boot()
            self.load()

    def emit(self, payloads, *, seqs=None):
        """Put facts into the ring in one step, evicting the oldest."""
        payloads = list(payloads)
        with self._lock:
            count, now = len(payloads), time.time_ns() // 1000
            rows = pyarrow.table(
                {
                    "arrival": range(self._arrived, self._arrived + count),
                    "ts": range(now - count, now),
                    "seq": seqs or [self.take_seq() for _ in payloads],
                    "node": [self.name] * count,
                    "payload": [json.dumps(payload) for payload in payloads],
                }
            )
            self._arrived += count
            self._writer.register("fresh", rows)
            self._writer.execute(f"""
                BEGIN;
                INSERT INTO ring FROM fresh;
                DELETE FROM ring WHERE arrival < {self._arrived - self.buffer};
                INSERT INTO made SELECT payload->>'event_type', count(*) FROM fresh GROUP BY 1;
                COMMIT
            """)

    @contextlib.contextmanager
    def policy_change(self, *payloads):
        """One write to the policy. Its facts, if it makes any, follow through the worker."""
        yield
        if payloads:
            self._jobs.put(payloads)
        self.policy_version += 1

    def take_seq(self):
        """The next `seq`; audit events take some between facts. Emit it later for a late row."""
        with self._lock:
            self._seq += 1 + self._seq % 3
            return self._seq

    def flush(self):
        self._jobs.join()
        return True

    def status(self):
        if self.level != "on":
            return "off"
        return "on" if self.namespace else NO_NAMESPACE

    def _boot(self):
        self._seq = self._arrived = self.dropped = self.errors = 0
        self.audit_queue_dropped = self.audit_ring_dropped = 0
        self.draining = False
        self.started = time.monotonic()
        self.connection = duckdb.connect(config={"threads": 1})
        self.connection.execute("""
            CREATE TABLE ring (arrival BIGINT, ts BIGINT, seq BIGINT, node TEXT, payload TEXT);
            CREATE TABLE made (event_type TEXT, value BIGINT)
        """)
        for name, function, parameters, result in [
            ("node_status", lambda: self.status(), [], "TEXT"),
            ("node_metrics", lambda: self._metrics(), [], _METRICS),
            ("node_catalogs", lambda: self._sizes(), [], "MAP(TEXT, BIGINT)"),
            ("node_flush", lambda: self.flush(), [], "BOOLEAN"),
            ("node_resend", lambda catalog: self._resend(catalog), ["TEXT"], "BIGINT"),
            ("node_setting", lambda name: self._setting(name), ["TEXT"], "TEXT"),
        ]:
            self.connection.create_function(name, function, parameters, result, side_effects=True)
        self._writer = self.connection.cursor()

    def _metrics(self):
        counters = [
            ("acl.lineage.dropped", "{}", self.dropped),
            ("acl.lineage.errors", "{}", self.errors),
            ("acl.audit.dropped", '{"where":"queue"}', self.audit_queue_dropped),
            ("acl.audit.dropped", '{"where":"ring"}', self.audit_ring_dropped),
        ]
        gauges = [
            ("acl.node.draining", "{}", int(self.draining)),
            ("acl.node.uptime", "{}", int(time.monotonic() - self.started)),
            ("acl.policy.version", "{}", -1 if self.catalogs is None else self.policy_version),
        ]
        used = [counter for counter in counters if counter[2]]  # until then it has no row
        return [
            dict(zip(("name", "attributes", "value"), row, strict=True)) for row in used + gauges
        ]

    def _setting(self, name):
        return str(getattr(self, name.removeprefix("acl_lineage_")))

    def _names(self):
        if self.catalogs is None:
            raise ValueError(NO_POLICY_CATALOG)
        return {
            catalog: [f"object_{n}" for n in range(objects)] if type(objects) is int else objects
            for catalog, objects in self.catalogs.items()
        }

    def _sizes(self):
        return {catalog: len(objects) for catalog, objects in self._names().items()}

    def _resend(self, only):
        names = [
            f"{_quoted(catalog)}.main.{name}"
            for catalog, objects in self._names().items()
            if only in ("", catalog)
            for name in objects
        ]
        self.resends.append(only)
        if self.status() == "on":  # like the node, it gives the count even when it makes nothing
            self._jobs.put([*map(definition, names)])
        return len(names)

    def _work(self):
        while (payloads := self._jobs.get()) is not None:
            for start in range(0, len(payloads), self.resend_burst):
                self.emit(payloads[start : start + self.resend_burst])
                self.between_bursts()
            self._jobs.task_done()
