from ._exporter import CatalogExporter

__all__ = ["CatalogExporter"]
