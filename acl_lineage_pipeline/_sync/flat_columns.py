"""Column names for a backend that holds a flat list, with one column for each path."""

import re
from collections.abc import Callable, Collection

from .._model import Wanted
from .._model.datasets import field_finder
from ..facts import Field

_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')


class FlatColumns:
    """Matches a dataset's paths to the column names that a backend shows, ignoring case.

    `fit` turns a path into a name that the backend can hold.
    """

    def __init__(self, wanted: Wanted, shown: Collection[str], fit: Callable[[str], str]) -> None:
        paths = wanted.paths
        self.names = {path: fit(_unquoted(path, paths.by_path)) for path in paths.by_path}
        """The name to show, for each of the dataset's paths."""
        self.shown_as = {path: name for path, name in self.names.items() if name in shown}
        """The name that the backend shows for a path now, which may differ in case."""
        taken = set(self.shown_as.values())
        for name in shown:
            field = None if name in taken else paths.find(name)
            if field and field.path not in self.shown_as:
                self.shown_as[field.path] = name
                taken.add(name)
                if not wanted.columns_complete:
                    self.names[field.path] = name
        others = () if wanted.columns_complete else (name for name in shown if name not in taken)
        self.kept = [name for name in others if not wanted.may_remove_column(name)]
        """The backend's other columns, which the state does not list and may not remove."""


def nearest_column(names: Collection[str]) -> Callable[[str], str | None]:
    """Return a function from a path to its column among `names`, or `None` if it has none.

    A member of a struct that `names` lacks gives the nearest column that contains it.
    """
    find = field_finder(map(Field, sorted(names)))

    def column(path: str) -> str | None:
        field = find(path)
        return field.path if field else None

    return column


def _unquoted(path: str, others: Collection[str]) -> str:
    """Remove the quotes of a column named `a.b`, unless a struct `a` has a member `b` too."""
    if '"' not in path:
        return path
    plain = _QUOTED.sub(lambda match: match[1].replace('""', '"'), path)
    return path if plain in others else plain
