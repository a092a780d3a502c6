"""What each role sees of a dataset's fields, according to its grants.

If `clerk` has `id` visible and `ssn` masked, and `etl` has only `id` visible, then `ssn` is masked
for `clerk` and hidden from `etl`. A set of roles is the bits of an integer, so with `clerk` as 1
and `etl` as 2, `Visibility.withheld(("ssn",))` is `(1, 2)`.
"""

from collections.abc import Iterable, Iterator, Mapping

from .columns import Parts, parts_of
from .names import fold_case
from .state import DatasetState, Grant

_WRITING = frozenset(("insert", "update", "delete", "merge"))


def can_select(grant: Grant) -> bool:
    """Tell whether the role can read. Field tags imply it, unless its only rights are to write."""
    rights = set(grant.rights) - {"rls"}
    return "select" in rights or (bool(grant.fields) and not (rights and rights <= _WRITING))


def role_bits(roles: Iterable[str]) -> dict[str, int]:
    """Give each role a bit of its own, in alphabetical order."""
    return {role: 1 << number for number, role in enumerate(sorted(set(roles)))}


def each_bit(bits: int) -> Iterator[int]:
    """Yield the positions of the bits that are set, lowest first."""
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


class Visibility:
    """Answers which roles see a field of one dataset in the clear, masked or not at all.

    A tag covers a struct's members, unless they have their own. A field with no tag is hidden,
    unless its column is among the `untagged`, of which the grants say nothing.
    """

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
        """Build it for a dataset. The columns that runs added since its definition are untagged."""
        added = (field.name for field in state.columns[state.defined_columns :])
        return cls(state.grants or (), bit_of, added)

    @property
    def has_unknowns(self) -> bool:
        """Whether, for some role and field, we do not know what the role sees."""
        return self.judged != self.selecting or bool(self._untagged)

    def tagged(self, parts: Parts) -> tuple[int, int]:
        """Return the bits of the roles that have a field tagged visible, and of those with masked.

        The field is given as by `parts_of`. For each role, the tag nearest above it or on it
        counts.
        """
        if len(parts) == 1:
            return self._tags.get(parts, (0, 0))
        visible = masked = 0
        for depth in range(1, len(parts) + 1):
            sees, masks = self._tags.get(parts[:depth], (0, 0))
            visible, masked = visible & ~masks | sees, masked & ~sees | masks
        return visible, masked

    def unknown(self, parts: Parts) -> int:
        """Return the bits of the roles that can select, but whose view of the field is unknown."""
        if parts and parts[0] in self._untagged:
            visible, masked = self.tagged(parts)
            return self.selecting & ~(visible | masked)
        return self.selecting & ~self.judged

    def withheld(self, parts: Parts) -> tuple[int, int]:
        """Return the bits of the roles that have a field masked, and of those it is hidden from.

        A role that sees any member of it, or whose view of it is unknown, is in neither.
        """
        visible, masked = self.tagged(parts)
        kept = self.selecting & ~(visible | self._below.get(parts, 0) | self.unknown(parts))
        return kept & masked, kept & ~masked
