"""The payload as it is on the wire, and the checks that make it a `Fact`."""

import hashlib
import re

import attrs
import msgspec

from ..errors import InvalidFact
from ..facts import _UUID, Dataset, Edge, Fact, Field, Job, Parent
from ..settings import Limits

EVENT_TYPES = ("RUN_COMPLETE", "RUN_FAIL", "RUN_ABORT", "DATASET", "NAMESPACE")
_NO_JOB = Job()
_BELOW_CLUSTER = re.compile(r"/(?:source/.*|function)$")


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


def to_payload(fact: Fact) -> Payload:
    return Payload(*[getattr(fact, name) for name in Payload.__struct_fields__])


def to_fact(payload: Payload, time_ns: int, seq: int | None, node: str, size: int) -> Fact:
    return Fact(
        event_type=payload.event_type,
        time_ns=time_ns,
        seq=seq,
        node=node,
        run_id=payload.run_id,
        job=payload.job or _NO_JOB,
        parent=payload.parent,
        root_parent=payload.root_parent,
        datasets=payload.datasets,
        inputs=payload.inputs,
        outputs=payload.outputs,
        edges=payload.edges,
        approximate=payload.approximate,
        truncated=payload.truncated,
        sql=payload.sql,
        dialect=payload.dialect,
        client=payload.client,
        issuer=payload.issuer,
        subject=payload.subject,
        node_group=payload.node_group,
        roles=payload.roles,
        size=size,
    )


def check_and_complete(payload: Payload, limits: Limits) -> None:
    """Refuse a wrong payload; name the source or the job where the sender did not.

    No message quotes a value: processors have not yet stripped what must not leave.
    """
    kind = payload.event_type
    if kind not in EVENT_TYPES:
        shown = f" {kind}" if re.fullmatch(r"[A-Z_]{1,32}", kind) else ""
        raise InvalidFact(f"unknown event_type{shown}; known: {', '.join(EVENT_TYPES)}")
    if kind == "NAMESPACE":
        _name_source(payload)
    _check_datasets(payload.datasets, limits)
    _check_indices(payload, limits)
    if kind == "DATASET" and not payload.outputs:
        raise InvalidFact("a DATASET fact needs `outputs` to say which dataset it defines")
    if kind.startswith("RUN_"):
        if not _UUID.fullmatch(payload.run_id):
            raise InvalidFact("`run_id` is not a UUID")
        job = payload.job or _NO_JOB
        if not (job.namespace and job.name):
            payload.job = Job(
                job.namespace or _job_namespace(payload), job.name or _job_name(payload)
            )


def _name_source(payload: Payload) -> None:
    if not payload.datasets:
        raise InvalidFact("a NAMESPACE fact needs the source in `datasets`")
    source, *others = payload.datasets
    if not source.name:
        alias = source.namespace.rstrip("/").rpartition("/")[2]
        payload.datasets = (attrs.evolve(source, name=alias), *others)


def _check_datasets(datasets: tuple[Dataset, ...], limits: Limits) -> None:
    fields = tags = 0
    for position, dataset in enumerate(datasets):
        if not dataset.namespace.strip():
            raise InvalidFact(f"datasets[{position}] has no namespace")
        if not dataset.name.strip():
            raise InvalidFact(f"datasets[{position}] has no name")
        if dataset.schema:
            fields += _count_fields(dataset.schema, position, 1, limits)
        tags += len(dataset.tags)
    for what, count in (("datasets", len(datasets)), ("fields", fields), ("tags", tags)):
        if count > limits.max_items:
            raise InvalidFact(f"{count} {what} is over max_items ({limits.max_items})")


def _count_fields(fields: tuple[Field, ...], position: int, depth: int, limits: Limits) -> int:
    if depth > limits.max_depth:
        raise InvalidFact(
            f"datasets[{position}].schema is nested deeper than max_depth ({limits.max_depth})"
        )
    count = len(fields)
    for field in fields:
        if not field.name:
            raise InvalidFact(f"datasets[{position}].schema has a field with no name")
        if field.fields:
            count += _count_fields(field.fields, position, depth + 1, limits)
    return count


def _check_indices(payload: Payload, limits: Limits) -> None:
    count = len(payload.datasets)

    def out_of_range(place: str, index: int) -> InvalidFact:
        return InvalidFact(f"{place} is {index}, out of range for {count} datasets")

    for name, indices in (("inputs", payload.inputs), ("outputs", payload.outputs)):
        if len(indices) > limits.max_items:
            raise InvalidFact(f"{len(indices)} {name} is over max_items ({limits.max_items})")
        for position, index in enumerate(indices):
            if not 0 <= index < count:
                raise out_of_range(f"{name}[{position}]", index)
    if len(payload.edges) > limits.max_items:
        raise InvalidFact(f"{len(payload.edges)} edges is over max_items ({limits.max_items})")
    for position, edge in enumerate(payload.edges):
        if not 0 <= edge.source < count:
            raise out_of_range(f"edges[{position}].source", edge.source)
        if not 0 <= edge.target < count:
            raise out_of_range(f"edges[{position}].target", edge.target)


def _job_namespace(payload: Payload) -> str:
    # A source's own address may have to be stripped later, so it never names the job.
    ours = (
        _BELOW_CLUSTER.sub("", dataset.namespace)
        for dataset in sorted(payload.datasets, key=lambda dataset: dataset.physical)
        if not dataset.physical or dataset.namespace.startswith("acl://")
    )
    return f"{next(ours, 'acl')}/client/{payload.client or 'unknown'}"


def _job_name(payload: Payload) -> str:
    from ..sqltext import normalize

    basis = normalize(payload.sql) or repr([dataset.id for dataset in payload.datasets])
    return f"sql:{hashlib.sha256(basis.encode()).hexdigest()[:16]}"
