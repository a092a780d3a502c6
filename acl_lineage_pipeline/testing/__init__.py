"""For the tests of plugins and hosts: fact builders, and the checks that components must pass."""

from ._builders import dataset, definition, drop, sample_facts, write
from ._exporter import check_exporter
from ._processor import check_processor
from ._receiver import check_receiver

__all__ = [
    "check_exporter",
    "check_processor",
    "check_receiver",
    "dataset",
    "definition",
    "drop",
    "sample_facts",
    "write",
]
