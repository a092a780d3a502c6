"""Upgrades a catalog of format 1, which had tables of fields, grants and edges, and no history."""

import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from .._model import DatasetState, Key, frozen
from .._model.columns import Columns, merged
from .._model.ledger.importing import ledgers_from
from .._model.names import key_of
from .._model.state import (
    SOURCE,
    Completeness,
    FrozenSource,
    Grant,
    InForce,
    Input,
    Life,
    StoredEdge,
    StoredLineage,
    Version,
)
from ..facts import Dataset, Field, Job
from .database import CATALOG
from .journal import Snapshot
from .records import subject_of
from .store import CatalogStore
from .times import DAY_NS, nanoseconds

_TABLES = ("datasets", "fields", "grants", "edges", "runs", "sources", "revision")
_DEEPEST = 64
_MOST_CYCLIC_STEPS = 20_000


class _Row(NamedTuple):
    dataset: Dataset
    key: Key
    dropped: bool
    defined: bool


def upgrade(database: sqlite3.Connection) -> None:
    """Replace the tables of format 1 with today's. The caller holds the transaction."""
    (revision,) = database.execute("SELECT number FROM revision").fetchone()
    runs = database.execute(
        "SELECT namespace, name, run_id, outcome, time, job_namespace, job FROM runs"
        " WHERE name IS NOT NULL ORDER BY id"
    ).fetchall()
    now_ns = time.time_ns()
    times = [at for run in runs if (at := nanoseconds(run[4])) <= now_ns]
    # The file does not say when a definition was made. This date lets the facts that are still
    # queued replace it, and not those of an old archive.
    version = Version(max(0, max(times, default=0) - DAY_NS))
    reader = _Reader(database, version)
    states = list(reader.states())
    for table in _TABLES:
        database.execute(f"DROP TABLE {table}")
    CATALOG.make_tables(database)
    with CatalogStore(database).batch() as batch:
        for state in states:
            batch.enter(Snapshot(state, False, now_ns, tuple(ledgers_from(state))))
    keys = {row.dataset.id: row.key for row in reader.rows.values()}
    database.executemany(
        "INSERT OR IGNORE INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?, '', NULL)",
        [
            (subject_of(keys[namespace, name]), run_id, outcome, nanoseconds(at), *job)
            for namespace, name, run_id, outcome, at, *job in runs
            if (namespace, name) in keys
        ],
    )
    database.execute("UPDATE marks SET revision = ?", (revision + 1,))


class _Reader:
    """Converts the rows of format 1 to the model's dataset states."""

    def __init__(self, database: sqlite3.Connection, version: Version) -> None:
        self._execute = database.execute
        self._version = version
        self.rows: dict[int, _Row] = {}
        for number, namespace, name, kind, physical, dropped, defined in self._execute(
            "SELECT id, namespace, name, type, physical, dropped, definition NOT NULL FROM datasets"
        ).fetchall():
            dataset = Dataset(namespace=namespace, name=name, type=kind, physical=bool(physical))
            self.rows[number] = _Row(dataset, key_of({}, dataset), bool(dropped), bool(defined))
        self._jobs = dict(self._execute("SELECT job, job_namespace FROM runs"))
        self._ended: dict[int, DatasetState] = {}
        self._open: list[int] = []
        self._cuts = 0

    def states(self) -> Iterator[DatasetState]:
        """Yield the state of each dataset and attached source. A name in use hides its DROP."""
        version = self._version
        live = {row.key for row in self.rows.values() if not row.dropped}
        for number, row in self.rows.items():
            if not row.dropped:
                yield self._life(number)
            elif row.key not in live:
                state = replace(self._blank(row), status="dropped", in_force=InForce("DROP"))
                yield replace(
                    state,
                    version=version,
                    life=Life(last_drop=version),
                    complete=Completeness(writes=True),
                )
        for namespace, alias, kind in self._execute("SELECT * FROM sources").fetchall():
            state = DatasetState((SOURCE, namespace, alias), alias, kind, True, "live")
            yield replace(state, defined_by="node", version=version, named_by_node=True)

    def _blank(self, row: _Row) -> DatasetState:
        name, kind, physical = row.dataset.name, row.dataset.type, row.dataset.physical
        return DatasetState(row.key, name, kind, physical, named_by_node=True)

    def _life(self, number: int) -> DatasetState:
        """Build the state of the dataset with this row id, with its lineage and grants."""
        row, columns = self.rows[number], self._columns(number)
        known: dict[str, FrozenSource] = {}
        self._open.append(number)
        lineages = self._lineages(number, Columns(columns), known)
        self._open.pop()
        definition = next((lineage for lineage in lineages if lineage.job is None), None)
        state = replace(self._blank(row), columns=columns, definition=definition)
        state = frozen.with_writes(state, (each for each in lineages if each.job), known)
        if columns or lineages or row.defined:
            state = replace(state, status="live")
        if not row.defined:
            return state
        return replace(
            state,
            defined_by="node",
            version=self._version,
            definition=definition or StoredLineage(),
            complete=Completeness(columns=bool(columns), definition=bool(columns)),
            defined_columns=len(columns),
            grants=self._grants(number, Columns(columns), is_bound=definition is not None),
            in_force=InForce(digest=b"format 1", columns_listed_at=self._version)
            if columns
            else InForce(),
        )

    def _columns(self, number: int) -> tuple[Field, ...]:
        """Rebuild nested fields from rows in which each member follows its struct."""
        query = "SELECT key, path, type FROM fields WHERE dataset = ? ORDER BY position"
        rows = self._execute(query, (number,)).fetchall()
        members: defaultdict[tuple[str, ...], list[Field]] = defaultdict(list)
        paths = {tuple(key.split("\x1f")): path for key, path, _ in rows}
        for key, path, kind in reversed(rows):
            parts = tuple(key.split("\x1f"))
            name = path[len(paths[parts[:-1]]) :].partition(".")[2] if parts[:-1] in paths else path
            members[parts[:-1]].append(Field(name, kind, tuple(reversed(members.pop(parts, [])))))
        return merged((), list(reversed(members[()])))

    def _grants(self, number: int, columns: Columns, *, is_bound: bool) -> tuple[Grant, ...]:
        """Build a dataset's grants. `is_bound` says that the file has its definition's edges.

        Without those and without any field tags, what a role with `select` sees is unknown.
        """
        rights: defaultdict[str, list[str]] = defaultdict(list)
        fields: defaultdict[str, dict[str, list[str]]] = defaultdict(dict)
        query = "SELECT role, field, value FROM grants WHERE dataset = ?"
        for role, path, value in self._execute(query, (number,)).fetchall():
            held = rights[role]
            if path:
                fields[role].setdefault(value.lower(), []).append(columns.spell(path))
            else:
                held.append(value.lower())
        # A definition that did not bind cost format 1 the field tags, along with the edges.
        are_lost = not (is_bound or fields)
        return tuple(
            Grant(
                role,
                tuple(held),
                None
                if are_lost and "select" in held
                else {value: tuple(paths) for value, paths in fields[role].items()},
            )
            for role, held in rights.items()
        )

    def _lineages(
        self, number: int, columns: Columns, known: dict[str, FrozenSource]
    ) -> list[StoredLineage]:
        """Build a dataset's lineage from its edges, grouped by the job that made them.

        The frozen sources of its dropped inputs are added to `known`.
        """
        grouped: dict[tuple[str | None, bool, bool], dict[int, list[StoredEdge]]] = {}
        for source, defined, job, approximate, truncated, *link in self._execute(
            "SELECT source, defined, job, approximate, truncated, target_field, source_field, type,"
            " subtype, masking FROM edges WHERE target = ?",
            (number,),
        ).fetchall():
            maker = (None if defined else job, bool(approximate), bool(truncated))
            links = grouped.setdefault(maker, {}).setdefault(source, [])
            target_field, source_field, kind, subtype, masking = link
            if kind:
                spelled = columns.spell(target_field), source_field
                links.append(StoredEdge(*spelled, kind.upper(), subtype.upper(), bool(masking)))
        lineages = []
        for (job, approximate, truncated), sources in grouped.items():
            inputs = [
                self._input(source, tuple(links), known, by_name=job is None)
                for source, links in sources.items()
                if source in self.rows
            ]
            lineages.append(
                StoredLineage(
                    tuple(inputs),
                    None if job is None else Job(self._jobs.get(job, ""), job),
                    approximate,
                    truncated,
                )
            )
        return lineages

    def _input(
        self,
        number: int,
        links: tuple[StoredEdge, ...],
        known: dict[str, FrozenSource],
        *,
        by_name: bool,
    ) -> Input:
        """Build an input from a dataset's row id. A dropped one is frozen, unless `by_name`."""
        row = self.rows[number]
        source = Input(row.key, row.dataset, links)
        if by_name or not row.dropped:
            return source
        return frozen.freeze(source, self._ended_life(number), "dropped", known)

    def _ended_life(self, number: int) -> list[DatasetState]:
        """Return a list with the state of a dropped dataset, or an empty list at a cycle.

        Format 1 had one row for all that was dropped under a name, so these rows can form cycles.
        """
        if number in self._open:
            self._cuts += 1
            return []
        if number not in self._ended and len(self._open) > _DEEPEST:
            self._cuts += 1
            return [replace(self._blank(self.rows[number]), writes=self._far_sources(number))]
        if number not in self._ended:
            cuts, life = self._cuts, self._life(number)
            # A life that was cut short lacks a path that its other readers need.
            if self._cuts != cuts and self._cuts < _MOST_CYCLIC_STEPS:
                return [life]
            self._ended[number] = life
        return [self._ended[number]]

    def _far_sources(self, number: int) -> tuple[StoredLineage, ...]:
        """Sum up a very long chain of dropped tables as one write from the live ones behind it."""
        rows = self._execute(
            "WITH RECURSIVE behind(id) AS (SELECT ? UNION SELECT source FROM behind"
            " JOIN datasets USING (id) JOIN edges ON target = id WHERE dropped)"
            " SELECT id FROM behind JOIN datasets USING (id) WHERE NOT dropped",
            (number,),
        )
        inputs = tuple(Input(self.rows[at].key, self.rows[at].dataset) for (at,) in rows)
        return (StoredLineage(inputs, Job("", "earlier writes"), truncated=True),)
