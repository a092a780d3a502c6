"""Gathering a `Work` from a pipeline's state."""

from typing import Any

import attrs

from .._model import Key, StateView, Wanted
from .._model.projection import Projection, forgotten
from .._model.state import SOURCE
from ..facts import Dataset, DatasetId, Fact, Job
from .target import Measurement, Target, Work


class WorkBuilder:
    """Collects what one pipeline's state says of some datasets and runs, and makes it a `Work`."""

    def __init__(self, target: Target[Any, Any], view: StateView) -> None:
        self._target = target
        self._view = view
        self.projection = Projection(view)
        self._datasets: dict[DatasetId, Wanted] = {}
        self._keys: set[Key] = set()
        self._runs: list[Fact] = []
        self._starts: list[Fact] = []
        self.late_starts: set[str] = set()
        self._measurements: list[Measurement] = []
        self._attachments: list[Fact] = []

    def add_key(self, key: Key, *, replaced: bool, jobs: set[Job] | None = None) -> None:
        """Add the dataset or attached source with this key, unless it is unknown or filtered out.

        `replaced` and `jobs` are as for `Projection.wanted`.
        """
        if key in self._keys:
            return
        if key[0] == SOURCE:
            if fact := self._view.definition(key):
                self.add_attachment(fact)
        elif wanted := self.projection.wanted(key, replaced=replaced, jobs=jobs):
            self.add_dataset(key, wanted)

    def add_dataset(self, key: Key, wanted: Wanted) -> None:
        """Add a dataset whose `Wanted` is at hand, and its former names as dropped datasets.

        One that is only "mentioned" is passed over.
        """
        self._keys.add(key)
        if wanted.status == "mentioned":
            return
        self._datasets[wanted.id] = wanted
        name_of = self._target.name_of
        for former in self.projection.former_names(key):
            if name_of(former.dataset) != name_of(wanted.dataset):
                self._datasets.setdefault(former.id, former)

    def add_forgotten(self, dataset: Dataset) -> None:
        """Add a dataset of which all that we wrote is to be removed."""
        self._datasets[dataset.id] = forgotten(dataset)

    def add_run(self, fact: Fact) -> None:
        """Add a run with its counts and test results, named as the backend names its datasets."""
        self._runs.append(self.projection.run(fact))
        self._measurements += _measurements(self._runs[-1])

    def add_start(self, fact: Fact) -> None:
        """Add the START of a run that is still going."""
        self._starts.append(self.projection.run(fact.replace(edges=())))

    def add_measurements(self, fact: Fact) -> None:
        """Add the counts, test results and deletion markers of a DatasetEvent."""
        if _measurements(fact):
            self._measurements += _measurements(self.projection.run(fact.replace(edges=())))

    def add_attachment(self, fact: Fact) -> bool:
        """Add an ATTACH or DETACH if the backend has a place for it, and return whether it has."""
        is_carried = self._target.skips(fact) is None
        if is_carried:
            self._attachments.append(fact)
        return is_carried

    def work(self, *, fresh: bool) -> Work:
        """Return all that was added as one `Work`, with the sources that lineage and runs name.

        With `fresh`, the target must read the backend again and trust none of its caches.
        """
        known = self.projection.sources
        datasets = [_with_read_columns(w, known.get(w.id)) for w in self._datasets.values()]
        named = [name for wanted in datasets for each in wanted.lineages for name in each.sources]
        named += (dataset.id for run in self._runs for dataset in run.datasets)
        named += (each.dataset for each in self._measurements)
        return Work(
            datasets=tuple(datasets),
            sources={name: known[name] for name in named if name not in self._datasets},
            runs=tuple(self._runs),
            starts=tuple(self._starts),
            late_starts=frozenset(self.late_starts),
            measurements=tuple(self._measurements),
            attachments=tuple(self._attachments),
            fresh=fresh,
        )


def _measurements(fact: Fact) -> list[Measurement]:
    """List a `Measurement` for each dataset with counts, test results or deleted facets."""
    return [
        Measurement(each.id, details, fact.time_ns, fact.run_id)
        for each in fact.datasets
        if (details := each.details)
        and (details.metrics or details.assertions or details.deleted_facets)
    ]


def _with_read_columns(wanted: Wanted, as_source: Wanted | None) -> Wanted:
    """Give a live dataset the further columns that other datasets of the batch read from it."""
    if as_source and wanted.status == "live" and as_source.columns != wanted.columns:
        return attrs.evolve(wanted, columns=as_source.columns)
    return wanted
