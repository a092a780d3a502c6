"""Stored lineage: reading it from a fact, comparing it, and turning it back into a fact.

    INSERT INTO report SELECT p.id FROM people p, settings;

is one `StoredLineage` with two inputs: `people`, with the edge `id` to `id`, and `settings`, with
no edge. It has no time of its own beyond `since_ns`, so the next run of the statement equals it.
"""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter

import attrs
from msgspec.structs import replace

from ..facts import TABLE_EDGE, Dataset, Edge, Fact, Job, Origin
from .columns import Columns
from .names import name_only
from .state import DatasetState, Input, Key, StoredEdge, StoredLineage

_MAX_SQL = 64 << 10
_origin_values = attrgetter("producer", "processing_type", "integration", "job_type")


def lineage_of(
    fact: Fact,
    keys: Sequence[Key],
    edges: Iterable[Edge],
    tables: Iterable[int],
    target: Columns,
    columns_of: Callable[[Key], Columns],
) -> StoredLineage:
    """Build the lineage of one of a fact's outputs from the `edges` into it.

    `keys` are those of the fact's datasets. The datasets at the indexes in `tables` become inputs
    even if no edge starts at them. `target` and `columns_of` give the spelling of the output's and
    each source's paths.
    """
    datasets: dict[Key, Dataset] = {}
    by_source: dict[Key, dict[StoredEdge, None]] = {}
    for index in tables:
        datasets.setdefault(keys[index], fact.datasets[index])
    for edge in edges:
        key = keys[edge.source]
        datasets.setdefault(key, fact.datasets[edge.source])
        if edge.type == TABLE_EDGE:
            continue
        stored = StoredEdge(
            target.spell(edge.target_field),
            columns_of(key).spell(edge.source_field),
            edge.type.upper(),
            edge.subtype.upper(),
            edge.masking,
        )
        by_source.setdefault(key, {})[stored] = None
    return StoredLineage(
        tuple(
            Input(k, name_only(each), tuple(by_source.get(k, ()))) for k, each in datasets.items()
        ),
        None if fact.event_type == "DATASET" else fact.job,
        fact.approximate,
        fact.truncated,
        fact.sql[:_MAX_SQL],
        fact.dialect,
        _origin_values(fact.origin) if fact.origin else None,
        fact.time_ns,
        run_id=fact.run_id if fact.origin else "",
    )


def identity(lineage: StoredLineage) -> object:
    """Return a hashable value that is equal for two runs of one statement, whatever their time."""
    inputs = frozenset((_which(source), frozenset(source.edges)) for source in lineage.inputs)
    return lineage.job, lineage.approximate, lineage.truncated, inputs


def _which(source: Input) -> tuple[Key, str]:
    return source.key, source.frozen_id


def covers(larger: StoredLineage, smaller: StoredLineage) -> bool:
    """Tell whether `larger` has every input and every edge that `smaller` has."""
    if len(larger.inputs) < len(smaller.inputs):
        return False
    are_single = len(larger.inputs) == 1 == len(smaller.inputs)
    if are_single and larger.inputs[0].key != smaller.inputs[0].key:  # each read another file
        return False
    edges = {_which(source): source.edges for source in larger.inputs}
    return all(
        (theirs := edges.get(_which(source))) is not None
        and len(source.edges) <= len(theirs)
        and (not source.edges or set(source.edges) <= set(theirs))
        for source in smaller.inputs
    )


def deduplicate(lineages: Iterable[StoredLineage]) -> tuple[StoredLineage, ...]:
    """Keep the first of the lineages that have the same `identity`."""
    once: dict[object, StoredLineage] = {}
    for lineage in lineages:
        once.setdefault(identity(lineage), lineage)
    return tuple(once.values())


def merge_inputs(inputs: Iterable[Input]) -> tuple[Input, ...]:
    """Merge the inputs that name the same source into one, which has the edges of them all.

    One with no edges stays apart, since that table is still a source when the columns have gone.
    """
    return _merged_by(lambda source: (_which(source), not source.edges), inputs)


def one_per_source(inputs: Iterable[Input]) -> tuple[Input, ...]:
    """Merge the inputs that name the same source, with or without edges, as a fact lists them."""
    return _merged_by(_which, inputs)


def _merged_by(group: Callable[[Input], object], inputs: Iterable[Input]) -> tuple[Input, ...]:
    first: dict[object, Input] = {}
    edges: dict[object, dict[StoredEdge, None]] = {}
    for source in inputs:
        first.setdefault(which := group(source), source)
        edges.setdefault(which, {}).update(dict.fromkeys(source.edges))
    return tuple(replace(source, edges=tuple(edges[which])) for which, source in first.items())


def with_inputs(lineage: StoredLineage, inputs: Iterable[Input]) -> StoredLineage:
    """Copy a lineage with other inputs, and clear the fingerprint of its statement."""
    return replace(lineage, inputs=tuple(inputs), fingerprint=b"")


def filter_edges(
    lineage: StoredLineage, keep: Callable[[StoredEdge], bool]
) -> StoredLineage | None:
    """Keep the column edges that `keep` accepts, and drop the sources that lose all of theirs.

    Return the same object if nothing goes, and `None` if every source does.
    """
    inputs = []
    for source in lineage.inputs:
        edges = tuple(filter(keep, source.edges))
        if len(edges) == len(source.edges):
            inputs.append(source)
        elif edges:
            inputs.append(replace(source, edges=edges))
    if tuple(inputs) == lineage.inputs:
        return lineage
    return with_inputs(lineage, inputs) if inputs else None


def with_current_names(
    inputs: Iterable[Input], state_of: Callable[[Key], DatasetState | None]
) -> list[Input]:
    """Name each source as its record does today, and not as the fact that read it did."""
    renamed = []
    for source in inputs:
        state = state_of(source.key)
        if state and state.id != source.dataset.id:
            dataset = attrs.evolve(source.dataset, namespace=state.key[1], name=state.name)
            source = replace(source, dataset=dataset)
        renamed.append(source)
    return renamed


def as_fact(lineage: StoredLineage, target: Dataset, inputs: Sequence[Input] | None = None) -> Fact:
    """Build a definition or a completed write of `target` that states this lineage.

    `inputs` take the place of the lineage's own. Input `i` is the fact's dataset `i`.
    """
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
                target_field=edge.target_field,
                source=index,
                source_field=edge.source_field,
                type=edge.type,
                subtype=edge.subtype,
                masking=edge.masking,
            )
            for index, source in enumerate(inputs)
            for edge in source.edges
        ),
        approximate=lineage.approximate,
        truncated=lineage.truncated,
        sql=lineage.sql,
        dialect=lineage.dialect,
        origin=_origin(*lineage.origin) if lineage.origin else None,
        job_details=lineage.job_details,
    )


def _origin(producer: str, processing: str, integration: str, job_type: str) -> Origin:
    return Origin(
        producer=producer, processing_type=processing, integration=integration, job_type=job_type
    )
