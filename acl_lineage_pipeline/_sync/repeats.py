"""`repeat_interval`: passing over runs that would add nothing to what a backend shows."""

from collections.abc import Iterable

from cachetools import TTLCache

from .._text import digest
from ..facts import Fact, Job

_MAX_STATEMENTS = 100_000


class Repeats:
    """Remembers which statements were sent within the interval."""

    def __init__(self, interval: float) -> None:
        self._sent: TTLCache[bytes, bool] = TTLCache(_MAX_STATEMENTS, interval)
        self._failing: TTLCache[Job, bool] = TTLCache(_MAX_STATEMENTS, interval)

    def is_repeat(self, run: Fact, batch: dict[object, bool]) -> bool:
        """Return whether the same statement was sent within the interval, and has not failed since.

        A failure is never a repeat. `batch` starts empty for each batch, and collects what its
        earlier runs will send.
        """
        if run.event_type in ("RUN_FAIL", "RUN_ABORT"):
            batch[run.job] = True
            return False
        shape = _shape(run)
        recovers = batch.get(run.job, self._failing.get(run.job))
        if not recovers and (shape in batch or self._sent.get(shape)):
            return True
        batch[shape], batch[run.job] = True, False
        return False

    def note_sent(self, runs: Iterable[Fact]) -> None:
        """Remember runs that the backend has taken."""
        for run in runs:
            has_failed = run.event_type in ("RUN_FAIL", "RUN_ABORT")
            self._failing[run.job] = has_failed
            if not has_failed:
                self._sent[_shape(run)] = True


def _shape(run: Fact) -> bytes:
    """Hash all of a run but its id, its time and its SQL."""
    parents = [(each.namespace, each.job) for each in (run.parent, run.root_parent) if each]
    graph = (run.datasets, run.inputs, run.outputs, run.edges)
    return digest((run.event_type, run.job, parents, graph))
