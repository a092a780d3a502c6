"""Columns, and the paths that name them and their members.

    CREATE TABLE t (address STRUCT(city TEXT), items STRUCT(price INT)[], "a.b" INT);

has the paths `address`, `address.city`, `items`, `items[].price` and `"a.b"`, spelled as the node
spells them. Paths are compared by their parts, which ignore case and list marks.
"""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence

from ..facts import Field
from .datasets import FlatField, parse_type
from .names import fold_case, quoted

Parts = tuple[str, ...]

_STEP = re.compile(r'(?:"((?:[^"]|"")*+)"((?:\[\d*\])*+)(?=\.|\Z)|([^.]*))')
_LIST_MARKS = re.compile(r"(?:\[\d*\]){1,64}\Z")
_MAX_DEPTH = 64
_has_marks = re.compile(r'[.\]"]').search


def _steps(path: str) -> list[tuple[str, int]]:
    """Split a path into its names, each with how many lists deep its members are."""
    steps: list[tuple[str, int]] = []
    position = 0
    while position <= len(path) and len(steps) < _MAX_DEPTH:
        match = _STEP.match(path, position)
        assert match  # the second branch matches anywhere
        if match[1] is not None:
            steps.append((match[1].replace('""', '"'), match[2].count("[")))
        elif match[3].endswith("]") and (marks := _LIST_MARKS.search(match[3], 1)):
            steps.append((match[3][: marks.start()], marks[0].count("[")))
        else:
            steps.append((match[3], 0))
        position = match.end() + 1
    return steps


def parts_of(path: str) -> Parts:
    """Split a path for comparison: `Items[].Price` gives `("items", "price")`."""
    return _recent_parts(path) if len(path) < 256 else _parts(path)


def _parts(path: str) -> Parts:
    if not _has_marks(path):
        return (fold_case(path),) if path else ()
    return tuple(fold_case(name) for name, _ in _steps(path))


_recent_parts = functools.lru_cache(4096)(_parts)  # names recur, and equal ones then share memory


def members_below(path: str, depth: int) -> str:
    """Return the rest of a path after its first `depth` names.

    For `items[].price` and a depth of 1, that is `[].price`.
    """
    steps = _steps(path)
    return "".join(
        f"{'[]' * steps[at - 1][1]}.{quoted(steps[at][0])}" for at in range(depth, len(steps))
    )


class Columns:
    """A dataset's fields at every depth, a parent before its members, found by any spelling."""

    def __init__(self, fields: Iterable[Field]) -> None:
        self._fields = tuple(fields)
        self._plain = {field.name for field in self._fields if not _has_marks(field.name)}
        self._by_path: dict[str, FlatField] = {}
        self._by_parts: dict[Parts, FlatField] = {}
        self._members: dict[str, list[FlatField]] = {}

    @property
    def by_path(self) -> dict[str, FlatField]:
        """Every field, by its path in the dataset's own spelling."""
        if not self._by_path:  # most facts need only `spell`, of names that are spelled right
            self._add(self._fields, "", (), ())
        return self._by_path

    def _add(self, fields: Iterable[Field], prefix: str, above: Parts, folded: Parts) -> None:
        for field in fields:
            flat = FlatField(prefix + quoted(field.name), (*above, field.name), field.type)
            if self._by_path.setdefault(flat.path, flat) is not flat:
                continue
            parts = (*folded, fold_case(field.name))
            self._by_parts.setdefault(parts, flat)
            if above:
                self._members.setdefault(self._by_parts[folded].path, []).append(flat)
            if field.fields:
                lists = "[]" * parse_type(field.type).list_depth
                self._add(field.fields, f"{flat.path}{lists}.", flat.parts, parts)

    def __iter__(self) -> Iterator[FlatField]:
        return iter(self.by_path.values())

    def find(self, path: str) -> FlatField | None:
        """Return the field at a path, in any case and with or without list marks."""
        return (
            self.by_path.get(path)
            or self._by_parts.get(parts_of(path))
            or self._by_parts.get(
                (fold_case(path),)
            )  # a name with a dot, which its sender left bare
        )

    def nearest(self, path: str) -> FlatField | None:
        """Return the field at a path, or else the nearest listed struct above it."""
        if found := self.find(path):
            return found
        parts = parts_of(path)
        above = (self._by_parts.get(parts[:depth]) for depth in range(len(parts) - 1, 0, -1))
        return next(filter(None, above), None)

    def lacks_member(self, path: str) -> bool:
        """Tell whether a path leads into a struct whose members are listed, and names none."""
        struct = None if self.find(path) else self.nearest(path)
        return struct is not None and any(self.members(struct.path))

    def spell(self, path: str) -> str:
        """Return a path as the dataset spells it, or unchanged if it has no such field."""
        found = self.find(path) if path and path not in self._plain else None
        return found.path if found else path

    def members(self, path: str) -> Iterator[FlatField]:
        """Yield the fields below a struct, at every depth."""
        for member in self._members.get(path, ()) if self.by_path else ():
            yield member
            yield from self.members(member.path)


def distinct(fields: Iterable[Field]) -> tuple[Field, ...]:
    """Keep the first field of each name, at every depth, and none that has no name."""
    once: dict[str, Field] = {}
    for field in fields:
        if field.name and field.name not in once:
            members = distinct(field.fields) if field.fields else ()
            once[field.name] = Field(field.name, field.type, members) if members else field
    return tuple(once.values())


def merged(known: tuple[Field, ...], seen: Sequence[Field]) -> tuple[Field, ...]:
    """Add to `known` the fields and members that only `seen` has, and fill in unknown types."""
    if not seen or seen == known:
        return known
    fields = list(known)
    place = {fold_case(field.name): at for at, field in enumerate(known)}
    for field in seen:
        if not field.name:
            continue
        at = place.setdefault(fold_case(field.name), len(fields))
        if at == len(fields):
            members = merged((), field.fields)
            fields.append(Field(field.name, field.type, members) if members else field)
        elif field.fields or (field.type and not fields[at].type):
            old = fields[at]
            members = merged(old.fields, field.fields) if field.fields else old.fields
            fields[at] = Field(old.name, old.type or field.type, members)
    return tuple(fields)


def with_paths(
    known: tuple[Field, ...], paths: Iterable[str], *, nested: bool
) -> tuple[Field, ...]:
    """Return `known` with an untyped field added for each path that it does not cover.

    With `nested`, which is for a node's paths, `a.b` adds a member `b` to a struct `a`. Without it,
    that is one column with a dot in its name, since other producers do not quote such names.
    """
    names = {field.name for field in known}
    unlisted = [path for path in dict.fromkeys(paths) if path not in names or _has_marks(path)]
    columns = Columns(known if unlisted else ())
    new = []
    for path in unlisted:
        if not path or columns.find(path):
            continue
        if parent := columns.nearest(path):
            if nested and parse_type(parent.type).name in ("", "STRUCT"):
                new.append(_field_at(path))
        else:
            new.append(_field_at(path) if nested else Field(path))
    return merged(known, new) if new else known


def _field_at(path: str) -> Field:
    """Build a column that holds just this path: `a.b` gives a struct `a` with a member `b`."""
    if not _has_marks(path):
        return Field(path)
    *above, (name, _) = _steps(path)
    field = Field(name)
    for name, lists in reversed(above):
        field = Field(name, "STRUCT" + "[]" * lists, (field,))
    return field
