"""Traces a FROM clause: its tables, subqueries and table functions, and the joins between them."""

from collections.abc import Sequence

import attrs
from sqlglot import exp

from ..._model.names import fold_case
from .expressions import values_of
from .parsing import Node, function_name, name_of
from .pivots import pivoted
from .relations import (
    LITERAL,
    Column,
    Kind,
    Name,
    Relation,
    Unlisted,
    merged,
    relation_of,
    union_by_name,
)
from .scopes import Scope, Source, unknown_relation

_SERIES = frozenset({"range", "generate_series", "unnest"})
_EXPANDS_ITS_ARGUMENTS = frozenset(
    {"explode", "explode_outer", "posexplode", "posexplode_outer", "inline", "stack", "flatten"}
    | {"json_each", "json_tree", "json_tuple", "jsonb_each", "jsonb_each_text", "json_each_text"}
    | {"json_array_elements", "jsonb_array_elements", "jsonb_array_elements_text"}
    | {"split_to_table", "regexp_split_to_table", "generator", *_SERIES}
)


def as_table(relation: Relation, aliased: Node, scope: Scope) -> Relation:
    """Give a query's columns the names by which the query around it sees them."""
    return scope.context.stored(relation.renamed(aliased.alias_column_names))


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
    """Return the scope with more tables joined to those that it has."""
    if not joins:
        return scope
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
    """Return the columns of both relations, as a cross join gives them."""
    if not (left.columns or left.unlisted or left.rows.paths):
        return right
    rows = merged((left.rows, right.rows))
    return Relation(left.columns + right.columns, left.unlisted + right.unlisted, rows)


def _join(join: Node, left: Relation, right: Relation, both: Scope) -> Relation:
    """Return the result of a join. `both` is the scope of its ON clause."""
    names = [each.name for each in join.args.get("using") or ()]
    if join.method == "NATURAL":
        if left.unlisted or right.unlisted:
            doubted = _side_by_side(left, right).doubted()
            return attrs.evolve(doubted, unlisted=(Unlisted(may_be_shared=True),))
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
        relation = scope.context.subquery(inner.this, around)
    elif isinstance(inner, exp.Query | exp.Values | exp.Pivot):
        relation = scope.context.subquery(inner, around)
    else:
        return _pivots(node, _table_function(inner, node, scope), scope)
    aliased = node if node.args.get("alias") or name else inner
    return _pivots(node, _aliased(relation, aliased, scope, name), scope)


def _pivots(node: Node, source: Source, scope: Scope) -> Source:
    """Apply the PIVOT and UNPIVOT clauses that follow a table."""
    for pivot in node.args.get("pivots") or ():
        source = _aliased(pivoted(pivot, scope_over(source, scope.inner())), pivot, scope)
    return source


def _aliased(relation: Relation, node: Node, scope: Scope, name: Name = ()) -> Source:
    """Give a relation the alias that `node` has, or else the table's own `name`."""
    relation = as_table(relation, node, scope)
    *schemas, last = map(fold_case, (node.alias,) if node.alias else name or ("unnamed_subquery",))
    qualifiers = {(last,), (*schemas, last), *[(schema, last) for schema in schemas]}
    columns = tuple([Column(c.name, c.value, last, c.is_certain) for c in relation.columns])
    scope.context.spend(len(columns))
    return Source(frozenset(qualifiers), Relation(columns, relation.unlisted, relation.rows))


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
    is_longer = len(table.name) > len(name) and fold_case(table.name[-1]) == key[-1]
    return relation, table.name if is_longer else name


def is_same_table(first: Name, second: Name) -> bool:
    """Tell whether two names, with their case folded, may be one table: `t` and `main.t`."""
    return all(a == b for a, b in zip(reversed(first), reversed(second), strict=False))


def _table_function(call: Node, aliased: Node, scope: Scope) -> Source:
    """Trace a function in FROM whose rows are made from its arguments, such as UNNEST."""
    if function_name(call) == "table" and len(call.expressions) == 1:  # `TABLE(flatten(x))`
        call = call.expressions[0]
    name = function_name(call)
    aliased = aliased if aliased.args.get("alias") else call
    if name not in _EXPANDS_ITS_ARGUMENTS:
        return _aliased(unknown_relation(scope), aliased, scope)
    value = values_of(call.expressions, scope).element(name)
    names = list(aliased.alias_column_names) if aliased.args.get("alias") else []
    offset = call.args.get("offset") or aliased.args.get("ordinality")
    is_single = len(call.expressions) == 1 if name == "unnest" else name in _SERIES
    if scope.context.is_duckdb and is_single and not offset:
        relation = Relation((Column(names[0] if names else aliased.alias or name, value),))
    elif scope.context.is_duckdb and is_single and names:
        # sqlglot moves the last name of the list to `offset`, if it is the position's.
        numbered = offset.name if isinstance(offset, exp.Identifier) else "ordinality"
        relation = Relation((Column(names[0], value), Column([*names, numbered][1], LITERAL)))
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
