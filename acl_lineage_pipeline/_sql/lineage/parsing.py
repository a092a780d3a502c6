"""Parses SQL with sqlglot, within limits, into a tree that stays close to the text."""

import inspect
import logging
import re
import threading
from functools import cache
from typing import Any, NamedTuple

from sqlglot import Dialect, TokenType, exp

from .relations import Name

MAX_LENGTH = 500_000
_MAX_NODES = 200_000
_NODES_PER_TOKEN = 10
"""Stops the parser's backtracking, which is exponential on some statements."""
_TAKES_A_DATE_PART = re.compile(r"DATE|TIME|LAST_DAY|TRUNC")
_QUOTES_DATE_PARTS = ("athena", "duckdb", "oracle", "postgres", "presto", "sqlite", "trino")
_PLAIN_CALL = re.compile(r"(?:ARG_?)?M(?:AX|IN)(?:_BY|_NULL)?|(?:APPROX_)?QUANTILE\w*")
"""These have a parser of their own in sqlglot, and no syntax of their own."""
_WRITES = (exp.Into, exp.Insert, exp.Update, exp.Merge, exp.Delete, exp.Copy)
_NOTABLE = (exp.Table, exp.Columns, *_WRITES)
_DOT = TokenType.DOT
_NAMES = frozenset({TokenType.VAR, TokenType.IDENTIFIER})
_ENDS_AN_ARGUMENT = frozenset({TokenType.COMMA, TokenType.R_PAREN})
_ENDS_AN_EXPRESSION = _ENDS_AN_ARGUMENT | {
    TokenType[name] for name in ("ALIAS", "FROM", "WHEN", "THEN", "ELSE", "END")
}

Node = Any
"""A node of sqlglot's tree, whose parts are untyped."""

_log = logging.getLogger("acl_lineage_pipeline.sql")
_parsing = threading.local()
# sqlglot's warnings quote the statement, constants included.
logging.getLogger("sqlglot").addFilter(lambda _: not getattr(_parsing, "active", False))


class Script(NamedTuple):
    """One or more parsed statements."""

    statements: list[Node]
    dialect: str
    tables: tuple[Name, ...]
    """The tables whose columns `trace` may need. Names of CTEs are among them."""
    targets: tuple[Name, ...]
    """The tables that the statements create or write."""
    has_columns_expression: bool
    is_query: bool
    """It only reads."""
    nodes: list[Node]
    """Every node of the statements."""

    def release(self) -> None:
        """Break the trees' cycles, so that they are freed without the garbage collector.

        The script must not be traced afterwards.
        """
        for node in self.nodes:
            node.parent = None


def parse(sql: str, dialect: str) -> Script | None:
    """Parse `sql` in one of `dialects.KNOWN`, or "". Return `None` if it is invalid or too big."""
    if len(sql) > MAX_LENGTH:
        return None
    reader = Dialect.get_or_raise(dialect or ("spark" if "`" in sql else None))
    parser_class = _parser_class(type(reader), dialect not in _QUOTES_DATE_PARTS)
    _parsing.active = True
    try:
        tokens = reader.tokenize(sql)
        limit = min(_MAX_NODES, 100 + _NODES_PER_TOKEN * len(tokens))
        parser = parser_class(dialect=reader, max_nodes=limit)
        statements = [each for each in parser.parse(tokens, sql) if each]
    except Exception:  # on odd SQL, sqlglot raises more than its own errors
        return None
    finally:
        _parsing.active = False
    tables: dict[Name, None] = {}
    targets: dict[Name, None] = {}
    nodes: list[Node] = []
    has_columns_expression = False
    is_query = all(isinstance(each, exp.Query) for each in statements)
    for statement in statements:
        target = target_of(statement)
        if target and (name := name_of(target)):
            targets[name] = None
        nodes += (own := _nodes_of(statement))
        for node in [each for each in own if isinstance(each, _NOTABLE)]:
            if isinstance(node, exp.Columns):
                has_columns_expression = True
            elif isinstance(node, _WRITES):
                is_query = False
            elif not (node is target and isinstance(statement, exp.Create)):
                tables[name_of(node)] = None
    tables.pop((), None)
    return Script(
        statements, dialect, tuple(tables), tuple(targets), has_columns_expression, is_query, nodes
    )


def _nodes_of(statement: Node) -> list[Node]:
    """List a tree's nodes depth first, in far less time than sqlglot's `walk` takes."""
    nodes: list[Node] = []
    stack = [statement]
    while stack:
        part = stack.pop()
        if type(part) is exp.Identifier:  # half of all nodes, and a leaf
            nodes.append(part)
        elif type(part) is list:
            stack += reversed(part)
        elif isinstance(part, exp.Expr):
            nodes.append(part)
            stack += reversed(part.args.values())
    return nodes


def target_of(statement: Node) -> Node | None:
    """Return the node of the table that a statement creates or writes, if there is one."""
    if not isinstance(statement, exp.Create | exp.Insert | exp.Update | exp.Merge | exp.Delete):
        return None
    target = statement.this.this if isinstance(statement.this, exp.Schema) else statement.this
    return target if isinstance(target, exp.Table) else None


def name_of(table: Node) -> Name:
    """Return the parts of a table's name, or none if it is a function or a parameter."""
    parts = table.parts
    is_plain = all(isinstance(part, exp.Identifier) for part in parts)
    return tuple(part.name for part in parts) if is_plain else ()


class _ColumnShortcut:
    """Parses a lone `a` or `t.a` without descending through every level of operators."""

    __slots__ = ()

    def _parse_disjunction(self: Any) -> Node:
        if _is_at_lone_column(self, _ENDS_AN_EXPRESSION):
            return self._parse_column()
        return super()._parse_disjunction()  # type: ignore[misc]

    def _parse_lambda(self: Any, alias: bool = False) -> Node:
        if self._next.token_type is _DOT and _is_at_lone_column(self, _ENDS_AN_ARGUMENT):
            return self._parse_column()
        return super()._parse_lambda(alias)  # type: ignore[misc]


def _is_at_lone_column(parser: Any, ends: frozenset[TokenType]) -> bool:
    """Tell whether the next tokens are `a` or `t.a`, and then one of `ends`."""
    first, after = parser._curr, parser._next
    if first.token_type not in _NAMES:
        return False
    if after.token_type is _DOT and parser._index + 3 < len(parser._tokens):
        name, after = parser._tokens[parser._index + 2 : parser._index + 4]
        if name.token_type not in _NAMES:
            return False
    if after.token_type not in ends:
        return False
    word = first.text.upper()  # some keywords have no token type of their own
    return word != "LAMBDA" and word not in parser.NO_PAREN_FUNCTION_PARSERS


@cache
def _parser_class(dialect: type[Dialect], has_date_words: bool) -> Any:
    """Make a parser that leaves function calls and lambdas as they were written.

    sqlglot rewrites calls for translation, which renames functions and can drop arguments. We keep
    that only where a bare word is no column, as `day` in `dateadd(day, 1, d)`.
    """
    base: Any = dialect.parser_class
    if not inspect.isfunction(base.parse):
        _log.error("no lineage is derived from SQL: uninstall sqlglotc, which we cannot extend")
    special = {n: p for n, p in base.FUNCTION_PARSERS.items() if not _PLAIN_CALL.fullmatch(n)}
    functions = {
        name: builder
        for name, builder in base.FUNCTIONS.items()
        if name in (*special, "COLUMNS") or (has_date_words and _TAKES_A_DATE_PART.search(name))
    }
    members = {
        "FUNCTIONS": functions,
        "FUNCTION_PARSERS": special,
        "_replace_lambda": lambda _self, body, _parameters: body,
    }
    return type("Parser", (_ColumnShortcut, base), members)


def dotted_name(node: Node) -> Name:
    """Return the parts of a name such as `t.address.city`, or none if `node` is something else."""
    if isinstance(node, exp.Identifier):
        return (node.name,)
    if isinstance(node, exp.Column) and isinstance(last := node.args.get("this"), exp.Identifier):
        if len(node.args) == 1:
            return (last.args["this"],)
        if len(node.args) == 2 and isinstance(table := node.args.get("table"), exp.Identifier):
            return table.args["this"], last.args["this"]
        return tuple(part.name for part in node.parts)
    if isinstance(node, exp.Dot) and isinstance(node.expression, exp.Identifier):
        start = dotted_name(node.this)
        return start and (*start, node.expression.name)
    return ()


def function_name(node: Node) -> str:
    """Return the lower-case name of the function that a node calls, or "" if it is no call."""
    if isinstance(node, exp.Anonymous):
        return node.name.lower()
    return str(node.sql_name()).lower() if isinstance(node, exp.Func) else ""
