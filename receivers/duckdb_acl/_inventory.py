"""The virtual datasets that a node has defined, kept to tell what a resend no longer has."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, Self

import msgspec

from acl_lineage_pipeline._model.datasets import split_name
from acl_lineage_pipeline._model.names import folded_name
from acl_lineage_pipeline.facts import Dataset, Fact

_FORMAT = 1


class Key(NamedTuple):
    """Identifies a virtual dataset. Case is ignored, and a function may share a table's name."""

    namespace: str
    name: str
    is_function: bool

    @property
    def catalog(self) -> str:
        return split_name(self.name)[0]


class Entry(NamedTuple):
    """A virtual dataset as its last definition spelled it."""

    namespace: str
    name: str
    type: str

    @property
    def key(self) -> Key:
        is_function = self.type.upper() == "TABLE_FUNCTION"
        return Key(self.namespace, folded_name(self.name), is_function)

    def drop(self, time_ns: int, node: str) -> Fact:
        """Build the fact that the node would have made of this dataset's DROP."""
        dataset = Dataset(**self._asdict(), physical=False, lifecycle="DROP")
        return Fact(
            event_type="DATASET", time_ns=time_ns, node=node, datasets=(dataset,), outputs=(0,)
        )


class Change(NamedTuple):
    """What one fact says of a virtual dataset. A grant or a resend has no `lifecycle`."""

    entry: Entry
    lifecycle: str


def changes_in(facts: Iterable[Fact]) -> list[Change]:
    """List the definitions and DROPs of virtual datasets among these facts."""
    targets = (fact.target for fact in facts if fact.event_type == "DATASET")
    return [
        Change(Entry(target.namespace, target.name, target.type), target.lifecycle)
        for target in targets
        if target and not target.physical
    ]


class _Stored(msgspec.Struct):
    format: int
    policy: int | None
    datasets: list[Entry]


class Inventory:
    """One node's live virtual datasets, and the version of its policy that we are in step with."""

    def __init__(self, entries: Iterable[Entry] = (), policy: int | None = None) -> None:
        self.entries = {entry.key: entry for entry in entries}
        self.policy = policy
        self.changed = asyncio.Event()
        """Set while it differs from what is stored."""

    def add(self, entry: Entry, limit: int) -> None:
        """Add an entry. Past `limit` the oldest is forgotten, and so is never retired."""
        if self.entries.pop(entry.key, None) != entry:
            self.changed.set()
        self.entries[entry.key] = entry
        if len(self.entries) > limit:
            del self.entries[next(iter(self.entries))]

    def remove(self, key: Key) -> None:
        if self.entries.pop(key, None):
            self.changed.set()

    def retired(self, gone: Mapping[Key, Entry]) -> None:
        """Forget those of `gone` that have not been defined again since."""
        for key, entry in gone.items():
            if self.entries.get(key) is entry:
                self.remove(key)

    def in_step_with(self, policy: int | None) -> None:
        """Record the policy version up to which every change has reached the pipeline."""
        if policy != self.policy:
            self.policy = policy
            self.changed.set()

    def forget(self, matches: Callable[[str, str], bool]) -> None:
        """Remove the entries whose namespace and name match, and have the rest stored again."""
        self.entries = {k: e for k, e in self.entries.items() if not matches(e.namespace, e.name)}
        self.changed.set()

    def dumps(self, is_kept: Callable[[Entry], bool] = lambda _: True) -> bytes:
        entries = [*filter(is_kept, self.entries.values())]
        return msgspec.json.encode(_Stored(_FORMAT, self.policy, entries))

    @classmethod
    def loads(cls, text: bytes) -> Self:
        try:
            stored = msgspec.json.decode(text, type=_Stored)
        except msgspec.DecodeError as error:
            raise ValueError(f"it is damaged ({error})") from None
        if stored.format != _FORMAT:
            raise ValueError(f"its format is {stored.format}, not {_FORMAT}")
        return cls(stored.datasets, stored.policy)
