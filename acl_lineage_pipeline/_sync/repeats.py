"""`repeat_interval`: passing over runs that would add nothing to what a backend shows."""

from collections.abc import Iterable

from cachetools import LRUCache, TTLCache

from .._model.digests import digest
from ..facts import Fact, Job

_MAX_STATEMENTS = 100_000


class Repeats:
    """Remembers which statements were sent within the interval."""

    def __init__(self, interval: float) -> None:
        self._sent: TTLCache[bytes, bool] = TTLCache(_MAX_STATEMENTS, interval)
        self._failing: TTLCache[Job, bool] = TTLCache(_MAX_STATEMENTS, interval)
        self._started: LRUCache[str, bool] = LRUCache(_MAX_STATEMENTS)

    def is_repeat(self, run: Fact, batch: dict[object, bool]) -> bool:
        """Tell whether the same statement was sent within the interval, with no failure since.

        A failure is never a repeat, nor is the end of a run whose START was sent. A START is one if
        its job has completed within the interval. Pass the same `batch`, empty at first, for all
        the runs of a batch: each run that is no repeat is noted there, and counts as sent for the
        rest.
        """
        if run.event_type in ("RUN_FAIL", "RUN_ABORT"):
            batch[run.job] = True
            return False
        recovers = batch.get(run.job, self._failing.get(run.job))
        if run.event_type == "RUN_START":
            batch[run.run_id] = recovers is not False
            return recovers is False
        shape = _shape(run)
        is_running = run.origin and (batch.get(run.run_id) or run.run_id in self._started)
        if not (recovers or is_running) and (shape in batch or self._sent.get(shape)):
            return True
        batch[shape], batch[run.job] = True, False
        return False

    def note_sent(self, runs: Iterable[Fact]) -> None:
        """Remember runs that the backend has taken."""
        for run in runs:
            if run.event_type == "RUN_START":
                self._started[run.run_id] = True
                continue
            self._started.pop(run.run_id, None)
            has_failed = run.event_type in ("RUN_FAIL", "RUN_ABORT")
            self._failing[run.job] = has_failed
            if not has_failed:
                self._sent[_shape(run)] = True


def _shape(run: Fact) -> bytes:
    """Hash a run's event type, job, parent jobs, datasets and edges, but no id, time or SQL."""
    parents = [(each.namespace, each.job) for each in (run.parent, run.root_parent) if each]
    graph = (run.datasets, run.inputs, run.outputs, run.edges)
    return digest((run.event_type, run.job, run.job_details, parents, graph))
