"""Traces a query: its CTEs, its FROM clause, its SELECT list and its set operations."""

from collections.abc import Iterable, Sequence

import attrs
from sqlglot import exp

from ..._model.names import fold_case
from .expressions import columns_of, unknown_relation, value_of, values_of
from .parsing import Node, name_of
from .pivots import pivoted
from .relations import (
    UNKNOWN,
    Column,
    Kind,
    Name,
    Relation,
    Unlisted,
    Value,
    merged,
    relation_of,
    union_by_name,
    union_by_position,
)
from .scopes import Scope, Source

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
_SERIES = frozenset({"range", "generate_series", "unnest"})
_EXPANDS_ITS_ARGUMENTS = frozenset(
    {"explode", "explode_outer", "posexplode", "posexplode_outer", "inline", "stack", "flatten"}
    | {"json_each", "json_tree", "json_tuple", "jsonb_each", "jsonb_each_text", "json_each_text"}
    | {"json_array_elements", "jsonb_array_elements", "jsonb_array_elements_text"}
    | {"split_to_table", "regexp_split_to_table", "generator", *_SERIES}
)
_MAX_RECURSIONS = 100


def trace_query(node: Node, outer: Scope) -> Relation:
    """Trace a query that may use the names of the scope around it."""
    scope = with_ctes(node, outer.inner())
    if isinstance(node, exp.Pivot):
        source = source_of(node.this, scope)
        relation = pivoted(node, scope_over(source, scope))
    elif not _UNDERSTOOD_PARTS.issuperset(key for key, part in node.args.items() if part):
        relation = unknown_relation(scope)
    elif isinstance(node, exp.Select):
        relation = _select(node, scope)
    elif isinstance(node, exp.SetOperation):
        relation = _set_operation(node, scope)
    elif isinstance(node, exp.Values):
        relation = _values(node, scope)
    elif isinstance(node, exp.Subquery | exp.Table):
        relation = with_sources(node, (), scope).joined
    else:
        relation = unknown_relation(scope)
    scope.context.spend(len(relation.columns) + len(relation.rows.paths))
    return relation


def with_ctes(node: Node, scope: Scope) -> Scope:
    """Return the scope with the CTEs of a statement's WITH clause added."""
    clause = node.args.get("with_")
    if not clause:
        return scope
    ctes = dict(scope.ctes)
    scope = attrs.evolve(scope, ctes=ctes)
    # SQL Server and some others need no keyword for recursion.
    may_recurse = clause.recursive or scope.context.dialect in ("tsql", "oracle", "snowflake")
    if clause.recursive:  # a CTE may then use a later one, which must not be taken for a table
        ctes.update(
            {
                fold_case(cte.alias): Relation(unlisted=(Unlisted(),))
                for cte in clause.expressions
                if fold_case(cte.alias) not in ctes and not scope.context.is_duckdb
            }
        )
    for cte in clause.expressions:
        name, body = fold_case(cte.alias), cte.this.unnest()
        tables = cte.find_all(exp.Table) if may_recurse and isinstance(body, exp.Union) else ()
        if any(fold_case(table.name) == name for table in tables):
            ctes[name] = _recursive(cte, scope, ctes)
        else:
            ctes[name] = _as_table(trace_query(cte.this, scope), cte, scope)
    return scope


def _recursive(cte: Node, scope: Scope, ctes: dict[str, Relation]) -> Relation:
    """Trace a recursive CTE again and again, until its columns gain no further source."""
    name, union = fold_case(cte.alias), cte.this.unnest()
    anchor = union
    while isinstance(anchor, exp.Union):
        anchor = anchor.this
    relation = _as_table(trace_query(anchor, with_ctes(union, scope)), cte, scope)
    for _ in range(_MAX_RECURSIONS):
        ctes[name] = relation
        grown = _as_table(trace_query(cte.this, scope), cte, scope)
        if grown == relation:
            return relation
        relation = grown
    return relation.doubted()


def _as_table(relation: Relation, aliased: Node, scope: Scope) -> Relation:
    """Give a query's columns the names by which the query around it sees them."""
    relation = relation.renamed(aliased.alias_column_names)
    return relation.with_unique_names() if scope.context.is_duckdb else relation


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
        if isinstance(item, exp.Alias):
            for column in part.columns:
                key = fold_case(column.name)
                scope.aliases[key] = (
                    merged((scope.aliases[key], column.value))
                    if key in scope.aliases
                    else column.value
                )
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
    return attrs.evolve(selected, rows=merged(rows))


def _order_keys(node: Node, selected: Relation, scope: Scope) -> Value:
    """Trace ORDER BY, where the names of the result hide those of the tables."""
    order = node.args.get("order")
    keys = [each.this for each in order.expressions] if order else []
    if keys:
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


def scope_over(source: Source, scope: Scope) -> Scope:
    """Return the scope with `source` as its only table."""
    return attrs.evolve(scope, sources=(source,), joined=source.relation)


def with_sources(first: Node, joins: Sequence[Node], scope: Scope) -> Scope:
    """Return the scope with a FROM clause's first item and its joins added."""
    sources, relation = _from_item(first, scope)
    joined = _side_by_side(scope.joined, relation)
    return _with_joins(
        joins, attrs.evolve(scope, sources=(*scope.sources, *sources), joined=joined)
    )


def _with_joins(joins: Sequence[Node], scope: Scope) -> Scope:
    sources: list[Source] = list(scope.sources)
    # A comma binds less tightly than JOIN, so USING sees only the tables since the last one.
    before_comma, current = Relation(), scope.joined
    for join in joins:
        so_far = attrs.evolve(
            scope, sources=tuple(sources), joined=_side_by_side(before_comma, current)
        )
        item = join.this if isinstance(join, exp.Join) else join
        added, right = _from_item(item, so_far)
        scope.context.spend(len(so_far.joined.columns) // 8)
        if not isinstance(join, exp.Join):
            current = _side_by_side(current, right)
        elif not any(part for key, part in join.args.items() if key != "this"):
            before_comma, current = so_far.joined, right
        else:
            both = attrs.evolve(
                so_far, sources=(*sources, *added), joined=_side_by_side(so_far.joined, right)
            )
            current = _join(join, current, right, both)
            if join.kind in ("SEMI", "ANTI"):
                continue
        sources += added
        for pivot in join.args.get("pivots") or ():
            whole = attrs.evolve(scope, sources=tuple(sources), joined=current)
            sources = [_aliased(pivoted(pivot, whole), pivot, scope)]
            current = sources[0].relation
    return attrs.evolve(scope, sources=tuple(sources), joined=_side_by_side(before_comma, current))


def _from_item(node: Node, scope: Scope) -> tuple[Sequence[Source], Relation]:
    """Return the tables in an item of FROM, and its columns. `(a JOIN b)` has several tables."""
    while isinstance(node, exp.Subquery) and not any(
        v for k, v in node.args.items() if k != "this"
    ):
        node = node.this
    source = source_of(node, scope)
    joins = node.args.get("joins") if isinstance(node, exp.Table | exp.Subquery) else None
    if not joins:
        return [source], source.relation
    nested = _with_joins(joins, scope_over(source, scope.inner()))
    return nested.sources, nested.joined


def _side_by_side(left: Relation, right: Relation) -> Relation:
    if not (left.columns or left.unlisted or left.rows.paths):
        return right
    rows = merged((left.rows, right.rows))
    return Relation(left.columns + right.columns, left.unlisted + right.unlisted, rows)


def _join(join: Node, left: Relation, right: Relation, both: Scope) -> Relation:
    names = [each.name for each in join.args.get("using") or ()]
    if join.method == "NATURAL":
        if left.unlisted or right.unlisted:
            return _side_by_side(left, right).doubted()
        names = [c.name for c in left.columns if c.name and right.candidates(c.name)]
    keys = [values_of([join.args.get("on"), join.args.get("match_condition")], both)]
    shared: dict[str, Column] = {}
    for name in names:
        pair = [
            attrs.evolve(both, outer=None, sources=(), joined=side).resolve((name,))
            for side in (left, right)
        ]
        keys += pair
        # In an inner join the two are equal, so the column gives both away.
        value = (
            pair[0] if join.side == "LEFT" else pair[1] if join.side == "RIGHT" else merged(pair)
        )
        first = next((c for c in left.columns if fold_case(c.name) == fold_case(name)), None)
        kind = "FULL" if first and first.shared_by == "FULL" else join.side or "INNER"
        shared[fold_case(name)] = Column(name, value, first.qualifier if first else "", True, kind)
    rows = merged((left.rows, right.rows, merged(keys).through(Kind.JOIN)))
    if join.kind in ("SEMI", "ANTI"):
        return attrs.evolve(left, rows=rows)
    others = _side_by_side(left.without(names), right.without(names))
    if both.context.is_duckdb and not left.unlisted:  # it leaves them in their places on the left
        kept = [shared.pop(fold_case(c.name), c) for c in left.columns]
        return Relation(
            (*kept, *shared.values(), *right.without(names).columns), others.unlisted, rows
        )
    return Relation((*shared.values(), *others.columns), others.unlisted, rows)


def source_of(node: Node, scope: Scope) -> Source:
    """Trace one table, subquery or table function in FROM, with its alias and its PIVOTs."""
    # Only DuckDB lets a subquery see the tables to its left without LATERAL.
    is_lateral = scope.context.is_duckdb or isinstance(node, exp.Lateral)
    around = scope if is_lateral else attrs.evolve(scope, sources=(), joined=Relation())
    inner = node.this if isinstance(node, exp.Lateral | exp.Table | exp.TableFromRows) else node
    name: Name = ()
    if isinstance(node, exp.Table) and (name := name_of(node)):
        relation, name = _table(name, scope)
    elif isinstance(inner, exp.Subquery):
        relation = trace_query(inner.this, around)
    elif isinstance(inner, exp.Query | exp.Values | exp.Pivot):
        relation = trace_query(inner, around)
    else:
        return _pivots(node, _table_function(inner, node, scope), scope)
    return _pivots(
        node,
        _aliased(relation, node if node.args.get("alias") or name else inner, scope, name),
        scope,
    )


def _pivots(node: Node, source: Source, scope: Scope) -> Source:
    for pivot in node.args.get("pivots") or ():
        source = _aliased(pivoted(pivot, scope_over(source, scope.inner())), pivot, scope)
    return source


def _aliased(relation: Relation, node: Node, scope: Scope, name: Name = ()) -> Source:
    """Give a relation the alias that `node` has, or else the table's own `name`."""
    relation = _as_table(relation, node, scope)
    *schemas, last = map(fold_case, (node.alias,) if node.alias else name or ("unnamed_subquery",))
    qualifiers = {(last,), (*schemas, last), *[(schema, last) for schema in schemas]}
    columns = tuple([Column(c.name, c.value, last, c.is_certain) for c in relation.columns])
    scope.context.spend(len(columns))
    return Source(frozenset(qualifiers), attrs.evolve(relation, columns=columns))


def _table(name: Name, scope: Scope) -> tuple[Relation, Name]:
    """Return the CTE or the table that a name refers to, and its full name."""
    context, key = scope.context, tuple(map(fold_case, name))
    if key[:-1] in ((), ("recurring",)) and key[-1] in scope.ctes:
        return scope.ctes[key[-1]], name
    earlier = [each for other, each in context.written.items() if is_same_table(key, other)]
    if len(earlier) == 1 and earlier[0][1]:
        return earlier[0][0], name
    table = context.tables.get(name)
    if table is None:
        return unknown_relation(scope), name
    context.read[table.number] = None
    relation = relation_of(table, context.certain.get(table.number, ()))
    for written, _ in earlier:
        relation = union_by_name(relation, written)
    return relation, (
        table.name if len(table.name) > len(name) and fold_case(table.name[-1]) == key[-1] else name
    )


def is_same_table(first: Name, second: Name) -> bool:
    """Tell whether two names, with their case folded, may be one table: `t` and `main.t`."""
    return all(a == b for a, b in zip(reversed(first), reversed(second), strict=False))


def _table_function(call: Node, aliased: Node, scope: Scope) -> Source:
    """Trace a function in FROM whose rows are made from its arguments, such as UNNEST."""
    name = (
        "unnest"
        if isinstance(call, exp.Unnest)
        else call.name.lower()
        if isinstance(call, exp.Anonymous)
        else ""
    )
    aliased = aliased if aliased.args.get("alias") else call
    if name not in _EXPANDS_ITS_ARGUMENTS:
        return _aliased(unknown_relation(scope), aliased, scope)
    value = values_of(call.expressions, scope).element(name)
    names = list(aliased.alias_column_names) if aliased.args.get("alias") else []
    offset = call.args.get("offset") or aliased.args.get("ordinality")
    is_single = len(call.expressions) == 1 if name == "unnest" else name in _SERIES
    if scope.context.is_duckdb and is_single and not offset:
        relation = Relation((Column(names[0] if names else aliased.alias or name, value),))
    elif names and scope.context.dialect not in ("duckdb", "bigquery"):
        relation = Relation(tuple(Column(each, value) for each in names))
    else:
        names += [offset.name] if isinstance(offset, exp.Identifier) else []
        others = Unlisted(
            value=value.through(Kind.TRANSFORMATION), excluded=frozenset(map(fold_case, names))
        )
        relation = Relation(tuple(Column(each, value) for each in names), (others,))
    qualifier = fold_case(aliased.alias or name)
    columns = tuple(column._replace(qualifier=qualifier) for column in relation.columns)
    return Source(frozenset({(qualifier,)}), attrs.evolve(relation, columns=columns))
