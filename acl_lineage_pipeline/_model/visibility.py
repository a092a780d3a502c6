"""What roles see of a dataset's fields, by its grants. A set of roles is the bits of an integer."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from .columns import Columns, Parts, parts_of
from .names import fold_case
from .state import DatasetState, Grant

_WRITING = frozenset(("insert", "update", "delete", "merge"))


def can_select(grant: Grant) -> bool:
    """Field tags imply it, unless the rights that come with them are only those of a writer."""
    rights = set(grant.rights) - {"rls"}
    return "select" in rights or (bool(grant.fields) and not (rights and rights <= _WRITING))


def role_bits(roles: Iterable[str]) -> dict[str, int]:
    """A bit for each role, in alphabetical order."""
    return {role: 1 << number for number, role in enumerate(sorted(set(roles)))}


def each_bit(bits: int) -> Iterator[int]:
    """The positions of the bits that are set, lowest first."""
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


class Visibility:
    """A tag covers a struct's members, unless they have their own. A field with none is hidden."""

    __slots__ = ("_below", "_tags", "_untagged", "judged", "paths", "selecting")

    def __init__(
        self, grants: Iterable[Grant], bit_of: Mapping[str, int], untagged: Iterable[str] = ()
    ) -> None:
        self.selecting = 0
        """The roles that can select."""
        self.judged = 0
        """Those of them whose field tags are known."""
        visible: dict[str, int] = {}
        masked: dict[str, int] = {}
        for grant in filter(can_select, grants):
            bit = bit_of[grant.role]
            self.selecting |= bit
            if grant.fields is not None:
                self.judged |= bit
                for path in grant.fields.get("visible", ()):
                    visible[path] = visible.get(path, 0) | bit
                for path in grant.fields.get("masked", ()):
                    masked[path] = masked.get(path, 0) | bit
        self._untagged = set(map(fold_case, untagged))
        self._tags: dict[Parts, tuple[int, int]] = {}
        self._below: dict[Parts, int] = {}
        self.paths = tuple(visible | masked)
        """Those that a tag names."""
        for path in self.paths:
            parts = parts_of(path)
            sees, masks = self._tags.get(parts, (0, 0))
            masks |= masked.get(path, 0)
            sees = (sees | visible.get(path, 0)) & ~masks
            self._tags[parts] = sees, masks
            for depth in range(1, len(parts)):
                self._below[parts[:depth]] = self._below.get(parts[:depth], 0) | sees

    @classmethod
    def of(cls, state: DatasetState, bit_of: Mapping[str, int]) -> "Visibility":
        """No tag speaks for a column that a run has added since the definition."""
        added = (field.name for field in state.columns[state.defined_columns :])
        return cls(state.grants or (), bit_of, added)

    @property
    def has_unknowns(self) -> bool:
        return self.judged != self.selecting or bool(self._untagged)

    def tagged(self, parts: Parts) -> tuple[int, int]:
        """The roles for which the field is visible, and those for which it is masked."""
        if len(parts) == 1:
            return self._tags.get(parts, (0, 0))
        visible = masked = 0
        for depth in range(1, len(parts) + 1):
            sees, masks = self._tags.get(parts[:depth], (0, 0))
            visible, masked = visible & ~masks | sees, masked & ~sees | masks
        return visible, masked

    def unknown(self, parts: Parts) -> int:
        """The roles that can select, and of which we do not know what they see of the field."""
        if parts and parts[0] in self._untagged:
            visible, masked = self.tagged(parts)
            return self.selecting & ~(visible | masked)
        return self.selecting & ~self.judged

    def withheld(self, parts: Parts) -> tuple[int, int]:
        """The roles that see nothing of the field in the clear: it is masked, and it is hidden."""
        visible, masked = self.tagged(parts)
        kept = self.selecting & ~(visible | self._below.get(parts, 0) | self.unknown(parts))
        return kept & masked, kept & ~masked


class RunMasks:
    """Tells what a run could not see of a source, as all its roles were kept from it."""

    def __init__(self, grants: Sequence[Grant] | None, roles: Sequence[str]) -> None:
        own = [grant for grant in grants or () if grant.role in roles and grant.fields]
        bit_of = role_bits(roles if own else ())
        self.any = bool(own) and len(own) == len(bit_of)
        """False if there is nothing to ask."""
        self._all = (1 << len(bit_of)) - 1
        self._sights = Visibility(own if self.any else (), bit_of)

    def cover(self, path: str) -> bool:
        """True if the field is masked for every role."""
        return self.any and self._sights.withheld(parts_of(path))[0] == self._all

    def unseen(self, path: str, columns: Columns) -> tuple[str, ...]:
        """The members that are masked or hidden for every role, of a struct that they read."""
        members = [member.path for member in columns.members(path)]
        if not (self.any and members) or self._is_withheld(path):
            return ()
        return tuple(filter(self._is_withheld, members))

    def _is_withheld(self, path: str) -> bool:
        return sum(self._sights.withheld(parts_of(path))) == self._all
