"""What stands in for data while a statement is traced: values, columns and relations."""

import enum
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import attrs

from ..._model.names import fold_case, quoted
from ...facts import Field

Name = tuple[str, ...]
"""The parts of a dotted name."""

UNRESOLVED = ""
"""Among a value's doubts: a name that did not resolve, or a construct that we cannot follow."""
ANY_COLUMN = "*"
"""Among a value's `suspects`: we cannot even tell which columns it may come from."""

_MAX_PATHS_PER_SOURCE = 8
_NUMBERED = re.compile(r"_\d+\Z")
_NESTED_TYPE = re.compile(r"STRUCT|MAP|UNION|VARIANT|TUPLE", re.IGNORECASE)
_MADE_UP = re.compile(r"\W|\A(?:_?c(?:ol)?\d+|f\d+_|array|case|row)\Z")
"""Matches the names that databases give to columns with no alias: `max(a)`, `_c0`, `f0_`."""
_NOTHING: frozenset[str] = frozenset()


class Kind(enum.IntEnum):
    """An edge's subtype. A path of several steps has the highest kind among them."""

    IDENTITY = enum.auto()
    TRANSFORMATION = enum.auto()
    AGGREGATION = enum.auto()
    CONDITIONAL = enum.auto()
    WINDOW = enum.auto()
    SORT = enum.auto()
    GROUP_BY = enum.auto()
    FILTER = enum.auto()
    JOIN = enum.auto()

    @property
    def is_direct(self) -> bool:
        """Whether the source's data flows along it, and does not merely choose or order rows."""
        return self <= Kind.AGGREGATION


class Table(NamedTuple):
    """A dataset that a statement names."""

    number: int
    name: Name
    fields: tuple[Field, ...]
    is_complete: bool
    """If not, it may have more columns than `fields`, and lack some of those."""


class Path(NamedTuple):
    """One way in which a table's column reaches a value. An empty `column` is any column."""

    table: int
    column: str
    kind: Kind = Kind.IDENTITY
    functions: frozenset[str] = _NOTHING


class Value(NamedTuple):
    """Where the result of an expression comes from."""

    paths: frozenset[Path] = frozenset()
    doubts: frozenset[str] = _NOTHING
    """Why `paths` may lack something: `UNRESOLVED`, or the names of user-defined functions."""
    members: "tuple[Column, ...]" = ()
    """Of a struct, or of the structs in a list, where they are known."""
    is_list: bool = False
    is_scalar: bool = False
    """It is known to be no struct, and no list or map of structs."""
    field: Field | None = None
    """The table's field, with its type, of which this is a plain copy."""
    suspects: frozenset[str] = _NOTHING
    """With `doubts`, the columns of any table that it may also come from, or `ANY_COLUMN`."""

    def through(self, kind: Kind, function: str = "") -> "Value":
        """Return the value after one more step of the given kind."""
        added = frozenset((function,)) if function else _NOTHING
        paths = set()
        for table, column, earlier, functions in self.paths:
            highest = max(kind, earlier)
            kept = functions | added if highest <= Kind.AGGREGATION else _NOTHING
            paths.add(Path(table, column, highest, kept))
        return Value(_bounded(paths), self.doubts, suspects=self.suspects)

    def doubted(self, why: str = UNRESOLVED) -> "Value":
        """Return the value marked as not exact."""
        return Value(self.paths, self.doubts | {why}, suspects=self.suspects | {ANY_COLUMN})

    def or_else(self, others: Iterable["Value"]) -> "Value":
        """Return the value marked as not exact, because one of `others` may be meant instead."""
        other = merged(others)
        suspects = self.suspects | other.suspects | other.direct_sources
        return Value(self.paths, self.doubts | other.doubts | {UNRESOLVED}, suspects=suspects)

    @property
    def direct_sources(self) -> set[str]:
        """The columns whose data is known to flow into it, or `ANY_COLUMN`."""
        return {path.column or ANY_COLUMN for path in self.paths if path.kind.is_direct}

    def member(self, name: str) -> "Value":
        """Return one member of a struct. An unknown member is made from the whole struct."""
        found = [each.value for each in self.members if fold_case(each.name) == fold_case(name)]
        if len(found) == 1 and not self.is_list:
            return found[0]
        return self.through(Kind.TRANSFORMATION)

    def element(self, function: str = "") -> "Value":
        """Return an element of a list."""
        members = self.members if self.is_list else ()
        element = self.through(Kind.TRANSFORMATION, function)
        return element._replace(members=members, is_scalar=self.is_scalar)


CONSTANT = Value()
LITERAL = Value(is_scalar=True)
UNKNOWN = CONSTANT.doubted()


def merged(values: Iterable[Value]) -> Value:
    """Return a value that comes from all of `values`."""
    given = list(values)
    if len(given) < 2:
        return given[0] if given else CONSTANT
    paths, doubts, _, are_lists, are_scalars, _, suspects = zip(*given, strict=True)
    return Value(
        frozenset.union(*paths),
        frozenset.union(*doubts),
        (),
        all(are_lists),
        all(are_scalars),
        None,
        frozenset.union(*suspects) if any(doubts) else _NOTHING,
    )


def _bounded(paths: set[Path]) -> frozenset[Path]:
    """Join a source's paths into one if there are many: nested expressions can double them.

    The joined path has only the functions that all had, so it never looks better masked.
    """
    if len(paths) <= _MAX_PATHS_PER_SOURCE:
        return frozenset(paths)
    direct: dict[tuple[int, str], list[Path]] = {}
    for path in paths:
        if path.kind.is_direct:
            direct.setdefault(path[:2], []).append(path)
    for source, alike in direct.items():
        if len(alike) > _MAX_PATHS_PER_SOURCE:
            kind = min(Kind.TRANSFORMATION, *[path.kind for path in alike])
            paths.difference_update(alike)
            paths.add(Path(*source, kind, frozenset.intersection(*[p.functions for p in alike])))
    return frozenset(paths)


class Column(NamedTuple):
    """A column of a relation. An empty `name` is one that the database makes up."""

    name: str
    value: Value
    qualifier: str = ""
    """The alias of the table in FROM that it belongs to, with its case folded."""
    is_certain: bool = True
    """If not, it was only documented for a table, and may not exist."""
    shared_by: str = ""
    """If it stands for the same column of two tables in USING, the kind of join: FULL, say."""

    def may_be_called(self, name: str) -> bool:
        """Tell whether the database may make up `name` for this column, which has no alias."""
        key = fold_case(name)  # PostgreSQL names it after its function
        return bool(_MADE_UP.search(key)) or any(key in path.functions for path in self.value.paths)


class Unlisted(NamedTuple):
    """The columns of a relation whose names we do not know.

    They are either the other columns of `table`, under their own names, or all made from `value`,
    like those of a PIVOT.
    """

    table: int | None = None
    value: Value = UNKNOWN
    excluded: frozenset[str] = _NOTHING
    """Names, with their case folded, that are not among them."""
    suffix: str = ""
    """How all of their names end."""
    numbered: bool = False
    """One of them may have been renamed from `a` to `a_1`, because there was another `a`."""
    may_be_shared: bool = False
    """Some may be the keys of a NATURAL JOIN, which hide other tables' columns of their names."""

    def named(self, name: str) -> Value | None:
        """Return the value that the column `name` would have, or `None` if it cannot be here."""
        if fold_case(name) in self.excluded or not fold_case(name).endswith(self.suffix):
            return None
        if self.numbered and _NUMBERED.search(name):
            return UNKNOWN
        return (
            self.value if self.table is None else Value(frozenset({Path(self.table, quoted(name))}))
        )

    @property
    def any_column(self) -> Value:
        """A value that is made from all of these columns."""
        if self.table is None:
            return self.value
        return Value(frozenset({Path(self.table, "")})).doubted()


class Candidate(NamedTuple):
    """What a name may refer to."""

    value: Value
    is_certain: bool = True
    """It exists, so nothing of lower precedence can be meant."""
    is_listed: bool = True
    """There is some evidence that it exists."""
    name: str = ""
    """As the relation spells it."""


@attrs.frozen
class Relation:
    """A table or the result of a query."""

    columns: tuple[Column, ...] = ()
    unlisted: tuple[Unlisted, ...] = ()
    """With any, the positions of `columns` are unknown too."""
    rows: Value = CONSTANT
    """What decides which rows it has, and their order: joins, filters, grouping and sorting."""
    _by_name: dict[str, list[Column]] = attrs.field(factory=dict, init=False, eq=False)

    def candidates(self, name: str) -> list[Candidate]:
        """Return the columns, listed or not, that `name` may refer to."""
        if not self._by_name:
            for column in self.columns:
                self._by_name.setdefault(fold_case(column.name), []).append(column)
        listed = self._by_name.get(fold_case(name), ())
        unnamed = self._by_name.get("", ()) if name else ()
        if len(listed) == 1 and not (unnamed or self.unlisted):  # by far the commonest
            return [Candidate(listed[0].value, listed[0].is_certain, True, listed[0].name)]
        found = [Candidate(c.value.doubted(), False) for c in unnamed if c.may_be_called(name)]
        found += [Candidate(UNKNOWN, False, False) for each in self.unlisted if each.may_be_shared]
        if certain := [Candidate(c.value, True, True, c.name) for c in listed if c.is_certain]:
            return certain + found
        found += [Candidate(column.value, False, name=column.name) for column in listed]
        values = (each.named(name) for each in self.unlisted)
        return found + [Candidate(value, False, False) for value in values if value is not None]

    def named(self, name: str) -> Value | None:
        """Return the value of a column that is known to exist, or `None` if it cannot."""
        return choose(found) if (found := self.candidates(name)) else None

    @property
    def whole_row(self) -> Value:
        """The struct of all columns."""
        values = [c.value for c in self.columns] + [each.any_column for each in self.unlisted]
        row = merged(values).through(Kind.TRANSFORMATION)
        return row if self.unlisted else row._replace(members=self.columns)

    def without(self, names: Iterable[str]) -> "Relation":
        """Return the relation without the columns of these names."""
        gone = frozenset(map(fold_case, names))
        if not gone:
            return self
        return Relation(
            tuple(column for column in self.columns if fold_case(column.name) not in gone),
            tuple(each._replace(excluded=each.excluded | gone) for each in self.unlisted),
            self.rows,
        )

    def doubted(self) -> "Relation":
        """Return the relation with no column exact, and perhaps with more columns."""
        columns = tuple(column._replace(value=column.value.doubted()) for column in self.columns)
        return Relation(columns, (Unlisted(),), self.rows)

    def renamed(self, names: Sequence[str]) -> "Relation":
        """Return the relation with `names` for its first columns, as in `FROM t AS x(a, b)`."""
        if not names:
            return self
        if self.unlisted or len(names) > len(self.columns):
            others = self.without(names).doubted()
            return attrs.evolve(
                others, columns=(*[Column(name, UNKNOWN) for name in names], *others.columns)
            )
        first = [Column(name, c.value) for name, c in zip(names, self.columns, strict=False)]
        return Relation((*first, *self.columns[len(names) :]), rows=self.rows)

    def with_unique_names(self) -> "Relation":
        """Return the relation with repeated names numbered as DuckDB does: `a`, `a_1`, `a_2`.

        With unlisted columns we cannot tell which of two alike keeps its name, so neither is exact.
        """
        has_repeats = len({column.name.lower() for column in self.columns}) < len(self.columns)
        if not (has_repeats or self.unlisted):
            return self
        repeats = Counter(fold_case(column.name) for column in self.columns)
        numbers: dict[str, int] = {}
        columns = []
        may_repeat = len(self.unlisted) > 1
        for column in self.columns:
            key, name, value = fold_case(column.name), column.name, column.value
            while name and fold_case(name) in numbers:
                numbers[key] += 1
                name = f"{column.name}_{numbers[key]}"
            numbers[fold_case(name)] = 0
            is_alike = repeats[key] > 1 or (has_repeats and _NUMBERED.search(key))
            namesakes = [other for each in self.unlisted if name and (other := each.named(key))]
            if namesakes or (name and is_alike and self.unlisted):
                may_repeat, value = True, value.doubted() if is_alike else value.or_else(namesakes)
            columns.append(Column(name, value, column.qualifier, column.is_certain))
        unlisted = [each._replace(numbered=True) if may_repeat else each for each in self.unlisted]
        return Relation(tuple(columns), tuple(unlisted), self.rows)


UNKNOWN_RELATION = Relation(unlisted=(Unlisted(),), rows=UNKNOWN)


def choose(candidates: Sequence[Candidate]) -> Value:
    """Return the value of the only candidate, or else a guess that is marked as not exact."""
    if len(candidates) == 1:
        return candidates[0].value
    listed = merged(each.value for each in candidates if each.is_listed)
    return listed.or_else(each.value for each in candidates if not each.is_listed)


def relation_of(table: Table, certain: Iterable[str] = ()) -> Relation:
    """Return a table as a relation. `certain` are columns that the statement shows it to have."""
    columns = {fold_case(c.name): c for c in _columns(table.number, table.fields, "")}
    if table.is_complete:
        return Relation(tuple(columns.values()))
    columns = {key: column._replace(is_certain=False) for key, column in columns.items()}
    for column in _columns(table.number, map(Field, certain), ""):
        key = fold_case(column.name)
        columns[key] = columns.get(key, column)._replace(is_certain=True)
    return Relation(tuple(columns.values()), (Unlisted(table.number, excluded=frozenset(columns)),))


def _columns(table: int, fields: Iterable[Field], prefix: str) -> Iterator[Column]:
    for field in fields:
        path, is_list = prefix + quoted(field.name), field.type.endswith("]")
        members: tuple[Column, ...] = ()
        if field.fields and field.type.upper() in ("STRUCT", "STRUCT[]"):
            members = tuple(_columns(table, field.fields, f"{path}[]." if is_list else f"{path}."))
        is_scalar = bool(field.type) and not _NESTED_TYPE.search(field.type)
        paths = frozenset({Path(table, path)})
        yield Column(field.name, Value(paths, _NOTHING, members, is_list, is_scalar, field))


def union_by_name(left: Relation, right: Relation) -> Relation:
    """Return the rows of both relations, with columns of one name merged."""
    columns: dict[str | int, Column] = {}
    for number, column in enumerate((*left.columns, *right.columns)):
        key = fold_case(column.name) or number
        earlier = columns.get(key)
        if earlier is not None:
            column = earlier._replace(value=merged((earlier.value, column.value)))
        columns[key] = column
    unlisted = tuple(dict.fromkeys((*left.unlisted, *right.unlisted)))
    unnamed = [column for column in columns.values() if not column.name]
    for key, column in columns.items():
        # One side lists it, and the other may have it too.
        if any(each.named(column.name) is not None for each in unlisted):
            sides = [side.candidates(column.name) for side in (left, right)]
            if not all(each.is_listed for side in sides for each in side):
                columns[key] = column._replace(value=column.value.doubted())
        if column.name and any(each.may_be_called(column.name) for each in unnamed):
            columns[key] = column._replace(value=column.value.doubted())
    return Relation(tuple(columns.values()), unlisted, merged((left.rows, right.rows)))


def union_by_position(left: Relation, right: Relation) -> Relation:
    """Return the rows of both relations, under the names of the left one."""
    if left.unlisted or right.unlisted or len(left.columns) != len(right.columns):
        # The positions are unknown. Equal names are the best guess.
        guessed = tuple(
            column._replace(value=merged((column.value, right.named(column.name) or UNKNOWN)))
            for column in left.columns
        )
        both = Relation(guessed, left.unlisted, merged((left.rows, right.rows))).doubted()
        return both if left.unlisted else attrs.evolve(both, unlisted=())
    columns = tuple(
        first._replace(value=merged((first.value, second.value)))
        for first, second in zip(left.columns, right.columns, strict=True)
    )
    return Relation(columns, rows=merged((left.rows, right.rows)))
