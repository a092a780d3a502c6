"""Turns an item of a SELECT list into its columns: one for an expression, and many for a `*`."""

import re

import attrs
from sqlglot import exp

from ..._model.names import fold_case
from . import patterns
from .expressions import QUERIES, positional, value_of
from .parsing import Node, dotted_name, function_name
from .relations import UNKNOWN, UNKNOWN_RELATION, Column, Relation, Unlisted, Value
from .scopes import Scope
from .stars import expand_star, is_star, picked_columns

_GROUP_REFERENCE = re.compile(r"\\(\d)")


def columns_of(item: Node, scope: Scope) -> Relation:
    """Return the columns, one or many, that an item of a SELECT list gives."""
    node, alias = (item.this, item.alias) if isinstance(item, exp.Alias) else (item, "")
    if type(node) is exp.Column and (name := dotted_name(node)):  # by far the commonest
        return Relation((Column(alias or name[-1], value_of(node, scope)),))
    if is_star(node):
        return expand_star(node, scope).doubted() if alias else expand_star(node, scope)
    if scope.context.has_columns_expression and (picker := _columns_expression(node)):
        return _for_each_column(node, alias, picker, scope)
    bare = node.unnest() if isinstance(node, exp.Paren) else node
    if scope.context.is_duckdb and (argument := _unnested(bare)) is not None:
        return _unnest(node, argument, alias, scope)
    if isinstance(bare, exp.PositionalColumn) and not alias:
        label, value, *_ = positional(bare, scope)
        is_unknown = value is UNKNOWN and not label
        return UNKNOWN_RELATION if is_unknown else Relation((Column(label, value),))
    if isinstance(item, exp.Aliases):  # Spark's `explode(m) AS (key, value)`
        value = value_of(item.this, scope)
        return Relation(tuple(Column(name.name, value) for name in item.aliases))
    return Relation((Column(alias or _implicit_name(bare, scope), value_of(node, scope)),))


def _unnest(node: Node, argument: Node, alias: str, scope: Scope) -> Relation:
    """Trace UNNEST in a SELECT list. A struct gives a column for each member, and no alias."""
    whole, value = value_of(argument, scope), value_of(node, scope)
    options = getattr(node, "expressions", ())[1:]
    is_recursive = [each.sql().lower() for each in options] == ["recursive := true"]
    if (whole.is_list and not options) or whole.is_scalar:
        return Relation((Column(alias, value),))
    is_flat = all(member.value.is_scalar for member in whole.members)
    if whole.members and (not options or (is_recursive and is_flat)):
        scope.context.expands_star = True
        return Relation(whole.members)
    listed = (Column(alias, value, is_certain=False),) if alias else ()
    return Relation(listed, (Unlisted(value=value, excluded=frozenset({fold_case(alias)})),))


def _unnested(node: Node) -> Node | None:
    """Return the argument of `unnest(x)` or `x.unnest()`."""
    call = node.expression if isinstance(node, exp.Dot) else node
    if isinstance(call, exp.Unnest):
        return call.expressions[0]
    if function_name(call) not in ("unnest", "unlist"):
        return None
    if call is not node:
        return node.this
    return call.expressions[0] if call.expressions else None


def _implicit_name(node: Node, scope: Scope) -> str:
    """Return the name of a column that has no alias, or "" if the database makes one up."""
    if isinstance(node, exp.Cast) and scope.context.dialect in ("postgres", "redshift"):
        return _implicit_name(node.this, scope)
    name = dotted_name(node)
    return name[-1] if name else ""


def _columns_expression(node: Node) -> Node | None:
    """Return the `COLUMNS(...)` that makes DuckDB repeat an expression for each column."""

    def ends_search(each: Node) -> bool:
        return isinstance(each, (*QUERIES, exp.Columns)) or function_name(each) == "unpack"

    found = (each for each in node.walk(prune=ends_search) if isinstance(each, exp.Columns))
    return next((each for each in found if not each.args.get("unpack")), None)


def _for_each_column(node: Node, alias: str, picker: Node, scope: Scope) -> Relation:
    """Trace an expression once for each column that the `COLUMNS(...)` in it picks."""
    picked = picked_columns(picker, scope)
    if any(function_name(each) in ("unnest", "unlist") for each in node.find_all(exp.Func)):
        picked = picked.doubted()

    def traced(value: Value) -> Value:
        return value_of(node, attrs.evolve(scope, current_column=value))

    def name_for(column: Column) -> str:
        if not (alias and column.name):
            return alias or column.name
        found = picker.this.is_string and patterns.search(
            picker.this.name, column.name, scope.context
        )
        groups = [found[0], *found.groups("")] if found else []
        groups[:1] = [column.name]
        return _GROUP_REFERENCE.sub(lambda n: "".join(groups[int(n[1]) :][:1]), alias)

    columns = tuple(c._replace(name=name_for(c), value=traced(c.value)) for c in picked.columns)
    if node is picker and not alias:
        return Relation(columns, picked.unlisted)
    result = Relation(columns, (Unlisted(),) if picked.unlisted else ())
    return result.doubted() if alias and picked.unlisted else result
