"""A pipeline's state: the model's records, and drafts of changes that await their commit."""

import abc
import logging
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from weakref import WeakValueDictionary

from msgspec.structs import replace

from .. import _model
from .._model import (
    Effect,
    Key,
    Record,
    Records,
    StateChange,
    StateView,
    Trust,
    restored,
)
from .._model.ledger.transfer import evict
from .._model.state import TABLE, Ledger, LedgerBody, NodeState
from .._model.transaction import Transaction
from .._text import place_of
from ..errors import Busy
from ..facts import DatasetId, Fact
from ..settings import Limits
from .codec import Item
from .records import is_defined

_NEVER_EVICTED = {Ledger, NodeState}
"""Records that take no part in eviction. A repeated statement changes only these."""


def memory_of(item: Item) -> int:
    """Estimate the bytes that a queue's item takes in memory: three times a fact's JSON."""
    return (3 * item._size or 4096) if isinstance(item, Fact) else 256 * (1 + len(item.keys))


class PipelineState(abc.ABC):
    """The committed records of one pipeline. Only the service's event loop changes them."""

    def __init__(self, limits: Limits, log: logging.Logger) -> None:
        self.limits = limits
        self.log = log
        self.definitions = 0
        """How many datasets and sources have a definition or a DROP in force."""
        self.evicted = 0
        """How many live datasets were evicted because memory had no room."""
        self.stale = 0
        """How many definitions and DROPs came after a newer one."""
        self.changes = 0
        """How many facts have changed a dataset since the start."""
        self.has_foreign = False
        """Whether another producer's fact has come since the start."""
        self.is_restored = False
        """Whether it was ever restored from a backup, and so may have unconfirmed datasets."""
        self.trust = Trust.PARTIAL
        self.rebuilt: WeakValueDictionary[object, Fact] = WeakValueDictionary()
        """The definitions that queued facts hold, so that those facts share them."""

    @abc.abstractmethod
    def get(self, key: Key, /) -> Record | None:
        """Return a record, or `None` if there is none. Raises `Busy` if the store is unreadable."""

    @abc.abstractmethod
    def dataset_keys(self) -> list[Key]:
        """Return the keys of all tables, functions and attached sources."""

    @abc.abstractmethod
    def all_keys(self) -> Iterator[Key]:
        """Yield the key of every record. The state may change meanwhile."""

    @abc.abstractmethod
    def draft(self) -> "Draft":
        """Begin a set of changes on top of the committed records."""


class Draft:
    """A state with some changes on top, which no exporter may see before they are committed."""

    def __init__(self, state: PipelineState) -> None:
        self.state = state
        self.changes: dict[Key, Record | None] = {}

    @property
    def records(self) -> Records:
        """What the model reads. As an attribute it would be a cycle that keeps old records."""
        return self

    def get(self, key: Key, /) -> Record | None:
        changes = self.changes
        return changes[key] if key in changes else self.state.get(key)

    def update(self, records: Mapping[Key, Record | None], growth: int = 0) -> None:
        """Replace records, or delete those that are `None`.

        `growth` is the most bytes that this adds to any one record, or 0 if that is unknown.
        """
        self.changes.update(records)

    def apply(self, fact: Fact) -> Effect | None:
        """Apply a fact to the draft, and return its effect, or `None` if the model fails on it."""
        return self.accept(fact, self.change_for(fact))

    def change_for(self, fact: Fact) -> StateChange | None:
        """Work out what a fact would change, or log why the model cannot and return `None`.

        It only reads the draft, so it may run on another thread.
        """
        try:
            return _model.apply(self.records, fact)
        except Busy:
            raise
        except Exception as error:
            self.state.log.error("the model raised %s%s", type(error).__name__, place_of(error))
            return None

    def accept(self, fact: Fact, change: StateChange | None) -> Effect | None:
        """Put the result of `change_for` into the draft, and return its effect."""
        if change is None:
            return None
        if change.records:
            self.update(change.records, memory_of(fact))
            self.state.changes += change.effect.changed
            self.state.has_foreign |= fact.origin is not None
        if self.state.is_restored and (marks := restored.confirm(self, fact, change.effect)):
            self.update(marks)
            return replace(change.effect, changed=True)
        return change.effect

    def definitions_for(self, fact: Fact) -> dict[DatasetId, Fact]:
        """Return the definitions in force for the datasets that a fact names, except its own."""
        view, rebuilt = StateView(restored.confirmed(self.records)), self.state.rebuilt
        own = None if fact.is_run else fact.target
        found = {}
        for dataset, key in zip(fact.datasets, _model.keys_of(self.records, fact), strict=True):
            record = view.unfiltered(key)
            if record and not (own and own.id == dataset.id):
                revision, life = record.in_force.revision, record.life.number
                version = key, record.version, revision, life, len(record.columns)
                if definition := rebuilt.get(version) or view.definition(key):
                    found[dataset.id] = rebuilt[version] = definition
        return found


class MemoryState(PipelineState):
    """A state without a store. When it is full, evictable records go before live datasets."""

    def __init__(self, limits: Limits, log: logging.Logger) -> None:
        super().__init__(limits, log)
        self.records: dict[Key, Record] = {}
        self._sizes: dict[Key, tuple[int, int]] = {}  # as last measured, and the most added since
        self._size = 0
        # In the order of their last change. The model bounds the rest of its bookkeeping.
        self._evictable_datasets: OrderedDict[Key, None] = OrderedDict()
        self._evictable_bookkeeping: OrderedDict[Key, None] = OrderedDict()
        self._live: OrderedDict[Key, None] = OrderedDict()

    def get(self, key: Key, /) -> Record | None:
        return self.records.get(key)

    def dataset_keys(self) -> list[Key]:
        return list(filter(_model.is_dataset, self.records))

    def all_keys(self) -> Iterator[Key]:
        return iter(list(self.records))

    def draft(self) -> Draft:
        return _WriteThrough(self)

    def commit(self, changes: Mapping[Key, Record | None], growth: int) -> None:
        """Make the changes, and then evict records until the state is within its limits."""
        if _NEVER_EVICTED.issuperset(map(type, changes.values())):
            self.records.update(changes)  # type: ignore[arg-type]
            return
        # Datasets go last, since a dataset's ledger says whether it may be evicted.
        for key in sorted(changes, key=_model.is_dataset):
            self._put(key, changes[key], growth)
        while victim := self._next_to_evict():
            self._evict(victim)

    def _put(self, key: Key, record: Record | None, growth: int) -> None:
        self.definitions += is_defined(record) - is_defined(self.records.get(key))
        for line in (self._evictable_datasets, self._evictable_bookkeeping, self._live):
            line.pop(key, None)
        size, added = self._sizes.pop(key, (0, 0))
        self._size -= size
        if record is None:
            self.records.pop(key, None)
            return
        self.records[key] = record
        if _model.is_dataset(key):
            is_evictable = _model.is_evictable(self.records, key)
            (self._evictable_datasets if is_evictable else self._live)[key] = None
        elif _model.is_evictable(self.records, key):
            self._evictable_bookkeeping[key] = None
        elif isinstance(record, LedgerBody) and key[0].endswith(TABLE):
            growth = 0  # it goes with its dataset, and never changes
        else:
            return
        added += growth
        if not growth or added > size // 4:  # measuring at each change would be quadratic
            size, added = _model.size_of(record), 0
        self._sizes[key] = size, added
        self._size += size

    def _next_to_evict(self) -> Key | None:
        if self._size > self.limits.max_definitions_size:
            line = self._evictable_datasets or self._evictable_bookkeeping or self._live
        elif len(self._evictable_datasets) + len(self._live) > self.limits.max_definitions:
            line = self._evictable_datasets or self._live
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
        removal.evict_excess()
        for gone in (key, *removal.evicted):
            evict(removal, gone)
        for changed, record in (removal.finish().records | {key: None}).items():
            self._put(changed, record, 0)


class _WriteThrough(Draft):
    """The draft of a `MemoryState`. No commit can fail there, so each change is made at once."""

    def __init__(self, state: MemoryState) -> None:
        super().__init__(state)
        self._records = state.records
        self._commit = state.commit

    @property
    def records(self) -> Records:
        return self._records

    def update(self, records: Mapping[Key, Record | None], growth: int = 0) -> None:
        self._commit(records, growth)
