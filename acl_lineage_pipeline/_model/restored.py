"""A state that was restored from a backup, and so may be older than what catalogs show.

    GRANT SELECT ON people TO analyst;
    -- a backup is made
    REVOKE SELECT ON people FROM analyst;
    -- the backup is restored

The state has the grant, and the catalogs rightly do not. So each restored dataset gets a
`RestoredMark`, and `ConfirmedRecords` shows `people` as merely mentioned: catalogs leave it as it
is. The next definition of `people` confirms it, and from then on it is shown as usual.

Writes are confirmed job by job. A catalog may also have writes that the state missed, so none is
removed there until the dataset is dropped or overwritten.
"""

import zlib

from msgspec.structs import replace

from ..facts import Fact, Job
from .columns import with_paths
from .effect import Effect
from .rules import keys_of
from .state import DatasetState, Former, Key, Record, Records, RestoredMark, is_dataset

STATE_KEY: Key = ("restored", "", "")
"""The key of the mark that says when the state as a whole was restored."""


def key_for(key: Key) -> Key:
    """Return the key of a dataset's mark."""
    return f"restored {key[0]}", key[1], key[2]


def state_mark(restored_ns: int) -> RestoredMark:
    """Make the record to keep under `STATE_KEY`."""
    return RestoredMark(restored_ns=restored_ns)


def mark_for(state: DatasetState) -> RestoredMark:
    """Make the mark that says that nothing of this dataset is confirmed."""
    jobs = frozenset(_number_of(write.job) for write in state.writes)
    return RestoredMark(version=state.version, life=_life_of(state), jobs=jobs)


def time_of(records: Records) -> int:
    """Return when a state was last restored, or 0 if it never was."""
    mark = records.get(STATE_KEY)
    return mark.restored_ns if isinstance(mark, RestoredMark) else 0


def confirm(records: Records, fact: Fact, effect: Effect) -> dict[Key, Record | None]:
    """Return the changes to `RestoredMark`s for the datasets that a fact defines or writes.

    `None` deletes a mark. `records` must already have the fact's own changes.
    """
    fact = effect.run or fact
    if effect.stale or effect.held or fact.event_type in ("RUN_FAIL", "RUN_ABORT"):
        return {}
    keys = keys_of(records, fact)
    changes: dict[Key, Record | None] = {}
    for key in (*(keys[index] for index in fact.outputs), *effect.replaced):
        mark, state = records.get(key_for(key)), records.get(key)
        if isinstance(mark, RestoredMark) and isinstance(state, DatasetState):
            new = _confirmed_by(mark, state, fact)
            if new != mark:
                changes[key_for(key)] = new
    return changes


def _confirmed_by(mark: RestoredMark, state: DatasetState, fact: Fact) -> RestoredMark | None:
    """Return a dataset's mark after a fact that defines or writes it; `None` if none is needed.

    A run confirms its job's writes. A new definition or DROP confirms the columns and grants, as
    does a run if there is no definition. The mark goes once the writes have been replaced as well.
    """
    if fact.is_run:
        mark = replace(mark, jobs=mark.jobs - {_number_of(fact.job)})
    has_only_writes = state.status == "live" and not state.defined_by
    if state.version != mark.version or (fact.is_run and has_only_writes):
        mark = replace(mark, is_confirmed=True)
    return None if mark.is_confirmed and _life_of(state) != mark.life else mark


class ConfirmedRecords:
    """A restored state, less all that no fact has confirmed since it was restored."""

    def __init__(self, records: Records) -> None:
        self._records = records

    def get(self, key: Key, /) -> Record | None:
        record = self._records.get(key)
        if isinstance(record, DatasetState) and is_dataset(key):
            mark = self._records.get(key_for(key))
            return _confirmed_part(record, mark) if isinstance(mark, RestoredMark) else record
        return record


def confirmed(records: Records) -> Records:
    """Return `records` without what is unconfirmed, or `records` itself if never restored."""
    return ConfirmedRecords(records) if time_of(records) else records


def _confirmed_part(state: DatasetState, mark: RestoredMark) -> DatasetState:
    """Return a restored dataset less all that its mark says no later fact has confirmed.

    With no confirmed definition it keeps only its name, and its confirmed writes and their columns.
    """
    if _life_of(state) == mark.life:
        writes = tuple(write for write in state.writes if _number_of(write.job) not in mark.jobs)
        complete = replace(state.complete, writes=False)
        state = replace(state, writes=writes, complete=complete, former=Former())
    if mark.is_confirmed:
        return state
    edges = (edge for write in state.writes for source in write.inputs for edge in source.edges)
    written = (edge.target_field for edge in edges if edge.target_field)
    return DatasetState(
        state.key,
        state.name,
        state.type,
        state.physical,
        status="live" if state.writes else "mentioned",
        columns=with_paths((), written, nested=True),
        writes=state.writes,
        frozen_sources=state.frozen_sources if state.writes else {},
        named_by_node=state.named_by_node,
        shares_name=state.shares_name,
    )


def _life_of(state: DatasetState) -> tuple[int, int]:
    """Return two times, one of which changes when all of a dataset's writes are replaced."""
    return state.life.last_drop_ns, state.life.overwritten_ns


def _number_of(job: Job | None) -> int:
    """Hash a job, so that a mark does not keep a name that `forget` would have to find."""
    return zlib.crc32(f"{job.namespace} {job.name}".encode(errors="replace")) if job else 0
