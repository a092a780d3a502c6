"""What a lane hands to a catalog's exporter.

An ordinary `Exporter` is given facts to pass on. A catalog must show the sum of all facts, so its
exporter is told which datasets to look at, and is given a view of the state to read them from.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol, runtime_checkable

import attrs

from .._model import Effect, Key, StateView
from ..errors import DeliveryError
from ..facts import DatasetId, Fact


@attrs.frozen
class FactUpdate:
    """A fact that was applied to the state, and what it changed there."""

    fact: Fact
    effect: Effect
    view: StateView
    """The state as it is now, which may be many facts further on."""
    admitted: float = 0.0
    """When the fact was queued, as `time.time()`."""
    entry_id: int = 0
    """Its id in the queue. With `admitted`, it identifies a fact that comes again after a crash."""
    excluded: frozenset[DatasetId] = frozenset()
    """Datasets that earlier events of the fact's run named, and that a filter now keeps back."""


@attrs.frozen
class Refresh:
    """A request to make the catalog show the present state of some datasets."""

    keys: tuple[Key, ...]
    view: StateView
    admitted: float = 0.0
    ended_ns: int = 0
    """The time of the last DROP or RENAME of these datasets when the request was queued.

    If the state shows a later one, that fact is still in the queue, behind this request."""


Update = FactUpdate | Refresh


@runtime_checkable
class TakesUpdates(Protocol):
    """The part of `_sync.CatalogExporter` that a lane calls."""

    async def export_updates(self, updates: Sequence[Update]) -> Sequence[DeliveryError | None]:
        """Bring the catalog up to date, and return an error or `None` for each update."""

    def note_gap(self, since_ns: int | None, until_ns: int, reason: str) -> None:
        """Note that the facts of this period were lost. `since_ns` is `None` if unknown."""

    def note_removals(self, removals: Mapping[str, int]) -> None:
        """Note the processors that have removed lineage, each with the time it first did."""
