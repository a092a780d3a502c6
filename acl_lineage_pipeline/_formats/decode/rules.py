"""Checks a parsed payload and turns it into a `Fact`.

No message quotes a value: processors have not yet stripped what must not leave.
"""

import hashlib
import re
from typing import NamedTuple

import attrs
import msgspec
from msgspec.structs import replace

from ..._memo import Memo, graph_key
from ...errors import InvalidFact
from ...facts import _UUID, Dataset, Fact, Job
from ...settings import Limits
from ..connection_strings import clean_name
from .credentials import cut_credentials_of_jobs, without_credentials
from .payload import EVENT_TYPES, FOREIGN_TYPES, NO_JOB, Foreign, Payload, to_fact
from .sizes import check_graph, check_run

ROLE_TAG_PREFIX = "acl.role."
_BELOW_CLUSTER = re.compile(r"/(?:source/.*|function)$")
_SLOTS = {"run", "job", "facets", "inputFacets", "outputFacets"}
_read_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_read_value = msgspec.json.Decoder(msgspec.Raw).decode


class _CheckedGraph(NamedTuple):
    """The datasets of a payload whose datasets and edges have passed `limits`."""

    datasets: tuple[Dataset, ...]
    had_credentials: bool
    items: int
    limits: Limits


_checked_graphs: Memo[_CheckedGraph] = Memo()


def valid_fact(
    payload: Payload, time_ns: int, seq: int | None, node: str, size: int, limits: Limits
) -> Fact:
    """Check a payload of `size` bytes, cut its credentials, and return it as a fact.

    A source or a job that the sender left unnamed gets a name. Raises `InvalidFact`.
    """
    kind = FOREIGN_TYPES.get(payload.event_type)
    foreign = None if kind is None else payload.openlineage or Foreign()
    kind = kind or payload.event_type
    if foreign is None and kind not in EVENT_TYPES:
        shown = f" {kind}" if re.fullmatch(r"[A-Z_]{1,32}", kind) else ""
        raise InvalidFact(f"unknown event_type{shown}; known: {', '.join(EVENT_TYPES)}")
    graph = _checked_graph(payload, size, limits, is_foreign=foreign is not None)
    payload.datasets = graph.datasets
    if (cut_credentials_of_jobs(payload) or graph.had_credentials) and foreign:
        foreign.verbatim = ""
    check_run(payload, size, graph.items, limits)
    if kind == "DATASET":
        if not payload.outputs:
            raise InvalidFact("a DATASET fact needs `outputs` to say which dataset it defines")
    elif kind not in ("NAMESPACE", "POLICY"):
        if kind != "JOB" and not _UUID.fullmatch(payload.run_id):
            raise InvalidFact("`run_id` is not a UUID")
        job = payload.job or NO_JOB
        if not (job.namespace and job.name):
            payload.made_up_namespace |= not job.namespace
            payload.job = Job(
                job.namespace or _job_namespace(payload), job.name or _job_name(payload)
            )
    if foreign:
        foreign.producer = clean_name(foreign.producer)
    fact = to_fact(payload, time_ns, seq, node, size)
    fact.__dict__["_checked"] = limits
    return fact


def _checked_graph(given: Payload, size: int, limits: Limits, *, is_foreign: bool) -> _CheckedGraph:
    """Check and clean a payload's datasets and edges, unless an earlier run had the same."""
    is_source = given.event_type == "NAMESPACE"
    key = graph_key(given), is_source, is_foreign
    if (known := _checked_graphs.get(key)) and known.limits is limits:
        return known
    payload = replace(given, datasets=without_credentials(given.datasets))
    had_credentials = payload.datasets is not given.datasets
    if is_source:
        _name_source(payload)
    for position, dataset in enumerate(payload.datasets):
        if not dataset.namespace.strip():
            raise InvalidFact(f"datasets[{position}] has no namespace")
        if not dataset.name.strip():
            raise InvalidFact(f"datasets[{position}] has no name")
    _check_indices(payload)
    items, datasets = check_graph(payload, size, limits), payload.datasets
    if is_foreign and any(dataset.tags for dataset in datasets):
        datasets = tuple(map(_without_grants, datasets))
    checked = _CheckedGraph(datasets, had_credentials, items, limits)
    return _checked_graphs.keep(key, checked, size, given) if given.run_id else checked


def check_kept_json(foreign: Foreign) -> None:
    """Refuse a kept facet or event that is not one line of JSON, since it is sent on as it is."""
    facets = [*foreign.facets, *[each for _, kept in foreign.dataset_facets for each in kept]]
    try:
        for facet in facets:
            _read_value(facet.json)
        if foreign.verbatim:
            _read_object(foreign.verbatim)
    except (ValueError, RecursionError):
        raise InvalidFact("`openlineage` holds a facet or an event that is not JSON") from None
    texts = [foreign.verbatim, *[facet.json for facet in facets]]
    if any("\n" in text or "\r" in text for text in texts):
        raise InvalidFact("`openlineage` holds a facet or an event that is not on one line")
    if any(facet.slot not in _SLOTS for facet in facets):
        raise InvalidFact("`openlineage` holds a facet for no known place")


def _without_grants(dataset: Dataset) -> Dataset:
    """Remove the role tags from another producer's dataset, since only a node states grants."""
    tags = tuple(tag for tag in dataset.tags if not tag.key.lower().startswith(ROLE_TAG_PREFIX))
    return dataset if len(tags) == len(dataset.tags) else attrs.evolve(dataset, tags=tags)


def _name_source(payload: Payload) -> None:
    if not payload.datasets:
        raise InvalidFact("a NAMESPACE fact needs the source in `datasets`")
    source, *others = payload.datasets
    if not source.name:
        alias = source.namespace.rstrip("/").rpartition("/")[2]
        payload.datasets = (attrs.evolve(source, name=alias), *others)


def _check_indices(payload: Payload) -> None:
    count = len(payload.datasets)
    for name, indices in (("inputs", payload.inputs), ("outputs", payload.outputs)):
        for index in indices:
            if not 0 <= index < count:
                raise _out_of_range(f"{name}[{indices.index(index)}]", index, count)
    for edge in payload.edges:
        if not (0 <= edge.source < count and 0 <= edge.target < count):
            end = "target" if 0 <= edge.source < count else "source"
            place = f"edges[{payload.edges.index(edge)}].{end}"
            raise _out_of_range(place, getattr(edge, end), count)


def _out_of_range(place: str, index: int, count: int) -> InvalidFact:
    return InvalidFact(f"{place} is {index}, out of range for {count} datasets")


def _job_namespace(payload: Payload) -> str:
    # A source's own address may have to be stripped later, so it never names the job.
    ours = (
        _BELOW_CLUSTER.sub("", dataset.namespace)
        for dataset in sorted(payload.datasets, key=lambda dataset: dataset.physical)
        if not dataset.physical or dataset.namespace.startswith("acl://")
    )
    return f"{next(ours, 'acl')}/client/{payload.client or 'unknown'}"


def _job_name(payload: Payload) -> str:
    from ..._sql.lexer import normalize

    basis = normalize(payload.sql) or repr([dataset.id for dataset in payload.datasets])
    return f"sql:{hashlib.sha256(basis.encode()).hexdigest()[:16]}"
