"""The payload: a fact as it is stored and sent, less its time, `seq` and node.

A node's fact has the node's own form. Another producer's has an `event_type` that no node uses,
such as `OPENLINEAGE_RUN_START`, and the rest under `openlineage`. So a reader that knows only
nodes refuses it and cannot take it for a node's, and a node's payload cannot pass for one.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import attrs
import msgspec

from ...facts import (
    Dataset,
    Edge,
    Fact,
    Job,
    JobDetails,
    Origin,
    Parent,
    RunDetails,
    _DatasetWithFacets,
    _from_values,
    _KeptFacet,
)

EVENT_TYPES = ("RUN_COMPLETE", "RUN_FAIL", "RUN_ABORT", "DATASET", "NAMESPACE", "POLICY")
FOREIGN_PREFIX = "OPENLINEAGE_"
FOREIGN_TYPES = {
    FOREIGN_PREFIX + kind: kind
    for kind in (*EVENT_TYPES[:4], "RUN_START", "RUN_RUNNING", "RUN_OTHER", "JOB")
}
"""From the payload's spelling to the fact's."""
WIRE_TYPES = (*EVENT_TYPES, *FOREIGN_TYPES)
NO_JOB = Job()
_DATASET_FIELDS = tuple(attrs.fields_dict(Dataset))


class Foreign(msgspec.Struct, omit_defaults=True, gc=False):
    """The parts of a payload that only another producer's fact has."""

    producer: str = ""
    processing_type: str = ""
    integration: str = ""
    job_type: str = ""
    facets: tuple[_KeptFacet, ...] = ()
    dataset_facets: tuple[tuple[int, tuple[_KeptFacet, ...]], ...] = ()
    """By index into `datasets`."""
    verbatim: str = ""
    snapshot: bool = False
    untyped: bool = False


class Payload(msgspec.Struct, omit_defaults=True, gc=False):
    event_type: str
    datasets: tuple[Dataset, ...]
    run_id: str = ""
    job: Job | None = None
    parent: Parent | None = None
    root_parent: Parent | None = None
    inputs: tuple[int, ...] = ()
    outputs: tuple[int, ...] = ()
    edges: tuple[Edge, ...] = ()
    approximate: bool = False
    truncated: bool = False
    sql: str = ""
    dialect: str = ""
    client: str = ""
    issuer: str = ""
    subject: str = ""
    node_group: str = ""
    roles: tuple[str, ...] = ()
    made_up_namespace: bool = False
    job_details: JobDetails | None = None
    run_details: RunDetails | None = None
    openlineage: Foreign | None = None


class UnparsedPayload(Payload):
    """A payload whose large parts are still encoded. Every run of a statement repeats them."""

    datasets: msgspec.Raw  # type: ignore[assignment]
    edges: msgspec.Raw = msgspec.Raw()  # type: ignore[assignment]


class GraphParser:
    """Parses a payload's datasets and edges, and gives the runs of one statement the same tuples.

    That saves memory, and lets later steps recognise the statement by identity.
    """

    def __init__(self, decoder: Callable[[Any], Any]) -> None:
        """`decoder` is msgspec's `Decoder` for JSON or for MessagePack."""
        self._datasets = _parsers(decoder(tuple[Dataset, ...]).decode)
        self._edges = _parsers(decoder(tuple[Edge, ...]).decode)

    def parse(self, unparsed: UnparsedPayload) -> Payload:
        """Complete a payload in place, and return it."""
        payload: Payload = unparsed
        datasets, edges = bytes(unparsed.datasets), bytes(unparsed.edges)
        is_run = bool(payload.run_id)
        payload.datasets = self._datasets[is_run](datasets)
        payload.edges = self._edges[is_run](edges) if edges else ()
        return payload


def _parsers(parse: Callable[[bytes], Any]) -> tuple[Callable[[bytes], Any], ...]:
    """Return `parse`, and a version of it that remembers up to 8 MiB of what it was given."""
    short, long = lru_cache(maxsize=2048)(parse), lru_cache(maxsize=64)(parse)
    return parse, lambda t: short(t) if len(t) <= 2048 else long(t) if len(t) <= 65536 else parse(t)


def to_payload(fact: Fact) -> Payload:
    """Convert a fact to its payload, which can be encoded as JSON or MessagePack."""
    payload = Payload(
        fact.event_type,
        fact.datasets,
        fact.run_id,
        fact.job,
        fact.parent,
        fact.root_parent,
        fact.inputs,
        fact.outputs,
        fact.edges,
        fact.approximate,
        fact.truncated,
        fact.sql,
        fact.dialect,
        fact.client,
        fact.issuer,
        fact.subject,
        fact.node_group,
        fact.roles,
        fact._made_up_namespace,
        fact.job_details,
        fact.run_details,
    )
    if (origin := fact.origin) is not None:
        payload.event_type = FOREIGN_PREFIX + fact.event_type
        payload.openlineage = Foreign(
            origin.producer,
            origin.processing_type,
            origin.integration,
            origin.job_type,
            origin._facets,
            tuple(
                [
                    (index, dataset._facets)
                    for index, dataset in enumerate(fact.datasets)
                    if isinstance(dataset, _DatasetWithFacets)
                ]
            ),
            fact._verbatim,
            origin.snapshot,
            origin.untyped,
        )
    return payload


def to_fact(payload: Payload, time_ns: int, seq: int | None, node: str, size: int) -> Fact:
    """Convert a payload that is known to be right to a fact. This checks nothing."""
    values: dict[str, object] = {
        "event_type": payload.event_type,
        "time_ns": time_ns,
        "seq": seq,
        "node": node,
        "run_id": payload.run_id,
        "job": payload.job or NO_JOB,
        "parent": payload.parent,
        "root_parent": payload.root_parent,
        "datasets": payload.datasets,
        "inputs": payload.inputs,
        "outputs": payload.outputs,
        "edges": payload.edges,
        "approximate": payload.approximate,
        "truncated": payload.truncated,
        "sql": payload.sql,
        "dialect": payload.dialect,
        "client": payload.client,
        "issuer": payload.issuer,
        "subject": payload.subject,
        "node_group": payload.node_group,
        "roles": payload.roles,
        "origin": None,
        "job_details": payload.job_details,
        "run_details": payload.run_details,
        "_size": size,
        "_made_up_namespace": payload.made_up_namespace,
        "_checked": None,
        "_verbatim": "",
    }
    if payload.event_type in FOREIGN_TYPES:
        foreign = payload.openlineage or Foreign()
        values["event_type"] = FOREIGN_TYPES[payload.event_type]
        values["_verbatim"] = foreign.verbatim
        values["origin"] = Origin(
            producer=foreign.producer,
            processing_type=foreign.processing_type,
            integration=foreign.integration,
            job_type=foreign.job_type,
            snapshot=foreign.snapshot,
            untyped=foreign.untyped,
            facets=foreign.facets,
        )
        if foreign.dataset_facets:
            values["datasets"] = with_facets(payload.datasets, dict(foreign.dataset_facets))
    return _from_values(values)


def with_facets(
    datasets: tuple[Dataset, ...], facets: dict[int, tuple[_KeptFacet, ...]]
) -> tuple[Dataset, ...]:
    """Give the datasets at the indexes in `facets` those kept facets."""
    return tuple(
        _DatasetWithFacets(
            **{name: getattr(dataset, name) for name in _DATASET_FIELDS}, facets=facets[index]
        )
        if index in facets
        else dataset
        for index, dataset in enumerate(datasets)
    )
