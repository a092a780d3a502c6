from typing import Literal

import attrs

from acl_lineage_pipeline.settings import setting

EventType = Literal[
    "RUN_COMPLETE",
    "RUN_FAIL",
    "RUN_ABORT",
    "DATASET",
    "POLICY",
    "NAMESPACE",
    "RUN_START",
    "RUN_RUNNING",
    "RUN_OTHER",
    "JOB",
]


@attrs.frozen(kw_only=True)
class FilterRule:
    """One rule of a filter. It matches when each list that it has holds a match."""

    event_types: tuple[EventType, ...] = setting((), doc="Event types.")
    jobs: tuple[str, ...] = setting((), doc="Shell patterns of a run's job name.")
    namespaces: tuple[str, ...] = setting((), doc="Shell patterns of a dataset's namespace.")
    datasets: tuple[str, ...] = setting((), doc="Shell patterns of a dataset's name.")

    def __attrs_post_init__(self) -> None:
        if not (self.event_types or self.jobs or self.namespaces or self.datasets):
            raise ValueError("a rule needs `event_types`, `jobs`, `namespaces` or `datasets`")


@attrs.frozen(kw_only=True)
class FilterConfig:
    include: tuple[FilterRule, ...] = setting((), doc="If given, only what matches one passes.")
    exclude: tuple[FilterRule, ...] = setting((), doc="What matches one is removed.")
