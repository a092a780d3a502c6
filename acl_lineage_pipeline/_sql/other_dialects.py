"""Removes the constants and comments from SQL that is not DuckDB's, with sqlglot's tokenizers.

A token stays only if it looks like a name, a keyword or an operator. Where a database might read
the text otherwise than the tokenizer does, we refuse the whole statement.
"""

import re

from sqlglot import Dialect, TokenType
from sqlglot.errors import SqlglotError

from .lexer import has_stray_quote, without_constants_in_names
from .values import without_value_names

_MAX_LENGTH = 200_000
"""The tokenizer reads about a million characters a second, on the event loop."""

# Other commands take values without quotes, such as `CREATE USER u IDENTIFIED BY secret`.
_KNOWN_STATEMENT = re.compile(
    r"""[\s(]*+(?:\Z|(?:
        select|with|from|values|insert|update|delete|merge|truncate|drop|use|begin|commit|rollback
      | analyze|refresh|msck|load\s++data|(?:export|import)\s++table
      | (?:create|alter|replace)\s++
        (?:(?:or|replace|alter|global|local|temp|temporary|transient|volatile|external|secure
             |materialized|dynamic|iceberg|recursive|unlogged|unique)\s++)*+
        (?:table|view|schema|database|index)
    )\b)""",
    re.IGNORECASE | re.VERBOSE,
)
_SYNTAX = re.compile(r"""[^\W\d][\w$#]*+(?:\s++[^\W\d]\w*+)*+|[^\w\s'"`\\]++""")
_COMMENT_MARK = re.compile(r"--|/\*|\*/|//")
_NESTED_COMMENT = re.compile(r"/\*(?:[^*/]++|\*(?!/)|/(?!\*))*+/\*")
# Each of these starts a string, a comment, an escape or a path in some dialect and not in another.
_DISPUTED = re.compile(r"[\\#$@\[{]|//|'''|--\S")
_FIRST_COMMENT = re.compile(r"\A\s*+/\*.*?\*/", re.DOTALL)
_QUOTED_WORD = re.compile(r'"\w++"')
_ESCAPES_DEPEND_ON_SETTINGS = ("mysql", "redshift")
_DOUBLE_QUOTES_MAY_BE_TEXT = ("sqlite", "tsql")
_REST_OF_NUMBER = re.compile(r"\w*+")


def normalize(sql: str, dialect: str) -> str | None:
    """Turn every value into `?` and remove comments. `dialect` is one of `dialects.KNOWN`, or "".

    Returns `None` if we cannot be sure which parts of the text are values.
    """
    if len(sql) > _MAX_LENGTH or _is_disputed(sql, dialect):
        return None
    try:
        # Spark's rules suit an unknown dialect: they take both kinds of quotes for strings.
        tokens = Dialect.get_or_raise(dialect or "spark").tokenize(sql)
    except SqlglotError:
        return None
    pieces: list[str] = []
    starts, position = [0], 0
    for token in tokens:
        if token.start < position or token.token_type is TokenType.HINT:
            continue
        gap, text = sql[position : token.start], sql[token.start : token.end + 1]
        position = token.end + 1
        if text[-1:] in "'\"`" and has_stray_quote(sql, token.start, position):
            return None
        if token.token_type is TokenType.IDENTIFIER and text[0] in '"`[':
            text = "?" if text[0] == '"' and dialect in _DOUBLE_QUOTES_MAY_BE_TEXT else text
        elif _QUOTED_WORD.fullmatch(text) and "." in (
            sql[token.start - 1],
            sql[position : position + 1],
        ):
            pass  # no dialect has a string in `"schema"."table"`
        elif token.token_type.name.endswith("STRING") or not _SYNTAX.fullmatch(text):
            if token.token_type is TokenType.NUMBER and (
                rest := _REST_OF_NUMBER.match(sql, position)
            ):
                position = rest.end()  # as of `0xFF`, in a dialect that has no such numbers
            text = "?"
        elif not gap and pieces and _COMMENT_MARK.fullmatch(pieces[-1][-1] + text[0]):
            return None  # a comment in another dialect
        pieces += (gap if not gap or gap.isspace() else "\n" if "\n" in gap else " ", text)
        if token.token_type is TokenType.SEMICOLON:
            starts.append(len(pieces))
    heads = ("".join(pieces[start : start + 32]) for start in starts)
    if not all(_KNOWN_STATEMENT.match(head) for head in heads):
        return None
    return without_value_names(without_constants_in_names("".join(pieces).strip()))


def _is_disputed(sql: str, dialect: str) -> bool:
    """Tell whether the database may not read the quotes and comments as the tokenizer does."""
    if _NESTED_COMMENT.search(sql):
        return True
    if not dialect:  # dbt puts JSON in a first comment
        return bool(_DISPUTED.search(_FIRST_COMMENT.sub("", sql)))
    return dialect in _ESCAPES_DEPEND_ON_SETTINGS and "\\'" in sql
