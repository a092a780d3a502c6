"""Removes the constants and comments from SQL in DuckDB's dialect, which is also PostgreSQL's.

The lexer is our own because importing DuckDB for its tokenizer would cost more memory and
start-up time than the rest of the pipeline. The tests hold it to that tokenizer.
Every quantifier is possessive, so time is linear in the text.
"""

import re

from .values import without_value_names

# DuckDB turns these into spaces before it parses, though its tokenizer takes them for letters.
_UNICODE_SPACES = r"\u00a0\u2000-\u200f\u202f\u205f\u2060\u3000\ufeff"
# These look like spaces and are letters to DuckDB: what follows one may be meant as a constant.
_FALSE_SPACES = r"\x80-\x9f\u1680\u2028\u2029"
_NOT_WORD = rf"\x00-\x23\x25-\x2f\x3a-\x40\x5b-\x5e\x60\x7b-\x7f{_UNICODE_SPACES}{_FALSE_SPACES}"
_WORD_START = rf"[^0-9${_NOT_WORD}]"
_WORD_PART = rf"[^{_NOT_WORD}]"
_STRING_PREFIX = r"(?:[nNxXbB]|[uU]&)"
_DOLLAR_TAG = r"\$(?:[A-Za-z_\x80-\U0010ffff][A-Za-z0-9_\x80-\U0010ffff]*+)?+\$"
_PLAIN_STRING = r"(?:'[^']*+')++"
_ESCAPE_STRING = r"(?:'(?:[^'\\]++|\\.)*+')++"
_DECIMAL = r"\.?[0-9](?:[0-9.]++|_[0-9]|[eE][-+]?[0-9])*+(?![eE][-+])"

# DuckDB 2 quotes a name with backticks, and DuckDB 1 takes them for operators. So between two of
# them we accept only what both would leave as it is.
_KEPT = re.compile(
    rf"""(?:
        [A-Za-z_][A-Za-z0-9_]*+[ ,]++  # only for speed: the next two would take it in two turns
      | [ \t-\r!#%&()*+,:;<=>@\[\\\]^{{|}}~]++
      | (?![eE]'|{_STRING_PREFIX}'){_WORD_START}{_WORD_PART}*+
      | \.(?![0-9]) | -(?!-) | /(?!\*)
      | (?<!{_WORD_PART})(?:"[^"]*+")++(?!{_WORD_PART})
      | (?<!{_WORD_PART})`/?{_WORD_START}(?:{_WORD_PART}|[./]{_WORD_START})*+`(?!{_WORD_PART})
      | [$?][0-9]++(?!{_WORD_PART})
      | (?!{_DOLLAR_TAG})[$?](?![0-9])
    )*+""",
    re.VERBOSE,
)
_REMOVED = re.compile(
    rf"""
        (?P<number>0[xXbBoO]_?[0-9a-fA-F]{_WORD_PART}*+|{_DECIMAL})
      | (?P<string>{_STRING_PREFIX}?{_PLAIN_STRING})
      | (?P<escape_string>[eE]{_ESCAPE_STRING})
      | (?P<dollar_tag>{_DOLLAR_TAG})
      | (?P<line_comment>--[^\n\r]*+)
      | (?P<block_comment>/\*)
      | (?P<space>[{_UNICODE_SPACES}])
    """,
    re.VERBOSE | re.DOTALL,
)
_CONTINUATION = re.compile(
    rf"(?:[ \t\f{_UNICODE_SPACES}]++|--[^\n\r]*+)*+[\n\r]"
    rf"(?:[ \t-\r{_UNICODE_SPACES}]++|--[^\n\r]*+)*+({_PLAIN_STRING})"
)
_COMMENT_MARK = re.compile(r"/\*|\*/")
_WORD_CHARACTER = re.compile(_WORD_PART)
_BEFORE_A_STRING = re.compile(
    r"(?<!\w)(?:date|time|timestamp|timestamptz|interval|select|like|in|and|or|when|then|else)\Z",
    re.IGNORECASE,
)
_QUOTED_NAME = re.compile(r"""(?:"[^"]*+")++|(?:`[^`]*+`)++""")
_HOLDS_A_CONSTANT = re.compile(r"(?<!\w)'[^']*+'(?!\w)|\A.\(.*\d", re.DOTALL)


def normalize(sql: str) -> str | None:
    """Turn every value in a statement into `?`, and remove its comments.

    Text with neither is returned itself. Returns `None` if the text can be read in more than one
    way, since no part of it is then known to be free of constants.
    """
    text = _without_constants(sql)
    return text and without_value_names(without_constants_in_names(text))


def has_stray_quote(sql: str, start: int, end: int) -> bool:
    """Tell whether a word touches the quoted text `sql[start:end]`.

    That is the mark of a missing or an extra quote, as in `name = 'O'Brien' AND x = 'D'Arcy'`.
    What was meant as a value then looks like a name.
    """
    if _WORD_CHARACTER.match(sql, end):
        return True
    touches = start > 0 and _WORD_CHARACTER.match(sql, start - 1)
    return bool(touches and not _BEFORE_A_STRING.search(sql, max(0, start - 12), start))


def without_constants_in_names(sql: str) -> str:
    """Replace each quoted name that holds a constant, such as `"(ssn = '123')"`, with `?`."""
    if "'" not in sql and '"(' not in sql:
        return sql
    text = _QUOTED_NAME.sub(lambda name: "?" if _HOLDS_A_CONSTANT.search(name[0]) else name[0], sql)
    return sql if text == sql else text


def _without_constants(sql: str) -> str | None:
    pieces: list[str] = []
    position = 0
    while (start := _end_of_kept(sql, position)) < len(sql):
        token = _REMOVED.match(sql, start)
        if token is None or (end := _end_of(token)) is None:
            return None
        kept, position = sql[position:start], end
        if token.lastgroup in ("line_comment", "block_comment", "space"):
            # One space stays, or the neighbours could join into a new token.
            gap = "" if sql[position : position + 1] in (" ", "\n", "\r") else " "
            pieces += (kept.rstrip(" "), gap)
        else:
            pieces += (kept, "?")
    if not pieces:
        return sql
    pieces.append(sql[position:])
    return "".join(pieces).strip()


def _end_of_kept(sql: str, position: int) -> int:
    kept = _KEPT.match(sql, position)
    return kept.end() if kept else position


def _end_of(token: re.Match[str]) -> int | None:
    """Return where a constant or a comment really ends, or `None` if that is in doubt."""
    sql, end = token.string, token.end()
    match token.lastgroup:
        case "string" | "escape_string":
            while continued := _CONTINUATION.match(sql, end):
                # DuckDB 1 carries an E-string's escapes into its continuation; DuckDB 2 does not.
                if token.lastgroup == "escape_string" and "\\'" in continued[1]:
                    return None
                end = continued.end()
            if has_stray_quote(sql, token.start(), end):
                return None
        case "dollar_tag":
            closing = sql.find(token[0], end)
            if closing < 0:
                return None
            end = closing + len(token[0])
        case "block_comment":
            depth = 1
            while depth:
                mark = _COMMENT_MARK.search(sql, end)
                if mark is None:
                    return None
                depth += 1 if mark[0] == "/*" else -1
                end = mark.end()
    return end
