"""Which record a dataset's name stands for."""

import string
from functools import lru_cache

from ..facts import Dataset
from .datasets import split_name
from .state import FUNCTION, TABLE, DatasetState, Key, KeyList, Records

ALIAS = "alias"

_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_FILE_SCHEMES = ("file", "s3", "s3a", "gs", "gcs", "hdfs", "abfs", "abfss", "wasbs", "dbfs", "az")


def fold_case(name: str) -> str:
    """As DuckDB compares names: only ASCII letters have a case."""
    return name.lower() if name.isascii() else name.translate(_ASCII_LOWER)


def quoted(part: str) -> str:
    """One part of a name or path, quoted only if it could be taken for more."""
    if "." in part or '"' in part or part.endswith("]"):
        return '"' + part.replace('"', '""') + '"'
    return part


def is_file(dataset: Dataset) -> bool:
    return dataset.type == "FILE" or _holds_files(dataset.namespace)


@lru_cache(maxsize=1024)
def _holds_files(namespace: str) -> bool:
    return namespace.partition("://")[0] in _FILE_SCHEMES


def folded_name(name: str) -> str:
    return fold_case(".".join(map(quoted, split_name(name))) if '"' in name else name)


def key_of(records: Records, dataset: Dataset, *, from_node: bool = True) -> Key:
    """The key of the record that holds, or would hold, this dataset."""
    if not from_node:
        return _foreign_key(records, dataset)
    if is_file(dataset):
        return TABLE, dataset.namespace, dataset.name
    kind = FUNCTION if dataset.type == "TABLE_FUNCTION" else TABLE
    return kind, dataset.namespace, folded_name(dataset.name)


def existing_key_of(records: Records, dataset: Dataset, *, from_node: bool = True) -> Key:
    """As `key_of`, for a run's source or a DROP, where the node calls everything a table."""
    key = key_of(records, dataset, from_node=from_node)
    if key[0] == TABLE and records.get(key) is None:
        function = (FUNCTION, key[1], key[2])
        if records.get(function) is not None:
            return function
    return key


def _foreign_key(records: Records, dataset: Dataset) -> Key:
    """Other systems' names have a case, and a symlink is another name of the same dataset."""
    for name in (dataset.id, *((link.namespace, link.name) for link in dataset.symlinks)):
        if key := _known_key(records, *name):
            return key
    return TABLE, dataset.namespace, dataset.name if dataset.physical else folded_name(dataset.name)


def _known_key(records: Records, namespace: str, name: str) -> Key | None:
    if records.get(key := (TABLE, namespace, name)):
        return key
    state = records.get(key := (TABLE, namespace, folded_name(name)))
    if isinstance(state, DatasetState) and (state.named_by_node or not state.physical):
        return key
    alias = records.get((ALIAS, namespace, name))
    return alias.keys[0] if isinstance(alias, KeyList) and records.get(alias.keys[0]) else None


def name_only(dataset: Dataset) -> Dataset:
    """Only its name and kind."""
    return Dataset(
        namespace=dataset.namespace, name=dataset.name, type=dataset.type, physical=dataset.physical
    )


def dataset_of(state: DatasetState) -> Dataset:
    return Dataset(
        namespace=state.key[1], name=state.name, type=state.type, physical=state.physical
    )
