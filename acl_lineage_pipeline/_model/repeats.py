"""Knowing at little cost that a write has been seen before. Most of a node's facts are such."""

import hashlib
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import msgspec

from .._memo import Memo
from ..facts import Fact
from .effect import Effect, StateChange
from .names import key_of
from .renames import copy_in, node_key
from .state import DatasetState, Key, NodeState, Record, Records

_edge_values = attrgetter(
    "target", "target_field", "source", "source_field", "type", "subtype", "masking"
)
_field_values = attrgetter("name", "type", "fields")
_pack = msgspec.msgpack.Encoder().encode


class _Statement(NamedTuple):
    """What the runs of one statement share, whatever the state."""

    keys: list[Key]
    digest: bytes
    node_state: NodeState
    effect: Effect
    held: object
    """The tuples by whose ids it is found, so that those ids are not used again."""


_statements: Memo[_Statement] = Memo()


def _statement_of(fact: Fact) -> _Statement:
    # The decoder gives the runs of one statement the very same tuples.
    which = (id(fact.datasets), id(fact.edges), fact.inputs, fact.outputs)
    if statement := _statements.get(which):
        return statement
    keys = [key_of({}, dataset) for dataset in fact.datasets]
    edges = list(map(_edge_values, fact.edges))
    schema = list(map(_field_values, fact.datasets[fact.outputs[0]].schema))
    statement = _Statement(
        keys,
        _digest((keys, fact.inputs, fact.outputs, edges, schema)),
        NodeState(copied=copy_in(fact, keys)),
        Effect(touched=(keys[fact.outputs[0]],)),
        (fact.datasets, fact.edges),
    )
    _statements.keep(which, statement, fact._size or 200 * (len(edges) + len(schema) + len(keys)))
    return statement


def _digest(values: object) -> bytes:
    return hashlib.blake2b(_pack(values), digest_size=12).digest()


def _can_repeat(fact: Fact) -> bool:
    """An ingest cannot: its parent run has a say in its lineage."""
    is_write = fact.event_type == "RUN_COMPLETE" and len(fact.outputs) == 1
    return is_write and fact.origin is None and bool(fact.inputs or not _has_parent(fact))


def _has_parent(fact: Fact) -> bool:
    return fact.parent is not None or fact.root_parent is not None


def _shape(fact: Fact, statement: _Statement, states: Sequence[Record | None]) -> bytes:
    lives = []
    for state in states:
        if not isinstance(state, DatasetState):
            lives.append((0, 1))
        elif state.version and _latest_ns(state) >= fact.time_ns:
            return b""
        else:
            lives.append((state.revision, state.life))
    job, flags = fact.job, (fact.approximate, fact.truncated)
    return _digest((statement.digest, job.namespace, job.name, fact.roles, flags, lives))


def _latest_ns(state: DatasetState) -> int:
    assert state.version
    return max(state.born_ns, state.version.time_ns, state.ended.time_ns if state.ended else 0)


def shape_of(records: Records, fact: Fact) -> bytes:
    """A digest of all that decides a write's lineage; empty if its time may matter too."""
    if not _can_repeat(fact):
        return b""
    statement = _statement_of(fact)
    return _shape(fact, statement, [records.get(key) for key in statement.keys])


def as_repeat(records: Records, fact: Fact) -> StateChange | None:
    """The change that this fact makes, if its target already has a write of the same shape."""
    if not _can_repeat(fact):
        return None
    statement = _statement_of(fact)
    states = [records.get(key) for key in statement.keys]
    target, node = states[fact.outputs[0]], records.get(key := node_key(fact))
    if not (isinstance(target, DatasetState) and all(states)):
        return None
    if isinstance(node, NodeState) and (node.pending or node.dropped):
        return None
    if shape := _shape(fact, statement, states):
        for write in target.writes:
            if write.shape == shape:
                is_same = node == statement.node_state
                return StateChange({} if is_same else {key: statement.node_state}, statement.effect)
    return None
