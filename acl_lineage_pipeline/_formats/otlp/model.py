"""What the protobuf and JSON readers have in common."""

from collections.abc import Mapping
from typing import Any, NamedTuple

EVENT_NAME_ATTRIBUTE = "event.name"
SEQ_ATTRIBUTE = "acl.seq"
NODE_ATTRIBUTE = "acl.node"
INSTANCE_ATTRIBUTE = "service.instance.id"

OPENLINEAGE_ADVICE = (
    "post it to /api/v1/lineage of the `openlineage` receiver, by default "
    "http://127.0.0.1:5100/api/v1/lineage"
)

# An empty value is two bytes on the wire and dozens in memory, so size alone bounds too little.
MAX_VALUES = 2_000_000
MAX_RECORDS = 1_000_000
# A body is cut below this, which is deep enough for any `max_depth` to see it and refuse it.
MAX_DEPTH = 220


class DecodeError(ValueError):
    """The bytes are not an OTLP logs request; sending them again cannot help."""


class TooLargeError(DecodeError):
    """The request is past a limit."""


class LogRecord(NamedTuple):
    """The parts of a log record that a fact is made of. `problem` says why it is unreadable."""

    event_name: Any = None
    body: Any = None
    time_ns: int | None = None
    seq: Any = None
    node: Any = None
    problem: str | None = None


def node_of_resource(attributes: Mapping[str, Any]) -> Any:
    """`acl.node` wins, because newer SDKs make up a `service.instance.id` in every process."""
    return attributes.get(NODE_ATTRIBUTE) or attributes.get(INSTANCE_ATTRIBUTE)
