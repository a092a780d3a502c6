"""Ships a duckdb-acl node's lineage facts to data catalogs."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._service.embedding import Pipeline
    from .errors import ConfigError
    from .facts import Fact

__all__ = ["ConfigError", "Fact", "Pipeline"]

_HOMES = {"ConfigError": ".errors", "Fact": ".facts", "Pipeline": "._service.embedding"}


def __getattr__(name: str) -> object:
    # Lazy, so that `acl-lineage --help` does not pay for the whole package.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
