"""For the tests of plugins and hosts: fact builders, and the check that an exporter must pass."""

from ._builders import dataset, definition, drop, sample_facts, write
from ._contract import check_exporter

__all__ = ["check_exporter", "dataset", "definition", "drop", "sample_facts", "write"]
