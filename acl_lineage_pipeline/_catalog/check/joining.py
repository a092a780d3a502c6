"""Joins the tables of a dbt manifest, which have no namespace, to production's by their names."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import attrs

from ..._model import DatasetState
from ..._model.datasets import split_name
from ..._model.names import fold_case
from ...errors import ConfigError
from ...facts import Dataset, DatasetId, Fact

_Name = tuple[str, ...]


class Joiner:
    """Moves a manifest's tables from the namespace `unplaced` to where production has them.

    A new dbt model goes where the other tables of its schema or its database are, or else to the
    node that the project reads. There it gets the grants of the node's policy, or is unchecked.
    """

    def __init__(
        self, production: Iterable[DatasetState], unplaced: str, chosen: str | None
    ) -> None:
        """Index production's tables. `chosen` is the namespace to prefer where several would do."""
        self.unplaced, self._chosen = unplaced, chosen
        self._by_name: dict[_Name, dict[str, DatasetState]] = defaultdict(dict)
        self._by_prefix: dict[_Name, Counter[tuple[str, bool]]] = defaultdict(Counter)
        self._places: dict[_Name, tuple[DatasetId, bool]] = {}
        self._read_from: Counter[tuple[str, bool]] = Counter()
        for state in production:
            name = _parts(state.name)
            self._by_name[name][state.key[1]] = state
            for length in range(1, len(name)):
                self._by_prefix[name[:length]][state.key[1], state.physical] += 1

    @property
    def has_joined(self) -> bool:
        """Whether production has any of the tables that `learn` was shown."""
        return bool(self._read_from)

    def learn(self, runs: Iterable[Fact]) -> None:
        """Choose a namespace for each table that these dbt runs write and production lacks.

        It first counts the namespaces in which production has the runs' other tables. `placed` and
        `joined` then use the choice.
        """
        runs = list(runs)
        for dataset in {d.id: d for run in runs for d in run.datasets}.values():
            if dataset.namespace != self.unplaced:  # a `rename` has placed it
                self._read_from[dataset.namespace, dataset.physical] += 1
            elif state := self._in_production(dataset):
                self._read_from[state.key[1], state.physical] += 1
        for output in (run.datasets[index] for run in runs for index in run.outputs):
            name = _parts(output.name)
            if output.namespace == self.unplaced and name not in self._by_name:
                beside = [self._by_prefix.get(name[:n]) for n in range(len(name) - 1, 0, -1)]
                nodes = Counter({place: n for place, n in self._read_from.items() if not place[1]})
                if places := next(filter(None, (*beside, nodes, self._read_from)), None):
                    namespace, is_physical = max(
                        places,
                        key=lambda p: (p[0] == self._chosen, p in self._read_from, places[p]),
                    )
                    self._places[name] = (namespace, output.name), is_physical

    def joined(self, fact: Fact) -> Fact:
        """Return the fact with each table under its namespace and name in production."""
        return fact.replace(datasets=tuple(map(self.placed, fact.datasets)))

    def placed(self, dataset: Dataset) -> Dataset:
        """Return a table under the namespace and the name that it has, or will, in production."""
        if dataset.namespace != self.unplaced:
            return dataset
        state = self._in_production(dataset)
        place = (state.id, state.physical) if state else self._places.get(_parts(dataset.name))
        if place is None:
            return dataset
        (namespace, name), is_physical = place
        return attrs.evolve(dataset, namespace=namespace, name=name, physical=is_physical)

    def _in_production(self, dataset: Dataset) -> DatasetState | None:
        found = self._by_name.get(_parts(dataset.name), {})
        if len(found) > 1 and self._chosen not in found:
            raise ConfigError(
                f"{dataset.name} is in several namespaces; choose one with --namespace: "
                + ", ".join(sorted(found))
            )
        return found.get(self._chosen or "") or next(iter(found.values()), None)


def _parts(name: str) -> _Name:
    return tuple(map(fold_case, split_name(name)))
