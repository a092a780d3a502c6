"""A fact in one lane's queue."""

from collections.abc import Callable, Hashable, Mapping

import attrs

from ..facts import DatasetId, Fact

FROM_DISK = -1
"""The generation of a fact whose processors' settings are not known."""


def memory_of(fact: Fact) -> int:
    """Decoded, a fact takes about three times its JSON."""
    return 3 * fact._size or 4096


def share_text(fact: Fact) -> None:
    """Keep each of a fact's repeated words once, which saves a third. No value changes."""
    words: dict[str, str] = {}
    once, put = words.setdefault, object.__setattr__
    for edge in fact.edges:
        for name in ("target_field", "source_field", "type", "subtype"):
            word = getattr(edge, name)
            put(edge, name, once(word, word))
    for dataset in fact.datasets:
        for field in dataset.schema:
            put(field, "name", once(field.name, field.name))
            put(field, "type", once(field.type, field.type))


class Ticket:
    """Calls `done` once every holder has let go."""

    __slots__ = ("_done", "holders")

    def __init__(self, done: Callable[[], None]) -> None:
        self._done = done
        self.holders = 1

    def release(self) -> None:
        self.holders -= 1
        if not self.holders:
            self._done()


@attrs.define(eq=False, weakref_slot=False)
class Entry:
    id: int
    fact: Fact
    pipeline: str
    generation: int
    """Of the processors that it has passed."""
    admitted: float
    size: int
    definitions: Mapping[DatasetId, Fact]
    ticket: Ticket | None = None
    failures: int = 0
    """Those that count toward giving up."""
    waits: int = 0
    alone: bool = False
    """Its batch failed as a whole, so it is tried by itself."""
    blockers: int = 0
    followers: "list[Entry] | None" = None
    keys: tuple[Hashable, ...] = ()
