"""Finds the dataset that each table name in a run's SQL stands for."""

from collections.abc import Iterable, Iterator, Sequence

from .._model.datasets import split_name
from .._model.names import fold_case, is_file, quoted
from ..facts import Dataset, Fact

Name = tuple[str, ...]


def outputs_named(fact: Fact, targets: Iterable[Name]) -> dict[Name, int]:
    """Return the index of the output for each of a script's targets that the fact lists."""
    found = {name: _matching(name, fact, fact.outputs) for name in targets}
    return {name: indices[0] for name, indices in found.items() if len(indices) == 1}


def datasets_named(
    fact: Fact, names: Iterable[Name], outputs: dict[Name, int]
) -> dict[Name, Dataset]:
    """Return the dataset for each name: one of the fact's own, or else a new one beside its output.

    A name is left out if it may be several datasets, or depends on a default schema that we do
    not know. `outputs` is the result of `outputs_named`.
    """
    found: dict[Name, Dataset] = {}
    for name in names:
        full = _completed(name, fact, outputs)
        indices = [outputs[name]] if name in outputs else _matching(name, fact, fact.inputs)
        if full and len(indices) != 1:
            indices = _matching(split_name(full.name), fact, range(len(fact.datasets)))[:1]
        if len(indices) == 1:
            found[name] = fact.datasets[indices[0]]
        elif full:
            found[name] = full
    return found


def _table_names(dataset: Dataset) -> Iterator[tuple[str, Name]]:
    """Yield the namespaces and names by which SQL may know a dataset.

    Spark lists a table by its path, and gives its name as a symlink.
    """
    if not is_file(dataset):
        yield dataset.namespace, split_name(dataset.name)
    for link in dataset.symlinks:
        if "/" not in link.name:
            yield link.namespace, split_name(link.name)


def _matching(name: Name, fact: Fact, indices: Iterable[int]) -> Sequence[int]:
    """Return the datasets whose names end as `name` does, once each."""
    wanted = tuple(map(fold_case, reversed(name)))
    found = {}
    for index in indices:
        for _, parts in _table_names(fact.datasets[index]):
            if all(a == fold_case(b) for a, b in zip(wanted, reversed(parts), strict=False)):
                found[fact.datasets[index].id] = index
    return list(found.values())


def _completed(name: Name, fact: Fact, outputs: dict[Name, int]) -> Dataset | None:
    """Make a dataset for a table that the fact does not list, in the namespace of its output.

    A missing database is the output's. A missing schema is too, but only if the statement names
    its target without one.
    """
    spelled, index = next(iter(outputs.items()), ((), fact.outputs[0]))
    output = fact.datasets[index]
    namespace, parts = next(_table_names(output), ("", ()))
    is_file_name = any("/" in part or "." in part for part in name[-1:])
    if not parts or is_file_name or (len(name) == 1 < len(parts) and len(spelled) != 1):
        return None
    if output.name.isupper():  # as Airflow spells Snowflake's names
        name = tuple(map(str.upper, name))
    full = (*parts[: max(0, len(parts) - len(name))], *name)
    return Dataset(namespace=namespace, name=".".join(map(quoted, full)), physical=output.physical)
