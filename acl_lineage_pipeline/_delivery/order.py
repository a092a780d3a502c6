"""Which queued facts may go now.

Facts that write or define one dataset go one after the other. A reader waits for earlier
definitions. A DROP waits for earlier readers, and with `strict` so does every definition.
"""

from collections.abc import Hashable, Iterable

from .entry import Entry


class _Turns:
    __slots__ = ("definition", "readers", "writer")

    def __init__(self) -> None:
        self.writer: Entry | None = None
        self.definition: Entry | None = None
        self.readers: set[Entry] = set()


class Order:
    def __init__(self) -> None:
        self._turns: dict[Hashable, _Turns] = {}

    def add(self, entry: Entry, extra_keys: Iterable[Hashable], *, strict: bool) -> bool:
        """True if nothing holds `entry` up."""
        fact = entry.fact
        # A run that reads a dropped name is a RENAME, which makes its target exist.
        defines = not fact.is_run or any(kept.is_drop for kept in entry.definitions.values())
        outputs = (0,) if fact.event_type == "NAMESPACE" else fact.outputs
        written: set[Hashable] = {fact.datasets[i].id for i in outputs}
        read = {dataset.id for dataset in fact.datasets} - written
        written.update((key,) for key in extra_keys)  # wrapped, so that none is a dataset's id
        earlier: set[Entry | None] = set()
        for key in written:
            turns = self._turns.get(key) or self._turns.setdefault(key, _Turns())
            earlier.add(turns.writer)
            turns.writer = entry
            if defines:
                turns.definition = entry
                if strict or fact.is_drop:
                    earlier |= turns.readers
                    turns.readers = set()
        for key in read:
            turns = self._turns.get(key) or self._turns.setdefault(key, _Turns())
            earlier.add(turns.definition)
            turns.readers.add(entry)
        entry.keys = (*written, *read)
        for blocker in earlier:
            if blocker is not None:
                entry.blockers += 1
                if blocker.followers is None:
                    blocker.followers = []
                blocker.followers.append(entry)
        return not entry.blockers

    def finish(self, entry: Entry) -> list[Entry]:
        """The entries that were waiting only for this one."""
        for key in entry.keys:
            turns = self._turns[key]
            turns.readers.discard(entry)
            if turns.definition is entry:
                turns.definition = None
            if turns.writer is entry:
                turns.writer = None
            if turns.writer is None and not turns.readers:
                del self._turns[key]
        freed = []
        for follower in entry.followers or ():
            follower.blockers -= 1
            if not follower.blockers:
                freed.append(follower)
        return freed
