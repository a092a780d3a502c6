"""What we know of SQL functions by their names."""

import re
from functools import cache
from importlib.resources import files

from sqlglot import Dialect, exp

from .relations import Kind, Value

_READS_OTHER_DATA = frozenset(
    {"current_setting", "eval", "getvariable", "identifier", "java_method", "reflect"}
)
_OF_JSON = (
    *("agg", "array_length", "build_array", "build_object", "extract_path", "extract_path_text"),
    *("object_agg", "object_keys", "set", "strip_nulls", "typeof"),
)
_POSTGRES = frozenset(
    {"clock_timestamp", "digest", "num_nonnulls", "num_nulls", "regexp_match", "to_jsonb"}
    | {f"{kind}_{name}" for kind in ("json", "jsonb") for name in _OF_JSON}
)
"""Common functions of PostgreSQL that neither DuckDB nor sqlglot lists."""
_WINDOW_VALUES = frozenset({"first_value", "lag", "last_value", "lead", "nth_value"})
_MORE_AGGREGATES = frozenset(
    {"arbitrary", "argmax", "argmin", "bit_and", "bit_or", "bit_xor", "bool_and", "bool_or"}
    | {"collect_list", "collect_set", "entropy", "histogram", "list", "listagg", "mad", "max_by"}
    | {"mean", "min_by", "product", "quantile_cont", "quantile_disc", "string_agg"}
    | {"arg_max_null", "arg_min_null"}
)
_RETURNS_A_LIST = re.compile(
    r"(?:list|array)_(?:value|transform|filter|sort|distinct|concat|agg|zip|slice)|list|range"
    r"|generate_series|(?:str|string)_split(?:_regex)?|split|regexp_extract_all|map_(?:keys|values)"
)
_RETURNS_TEXT = re.compile(
    r"concat_ws|format|printf|upper|lower|[lr]?trim|[lr]pad|substr(?:ing)?|replace|md5|sha\d+"
    r"|(?:array|list)_to_string|string_agg|group_concat|to_json|strftime"
)
_RETURNS_AN_ARGUMENT = frozenset(
    {"any_value", "coalesce", "first", "ifnull", "last", "max", "min", "mode", *_WINDOW_VALUES}
    | {"concat"}  # which also joins lists
)
_CHOSEN_BY_SECOND_ARGUMENT = re.compile(r"nullif|arg_?m(?:ax|in)(?:_null)?|m(?:ax|in)_by")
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


def returns_a_scalar(function: str, arguments: Value) -> bool:
    """Tell whether a function is known to return no struct, given its merged arguments."""
    if function in _RETURNS_AN_ARGUMENT:
        return arguments.is_scalar
    return bool(_RETURNS_TEXT.fullmatch(function))


def chooses_by_second_argument(function: str) -> bool:
    """Tell whether only the first argument's values reach the result, as in `arg_max(a, b)`."""
    return bool(_CHOSEN_BY_SECOND_ARGUMENT.fullmatch(function))


def takes_a_lambda(function: str) -> bool:
    """Tell whether DuckDB reads `x -> y` in the function's second argument as a lambda."""
    return bool(_TAKES_A_LAMBDA.fullmatch(function))


@cache
def _built_in(dialect: str) -> frozenset[str]:
    # DuckDB's list also fills the gaps in sqlglot's, since most names are common to all databases.
    names = set(files(__package__).joinpath("duckdb_functions.txt").read_text().split())
    names.update(("percentile_cont", "percentile_disc"))  # which DuckDB's parser renames
    if dialect == "postgres":
        names.update(_POSTGRES)
    if dialect != "duckdb":
        names.update(map(str.lower, Dialect.get_or_raise(dialect or None).parser_class.FUNCTIONS))
    return frozenset(names - _READS_OTHER_DATA)


@cache
def _aggregates() -> frozenset[str]:
    classes = [each for each in exp.ALL_FUNCTIONS if issubclass(each, exp.AggFunc)]
    names = {name.lower() for each in classes for name in each.sql_names()}
    return frozenset((names | _MORE_AGGREGATES) - _WINDOW_VALUES)
