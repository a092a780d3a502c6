"""The last definition of each dataset and source, as one pipeline's processors left it."""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from itertools import islice

import attrs

from ..facts import DatasetId, Fact
from ..settings import Limits
from .entry import memory_of

_UNSAVED_PER_COMMIT = 1024


@attrs.define(eq=False, weakref_slot=False)
class Change:
    key: DatasetId
    new: Fact | None
    """`None` is a definition forgotten."""
    old: Fact | None


class Definitions:
    def __init__(self) -> None:
        self.kept: OrderedDict[DatasetId, Fact] = OrderedDict()
        self.evicted = 0
        self._size = 0
        self._tentative: deque[list[Change]] = deque()
        self._unsaved: dict[DatasetId, None] = {}  # where the store may differ from `kept`

    def observe(self, fact: Fact, limits: Limits) -> list[Change]:
        """Take note of a fact. Returns what changed."""
        changes: list[Change] = []
        if fact.event_type == "RUN_COMPLETE":
            for key in self.dropped_outputs(fact):  # written, so it exists again
                changes.append(self._set(key, None))
        elif not fact.is_run and (target := fact.target):
            changes.append(self._set(target.id, fact))
            while (
                len(self.kept) > limits.max_definitions or self._size > limits.max_definitions_size
            ):
                changes.append(self._set(next(iter(self.kept)), None))
                self.evicted += 1
        return changes

    def of(self, keys: Iterable[DatasetId]) -> dict[DatasetId, Fact]:
        return {key: self.kept[key] for key in keys if key in self.kept}

    def dropped_outputs(self, fact: Fact) -> dict[DatasetId, Fact]:
        drops = {}
        for index in fact.outputs:
            key = fact.datasets[index].id
            if (definition := self.kept.get(key)) and definition.is_drop:
                drops[key] = definition
        return drops

    def refilter(self, process: Callable[[Fact], Fact | None]) -> None:
        for key, fact in list(self.kept.items()):
            if self._set(key, process(fact)).new != fact:
                self._unsaved[key] = None
        for changes in self._tentative:  # an undo must not bring back what is now stripped
            for change in changes:
                change.old = change.old and process(change.old)
                change.new = change.new and process(change.new)

    def take_unsaved(self) -> list[DatasetId]:
        keys = list(islice(self._unsaved, _UNSAVED_PER_COMMIT))
        for key in keys:
            del self._unsaved[key]
        return keys

    def begin(self, changes: list[Change]) -> None:
        """These were made by a batch that awaits its commit."""
        self._tentative.append(changes)

    def conclude(self, *, undo: bool) -> None:
        """The oldest commit has ended. A refused batch comes again, so it may leave no trace."""
        changes = self._tentative.popleft()
        if undo:
            later = [change for batch in self._tentative for change in batch]
            for change in reversed([*changes, *later]):
                self._set(change.key, change.old)
            for change in later:
                change.old = self._set(change.key, change.new).old

    def save_later(self, keys: Iterable[DatasetId], limits: Limits) -> None:
        if len(self._unsaved) < 2 * limits.max_definitions:
            self._unsaved.update(dict.fromkeys(keys))

    def _set(self, key: DatasetId, fact: Fact | None) -> Change:
        if old := self.kept.pop(key, None):
            self._size -= memory_of(old)
        if fact:
            self.kept[key] = fact
            self._size += memory_of(fact)
        return Change(key, fact, old)
