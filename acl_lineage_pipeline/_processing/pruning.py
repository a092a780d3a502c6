"""Takes datasets out of a fact, for processors."""

from collections.abc import Sequence

import attrs

from ..facts import Dataset, Edge, Fact


def pruned(fact: Fact, datasets: Sequence[Dataset | None]) -> Fact:
    """Return the fact with `datasets` in place of its own; `None` removes one with its edges.

    The SQL goes too, because it could name what was removed.
    """
    kept: list[Dataset] = []
    moved: dict[int, int] = {}
    for index, dataset in enumerate(datasets):
        if dataset is not None:
            moved[index] = len(kept)
            kept.append(dataset)
    edges = [
        _reindexed(edge, moved[edge.source], moved[edge.target])
        for edge in fact.edges
        if edge.source in moved and edge.target in moved
    ]
    return fact.replace(
        datasets=tuple(kept),
        inputs=tuple([moved[index] for index in fact.inputs if index in moved]),
        outputs=tuple([moved[index] for index in fact.outputs if index in moved]),
        edges=tuple(edges),
        sql="",
        dialect="",
    )


def _reindexed(edge: Edge, source: int, target: int) -> Edge:
    if source == edge.source and target == edge.target:
        return edge
    return attrs.evolve(edge, source=source, target=target)
