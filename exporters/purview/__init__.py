"""Microsoft Purview, through its Data Map API or an OpenLineage front of the user's own."""

from ._exporter import PurviewExporter

__all__ = ["PurviewExporter"]
