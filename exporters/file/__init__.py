from ._exporter import FileExporter

__all__ = ["FileExporter"]
