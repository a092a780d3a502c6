"""Resolves the names in an expression, by the precedence that the databases give them."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import attrs

from ..._model.names import fold_case
from .parsing import Node
from .relations import UNKNOWN, UNKNOWN_RELATION, Candidate, Name, Relation, Table, Value, choose

_MAX_STEPS = 500_000
"""A step is about one column or path that is copied. These take a second or so."""
_NUMBERED_SUBQUERY = re.compile(r"unnamed_subquery\d+", re.IGNORECASE)
_NO_LATERAL_ALIASES = frozenset(
    {
        "athena",
        "bigquery",
        "hive",
        "mysql",
        "oracle",
        "postgres",
        "presto",
        "sqlite",
        "trino",
        "tsql",
    }
)


class TooComplexError(Exception):
    """Tracing a statement would take more time or memory than it is allowed."""


@attrs.define(kw_only=True)
class Context:
    """What is given and what is found out while one script is traced."""

    dialect: str
    tables: Mapping[Name, Table]
    has_columns_expression: bool
    subquery: "Callable[[Node, Scope], Relation]"
    expression: "Callable[[Node, Scope], Value]"
    """These two trace a query and an expression, for the modules that they themselves import."""
    certain: dict[int, dict[str, None]] = attrs.Factory(dict)
    """By table number, the columns that the script shows an incompletely known table to have."""
    written: dict[Name, tuple[Relation, bool]] = attrs.Factory(dict)
    """What earlier statements put into each table, and whether that is all that it holds."""
    read: dict[int, None] = attrs.Factory(dict)
    """The numbers of the tables that were read."""
    reads_known: bool = True
    expands_star: bool = False
    """The statement's list of columns may depend on what we know of its tables."""
    _steps: int = 0

    @property
    def is_duckdb(self) -> bool:
        return self.dialect == "duckdb"

    def stored(self, relation: Relation) -> Relation:
        """Return a query's result as a table has it: DuckDB numbers the names that repeat."""
        return relation.with_unique_names() if self.is_duckdb else relation

    def spend(self, steps: int) -> None:
        """Count work that was done. Raises `TooComplexError` past the limit."""
        self._steps += steps
        if self._steps > _MAX_STEPS:
            raise TooComplexError


class Source(NamedTuple):
    """An item of a FROM clause."""

    qualifiers: frozenset[Name]
    """What may stand before its columns' names, with the case folded."""
    relation: Relation


@attrs.frozen(kw_only=True)
class Scope:
    """The names that are visible at one place in a query."""

    context: Context
    outer: "Scope | None" = None
    ctes: Mapping[str, Relation] = attrs.Factory(dict)
    sources: tuple[Source, ...] = ()
    joined: Relation = Relation()
    """The sources as `*` sees them: a column in USING is there once."""
    aliases: dict[str, Value] = attrs.Factory(dict)
    """Of the SELECT list, as far as it has been traced."""
    in_select_list: bool = False
    parameters: Mapping[str, Value] = attrs.Factory(dict)
    """Names that hide columns: those of the enclosing lambdas, or of the result in ORDER BY."""
    windows: Mapping[str, Node] = attrs.Factory(dict)
    current_column: Value | None = None
    """What `COLUMNS(...)` stands for in this copy of the expression around it."""

    def inner(self) -> "Scope":
        """Return the empty scope of a query inside this one."""
        return Scope(context=self.context, outer=self, ctes=self.ctes)

    def source(self, qualifier: Name) -> Relation | None:
        """Return the item of this FROM clause that `qualifier` names."""
        key = tuple(map(fold_case, qualifier))
        self.context.spend(len(self.sources))
        found = [source.relation for source in self.sources if key in source.qualifiers]
        return found[0] if len(found) == 1 else found[0].doubted() if found else None

    def resolve(self, name: Name) -> Value:
        """Return the value of a dotted name: a column, an alias or a row, and then its members."""
        candidates, used = self.candidates(name)
        if not candidates or _NUMBERED_SUBQUERY.fullmatch(name[0]):
            return UNKNOWN
        value = choose(candidates)
        if len(candidates) == 1 and not candidates[0].is_certain and len(value.paths) == 1:
            (path,) = value.paths
            if fold_case(path.column) == fold_case(name[used - 1]):
                self.context.certain.setdefault(path.table, {})[path.column] = None
        for member in name[used:]:
            value = value.member(member)
        return value

    def candidates(self, name: Name) -> tuple[list[Candidate], int]:
        """Return what the start of a dotted name may refer to, and how many parts that takes."""
        key = fold_case(name[0])
        found: list[Candidate] = []
        for scope in self._outward():
            if key in scope.parameters:
                return [*found, Candidate(scope.parameters[key]), *scope._rivals(name)], 1
            for length in range(min(3, len(name) - 1), 0, -1):
                relation = scope.source(name[:length])
                if relation and (qualified := relation.candidates(name[length])):
                    # A struct column of that name further in would win.
                    if not any(each.is_listed for each in found):
                        return qualified, length + 1
                    return [Candidate(choose([*found, *qualified]))], len(name)
            if key == "alias" and name[1:] and self.context.is_duckdb:  # `alias.x` is the alias x
                aliased = scope.aliases.get(fold_case(name[1]))
                if aliased is not None and not (
                    found or any(c.is_listed for c in scope.joined.candidates(key))
                ):
                    return [Candidate(aliased)], 2
            found += scope.joined.candidates(name[0])
            if not any(each.is_certain for each in found):
                found += scope._alias_or_row(name)
            if any(each.is_certain for each in found):
                break
        return found, 1

    def _rivals(self, name: Name) -> Iterator[Candidate]:
        """Yield what DuckDB prefers to the parameter in `lambda t: t.a`: a table or a struct."""
        for scope in self._outward() if name[1:] else ():
            if table := scope.source(name[:1]):
                yield from table.candidates(name[1])
            if self.context.is_duckdb:
                yield from (c for c in scope.joined.candidates(name[0]) if not c.value.is_scalar)

    def _alias_or_row(self, name: Name) -> Iterator[Candidate]:
        key, context = fold_case(name[0]), self.context
        is_visible = not (self.in_select_list and context.dialect in _NO_LATERAL_ALIASES)
        if is_visible and key in self.aliases:
            yield Candidate(self.aliases[key], is_certain=context.is_duckdb)
        if len(name) == 1 and (relation := self.source(name)):
            context.spend(len(relation.columns))
            yield Candidate(relation.whole_row)

    def _outward(self) -> Iterator["Scope"]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.outer


def unknown_relation(scope: Scope) -> Relation:
    """Return the result of a construct that we cannot follow, which may read any table."""
    scope.context.reads_known = False
    return UNKNOWN_RELATION
