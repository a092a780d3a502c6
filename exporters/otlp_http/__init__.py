from ._exporter import OtlpHttpExporter

__all__ = ["OtlpHttpExporter"]
