from ._exporter import MarquezExporter

__all__ = ["MarquezExporter"]
