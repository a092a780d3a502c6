"""Reads rows from Parquet, a few at a time."""

import io
from collections.abc import Iterator
from typing import Any, BinaryIO

from ...component import require
from ...errors import ConfigError
from ...settings import Limits
from ..reading import DecodeError
from ..records import Invalid
from .chunks import CHUNK_BYTES, Chunks
from .outcomes import ROW_COLUMNS, Elements, from_row
from .window import Waiting

MAGIC = b"PAR1"
_BATCH_ROWS = 16


def until_footer(chunks: Chunks) -> Chunks:
    """Yield chunks up to the first pause after Parquet's closing mark."""
    size, ending = 0, b""
    for chunk in chunks:
        if not chunk and size > 2 * len(MAGIC) and ending == MAGIC:
            return
        size, ending = size + len(chunk), (ending + chunk[-len(MAGIC) :])[-len(MAGIC) :]
        yield chunk


def hold(chunks: Chunks, limits: Limits) -> Waiting[BinaryIO]:
    """Gather a piped Parquet file, which is read from its end, in memory.

    Unfiltered facts may reach no disk, so no temporary file is used.
    """
    held = io.BytesIO()
    for chunk in until_footer(chunks):
        if not chunk:
            yield None
        elif held.write(chunk) and held.tell() > limits.max_request_size:
            raise DecodeError(
                "Parquet that is piped or gzipped is held in memory, and this is larger than "
                f"max_request_size ({limits.max_request_size} bytes): name the plain file"
            )
    return held


def elements(stream: BinaryIO, name: str, limits: Limits) -> Elements:
    """Yield the outcome of each row. A damaged row group costs no other."""
    try:
        arrow, parquet = require("pyarrow", "parquet"), require("pyarrow.parquet", "parquet")
    except ConfigError as error:
        raise DecodeError(f"the file is Parquet: {error}") from None
    damage = (arrow.ArrowException, OSError, ValueError, OverflowError)
    try:
        file = parquet.ParquetFile(stream, buffer_size=CHUNK_BYTES, pre_buffer=False)
        columns = [column for column in file.schema_arrow.names if column.lower() in ROW_COLUMNS]
    except damage:  # Arrow's own messages may quote the data
        raise DecodeError("the Parquet file is damaged or cut short") from None
    if "payload" not in map(str.lower, columns):
        raise DecodeError("the Parquet file has no `payload` column")
    last = 0
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        record, last = last + 1, last + group.num_rows
        problem = f"larger than max_fact_size ({limits.max_fact_size} bytes)"
        if group.total_byte_size <= group.num_rows * limits.max_fact_size + CHUNK_BYTES:
            problem = "the Parquet data is damaged"
            try:
                for batch in file.iter_batches(_BATCH_ROWS, [index], columns, use_threads=False):
                    for row in _rows(batch, arrow):
                        yield [from_row(row, f"{name}, record {record}", limits)]
                        record += 1
            except damage:
                pass
        if record <= last:
            yield [Invalid(f"{name}, records {record} to {last}", problem)]


def _rows(batch: Any, arrow: Any) -> Iterator[dict[str, object]]:
    names = [name.lower() for name in batch.schema.names]
    for values in zip(*(_values(column, arrow) for column in batch.columns), strict=True):
        yield dict(zip(names, values, strict=True))


def _values(column: Any, arrow: Any) -> list[object]:
    """Convert a column to JSON values, so that no value that Python lacks costs other rows."""
    if isinstance(column, arrow.ExtensionArray):  # DuckDB's JSON
        column = column.storage
    types = arrow.types
    if types.is_timestamp(column.type):
        column = column.cast(arrow.timestamp(column.type.unit)).cast(arrow.string())
    if types.is_string(column.type) or types.is_large_string(column.type):
        column = column.cast(arrow.large_binary())
    return [
        value.decode(errors="replace") if isinstance(value, bytes) else value
        for value in column.to_pylist()
    ]
