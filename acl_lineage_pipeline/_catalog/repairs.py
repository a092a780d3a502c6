"""Compares a catalog with a pipeline's state for `plan`, and erases datasets for `forget`."""

from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec.structs import replace

from .._model import DatasetState, Key, Record
from .._model.names import key_of
from .._model.queues import EVICTABLE
from .._model.repairs import forget, put_snapshot
from .._model.snapshots import merge_snapshot
from .._model.state import SOURCE, TABLE, KeyList, OpenRun, ParentRun, Withheld
from .._model.transaction import sources_of
from .._processing.pruning import pruned
from .._sync import Difference
from ..facts import Dataset, Fact
from .changes import Line, difference
from .journal import Entry, Journal, Snapshot
from .records import StoredRecords, subject_of
from .store import CatalogBatch

_Action = Literal["add", "change", "remove"]
_IN_A_PLAN: dict[str, tuple[_Action, str]] = {
    "created": ("add", "dataset"),
    "dropped": ("remove", "dataset"),
    "field_added": ("add", "column"),
    "field_dropped": ("remove", "column"),
    "granted": ("add", "tag"),
    "revoked": ("remove", "tag"),
    "edge_added": ("add", "edge"),
    "edge_removed": ("remove", "edge"),
}


def differences(records: StoredRecords, snapshot: Snapshot) -> Iterator[Difference]:
    """Yield what merging a snapshot would add to the catalog, change in it or remove from it."""
    key = snapshot.state.key
    old = records.dataset(key)
    new = merge_snapshot(records, snapshot.state, is_whole=snapshot.is_whole).records.get(key)
    if not isinstance(new, DatasetState):
        return
    was_live = old is not None and old.status == "live"
    if key[0] == SOURCE:
        if was_live != (new.status == "live"):
            yield Difference(new.id, "remove" if was_live else "add", "source")
        return
    if was_live or new.status == "live":
        found = difference(old, new)
        for line in (*found.lines, *found.edge_lines()):
            action, what = _IN_A_PLAN.get(line.change, ("change", "tag"))
            yield Difference(new.shown_id, action, what, _detail(line))
    for role, field in sorted(_withheld(new) - _withheld(old)):
        yield Difference(new.shown_id, "add", "tag", f"{field} stays withheld from {role}")


def _detail(line: Line) -> str:
    if line.change in ("created", "dropped"):
        return ""
    words = (line.role, line.after or line.before, line.field and f"on {line.field}")
    return " ".join(filter(None, words if line.role else (line.field, line.after or line.before)))


def _withheld(state: DatasetState | None) -> set[tuple[str, str]]:
    return {(role, e.field) for e in state.withheld for role in e.roles} if state else set()


def erase(batch: CatalogBatch, datasets: Iterable[Dataset]) -> None:
    """Remove these datasets from the catalog's state and from all of its history."""
    execute = batch.database.execute
    execute("PRAGMA secure_delete = ON")
    going = {
        key_of(batch.records, dataset, from_node=from_node)
        for dataset in datasets
        for from_node in (True, dataset.type == "TABLE_FUNCTION")
    }
    states = filter(None, map(batch.records.dataset, going))
    names = {(key[1], key[2].casefold()) for key in going}
    names |= {(state.key[1], state.name.casefold()) for state in states}
    for records in (batch.records, StoredRecords(batch.database, "base")):
        records.update(forget(records, sorted(going)).records)
        records.flush()
        records.update(dict(_other_mentions(records, going, names)))
        records.flush()
    assert batch.history
    journal = Journal(batch.database)
    for number, kept in [
        (number, kept)
        for number, entry in journal.entries()
        if (kept := _without(entry, going, names)) is not entry
    ]:
        for subject in journal.subjects_of(number):
            batch.history.recompute_changes(subject)
        if kept is None:
            journal.remove(number)
        else:
            journal.rewrite(number, kept)
    for table in ("subjects", "changes", "runs", "reads", "announced"):
        for key in going:
            execute(f"DELETE FROM {table} WHERE subject = ?", (subject_of(key),))
    execute("DELETE FROM bookmarks")
    batch.changed = True


def _other_mentions(
    records: StoredRecords, going: set[Key], names: set[tuple[str, str]]
) -> Iterator[tuple[Key, Record | None]]:
    """Yield each record that still names an erased dataset, as it is without that name."""
    for key, record in records.scan():
        new: Record | None = record
        if (
            isinstance(record, KeyList)
            and key[:2] == EVICTABLE
            and not going.isdisjoint(record.keys)
        ):
            new = None
        elif isinstance(record, OpenRun):
            fact = _fact_without(record.fact, names)
            new = replace(record, fact=fact) if fact else None
        elif isinstance(record, ParentRun):
            new = ParentRun(
                tuple(read for read in record.reads if read.key not in going),
                tuple(ingest for ingest in record.ingests if ingest[0] not in going),
                tuple(target for target in record.explained if target not in going),
            )
        elif isinstance(record, DatasetState) and record.withheld:
            new = replace(record, withheld=tuple(_less(e, going) for e in record.withheld))
        if new != record:
            yield key, new


def _less(entry: Withheld, going: set[Key]) -> Withheld:
    behind = (each for each in entry.behind if going.isdisjoint([each[0], (TABLE, *each[0][1:])]))
    return replace(entry, behind=tuple(behind))


def _without(entry: Entry, going: set[Key], names: set[tuple[str, str]]) -> Entry | None:
    """Return a journal entry without the erased datasets, or `None` if it is only about them.

    An entry that names none of them is returned as the same object.
    """
    if isinstance(entry, Fact):
        return _fact_without(entry, names)
    if entry.state.key in going:
        return None
    if going.isdisjoint(sources_of(entry.state)):
        return entry
    alone = {k: r for k, r in put_snapshot({}, entry.state).records.items() if r}
    state = forget(alone, going).records.get(entry.state.key)
    return entry._replace(state=state) if isinstance(state, DatasetState) else entry


def _fact_without(fact: Fact, names: set[tuple[str, str]]) -> Fact | None:
    kept = [None if (d.namespace, d.name.casefold()) in names else d for d in fact.datasets]
    if all(kept):
        return fact
    about = fact.outputs or range(len(kept))
    return pruned(fact, kept) if any(kept[index] for index in about) else None
