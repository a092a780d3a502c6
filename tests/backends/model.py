"""A plain model of a few tables: it makes random facts, and says what a catalog must then show."""

import attrs

from .adapter import Grant, Limit
from .world import Edge

NAMES = ("a", "b", "c", "d")
COLUMNS = ("id", "x", "y", "z")
ROLES = ("analyst", "etl")
TYPES = ("VARCHAR", "VARCHAR", "INTEGER")


@attrs.define
class Table:
    """One life of a name, from its first definition or write to its DROP."""

    columns: dict[str, str] = attrs.Factory(dict)
    defined: bool = False
    grants: set[Grant] = attrs.Factory(set)
    defined_edges: set[Edge] = attrs.Factory(set)
    written_edges: set[Edge] = attrs.Factory(set)
    #: Edges that a catalog may have let go, since the column at one end went.
    loose: set[Edge] = attrs.Factory(set)
    #: What a RENAME may have brought along.
    inherited: set[Edge] = attrs.Factory(set)

    @property
    def edges(self):
        return self.defined_edges | self.written_edges


class Model:
    def __init__(self, world, random):
        self.world, self.random = world, random
        self.keys = [world.virtual(f"shop.main.{name}") for name in NAMES]
        self.live = {}
        self.ever_defined = {key: set() for key in self.keys}
        self.ever_written = {key: set() for key in self.keys}
        self.ever_inherited = {key: set() for key in self.keys}
        self.ever_failed = {key: set() for key in self.keys}
        self.ever_dropped = set()
        self.story = []

    def step(self):
        """The rows of one thing that a node does."""
        key = self.random.choice(self.keys)
        if key not in self.live:
            return self.random.choice([self.define, self.build_and_swap])(key)
        changes = [self.define, self.write, self.write, self.fail, self.drop, self.rename]
        changes += [self.build_and_swap, *[self.grant, self.resend] * self.live[key].defined]
        return self.random.choice(changes)(key)

    def define(self, key):
        lifecycle = "ALTER" if key in self.live else "CREATE"
        table = self.live.setdefault(key, Table())
        table.columns = {name: self.random.choice(TYPES) for name in self._some(COLUMNS)}
        table.grants = {grant for grant in table.grants if grant.column in ("", *table.columns)}
        table.defined_edges = self._edges(key, table.columns) if self._chance(0.8) else set()
        self._loosen(key)
        table.loose -= table.defined_edges
        return self._definition(key, lifecycle)

    def grant(self, key):
        table, role = self.live[key], self.random.choice(ROLES)
        table.grants = {grant for grant in table.grants if grant.role != role}
        if self._chance(0.7):
            table.grants.add(Grant(role, "select"))
            for column in self._some(table.columns):
                table.grants.add(Grant(role, self.random.choice(["visible", "masked"]), column))
        return self._definition(key, "")

    def resend(self, key):
        return self._definition(key, "")

    def write(self, key):
        return self._run(key, self._edges(key, self._some(self.live[key].columns)))

    def fail(self, key):
        edges = sorted(self._edges(key, self._some(self.live[key].columns)))
        outcome = self.random.choice(["FAIL", "ABORT"])
        self.ever_failed[key] |= {edge.source for edge in edges}
        self._tell(outcome, key, edges)
        return [self.world.run(self._job(), key, edges, outcome=outcome)]

    def drop(self, key):
        del self.live[key]
        self.ever_dropped.add(key)
        self._tell("drop", key)
        return [self.world.drop(key)]

    def rename(self, old, new=None):
        """A DROP, a run from the old name to the new, and usually a CREATE."""
        free = [key for key in self.keys if key not in self.live]
        if not (new := new or (free and self.random.choice(free))):
            return []
        table = self.live[old]
        rows = self.drop(old)
        inherited = table.written_edges | table.inherited
        self.live[new] = Table(dict(table.columns), inherited=inherited)
        self.ever_inherited[new] |= self.ever_written[old] | self.ever_inherited[old]
        self._loosen(new)
        rows += self._run(new, {Edge(column, old, column) for column in table.columns})
        return rows + (self._definition(new, "CREATE") if self._chance(0.7) else [])

    def build_and_swap(self, key):
        """As dbt replaces a table, on two nights running."""
        spare = [other for other in self.keys if other != key and other not in self.live]
        rows = []
        for _ in range(2 if spare else 0):
            scratch, backup = spare[0], spare[-1]
            rows += self.define(scratch) + self.write(scratch)
            if key in self.live:
                rows += self.drop(key) if backup == scratch else self.rename(key, backup)
            rows += self.rename(scratch, key)
            rows += self.drop(backup) if backup in self.live else []
        return rows

    def check(self, backend):
        for key in self.keys:
            seen, table = backend.read(key), self.live.get(key)
            if table is None:
                assert seen is None or seen.dropped, f"{key.name} was dropped"
                continue
            assert seen, f"{key.name} is missing"
            assert (key.name, seen.dropped, seen.copies) == (key.name, False, 1)
            assert (key.name, seen.columns) == (key.name, sorted(table.columns))
            assert (key.name, seen.grants) == (key.name, table.grants)
            needed = {edge for edge in table.edges - table.loose if self._can_draw(key, edge)}
            assert not needed - seen.edges, f"{key.name} lacks {needed - seen.edges}"
            assert not {edge.source for edge in needed} - seen.sources, f"{key.name} lacks sources"
            allowed = table.edges | table.inherited
            if Limit.KEEPS_EDGES_PAST_A_DROP in backend.limits:
                allowed |= self.ever_written[key]
            if Limit.KEEPS_EDGES_FROM_THE_DROPPED in backend.limits:
                ever = self.ever_written[key] | self.ever_defined[key] | self.ever_inherited[key]
                allowed |= {edge for edge in ever if edge.source in self.ever_dropped}
            stale = seen.sources - {edge.source for edge in allowed}
            if Limit.DRAWS_FAILED_RUNS in backend.limits:
                stale -= self.ever_failed[key]
            assert not stale, f"{key.name} has sources too many"
            if Limit.KEEPS_OLD_COLUMN_EDGES in backend.limits:
                allowed |= self.ever_defined[key]
            assert not seen.edges - allowed, f"{key.name} has edges too many"

    def _definition(self, key, lifecycle):
        table = self.live[key]
        table.defined = True
        # A node goes on reporting a view whose source, or its column, has gone.
        table.loose |= {edge for edge in table.defined_edges if not self._can_draw(key, edge)}
        self.ever_defined[key] |= table.defined_edges
        edges, tags = sorted(table.defined_edges), sorted(table.grants)
        self._tell(lifecycle or "again", key, edges, table.columns, [*map(tuple, tags)])
        return [self.world.define(key, table.columns, edges, tags=tags, lifecycle=lifecycle)]

    def _run(self, key, edges):
        table, job = self.live[key], self._job()
        table.written_edges |= edges
        table.loose |= {edge for edge in edges if not self._can_draw(key, edge)}
        self.ever_written[key] |= edges
        self._tell(job, key, sorted(edges))
        return [self.world.run(job, key, sorted(edges))]

    def _edges(self, key, columns):
        sources = {self.world.pg(name): COLUMNS for name in ("p", "q")}
        sources |= {other: table.columns for other, table in self.live.items() if other != key}
        chosen = (self.random.choice(sorted(sources)) for _ in columns)
        return {
            Edge(column, source, self.random.choice(sorted(sources[source])))
            for column, source in zip(columns, chosen, strict=True)
        }

    def _can_draw(self, key, edge):
        source = self.live.get(edge.source)
        return edge.column in self.live[key].columns and (
            edge.source not in self.keys or bool(source and edge.source_column in source.columns)
        )

    def _loosen(self, changed):
        for key, table in self.live.items():
            touched = (edge for edge in table.edges if changed in (key, edge.source))
            table.loose |= {edge for edge in touched if not self._can_draw(key, edge)}

    def _job(self):
        return self.random.choice(["load", "sql:00000000000000a1", "sql:00000000000000b2"])

    def _some(self, names):
        return sorted(self.random.sample(sorted(names), self.random.randint(1, len(names))))

    def _chance(self, probability):
        return self.random.random() < probability

    def _tell(self, what, key, edges=(), *more):
        drawn = [f"{edge.column}<{edge.source.name}.{edge.source_column}" for edge in edges]
        self.story.append(" ".join(map(str, [what, key.name, *drawn, *more])))
