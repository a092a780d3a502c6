"""Reads facts from a file or a pipe, in whichever form its content shows.

JSON Lines, a JSON array, OTLP JSON, CSV and Parquet are read, gzipped or not. JSON may mix a
node's rows with OpenLineage events.
"""

from ._formats.files.outcomes import Outcome
from ._formats.files.reader import FileReader, Position, read_facts

__all__ = ["FileReader", "Outcome", "Position", "read_facts"]
