"""Ingests with no source, and the reads under the same parent run that they may have come from."""

from collections.abc import Sequence

from msgspec.structs import replace

from ..facts import Fact, Job
from . import frozen
from .lineage import deduplicate, merge_inputs
from .names import name_only
from .queues import RUNS
from .state import Input, Key, ParentRun, StoredLineage
from .transaction import Transaction

_MAX_DATASETS = 1000


def _parent_key(fact: Fact) -> Key | None:
    parent = fact.parent or fact.root_parent
    return ("parent", "", parent.run_id.lower()) if parent and parent.run_id else None


def _parent_run(txn: Transaction, key: Key) -> ParentRun:
    known = txn.get(key)
    if isinstance(known, ParentRun):
        return known
    txn.enqueue(RUNS, key)
    txn.put(key, ParentRun())
    return ParentRun()


def note_read(txn: Transaction, fact: Fact, keys: Sequence[Key]) -> None:
    """A node's completed run that writes nothing."""
    if (key := _parent_key(fact)) is None:
        return
    run = _parent_run(txn, key)
    read = (Input(keys[at], name_only(fact.datasets[at]), suspected=True) for at in fact.inputs)
    reads = merge_inputs((*run.reads, *read))[:_MAX_DATASETS]
    if reads != run.reads:
        txn.put(key, replace(run, reads=reads))
        for target, job in run.ingests:
            if target not in run.explained:
                _suspect(txn, target, job, reads)


def with_suspects(
    txn: Transaction, fact: Fact, target: Key, lineage: StoredLineage
) -> StoredLineage:
    """A node's write, with what its parent run has read if it names no source of its own."""
    if lineage.inputs or fact.origin or (key := _parent_key(fact)) is None:
        return lineage
    run = _parent_run(txn, key)
    if (target, fact.job) not in run.ingests and len(run.ingests) < _MAX_DATASETS:
        txn.put(key, replace(run, ingests=(*run.ingests, (target, fact.job))))
    return replace(lineage, inputs=() if target in run.explained else run.reads, fingerprint=b"")


def explain(txn: Transaction, fact: Fact, target: Key) -> None:
    """The parent run's own event has given the column lineage of `target`."""
    if not fact.run_id:
        return
    key = ("parent", "", fact.run_id.lower())
    run = _parent_run(txn, key)
    if target not in run.explained and len(run.explained) < _MAX_DATASETS:
        txn.put(key, replace(run, explained=(*run.explained, target)))
        for ingested, job in run.ingests:
            if ingested == target:
                _suspect(txn, target, job, ())


def _suspect(txn: Transaction, target: Key, job: Job, reads: tuple[Input, ...]) -> None:
    """Add `reads` to the job's ingests into `target`, or with none, clear them."""
    if (state := txn.dataset(target)) is None:
        return
    writes = [
        replace(write, inputs=merge_inputs((*write.inputs, *reads)) if reads else ())
        if write.job == job and all(source.suspected for source in write.inputs)
        else write
        for write in state.writes
    ]
    txn.save(frozen.with_writes(state, deduplicate(writes)))
    txn.touch(target)
