"""What a catalog must show after a history, worked out from what really happened.

The oracle is told the truth ("a was renamed to b"), while the pipeline gets only the facts that a
node makes of it. So the two share no code, and no method either: here nothing is guessed from the
order of facts, and lineage is a graph of column objects that are never reused.
"""

import functools
from collections import defaultdict

import attrs

from .adapter import Grant
from .world import Edge, Key

#: Stands for the table itself, in lineage that names no column.
WHOLE = ""


@attrs.define(eq=False)
class Column:
    """A column or struct member, from when it appears until it is removed or dropped."""

    table: "Table"
    path: str
    ended: bool = False
    #: What was written into it. False where the rules leave open whether that must be shown.
    made_from: dict["Column", bool] = attrs.Factory(dict)
    struct: "Column | None" = None

    @property
    def links(self):
        """A member that one side lacked when its struct was copied may be drawn or not."""
        yield from self.made_from.items()
        for source in self.struct.made_from if self.struct else ():
            yield source, False
            yield from ((each, False) for each in source.table.ever if each.path == self.path)

    def link(self, source, certain=True):
        self.made_from[source] = certain or self.made_from.get(source, False)


@attrs.define(eq=False)
class Table:
    """One life of a name."""

    key: Key
    columns: dict[str, Column] = attrs.Factory(dict)
    #: Every column that it has had.
    ever: list[Column] = attrs.Factory(list)
    #: Columns that an ended view read while this table's were known only in part.
    presumed: dict[str, Column] = attrs.Factory(dict)
    #: Its latest definition was whole, so it has no other columns.
    complete: bool = False
    grants: set[Grant] = attrs.Factory(set)
    #: The definition's edges, which follow the source's name.
    defined: set[Edge] = attrs.Factory(set)
    #: Only ever read, so it has whatever column is asked for.
    outside: bool = False
    dropped: bool = False

    @property
    def paths(self):
        return sorted(self.columns.keys() - {WHOLE})


@attrs.define
class Expected:
    """One live dataset. An edge with `WHOLE` at both ends is lineage between the tables alone."""

    columns: list[str]
    grants: set[Grant]
    #: Every sink shows these.
    edges: set[Edge] = attrs.Factory(set)
    #: And these, straight from the sources of what has ended.
    bridged: set[Edge] = attrs.Factory(set)
    #: May be shown or not.
    optional: set[Edge] = attrs.Factory(set)
    #: Columns that no fact of its own lists, but that a definition has claimed to read.
    optional_columns: set[str] = attrs.Factory(set)
    #: The names that are dropped now, folded.
    dropped: set[Key] = attrs.Factory(set)
    #: Sources that were only ever read.
    never_described: set[Key] = attrs.Factory(set)


def folded(key):
    return Key(key.namespace, key.name.lower())


def _change(method):
    @functools.wraps(method)
    def changing(self, *arguments, **options):
        method(self, *arguments, **options)
        self.changed()

    return changing


class Oracle:
    def __init__(self, outside=()):
        #: The latest life of each name, by its folded key.
        self.tables = {}
        #: Called after each change.
        self.changed = lambda: None
        self._last_columns = {}
        self._claimed = defaultdict(set)
        for key in outside:
            self._begin(key).outside = True

    def live(self, key):
        table = self.tables.get(folded(key))
        return table if table and not table.dropped else None

    @_change
    def define(self, key, paths, edges, grants):
        """A whole definition."""
        table = self.live(key) or self._begin(key)
        table.key, table.complete = key, True
        self._end([column for path, column in table.columns.items() if path not in (WHOLE, *paths)])
        self._add(table, paths)
        table.defined, table.grants = set(edges), set(grants)
        self._claim_sources(table)

    @_change
    def extend(self, key, paths, edges, grants):
        """A truncated definition."""
        table = self.live(key)
        self._add(table, paths)
        table.defined |= set(edges)
        table.grants, table.complete = set(grants), False
        self._claim_sources(table)

    def set_rights(self, key, rights):
        """A definition that did not bind, so that it has only the tags on the dataset."""
        table, roles = self.live(key) or self._begin(key), {right.role for right in rights}
        table.grants = {g for g in table.grants if g.column and g.role in roles} | set(rights)

    @_change
    def write(self, key, paths, edges, *, overwrite=False):
        """A completed write. A source that is dropped was read before its DROP."""
        table = self.live(key) or self._begin(key)
        self._add(table, paths)
        if overwrite:
            for column in table.columns.values():
                column.made_from.clear()
        for edge in edges:
            for member in self._with_members(table, edge):
                if member.column in paths or not member.column:
                    source = self._column(member.source, member.source_column)
                    table.columns[member.column].link(source)

    @_change
    def write_before_the_drop(self, table, edges):
        """A write that reached the ended life `table`, and is heard of late."""
        for edge in edges:
            if column := table.columns.get(edge.column):
                column.link(self._column(edge.source, edge.source_column), certain=False)

    @_change
    def forget_column_edges(self, key):
        """Only which tables it was written from is still known."""
        table = self.live(key)
        for column in [each for path, each in table.columns.items() if path]:
            for source, certain in column.made_from.items():
                table.columns[WHOLE].link(source.table.columns[WHOLE], certain and not source.ended)
                if source.ended:  # the data has outlived it, so what filled it is a source
                    table.columns[WHOLE].link(source, certain)
            column.made_from.clear()

    @_change
    def drop(self, key):
        table = self.live(key)
        table.dropped = True
        self._end(list(table.columns.values()))

    @_change
    def rename(self, old, new, *, defined_again):
        """A new definition has its own edges, so it may stand in for the old one's."""
        before = self.live(old)
        written = {path: dict(column.made_from) for path, column in before.columns.items()}
        self.drop(old)
        after = self._begin(new)
        self._add(after, before.paths)
        for path, column in before.columns.items():
            after.columns[path].made_from = written[path]
            after.columns[path].link(column, certain=False)
            for source, certain in column.made_from.items():
                after.columns[path].link(source, certain and not defined_again)

    def expected(self, key):
        table = self.live(key)
        found = Expected(table.paths, set(table.grants), *self.written_edges(table))
        if not table.complete:
            found.optional_columns = self._claimed[folded(key)] - set(table.paths)
        found.dropped = {name for name, each in self.tables.items() if each.dropped}
        found.never_described = {each.key for each in self.tables.values() if each.outside}
        for edge in self.defined_edges(table):
            source = self.live(edge.source)
            there = source and (source.outside or edge.source_column in source.columns)
            shown = edge._replace(source=source.key) if source else edge
            (found.edges if there else found.optional).add(shown)
        # Backends differ in whether they draw a table as its own source.
        for needed in (found.edges, found.bridged):
            found.optional |= {edge for edge in needed if edge.source == table.key}
            needed -= {edge for edge in needed if edge.source == table.key}
        return found

    def defined_edges(self, table):
        return [member for edge in table.defined for member in self._with_members(table, edge)]

    def written_edges(self, table):
        """The direct, the bridged and the optional ones."""
        found = Expected([], set())
        for path, column in table.columns.items():
            self._trace(found, path, column)
        return found.edges, found.bridged, found.optional

    def _trace(self, found, path, column):
        """Walk up from a column, through all that has ended, to what is there now."""
        steps = [(source, certain, True, not path) for source, certain in column.links]
        seen = set(steps)
        while steps:
            source, certain, direct, whole = steps.pop()
            certain = certain and source in source.table.ever
            ends = (WHOLE, WHOLE) if whole or not source.path else (path, source.path)
            edge = Edge(ends[0], source.table.key, ends[1])
            if not source.ended:
                kind = found.optional if not certain else found.edges if direct else found.bridged
                kind.add(edge)
                continue
            now = self.live(source.table.key)
            if now is None or (now is source.table and source.path not in now.columns):
                found.optional.add(edge)  # until the name means something else
            elif now is source.table:
                found.optional.add(Edge(WHOLE, now.key, WHOLE))  # that table was still read
            behind = {
                (further, certain and also, False, whole or not source.path)
                for further, also in source.links
            }
            # The table graph ran through the whole table.
            table = source.table
            behind |= {
                (further, certain and also and whole and not source.path, False, True)
                for other in (table.columns.values() if table.dropped else [table.columns[WHOLE]])
                for further, also in other.made_from.items()
            }
            steps += behind - seen
            seen |= behind

    def _claim_sources(self, table):
        for edge in self.defined_edges(table):
            paths = edge.source_column, edge.source_column.partition(".")[0]
            self._claimed[folded(edge.source)].update(paths)

    def _begin(self, key):
        table = self.tables[folded(key)] = Table(key)
        self._add(table, [WHOLE])
        return table

    def _add(self, table, paths):
        for path in paths:
            if path not in table.columns:
                struct = table.columns[path.partition(".")[0]] if "." in path else None
                table.columns[path] = table.presumed.pop(path, None) or Column(table, path)
                table.columns[path].struct = struct
                table.ever.append(table.columns[path])
                self._last_columns[folded(table.key), path] = table.columns[path]

    def _end(self, columns):
        """From now on their definition's edges stay with the lives that they come from today."""
        for column in columns:
            for edge in self.defined_edges(column.table):
                source = self._column(edge.source, edge.source_column)
                if source and edge.column == column.path:
                    column.link(source, certain=not source.ended)
                if not source or source.ended:  # only the source's name is left of this edge
                    named = self._column(edge.source, WHOLE)
                    column.link(named, certain=False)
                    if not named.ended:
                        self._presume(column, named.table, edge)
        for column in columns:
            column.ended = True
            if not column.table.dropped:
                del column.table.columns[column.path]

    def _presume(self, column, table, edge):
        """Only a whole definition shows that a column is missing. Else it is the one seen later."""
        source = Column(table, edge.source_column)
        if is_presumed := edge.column == column.path and not table.complete:
            source = table.presumed.setdefault(source.path, source)
        column.link(source, certain=is_presumed)

    def _column(self, key, path):
        table = self.tables[folded(key)]
        if table.outside:
            self._add(table, [path])
        return self._last_columns.get((folded(key), path))

    def _with_members(self, table, edge):
        """A copied struct carries its members."""
        yield edge
        for path in table.paths:
            if edge.column and path.startswith(f"{edge.column}."):
                yield Edge(path, edge.source, edge.source_column + path.removeprefix(edge.column))
