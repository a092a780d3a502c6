"""Marquez, through its OpenLineage endpoint and its REST API."""

from ._exporter import MarquezExporter

__all__ = ["MarquezExporter"]
