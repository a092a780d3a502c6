"""Joining two events of one run into one fact that says what both said.

    START     inputs: people    outputs: report
    COMPLETE  inputs: -         outputs: report, with its schema

become a COMPLETE that reads `people` and writes `report`, with its schema.
"""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import attrs

from .._memo import Memo, graph_key
from ..facts import RENAME_EDGE, Dataset, DatasetId, Edge, Fact, Origin
from .columns import merged
from .deleted import deleted_facets, without_facets
from .details import joined
from .transaction import RUN_ENDS

_NO_GRAPH = {"datasets": (), "inputs": (), "outputs": (), "edges": ()}
_DATASET_FIELDS = tuple(attrs.fields_dict(Dataset))
_ORIGIN_FIELDS = "producer", "processing_type", "integration", "job_type", "snapshot"
_origin_values = attrgetter(*_ORIGIN_FIELDS)
_unions: Memo[tuple[dict[str, Any], bool]] = Memo()
_plain_datasets: Memo[tuple[Dataset, ...]] = Memo()


def is_unnamed(fact: Fact) -> bool:
    """Tell whether a run's job is "unknown", as Spark calls it before the application is named."""
    return fact.job.name.partition(".")[0] == "unknown"


def graph_of(fact: Fact) -> dict[str, Any]:
    """Return a fact's datasets, inputs, outputs and edges, as arguments for `Fact.replace`."""
    return {
        "datasets": fact.datasets,
        "inputs": fact.inputs,
        "outputs": fact.outputs,
        "edges": fact.edges,
    }


def without_graph(fact: Fact) -> Fact:
    """Copy a fact without its datasets and edges."""
    return fact.replace(**_NO_GRAPH)


def union(earlier: Fact, later: Fact, skip: Callable[[Dataset], bool] | None = None) -> Fact:
    """Join two events of one run, in their order of arrival. An ended run stays ended.

    The datasets of `later` that `skip` accepts are left out, with their edges.
    """
    graph, is_derived_anew = _graph_of_both(earlier, later, skip)
    has_ended = earlier.event_type in RUN_ENDS and later.event_type not in RUN_ENDS
    first, last = (later, earlier) if has_ended else (earlier, later)
    deletes_sql = later.job_details and "sql" in later.job_details.deleted_facets
    sql, dialect = ("", "") if deletes_sql else (earlier.sql, earlier.dialect)
    is_untyped = bool(later.origin and later.origin.untyped) and not has_ended
    return last.replace(
        **graph,
        parent=later.parent or earlier.parent,
        root_parent=later.root_parent or earlier.root_parent,
        approximate=later.approximate or (earlier.approximate and not is_derived_anew),
        truncated=later.truncated or earlier.truncated,
        job_details=joined(first.job_details, last.job_details),
        run_details=joined(first.run_details, last.run_details),
        job=earlier.job if is_unnamed(later) else later.job,
        sql=later.sql or sql,
        dialect=later.dialect if later.sql else dialect,
        origin=_joined_origin(earlier.origin or Origin(), later.origin or Origin(), is_untyped),
        _size=earlier._size + later._size,
    )


def _joined_origin(earlier: Origin, later: Origin, is_untyped: bool) -> Origin:
    """Combine what two events say of their producer, and leave out their kept facets."""
    old, new = _origin_values(earlier), _origin_values(later)
    values = new if new == old else tuple([a or b for a, b in zip(new, old, strict=True)])
    if values == old and earlier.untyped == is_untyped and not _has_facets(earlier):
        return earlier
    return Origin(**dict(zip(_ORIGIN_FIELDS, values, strict=True)), untyped=is_untyped)


def _has_facets(origin: Origin) -> bool:
    return bool(origin._facets or origin._facets_dropped)


def _graph_of_both(
    earlier: Fact, later: Fact, skip: Callable[[Dataset], bool] | None
) -> tuple[dict[str, Any], bool]:
    """Return the datasets and edges of two events' union, and whether `later` derives any anew.

    Lineage that we derive from a producer's SQL gets better as more columns are known, so for a
    producer that only guesses its own, the later derivation replaces the earlier.
    """
    if not later.datasets:
        return graph_of(earlier), False
    guesses = bool(later.origin and later.origin.guesses_from_text)
    key = graph_key(earlier), graph_key(later), skip, guesses, later.time_ns < earlier.time_ns
    if known := _unions.get(key):
        return known
    derived = {each.id for each in later.datasets if guesses and each.derivation}
    anew = {at for at in earlier.outputs if earlier.datasets[at].id in derived}
    rest = _without_what_is_superseded(earlier, later, anew)
    both = _yielding_to_lineage_facet(rest, later), _yielding_to_lineage_facet(later, rest)
    size = earlier._size and later._size and earlier._size + later._size
    return _unions.keep(key, (_joined_graph(*both, skip), bool(anew)), size, earlier, later)


def _without_what_is_superseded(earlier: Fact, later: Fact, anew: set[int]) -> Fact:
    """Return `earlier` without the facets that `later` deletes, and the edges into `anew`."""
    names = {each.id: list(deleted) for each in later.datasets if (deleted := deleted_facets(each))}
    if anew:
        earlier = without_facets(earlier, {at: ["schema"] for at in anew}).replace(
            edges=tuple(edge for edge in earlier.edges if edge.target not in anew)
        )
    datasets = enumerate(earlier.datasets if names else ())
    return without_facets(earlier, {at: names[d.id] for at, d in datasets if d.id in names})


def _yielding_to_lineage_facet(fact: Fact, other: Fact) -> Fact:
    """Return `fact` without its edges into outputs that only `other` has a `lineage` facet for.

    That facet states all of an output's sources. A RENAME's edge stays.
    """
    explicit = {each.id for each in other.datasets if each.explicit_lineage}
    outputs = ((at, fact.datasets[at]) for at in fact.outputs if explicit)
    if targets := {at for at, each in outputs if each.id in explicit and not each.explicit_lineage}:
        kept = (e for e in fact.edges if e.target not in targets or e.subtype == RENAME_EDGE)
        return fact.replace(edges=tuple(kept))
    return fact


def _stated(earlier: Dataset, later: Dataset) -> dict[str, Any]:
    """Return each field as `later` has it or, where that is empty, as `earlier` has."""
    return {name: getattr(later, name) or getattr(earlier, name) for name in _DATASET_FIELDS}


def _joined_graph(
    earlier: Fact, later: Fact, skip: Callable[[Dataset], bool] | None
) -> dict[str, Any]:
    """Merge two events' datasets, inputs, outputs and edges, as arguments for `Fact.replace`.

    The datasets that only `later` has and that `skip` accepts are left out, with their edges.
    """
    # A dataset that is both read and written is listed twice, as its two sides differ.
    positions: dict[tuple[DatasetId, bool], int] = {}
    datasets: list[Dataset] = []
    inputs: dict[int, None] = {}
    outputs: dict[int, None] = {}
    edges: dict[Edge, None] = {}
    is_late = later.time_ns < earlier.time_ns
    for fact in (earlier, later):
        written, moved = set(fact.outputs), dict[int, int]()
        for index, dataset in enumerate(fact.datasets):
            which = dataset.id, index in written
            if (at := positions.get(which)) is not None:
                datasets[at] = _joined_dataset(datasets[at], dataset, is_late=is_late)
            elif fact is later and skip and skip(dataset):
                continue
            else:
                at = positions[which] = len(datasets)
                datasets.append(dataset)
            moved[index] = at
        inputs.update(dict.fromkeys(moved[index] for index in fact.inputs if index in moved))
        outputs.update(dict.fromkeys(moved[index] for index in fact.outputs if index in moved))
        for edge in fact.edges:
            if edge.source in moved and edge.target in moved:
                edges[_between(edge, moved[edge.source], moved[edge.target])] = None
    graph = (datasets, inputs, outputs, edges)
    return dict(zip(_NO_GRAPH, map(tuple, graph), strict=True))


def _between(edge: Edge, source: int, target: int) -> Edge:
    if (source, target) == (edge.source, edge.target):  # as most are, and a copy is slow
        return edge
    return attrs.evolve(edge, source=source, target=target)


def _joined_dataset(earlier: Dataset, later: Dataset, *, is_late: bool) -> Dataset:
    """Merge what two events say of one dataset, with the columns, tags and symlinks of both.

    Elsewhere `later` wins. If it `is_late`, being dated before `earlier`, its details do not.
    """
    if earlier == later:
        return earlier
    values = _stated(earlier, later)
    first, last = (later, earlier) if is_late else (earlier, later)
    values |= {
        "physical": earlier.physical,
        "details": joined(first.details, last.details),
        "schema": merged(earlier.schema, later.schema),
        "tags": tuple(dict.fromkeys((*earlier.tags, *later.tags))),
        "symlinks": tuple(dict.fromkeys((*earlier.symlinks, *later.symlinks))),
    }
    return Dataset(**values)


def without_kept_facets(fact: Fact) -> Fact:
    """Copy a fact without the facets that `keep_facets` passes on, which the state never holds."""
    datasets, origin = fact.datasets, fact.origin
    if not {Dataset}.issuperset(map(type, datasets)):
        datasets = _plain_datasets.get(key := graph_key(fact)) or _plain_datasets.keep(
            key, tuple([Dataset(**_stated(each, each)) for each in datasets]), fact._size, fact
        )
    if origin and _has_facets(origin):
        origin = _joined_origin(origin, origin, origin.untyped)
    return fact.replace(datasets=datasets, origin=origin)
