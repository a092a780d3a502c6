"""Recognising a node's RENAME, which has no flag, from the order of that node's facts.

    ALTER TABLE m__tmp RENAME TO m;

comes as a run that copies `m__tmp` into `m`, a DROP of `m__tmp`, and usually a CREATE of `m`.
Afterwards `m` has `m__tmp` as a source that is frozen as "renamed", so it shows that table's
sources as its own.

In a transaction the DROP and the CREATE come first, and all runs at COMMIT, those that filled the
old name too. Until the copy comes, the RENAME is pending, and writes to the old name wait under
`waiting_key`. If it never comes, they start a new life of that name.
"""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from ..facts import Fact
from . import frozen, lives
from .columns import Columns, merged, parts_of
from .definitions import is_from_the_future
from .effect import Bounds, StateChange
from .lineage import deduplicate
from .names import keys_under
from .state import DatasetState, Key, KeyList, NodeState, PendingRename, Records, Version
from .transaction import Transaction, ended_key, waiting_key

_MINUTE_NS = 60 * 10**9
_WAIT_NS = 60 * _MINUTE_NS
_WAIT_AFTER_A_WRITE_NS = _MINUTE_NS  # a transaction's runs all come together
_MAX_PENDING = 256
_NOTHING = NodeState()
_NODES_WITH_WAITING_WRITES = "nodes with waiting writes", "", ""


def node_key(fact: Fact) -> Key:
    """Return the key of the `NodeState` of the node that sent the fact."""
    return "node", "", fact.node


def copy_in(fact: Fact, keys: Sequence[Key]) -> tuple[Key, Key] | None:
    """Return the source and the target, if a node's run only copies columns under their names."""
    if len(fact.outputs) != 1 or fact.origin is not None:
        return None
    sources = {keys[index] for index in fact.inputs}
    for edge in fact.edges:
        if edge.subtype != "IDENTITY" and edge.subtype.upper() != "IDENTITY":
            return None
        read, filled = edge.source_field, edge.target_field
        if read != filled and parts_of(read) != parts_of(filled):
            return None
        sources.add(keys[edge.source])
    target = keys[fact.outputs[0]]
    return (sources.pop(), target) if len(sources) == 1 and target not in sources else None


class Renames:
    """Tracks one node's RENAMEs across a fact: make it, tell it what the fact did, and `save`."""

    __slots__ = ("_before", "_dropped", "_fact", "_now_ns", "_pending", "_txn", "copied")

    def __init__(self, txn: Transaction, fact: Fact, now_ns: int) -> None:
        """Load what the node said last, and give up the pending RENAMEs whose time is over."""
        self._txn, self._fact, self._now_ns = txn, fact, now_ns
        known = None if fact.origin else txn.get(node_key(fact))
        self._before = known if isinstance(known, NodeState) else _NOTHING
        self.copied: tuple[Key, Key] | None = None
        """The source and the target, if this fact is a plain copy."""
        self._dropped: Key | None = None
        self._pending = self._before.pending
        for rename in self._pending:
            if rename.until_ns < fact.time_ns and not is_from_the_future(fact, now_ns):
                self.give_up(rename)

    def save(self) -> None:
        """Store what the node's next fact needs to know of this one."""
        state = NodeState(self.copied, self._dropped, self._pending)
        if state != self._before and not self._fact.origin:
            self._txn.put(node_key(self._fact), state)
        if self._pending or self._before.pending:
            self._list_node_if_writes_wait()

    def _list_node_if_writes_wait(self) -> None:
        """Add this node to the index that `holding_writes` reads, or take it off if none wait."""
        txn, own = self._txn, node_key(self._fact)
        nodes = keys_under(txn, _NODES_WITH_WAITING_WRITES)
        has_waiting = any(txn.get(waiting_key(rename.old)) for rename in self._pending)
        if has_waiting != (own in nodes):
            nodes = (*nodes, own) if has_waiting else tuple(key for key in nodes if key != own)
            txn.put(_NODES_WITH_WAITING_WRITES, KeyList(nodes) if nodes else None)

    def ignore_duplicate(self) -> None:
        """Undo this fact's effect on RENAME detection.

        A fact that is delivered again must not split a sequence of copy, DROP and CREATE.
        """
        self.copied, self._dropped = self._before.copied, self._before.dropped

    def rename_target(self, old: DatasetState) -> Key | None:
        """Return the new name of a table that is about to be dropped, if that is part of a RENAME.

        It is if the node's last fact copied the table into one that has all its defined columns.
        """
        key = self._copy_of(old.key)
        if key is None or (new := self._txn.dataset(key)) is None or new.status != "live":
            return key
        copied, defined = Columns(new.columns), Columns(old.columns[: old.defined_columns])
        is_whole = all(map(copied.nearest, defined.by_path))
        return key if is_whole or any(write.truncated for write in new.writes[-1:]) else None

    def _copy_of(self, old: Key) -> Key | None:
        """Return the table that the node's last fact copied `old` into, if it did."""
        copied = self._before.copied
        return copied[1] if copied and copied[0] == old else None

    def before_drop(self, old: Key) -> None:
        """Close the pending RENAME of a name that is about to be dropped again, if it has one.

        Only one ended life of a name is kept. Any waiting writes first start a new life.
        """
        if rename := self.pending_for(old):
            state = self._txn.dataset(old)
            if state is None or state.status != "dropped" or self._txn.get(waiting_key(old)):
                self.give_up(rename)
            else:
                self._remove(rename)

    def after_drop(self, old: Key) -> None:
        """Remember a DROP, and the copy just before it, for a CREATE that may come next."""
        self._dropped = old
        self.copied = self._before.copied if self._copy_of(old) else None

    def awaits_a_copy(self, old: Key) -> bool:
        """Tell whether the last fact dropped `old` with no copy of it just before."""
        return self._before.dropped == old and self._copy_of(old) is None

    def after_create(self, new: DatasetState) -> None:
        """Open a pending RENAME, if this CREATE directly follows the DROP of another name."""
        old = self._before.dropped
        may_be_renamed = old and new.key not in (old, self._copy_of(old))
        dropped = self._txn.dataset(old) if old and may_be_renamed else None
        if dropped and dropped.version:
            until_ns = dropped.version.time_ns + _WAIT_NS
            self._pending += (PendingRename(dropped.key, new.key, new.life.number, until_ns),)
            if len(self._pending) > _MAX_PENDING:
                self.give_up(self._pending[0])

    def pending_for(self, old: Key) -> PendingRename | None:
        """Return the pending RENAME whose old name this is."""
        for rename in self._pending:
            if rename.old == old:
                return rename
        return None

    def shorten_wait(self, rename: PendingRename) -> None:
        """Give a pending RENAME only one more minute, since a write to its old name has come."""
        until_ns = min(rename.until_ns, self._fact.time_ns + _WAIT_AFTER_A_WRITE_NS)
        shorter = replace(rename, until_ns=until_ns)
        self._pending = tuple(shorter if each == rename else each for each in self._pending)

    def complete(self, rename: PendingRename) -> None:
        """Close a pending RENAME whose copy has come, and move waiting writes to the ended life.

        That life's readers get frozen copies of it, and its DROP is dated at this run.
        """
        txn, fact = self._txn, self._fact
        self._remove(rename)
        ended = txn.dataset(ended_key(rename.old))
        if waiting := txn.dataset(waiting_key(rename.old)):
            life = ended or replace(waiting, key=ended_key(rename.old))
            txn.save(_with_writes_of(life, waiting))
            txn.delete(waiting.key)
        if ended := txn.dataset(ended_key(rename.old)):
            # The transaction's other runs have only now come, and may have read it through a view.
            lives.freeze_in_readers(txn, replace(ended, key=rename.old), "redefined")
        # The ended lives reach up to this run, so that the same runs, sent again, revive nothing.
        for state in filter(None, map(txn.dataset, (rename.old, rename.new))):
            has_ended = state.key == rename.old or state.status == "dropped"
            if has_ended and not is_from_the_future(fact, self._now_ns):
                longer = replace(state.life, last_drop=Version.of(fact))
                txn.put(state.key, replace(state, life=longer))

    def _remove(self, rename: PendingRename) -> None:
        self._pending = tuple(each for each in self._pending if each.old != rename.old)

    def give_up(self, rename: PendingRename) -> None:
        """Close a pending RENAME as an unrelated DROP and CREATE.

        The writes that were waiting start a new life of the old name, which is saved and touched.
        """
        txn = self._txn
        self._remove(rename)
        waiting, state = txn.dataset(waiting_key(rename.old)), txn.dataset(rename.old)
        if waiting and state:
            txn.save(_with_writes_of(lives.make_live(txn, state, waiting.life.began_ns), waiting))
            txn.touch(state.key)
        txn.delete(waiting_key(rename.old))


def holding_writes(records: Records) -> set[tuple[Key, PendingRename]]:
    """Return the pending RENAMEs for which writes are waiting, each with its node's key."""
    return {
        (key, rename)
        for key in keys_under(records, _NODES_WITH_WAITING_WRITES)
        if isinstance(node := records.get(key), NodeState)
        for rename in node.pending
        if records.get(waiting_key(rename.old))
    }


def give_up_all(records: Records, overdue: Iterable[tuple[Key, PendingRename]]) -> StateChange:
    """Return the change that closes these pending RENAMEs as unrelated DROPs and CREATEs.

    `overdue` came from `holding_writes`, and those closed since are passed over. A node's next fact
    would do the same; this is for a node that has gone quiet.
    """
    txn = Transaction(records, Bounds())
    for (_, _, node), rename in holding_writes(records).intersection(overdue):
        renames = Renames(txn, Fact(event_type="RUN_ABORT", time_ns=0, node=node), now_ns=0)
        renames.give_up(rename)
        renames.ignore_duplicate()
        renames.save()
    return txn.finish()


def _with_writes_of(state: DatasetState, other: DatasetState) -> DatasetState:
    """Return `state` with the writes, frozen sources and columns of `other` added."""
    writes = deduplicate((*state.writes, *other.writes))
    state = frozen.with_writes(state, writes, state.frozen_sources | other.frozen_sources)
    return replace(state, columns=merged(state.columns, other.columns))
