"""A batch between its reservation and its commit."""

import time
from collections import Counter
from collections.abc import Callable, Container, Sequence

import attrs

from .._storage import codec, tables
from ..facts import DatasetId, Fact
from ..settings import Limits
from .definitions import Change
from .entry import FROM_DISK, Entry, Ticket, memory_of
from .lane import Lane
from .route import Route
from .stored_lane import completing_ids

_NO_DEFINITIONS: dict[DatasetId, Fact] = {}


@attrs.define
class Share:
    """What one pipeline makes of a batch."""

    route: Route
    lanes: Sequence[Lane]
    facts: Sequence[Fact]
    is_new: bool = True
    """False for facts that come back from the definitions or the dead letters."""
    letters: Sequence[int] = ()
    """Dead letters that these facts replace."""
    pipeline: str = ""
    """The pipeline that first admitted them, if it is not `route`."""
    bodies: Sequence[bytes] = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        stored = any(lane.stored for lane in self.lanes)
        self.bodies = [codec.encode(fact) for fact in self.facts] if stored else ()

    def size(self, lane: Lane) -> int:
        return sum(map(len, self.bodies)) if lane.stored else sum(map(memory_of, self.facts))


class Admission:
    def __init__(
        self, next_id: int, limits: Limits, done: Callable[[], None] | None, *, stored: bool
    ) -> None:
        self.next_id = next_id
        self.entries: dict[Lane, list[Entry]] = {}
        self.growth = 0
        """Bytes that it adds to the store."""
        self._limits = limits
        self._ticket = Ticket(done) if done else None
        self._stored = stored
        self._dropped: Counter[Lane] = Counter()
        self._rows: list[tables.QueueRow] = []
        self._definitions: list[tables.DefinitionChange] = []
        self._letters: list[int] = []
        self._changed: list[tuple[Route, list[DatasetId]]] = []

    def reserve(self, share: Share, full: Container[Lane], generation: int) -> None:
        route, now = share.route, time.time()
        pipeline = share.pipeline or route.id
        generation = generation if share.is_new else FROM_DISK
        completes = any(lane.exporter.uses_definitions for lane in share.lanes)
        self._letters += share.letters
        unsaved = route.definitions.take_unsaved() if share.is_new else []
        for key in unsaved:
            self._save(route, key, route.definitions.kept.get(key))
        changes: list[Change] = []
        for position, fact in enumerate(share.facts):
            self.next_id += 1
            for change in route.definitions.observe(fact, self._limits) if share.is_new else ():
                changes.append(change)
                self._save(route, change.key, change.new)
            known = route.definitions.of(completing_ids(fact)) if completes else _NO_DEFINITIONS
            for lane in share.lanes:
                size = len(share.bodies[position]) if lane.stored else memory_of(fact)
                if lane in full and not lane.has_room(1, size):
                    self._dropped[lane] += 1
                    continue
                lane.reserve(1, size)
                self.next_id += 1
                entry = Entry(self.next_id, fact, pipeline, generation, now, size, known)
                self.entries.setdefault(lane, []).append(entry)
                if lane.stored:
                    self._rows.append((entry.id, lane.id, pipeline, now, share.bodies[position]))
                    self.growth += 0 if share.letters else size  # a letter only changes tables
        self.next_id += 1
        if self._stored:
            route.definitions.begin(changes)
            self._changed.append((route, unsaved + [change.key for change in changes]))

    def _save(self, route: Route, key: DatasetId, fact: Fact | None) -> None:
        if self._stored:
            body = codec.encode(fact) if fact else None
            self._definitions.append((route.id, *key, self.next_id, body))
            self.growth += len(body or b"")

    def write(self, db: tables.Connection) -> None:
        tables.enqueue(db, self._rows)
        tables.change_definitions(db, self._definitions)
        tables.discard_letters(db, self._letters)

    def succeed(self) -> None:
        for route, _ in self._changed:
            route.definitions.conclude(undo=False)
        self._publish()

    def fail(self, *, refused: bool) -> None:
        """The disk took nothing. Unless the batch is refused, the stored lanes drop it."""
        for route, keys in self._changed:
            route.definitions.conclude(undo=refused)
            route.definitions.save_later(keys, self._limits)
        for lane in [lane for lane in self.entries if refused or lane.stored]:
            entries = self.entries.pop(lane)
            lane.release(len(entries), sum(entry.size for entry in entries))
            self._dropped[lane] += len(entries)
        if not refused:
            self._publish()

    def _publish(self) -> None:
        ticket = self._ticket
        for lane, count in self._dropped.items():
            lane.overflow(count)
        for lane, entries in self.entries.items():
            if ticket and not lane.stored:
                ticket.holders += len(entries)
                for entry in entries:
                    entry.ticket = ticket
            lane.publish(entries)
        if ticket:
            ticket.release()
