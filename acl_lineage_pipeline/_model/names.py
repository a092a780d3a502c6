"""Finding the record that a dataset's name stands for.

    CREATE TABLE Shop.Main.People ...;
    INSERT INTO "shop"."main"."people" ...;

are one record, with the key `("table", namespace, "shop.main.people")`: a node's names ignore case
and needless quotes. Other producers' physical datasets keep their case, unless the node has a
table of that name, and each symlink in their events is an alias of the same record.
"""

import re
import string
from collections.abc import Iterator

from ..facts import Dataset, DatasetId, Symlink
from .datasets import split_name
from .state import FUNCTION, TABLE, DatasetState, Key, KeyList, Records

ALIAS = "alias"
"""The kind of key under which a symlink's name leads to its dataset."""
SPELLING = "spelling"
"""The kind of key under which a name in lower case leads to the datasets that have capitals."""

_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_FILE_SCHEMES = frozenset(
    ("file", "s3", "s3a", "gs", "gcs", "hdfs", "abfs", "abfss", "wasbs", "dbfs", "az")
)
_BACKTICKED = re.compile(r"(?:\A|(?<=\.))`([^`\"]+)`(?=\.|\Z)")


def fold_case(name: str) -> str:
    """Put a name in lower case as DuckDB does, for which only ASCII letters have a case."""
    return name.lower() if name.isascii() else name.translate(_ASCII_LOWER)


def quoted(part: str) -> str:
    """Quote one part of a name or path, if it could otherwise be taken for several."""
    if "." in part or '"' in part or part.endswith("]"):
        return '"' + part.replace('"', '""') + '"'
    return part


def without_needless_quotes(name: str) -> str:
    """Turn `"shop"."q4.final"."People"` into `shop."q4.final".People`."""
    return ".".join(map(quoted, split_name(name))) if '"' in name else name


def folded_name(name: str) -> str:
    """Return a node's name as it is compared: in lower case, and without needless quotes."""
    return fold_case(without_needless_quotes(name))


def schema_key(key: Key) -> Key:
    """Return the key under which the tables of this table's virtual schema are indexed."""
    name = key[2]
    schema = (
        ".".join(map(quoted, split_name(name)[:-1])) if '"' in name else name.rpartition(".")[0]
    )
    return "schema", key[1], schema


def is_file(dataset: Dataset) -> bool:
    """Tell whether the dataset is a file or folder, by its type or its namespace's scheme."""
    return dataset.type == "FILE" or _holds_files(dataset.namespace)


def _holds_files(namespace: str) -> bool:
    return namespace.partition("://")[0] in _FILE_SCHEMES


def plain_name(namespace: str, name: str) -> str:
    """Return another producer's name without needless quotes or backticks, unless it is a path."""
    if ('"' not in name and "`" not in name) or _holds_files(namespace):
        return name
    return without_needless_quotes(_BACKTICKED.sub(r'"\1"', name))


def key_of(records: Records, dataset: Dataset, *, from_node: bool = True) -> Key:
    """Return the key of the record that holds this dataset, or that would hold it.

    Pass `from_node=False` for another producer's dataset, which is also looked up by its symlinks,
    and whose name keeps its case if it is physical.
    """
    if not from_node:
        for key in known_keys(records, dataset):
            return key
        name = plain_name(*dataset.id)
        return TABLE, dataset.namespace, name if dataset.physical else fold_case(name)
    if is_file(dataset):
        return TABLE, dataset.namespace, dataset.name
    kind = FUNCTION if dataset.type == "TABLE_FUNCTION" else TABLE
    return kind, dataset.namespace, folded_name(dataset.name)


def existing_key_of(records: Records, dataset: Dataset, *, from_node: bool = True) -> Key:
    """Return `key_of`, or the key of the table function if only a function has that name.

    In a DROP and among a run's sources, the node calls a table function a table.
    """
    key = key_of(records, dataset, from_node=from_node)
    if key[0] == TABLE and records.get(key) is None:
        function = (FUNCTION, key[1], key[2])
        if records.get(function) is not None:
            return function
    return key


def known_keys(records: Records, dataset: Dataset) -> Iterator[Key]:
    """Yield the keys of the records that another producer's dataset, or a symlink of it, names."""
    names: tuple[Dataset | Symlink, ...] = (dataset, *dataset.symlinks)
    for each in names:
        namespace, name = each.namespace, each.name
        plain = plain_name(namespace, name)
        for spelling in (plain,) if plain == name else (plain, name):
            if records.get(key := (TABLE, namespace, spelling)):
                yield key
        if (folded := fold_case(plain)) not in (plain, name):
            state = records.get(key := (TABLE, namespace, folded))
            if isinstance(state, DatasetState) and (state.named_by_node or not state.physical):
                yield key
        yield from filter(records.get, keys_under(records, (ALIAS, namespace, plain)))


def keys_under(records: Records, index_key: Key) -> tuple[Key, ...]:
    """Return the keys that an `ALIAS` or `SPELLING` record lists."""
    found = records.get(index_key)
    return found.keys if isinstance(found, KeyList) else ()


def index_keys(state: DatasetState) -> list[Key]:
    """List the `ALIAS` and `SPELLING` keys that should lead to a dataset."""
    links = [(link.namespace, plain_name(link.namespace, link.name)) for link in state.symlinks]
    names: list[DatasetId] = [state.key[1:], *links]
    return [(ALIAS, *link) for link in links] + [
        (SPELLING, namespace, folded)
        for namespace, name in names
        if (folded := fold_case(name)) != name and not _holds_files(namespace)
    ]


def name_only(dataset: Dataset) -> Dataset:
    """Copy a dataset's name, type and `physical` flag, and nothing else."""
    return Dataset(
        namespace=dataset.namespace, name=dataset.name, type=dataset.type, physical=dataset.physical
    )


def dataset_of(state: DatasetState) -> Dataset:
    """Return a record's name, type and `physical` flag as a `Dataset`."""
    return Dataset(
        namespace=state.key[1], name=state.name, type=state.type, physical=state.physical
    )
