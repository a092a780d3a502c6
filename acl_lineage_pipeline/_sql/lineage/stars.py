"""Expands `*` with its modifiers, and `COLUMNS(...)`, into the columns that they stand for."""

from collections.abc import Sequence

import attrs
from sqlglot import exp

from ..._model.names import fold_case
from . import patterns
from .parsing import Node, dotted_name
from .relations import CONSTANT, UNKNOWN, Column, Kind, Relation, Unlisted, Value
from .scopes import Scope

_STAR_FILTERS = (exp.Like, exp.ILike, exp.Glob, exp.RegexpFullMatch, exp.SimilarTo)


def is_star(node: Node) -> bool:
    """Tell whether a node is `*` or `t.*`, perhaps with a pattern after it."""
    if isinstance(node, exp.Not):
        node = node.this
    if isinstance(node, _STAR_FILTERS):
        node = node.this
    return isinstance(node, exp.Star | exp.Column | exp.Dot) and node.is_star


def expand_star(node: Node, scope: Scope) -> Relation:
    """Expand `*`, `t.*` or `struct.*`, with its modifiers or its pattern."""
    context = scope.context
    context.expands_star = True
    if isinstance(node, (exp.Not, *_STAR_FILTERS)):
        pattern = node.this if isinstance(node, exp.Not) else node
        return _filtered(expand_star(pattern.this, scope), node, scope)
    star, relation = node, scope.joined
    if isinstance(node, exp.Column):
        star, name = node.this, tuple(part.name for part in node.parts[:-1])
        relation = scope.source(name) or _members(scope.resolve(name))
    elif isinstance(node, exp.Dot):
        star, relation = node.expression, _members(scope.context.expression(node.this, scope))
    context.spend(len(relation.columns))
    return _modified(attrs.evolve(relation, rows=CONSTANT), star, scope)


def _members(struct: Value) -> Relation:
    if struct.members and not struct.is_list:
        return Relation(struct.members)
    return Relation(unlisted=(Unlisted(value=struct.through(Kind.TRANSFORMATION)),))


def _modified(relation: Relation, star: Node, scope: Scope) -> Relation:
    """Apply a star's EXCLUDE, REPLACE and RENAME."""
    modifiers = {key: value for key, value in star.args.items() if value}
    for excluded in modifiers.pop("except_", ()):
        *qualifier, name = map(fold_case, dotted_name(excluded) or ("",))
        if not qualifier:
            relation = relation.without([name])
            continue
        table, columns = qualifier[-1], relation.columns
        gone = [c for c in columns if c.qualifier == table and fold_case(c.name) == name]
        relation = attrs.evolve(relation, columns=tuple(c for c in columns if c not in gone))
        # Of a column in USING, the other table's copy then shows in its own place.
        if relation.unlisted or len(qualifier) > 1 or any(column.shared_by for column in gone):
            relation = relation.doubted()
    for replaced in modifiers.pop("replace", ()):
        new = Column(replaced.alias, scope.context.expression(replaced.this, scope))
        relation = _substituted(relation, replaced.alias, new)
    if renames := modifiers.pop("rename", ()):
        relation = _renamed(relation, renames)
    if pattern := modifiers.pop("ilike", None):
        relation = _filtered(relation, exp.ILike(this=exp.Star(), expression=pattern.copy()), scope)
    return relation.doubted() if modifiers else relation


def _renamed(relation: Relation, renames: Sequence[Node]) -> Relation:
    new = {fold_case(".".join(dotted_name(each.this))): each.alias for each in renames}
    columns = [c._replace(name=new.get(fold_case(c.name), c.name)) for c in relation.columns]
    listed = {fold_case(column.name) for column in relation.columns}
    if any("." in old for old in new):
        return relation.doubted()
    columns += [
        Column(new[old], relation.named(old) or UNKNOWN) for old in new if old not in listed
    ]
    return Relation(tuple(columns), relation.without(new).unlisted)


def _substituted(relation: Relation, name: str, new: Column) -> Relation:
    """Put `new` in the place of the column `name`."""
    places = [n for n, c in enumerate(relation.columns) if fold_case(c.name) == fold_case(name)]
    others = relation.without([name])
    at = places[0] if places else 0
    result = attrs.evolve(others, columns=(*others.columns[:at], new, *others.columns[at:]))
    # Of several columns of that name, DuckDB replaces the first and drops the others.
    is_sure = bool(places) + sum(each.named(name) is not None for each in relation.unlisted) == 1
    return result if is_sure else result.doubted()


def _filtered(relation: Relation, condition: Node, scope: Scope) -> Relation:
    """Keep the columns whose names meet a condition, or contain a regular expression."""
    context = scope.context
    is_similar_to = isinstance(condition, exp.RegexpFullMatch) and is_star(condition)
    if is_similar_to and condition.expression.is_string:
        condition = exp.Literal.string(f"^({condition.expression.name})$")
    try:
        # DuckDB matches these by the text of their expressions, such as `COALESCE(t.a, u.a)`.
        by_text = None if isinstance(condition, exp.Literal) else "FULL"
        if any(not column.name or column.shared_by == by_text for column in relation.columns):
            raise patterns.UnknownPatternError
        names = [column.name for column in relation.columns]
        if isinstance(condition, exp.Literal):
            found = {name for name in names if patterns.search(condition.name, name, context)}
            kept = [column for column in relation.columns if column.name in found]
        else:  # DuckDB then takes every column of such a name, whatever its case
            found = {fold_case(name) for name in names if patterns.holds(condition, name, context)}
            kept = [column for column in relation.columns if fold_case(column.name) in found]
    except patterns.UnknownPatternError:
        return Relation(unlisted=(Unlisted(),))
    return Relation(tuple(kept), relation.unlisted)


def picked_columns(picker: Node, scope: Scope) -> Relation:
    """Return the columns that `COLUMNS(...)` picks."""
    argument = picker.this
    if is_star(argument):
        return expand_star(argument, scope)
    everything = expand_star(exp.Star(), scope)
    if isinstance(argument, exp.Array) and all(each.is_string for each in argument.expressions):
        names = {fold_case(each.name) for each in argument.expressions}
        kept = [column for column in everything.columns if fold_case(column.name) in names]
        picked = Relation(tuple(kept), everything.unlisted)
        # DuckDB does not find the key of a FULL JOIN by its name here.
        return picked.doubted() if any(c.shared_by == "FULL" for c in kept) else picked
    if isinstance(argument, exp.Lambda):
        return _filtered(everything, argument.this, scope)
    return _filtered(everything, argument if argument.is_string else exp.Null(), scope)
