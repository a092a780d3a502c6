"""Copying, merging, evicting and forgetting whole ledgers."""

from collections.abc import Callable, Iterable, Iterator

import msgspec
from msgspec.structs import replace

from ...facts import Job
from ..columns import with_paths
from ..effect import Bounds, StateChange
from ..state import Key, LedgerEvent, PolicyRule, Records
from ..transaction import Transaction
from .bodies import (
    CATALOG,
    Body,
    Definition,
    Grants,
    Source,
    Write,
    encode_body,
    family_of,
    job_key,
    union_of_sources,
)
from .editing import LedgerEditor, digest_of
from .timeline import BEGINNING, CLEARS, DEFINITIONS, DROPS, WRITES, Timeline, ledger_of
from .withholding import with_known_fields, withheld_after, withholds_anything


class LedgerCopy(msgspec.Struct, frozen=True, array_like=True):
    """One ledger with its bodies, as a backfill hands it to another state."""

    key: Key
    events: tuple[tuple[LedgerEvent, Body | None], ...]
    merged_into: Key | None = None


def copy_of(records: Records, key: Key) -> LedgerCopy | None:
    """Return a ledger with its bodies, or `None` if there is no such ledger."""
    if (ledger := ledger_of(records, key)) is None:
        return None
    timeline = Timeline(records, key, ledger.events)
    events = (
        (event, timeline.write(event) if event.kind in WRITES else timeline.body(event))
        for event in ledger.events
    )
    return LedgerCopy(key, tuple(events), ledger.merged_into)


def sources_in(copy: LedgerCopy) -> Iterator[Source]:
    """Yield the sources of all of a ledger's writes and definitions."""
    for _, body in copy.events:
        yield from body.sources if isinstance(body, Write | Definition) else ()


def copies_for(records: Records, key: Key) -> Iterator[LedgerCopy]:
    """Yield a copy of a dataset's ledger, and of the shared ledgers that are needed to judge it.

    Those are `CATALOG`, the reads of the jobs that wrote it, the ledgers of evicted datasets that
    are named like it or its sources (see `family_of`), and those of sources that have no record.
    No backfill visits these by themselves, so the ledgers that they need in turn are yielded too.
    """
    needed = list(dict.fromkeys((key, CATALOG, family_of(key))))
    seen = set(needed)
    for copy in filter(None, (copy_of(records, each) for each in needed)):  # it grows meanwhile
        yield copy
        new = [each for each in dict.fromkeys(_needed_by(records, copy)) if each not in seen]
        needed += new
        seen.update(new)


def _needed_by(records: Records, copy: LedgerCopy) -> Iterator[Key]:
    """Yield the keys of the shared ledgers that say more about a ledger's jobs and sources."""
    yield from (job_key(e.job.namespace, e.job.name) for e, _ in copy.events if e.job)
    for source in sources_in(copy):
        yield family_of(source.key)
        if records.get(source.key) is None:  # a family, a job, or a name that was merged
            yield source.key


def removal_mark(processor: str, time_ns: int) -> LedgerCopy:
    """Build the entry for the `CATALOG` ledger which says that a processor has removed lineage.

    Once it is merged into a state, `exposure` knows that any ledger there may lack something.
    """
    mark = LedgerEvent("mark", (time_ns, 0), (time_ns, 0), job=Job("", processor))
    return LedgerCopy(CATALOG, ((mark, None),))


def merge_copies(records: Records, copies: Iterable[LedgerCopy]) -> StateChange:
    """Return the change that adds these ledgers' events to a state."""
    txn = Transaction(records, Bounds())
    for copy in copies:
        merge_copy(txn, copy)
    return txn.finish()


def is_missing_from(records: Records, copy: LedgerCopy) -> bool:
    """Tell whether `copy` has a write, a definition, grants or a last DROP that `records` lack."""
    known = LedgerEditor(Transaction(records, Bounds()), copy.key).events

    def is_known(event: LedgerEvent, body: Body) -> bool:
        digest = digest_of(encode_body(body))
        return any(
            each.body == digest
            or (each.body and each.start <= event.start <= event.end <= each.end)
            for each in known
        )

    drops = [event for event, _ in copy.events if event.kind in DROPS]
    if drops and not any(each.kind in CLEARS and each.start >= drops[-1].start for each in known):
        return True
    return not all(is_known(e, body) for e, body in copy.events if body and e.kind != "open")


def merge_copy(txn: Transaction, copy: LedgerCopy) -> None:
    """Add the events of another state's ledger to this state's, and save it.

    Nothing is removed for being absent from the copy, but a run that either side has completed is
    no longer `open`. A copy that has `merged_into` merges the two names here too.
    """
    if copy.merged_into:
        merge_ledgers(txn, copy.key, copy.merged_into)
        return
    editor = LedgerEditor(txn, copy.key)
    theirs = {(event.run_id, event.clock) for event, _ in copy.events if event.kind == "write"}
    ours = {(event.run_id, event.clock) for event in editor.events if event.kind == "write"}
    editor.remove(lambda e: e.kind == "open" and bool(e.run_id) and (e.run_id, e.clock) in theirs)
    for event, body in copy.events:
        if not (event.kind == "open" and event.run_id and (event.run_id, event.clock) in ours):
            editor.add(event, body)
    editor.save()


def merge_ledgers(txn: Transaction, old: Key, new: Key) -> None:
    """Move the events of the ledger of `old` to that of `new`, and leave a pointer to it.

    What was read under the old name then counts as read under the new.
    """
    source, copy = LedgerEditor(txn, old), copy_of(txn, old)
    if source.key != old or LedgerEditor(txn, new).key == old:
        return
    if copy:
        merge_copy(txn, replace(copy, key=new))
    source.remove(lambda _: True)
    source.save(merged_into=new)


def evict(txn: Transaction, key: Key) -> None:
    """Delete a dataset's ledger, and keep its sources in the ledger of its `family_of` key.

    All datasets whose names differ only in numbers share that one. If this one withholds a field, a
    mark there makes them unchecked for every role.
    """
    if (copy := copy_of(txn, key)) is None or copy.merged_into:
        return
    family = LedgerEditor(txn, family_of(key))
    last_end = max((event.end for event, _ in copy.events), default=BEGINNING)
    for event, body in copy.events:
        if isinstance(body, Definition):  # `restore_definition` needs how long it may have lasted
            event = replace(event, end=last_end)
            body = Write(body.sources, body.evidence, body.columns, is_view=True)
        if isinstance(body, Write) and (body.sources or body.evidence != "exact"):
            family.add(replace(event, kind="write", run_id="", fingerprint=b""), body)
    if withholds_anything(Timeline(txn, key)):
        last = copy.events[-1][0]
        family.add(LedgerEvent("mark", last.start, last.end, job=Job("", "withheld")))
    family.save()
    delete_ledger(txn, key)


def restore_definition(txn: Transaction, editor: LedgerEditor, rule: PolicyRule) -> bool:
    """Give a ledger what a late rule's dataset may have been made of, if that has been evicted.

    That is all that the evicted datasets with like names were defined as when the rule was read.
    It becomes a life at the start of time, so that its end hides nothing that is known. Nothing is
    added, and the result is `False`, if there were none or the rule withholds none of their fields.
    """
    if any(0 < e.start[0] <= rule.time_ns for e in editor.timeline.of_kind(*DEFINITIONS)):
        return False
    family = Timeline(txn, family_of(editor.key))
    then = (
        family.write(e) for e in family.of_kind(*WRITES) if e.start[0] <= rule.time_ns <= e.end[0]
    )
    views = [write for write in then if write.is_view or write.is_timeless]
    sources = union_of_sources(source for view in views for source in view.sources)
    paths = [path for view in views for path in view.columns]
    paths += (edge.target for source in sources for edge in source.edges)
    columns = Grants(columns=with_paths((), paths, nested=True))
    versions = [(0, columns), (0, Grants(rule.grants, from_policy=True))]
    if not (sources and withheld_after(with_known_fields(versions))):
        return False
    editor.add(LedgerEvent("define", (0, 0), (0, 0)), Definition(sources, "forgotten"))
    editor.add(LedgerEvent("grants", (0, 0), (0, 0)), columns)
    editor.add(LedgerEvent("rename", (1, 0), (1, 0)))  # unlike a DROP, it is never undone
    return True


def delete_ledger(txn: Transaction, key: Key) -> None:
    """Delete a ledger and its bodies, and keep nothing of them."""
    editor = LedgerEditor(txn, key, follows_merges=False)
    editor.remove(lambda _: True)
    editor.save()


def without_sources(copy: LedgerCopy, is_removed: Callable[[Key], bool]) -> LedgerCopy:
    """Return `copy` without the sources that `is_removed` accepts.

    A write that loses one may then have read anything, and such a definition is `forgotten`.
    """

    def cut(body: Body | None) -> Body | None:
        if isinstance(body, Grants):
            return (
                replace(body, storage=None) if body.storage and is_removed(body.storage) else body
            )
        kept = tuple(s for s in body.sources if not is_removed(s.key)) if body else ()
        if body is None or len(kept) == len(body.sources):
            return body
        if isinstance(body, Definition):
            return replace(body, sources=kept, evidence="forgotten")
        return Write(kept, "forgotten", body.columns, reads_anything=True, is_view=body.is_view)

    return replace(copy, events=tuple((event, cut(body)) for event, body in copy.events))


def replace_ledger(txn: Transaction, copy: LedgerCopy) -> None:
    """Put a copy in the place of the ledger that it was made from."""
    delete_ledger(txn, copy.key)
    merge_copy(txn, copy)
