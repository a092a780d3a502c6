"""The type of exporter that keeps a catalog in step with a pipeline's state."""

import abc
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from .._delivery.updates import Update
from .._model import Key, StateView
from ..component import Exporter
from ..errors import DeliveryError
from ..facts import Dataset, DatasetId
from ..settings import ExporterConfig
from .target import Difference

E = TypeVar("E", bound=ExporterConfig)

RESTORED = "a backup was restored"
"""The reason of the gap that a restore leaves."""


class CatalogExporter(Exporter[E], abc.ABC):
    """An exporter whose backend shows the state, and which `plan`, `reconcile` and `forget` use.

    Its lane calls `export_updates`, and never `export` or `export_batch`.
    """

    all_event_types = True
    batches = True

    @property
    def cannot_forget(self) -> str:
        """A sentence on what stays in the backend after `forget`, or an empty string."""
        return ""

    @property
    def file(self) -> Path | None:
        """The catalog file that `backup` should copy, if the backend is one."""
        return None

    @abc.abstractmethod
    async def export_updates(self, updates: Sequence[Update]) -> Sequence[DeliveryError | None]:
        """Make the backend show the present state of the datasets that the updates name.

        Return one outcome for each, as `export_batch` does: `None` if delivered, or else its error.
        """

    @abc.abstractmethod
    def read_only(self) -> None:
        """Make every later write fail. Commands that only look call this before `start`."""

    @abc.abstractmethod
    async def differences(self, view: StateView, keys: Sequence[Key]) -> list[Difference]:
        """Return what a refresh of these datasets would change in the backend. Writes nothing."""

    @abc.abstractmethod
    def other_datasets(self, view: StateView, keys: Iterable[Key]) -> AsyncIterator[Dataset]:
        """List the datasets that we wrote to the backend and that are not among `keys`."""

    @abc.abstractmethod
    async def forget(self, datasets: Sequence[Dataset]) -> None:
        """Remove what we wrote of these datasets from the backend, whatever the filters say."""

    def note_gap(self, since_ns: int | None, until_ns: int, reason: str) -> None:
        """Record that facts made between two times were lost, if the backend keeps a history.

        With no `since_ns`, the gap begins at the last fact that the backend has.
        """

    def note_removals(self, removals: Mapping[str, int]) -> None:
        """Record that processors have removed lineage, if the backend answers `exposure`.

        `removals` maps each such processor to the time since when it has.
        """

    async def left_as_newer(self, view: StateView, keys: Sequence[Key]) -> set[DatasetId]:
        """Return the datasets that differ from a restored state, and that `differences` omits.

        The backend may be newer than the state there, so a refresh leaves them as they are.
        """
        return set()

    async def trust_restored_state(self, view: StateView) -> None:
        """From now on write all of a restored state, even where the backend may be newer."""
