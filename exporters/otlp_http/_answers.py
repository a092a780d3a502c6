"""Reading what an OTLP server answers."""

import contextlib

import httpx
import msgspec
from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse


class _PartialSuccess(msgspec.Struct):
    """Protobuf's JSON allows both spellings of each name."""

    rejectedLogRecords: int | None = None
    rejected_log_records: int | None = None
    errorMessage: object = None
    error_message: object = None


class _Response(msgspec.Struct):
    partialSuccess: _PartialSuccess | None = None
    partial_success: _PartialSuccess | None = None


def partial_success(response: httpx.Response) -> tuple[int, str]:
    """How many records of an accepted request were rejected, and why."""
    # Servers mislabel their answers, and no answer is valid in both encodings.
    with contextlib.suppress(DecodeError):
        partial = ExportLogsServiceResponse.FromString(response.content).partial_success
        return partial.rejected_log_records, partial.error_message
    try:
        text = response.content.decode("utf-8-sig", "replace")
        parsed = msgspec.json.decode(text, type=_Response, strict=False)
    except (ValueError, RecursionError):
        return 0, ""
    said = parsed.partialSuccess or parsed.partial_success or _PartialSuccess()
    rejected = said.rejectedLogRecords or said.rejected_log_records or 0
    return rejected, str(said.errorMessage or said.error_message or "")


def readable(response: httpx.Response) -> httpx.Response:
    """The same refusal, with a binary google.rpc.Status turned into its message."""
    if "protobuf" not in response.headers.get("Content-Type", ""):
        return response
    try:
        message = Status.FromString(response.content).message
    except DecodeError:
        return response
    headers = [pair for pair in response.headers.raw if pair[0].lower() == b"retry-after"]
    return httpx.Response(response.status_code, headers=headers, text=message)
