"""Field paths, compared as DuckDB compares them: by their parts, in any case."""

import functools
import re

Key = tuple[str, ...]
"""`Items[].price` is `("items", "price")`. The empty key is the whole dataset."""

KEY_SEPARATOR = "\x1f"

_NAME = re.compile(r'"((?:[^"]|"")*+)"(?=(?:\[\d*\])*+(?:\.|\Z))|([^.]*)')
_LONGEST_CACHED = 200


def key_of(path: str) -> Key:
    return (_cached_key if len(path) <= _LONGEST_CACHED else _key)(path)


def column_of(path: str) -> str:
    """What the edges are indexed by: the same for any two paths that might overlap."""
    key = key_of(path)
    return key[0].partition(".")[0] if key else ""


def tail(path: str, depth: int) -> str:
    """What follows the first `depth` names: `[].price` of `items[].price`."""
    return path[_names(path)[depth - 1][1] :]


def _key(path: str) -> Key:
    return tuple(name.lower() for name, _ in _names(path))


_cached_key = functools.lru_cache(maxsize=1 << 16)(_key)


def _names(path: str) -> list[tuple[str, int]]:
    """Each name, and where it ends."""
    names = []
    start = 0
    while start < len(path):
        match = _NAME.match(path, start)
        assert match  # the second branch matches anywhere
        if match[1] is None:
            name = _without_lists(match[2])
            names.append((name, start + len(name)))
        else:
            names.append((match[1].replace('""', '"'), match.end()))
        start = path.find(".", match.end()) + 1 or len(path)
    return names


def _without_lists(name: str) -> str:
    end = len(name)
    while name.endswith("]", 0, end) and (start := name.rfind("[", 0, end)) > 0:
        if name[start + 1 : end - 1].strip("0123456789"):
            break
        end = start
    return name[:end]
