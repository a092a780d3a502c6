"""From the state to what a backend should show; `wanted.py` has the rules."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import attrs

from ..facts import Dataset, DatasetId, Edge, Fact
from . import frozen
from .columns import Columns, members_below, merged, parts_of, with_paths
from .datasets import RoleTag
from .grants import grants_of, role_tags_of
from .lineage import as_fact, present_names
from .names import dataset_of
from .rules import keys_of
from .state import FUNCTION, SOURCE, TABLE, DatasetState, Input, Key, StoredLineage
from .wanted import ShownEdge, ShownLineage, Trust, Wanted

if TYPE_CHECKING:
    from .view import StateView


class Projection:
    """Reads the state for one moment, and gathers the sources that it comes across."""

    def __init__(self, view: "StateView") -> None:
        self._view = view
        self.sources: dict[DatasetId, Wanted] = {}
        """Each without its own lineage, and with nothing that may be removed."""
        self._by_key: dict[Key, Wanted] = {}
        self._orphans = 0

    def wanted(self, key: Key, *, replaced: bool) -> Wanted | None:
        """`None` if it is unknown or filtered out."""
        view = self._view
        state = view.unfiltered(key)
        if state is None or key[0] == SOURCE or (described := self._described(state)) is None:
            return None
        wanted, fact = described
        if state.status == "dropped":
            return attrs.evolve(
                wanted,
                grants_complete=True,
                definition_complete=True,
                writes_complete=state.writes_complete,
                leaves_a_marker=view.trust is not Trust.WHOLE,
            )
        self._orphans = wanted.orphans
        is_defined = fact.event_type == "DATASET"
        knows_writes = state.writes_complete and (replaced or view.trust is Trust.WHOLE)
        definition = state.definition if is_defined else None
        shown = self._shown(definition, state, wanted) if definition else None
        writes = tuple(filter(None, (self._shown(write, state, wanted) for write in state.writes)))
        ended, dropped = self._endings(state)
        is_new_life = knows_writes and state.ended is not None
        former = set(map(parts_of, state.former_columns))
        function = view.unfiltered((FUNCTION, *key[1:])) if key[0] == TABLE else None
        if function:  # a backend may have had it under this name
            former.update(map(parts_of, Columns(function.columns).by_path))
        sources = filter(None, map(view.unfiltered, state.former_sources))
        return attrs.evolve(
            wanted,
            former_columns=frozenset(former),
            former_sources=frozenset(source.shown_id for source in sources),
            definition=shown,
            writes=writes,
            orphans=self._orphans,
            columns_complete=bool(wanted.columns)
            and (state.columns_complete or (is_new_life and not state.defined_by)),
            grants_complete=(is_defined and state.grants is not None) or is_new_life,
            roles_with_unknown_fields=frozenset(
                grant.role for grant in state.grants or () if grant.fields is None
            ),
            definition_complete=(is_defined and state.definition_complete)
            or is_new_life
            or bool(function),
            writes_complete=knows_writes,
            ended_sources=frozenset(ended),
            dropped_sources=frozenset(dropped),
        )

    def former_names(self, key: Key) -> list[Wanted]:
        """Its earlier spellings, as dropped datasets."""
        state = self._view.unfiltered(key)
        names = state.former_names if state else ()
        return [
            attrs.evolve(_bare(dataset_of(state)), id=(key[1], name), status="dropped").renewed()
            for name in names
            if state
        ]

    def _described(self, state: DatasetState) -> tuple[Wanted, Fact] | None:
        view = self._view
        fact = view.definition(state.key) or view.as_written(state)
        if fact is None or (target := fact.target) is None:
            return None
        columns = target.schema
        if not columns and state.columns and (written := view.as_written(state)):
            columns = written.target.schema if written.target else ()
        paths = Columns(columns)
        tags = role_tags_of(grants_of(target.tags, paths))
        placed = [tag for tag in tags if not tag.field or tag.field in paths.by_path]
        wanted = Wanted(
            id=state.shown_id,
            type=state.type,
            physical=state.physical,
            status=state.status,
            defined_by=state.defined_by if fact.event_type == "DATASET" else "",
            columns=columns,
            role_tags=frozenset[RoleTag](placed),
            tags=tuple(tag for tag in target.tags if not tag.key.startswith("acl.role.")),
            symlinks=target.symlinks,
            time_ns=fact.time_ns,
            orphans=len(tags) - len(placed),
        )
        return wanted, fact

    def source(self, key: Key, dataset: Dataset, paths: Iterable[str] = ()) -> Wanted:
        """A source that has passed the filters, with the columns that `paths` need if it may."""
        state = self._view.unfiltered(key)
        if key not in self._by_key:
            described = state and self._described(state)
            wanted = attrs.evolve(described[0], orphans=0) if described else _bare(dataset)
            self._by_key[key] = wanted
        wanted = self._by_key[key]
        gathered = self.sources.setdefault(wanted.id, wanted)
        # A view may name a column that only an earlier life had.
        if state and (state.lists_every_column or state.ended):
            return wanted
        missing = [path for path in paths if path and not wanted.paths.find(path)]
        if missing:  # what other readers need must not change this one's edges
            wanted = attrs.evolve(wanted, columns=with_paths(wanted.columns, missing, nested=True))
            columns = merged(gathered.columns, wanted.columns)
            self.sources[wanted.id] = attrs.evolve(gathered, columns=columns)
        return wanted

    def _shown(
        self, lineage: StoredLineage, state: DatasetState, target: Wanted
    ) -> ShownLineage | None:
        inputs, direct = self._inputs(lineage, state)
        fact = self._view.recheck(as_fact(lineage, dataset_of(state), inputs))
        if fact is None or fact.target is None:
            return None
        keys = {source.dataset.id: source.key for source in inputs}
        by_source: dict[DatasetId, list[Edge]] = {dataset.id: [] for dataset in fact.sources}
        for edge in fact.edges:
            by_source[fact.datasets[edge.source].id].append(edge)
        sources: dict[DatasetId, None] = {}
        edges: dict[ShownEdge, None] = {}
        for dataset in fact.sources:
            key, own = keys.get(dataset.id), by_source[dataset.id]
            if key is None:
                continue
            source = self.source(key, dataset, (edge.source_field for edge in own))
            if source.status == "dropped":
                continue
            sources[source.id] = None
            for edge in own:
                which = (key, edge.source_field, edge.target_field)
                bridged = direct is not None and which not in direct
                edges.update(dict.fromkeys(self._edges(edge, source, target, bridged)))
        return ShownLineage(
            job=lineage.job and fact.job,
            origin=fact.origin,
            sources=tuple(sources),
            edges=tuple(edges),
            approximate=lineage.approximate or not all(e.source_field for e in fact.edges),
            truncated=lineage.truncated,
            sql=fact.sql,
            dialect=fact.dialect,
            time_ns=lineage.since_ns,
        )

    def _inputs(
        self, lineage: StoredLineage, state: DatasetState
    ) -> tuple[list[Input], set[tuple[Key, str, str]] | None]:
        """Its present sources, and which links are not bridged if any is."""
        inputs, direct = lineage.inputs, None
        if any(source.frozen_id for source in inputs):
            unbridged = frozen.Bridge(state.frozen_sources, through=["renamed"]).inputs(inputs)
            direct = {(s.key, x.source_field, x.target_field) for s in unbridged for x in s.edges}
            # A table whose column has gone is still a source.
            tables = [
                Input(source.key, source.dataset)
                for source in inputs
                if source.frozen_id and state.frozen_sources[source.frozen_id].ending == "column"
            ]
            inputs = frozen.Bridge(state.frozen_sources).inputs([*inputs, *tables])
        shown = (source for source in inputs if not source.suspected)
        return present_names(shown, self._view.unfiltered), direct

    def _edges(
        self, edge: Edge, source: Wanted, target: Wanted, bridged: bool
    ) -> Iterable[ShownEdge]:
        if not edge.source_field:
            return
        read = source.paths.nearest(edge.source_field)
        filled = target.paths.nearest(edge.target_field) if edge.target_field else None
        if read is None or (edge.target_field and filled is None):
            self._orphans += 1
            return
        kind = (edge.type, edge.subtype, edge.masking, bridged)
        yield ShownEdge(filled.path if filled else "", source.id, read.path, *kind)
        if filled and edge.type == "DIRECT" and edge.subtype in ("IDENTITY", ""):
            is_whole = target.paths.find(edge.target_field) is filled
            for member in target.paths.members(filled.path) if is_whole else ():
                below = members_below(member.path, len(filled.parts))
                origin = source.paths.nearest(edge.source_field + below) or read
                yield ShownEdge(member.path, source.id, origin.path, *kind)

    def _endings(
        self, state: DatasetState
    ) -> tuple[set[tuple[DatasetId, tuple[str, ...]]], set[DatasetId]]:
        """The sources whose edges must go, and the dropped ones whose edges are left."""
        ended: set[tuple[DatasetId, tuple[str, ...]]] = set()
        dropped: set[DatasetId] = set()
        behind = (lineage for life in state.frozen_sources.values() for lineage in life.lineages)
        own = {source.key for lineage in state.lineages for source in lineage.inputs}
        for source in (each for lineage in (*state.lineages, *behind) for each in lineage.inputs):
            known = self._view.unfiltered(source.key)
            name = known.shown_id if known else source.dataset.id
            ending = state.frozen_sources[source.frozen_id].ending if source.frozen_id else None
            if known:
                ended.update(((name[0], former), ()) for former in known.former_names)
                if known.clashes:
                    ended.add((known.id, ()))
            if known and known.status == "dropped" and ending != "renamed" and source.key in own:
                dropped.add(name)
            elif ending == "column":
                ended.update((name, parts_of(link.source_field)) for link in source.edges)
            elif ending in ("dropped", "renamed"):
                ended.add((name, ()))
        return ended, dropped - {name for name, parts in ended if not parts}

    def run(self, fact: Fact) -> Fact:
        """A run with its datasets and fields spelled as the backend has them."""
        keys = keys_of(self._view.records, fact)
        read: list[list[str]] = [[] for _ in keys]
        for edge in fact.edges if fact.event_type not in ("RUN_FAIL", "RUN_ABORT") else ():
            read[edge.source].append(edge.source_field)
        shown = [self.source(*each) for each in zip(keys, fact.datasets, read, strict=True)]
        return fact.replace(
            datasets=tuple(
                attrs.evolve(dataset, namespace=wanted.id[0], name=wanted.id[1])
                for dataset, wanted in zip(fact.datasets, shown, strict=True)
            ),
            edges=tuple(
                attrs.evolve(
                    edge,
                    target_field=shown[edge.target].paths.spell(edge.target_field),
                    source_field=shown[edge.source].paths.spell(edge.source_field),
                    type=edge.type.upper(),
                    subtype=edge.subtype.upper(),
                )
                for edge in fact.edges
            ),
        )


def _bare(dataset: Dataset) -> Wanted:
    return Wanted(id=dataset.id, type=dataset.type, physical=dataset.physical, status="mentioned")


def forgotten(dataset: Dataset) -> Wanted:
    return attrs.evolve(_bare(dataset), status="forgotten").renewed()
