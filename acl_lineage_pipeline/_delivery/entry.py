"""A fact in one lane's queue."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import attrs

from .._model import Effect
from ..facts import DatasetId, Fact

if TYPE_CHECKING:
    from .order import Footprint

UNKNOWN_FILTERS = -1
"""The generation of a fact that may have passed other processors than today's."""
NO_DEFINITIONS: Mapping[DatasetId, Fact] = {}


def memory_of(fact: Fact) -> int:
    """The bytes that a fact takes in memory: about three times its JSON."""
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
    """A source's claim on a batch: `done` is called once no memory queue holds any of it."""

    __slots__ = ("_done", "holders", "receiver")

    def __init__(self, done: Callable[[], None], receiver: str | None) -> None:
        self._done = done
        self.receiver = receiver
        self.holders = 1

    def release(self) -> None:
        self.holders -= 1
        if not self.holders:
            self._done()


@attrs.define(eq=False, weakref_slot=False)
class Entry:
    """One fact on its way to one exporter, and how far it has come."""

    id: int
    """Rises in the order of admission."""
    fact: Fact
    effect: Effect | None
    """`None` if the model failed on the fact, or the stored effect is damaged."""
    pipeline: str
    generation: int
    """Of the processors that it has passed."""
    admitted: float
    size: int
    definitions: Mapping[DatasetId, Fact]
    ticket: Ticket | None = None

    # The sender's notes.
    sent_as: Fact | None = None
    """The fact after today's filters, if it was admitted under others."""
    failures: int = 0
    """Those that count toward giving up."""
    waits: int = 0
    accepted_before: int | None = None
    """How many calls the backend had accepted when this fact's last failed try began."""
    suspect: bool = False
    """It has failed while the backend took other facts, so it may be the cause."""

    # The scheduler's notes.
    batch_limit: int = 0
    """If not 0, the size of the largest batch that it may be in."""
    footprint: "Footprint | None" = None
    blockers: int = 0
    followers: "list[Entry] | None" = None
