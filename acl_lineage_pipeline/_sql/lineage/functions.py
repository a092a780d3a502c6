"""What we know of SQL functions by their names."""

import re
from functools import cache
from importlib.resources import files

from sqlglot import Dialect, exp

from .relations import Kind

_READS_OTHER_DATA = frozenset(
    {"current_setting", "eval", "getvariable", "identifier", "java_method", "reflect"}
)
_WINDOW_VALUES = frozenset({"first_value", "lag", "last_value", "lead", "nth_value"})
_MORE_AGGREGATES = frozenset(
    {"arbitrary", "argmax", "argmin", "bit_and", "bit_or", "bit_xor", "bool_and", "bool_or"}
    | {"collect_list", "collect_set", "entropy", "histogram", "list", "listagg", "mad", "max_by"}
    | {"mean", "min_by", "product", "quantile_cont", "quantile_disc", "string_agg"}
)
_RETURNS_A_LIST = re.compile(
    r"(?:list|array)_(?:value|transform|filter|sort|distinct|concat|agg|zip|slice)|list|range"
    r"|generate_series|(?:str|string)_split(?:_regex)?|split|regexp_extract_all|map_(?:keys|values)"
)
_TAKES_A_LAMBDA = re.compile(r"(?:list_|array_)?(?:transform|filter|reduce|apply)")

BUILT_IN_SCHEMAS = frozenset({"main", "net", "pg_catalog", "safe", "system"})


def is_built_in(function: str, dialect: str) -> bool:
    """Tell whether a function is the database's own, and computes from its arguments alone."""
    return function in _built_in(dialect)


def kind_of(function: str) -> Kind:
    """Return the subtype of the edges through a function."""
    return Kind.AGGREGATION if function in _aggregates() else Kind.TRANSFORMATION


def returns_a_list(function: str) -> bool:
    """Tell whether a function is known to return a list, and so no struct."""
    return bool(_RETURNS_A_LIST.fullmatch(function))


def takes_a_lambda(function: str) -> bool:
    """Tell whether DuckDB reads `x -> y` in the function's second argument as a lambda."""
    return bool(_TAKES_A_LAMBDA.fullmatch(function))


@cache
def _built_in(dialect: str) -> frozenset[str]:
    # DuckDB's list also fills the gaps in sqlglot's, since most names are common to all databases.
    names = set(files(__package__).joinpath("duckdb_functions.txt").read_text().split())
    if dialect != "duckdb":
        names.update(map(str.lower, Dialect.get_or_raise(dialect or None).parser_class.FUNCTIONS))
    return frozenset(names - _READS_OTHER_DATA)


@cache
def _aggregates() -> frozenset[str]:
    classes = [each for each in exp.ALL_FUNCTIONS if issubclass(each, exp.AggFunc)]
    names = {name.lower() for each in classes for name in each.sql_names()}
    return frozenset((names | _MORE_AGGREGATES) - _WINDOW_VALUES)
