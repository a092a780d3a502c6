"""The key of a fact's message, which decides its partition."""

from acl_lineage_pipeline.facts import Fact

_OPEN_RUNS_KEPT = 10_000
_ENDS = ("RUN_COMPLETE", "RUN_FAIL", "RUN_ABORT")


class Keys:
    """Keys by the dataset that a fact writes or defines, and otherwise by its job.

    Another producer spreads a run over several events, of which only some name the output, and a
    reader must get them all to join them. So its runs go by their job.
    """

    def __init__(self) -> None:
        self._runs: dict[str, bytes] = {}  # a producer may rename a job in the middle of a run

    def of(self, fact: Fact) -> bytes:
        by_job = fact.origin is not None and fact.event_type != "DATASET"
        named = fact.job if by_job else fact.target or fact.job
        key = f"{named.namespace}/{named.name}".encode()
        if not (by_job and fact.is_run):
            return key
        if fact.event_type in _ENDS:
            return self._runs.get(fact.run_id, key)  # kept, since this message may go again
        key = self._runs[fact.run_id] = self._runs.pop(fact.run_id, key)
        if len(self._runs) > _OPEN_RUNS_KEPT:
            del self._runs[next(iter(self._runs))]
        return key
