"""Mapping the names that a backend shows back to datasets."""

from collections.abc import Iterator

from .._formats.reading import is_virtual
from .._model import Wanted
from ..facts import Dataset, DatasetId


def gone_sources(wanted: Wanted) -> Iterator[DatasetId]:
    """Yield the sources of `wanted` that were dropped or renamed, or that lost a column.

    `Wanted.may_remove_edge` treats only these specially, so they are the only ones that an exporter
    must recognise among its backend's names.
    """
    yield from wanted.dropped_sources
    yield from wanted.former_sources
    yield from (source for source, _ in wanted.ended_sources)


def listed_dataset(name: DatasetId, kind: str = "") -> Dataset:
    """Return the `Dataset` for a name that comes with no fact, such as one that a backend lists."""
    return Dataset(namespace=name[0], name=name[1], type=kind, physical=not is_virtual(name[0]))
