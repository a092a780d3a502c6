"""Applies a policy to the datasets of one catalog, and notes which of its entries were used."""

from collections.abc import Iterator
from typing import Literal, TypeVar

from ..._model.columns import members_below, parts_of
from ...facts import Tag
from ..results import Accepted, Kind, Place, PolicyNotice
from .datasets import DatasetInfo, RoleBits
from .policy import Accept, Policy, Protect, any_matches, is_pattern, literal_start, matches

_Entry = TypeVar("_Entry", Accept, Protect)
_NO = ("false", "no", "0")


def spellings(place: Place) -> list[str]:
    """List the names by which a pattern can mean a place: its own, its struct's, its dataset's."""
    depths = range(1, len(parts_of(place.field))) if "." in place.field else ()
    around = (place.field.removesuffix(members_below(place.field, depth)) for depth in depths)
    return [place.name, *(f"{place.name}.{path}" for path in (place.field, *around))]


class Rulings:
    """Says which entries protect a field, and for which roles an entry accepts a place."""

    def __init__(self, policy: Policy, bit_of: RoleBits, now_ns: int) -> None:
        self._policy, self._bit_of, self._now_ns = policy, bit_of, now_ns
        self._protect = [(literal_start(entry.field), entry) for entry in policy.protect]
        in_force = (entry for entry in policy.accept if not entry.has_expired(now_ns))
        self._accept = [(literal_start(entry.field), entry) for entry in in_force]
        self._near: dict[str, list[Accept]] = {}
        self._bits: dict[tuple[str, ...], int] = {}
        self._used: set[Accept | Protect] = set()
        self.accepted: list[Accepted] = []
        self.outside = bit_of.add_watcher() if policy.protect else 0
        """The bit of whoever reads a dataset that has no grants, outside the node."""
        self.confined = {e: bit_of.add_watcher() for e in policy.protect if e.only_in is not None}
        """For each entry with `only_in`, the bit of whoever reads any other dataset."""

    @property
    def protects_anything(self) -> bool:
        """Whether some `protect` entry has matched a field so far."""
        return not self._used.isdisjoint(self._policy.protect)

    def protecting(self, dataset: DatasetInfo) -> list[Protect]:
        """List the entries that may match a field of the dataset."""
        return [
            entry
            for entry in _near(self._protect, dataset.place.name)
            if matches(entry.namespace, dataset.place.namespace)
            and (not entry.tag or any(_has_tag(entry.tag, tag) for tag in dataset.tags))
        ]

    def assumed_fields(self, dataset: DatasetInfo) -> Iterator[str]:
        """Yield the fields that `protect` entries name in a dataset, though no fact may have.

        `*` stands for the unknown columns of a dataset that is protected as a whole.
        """
        name = dataset.place.name
        for entry in self.protecting(dataset):
            tagged = [tag.field for tag in dataset.tags if _has_tag(entry.tag, tag)]
            yield from filter(None, tagged if entry.tag else ())
            table, _, field = entry.field.rpartition(".")
            if dataset.is_defined or (entry.tag and all(tagged)):
                continue
            if matches(entry.field, name) or (field == "*" and matches(table, name)):
                yield "*"
            elif entry.field.lower().startswith(f"{name.lower()}."):
                path = entry.field[len(name) + 1 :]
                yield from () if is_pattern(path) else [path]
            elif matches(table, name) and not (is_pattern(field) or dataset.has_named_columns):
                yield field

    def barred(self, entries: list[Protect], dataset: DatasetInfo, place: Place) -> int:
        """Return the bits of the roles and watchers that these entries bar from a field.

        The entries that match are noted as used.
        """
        bits, parts = 0, parts_of(place.field)
        for entry in self._matching(entries, place):
            tagged = (parts_of(tag.field) for tag in dataset.tags if _has_tag(entry.tag, tag))
            if not entry.tag or any(parts[: len(each)] == each for each in tagged):
                self._used.add(entry)
                bits |= ~self._roles(entry.roles) & self._bit_of.of_roles
                bits |= self.confined.get(entry, self.outside)
        return bits

    def forbidding(self, dataset: Place) -> int:
        """Return the watcher bit of each entry whose `only_in` does not allow this dataset."""
        return sum(
            bit
            for entry, bit in self.confined.items()
            if not any(matches(pattern, dataset.name) for pattern in entry.only_in or ())
        )

    def naming(self, place: Place) -> int:
        """Return a bit set of the entries with `only_in` that name this field with no wildcard.

        An entry's bit is that of its watcher, a pseudo-role for whoever reads a dataset that
        `only_in` does not list. Entries with a tag are left out.
        """
        literal = [e for e in self.confined if not (e.tag or is_pattern(e.field))]
        return sum(self.confined[entry] for entry in self._matching(literal, place))

    def accept(self, place: Place, bits: int, kind: Kind | Literal["unchecked"]) -> int:
        """Add to `accepted` the roles in `bits` for which the policy accepts a place.

        Returns the bits of the other roles.
        """
        if self._accept and place.name not in self._near:
            self._near[place.name] = _near(self._accept, place.name)
        for entry in self._matching(self._near.get(place.name, []), place):
            if theirs := bits & self._roles(entry.roles):
                self._note(entry, place, self._bit_of.names(theirs), kind)
                bits &= ~theirs
        return bits

    def accept_for_the_catalog(self, name: str) -> bool:
        """Return whether an entry accepts a whole-catalog doubt; if so, add it to `accepted`.

        `name` is the doubt's reason, such as `policy_not_read`, perhaps with a dot and a detail.
        Only an entry for all roles and namespaces counts.
        """
        for _, entry in self._accept:
            is_for_all = "*" in entry.roles and entry.namespace == "*"
            if is_for_all and any_matches(entry.field, (name, name.partition(".")[0], "")):
                self._note(entry, Place("", "", ""), [], "unchecked")
                return True
        return False

    def _note(
        self, entry: Accept, place: Place, roles: list[str], kind: Kind | Literal["unchecked"]
    ) -> None:
        self._used.add(entry)
        until = entry.until.isoformat() if entry.until else None
        self.accepted.append(Accepted(place, roles, kind, entry.reason, until))

    def notices(self) -> list[PolicyNotice]:
        """List the entries that have expired or matched nothing."""
        notices = [
            PolicyNotice(
                "unused", entry.entry, f"the tag {entry.tag}" if entry.tag else entry.field
            )
            for entry in self._policy.protect
            if entry not in self._used
        ]
        return notices + [
            PolicyNotice("expired" if e.has_expired(self._now_ns) else "unused", e.entry, e.field)
            for e in self._policy.accept
            if e not in self._used
        ]

    def _matching(self, entries: list[_Entry], place: Place) -> Iterator[_Entry]:
        texts = spellings(place) if entries else []
        for entry in entries:
            if any_matches(entry.field, texts) and matches(entry.namespace, place.namespace):
                yield entry

    def _roles(self, patterns: tuple[str, ...]) -> int:
        """Return the bits of the roles that match any of these patterns."""
        if patterns not in self._bits:
            self._bits[patterns] = sum(
                1 << number
                for number, name in enumerate(self._bit_of.by_number)
                if any(matches(pattern, name) for pattern in patterns)
            )
        return self._bits[patterns]


def _has_tag(pattern: str, tag: Tag) -> bool:
    """Return whether a `protect` entry's tag pattern matches a tag.

    `pii` matches `pii: true` and `class: pii`, and `class=pii` matches only the latter.
    """
    names = [tag.value, f"{tag.key}={tag.value}"]
    return any_matches(pattern, names if tag.value.lower() in _NO else [tag.key, *names])


def _near(entries: list[tuple[str, _Entry]], name: str) -> list[_Entry]:
    """Keep the entries whose pattern, by its literal start, may match something of this dataset."""
    name = f"{name.lower()}."
    return [entry for start, entry in entries if name.startswith(start) or start.startswith(name)]
