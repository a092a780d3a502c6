"""Compares a catalog with a pipeline's state for `plan`, and erases datasets for `forget`."""

from collections.abc import Iterable, Iterator
from typing import Literal

from .._model import DatasetState, Key
from .._model.ledger.transfer import is_missing_from
from .._model.names import key_of
from .._model.repairs import put_snapshot
from .._model.snapshots import merge_snapshot
from .._model.state import SOURCE, OpenRun
from .._model.transaction import RUN_ENDS, sources_of
from .._processing.erasure import Erasure
from .._sync import Difference
from ..facts import Dataset, DatasetId, Fact
from .changes import Line, difference
from .checkpoints import Checkpoints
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
    assert snapshot.state
    shown = list(_shown_differences(records, snapshot.state, snapshot.is_whole))
    own = (copy for copy in snapshot.ledgers if copy.key == snapshot.state.key)
    if not shown and any(is_missing_from(records, copy) for copy in own):
        yield Difference(snapshot.state.shown_id, "add", "edge", "earlier writes and masks")
    yield from shown


def _shown_differences(
    records: StoredRecords, state: DatasetState, is_whole: bool
) -> Iterator[Difference]:
    old = records.dataset(state.key)
    new = merge_snapshot(records, state, is_whole=is_whole).records.get(state.key)
    if not isinstance(new, DatasetState):
        return
    was_live = old is not None and old.status == "live"
    if state.key[0] == SOURCE:
        if was_live != (new.status == "live"):
            yield Difference(new.id, "remove" if was_live else "add", "source")
    elif was_live or new.status == "live":
        found = difference(old, new)
        for line in (*found.lines, *found.edge_lines()):
            action, what = _IN_A_PLAN.get(line.change, ("change", "tag"))
            yield Difference(new.shown_id, action, what, _detail(line))


def _detail(line: Line) -> str:
    if line.change in ("created", "dropped"):
        return ""
    words = (line.role, line.after or line.before, line.field and f"on {line.field}")
    return " ".join(filter(None, words if line.role else (line.field, line.after or line.before)))


def erase(batch: CatalogBatch, datasets: Iterable[Dataset]) -> None:
    """Remove these datasets from the catalog's state and from all of its history."""
    execute = batch.database.execute
    execute("PRAGMA secure_delete = ON")
    going = {
        key_of(batch.records, dataset, from_node=from_node)
        for dataset in datasets
        for from_node in (True, dataset.type == "TABLE_FUNCTION")
    }
    erasure = Erasure(key[1:] for key in going)
    erasure.keep_texts_about(key for key, _ in batch.records.scan())
    for records in (batch.records, Checkpoints(batch.database).rewrite_base()):
        records.update(erasure.datasets(records, sorted(going)))
        records.flush()
        records.update(erasure.mentions(records, [key for key, _ in records.scan()]))
        records.flush()
    assert batch.history
    journal = Journal(batch.database)
    for number, kept in [
        (number, kept)
        for number, entry in journal.entries()
        if (kept := _without(entry, going, erasure)) is not entry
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


def erase_from_open_runs(batch: CatalogBatch, names: Iterable[DatasetId]) -> None:
    """Erase datasets that a filter now excludes from unfinished runs and their journal entries.

    The catalog joins a run's events itself, and would otherwise draw them when the run ends. So
    would a replay, from the journal's events that were held until then.
    """
    batch.records.flush()
    erasure, journal = Erasure(names), Journal(batch.database)
    changes = erasure.mentions(batch.records, [key for key, _ in batch.records.scan("run")])
    for run in map(batch.records.get, changes):
        assert isinstance(run, OpenRun)
        for number, entry in journal.entries_of_run(run.fact.run_id, run.started_ns):
            if isinstance(entry, Fact) and entry.event_type not in RUN_ENDS:
                Checkpoints(batch.database).discard_since(entry.time_ns)
                if kept := erasure.fact(entry):
                    journal.rewrite(number, kept)
                else:
                    journal.remove(number)
    batch.records.update(changes)


def _without(entry: Entry, going: set[Key], erasure: Erasure) -> Entry | None:
    """Return a journal entry without the erased datasets, or `None` if it is only about them.

    An entry that names none of them is returned as the same object.
    """
    if isinstance(entry, Fact):
        return erasure.fact(entry)
    if entry.state and entry.state.key in going:
        return None
    if (ledgers := erasure.without(entry.ledgers)) is not entry.ledgers:
        entry = entry._replace(ledgers=ledgers)
    if entry.state is None or going.isdisjoint(sources_of(entry.state)):
        return entry
    alone = {k: r for k, r in put_snapshot({}, entry.state).records.items() if r}
    state = erasure.datasets(alone, going).get(entry.state.key)
    return entry._replace(state=state) if isinstance(state, DatasetState) else entry
