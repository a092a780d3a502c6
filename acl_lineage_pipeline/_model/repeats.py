"""Recognising at little cost a write that the state already has. Most of a node's facts are such.

    INSERT INTO report SELECT id FROM people;       -- every minute

The first run stores its write with a fingerprint: a digest of the statement, its roles, and the
revision and life of each dataset. A later run with the same fingerprint would give the same write,
so `apply` stops here.
"""

import hashlib
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import msgspec

from .._memo import Memo, graph_key
from ..facts import Fact
from .effect import Effect, StateChange
from .names import key_of
from .renames import copy_in, node_key
from .state import DatasetState, Key, NodeState, Record, Records

_edge_values = attrgetter(
    "target", "target_field", "source", "source_field", "type", "subtype", "masking", "functions"
)
_field_values = attrgetter("name", "type", "fields")
_pack = msgspec.msgpack.Encoder().encode


class _Statement(NamedTuple):
    """What the runs of one statement share, whatever the state."""

    keys: list[Key]
    digest: bytes
    node_state: NodeState
    effect: Effect
    fingerprints: dict[object, bytes]
    """The last run's fingerprint, by all else that went into it."""


_statements: Memo[_Statement] = Memo()


def recognise(records: Records, fact: Fact) -> tuple[bytes, StateChange | None]:
    """Return a node's write's fingerprint, and its `StateChange` if it repeats a stored write.

    The second is `None` if the fact must be applied in full. The fingerprint is empty for any other
    kind of fact, and for a write whose lineage also depends on its time or its parent run.
    """
    if fact.event_type != "RUN_COMPLETE" or len(fact.outputs) != 1 or fact.origin is not None:
        return b"", None
    if not fact.inputs and (fact.parent or fact.root_parent):  # its parent run has a say
        return b"", None
    statement = _statement_of(fact)
    states = [records.get(key) for key in statement.keys]
    fingerprint = _fingerprint(fact, statement, states)
    target, node = states[fact.outputs[0]], records.get(key := node_key(fact))
    may_be_renamed = isinstance(node, NodeState) and (node.pending or node.dropped)
    if fingerprint and isinstance(target, DatasetState) and all(states) and not may_be_renamed:
        for write in target.writes:
            if write.fingerprint == fingerprint:
                changes: dict[Key, Record | None] = {}
                if node != statement.node_state:
                    changes[key] = statement.node_state
                return fingerprint, StateChange(changes, statement.effect, is_repeat=True)
    return fingerprint, None


def _statement_of(fact: Fact) -> _Statement:
    """Digest a write's statement, or recall it from an earlier run."""
    if known := _statements.get(key := graph_key(fact)):
        return known
    keys = [key_of({}, dataset) for dataset in fact.datasets]
    edges = list(map(_edge_values, fact.edges))
    schema = list(map(_field_values, fact.datasets[fact.outputs[0]].schema))
    statement = _Statement(
        keys,
        _digest((keys, fact.inputs, fact.outputs, edges, schema)),
        NodeState(copied=copy_in(fact, keys)),
        Effect(touched=(keys[fact.outputs[0]],), only_adds=True),
        {},
    )
    return _statements.keep(key, statement, fact._size, fact)


def _digest(values: object) -> bytes:
    return hashlib.blake2b(_pack(values), digest_size=12).digest()


def _fingerprint(fact: Fact, statement: _Statement, states: Sequence[Record | None]) -> bytes:
    """Digest all that decides a write's lineage. Empty if it is late, as then its time matters."""
    lives = []
    for state in states:
        if not isinstance(state, DatasetState):
            lives.append((0, 1))
            continue
        life = state.life
        if state.version and (
            max(life.began_ns, state.version.time_ns, life.last_drop_ns) >= fact.time_ns
        ):
            return b""
        lives.append((state.in_force.revision, life.number))
    job, flags = fact.job, (fact.approximate, fact.truncated)
    rest, known = (
        (job.namespace, job.name, tuple(fact.roles), flags, tuple(lives)),
        statement.fingerprints,
    )
    if (fingerprint := known.get(rest)) is None:
        known.clear()
        fingerprint = known[rest] = _digest((statement.digest, *rest))
    return fingerprint
