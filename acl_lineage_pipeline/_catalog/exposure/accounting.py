"""Decides what a write's edges prove: which columns they account for, and what they carry."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from ..._model.columns import Parts, parts_of
from ..._model.ledger.bodies import (
    FAMILY,
    INDIRECT,
    JOB,
    ColumnEdge,
    Definition,
    Source,
    Write,
    job_key,
)
from ..._model.ledger.timeline import Period, period_of
from ..._model.names import quoted
from ..._model.state import LedgerEvent
from ..results import Reason
from .datasets import DatasetInfo, Datasets, GrantVersion
from .graph import Down

_DAY_NS = 86_400 * 10**9
# Every other aggregate, such as `max`, `list` or `lag`, returns some of its input as it is.
_SUMMARISES = re.compile(
    r"count(_?if|_star)?|approx_(count_)?distinct|f?sum|kahan_sum|f?avg|(geo)?mean|product"
    r"|stddev\w*|var(iance)?(_\w+)?|corr|covar_\w+|regr_\w+|(bool|logical)_(and|or)"
    r"|entropy|kurtosis\w*|skewness"
)


class Unaccounted(NamedTuple):
    """Columns of a write's target that may hold anything from some of its sources."""

    reason: Reason
    sources: tuple[Source, ...]
    accounted: frozenset[Parts]
    """The columns that are left out of this, because we know where they come from."""
    reads_anything: bool = False
    is_unnamed: bool = False
    """It is about the columns of the target that nobody has named, not about the known ones."""
    is_ruled_out: Callable[[Parts], bool] | None = None
    """Tells which fields of the sources are proved not to be among what they may hold."""


def sort_of(edge: ColumnEdge, masks: Collection[str]) -> Down | None:
    """Return how much of its source an edge gives away, or `None` if it carries no secret.

    `masks` are the SQL functions whose result gives nothing away.
    """
    paths = [path for path in edge.functions if not any(name in masks for name in path)]
    if edge.masks or edge.subtype == INDIRECT or (edge.functions and not paths):
        return None
    if edge.source and edge.subtype in ("IDENTITY", ""):
        return Down.COPY
    is_summed_up = all(not path or any(map(_SUMMARISES.fullmatch, path)) for path in paths)
    is_aggregate = edge.source and edge.subtype == "AGGREGATION" and is_summed_up
    return Down.AGGREGATE if is_aggregate else Down.TRANSFORMATION


def with_masks(edges: Iterable[ColumnEdge], masked: Iterable[str]) -> tuple[ColumnEdge, ...]:
    """Return a definition's edges with `masks` set only into the `masked` columns.

    Those come from the node's policy, which tells a mask from a cast or a trim. Any other edge that
    looked like a mask becomes a plain copy.
    """
    columns = set(map(parts_of, masked))

    def corrected(edge: ColumnEdge) -> ColumnEdge:
        target = parts_of(edge.target)
        if target in columns and (edge.masks or target == parts_of(edge.source)):
            return replace(edge, masks=True)
        return ColumnEdge(edge.target, edge.source) if edge.masks else edge

    return tuple(map(corrected, edges))


def doubt_about(definition: Definition) -> Reason | None:
    """Return why a definition may show more of its sources than its edges say, or `None`."""
    if definition.evidence != "exact":
        return "forgotten" if definition.evidence == "forgotten" else "inexact_lineage"
    return None if any(source.is_used for source in definition.sources) else "no_column_lineage"


def earlier_reads(
    write: Write, event: LedgerEvent, datasets: Datasets
) -> Iterator[tuple[Reason, LedgerEvent, Write]]:
    """Yield the reads that other facts have told of, and whose rows a write may hold.

    For an ingest those are the reads under its parent run. For another producer's run, they are
    the inputs of a START that was evicted before the run named an output.
    """
    parents = [source.key for source in write.sources if source.key[0] == JOB]
    own = [job_key(event.job.namespace, event.job.name)] if write.producer and event.job else []
    lately = Period((event.start[0] - _DAY_NS, 0), event.end, event.clock)
    for timeline in map(datasets.timeline, parents or own):
        for read in timeline.of_kind("write" if parents else "open"):
            if read.run_id and event.run_id:
                is_of_its_run = read.run_id == event.run_id
            else:  # only the latest runs keep their ids
                is_of_its_run = lately.may_overlap(period_of(read))
            if is_of_its_run:
                yield "ingest_after_read" if parents else "forgotten", read, timeline.write(read)


def unaccounted_in(
    write: Write, target: DatasetInfo, datasets: Datasets, masks: Collection[str]
) -> Iterator[Unaccounted]:
    """Yield the groups of a write's columns that may hold more than its edges say, and why."""
    sources = tuple(source for source in write.sources if source.key[0] != JOB)
    has_edges = any(source.is_used for source in sources)
    if write.evidence == "exact":
        others = tuple(source for source in sources if source.key != target.key)
        if others and not has_edges:
            yield Unaccounted("no_column_lineage", others, frozenset())
        return
    masked = (name for name, functions in write.exact_but_for if set(functions) <= set(masks))
    accounted = frozenset(map(parts_of, (*write.exact, *masked)))
    if write.evidence == "engine" and has_edges:
        if unused := tuple(source for source in sources if not source.is_used):
            yield Unaccounted("unused_input", unused, accounted)
        accounted |= _sourced_by_engine(write, datasets)
    reason = _reason_for(write, has_edges)
    is_bounded = write.evidence == "guess" and (write.never_takes or write.may_take is not None)
    is_ruled_out = (
        (lambda parts: bool(parts) and write.cannot_take(parts[0])) if is_bounded else None
    )
    yield Unaccounted(reason, sources, accounted, write.reads_anything, is_ruled_out=is_ruled_out)
    is_foreign = write.evidence in ("guess", "engine")
    if write.has_unnamed_columns and is_foreign and not target.is_defined:
        yield Unaccounted(reason, sources, accounted, write.reads_anything, True, is_ruled_out)
    if write.has_unread_input and write.evidence == "guess":
        yield Unaccounted("unused_input", tuple(s for s in sources if not s.is_used), frozenset())


def _reason_for(write: Write, has_edges: bool) -> Reason:
    if write.evidence == "forgotten":
        return "forgotten"
    if write.reads_anything and not write.producer:
        return "unanalysed_write"
    if not (has_edges or write.exact):
        return "no_column_lineage"
    if write.evidence == "guess":
        return "guessed_lineage"
    return "unaccounted_column" if write.evidence == "engine" else "inexact_lineage"


def _sourced_by_engine(write: Write, datasets: Datasets) -> set[Parts]:
    """Return the columns to which the producer gave sources, all of them real columns."""
    sourced, wrong = set[Parts](), {parts_of(quoted(name)) for name in write.partly_traced}
    for source in write.sources:
        real = _real_columns(source, datasets[source.key]) if source.edges else None
        for edge in source.edges:
            parts = parts_of(edge.source)
            if real is None:
                is_real = len(parts) == 1 and parts != ("*",)
            else:
                is_real = parts[:1] in real or (".".join(parts),) in real
            (sourced if is_real and source.is_input else wrong).add(parts_of(edge.target))
    return sourced - wrong


def _real_columns(source: Source, info: DatasetInfo) -> set[Parts] | None:
    """Return the source's columns as far as anyone has declared them, or `None` if nobody has."""
    listed = () if info.is_defined and info.declared else source.listed
    if listed is None and (not info.declared or info.key[0] == FAMILY):
        return None
    return {parts_of(path)[:1] for path in (*info.declared, *(listed or ())) if path}


class RunMasks(NamedTuple):
    """The grants on a source that were in force while a node's run with these roles read it."""

    roles: int
    versions: list[GrantVersion]

    @classmethod
    def of(cls, source: DatasetInfo, roles: int, period: Period) -> "RunMasks | None":
        """Return a source's grants during `period`, or `None` unless all are known for `roles`."""
        events = source.timeline.grants_during(period) if roles and source.versions else []
        versions = [version for version in source.versions if version.event in events]
        is_known = all(version.visibility.judged & roles == roles for version in versions)
        return (
            cls(roles, versions) if versions and len(versions) == len(events) and is_known else None
        )

    def is_masked(self, parts: Parts) -> bool:
        """Return whether the field was masked for all of the run's roles throughout."""
        return all(
            v.visibility.withheld(parts)[0] & self.roles == self.roles for v in self.versions
        )

    def is_unseen(self, parts: Parts) -> bool:
        """Return whether the field was masked or hidden for all of the run's roles throughout."""
        return not self.may_be_partly_masked(parts) and all(
            sum(version.visibility.withheld(parts)) & self.roles == self.roles
            for version in self.versions
        )

    def may_be_partly_masked(self, parts: Parts) -> bool:
        """Return whether the field's struct is tagged `masked`, perhaps for another member."""
        return any(
            not version.from_policy
            and parts[:1] in version.members
            and version.visibility.withheld(parts[:1])[0] & self.roles
            for version in self.versions
        )

    def unseen_members(self, parts: Parts) -> tuple[str, ...]:
        """List the masked or hidden members of a struct that the run read."""
        members = self.versions[-1].members.get(parts, ())
        if not members or self.is_unseen(parts):
            return ()
        return tuple(path for path in members if self.is_unseen(parts_of(path)))
