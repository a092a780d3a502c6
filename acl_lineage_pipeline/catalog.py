"""The embedded catalog: writing its file, and asking it."""

from ._catalog.reader import Catalog
from ._catalog.writer import CatalogWriter

__all__ = ["Catalog", "CatalogWriter"]
