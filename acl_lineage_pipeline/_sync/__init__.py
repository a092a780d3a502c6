"""Keeping a catalog in step with the model's state.

catalog.py    `CatalogExporter`, the type that the service's commands and lanes work with
exporter.py   `SyncedExporter`, which implements it for a backend with an HTTP API
target.py     `Target`, what such a backend supplies: its names, read, a pure plan, and write
loop.py       the loop that drives a `Target`, with a worked example
"""

from .._delivery.updates import FactUpdate, Refresh, Update
from .catalog import RESTORED, CatalogExporter
from .exporter import SyncedConfig, SyncedExporter
from .target import Difference, Plan, StaleRead, Target, Work

__all__ = [
    "RESTORED",
    "CatalogExporter",
    "Difference",
    "FactUpdate",
    "Plan",
    "Refresh",
    "StaleRead",
    "SyncedConfig",
    "SyncedExporter",
    "Target",
    "Update",
    "Work",
]
