"""Choosing the datasets that `forget` takes out."""

import fnmatch
import re
from collections.abc import Iterable
from typing import Any

import attrs

from .._model import Key, StateView
from .._model.names import dataset_of
from .._sync import CatalogExporter
from ..facts import Dataset


@attrs.frozen
class Selection:
    """Shell patterns, without regard to case. A namespace includes those below it."""

    datasets: list[str]
    namespaces: list[str]

    def matches(self, namespace: str, name: str) -> bool:
        below = [f"{pattern.rstrip('/')}/*" for pattern in self.namespaces]
        return _any_of(self.datasets, name) and _any_of([*self.namespaces, *below], namespace)

    def in_state(self, view: StateView, keys: Iterable[Key]) -> dict[Key, Dataset]:
        """Each under its name in a backend, whatever the filters say."""
        states = filter(None, map(view.unfiltered, keys))
        return {
            state.key: attrs.evolve(dataset_of(state), name=state.shown_id[1])
            for state in states
            if self.matches(*state.id)
        }

    async def only_in(
        self, exporter: CatalogExporter[Any], view: StateView, keys: list[Key]
    ) -> list[Dataset]:
        """What we once wrote to a backend, and the state no longer has."""
        return [
            each async for each in exporter.other_datasets(view, keys) if self.matches(*each.id)
        ]


def _any_of(patterns: list[str], text: str) -> bool:
    return not patterns or any(
        text == pattern or re.match(fnmatch.translate(pattern), text, re.IGNORECASE)
        for pattern in patterns
    )
