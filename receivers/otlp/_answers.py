"""The bodies of OTLP's answers. protobuf is imported only when something is wrong."""

import msgspec

from acl_lineage_pipeline._net.requests import RETRY_SECONDS
from acl_lineage_pipeline.otlp import Encoding

from ._admission import Outcome

_UNAVAILABLE = 14
_INVALID_ARGUMENT = 3
_CODE_OF_HTTP_STATUS = {401: 16, 404: 12, 405: 12, 413: 8, 503: _UNAVAILABLE}


def success(outcome: Outcome, encoding: Encoding) -> bytes:
    if not outcome.rejected:
        return b"{}" if encoding == "json" else b""
    if encoding == "json":
        partial = {"rejectedLogRecords": str(outcome.rejected), "errorMessage": outcome.message}
        return msgspec.json.encode({"partialSuccess": partial})
    from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse

    response = ExportLogsServiceResponse()
    response.partial_success.rejected_log_records = outcome.rejected
    response.partial_success.error_message = outcome.message
    return response.SerializeToString()


def failure(http_status: int, message: str, encoding: Encoding) -> bytes:
    """A google.rpc.Status."""
    code = _CODE_OF_HTTP_STATUS.get(http_status, _INVALID_ARGUMENT)
    if encoding == "json":
        return msgspec.json.encode({"code": code, "message": message})
    from google.rpc.error_details_pb2 import RetryInfo
    from google.rpc.status_pb2 import Status

    status = Status(code=code, message=message)
    if code == _UNAVAILABLE:
        status.details.add().Pack(RetryInfo(retry_delay={"seconds": RETRY_SECONDS}))
    return bytes(status.SerializeToString())
