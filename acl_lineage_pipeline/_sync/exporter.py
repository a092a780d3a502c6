"""The base of the exporters whose catalog is behind an HTTP API."""

import abc
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar

import attrs

from .._delivery.updates import Refresh, Update
from .._model import Key, StateView, restored
from .._model.names import dataset_of
from .._steps import in_steps
from ..errors import KeyRefused, Rejected
from ..facts import Dataset, DatasetId
from ..http import HttpExporter, HttpExporterConfig
from ..settings import Duration, setting
from .catalog import CatalogExporter
from .loop import Loop, Outcomes
from .restore_guard import RestoreGuard
from .target import Difference, Target
from .work import WorkBuilder

_DATASETS_PER_READ = 64


@attrs.frozen(kw_only=True)
class SyncedConfig(HttpExporterConfig):
    """The settings that the four catalogs' exporters share."""

    repeat_interval: Duration | None = setting(
        None,
        doc="Send a run that adds nothing to the catalog at most once in this time.",
        minimum=0.001,
    )
    reconcile_interval: Duration | None = setting(
        None, doc="How often to compare the catalog with the kept state, and mend it.", minimum=0.1
    )


C = TypeVar("C", bound=SyncedConfig)


class SyncedExporter(HttpExporter[C], CatalogExporter[C]):
    """A catalog's exporter that runs its backend's `Target` under the shared `Loop`."""

    _lets_others_pass = True  # it writes the present state, so order across datasets is free

    @abc.abstractmethod
    def target(self) -> Target[Any, Any]:
        """Make the backend's `Target`. It is called once, when that is first needed."""

    @cached_property
    def loop(self) -> Loop:
        """The exporter's one `Loop`, which is made with its `Target` on first use."""
        return Loop(self.target(), self.context.counters, self.config.repeat_interval)

    @cached_property
    def _guard(self) -> RestoreGuard:
        owned = partial(self.loop.target.owned, with_deleted=True)
        return RestoreGuard(self.backend, owned, self.context.state)

    @property
    def cannot_forget(self) -> str:
        return self.loop.target.cannot_forget

    async def export_updates(self, updates: Sequence[Update]) -> Outcomes:
        """Make the backend show the present state of the datasets that the updates name.

        Return one outcome for each: `None` if it was delivered, or else its error. Of a restored
        state, the backend gets only what `RestoreGuard` allows.
        """
        return await self.loop.deliver([await self._guarded(update) for update in updates])

    async def _guarded(self, update: Update) -> Update:
        """Return the update with its view cut to what `RestoreGuard` lets the backend have."""
        look_after = update.admitted if isinstance(update, Refresh) else 0.0
        view = await self._guard.usable(update.view, look_after=look_after)
        return update if view is update.view else attrs.evolve(update, view=view)

    async def trust_restored_state(self, view: StateView) -> None:
        await self._guard.trust(view)
        self.loop.clear_caches()

    async def left_as_newer(self, view: StateView, keys: Sequence[Key]) -> set[DatasetId]:
        if await self._guard.usable(view) is view:
            return set()
        states = filter(None, map(view.unfiltered, keys))
        marked = {s.key: s.shown_id for s in states if view.records.get(restored.key_for(s.key))}
        differing = {each.dataset for each in await self._all_differences(view, list(marked))}
        return differing.intersection(marked.values())

    def read_only(self) -> None:
        self.http.read_only()

    async def differences(self, view: StateView, keys: Sequence[Key]) -> list[Difference]:
        view = await self._guard.usable(view, look_after=time.time())
        return await self._all_differences(view, keys)

    async def _all_differences(self, view: StateView, keys: Sequence[Key]) -> list[Difference]:
        """Compare these datasets with the backend a batch at a time, and sort what differs."""
        found = set[Difference]()
        for start in range(0, len(keys), _DATASETS_PER_READ):
            found.update(await self._differences(view, keys[start : start + _DATASETS_PER_READ]))
        return sorted(found)

    async def _differences(self, view: StateView, keys: Sequence[Key]) -> Sequence[Difference]:
        """Read these datasets from the backend, and return what writing them would change.

        A dataset that the backend rejects is reported as a difference. A refused key is raised.
        """
        target = self.loop.target
        builder = WorkBuilder(target, view)
        try:
            for key in keys:
                builder.add_key(key, replaced=False)
            work = builder.work(fresh=True)
            if not (work.datasets or work.attachments):
                return ()
            return target.plan(work, await target.read(work)).differences
        except Rejected as error:
            if isinstance(error, KeyRefused):
                raise
            if len(keys) > 1:  # one name that the backend cannot hold must not hide the others
                halves = keys[: len(keys) // 2], keys[len(keys) // 2 :]
                return [each for half in halves for each in await self._differences(view, half)]
            state = view.unfiltered(keys[0])
            name = state.shown_id if state else keys[0][1:]
            return [Difference(name, "change", "dataset", f"refused: {self.redact(str(error))}")]

    async def other_datasets(self, view: StateView, keys: Iterable[Key]) -> AsyncIterator[Dataset]:
        target = self.loop.target
        known = {
            target.name_of(attrs.evolve(dataset_of(state), namespace=namespace, name=name))
            async for state in in_steps(filter(None, map(view.unfiltered, keys)))
            for namespace, name in (state.shown_id, *state.former.names)
        }
        async for dataset in target.owned():
            if target.name_of(dataset) not in known:
                yield dataset

    async def forget(self, datasets: Sequence[Dataset]) -> None:
        for start in range(0, len(datasets), _DATASETS_PER_READ):
            builder = WorkBuilder(self.loop.target, StateView({}))
            for dataset in datasets[start : start + _DATASETS_PER_READ]:
                builder.add_forgotten(dataset)
            await self.loop.carry_out(builder.work(fresh=True))
        self.loop.clear_caches()
