"""Lineage as Purview draws it: process assets whose `columnMapping` is JSON in a string."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import msgspec

from acl_lineage_pipeline.cache import digest
from acl_lineage_pipeline.facts import Dataset, DatasetId, Fact

from ._assets import Asset
from ._model import MAX_NAME_BYTES, MAX_VALUE_BYTES, PROCESS, Entity, Ref

_Pairs = dict[Ref, list[tuple[str, str]]]
"""For each source, its columns and the output's columns that they feed."""

_PAIR_BYTES = len('{"Source":,"Sink":},')
_DATASET_BYTES = len('{"DatasetMapping":{"Source":,"Sink":},"ColumnMapping":[]},')


def definition_prefix(target: Dataset) -> str:
    return f"acl-lineage://definition/{digest(target.id).hex()}/"


def of_definition(
    fact: Fact, target: Dataset, output: Asset, sources: Mapping[DatasetId, Asset]
) -> list[Entity]:
    """Named after the dataset alone, so that the next definition replaces them."""
    if not sources:
        return []
    about = _about(fact, f"definition of {target.name}", target.namespace)
    pairs = _pairs(fact, target, output, sources)
    return _processes(definition_prefix(target), about, pairs, output.ref)


def of_run(
    fact: Fact, target: Dataset, output: Asset, sources: Mapping[DatasetId, Asset]
) -> list[Entity]:
    """Named after the job and its edges: a write replaces a process's lists, so two statements
    of one job must not share one, while every run of one statement does."""
    pairs = _pairs(fact, target, output, sources)
    prefix = f"acl-lineage://job/{digest([fact.job, output.ref, [*pairs.items()]]).hex()}/"
    about = _about(fact, fact.job.name or "statement", fact.job.namespace)
    return _processes(prefix, about, pairs, output.ref)


def _about(fact: Fact, name: str, namespace: str) -> dict[str, str]:
    inexact = fact.approximate or not all(edge.source_field for edge in fact.edges)
    return {
        "name": _cut(name, MAX_NAME_BYTES - 16),
        "acl_namespace": namespace,
        "acl_sql": _cut(fact.sql, MAX_VALUE_BYTES),
        "acl_accuracy": "truncated" if fact.truncated else "approximate" if inexact else "exact",
    }


def _cut(text: str, size: int) -> str:
    encoded = text.encode()
    return text if len(encoded) <= size else encoded[: size - 3].decode(errors="ignore") + "..."


def _pairs(
    fact: Fact, target: Dataset, output: Asset, sources: Mapping[DatasetId, Asset]
) -> _Pairs:
    found: dict[Ref, set[tuple[str, str]]] = {source.ref: set() for source in sources.values()}
    for edge in fact.edges:
        source = sources.get(fact.datasets[edge.source].id)
        into_target = fact.datasets[edge.target].id == target.id
        if source and into_target and edge.source_field and edge.target_field:
            pair = source.column(edge.source_field), output.column(edge.target_field)
            found[source.ref].add(pair)
    return {ref: sorted(found[ref]) for ref in sorted(found, key=lambda ref: ref.qualified_name)}


def _processes(prefix: str, about: dict[str, str], pairs: _Pairs, output: Ref) -> list[Entity]:
    processes = []
    for number, part in enumerate(_split(pairs, output), 1):
        attributes = about | {"columnMapping": _mapping(part, output)}
        if number > 1:
            attributes["name"] += f" ({number})"
        inputs = tuple(pairs if number == 1 else part)
        ref = Ref(PROCESS, f"{prefix}{number}")
        processes.append(Entity(ref, attributes, inputs=inputs, output=output))
    return processes


def _split(pairs: _Pairs, output: Ref) -> Iterator[_Pairs]:
    """Parts whose mappings each fit in one attribute; always at least one."""
    part: _Pairs = defaultdict(list)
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
    return sum(len(msgspec.json.encode(text)) for text in texts)


def _mapping(part: _Pairs, output: Ref) -> str:
    mapping = [
        {
            "DatasetMapping": {"Source": source.qualified_name, "Sink": output.qualified_name},
            "ColumnMapping": [{"Source": of, "Sink": to} for of, to in columns],
        }
        for source, columns in part.items()
    ]
    return msgspec.json.encode(mapping).decode()
