"""A node on a real DuckDB, with a marker planted in every column of every table.

It runs random statements, reports each as a node would, and can then read what each role reads.
What is withheld from whom it keeps by itself, in markers. It shares no code with the catalog.
"""

import itertools
import random
import re
import uuid

NAMESPACE, STORAGE = "acl://test", "acl://test/source/lake"
ROLES = ("red", "green", "blue")
COLUMNS = ("a", "b", "s")
LEAVES = ("a", "b", "s.x", "s.y")
SCHEMA = [
    {"name": "a", "type": "VARCHAR"},
    {"name": "b", "type": "VARCHAR"},
    {"name": "s", "type": "STRUCT", "fields": [{"name": n, "type": "VARCHAR"} for n in "xy"]},
]
MARKER = re.compile(r"<\d+>")
START = 1_780_000_000


class Relation:
    """A virtual table or view. `grants` is `None` where the node keeps no record of it."""

    def __init__(self, name, kind, grants):
        self.name, self.kind, self.grants = name, kind, grants
        self.markers = {}  # by leaf; a view adds its own to what it computes
        self.own_mask = None  # the column that a table's definition masks
        self.base = None  # of a view: the table, by name
        self.on_storage = False  # the view reads that table's storage, not the virtual table
        self.columns = {}  # of a view: (subtype, source paths), by column
        self.stood_for = {}  # by leaf: its source column's markers, in each rebuild of that table


class MarkedNode:
    def __init__(self, database, rng):
        self.database, self.rng = database, rng
        self.relations = {}
        self.rows = []
        # By (role, dataset, leaf): each marker, with the roles that had no grant beside its mask.
        self.withheld = {}
        self.shown = {}  # by (role, dataset, leaf): the markers that a definition has shown there
        self._jobs = []
        self._reported = set()
        self._numbers = itertools.count()

    def live(self, steps):
        self.create_table()
        self.create_table()
        actions = {
            self.create_table: 3,
            self.create_view: 3,
            self.grant: 4,
            self.insert: 7,
            self.run_the_schedule: 2,
            self.create_table_as: 1,
            self.swap: 2,
            self.rename: 1,
            self.drop: 1,
            self.resend: 1,
        }
        for action in self.rng.choices(list(actions), list(actions.values()), k=steps):
            action()
            self._note_withheld()

    # What the node does.

    def create_table(self):
        table = Relation(self._free_name("t"), "TABLE", self._random_grants())
        if self.rng.random() < 0.15:
            table.own_mask = self.rng.choice("ab")
        self._create_storage(table)
        self._define(table, "CREATE")

    def create_view(self):
        if tables := self._tables(defined=True):
            view = Relation(self._free_name("v"), "VIEW", self._random_grants())
            view.base, view.on_storage = self.rng.choice(tables).name, self.rng.random() < 0.7
            view.columns = self._random_columns(LEAVES, aggregate=self.rng.random() < 0.2)
            view.markers = self._new_markers()
            self.relations[view.name] = view
            self._define(view, "CREATE")

    def grant(self):
        if defined := [r for r in self.relations.values() if r.grants is not None]:
            relation, role = self.rng.choice(defined), self.rng.choice(ROLES)
            relation.grants.pop(role, None)
            if self.rng.random() < 0.7:
                relation.grants[role] = self._random_sights()
            self._define(relation)

    def insert(self):
        if tables := self._tables():
            sources = self.rng.choices(list(self.relations), k=2)
            self._jobs.append((self.rng.choice(tables).name, sources, self.rng.random()))
            self._run_job(*self._jobs[-1])

    def run_the_schedule(self):
        """Every insert so far runs again, if its tables are still there."""
        for job in self._jobs:
            self._run_job(*job)

    def _run_job(self, target, sources, seed):
        if self.relations.keys() >= {target, *sources}:
            rng, self.rng = self.rng, random.Random(seed)
            read = [self.relations[name] for name in sources]
            self._report_write(target, *self._fill(self.relations[target], read))
            self.rng = rng

    def create_table_as(self):
        if self.relations:
            table = Relation(self._free_name("t"), "TABLE", None)
            sources = list(self.relations.values())
            self._create_storage(table)
            self._report_write(table.name, *self._fill(table, sources))

    def swap(self):
        """As dbt rebuilds a model: build beside it, rename twice, drop the old one."""
        if not (tables := [table for table in self._tables(defined=True) if not table.own_mask]):
            return
        old = self.rng.choice(tables)
        name, sources = old.name, list(self.relations.values())
        new = Relation(f"{name}__tmp", "TABLE", None)
        new.stood_for = old.stood_for
        self._create_storage(new)
        written = self._fill(new, sources)
        runs = [lambda: self._report_write(f"{name}__tmp", *written)]
        in_transaction = self.rng.random() < 0.5
        if not in_transaction:
            runs.pop()()
        new.grants = {role: dict(sights) for role, sights in old.grants.items()}
        self._rename(old, f"{name}__old", runs if in_transaction else None)
        self._rename(new, name, runs if in_transaction else None)
        for run in runs:
            run()
        self._drop(old)

    def rename(self):
        if tables := self._tables(defined=True):
            table = self.rng.choice(tables)
            self._drop_views_of(table)
            self._rename(table, self._free_name("t"), None)

    def drop(self):
        if self.relations:
            relation = self.rng.choice(list(self.relations.values()))
            self._drop_views_of(relation)
            self._drop(relation)

    def resend(self):
        """Sometimes the source is down, and the definition comes with its rights alone."""
        if defined := [r for r in self.relations.values() if r.grants is not None]:
            self._define(self.rng.choice(defined), bound=self.rng.random() < 0.5)

    # What a role reads.

    def markers_seen(self):
        """The markers in every field that a role can read, by (role, dataset, leaf)."""
        lists = ", ".join(f"string_agg({leaf}, '')" for leaf in LEAVES)
        queries = [
            f"SELECT '{role}', '{name}', {lists} FROM ({self._as_seen_by(role, relation)})"
            for name, relation in self.relations.items()
            for role in ROLES
            if relation.grants is None or role in relation.grants
        ]
        rows = self.database.execute(" UNION ALL ".join(queries)).fetchall() if queries else []
        return {
            (role, name, leaf): set(MARKER.findall(text or ""))
            for role, name, *texts in rows
            for leaf, text in zip(LEAVES, texts, strict=True)
        }

    def markers_behind(self, relation, leaf):
        """The markers of the stored column that a field's definition copies or masks."""
        if relation.kind == "TABLE":
            return {relation.markers[leaf]}
        column, _, member = leaf.partition(".")
        subtype, (path, *_) = relation.columns[column]
        if subtype != "IDENTITY":
            return {relation.markers[leaf]}
        return {self.relations[relation.base].markers[f"{path}.{member}" if member else path]}

    def sight(self, relation, role, leaf):
        sight = relation.grants[role][leaf]
        return "masked" if sight == "visible" and leaf == relation.own_mask else sight

    def _as_seen_by(self, role, relation):
        def value(leaf):
            granted = role in ROLES and relation.grants is not None
            sight = relation.grants[role][leaf] if granted else "visible"
            return {"visible": leaf, "masked": f"md5({leaf})", "hidden": "NULL::VARCHAR"}[sight]

        a, b, x, y = map(value, LEAVES)
        return f"SELECT {a} AS a, {b} AS b, {{x: {x}, y: {y}}} AS s FROM ({self._query(relation)})"

    def _query(self, relation):
        if relation.kind == "TABLE":
            masks = f"REPLACE (md5({relation.own_mask}) AS {relation.own_mask})"
            return f"SELECT * {masks if relation.own_mask else ''} FROM {relation.name}"
        base = self.relations[relation.base]
        source = base.name if relation.on_storage else f"({self._query(base)})"
        return f"SELECT {_select_list(relation.columns, relation.markers)} FROM {source}"

    def _note_withheld(self):
        for name, relation in self.relations.items():
            for leaf in LEAVES:
                behind = self.markers_behind(relation, leaf)
                relation.stood_for.setdefault(leaf, set()).update(behind)
            for role, leaf in itertools.product(relation.grants or (), LEAVES):
                sight = self.sight(relation, role, leaf)
                if sight == "visible":
                    self.shown.setdefault((role, name, leaf), set()).update(
                        self.markers_behind(relation, leaf)
                    )
                    self.withheld.pop((role, name, leaf), None)
                    continue
                kept = self.withheld.setdefault((role, name, leaf), {})
                for marker in self.markers_behind(relation, leaf):
                    kept[marker] = set(ROLES) - set(relation.grants) if sight == "masked" else set()
        # It stays withheld by its name, also in a later table of that name.
        for (_, name, leaf), kept in self.withheld.items():
            if name in self.relations:
                for marker in self.markers_behind(self.relations[name], leaf):
                    kept.setdefault(marker, set())

    # The statements.

    def _create_storage(self, table):
        table.markers = self._new_markers()
        row = "'{}' AS a, '{}' AS b, {{x: '{}', y: '{}'}} AS s".format(*table.markers.values())
        self.database.execute(f"CREATE TABLE {table.name} AS SELECT {row}")
        self.relations[table.name] = table

    def _fill(self, target, sources):
        """Insert a copy, a join or an aggregate. Returns the writer and the edges."""
        rng = self.rng
        left, right = rng.choice(sources), rng.choice(sources)
        shape = rng.choice(["copy"] * 4 + ["join", "aggregate"])
        writer = rng.choice(["etl", "etl", *(left.grants or ())]) if shape != "join" else "etl"
        readable = [
            leaf for leaf in LEAVES if writer == "etl" or left.grants[writer][leaf] != "hidden"
        ]
        if not readable:
            writer, readable = "etl", list(LEAVES)
        columns = self._random_columns(readable, aggregate=shape == "aggregate")
        columns = {name: columns[name] for name in rng.sample(COLUMNS, rng.randint(1, 3))}
        if not {"s.x", "s.y"} & set(readable):
            columns.pop("s", None)
        columns = columns or {"a": ("IDENTITY", [readable[0]])}
        query = f"SELECT {_select_list(columns)} FROM ({self._as_seen_by(writer, left)})"
        edges = _edges(left.name, columns)
        if shape == "join":
            columns = {"a": ("IDENTITY", ["b"])}, {"b": ("IDENTITY", ["b"])}
            query = (
                f"SELECT DISTINCT l.b AS a, r.b AS b FROM ({self._as_seen_by(writer, left)}) l"
                f" FULL JOIN ({self._as_seen_by(writer, right)}) r ON l.a = r.a"
            )
            edges = _edges(left.name, columns[0]) + _edges(right.name, columns[1])
            edges += [(side.name, "a", "", "JOIN") for side in (left, right)]
        self.database.execute(f"INSERT INTO {target.name} BY NAME {query}")
        return writer, edges

    def _rename(self, table, name, deferred_runs):
        old_name = table.name
        self.database.execute(f"ALTER TABLE {old_name} RENAME TO {name}")
        table.name = name
        self.relations[name] = self.relations.pop(old_name)

        def run():
            edges = [(old_name, column, column, "IDENTITY") for column in COLUMNS]
            self._run(name, edges, roles=["etl"])

        if deferred_runs is None:
            run()
        else:
            deferred_runs.append(run)
        self._report("DATASET", _dataset(old_name, lifecycle="DROP"))
        self._define(table, "CREATE", note=False)

    def _drop_views_of(self, table):
        for view in [r for r in self.relations.values() if r.base == table.name]:
            self._drop(view)

    def _drop(self, relation):
        if relation.kind == "TABLE":
            self.database.execute(f"DROP TABLE {relation.name}")
        del self.relations[relation.name]
        self._report("DATASET", _dataset(relation.name, lifecycle="DROP"))

    # The facts.

    def _define(self, relation, lifecycle="", *, bound=True, note=True):
        tags = []
        for role in relation.grants:
            sights = {leaf: self.sight(relation, role, leaf) for leaf in LEAVES} if bound else {}
            if bound and sights["s.x"] == sights["s.y"]:
                sights["s"] = sights.pop("s.x")
                del sights["s.y"]
            tags += [
                {"key": f"acl.role.{role}", "value": value, "field": path}
                for path, value in {"": "select", **sights}.items()
                if value != "hidden"
            ]
        target = _dataset(relation.name, type=relation.kind, lifecycle=lifecycle, tags=tags)
        if not bound:
            self._report("DATASET", target, approximate=True)
            return
        if relation.kind == "TABLE":
            how = {c: "MASK" if c == relation.own_mask else "IDENTITY" for c in COLUMNS}
            edges = [(f"/{relation.name}", c, c, how[c]) for c in COLUMNS]
        else:
            edges = _edges("/" * relation.on_storage + relation.base, relation.columns)
        self._report("DATASET", target | {"schema": SCHEMA}, edges)
        if note:
            self._note_withheld()

    def _report_write(self, name, writer, edges):
        """Mostly in full; or as a client or a limit leaves it."""
        sources = [source for source, *_ in edges]
        told = self.rng.choice(["all"] * 17 + ["tables", "some", "ingest"])
        roles = {"roles": [writer]} if self.rng.random() < 0.95 else {}
        if told == "all":
            self._run(name, edges, **roles)
        elif told == "tables":
            self._run(name, [], sources, approximate=True, **roles)
        elif told == "some":
            self._run(name, edges[:1], sources, truncated=True, **roles)
        else:
            parent = {"namespace": "airflow", "job": "load", "run_id": self._run_id()}
            self._run(None, [], sources, parent=parent, **roles)
            self._run(name, [], parent=parent, approximate=True)

    def _run(self, name, edges, sources=(), **more):
        written = {column for _, _, column, _ in edges}
        if not (written and name in self._reported):  # CREATE TABLE AS lists every column
            written = COLUMNS
        target = name and _dataset(name, schema=[f for f in SCHEMA if f["name"] in written])
        job = {"namespace": "jobs", "name": f"job{self.rng.randrange(4)}"}
        self._report("RUN_COMPLETE", target, edges, sources, run_id=self._run_id(), job=job, **more)

    def _report(self, event_type, target, edges=(), sources=(), **more):
        if target:
            is_drop = target.get("lifecycle") == "DROP"
            (self._reported.discard if is_drop else self._reported.add)(target["name"])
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
        number = len(self.rows) + 1
        self.rows.append(
            {"ts": START + number, "seq": number, "node": "n", "payload": payload | more}
        )

    # The random choices.

    def _tables(self, *, defined=False):
        tables = [r for r in self.relations.values() if r.kind == "TABLE"]
        return [table for table in tables if not defined or table.grants is not None]

    def _free_name(self, letter):
        """Half of the time the lowest free one, so that the names of dropped datasets come back."""
        numbers = itertools.count(self.rng.choice([0, 100 + next(self._numbers)]))
        return next(name for n in numbers if (name := f"{letter}{n}") not in self.relations)

    def _new_markers(self):
        return {leaf: f"<{next(self._numbers)}>" for leaf in LEAVES}

    def _run_id(self):
        return str(uuid.UUID(int=next(self._numbers)))

    def _random_grants(self):
        return {role: self._random_sights() for role in ROLES if self.rng.random() < 0.6}

    def _random_sights(self):
        return {leaf: self.rng.choice(["visible"] * 6 + ["masked", "hidden"]) for leaf in LEAVES}

    def _random_columns(self, readable, *, aggregate):
        def column():
            if aggregate:
                return "AGGREGATION", [self.rng.choice(readable)]
            if self.rng.random() < 0.2:
                return "TRANSFORMATION", self.rng.choices(readable, k=2)
            return "IDENTITY", [self.rng.choice(readable)]

        struct = ("AGGREGATION" if aggregate else "IDENTITY", ["s"])
        return {"a": column(), "b": column(), "s": struct}


def _select_list(columns, markers=None):
    def expression(name, subtype, paths):
        if subtype == "IDENTITY":
            return paths[0]
        if name == "s":
            return "{{x: {}, y: {}}}".format(*(expression(m, subtype, [m]) for m in ("s.x", "s.y")))
        values = f"string_agg({paths[0]})" if subtype == "AGGREGATION" else ", ".join(paths)
        return f"concat({values}, '{markers[name] if markers else ''}')"

    return ", ".join(f"{expression(name, *made)} AS {name}" for name, made in columns.items())


def _edges(source, columns):
    return [
        (source, path, name, subtype)
        for name, (subtype, paths) in columns.items()
        for path in paths
    ]


def _dataset(name, **more):
    """A leading slash names a virtual table's storage."""
    physical = name.startswith("/")
    namespace, name = (STORAGE, f"main.{name[1:]}") if physical else (NAMESPACE, name)
    return {"namespace": namespace, "name": name, "type": "TABLE", "physical": physical, **more}
