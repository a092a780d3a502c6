"""Traces a query: its CTEs, its clauses and its set operations."""

from collections.abc import Iterable, Sequence

import attrs
from sqlglot import exp

from ..._model.names import fold_case
from .expressions import value_of, values_of
from .parsing import Node, dotted_name
from .pivots import pivoted
from .relations import (
    CONSTANT,
    UNKNOWN,
    UNKNOWN_RELATION,
    Column,
    Kind,
    Relation,
    Unlisted,
    Value,
    merged,
    union_by_name,
    union_by_position,
)
from .scopes import Scope, unknown_relation
from .select_list import columns_of
from .sources import as_table, scope_over, source_of, with_sources

_CLAUSES = {
    "where": Kind.FILTER,
    "having": Kind.FILTER,
    "qualify": Kind.FILTER,
    "group": Kind.GROUP_BY,
}
_UNDERSTOOD_PARTS = frozenset(
    {"this", "expression", "expressions", "with_", "from_", "joins", "laterals", "windows"}
    | {"alias", "pivots", "distinct", "by_name", "order", "db", "catalog", *_CLAUSES}
    # These only choose rows or tune the plan.
    | {"limit", "offset", "sample", "hint", "hints", "locks", "sort", "cluster", "distribute"}
    | {"only", "version", "when", "ordinality"}
)
_MAKE_A_TABLE = ("alias", "joins", "pivots")
"""Without these, parentheses only group, and repeated names are not numbered yet."""
_MAX_RECURSIONS = 100


def trace_query(node: Node, outer: Scope) -> Relation:
    """Trace a query that may use the names of the scope around it."""
    scope = with_ctes(node, outer.inner())
    if isinstance(node, exp.Pivot):
        source = source_of(node.this, scope)
        relation = pivoted(node, scope_over(source, scope))
    elif not all(map(_is_understood, node.args.items())):
        relation = unknown_relation(scope)
    elif isinstance(node, exp.Select):
        relation = _select(node, scope)
    elif isinstance(node, exp.SetOperation):
        relation = _set_operation(node, scope)
    elif isinstance(node, exp.Values):
        relation = _values(node, scope)
    elif isinstance(node, exp.Subquery) and not any(map(node.args.get, _MAKE_A_TABLE)):
        relation = trace_query(node.this, scope)
    elif isinstance(node, exp.Subquery | exp.Table):
        relation = with_sources(node, (), scope).joined
    else:
        relation = unknown_relation(scope)
    scope.context.spend(len(relation.columns) + len(relation.rows.paths))
    return relation


def _is_understood(item: tuple[str, Node]) -> bool:
    """Tell whether we can follow one part of a query, such as BigQuery's `SELECT AS STRUCT`."""
    key, part = item
    return not part or key in _UNDERSTOOD_PARTS or (key == "kind" and part == "STRUCT")


def with_ctes(node: Node, scope: Scope) -> Scope:
    """Return the scope with the CTEs of a statement's WITH clause added."""
    clause = node.args.get("with_")
    if not clause:
        return scope
    ctes = dict(scope.ctes)
    scope = attrs.evolve(scope, ctes=ctes)
    # SQL Server and some others need no keyword for recursion.
    may_recurse = clause.recursive or scope.context.dialect in ("tsql", "oracle", "snowflake")
    # A recursive CTE may use a later one, which must not be taken for a table.
    for cte in clause.expressions if clause.recursive and not scope.context.is_duckdb else ():
        ctes.setdefault(fold_case(cte.alias), UNKNOWN_RELATION)
    for cte in clause.expressions:
        name, body = fold_case(cte.alias), cte.this.unnest()
        tables = cte.find_all(exp.Table) if may_recurse and isinstance(body, exp.Union) else ()
        if any(fold_case(table.name) == name for table in tables):
            ctes[name] = _recursive(cte, scope, ctes)
        else:
            ctes[name] = as_table(trace_query(cte.this, scope), cte, scope)
    return scope


def _recursive(cte: Node, scope: Scope, ctes: dict[str, Relation]) -> Relation:
    """Trace a recursive CTE again and again, until its columns gain no further source."""
    name, union = fold_case(cte.alias), cte.this.unnest()
    anchor = union
    while isinstance(anchor, exp.Union):
        anchor = anchor.this
    relation = as_table(trace_query(anchor, with_ctes(union, scope)), cte, scope)
    for _ in range(_MAX_RECURSIONS):
        ctes[name] = relation
        grown = as_table(trace_query(cte.this, scope), cte, scope)
        if grown == relation:
            return relation
        relation = grown
    return relation.doubted()


def _select(node: Node, scope: Scope) -> Relation:
    if clause := node.args.get("from_"):
        joins = [*(node.args.get("laterals") or ()), *(node.args.get("joins") or ())]
        scope = with_sources(clause.this, joins, scope)
    windows = {fold_case(each.name): each for each in node.args.get("windows") or ()}
    scope = attrs.evolve(scope, windows=windows, aliases={}, in_select_list=True)
    columns: list[Column] = []
    unlisted: list[Unlisted] = []
    for item in node.expressions:
        part = columns_of(item, scope)
        columns += part.columns
        unlisted += part.unlisted
        for column in _with_an_alias(item, part):
            key = fold_case(column.name)
            earlier = scope.aliases.get(key)
            scope.aliases[key] = merged((earlier, column.value)) if earlier else column.value
    selected = Relation(tuple(columns), tuple(unlisted))
    scope = attrs.evolve(scope, in_select_list=False)
    rows = [scope.joined.rows, _order_keys(node, selected, scope)]
    for key, kind in _CLAUSES.items():
        if clause := node.args.get(key):
            rows.append(value_of(clause, scope).through(kind))
    if group := node.args.get("group"):
        rows.append(_by_position(group.expressions, selected).through(Kind.GROUP_BY))
    if (distinct := node.args.get("distinct")) and distinct.args.get("on"):
        rows.append(value_of(distinct.args["on"], scope).through(Kind.GROUP_BY))
    return Relation(selected.columns, selected.unlisted, merged(rows))


def _with_an_alias(item: Node, part: Relation) -> Sequence[Column]:
    """Return the columns of a SELECT list's item that later items may refer to by name."""
    if isinstance(item, exp.Alias):
        return part.columns
    if dotted_name(item):
        return ()
    renames = (each for star in item.find_all(exp.Star) for each in star.args.get("rename") or ())
    names = {each.alias for each in renames}
    return [column for column in part.columns if column.name in names]


def _order_keys(node: Node, selected: Relation, scope: Scope) -> Value:
    """Trace ORDER BY, where the names of the result hide those of the tables."""
    order = node.args.get("order")
    if not order:
        return CONSTANT
    keys = [each.this for each in order.expressions]
    names = {fold_case(column.name): column.value for column in selected.columns}
    scope = attrs.evolve(scope, parameters=names)
    return merged((values_of(keys, scope), _by_position(keys, selected))).through(Kind.SORT)


def _by_position(keys: Iterable[Node], selected: Relation) -> Value:
    """Return the columns that keys such as those of `GROUP BY 1, 2` stand for."""
    positions = [int(key.name) for key in keys if isinstance(key, exp.Literal) and key.is_int]
    if positions and selected.unlisted:
        return UNKNOWN
    return merged(column.value for at in positions for column in selected.columns[at - 1 : at])


def _set_operation(node: Node, scope: Scope) -> Relation:
    operations = [node]  # a long chain is followed in a loop, to spare the stack
    while isinstance(left := operations[-1].this, exp.SetOperation) and not (
        left.args.get("with_") or left.args.get("on")
    ):
        operations.append(left)
    relation = trace_query(operations[-1].this, scope)
    for operation in reversed(operations):
        right = trace_query(operation.expression, scope)
        scope.context.spend(sum(len(column.value.paths) for column in relation.columns) // 16)
        if isinstance(operation, exp.Except):
            removed = merged((right.whole_row, right.rows)).through(Kind.FILTER)
            relation = attrs.evolve(relation, rows=merged((relation.rows, removed)))
        elif operation.args.get("by_name"):
            relation = union_by_name(relation, right)
        else:
            relation = union_by_position(relation, right)
    keys = _order_keys(node, relation, attrs.evolve(scope, joined=relation))
    return attrs.evolve(relation, rows=merged((relation.rows, keys)))


def _values(node: Node, scope: Scope) -> Relation:
    rows = [row.expressions if isinstance(row, exp.Tuple) else [row] for row in node.expressions]
    if len(set(map(len, rows))) != 1:
        return unknown_relation(scope)
    prefix, first = ("col", 0) if scope.context.is_duckdb else ("column", 1)
    columns = enumerate(zip(*rows, strict=True), first)
    return Relation(tuple(Column(f"{prefix}{n}", values_of(cells, scope)) for n, cells in columns))
