"""Turning names into ones that Marquez can hold. It answers others with 500, or breaks on them."""

from collections.abc import Mapping

from acl_lineage_pipeline._model.datasets import shortened, split_name
from acl_lineage_pipeline._model.digests import short_hash
from acl_lineage_pipeline.errors import Rejected
from acl_lineage_pipeline.facts import DatasetId

from ._config import NOT_IN_NAMESPACE, NamespaceConfig

# A PostgreSQL index entry holds 2,704 bytes, and a URL must fit in Jetty's 8 KiB of headers.
_MAX_NAME_BYTES = 1024
_MAX_TYPE_BYTES = 1024
# Marquez looks a dataset up by its first 255 characters, and fails if two share them.
_MAX_CHARACTERS = 255


def dataset_key(dataset: DatasetId, mapping: Mapping[str, NamespaceConfig]) -> DatasetId:
    """Return Marquez's namespace and name for a dataset, after the `namespaces` setting."""
    namespace, name = dataset
    if mapped := mapping.get(namespace):
        namespace = mapped.namespace
        if mapped.database and len(split_name(name)) == 2:
            name = f"{mapped.database}.{name}"
    if not name.strip():
        raise Rejected("Marquez cannot hold a blank dataset name")
    return namespace_name(namespace), shortened(name, _MAX_CHARACTERS)


def namespace_name(namespace: str) -> str:
    """Replace the characters that Marquez forbids in a namespace, adding a hash if any was.

    One bad namespace, once stored, breaks the list of namespaces for every user.
    """
    safe = NOT_IN_NAMESPACE.sub("_", namespace)
    if safe != namespace:
        safe += f"-{short_hash(namespace)}"
    return shortened(safe or "default", _MAX_CHARACTERS)


def job_name(name: str) -> str:
    """Shorten a job's name to what Marquez can index. A blank one becomes `statement`."""
    if len(name.encode()) > _MAX_NAME_BYTES:
        return shortened(name, _MAX_CHARACTERS)
    return name if name.strip() else "statement"


def column_name(name: str) -> str:
    """Shorten a column's name to what Marquez can hold, and quote a blank one."""
    return shortened(name if name.strip() else f'"{name}"', _MAX_CHARACTERS)


def column_type(text: str) -> str:
    """Cut a column's type to what Marquez can index."""
    encoded = text.encode()
    if len(encoded) <= _MAX_TYPE_BYTES:
        return text
    return encoded[:_MAX_TYPE_BYTES].decode(errors="ignore") + "…"
