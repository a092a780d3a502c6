"""Lineage as Purview draws it, with process assets whose `columnMapping` is JSON in a string."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import attrs
import msgspec

from acl_lineage_pipeline._model import ShownLineage
from acl_lineage_pipeline._model.digests import digest
from acl_lineage_pipeline.facts import DatasetId

from ._assets import Entity, Ref
from ._tables import cut_bytes
from ._types import MAX_NAME_BYTES, MAX_VALUE_BYTES, PROCESS

_DEFINITION = "acl-lineage://definition/"
_PAIR_BYTES = len('{"Source":,"Sink":},')
_DATASET_BYTES = len('{"DatasetMapping":{"Source":,"Sink":},"ColumnMapping":[]},')

_Pairs = Mapping[Ref, list[tuple[str, str]]]
"""For each source, its columns and the output's columns that they feed."""


class ProcessEdge(NamedTuple):
    """An edge into a process's output, between two columns or from a whole source."""

    source: Ref
    source_column: str = ""
    column: str = ""


class _Pair(msgspec.Struct, rename="pascal"):
    source: str
    sink: str


class _Mapping(msgspec.Struct, rename="pascal"):
    dataset_mapping: _Pair
    column_mapping: list[_Pair]


def is_definition(process: Entity) -> bool:
    return process.ref.qualified_name.startswith(_DEFINITION)


def job_of(process: Entity) -> tuple[str, str]:
    """Return the namespace and name of a process's job, without the number of its part."""
    name, part = process.text("name"), process.ref.qualified_name.rpartition("/")[2]
    return process.text("acl_namespace"), name.removesuffix(f" ({part})" * (part != "1"))


def edges_of(process: Entity) -> set[ProcessEdge]:
    """Return the edges that a process draws. A mapping from a non-input draws nothing."""
    try:
        mappings = msgspec.json.decode(process.text("columnMapping") or "[]", type=list[_Mapping])
    except (msgspec.DecodeError, RecursionError):
        mappings = []
    inputs = {ref.qualified_name: ref for ref in process.inputs}
    return {ProcessEdge(ref) for ref in process.inputs} | {
        ProcessEdge(source, pair.source, pair.sink)
        for mapping in mappings
        if (source := inputs.get(mapping.dataset_mapping.source))
        for pair in mapping.column_mapping
    }


def processes(
    lineage: ShownLineage, dataset: DatasetId, output: Ref, edges: Iterable[ProcessEdge]
) -> list[Entity]:
    """Build the processes that draw a lineage: one, or several parts if its mapping is large.

    A definition's are named after the dataset, so that the next definition replaces them. A write's
    are named after the job and its edges, so that all runs of one statement share them, and two
    statements of one job do not.
    """
    pairs, job = _pairs(edges), lineage.job
    if job is None:
        prefix = f"{_DEFINITION}{digest(dataset).hex()}/"
        namespace, name = dataset[0], f"definition of {dataset[1]}"
    else:
        content = [job, output._asdict(), [(ref._asdict(), pairs[ref]) for ref in pairs]]
        prefix = f"acl-lineage://job/{digest(content).hex()}/"
        namespace, name = job.namespace, job.name or "statement"
    accuracy = "approximate" if lineage.approximate else "exact"
    about = {
        "acl_namespace": namespace,
        "acl_sql": cut_bytes(lineage.sql, MAX_VALUE_BYTES),
        "acl_accuracy": "truncated" if lineage.truncated else accuracy,
    }
    parts = []
    for number, part in enumerate(_split(pairs, output), 1):
        title = cut_bytes(name, MAX_NAME_BYTES - 16) + f" ({number})" * (number > 1)
        attributes = about | {"name": title, "columnMapping": _mapping(part, output)}
        inputs = frozenset(pairs if number == 1 else part)
        ref = Ref(PROCESS, f"{prefix}{number}")
        parts.append(Entity(ref, attributes, inputs=inputs, output=output))
    return parts


def remaining_edges(process: Entity, goes: Callable[[ProcessEdge], bool]) -> set[ProcessEdge]:
    """Return the edges of a process that `goes` refuses, and their sources' table edges."""
    left = {edge for edge in edges_of(process) if not goes(edge)}
    return left | {ProcessEdge(edge.source) for edge in left}


def with_edges(process: Entity, edges: set[ProcessEdge]) -> Entity:
    """Return the process with only these of its edges, and without SQL if a source has gone."""
    if edges == edges_of(process) or process.output is None:
        return process
    pairs = _pairs(edges)
    mapping = _mapping({ref: columns for ref, columns in pairs.items() if columns}, process.output)
    attributes = {**process.attributes, "columnMapping": mapping}
    if pairs.keys() != process.inputs:
        attributes["acl_sql"] = ""  # it names a source that has gone
    return attrs.evolve(process, attributes=attributes, inputs=frozenset(pairs))


def _pairs(edges: Iterable[ProcessEdge]) -> _Pairs:
    """Group edges by source, as sorted pairs of a source column and an output column."""
    pairs: dict[Ref, list[tuple[str, str]]] = {}
    for edge in sorted(set(edges), key=lambda edge: (edge.source.qualified_name, *edge[1:])):
        columns = pairs.setdefault(edge.source, [])
        if edge.column:
            columns.append((edge.source_column, edge.column))
    return pairs


def _split(pairs: _Pairs, output: Ref) -> Iterator[_Pairs]:
    """Split column pairs into at least one part, each of whose mappings fits in an attribute."""
    part: dict[Ref, list[tuple[str, str]]] = defaultdict(list)
    size = 1
    for source, columns in pairs.items():
        heading = _DATASET_BYTES + _size(source.qualified_name, output.qualified_name)
        for pair in columns:
            cost = _PAIR_BYTES + _size(*pair)
            if part and size + cost + (0 if source in part else heading) > MAX_VALUE_BYTES:
                yield part
                part, size = defaultdict(list), 1
            size += cost + (0 if source in part else heading)
            part[source].append(pair)
    yield part


def _size(*texts: str) -> int:
    """Return the bytes that these texts take as JSON strings."""
    return sum(len(msgspec.json.encode(text)) for text in texts)


def _mapping(part: _Pairs, output: Ref) -> str:
    """Encode column pairs as the JSON text of a `columnMapping` attribute."""
    mappings = [
        _Mapping(_Pair(source.qualified_name, output.qualified_name), [_Pair(*p) for p in pairs])
        for source, pairs in part.items()
    ]
    return msgspec.json.encode(mappings).decode()
