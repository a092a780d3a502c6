"""Decodes an OpenLineage event as another producer's fact or, if the settings allow, a node's."""

import contextlib
import hashlib
import uuid

import msgspec
from msgspec.structs import replace

from ...errors import InvalidFact
from ...facts import _UUID, Fact, Parent
from ...facts import _KeptFacet as KeptFacet
from ...settings import Limits
from ..reading import NOT_UTF8, EventSettings, FileEvents, garbles_a_name
from ..spec import PRODUCER
from ..times import parse_time
from . import details, lenient
from . import event_schema as schema
from .event_graph import read_graph
from .facets import FacetSorter, located, one_line
from .payload import FOREIGN_PREFIX, Payload
from .rules import valid_fact

_ENDS = ("COMPLETE", "FAIL", "ABORT")
_STAGES = ("START", "RUNNING", *_ENDS, "OTHER")
_RELAY = EventSettings(keep_facets=("*",))
_read_event = msgspec.json.Decoder(schema.Event).decode


def decode_event(data: bytes, limits: Limits, settings: EventSettings) -> Fact:
    """Decode an event that has passed `check_shape`. Raises `InvalidFact`."""
    if not lenient.has_escaped_nul(data):
        try:
            return _fact_of(data, limits, settings)
        except InvalidFact:
            raise
        except (msgspec.DecodeError, ValueError, RecursionError):
            pass
    fact = _fact_of(msgspec.json.encode(lenient.parse(data)), limits, settings)
    if garbles_a_name(data, fact):
        raise InvalidFact(NOT_UTF8)
    return fact


def relayed_facets(verbatim: str) -> tuple[KeptFacet, ...]:
    """Return the facets of the run and the job that a lossless relay keeps of this event."""
    kept: list[KeptFacet] = []
    # Another instance may have passed on an event that this release would refuse.
    with contextlib.suppress(InvalidFact, msgspec.DecodeError):
        event = _read_event(verbatim)
        if event.run:
            FacetSorter(_RELAY.keep_facets).read(event.run.facets, "run", "run", kept)
        kept += read_graph(event, _RELAY, [], is_a_nodes=False).foreign.facets
    return tuple(kept)


def _fact_of(data: bytes, limits: Limits, settings: EventSettings) -> Fact:
    """Decode an event that is strict JSON."""
    try:
        event = _read_event(data)
    except msgspec.ValidationError as error:
        raise located(error) from None
    time_ns, run = parse_time(event.event_time, "eventTime"), event.run
    if event.job == schema.NULL and (run or event.dataset == schema.NULL):
        raise InvalidFact("`job` is missing" if run else "it has no `job` or `dataset`")
    is_a_nodes = settings.from_node or (
        isinstance(settings, FileEvents) and event.producer == PRODUCER
    )
    sorter, kept = FacetSorter(settings.keep_facets), list[KeptFacet]()
    facets = sorter.read(run.facets, "run", "run", kept) if run else {}
    stage = (event.event_type or "OTHER").upper()
    if event.job != schema.NULL:
        is_a_nodes = is_a_nodes and stage in _ENDS and "duckdb_acl" in facets
    graph = read_graph(event, settings, details.dbt_model_tags(facets), is_a_nodes=is_a_nodes)
    payload = replace(graph.payload)
    if run:
        _add_run(payload, run, stage, facets, is_a_nodes=is_a_nodes)
    if not is_a_nodes:
        payload.event_type = FOREIGN_PREFIX + payload.event_type
        payload.openlineage = replace(
            graph.foreign,
            facets=(*kept, *graph.foreign.facets),
            verbatim=one_line(data.strip()) if "*" in (settings.keep_facets or ()) else "",
            untyped=run is not None and not event.event_type,
        )
    size = len(data) - sorter.dropped_bytes - graph.bytes_dropped
    fact = valid_fact(payload, time_ns, None, "", size, limits)
    if fact.origin:  # it is ours alone as yet, and a copy takes a tenth of the decoding
        object.__setattr__(fact.origin, "_facets_dropped", sorter.dropped + graph.facets_dropped)
    return fact


def _add_run(
    payload: Payload, run: schema.EventRun, stage: str, facets: details.Parsed, *, is_a_nodes: bool
) -> None:
    """Put a run's id and stage into `payload`, and what its parsed `facets` say."""
    if stage not in _STAGES:
        raise InvalidFact(f"`eventType` is not one of {', '.join(_STAGES)}")
    if run.run_id == "":
        raise InvalidFact("`run.runId` is empty")
    payload.event_type, payload.run_id = f"RUN_{stage}", _as_uuid(run.run_id)
    payload.run_details = details.run_details(facets)
    if parent := facets.get("parent") or facets.get("parentRun"):
        payload.parent, payload.root_parent = _parent(parent), _parent(parent.root)
    if own := facets.get("duckdb_acl"):
        payload.approximate |= bool(own.approximate)
        payload.truncated |= bool(own.truncated)
    if own and is_a_nodes:
        payload.client, payload.issuer = own.client or "", own.issuer or ""
        payload.subject, payload.node_group = own.subject or "", own.node_group or ""
        payload.roles = tuple(own.roles or ())


def _as_uuid(run_id: str | int) -> str:
    """Return a run id if it is a UUID, and else the UUID that Marquez derives from it."""
    text = str(run_id)
    if _UUID.fullmatch(text):
        return text
    digest = hashlib.md5(text.encode(), usedforsecurity=False).digest()
    return str(uuid.UUID(bytes=digest, version=3))


def _parent(ancestor: schema.Ancestor | None) -> Parent | None:
    if not (ancestor and ancestor.job and ancestor.run):
        return None
    run_id = _as_uuid(ancestor.run.run_id) if ancestor.run.run_id else ""
    return Parent(ancestor.job.namespace or "", ancestor.job.name or "", run_id)
