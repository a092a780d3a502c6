"""Working out, from the state and today's filters, what a backend should show of a dataset.

    CREATE TABLE stage AS SELECT ssn FROM people;
    CREATE TABLE report AS SELECT ssn FROM stage;
    DROP TABLE stage;

The `Wanted` of `report` has one edge, from `people.ssn`, marked `bridged`. It has `stage` among its
`dropped_sources`, so a backend may keep the edge from that name until the name is used again.
"""

from collections.abc import Iterable, Set

import attrs
from msgspec.structs import replace

from ..facts import TABLE_EDGE, Dataset, DatasetId, Edge, Fact, Job
from . import frozen, readers
from .columns import Columns, Parts, members_below, merged, parts_of, with_paths
from .datasets import ROLE_TAG_PREFIX
from .details import for_columns
from .grants import grants_of, role_tags_of
from .lineage import as_fact, one_per_source, with_current_names
from .names import dataset_of
from .rules import keys_of
from .state import FUNCTION, SOURCE, TABLE, DatasetState, Input, Key, StoredLineage
from .transaction import all_inputs
from .view import StateView
from .wanted import ShownEdge, ShownLineage, Trust, Wanted

_FEW_WRITES = 32


class Projection:
    """Builds `Wanted` datasets from the state as it is now, and gathers the sources they name."""

    def __init__(self, view: StateView) -> None:
        self._view = view
        self.sources: dict[DatasetId, Wanted] = {}
        """Each without its own lineage, and with nothing that may be removed."""
        self._by_key: dict[Key, Wanted] = {}
        self._orphans = 0

    def wanted(
        self, key: Key, *, replaced: bool = False, jobs: Set[Job] | None = None
    ) -> Wanted | None:
        """Return what a backend should show of a dataset; `None` if it is unknown or filtered out.

        Its sources are added to `sources`. `replaced` says that a fact at hand defined, dropped or
        overwrote it. Then even a partial state may remove the writes that it lacks.

        `jobs` is for a backend that lacks nothing but new writes of these jobs. A dataset with many
        writes then lists only theirs, and one of each set of others that have the same edges.
        """
        view = self._view
        state = view.unfiltered(key)
        if state is None or key[0] == SOURCE or (wanted := self._described(state)) is None:
            return None
        if state.status == "dropped":
            return attrs.evolve(
                wanted,
                grants_complete=True,
                definition_complete=True,
                writes_complete=state.complete.writes,
                leaves_a_marker=view.trust is not Trust.WHOLE,
            )
        self._orphans = wanted.orphans
        definition = state.definition if wanted.defined_by else None
        if jobs is not None and len(state.writes) > _FEW_WRITES:
            state = replace(state, writes=_distinct_writes(state.writes, jobs))
            wanted = attrs.evolve(
                self._with_removals(wanted, state, replaced),
                writes_complete=False,
                ended_sources=frozenset(),
                former_sources=frozenset(),
                former_columns=frozenset(),
                is_abridged=True,
            )
        else:
            wanted = self._with_removals(wanted, state, replaced)
        return attrs.evolve(
            wanted,
            definition=self._shown_lineage(definition, state, wanted) if definition else None,
            writes=tuple(
                filter(None, (self._shown_lineage(each, state, wanted) for each in state.writes))
            ),
            orphans=self._orphans,
        )

    def _with_removals(self, wanted: Wanted, state: DatasetState, replaced: bool) -> Wanted:
        """Return `wanted` with the fields that say what a backend may remove from a live dataset.

        Those are which parts are known in full, and which columns and sources have gone. `replaced`
        is as for the method `wanted`.
        """
        view, complete = self._view, state.complete
        knows_writes = complete.writes and (replaced or view.trust is Trust.WHOLE)
        is_new_life = knows_writes and state.life.last_drop is not None
        former_columns = set(map(parts_of, state.former.columns))
        function = view.unfiltered((FUNCTION, *state.key[1:])) if state.key[0] == TABLE else None
        if function:  # a backend may have had it under this name
            paths = (*Columns(function.columns).by_path, *function.former.columns)
            former_columns.update(map(parts_of, paths))
        former_sources = filter(None, map(view.unfiltered, state.former.sources))
        ended, dropped = self._ended_sources(state)
        is_defined = bool(wanted.defined_by)
        unknown = (grant.role for grant in state.grants or () if grant.fields is None)
        # After a whole definition or a DROP, any field tag of a role that is new since is stale.
        knew_tags = is_new_life or (bool(state.in_force.digest) and view.trust is Trust.WHOLE)
        return attrs.evolve(
            wanted,
            columns_complete=bool(wanted.columns)
            and (complete.columns or (is_new_life and not state.defined_by)),
            grants_complete=(is_defined and state.grants is not None)
            or is_new_life
            or bool(state.policy),
            roles_with_unknown_fields=frozenset(() if knew_tags else unknown),
            definition_complete=(is_defined and complete.definition)
            or is_new_life
            or bool(function),
            writes_complete=knows_writes,
            former_columns=frozenset(former_columns),
            former_sources=frozenset(
                name for each in former_sources for name in (each.shown_id, *each.former.names)
            ),
            ended_sources=frozenset(ended),
            dropped_sources=frozenset(dropped),
            deleted_facets=frozenset(state.life.deleted_ns),
        )

    def former_names(self, key: Key) -> list[Wanted]:
        """Return a dataset's earlier names as dropped datasets, so that backends retire them."""
        if (state := self._view.unfiltered(key)) is None:
            return []
        own = dataset_of(state)
        former = (attrs.evolve(own, namespace=at, name=name) for at, name in state.former.names)
        return [
            attrs.evolve(_name_only(dataset), status="dropped").renewed()
            for dataset in former
            if self._view.admits(dataset)
        ]

    def _described(self, state: DatasetState) -> Wanted | None:
        """Build a `Wanted` with a dataset's columns, tags and details but no lineage.

        It has only what the filters let out, and is `None` if they exclude the dataset.
        """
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
        details = view.details(state, fact)
        return Wanted(
            id=state.shown_id,
            type=state.type,
            physical=state.physical,
            status=state.status,
            defined_by=state.defined_by if fact.event_type == "DATASET" else "",
            columns=columns,
            role_tags=frozenset(placed),
            tags=tuple(tag for tag in target.tags if not tag.key.startswith(ROLE_TAG_PREFIX)),
            symlinks=target.symlinks,
            details=details and for_columns(details, paths),
            time_ns=fact.time_ns,
            orphans=len(tags) - len(placed),
        )

    def source(self, key: Key, dataset: Dataset, paths: Iterable[str] = ()) -> Wanted:
        """Return the `Wanted`, without lineage, of a dataset that is read, and add it to `sources`.

        The caller has passed it through the filters. If its columns are not all known, it gains
        those that `paths` name.
        """
        state = self._view.unfiltered(key)
        if key not in self._by_key:
            described = self._described(state) if state else None
            self._by_key[key] = attrs.evolve(described or _name_only(dataset), orphans=0)
        wanted = self._by_key[key]
        gathered = self.sources.setdefault(wanted.id, wanted)
        # A view may name a column that only an earlier life had.
        if state and (state.lists_every_column or state.life.last_drop):
            return wanted
        missing = [path for path in paths if path and not wanted.paths.find(path)]
        if missing:  # what other readers need must not change this one's edges
            wanted = attrs.evolve(wanted, columns=with_paths(wanted.columns, missing, nested=True))
            columns = merged(gathered.columns, wanted.columns)
            self.sources[wanted.id] = attrs.evolve(gathered, columns=columns)
        return wanted

    def _shown_lineage(
        self, lineage: StoredLineage, state: DatasetState, target: Wanted
    ) -> ShownLineage | None:
        """Convert one definition or write of `state` into the sources and edges to show for it.

        An edge from a dropped table or column is redrawn from the source behind that. The result
        passes today's filters, and is `None` if they drop it. Its sources are added to `sources`.
        """
        inputs, unbridged = self._bridged_inputs(lineage, state)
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
                bridged = unbridged is not None and which not in unbridged
                edges.update(dict.fromkeys(self._shown_edges(edge, source, target, bridged)))
        return ShownLineage(
            job=lineage.job and fact.job,
            job_details=fact.job_details,
            origin=fact.origin,
            sources=tuple(sources),
            edges=tuple(edges),
            approximate=lineage.approximate or not all(e.source_field for e in fact.edges),
            truncated=lineage.truncated,
            sql=fact.sql,
            dialect=fact.dialect,
            time_ns=lineage.since_ns,
        )

    def _bridged_inputs(
        self, lineage: StoredLineage, state: DatasetState
    ) -> tuple[list[Input], set[tuple[Key, str, str]] | None]:
        """Return a lineage's inputs with each frozen one replaced by the sources behind it.

        Also return the edges that cross no dropped table or column, as source key, source path and
        target path, or `None` if no input is frozen. An edge that crosses only a RENAME is among
        them.
        """
        inputs, known, unbridged = lineage.inputs, state.frozen_sources, None
        if any(source.frozen_id for source in inputs):
            direct = frozen.Bridge(known, through=["renamed"]).inputs(inputs)
            unbridged = {(s.key, e.source_field, e.target_field) for s in direct for e in s.edges}
            # A table whose column has gone is still a source.
            tables = [
                Input(source.key, source.dataset)
                for source in inputs
                if source.frozen_id and known[source.frozen_id].ending == "column"
            ]
            inputs = frozen.Bridge(known).inputs([*inputs, *tables])
        return with_current_names(one_per_source(inputs), self._view.unfiltered), unbridged

    def _shown_edges(
        self, edge: Edge, source: Wanted, target: Wanted, bridged: bool
    ) -> Iterable[ShownEdge]:
        """Yield an edge between the nearest listed columns, and one for each member that it copies.

        An edge with no source column, or into a member that was removed, yields nothing. Nor does
        one whose column a dataset lacks, which is counted in `Wanted.orphans`.
        """
        former = target.former_columns
        is_former = former and parts_of(edge.target_field) in former
        if not edge.source_field or (is_former and not target.paths.find(edge.target_field)):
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

    def _ended_sources(
        self, state: DatasetState
    ) -> tuple[set[tuple[DatasetId, Parts]], set[DatasetId]]:
        """Return a dataset's `Wanted.ended_sources` and `Wanted.dropped_sources`.

        The first are the sources, or columns of them, from which a backend must remove its edges.
        The second are dropped sources whose edges may stay until their name is used again.
        """
        ended: set[tuple[DatasetId, Parts]] = set()
        dropped: set[DatasetId] = set()
        own = {source.key for lineage in state.lineages for source in lineage.inputs}
        for source in all_inputs(state):
            known = self._view.unfiltered(source.key)
            name = known.shown_id if known else source.dataset.id
            ending = state.frozen_sources[source.frozen_id].ending if source.frozen_id else None
            if known:
                ended.update((former, ()) for former in known.former.names)
                if known.shares_name:
                    ended.add((known.id, ()))
            may_stay = known and known.status == "dropped" and ending != "renamed"
            # No later life of the name will touch an archived reader, so its edge goes now.
            if (
                may_stay
                and source.key in own
                and not readers.is_archived(self._view.records, source.key, state.key)
            ):
                dropped.add(name)
            elif ending == "column":
                ended.update((name, parts_of(edge.source_field)) for edge in source.edges)
            elif ending in ("dropped", "renamed"):
                ended.add((name, ()))
        return ended, dropped - {name for name, parts in ended if not parts}

    def run(self, fact: Fact) -> Fact:
        """Return a run with its datasets and columns named as the backend has them.

        It keeps only its column edges. Its datasets are added to `sources`.
        """
        keys = keys_of(self._view.records, fact)
        edges = [edge for edge in fact.edges if edge.type != TABLE_EDGE]
        read: list[list[str]] = [[] for _ in keys]
        for edge in edges if fact.event_type not in ("RUN_FAIL", "RUN_ABORT") else ():
            read[edge.source].append(edge.source_field)
        shown = [self.source(*each) for each in zip(keys, fact.datasets, read, strict=True)]
        return fact.replace(
            datasets=tuple(
                attrs.evolve(
                    dataset, namespace=wanted.id[0], name=wanted.id[1], explicit_lineage=False
                )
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
                for edge in edges
            ),
        )


def _distinct_writes(writes: Iterable[StoredLineage], jobs: Set[Job]) -> tuple[StoredLineage, ...]:
    """Keep the writes of these jobs, and of the rest the first with each set of edges."""
    names, kept = {job.name for job in jobs}, []
    seen = set()
    for write in writes:
        inputs = tuple([(source.key, source.frozen_id, source.edges) for source in write.inputs])
        if inputs not in seen or (write.job and write.job.name in names):
            seen.add(inputs)
            kept.append(write)
    return tuple(kept)


def _name_only(dataset: Dataset) -> Wanted:
    return Wanted(id=dataset.id, type=dataset.type, physical=dataset.physical, status="mentioned")


def forgotten(dataset: Dataset) -> Wanted:
    """Return the `Wanted` that has a backend remove all that we wrote of a dataset."""
    return attrs.evolve(_name_only(dataset), status="forgotten").renewed()
