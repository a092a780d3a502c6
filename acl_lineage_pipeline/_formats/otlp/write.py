"""Writes facts as an ExportLogsServiceRequest."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import msgspec

from ...facts import Fact
from ..records import EVENT_NAME, encode_payload
from .log_record import INSTANCE_ATTRIBUTE, SEQ_ATTRIBUTE

_SCOPE = "acl_lineage_pipeline"
_INFO = 9


def _by_node(facts: Iterable[Fact]) -> Iterator[tuple[str, Iterator[Fact]]]:
    # Only neighbours share a resource, so the order stays as it is.
    return groupby(facts, lambda fact: fact.node)


def to_protobuf(facts: Iterable[Fact]) -> bytes:
    from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

    request = ExportLogsServiceRequest()
    for node, run in _by_node(facts):
        resource = request.resource_logs.add()
        if node:
            resource.resource.attributes.add(key=INSTANCE_ATTRIBUTE).value.string_value = node
        scope = resource.scope_logs.add()
        scope.scope.name = _SCOPE
        for fact in run:
            record = scope.log_records.add(
                time_unix_nano=fact.time_ns, event_name=EVENT_NAME, severity_number=_INFO
            )
            record.body.string_value = encode_payload(fact).decode()
            if fact.seq is not None:
                record.attributes.add(key=SEQ_ATTRIBUTE).value.int_value = fact.seq
    return request.SerializeToString()


def to_json(facts: Iterable[Fact]) -> bytes:
    resources = [
        {
            "resource": {"attributes": _attribute(INSTANCE_ATTRIBUTE, "stringValue", node or None)},
            "scopeLogs": [{"scope": {"name": _SCOPE}, "logRecords": [*map(_json_record, run)]}],
        }
        for node, run in _by_node(facts)
    ]
    return msgspec.json.encode({"resourceLogs": resources})


def _json_record(fact: Fact) -> dict[str, Any]:
    return {
        "timeUnixNano": str(fact.time_ns),
        "severityNumber": _INFO,
        "eventName": EVENT_NAME,
        "body": {"stringValue": encode_payload(fact).decode()},
        "attributes": _attribute(SEQ_ATTRIBUTE, "intValue", fact.seq),
    }


def _attribute(key: str, kind: str, value: object) -> list[dict[str, Any]]:
    return [] if value is None else [{"key": key, "value": {kind: str(value)}}]
