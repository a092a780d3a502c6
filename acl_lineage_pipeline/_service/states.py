"""Deciding which state each pipeline has, across reloads and restarts."""

import logging
from collections.abc import Container, Mapping

from .._config.model import Config
from .._delivery.pipeline import RunningPipeline
from .._storage.state import MemoryState, PipelineState
from .._storage.store import Store
from .._storage.stored_state import StoredState, StoredStates
from ..settings import Limits


class States:
    """Opens the pipelines' states: in the store if there is one, or else in memory."""

    def __init__(self, store: Store | None, log: logging.Logger) -> None:
        self._log = log
        self._stored = StoredStates(store, log) if store else None
        self._former: dict[str, PipelineState] = {}
        self._limits = Limits()

    async def for_config(
        self, config: Config, running: Mapping[str, RunningPipeline]
    ) -> dict[str, PipelineState]:
        """Return a state for each of a config's pipelines: the running one, or a newly opened one.

        A new pipeline with the receivers and processors of one that has gone counts as renamed, and
        takes over its state.
        """
        pipelines = config.service.pipelines
        gone = {_source_of(old): old for old in running.values() if old.id not in pipelines}
        found = {}
        for name, pipeline in pipelines.items():
            source = (frozenset(pipeline.receivers), pipeline.processors)
            old = running.get(name) or gone.pop(source, None)
            found[name] = old.state if old else await self._open(name, config.service.limits)
        return found

    async def _open(self, name: str, limits: Limits) -> PipelineState:
        if self._stored is None:
            return MemoryState(limits, self._log)
        state = self._stored.open(name, limits)
        await state.count_definitions()
        return state

    def switch(
        self, old: Mapping[str, RunningPipeline], new: Mapping[str, RunningPipeline], limits: Limits
    ) -> None:
        """Give the `new` pipelines' states their limits, and rename renamed ones in the store.

        The states of pipelines that have gone are held on to for `former`, while any facts are
        queued.
        """
        self._limits = limits
        for name, pipeline in new.items():
            state = pipeline.state
            state.limits = limits
            if self._stored and isinstance(state, StoredState) and state.name != name:
                self._stored.rename(state, name)
        self._former |= {name: each.state for name, each in old.items() if name not in new}
        if not any(lane.fill for pipeline in new.values() for lane in pipeline.lanes):
            self._former.clear()

    def former(self, name: str) -> PipelineState | None:
        """Return the state of a pipeline that has gone, for the facts that it left queued."""
        if name not in self._former and self._stored and name in self._stored.names:
            return self._stored.open(name, self._limits)
        return self._former.get(name)

    def all_former(self, running: Container[str]) -> dict[str, PipelineState]:
        """Return the states that are still kept of pipelines other than the `running` ones."""
        names = (*self._former, *(self._stored.names if self._stored else ()))
        return {n: state for n in names if n not in running and (state := self.former(n))}


def _source_of(pipeline: RunningPipeline) -> tuple[frozenset[str], tuple[str, ...]]:
    """Return a pipeline's receivers and processors, by which it is known after a rename."""
    processors = tuple(each.context.id for each in pipeline.chain.processors)
    return frozenset(pipeline.receivers), processors
