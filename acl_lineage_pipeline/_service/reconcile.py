"""`reconcile`: comparing a catalog with the kept state, and backfilling what differs."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from .._delivery.attempt import failure_of, reason_for
from .._delivery.lane import Lane
from .._delivery.router import Router
from .._incidents import timestamp
from .._model import Key, StateView
from .._sync import CatalogExporter
from ..errors import Busy
from .backfill import Backfill, kept_keys
from .tasks import Tasks

_CHUNK = 64


@attrs.define
class Report:
    """How far one exporter's reconcile has come."""

    exporter: str
    datasets: int = 0
    compared: int = 0
    drift: int = 0
    """Datasets that differed."""
    left: int = 0
    """Datasets that differed, and were left because the catalog may be newer than the state."""
    sent: int = 0
    failed: int = 0
    """Refreshes that were rejected or lost."""
    error: str | None = None
    """Why it could not go on."""


def can_reconcile(lane: Lane) -> bool:
    """Return whether a lane's backend is a catalog that can be read and compared."""
    return isinstance(lane.exporter, CatalogExporter)


class Reconciler:
    """Reconciles lanes when asked, and by itself those with a `reconcile_interval`."""

    def __init__(self, router: Callable[[], Router], tasks: Tasks) -> None:
        self._router = router
        self._tasks = tasks
        self._timers: dict[Lane, tuple[float, asyncio.Task[None]]] = {}
        self._last: dict[str, tuple[float, int]] = {}  # when it ended, and its drift
        self._errors: dict[str, str | None] = {}

    def status(self, lane: Lane) -> dict[str, Any]:
        """Return the result of a lane's last reconcile, as the status shows it."""
        ended, drift = self._last.get(lane.id, (None, None))
        return {
            "drift": drift,
            "last_reconcile": ended and timestamp(ended),
            "reconcile_age": ended and round(max(0.0, time.time() - ended), 3),
            "reconcile_error": self._errors.get(lane.id),
        }

    def follow(self, lanes: Sequence[Lane]) -> None:
        """Start and stop timers, so that just the lanes with a `reconcile_interval` have one."""
        wanted = {
            lane: interval
            for lane in filter(can_reconcile, lanes)
            if (interval := getattr(lane.exporter.config, "reconcile_interval", None))
        }
        for lane, (interval, task) in list(self._timers.items()):
            if wanted.get(lane) != interval:
                task.cancel()
                del self._timers[lane]
        for lane in wanted.keys() - self._timers.keys():
            self._timers[lane] = wanted[lane], self._tasks.start(self._every(lane, wanted[lane]))

    async def _every(self, lane: Lane, interval: float) -> None:
        while True:
            await asyncio.sleep(interval)
            await self.reconcile(lane, lambda report: None)

    async def reconcile(
        self, lane: Lane, progress: Callable[[Report], None], *, overwrite: bool = False
    ) -> Report:
        """Compare a lane's catalog with the state, backfill what differs, and wait for that.

        A failure is returned in the report, not raised. `progress` is called after each chunk of
        datasets. With `overwrite`, a restored state is written even where the catalog may be newer.
        """
        report, log = Report(lane.id), lane.exporter.context.logger
        with Backfill(self._router(), lane) as backfill:
            try:
                for pipeline in self._router().feeding(lane) if overwrite else ():
                    exporter, view = self._exporter_and_view(lane, pipeline.id)
                    await exporter.trust_restored_state(view)
                await self._compare_all(lane, backfill, report, progress)
                await backfill.until_arrived()
            except Busy as error:
                report.error = str(error)
            except Exception as error:
                report.error = reason_for(failure_of(error, lane.exporter), (), lane.exporter)
        report.sent, report.failed = backfill.sent, backfill.rejected + backfill.lost
        self._errors[lane.id] = report.error
        if report.error:
            log.warning("the reconcile failed: %s", report.error)
            return report
        self._last[lane.id] = time.time(), report.drift
        if report.drift:
            log.warning("%d datasets differed from the state, and were sent again", report.drift)
        return report

    async def _compare_all(
        self, lane: Lane, backfill: Backfill, report: Report, progress: Callable[[Report], None]
    ) -> None:
        """Compare the datasets chunk by chunk, queue those that differ, and fill in `report`."""
        kept = kept_keys(self._router(), lane)
        report.datasets = sum(map(len, kept.values()))
        for pipeline, keys in kept.items():
            for start in range(0, len(keys), _CHUNK):
                chunk = keys[start : start + _CHUNK]
                events = lane.counters.events - lane.fill
                differing, drift = await self._compare(lane, pipeline, chunk)
                if differing and lane.counters.events > events:  # it may only have been on its way
                    differing, drift = await self._compare(lane, pipeline, differing)
                await backfill.add(pipeline, differing)
                report.compared += len(chunk)
                report.drift += drift
                exporter, view = self._exporter_and_view(lane, pipeline)
                others = [key for key in chunk if key not in differing]
                report.left += len(await exporter.left_as_newer(view, others))
                report.sent = backfill.sent
                progress(report)

    async def _compare(self, lane: Lane, pipeline: str, keys: list[Key]) -> tuple[list[Key], int]:
        """Flush the lane and compare these datasets; return the keys to resend and the drift."""
        await lane.flush(None)  # live facts go first
        exporter, view = self._exporter_and_view(lane, pipeline)
        differing = {each.dataset for each in await exporter.differences(view, keys)}
        named = _by_name(view, keys)
        if differing <= named.keys():
            return [named[name] for name in differing], len(differing)
        return keys, len(differing)  # one of their sources, and any of them may be its reader

    def _exporter_and_view(
        self, lane: Lane, pipeline: str
    ) -> tuple[CatalogExporter[Any], StateView]:
        """Return a lane's exporter and its filtered view of a pipeline's state.

        Raises `Busy` if the exporter was removed, or if this instance sees only some of the facts.
        """
        filtered, exporter = self._router().filtered_state(lane, pipeline), lane.exporter
        if filtered is None or lane.closed or not isinstance(exporter, CatalogExporter):
            raise Busy("the exporter was removed")
        if filtered.shares_source:
            raise Busy("this instance sees only some of the facts: reconcile on the first tier")
        return exporter, filtered.view()


def _by_name(view: StateView, keys: list[Key]) -> dict[tuple[str, str], Key]:
    return {state.shown_id: key for key in keys if (state := view.unfiltered(key))}
