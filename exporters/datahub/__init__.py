"""The `datahub` exporter."""

from ._exporter import DataHubExporter

__all__ = ["DataHubExporter"]
