"""The datasets that a definition or a completed write reads."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from ..facts import Edge, Fact, Field
from . import lives
from .columns import Columns, merged, with_paths
from .lineage import paths_read
from .state import DatasetState, Key
from .transaction import Transaction, ended_key
from .visibility import RunMasks


class Sources:
    """Mentions each source, notes the columns that were read, and answers questions on them."""

    def __init__(
        self,
        txn: Transaction,
        fact: Fact,
        keys: Sequence[Key],
        edges: Iterable[Edge],
        *,
        skip: Key | None = None,
        ended: Iterable[Key] = (),
        in_doubt: Iterable[Key] = (),
    ) -> None:
        """Of the `ended` ones that are `in_doubt`, the fact may have read the next life instead."""
        self._txn = txn
        self._roles = fact.roles if fact.is_run else ()
        self._time_ns = fact.time_ns
        self._ended, self._in_doubt = set(ended), set(in_doubt)
        self._about: dict[Key, tuple[Columns, RunMasks]] = {}
        edges = list(edges)
        paths = paths_read(edges, keys)
        for index in dict.fromkeys([*fact.inputs, *(edge.source for edge in edges)]):
            key, dataset = keys[index], fact.datasets[index]
            if key == skip:
                continue
            state = lives.mention(txn, key, dataset, fact)
            if state.status != "dropped" and key not in self._ended:
                self._note(state, dataset.schema, paths.get(key, ()), nested=fact.origin is None)

    def _note(
        self, state: DatasetState, schema: Sequence[Field], paths: Iterable[str], *, nested: bool
    ) -> None:
        if not state.lists_every_column:
            columns = with_paths(merged(state.columns, schema), paths, nested=nested)
            if columns != state.columns:
                self._txn.save(replace(state, columns=columns), added=set())
                if any(new != old for new, old in zip(columns, state.columns, strict=False)):
                    self._txn.touch(state.key)  # the edges of a copied struct reach new members
                    self._txn.touch_readers(state.key)

    def about(self, key: Key) -> tuple[Columns, RunMasks]:
        if key not in self._about:
            state = self._txn.dataset(ended_key(key) if key in self._ended else key)
            # Grants that are newer than the run say nothing of what it saw.
            is_newer = state and state.version and state.version.time_ns > self._time_ns
            is_unknown = is_newer or (key in self._in_doubt and self._next_life_differs(key, state))
            self._about[key] = (
                Columns(state.columns if state else ()),
                RunMasks(state.grants if state else None, () if is_unknown else self._roles),
            )
        return self._about[key]

    def _next_life_differs(self, key: Key, ended: DatasetState | None) -> bool:
        """True if the run's roles would have seen other fields in the name's next life."""

        def tags(state: DatasetState | None) -> dict[str, object]:
            grants = state.grants or () if state else ()
            return {grant.role: grant.fields for grant in grants if grant.role in self._roles}

        return tags(self._txn.dataset(key)) != tags(ended)
