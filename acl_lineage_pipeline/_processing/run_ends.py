"""Lets the end of a run through a processor that let its start through."""

from cachetools import LRUCache

from ..facts import Fact

_ENDS = frozenset(("RUN_COMPLETE", "RUN_FAIL", "RUN_ABORT"))
_MAX_OPEN_RUNS = 10_000


class RunEnds:
    """Remembers the runs whose START a filter let through, so that their end passes too.

    Another producer may list a run's datasets in its START alone. A filter that judges by datasets
    would drop that run's last event, and leave the run open in the backend.
    """

    def __init__(self) -> None:
        self._open: LRUCache[str, Fact] = LRUCache(_MAX_OPEN_RUNS)

    def settle(self, fact: Fact, result: Fact | None) -> Fact | None:
        """Return what should leave for `fact`, given the filter's `result` for it.

        That is `result`, unless the filter dropped the end of a run whose START had passed. Then it
        is an end event with no datasets and no SQL.
        """
        if fact.event_type not in _ENDS:
            if result is not None and fact.is_run:
                self._open[fact.run_id] = _bare(result)
            return result
        # The entry stays, since a batch that is refused comes again.
        earlier = self._open.get(fact.run_id) if result is None else None
        if earlier is None:
            return result
        return earlier.replace(
            event_type=fact.event_type, time_ns=fact.time_ns, seq=fact.seq, node=fact.node
        )


def is_bare_end(fact: Fact) -> bool:
    """Return whether a fact ends another producer's run and has no datasets and no SQL."""
    is_empty = not (fact.datasets or fact.sql)
    return is_empty and fact.origin is not None and fact.event_type in _ENDS


def _bare(fact: Fact) -> Fact:
    return fact.replace(datasets=(), inputs=(), outputs=(), edges=(), sql="", dialect="")
