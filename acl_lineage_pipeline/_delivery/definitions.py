"""The last definition of each dataset and source, as one pipeline's processors left it."""

from collections import OrderedDict
from collections.abc import Callable, Iterable

from ..facts import DatasetId, Fact
from ..settings import Limits
from .entry import memory_of

Change = tuple[DatasetId, Fact | None]


class Definitions:
    def __init__(self) -> None:
        self.kept: OrderedDict[DatasetId, Fact] = OrderedDict()
        self.evicted = 0
        self._size = 0

    def observe(self, fact: Fact, limits: Limits) -> list[Change]:
        """Take note of a fact. Returns what changed; `None` is a definition forgotten."""
        changes: list[Change] = []
        if fact.event_type == "RUN_COMPLETE":
            for index in fact.outputs:
                key = fact.datasets[index].id
                if key in self.kept and self.kept[key].is_drop:  # written, so it exists again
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

    def refilter(self, process: Callable[[Fact], Fact | None]) -> None:
        for key, fact in list(self.kept.items()):
            self._set(key, process(fact))

    def _set(self, key: DatasetId, fact: Fact | None) -> Change:
        if old := self.kept.pop(key, None):
            self._size -= memory_of(old)
        if fact:
            self.kept[key] = fact
            self._size += memory_of(fact)
        return key, fact
