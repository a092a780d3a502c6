"""Choosing which of a lane's facts go next, and which go together in a batch."""

from collections import deque
from collections.abc import Callable, Sequence
from itertools import islice

from ..facts import Fact
from .entry import Entry, Footprint
from .order import Order

_MAX_BATCH_BYTES = 4 << 20
_SEARCHED = 4096


class Scheduler:
    """Holds the entries in memory that have no outcome yet, and hands out those that may go now.

    An entry joins the end of `ready` when the last one that it waits for is removed. So a busy
    dataset has one place in that line, as a quiet one has. With `serial`, every entry is ready at
    once, in the order of admission.
    """

    def __init__(self, footprint_of: Callable[[Entry], Footprint], *, serial: bool) -> None:
        self.serial = serial
        self.entries: dict[int, Entry] = {}
        """By id: those that wait, those in flight, and those between two tries."""
        self.ready: deque[Entry] = deque()
        self._footprint_of = footprint_of
        self._order = Order()

    def footprint(self, entry: Entry) -> Footprint:
        """Return what an entry writes and reads. It is worked out only once."""
        if entry.footprint is None:
            entry.footprint = self._footprint_of(entry)
        return entry.footprint

    def blocker(self, entry: Entry) -> Entry | None:
        """Return an entry that `entry` would wait for if it were added now, or `None`."""
        return None if self.serial else self._order.blocker(self.footprint(entry))

    def add(self, entry: Entry) -> None:
        """Take in an entry. It is ready at once unless it has to wait for earlier ones."""
        self.entries[entry.id] = entry
        if self.serial or not (earlier := self._order.add(entry, self.footprint(entry))):
            self.ready.append(entry)
            return
        entry.blockers = len(earlier)
        for blocker in earlier:
            if blocker.followers is None:
                blocker.followers = [entry]
            else:
                blocker.followers.append(entry)

    def remove(self, entry: Entry) -> None:
        """Drop an entry that has its outcome, and make ready those that waited only for it."""
        del self.entries[entry.id]
        if self.serial:
            return
        self._order.remove(entry, self.footprint(entry))
        for follower in entry.followers or ():
            follower.blockers -= 1
            if not follower.blockers:
                self.ready.append(follower)

    def take(self, batch_size: int) -> list[Entry]:
        """Remove and return the next batch of `ready` entries, of which there must be some."""
        ready = self.ready
        batch = [ready.popleft()]
        if batch_size == 1:
            return batch
        limit, size = batch[0].batch_limit, _size_of(batch[0])
        batch_size = min(batch_size, limit or batch_size)
        while len(batch) < batch_size and ready and ready[0].batch_limit == limit:
            size += _size_of(ready[0])
            if size > _MAX_BATCH_BYTES:
                break
            batch.append(ready.popleft())
        return batch

    def split(self, batch: Sequence[Entry], *, first_alone: bool) -> None:
        """Put a batch back at the head of the line, to be taken in halves.

        With `first_alone`, its first entry is taken by itself.
        """
        for entry in batch:
            entry.batch_limit = (len(batch) + 1) // 2
        if first_alone:
            batch[0].batch_limit = 1
        self.ready.extendleft(reversed(batch))

    def independent_of(self, stuck: Entry, turn: int) -> Entry | None:
        """Return a ready entry that need not wait for `stuck`, without taking it out of line.

        Each value of `turn` picks another, so that a bad one is not picked for ever.
        """
        candidates = list(islice(self.ready, _SEARCHED))
        if self.serial:
            order = Order()
            order.add(stuck, self.footprint(stuck))
            candidates = [each for each in candidates if not order.add(each, self.footprint(each))]
        return candidates[turn % len(candidates)] if candidates else None

    def clear(self) -> None:
        self._order = Order()
        self.entries.clear()
        self.ready.clear()

    def rebuild(self, *, serial: bool) -> None:
        """Work out the order of all entries anew. None may be in flight."""
        entries = [self.entries[entry_id] for entry_id in sorted(self.entries)]
        self.clear()
        self.serial = serial
        for entry in entries:
            entry.footprint, entry.blockers, entry.followers = None, 0, None
        for entry in entries:
            self.add(entry)


def _size_of(entry: Entry) -> int:
    return entry.item._size if isinstance(entry.item, Fact) else 0
