"""How a fact's names are spelled in OpenMetadata."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from acl_lineage_pipeline.cache import short_hash
from acl_lineage_pipeline.datasets import shortened, split_name
from acl_lineage_pipeline.facts import Dataset

from ._config import Place

_MAX_NAME = 256
# The first six are the connectors' own escapes, so that their tables and columns are found.
_WORDS = {chr(code): f"x{code:02x}" for code in range(32)} | {
    "::": "colon",
    ">": "arrow",
    '"': "quote",
    "\n": "newline",
    "\r": "carriage_return",
    "\t": "tab",
    "__reserved": "word",  # or a name that looks escaped would be taken for another
}
_CHARACTERS = {word: character for character, word in _WORDS.items()}
_FORBIDDEN = re.compile("|".join(map(re.escape, _WORDS)))
_ESCAPE = re.compile(f"__reserved__({'|'.join(_CHARACTERS)})__")
_PLAIN_NAMESPACE = re.compile(r"[a-z]+(?:://[A-Za-z0-9-]+(?:/[A-Za-z0-9-]+)*)?")


def escape(name: str) -> str:
    return _FORBIDDEN.sub(lambda found: f"__reserved__{_WORDS[found[0]]}__", name) or "-"


def unescape(name: str) -> str:
    return _ESCAPE.sub(lambda found: _CHARACTERS[found[1]], name)


def entity_name(name: str) -> str:
    return shortened(escape(name), _MAX_NAME)


def fqn(*names: str) -> str:
    return ".".join(f'"{name}"' if "." in name else name for name in names)


def service_name(namespace: str) -> str:
    """`acl://prod` is `acl_prod`. Where that spelling loses something, a hash tells names apart."""
    name = re.sub(r"[^A-Za-z0-9-]+", "_", namespace)
    if _PLAIN_NAMESPACE.fullmatch(namespace):
        return entity_name(name)
    return f"{name[:100]}_{short_hash(namespace)}"


class TableName(NamedTuple):
    service: str
    database: str
    schema: str
    table: str


def place_of(namespace: str, places: Mapping[str, Place]) -> Place:
    return places.get(namespace) or Place(service=service_name(namespace))


def table_name(dataset: Dataset, places: Mapping[str, Place]) -> TableName:
    place = place_of(dataset.namespace, places)
    is_path = dataset.type == "FILE" or dataset.namespace == "file"
    *parents, table = (dataset.name,) if is_path else split_name(dataset.name)
    database = parents.pop(0) if len(parents) > 1 else place.database
    if dataset.namespace not in places:  # a connector would not escape them
        parents = [part.replace("%", "%25").replace("/", "%2F") for part in parents]
    schema = "/".join(parents) or "default"
    return TableName(*map(entity_name, (place.service, database, schema, table)))
