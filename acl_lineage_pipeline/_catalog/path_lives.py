"""Finds the ended lives that a finding's path runs through, so that `lineage` can open them.

`exposure` reads the ledgers, which know only that a place was an earlier state of its name. The
ids of ended lives are in the displayed lineage, with each dataset that was made from one. So a path
is followed there too, upstream from its last step.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from .._model.columns import parts_of
from .._model.names import fold_case
from ..errors import ConfigError
from .lineage import Life, LifeGraph, Walk
from .names import Names
from .results import Exposure, Place, Step
from .steps import at

_Way = tuple[str, ...]
"""The id of the life that each step so far comes from, or an empty one where there is none."""


class PathLives:
    """Gives the ended places on findings' paths the `life` that they have in `lineage`."""

    def __init__(self, lives: LifeGraph, names: Names) -> None:
        self._walk, self._names = Walk(lives, downstream=False, by_field=True), names
        self._known: dict[tuple[Step, ...], tuple[Step, ...]] = {}

    def added_to(self, exposure: Exposure) -> Exposure:
        """Return a finding with the id of each ended life that the displayed lineage still has."""
        shared_source, path = exposure.shared_source, exposure.path
        if not any(_has_ended(step.source) for step in (*shared_source, *path)):
            return exposure
        return replace(
            exposure, shared_source=self._named(shared_source), path=self._named(path[::-1])[::-1]
        )

    def _named(self, upstream: tuple[Step, ...]) -> tuple[Step, ...]:
        """Return steps that are listed from the last to the first, with their lives named."""
        if upstream not in self._known:
            steps: list[Step] = []
            for number, (step, life) in enumerate(zip(upstream, self._way(upstream), strict=True)):
                if _continues(upstream, number):
                    step = replace(step, target=at(steps[-1].source, step.target.field))
                if life:
                    step = replace(step, source=replace(step.source, life=life))
                steps.append(step)
            self._known[upstream] = tuple(steps)
        return self._known[upstream]

    def _way(self, upstream: Sequence[Step]) -> _Way:
        """Follow the steps through the displayed lineage, and return the lives that they come from.

        A table may have been filled from several lives of one name. All are followed, until a step
        further upstream tells which of them the path means.
        """
        way: _Way = ()
        reached: dict[Life, _Way] = {}
        for number, step in enumerate(upstream):
            if not (reached and _continues(upstream, number)):
                reached = dict.fromkeys(self._present(step.target), way)
            ways = [
                (far, (*so_far, far[1]))
                for life, so_far in reached.items()
                for far, place, _ in self._walk.steps(life, step.target.field)
                if _is_same(place, step.source) and (_has_ended(step.source) or not far[1])
            ]
            # The present life stands in for an earlier state that had the same sources.
            ways.sort(key=lambda each: sum(map(bool, each[1])))
            reached, way = dict(ways), ways[-1][1] if ways else (*way, "")
        return way

    def _present(self, place: Place) -> list[Life]:
        """List the present life of a place's dataset, or none if it has no record."""
        try:
            return [(self._names.dataset(place.name, place.namespace).key, "")]
        except ConfigError:
            return []


def _has_ended(place: Place) -> bool:
    return place.dropped or bool(place.life)


def _continues(upstream: Sequence[Step], number: int) -> bool:
    """Tell whether a step leads into the very life that the one listed before it comes from."""
    return number > 0 and at(upstream[number].target, "") == at(upstream[number - 1].source, "")


def _is_same(shown: Place, place: Place) -> bool:
    """Tell whether two places have one name and one column. No field stands for any column."""
    columns = {parts_of(each.field)[0] for each in (shown, place) if each.field}
    is_named_alike = fold_case(shown.name) == fold_case(place.name)
    return shown.namespace == place.namespace and is_named_alike and len(columns) < 2
