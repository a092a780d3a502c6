"""A policy, applied to the datasets of one catalog."""

from collections.abc import Iterator, Mapping
from typing import Literal, TypeVar

from ..._model.columns import members_below, parts_of
from ..results import Accepted, Kind, Place, PolicyNotice
from .policy import Accept, Policy, Protect, any_matches, literal_start, matches

_Entry = TypeVar("_Entry", Accept, Protect)


def spellings(place: Place) -> list[str]:
    """What a pattern may match to mean this place: it, a struct around it, or its dataset."""
    depths = range(1, len(parts_of(place.field))) if "." in place.field else ()
    around = (place.field.removesuffix(members_below(place.field, depth)) for depth in depths)
    return [place.name, *(f"{place.name}.{path}" for path in (place.field, *around))]


class Rulings:
    """Says which roles an entry protects a field from or accepts it for, and keeps the score."""

    def __init__(self, policy: Policy, bit_of: Mapping[str, int], now_ns: int) -> None:
        self._policy, self._bit_of, self._now_ns = policy, bit_of, now_ns
        self._protect = [(literal_start(entry.field), entry) for entry in policy.protect]
        in_force = (entry for entry in policy.accept if not entry.has_expired(now_ns))
        self._accept = [(literal_start(entry.field), entry) for entry in in_force]
        self._near: dict[str, list[Accept]] = {}
        self._bits: dict[tuple[str, ...], int] = {}
        self._used: set[Accept | Protect] = set()
        self.accepted: list[Accepted] = []

    def protecting(self, dataset: Place) -> list[Protect]:
        """The entries that may match a field of the dataset."""
        return _near(self._protect, dataset.name)

    def barred(self, entries: list[Protect], place: Place) -> int:
        """The roles that may not see the field."""
        bits = 0
        for entry in self._matching(entries, place):
            self._used.add(entry)
            bits |= self._roles(("*",)) & ~self._roles(entry.roles)
        return bits

    def accepting(self, place: Place) -> Iterator[tuple[Accept, int]]:
        if self._accept and place.name not in self._near:
            self._near[place.name] = _near(self._accept, place.name)
        for entry in self._matching(self._near.get(place.name, []), place):
            yield entry, self._roles(entry.roles)

    def accept(self, place: Place, bits: int, kind: Kind | Literal["unchecked"]) -> int:
        """Set apart the roles that an entry accepts, and return the others."""
        for entry, theirs in self.accepting(place) if self._accept else ():
            if bits & theirs:
                roles = [role for role, bit in self._bit_of.items() if bit & bits & theirs]
                self.note(entry, place, roles, kind)
                bits &= ~theirs
        return bits

    def note(
        self, entry: Accept, place: Place, roles: list[str], kind: Kind | Literal["unchecked"]
    ) -> None:
        self._used.add(entry)
        until = entry.until.isoformat() if entry.until else None
        self.accepted.append(Accepted(place, roles, kind, entry.reason, until))

    def notices(self) -> list[PolicyNotice]:
        """The entries that did nothing."""
        entries: list[Accept | Protect] = [*self._policy.protect, *self._policy.accept]
        return [
            PolicyNotice("expired" if self._has_expired(e) else "unused", e.entry, e.field)
            for e in entries
            if e not in self._used
        ]

    def _has_expired(self, entry: Accept | Protect) -> bool:
        return isinstance(entry, Accept) and entry.has_expired(self._now_ns)

    def _matching(self, entries: list[_Entry], place: Place) -> Iterator[_Entry]:
        texts = spellings(place) if entries else []
        for entry in entries:
            if any_matches(entry.field, texts) and matches(entry.namespace, place.namespace):
                yield entry

    def _roles(self, patterns: tuple[str, ...]) -> int:
        if patterns not in self._bits:
            named = (r for r in self._bit_of if any(matches(pattern, r) for pattern in patterns))
            self._bits[patterns] = sum(map(self._bit_of.__getitem__, named))
        return self._bits[patterns]


def _near(entries: list[tuple[str, _Entry]], name: str) -> list[_Entry]:
    name = f"{name.lower()}."
    return [entry for start, entry in entries if name.startswith(start) or start.startswith(name)]
