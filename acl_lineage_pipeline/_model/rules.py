"""`apply`: the one place that says what a fact means.

ATTACH, DETACH, CREATE, ALTER, GRANT, DROP      definitions.py
INSERT, UPDATE, CREATE TABLE AS                 writes.py
SELECT, or a run that failed                    its datasets are only mentioned
what the node's policy grants                   node_policy.py
another producer's run                          runs.py says what is due, and then as above

Whatever it means for the displayed lineage, each fact is also noted in the `ledger`.
"""

import time
from collections.abc import Sequence
from functools import partial

import attrs

from ..facts import RENAME_EDGE, TABLE_EDGE, Edge, Fact, Job
from . import definitions, details, lives, node_policy, repeats
from .deleted import apply_deletions
from .effect import Bounds, StateChange
from .ledger.recording import Recorder, extend_repeat
from .ledger.transfer import evict
from .masks import with_true_masks
from .merging import merge_names
from .names import existing_key_of, key_of, name_only, quoted
from .policy_facts import POLICY
from .renames import Renames, node_key
from .runs import Run
from .state import Key, NodeState, Records, Version
from .transaction import Transaction, ended_key
from .writes import Write

_DEFAULT_BOUNDS = Bounds()


def apply(
    records: Records,
    fact: Fact,
    bounds: Bounds = _DEFAULT_BOUNDS,
    now_ns: int | None = None,
) -> StateChange:
    """Work out what one fact changes, without changing `records`.

    `now_ns` is the time by which a fact from the future is recognised.
    """
    fingerprint, repeat = repeats.recognise(records, fact)
    now_ns = time.time_ns() if now_ns is None else now_ns
    if repeat and extend_repeat(records, fact, fingerprint, repeat, now_ns):
        return repeat
    txn = Transaction(records, bounds)
    due: Fact | None = fact
    if fact.event_type == POLICY:
        node_policy.apply_policy(txn, fact)
        Recorder(txn, fact, (), now_ns).note_late_policy(records)
    elif fact.origin is None or not fact.is_run:
        _apply(txn, with_true_masks(fact), now_ns, fingerprint)
    else:
        due = _apply_event_of_run(txn, fact, now_ns)
    if txn.changed:
        Recorder(txn, fact, (), now_ns).note_policy(records)
    txn.evict_excess()
    for key in txn.evicted:
        evict(txn, key)
    return txn.finish(run=None if due is fact else due, held=due is None)


def _apply_event_of_run(txn: Transaction, event: Fact, now_ns: int) -> Fact | None:
    """Add another producer's event to its run, apply what is now due, and update the ledgers.

    Return the fact that was applied, which may be the union of the run's events. `None` means that
    the event changes no lineage yet.
    """
    run = Run(txn, details.with_start_time(event))
    if due := run.take():
        _apply(txn, due, now_ns, was_provisional=run.was_provisional)
    run.save()
    may_have_written = due is None and run.has_grown  # though no catalog shows it yet
    if may_have_written or run.union.outputs:
        recorder = Recorder(txn, run.union, keys_of(txn, run.union), now_ns)
        if may_have_written:
            recorder.note_foreign_event(was_provisional=run.was_provisional)
        recorder.extend_run(event)
    return due


def keys_of(records: Records, fact: Fact) -> list[Key]:
    """Return the key of each of a fact's datasets, in their order."""
    from_node = fact.origin is None
    defined = set(() if fact.is_drop else fact.outputs)
    return [
        (key_of if index in defined else existing_key_of)(records, dataset, from_node=from_node)
        for index, dataset in enumerate(fact.datasets)
    ]


def _apply(
    txn: Transaction,
    fact: Fact,
    now_ns: int,
    fingerprint: bytes = b"",
    *,
    was_provisional: bool = False,
) -> None:
    """Apply one fact to the datasets that it names, to RENAME detection and to the ledgers.

    `fingerprint` is a node's write's, from `repeats.py`. `was_provisional` says that an event with
    no type had made the run count as completed.
    """
    renames = Renames(txn, fact, now_ns)
    node = txn.get(node_key(fact))
    if fact.event_type == "NAMESPACE":
        definitions.attach_or_detach(txn, fact, now_ns)
        renames.save()
        return
    merge_names(txn, fact)
    keys = keys_of(txn, fact)
    recorder = Recorder(txn, fact, keys, now_ns)
    if fact.origin:
        fact = apply_deletions(txn, fact, keys)
    has_written = fact.outputs and fact.event_type not in ("RUN_FAIL", "RUN_ABORT")
    if has_written and fact.origin:
        fact = _apply_stated_renames(txn, fact, keys, renames, now_ns)
    if fact.event_type == "DATASET":
        _define_or_drop(txn, fact, keys, renames, now_ns)
    elif has_written:
        node_policy.cover_datasets(txn, fact, keys, set(fact.inputs) - set(fact.outputs))
        Write(txn, fact, keys, renames, now_ns, fingerprint).apply()
        node_policy.cover_datasets(txn, fact, keys, fact.outputs)
    else:
        for key, dataset in zip(keys, fact.datasets, strict=True):
            lives.mention(txn, key, dataset, fact)
        if fact.event_type == "RUN_COMPLETE" and fact.origin is None:
            node_policy.cover_datasets(txn, fact, keys, fact.inputs)
    details.remember(txn, fact, keys)
    renames.save()
    if fact.origin:
        recorder.note_foreign_event(was_provisional=was_provisional)
    else:
        recorder.note_nodes_fact(node.pending if isinstance(node, NodeState) else (), fingerprint)


def _define_or_drop(
    txn: Transaction, fact: Fact, keys: Sequence[Key], renames: Renames, now_ns: int
) -> None:
    """Apply a definition or DROP of the fact's output, and tell `renames` of it.

    A stale or duplicate one changes nothing, but the catalogs still look at the dataset.
    """
    for index in fact.outputs[:1]:
        key, target = keys[index], fact.datasets[index]
        before = txn.dataset(key)
        in_force = before.version if before else None
        is_duplicate = in_force is not None and in_force.is_same_fact(Version.of(fact))
        if target.lifecycle == "DROP":
            renamed_to = renames.rename_target(before) if before else None
            is_late = in_force is not None and fact.time_ns < in_force.time_ns
            if not (is_duplicate or is_late):
                renames.before_drop(key)
            if definitions.drop(txn, fact, key, target, now_ns, renamed_to):
                renames.after_drop(key)
        elif definitions.define(txn, fact, keys, index, now_ns):
            is_new = target.lifecycle == "CREATE" and not is_duplicate
            if is_new and (created := txn.dataset(key)):
                renames.after_create(created)
        if is_duplicate or txn.stale:
            # Its first delivery may have changed the state and then been lost from a memory queue.
            txn.touch(key)
            if target.lifecycle == "DROP":
                txn.touch_readers(key)
            renames.ignore_duplicate()


def _apply_stated_renames(
    txn: Transaction, fact: Fact, keys: Sequence[Key], renames: Renames, now_ns: int
) -> Fact:
    """Apply each RENAME in another producer's event as a node's: a copy, and then a DROP.

    Return the rest of the fact, which no longer reads the old names.
    """
    stated = dict.fromkeys(
        e for e in fact.edges if e.subtype == RENAME_EDGE and e.type == TABLE_EDGE
    )
    if not stated:
        return fact
    for edge in stated:
        old, new = keys[edge.source], keys[edge.target]
        if old != new:
            copy = _copy_for_rename(txn, fact, edge, old)
            Write(txn, copy, (old, new), renames, now_ns).apply(is_rename=True)
            details.remember(txn, copy, (old, new))
            definitions.drop(txn, fact, old, copy.datasets[0], now_ns, renamed_to=new)
    gone = {keys[edge.source] for edge in stated} - {keys[index] for index in fact.outputs}
    return fact.replace(
        inputs=tuple(index for index in fact.inputs if keys[index] not in gone),
        edges=tuple(e for e in fact.edges if e not in stated and keys[e.source] not in gone),
    )


def _copy_for_rename(txn: Transaction, fact: Fact, rename: Edge, old: Key) -> Fact:
    """Build the run that a node would send for a RENAME: each column copied to the new name."""
    state, target = txn.dataset(old), fact.datasets[rename.target]
    if state and state.life.last_drop_ns >= fact.time_ns:
        state = txn.dataset(ended_key(old))
    schema = target.schema or (state.columns if state else ())
    known = state.details.parts if state and state.details else None
    target = attrs.evolve(target, details=details.joined(known, target.details))
    tags = target.tags or (state.tags if state else ())
    target = attrs.evolve(target, schema=schema, tags=tags, lifecycle="CREATE", partial_schema=True)
    copy = partial(Edge, source=0, target=1, type="DIRECT", subtype="IDENTITY")
    paths = (quoted(field.name) for field in schema)
    return fact.replace(
        event_type="RUN_COMPLETE",
        job=fact.job if fact.job.name else Job(target.namespace, "rename"),
        datasets=(name_only(fact.datasets[rename.source]), target),
        inputs=(0,),
        outputs=(1,),
        edges=tuple(copy(source_field=path, target_field=path) for path in paths),
    )
