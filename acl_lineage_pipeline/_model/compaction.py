"""Keeping one dataset's history within its limits, with as little loss as possible.

    CREATE TABLE stage_1 AS SELECT * FROM people;
    INSERT INTO report SELECT * FROM stage_1;
    DROP TABLE stage_1;                           -- and so on, with a new stage every night

Each night gives `report` one more write and one more frozen source. Past the limit, the older half
become one write by the job `earlier writes`, straight from `people`. No edge is lost, only the
names of the jobs and of the stops on the way.
"""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from . import frozen
from .lineage import deduplicate, merge_inputs, with_inputs
from .names import is_file
from .state import DatasetState, Input, StoredLineage
from .transaction import Transaction

T = TypeVar("T")

MAX_WRITES = 2000
MAX_WRITES_FROM_FILES = 100

_MAX_FORMER = 1024
_MAX_FROZEN_SOURCES = 48
_MAX_SUMMARISED_SOURCES = 2000


def latest(earlier: Iterable[T], later: Iterable[T]) -> tuple[T, ...]:
    """Join two lists of a dataset's `former` items, once each, and keep the last 1,024."""
    return tuple(dict.fromkeys((*earlier, *later)))[-_MAX_FORMER:]


def compact_history(state: DatasetState) -> DatasetState:
    """Return a dataset with its frozen sources and its number of writes within their limits.

    Its sources' earlier definitions, which no catalog draws, are merged first. Then the oldest
    writes are summarised as one.
    """
    if _has_too_many_frozen_sources(state):
        state = merge_redefinitions(state)
    while _has_too_many_frozen_sources(state) and (writes := _writes_from_frozen_sources(state)):
        state = _summarise_writes(state, writes[: (len(writes) + 1) // 2])
    if len(state.writes) > MAX_WRITES:  # a tenth at once, so that few writes pay for it
        state = _summarise_writes(state, state.writes[: MAX_WRITES // 10 + 2])
    return state


def limit_files(txn: Transaction, state: DatasetState) -> DatasetState:
    """Return `state` with the files taken out of one write, if too many writes have read files.

    That is the oldest such write, and it goes if it has no other source. Writes from files that a
    known job wrote are counted apart, and get those files' sources in their place.
    """
    reading: dict[bool, list[int]] = {False: [], True: []}
    for at, write in enumerate(state.writes):
        if files := [txn.dataset(s.key) for s in write.inputs if is_file(s.dataset)]:
            reading[any(file and file.lineages for file in files)].append(at)
    too_many = [each for each in reading.values() if len(each) > MAX_WRITES_FROM_FILES]
    if not too_many:
        return state
    at = too_many[0][0]
    writes, known = list(state.writes), dict(state.frozen_sources)
    oldest, rest = writes.pop(at), list[Input]()
    for source in oldest.inputs:
        if not is_file(source.dataset):
            rest.append(source)
            continue
        if not source.frozen_id and (file := txn.dataset(source.key)):
            source = frozen.freeze(source, [file], "dropped", known)
        rest += (s for s in frozen.Bridge(known).inputs([source]) if not is_file(s.dataset))
    if rest:
        writes.insert(at, with_inputs(oldest, merge_inputs(rest)))
    return frozen.with_writes(state, deduplicate(writes) if rest else writes)


def reads_files(write: StoredLineage) -> bool:
    return any(is_file(source.dataset) for source in write.inputs)


def merge_redefinitions(state: DatasetState) -> DatasetState:
    """Return `state` with each write's frozen earlier definitions of a source merged into one."""
    known = dict(state.frozen_sources)

    def merged(write: StoredLineage) -> StoredLineage:
        inputs = frozen.merge_redefined(write.inputs, known)
        return write if inputs == write.inputs else with_inputs(write, inputs)

    return frozen.with_writes(state, deduplicate(map(merged, state.writes)), known)


def _writes_from_frozen_sources(state: DatasetState) -> list[StoredLineage]:
    writes = (write for write in state.writes if not _is_summary(write))
    return [write for write in writes if any(source.frozen_id for source in write.inputs)]


def _is_summary(write: StoredLineage) -> bool:
    return write.job is not None and write.job.name == frozen.SUMMARY_JOB


def _has_too_many_frozen_sources(state: DatasetState) -> bool:
    limit = _MAX_FROZEN_SOURCES
    if not state.frozen_sources:
        return False
    is_many = len(state.writes) > limit and len(_writes_from_frozen_sources(state)) > limit
    return is_many or frozen.is_too_tangled((), state.frozen_sources, limit)


def _summarise_writes(state: DatasetState, writes: Sequence[StoredLineage]) -> DatasetState:
    """Replace these writes, and the summary that the dataset has so far, by one summary.

    The ended sources that it no longer names become `former`, or a catalog would keep their edges.
    """
    going = {id(write): write for write in (*filter(_is_summary, state.writes), *writes)}
    known = dict(state.frozen_sources)
    summary = frozen.summarise(list(going.values()), known)
    if len(summary.inputs) > _MAX_SUMMARISED_SOURCES:
        summary = replace(summary, inputs=summary.inputs[-_MAX_SUMMARISED_SOURCES:], truncated=True)
        state = replace(state, complete=replace(state.complete, writes=False))
    inputs = (source for write in writes for source in write.inputs)
    ended = (s.key for s in inputs if s.frozen_id and known[s.frozen_id].ending != "redefined")
    former = replace(state.former, sources=latest(state.former.sources, ended))
    staying = (write for write in state.writes if id(write) not in going)
    return frozen.with_writes(replace(state, former=former), [summary, *staying], known)
