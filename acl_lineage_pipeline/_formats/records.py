"""Decodes one row, payload, log record or OpenLineage event, and encodes one fact."""

import time

import attrs
import msgspec

from ..errors import InvalidFact, NotAFact
from ..facts import Fact
from ..settings import Limits
from .decode import rows
from .decode.events import decode_event
from .decode.payload import Payload, to_payload
from .decode.rules import valid_fact
from .reading import EventSettings, NoLineage
from .times import checked_time, format_time, parse_time

EVENT_NAME = "acl.lineage"
_DEFAULT_LIMITS = Limits()
_DEFAULT_EVENTS = EventSettings()


@attrs.frozen
class Invalid:
    """Input that is wrong, with its place and the reason."""

    place: str
    reason: str


@attrs.frozen
class Ignored:
    """Input that is not lineage, such as an ordinary log line."""

    place: str = ""
    reason: str = ""


class _Row(msgspec.Struct, gc=False):
    ts: str
    seq: int | None
    node: str
    payload: Payload


def decode(
    source: object,
    limits: Limits = _DEFAULT_LIMITS,
    *,
    time_ns: int | None = None,
    seq: object = None,
    node: object = None,
    events: EventSettings | None = _DEFAULT_EVENTS,
) -> Fact:
    """Decode a row, a bare payload or an OpenLineage event, given as JSON or a mapping.

    A row's own `ts`, `seq` and `node` win over the arguments. `events` says how to read an
    event; with `None` an event is not a fact. Raises `InvalidFact`, or its subclass `NotAFact`
    where the input does not claim to be a fact or holds no lineage.
    """
    data = rows.as_json(source)
    payload, row = rows.read(data, limits)
    if payload is None:
        if events is None:
            raise NotAFact("an OpenLineage event, which the `openlineage` receiver takes")
        return decode_event(data, limits, events)
    if not payload.datasets and _was_emptied_by_node(payload):
        raise NoLineage("an operator's statement with no datasets")
    if row.ts is not None and row.ts != "":
        time_ns = parse_time(row.ts)
    else:
        time_ns = checked_time(time_ns) if time_ns else time.time_ns()
    seq = rows.sequence_number(seq if row.seq is None else row.seq)
    name = rows.node_name(row.node or node, limits)
    return valid_fact(payload, time_ns, seq, name, len(data), limits)


def decode_record(
    event_name: str | None,
    body: object,
    limits: Limits = _DEFAULT_LIMITS,
    *,
    time_ns: int | None = None,
    seq: object = None,
    node: object = None,
) -> Fact | None:
    """Decode the fact in a log record, or return `None` if it has none. Raises `InvalidFact`."""
    if event_name and event_name != EVENT_NAME:
        return None
    if not event_name and isinstance(body, str) and body.lstrip("\ufeff \t\r\n")[:1] != "{":
        return None
    try:
        return decode(body, limits, time_ns=time_ns, seq=seq, node=node, events=None)
    except NoLineage:
        return None
    except NotAFact as error:
        if event_name:
            raise InvalidFact(str(error)) from None
        return None


def encode_payload(fact: Fact) -> bytes:
    """Encode a fact as the body of a log record: JSON without its time, `seq` and node."""
    return msgspec.json.encode(to_payload(fact))


def encode_row(fact: Fact) -> bytes:
    """Encode a fact as one line of JSON, as the node's `acl_lineage_events()` has it."""
    return msgspec.json.encode(
        _Row(format_time(fact.time_ns), fact.seq, fact.node, to_payload(fact))
    )


def _was_emptied_by_node(payload: Payload) -> bool:
    """Test for an operator's statement that a node emptied, as `acl_lineage_physical` asks."""
    if payload.inputs or payload.outputs or payload.edges:
        return False
    if payload.event_type in ("RUN_COMPLETE", "RUN_FAIL", "RUN_ABORT") and payload.job:
        return payload.job.name.startswith("physical:")
    return payload.event_type == "DATASET"
