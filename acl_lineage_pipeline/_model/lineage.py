"""Lineage values: reading them from a fact, joining them, and writing them as a fact again."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import attrs
from msgspec.structs import replace

from ..facts import Dataset, Edge, Fact, Job, Origin
from .columns import Columns
from .names import name_only
from .state import DatasetState, Input, Key, StoredEdge, StoredLineage
from .visibility import RunMasks

_MAX_SQL = 64 << 10


def edges_by_target(fact: Fact, keys: Sequence[Key]) -> dict[Key, list[Edge]]:
    grouped: dict[Key, list[Edge]] = {}
    for edge in fact.edges:
        grouped.setdefault(keys[edge.target], []).append(edge)
    return grouped


def lineage_of(
    fact: Fact,
    keys: Sequence[Key],
    edges: Iterable[Edge],
    tables: Iterable[int],
    target: Columns,
    source_of: Callable[[Key], tuple[Columns, RunMasks]],
) -> StoredLineage:
    """One target's lineage: its `edges`, and the datasets in `tables` with or without any."""
    datasets: dict[Key, Dataset] = {}
    links: dict[Key, dict[StoredEdge, None]] = {}
    for index in tables:
        datasets.setdefault(keys[index], fact.datasets[index])
    for edge in edges:
        key = keys[edge.source]
        datasets.setdefault(key, fact.datasets[edge.source])
        columns, masks = source_of(key)
        source_field = columns.spell(edge.source_field)
        link = StoredEdge(
            target.spell(edge.target_field),
            source_field,
            edge.type.upper(),
            edge.subtype.upper(),
            edge.masking,
            masks.any and masks.cover(source_field),
            masks.unseen(source_field, columns) if masks.any else (),
        )
        links.setdefault(key, {})[link] = None
    return StoredLineage(
        tuple(
            Input(key, name_only(named), tuple(links.get(key, ())))
            for key, named in datasets.items()
        ),
        None if fact.event_type == "DATASET" else fact.job,
        fact.approximate,
        fact.truncated,
        fact.sql[:_MAX_SQL],
        fact.dialect,
        origin_values(fact.origin) if fact.origin else None,
        fact.time_ns,
    )


def origin_values(origin: Origin) -> tuple[str, str, str, str]:
    """All that the state keeps of an origin: no facet."""
    return origin.producer, origin.processing_type, origin.integration, origin.job_type


def origin_from(values: Iterable[str]) -> Origin:
    producer, processing, integration, job_type = values
    return Origin(
        producer=producer, processing_type=processing, integration=integration, job_type=job_type
    )


def identity(lineage: StoredLineage) -> object:
    """What two runs of one statement have in common."""
    inputs = frozenset(
        (source.key, source.frozen_id, source.suspected, frozenset(source.edges))
        for source in lineage.inputs
    )
    return lineage.job, lineage.approximate, lineage.truncated, inputs


def without_repeats(lineages: Iterable[StoredLineage]) -> tuple[StoredLineage, ...]:
    once: dict[object, StoredLineage] = {}
    for lineage in lineages:
        once.setdefault(identity(lineage), lineage)
    return tuple(once.values())


def joined_inputs(inputs: Iterable[Input]) -> tuple[Input, ...]:
    """Each source once, with all its links."""
    first: dict[object, Input] = {}
    links: dict[object, dict[StoredEdge, None]] = {}
    for source in inputs:
        which = (source.key, source.frozen_id, source.suspected)
        first.setdefault(which, source)
        links.setdefault(which, {}).update(dict.fromkeys(source.edges))
    return tuple(replace(source, edges=tuple(links[which])) for which, source in first.items())


def with_links(lineage: StoredLineage, keep: Callable[[StoredEdge], bool]) -> StoredLineage | None:
    """Less the other links, and less each source that then has none. `None` if none is left."""
    inputs = []
    for source in lineage.inputs:
        links = tuple(filter(keep, source.edges))
        if len(links) == len(source.edges):
            inputs.append(source)
        elif links:
            inputs.append(replace(source, edges=links))
    if tuple(inputs) == lineage.inputs:
        return lineage
    return replace(lineage, inputs=tuple(inputs), shape=b"") if inputs else None


def present_names(
    inputs: Iterable[Input], state_of: Callable[[Key], DatasetState | None]
) -> list[Input]:
    """With each source spelled as it is today."""
    spelled = []
    for source in inputs:
        state = state_of(source.key)
        if state and state.name != source.dataset.name:
            source = replace(source, dataset=attrs.evolve(source.dataset, name=state.name))
        spelled.append(source)
    return spelled


def as_fact(lineage: StoredLineage, target: Dataset, inputs: Sequence[Input] | None = None) -> Fact:
    """A definition or a completed write that states this lineage. Source `i` is dataset `i`."""
    inputs = lineage.inputs if inputs is None else inputs
    last = len(inputs)
    return Fact(
        event_type="DATASET" if lineage.job is None else "RUN_COMPLETE",
        time_ns=lineage.since_ns,
        job=lineage.job or Job(),
        datasets=(*(source.dataset for source in inputs), target),
        inputs=tuple(range(last)),
        outputs=(last,),
        edges=tuple(
            Edge(
                target=last,
                target_field=link.target_field,
                source=index,
                source_field=link.source_field,
                type=link.type,
                subtype=link.subtype,
                masking=link.masking,
            )
            for index, source in enumerate(inputs)
            for link in source.edges
        ),
        approximate=lineage.approximate,
        truncated=lineage.truncated,
        sql=lineage.sql,
        dialect=lineage.dialect,
        origin=origin_from(lineage.origin) if lineage.origin else None,
    )


def paths_read(edges: Iterable[Edge], keys: Sequence[Key]) -> Mapping[Key, list[str]]:
    paths: dict[Key, list[str]] = {}
    for edge in edges:
        paths.setdefault(keys[edge.source], []).append(edge.source_field)
    return paths
