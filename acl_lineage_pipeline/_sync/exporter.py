"""The base of the exporters that keep a catalog in step with the state."""

from collections.abc import AsyncIterator, Iterable, Sequence
from functools import cached_property
from typing import Any, ClassVar, Protocol, TypeVar, runtime_checkable

import attrs

from .._model import Key, Record, StateView, apply, commit
from .._model.names import dataset_of
from ..component import Context, Delivery
from ..errors import KeyRefused, Rejected
from ..facts import Dataset
from ..http import HttpExporter, HttpExporterConfig
from ..settings import Duration, setting
from .loop import Item, Loop, Outcomes, alone
from .target import Difference, Target
from .work import WorkBuilder

_DATASETS_PER_READ = 64
_MAX_OWN_RECORDS = 200_000


@runtime_checkable
class Reconcilable(Protocol):
    """An exporter that `plan`, `reconcile` and `forget` work on, if it `follows_state`."""

    @property
    def cannot_forget(self) -> str:
        """A sentence on what stays in the backend after `forget`, or nothing."""

    def read_only(self) -> None:
        """From now on it cannot write. Called before `start`."""

    async def differences(self, view: StateView, keys: Sequence[Key]) -> list[Difference]:
        """What a reconcile of these datasets would change. It writes nothing."""

    def strays(self, view: StateView, keys: Iterable[Key]) -> AsyncIterator[Dataset]:
        """What we wrote to the backend that is none of these datasets."""

    async def forget(self, datasets: Sequence[Dataset]) -> None:
        """Remove what we wrote of these, whatever the filters say."""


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


class SyncedExporter(HttpExporter[C]):
    """Runs a `Target` under the shared loop. With `serial = True` it gets one batch at a time."""

    Config: ClassVar[type] = SyncedConfig
    follows_state = True
    all_event_types = True
    batches = True
    _lets_others_pass = True  # it writes the present state, so order across datasets is free

    def __init__(self, config: C, context: Context, **options: Any) -> None:
        super().__init__(config, context, **options)
        self._own_records: dict[Key, Record] = {}

    def target(self) -> Target[Any, Any]:
        """Called once, when it is first needed."""
        raise NotImplementedError

    @cached_property
    def loop(self) -> Loop:
        return Loop(self.target(), self.context.counters, self.config.repeat_interval)

    async def export(self, delivery: Delivery) -> None:
        (outcome,) = await self.loop.deliver([self._item(delivery)])
        if outcome:
            raise outcome

    async def export_batch(self, deliveries: Sequence[Delivery]) -> Outcomes:
        return await self.loop.deliver([self._item(delivery) for delivery in deliveries])

    def _item(self, delivery: Delivery) -> Item:
        if delivery._view and delivery._effect:
            return Item(delivery.fact, delivery._effect, delivery._view, delivery._admitted)
        records = self._own_records  # a program is calling the exporter by itself
        if len(records) > _MAX_OWN_RECORDS:
            records.clear()
        for definition in delivery.definitions.values():
            commit(records, apply(records, definition))
        return alone(delivery.fact, records)

    @property
    def cannot_forget(self) -> str:
        return self.loop.target.cannot_forget

    def read_only(self) -> None:
        self.http.read_only()

    async def differences(self, view: StateView, keys: Sequence[Key]) -> list[Difference]:
        found = set[Difference]()
        for start in range(0, len(keys), _DATASETS_PER_READ):
            found.update(await self._differences(view, keys[start : start + _DATASETS_PER_READ]))
        return sorted(found)

    async def _differences(self, view: StateView, keys: Sequence[Key]) -> Sequence[Difference]:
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

    async def strays(self, view: StateView, keys: Iterable[Key]) -> AsyncIterator[Dataset]:
        target = self.loop.target
        known = {
            target.name_of(attrs.evolve(dataset_of(state), name=name))
            for state in filter(None, map(view.unfiltered, keys))
            for name in (state.shown_id[1], *state.former_names)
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
        self.loop.forget_what_was_shown()
