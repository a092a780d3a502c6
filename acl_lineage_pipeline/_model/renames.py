"""Telling a RENAME, which has no flag, from the order of one node's facts.

It is a run that copies the old name into the new, a DROP, and usually a CREATE. In a transaction
the DROP and the CREATE come first, and the runs, those that filled the old name too, at COMMIT.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from ..facts import Fact
from . import frozen, lives, withheld
from .columns import merged
from .definitions import is_from_the_future
from .lineage import without_repeats
from .state import DatasetState, Key, NodeState, PendingRename, Version
from .transaction import Transaction, ended_key, waiting_key

_MINUTE_NS = 60 * 10**9
_WAIT_NS = 60 * _MINUTE_NS
_WAIT_AFTER_A_WRITE_NS = _MINUTE_NS  # a transaction's runs all come together
_MAX_PENDING = 256
_NOTHING = NodeState()


def node_key(fact: Fact) -> Key:
    return "node", "", fact.node


def copy_in(fact: Fact, keys: Sequence[Key]) -> tuple[Key, Key] | None:
    """The source and the target, if the run copies one into the other and does nothing else."""
    if len(fact.outputs) != 1 or fact.origin is not None:
        return None
    sources = {keys[index] for index in fact.inputs}
    for edge in fact.edges:
        if edge.subtype != "IDENTITY" and edge.subtype.upper() != "IDENTITY":
            return None
        sources.add(keys[edge.source])
    target = keys[fact.outputs[0]]
    return (sources.pop(), target) if len(sources) == 1 and target not in sources else None


class Renames:
    """One node's recent past. Each of its facts makes one, tells it what happened, and saves it."""

    __slots__ = ("_fact", "_key", "_now_ns", "_txn", "before", "copied", "dropped", "pending")

    def __init__(self, txn: Transaction, fact: Fact, now_ns: int) -> None:
        self._txn, self._fact, self._now_ns = txn, fact, now_ns
        self._key = node_key(fact)
        known = None if fact.origin else txn.get(self._key)
        self.before = known if isinstance(known, NodeState) else _NOTHING
        self.copied: tuple[Key, Key] | None = None
        self.dropped: Key | None = None
        self.pending = self.before.pending
        for rename in self.pending:
            if rename.until_ns < fact.time_ns and not is_from_the_future(fact, now_ns):
                self._give_up(rename)

    def save(self) -> None:
        if not self._fact.origin:
            state = NodeState(self.copied, self.dropped, self.pending)
            if state != self.before:
                self._txn.put(self._key, state)

    def is_a_repeat(self) -> None:
        """A fact that came before does not come between two others."""
        self.copied, self.dropped = self.before.copied, self.before.dropped

    def heir_of(self, old: Key) -> Key | None:
        """The new name, if a DROP of `old` now would end a RENAME."""
        copied = self.before.copied
        return copied[1] if copied and copied[0] == old else None

    def before_drop(self, old: Key) -> None:
        """Only one ended life of a name is kept, so an earlier wait for that name is over."""
        if rename := self.waiting_for(old):
            state = self._txn.dataset(old)
            if state is None or state.status != "dropped" or self._txn.get(waiting_key(old)):
                self._give_up(rename)
            else:
                self._remove(rename)

    def after_drop(self, old: Key) -> None:
        """The copy just before is kept in mind: a CREATE of another name may still be the heir."""
        self.dropped = old
        self.copied = self.before.copied if self.heir_of(old) else None

    def lacks_an_heir(self, old: Key) -> bool:
        """True if the last fact dropped `old`, and no copy of it came just before."""
        return self.before.dropped == old and self.heir_of(old) is None

    def created(self, new: DatasetState) -> None:
        old = self.before.dropped
        may_be_renamed = old and new.key not in (old, self.heir_of(old))
        dropped = self._txn.dataset(old) if old and may_be_renamed else None
        if dropped and dropped.version:
            until = dropped.version.time_ns + _WAIT_NS
            rename = PendingRename(dropped.key, new.key, new.life, until)
            self.pending = (*self.pending, rename)
            if len(self.pending) > _MAX_PENDING:
                self._give_up(self.pending[0])

    def waiting_for(self, old: Key) -> PendingRename | None:
        for rename in self.pending:
            if rename.old == old:
                return rename
        return None

    def held_a_write(self, rename: PendingRename) -> None:
        until = min(rename.until_ns, self._fact.time_ns + _WAIT_AFTER_A_WRITE_NS)
        self.pending = tuple(replace(r, until_ns=until) if r == rename else r for r in self.pending)

    def join(self, rename: PendingRename) -> None:
        """Its run has come: the writes that waited were the ended life's."""
        txn, fact = self._txn, self._fact
        self._remove(rename)
        ended = txn.dataset(ended_key(rename.old))
        if waiting := txn.dataset(waiting_key(rename.old)):
            life = ended or replace(waiting, key=ended_key(rename.old))
            txn.save(_with_writes_of(life, waiting))
            txn.delete(waiting.key)
        if ended := txn.dataset(ended_key(rename.old)):
            # The transaction's other runs have only now come, and may have read it through a view.
            life = replace(ended, key=rename.old)
            lives.hand_down(txn, life, "redefined")
            for storage in withheld.storage_as_filled(txn, life):
                lives.hand_down(txn, storage, "redefined", skip=life.key)
        # The ended lives reach up to this run, so that the same runs, sent again, revive nothing.
        for state in filter(None, map(txn.dataset, (rename.old, rename.new))):
            has_ended = state.key == rename.old or state.status == "dropped"
            if has_ended and not is_from_the_future(fact, self._now_ns):
                txn.put(state.key, replace(state, ended=Version(fact.time_ns, fact.node, fact.seq)))

    def _remove(self, rename: PendingRename) -> None:
        self.pending = tuple(each for each in self.pending if each.old != rename.old)

    def _give_up(self, rename: PendingRename) -> None:
        """It was no RENAME, so the writes that waited belong to a new life."""
        txn = self._txn
        self._remove(rename)
        waiting, state = txn.dataset(waiting_key(rename.old)), txn.dataset(rename.old)
        if waiting and state:
            state = _with_writes_of(lives.alive(txn, state, waiting.born_ns), waiting)
            txn.save(state)
            txn.touch(state.key)
        txn.delete(waiting_key(rename.old))


def _with_writes_of(state: DatasetState, other: DatasetState) -> DatasetState:
    writes = without_repeats((*state.writes, *other.writes))
    state = frozen.with_writes(state, writes, state.frozen_sources | other.frozen_sources)
    return replace(state, columns=merged(state.columns, other.columns))
