"""How a fact's names are spelled in OpenMetadata."""

import functools
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple
from urllib.parse import unquote

from acl_lineage_pipeline._formats.reading import is_virtual
from acl_lineage_pipeline._model.datasets import shortened, split_name
from acl_lineage_pipeline._model.digests import short_hash
from acl_lineage_pipeline._model.names import is_file, quoted
from acl_lineage_pipeline.facts import Dataset

from ._api import DATABASE_SERVICES, Json
from ._config import Place

OURS = "acl-lineage:"
"""How the `sourceHash` of our tables and pipelines starts."""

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
    """Replace what OpenMetadata forbids in a name with `__reserved__<word>__`."""
    return _FORBIDDEN.sub(lambda found: f"__reserved__{_WORDS[found[0]]}__", name) or "-"


def unescape(name: str) -> str:
    return _ESCAPE.sub(lambda found: _CHARACTERS[found[1]], name)


@functools.lru_cache(maxsize=1024)
def entity_name(name: str) -> str:
    """Escape a name, and shorten it to OpenMetadata's limit."""
    return shortened(escape(name), _MAX_NAME)


def fqn(*names: str) -> str:
    """Join escaped names into a fully qualified name, quoting those that hold a dot."""
    return ".".join(f'"{name}"' if "." in name else name for name in names)


def service_name(namespace: str) -> str:
    """Return our service's name for a namespace, such as `acl_prod` for `acl://prod`.

    If that spelling loses characters, a hash keeps the names apart.
    """
    name = re.sub(r"[^A-Za-z0-9-]+", "_", namespace)
    if _PLAIN_NAMESPACE.fullmatch(namespace):
        return entity_name(name)
    return f"{name[:100]}_{short_hash(namespace)}"


class TableName(NamedTuple):
    """The four names of a table, escaped."""

    service: str
    database: str
    schema: str
    table: str

    @property
    def fqn(self) -> str:
        return fqn(*self)


class Prerequisite(NamedTuple):
    """An entity that must exist before a table, a label or a run can refer to it."""

    collection: str
    name: str
    body: Json
    """What it is created with."""
    may_restore: bool = True


def place_of(namespace: str, places: Mapping[str, Place]) -> Place:
    """Return a namespace's entry in `namespaces`, or else our own service for it."""
    return places.get(namespace) or Place(service=service_name(namespace))


def is_connectors_cluster(namespace: str, places: Mapping[str, Place]) -> bool:
    """Return whether `namespaces` puts a node's virtual tables into a connector's service."""
    return namespace in places and is_virtual(namespace)


def table_name(dataset: Dataset, places: Mapping[str, Place]) -> TableName:
    """Return the service, database, schema and table under which a dataset is stored."""
    place = place_of(dataset.namespace, places)
    is_path = dataset.namespace == "file" or (dataset.type in ("", "FILE") and is_file(dataset))
    *parents, table = (dataset.name,) if is_path else split_name(dataset.name)
    database = parents.pop(0) if len(parents) > 1 else place.database
    if dataset.namespace not in places:  # a connector would not escape them
        parents = [part.replace("%", "%25").replace("/", "%2F") for part in parents]
    # The node's own connector names a nested schema `raw.eu`.
    separator = "." if is_connectors_cluster(dataset.namespace, places) else "/"
    schema = separator.join(parents) or "default"
    return TableName(*map(entity_name, (place.service, database, schema, table)))


def dataset_of(
    table: Json, namespaces: Iterable[str], places: Mapping[str, Place]
) -> Dataset | None:
    """Find a dataset in one of `namespaces` that `table_name` would map to this table."""
    name = table["fullyQualifiedName"]
    _, database, schema, last = map(unescape, split_name(name))
    for namespace in namespaces:
        schemas = [schema] if namespace in places else list(map(unquote, schema.split("/")))
        parts = [database, *schemas, last]
        spellings = (".".join(map(quoted, each)) for each in ([last], parts[1:], parts))
        for kind, spelling in (("", last), *(("TABLE", each) for each in spellings)):
            dataset = Dataset(namespace=namespace, name=spelling, type=kind, physical=True)
            if table_name(dataset, places).fqn == name:
                return dataset
    return None


def service_entity(collection: str, name: str, namespace: str) -> Prerequisite:
    """Describe the custom database or pipeline service that we create for a namespace."""
    kind = "CustomDatabase" if collection == DATABASE_SERVICES else "CustomPipeline"
    body = {"name": name, "displayName": namespace or name, "serviceType": kind}
    return Prerequisite(collection, fqn(name), body | {"connection": {"config": {"type": kind}}})


def database_service(namespace: str, places: Mapping[str, Place]) -> Prerequisite:
    """Describe a namespace's service. If it is a connector's, we never restore it."""
    name = entity_name(place_of(namespace, places).service)
    service = service_entity(DATABASE_SERVICES, name, namespace)
    return service._replace(may_restore=namespace not in places)


def schema_entities(
    namespace: str, name: TableName, places: Mapping[str, Place]
) -> tuple[Prerequisite, ...]:
    """Describe a table's service, database and schema, in the order to create them."""
    service, database = database_service(namespace, places), fqn(*name[:2])
    in_service = {"name": name.database, "service": service.name}
    in_database = {"name": name.schema, "database": database}
    return (
        service,
        Prerequisite("databases", database, in_service, service.may_restore),
        Prerequisite("databaseSchemas", fqn(*name[:3]), in_database, service.may_restore),
    )
