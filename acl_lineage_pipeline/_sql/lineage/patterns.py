"""Evaluates the patterns and conditions by which DuckDB picks columns by their names."""

import re
from collections.abc import Callable

from sqlglot import exp

from .parsing import Node
from .scopes import Context

# What RE2 and Python read alike. No group repeats, so matching takes polynomial time.
_PLAIN_REGEX = re.compile(
    r"(?:\(\?i\))?(?:[()|^$]|(?:[\w .,:-]|\\[dw._$]|\[\^?[\w-]+\])[*+?]?)*+", re.ASCII
)
_MAX_CHOICES = 4
_FUNCTIONS: dict[str, Callable[[str, str], bool]] = {
    "contains": str.__contains__,
    "ends_with": str.endswith,
    "suffix": str.endswith,
    "starts_with": str.startswith,
    "prefix": str.startswith,
}
_CASES: dict[str, Callable[[str], str]] = {"lower": str.lower, "upper": str.upper}


class UnknownPatternError(Exception):
    """We cannot tell, safely and quickly, which names a pattern picks."""


def search(pattern: str, name: str, context: Context) -> re.Match[str] | None:
    """Search a column's name for a regular expression, as `COLUMNS('pattern')` does."""
    repeats = pattern.count("*") + pattern.count("+")
    choices = repeats + pattern.count("?") + pattern.count("(")
    if choices > _MAX_CHOICES or not (_PLAIN_REGEX.fullmatch(pattern) and name.isascii()):
        raise UnknownPatternError
    context.spend(
        1 + len(name) ** (repeats + 1) * (1 + pattern.count("|")) ** pattern.count("(") // 10_000
    )
    try:
        return re.search(pattern, name)
    except re.error:
        raise UnknownPatternError from None


def holds(condition: Node, name: str, context: Context) -> bool:
    """Evaluate a condition such as `c LIKE 'a%'` or `* GLOB 'a*'` for a column's name."""

    def text(node: Node) -> str:
        if isinstance(node, exp.Literal) and node.is_string:
            return str(node.this)
        if isinstance(node, exp.Column | exp.Identifier | exp.Star):
            return name
        if isinstance(node, exp.Anonymous) and node.name.lower() in _CASES and name.isascii():
            return _CASES[node.name.lower()](text(*node.expressions))
        raise UnknownPatternError

    def matches(pattern: str) -> bool:
        return search(pattern, text(condition.this), context) is not None

    context.spend(1)
    match condition:
        case exp.Paren():
            return holds(condition.this, name, context)
        case exp.Not():
            return not holds(condition.this, name, context)
        case exp.And() | exp.Or():
            sides = [holds(side, name, context) for side in (condition.left, condition.right)]
            return all(sides) if isinstance(condition, exp.And) else any(sides)
        case exp.EQ() | exp.NEQ():
            return (text(condition.left) == text(condition.right)) == isinstance(condition, exp.EQ)
        case exp.In() if condition.expressions:
            result = text(condition.this) in map(text, condition.expressions)
        case exp.Like() | exp.ILike():
            flags = "(?i)" if isinstance(condition, exp.ILike) else ""
            result = matches(flags + _as_regex(text(condition.right), "%", "_"))
        case exp.Glob():
            result = matches(_as_regex(text(condition.right), "*", "?"))
        case exp.RegexpFullMatch() | exp.SimilarTo():
            result = matches(f"^({text(condition.expression)})$")
        case exp.Anonymous() if condition.name.lower() in _FUNCTIONS:
            if len(condition.expressions) != 2:
                raise UnknownPatternError
            return _FUNCTIONS[condition.name.lower()](*map(text, condition.expressions))
        case exp.Dot() if isinstance(call := condition.expression, exp.Anonymous):
            arguments = [each.copy() for each in (condition.this, *call.expressions)]
            return holds(exp.Anonymous(this=call.name, expressions=arguments), name, context)
        case _:
            raise UnknownPatternError
    return result != bool(condition.args.get("negate"))


def _as_regex(pattern: str, any_text: str, any_character: str) -> str:
    if not re.fullmatch(rf"[\w {any_text}{any_character}]*", pattern):
        raise UnknownPatternError
    return "^" + pattern.replace(any_character, ".").replace(any_text, ".*") + "$"
