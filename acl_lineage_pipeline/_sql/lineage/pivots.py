"""Traces PIVOT and UNPIVOT, in the standard's syntax and in DuckDB's short one."""

from collections.abc import Iterable

from sqlglot import exp

from ..._model.names import fold_case
from .expressions import values_of
from .parsing import Node, dotted_name
from .relations import CONSTANT, Column, Kind, Relation, Unlisted, merged
from .scopes import Scope
from .select_list import columns_of


def pivoted(node: Node, scope: Scope) -> Relation:
    """Return the result of a PIVOT or UNPIVOT of the one source in `scope`."""
    return _unpivot(node, scope) if node.args.get("unpivot") else _pivot(node, scope)


def _pivot(node: Node, scope: Scope) -> Relation:
    """Trace a PIVOT. Its new columns stay unlisted, since they are named after constants."""
    source, is_short = scope.joined, node.this is not None
    aggregates = (node.args.get("using") or []) if is_short else node.expressions
    keys = node.expressions if is_short else node.args["fields"]
    # With no list of values, the keys' data becomes the names of the columns.
    unlisted_keys = [key for key in keys if not (isinstance(key, exp.In) and key.expressions)]
    in_names = values_of(unlisted_keys, scope).through(Kind.TRANSFORMATION)
    listed_keys = [key.this for key in keys if isinstance(key, exp.In) and key.expressions]
    chosen_by = merged((in_names, values_of(listed_keys, scope).through(Kind.CONDITIONAL)))
    if group := node.args.get("group"):
        parts = [columns_of(each, scope) for each in group.expressions]
        kept = Relation(tuple(column for part in parts for column in part.columns))
        kept = kept.doubted() if any(part.unlisted for part in parts) else kept
    else:
        kept = source.without(_names_in([*aggregates, *unlisted_keys, *listed_keys]))
    suffixes = [f"_{fold_case(each.alias)}" for each in aggregates if each.alias]
    if keys and scope.context.is_duckdb and len(suffixes) == len(aggregates) > 1:
        groups = [([each], suffix) for each, suffix in zip(aggregates, suffixes, strict=True)]
    else:
        groups = [(aggregates, "")]
    taken = frozenset(fold_case(column.name) for column in kept.columns if column.is_certain)
    new = [
        Unlisted(None, merged((values_of(nodes, scope), chosen_by)), taken, suffix)
        for nodes, suffix in groups
    ]
    grouped_by = merged(column.value for column in kept.columns).through(Kind.GROUP_BY)
    return Relation(kept.columns, (*kept.unlisted, *new), merged((source.rows, grouped_by)))


def _unpivot(node: Node, scope: Scope) -> Relation:
    if node.this is None:
        (field,) = node.args["fields"]
        items, label, names = field.expressions, field.this.name, node.expressions
    elif into := node.args.get("into"):
        items, label, names = node.expressions, into.this.name, into.expressions
    else:
        items, label, names = node.expressions, "name", [exp.to_identifier("value")]
    names = [name.name for each in names for name in _items(each)]
    rows: list[list[Column]] = []
    used = _names_in(item for item in items if not item.find(exp.Columns, exp.Star))
    is_sure = not node.alias_column_names  # with these, DuckDB renames the wrong columns
    for item in items:
        bare = item.this if isinstance(item, exp.Alias | exp.PivotAlias) else item
        parts = [columns_of(each, scope) for each in _items(bare)]
        columns = [column for part in parts for column in part.columns]
        used += [column.name for column in columns]
        # DuckDB reads a string in this list as a column's name.
        is_sure &= not any(part.unlisted for part in parts) and all(
            c.value.paths or c.name for c in columns
        )
        rows += [[column] for column in columns] if len(names) == 1 else [columns]
    is_sure &= all(len(row) == len(names) for row in rows)
    values = [
        Column(name, merged(row[at].value for row in rows if at < len(row)).through(Kind.IDENTITY))
        for at, name in enumerate(names)
    ]
    kept = scope.joined.without(used)
    result = Relation((*kept.columns, Column(label, CONSTANT), *values), kept.unlisted, kept.rows)
    # Other databases put the new columns in another order.
    if is_sure and scope.context.dialect not in ("duckdb", "snowflake", "spark", "databricks"):
        return Relation(result.columns, (*result.unlisted, Unlisted()), result.rows)
    return result if is_sure else result.doubted()


def _items(node: Node) -> list[Node]:
    return list(node.expressions) if isinstance(node, exp.Tuple) else [node]


def _names_in(nodes: Iterable[Node]) -> list[str]:
    """Return the names that may be those of the columns that some expressions use."""
    found = (each for node in nodes for each in node.find_all(exp.Column, exp.Dot))
    return [part for each in found for part in dotted_name(each) or dotted_name(each.this)]
