"""OTLP requests built with protobuf's own classes, which are the oracle for our readers."""

from google.protobuf import json_format
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord

from tests.support import SAMPLE, sample_facts, sample_rows

LINES = SAMPLE.read_text().splitlines()
ROWS = sample_rows()
FACTS = sample_facts()


def any_value(value):
    match value:
        case dict():
            return AnyValue(kvlist_value={"values": key_values(value)})
        case list():
            return AnyValue(array_value={"values": [any_value(item) for item in value]})
        case None:
            return AnyValue()
    kinds = {bool: "bool", int: "int", float: "double", str: "string", bytes: "bytes"}
    return AnyValue(**{f"{kinds[type(value)]}_value": value})


def key_values(mapping):
    return [KeyValue(key=key, value=any_value(value)) for key, value in mapping.items()]


def record(body, attributes=None, **fields):
    return LogRecord(body=any_value(body), attributes=key_values(attributes or {}), **fields)


def request(log_records, encoding="proto", resource=None, **json_options):
    message = ExportLogsServiceRequest()
    resource_logs = message.resource_logs.add(resource={"attributes": key_values(resource or {})})
    resource_logs.scope_logs.add(log_records=log_records)
    if encoding == "json":
        return json_format.MessageToJson(message, indent=None, **json_options).encode()
    return message.SerializeToString()


def sized(number, content):
    """One length-delimited field, for what protobuf itself would refuse to write."""
    size, length = len(content), bytearray()
    while size > 0x7F:
        length.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([number << 3 | 2, *length, size]) + content


def raw_request(*serialized_records):
    return sized(1, sized(2, b"".join(sized(2, content) for content in serialized_records)))
