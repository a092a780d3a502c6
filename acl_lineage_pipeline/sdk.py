"""For a host that has an OpenTelemetry `LoggerProvider`."""

import contextlib
import os
import sys
import time
from collections.abc import Mapping, Sequence, Sized
from concurrent import futures
from functools import partial
from types import FrameType
from typing import TYPE_CHECKING, Any

from ._config.defaults import default_config
from ._service.embedding import Pipeline, Row
from ._service.inbox import Offer
from ._service.runner import CLOSE_SECONDS
from .errors import InvalidFact
from .facts import Fact
from .records import EVENT_NAME, _as_json, decode, decode_record, encode_payload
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
_EXPORT_SECONDS = 30.0
_LOOK_SECONDS = 0.002


class LineageLogProcessor(LogRecordProcessor):
    """Hands lineage records to `pipeline`, which it closes at shutdown.

    It never waits and never raises: what finds no room is counted as `lost_queue`.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline

    def on_emit(self, log_record: Any) -> None:
        """Hand the record over if it is a fact."""
        _hand_over(self.pipeline, log_record)

    def force_flush(self, timeout_millis: float = 30_000) -> bool:
        """True once the facts so far have been delivered, or are in a stored queue."""
        return self.pipeline._flush_or_store(timeout_millis / 1000)

    def shutdown(self, timeout_millis: float = 30_000, **_: object) -> None:
        """Close the pipeline, which takes two seconds at most."""
        self.pipeline._close_within(timeout_millis / 1000)


class LineageLogExporter(LogRecordExporter):
    """The log exporter that `OTEL_LOGS_EXPORTER=acl_lineage` names.

    Without a `pipeline` it runs the files named in `ACL_LINEAGE_CONFIG`, or else sends through
    `sql` to `OPENLINEAGE_URL`.
    """

    def __init__(self, pipeline: Pipeline | None = None) -> None:
        self.pipeline = pipeline or _from_environment()

    def export(self, batch: Sequence[Any]) -> LogRecordExportResult:
        """Hand the facts over, and behind the SDK's batch processor wait until they are safe.

        That processor takes a return from here for a finished flush. But it also drops records,
        uncounted, while we keep it waiting. So the wait ends as soon as it has more for us.
        """
        for record in batch:
            _hand_over(self.pipeline, record)
        waiting = _records_waiting(sys._getframe(1))
        if waiting is None or self._wait_until_safe(_EXPORT_SECONDS, unless=waiting):
            return LogRecordExportResult.SUCCESS
        return LogRecordExportResult.FAILURE

    def force_flush(self, timeout_millis: float = 30_000) -> bool:
        """True once the facts so far have been delivered, or are in a stored queue."""
        return self.pipeline._flush_or_store(timeout_millis / 1000)

    def shutdown(self, timeout_millis: float = 30_000, **_: object) -> None:
        """Deliver what the timeout allows, and close the pipeline."""
        deadline = time.monotonic() + timeout_millis / 1000
        self._wait_until_safe(timeout_millis / 1000 - CLOSE_SECONDS)
        self.pipeline._close_within(max(0.0, deadline - time.monotonic()))

    def _wait_until_safe(self, seconds: float, unless: Sized = ()) -> bool:
        deadline, safe = time.monotonic() + seconds, self.pipeline._until_safe()
        while not (len(unless) or safe.done()) and time.monotonic() < deadline:
            futures.wait([safe], _LOOK_SECONDS)
        if safe.cancel():
            return bool(len(unless))
        return not safe.exception() and safe.result()


def _records_waiting(caller: FrameType) -> Sized | None:
    """The queue of the batch processor that calls, or `None` if another kind of caller does."""
    processor = caller.f_locals.get("self")
    if "Batch" not in type(processor).__name__:
        return None
    queue = getattr(processor, "_queue", ())  # should an SDK rename it, we wait regardless
    return queue if isinstance(queue, Sized) else ()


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
    config = default_config()
    del config["receivers"], config["service"]["pipelines"]["logs"]["receivers"]
    return Pipeline.from_dict(config)


def _hand_over(pipeline: Pipeline, wrapped: Any) -> None:
    """On the host's thread: only look and copy. Nothing here logs, so nothing can loop."""
    try:
        record = wrapped.log_record
        attributes, body = record.attributes, record.body
        name = record.event_name or (attributes.get("event.name") if attributes else None)
        if not (name == EVENT_NAME if name else _may_be_fact(body)):
            pipeline._ignore()
            return
        if not isinstance(body, str) and isinstance(body, Mapping):
            body = _as_json(body)  # the host may change its mapping once we return
        time_ns = record.timestamp or record.observed_timestamp
        read = partial(_decode, name, body, time_ns, attributes, wrapped.resource)
        offer = Offer(read, len(body) if isinstance(body, (str, bytes)) else 0)
    except Exception as error:
        offer = Offer(partial(_unreadable, type(error).__name__), 0)
    with contextlib.suppress(Exception):  # the interpreter is exiting
        pipeline._offer(offer)


def _decode(
    name: str | None, body: Any, time_ns: int, attributes: Any, resource: Any, limits: Limits
) -> Fact | None:
    """On our thread, since the SDK's attributes are slow to look into."""
    attributes = attributes or {}
    shared = resource.attributes if resource else {}
    node = attributes.get("acl.node") or shared.get("acl.node") or shared.get("service.instance.id")
    return decode_record(
        name, body, limits, time_ns=time_ns, seq=attributes.get("acl.seq"), node=node
    )


def _may_be_fact(body: object) -> bool:
    if isinstance(body, str):
        return '"event_type' in body
    if isinstance(body, bytes):
        return b'"event_type' in body
    return isinstance(body, Mapping) and ("payload" in body or "datasets" in body)


def _unreadable(cause: str, _limits: Limits) -> Fact:
    raise InvalidFact(f"the record cannot be read ({cause})")
