"""Tells from a mask's SQL expression which paths it really hides. No I/O.

An expression holds constants, so only column names leave this module, and no error quotes it.
"""

import re
from collections.abc import Iterator, Sequence

from acl_lineage_pipeline._model.columns import parts_of
from acl_lineage_pipeline._model.names import quoted

Tokens = Sequence[str]

_TOKEN = re.compile(r"""'(?:[^']|'')*+'|"(?:[^"]|"")*+"|[\w$]++|:=|::|=>|\S""")
_NAME = re.compile(r'(?!(?:null|true|false)\Z)[^\W\d][\w$]*|".+"', re.IGNORECASE | re.DOTALL)
_KEEPS_THE_VALUE = {
    *("cast", "try_cast", "trim", "ltrim", "rtrim"),
    *("lower", "upper", "lcase", "ucase", "coalesce", "ifnull", "nvl"),
}
_MAX_DEPTH = 32


def list_items(text: str) -> list[str]:
    """Split a column list at the commas that are outside quotes and brackets."""
    return [" ".join(item) for item in _split(_TOKEN.findall(text), ",") if item]


def excluded_names(text: str) -> list[str] | None:
    """Return the names in `* EXCLUDE (a, b)`, none for `*`, and `None` for any other list."""
    tokens = _TOKEN.findall(text)
    if tokens[:1] != ["*"]:
        return None
    return [_unquoted(token) for token in tokens[2:] if _NAME.fullmatch(token)]


def is_copy(expression: str) -> bool:
    """Whether an expression only casts a column, trims it, changes its case or fills its NULLs."""
    return bool(_copied_path(_TOKEN.findall(expression)))


def item_tags(item: str) -> dict[str, str]:
    """Return `visible` or `masked` for each path that one item of a column or mask list names.

    `ssn` is visible, `ssn AS NULL` and `ssn = NULL` are masked, and
    `address AS struct_update(address, zip := NULL)` masks only `address.zip`.
    Raises `ValueError` if the item does not start with a column's name.
    """
    tokens = _TOKEN.findall(item)
    end = next((at for at, t in enumerate(tokens) if t.lower() in ("as", "=")), len(tokens))
    if not (path := _path(tokens[:end])):
        raise ValueError("an item of a column or mask list does not start with a column's name")
    return dict(_tags(path, tokens[end + 1 :] or tokens[:end]))


def _tags(path: str, expression: Tokens, depth: int = 0) -> Iterator[tuple[str, str]]:
    function, arguments = _call(expression)
    if function == "struct_update" and parts_of(_copied_path(arguments[0])) == parts_of(path):
        yield path, "visible"
        members = arguments[1:]
    else:
        yield path, "visible" if parts_of(_copied_path(expression)) == parts_of(path) else "masked"
        members = arguments if function in ("struct_pack", "{") else []
    for member in filter(None, members):
        value = member[2:] if depth < _MAX_DEPTH else ()
        yield from _tags(f"{path}.{quoted(_unquoted(member[0]))}", value, depth + 1)


def _copied_path(expression: Tokens) -> str:
    """Return the path whose values the expression passes on, or "" if it computes others."""
    for _ in range(_MAX_DEPTH):
        expression, *casts = _split(expression, "::")
        if not all(
            token.isidentifier() or token.isdigit() or token in "(),[]"
            for cast in casts
            for token in cast
        ):
            break
        function, arguments = _call(expression)
        if function != "(" and function not in _KEEPS_THE_VALUE:
            return _path(expression)
        expression = _split(_split(arguments[0], "as")[0], "from")[-1]  # trim(BOTH FROM x)
    return ""


def _call(tokens: Tokens) -> tuple[str, list[Tokens]]:
    """Split `f(a, b)`, `(a)` or `{a, b}` into `f`, `(` or `{`, and the arguments."""
    start = 0 if tokens[:1] in (["("], ["{"]) else 1
    if len(tokens) < start + 2 or tokens[start] not in ("(", "{"):
        return "", [()]
    depths = list(_depths(tokens[start:]))
    if depths[-1] or not all(depths[:-1]):  # the bracket closes early, as in `f(a) + g(b)`
        return "", [()]
    return tokens[0].lower(), _split(tokens[start + 1 : -1], ",")


def _split(tokens: Tokens, separator: str) -> list[Tokens]:
    parts: list[list[str]] = [[]]
    for token, depth in zip(tokens, _depths(tokens), strict=True):
        if not depth and token.lower() == separator:
            parts.append([])
        else:
            parts[-1].append(token)
    return [*parts]


def _depths(tokens: Tokens) -> Iterator[int]:
    """Yield how many brackets are open after each token."""
    depth = 0
    for token in tokens:
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        yield depth


def _path(tokens: Tokens) -> str:
    """Join `a . "b c"` into a field path, or return "" if the tokens are anything else."""
    steps = _split([token for token in tokens if token not in ("[", "]")], ".")
    if not all(len(step) == 1 and _NAME.fullmatch(step[0]) for step in steps):
        return ""
    return ".".join(quoted(_unquoted(step[0])) for step in steps)


def _unquoted(token: str) -> str:
    quote = token[0]
    return token[1:-1].replace(quote * 2, quote) if quote in "'\"" else token
