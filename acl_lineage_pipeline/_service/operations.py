"""`reconcile` and `forget`, as a service carries them out for a command."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, Protocol

import attrs

from .._delivery.attempt import failure_of, reason_for
from .._delivery.lane import Lane
from .._delivery.pipeline import RunningPipeline
from .._model import Key
from .._sync import CatalogExporter
from ..errors import Busy
from ..facts import Dataset, DatasetId
from .forgetting import Selection
from .reconcile import Report, can_reconcile
from .requests import Json

_OUTAGE_PATIENCE_SECONDS = 15.0


class Operable(Protocol):
    """What these need of a service."""

    @property
    def lanes(self) -> Mapping[str, Lane]: ...

    @property
    def pipelines(self) -> Mapping[str, RunningPipeline]: ...

    async def reconcile(
        self, exporter: str | None, progress: Callable[[Report], None]
    ) -> list[Report]: ...

    async def forget(self, pipeline: str, keys: Sequence[Key]) -> tuple[Key, ...]: ...

    async def flush(self, timeout: float | None) -> bool: ...


async def perform(service: Operable, request: Json, progress: Callable[[Json], None]) -> Json:
    """The result as JSON, with `error` if it could not be finished."""
    try:
        if request["command"] == "reconcile":
            return await _reconcile(service, request["exporters"], progress)
        selection = Selection(request["datasets"], request["namespaces"])
        return await _forget(service, selection, from_backends=request["from_backends"])
    except Busy as error:
        return {"error": str(error)}


async def _reconcile(service: Operable, names: list[str], progress: Callable[[Json], None]) -> Json:
    async def one(name: str) -> Json:
        def tell(report: Report) -> None:
            progress({name: attrs.asdict(report)})

        try:
            if (lane := service.lanes.get(name)) is None or not can_reconcile(lane):
                raise Busy("the running service has no such catalog; reload it first")
            [report] = await _unless_down(service.reconcile(name, tell), lane)
        except Busy as error:
            report = Report(name, error=str(error))
        return attrs.asdict(report)

    return {"reports": await asyncio.gather(*map(one, names))}


async def _unless_down(work: Coroutine[Any, Any, Any], lane: Lane) -> Any:
    """A stored queue would wait out an outage for ever, and someone is waiting for this."""
    task, since = asyncio.create_task(work), time.monotonic()
    try:
        while not task.done():
            await asyncio.wait([task], timeout=0.25)
            if not lane.is_waiting_out_an_outage:
                since = time.monotonic()
            elif time.monotonic() - since > _OUTAGE_PATIENCE_SECONDS:
                raise Busy(f"{lane.id} does not answer: {lane.status()['last_error']}")
        return task.result()
    finally:
        task.cancel()


async def _forget(service: Operable, selection: Selection, *, from_backends: bool) -> Json:
    catalogs = list(filter(can_reconcile, service.lanes.values())) if from_backends else []
    for lane in catalogs:  # or a queued fact would bring its dataset back
        await _unless_down(lane.flush(None), lane)
    pipelines = list(service.pipelines.values())
    keys = {each.id: each.state.dataset_keys() for each in pipelines}
    chosen = {
        each.id: selection.in_state(each.filtered_state.view(), keys[each.id]) for each in pipelines
    }
    removed = {}
    for lane in catalogs:  # before the state, so that a failure can be tried again
        exporter = lane.exporter
        assert isinstance(exporter, CatalogExporter)
        going: dict[DatasetId, Dataset] = {}
        try:
            for each in (pipeline for pipeline in pipelines if lane in pipeline.lanes):
                strays = await selection.only_in(
                    exporter, each.filtered_state.view(), keys[each.id]
                )
                going |= {dataset.id: dataset for dataset in (*chosen[each.id].values(), *strays)}
            await exporter.forget(list(going.values()))
        except Exception as error:
            reason = reason_for(failure_of(error, lane.exporter), (), lane.exporter)
            raise Busy(f"{lane.id}: {reason}; the kept state is unchanged") from None
        removed[lane.id] = len(going)
    for name, datasets in chosen.items():
        await service.forget(name, list(datasets))
    return {"state": {name: len(each) for name, each in chosen.items()}, "backends": removed}
