"""The step before the processors that derives a run's column lineage from its SQL.

It comes first because it needs the statement as it was sent, and because the edges and inputs
that it adds must pass the filters like any others. `_sql.derive` does the work, and is imported
only when a fact needs it, since sqlglot is slow to load.
"""

import contextlib
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from cachetools import LRUCache

from .. import _model
from .._formats.decode.payload import to_payload
from .._formats.decode.sizes import check_graph, check_run
from .._memo import Memo, graph_key
from .._model import DatasetState, Key, Record, Records
from .._model.names import fold_case
from .._model.union import graph_of
from .._sql.lexer import normalize
from .._steps import in_steps
from ..component import in_thread
from ..errors import Busy, InvalidFact
from ..facts import Dataset, DatasetId, Edge, Fact, Field
from ..settings import Limits

if TYPE_CHECKING:
    from .._sql.derive import KnownColumns, Statement

_MAX_OPEN_RUNS_SQL = 4 << 20
_MAX_NODE_EDGES = 20_000
_BYTES_PER_EDGE = 150
_QUICK_SECONDS = 0.01
_MAX_TIMED = 8192

T = TypeVar("T")

_log = logging.getLogger("acl_lineage_pipeline.sql")


class _LastRun(NamedTuple):
    """What was derived for the last run of another producer's job, and from which columns."""

    statement: "Statement"
    known: "dict[DatasetId, KnownColumns]"
    derived: Fact | None


class Deriver:
    """Derives lineage for the facts of one pipeline."""

    def __init__(self, renamed: Callable[[Fact], Fact] = lambda fact: fact) -> None:
        """`renamed` gives a fact the names under which the pipeline's state knows its datasets."""
        self._renamed = renamed
        # A producer may send a run's SQL only with its first event.
        self._sql_of_runs: LRUCache[str, tuple[str, str]] = LRUCache(
            _MAX_OPEN_RUNS_SQL, lambda entry: 100 + len(entry[0])
        )
        # A node runs the same few statements at a high rate, with other constants each time.
        self._node_edges: LRUCache[object, tuple[Edge, ...]] = LRUCache(_MAX_NODE_EDGES, len)
        self._last_runs: Memo[_LastRun] = Memo()
        self._quick: LRUCache[object, bool] = LRUCache(_MAX_TIMED)

    async def derive(self, facts: Sequence[Fact], records: Records) -> Sequence[Fact]:
        """Derive for a batch, parsing on another thread. The caller gives one batch at a time."""
        state = _Preview(records, self._renamed)
        results: list[Fact] = []
        noted = 0
        async for fact in in_steps(facts):
            result, with_sql = self._prepare(fact)
            if with_sql:
                for earlier in results[noted:]:
                    state.add(earlier)
                noted = len(results)
                result = await self._derive_one(fact, with_sql, state)
            results.append(result)
        return results

    async def _derive_one(self, fact: Fact, with_sql: Fact, state: "_Preview") -> Fact:
        """Derive from the SQL of `with_sql`, unless the job's last run had the same columns."""
        sql, origin = with_sql.sql, fact.origin
        producer = origin and (origin.producer, origin.integration, origin.job_type)
        key = graph_key(fact), sql, with_sql.dialect, fact.approximate, producer, id(fact._checked)
        last = self._last_runs.get(key)
        statement = last.statement if last else await self._run(sql, _read, with_sql)
        if statement is None:
            return fact
        known = {}
        if statement.datasets:
            question = self._question(with_sql, statement)
            async for _ in in_steps(state.catch_up(question.datasets)):
                pass  # thousands of a batch's tables may have one name
            known = _known_columns(with_sql, statement, question, state)
        if last and last.known == known:
            return _with_lineage(fact, last.derived)
        derived = await self._run(sql, _derived, fact, statement, known)
        if origin:
            size = fact._size and fact._size + len(sql)
            self._last_runs.keep(
                key, _LastRun(statement, known, derived), size, fact, derived or fact
            )
        return self._keep(fact, _with_lineage(fact, derived))

    async def _run(self, sql: str, step: Callable[..., T], *arguments: object) -> T:
        """Run a step on another thread, unless it was quick for this SQL the last time.

        Most statements come again and again, and then a thread costs more than the step.
        """
        key = step, hash(sql)
        if self._quick.get(key):
            result, seconds = _timed(step, *arguments)
        else:
            result, seconds = await in_thread(_timed, step, *arguments)
        self._quick[key] = seconds < _QUICK_SECONDS
        return result

    def derive_each(self, facts: Iterable[Fact], records: Records | None = None) -> Iterator[Fact]:
        """Derive for one fact after another, on this thread.

        A caller that applies each result to a state before it takes the next passes that state.
        """
        state = _Preview({} if records is None else records, self._renamed)
        for fact in facts:
            result, with_sql = self._prepare(fact)
            if with_sql and (statement := _read(with_sql)):
                question = self._question(with_sql, statement)
                list(state.catch_up(question.datasets))
                known = _known_columns(with_sql, statement, question, state)
                result = self._keep(fact, _with_lineage(fact, _derived(fact, statement, known)))
            if records is None:
                state.add(result)
            yield result

    def _prepare(self, fact: Fact) -> tuple[Fact, Fact | None]:
        """Return the fact as far as it is settled, and with its SQL if that is still to be read."""
        for index in fact.outputs:
            if fact.datasets[index].derivation:
                return fact, None  # an earlier tier saw the statement with its constants
        if fact.origin is not None:
            if not fact.sql:
                sql, dialect = self._sql_of_runs.get(fact.run_id, ("", ""))
                return fact, fact.replace(
                    sql=sql, dialect=dialect
                ) if sql and fact.outputs else None
            if fact.event_type == "RUN_START" and len(fact.sql) < _MAX_OPEN_RUNS_SQL // 8:
                self._sql_of_runs[fact.run_id] = fact.sql, fact.dialect
            else:
                self._sql_of_runs.pop(fact.run_id, None)
            return fact, fact if fact.outputs and fact.event_type != "DATASET" else None
        if not fact.sql or fact.truncated:
            return fact, None
        if fact.approximate:
            return fact, fact if fact.is_run and (fact.outputs or not fact.datasets) else None
        if not [e for e in fact.edges if e.subtype != "IDENTITY" and e.type == "DIRECT"]:
            return fact, None
        edges = self._node_edges.get(_shape_of(fact))
        return (fact, fact) if edges is None else (_changed(fact, fact.replace(edges=edges)), None)

    def _keep(self, fact: Fact, derived: Fact) -> Fact:
        if fact.origin is None and not fact.approximate and len(fact.edges) < _MAX_NODE_EDGES:
            self._node_edges[_shape_of(fact)] = derived.edges
        return derived

    def _question(self, fact: Fact, statement: "Statement") -> Fact:
        """Make a run that reads the statement's datasets, under the names that the state has."""
        return self._renamed(
            fact.replace(event_type="RUN_COMPLETE", datasets=statement.datasets, outputs=())
        )


def _known_columns(
    fact: Fact, statement: "Statement", question: Fact, state: Records
) -> "dict[DatasetId, KnownColumns]":
    """Look up the columns of the statement's datasets, which `question` has under other names."""
    from .._sql.derive import KnownColumns

    written = {fact.datasets[index].id for index in fact.outputs}
    known = {}
    with contextlib.suppress(Busy):  # with a store that cannot be read, nothing is exact
        for dataset, key in zip(statement.datasets, _model.keys_of(state, question), strict=True):
            record = state.get(key)
            if isinstance(record, DatasetState) and record.status != "dropped":
                outlasting = _outlasting(record) if dataset.id in written else ()
                is_complete = record.lists_every_column
                known[dataset.id] = KnownColumns(record.columns, is_complete, outlasting)
    return known


def _outlasting(record: DatasetState) -> tuple[Field, ...]:
    """Return the columns that a dataset is known to have whatever its next write is like."""
    if record.defined_by:
        return record.columns
    sources = (source for write in record.writes for source in write.inputs)
    by_writes = {edge.target_field for source in sources for edge in source.edges}
    others = tuple(field for field in record.columns if field.name not in by_writes)
    return () if record.lists_every_column else others


def _shape_of(fact: Fact) -> object:
    return normalize(fact.sql), fact.edges, tuple([dataset.name for dataset in fact.datasets])


def _timed(step: Callable[..., T], *arguments: object) -> tuple[T, float]:
    began = time.thread_time()
    return step(*arguments), time.thread_time() - began


def _read(fact: Fact) -> "Statement | None":
    from .._sql.derive import Statement

    try:
        return Statement(fact)
    except Exception as error:
        _report(error)
        return None


def _derived(
    fact: Fact, statement: "Statement", known: "dict[DatasetId, KnownColumns]"
) -> Fact | None:
    """Derive the statement's lineage, or return `None` if it would put `fact` over the limits."""
    try:
        derived = statement.derive(known)
        payload, size = to_payload(derived), _size_with(fact, derived)
        limits = fact._checked if isinstance(fact._checked, Limits) else Limits()
        check_run(payload, size, check_graph(payload, size, limits), limits)
    except InvalidFact:
        return None
    except Exception as error:
        _report(error)
        return None
    return derived


def _size_with(fact: Fact, derived: Fact) -> int:
    return fact._size + _BYTES_PER_EDGE * max(0, len(derived.edges) - len(fact.edges))


def _with_lineage(fact: Fact, derived: Fact | None) -> Fact:
    """Give a run the lineage that was derived for it, or for an earlier run of its job."""
    if derived is None:
        return fact
    rest = {"approximate": derived.approximate, "_size": _size_with(fact, derived)}
    return _changed(fact, fact.replace(**graph_of(derived), **rest))


def _changed(fact: Fact, derived: Fact) -> Fact:
    """Let a derived fact keep the event as it came, which a lossless relay sends."""
    derived.__dict__.update(_verbatim=fact._verbatim, _checked=fact._checked)
    return derived


def _report(error: Exception) -> None:
    # The error's text is left out: it could quote the statement's constants.
    _log.error(
        "a run keeps its producer's lineage: reading its SQL raised %s", type(error).__name__
    )


class _Preview:
    """A state as it will be after some facts that have not reached it yet.

    A dbt model needs the columns of the models before it in the same batch. To spare running the
    model twice for each fact, a fact is applied here only when its output is asked for.
    """

    def __init__(self, records: Records, renamed: Callable[[Fact], Fact]) -> None:
        self._records, self._renamed = records, renamed
        self._changes: dict[Key, Record | None] = {}
        self._waiting: dict[str, dict[object, Fact]] = {}

    def get(self, key: Key, /) -> Record | None:
        return self._changes[key] if key in self._changes else self._records.get(key)

    def add(self, fact: Fact) -> None:
        """Note a fact that defines, drops or writes a dataset. Of two alike, the later is kept."""
        if fact.outputs and fact.event_type in ("DATASET", "RUN_COMPLETE", "RUN_OTHER"):
            fact = self._renamed(fact)
            for output in [fact.datasets[index] for index in fact.outputs]:
                for name in _last_names(output):
                    waiting = self._waiting.setdefault(name, {})
                    shape = fact.event_type, output.id, output.lifecycle, len(output.schema)
                    waiting.pop(shape, None)
                    waiting[shape] = fact

    def catch_up(self, datasets: Iterable[Dataset]) -> Iterator[None]:
        """Apply the facts that may have changed these datasets' columns, yielding after each."""
        for name in [name for dataset in datasets for name in _last_names(dataset)]:
            for fact in self._waiting.pop(name, {}).values():
                # The model's own failure is reported when the fact reaches the real state.
                with contextlib.suppress(Exception):
                    self._changes.update(_model.apply(self, fact).records)
                yield


def _last_names(dataset: Dataset) -> set[str]:
    names = (dataset.name, *[link.name for link in dataset.symlinks])
    return {fold_case(name.rpartition(".")[2].strip('"')) for name in names}
