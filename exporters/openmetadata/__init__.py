"""Lineage and role tags in OpenMetadata."""

from ._exporter import OpenMetadataExporter

__all__ = ["OpenMetadataExporter"]
