"""Frozen sources: how a dataset remembers a source that has ended, and what lay behind it.

    CREATE TABLE stage AS SELECT id, ssn FROM people;
    CREATE TABLE report AS SELECT ssn FROM stage;
    DROP TABLE stage;

Afterwards the input `stage` of `report` has a `frozen_id`. Under that id `report.frozen_sources`
holds its own copy of the one edge that it used, `people.ssn` to `stage.ssn`. `Bridge` joins the two
steps into the edge that catalogs draw, from `people.ssn` to `report.ssn`.

The id is a digest of the content. Two builds of one model therefore leave one copy, and a copy goes
when the last input that names it does.
"""

import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import get_args

from msgspec.structs import replace

from ..facts import Job
from .columns import Parts, members_below, parts_of
from .digests import digest
from .lineage import deduplicate, filter_edges, identity, merge_inputs, with_inputs
from .state import DatasetState, Ending, FrozenSource, Input, Key, StoredEdge, StoredLineage

SUMMARY_JOB = "earlier writes"

FrozenSources = dict[str, FrozenSource]

_MAX_LIVES_BEHIND = 32
_MAX_REDEFINED_IN_A_SUMMARY = 16
_STRENGTH = {"IDENTITY": 0, "": 1, "TRANSFORMATION": 2, "AGGREGATION": 3}


def freeze(
    source: Input, lives: Sequence[DatasetState], ending: Ending, into: FrozenSources
) -> Input:
    """Return `source` with the id of a frozen copy of the lineage that `lives` have.

    The copy has only the edges into the columns that `source` reads. It is added to `into`, with
    the frozen sources that it names in turn.
    """
    read = {parts_of(edge.source_field)[:1] for edge in source.edges}
    reads_all = not read or () in read

    def is_used(edge: StoredEdge) -> bool:
        return reads_all or not edge.target_field or parts_of(edge.target_field)[:1] in read

    used: list[StoredLineage] = []
    known: FrozenSources = {}
    for life in lives:
        known |= life.frozen_sources
        for lineage in life.lineages:
            # A write that is not sure of its edges may have filled any column.
            is_unsure = lineage.approximate or lineage.truncated
            kept = lineage if is_unsure else filter_edges(lineage, is_used)
            if kept and kept.inputs:
                used.append(_timeless(kept))
    behind = reachable(used, known)
    if is_too_tangled(used, behind, _MAX_LIVES_BEHIND):  # such as a table made from itself nightly
        summary = summarise(used, behind)
        used = [replace(summary, truncated=True) if behind else summary]
        behind = reachable(used, behind)
    into.update(behind)
    return replace(source, frozen_id=intern(FrozenSource(ending, deduplicate(used)), into))


def _timeless(lineage: StoredLineage) -> StoredLineage:
    """Leave out all that differs between two builds of one model, so that their digests agree."""
    return replace(lineage, sql="", dialect="", since_ns=0, last_ns=0, fingerprint=b"", run_id="")


def is_too_tangled(
    lineages: Iterable[StoredLineage], known: Mapping[str, FrozenSource], limit: int
) -> bool:
    """Tell whether these frozen sources are too large to keep, and should be summarised.

    They are if there are over `limit`, or if their inputs mostly name the same datasets again.
    """
    every = [*lineages, *(lineage for source in known.values() for lineage in source.lineages)]
    keys = [source.key for lineage in every for source in lineage.inputs]
    return len(known) > limit or len(keys) > 2 * (limit + len(set(keys)))


def summarise(lineages: Sequence[StoredLineage], known: FrozenSources) -> StoredLineage:
    """Merge writes into one by `SUMMARY_JOB`, from which catalogs draw the same edges.

    It reads straight from the live sources behind the frozen ones. All the frozen earlier
    definitions of one source, which no catalog draws, become one, which is added to `known`.
    """
    bridge = Bridge(known, keeps_others=True)
    inputs = merge_redefined(bridge.inputs(s for each in lineages for s in each.inputs), known)
    if sum(bool(source.frozen_id) for source in inputs) > _MAX_REDEFINED_IN_A_SUMMARY:
        return _flatten(lineages, known)
    return _summary(lineages, known, inputs)


def _flatten(lineages: Sequence[StoredLineage], known: FrozenSources) -> StoredLineage:
    """Merge writes into one that reads straight from the sources behind all its frozen sources."""
    bridge = Bridge(known, through=get_args(Ending))
    return _summary(lineages, known, bridge.inputs(s for each in lineages for s in each.inputs))


def _summary(
    lineages: Sequence[StoredLineage], known: FrozenSources, inputs: tuple[Input, ...]
) -> StoredLineage:
    """Build the write of `SUMMARY_JOB` that has these `inputs` and stands for `lineages`.

    It is approximate or truncated if any of them is, or any frozen source behind them.
    """
    behind = reachable(lineages, known).values()
    every = [*lineages, *(each for source in behind for each in source.lineages)]
    return StoredLineage(
        inputs,
        Job((lineages[0].job or Job()).namespace, SUMMARY_JOB),
        approximate=any(each.approximate for each in every),
        truncated=any(each.truncated for each in every),
        since_ns=min(each.since_ns for each in lineages),
    )


def merge_redefined(inputs: Iterable[Input], known: FrozenSources) -> tuple[Input, ...]:
    """Return `inputs` with all the "redefined" frozen inputs of each source merged into one.

    The merged frozen sources are added to `known`.
    """
    kept, redefined = [], dict[Key, list[Input]]()
    for source in inputs:
        if source.frozen_id and known[source.frozen_id].ending == "redefined":
            redefined.setdefault(source.key, []).append(source)
        else:
            kept.append(source)
    for sources in redefined.values():
        if lineages := [each for source in sources for each in known[source.frozen_id].lineages]:
            merged = FrozenSource("redefined", (_flatten(lineages, known),))
            frozen_id = intern(merged, known)
            kept += merge_inputs(replace(source, frozen_id=frozen_id) for source in sources)
    return tuple(kept)


def intern(source: FrozenSource, into: FrozenSources) -> str:
    """Add a frozen source to `into` under a digest of its content, and return that id."""
    frozen_id = digest(source).hex()[:20]
    into[frozen_id] = source
    return frozen_id


def reachable(
    lineages: Iterable[StoredLineage], known: Mapping[str, FrozenSource]
) -> FrozenSources:
    """Select the frozen sources that `lineages` name, directly or through other frozen sources."""
    found: FrozenSources = {}
    waiting = list(lineages) if known else []
    while waiting:
        for source in waiting.pop().inputs:
            if source.frozen_id in known and source.frozen_id not in found:
                found[source.frozen_id] = known[source.frozen_id]
                waiting += known[source.frozen_id].lineages
    return found


def with_writes(
    state: DatasetState,
    writes: Iterable[StoredLineage],
    known: Mapping[str, FrozenSource] | None = None,
) -> DatasetState:
    """Replace a dataset's writes, and keep only the frozen sources that the new ones need.

    Those are taken from `known`, or else from the dataset's own.
    """
    writes = tuple(writes)
    needed = reachable(writes, known or state.frozen_sources)
    return replace(state, writes=writes, frozen_sources=needed)


def map_inputs(
    state: DatasetState, change: Callable[[Input, FrozenSources], Sequence[Input]]
) -> DatasetState:
    """Replace each input of a dataset's writes and frozen sources by those that `change` returns.

    `change` may add frozen sources to its second argument. If nothing differs, the result is
    `state` itself.
    """
    known = dict(state.frozen_sources)
    new_ids: dict[str, str] = {}

    def change_behind(source: Input) -> Input:
        old_id = source.frozen_id
        if (old := state.frozen_sources.get(old_id)) is None:
            return source
        if old_id not in new_ids:
            lineages = tuple(map(change_lineage, old.lineages))
            new_ids[old_id] = old_id
            if lineages != old.lineages:
                new_ids[old_id] = intern(FrozenSource(old.ending, deduplicate(lineages)), known)
        return source if new_ids[old_id] == old_id else replace(source, frozen_id=new_ids[old_id])

    def change_lineage(lineage: StoredLineage) -> StoredLineage:
        inputs = tuple([new for s in lineage.inputs for new in change(change_behind(s), known)])
        return lineage if inputs == lineage.inputs else with_inputs(lineage, merge_inputs(inputs))

    writes = tuple(map(change_lineage, state.writes))
    if all(map(operator.is_, writes, state.writes)):
        return state
    # Only writes of one job can have become the same.
    jobs = Counter(write.job for write in writes)
    once = {identity(w) if jobs[w.job] > 1 else w.job: id(w) for w in reversed(writes)}
    kept = set(once.values())
    return with_writes(state, (write for write in writes if id(write) in kept), known)


class Bridge:
    """Draws edges across frozen sources, straight from the unfrozen sources behind them."""

    def __init__(
        self,
        known: Mapping[str, FrozenSource],
        *,
        through: Iterable[Ending] = ("dropped", "renamed", "column"),
        keeps_others: bool = False,
    ) -> None:
        """Draw edges across those frozen sources in `known` whose ending is in `through`.

        Inputs with another ending are left out or, with `keeps_others`, stay as they are.
        """
        self._known, self._keeps_others = known, keeps_others
        self._through = set(through)
        self._behind: dict[tuple[str, tuple[StoredEdge, ...]], tuple[Input, ...]] = {}

    def inputs(self, inputs: Iterable[Input]) -> tuple[Input, ...]:
        """Replace each frozen input by the sources behind it, with the edges joined end to end."""
        found = []
        for source in inputs:
            if not source.frozen_id:
                found.append(source)
            elif (copy := self._known.get(source.frozen_id)) and copy.ending in self._through:
                found += self._across(source, copy)
            elif copy and self._keeps_others:
                found.append(source)
        return merge_inputs(found)

    def _across(self, source: Input, copy: FrozenSource) -> tuple[Input, ...]:
        """Return the sources behind one frozen input, with their edges extended to its reader.

        The copy may be older than the reader's loss of a column. A frozen source that filled only
        such columns is not followed, or the tables that it had merely read would still show.
        """
        if (which := (source.frozen_id, source.edges)) not in self._behind:
            inner = (each for lineage in copy.lineages for each in lineage.inputs)
            used = (s for s in inner if not s.frozen_id or any(_chain_inputs(source, [s])))
            self._behind[which] = tuple(_chain_inputs(source, self.inputs(used)))
        return self._behind[which]


def _chain_inputs(outer: Input, inners: Iterable[Input]) -> Iterable[Input]:
    """Yield the sources of a frozen table with their edges extended to the table's reader.

    `outer` is the reader's input from that table, and `inners` are the table's own inputs. One that
    fills only columns which the reader does not use is left out.
    """
    by_column: dict[Parts, list[StoredEdge]] = {}
    for edge in outer.edges:
        by_column.setdefault(parts_of(edge.source_field)[:1], []).append(edge)
    outer_casts = _casts(outer)
    for inner in inners:
        edges = [edge for edge in inner.edges if not edge.target_field and outer.edges]
        inner_casts = _casts(inner)
        for first in inner.edges:
            filled = parts_of(first.target_field)
            for second in by_column.get(filled[:1], ()) if filled else ():
                read = parts_of(second.source_field)
                is_told_by_members = (len(read) > len(filled) and first in inner_casts) or (
                    len(read) < len(filled) and second in outer_casts
                )
                if not is_told_by_members and (chained := _chain_edges(first, second)):
                    edges.append(chained)
        if edges or not inner.edges or not outer.edges or () in by_column:
            yield replace(inner, edges=tuple(edges))


def _casts(source: Input) -> set[StoredEdge]:
    """Return the edges between two structs whose members have their own; see `structs.py`."""
    paths = ((e.target_field, e.source_field) for e in source.edges if "." in e.target_field)
    members = ((parts_of(target), parts_of(read)) for target, read in paths)
    structs = {(target[:-1], read[:-1]) for target, read in members if target[-1:] == read[-1:]}
    return {
        edge
        for edge in (source.edges if structs else ())
        if edge.subtype != "IDENTITY"
        and (parts_of(edge.target_field), parts_of(edge.source_field)) in structs
    }


def _chain_edges(first: StoredEdge, second: StoredEdge) -> StoredEdge | None:
    """Join an edge into a column and an edge out of it into one edge.

    It is INDIRECT if either is, masks if either does, and otherwise has the subtype that changes
    the value more. Return `None` if the two name different members of a struct.
    """
    source, target = first.source_field, second.target_field
    if first.target_field != second.source_field:
        filled, read = parts_of(first.target_field), parts_of(second.source_field)
        depth = min(len(filled), len(read))
        if filled[:depth] != read[:depth]:
            return None
        if len(read) > depth and source and first.subtype == "IDENTITY":
            source += members_below(second.source_field, depth)
        if len(filled) > depth and target and second.subtype == "IDENTITY":
            target += members_below(first.target_field, depth)
    if "INDIRECT" in (first.type, second.type):
        kind = second if second.type == "INDIRECT" else first
    else:
        kind = (
            second if _STRENGTH.get(second.subtype, 2) > _STRENGTH.get(first.subtype, 2) else first
        )
    return StoredEdge(target, source, kind.type, kind.subtype, first.masking or second.masking)
