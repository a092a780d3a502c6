"""Random DuckDB queries. DuckDB itself says which columns a subquery has."""

import itertools
import re
from typing import NamedTuple

import duckdb

TABLES = {"t": "a b c", "u": "a d e", "w": "b d f g"}
"""Their text columns. Each also has a number `id`, `t` has a struct `s` and `u` has a list `l`."""
MARKER = re.compile(r"<([tuw])\.([a-z.]+)>", re.IGNORECASE)
_NAMES = ("a", "b", "d", "x", "y", "z", "A", "t", "s", "a_1")


def database():
    """Every text cell holds a marker that names its table and column, such as `<t.a>`."""
    db = duckdb.connect(config={"threads": 1})
    more = {"t": ", {'x': '<t.s.x>', 'y': '<t.s.y>'} AS s", "u": ", ['<u.l>'] AS l", "w": ""}
    for table, columns in TABLES.items():
        cells = ", ".join(f"'<{table}.{column}>' AS {column}" for column in columns.split())
        db.sql(f"CREATE TABLE {table} AS SELECT 1 AS id, {cells}{more[table]}")
    db.sql("SET lambda_syntax = 'ENABLE_SINGLE_ARROW'")
    return db


class Seen(NamedTuple):
    """A column in scope."""

    table: str
    name: str
    type: str


class Queries:
    """Makes queries, most of which are valid. Making one may raise `duckdb.Error`."""

    def __init__(self, db, rng):
        self.db, self.rng = db, rng
        self._numbers = itertools.count()

    def pick(self, *makers):
        return self.rng.choice(makers)()

    def maybe(self, chance):
        return self.rng.random() < chance

    def name(self):
        return self.rng.choice(_NAMES)

    def columns(self, query, ctes):
        relation = self.db.sql(f"{_with(ctes)} SELECT * FROM ({query})")
        return list(zip(relation.columns, map(str, relation.types), strict=True))

    def query(self, depth=2, ctes=(), outer=()):
        if depth <= 0 or outer or self.maybe(0.5):
            return self.select(depth, ctes, outer)
        make = self.rng.choice((self.cte, self.cte, self.union, self.recursive, self.pivot))
        return make(depth - 1, ctes)

    def cte(self, depth, ctes):
        name = self.rng.choice(("t", "u", f"c{next(self._numbers)}", f"c{next(self._numbers)}"))
        if any(name == other for other, _ in ctes):
            name = f"c{next(self._numbers)}"
        listed = f"({self.name()})" if self.maybe(0.2) else ""
        text = (
            f"{name}{listed} AS {self.rng.choice(('', 'MATERIALIZED '))}({self.query(depth, ctes)})"
        )
        return f"WITH {text} {self.select(depth, (*ctes, (name, text)), ())}"

    def union(self, depth, ctes):
        operator = self.rng.choice(
            ("UNION ALL", "UNION", "UNION ALL BY NAME", "EXCEPT", "INTERSECT")
        )
        if "NAME" in operator:
            return f"({self.select(depth, ctes, ())}) {operator} ({self.select(depth, ctes, ())})"
        width = self.rng.randint(1, 3)
        sides = [self.select(depth, ctes, (), width) for _ in range(self.rng.randint(2, 3))]
        return f" {operator} ".join(f"({side})" for side in sides)

    def recursive(self, depth, ctes):
        name, start = f"r{next(self._numbers)}", self.select(depth, ctes, (), 3)
        steps = self.rng.choices(("p", "q", "r", "p || q", "'k'"), k=3)
        return (
            f"WITH RECURSIVE {name}(n, p, q, r) AS (SELECT 0, * FROM ({start}) UNION ALL "
            f"SELECT n + 1, {', '.join(steps)} FROM {name} WHERE n < 3) SELECT * FROM {name}"
        )

    def pivot(self, depth, ctes):
        source = f"(SELECT * FROM ({self.select(depth, ctes, (), 4)}) AS p(p, q, r, v))"
        p, q, r, v = self.rng.sample("pqrv", 4)
        return self.rng.choice(
            (
                f"PIVOT {source} ON {p} USING first({q})",
                f"PIVOT {source} ON {p} = {p} IN ('true') USING first({q}) AS m, max({r}) AS n",
                f"PIVOT {source} ON {p} IN ('<t.a>', 'k') USING min({q}) GROUP BY {r}",
                f"FROM (FROM {source} SELECT *, 'k' AS k) PIVOT (max({q}) FOR k IN ('k' AS j))",
                f"SELECT k_m, {v} FROM (FROM {source} SELECT *, 'k' AS k) "
                f"PIVOT (max({q}) AS m, min({r}) AS n FOR k IN ('k'))",
                f"UNPIVOT {source} ON {p}, {q}",
                f"UNPIVOT {source} ON COLUMNS(* EXCLUDE ({p})) INTO NAME x VALUE y",
                f"UNPIVOT {source} ON ({p}, {q}) AS m, ({r}, {v}) AS n INTO NAME x VALUE y, z",
                f"FROM {source} UNPIVOT (y FOR x IN ({p}, {r} AS k))",
                f"FROM {source} UNPIVOT INCLUDE NULLS ((y, z) FOR x IN (({p}, {q}))) AS o(b)",
            )
        )

    def select(self, depth, ctes, outer, width=0):
        """With a `width`, it has that many text columns."""
        clause, seen = self.from_clause(depth, ctes, outer)
        scope = [*seen, *outer]
        items = []
        for _ in range(width or self.rng.randint(1, 4)):
            if not width and self.maybe(0.3):
                items.append(self.several(seen))
                continue
            make = self.text if width or self.maybe(0.8) else self.nested
            value, alias = make(scope, depth, ctes), self.name()
            if self.maybe(0.1):
                items.append(f"{alias}: {value}")
            else:
                is_bare = self.maybe(0.6 if re.fullmatch(r'[\w."#]+', value) else 0.02)
                items.append(value if is_bare else f"{value} AS {alias}")
            if make == self.text and alias in items[-1].split():
                scope.append(Seen("", alias, "VARCHAR"))
                items += (
                    [f"alias.{alias} AS {self.name()}"] if not width and self.maybe(0.05) else []
                )
        end = ""
        if not width and self.maybe(0.1):
            function = self.rng.choice(
                ("max({})", "list({})", "string_agg({} ORDER BY 1)", "mode({})")
            )
            items.append(f"{function.format(self.column(seen))} AS g")
            end = " GROUP BY ALL"
        elif self.maybe(0.2):
            end = f" WHERE {self.column(scope)} IS DISTINCT FROM 'k'"
        elif self.maybe(0.05):
            end = f" QUALIFY row_number() OVER (ORDER BY {self.column(seen)}) < 9"
        if self.maybe(0.15):
            return f"FROM {clause} SELECT {', '.join(items)}{end}"
        order = " ORDER BY 1 LIMIT 5" if self.maybe(0.1) else ""
        distinct = self.rng.choice(("DISTINCT ", "DISTINCT ON (1) ")) if self.maybe(0.1) else ""
        return f"SELECT {distinct}{', '.join(items)} FROM {clause}{end}{order}"

    def from_clause(self, depth, ctes, outer):
        clause, seen = self.table(depth, ctes, outer)
        for _ in range(self.rng.choice((0, 0, 1, 1, 2))):
            if self.maybe(0.2):
                alias, item = f"n{next(self._numbers)}", self.column(seen)
                clause += self.rng.choice(
                    (
                        f", unnest([{item}, {self.column(seen)}]) AS {alias}(y)",
                        f", unnest([{item}]) WITH ORDINALITY AS {alias}(y)",
                        f", LATERAL (SELECT {item} AS y) AS {alias}",
                        f" CROSS JOIN (VALUES ({item}), ('k')) AS {alias}(y)",
                    )
                )
                seen.append(Seen(alias, "y", "VARCHAR"))
                continue
            right, more = self.table(depth, ctes, seen if self.maybe(0.1) else ())
            shared = [c.name for c in more if any(c[1:] == other[1:] for other in seen)]
            side = self.rng.choice(("", "LEFT", "RIGHT", "FULL", "FULL"))
            joins = [f", {right}", f" POSITIONAL JOIN {right}", f" {side} JOIN {right} ON true"]
            joins += [f" SEMI JOIN {right} ON true"] if self.maybe(0.3) else []
            if shared:
                joins += 2 * [f' {side} JOIN {right} USING ("{self.rng.choice(shared)}")']
                joins += [f" NATURAL {side} JOIN {right}"]
            join = self.rng.choice(joins)
            clause += join
            seen += [] if join.startswith(" SEMI") else more
        return clause, seen

    def table(self, depth, ctes, outer):
        alias = f"n{next(self._numbers)}"
        if depth > 0 and self.maybe(0.4):
            query = self.query(depth - 1, ctes, outer and [c for c in outer if c.table])
            if outer:  # DuckDB cannot describe it alone
                return f"({query}) AS {alias}(z)", [Seen(alias, "z", "ANY")]
            text = f"({query})"
        else:
            text = self.rng.choice([*TABLES, *[name for name, _ in ctes] * 3])
            if self.maybe(0.3):
                return text, [Seen(text, *each) for each in self.columns(f"FROM {text}", ctes)]
        listed = f"({self.name()}, {self.name()})" if self.maybe(0.15) else ""
        text += f" AS {alias}{listed}"
        return text, [Seen(alias, *each) for each in self.columns(f"FROM {text}", ctes)]

    def reference(self, column, scope):
        name = (
            column.name
            if column.name.isidentifier()
            else '"' + column.name.replace('"', '""') + '"'
        )
        is_unique = sum(c.name.lower() == column.name.lower() for c in scope) == 1
        is_bare = not column.table or self.maybe(0.6 if is_unique else 0.1)
        return name if is_bare else f"{column.table}.{name}"

    def column(self, scope):
        """A column as text."""
        column = self.rng.choice(scope)
        name = self.reference(column, scope)
        if column.type.startswith("STRUCT(x ") and column.type.endswith(")"):
            return self.rng.choice((f"{name}.x", f"{name}['x']", f"({name}).x", f"{name}::TEXT"))
        if column.type == "VARCHAR[]":
            return self.rng.choice((f"{name}[1]", f"array_to_string({name}, '')"))
        return name if column.type == "VARCHAR" else f"{name}::TEXT"

    def text(self, scope, depth, ctes, nesting=2):
        if not nesting or self.maybe(0.5):
            return self.column(scope)

        def part():
            return self.text(scope, depth, ctes, nesting - 1)

        def subquery():
            return self.select(depth - 1, ctes, [c for c in scope if c.table], 1)

        x = self.name()
        return self.pick(
            lambda: f"upper({part()})",
            lambda: f"({part()} || {part()})",
            lambda: f"coalesce(NULL, {part()}, {part()})",
            lambda: f"CASE WHEN {part()} = 'k' THEN {part()} ELSE {part()} END",
            lambda: f"CASE {part()} WHEN 'k' THEN NULL ELSE {part()} END",
            lambda: f"if({part()} = 'k', 'j', {part()})",
            lambda: f"{self.column(scope).replace('::TEXT', '.concat()')}.lower()",
            lambda: f"({part()}).concat({part()}).trim()",
            lambda: f"substring({part()} FROM 1 FOR 99)",
            lambda: f"trim(BOTH 'k' FROM {part()})",
            lambda: f"format('{{}}{{}}', {part()}, {part()})",
            lambda: f"nullif({part()}, {part()} || 'k')",
            lambda: f"arg_max({self.column(scope)}, {self.column(scope)}) OVER ()",
            lambda: f"struct_extract(struct_pack(x := {part()}, y := {part()}), 'y')",
            lambda: f"try({part()} COLLATE nocase)[1:99]",
            lambda: f"({{'x': {part()}, 'y': {part()}}}).{self.rng.choice('xy')}",
            lambda: f"[{part()}, {part()}][{self.rng.randint(1, 2)}]",
            lambda: f"list_transform([{part()}], lambda {x}: {x} || {part()})[1]",
            lambda: f"[{part()}].list_transform({x} -> {x} || {part()})[1]",
            lambda: f"list_reduce([{part()}, 'k'], lambda {x}, j: {x} || j || {part()})",
            lambda: f"[{x} || {part()} FOR {x} IN [{part()}] IF {x} <> 'k'][1]",
            lambda: f"(to_json({{'k': {part()}}}) ->> 'k')",
            lambda: f"({self.nested(scope, depth, ctes)})::TEXT",
            lambda: f"first_value({part()}) OVER (ORDER BY {self.column(scope)})",
            lambda: f"lag({part()}, 1, {self.column(scope)}) OVER ()",
            lambda: f"max({part()}) FILTER (true) OVER (PARTITION BY {self.column(scope)})",
            lambda: f"#{self.rng.randint(1, 4)}::TEXT",
            lambda: f"concat(*COLUMNS({self.picker(scope)}))",
            lambda: f"(SELECT max(k) FROM ({subquery()}) AS k(k))",
            lambda: f"(SELECT {part()})",
            lambda: f"ARRAY({subquery()})::TEXT",
        )

    def nested(self, scope, depth, ctes):
        def part():
            return self.text(scope, depth, ctes, 1)

        table = self.rng.choice([c.table for c in scope if c.table])
        return self.pick(
            lambda: table,
            lambda: f"to_json({table})",
            lambda: f"{{'x': {part()}, 'y': {part()}}}",
            lambda: f"struct_pack(x := {part()}, y := {part()})",
            lambda: f"row({part()}, {part()})",
            lambda: f"[{part()}, {part()}]",
            lambda: f"MAP {{{self.column(scope)}: {part()}}}",
            lambda: f"unnest([{part()}, {part()}])",
            lambda: f"unnest([{{'x': {part()}, 'y': {part()}}}], recursive := true)",
            lambda: f"unnest({self.reference(self.rng.choice(scope), scope)})",
            lambda: f"#{self.rng.randint(1, 3)}",
        )

    def picker(self, scope):
        name = self.rng.choice([c.name for c in scope if c.name.isidentifier()] or ["a"])
        return self.rng.choice(
            (
                "*",
                f"* EXCLUDE ({name})",
                f"'{name}'",
                f"'^({name[0]}|b).*'",
                f"['{name}']",
                f"lambda c: c LIKE '{name[0]}%' OR c = 'd'",
                f"c -> c NOT IN ('{name}', 'id')",
            )
        )

    def several(self, seen):
        """An item of the SELECT list that may give several columns."""
        column = self.rng.choice(seen)
        name, star = f'"{column.name}"', self.rng.choice(("*", f"{column.table}.*"))
        structs = [c for c in seen if c.type.startswith("STRUCT(x") and c.type.endswith(")")]
        struct = self.reference(self.rng.choice(structs), seen) if structs else column.table
        return self.pick(
            lambda: star,
            lambda: star,
            lambda: f"{star} EXCLUDE ({name})",
            lambda: f"* EXCLUDE ({column.table}.{name})",
            lambda: f"{star} REPLACE ({self.column(seen)} AS {name})",
            lambda: f"{star} RENAME ({name} AS {self.name()})",
            lambda: f"{star} {self.rng.choice(('LIKE', 'NOT LIKE', 'ILIKE'))} '{column.name[0]}%'",
            lambda: f"{star} SIMILAR TO '{column.name[0]}.*'",
            lambda: f"COLUMNS({self.picker(seen)})",
            lambda: f"COLUMNS({self.picker(seen)})::TEXT || {self.column(seen)}",
            lambda: f"COLUMNS({self.picker(seen)}) AS {self.name()}",
            lambda: f"COLUMNS('({column.name[0]})') AS \"k_\\1_\\0\"",
            lambda: f"{struct}.*",
            lambda: f"unnest({struct})",
        )


def _with(ctes):
    return "WITH " + ", ".join(text for _, text in ctes) if ctes else ""
