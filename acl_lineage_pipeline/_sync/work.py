"""Gathering a `Work` from the state."""

from typing import Any

import attrs

from .._model import Key, StateView, Wanted
from .._model.projection import Projection, forgotten
from .._model.state import SOURCE
from ..facts import Dataset, DatasetId, Fact
from .target import Target, Work


class WorkBuilder:
    """Collects what one pipeline's state says of some datasets and runs."""

    def __init__(self, target: Target[Any, Any], view: StateView) -> None:
        self._target = target
        self._view = view
        self.projection = Projection(view)
        self._datasets: dict[DatasetId, Wanted] = {}
        self._keys: set[Key] = set()
        self._runs: list[Fact] = []
        self._attachments: list[Fact] = []

    def add_key(self, key: Key, *, replaced: bool) -> None:
        if key in self._keys:
            return
        if key[0] == SOURCE:
            if fact := self._view.definition(key):
                self.add_attachment(fact)
        elif wanted := self.projection.wanted(key, replaced=replaced):
            self.add_dataset(key, wanted)

    def add_dataset(self, key: Key, wanted: Wanted) -> None:
        self._keys.add(key)
        if wanted.status == "mentioned":
            return
        self._datasets[wanted.id] = wanted
        name_of = self._target.name_of
        for former in self.projection.former_names(key):
            if name_of(former.dataset) != name_of(wanted.dataset):
                self._datasets.setdefault(former.id, former)

    def add_forgotten(self, dataset: Dataset) -> None:
        self._datasets[dataset.id] = forgotten(dataset)

    def add_run(self, fact: Fact) -> None:
        self._runs.append(self.projection.run(fact))

    def add_attachment(self, fact: Fact) -> bool:
        is_carried = self._target.skips(fact) is None
        if is_carried:
            self._attachments.append(fact)
        return is_carried

    def work(self, *, fresh: bool) -> Work:
        known = self.projection.sources
        datasets = [_with_read_columns(w, known.get(w.id)) for w in self._datasets.values()]
        named = [name for wanted in datasets for each in wanted.lineages for name in each.sources]
        named += (dataset.id for run in self._runs for dataset in run.datasets)
        return Work(
            datasets=tuple(datasets),
            sources={name: known[name] for name in named if name not in self._datasets},
            runs=tuple(self._runs),
            attachments=tuple(self._attachments),
            fresh=fresh,
        )


def _with_read_columns(wanted: Wanted, as_source: Wanted | None) -> Wanted:
    if as_source and wanted.status == "live" and as_source.columns != wanted.columns:
        return attrs.evolve(wanted, columns=as_source.columns)
    return wanted
