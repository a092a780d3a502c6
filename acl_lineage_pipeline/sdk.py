"""Feeds a pipeline from a host's OpenTelemetry `LoggerProvider`."""

import contextlib
import os
import time
from collections.abc import Mapping, Sequence
from concurrent import futures
from functools import partial
from typing import TYPE_CHECKING, Any

from ._config.defaults import default_config
from ._formats.decode.rows import as_json
from ._service.embedding import Pipeline, Row
from ._service.inbox import PendingRecord
from ._service.runner import CLOSE_SECONDS
from .errors import InvalidFact
from .facts import Fact
from .records import EVENT_NAME, decode, decode_record, encode_payload
from .settings import Limits

try:
    from opentelemetry.sdk.logs import LogRecordProcessor
    from opentelemetry.sdk.logs.export import LogRecordExporter, LogRecordExportResult
except ImportError:
    if not TYPE_CHECKING:  # before 1.46
        from opentelemetry.sdk._logs import LogRecordProcessor
        from opentelemetry.sdk._logs.export import LogRecordExporter, LogRecordExportResult

__all__ = ["LineageLogExporter", "LineageLogProcessor", "emit_row"]

_CONFIG_VARIABLE = "ACL_LINEAGE_CONFIG"


class LineageLogProcessor(LogRecordProcessor):
    """Hands lineage records to `pipeline`, which it closes at shutdown.

    It never waits and never raises: what finds no room is counted as `lost_queue`.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        pipeline._leave_closing_to_the_sdk()

    def on_emit(self, log_record: Any) -> None:
        """Hand the record over if it is a fact."""
        _hand_over(self.pipeline, log_record)

    def force_flush(self, timeout_millis: float = 30_000) -> bool:
        """Return true once the facts so far are delivered, rejected or in a stored queue."""
        return self.pipeline._flush_or_store(timeout_millis / 1000)

    def shutdown(self, timeout_millis: float = 30_000, **_: object) -> None:
        """Close the pipeline, which takes two seconds at most."""
        self.pipeline._close_within(timeout_millis / 1000)


class LineageLogExporter(LogRecordExporter):
    """The log exporter that `OTEL_LOGS_EXPORTER=acl_lineage` names.

    Without a `pipeline` it runs the files named in `ACL_LINEAGE_CONFIG`, or else sends to
    `OPENLINEAGE_URL`.
    """

    def __init__(self, pipeline: Pipeline | None = None) -> None:
        self.pipeline = pipeline or _from_environment()
        self.pipeline._leave_closing_to_the_sdk()

    def export(self, batch: Sequence[Any]) -> LogRecordExportResult:
        """Hand the facts among these records to the pipeline, without waiting for delivery.

        The SDK's batch processor drops records, uncounted, while an export keeps it waiting.
        """
        for record in batch:
            _hand_over(self.pipeline, record)
        return LogRecordExportResult.SUCCESS

    def force_flush(self, timeout_millis: float = 30_000) -> bool:
        """Return true once the facts so far are delivered, rejected or in a stored queue.

        The SDK's batch processor does not call this: its own flush ends with `export`.
        """
        return self.pipeline._flush_or_store(timeout_millis / 1000)

    def shutdown(self, timeout_millis: float = 30_000, **_: object) -> None:
        """Deliver what the timeout allows, and close the pipeline."""
        deadline = time.monotonic() + timeout_millis / 1000
        safe = self.pipeline._until_safe()
        futures.wait([safe], max(0.0, timeout_millis / 1000 - CLOSE_SECONDS))
        safe.cancel()
        self.pipeline._close_within(max(0.0, deadline - time.monotonic()))


def emit_row(logger: Any, row: Row) -> None:
    """Emit a row of `acl_lineage_events()` through an OpenTelemetry logger.

    Raises `InvalidFact` if it is not a valid one.
    """
    fact = row if isinstance(row, Fact) else decode(row)
    attributes = {"acl.seq": fact.seq, "acl.node": fact.node or None}
    logger.emit(
        event_name=EVENT_NAME,
        timestamp=fact.time_ns,
        body=encode_payload(fact).decode(),
        attributes={key: value for key, value in attributes.items() if value is not None},
    )


def _from_environment() -> Pipeline:
    if files := os.environ.get(_CONFIG_VARIABLE):
        return Pipeline.from_yaml(*files.split(os.pathsep))
    return Pipeline.from_dict({"exporters": default_config()["exporters"]})


def _hand_over(pipeline: Pipeline, wrapped: Any) -> None:
    """Copy a log record into the pipeline's inbox if it may be a fact.

    This runs on the host's thread, so it decodes nothing. It never logs, so nothing can loop.
    """
    try:
        record = wrapped.log_record
        attributes, body = record.attributes, record.body
        name = record.event_name or (attributes.get("event.name") if attributes else None)
        if not (name == EVENT_NAME if name else _may_be_fact(body)):
            pipeline._ignore()
            return
        if not isinstance(body, str) and isinstance(body, Mapping):
            body = as_json(body)  # the host may change its mapping once we return
        time_ns = record.timestamp or record.observed_timestamp
        read = partial(_decode, name, body, time_ns, attributes, wrapped.resource)
        pending = PendingRecord(read, len(body) if isinstance(body, (str, bytes)) else 0)
    except Exception as error:
        pending = PendingRecord(partial(_unreadable, type(error).__name__), 0)
    with contextlib.suppress(Exception):  # the interpreter is exiting
        pipeline._add_record(pending)


def _decode(
    name: str | None, body: Any, time_ns: int, attributes: Any, resource: Any, limits: Limits
) -> Fact | None:
    """Turn a copied record into a fact, on our thread, since attributes are slow to read."""
    attributes = attributes or {}
    shared = resource.attributes if resource else {}
    node = attributes.get("acl.node") or shared.get("acl.node") or shared.get("service.instance.id")
    return decode_record(
        name, body, limits, time_ns=time_ns, seq=attributes.get("acl.seq"), node=node
    )


def _may_be_fact(body: object) -> bool:
    """Guess cheaply whether the body of a record with no event name is a fact."""
    if isinstance(body, str):
        return '"event_type' in body
    if isinstance(body, bytes):
        return b'"event_type' in body
    return isinstance(body, Mapping) and ("payload" in body or "datasets" in body)


def _unreadable(cause: str, _limits: Limits) -> Fact:
    raise InvalidFact(f"the record cannot be read ({cause})")
