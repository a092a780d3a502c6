"""Noting facts in the ledgers. Every fact is noted, also one that comes late or twice."""

from collections.abc import Sequence
from functools import lru_cache

from msgspec.structs import replace

from ...facts import RENAME_EDGE, Dataset, Fact
from .. import lives
from ..columns import Columns, parts_of
from ..digests import short_hash
from ..effect import StateChange
from ..names import key_of
from ..node_policy import rule_key
from ..policy_facts import ALIAS_TYPE, rule_in
from ..state import (
    DatasetState,
    Key,
    Ledger,
    LedgerEvent,
    LedgerEventKind,
    Moment,
    PendingRename,
    PolicyRule,
    Record,
    Records,
    ledger_key,
)
from ..transaction import RUN_ENDS, Transaction
from . import statements
from .bodies import CATALOG, Body, ColumnEdge, Grants, Source, Write, job_key, rename_id
from .editing import LedgerEditor
from .timeline import CLEARS, DEFINITIONS, DROPS, WRITES, Timeline, ledger_of
from .transfer import restore_definition

_DAY_NS = 86_400 * 10**9
_TOO_OLD_NS = 3650 * _DAY_NS
_NODE_CLOCK = "node "


def extend_repeat(
    records: Records, fact: Fact, fingerprint: bytes, change: StateChange, now_ns: int
) -> bool:
    """Add to `change` the ledger in which a repeated write's event lasts until this run.

    Return `False`, and add nothing, if the ledger has no such event since it was last cleared, or
    the fact is dated in the future. Most of a node's facts are repeats, and this saves reading
    their edges again.
    """
    key, moment = ledger_key(change.effect.touched[0]), (fact.time_ns, fact.seq or 0)
    ledger = records.get(key)
    events = ledger.events if isinstance(ledger, Ledger) else ()
    for at in reversed(range(len(events))):
        event = events[at]
        if event.kind in CLEARS or fact.time_ns > now_ns + _DAY_NS:
            break
        is_same = event.fingerprint == fingerprint and event.clock == _NODE_CLOCK + fact.node
        if is_same and event.start <= moment:
            if moment > event.end:
                extended = replace(event, end=moment)
                change.records[key] = Ledger((*events[:at], extended, *events[at + 1 :]))
            return True
    return False


class Recorder:
    """Notes one fact, or the union of a run's events, in the ledgers that it concerns."""

    def __init__(self, txn: Transaction, fact: Fact, keys: Sequence[Key], now_ns: int) -> None:
        """`keys` are those of the fact's datasets."""
        self._txn, self._fact, self._keys = txn, fact, keys
        self._now: Moment = (now_ns, 0)
        self._is_from_the_future = fact.time_ns > now_ns + _DAY_NS
        self._end = self._now if self._is_from_the_future else _moment_of(fact)
        self._start = self._end
        for time_ns in (txn.started_ns, fact.run_details and fact.run_details.started_ns):
            if time_ns:
                self._start = min(self._start, (time_ns, 0))
        self._clock = _clock_of(fact)
        self._run_id = fact.run_id.lower() if fact.origin else ""

    def note_nodes_fact(self, pending: Sequence[PendingRename], fingerprint: bytes) -> None:
        """Note a node's definition, DROP or completed statement.

        `pending` are the node's RENAMEs that awaited their run before this fact.
        """
        if self._fact.event_type == "DATASET":
            self._note_definition(self._fact.outputs[0])
        elif self._fact.event_type == "RUN_COMPLETE":
            self._note_statement(pending, fingerprint)

    def note_policy(self, before: Records) -> None:
        """Add a `policy` event to the ledger of each dataset whose grants the policy has changed.

        `before` is the state without this fact. Each event is dated after all earlier grants and
        DROPs.
        """
        for state in self._txn.changed_datasets():
            old = before.get(state.key)
            was_covered = isinstance(old, DatasetState) and old.policy is not None
            is_cut_off = was_covered and self._fact.event_type == "POLICY"
            if (state.policy or is_cut_off) and _grants_of(state) != _grants_of(old):
                editor = LedgerEditor(self._txn, state.key)
                earlier = editor.timeline.of_kind("grants", "policy", *DROPS)
                moment = max([self._end, *((e.end[0], e.end[1] + 1) for e in earlier)])
                event = LedgerEvent("policy", moment, moment, self._clock)
                editor.add(event, self._grants_in_force(state))
                editor.save()

    def note_late_policy(self, before: Records) -> None:
        """Note a rule that a newer one or a DROP has replaced before the state could apply it."""
        for subject in self._fact.datasets[:1]:
            if subject.physical or subject.type == ALIAS_TYPE or subject.lifecycle == "DROP":
                return
            key, rule = key_of(self._txn, subject), rule_in(self._fact)
            editor, other = LedgerEditor(self._txn, key), before.get(rule_key(key))
            if not rule.is_under_alias and restore_definition(self._txn, editor, rule):
                lives.mention(self._txn, key, subject, self._fact)  # so that a backfill finds it
                self._note_rule(editor, rule)
            self._note_if_superseded(editor, rule)
            if isinstance(other, PolicyRule) and other.grants != rule.grants:
                older, newer = sorted((other, rule), key=lambda each: each.time_ns)
                state = self._txn.dataset(key)
                if older is rule or not (state and state.policy):
                    self._note_rule(editor, older)
                    self._note_again(editor, state, newer)
            editor.save()

    def _note_again(
        self, editor: LedgerEditor, state: DatasetState | None, rule: PolicyRule
    ) -> None:
        """Note the grants in force at the time of their rule, after something older was noted."""
        if state and state.policy:
            event = LedgerEvent("policy", (rule.time_ns, 1), (rule.time_ns, 1), _NODE_CLOCK)
            editor.add(event, self._grants_in_force(state))

    def _note_if_superseded(self, editor: LedgerEditor, rule: PolicyRule) -> None:
        later = (e for e in editor.timeline.of_kind("policy", *DROPS) if e.start[0] > rule.time_ns)
        if next(later, None):
            self._note_rule(editor, rule)

    def _note_rule(self, editor: LedgerEditor, rule: PolicyRule) -> None:
        """Note a rule as it was read, so that what it withheld stays withheld."""
        event = LedgerEvent("policy", (rule.time_ns, 0), (rule.time_ns, 0), self._clock)
        editor.add(event, Grants(rule.grants, from_policy=True))

    def _grants_in_force(self, state: DatasetState) -> Grants:
        """Return a dataset's grants or, if its columns are not all known, the policy's rule."""
        rule = self._txn.get(rule_key(state.key))
        if state.policy and not state.defined_columns and isinstance(rule, PolicyRule):
            return Grants(rule.grants, from_policy=True, storage=state.policy.storage)
        return statements.grants_in_force(state)

    def note_foreign_event(self, *, was_provisional: bool = False) -> None:
        """Note another producer's writes, DROPs and overwrites in the ledgers of its outputs.

        They replace what earlier events of the same run had noted. `was_provisional` says that an
        event with no type had made the run count as completed.
        """
        fact, kind = self._fact, self._kind_of_write()
        has_failed = fact.event_type in ("RUN_FAIL", "RUN_ABORT")
        self._note_unplaced_reads()
        for output, write in statements.writes_of(fact, self._keys):
            target, editor = fact.datasets[output], LedgerEditor(self._txn, self._keys[output])
            self._retract(editor, write, keeps_completed=kind == "open" and not was_provisional)
            is_complete = kind == "write" and not has_failed
            if target.lifecycle == "DROP":
                if is_complete:
                    self._clear(editor, "foreign drop")
            elif not (has_failed and kind == "open") and (fact.is_run or write.sources):
                if is_complete:
                    write = self._completed(editor, output, write)
                self._write(editor, self._event(kind, self._run_id), write)
            editor.save()

    def extend_run(self, latest: Fact) -> None:
        """Make a run's unfinished writes in the ledgers last until `latest`, its newest event.

        If that ends the run, they become completed writes. A start that came late is noted too.
        """
        moment = min(_moment_of(latest), self._now)
        ends = latest.event_type in RUN_ENDS and not (latest.origin and latest.origin.untyped)
        for output in self._fact.outputs if self._run_id else ():
            editor = LedgerEditor(self._txn, self._keys[output])
            for old in [
                e for e in editor.events if e.run_id == self._run_id and not _is_a_nodes(e)
            ]:
                new = old if old.kind in DROPS else replace(old, start=min(old.start, self._start))
                if old.kind in ("open", "stream"):
                    new = replace(new, kind="write" if ends else old.kind, end=max(old.end, moment))
                if new != old:
                    editor.events.remove(old)
                    editor.add(new, is_news=(new.kind, new.start) != (old.kind, old.start))
            editor.save()

    def _event(self, kind: LedgerEventKind, run_id: str = "") -> LedgerEvent:
        job = self._fact.job if kind in WRITES and self._fact.job.name else None
        return LedgerEvent(kind, self._start, self._end, self._clock, job=job, run_id=run_id)

    def _clear(self, editor: LedgerEditor, kind: LedgerEventKind) -> None:
        """Add a DROP, rebuild or overwrite to a ledger, unless the fact is dated in the future."""
        if not self._is_from_the_future:  # a wrong clock proves nothing
            editor.add(self._event(kind, self._run_id))

    def _write(self, editor: LedgerEditor, event: LedgerEvent, write: Write) -> None:
        """Add a write to a ledger. One dated ten years before the newest event lasts until now."""
        # One that is dated long before all else would pass for a write that a clear has ended.
        if editor.events and event.end[0] < editor.events[-1].start[0] - _TOO_OLD_NS:
            event = replace(event, end=max(self._now, event.end))
        _add_sign_of_life(editor, event, write)

    def _note_reads(self, key: Key, event: LedgerEvent) -> None:
        """Note the fact's inputs, with no edges, as `event` in the job's ledger at `key`."""
        editor = LedgerEditor(self._txn, key)
        sources = tuple(Source(self._keys[at], is_used=False) for at in self._fact.inputs)
        editor.add(event, Write(sources, roles=statements.roles_of(self._fact)))
        editor.save()

    # A node's facts.

    def _note_definition(self, output: int) -> None:
        """Note a node's DROP, or its definition and grants, in the ledger of dataset `output`.

        A TRUNCATE also clears the dataset, and a CREATE may show that a DROP was part of a RENAME.
        """
        target, editor = self._fact.datasets[output], LedgerEditor(self._txn, self._keys[output])
        if target.lifecycle == "DROP":
            self._clear(editor, "drop")
            editor.save()
            return
        if target.lifecycle == "TRUNCATE":
            self._clear(editor, "rebuild")
        elif target.lifecycle == "CREATE":
            self._note_rename_in_autocommit(editor.timeline)
        bound = statements.definition_of(self._fact, self._keys, output) if target.schema else None
        event = self._event("create" if target.lifecycle == "CREATE" else "define")
        _add_sign_of_life(editor, event, bound)
        state, rule = self._txn.dataset(editor.key), self._txn.get(rule_key(editor.key))
        # The policy is read ahead of facts that lag, whose tags may show a mask that has gone.
        newer = rule if isinstance(rule, PolicyRule) and rule.time_ns > self._end[0] else None
        is_current = not (self._txn.stale or newer)
        if state and is_current and (state.policy or editor.timeline.of_kind("policy")):
            editor.add(self._event("grants"), self._grants_in_force(state))
        elif target.type != "TABLE_FUNCTION" and (bound or not target.physical):  # it has no tags
            editor.add(self._event("grants"), statements.grants_stated_by(target, bound))
        if self._txn.stale and isinstance(rule, PolicyRule):
            self._note_if_superseded(editor, rule)
        if newer:
            self._note_again(editor, state, newer)
        editor.save()

    def _note_statement(self, pending: Sequence[PendingRename], fingerprint: bytes) -> None:
        """Note a node's completed statement as a write in the ledger of each of its outputs.

        A read under a parent run goes into that job's ledger, which is then the source of the job's
        writes that name none. An approximate statement with no datasets goes into `CATALOG`, as one
        that may have read anything. `pending` is as for `note_nodes_fact`.
        """
        fact = self._fact
        parent = fact.parent or fact.root_parent
        parent_run = parent.run_id.lower() if parent else ""
        reads = job_key(parent.namespace, parent.job) if parent and parent_run else None
        if not fact.outputs and fact.inputs and reads:
            self._note_reads(reads, self._event("write", parent_run))
        elif not fact.datasets and fact.approximate:
            editor, roles = LedgerEditor(self._txn, CATALOG), statements.roles_of(fact)
            editor.add(
                self._event("write"), Write((), "approximate", (), roles, reads_anything=True)
            )
            editor.save()
        for output, write in statements.writes_of(fact, self._keys):
            editor = LedgerEditor(self._txn, self._keys[output])
            event = replace(self._event("write"), fingerprint=fingerprint)
            if reads and not write.sources:  # an ingest, of rows that its job may have read before
                if any(
                    _is_traced_by_its_job(editor.timeline, e)
                    for e in editor.events
                    if e.run_id == parent_run
                ):
                    continue
                event, write = (
                    self._event("write", parent_run),
                    replace(write, sources=(Source(reads),)),
                )
            if write.is_copy and not self._is_from_the_future:
                self._note_rename_in_transaction(write, editor, pending)
            if _empties(fact.datasets[output]):
                self._clear(editor, "rebuild")
            self._write(editor, event, write)
            editor.save()

    def _note_rename_in_autocommit(self, new: Timeline) -> None:
        """Mark a DROP as a RENAME if its table was just copied into `new`, now created."""
        earlier = [e for e in new.events if e.start < self._end and e.kind != "policy"]
        copy = earlier[-1] if earlier and earlier[-1].kind == "write" else None
        if copy and (write := new.write(copy)).is_copy:
            old = LedgerEditor(self._txn, write.sources[0].key)
            since = [e for e in old.events if copy.end < e.end < self._end and e.kind != "policy"]
            if [event.kind for event in since] == ["drop"]:
                _mark_as_rename(old, since[0], since[0].end, new.key)

    def _note_rename_in_transaction(
        self, copy: Write, new: LedgerEditor, pending: Sequence[PendingRename]
    ) -> None:
        """Mark the last DROP of a table as a RENAME, if this `copy` of it is the end of one.

        It is if that RENAME is `pending` and `new` was created since the DROP, or if nothing has
        defined or written the old name since. In the first case `new` is also cleared, unless it
        has been written. A copy that may lack columns proves nothing, so the DROP then only lasts
        until this run, which may have read either side of it.
        """
        old = LedgerEditor(self._txn, source := copy.sources[0].key)
        drops = [event for event in old.timeline.of_kind(*DROPS) if event.start < self._end]
        if not drops or (drop := drops[-1]).kind != "drop":
            return
        since = {event.kind for event in new.events if drop.end < event.end < self._end}
        is_pending = "create" in since and any((p.old, p.new) == (source, new.key) for p in pending)
        is_back = any(e.end > drop.end for e in old.timeline.of_kind(*WRITES, *DEFINITIONS))
        if is_back and not is_pending:
            return
        if not _takes_every_column(copy, old.timeline, drop):
            old.remove(lambda event: event is drop)
            old.add(replace(drop, end=self._end))
            old.save()
            return
        _mark_as_rename(old, drop, self._end, new.key)
        if is_pending and since.isdisjoint(WRITES):
            self._clear(new, "rebuild")

    # Other producers' events.

    def _kind_of_write(self) -> LedgerEventKind:
        """Return whether another producer's run counts as a `write`, a `stream` or still `open`.

        A stream has written whether or not it ends well. A batch has only once it completes.
        """
        fact = self._fact
        if fact.event_type == "RUN_COMPLETE" or not fact.is_run:
            return "write"
        if fact.origin and fact.origin.processing_type.upper() in ("STREAMING", "SERVICE"):
            return "write" if fact.event_type in RUN_ENDS else "stream"
        return "open"

    def _retract(self, editor: LedgerEditor, write: Write, *, keeps_completed: bool) -> None:
        """Remove from a ledger the earlier events of this run that `write` is about to replace.

        A write stays if it began earlier or read a source that `write` lacks, as when the run's
        record was evicted meanwhile. With `keeps_completed`, only `open` events go.
        """
        timeline, read = editor.timeline, {source.key for source in write.sources}

        def is_superseded(event: LedgerEvent) -> bool:
            if event.run_id != self._run_id or _is_a_nodes(event) or event.start < self._start:
                return False
            if keeps_completed and event.kind != "open":
                return False
            return event.kind in CLEARS or read >= {s.key for s in timeline.write(event).sources}

        if self._run_id and self._run_id in [event.run_id for event in editor.events]:
            editor.remove(is_superseded)

    def _note_unplaced_reads(self) -> None:
        """Note in its job's ledger the inputs of an unfinished run that has named no output yet.

        That keeps them in case the run's record is evicted. The run's earlier such note is removed.
        """
        fact = self._fact
        key = job_key(fact.job.namespace, fact.job.name)
        if ledger_of(self._txn, key):
            editor = LedgerEditor(self._txn, key)
            sources = tuple(Source(self._keys[at]) for at in fact.inputs)
            self._retract(editor, Write(sources), keeps_completed=True)
            editor.save()
        if fact.is_run and fact.inputs and not (fact.outputs or fact.event_type in RUN_ENDS):
            self._note_reads(key, self._event("open", self._run_id))

    def _completed(self, editor: LedgerEditor, output: int, write: Write) -> Write:
        """Note a completed run's overwrite, rebuild or RENAME, and return the write to add for it.

        If the run has column edges, the node's writes under that run are removed, since this one
        says where their rows came from.
        """
        target = self._fact.datasets[output]
        if _empties(target):
            self._clear(editor, "rebuild")
        elif target.lifecycle in ("OVERWRITE", "CREATE"):
            self._clear(editor, "overwrite")
        if self._run_id and any(
            source.edges for source in write.sources
        ):  # it explains its ingests
            editor.remove(lambda event: event.run_id == self._run_id and _is_a_nodes(event))
        for edge in self._fact.edges:
            old, new = self._keys[edge.source], self._keys[edge.target]
            if edge.subtype == RENAME_EDGE and old != new == self._keys[output]:
                write = self._renamed(old, new, write)
        return write

    def _renamed(self, old_key: Key, new_key: Key, write: Write) -> Write:
        """Note a RENAME's DROP in the old name's ledger, and return the write for the new name.

        That is `write` with a copy of every column that is known under either name.
        """
        old, state = LedgerEditor(self._txn, old_key), self._txn.dataset(new_key)
        known = [c for e in old.timeline.of_kind(*WRITES) for c in old.timeline.write(e).columns]
        known += [*write.columns, *Columns(state.columns if state else ()).by_path]
        columns = tuple(dict.fromkeys(known))
        if not self._is_from_the_future:
            old.add(LedgerEvent("foreign drop", self._end, self._end, self._clock))
            old.save()
        source = Source(old_key, tuple(ColumnEdge(name, name) for name in columns), bool(columns))
        others = tuple(each for each in write.sources if each.key != old_key)
        exact = write.exact if others else columns
        return replace(write, sources=(source, *others), columns=columns, exact=exact, is_copy=True)


def _takes_every_column(copy: Write, old: Timeline, drop: LedgerEvent) -> bool:
    """Tell whether a copy is exact, and has each column that its source is known to have had.

    Those are the columns of the last definition before the DROP, or else of the last write.
    """
    if copy.evidence != "exact":
        return False
    defined = (e for e in old.of_kind(*DEFINITIONS) if e.body and e.start < drop.start)
    known = [*old.of_kind(*WRITES), *defined]
    if not known:
        return True
    body = old.write(known[-1]) if known[-1].kind in WRITES else old.definition(known[-1])
    copied = {parts_of(edge.source)[:1] for edge in copy.sources[0].edges}
    return copied.issuperset(parts_of(path)[:1] for path in body.columns)


def _mark_as_rename(old: LedgerEditor, drop: LedgerEvent, copied_at: Moment, new: Key) -> None:
    """Turn a DROP in the ledger `old` into a RENAME to `new` that ends at `copied_at`, and save.

    Unlike a DROP, a RENAME is never taken to be undone by a later CREATE.
    """
    old.remove(lambda event: event is drop)
    old.add(replace(drop, kind="rename", end=copied_at, run_id=rename_id(new)))
    old.save()


def _add_sign_of_life(editor: LedgerEditor, event: LedgerEvent, body: Body | None) -> None:
    """Add a definition or a write, and take back a RENAME that was concluded without it.

    If the name was in use between a DROP and a copy, the copy may have read its next table.
    """
    for rename in editor.timeline.of_kind("rename") if editor.add(event, body) else ():
        if rename.start < event.end < rename.end:
            editor.events.remove(rename)
            editor.add(replace(rename, kind="drop", run_id=""))


def _empties(target: Dataset) -> bool:
    """Whether a write is proved to have replaced all the rows that its target had."""
    is_replaced = target.derivation is not None and target.derivation.replaces
    return is_replaced or bool(target.rebuilt) or target.lifecycle == "TRUNCATE"


def _is_traced_by_its_job(timeline: Timeline, event: LedgerEvent) -> bool:
    """Tell whether an event is another producer's completed write with column edges."""
    is_foreign_write = event.kind == "write" and not _is_a_nodes(event)
    return is_foreign_write and any(source.edges for source in timeline.write(event).sources)


def _is_a_nodes(event: LedgerEvent) -> bool:
    return event.clock.startswith(_NODE_CLOCK)


def _grants_of(state: Record | None) -> object:
    """Return what decides a dataset's grants under the policy, for comparison."""
    if not isinstance(state, DatasetState) or state.policy is None:
        return None
    return state.grants, state.columns, state.definition, state.policy.storage, state.life.number


def _moment_of(fact: Fact) -> Moment:
    return fact.time_ns, fact.seq or 0


def _clock_of(fact: Fact) -> str:
    """Name what dated a fact: its node, or its outermost job, whose steps follow one another."""
    if fact.origin is None:
        return _NODE_CLOCK + fact.node
    root = fact.root_parent or fact.parent
    return _clock_of_job(
        *(root.namespace, root.job) if root else (fact.job.namespace, fact.job.name)
    )


@lru_cache(1024)
def _clock_of_job(namespace: str, name: str) -> str:
    return short_hash((namespace, name), 8)
