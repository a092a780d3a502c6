"""Chooses datasets, and takes them out of the state and the catalogs."""

import fnmatch
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

import attrs

from .._delivery.attempt import failure_of, reason_for
from .._delivery.lane import Lane
from .._delivery.pipeline import RunningPipeline
from .._model import Key, StateView
from .._model.names import dataset_of
from .._sync import CatalogExporter
from ..errors import Busy
from ..facts import Dataset, DatasetId
from .patience import unless_down


@attrs.frozen
class Selection:
    """Shell patterns, without regard to case. A namespace includes those below it."""

    datasets: list[str]
    namespaces: list[str]

    def matches(self, namespace: str, name: str) -> bool:
        below = [f"{pattern.rstrip('/')}/*" for pattern in self.namespaces]
        return _any_of(self.datasets, name) and _any_of([*self.namespaces, *below], namespace)

    def in_state(self, view: StateView, keys: Iterable[Key]) -> dict[Key, Dataset]:
        """Each under its name in a backend, whatever the filters say."""
        states = filter(None, map(view.unfiltered, keys))
        return {
            state.key: attrs.evolve(dataset_of(state), name=state.shown_id[1])
            for state in states
            if self.matches(*state.id)
        }

    async def only_in(
        self, exporter: CatalogExporter[Any], view: StateView, keys: list[Key]
    ) -> list[Dataset]:
        """What we once wrote to a backend, and the state no longer has."""
        return [
            each async for each in exporter.other_datasets(view, keys) if self.matches(*each.id)
        ]


@attrs.frozen
class Forgotten:
    """How many datasets left each pipeline's state, and each exporter's catalog."""

    state: dict[str, int]
    backends: dict[str, int]


async def forget(
    selection: Selection,
    pipelines: Sequence[RunningPipeline],
    catalogs: Sequence[Lane],
    remove_from_state: Callable[[str, Sequence[Key]], Awaitable[object]],
) -> Forgotten:
    """Remove the selected datasets from `catalogs`, then from each pipeline's state.

    Raises `Busy` if a catalog fails. The state is then unchanged, so it can be tried again.
    """
    for lane in catalogs:  # or a queued fact would bring its dataset back
        await unless_down(lane.flush(None), lane)
    keys = {each.id: each.state.dataset_keys() for each in pipelines}
    chosen = {
        each.id: selection.in_state(each.filtered_state.view(), keys[each.id]) for each in pipelines
    }
    removed = {}
    for lane in catalogs:
        exporter = lane.exporter
        assert isinstance(exporter, CatalogExporter)
        going: dict[DatasetId, Dataset] = {}
        try:
            for each in (pipeline for pipeline in pipelines if lane in pipeline.lanes):
                others = await selection.only_in(
                    exporter, each.filtered_state.view(), keys[each.id]
                )
                going |= {dataset.id: dataset for dataset in (*chosen[each.id].values(), *others)}
            await exporter.forget(list(going.values()))
        except Exception as error:
            reason = reason_for(failure_of(error, lane.exporter), (), lane.exporter)
            raise Busy(f"{lane.id}: {reason}; the kept state is unchanged") from None
        removed[lane.id] = len(going)
    for name, datasets in chosen.items():
        await remove_from_state(name, list(datasets))
    return Forgotten({name: len(each) for name, each in chosen.items()}, removed)


def _any_of(patterns: list[str], text: str) -> bool:
    return not patterns or any(
        text == pattern or re.match(fnmatch.translate(pattern), text, re.IGNORECASE)
        for pattern in patterns
    )
