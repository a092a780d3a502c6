"""Names that Marquez can hold. It answers others with a bare 500, or worse, stores them."""

from collections.abc import Mapping

from acl_lineage_pipeline.cache import short_hash
from acl_lineage_pipeline.datasets import shortened, split_name
from acl_lineage_pipeline.errors import Rejected
from acl_lineage_pipeline.facts import DatasetId
from acl_lineage_pipeline.text import first_line

from ._config import NOT_IN_NAMESPACE, NamespaceConfig

# A PostgreSQL index entry holds 2,704 bytes, and a URL must fit in Jetty's 8 KiB of headers.
_MAX_NAME_BYTES = 1024
_MAX_TYPE_BYTES = 1024
# Marquez looks a dataset up by its first 255 characters, and fails if two share them.
_MAX_CHARACTERS = 255


def dataset_key(dataset: DatasetId, mapping: Mapping[str, NamespaceConfig]) -> DatasetId:
    namespace, name = dataset
    if mapped := mapping.get(namespace):
        namespace = mapped.namespace
        if mapped.database and len(split_name(name)) == 2:
            name = f"{mapped.database}.{name}"
    return namespace_name(namespace), checked_name("dataset", shortened(name, _MAX_CHARACTERS))


def namespace_name(namespace: str) -> str:
    """One bad namespace, once stored, breaks the list of namespaces for every user."""
    safe = NOT_IN_NAMESPACE.sub("_", namespace)
    if safe != namespace:
        safe += f"-{short_hash(namespace)}"
    return shortened(safe or "default", _MAX_CHARACTERS)


def checked_name(kind: str, name: str) -> str:
    if not name.strip():
        raise Rejected(f"Marquez cannot hold a blank {kind} name")
    if len(name.encode()) > _MAX_NAME_BYTES:
        raise Rejected(f"the {kind} name {first_line(name, 60)}… is over {_MAX_NAME_BYTES} bytes")
    return name


def column_name(path: str) -> str:
    if len(path) > _MAX_CHARACTERS:
        raise Rejected(
            f"the column name {first_line(path, 60)}… is over Marquez's limit of "
            f"{_MAX_CHARACTERS} characters"
        )
    return checked_name("column", path)


def column_type(text: str) -> str:
    encoded = text.encode()
    if len(encoded) <= _MAX_TYPE_BYTES:
        return text
    return encoded[:_MAX_TYPE_BYTES].decode(errors="ignore") + "…"
