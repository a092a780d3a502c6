"""A pipeline's state: the model's records, and changes to them that await their commit."""

import abc
import logging
from collections import OrderedDict
from collections.abc import Mapping
from weakref import WeakValueDictionary

from .. import _model
from .._delivery.attempt import place_of
from .._delivery.entry import memory_of
from .._model import DatasetState, Effect, Key, Record, Records, StateChange, StateView, Trust
from .._model.transaction import Transaction
from ..errors import Busy
from ..facts import DatasetId, Fact
from ..settings import Limits
from .records import is_defined


class State(abc.ABC):
    """The committed records of one pipeline. Only the service's event loop changes them."""

    def __init__(self, limits: Limits, log: logging.Logger) -> None:
        self.limits = limits
        self.log = log
        self.definitions = 0
        """Datasets and sources with a definition or a DROP in force."""
        self.evicted = 0
        """Live datasets that memory had no room for."""
        self.stale = 0
        self.changes = 0
        """Facts that changed a dataset, since the start."""
        self.has_foreign = False
        """Another producer's fact has come since the start."""
        self.trust = Trust.PARTIAL
        self.rebuilt: WeakValueDictionary[object, Fact] = WeakValueDictionary()
        """The definitions that queued facts hold, so that they share them."""

    @abc.abstractmethod
    def get(self, key: Key, /) -> Record | None:
        """Raises `Busy` if the store cannot be read."""

    @abc.abstractmethod
    def dataset_keys(self) -> list[Key]: ...

    @abc.abstractmethod
    def draft(self) -> "Draft": ...


class Draft:
    """A state with some facts applied, which no exporter may see before they are committed."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.records: Records = self
        self.changes: dict[Key, Record | None] = {}

    def get(self, key: Key, /) -> Record | None:
        changes = self.changes
        return changes[key] if key in changes else self.state.get(key)

    def change(self, change: StateChange, growth: int = 0) -> None:
        """`growth` is the most bytes that it can add to one record."""
        self.changes.update(change.records)

    def apply(self, fact: Fact) -> Effect | None:
        """What the fact means, or `None` if the model fails on it."""
        return self.take(fact, self.work_out(fact))

    def work_out(self, fact: Fact) -> StateChange | None:
        """The first half of `apply`. It changes nothing, so it may run on another thread."""
        try:
            return _model.apply(self.records, fact)
        except Busy:
            raise
        except Exception as error:
            self.state.log.error("the model raised %s%s", type(error).__name__, place_of(error))
            return None

    def take(self, fact: Fact, change: StateChange | None) -> Effect | None:
        if change is None:
            return None
        if change.records:
            self.change(change, memory_of(fact))
            self.state.changes += change.effect.changed
            self.state.has_foreign |= fact.origin is not None
        return change.effect

    def definitions_for(self, fact: Fact) -> dict[DatasetId, Fact]:
        """For `Delivery.definitions`: those in force for what a fact reads and writes."""
        view, rebuilt = StateView(self.records), self.state.rebuilt
        own = None if fact.is_run else fact.target
        found = {}
        for dataset, key in zip(fact.datasets, _model.keys_of(self.records, fact), strict=True):
            record = view.unfiltered(key)
            if record and not (own and own.id == dataset.id):
                version = key, record.version, record.revision, record.life, len(record.columns)
                if definition := rebuilt.get(version) or view.definition(key):
                    found[dataset.id] = rebuilt[version] = definition
        return found


class MemoryState(State):
    """A state without `file_storage`. When it is full, spare records go before live ones."""

    def __init__(self, limits: Limits, log: logging.Logger) -> None:
        super().__init__(limits, log)
        self.records: dict[Key, Record] = {}
        self._sizes: dict[Key, tuple[int, int]] = {}  # as last measured, and the most added since
        self._size = 0
        # In the order of their last change. The model bounds the rest of its bookkeeping.
        self._spare_datasets: OrderedDict[Key, None] = OrderedDict()
        self._spare_bookkeeping: OrderedDict[Key, None] = OrderedDict()
        self._live: OrderedDict[Key, None] = OrderedDict()

    def get(self, key: Key, /) -> Record | None:
        return self.records.get(key)

    def dataset_keys(self) -> list[Key]:
        return list(filter(_model.is_dataset, self.records))

    def draft(self) -> Draft:
        return _WriteThrough(self)

    def commit(self, changes: Mapping[Key, Record | None], growth: int) -> None:
        for key, record in changes.items():
            self._put(key, record, growth)
        while victim := self._next_to_evict():
            self._evict(victim)

    def _put(self, key: Key, record: Record | None, growth: int) -> None:
        self.definitions += is_defined(record) - is_defined(self.records.get(key))
        for line in (self._spare_datasets, self._spare_bookkeeping, self._live):
            line.pop(key, None)
        size, added = self._sizes.pop(key, (0, 0))
        self._size -= size
        if record is None:
            self.records.pop(key, None)
            return
        self.records[key] = record
        if _model.is_dataset(key):
            (self._spare_datasets if _model.is_evictable(record) else self._live)[key] = None
        elif _model.is_evictable(record) or isinstance(record, DatasetState):
            self._spare_bookkeeping[key] = None
        else:
            return
        added += growth
        if not growth or added > size // 4:  # measuring at each change would be quadratic
            size, added = _model.size_of(record), 0
        self._sizes[key] = size, added
        self._size += size

    def _next_to_evict(self) -> Key | None:
        if self._size > self.limits.max_definitions_size:
            line = self._spare_datasets or self._spare_bookkeeping or self._live
        elif len(self._spare_datasets) + len(self._live) > self.limits.max_definitions:
            line = self._spare_datasets or self._live
        else:
            return None
        return next(iter(line), None)

    def _evict(self, key: Key) -> None:
        if key in self._live:
            self.evicted += 1
            self.log.warning(
                "the state is full, so a live dataset is forgotten: raise max_definitions "
                "and max_definitions_size, or use file_storage"
            )
        removal = Transaction(self.records, _model.Bounds())
        removal.delete(key)  # which also takes it out of its sources' lists of readers
        for changed, record in (removal.finish().records | {key: None}).items():
            self._put(changed, record, 0)


class _WriteThrough(Draft):
    """In memory no commit can fail, so each change is made at once."""

    def __init__(self, state: MemoryState) -> None:
        super().__init__(state)
        self.records = state.records
        self._commit = state.commit

    def change(self, change: StateChange, growth: int = 0) -> None:
        self._commit(change.records, growth)
