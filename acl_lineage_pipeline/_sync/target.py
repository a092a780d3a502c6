"""The interface that each catalog's backend implements: `read`, a pure `plan`, and `write`."""

import abc
import sys
from collections.abc import AsyncIterator, Callable, Hashable, Mapping, Set
from functools import cached_property
from typing import Generic, Literal, NamedTuple, TypeVar

import attrs

from .._model import Wanted
from ..errors import Retryable
from ..facts import Dataset, DatasetDetails, DatasetId, Fact

Seen = TypeVar("Seen")
Writes = TypeVar("Writes")


class Measurement(NamedTuple):
    """What one event said of a dataset: its counts, test results and deletion markers."""

    dataset: DatasetId
    details: DatasetDetails
    time_ns: int
    run_id: str
    """Empty if they came in a DatasetEvent."""


@attrs.frozen(kw_only=True)
class Work:
    """What a backend is to show after one batch of facts.

    No two batches at once share a dataset that either may change.
    """

    datasets: tuple[Wanted, ...] = ()
    """The datasets to make as they are given here. Each is live or dropped."""
    sources: Mapping[DatasetId, Wanted] = attrs.Factory(dict)
    """Every other dataset that their lineage or a run names, without lineage of its own. Make one
    that is missing, with its columns and role tags; add missing columns; bring back a live one;
    remove nothing. Only a run names a dropped one: leave that as it is."""
    runs: tuple[Fact, ...] = ()
    """Events to record, in order, spelled as the datasets are. Each is a completed, failed or
    aborted run, a `JOB`, or the `RUN_START` or `RUN_RUNNING` of a job that may never end. The
    edges to show are those of `datasets`; a run's own may be out of date."""
    starts: tuple[Fact, ...] = ()
    """The STARTs of other producers' runs that are still going, to record before `runs`. They have
    written nothing yet, so make none of their datasets."""
    late_starts: frozenset[str] = frozenset()
    """The ids of those `runs` that were recorded before without their START, which came late."""
    measurements: tuple[Measurement, ...] = ()
    """Counts and test results to record, each for a dataset in `by_id`."""
    attachments: tuple[Fact, ...] = ()
    """ATTACH and DETACH facts."""
    fresh: bool = False
    """Trust no cache: this is a resend, a plan, a reconcile, or a second try."""
    until_ns: int = sys.maxsize
    """The time of the batch's latest fact: a write that is newer still has its run in the queue."""
    claim_too: Callable[[Set[DatasetId], Set[DatasetId]], None] = lambda changed, read: None
    """Keeps other batches off more datasets, by their backend's names, which only reading the
    backend has shown to be changed or read. Call it before reading those. If it raises, the batch
    starts again later."""

    @cached_property
    def by_id(self) -> Mapping[DatasetId, Wanted]:
        """All of `datasets` and `sources`, by their namespace and name."""
        return {**self.sources, **{wanted.id: wanted for wanted in self.datasets}}


@attrs.frozen(order=True)
class Difference:
    """One line of a plan, such as `+ tag analyst masked on ssn`."""

    dataset: DatasetId
    action: Literal["add", "change", "remove"]
    what: str
    """`dataset`, `column`, `tag`, `edge`, `job` or `source`."""
    detail: str = ""


@attrs.frozen
class Plan(Generic[Writes]):
    """The calls that would bring a backend in step, and the same in words."""

    writes: Writes
    differences: tuple[Difference, ...] = ()
    """Empty if it is in step, or differs only in what the backend cannot change. A run's event is
    no difference."""
    not_carried: int = 0
    """Edges and tags for which the backend has no place."""


class StaleRead(Retryable):
    """The backend changed between `read` and `write`, so the loop reads it again."""

    def __init__(self, message: str) -> None:
        super().__init__(message, outage=False)


class Target(abc.ABC, Generic[Seen, Writes]):
    """Reads and writes one backend for the loop. It never decides what a fact means."""

    cannot_forget: str = ""
    """A sentence on what stays in this backend after `forget --from-backends`."""
    shows_starts: bool = True
    """It can show a run as running, so it gets `Work.starts`."""
    draws_runs: bool = False
    """A run's event draws edges by itself, so its outputs come in `Work.datasets` with it."""

    @abc.abstractmethod
    def name_of(self, dataset: Dataset) -> Hashable:
        """Return the backend's own name for a dataset."""

    def skips(self, fact: Fact) -> str | None:
        """Return why the backend has no place for this run or attachment, or `None` if it has."""
        return None

    @abc.abstractmethod
    async def read(self, work: Work) -> Seen:
        """Read what the backend shows of `work`. Write nothing, not even a type or a service."""

    @abc.abstractmethod
    def plan(self, work: Work, seen: Seen) -> Plan[Writes]:
        """Work out the calls that turn what was `seen` into `work`. Do no I/O."""

    @abc.abstractmethod
    async def write(self, writes: Writes) -> None:
        """Make a plan's calls. Raises `StaleRead` if the backend has changed since `read`.

        After any error, the next `Work` for these datasets is `fresh`.
        """

    @abc.abstractmethod
    def owned(self, *, with_deleted: bool = False) -> AsyncIterator[Dataset]:
        """Yield the backend's datasets that we wrote, with the soft-deleted ones if asked.

        Each has a name that `name_of` maps to the backend's, which need not be the fact's own.
        """
