"""`apply`: the one place that says what a fact means."""

import time
from collections.abc import Sequence
from functools import partial

from .._sql import select_star
from ..facts import Dataset, Fact, Field
from . import definitions, ingests, lives, repeats, runs, writes
from .effect import Bounds, StateChange
from .names import existing_key_of, key_of
from .renames import Renames
from .state import Key, Records
from .transaction import Transaction

_DEFAULT_BOUNDS = Bounds()


def apply(
    records: Records, fact: Fact, bounds: Bounds = _DEFAULT_BOUNDS, now_ns: int | None = None
) -> StateChange:
    """What one fact changes. `records` is only read; `now_ns` tells a time that is far ahead."""
    if repeat := repeats.as_repeat(records, fact):
        return repeat
    now_ns = time.time_ns() if now_ns is None else now_ns
    txn = Transaction(records, bounds)
    run = fact
    if fact.origin is not None and fact.is_run:
        run, is_due = runs.joined(txn, fact)
        if not is_due:
            return txn.finish(held=True)
        if run.event_type == "RUN_COMPLETE":
            run = select_star.derive(run, partial(_columns_of, txn))
    _apply(txn, run, now_ns)
    return txn.finish(run=None if run is fact else run)


def keys_of(records: Records, fact: Fact) -> list[Key]:
    """The key of each of a fact's datasets."""
    from_node = fact.origin is None
    defined = set(() if fact.is_drop else fact.outputs)
    return [
        (key_of if index in defined else existing_key_of)(records, dataset, from_node=from_node)
        for index, dataset in enumerate(fact.datasets)
    ]


def _columns_of(txn: Transaction, dataset: Dataset) -> tuple[Field, ...]:
    state = txn.dataset(key_of(txn, dataset, from_node=False))
    return state.columns if state else ()


def _apply(txn: Transaction, fact: Fact, now_ns: int) -> None:
    renames = Renames(txn, fact, now_ns)
    if fact.event_type == "NAMESPACE":
        definitions.attach(txn, fact, now_ns)
    elif fact.event_type == "DATASET":
        _define_or_drop(txn, fact, keys_of(txn, fact), renames, now_ns)
    elif fact.outputs and fact.event_type not in ("RUN_FAIL", "RUN_ABORT"):
        writes.write(txn, fact, keys_of(txn, fact), renames, now_ns)
    else:
        keys = keys_of(txn, fact)
        for key, dataset in zip(keys, fact.datasets, strict=True):
            lives.mention(txn, key, dataset, fact)
        if fact.event_type == "RUN_COMPLETE" and fact.origin is None:
            ingests.note_read(txn, fact, keys)
    renames.save()


def _define_or_drop(
    txn: Transaction, fact: Fact, keys: Sequence[Key], renames: Renames, now_ns: int
) -> None:
    for index in fact.outputs[:1]:
        key, target = keys[index], fact.datasets[index]
        before = txn.dataset(key)
        in_force = before.version if before else None
        is_repeat = in_force == (fact.time_ns, fact.node, fact.seq) and fact.seq is not None
        if target.lifecycle == "DROP":
            heir = renames.heir_of(key)
            is_late = in_force is not None and fact.time_ns < in_force.time_ns
            if not (is_repeat or is_late):
                renames.before_drop(key)
            if definitions.drop(txn, fact, key, target, now_ns, heir):
                renames.after_drop(key)
        elif definitions.define(txn, fact, keys, index, now_ns):
            is_new = target.lifecycle == "CREATE" and not is_repeat
            if is_new and (created := txn.dataset(key)):
                renames.created(created)
        if is_repeat or txn.stale:
            # Its first coming may have changed the state and then been lost from a memory queue.
            txn.touch(key)
            if target.lifecycle == "DROP":
                txn.touch_readers(key)
            renames.is_a_repeat()
