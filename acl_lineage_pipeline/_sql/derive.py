"""Derives the column lineage of a run from its SQL, and remembers what it has traced."""

import hashlib
import threading
from collections.abc import Mapping
from typing import Any

import attrs
from cachetools import LRUCache

from .._model.datasets import split_name
from ..facts import Dataset, DatasetId, Derivation, Fact
from . import lineage as tracing
from .dialects import dialect_of
from .lineage import Lineage, Name, Script, Table, Write
from .rewriter import ENGINES, KnownColumns, Rewriter, distinct, is_engine, is_guess
from .tables import datasets_named, outputs_named

__all__ = ["KnownColumns", "Statement"]

_MAX_REMEMBERED = 200_000
"""Names and paths in the memo, which take about 250 bytes each."""

_memo: LRUCache[object, tuple[Any, int]] = LRUCache(_MAX_REMEMBERED, lambda entry: entry[1])
_memo_lock = threading.Lock()


class Statement:
    """The SQL of one run.

    Making one and `derive` both take time, so a service calls them on another thread. Between
    them it looks up the columns of `datasets`.
    """

    def __init__(self, fact: Fact) -> None:
        self._fact = fact
        self._dialect = dialect_of(fact)
        self._key = hashlib.sha256(fact.sql.encode(errors="replace")).digest(), self._dialect
        self._script: Script | None = None
        outline = _recalled(self._key)
        if outline is None:
            self._script = tracing.parse(fact.sql, self._dialect)
            outline = (self._script and self._script._replace(statements=[], nodes=[]),)
            _remember(self._key, outline, len(self._script.tables) if self._script else 0)
        self._outline: Script | None = outline[0]
        self._outputs: dict[Name, int] = {}
        self._named: dict[Name, Dataset] = {}
        if self._outline and fact.outputs:
            self._outputs = outputs_named(fact, self._outline.targets)
            self._named = datasets_named(fact, self._outline.tables, self._outputs)
        both = (*self._named.values(), *[fact.datasets[index] for index in fact.outputs])
        self.datasets = tuple({d.id: d for d in both if _needs_the_state(d, fact)}.values())

    def derive(self, known: Mapping[DatasetId, KnownColumns]) -> Fact:
        """Return the fact with what the SQL proves. `known` has the `datasets` that are known."""
        fact = self._fact
        if not fact.outputs:
            only_reads = self._outline and self._outline.is_query
            return fact.replace(approximate=False) if only_reads else fact
        listed = {dataset.id for dataset in fact.datasets}
        # A node's statement may name a temporary or a physical table, which is not beside it.
        named = {
            name: dataset
            for name, dataset in self._named.items()
            if fact.origin or dataset.id in listed or dataset.id in known
        }
        datasets = list({dataset.id: dataset for dataset in named.values()}.values())
        tables = {
            dataset.id: _table(number, dataset, known.get(dataset.id, KnownColumns()), fact)
            for number, dataset in enumerate(datasets)
        }
        lineage = self._trace({name: tables[dataset.id] for name, dataset in named.items()})
        writes = {}
        for name, write in lineage.writes.items() if lineage else ():
            # An engine may go on computing from a query's result before it writes.
            is_the_write = not (name or self._outputs or is_engine(fact)) and len(fact.outputs) == 1
            index = fact.outputs[0] if is_the_write else self._outputs.get(name)
            if index is not None:
                writes[index] = write if index not in writes else Write(write.relation.doubted())
        if lineage is None or not writes:
            return _not_understood(fact)
        return Rewriter(fact, lineage, datasets, list(tables.values()), known).rewritten(writes)

    def _trace(self, tables: dict[Name, Table]) -> Lineage | None:
        """Trace the statement, unless that was done before on the same columns."""
        key = self._key, frozenset(tables.items())  # which, unlike a tuple, is hashed only once
        result = _recalled(key)
        if result is None and self._outline:
            script = self._script or tracing.parse(self._fact.sql, self._dialect)
            lineage = script and tracing.trace(script, tables)
            if script:
                self._script = None
                script.release()
            writes = lineage.writes.values() if lineage else ()
            size = sum(4 + len(c.value.paths) for write in writes for c in write.relation.columns)
            result = (lineage,)
            _remember(key, result, size + sum(len(table.fields) for table in tables.values()))
        return result[0] if result else None


def _recalled(key: object) -> Any:
    with _memo_lock:
        return _memo.get(key, (None, 0))[0]


def _remember(key: object, value: object, size: int) -> None:
    with _memo_lock:
        _memo[key] = value, min(size + 4, _MAX_REMEMBERED)


def _needs_the_state(dataset: Dataset, fact: Fact) -> bool:
    """Tell whether the state may know columns of a dataset that matter and that the fact lacks.

    An engine has just asked its database, so nothing can be added to a schema that it gives.
    """
    return not (is_engine(fact) and (dataset.lifecycle == "DROP" or _lists_all(dataset)))


def _lists_all(dataset: Dataset) -> bool:
    return bool(dataset.schema) and not dataset.partial_schema


def _table(number: int, dataset: Dataset, known: KnownColumns, fact: Fact) -> Table:
    """Return a dataset with all the columns that the state or the event gives it."""
    integration = fact.origin.integration.upper() if fact.origin else ""
    lists_all = _lists_all(dataset)
    if lists_all and integration in (*ENGINES, "AIRFLOW"):  # it asked the database just now
        fields, is_complete = dataset.schema, True
    elif known.is_complete:
        fields, is_complete = known.fields, True
    elif lists_all and integration == "DBT":  # from the `catalog.json` beside a manifest
        fields, is_complete = dataset.schema, True
    else:
        fields, is_complete = distinct((*known.fields, *dataset.schema)), False
    return Table(number, split_name(dataset.name), fields, is_complete)


def _not_understood(fact: Fact) -> Fact:
    """Mark a run as approximate if its producer guesses, since we could not check the guess."""
    if not is_guess(fact):
        return fact
    datasets = list(fact.datasets)
    for index in fact.outputs:
        datasets[index] = attrs.evolve(datasets[index], derivation=Derivation())
    return fact.replace(datasets=tuple(datasets), approximate=True)
