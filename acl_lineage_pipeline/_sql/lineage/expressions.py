"""Traces an expression to the columns that it is computed from, and expands `*` and COLUMNS."""

import re
from collections.abc import Iterable, Iterator, Sequence

import attrs
from sqlglot import exp

from ..._model.names import fold_case
from . import functions, patterns
from .parsing import Node
from .relations import (
    CONSTANT,
    UNKNOWN,
    UNKNOWN_RELATION,
    Column,
    Kind,
    Name,
    Relation,
    Unlisted,
    Value,
    merged,
)
from .scopes import Scope

_CONSTANTS = (
    *(exp.Literal, exp.Null, exp.Boolean, exp.Var, exp.DataType, exp.Placeholder, exp.National),
    *(exp.HexString, exp.BitString, exp.ByteString, exp.RawString, exp.UnicodeString),
    *(exp.IntervalSpan, exp.WeekStart),
)
_OPERATORS = (
    *(exp.Binary, exp.Unary, exp.Predicate, exp.Tuple, exp.Interval, exp.AtTimeZone, exp.Slice),
    *(exp.JSONPath, exp.JSONPathPart, exp.JSONKeyValue, exp.HavingMax),
)
"""Their result is computed from all of their parts, and from nothing else."""
_WRAPPERS = (
    *(exp.Distinct, exp.IgnoreNulls, exp.RespectNulls, exp.Ordered, exp.WindowSpec, exp.Limit),
    *(exp.Where, exp.Having, exp.Qualify, exp.Group, exp.Cube, exp.Rollup, exp.GroupingSets),
)
"""They only hold expressions."""
_QUERIES = (exp.Query, exp.Values, exp.Pivot)
_STAR_FILTERS = (exp.Like, exp.ILike, exp.Glob, exp.RegexpFullMatch, exp.SimilarTo)
_GROUP_REFERENCE = re.compile(r"\\(\d)")


def value_of(node: Node, scope: Scope) -> Value:
    """Trace an expression. The result is marked as not exact if any part is not understood."""
    value = _value_of(node, scope)
    scope.context.spend(1 + len(value.paths))
    return value


def values_of(nodes: Iterable[Node], scope: Scope) -> Value:
    """Trace several expressions, skipping any `None`, and merge the results."""
    return merged([value_of(node, scope) for node in nodes if node is not None])


def _value_of(node: Node, scope: Scope) -> Value:
    match node:
        # Before a method call, sqlglot turns each column into a bare identifier.
        case exp.Column() | exp.Dot() | exp.Identifier() if name := dotted_name(node):
            return scope.resolve(name)
        case _ if isinstance(node, _CONSTANTS):
            return CONSTANT
        case exp.Anonymous():
            return _call(node.name.lower(), node.expressions, scope)
        case exp.Paren() | exp.Alias() | exp.PivotAlias():
            return value_of(node.this, scope)
        case exp.PropertyEQ() | exp.Kwarg():
            return value_of(node.expression, scope)
        case exp.Columns() if scope.current_column is not None and not node.args.get("unpack"):
            return scope.current_column
        case exp.Columns():
            return _picked(node, scope).whole_row._replace(members=())
        case _ if _is_star(node):
            return _star(node, scope).whole_row
        case exp.Dot():
            return _after_dot(node, scope)
        case exp.PositionalColumn():
            return _positional(node, scope).value
        case exp.Exists():
            return scope.context.subquery(node.this, scope).rows.through(Kind.FILTER)
        case _ if isinstance(node, _QUERIES):
            relation = scope.context.subquery(node, scope)
            is_scalar = len(relation.columns) == 1 and not relation.unlisted
            return _with(
                relation.columns[0].value if is_scalar else relation.whole_row, relation.rows
            )
    return _computed(node, scope)


def _computed(node: Node, scope: Scope) -> Value:
    """Trace an expression whose result is computed from its parts."""
    match node:
        case exp.Case() | exp.If():
            branches = node.args["ifs"] if isinstance(node, exp.Case) else [node]
            conditions = [each.this for each in branches] + [node.this]
            results = [each.args.get(key) for each in branches for key in ("true", "false")]
            return _conditional(conditions, [*results, node.args.get("default")], scope)
        case exp.Window():
            return _with(values_of([node.this], scope), _window_keys(node, scope))
        case exp.Filter():
            condition = value_of(node.expression, scope).through(Kind.CONDITIONAL)
            return _with(value_of(node.this, scope), condition)
        case exp.Order():
            sorted_by = values_of(node.expressions, scope).through(Kind.SORT)
            return _with(values_of([node.this], scope), sorted_by)
        case exp.WithinGroup():  # `percentile_disc(0.5) WITHIN GROUP (ORDER BY x)` returns an x
            keys = values_of(node.expression.expressions, scope)
            ordered = keys.through(Kind.AGGREGATION, _function_name(node.this))
            return merged((value_of(node.this, scope), ordered))
        case exp.Struct():
            return _struct(node.expressions, scope)
        case exp.ToMap():  # unlike a struct's, its keys are expressions
            parts = [part for pair in node.this.expressions for part in pair.iter_expressions()]
            return values_of(parts, scope).through(Kind.TRANSFORMATION)
        case exp.Array():
            return _list([value_of(each, scope) for each in node.iter_expressions()])
        case exp.Bracket():
            return _subscript(node, scope)
        case exp.Comprehension():
            names = [each for each in (node.expression, node.args.get("position")) if each]
            items = value_of(node.args["iterator"], scope)
            inner = _with_parameters(scope, names, items.element())
            return _conditional([node.args.get("condition")], [node.this], inner)
        case exp.Lambda():
            return _lambda(node, scope, may_be_json=True)
        case _ if isinstance(node, _WRAPPERS):
            return values_of(node.iter_expressions(), scope)
        case _ if isinstance(node, _OPERATORS):
            value = values_of(_operands(node), scope).through(Kind.TRANSFORMATION)
            return value._replace(is_scalar=isinstance(node, exp.DPipe | exp.Predicate))
        case exp.Func() if not isinstance(node, exp.DynamicIdentifier):
            name = _function_name(node)
            value = values_of(node.iter_expressions(), scope).through(functions.kind_of(name), name)
            is_text = isinstance(node, exp.Cast) and node.to.this in exp.DataType.TEXT_TYPES
            return value._replace(is_scalar=is_text)
    scope.context.reads_known = False
    return UNKNOWN


def _with(value: Value, indirect: Value) -> Value:
    """Add the columns that only choose or order the rows from which `value` is computed."""
    return value if indirect == CONSTANT else merged((value, indirect))


def _operands(node: Node) -> Iterator[Node]:
    """Yield an operator's operands. A long `a + b + c` is flattened, to spare the stack."""
    while isinstance(node, exp.Binary) and type(node.this) is type(node):
        yield from (part for part in node.iter_expressions() if part is not node.this)
        node = node.this
    yield from node.iter_expressions()


def dotted_name(node: Node) -> Name:
    """Return the parts of a name such as `t.address.city`, or none if `node` is something else."""
    if isinstance(node, exp.Identifier):
        return (node.name,)
    if isinstance(node, exp.Column) and isinstance(node.this, exp.Identifier):
        return tuple(part.name for part in node.parts) if len(node.args) > 1 else (node.name,)
    if isinstance(node, exp.Dot) and isinstance(node.expression, exp.Identifier):
        start = dotted_name(node.this)
        return start and (*start, node.expression.name)
    return ()


def _function_name(node: Node) -> str:
    if isinstance(node, exp.Anonymous):
        return node.name.lower()
    return str(node.sql_name()).lower() if isinstance(node, exp.Func) else ""


def _after_dot(node: Node, scope: Scope) -> Value:
    """Trace `(x).member`, the method call `x.f(y)` or the qualified call `schema.f(y)`."""
    call, prefix = node.expression, dotted_name(node.this)
    if isinstance(call, exp.Identifier):
        return value_of(node.this, scope).member(call.name)
    if not isinstance(call, exp.Anonymous):
        if not prefix and isinstance(call, exp.Func):  # a method with a syntax of its own
            both = values_of([node.this, call], scope)
            return both.through(Kind.TRANSFORMATION, _function_name(call))
        return values_of([call], scope).doubted()
    name, context = call.name.lower(), scope.context
    if not prefix:
        return _call(name, call.expressions, scope, value_of(node.this, scope))
    candidates = scope.candidates(prefix)[0] if context.is_duckdb else []
    is_built_in = functions.is_built_in(name, context.dialect)
    if not any(each.is_listed for each in candidates):
        if is_built_in and fold_case(prefix[-1]) in functions.BUILT_IN_SCHEMAS:
            return _call(name, call.expressions, scope)
        if not (is_built_in and candidates):
            return _call(".".join((*prefix, name)).lower(), call.expressions, scope)
    return _call(name, call.expressions, scope, scope.resolve(prefix))


def _call(
    name: str, arguments: Sequence[Node], scope: Scope, receiver: Value | None = None
) -> Value:
    """Trace a function call. The `receiver` of a method call is its first argument."""
    context = scope.context
    if not functions.is_built_in(name, context.dialect):
        context.reads_known = False
    elif name in ("if", "iff") and receiver is None:
        return _conditional(arguments[:1], arguments[1:], scope)
    elif name == "struct_pack" and receiver is None:
        return _struct(arguments, scope)
    elif name == "count" and len(arguments) == 1 and isinstance(arguments[0], exp.Star):
        return CONSTANT
    elif name == "unpack":
        scope = attrs.evolve(scope, current_column=None)
    values = [] if receiver is None else [receiver]
    for argument in arguments:
        if isinstance(argument, exp.Lambda):
            is_lambda = len(values) == 1 and functions.takes_a_lambda(name)
            values.append(_lambda(argument, scope, may_be_json=not is_lambda))
        else:
            values.append(value_of(argument, scope))
    if name in ("unnest", "unlist", "explode") and len(values) == 1:
        return values[0].element(name)
    value = merged(values).through(functions.kind_of(name), name)
    if not functions.is_built_in(name, context.dialect):
        return value.doubted(name)
    return value._replace(is_list=functions.returns_a_list(name))


def _lambda(node: Node, scope: Scope, *, may_be_json: bool) -> Value:
    """Trace a lambda's body. Its parameters add nothing: they come from the other arguments.

    sqlglot also takes `f(doc -> 'key')` for a lambda, where `doc` is a column.
    """
    has_arrow = not node.args.get("colon") and len(node.expressions) == 1
    if may_be_json and has_arrow and scope.context.dialect in ("duckdb", "postgres", "mysql", ""):
        document = scope.resolve((node.expressions[0].name,))
        return merged((document, value_of(node.this, scope))).through(Kind.TRANSFORMATION)
    return value_of(node.this, _with_parameters(scope, node.expressions, CONSTANT))


def _with_parameters(scope: Scope, names: Iterable[Node], value: Value) -> Scope:
    added = {fold_case(each.name): value for each in names}
    return attrs.evolve(scope, parameters={**scope.parameters, **added})


def _conditional(conditions: Iterable[Node], results: Iterable[Node], scope: Scope) -> Value:
    chosen_by = values_of(conditions, scope).through(Kind.CONDITIONAL)
    return _with(values_of(results, scope).through(Kind.TRANSFORMATION), chosen_by)


def _window_keys(window: Node, scope: Scope) -> Value:
    """Trace what partitions and orders a window, and the named windows that it builds on."""
    keys: list[Node] = []
    unused = dict(scope.windows)
    while window is not None:
        keys += window.args.get("partition_by") or ()
        keys += [window.args.get("spec"), *getattr(window.args.get("order"), "expressions", ())]
        window = unused.pop(fold_case(window.alias), None)
    return values_of(keys, scope).through(Kind.WINDOW)


def _struct(items: Sequence[Node], scope: Scope) -> Value:
    values = [value_of(item, scope) for item in items]
    whole = merged(values).through(Kind.TRANSFORMATION)
    if not all(isinstance(item, exp.PropertyEQ) for item in items):
        return whole
    return whole._replace(members=tuple(map(Column, [item.name for item in items], values)))


def _list(items: Sequence[Value]) -> Value:
    members = items[0].members if len(items) == 1 and not items[0].is_list else ()
    return merged(items).through(Kind.TRANSFORMATION)._replace(members=members, is_list=True)


def _subscript(node: Node, scope: Scope) -> Value:
    whole, (index, *others) = value_of(node.this, scope), node.expressions or [None]
    if isinstance(index, exp.Literal) and not others:
        return whole.member(index.name) if index.is_string else whole.element()
    return merged((whole, values_of(node.expressions, scope))).through(Kind.TRANSFORMATION)


def _positional(node: Node, scope: Scope) -> Column:
    """Return the column `#n`, which counts through all the tables in FROM."""
    position = int(node.name) - 1
    for _, relation in scope.sources:
        if relation.unlisted:
            break
        if 0 <= position < len(relation.columns):
            return relation.columns[position]
        position -= len(relation.columns)
    return Column("", UNKNOWN)


def columns_of(item: Node, scope: Scope) -> Relation:
    """Return the columns, one or many, that an item of a SELECT list gives."""
    node, alias = (item.this, item.alias) if isinstance(item, exp.Alias) else (item, "")
    if _is_star(node):
        return _star(node, scope).doubted() if alias else _star(node, scope)
    if scope.context.has_columns_expression and (picker := _columns_expression(node)):
        return _for_each_column(node, alias, picker, scope)
    bare = node.unnest() if isinstance(node, exp.Paren) else node
    if scope.context.is_duckdb and (argument := _unnested(bare)) is not None:
        return _unnest(node, argument, alias, scope)
    if isinstance(item, exp.Aliases):  # Spark's `explode(m) AS (key, value)`
        value = value_of(item.this, scope)
        return Relation(tuple(Column(name.name, value) for name in item.aliases))
    return Relation((Column(alias or _implicit_name(bare, scope), value_of(node, scope)),))


def _unnest(node: Node, argument: Node, alias: str, scope: Scope) -> Relation:
    """Trace UNNEST in a SELECT list. A struct gives a column for each member, and no alias."""
    whole, value = value_of(argument, scope), value_of(node, scope)
    options = getattr(node, "expressions", ())[1:]
    is_recursive = [each.sql().lower() for each in options] == ["recursive := true"]
    if whole.is_list and not options:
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
    if _function_name(call) not in ("unnest", "unlist"):
        return None
    if call is not node:
        return node.this
    return call.expressions[0] if call.expressions else None


def _implicit_name(node: Node, scope: Scope) -> str:
    """Return the name of a column that has no alias, or "" if the database makes one up."""
    if isinstance(node, exp.PositionalColumn):
        return _positional(node, scope).name
    if isinstance(node, exp.Cast) and scope.context.dialect in ("postgres", "redshift"):
        return _implicit_name(node.this, scope)
    name = dotted_name(node)
    return name[-1] if name else ""


def _is_star(node: Node) -> bool:
    if isinstance(node, exp.Not):
        node = node.this
    if isinstance(node, _STAR_FILTERS):
        node = node.this
    return isinstance(node, exp.Star | exp.Column | exp.Dot) and node.is_star


def _star(node: Node, scope: Scope) -> Relation:
    """Expand `*`, `t.*` or `struct.*`, with its modifiers or its pattern."""
    context = scope.context
    context.expands_star = True
    if isinstance(node, (exp.Not, *_STAR_FILTERS)):
        pattern = node.this if isinstance(node, exp.Not) else node
        return _filtered(_star(pattern.this, scope), node, scope)
    star = node
    relation: Relation | None = scope.joined
    if isinstance(node, exp.Column):
        star, name = node.this, tuple(part.name for part in node.parts[:-1])
        relation = scope.source(name) or _members(scope.resolve(name))
    elif isinstance(node, exp.Dot):
        star, relation = node.expression, _members(value_of(node.this, scope))
    assert relation is not None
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
        gone = [
            c for c in relation.columns if (c.qualifier, fold_case(c.name)) == (qualifier[-1], name)
        ]
        relation = attrs.evolve(
            relation, columns=tuple(c for c in relation.columns if c not in gone)
        )
        # Of a column in USING, the other table's copy then shows in its own place.
        if relation.unlisted or len(qualifier) > 1 or any(column.shared_by for column in gone):
            relation = relation.doubted()
    for replaced in modifiers.pop("replace", ()):
        new = Column(replaced.alias, value_of(replaced.this, scope))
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
    is_sure = len(places) + sum(each.named(name) is not None for each in relation.unlisted) == 1
    return result if is_sure else result.doubted()


def _filtered(relation: Relation, condition: Node, scope: Scope) -> Relation:
    """Keep the columns whose names meet a condition, or contain a regular expression."""
    context = scope.context
    try:
        # DuckDB matches these by the text of their expressions.
        if any(not column.name or column.shared_by == "FULL" for column in relation.columns):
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


def _columns_expression(node: Node) -> Node | None:
    """Return the `COLUMNS(...)` that makes DuckDB repeat an expression for each column."""

    def ends_search(each: Node) -> bool:
        return isinstance(each, (*_QUERIES, exp.Columns)) or _function_name(each) == "unpack"

    found = (each for each in node.walk(prune=ends_search) if isinstance(each, exp.Columns))
    return next((each for each in found if not each.args.get("unpack")), None)


def _picked(picker: Node, scope: Scope) -> Relation:
    """Return the columns that `COLUMNS(...)` picks."""
    argument = picker.this
    if _is_star(argument):
        return _star(argument, scope)
    everything = _star(exp.Star(), scope)
    if isinstance(argument, exp.Array) and all(each.is_string for each in argument.expressions):
        names = {fold_case(each.name) for each in argument.expressions}
        kept = [column for column in everything.columns if fold_case(column.name) in names]
        return Relation(tuple(kept), everything.unlisted)
    if isinstance(argument, exp.Lambda):
        return _filtered(everything, argument.this, scope)
    return _filtered(everything, argument if argument.is_string else exp.Null(), scope)


def _for_each_column(node: Node, alias: str, picker: Node, scope: Scope) -> Relation:
    """Trace an expression once for each column that the `COLUMNS(...)` in it picks."""
    picked = _picked(picker, scope)
    if any(_function_name(each) in ("unnest", "unlist") for each in node.find_all(exp.Func)):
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


def unknown_relation(scope: Scope) -> Relation:
    """Return the result of a construct that we cannot follow, which may read any table."""
    scope.context.reads_known = False
    return UNKNOWN_RELATION
