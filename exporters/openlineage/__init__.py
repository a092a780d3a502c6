from ._exporter import OpenLineageExporter

__all__ = ["OpenLineageExporter"]
