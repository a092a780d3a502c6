"""Stored facts that stay on disk while they wait for others, so that they crowd out nothing.

A backlog is the ids of such facts, in an order in which they may go. A later fact that must wait
for one of them joins that backlog. Facts of different backlogs need no order among them.
"""

from array import array
from collections.abc import Iterator

from .entry import Entry, Footprint

_MAX_KEYS = 100_000


class Backlog:
    """The ids of stored facts that wait in one line, with hashes of the datasets they use.

    The hashes stay until the line is empty. A stale or colliding hash only adds a wait.
    """

    __slots__ = ("anchor", "ids", "read", "written")

    def __init__(self) -> None:
        self.ids = array("q")
        self.written: set[int] = set()
        self.read: set[int] = set()
        self.anchor: int | None = None
        """The id of the fact in memory after which it is due."""


class Backlogs:
    """All backlogs of one stored queue.

    Each waits for its own entry in memory, its anchor, so there are no more backlogs than such
    entries.
    """

    def __init__(self) -> None:
        self.due: dict[Backlog, None] = {}
        """Those whose next facts should be read."""
        self._anchored: dict[int, Backlog] = {}
        self._writing: dict[int, Backlog] = {}
        self._defined: set[int] = set()
        self._reading: dict[int, set[Backlog]] = {}
        self._keys = 0

    def __len__(self) -> int:
        return len(self.due) + len(self._anchored)

    @property
    def is_full(self) -> bool:
        """Whether the backlogs track so many datasets that no more facts should be read ahead."""
        return self._keys >= _MAX_KEYS

    def join(self, entry: Entry, footprint: Footprint) -> bool:
        """Add a fact to the backlog that it must wait for. Returns False if there is none.

        If it must wait for several, they are merged.
        """
        found = set(self._in_the_way(footprint))
        if not found:
            return False
        backlog = max(found, key=lambda each: len(each.ids))
        for other in found - {backlog}:
            self._merge(other, into=backlog)
        self._append(backlog, entry, footprint)
        return True

    def leave_behind(self, anchor: Entry, entry: Entry, footprint: Footprint) -> None:
        """Add `entry` to the backlog that waits for `anchor`, starting one if there is none."""
        if (backlog := self._anchored.get(anchor.id)) is None:
            self.anchor(backlog := Backlog(), anchor)
        self._append(backlog, entry, footprint)

    def anchor(self, backlog: Backlog, entry: Entry) -> None:
        """Make a backlog wait until `entry` has its outcome."""
        self.due.pop(backlog, None)
        backlog.anchor, self._anchored[entry.id] = entry.id, backlog

    def note_settled(self, entry: Entry) -> None:
        """Note that an entry has its outcome, so that the backlog waiting for it is read next."""
        if backlog := self._anchored.pop(entry.id, None):
            backlog.anchor, self.due[backlog] = None, None

    def dissolve(self, backlog: Backlog) -> None:
        """Drop a backlog whose facts have all been read."""
        self._unregister(backlog)
        self._defined -= backlog.written

    def _in_the_way(self, footprint: Footprint) -> Iterator[Backlog]:
        """Yield the backlogs that hold a fact for which one with this footprint must wait."""
        for key in map(hash, footprint.written):
            if key in self._writing:
                yield self._writing[key]
            if footprint.follows_readers:
                yield from self._reading.get(key, ())
        for key in map(hash, footprint.read):
            if key in self._defined:
                yield self._writing[key]

    def _append(self, backlog: Backlog, entry: Entry, footprint: Footprint) -> None:
        backlog.ids.append(entry.id)
        written = set(map(hash, footprint.written))
        self._register(backlog, written, set(map(hash, footprint.read)))
        if footprint.defines:
            self._defined |= written

    def _merge(self, other: Backlog, *, into: Backlog) -> None:
        self._unregister(other)
        into.ids.extend(other.ids)
        self._register(into, other.written, other.read)

    def _register(self, backlog: Backlog, written: set[int], read: set[int]) -> None:
        written, read = written - backlog.written, read - backlog.read
        backlog.written |= written
        backlog.read |= read
        self._keys += len(written) + len(read)
        for key in written:
            self._writing[key] = backlog
        for key in read:
            self._reading.setdefault(key, set()).add(backlog)

    def _unregister(self, backlog: Backlog) -> None:
        if backlog.anchor is None:
            del self.due[backlog]
        else:
            del self._anchored[backlog.anchor]
        self._keys -= len(backlog.written) + len(backlog.read)
        for key in backlog.written:
            del self._writing[key]
        for key in backlog.read:
            self._reading[key].remove(backlog)
            if not self._reading[key]:
                del self._reading[key]
