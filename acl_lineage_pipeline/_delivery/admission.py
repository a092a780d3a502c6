"""A batch between the reservation of its room and its place in the queues."""

import time
from collections import Counter
from collections.abc import Callable, Container, Generator, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import attrs

from .._model import Effect, encode_effect
from .._storage import codec, letters, tables
from .._storage.state import Draft, State
from ..facts import DatasetId, Fact
from .entry import NO_DEFINITIONS, UNKNOWN_FILTERS, Entry, Ticket, memory_of
from .lane import Lane, Receipt
from .pipeline import RunningPipeline

STRETCH_BYTES = 1 << 20
"""Of facts, applied without a pause."""

Steps = Generator[Callable[[], Any] | None, Any, None]
"""Yields `None` for a pause, or a long call to make on another thread, and is sent its result."""

Meant = tuple[Fact, Effect | None]
"""A fact, and what it meant to the state."""


@attrs.define
class Batch:
    """New facts, as one pipeline's processors left them."""

    pipeline: RunningPipeline
    facts: Sequence[Fact]
    bodies: Sequence[bytes] = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        self.bodies = _bodies(self.facts, self.pipeline.lanes)

    def sizes(self, lane: Lane) -> list[int]:
        return _sizes(self.facts, self.bodies, lane)


@attrs.define(kw_only=True)
class Redelivery:
    """Facts that come from the state or the dead letters, and a change that no new fact makes."""

    pipeline: str
    state: State
    lanes: Sequence[Lane]
    resolve: Callable[[Draft], Sequence[Meant]]
    """Called at their turn among all admissions, so that none lands behind a newer fact.
    It is called again if the commit has to be repeated."""
    count: int = 0
    """About how many facts that gives, for which there must be room."""
    letters: Sequence[int] = ()
    """The dead letters that they replace. `resolve` may set it."""
    receipt: Receipt | None = None


def _bodies(facts: Sequence[Fact], lanes: Sequence[Lane]) -> Sequence[bytes]:
    return list(map(codec.encode, facts)) if any(lane.queue.durable for lane in lanes) else ()


def _sizes(facts: Sequence[Fact], bodies: Sequence[bytes], lane: Lane) -> list[int]:
    return list(map(len, bodies) if lane.queue.durable else map(memory_of, facts))


class Commit:
    """What some admissions change in the states and add to the store, all or nothing."""

    def __init__(self, ids: Iterator[int]) -> None:
        self.ids = ids
        self.drafts: dict[State, Draft] = {}
        self.rows: list[tables.QueueRow] = []
        self.letters: list[int] = []
        self.growth = 0
        """Bytes that the queues' rows add to the store."""
        # By the definition's id(): the definition, its digest and its body.
        self._definitions: dict[int, tuple[Fact, bytes, bytes]] = {}

    def draft(self, state: State) -> Draft:
        if state not in self.drafts:
            self.drafts[state] = state.draft()
        return self.drafts[state]

    def store(self, lane: Lane, entry: Entry, body: bytes) -> None:
        effect = encode_effect(entry.effect) if entry.effect else None
        digests = None
        if entry.definitions:
            digests = b"".join(map(self._digest, entry.definitions.values()))
        self.rows.append((entry.id, lane.id, entry.pipeline, entry.admitted, body, effect, digests))
        self.growth += len(body) + len(effect or b"")

    def _digest(self, definition: Fact) -> bytes:
        if id(definition) not in self._definitions:
            body = codec.encode(definition)
            self._definitions[id(definition)] = definition, codec.digest(body), body
            self.growth += len(body)
        return self._definitions[id(definition)][1]

    def write(self, db: tables.Connection) -> None:
        letters.discard(db, self.letters)  # first, so that the rows reuse their pages
        tables.enqueue(db, self.rows)
        kept = [(digest, self.rows[-1][0], body) for _, digest, body in self._definitions.values()]
        tables.keep_definitions(db, kept)


class Admission:
    """One call's facts. They hold their room in the lanes until `succeed` or `fail`."""

    def __init__(
        self,
        parts: Sequence[Batch | Redelivery],
        full: Container[Lane],
        generation: int,
        ticket: Ticket | None,
        on_success: Callable[[], None] = lambda: None,
    ) -> None:
        """In the lanes that are `full`, facts that find no room are dropped and counted.

        `on_success` is called also if whoever submitted the facts has stopped waiting.
        """
        self.parts = parts
        self.is_new = all(isinstance(part, Batch) for part in parts)
        self.size = sum(len(p.facts) if isinstance(p, Batch) else p.count for p in parts)
        self._generation = generation
        self._ticket = ticket
        self._on_success = on_success
        self._admitted = time.time()
        self._dropped: Counter[Lane] = Counter()
        self._entries: dict[Lane, list[Entry]] = {}
        self._stale: Counter[State] = Counter()
        # For each batch and lane, the size of each fact, or 0 for one that is dropped.
        self._reserved = [
            {lane: self._reserve(lane, part.sizes(lane), full) for lane in part.pipeline.lanes}
            if isinstance(part, Batch)
            else {}
            for part in parts
        ]

    def _reserve(self, lane: Lane, sizes: list[int], full: Container[Lane]) -> list[int]:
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
    def is_long(self) -> bool:
        facts = (fact for part in self.parts if isinstance(part, Batch) for fact in part.facts)
        return sum(fact._size for fact in facts) > STRETCH_BYTES

    @property
    def promises_storage(self) -> bool:
        """Some lane would rather have the batch refused than lose it."""
        return any(
            lane.queue.durable and lane.pushes_back and any(sizes)
            for reserved in self._reserved
            for lane, sizes in reserved.items()
        )

    def prepare(self, commit: Commit) -> Steps:
        """Apply the facts to the commit's drafts, and make their entries. May be repeated.

        It goes in steps, so that the event loop is never held for long.
        """
        self._entries.clear()
        self._stale.clear()
        for part, reserved in zip(self.parts, self._reserved, strict=True):
            if isinstance(part, Batch):
                yield from self._prepare_batch(commit, part, reserved)
            else:
                self._prepare_redelivery(commit, part)

    def _prepare_batch(self, commit: Commit, batch: Batch, sizes: dict[Lane, list[int]]) -> Steps:
        pipeline = batch.pipeline
        draft = commit.draft(pipeline.state)
        completes = any(lane.exporter.uses_definitions for lane in pipeline.lanes)
        meant, known, work = [], [], 0
        for fact in batch.facts:
            if work > STRETCH_BYTES:
                work = 0
                yield None
            work += fact._size
            if fact._size > STRETCH_BYTES:
                effect = draft.take(fact, (yield partial(draft.work_out, fact)))
            else:
                effect = draft.take(fact, draft.work_out(fact))
            if effect and effect.stale:
                self._stale[pipeline.state] += 1
            meant.append((fact, effect))
            if completes:
                known.append(_definitions_for(draft, fact, effect))
        for lane in pipeline.lanes:
            self._add(commit, lane, pipeline.id, meant, known, batch.bodies, sizes[lane])

    def _prepare_redelivery(self, commit: Commit, part: Redelivery) -> None:
        draft = commit.draft(part.state)
        meant = part.resolve(draft)
        commit.letters += part.letters
        facts = [fact for fact, _ in meant]
        bodies = _bodies(facts, part.lanes)
        for lane in part.lanes:
            completed = meant if lane.exporter.uses_definitions else ()
            known = [_definitions_for(draft, *each) for each in completed]
            self._add(
                commit, lane, part.pipeline, meant, known, bodies, _sizes(facts, bodies, lane)
            )

    def _add(
        self,
        commit: Commit,
        lane: Lane,
        pipeline: str,
        meant: Sequence[Meant],
        known: Sequence[Mapping[DatasetId, Fact]],
        bodies: Sequence[bytes],
        sizes: Sequence[int],
    ) -> None:
        entries = self._entries.setdefault(lane, [])
        durable, completes = lane.queue.durable, bool(known) and lane.exporter.uses_definitions
        # Definitions come from the state, which no filter has rewritten.
        generation = self._generation if self.is_new and not completes else UNKNOWN_FILTERS
        ids, admitted = commit.ids, self._admitted
        for at, (fact, effect) in enumerate(meant):
            if size := sizes[at]:
                definitions = known[at] if completes else NO_DEFINITIONS
                entry = Entry(
                    next(ids), fact, effect, pipeline, generation, admitted, size, definitions
                )
                entries.append(entry)
                if durable:
                    commit.store(lane, entry, bodies[at])

    def succeed(self) -> None:
        """Hand the entries to their lanes."""
        for state, count in self._stale.items():
            state.stale += count
        for lane, count in self._dropped.items():
            lane.overflow(count)
        for lane, entries in self._entries.items():
            if not entries:
                continue
            if not self.is_new:
                self._hold_redelivered(lane, entries)
            if self._ticket and not lane.queue.durable:
                self._ticket.holders += len(entries)
                for entry in entries:
                    entry.ticket = self._ticket
            lane.put(entries)
        self._on_success()
        if self._ticket:
            self._ticket.release()

    def _hold_redelivered(self, lane: Lane, entries: list[Entry]) -> None:
        lane.reserve(len(entries), sum(entry.size for entry in entries))
        for part in self.parts:
            if isinstance(part, Redelivery) and part.receipt:
                part.receipt.waiting.update(entry.id for entry in entries)

    def refuse(self) -> None:
        """Give the room back. The batch will come again."""
        self._give_up(lambda lane: True)

    def lose(self, *, in_memory_too: bool) -> None:
        """The disk took nothing, and nobody will send the batch again: count it as dropped."""
        self._give_up(lambda lane: in_memory_too or lane.queue.durable)
        self.succeed()

    def _give_up(self, chosen: Callable[[Lane], bool]) -> None:
        for reserved in self._reserved:
            for lane in filter(chosen, reserved):
                count = sum(map(bool, reserved[lane]))
                lane.release(count, sum(reserved[lane]))
                self._dropped[lane] += count
                self._entries.pop(lane, None)


def _definitions_for(draft: Draft, fact: Fact, effect: Effect | None) -> Mapping[DatasetId, Fact]:
    if effect is None:
        return NO_DEFINITIONS
    return draft.definitions_for(effect.run or fact)
