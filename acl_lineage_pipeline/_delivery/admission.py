"""Admitting a batch: from reserving its room in the lanes to its entries in their queues.

An `Admission` reserves room when it is made. The committer then calls `prepare`, which applies the
facts to drafts of the states and makes the queues' rows, and ends it with `succeed`, `refuse` or
`lose`.
"""

import time
from collections import Counter
from collections.abc import Callable, Container, Generator, Iterator, Mapping, Sequence
from functools import partial
from itertools import starmap
from typing import Any, NamedTuple, cast

import attrs

from .._model import Effect, encode_effect
from .._model.ledger.transfer import merge_copies, removal_mark
from .._steps import STEP_SECONDS
from .._storage import codec, letters, tables
from .._storage.codec import Item
from .._storage.state import Draft, PipelineState, memory_of
from ..facts import DatasetId, Fact
from .entry import NO_DEFINITIONS, UNKNOWN_FILTERS, Entry, Ticket
from .lane import Lane, Receipt
from .pipeline import RunningPipeline
from .updates import TakesUpdates

_BYTES_FOR_A_THREAD = 1 << 20
_BYTES_OF_A_KEY = 64
_RUN_WITHOUT_DETAILS = Effect()

Steps = Generator[Callable[[], Any] | None, Any, None]
"""Yields `None` for a pause, or a long call to make on another thread, and is sent its result."""


class AppliedFact(NamedTuple):
    """A fact and what it changed in the state, or a refresh request, which changes nothing."""

    item: Item
    effect: Effect | None = None


@attrs.define
class NewFacts:
    """A receiver's facts, as one pipeline's processors left them."""

    pipeline: RunningPipeline
    facts: Sequence[Fact]
    bodies: Sequence[bytes] = attrs.field(init=False)
    """The facts as they are stored. Empty if no lane of the pipeline stores them."""
    sizes: dict[Lane, list[int]] = attrs.field(init=False)
    """The bytes that each fact takes in each lane's queue, before its effect is known."""

    def __attrs_post_init__(self) -> None:
        self.bodies = _bodies(self.facts, self.pipeline.lanes)
        self.sizes = {lane: _sizes(self.facts, self.bodies, lane) for lane in self.pipeline.lanes}


@attrs.define(kw_only=True)
class Redelivery:
    """Items to queue from the state or the dead letters. With no lanes it only edits the state."""

    pipeline: str
    state: PipelineState
    lanes: Sequence[Lane]
    resolve: Callable[[Draft], Sequence[AppliedFact]]
    """Makes the items from a draft of the state, which it may also change.

    It is called in the order of all admissions, so that no item lands behind a newer fact, and
    called again if the commit has to be repeated."""
    count: int = 0
    """About how many items that gives. The lanes must have room for so many."""
    letters: Sequence[int] = ()
    """The dead letters that the items replace. `resolve` may set it."""
    receipt: Receipt | None = None


def _note_removals(pipeline: RunningPipeline, draft: Draft) -> None:
    """Record in the draft and the catalogs which processors have removed lineage.

    `exposure` reads that to know that its picture is incomplete.
    """
    removals = pipeline.chain.removals
    if marks := merge_copies(draft, starmap(removal_mark, removals.items())).records:
        draft.update(marks)
    for lane in pipeline.lanes:
        if lane.takes_updates:
            cast(TakesUpdates, lane.exporter).note_removals(removals)


def _bodies(items: Sequence[Item], lanes: Sequence[Lane]) -> Sequence[bytes]:
    return list(map(codec.encode, items)) if any(lane.queue.durable for lane in lanes) else ()


def _sizes(items: Sequence[Item], bodies: Sequence[bytes], lane: Lane) -> list[int]:
    """Return the bytes that each item takes in a lane's queue, on disk or in memory."""
    return list(map(len, bodies) if lane.queue.durable else map(memory_of, items))


class Commit:
    """Collects what some admissions change in the states and the queues, for one transaction."""

    def __init__(self, ids: Iterator[int]) -> None:
        self.ids = ids
        self.drafts: dict[PipelineState, Draft] = {}
        self.rows: list[tables.QueueRow] = []
        self.letters: list[int] = []
        """The dead letters to delete."""
        self.growth = 0
        """The bytes that the queues' rows add to the store."""
        # Both are by id(), and hold the object so that its id is not used again.
        self._definitions: dict[int, tuple[Fact, bytes, bytes]] = {}
        self._effects: dict[int, tuple[Effect, bytes]] = {}

    def draft(self, state: PipelineState) -> Draft:
        """Return this commit's one draft of a state."""
        if state not in self.drafts:
            self.drafts[state] = state.draft()
        return self.drafts[state]

    def add_row(self, lane: Lane, entry: Entry, body: bytes) -> int:
        """Add an entry's row for a stored queue, and return the row's size in bytes."""
        effect = self._encoded(entry.effect) if entry.effect else None
        digests = None
        if entry.definitions:
            digests = b"".join(map(self._digest, entry.definitions.values()))
        self.rows.append((entry.id, lane.id, entry.pipeline, entry.admitted, body, effect, digests))
        size = len(body) + len(effect or b"") + len(digests or b"")
        self.growth += size
        return size

    def _encoded(self, effect: Effect) -> bytes:
        if id(effect) not in self._effects:
            self._effects[id(effect)] = effect, encode_effect(effect)
        return self._effects[id(effect)][1]

    def _digest(self, definition: Fact) -> bytes:
        """Return a definition's digest, and note the definition for `write` to store once."""
        if id(definition) not in self._definitions:
            body = codec.encode(definition)
            self._definitions[id(definition)] = definition, codec.digest(body), body
            self.growth += len(body)
        return self._definitions[id(definition)][1]

    def write(self, db: tables.Connection) -> None:
        """Write the new queue rows and their definitions, and delete the retried dead letters.

        The states' changes are written separately.
        """
        letters.discard(db, self.letters)  # first, so that the rows reuse their pages
        tables.enqueue(db, self.rows)
        kept = [(digest, self.rows[-1][0], body) for _, digest, body in self._definitions.values()]
        tables.keep_definitions(db, kept)


class Admission:
    """The facts of one `submit`, or one redelivery, until they are in their lanes or refused."""

    def __init__(
        self,
        parts: Sequence[NewFacts | Redelivery],
        full: Container[Lane],
        generation: int,
        ticket: Ticket | None,
        on_success: Callable[[], None] = lambda: None,
    ) -> None:
        """Reserve room for the new facts. In the `full` lanes, those that find none are dropped.

        `on_success` is called even if whoever submitted the facts has stopped waiting.
        """
        self.parts = parts
        self.is_new = all(isinstance(part, NewFacts) for part in parts)
        self.size = sum(len(p.facts) if isinstance(p, NewFacts) else p.count for p in parts)
        self._generation = generation
        self._ticket = ticket
        self._on_success = on_success
        self._admitted = time.time()
        self._dropped: Counter[Lane] = Counter()
        self._entries: dict[Lane, list[Entry]] = {}
        self._stale: Counter[PipelineState] = Counter()
        # For each part and lane, the size of each fact, or 0 for one that is dropped.
        self._reserved = [
            {lane: self._reserve(lane, list(sizes), full) for lane, sizes in part.sizes.items()}
            if isinstance(part, NewFacts)
            else {}
            for part in parts
        ]

    def _reserve(self, lane: Lane, sizes: list[int], full: Container[Lane]) -> list[int]:
        """Reserve a lane's room for facts of these sizes, and return the sizes.

        In a `full` lane, a fact that does not fit is counted as dropped and its size is set to 0.
        """
        if lane not in full:
            lane.reserve(len(sizes), sum(sizes))
            return sizes
        for position, size in enumerate(sizes):
            if lane.has_room(1, size):
                lane.reserve(1, size)
            else:
                sizes[position] = 0
                self._dropped[lane] += 1
        return sizes

    @property
    def promises_storage(self) -> bool:
        """Whether a fact is bound for a stored queue with backpressure, which must not lose it."""
        return any(
            lane.queue.durable and lane.pushes_back and any(sizes)
            for reserved in self._reserved
            for lane, sizes in reserved.items()
        )

    def prepare(self, commit: Commit) -> Steps:
        """Apply the facts to the commit's drafts, and make their entries. It may be repeated.

        It goes in steps, so that the event loop is never held for long.
        """
        self._entries.clear()
        self._stale.clear()
        for part, reserved in zip(self.parts, self._reserved, strict=True):
            if isinstance(part, NewFacts):
                yield from self._prepare_new(commit, part, reserved)
            else:
                self._prepare_redelivery(commit, part)

    def _prepare_new(self, commit: Commit, new: NewFacts, sizes: dict[Lane, list[int]]) -> Steps:
        """Apply new facts to the draft of their pipeline's state, and make each lane's entries."""
        pipeline = new.pipeline
        draft = commit.draft(pipeline.state)
        if pipeline.chain.removals:
            _note_removals(pipeline, draft)
        needs_definitions = any(lane.exporter.uses_definitions for lane in pipeline.lanes)
        applied, definitions = [], []
        pause_at = time.monotonic() + STEP_SECONDS
        for fact in new.facts:
            if time.monotonic() > pause_at:
                yield None
                pause_at = time.monotonic() + STEP_SECONDS
            if fact._size > _BYTES_FOR_A_THREAD:
                effect = draft.accept(fact, (yield partial(draft.change_for, fact)))
            else:
                effect = draft.accept(fact, draft.change_for(fact))
            if effect and effect.stale:
                self._stale[pipeline.state] += 1
            applied.append(AppliedFact(fact, effect))
            if needs_definitions:
                definitions.append(_definitions_for(draft, fact, effect))
        for lane in pipeline.lanes:
            self._add(commit, lane, pipeline.id, applied, definitions, new.bodies, sizes[lane])

    def _prepare_redelivery(self, commit: Commit, part: Redelivery) -> None:
        draft = commit.draft(part.state)
        applied = part.resolve(draft)
        commit.letters += part.letters
        items = [item for item, _ in applied]
        bodies = _bodies(items, part.lanes)
        for lane in part.lanes:
            needing = applied if lane.exporter.uses_definitions else ()
            definitions = [_definitions_for(draft, *each) for each in needing]
            sizes = _sizes(items, bodies, lane)
            self._add(commit, lane, part.pipeline, applied, definitions, bodies, sizes)

    def _add(
        self,
        commit: Commit,
        lane: Lane,
        pipeline: str,
        applied: Sequence[AppliedFact],
        definitions: Sequence[Mapping[DatasetId, Fact]],
        bodies: Sequence[bytes],
        sizes: Sequence[int],
    ) -> None:
        """Make a lane's entries for `succeed` to queue, and add their rows to `commit` if stored.

        The four sequences have one element for each item. An item of size 0 was dropped and gets no
        entry. For an exporter that only relays events, the effect's copy of the run is left out.
        """
        entries = self._entries.setdefault(lane, [])
        exporter, durable = lane.exporter, lane.queue.durable
        with_definitions = bool(definitions) and exporter.uses_definitions
        only_relays = exporter.all_event_types and not (lane.takes_updates or with_definitions)
        # Definitions come from the state, which may be older than the filters.
        generation = self._generation if self.is_new and not with_definitions else UNKNOWN_FILTERS
        ids, admitted = commit.ids, self._admitted
        for at, (item, effect) in enumerate(applied):
            if not (size := sizes[at]):
                continue
            if only_relays and effect and (effect.run or effect.held):
                effect = _RUN_WITHOUT_DETAILS
            known = definitions[at] if with_definitions else NO_DEFINITIONS
            entry = Entry(next(ids), item, effect, pipeline, generation, admitted, size, known)
            entries.append(entry)
            if durable:
                entry.size = commit.add_row(lane, entry, bodies[at])
            elif effect:
                entry.size += _memory_of_effect(effect)

    def succeed(self) -> None:
        """Put the entries in their lanes, count stale and dropped facts, and call `on_success`.

        The reserved room is exchanged for the entries' real sizes, and the admission's own hold on
        the ticket is released.
        """
        for state, count in self._stale.items():
            state.stale += count
        for lane, count in self._dropped.items():
            lane.overflow(count)
        for lane, entries in self._entries.items():
            lane.reserve(len(entries), sum(entry.size for entry in entries))
        self._release(lambda lane: True)
        for lane, entries in self._entries.items():
            if entries:
                self._hand_over(lane, entries)
        self._on_success()
        if self._ticket:
            self._ticket.release()

    def _hand_over(self, lane: Lane, entries: list[Entry]) -> None:
        """Queue entries in a lane, and attach the receipt and the ticket that wait for them."""
        for part in () if self.is_new else self.parts:
            if isinstance(part, Redelivery) and part.receipt:
                part.receipt.waiting.update(entry.id for entry in entries)
        if self._ticket and not lane.queue.durable:
            self._ticket.holders += len(entries)
            for entry in entries:
                entry.ticket = self._ticket
        lane.put(entries)

    def refuse(self) -> None:
        """Give the reserved room back, because the sender will submit the batch again."""
        self._release(lambda lane: True)

    def lose(self, *, in_memory_too: bool) -> None:
        """Count the facts as `lost_queue`: the disk refused them, and nobody will send them again.

        Memory queues still get theirs, unless `in_memory_too`.
        """
        lost = self._release(lambda lane: in_memory_too or lane.queue.durable)
        for lane in lost:
            self._entries.pop(lane, None)
        self._dropped.update(lost)
        self.succeed()

    def _release(self, chosen: Callable[[Lane], bool]) -> dict[Lane, int]:
        """Give back the room reserved in the chosen lanes. Returns for how many facts it was."""
        released: dict[Lane, int] = {}
        for reserved in self._reserved:
            for lane in list(filter(chosen, reserved)):
                sizes = reserved.pop(lane)
                count = len(sizes) - sizes.count(0)
                lane.release(count, sum(sizes))
                released[lane] = released.get(lane, 0) + count
        return released


def _memory_of_effect(effect: Effect) -> int:
    return _BYTES_OF_A_KEY * len(effect.touched) + (memory_of(effect.run) if effect.run else 0)


def _definitions_for(draft: Draft, item: Item, effect: Effect | None) -> Mapping[DatasetId, Fact]:
    """Return the definitions in force of the other datasets that a fact or its run names."""
    if effect is None or not isinstance(item, Fact):
        return NO_DEFINITIONS
    return draft.definitions_for(effect.run or item)
