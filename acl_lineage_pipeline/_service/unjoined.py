"""Finds other producers' datasets that are probably the node's under another name."""

import asyncio
from collections.abc import Iterable
from typing import Any

from .._delivery.pipeline import RunningPipeline
from .._model import Key, StateView
from .._model.names import dataset_of
from .._model.unjoined import Unjoined, unjoined
from ..facts import DatasetId

_SHOWN = 20
_BETWEEN_YIELDS = 128
_MAX_PAUSE_SECONDS = 3600.0


async def find(view: StateView, keys: Iterable[Key]) -> list[Unjoined]:
    """Return up to 20 `rename` rules that would join other producers' datasets to the node's.

    Datasets that the current filters hide are left out.
    """
    foreign: list[DatasetId] = []
    node: list[DatasetId] = []
    for position, key in enumerate(keys, 1):
        if (state := view.unfiltered(key)) and state.status != "dropped":
            is_nodes = state.defined_by == "node" and not state.physical
            if (is_nodes or not state.named_by_node) and view.admits(dataset_of(state)):
                (node if is_nodes else foreign).append(state.id)
        if not position % _BETWEEN_YIELDS:
            await asyncio.sleep(0)
    return unjoined(foreign, node)[:_SHOWN]


class UnjoinedNames:
    """Caches each pipeline's suggested `rename` rules for the status.

    A pipeline that no other producer feeds is never searched.
    """

    def __init__(self) -> None:
        self._found: dict[str, list[dict[str, Any]]] = {}
        self._looked_at: dict[str, tuple[object, int]] = {}
        self._due = 0.0

    def of(self, pipeline: str) -> list[dict[str, Any]]:
        """Return the rules that were last found for a pipeline, as JSON values."""
        return self._found.get(pipeline, [])

    def is_due(self, pipelines: Iterable[RunningPipeline]) -> bool:
        """Return whether a state has changed since the last search, and the pause is over."""
        return asyncio.get_running_loop().time() >= self._due and any(map(self._changed, pipelines))

    def _changed(self, pipeline: RunningPipeline) -> bool:
        state = pipeline.state
        return state.has_foreign and self._looked_at.get(pipeline.id) != (pipeline, state.changes)

    async def refresh(self, pipelines: list[RunningPipeline]) -> None:
        """Search the states that have changed, if a search is due."""
        if not self.is_due(pipelines):
            return
        loop = asyncio.get_running_loop()
        began, self._due = loop.time(), float("inf")
        try:
            for pipeline in filter(self._changed, pipelines):
                self._looked_at[pipeline.id] = pipeline, pipeline.state.changes
                self._found[pipeline.id] = [
                    {"datasets": len(each.pairs), "finding": each.finding, "rule": each.rule}
                    for each in await find(
                        pipeline.filtered_state.view(), pipeline.state.dataset_keys()
                    )
                ]
        finally:  # a large state is looked through for a hundredth of the time at most
            self._due = loop.time() + min(100 * (loop.time() - began), _MAX_PAUSE_SECONDS)
