"""Traces what the statements of a script write: CREATE, INSERT, UPDATE, MERGE or a bare query."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import attrs
from sqlglot import exp

from ..._model.names import fold_case
from .expressions import value_of, values_of
from .parsing import Node, Script, dotted_name, name_of, target_of
from .queries import trace_query, with_ctes
from .relations import CONSTANT, UNKNOWN, Column, Kind, Name, Relation, Table, merged, union_by_name
from .scopes import Context, Scope, Source, unknown_relation
from .sources import is_same_table, scope_over, source_of, with_sources

_MOVES_NO_DATA = (
    *(exp.Transaction, exp.Commit, exp.Analyze, exp.Grant, exp.Revoke, exp.Comment, exp.Set),
    *(exp.Drop, exp.TruncateTable, exp.Semicolon),
)
_SPARK = ("spark", "databricks", "hive")
# In these an alias hides a column anywhere in its query, which `Scope` does not follow.
_NEVER_EXACT = ("clickhouse", "teradata")


class Write(NamedTuple):
    """What a script puts into one table."""

    relation: Relation
    """The columns that it writes, under the table's names for them."""
    creates: bool = False
    """It makes the table, so these are all of its columns."""
    replaces: bool = False
    """None of the table's earlier rows are left."""
    expands_star: bool = False


class Lineage(NamedTuple):
    """What a script reads and writes."""

    writes: dict[Name, Write]
    """By the table's name in the script. A final bare query's result has the empty name."""
    read: tuple[int, ...]
    """The numbers of the tables that it reads."""
    reads_known: bool
    """It reads nothing else, whether through a function, a file or an unknown name."""


def trace(script: Script, tables: Mapping[Name, Table]) -> Lineage | None:
    """Trace a script, given the datasets for the names in `script.tables` that have one.

    Returns `None` if that would take too long.
    """
    context = Context(
        dialect=script.dialect,
        tables=tables,
        has_columns_expression=script.has_columns_expression,
        subquery=trace_query,
        expression=value_of,
    )
    try:
        writes = _trace_script(script, context)
        is_open = any(
            write.relation.unlisted or any(column.value.doubts for column in write.relation.columns)
            for write in writes.values()
        )
        if context.certain and is_open:  # again, with the columns that the script has revealed
            context.written.clear()
            writes = _trace_script(script, context)
    except Exception:  # too complex, nested too deeply, or a tree of a shape that we do not expect
        return None
    return Lineage(writes, tuple(context.read), context.reads_known)


def _trace_script(script: Script, context: Context) -> dict[Name, Write]:
    writes: dict[Name, Write] = {}
    emptied: list[Name] = []
    is_understood = script.dialect not in _NEVER_EXACT
    for statement in script.statements:
        context.spend(len(writes) + len(emptied))
        context.expands_star = False
        emptied += _emptied_by(statement)
        target = target_of(statement)
        name = name_of(target) if target else ()
        scope = Scope(context=context)
        if isinstance(statement, exp.Query | exp.Values | exp.Pivot):
            relation = context.stored(trace_query(statement, scope))
            writes[()] = Write(relation, expands_star=context.expands_star)
        elif name:
            key = tuple(map(fold_case, name))
            write = _write(statement, name, with_ctes(statement, scope))
            replaces = write.replaces or any(is_same_table(key, other) for other in emptied)
            write = write._replace(replaces=replaces, expands_star=context.expands_star)
            write = writes[name] = _both(writes[name], write) if name in writes else write
            context.written[key] = write.relation, write.creates
        elif not isinstance(statement, (*_MOVES_NO_DATA, exp.Create)):
            is_understood = context.reads_known = False
    if is_understood:
        return writes
    return {name: Write(write.relation.doubted()) for name, write in writes.items()}


def _both(earlier: Write, later: Write) -> Write:
    """Combine two statements' writes to one table."""
    if later.creates and later.replaces:
        return later
    return Write(
        union_by_name(earlier.relation, later.relation),
        earlier.creates,
        earlier.replaces or later.replaces,
        earlier.expands_star or later.expands_star,
    )


def _emptied_by(statement: Node) -> list[Name]:
    """Return the tables of which a statement removes every row, with their case folded."""
    parts = {key for key, part in statement.args.items() if part}
    tables = []
    if isinstance(statement, exp.TruncateTable) and "partition" not in parts:
        tables = [each for each in statement.expressions if not each.args.get("partition")]
    elif isinstance(statement, exp.Delete) and parts == {"this"}:
        tables = [] if statement.this.args.get("partition") else [statement.this]
    elif isinstance(statement, exp.Drop) and statement.kind == "TABLE":
        tables = list(statement.find_all(exp.Table))
    return [name for table in tables if (name := tuple(map(fold_case, name_of(table))))]


def _write(statement: Node, name: Name, scope: Scope) -> Write:
    if isinstance(statement, exp.Create):
        return _create(statement, scope)
    if isinstance(statement, exp.Insert):
        return _insert(statement, name, scope)
    joins = statement.this.args.get("joins")  # MySQL's UPDATE of several tables
    if joins or statement.args.get("tables"):
        return Write(unknown_relation(scope))
    was_read = dict(scope.context.read)
    target = source_of(statement.this, scope)
    scope.context.read = was_read  # it counts as read only if a column of it is used
    scope = scope_over(target, scope)
    others = statement.args.get("using") or statement.args.get("from_")
    for item in others if isinstance(others, list) else [others] if others else ():
        first = item.this if isinstance(item, exp.From) else item
        scope = with_sources(first, (), scope)
    rows = [scope.joined.rows, values_of([statement.args.get("where")], scope).through(Kind.FILTER)]
    if isinstance(statement, exp.Merge):
        relation = _merge(statement, name, scope)
    else:
        relation = _assignments(statement.expressions, scope)
    return Write(attrs.evolve(relation, rows=merged((*rows, relation.rows))))


def _create(statement: Node, scope: Scope) -> Write:
    listed = _listed_columns(statement.this)
    is_new = not statement.args.get("exists")
    is_table = statement.kind in ("TABLE", "VIEW")
    if statement.expression is None or not is_table:
        # LIKE, CLONE and LOCATION bring columns or rows from elsewhere.
        is_empty = is_table and listed and not statement.args.get("properties")
        if not is_empty:
            return Write(unknown_relation(scope))
        columns = tuple(Column(name, CONSTANT) for name in listed)
        return Write(Relation(columns), creates=is_new, replaces=is_new)
    relation = scope.context.stored(trace_query(statement.expression, scope))
    return Write(relation.renamed(listed), creates=is_new, replaces=is_new)


def _listed_columns(target: Node) -> list[str]:
    """Return the names in `t (a, b)`, without the constraints among them."""
    listed = target.expressions if isinstance(target, exp.Schema) else ()
    return [each.name for each in listed if isinstance(each, exp.Identifier | exp.ColumnDef)]


def _insert(statement: Node, name: Name, scope: Scope) -> Write:
    if statement.expression is None:
        return Write(unknown_relation(scope))
    relation, target = trace_query(statement.expression, scope), target_of(statement)
    assert target is not None
    partition = target.args.get("partition") or statement.args.get("partition")
    keys = partition.expressions if partition else []
    static = _assignments([each for each in keys if isinstance(each, exp.EQ)], scope)
    if not statement.args.get("by_name"):
        listed = _listed_columns(statement.this) or target.alias_column_names
        names = listed or [each for each in _all_columns(name, scope) if static.named(each) is None]
        relation = _positioned(relation, names)
    relation = union_by_name(relation, static)
    if (conflict := statement.args.get("conflict")) and conflict.expressions:
        scope = scope_over(source_of(target, scope), scope)
        proposed = Source(frozenset({("excluded",)}), relation)
        scope = attrs.evolve(scope, sources=(*scope.sources, proposed))
        relation = union_by_name(relation, _assignments(conflict.expressions, scope))
    # Spark and Hive overwrite only the partitions that get rows, even with no PARTITION clause.
    replaces = bool(statement.args.get("overwrite")) and scope.context.dialect == "snowflake"
    return Write(relation, replaces=replaces)


def _all_columns(name: Name, scope: Scope) -> list[str]:
    """Return a table's columns in their order, or none if they are not all known."""
    scope.context.expands_star = True
    written, is_whole = scope.context.written.get(tuple(map(fold_case, name)), (Relation(), False))
    if is_whole:
        return [] if written.unlisted else [column.name for column in written.columns]
    table = scope.context.tables.get(name)
    return [field.name for field in table.fields] if table and table.is_complete else []


def _positioned(relation: Relation, names: Sequence[str]) -> Relation:
    """Name a query's columns after the columns that they are inserted into."""
    if len(names) == len(relation.columns) and not relation.unlisted:
        return relation.renamed(names)
    if not names:
        return relation.doubted()  # its own names are the best guess
    guesses = [Column(name, (relation.named(name) or UNKNOWN).doubted()) for name in names]
    return Relation(tuple(guesses), rows=relation.rows)


def _assignments(assignments: Iterable[Node], scope: Scope) -> Relation:
    """Trace `SET a = x, (b, c) = (y, z)`."""
    columns = []
    for each in assignments:
        if not isinstance(each, exp.EQ):
            return unknown_relation(scope)
        targets = each.this.expressions if isinstance(each.this, exp.Tuple) else [each.this]
        results = [each.expression] * len(targets)
        if isinstance(each.expression, exp.Tuple) and len(targets) > 1:
            results = each.expression.expressions
        for target, result in zip(targets, results, strict=True):
            name = dotted_name(target)
            if len(name) == 2 and scope.source(name[:1]):
                name = name[1:]
            if len(name) != 1:  # a member of a struct, or an element of a list
                return unknown_relation(scope)
            is_default = fold_case(result.name) == "default" and isinstance(result, exp.Column)
            columns.append(Column(name[0], CONSTANT if is_default else value_of(result, scope)))
    return Relation(tuple(columns))


def _merge(statement: Node, name: Name, scope: Scope) -> Relation:
    """Trace the WHEN clauses of a MERGE into the table `name`, the first source of `scope`."""
    _, *others = scope.sources
    # A row that is not matched has no columns of the target.
    unmatched = (
        attrs.evolve(scope, sources=tuple(others), joined=others[0].relation)
        if len(others) == 1
        else scope
    )
    relation = Relation(
        rows=values_of([statement.args.get("on") or None], scope).through(Kind.JOIN)
    )
    for when in statement.args["whens"].expressions:
        action = when.args["then"]
        visible = unmatched if isinstance(action, exp.Insert) else scope
        condition = values_of([when.args.get("condition") or None], visible).through(Kind.FILTER)
        if isinstance(action, exp.Var):  # DELETE or DO NOTHING
            part = Relation()
        elif any(isinstance(each, exp.Star) for each in (action.this, *action.expressions)):
            scope.context.expands_star = True
            part = (
                unmatched.joined if scope.context.dialect in _SPARK else unmatched.joined.doubted()
            )
        elif isinstance(action, exp.Update) and action.expressions:
            part = _assignments(action.expressions, scope)
        elif isinstance(action, exp.Insert) and isinstance(action.expression, exp.Tuple):
            cells = [Column("", value_of(each, visible)) for each in action.expression.expressions]
            names = [each.name for each in action.this.expressions] if action.this else None
            part = _positioned(Relation(tuple(cells)), names or _all_columns(name, scope))
        else:
            part = unknown_relation(scope)
        relation = union_by_name(relation, attrs.evolve(part, rows=condition))
    return relation
