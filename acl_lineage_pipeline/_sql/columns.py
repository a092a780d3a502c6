"""The columns that a query with a `*` selects, and where each comes from. It needs sqlglot.

This runs on the event loop, so each step has a budget, past which the answer is "not known".
"""

import logging
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from sqlglot import Dialect, exp
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.scope import Scope, build_scope, traverse_scope, walk_in_scope

from .._model.datasets import split_name

_MAX_NODES = 10_000
"""Stops the parser, whose backtracking is exponential on some statements."""
_MAX_COLUMNS = 3000
"""In all of a statement's subqueries together, once each `*` is spelled out."""
_MAX_INPUTS = 100_000
_SUBTYPES = ("IDENTITY", "TRANSFORMATION", "AGGREGATION")
"""On a path of several steps, the last of these that occurs names the whole."""
_QUOTED_OR_MARK = re.compile(r"""("[^"]*"|'[^']*'|`[^`]*`)|\?""")
_DIALECTS = {"postgresql": "postgres", "sqlserver": "tsql", "mssql": "tsql"}

# sqlglot's warnings quote the statement, which may not have passed the `sql` processor.
_LOGGER = logging.getLogger("sqlglot")


class Table(NamedTuple):
    """A dataset that the statement reads. With no columns, they are unknown."""

    name: str
    columns: tuple[str, ...]


class Selected(NamedTuple):
    """A column of the result."""

    name: str
    inputs: tuple[tuple[int, str, str, str], ...]
    """The index of a table, its column, and the edge's type and subtype."""


class _OverBudgetError(Exception):
    pass


@lru_cache(maxsize=64)
def selected_columns(sql: str, dialect: str, tables: tuple[Table, ...]) -> tuple[Selected, ...]:
    """Empty if the statement has no `*` to expand, or cannot be understood."""
    _LOGGER.addFilter(_silence)
    try:
        return _selected(sql, dialect, tables)
    except Exception:  # on odd SQL, sqlglot raises more than its own errors
        return ()
    finally:
        _LOGGER.removeFilter(_silence)


def _silence(_record: logging.LogRecord) -> bool:
    return False


def _selected(sql: str, dialect: str, tables: tuple[Table, ...]) -> tuple[Selected, ...]:
    query, names = _query_of(_parse(sql, dialect))
    if not (query and any(select.is_star for select in query.find_all(exp.Select))):
        return ()
    spelled = {column.lower(): column for table in tables for column in table.columns}
    for identifier in query.find_all(exp.Identifier):
        if isinstance(identifier.parent, exp.Alias | exp.Column):
            spelled.setdefault(identifier.name.lower(), identifier.name)
        identifier.set("this", identifier.name.lower())
    _number_tables(query, tables)
    schema: dict[str, object] = {
        f"#{index}": dict.fromkeys(map(str.lower, table.columns), "unknown")
        for index, table in enumerate(tables)
        if table.columns
    }
    _check_width(query, tables)
    root = build_scope(
        qualify(query, dialect="duckdb", schema=schema, validate_qualify_columns=False)
    )
    assert root
    results = [each for each in query.named_selects if each != "*"]
    if names and (len(names) != len(results) or query.is_star):
        return ()
    tracer = _Tracer()
    own = [{column.lower(): column for column in table.columns} for table in tables]
    return tuple(
        Selected(
            names[position] if names else spelled[result],
            tuple(
                (table, own[table].get(column) or spelled[column], "DIRECT", _SUBTYPES[step])
                for (table, column), step in tracer.inputs(root, result).items()
            ),
        )
        for position, result in enumerate(results)
        if names or result in spelled  # the engine names an expression that has no alias
    )


def _parse(sql: str, dialect: str) -> Any:
    known = Dialect.get(_DIALECTS.get(dialect.lower(), dialect.lower()))
    reader = known() if known else Dialect.get_or_raise("spark" if "`" in sql else "")
    # The `sql` processor leaves `?` where only a constant parses, as in `DATE ?`.
    sql = _QUOTED_OR_MARK.sub(lambda found: found[1] or " '1' ", sql)
    (statement,) = filter(None, reader.parse(sql, max_nodes=_MAX_NODES))
    return statement


def _query_of(statement: Any) -> tuple[Any, list[str]]:
    """The query, and the target's columns if the statement lists them."""
    if isinstance(statement, exp.Query):
        return statement, []
    if not isinstance(statement, exp.Create | exp.Insert) or statement.ctes:
        return None, []
    listed = statement.this.expressions if isinstance(statement.this, exp.Schema) else []
    by_position = isinstance(statement, exp.Insert) and not statement.args.get("by_name")
    if not isinstance(statement.expression, exp.Query) or (by_position and not listed):
        return None, []
    return statement.expression.unnest().copy(), [column.name for column in listed]


def _number_tables(query: exp.Query, tables: tuple[Table, ...]) -> None:
    """Name each table `#` and its index. A `rename` may have changed how a name begins."""
    by_ending: dict[tuple[str, ...], list[int]] = {}
    for index, table in enumerate(tables):
        parts = split_name(table.name.lower())[-3:]
        for start in range(len(parts)):
            by_ending.setdefault(parts[start:], []).append(index)
    read = [
        source
        for scope in traverse_scope(query)
        for source in scope.sources.values()
        if isinstance(source, exp.Table) and source.name
    ]
    for source in read:
        parts = tuple(part.name for part in source.parts)
        # Two names that differ in their schema are two tables.
        endings = [parts[start:] for start in range(max(1, len(parts) - 1))]
        found = next(filter(None, map(by_ending.get, endings)), [])
        if len(found) == 1:
            if not source.alias:
                source.set("alias", exp.TableAlias(this=exp.to_identifier(source.name)))
            source.set("this", exp.to_identifier(f"#{found[0]}"))
            source.set("db", None)
            source.set("catalog", None)
    for column in query.find_all(exp.Column):
        if column.catalog:
            column.set("db", None)
            column.set("catalog", None)


def _index(source: exp.Table) -> int | None:
    return int(source.name[1:]) if source.name.startswith("#") else None


def _check_width(query: exp.Query, tables: tuple[Table, ...]) -> None:
    """`select *, *` doubles the columns, and so does each subquery around it."""
    widths: dict[int, int] = {}
    for scope in traverse_scope(query):
        read = 0
        for _, source in scope.selected_sources.values():
            if isinstance(source, Scope):
                read += widths.get(id(source.expression), 0)
            elif (index := _index(source)) is not None:
                read += len(tables[index].columns)
        node: Any = scope.expression
        if isinstance(node, exp.SetOperation):
            width = widths.get(id(node.left.unnest()), 0)
        else:
            selects = node.selects if isinstance(node, exp.Query) else []
            width = sum(read if each.is_star else 1 for each in selects)
        widths[id(node)] = width
        if sum(widths.values()) > _MAX_COLUMNS:
            raise _OverBudgetError


_Inputs = dict[tuple[int, str], int]
"""From a table's index and column to an index into `_SUBTYPES`."""


class _Tracer:
    """Follows columns down to the tables. Unlike `sqlglot.lineage`, it walks no path twice."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, str], _Inputs] = {}
        self._selects: dict[int, dict[str, Any]] = {}
        self._steps = 0

    def inputs(self, scope: Scope, name: str) -> _Inputs:
        key = id(scope.expression), name
        if key not in self._known:
            found = self._known[key] = {}  # a recursive query comes back here
            for source, column, step in self._reads(scope, name):
                for origin, earlier in list(self._of_source(source, column).items()):
                    found[origin] = max(found.get(origin, 0), step, earlier)
                    self._steps += 1
                if self._steps > _MAX_INPUTS:
                    raise _OverBudgetError
        return self._known[key]

    def _of_source(self, source: object, column: str) -> _Inputs:
        if isinstance(source, Scope):
            return self.inputs(source, column)
        index = _index(source) if isinstance(source, exp.Table) else None
        return {} if index is None else {(index, column): 0}

    def _reads(self, scope: Scope, name: str) -> Iterator[tuple[object, str, int]]:
        """The sources and columns that one selected column is computed from."""
        node: Any = scope.expression
        if isinstance(node, exp.SetOperation):
            yield from _branches(scope, node, name)
            return
        if not isinstance(node, exp.Select):
            return
        if id(node) not in self._selects:
            self._selects[id(node)] = {each.alias_or_name: each for each in reversed(node.selects)}
        selected = self._selects[id(node)].get(name)
        sources = [source for _, source in scope.selected_sources.values()]
        only = sources[0] if len(sources) == 1 else None
        if selected is None:
            if only and node.is_star:  # over a table whose columns are unknown
                yield only, name, 0
            return
        parts = list(walk_in_scope(selected))
        step = 0 if isinstance(selected.unalias(), exp.Column) else 1
        if any(isinstance(part, exp.AggFunc) for part in parts):
            step = 2
        for part in parts:
            if isinstance(part, exp.Column) and not part.is_star:
                yield scope.sources.get(part.table) if part.table else only, part.name, step
            elif isinstance(part, exp.Select | exp.SetOperation):
                for inner in scope.subquery_scopes:
                    if inner.expression is part and part.named_selects:
                        yield inner, part.named_selects[0], max(step, 1)


def _branches(scope: Scope, node: Any, name: str) -> Iterator[tuple[object, str, int]]:
    left, right = scope.set_operation_scopes
    yield left, name, 0
    if isinstance(node, exp.Except):
        return
    names, others = node.left.named_selects, node.right.named_selects
    if node.args.get("by_name"):
        yield right, name, 0
    elif name in names and len(names) == len(others):
        yield right, others[names.index(name)], 0
