"""A node on a real DuckDB, with a marker planted in every column of every table.

It runs random statements and other producers' jobs, reports each as its sender would, and can then
read what each role reads. What is withheld from whom it keeps by itself, in markers. It shares no
code with the catalog.
"""

import itertools
import random
import re

from .marked_reports import COLUMNS, LEAVES, Reports, is_outside

ROLES = ("red", "green", "blue")
MARKER = re.compile(r"<\d+>")


class Relation:
    """A virtual table or view. `grants` is `None` where we are told of none."""

    def __init__(self, name, kind, grants):
        self.name, self.kind, self.grants = name, kind, grants
        self.is_defined = grants is not None  # the node keeps a record of it
        self.markers = {}  # by leaf; a view adds its own to what it computes
        self.was_renamed = False
        self.own_mask = None  # the column that a table's definition masks
        self.base = None  # of a view: the table, by name
        self.on_storage = False  # the view reads that table's storage, not the virtual table
        self.columns = {}  # of a view: (subtype, source paths), by column
        self.stood_for = {}  # by leaf: its source column's markers, in each rebuild of that table


class MarkedNode:
    def __init__(self, database, rng, *, reads_policy):
        """Role tags say nothing of masks on views, so only a policy that is read has such masks."""
        self.database, self.rng, self.reads_policy = database, rng, reads_policy
        self.relations = {}
        self.reports = Reports(random.Random(rng.random()), reads_policy)
        # By (role, dataset, leaf): each marker, with the roles that had no grant beside its mask.
        self.withheld = {}
        self.shown = {}  # by (role, dataset, leaf): the markers that a definition has shown there
        self._jobs = []
        self._alias_roles = [role for role in ROLES if rng.random() < 0.6]
        self.reports.alias(self._alias_roles)
        self._numbers = itertools.count()

    def live(self, steps):
        self.create_table()
        self.create_table()
        actions = {
            self.create_table: 3,
            self.create_view: 3,
            self.grant: 4,
            self.insert: 5,
            self.run_another_producer: 6,
            self.roll_back: 1,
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
            self.reports.end_some_runs()
        self.reports.end_some_runs(share=1)

    # What the node does.

    def create_table(self):
        table = Relation(self._free_name("t"), "TABLE", self._random_grants())
        if self.rng.random() < 0.15:
            table.own_mask = self.rng.choice("ab")
        self._create_storage(table)
        self._define(table, "CREATE")

    def create_view(self):
        if tables := self._tables(defined=True):
            view = Relation(self._free_name("v"), "VIEW", self._random_grants(is_view=True))
            view.base, view.on_storage = self.rng.choice(tables).name, self.rng.random() < 0.7
            view.columns = self._random_columns(LEAVES, aggregate=self.rng.random() < 0.2)
            view.markers = self._new_markers()
            self.relations[view.name] = view
            self._define(view, "CREATE")

    def grant(self):
        if defined := [r for r in self.relations.values() if r.is_defined]:
            relation, role = self.rng.choice(defined), self.rng.choice(ROLES)
            relation.grants.pop(role, None)
            if self.rng.random() < 0.7:
                relation.grants[role] = self._random_sights(relation.kind == "VIEW")
            self._define(relation)

    def insert(self):
        if tables := self._tables():
            sources = [r.name for r in self.rng.choices(self._in_the_node(), k=2)]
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
            self.reports.write(target, *self._fill(self.relations[target], read))
            self.rng = rng

    def create_table_as(self):
        """Under a schema alias, so that only the policy tells of its grants."""
        if sources := self._in_the_node():
            table = Relation(self._free_name("a"), "TABLE", None)
            if self.reads_policy:
                table.grants = {
                    role: dict.fromkeys(LEAVES, "visible") for role in self._alias_roles
                }
            self._create_storage(table)
            self.reports.write(table.name, *self._fill(table, sources))

    def run_another_producer(self):
        """dbt, Airflow or Spark appends to a table or replaces it, in the node or outside it."""
        rng = self.rng
        if not (sources := list(self.relations.values())):
            return
        target = rng.choice([*self._tables(), *(r for r in sources if is_outside(r.name)), None])
        if target is None or rng.random() < 0.2:
            self._create_storage(target := Relation(self._free_name("x"), "TABLE", None))
        left, right = rng.choice(sources), rng.choice(sources)
        template, edges = random_query(rng, left.name, right.name)
        mode = rng.choice(["append"] * 3 + ["table", "table", "overwrite", "partition", "truncate"])
        query = template.format(*(f"({self._query(side)})" for side in (left, right)))
        if mode in ("append", "partition"):
            self.database.execute(f"INSERT INTO {target.name} {query}")
        else:
            if target.was_renamed:  # planted again, its former name's markers would be a copy
                target.markers = {
                    leaf: f"<0{marker[1:]}" for leaf, marker in target.markers.items()
                }
                target.was_renamed = False
            rows = f"{_own_row(target)} UNION ALL ({query})"
            self.database.execute(f"CREATE OR REPLACE TABLE {target.name} AS {rows}")
        self.reports.job(target.name, mode, template, (left.name, right.name), edges)

    def roll_back(self):
        """A transaction drops or renames a table and is rolled back, so no row changes."""
        if tables := self._tables(defined=True):
            table = self.rng.choice(tables)
            self.reports.drop(table.name)
            if self.rng.random() < 0.5:
                name, table.name = table.name, f"{table.name}__new"
                self._define(table, "CREATE", note=False)
                self.reports.copy(table.name, name, "RUN_ABORT")
                self.reports.drop(table.name)
                table.name = name
            self._define(table, "CREATE")

    def swap(self):
        """As dbt rebuilds a model: build beside it, rename twice, drop the old one."""
        if not (tables := [table for table in self._tables(defined=True) if not table.own_mask]):
            return
        old = self.rng.choice(tables)
        name, sources = old.name, self._in_the_node()
        new = Relation(f"{name}__tmp", "TABLE", None)
        new.stood_for = old.stood_for
        self._create_storage(new)
        written = self._fill(new, sources)
        runs = [lambda: self.reports.write(f"{name}__tmp", *written)]
        in_transaction = self.rng.random() < 0.5
        if not in_transaction:
            runs.pop()()
        new.is_defined = True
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
            table.was_renamed = True

    def drop(self):
        if relations := self._in_the_node():
            relation = self.rng.choice(relations)
            self._drop_views_of(relation)
            self._drop(relation)

    def resend(self):
        """Sometimes the source is down, and the definition comes with its rights alone."""
        if defined := [r for r in self.relations.values() if r.is_defined]:
            self._define(self.rng.choice(defined), bound=self.rng.random() < 0.5)

    # What a role reads.

    def markers_seen(self):
        """The markers in every field that a role can read, by (role, dataset, leaf)."""
        lists = ", ".join(f"string_agg({leaf}, '')" for leaf in LEAVES)
        queries = [
            f"SELECT '{role}', '{name}', {lists} FROM ({self._as_seen_by(role, relation)})"
            for name, relation in self.relations.items()
            for role in (() if is_outside(name) else ROLES)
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
        self.database.execute(f"CREATE TABLE {table.name} AS {_own_row(table)}")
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
            self.reports.copy(name, old_name)

        if deferred_runs is None:
            run()
        else:
            deferred_runs.append(run)
        self.reports.drop(old_name)
        self._define(table, "CREATE", note=False)

    def _drop_views_of(self, table):
        for view in [r for r in self.relations.values() if r.base == table.name]:
            self._drop(view)

    def _drop(self, relation):
        if relation.kind == "TABLE":
            self.database.execute(f"DROP TABLE {relation.name}")
        del self.relations[relation.name]
        self.reports.drop(relation.name)

    def _define(self, relation, lifecycle="", *, bound=True, note=True):
        sights = {
            role: {leaf: self.sight(relation, role, leaf) for leaf in LEAVES}
            for role in relation.grants
        }
        if relation.kind == "TABLE":
            how = {c: "MASK" if c == relation.own_mask else "IDENTITY" for c in COLUMNS}
            edges = [(f"/{relation.name}", c, c, how[c]) for c in COLUMNS]
        else:
            edges = _edges("/" * relation.on_storage + relation.base, relation.columns)
        self.reports.define(
            relation.name, relation.kind, lifecycle, sights, edges if bound else None
        )
        if note:
            self._note_withheld()

    # The random choices.

    def _in_the_node(self):
        return [relation for relation in self.relations.values() if not is_outside(relation.name)]

    def _tables(self, *, defined=False):
        tables = [relation for relation in self._in_the_node() if relation.kind == "TABLE"]
        return [table for table in tables if table.is_defined or not defined]

    def _free_name(self, letter):
        """Half of the time the lowest free one, so that the names of dropped datasets come back."""
        numbers = itertools.count(self.rng.choice([0, 100 + next(self._numbers)]))
        return next(name for n in numbers if (name := f"{letter}{n}") not in self.relations)

    def _new_markers(self):
        return {leaf: f"<{next(self._numbers)}>" for leaf in LEAVES}

    def _random_grants(self, *, is_view=False):
        return {role: self._random_sights(is_view) for role in ROLES if self.rng.random() < 0.6}

    def _random_sights(self, is_view):
        choices = ["visible"] * 6 + ["masked", "hidden"] * (self.reads_policy or not is_view)
        return {leaf: self.rng.choice(choices) for leaf in LEAVES}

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


def _own_row(table):
    return "SELECT '{}' AS a, '{}' AS b, {{x: '{}', y: '{}'}} AS s".format(*table.markers.values())


# An expression on the table `l`, with how it uses which fields. SQL parsers get many of them wrong.
_VALUES = [
    *[("l.a", "IDENTITY", ["a"]), ("l.b", "IDENTITY", ["b"]), ("b", "IDENTITY", ["b"])] * 2,
    ("l.s.x", "IDENTITY", ["s.x"]),
    ("s.y", "IDENTITY", ["s.y"]),
    ("a.upper()", "TRANSFORMATION", ["a"]),
    ("[l.a, l.b][2]", "TRANSFORMATION", ["a", "b"]),
    ("l.b || s['x']", "TRANSFORMATION", ["b", "s.x"]),
    ("max(l.a) OVER ()", "AGGREGATION", ["a"]),
    ("'constant'", "", []),
]
_STRUCTS = [
    *[("l.s", "IDENTITY", ["s"])] * 3,
    ("{{'x': l.b, 'y': 'constant'}}", "TRANSFORMATION", ["b"]),
]


def random_query(rng, left, right):
    """Return a query with `{0}` and `{1}` for its two tables, and the true edges of its result."""
    chosen = dict(zip(COLUMNS, (*rng.choices(_VALUES, k=2), rng.choice(_STRUCTS)), strict=True))
    shape = rng.choice(["plain", "plain", "star", "cte", "join"])
    if shape == "star":
        chosen |= {"b": ("", "IDENTITY", ["b"]), "s": ("", "IDENTITY", ["s"])}
    edges = _edges(left, {name: (how, paths) for name, (_, how, paths) in chosen.items()})
    items = ", ".join(f"{text} AS {name}" for name, (text, _, _) in chosen.items())
    if shape == "star":
        return f"SELECT * REPLACE ({chosen['a'][0]} AS a) FROM {{0}} AS l", edges
    if shape == "cte":
        return (
            f"WITH l AS (SELECT * FROM {{0}}), m AS (SELECT {items} FROM l) SELECT * FROM m",
            edges,
        )
    if shape == "join":
        other = "(SELECT DISTINCT a AS k FROM {1}) AS r"
        edges += [(right, "a", "", "JOIN"), (left, "a", "", "JOIN")]
        return f"SELECT {items} FROM {other} RIGHT JOIN {{0}} AS l ON r.k = l.a", edges
    return f"SELECT {items} FROM {{0}} AS l", edges
