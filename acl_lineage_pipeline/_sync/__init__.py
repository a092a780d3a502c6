"""Keeping a catalog in step with the model's state: one loop of read, plan and write."""

from .exporter import Reconcilable, SyncedConfig, SyncedExporter
from .target import Difference, Plan, StaleRead, Target, Work

__all__ = [
    "Difference",
    "Plan",
    "Reconcilable",
    "StaleRead",
    "SyncedConfig",
    "SyncedExporter",
    "Target",
    "Work",
]
