from ._exporter import DebugExporter

__all__ = ["DebugExporter"]
