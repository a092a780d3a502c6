"""Things that people do to a node, each told to the oracle and turned into the node's facts.

A step names tables by a letter and passes over what is not possible any more, so any part of a
list of steps is a history too. That is what lets a failing history shrink.
"""

import datetime
import uuid
from typing import NamedTuple

import attrs

from .adapter import Grant
from .oracle import WHOLE, Oracle, folded
from .world import Edge, Key

VIRTUAL, OUTSIDE, PHYSICAL, FOREIGN = "abcde", "pq", "r", "fg"
SECOND, DAY = datetime.timedelta(seconds=1), datetime.timedelta(days=1)
PRODUCER = "https://example.com/a-spark-job"
BATCH = {"processingType": "BATCH", "integration": "SPARK"}
SNAPSHOTS = {"eventTrigger": "EVENT_BASED", "eventContentMode": "COMPLETE_SNAPSHOT"}


class Step(NamedTuple):
    action: str
    arguments: dict
    #: What befalls the pipeline: "read back" after the step, or "restart" or "reload" within it.
    then: str = ""


@attrs.frozen
class Definition:
    """What the node holds of one dataset. `columns` maps field paths to types."""

    columns: dict
    edges: frozenset = frozenset()
    grants: frozenset = frozenset()


class History:
    def __init__(self, world, *, lists=False):
        """With `lists`, structs are lists of structs."""
        self.world, self.lists = world, lists
        self.oracle = Oracle(map(self.key, OUTSIDE))
        self.rows = []
        #: Table functions by name, which are no tables. None once dropped.
        self.functions = {}
        self.definitions = {}
        #: Names that turned out to be symlinks, and edges of runs that failed after all.
        self.aliases, self.taken_back = [], []
        self._last_was_whole = set()
        self._in_force, self._last_drop = {}, {}
        self._last_payload, self._may_be_renamed = None, set()
        self._now, self._seq = world.now - 100 * DAY, 0

    def key(self, name):
        """A capital letter is the same table, spelled in another case."""
        if name.lower() in VIRTUAL:
            return self.world.virtual(f"shop.main.t{name}")
        return self.world.pg(name)

    def live(self, name):
        return self.oracle.live(self.key(name))

    def take(self, step):
        """The rows and events of a step; none if it is not possible."""
        before = len(self.rows)
        getattr(self, step.action)(**step.arguments)
        return self.rows[before:]

    def define(self, name, columns, edges=(), clock="right"):
        old = self.definitions.get(name, Definition({}))
        grants = frozenset(grant for grant in old.grants if grant.column in (WHOLE, *columns))
        new = Definition(columns, frozenset(self._possible(name, columns, edges)), grants)
        if new != old:
            lifecycle = "ALTER" if name in self.definitions else "CREATE"
            self._send([self._define(name, new, lifecycle)], clock=clock)

    def grant(self, name, role, sights):
        """`sights` maps paths to "visible" or "masked". None revokes the grant."""
        if (old := self.definitions.get(name)) and name in VIRTUAL:
            grants = {grant for grant in old.grants if grant.role != role}
            if sights is not None:
                grants.add(Grant(role, "select"))
                grants |= {
                    Grant(role, s, path) for path, s in sights.items() if path in old.columns
                }
            if grants != old.grants:
                self._send([self._define(name, attrs.evolve(old, grants=frozenset(grants)), "")])

    def resend(self, name):
        if name in self._last_was_whole:
            self._send([self._definition(name, self.definitions[name], "")])
        elif old := self.definitions.get(name):
            columns = dict.fromkeys(self.live(name).paths, "VARCHAR") | old.columns
            self._send([self._define(name, attrs.evolve(old, columns=columns), "")])

    def truncate(self, name, columns, edges):
        """A definition of which only these columns and edges fit in the fact."""
        if (old := self.definitions.get(name)) and name in VIRTUAL:
            edges = frozenset(self._possible(name, columns, edges))
            part = Definition(columns | {p: old.columns[p] for p in columns if p in old.columns})
            grants = frozenset(grant for grant in old.grants if grant.column in (WHOLE, *columns))
            self.definitions[name] = Definition(
                old.columns | part.columns, old.edges | edges, old.grants
            )
            self._last_was_whole.discard(name)
            self.oracle.extend(self.key(name), columns, edges, grants)
            part = attrs.evolve(part, edges=edges, grants=grants)
            self._send([self._definition(name, part, "ALTER") | {"truncated": True}])

    def unbind(self, name, roles):
        """A definition while its source is down. A physical table's ALTER has no schema either."""
        if old := self.definitions.get(name):
            rights = {Grant(role, "select") for role in roles if name in VIRTUAL}
            kept = {grant for grant in old.grants if grant.role in roles}
            self.definitions[name] = attrs.evolve(old, grants=frozenset(kept | rights))
            self._send([self._unbound(name, rights, "" if name in VIRTUAL else "ALTER")])

    def function(self, name, columns, edges):
        """Define a table function, or with no columns drop it."""
        if not (columns or self.functions.get(name)):
            return
        edges = frozenset(Edge(to, self.key(source), of) for to, source, of in edges)
        self.functions[name] = Definition(columns, edges) if columns else None
        payload = self._definition(
            name, Definition(columns, edges), "CREATE" if columns else "DROP"
        )
        payload["datasets"][-1]["type"] = "TABLE_FUNCTION"
        self._send([payload])

    def write(self, name, edges, job="load", shout=False):
        """With `shout`, the client types in capitals what is already there."""
        self._send(self._write(name, edges, job, shout))

    def read(self, name, target=None, outcome="COMPLETE"):
        """A SELECT, or a write to `target` that did not commit. Neither changes anything."""
        if folded(self.key(name)) in self.oracle.tables and (not target or self.live(target)):
            edge = Edge("never", self.key(name), "id")
            payload = self._run(target or name, {"never": "VARCHAR"}, [edge], "try", outcome)
            if not target:
                payload |= {"datasets": payload["datasets"][:1], "outputs": [], "edges": []}
            self._send([payload])

    def drop(self, name):
        if self.live(name):
            self._send([self._drop(name)])

    def drop_while_read(self, name, target, column):
        """A transaction copies a column out and drops the table, so its run comes last."""
        source, table = self.live(name), self.live(target)
        if source and table and name != target and column in source.columns and column != "s":
            (run,) = self._write(target, [("x", name, column)], "load", False)
            run["edges"][0]["subtype"] = "TRANSFORMATION"
            self._send([self._drop(name), run])

    def drop_and_create_another(self, name, other, columns, edges):
        """It looks like the start of a RENAME, but the run never comes."""
        if self.live(name) and not self.live(other):
            dropped = self._drop(name)
            created = self._define(other, Definition(columns), "CREATE")
            self._send([dropped, created, *self._write(name, edges, "load", False)])
            self._wait()

    def rename(self, old, new, order, create):
        if self.live(old) and not self.live(new) and not self._reads(old, new):
            self._send(_committed(self._rename(old, new, order, create), order))

    def build(self, name, scratch, backup, edges, order, binds=True):
        """As dbt builds a table: under another name, which is then swapped in."""
        if self._reads(name, scratch) or self._reads(name, backup):
            return
        self.drop(scratch)
        self.drop(backup)
        if not (payloads := self._write(scratch, edges, "build", False)):
            return
        if replaces := self.live(name):
            payloads += self._rename(name, backup, order, True)
        payloads += self._rename(scratch, name, order, True, binds)
        self._send(_committed(payloads, order) + ([self._drop(backup)] if replaces else []))

    def late(self, name, what, same_time=False):
        """A fact that was made just before the definition or DROP in force."""
        key = folded(self.key(name))
        if what == "write":
            if key not in self._last_drop:
                return
            (time, seq), table = self._last_drop[key]
            edges = [Edge("id", self.key("p"), "late")]
            self.oracle.write_before_the_drop(table, edges)
            payload, same_time = self._run(name, {"id": "VARCHAR"}, edges, "late"), False
        elif key in self._in_force:
            time, seq = self._in_force[key]
            grants = frozenset({Grant("gone", "select"), Grant("gone", "visible", "old")})
            old = Definition({"old": "VARCHAR"}, {Edge("old", self.key("p"), "id")}, grants)
            dropped = self._definition(name, Definition({}), "DROP")
            payload = dropped if what == "drop" else self._definition(name, old, "ALTER")
        else:
            return
        self._seq += 10
        if same_time:
            self._add_row(payload, time, seq - 1)
        else:
            self._add_row(payload, time - SECOND / 2, self._seq, "second")

    def repeat(self, count):
        """A sender that was not acknowledged sends its last facts again."""
        self.rows += self.rows[-count:]

    def foreign(self, name, edges, overwrite=False, style="plain"):
        """Another producer's run, told in one of the ways that the specification allows."""
        table = self.live(name)
        columns = ["id", "x", "y"] if name in FOREIGN else [to for to, _, _ in edges if to]
        edges = self._possible(name, columns, edges)
        if not edges or not (table or name in FOREIGN):
            return
        self._wait_if_unclear([self.key(name), *(edge.source for edge in edges)])
        key, overwrite = table.key if table else self.key(name), overwrite and name in FOREIGN
        reads_itself = overwrite and table and style == "from itself"
        edges += [Edge("x", key, "id")] if reads_itself else []
        self.oracle.write(key, columns, edges, overwrite=overwrite and not reads_itself)
        inputs, output = _inputs(edges), _output(key, columns, edges)
        if overwrite and style == "dbt":
            output["facets"]["dbt_model"] = {"config": {"materialized": "table"}}
        elif overwrite:
            output["facets"]["lifecycleStateChange"] = {"lifecycleStateChange": "OVERWRITE"}
        if style == "quoted":
            output["name"] = ".".join(f'"{part}"' for part in key.name.split("."))
        self._tell_run(style, inputs, output, edges)

    def _tell_run(self, style, inputs, output, edges):
        run, decoy = self._new_run(), Edge("id", self.key("q"), "decoy")
        facets, first, last = run["job"]["facets"], {"inputs": inputs}, {"inputs": inputs}
        if style in ("spread", "unknown"):
            last["inputs"] = []
        if style == "unknown":
            first["job"] = run["job"] | {"name": "unknown"}
        elif style == "streaming":
            facets["jobType"] = BATCH | {"processingType": "STREAMING"}
            first["outputs"], last = [output], {"eventType": "RUNNING", "outputs": []}
        elif style == "snapshot":
            facets["jobType"] = BATCH | {"emissionPattern": SNAPSHOTS}
            key = Key(output["namespace"], output["name"])
            first = {"inputs": _inputs([decoy]), "outputs": [_output(key, ["id"], [decoy])]}
        elif style == "lineage facet":
            output["facets"].pop("columnLineage", None)
            facets["lineage"] = {"entries": [_lineage_entry(output, edges)]}
        if style == "untyped":
            self._add_event(**run, inputs=inputs, outputs=[output])
        else:
            self._add_event(**{"eventType": "START", "outputs": [], **run, **first})
            last = {"eventType": "COMPLETE", "inputs": [], "outputs": [output], **run, **last}
            self._add_event(**last)

    def foreign_failure(self, name):
        """An event with no type, whose run then fails."""
        if (table := self.live(name)) and "id" in table.columns:
            self._wait_if_unclear([table.key])
            run, edges = self._new_run(), [Edge("id", self.key("q"), "failed")]
            self.taken_back.append((table.key, edges[0]))
            self._add_event(**run, inputs=_inputs(edges), outputs=[_output(table.key, [], edges)])
            self._add_event(**run, eventType="FAIL", inputs=[], outputs=[])

    def foreign_rename(self, old, new):
        if self.live(old) and not self.live(new):
            self.oracle.rename(self.key(old), self.key(new), defined_again=False)
            previous = self.key(old)._asdict()
            change = {"lifecycleStateChange": "RENAME", "previousIdentifier": previous}
            output = {**self.key(new)._asdict(), "facets": {"lifecycleStateChange": change}}
            self._add_event(**self._new_run(), eventType="COMPLETE", inputs=[], outputs=[output])

    def late_symlink(self, name, edges):
        """A run fills a table under another name, and only a later event says that it is one."""
        edges = self._possible(name, ["id", "x", "y"], edges)
        if edges and self.live(name):
            self._wait_if_unclear([edge.source for edge in edges])
            key, alias = self.key(name), self.world.pg(f"alias{len(self.aliases)}")
            self.aliases.append(alias)
            self.oracle.write(key, ["id", "x", "y"], edges)
            self._tell_run("plain", _inputs(edges), _output(alias, ["id", "x", "y"], edges), edges)
            link = {"symlinks": {"identifiers": [alias._asdict()]}}
            read = [{**key._asdict(), "facets": link}]
            self._add_event(**self._new_run(), eventType="COMPLETE", inputs=read, outputs=[])

    def delete_column_lineage(self, name):
        if self.live(name):
            self.oracle.forget_column_edges(self.key(name))
            facets = {"columnLineage": {"_deleted": True}}
            self._add_event(dataset={**self.key(name)._asdict(), "facets": facets})

    def _new_run(self):
        job = {"namespace": self.world.id, "name": "job", "facets": {}}
        return {"run": {"runId": self._run_id()}, "job": job}

    def describe(self, name, column):
        """Another producer's description of a table that the node defines. It can only add."""
        if name in self.definitions:
            self.oracle.write(self.key(name), [column], [])
            facets = {"schema": {"fields": [{"name": column, "type": "VARCHAR"}]}}
            self._add_event(dataset={**self.key(name)._asdict(), "facets": facets})

    def _reads(self, view, name):
        """Such a view would come to read itself."""
        edges = self.definitions[view].edges if view in self.definitions else ()
        return self.key(name) in {folded(edge.source) for edge in edges}

    def _possible(self, name, columns, edges):
        """Those of (column, source's letter, source's column) that can be read now."""
        found = [
            Edge(to, table.key, of)
            for to, source, of in edges
            if (table := self.live(source))
            and source != name.lower()
            and to in (WHOLE, *columns)
            and (table.outside or of in table.columns)
        ]
        by_column = {edge.source for edge in found if edge.column}
        return [edge for edge in found if edge.column or edge.source not in by_column]

    def _define(self, name, definition, lifecycle):
        self.definitions[name] = definition
        self._last_was_whole.add(name)
        self.oracle.define(self.key(name), *attrs.astuple(definition, recurse=False))
        return self._definition(name, definition, lifecycle)

    def _unbound(self, name, rights, lifecycle):
        self._last_was_whole.discard(name)
        self.oracle.set_rights(self.key(name), rights)
        payload = self._definition(name, Definition({}, grants=rights), lifecycle)
        return payload | {"approximate": name in VIRTUAL}

    def _write(self, name, edges, job, shout):
        edges = self._possible(name, [to for to, _, _ in edges], edges)
        if not any(edge.column for edge in edges):
            return []
        columns = {edge.column: "VARCHAR" for edge in edges if edge.column}
        for edge in edges:
            if edge.column == "s":
                source = self.oracle.live(edge.source)
                members = ["s.p", "s.q"] if source.outside else source.paths
                columns |= {path: "VARCHAR" for path in members if path.startswith("s.")}
        shout = shout and name in VIRTUAL
        known, had = self.oracle.tables.get(folded(self.key(name))), self.live(name)
        loud = {path for path in columns if shout and had and path in had.columns}
        key = known.key if known else self.key(name.upper() if shout else name)
        self.oracle.write(key, columns, edges)
        payload = self._run(name, columns, edges, job)
        target = payload["datasets"][-1]
        target["name"] = key.name.upper() if shout and had else key.name
        for field in target["schema"]:
            field["name"] = field["name"].upper() if field["name"] in loud else field["name"]
        for edge in payload["edges"]:
            if edge["target_field"] in loud:
                edge["target_field"] = edge["target_field"].upper()
            source = payload["datasets"][edge["source"]]
            if shout and not source["physical"]:
                source["name"] = source["name"].upper()
                edge["source_field"] = edge["source_field"].upper()
        return [payload]

    def _drop(self, name):
        self.oracle.drop(self.key(name))
        return self._forget(name)

    def _forget(self, name):
        self.definitions.pop(name, None)
        self._last_was_whole.discard(name)
        key = folded(self.key(name))
        return self._definition(name, Definition({}), "DROP") | {"ends": self.oracle.tables[key]}

    def _rename(self, old, new, order, create, binds=True):
        table, held = self.live(old), self.definitions.get(old, Definition({}))
        columns = {path: held.columns.get(path, "VARCHAR") for path in table.paths}
        copies = [Edge(path, table.key, path) for path in columns if "." not in path]
        before = self.oracle.tables.get(folded(self.key(new)))
        key = before.key if before and not create else self.key(new)
        self.oracle.rename(table.key, key, defined_again=create)
        run, dropped = self._run(new, columns, copies, "rename"), self._forget(old)
        run["datasets"][-1]["name"] = key.name
        payloads = [run, dropped] if order == "run first" else [dropped, run]
        definition = attrs.evolve(held, columns=columns)
        if create and binds:
            payloads.append(self._define(new, definition, "CREATE"))
        elif create:
            self.definitions[new] = definition
            payloads.append(self._unbound(new, {g for g in held.grants if not g.column}, "CREATE"))
        return payloads

    def _definition(self, name, definition, lifecycle):
        tags = [
            {"key": f"acl.role.{role}", "value": value} | ({"field": self._path(on)} if on else {})
            for role, value, on in sorted(definition.grants)
        ]
        more = {"lifecycle": lifecycle, "schema": self._schema(definition.columns), "tags": tags}
        if name == PHYSICAL:
            more["schema"] *= 2
        more = {key: value for key, value in more.items() if value}
        return self._payload("DATASET", self.key(name), more, sorted(definition.edges))

    def _run(self, name, columns, edges, job, outcome="COMPLETE"):
        more = {"schema": self._schema(columns)}
        return self._payload(f"RUN_{outcome}", self.key(name), more, edges) | {
            "run_id": self._run_id(),
            "job": {"namespace": f"{self.world.cluster}/client/flight", "name": job},
        }

    def _payload(self, event_type, key, more, edges):
        spelled = [Edge(self._path(to), source, self._path(of)) for to, source, of in edges]
        payload = self.world.payload(event_type, self.world.dataset(key, **more), spelled)
        payload["edges"] = [edge for edge in payload["edges"] if edge["target_field"]]
        return payload

    def _schema(self, columns):
        members = [{"name": path[2:], "type": "VARCHAR"} for path in columns if "." in path]
        struct = {"type": "STRUCT[]" if self.lists else "STRUCT", "fields": members}
        return [
            {"name": path} | (struct if path == "s" else {"type": kind})
            for path, kind in columns.items()
            if "." not in path
        ]

    def _path(self, path):
        return path.replace(".", "[].") if self.lists else path

    def _run_id(self):
        self._seq += 10
        return str(uuid.uuid5(uuid.NAMESPACE_URL, f"{self.world.id}/{self._seq}"))

    def _send(self, payloads, clock="right"):
        if not payloads:
            return
        self._wait_if_unclear([_key(each) for payload in payloads for each in payload["datasets"]])
        last = self._last_payload
        if last and (_lifecycle(last), _lifecycle(payloads[0])) == ("DROP", "CREATE"):
            self._may_be_renamed.add(_key(last["datasets"][-1]))
        for payload in payloads:
            self._now, self._seq = self._now + SECOND, self._seq + 10
            target, ended = payload["datasets"][-1], payload.pop("ends", None)
            time = self._now if clock == "right" else self.world.now + 3 * DAY
            self._add_row(payload, time, self._seq)
            self._last_payload = payload
            if payload["event_type"] == "DATASET" and target["type"] != "TABLE_FUNCTION":
                if clock == "right":
                    self._in_force[_key(target)] = self._now, self._seq
                if ended:
                    self._last_drop[_key(target)] = (self._now, self._seq), ended

    def _wait_if_unclear(self, keys):
        """After a DROP and a CREATE, only time tells that they were no RENAME."""
        if self._may_be_renamed & set(map(folded, keys)):
            self._wait()

    def _wait(self):
        self._may_be_renamed.clear()
        self._now += DAY
        self.read("p")

    def _add_row(self, payload, time, seq, node="first"):
        node = f"{node}-{self.world.id}"
        self.rows.append({"ts": time.isoformat(), "seq": seq, "node": node, "payload": payload})

    def _add_event(self, **event):
        self._now += SECOND
        kind = "RunEvent" if "run" in event else "DatasetEvent"
        schema = f"https://openlineage.io/spec/2-0-2/OpenLineage.json#/$defs/{kind}"
        signed = {"eventTime": self._now.isoformat(), "producer": PRODUCER, "schemaURL": schema}
        self.rows.append(signed | event)


def _committed(payloads, order):
    """In a transaction, definitions and DROPs come at once, and all runs at its COMMIT."""
    if order != "transaction":
        return payloads
    return sorted(payloads, key=lambda payload: payload["event_type"] != "DATASET")


def _inputs(edges):
    return [source._asdict() for source in dict.fromkeys(edge.source for edge in edges)]


def _output(key, columns, edges):
    """An event's output, with a role tag that must not count."""
    lineage = {}
    for to, source, of in edges:
        if to:
            fields = lineage.setdefault(to, {"inputFields": []})["inputFields"]
            fields.append({**source._asdict(), "field": of})
    facets = {
        "schema": {"fields": [{"name": column, "type": "VARCHAR"} for column in columns]},
        "tags": {"tags": [{"key": "acl.role.forged", "value": "select"}]},
    }
    facets |= {"columnLineage": {"fields": lineage}} if lineage else {}
    return {**key._asdict(), "facets": facets}


def _lineage_entry(output, edges):
    fields = {}
    for to, source, of in edges:
        if to:
            fields.setdefault(to, {"inputs": []})["inputs"].append(
                {**source._asdict(), "field": of}
            )
    target = {"namespace": output["namespace"], "name": output["name"]}
    return target | {"inputs": _inputs(edges), "fields": fields}


def _lifecycle(payload):
    return payload["datasets"][-1].get("lifecycle")


def _key(dataset):
    return folded(Key(dataset["namespace"], dataset["name"]))
