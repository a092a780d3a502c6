"""Traces an expression to the columns that it is computed from."""

from collections.abc import Iterable, Iterator, Sequence

import attrs
from sqlglot import exp

from ..._model.names import fold_case
from . import functions
from .parsing import Node, dotted_name, function_name
from .relations import (
    CONSTANT,
    LITERAL,
    UNKNOWN,
    Candidate,
    Column,
    Kind,
    Name,
    Value,
    choose,
    merged,
)
from .scopes import Scope
from .stars import expand_star, is_star, picked_columns

_CONSTANTS = (
    *(exp.Literal, exp.Null, exp.Boolean, exp.Var, exp.DataType, exp.Placeholder, exp.National),
    *(exp.HexString, exp.BitString, exp.ByteString, exp.RawString, exp.UnicodeString),
    *(exp.IntervalSpan, exp.WeekStart),
)
_BARE_CALLS = (
    *(exp.CurrentDate, exp.CurrentTime, exp.CurrentTimestamp, exp.Localtime, exp.Localtimestamp),
    *(exp.CurrentUser, exp.CurrentRole, exp.CurrentCatalog, exp.SessionUser),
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
QUERIES = (exp.Query, exp.Values, exp.Pivot)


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
            return LITERAL
        case _ if isinstance(node, _BARE_CALLS) and scope.context.is_duckdb:
            found = scope.candidates((function_name(node),))[0]  # a column of that name wins
            return merged(each.value for each in found if each.is_listed)
        case exp.Anonymous():
            return _call(node.name.lower(), node.expressions, scope)
        case exp.Paren() | exp.Alias() | exp.PivotAlias():
            return value_of(node.this, scope)
        case exp.PropertyEQ() | exp.Kwarg():
            return value_of(node.expression, scope)
        case exp.Columns() if scope.current_column is not None and not node.args.get("unpack"):
            return scope.current_column
        case exp.Columns():
            return picked_columns(node, scope).whole_row._replace(members=())
        case _ if is_star(node):
            return expand_star(node, scope).whole_row
        case exp.Dot():
            return _after_dot(node, scope)
        case exp.PositionalColumn():
            return positional(node, scope).value
        case exp.Exists():
            return scope.context.subquery(node.this, scope).rows.through(Kind.FILTER)
        case _ if isinstance(node, QUERIES):
            relation = scope.context.subquery(node, scope)
            is_scalar = len(relation.columns) == 1 and not relation.unlisted
            return _with_indirect(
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
            return _with_indirect(values_of([node.this], scope), _window_keys(node, scope))
        case exp.Filter():
            condition = value_of(node.expression, scope).through(Kind.CONDITIONAL)
            return _with_indirect(value_of(node.this, scope), condition)
        case exp.Order():
            sorted_by = values_of(node.expressions, scope).through(Kind.SORT)
            return _with_indirect(values_of([node.this], scope), sorted_by)
        case exp.WithinGroup():  # `percentile_disc(0.5) WITHIN GROUP (ORDER BY x)` returns an x
            keys = values_of(node.expression.expressions, scope)
            name = function_name(node.this)
            ordered = keys.through(Kind.SORT if name.endswith("_agg") else Kind.AGGREGATION, name)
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
            given = values_of(_operands(node), scope)
            is_scalar = given.is_scalar or isinstance(node, exp.Predicate | exp.JSONExtractScalar)
            return given.through(Kind.TRANSFORMATION)._replace(is_scalar=is_scalar)
        case exp.Func() if not isinstance(node, exp.DynamicIdentifier):
            name = function_name(node)
            value = values_of(node.iter_expressions(), scope).through(functions.kind_of(name), name)
            is_text = isinstance(node, exp.Cast) and node.to.this in exp.DataType.TEXT_TYPES
            return value._replace(is_scalar=is_text or functions.returns_a_scalar(name, value))
    scope.context.reads_known = False
    return UNKNOWN


def _with_indirect(value: Value, indirect: Value) -> Value:
    """Add the columns that only choose or order the rows from which `value` is computed."""
    if not (indirect.paths or indirect.doubts):
        return value
    return merged((value, indirect))._replace(is_scalar=value.is_scalar)


def _operands(node: Node) -> Iterator[Node]:
    """Yield an operator's operands. A long `a + b + c` is flattened, to spare the stack."""
    while isinstance(node, exp.Binary) and type(node.this) is type(node):
        yield from (part for part in node.iter_expressions() if part is not node.this)
        node = node.this
    yield from node.iter_expressions()


def _after_dot(node: Node, scope: Scope) -> Value:
    """Trace `(x).member`, the method call `x.f(y)` or the qualified call `schema.f(y)`."""
    call, prefix = node.expression, dotted_name(node.this)
    if isinstance(call, exp.Identifier):
        return value_of(node.this, scope).member(call.name)
    if not isinstance(call, exp.Anonymous):
        if not prefix and isinstance(call, exp.Func):  # a method with a syntax of its own
            both = values_of([node.this, call], scope)
            return both.through(Kind.TRANSFORMATION, function_name(call))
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
    return _call(name, call.expressions, scope, _receiver(prefix, scope))


def _receiver(name: Name, scope: Scope) -> Value:
    """Trace the name before a method call, which DuckDB resolves by other rules than elsewhere."""
    rivals: list[Candidate] = []
    if fold_case(name[0]) in scope.parameters:  # a column wins over a lambda's parameter
        rivals += attrs.evolve(scope, parameters={}).candidates(name)[0]
    if len(name) > 2:  # `t.s.x.f()` is `t.x.f()`
        rivals += scope.candidates((name[0], name[-1]))[0]
    return choose([Candidate(scope.resolve(name)), *rivals])


def _call(
    name: str, arguments: Sequence[Node], scope: Scope, receiver: Value | None = None
) -> Value:
    """Trace a function call. The `receiver` of a method call is its first argument."""
    context = scope.context
    is_built_in = functions.is_built_in(name, context.dialect)
    if not is_built_in:
        context.reads_known = False
    elif name in ("if", "iff") and receiver is None:
        return _conditional(arguments[:1], arguments[1:], scope)
    elif receiver is None and name == ("struct_pack" if context.is_duckdb else "struct"):
        return _struct(arguments, scope)
    elif name == "count" and len(arguments) == 1 and is_star(arguments[0]):
        return LITERAL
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
    if name == "struct_extract" and len(values) == 2 and arguments[-1].is_string:
        return values[0].member(arguments[-1].name)
    if functions.chooses_by_second_argument(name) and len(values) > 1:
        values[1] = values[1].through(Kind.CONDITIONAL)
    given = merged(values)
    value = given.through(functions.kind_of(name), name)
    if not is_built_in:
        return value.doubted(name)
    return value._replace(
        is_list=functions.returns_a_list(name), is_scalar=functions.returns_a_scalar(name, given)
    )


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
    result = values_of(results, scope)
    return _with_indirect(
        result.through(Kind.TRANSFORMATION)._replace(is_scalar=result.is_scalar), chosen_by
    )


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
    names = list(map(_member_name, items))
    return whole._replace(members=tuple(map(Column, names, values))) if all(names) else whole


def _member_name(item: Node) -> str:
    """Return the `a` of `a := x`, `x AS a` or `t.a` in a struct, or "" for any other item."""
    if isinstance(item, exp.PropertyEQ):
        return str(item.name)
    return item.alias if isinstance(item, exp.Alias) else "".join(dotted_name(item)[-1:])


def _list(items: Sequence[Value]) -> Value:
    members = items[0].members if len(items) == 1 and not items[0].is_list else ()
    whole = merged(items)
    value = whole.through(Kind.TRANSFORMATION)
    return value._replace(members=members, is_list=True, is_scalar=whole.is_scalar)


def _subscript(node: Node, scope: Scope) -> Value:
    whole, (index, *others) = value_of(node.this, scope), node.expressions or [None]
    if isinstance(index, exp.Literal) and not others:
        return whole.member(index.name) if index.is_string else whole.element()
    return merged((whole, values_of(node.expressions, scope))).through(Kind.TRANSFORMATION)


def positional(node: Node, scope: Scope) -> Column:
    """Return the column `#n`, which counts through all the tables in FROM."""
    position = int(node.name) - 1
    for _, relation in scope.sources:
        if relation.unlisted:
            break
        if 0 <= position < len(relation.columns):
            return relation.columns[position]
        position -= len(relation.columns)
    return Column("", UNKNOWN)
