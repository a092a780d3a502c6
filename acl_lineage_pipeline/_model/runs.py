"""Joining the events over which another producer spreads one run."""

import attrs

from ..facts import Dataset, DatasetId, Edge, Fact, Origin
from .columns import merged
from .lineage import origin_from, origin_values
from .names import name_only
from .state import OpenRun
from .transaction import RUNS, Transaction

ENDS = ("RUN_COMPLETE", "RUN_FAIL", "RUN_ABORT")

_LONG_RUNNING_NS = 3600 * 10**9
_MAX_ITEMS = 100_000


def joined(txn: Transaction, fact: Fact) -> tuple[Fact, bool]:
    """The union of the run's events so far, and whether catalogs should have it now.

    An ended run is kept too, since events come out of order and its last may be repeated.
    """
    key = ("run", fact.job.namespace, f"{fact.job.name} {fact.run_id}")
    known = txn.get(key)
    if isinstance(known, OpenRun):
        run, started_ns = _union(known.fact, fact), min(known.started_ns, fact.time_ns)
    else:
        run, started_ns, known = fact, fact.time_ns, None
        txn.take_turn(RUNS, key)
    txn.started_ns = started_ns
    datasets = tuple(
        _both(name_only(dataset), dataset) for dataset in run.datasets
    )  # without facets
    kept = run.replace(origin=_essentials(run.origin), datasets=datasets)
    if len(kept.edges) + len(kept.datasets) <= _MAX_ITEMS:
        txn.put(key, OpenRun(kept, started_ns))
    if fact.event_type in ENDS:
        return run, True
    says_more = known is None or _graph(kept) != _graph(known.fact)
    if run.event_type in ENDS:
        return run, says_more
    is_endless = kept.origin and kept.origin.processing_type.upper() == "STREAMING"
    is_long = fact.event_type == "RUN_RUNNING" and fact.time_ns - started_ns > _LONG_RUNNING_NS
    return run, bool(run.outputs and (is_endless or is_long))


def _graph(fact: Fact) -> object:
    return fact.datasets, fact.inputs, fact.outputs, fact.edges


def _essentials(origin: Origin | None, earlier: Origin | None = None) -> Origin:
    both = zip(origin_values(origin or Origin()), origin_values(earlier or Origin()), strict=True)
    return origin_from(new or old for new, old in both)


def _union(earlier: Fact, later: Fact) -> Fact:
    # A dataset that is both read and written is listed twice, as its two sides differ.
    places: dict[tuple[DatasetId, bool], int] = {}
    datasets: list[Dataset] = []
    inputs: dict[int, None] = {}
    outputs: dict[int, None] = {}
    edges: dict[Edge, None] = {}
    for fact in (earlier, later):
        written, moved = set(fact.outputs), []
        for index, dataset in enumerate(fact.datasets):
            at = places.setdefault((dataset.id, index in written), len(datasets))
            datasets[at : at + 1] = [
                _both(datasets[at], dataset) if at < len(datasets) else dataset
            ]
            moved.append(at)
        inputs.update(dict.fromkeys(moved[index] for index in fact.inputs))
        outputs.update(dict.fromkeys(moved[index] for index in fact.outputs))
        for edge in fact.edges:
            edges[_between(edge, moved[edge.source], moved[edge.target])] = None
    last = earlier if earlier.event_type in ENDS and later.event_type not in ENDS else later
    return last.replace(
        datasets=tuple(datasets),
        inputs=tuple(inputs),
        outputs=tuple(outputs),
        edges=tuple(edges),
        parent=later.parent or earlier.parent,
        root_parent=later.root_parent or earlier.root_parent,
        approximate=earlier.approximate or later.approximate,
        truncated=earlier.truncated or later.truncated,
        sql=later.sql or earlier.sql,
        dialect=later.dialect if later.sql else earlier.dialect,
        origin=_essentials(later.origin, earlier.origin),
        _size=earlier._size + later._size,
    )


def _between(edge: Edge, source: int, target: int) -> Edge:
    if (source, target) == (edge.source, edge.target):  # as most are, and a copy is slow
        return edge
    return attrs.evolve(edge, source=source, target=target)


def _both(earlier: Dataset, later: Dataset) -> Dataset:
    return attrs.evolve(
        earlier,
        type=later.type or earlier.type,
        lifecycle=later.lifecycle or earlier.lifecycle,
        schema=merged(earlier.schema, later.schema),
        tags=tuple(dict.fromkeys((*earlier.tags, *later.tags))),
        symlinks=tuple(dict.fromkeys((*earlier.symlinks, *later.symlinks))),
    )
