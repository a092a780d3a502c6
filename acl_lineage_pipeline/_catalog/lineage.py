"""Walks the displayed lineage upstream or downstream from a dataset or a field, for `lineage`."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import attrs

from .._model import DatasetState, Key, readers
from .._model.columns import Columns, Parts, members_below, parts_of
from .._model.state import FrozenSource, Input, StoredEdge, StoredLineage
from .._model.transaction import ended_key
from ..errors import ConfigError
from . import results
from .records import StoredRecords, is_searchable
from .results import Hop, Neighbour, Place, Reader
from .steps import at, ended_place, place_of, step_of

DEFAULT_LIMIT = 2_000

_DEEPEST_PATH = 60
_READ = StoredEdge("", "", "")
"""Stands for the edge from a source that has no column edges."""

Life = tuple[Key, str]
"""A dataset's key and the id of one of its ended lives. The id is empty for the present life."""


Enters = Callable[[Life], bool]
"""Whether a walk goes into a life that it has come to."""


def anywhere(_life: Life) -> bool:
    """Let a walk enter every life. This is the default `Enters`."""
    return True


class _Edge(NamedTuple):
    """All the column edges that one statement or definition makes from one life into another."""

    source: Life
    target: Life
    lineage: StoredLineage
    links: tuple[StoredEdge, ...]


@attrs.define
class Reach:
    """The datasets upstream or downstream of one, nearest first. The rest is as in `Lineage`."""

    datasets: list[Neighbour]
    complete: bool
    beyond_depth: list[Place]
    readers: list[Reader]
    places: dict[Life, Place]
    """Every life that was reached, the first one included."""


def joined(
    pattern: Place, walks: Iterable[results.Lineage], limit: int, *, downstream: bool
) -> results.Lineage:
    """Join the walks from all that a pattern matches, with each hop once, up to `limit`."""
    hops: dict[object, Hop] = {}
    starts, readers_, beyond = [], dict[Reader, None](), dict[Place, None]()
    is_complete = True
    for walk in walks:
        starts.append(walk.start)
        hops |= {(hop.near, hop.far, hop.step): hop for hop in walk.hops}
        readers_ |= dict.fromkeys(walk.readers)
        beyond |= dict.fromkeys(walk.beyond_depth)
        if not (is_complete := walk.complete and len(hops) <= limit):
            break
    kept = list(hops.values())[:limit]
    return results.Lineage(
        pattern, downstream, kept, is_complete, [*readers_][:limit], [*beyond], starts
    )


class LifeGraph:
    """The lineage graph, whose nodes are the present and ended lives of datasets.

    It reads a dataset's record only when a walk reaches it.
    """

    def __init__(self, records: StoredRecords) -> None:
        self._records = records
        self._places: dict[Life, Place] = {}
        self._into: dict[Life, list[_Edge]] = {}
        self._out_of: dict[Life, list[_Edge]] = {}
        self._added: set[tuple[Life, bool]] = set()
        self._read: set[Key] = set()
        self._read_around: set[Key] = set()
        self._columns: dict[Life, Columns] = {}

    def place(self, life: Life) -> Place:
        """Return the place by which answers name a life."""
        key, ended = life
        if not ended and (state := self._records.dataset(key)):
            return place_of(state)
        return self._places[life]

    def spell(self, life: Life, path: str) -> str:
        """Return a field's path as the dataset's own columns spell it."""
        if life not in self._columns:
            state = None if life[1] else self._records.dataset(life[0])
            self._columns[life] = Columns(state.columns if state else ())
        return self._columns[life].spell(path)

    def life_of(self, state: DatasetState, life: str) -> Life:
        """Return the life of a dataset that a `Place.life` names, or raise `ConfigError`.

        `EARLIER` names none that the displayed lineage has, and leads to the present one.
        """
        life = "" if life == results.EARLIER else life
        # Only its readers record an ended life.
        for kind, namespace, name in sorted(readers.of(self._records, state.key)) if life else ():
            if (state.key, life) not in self._places:
                self._read_dataset((kind.rpartition(" ")[2], namespace, name))
        if life and (state.key, life) not in self._places:
            raise ConfigError(f"nothing is made from that life of {state.name} any more")
        return state.key, life

    def into(self, life: Life) -> list[_Edge]:
        """List the edges from the sources of a life."""
        if not life[1]:
            self._read_dataset(life[0])
        return self._into.get(life, [])

    def out_of(self, life: Life) -> list[_Edge]:
        """List the edges to what is made from a life. For a dropped name, from any of its lives."""
        self._read_readers(life[0])
        if life[1] or not self.place(life).dropped:
            return self._out_of.get(life, [])
        return self._out_of.get(life, []) + self._out_of.get((life[0], "*"), [])

    def neighbours(self, life: Life, path: str, *, downstream: bool) -> dict[Life, Neighbour]:
        """Return the lives one step from the field `path`, or from any field, sorted by name."""
        found: dict[Life, Neighbour] = {}
        walk = Walk(self, downstream=downstream, by_field=bool(path))
        for edge, links in walk.edges(life, self.spell(life, path)):
            far = edge.target if downstream else edge.source
            if far not in found:
                found[far] = Neighbour(self.place(far), 0, [])
            step = step_of(edge.lineage, links[0], found[far].place, found[far].place)
            found[far].edges += len(links)
            if step.job is not None and (step.job, step.producer) not in found[far].jobs:
                found[far].jobs.append((step.job, step.producer))
        names = {far: (each.place.name, each.place.namespace) for far, each in found.items()}
        return {far: found[far] for far in sorted(found, key=names.__getitem__)}

    def reach(self, start: Life, depth: int | None, limit: int, *, downstream: bool) -> Reach:
        """Find up to `limit` datasets within `depth` steps of one, ignoring columns."""
        found = Reach([], True, [], [], {start: self.place(start)})
        waiting = deque([(start, 0)])
        while waiting:
            life, distance = waiting.popleft()
            near = self.neighbours(life, "", downstream=downstream)
            new = {far: each for far, each in near.items() if far not in found.places}
            if new and distance == depth:
                found.beyond_depth.append(self.place(life))
                continue
            for far, neighbour in new.items():
                if len(found.datasets) == limit:
                    found.complete = False
                    return found
                neighbour.distance = distance + 1
                found.datasets.append(neighbour)
                found.places[far] = neighbour.place
                waiting.append((far, distance + 1))
        return found

    def _read_readers(self, key: Key) -> None:
        if key not in self._read_around:
            self._read_around.add(key)
            for reader in sorted(filter(is_searchable, readers.of(self._records, key))):
                self._read_dataset(reader)

    def _read_dataset(self, key: Key) -> None:
        if key in self._read or (state := self._records.dataset(key)) is None:
            return
        self._read.add(key)
        last = self._records.dataset(ended_key(key)) if state.status == "dropped" else None
        self._add(key, last or state, leads_on=last is None)

    def _add(self, key: Key, state: DatasetState, *, leads_on: bool) -> None:
        """Add the edges into a dataset, and into the ended lives that it was made from.

        Without `leads_on` they can be walked only upstream, so that no downstream walk ends at a
        dropped dataset.
        """
        waiting = [((key, ""), (*reversed(state.writes), *filter(None, [state.definition])))]
        while waiting:
            target, lineages = waiting.pop()
            edges = self._into[target] = []
            for lineage in lineages:
                for source in lineage.inputs:
                    life = self._life(source, state.frozen_sources)
                    edges.append(_Edge(life, target, lineage, source.edges or (_READ,)))
                    if life[1] and (life, leads_on) not in self._added:
                        self._added.add((life, leads_on))
                        waiting.append((life, state.frozen_sources[life[1]].lineages))
            for edge in edges if leads_on else ():
                self._out_of.setdefault(edge.source, []).append(edge)
                if edge.source[1] and self._places[edge.source].dropped:
                    self._out_of.setdefault((edge.source[0], "*"), []).append(edge)

    def _life(self, source: Input, past: Mapping[str, FrozenSource]) -> Life:
        """Return the life that an input refers to, and remember its `Place`."""
        ended = past.get(source.frozen_id)
        life = (source.key, source.frozen_id if ended else "")
        if life not in self._places:
            named = Place(*source.dataset.id, "")
            self._places[life] = ended_place(source, ended) if ended else named
        return life


class Walk:
    """One breadth-first walk of a `LifeGraph`, from field to field or from dataset to dataset."""

    def __init__(self, lives: LifeGraph, *, downstream: bool, by_field: bool) -> None:
        self._lives, self._downstream, self._by_field = lives, downstream, by_field
        self._by_column: dict[Life, dict[Parts, list[tuple[_Edge, StoredEdge]]]] = {}
        self.reached: dict[tuple[Life, Parts], Place] = {}

    def trace(
        self, life: Life, path: str, depth: int | None, limit: int, enters: Enters = anywhere
    ) -> results.Lineage:
        """Collect the hops from a field or a dataset, nearest first, up to `depth` and `limit`.

        An edge has a hop for each job that makes it. At the limit, an edge's further jobs are left
        out before any edge is. The result is then marked incomplete, as when `enters` refused.

        Each place that it comes to is added to `reached`.
        """
        found, further_jobs = self._walk(life, path, depth, limit, enters)
        if (excess := len(found.hops) - limit) > 0:
            left_out = set(further_jobs[-excess:])
            found.hops = [hop for number, hop in enumerate(found.hops) if number not in left_out]
            found.complete = False
        return found

    def _walk(
        self, life: Life, path: str, depth: int | None, limit: int, enters: Enters
    ) -> tuple[results.Lineage, list[int]]:
        """Walk up to `limit` edges. Also return the positions of the hops that repeat an edge."""
        further_jobs: list[int] = []
        start = at(self._lives.place(life), path)
        found = results.Lineage(start, self._downstream, [], True)
        self.reached[life, parts_of(path)] = start
        waiting, room = deque([(life, start, 0)]), limit
        while waiting:
            life, here, distance = waiting.popleft()
            if distance == depth:
                if next(self.steps(life, here.field), None):
                    found.beyond_depth.append(here)
                continue
            for alike in _by_edge(self.steps(life, here.field), room + 1):
                far_life, far, _ = alike[0]
                if not room:
                    found.complete = False
                    return found, further_jobs
                if not enters(far_life):
                    found.complete = False
                    continue
                there = far if self._by_field else at(far, "")
                which = (far_life, parts_of(there.field))
                is_new = which not in self.reached
                there = self.reached.setdefault(which, there)
                further_jobs += range(len(found.hops) + 1, len(found.hops) + len(alike))
                found.hops += (Hop(here, there, step) for _, _, step in alike)
                room -= 1
                # Upstream, a field that comes from a whole dataset ends there.
                if is_new and (there.field or self._downstream or not self._by_field):
                    waiting.append((far_life, there, distance + 1))
        return found, further_jobs

    def steps(self, life: Life, path: str) -> Iterator[tuple[Life, Place, results.Step]]:
        """Yield each step that carries a part of the field, with the life and place it leads to."""
        lives, downstream, parts = self._lives, self._downstream, parts_of(path)
        for edge, link in self._links(life, parts):
            near_path, far_path = link[1::-1] if downstream else link[:2]
            own = parts_of(lives.spell(life, near_path)) if parts else ()
            if parts[: len(own)] != own[: len(parts)]:
                continue
            if own and len(parts) > len(own):  # the link is the struct's, and carries its member
                is_carried = link.subtype == "IDENTITY" and far_path and len(parts) < _DEEPEST_PATH
                far_path += members_below(path, len(own)) if is_carried else ""
                near_path = path
            near_life, far_life = edge[:2] if downstream else edge[1::-1]
            near = at(lives.place(near_life), near_path)
            far = at(lives.place(far_life), far_path)
            ends = (near, far) if downstream else (far, near)
            yield far_life, far, step_of(edge.lineage, link, *ends)

    def edges(self, life: Life, path: str) -> list[tuple[_Edge, tuple[StoredEdge, ...]]]:
        """List the edges in the walk's direction. With a `path`, only those of its column."""
        if path:
            return [(edge, (link,)) for edge, link in self._links(life, parts_of(path))]
        edges = self._lives.out_of(life) if self._downstream else self._lives.into(life)
        return [(edge, edge.links) for edge in edges]

    def _links(self, life: Life, parts: Parts) -> list[tuple[_Edge, StoredEdge]]:
        """List the column edges in the walk's direction that may carry the field at `parts`.

        They are those of its whole top-level column, and those that name no column at this end
        (upstream, not filters or joins). With empty `parts`, all edges are listed.
        """
        lives, downstream = self._lives, self._downstream
        edges = lives.out_of(life) if downstream else lives.into(life)
        if not parts:
            return [(edge, link) for edge in edges for link in edge.links]
        if life not in self._by_column:
            columns = self._by_column[life] = {}
            for edge in edges:
                for link in edge.links:
                    path = link.source_field if downstream else link.target_field
                    # Upstream, what filters or joins a whole dataset is no source of one field.
                    if path or downstream or link is _READ:
                        column = parts_of(lives.spell(life, path) if "." in path else path)[:1]
                        columns.setdefault(column, []).append((edge, link))
        return [*self._by_column[life].get(parts[:1], ()), *self._by_column[life].get((), ())]


_Found = tuple[Life, Place, results.Step]


def _by_edge(steps: Iterator[_Found], most: int) -> list[list[_Found]]:
    """Group steps by their edge, up to `most` edges, with one step for each job that makes it.

    Of one job's statements, the latest of the least approximate stands for them all.
    """
    edges: dict[object, dict[object, _Found]] = {}
    for found in steps:
        step = found[2]
        edge = (step.source, step.target, step.type, step.subtype, step.masking)
        if edge not in edges and len(edges) == most:
            break
        by_job, job = edges.setdefault(edge, {}), (step.job, step.producer, step.storage)
        known = by_job.setdefault(job, found)[2]
        if step.approximate + step.truncated < known.approximate + known.truncated:
            by_job[job] = found
    return [list(by_job.values()) for by_job in edges.values()]
