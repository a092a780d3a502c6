"""One item in a lane's queue, with the notes that the sender and the scheduler keep on it."""

from collections.abc import Callable, Hashable, Iterable, Mapping

import attrs

from .._model import Effect
from .._storage.codec import Item
from ..facts import DatasetId, Fact

UNKNOWN_FILTERS = -1
"""The `generation` of an entry that may have passed other processors than today's."""
NO_DEFINITIONS: Mapping[DatasetId, Fact] = {}


class Ticket:
    """Calls a receiver's `done` once each fact of a batch has left every memory queue.

    Stored queues hold no ticket, since their facts are safe once they are committed.
    """

    __slots__ = ("_done", "holders", "is_wanted", "receiver")

    def __init__(
        self,
        done: Callable[[], None],
        receiver: str | None,
        is_wanted: Callable[[], bool] | None = None,
    ) -> None:
        self._done = done
        self.is_wanted = is_wanted
        """Turns false once another instance has taken the facts over, and they must not be sent."""
        self.receiver = receiver
        self.holders = 1

    def release(self) -> None:
        """Give up one holder's share, and call `done` if it was the last."""
        self.holders -= 1
        if not self.holders:
            self._done()


@attrs.define(weakref_slot=False)
class Footprint:
    """The datasets that an entry writes and reads, which decide what it has to wait for."""

    written: frozenset[Hashable]
    read: frozenset[Hashable]
    defines: bool
    """Later readers of what it writes wait for it."""
    follows_readers: bool
    """It waits for earlier readers of what it writes."""


@attrs.define(eq=False, weakref_slot=False)
class Entry:
    """A fact or a refresh request on its way to one exporter, and how far it has come."""

    id: int
    """Ids rise in the order of admission."""
    item: Item
    effect: Effect | None
    """What the fact changed. `None` if the model failed on it, or the stored effect is damaged."""
    pipeline: str
    generation: int
    """The router's count of filter changes when the fact passed the processors."""
    admitted: float
    size: int
    """The bytes that it counts for in the queue's `max_size`."""
    definitions: Mapping[DatasetId, Fact]
    ticket: Ticket | None = None

    # The sender's notes.
    sent_as: Fact | None = None
    """The fact as it was last handed to the exporter, after today's filters."""
    failures: int = 0
    """The failed tries that count toward giving up."""
    waits: int = 0
    accepted_before: int | None = None
    """How many calls the backend had accepted when this entry's last failed try began."""
    suspect: bool = False
    """It has failed while the backend took other facts, so it may be the cause."""

    # The scheduler's notes.
    batch_limit: int = 0
    """If not 0, the size of the largest batch that it may be in."""
    footprint: Footprint | None = None
    blockers: int = 0
    """How many earlier entries it still waits for."""
    followers: "list[Entry] | None" = None
    """The later entries that wait for it."""


def facts_in(entries: Iterable[Entry]) -> list[Fact]:
    """Return the entries' facts, leaving out refresh requests."""
    return [entry.item for entry in entries if isinstance(entry.item, Fact)]
