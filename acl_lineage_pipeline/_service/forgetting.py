"""`forget`: choosing datasets, and erasing them from the catalogs, the states and the store.

It all goes in steps, so facts keep flowing however many datasets go.
"""

import fnmatch
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import attrs

from .._delivery.attempt import failure_of, reason_for
from .._delivery.lane import Lane
from .._delivery.router import Router
from .._model import Key, StateView, keys_of
from .._model.names import dataset_of, name_only
from .._model.state import OpenRun
from .._processing.erasure import Erasure
from .._steps import chunks, in_steps
from .._storage import erasing
from .._storage.state import Draft, PipelineState
from .._storage.store import Store
from .._sync import CatalogExporter
from ..errors import Busy
from ..facts import Dataset, DatasetId, Symlink
from .patience import unless_down

_DATASETS_PER_STEP = 256


@attrs.frozen
class Selection:
    """Shell patterns for datasets, without regard to case. A namespace includes those below it."""

    datasets: list[str]
    namespaces: list[str]

    def matches(self, namespace: str, name: str) -> bool:
        """Whether both name and namespace match one of their patterns. An empty list allows all."""
        below = [f"{pattern.rstrip('/')}/*" for pattern in self.namespaces]
        return _any_of(self.datasets, name) and _any_of([*self.namespaces, *below], namespace)

    async def in_state(self, view: StateView, keys: Iterable[Key]) -> dict[Key, Dataset]:
        """Return the state's selected datasets among `keys`, named as the backends name them.

        Datasets that the filters hide are included.
        """
        states = filter(None, (view.unfiltered(key) for key in keys))
        return {
            state.key: attrs.evolve(dataset_of(state), name=state.shown_id[1])
            async for state in in_steps(states)
            if self._selects(state.id, () if state.named_by_node else state.symlinks)
        }

    async def in_open_runs(self, state: PipelineState) -> dict[Key, Dataset]:
        """Return the selected datasets that other producers' unfinished runs name.

        The state may have no record of their own for them yet.
        """
        found = {}
        async for key in in_steps(state.all_keys()):
            if key[0] == "run" and isinstance(run := state.get(key), OpenRun):
                for own, dataset in zip(keys_of(state, run.fact), run.fact.datasets, strict=True):
                    if self._selects(dataset.id, dataset.symlinks):
                        found[own] = name_only(dataset)
        return found

    def _selects(self, name: DatasetId, symlinks: Iterable[Symlink]) -> bool:
        return self.matches(*name) or any(self.matches(x.namespace, x.name) for x in symlinks)

    async def only_in(
        self, exporter: CatalogExporter[Any], view: StateView, keys: list[Key]
    ) -> list[Dataset]:
        """Return the selected datasets that we once wrote to a backend and the state now lacks."""
        others = exporter.other_datasets(view, keys)
        return [each async for each in others if self.matches(*each.id)]


@attrs.frozen
class Forgotten:
    """How many datasets left each pipeline's state, and each exporter's catalog."""

    state: dict[str, int]
    backends: dict[str, int]


async def forget(
    selection: Selection,
    router: Router,
    store: Store | None,
    states: Mapping[str, PipelineState],
    catalogs: Sequence[Lane],
) -> Forgotten:
    """Erase the selected datasets from `catalogs`, then from `states` and from all queues.

    Raises `Busy` if a catalog or the disk fails. It is safe to call again.
    """
    for lane in catalogs:  # or a queued fact would bring its dataset back
        await unless_down(lane.flush(None), lane)
    given_before = {lane: lane.counters.events - lane.fill for lane in catalogs}
    chosen = {
        name: await selection.in_open_runs(state)
        | await selection.in_state(StateView(state), state.dataset_keys())
        for name, state in states.items()
    }
    # The catalogs go first: if one fails, the state still knows what there is to remove.
    removed = {lane: await _remove(lane, router, selection, chosen) for lane in catalogs}
    erasure = Erasure((key[1:] for keys in chosen.values() for key in keys), selection.matches)
    for state in states.values():
        erasure.keep_texts_about(state.dataset_keys())
    for name, state in states.items():
        for step, keys in ((erasure.datasets, chosen[name]), (erasure.mentions, state.all_keys())):
            for chunk in chunks(keys, _DATASETS_PER_STEP):
                await router.edit_state(name, partial(_edit, step, chunk))
    await _erase_from_queues(erasure, router, store)
    for lane in catalogs:
        # A reconcile or a reader's fact may have written them again while the state had them.
        if lane.counters.events > given_before[lane]:
            await unless_down(lane.flush(None), lane)
            await _remove(lane, router, selection, chosen)
    return Forgotten(
        {name: len(each) for name, each in chosen.items() if each or name in router.pipelines},
        {lane.id: count for lane, count in removed.items()},
    )


def _edit(step: Any, keys: list[Key], draft: Draft) -> None:
    draft.update(step(draft.records, keys))


async def _remove(
    lane: Lane, router: Router, selection: Selection, chosen: Mapping[str, dict[Key, Dataset]]
) -> int:
    """Remove the chosen datasets from a lane's catalog, and any others that are selected there.

    Returns how many datasets it asked the catalog to remove. Any failure is raised as `Busy`.
    """
    exporter = lane.exporter
    assert isinstance(exporter, CatalogExporter)
    going: dict[DatasetId, Dataset] = {}
    try:
        for pipeline in router.feeding(lane):
            view, keys = pipeline.filtered_state.view(), pipeline.state.dataset_keys()
            others = await selection.only_in(exporter, view, keys)
            going |= {each.id: each for each in (*others, *chosen.get(pipeline.id, {}).values())}
        await exporter.forget(list(going.values()))
    except Exception as error:
        reason = reason_for(failure_of(error, exporter), (), exporter)
        raise Busy(f"{lane.id}: {reason}; run the command again") from None
    return len(going)


async def _erase_from_queues(erasure: Erasure, router: Router, store: Store | None) -> None:
    """Erase datasets from the dead letters and from queued facts, on disk and in memory."""
    for table in erasing.TABLES if store else ():
        after = 0
        while store and (
            rows := await store.read(partial(erasing.read_page, table=table, after=after))
        ):
            after = rows[-1][0]
            if changes := list(erasing.rewrites(erasure, rows)):
                await store.write(partial(erasing.write, table=table, changes=changes))
    if store:
        await store.write(store.recount_letters)
    for lane in {lane for pipeline in router.pipelines.values() for lane in pipeline.lanes}:
        async for entry in in_steps(lane.entries_in_memory()):
            entry.item, entry.effect = erasing.erased(erasure, entry.item, entry.effect)
            definitions = ((name, erasure.fact(each)) for name, each in entry.definitions.items())
            entry.definitions = {name: each for name, each in definitions if each}


def _any_of(patterns: list[str], text: str) -> bool:
    return not patterns or any(text == each or _compiled(each).match(text) for each in patterns)


@lru_cache(maxsize=256)
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(fnmatch.translate(pattern), re.IGNORECASE)
