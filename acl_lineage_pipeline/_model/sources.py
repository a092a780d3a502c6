"""What a definition or a write tells us about the datasets that it reads.

    INSERT INTO report SELECT address.city FROM pg.people;

Afterwards `pg.people` has a record, although no fact has defined it, with a struct `address` that
has the member `city`. A source whose columns are all known gains none in this way.
"""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from ..facts import Dataset, Edge, Fact
from . import lives
from .columns import Columns, merged, with_paths
from .state import DatasetState, Key
from .transaction import Transaction, ended_key


class Sources:
    """The sources of one fact, with their columns."""

    def __init__(
        self,
        txn: Transaction,
        fact: Fact,
        keys: Sequence[Key],
        edges: Sequence[Edge],
        *,
        skip: Key | None = None,
        ended: Iterable[Key] = (),
    ) -> None:
        """Give each source but `skip` a record, and add the columns that the fact shows it has.

        Of the sources in `ended`, the fact read a life that has ended.
        """
        self._txn = txn
        self._ended = set(ended)
        self._columns: dict[Key, Columns] = {}
        paths: dict[Key, list[str]] = {}
        for edge in edges:
            paths.setdefault(keys[edge.source], []).append(edge.source_field)
        for index in dict.fromkeys([*fact.inputs, *(edge.source for edge in edges)]):
            key, dataset = keys[index], fact.datasets[index]
            if key == skip:
                continue
            state = lives.mention(txn, key, dataset, fact)
            if not (state.status == "dropped" or key in self._ended or state.lists_every_column):
                self._add_columns(state, dataset, paths.get(key, ()), nested=fact.origin is None)

    def _add_columns(
        self, state: DatasetState, dataset: Dataset, paths: Iterable[str], *, nested: bool
    ) -> None:
        """Save a source with the columns that the fact's schema and the edges' `paths` show.

        It and its readers are touched if that can reveal edges. `nested` is as for `with_paths`.
        """
        # dbt lists documented columns that may not exist. A write of the table knew better.
        schema = () if dataset.partial_schema and state.status == "live" else dataset.schema
        columns = with_paths(merged(state.columns, schema), paths, nested=nested)
        if columns != state.columns:
            self._txn.save(replace(state, columns=columns), added=())
            # Edges now reach a struct's new members, or a column that only an earlier life had.
            if state.life.last_drop or columns[: len(state.columns)] != state.columns:
                self._txn.touch(state.key)
                self._txn.touch_readers(state.key)

    def columns_of(self, key: Key) -> Columns:
        """Return the columns of a source, in the life that the fact read."""
        if key not in self._columns:
            state = self._txn.dataset(ended_key(key) if key in self._ended else key)
            self._columns[key] = Columns(state.columns if state else ())
        return self._columns[key]
