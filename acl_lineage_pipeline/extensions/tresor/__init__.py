"""Exporters' keys from a tresor secrets service."""

from ._extension import TresorExtension

__all__ = ["TresorExtension"]
