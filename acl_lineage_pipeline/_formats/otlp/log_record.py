"""The parts of a log record that a fact is made of, whether it came as protobuf or as JSON."""

from collections.abc import Mapping
from typing import Any, NamedTuple

EVENT_NAME_ATTRIBUTE = "event.name"
SEQ_ATTRIBUTE = "acl.seq"
NODE_ATTRIBUTE = "acl.node"
INSTANCE_ATTRIBUTE = "service.instance.id"
WANTED_ATTRIBUTES = (EVENT_NAME_ATTRIBUTE, SEQ_ATTRIBUTE, NODE_ATTRIBUTE, INSTANCE_ATTRIBUTE)

MAX_RECORDS = 1_000_000


class LogRecord(NamedTuple):
    """One log record, not yet checked. If it is unreadable, `problem` says why."""

    event_name: Any = None
    body: Any = None
    time_ns: int | None = None
    seq: Any = None
    node: Any = None
    problem: str | None = None


def log_record(
    event_name: str | None,
    body: object,
    time_ns: int | None,
    attributes: Mapping[str, Any],
    resource_node: object,
) -> LogRecord:
    """Build a record, taking its `seq`, its node and a missing event name from `attributes`."""
    name = event_name or attributes.get(EVENT_NAME_ATTRIBUTE)
    node = attributes.get(NODE_ATTRIBUTE) or resource_node
    return LogRecord(name, body, time_ns or None, attributes.get(SEQ_ATTRIBUTE), node)


def node_of_resource(attributes: Mapping[str, Any]) -> Any:
    """Return the node that a resource's attributes name.

    `acl.node` wins, because newer SDKs make up a `service.instance.id` in every process.
    """
    return attributes.get(NODE_ATTRIBUTE) or attributes.get(INSTANCE_ATTRIBUTE)
