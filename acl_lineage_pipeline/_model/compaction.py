"""Keeping one dataset's history within its limits, with as little loss as possible.

    CREATE TABLE stage_1 AS SELECT * FROM people;
    INSERT INTO report SELECT * FROM stage_1;
    DROP TABLE stage_1;                           -- and so on, with a new stage every night

Each night gives `report` one more write and one more frozen source. Past the limit, the older half
become one write by the job `earlier writes`, straight from `people`. No edge is lost, only the
names of the jobs and of the stops on the way.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from . import frozen
from .frozen import FrozenSources
from .lineage import deduplicate, merge_inputs, with_inputs
from .names import is_file
from .state import DatasetState, FrozenSource, Input, Key, StoredLineage
from .transaction import Transaction

MAX_WRITES = 2000
MAX_WRITES_FROM_FILES = 100

_MAX_FROZEN_SOURCES = 48
_MAX_SUMMARISED_SOURCES = 2000


def compact_history(txn: Transaction, state: DatasetState) -> DatasetState:
    """Keep a dataset's frozen sources and its number of writes within their limits.

    What no catalog draws is merged first, and then the oldest writes are summarised.
    """
    if _has_too_many_frozen_sources(state):
        state = merge_redefinitions(txn, state)
    while _has_too_many_frozen_sources(state):
        writes = _writes_from_frozen_sources(state)
        state = _summarise_writes(txn, state, writes[: (len(writes) + 1) // 2])
    if len(state.writes) > MAX_WRITES:  # a tenth at once, so that few writes pay for it
        state = _summarise_writes(txn, state, state.writes[: MAX_WRITES // 10 + 2])
    return state


def limit_files(txn: Transaction, state: DatasetState) -> DatasetState:
    """Remove the files from the oldest write that read any, if too many writes have read files.

    Files that a known job wrote have a limit of their own, and leave their sources in their place.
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


def merge_redefinitions(txn: Transaction, state: DatasetState) -> DatasetState:
    """Merge all the earlier definitions that a write remembers of one source into one."""
    known = dict(state.frozen_sources)
    writes = [_merge_redefinitions_of(txn, write, known) for write in state.writes]
    return frozen.with_writes(state, deduplicate(writes), known)


def _merge_redefinitions_of(
    txn: Transaction, write: StoredLineage, known: FrozenSources
) -> StoredLineage:
    inputs, redefined = [], dict[Key, list[Input]]()
    for source in write.inputs:
        if source.frozen_id and known[source.frozen_id].ending == "redefined":
            redefined.setdefault(source.key, []).append(source)
        else:
            inputs.append(source)
    for sources in redefined.values():
        lineages = [each for source in sources for each in known[source.frozen_id].lineages]
        merged = frozen.intern(FrozenSource("redefined", (_summary(txn, lineages, known),)), known)
        inputs += merge_inputs(replace(source, frozen_id=merged) for source in sources)
    return with_inputs(write, inputs) if redefined else write


def _writes_from_frozen_sources(state: DatasetState) -> list[StoredLineage]:
    return [write for write in state.writes if any(source.frozen_id for source in write.inputs)]


def _has_too_many_frozen_sources(state: DatasetState) -> bool:
    limit = _MAX_FROZEN_SOURCES
    if not state.frozen_sources:
        return False
    is_many = len(state.writes) > limit and len(_writes_from_frozen_sources(state)) > limit
    return is_many or frozen.is_too_tangled((), state.frozen_sources, limit)


def _summarise_writes(
    txn: Transaction, state: DatasetState, writes: Sequence[StoredLineage]
) -> DatasetState:
    """Replace these writes, and the summary that the dataset has so far, by one summary."""
    earlier = (w for w in state.writes if w.job and w.job.name == frozen.SUMMARY_JOB)
    going = {id(write): write for write in (*earlier, *writes)}
    summary = _summary(txn, list(going.values()), state.frozen_sources)
    if len(summary.inputs) > _MAX_SUMMARISED_SOURCES:
        summary = with_inputs(summary, summary.inputs[-_MAX_SUMMARISED_SOURCES:])
        state = replace(state, complete=replace(state.complete, writes=False), writes_lost=True)
    return frozen.with_writes(state, [summary, *(w for w in state.writes if id(w) not in going)])


def _summary(
    txn: Transaction, lineages: Sequence[StoredLineage], known: FrozenSources
) -> StoredLineage:
    """Summarise writes, as `truncated` if something was withheld at a stop that this leaves out."""
    known = frozen.reachable(lineages, known)
    behind = [*lineages, *(lineage for source in known.values() for lineage in source.lineages)]
    stops = {source.key for lineage in behind for source in lineage.inputs if source.frozen_id}
    is_unsure = any(stop.withheld for stop in filter(None, map(txn.dataset, stops)))
    return frozen.summarise(lineages, known, is_unsure=is_unsure)
