"""Ended lives, as their readers remember them, and the paths that run through them.

A reader keeps its own copy of what it used of an ended life, under a digest of the content. Two
builds of one model therefore leave one copy, and a copy goes when its last user does.
"""

import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache

from msgspec.structs import replace

from .._cache import digest
from ..facts import Job
from .columns import members_below, parts_of
from .lineage import identity, joined_inputs, with_links, without_repeats
from .state import DatasetState, Ending, FrozenSource, Input, StoredEdge, StoredLineage

SUMMARY_JOB = "earlier writes"

_MAX_LIVES_BEHIND = 32
_MAX_LOOPS = 8
_STRENGTH = {"IDENTITY": 0, "": 1, "TRANSFORMATION": 2, "AGGREGATION": 3}


def remember(
    source: Input, lives: Sequence[DatasetState], ending: Ending, into: dict[str, FrozenSource]
) -> Input:
    """`source`, as a reader of `lives` that have ended. What it needs of them is put `into`."""
    read = {parts_of(link.source_field)[:1] for link in source.edges}
    whole = not read or () in read

    def is_used(link: StoredEdge) -> bool:
        return whole or not link.target_field or parts_of(link.target_field)[:1] in read

    used: list[StoredLineage] = []
    known: dict[str, FrozenSource] = {}
    for life in lives:
        known |= life.frozen_sources
        for lineage in life.lineages:
            # A write that is not sure of its edges may have filled any column.
            kept = lineage if lineage.approximate or lineage.truncated else None
            kept = kept or with_links(lineage, is_used)
            if kept and kept.inputs:
                used.append(replace(kept, sql="", dialect="", since_ns=0, last_ns=0, shape=b""))
    behind = reachable(used, known)
    if is_too_tangled(used, behind, _MAX_LIVES_BEHIND):  # such as a table made from itself nightly
        used, behind = [summary(used, behind, is_unsure=bool(behind))], {}
    into.update(behind)
    return replace(source, frozen_id=intern(FrozenSource(ending, without_repeats(used)), into))


def is_too_tangled(
    lineages: Iterable[StoredLineage], known: Mapping[str, FrozenSource], lives: int
) -> bool:
    """True past that many ended lives, or if they only name the same sources over and over."""
    every = [*lineages, *(lineage for life in known.values() for lineage in life.lineages)]
    keys = [source.key for lineage in every for source in lineage.inputs]
    return len(known) > lives or len(keys) > 2 * (lives + len(set(keys)))


def summary(
    lineages: Sequence[StoredLineage], known: Mapping[str, FrozenSource], *, is_unsure: bool
) -> StoredLineage:
    """One write from the present sources behind all of these, without the stops on the way."""
    every = [*lineages, *(each for life in known.values() for each in life.lineages)]
    bridge = Bridge(known, through=("dropped", "renamed", "column", "redefined"))
    return StoredLineage(
        bridge.inputs(source for lineage in lineages for source in lineage.inputs),
        Job((lineages[0].job or Job()).namespace, SUMMARY_JOB),
        approximate=any(each.approximate for each in every),
        truncated=is_unsure or any(each.truncated for each in every),
        since_ns=min(each.since_ns for each in lineages),
    )


def intern(past: FrozenSource, into: dict[str, FrozenSource]) -> str:
    name = digest(past).hex()[:20]
    into[name] = past
    return name


def reachable(
    lineages: Iterable[StoredLineage], known: Mapping[str, FrozenSource]
) -> dict[str, FrozenSource]:
    """Those of `known` that `lineages` lead to."""
    found: dict[str, FrozenSource] = {}
    waiting = list(lineages) if known else []
    while waiting:
        for source in waiting.pop().inputs:
            if (
                source.frozen_id
                and source.frozen_id not in found
                and (past := known.get(source.frozen_id))
            ):
                found[source.frozen_id] = past
                waiting += past.lineages
    return found


def with_writes(
    state: DatasetState,
    writes: Iterable[StoredLineage],
    known: Mapping[str, FrozenSource] | None = None,
) -> DatasetState:
    """With these writes in place of its own, and only the ended lives that they need."""
    writes = tuple(writes)
    return replace(
        state, writes=writes, frozen_sources=reachable(writes, known or state.frozen_sources)
    )


def rewritten(
    state: DatasetState, change: Callable[[Input, dict[str, FrozenSource]], Sequence[Input]]
) -> DatasetState:
    """With `change` made to every input of its writes, in its ended lives too."""
    known = dict(state.frozen_sources)
    renamed: dict[str, str] = {}

    def inside(source: Input) -> Input:
        if not source.frozen_id or (past := state.frozen_sources.get(source.frozen_id)) is None:
            return source
        if source.frozen_id not in renamed:
            lineages = tuple(map(rewrite, past.lineages))
            same = lineages == past.lineages
            renamed[source.frozen_id] = (
                source.frozen_id
                if same
                else intern(FrozenSource(past.ending, without_repeats(lineages)), known)
            )
        name = renamed[source.frozen_id]
        return source if name == source.frozen_id else replace(source, frozen_id=name)

    def rewrite(lineage: StoredLineage) -> StoredLineage:
        inputs = tuple([new for source in lineage.inputs for new in change(inside(source), known)])
        if inputs == lineage.inputs:
            return lineage
        return replace(lineage, inputs=joined_inputs(inputs), shape=b"")

    writes = tuple(map(rewrite, state.writes))
    if all(map(operator.is_, writes, state.writes)):
        return state
    # Only writes of one job can have become the same.
    jobs = Counter(write.job for write in writes)
    once = {identity(w) if jobs[w.job] > 1 else w.job: id(w) for w in reversed(writes)}
    kept = set(once.values())
    return with_writes(state, (write for write in writes if id(write) in kept), known)


def without_loops(life: DatasetState) -> DatasetState:
    """An ended life that read itself, with those reads tied to it and not to its name."""

    def tied_to(inner: list[DatasetState]) -> DatasetState:
        def change(source: Input, known: dict[str, FrozenSource]) -> Sequence[Input]:
            is_loop = source.key == life.key and not source.frozen_id
            return [remember(source, inner, "dropped", known) if is_loop else source]

        return rewritten(life, change)

    def paths(state: DatasetState) -> set[object]:
        inputs = Bridge(state.frozen_sources).inputs(
            s for write in state.writes for s in write.inputs
        )
        return {(source.key, link) for source in inputs for link in source.edges}

    closed = tied_to([])
    for _ in range(_MAX_LOOPS if closed is not life else 0):
        closed, shallower = tied_to([closed]), closed
        if paths(closed) == paths(shallower):
            break
    return closed


class Bridge:
    """Replaces each ended life among a write's inputs by the present sources behind it."""

    def __init__(
        self, known: Mapping[str, FrozenSource], *, through: Iterable[Ending] = ()
    ) -> None:
        self._known = known
        self._through = set(through) or {"dropped", "renamed", "column"}
        self._behind: dict[str, tuple[Input, ...]] = {}

    def inputs(self, inputs: Iterable[Input]) -> tuple[Input, ...]:
        found = []
        for source in inputs:
            if not source.frozen_id:
                found.append(source)
            elif (past := self._known.get(source.frozen_id)) and past.ending in self._through:
                if source.frozen_id not in self._behind:
                    inner = (each for lineage in past.lineages for each in lineage.inputs)
                    self._behind[source.frozen_id] = self.inputs(inner)
                found += _composed(source, self._behind[source.frozen_id])
        return joined_inputs(found)


def _composed(outer: Input, inners: Iterable[Input]) -> Iterable[Input]:
    by_column: dict[tuple[str, ...], list[StoredEdge]] = {}
    for link in outer.edges:
        by_column.setdefault(parts_of(link.source_field)[:1], []).append(link)
    for inner in inners:
        links = [link for link in inner.edges if not link.target_field and outer.edges]
        for first in inner.edges:
            seconds = by_column.get(parts_of(first.target_field)[:1], ())
            links += filter(None, (_in_a_row(first, s) for s in seconds if first.target_field))
        if links or not inner.edges or not outer.edges or () in by_column:
            suspected = inner.suspected or outer.suspected
            yield replace(inner, edges=tuple(links), suspected=suspected)


@lru_cache(maxsize=4096)
def _in_a_row(first: StoredEdge, second: StoredEdge) -> StoredEdge | None:
    """The one link that stands for `first` into a column and `second` out of it."""
    filled, read = parts_of(first.target_field), parts_of(second.source_field)
    depth = min(len(filled), len(read))
    if filled[:depth] != read[:depth]:
        return None
    source, target = first.source_field, second.target_field
    if len(read) > depth and source and first.subtype == "IDENTITY":
        source += members_below(second.source_field, depth)
    if len(filled) > depth and target and second.subtype == "IDENTITY":
        target += members_below(first.target_field, depth)
    indirect = [link for link in (second, first) if link.type == "INDIRECT"]
    kind = (
        indirect[0] if indirect else max(first, second, key=lambda x: _STRENGTH.get(x.subtype, 2))
    )
    masking, was_masked = first.masking or second.masking, first.was_masked or second.was_masked
    return StoredEdge(target, source, kind.type, kind.subtype, masking, was_masked)
