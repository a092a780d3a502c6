"""Which facts must wait for which.

Facts that write or define one dataset go one after the other. A reader waits for earlier
definitions. A DROP waits for earlier readers, and in strict order so does every definition.
"""

from collections.abc import Hashable, Iterable

import attrs

from .entry import Entry


@attrs.define(weakref_slot=False)
class Footprint:
    """What a fact touches, as far as its order goes."""

    written: set[Hashable]
    read: set[Hashable]
    defines: bool
    """Later readers of what it writes wait for it."""
    follows_readers: bool
    """It waits for earlier readers of what it writes."""


def footprint_of(entry: Entry, extra_keys: Iterable[Hashable], *, strict: bool) -> Footprint:
    fact = entry.fact
    names = [(dataset.namespace, dataset.name.lower()) for dataset in fact.datasets]
    outputs = (0,) if fact.event_type == "NAMESPACE" else fact.outputs
    written: set[Hashable] = {names[index] for index in outputs}
    read: set[Hashable] = set(names)
    read -= written
    for key in extra_keys:
        written.add((key,))  # wrapped, so that none is a dataset's
    # A RENAME is a run, but it makes its target exist.
    defines = not fact.is_run or (entry.effect is not None and entry.effect.renames)
    return Footprint(written, read, defines, defines and (strict or fact.is_drop))


class _Turns:
    """The last unsettled writer and definition of one dataset, and its unsettled readers."""

    __slots__ = ("definition", "readers", "writer")

    def __init__(self) -> None:
        self.writer: Entry | None = None
        self.definition: Entry | None = None
        self.readers: set[Entry] = set()


class Order:
    """The waits among unsettled facts, in time and memory linear in their footprints."""

    def __init__(self) -> None:
        self._turns: dict[Hashable, _Turns] = {}

    def __bool__(self) -> bool:
        return bool(self._turns)

    def blocker(self, footprint: Footprint) -> Entry | None:
        """One of the entries that a fact would wait for, if it were added now."""
        for key in footprint.written:
            if turns := self._turns.get(key):
                if turns.writer:
                    return turns.writer
                if footprint.follows_readers and turns.readers:
                    return next(iter(turns.readers))
        for key in footprint.read:
            if (turns := self._turns.get(key)) and turns.definition:
                return turns.definition
        return None

    def add(self, entry: Entry, footprint: Footprint) -> set[Entry]:
        """Take note of an entry. Returns those that it must wait for."""
        all_turns = self._turns
        earlier: set[Entry] = set()
        for key in footprint.written:
            turns = all_turns.get(key) or all_turns.setdefault(key, _Turns())
            if turns.writer:
                earlier.add(turns.writer)
            turns.writer = entry
            if footprint.defines:
                turns.definition = entry
                if footprint.follows_readers:
                    earlier |= turns.readers
                    turns.readers = set()
        for key in footprint.read:
            turns = all_turns.get(key) or all_turns.setdefault(key, _Turns())
            if turns.definition:
                earlier.add(turns.definition)
            turns.readers.add(entry)
        return earlier

    def remove(self, entry: Entry, footprint: Footprint) -> None:
        for keys in (footprint.written, footprint.read):
            for key in keys:
                turns = self._turns[key]
                turns.readers.discard(entry)
                if turns.definition is entry:
                    turns.definition = None
                if turns.writer is entry:
                    turns.writer = None
                if turns.writer is None and not turns.readers:
                    del self._turns[key]
