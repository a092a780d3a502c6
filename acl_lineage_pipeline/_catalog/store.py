"""Putting facts into the catalog."""

import sqlite3
from collections import deque
from collections.abc import Iterable, Mapping

import attrs

from ..cache import digest
from ..component import Delivery
from ..datasets import flatten, role_tags
from ..facts import Dataset, DatasetId, Fact
from ..openlineage import event_time
from .database import transaction
from .paths import KEY_SEPARATOR, column_of

DEFAULT_HISTORY = 10_000

# The latest job is the one named, unless it knows the edge less surely than an earlier one.
_ADD_EDGE = """
INSERT INTO edges VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT (
    target, target_column, target_field, source, source_field, type, subtype, masking, defined
) DO UPDATE SET
    job = excluded.job, approximate = excluded.approximate, truncated = excluded.truncated
WHERE excluded.approximate + excluded.truncated <= approximate + truncated
    AND (job, approximate, truncated) != (excluded.job, excluded.approximate, excluded.truncated)
"""
_FORGOTTEN = """
SELECT id FROM datasets
WHERE drop_order <= (SELECT max(drop_order) FROM datasets WHERE drop_order IS NOT NULL) - ?
    AND NOT EXISTS (SELECT 1 FROM edges WHERE source = id AND target != id)
"""


class Store:
    def __init__(self, database: sqlite3.Connection, max_history: int = DEFAULT_HISTORY) -> None:
        self._database = database
        self._execute = database.execute
        self._max_history = max_history

    def add(self, deliveries: Iterable[Delivery]) -> None:
        """All of them or none."""
        with transaction(self._database):
            changes = self._database.total_changes
            runs: deque[tuple[str | None, ...]] = deque(maxlen=self._max_history)
            for delivery in deliveries:
                self._catch_up(delivery.definitions)
                self._apply(delivery.fact)
                if delivery.fact.is_run:
                    runs.append(_run_row(delivery.fact))
            if self._database.total_changes != changes:
                self._execute("UPDATE revision SET number = number + 1")
            self._add_runs(runs)

    def _catch_up(self, definitions: Mapping[DatasetId, Fact]) -> None:
        """Take in the kept definitions that this file has never seen."""
        for (namespace, name), definition in definitions.items():
            seen = self._execute(
                "SELECT 1 FROM datasets WHERE name = ? AND namespace = ?"
                " AND (definition IS NOT NULL OR dropped)",
                (name, namespace),
            )
            if not seen.fetchone():
                self._apply(definition)

    def _apply(self, fact: Fact) -> None:
        target = fact.target
        if fact.event_type == "RUN_COMPLETE":
            self._write(fact)
        elif fact.is_run or target is None:
            return
        elif fact.event_type == "NAMESPACE":
            self._attach(target)
        elif fact.is_drop:
            self._drop(target)
        else:
            self._define(fact, target)

    def _attach(self, source: Dataset) -> None:
        if source.lifecycle == "DROP":
            self._execute("DELETE FROM sources WHERE namespace = ? AND alias = ?", source.id)
        else:
            self._execute("REPLACE INTO sources VALUES (?, ?, ?)", (*source.id, source.type))

    def _define(self, fact: Fact, target: Dataset) -> None:
        row = self._live(target)
        datasets = [attrs.evolve(dataset, lifecycle="") for dataset in fact.datasets]
        version = digest((datasets, fact.inputs, fact.edges, fact.approximate, fact.truncated))
        changed = self._execute(
            "UPDATE datasets SET type = ?, physical = ?, definition = ?"
            " WHERE id = ? AND definition IS NOT ?",
            (target.type, target.physical, version, row, version),
        )
        if not changed.rowcount:
            return
        if target.schema and not fact.truncated:
            self._clear_fields(row, {column_of(field.name) for field in target.schema})
        self._add_fields(row, target)
        self._execute("DELETE FROM grants WHERE dataset = ?", (row,))
        self._database.executemany(
            "INSERT INTO grants VALUES (?, ?, ?, ?)",
            [(row, tag.role, tag.field, tag.value) for tag in role_tags(target)],
        )
        self._execute("DELETE FROM edges WHERE target = ? AND defined", (row,))
        self._add_edges(fact, {target.id: row})

    def _clear_fields(self, row: int, staying: set[str]) -> None:
        paths = self._execute("SELECT path FROM fields WHERE dataset = ?", (row,))
        gone = {column_of(path) for (path,) in paths} - staying
        self._execute("DELETE FROM fields WHERE dataset = ?", (row,))
        # What went into a removed column still matters if it was copied on from there.
        self._database.executemany(
            "DELETE FROM edges WHERE target = :row AND target_column = :column AND NOT EXISTS"
            " (SELECT 1 FROM edges WHERE source = :row AND source_column = :column"
            " AND NOT defined AND (target, target_column) != (:row, :column))",
            [{"row": row, "column": column} for column in gone],
        )

    def _write(self, fact: Fact) -> None:
        targets = {}
        for index in dict.fromkeys(fact.outputs):
            dataset = fact.datasets[index]
            row = targets[dataset.id] = self._live(dataset)
            changes = self._database.total_changes
            self._add_fields(row, dataset)
            if self._database.total_changes != changes:  # so that the same definition undoes it
                self._execute(
                    "UPDATE datasets SET definition = x'' WHERE id = ? AND definition NOT NULL",
                    (row,),
                )
        self._add_edges(fact, targets)

    def _add_fields(self, row: int, dataset: Dataset) -> None:
        """Add the columns that are not there yet; none is shrunk or retyped."""
        if not dataset.schema:
            return
        keys = [key for (key,) in self._execute("SELECT key FROM fields WHERE dataset = ?", (row,))]
        known = set(keys)
        new = flatten(field for field in dataset.schema if field.name.lower() not in known)
        self._database.executemany(
            "INSERT INTO fields VALUES (?, ?, ?, ?, ?)",
            [
                (row, position, KEY_SEPARATOR.join(field.parts).lower(), field.path, field.type)
                for position, field in enumerate(new, len(keys))
            ],
        )

    def _add_edges(self, fact: Fact, targets: Mapping[DatasetId, int]) -> None:
        sources = {source.id: self._read(source) for source in fact.sources}
        ids = [dataset.id for dataset in fact.datasets]
        approximate = fact.approximate or any(not edge.source_field for edge in fact.edges)
        job = fact.job.name if fact.is_run else ""
        origin = (not fact.is_run, job, approximate, fact.truncated)
        rows = [
            (
                *(targets[ids[edge.target]], column_of(edge.target_field), edge.target_field),
                *(sources[ids[edge.source]], column_of(edge.source_field), edge.source_field),
                *(edge.type, edge.subtype, edge.masking, *origin),
            )
            for edge in fact.edges
            if ids[edge.target] in targets
        ]
        # With several outputs, nothing says which of them an input without edges went into.
        if len(targets) == 1:
            (target,) = targets.values()
            unlinked = set(sources.values()) - {row[3] for row in rows}
            rows += [(target, "", "", row, "", "", "", "", False, *origin) for row in unlinked]
        self._database.executemany(_ADD_EDGE, rows)

    def _drop(self, dataset: Dataset) -> None:
        """Its edges stay, since what was copied out of it, or renamed, is still there."""
        live, past = self._rows(dataset)
        if live is None and past is not None:
            return
        if past is None:
            past = self._insert(dataset) if live is None else live
        else:
            for end in ("target", "source"):
                self._execute(
                    f"UPDATE OR REPLACE edges SET {end} = ? WHERE {end} = ?", (past, live)
                )
            self._execute("DELETE FROM fields WHERE dataset = ?", (past,))
            self._execute("UPDATE fields SET dataset = ? WHERE dataset = ?", (past, live))
            self._execute("DELETE FROM datasets WHERE id = ?", (live,))
        self._execute("DELETE FROM grants WHERE dataset = ?", (live,))
        self._execute(
            "UPDATE datasets SET dropped = 1, definition = NULL, drop_order = 1 + coalesce("
            "(SELECT max(drop_order) FROM datasets WHERE drop_order IS NOT NULL), 0) WHERE id = ?",
            (past,),
        )
        for row in self._execute(_FORGOTTEN, (self._max_history,)).fetchall():
            self._execute("DELETE FROM edges WHERE target = ?", row)
            self._execute("DELETE FROM fields WHERE dataset = ?", row)
            self._execute("DELETE FROM datasets WHERE id = ?", row)

    def _live(self, dataset: Dataset) -> int:
        live, past = self._rows(dataset)
        if live is None:
            live = self._insert(dataset)
            # A view reads a name, so it follows it. A run read the data that was there then.
            self._execute(
                "UPDATE edges SET source = ? WHERE source = ? AND defined"
                " AND NOT (SELECT dropped FROM datasets WHERE id = target)",
                (live, past),
            )
        return live

    def _read(self, dataset: Dataset) -> int:
        live, past = self._rows(dataset)
        return live or past or self._insert(dataset)

    def _rows(self, dataset: Dataset) -> tuple[int | None, int | None]:
        rows = dict(
            self._execute(
                "SELECT dropped, id FROM datasets WHERE namespace = ? AND name = ?", dataset.id
            )
        )
        return rows.get(0), rows.get(1)

    def _insert(self, dataset: Dataset) -> int:
        cursor = self._execute(
            "INSERT INTO datasets (namespace, name, type, physical) VALUES (?, ?, ?, ?)",
            (*dataset.id, dataset.type, dataset.physical),
        )
        assert cursor.lastrowid
        return cursor.lastrowid

    def _add_runs(self, runs: deque[tuple[str | None, ...]]) -> None:
        if runs:
            self._database.executemany(
                "INSERT OR IGNORE INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", runs
            )
            self._execute(
                "DELETE FROM runs WHERE id <= (SELECT max(id) FROM runs) - ?", (self._max_history,)
            )


def _run_row(fact: Fact) -> tuple[str | None, ...]:
    outcome = fact.event_type.removeprefix("RUN_")
    target = fact.target.id if fact.target else (None, None)
    return (fact.run_id, outcome, event_time(fact), fact.job.namespace, fact.job.name, *target)
