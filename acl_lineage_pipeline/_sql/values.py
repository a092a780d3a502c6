"""Finds the names that DuckDB takes for values, such as `FROM "x.csv"` and `(TOKEN abc)`.

DuckDB reads a name as a string wherever no column could be meant. This follows brackets and a few
keywords to find those places. It is no parser, and in doubt it hides a name.
"""

import enum
import functools
import re
from collections.abc import Iterator, Sequence

import attrs

_MAX_CACHED_LENGTH = 4096
_PART = r"""(?:(?:"[^"]*+")++|(?:`[^`]*+`)++|[A-Za-z_\x80-\U0010ffff][\w$\x80-\U0010ffff]*+)"""
_TOKEN = re.compile(
    rf"(?P<name>{_PART}(?:\s*+\.\s*+{_PART})*+)|\$\w++|\?[0-9]*+|::|:=|=>|\S", re.ASCII
)
_EXTENSIONS = (
    "csv|tsv|parquet|json|jsonl|ndjson|geojson|gz|zst|xlsx?|avro|arrows?|orc|lance|vortex"
    "|db|ddb|duckdb|sqlite3?|shp|gpkg|fgb|pbf"
)
_FILE = re.compile(rf"""[/\\?*]|\.[\s"`]*+(?:{_EXTENSIONS})["`]?\Z|\A"[^".]*+\.[^"]*+"\Z""")

# Most statements need no closer look, and these two tell so from their lower-case text.
_PLAIN_START = re.compile(r"\s*+(?:select|insert|update|delete|merge|with|from|create table)\b")
_SUSPECT = re.compile(rf"""["`;]|\.\s*+(?:{_EXTENSIONS})\b""")
_CALL_AFTER = re.compile(r"(?:from|join|using|lateral|[,:])[\s(]*+[^\s(),:]*+\s*+\(|with\s*+\(")

_KEYWORDS = frozenset(
    {"and", "array", "as", "case", "default", "else", "end", "false", "from", "in", "is"}
    | {"not", "null", "or", "then", "to", "true", "when", "with"}
)
_QUERY_STARTS = frozenset(("select", "from", "with"))
_CLAUSES = frozenset(
    {"select", "where", "group", "having", "qualify", "window", "order", "limit", "returning"}
    | {"union", "except", "intersect"}
)
_TAKE_A_TABLE = frozenset(("table", "describe", "desc", "summarize", "show"))
_PIVOTS = frozenset(("pivot", "pivot_wider"))
_UNPIVOTS = frozenset(("unpivot", "pivot_longer"))
_NOT_FUNCTIONS = (
    _QUERY_STARTS | _TAKE_A_TABLE | _PIVOTS | _UNPIVOTS | {"join", "using", "lateral", "values"}
)
_FUNCTIONS_WITH_FROM = frozenset(("extract", "substring", "trim", "overlay"))
_FUNCTIONS_OF_COLUMNS = frozenset(("unnest", "range", "generate_series", "json_each", "json_tree"))
_OPTIONS_THAT_CHOOSE = frozenset(("type", "format", "provider", "compression"))
_FLAGS = frozenset(("header", "read_only", "read_write", "overwrite", "append"))
_COMMAND_WORDS = frozenset(
    {"or", "replace", "if", "not", "exists", "database", "as", "to", "from", "with", "header"}
)


class _Inside(enum.Enum):
    QUERY = enum.auto()
    ARGUMENTS = enum.auto()
    """The arguments of a table function: values, and the names of parameters."""
    OPTIONS = enum.auto()
    PIVOT_VALUES = enum.auto()
    VALUES = enum.auto()


@attrs.define
class _Brackets:
    """Which kind of clause is being read, at one depth of brackets."""

    inside: _Inside = _Inside.QUERY
    opened_by: str = ""
    table_is_next: bool = False
    in_from: bool = False
    using_names_a_table: bool = False
    in_copy: bool = False
    in_pivot: bool = False
    in_unpivot: bool = False
    in_unpivot_list: bool = False


def without_value_names(sql: str) -> str:
    """Replace each name that DuckDB takes for a value with `?`. `sql` has no constants left."""
    result = _cached(sql) if len(sql) <= _MAX_CACHED_LENGTH else _hide_values(sql)
    return sql if result == sql else result


def _hide_values(sql: str) -> str:
    if _is_plain(sql.lower()):
        return sql
    pieces: list[str] = []
    position = 0
    for tokens in _statements(sql):
        for index in sorted(_Statement(tokens).values):
            pieces += (sql[position : tokens[index].start()], "?")
            position = tokens[index].end()
    return "".join(pieces) + sql[position:] if pieces else sql


# Without their constants, the same few statements come again and again.
_cached = functools.lru_cache(maxsize=512)(_hide_values)


def _is_plain(lowered: str) -> bool:
    """Tell quickly whether a statement is of the usual kind, in which no name can be a value."""
    if not _PLAIN_START.match(lowered) or _SUSPECT.search(lowered):
        return False
    if "pivot" in lowered or "copy" in lowered:
        return False
    starts = [at for word in ("from", "using", "with") if (at := lowered.find(word)) >= 0]
    if not starts or lowered.find("(", min(starts)) < 0:
        return True
    return "((" not in lowered and not _CALL_AFTER.search(lowered, min(starts))


def _statements(sql: str) -> Iterator[list[re.Match[str]]]:
    tokens: list[re.Match[str]] = []
    for token in _TOKEN.finditer(sql):
        if token[0] == ";":
            yield tokens
            tokens = []
        else:
            tokens.append(token)
    yield tokens


class _Statement:
    """Reads one statement's tokens, and collects in `values` the indices of those to hide."""

    def __init__(self, tokens: Sequence[re.Match[str]]) -> None:
        self.values: set[int] = set()
        self._end = len(tokens)
        # Padded, so that a look to either side needs no check of the index.
        self._words = [token[0].lower() for token in tokens] + [""] * 6
        self._is_name = [token.lastgroup == "name" for token in tokens] + [False] * 6
        self._read_command(self._start())

    def _start(self) -> int:
        """Return the index at which the statement proper begins, after EXPLAIN or PREPARE."""
        words, start = self._words, 0
        while True:
            if words[start] == "prepare" and words[start + 2] == "as":
                start += 3
            elif words[start] in ("explain", "analyze", "analyse", "force"):
                start += 1
                if words[start] == "(" and words[start + 1] not in (*_QUERY_STARTS, "("):
                    start = self._find((")",), start + 1) + 1
            else:
                return start

    def _read_command(self, start: int) -> None:
        words = self._words
        command = words[start]
        if command in ("set", "pragma", "call"):
            scoped = words[start + 1] in ("variable", "global", "session", "local", "time")
            rest = start + (3 if scoped and self._is_name[start + 2] else 2)
            self._read(rest, self._end, _Inside.VALUES)
        elif command in ("attach", "connect", "load", "install", "export", "import"):
            self._read_target_and_options(start + 1)
        elif command == "copy":
            direction = self._find(("to", "from"), start + 1)
            self._read(start + 1, direction, _Inside.QUERY)
            self._read_target_and_options(direction + 1)
        elif command == "create" and _creates_secret(words[start + 1 : start + 5]):
            options = self._find(("(",), start)
            self._read(options + 1, self._end, _Inside.OPTIONS)
        else:
            self._read(0, self._end, _Inside.QUERY)

    def _find(self, wanted: Sequence[str], start: int) -> int:
        """Return the index of the first of these words outside further brackets, or the end."""
        depth = 0
        for index in range(start, self._end):
            word = self._words[index]
            if depth == 0 and word in wanted:
                return index
            depth += (word == "(") - (word == ")")
        return self._end

    def _read_target_and_options(self, start: int) -> None:
        """Hide the path and the options' values in a command such as ATTACH or COPY."""
        words, index = self._words, start
        while index < self._end:
            if words[index] == "(":
                close = self._find((")",), index + 1)
                is_last = close + 1 >= self._end and index > start
                self._read(index + 1, close, _Inside.OPTIONS if is_last else _Inside.VALUES)
                index = close
            elif self._is_name[index] and words[index] not in _COMMAND_WORDS:
                is_alias = words[index - 1] == "as" and words[index + 1] in ("(", "")
                if not is_alias:
                    self.values.add(index)
            index += 1

    def _read(self, start: int, end: int, inside: _Inside) -> None:
        """Find the values in a range of tokens, which begins in a clause of the given kind."""
        stack = [_Brackets(inside)]
        for index in range(start, end):
            word, here = self._words[index], stack[-1]
            if word in ("(", "[", "{"):
                stack.append(self._open(index, here))
            elif word in (")", "]", "}"):
                if len(stack) > 1:
                    stack.pop()
            elif here.inside is _Inside.QUERY:
                self._follow_query(index, here)
            elif self._is_name[index] and not self._is_syntax(index, here.inside):
                self.values.add(index)

    def _open(self, index: int, outer: _Brackets) -> _Brackets:
        """Decide which kind of clause the bracket at `index` opens."""
        before, bracket, after = self._words[index - 1], self._words[index], self._words[index + 1]
        at_table, outer.table_is_next = outer.table_is_next, False
        if bracket == "(" and after in _QUERY_STARTS:
            return _Brackets()
        if before in ("as", "materialized") and after == "copy":
            return _Brackets(outer.inside, in_copy=True)
        if outer.inside is not _Inside.QUERY:
            return _Brackets(_Inside.VALUES)
        if at_table and self._is_table_function(index - 1):
            takes_columns = before in _FUNCTIONS_OF_COLUMNS
            return _Brackets(_Inside.QUERY if takes_columns else _Inside.ARGUMENTS)
        if before == "in" and outer.in_pivot:
            return _Brackets(_Inside.PIVOT_VALUES)
        if before == "with" and bracket == "(":
            return _Brackets(_Inside.OPTIONS)
        return _Brackets(
            opened_by=before,
            table_is_next=at_table,
            in_from=at_table,
            in_pivot=before in _PIVOTS,
            in_unpivot=before in _UNPIVOTS or before == "nulls",
            in_unpivot_list=before == "in" and outer.in_unpivot,
        )

    def _is_table_function(self, index: int) -> bool:
        return (
            self._is_name[index]
            and self._words[index + 1] == "("
            and self._words[index] not in _NOT_FUNCTIONS
            and self._words[index - 1] != "table"
        )

    def _follow_query(self, index: int, here: _Brackets) -> None:
        """Take one token of a query: note which clause it starts, and hide it if it is a file."""
        before, word, after = self._words[index - 1], self._words[index], self._words[index + 1]
        at_table, here.table_is_next = here.table_is_next, False
        is_copied_file = before == "copy" and self._is_name[index] and _FILE.search(word)
        if "://" in word or is_copied_file or (here.in_unpivot_list and self._is_label(index)):
            self.values.add(index)
        if here.in_copy and word in ("to", "from"):
            here.inside = _Inside.VALUES
        elif word == "from":
            if before != "distinct" or self._words[index - 2] not in ("is", "not"):
                here.table_is_next = here.in_from = here.opened_by not in _FUNCTIONS_WITH_FROM
        elif word == "join" or (word == "using" and here.using_names_a_table):
            here.table_is_next = here.in_from = True
        elif word == ",":
            here.table_is_next = here.in_from
        elif word in _CLAUSES or (word == "set" and before == "update"):
            here.in_from = here.in_unpivot_list = False
        elif word in _PIVOTS or word in _UNPIVOTS:
            follows_a_table = here.in_from and not at_table  # then its own brackets hold the rest
            if not follows_a_table:
                here.table_is_next, here.in_from = True, False
                here.in_pivot, here.in_unpivot = word in _PIVOTS, word in _UNPIVOTS
        elif word in ("on", "into") and here.in_unpivot and not here.in_from:
            here.in_unpivot_list = word == "on"
        elif word in _TAKE_A_TABLE and not (word == "desc" and after in (",", ")")):
            here.table_is_next = True
        elif word in ("delete", "merge") and after in ("from", "into"):
            here.using_names_a_table = True
        elif at_table:
            is_prefix = word in ("lateral", "only", ":") or after == ":"
            here.table_is_next = is_prefix or self._is_table_function(index)
            here.in_from = here.in_from and (word, before, after) != ("values", "(", "(")
            if self._is_name[index] and _FILE.search(word):
                self.values.add(index)

    def _is_label(self, index: int) -> bool:
        """Tell whether a name is a column's alias in UNPIVOT, which writes it into the rows."""
        before, word = self._words[index - 1], self._words[index]
        if not self._is_name[index] or word in ("as", "into") or word in _CLAUSES:
            return False
        follows_column = before == ")" or (self._is_name[index - 1] and before != "on")
        return follows_column or self._words[index + 1] == ":"

    def _is_syntax(self, index: int, inside: _Inside) -> bool:
        """Tell whether a name among values is a keyword, a function or a parameter instead."""
        before, word, after = self._words[index - 1], self._words[index], self._words[index + 1]
        if word in _KEYWORDS or before == "::" or after == ":=" or (word, after) == ("map", "{"):
            return True
        if after == "(":
            return word.isidentifier()
        if inside is _Inside.PIVOT_VALUES:
            return before == "as"
        starts_item = before in ("(", ",")
        if inside is _Inside.ARGUMENTS:
            return starts_item and after in ("=", "=>")
        if inside is _Inside.OPTIONS and word.isidentifier():
            has_value = self._is_name[index + 1] or after in ("?", "=", "[", "{", "*")
            return (has_value or word in _FLAGS) if starts_item else before in _OPTIONS_THAT_CHOOSE
        return False


def _creates_secret(words: Sequence[str]) -> bool:
    modifiers = ("or", "replace", "persistent", "temporary", "temp")
    return next((word for word in words if word not in modifiers), "") == "secret"
