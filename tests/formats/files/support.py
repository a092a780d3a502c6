import io
import json

import duckdb

from acl_lineage_pipeline.facts import Fact
from acl_lineage_pipeline.files import read_facts
from acl_lineage_pipeline.settings import Limits
from tests.support import SAMPLE, sample_facts, sample_rows

FACTS = sample_facts()
LINES = SAMPLE.read_bytes().splitlines(keepends=True)
ROWS = sample_rows()


class Pieces(io.RawIOBase):
    """A pipe that delivers the given pieces one by one."""

    def __init__(self, pieces):
        self._pieces = iter(pieces)

    def read1(self, _size):
        return next(self._pieces, b"")


def dripping(data, size):
    return Pieces(data[start : start + size] for start in range(0, len(data), size))


def read(source, **limits):
    stream = io.BytesIO(source) if isinstance(source, bytes) else source
    return list(read_facts(stream, "f", Limits(**limits)))


def facts_in(outcomes):
    return [outcome for outcome in outcomes if isinstance(outcome, Fact)]


def problems_in(outcomes):
    return [outcome for outcome in outcomes if not isinstance(outcome, Fact)]


def copied_by_duckdb(path, options, columns="*", rows=ROWS):
    """The rows as DuckDB's COPY writes the node's table."""
    with duckdb.connect() as node:
        node.execute(
            "CREATE TABLE events (ts TIMESTAMPTZ, seq BIGINT, node VARCHAR,"
            " event_type VARCHAR, approximate BOOLEAN, payload JSON)"
        )
        node.executemany(
            "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)",
            [
                [row[key] for key in ("ts", "seq", "node", "event_type", "approximate")]
                + [json.dumps(row["payload"], separators=(",", ":"))]
                for row in rows
            ],
        )
        node.execute(f"COPY (SELECT {columns} FROM events) TO '{path}' ({options})")
    return path.read_bytes()
