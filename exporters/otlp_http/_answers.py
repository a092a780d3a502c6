"""Reading what an OTLP server answers."""

import httpx
import msgspec
from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse

from acl_lineage_pipeline.otlp import CONTENT_TYPES


class _PartialSuccess(msgspec.Struct, rename="camel"):
    rejected_log_records: int = 0
    error_message: str = ""


class _Response(msgspec.Struct, rename="camel"):
    partial_success: _PartialSuccess | None = None


def partial_success(response: httpx.Response) -> tuple[int, str]:
    """How many records of an accepted request were rejected, and why."""
    try:
        if _is_protobuf(response):
            partial = ExportLogsServiceResponse.FromString(response.content).partial_success
            return partial.rejected_log_records, partial.error_message
        parsed = msgspec.json.decode(response.content, type=_Response, strict=False)
    except (DecodeError, ValueError, RecursionError):
        return 0, ""
    said = parsed.partial_success or _PartialSuccess()
    return said.rejected_log_records, said.error_message


def readable(response: httpx.Response) -> httpx.Response:
    """The same refusal, with a binary google.rpc.Status turned into its message."""
    if not _is_protobuf(response):
        return response
    try:
        message = Status.FromString(response.content).message
    except DecodeError:
        return response
    headers = [pair for pair in response.headers.raw if pair[0].lower() == b"retry-after"]
    return httpx.Response(response.status_code, headers=headers, text=message)


def _is_protobuf(response: httpx.Response) -> bool:
    return bool(response.headers.get("Content-Type", "").startswith(CONTENT_TYPES["proto"]))
