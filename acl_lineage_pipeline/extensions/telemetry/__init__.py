from ._extension import TelemetryExtension

__all__ = ["TelemetryExtension"]
