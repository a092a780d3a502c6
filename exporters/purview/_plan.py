"""Planning what each asset in Purview should become. It makes no call."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import attrs

from acl_lineage_pipeline._model import ShownLineage, Wanted
from acl_lineage_pipeline._sync import Plan, Work
from acl_lineage_pipeline._sync.details import stated_descriptions
from acl_lineage_pipeline._sync.flat_columns import nearest_column
from acl_lineage_pipeline._sync.names import gone_sources
from acl_lineage_pipeline.facts import DatasetId

from . import _processes as processes
from . import _tables as tables
from ._assets import DROPPED, Asset, Entity, Reading, Ref
from ._changes import Changes
from ._config import ScannedAsset
from ._details import described_asset, described_process
from ._processes import ProcessEdge
from ._types import DATASET

Scanned = Mapping[str, Sequence[ScannedAsset]]


def named_sources(work: Work) -> list[Wanted]:
    """Return the sources that some lineage names. Those of runs alone are not needed here."""
    names = (
        name for each in work.datasets for lineage in each.lineages for name in lineage.sources
    )
    return [work.sources[name] for name in dict.fromkeys(names) if name in work.sources]


def scanned_refs(dataset: DatasetId, scanned: Scanned) -> list[Ref]:
    """List the names under which a scanner may have catalogued a dataset, in the order to try."""
    names = ((asset.type, asset.name_for(dataset[1])) for asset in scanned.get(dataset[0], ()))
    return [Ref(type_name, name) for type_name, name in names if name]


class Planner:
    """Plans the changes for one batch, from the work and from what was read for it."""

    def __init__(self, work: Work, reading: Reading, scanned: Scanned) -> None:
        self._work, self._reading, self._scanned = work, reading, scanned
        self._after: dict[DatasetId, Asset] = {}
        self._column: dict[DatasetId, Callable[[str], str | None]] = {}
        self._forgotten: set[Ref] = set()
        self._not_carried = 0

    def plan(self) -> Plan[Changes]:
        whole = [self._plan_asset(wanted, is_source=False) for wanted in self._work.datasets]
        whole += [self._plan_asset(wanted, is_source=True) for wanted in named_sources(self._work)]
        for wanted in filter(None, whole):
            asset = self._after[wanted.id]
            self._after[wanted.id] = attrs.evolve(
                asset, writers=self._plan_processes(wanted, asset)
            )
        changes, before = Changes(reaches_readers=bool(self._reading.readers)), self._reading.assets
        for name in dict.fromkeys([*self._after, *before]):
            changes.add_asset(name, before.get(name), self._after.get(name))
        planned = {ref for asset in before.values() for ref in asset.writers}
        for reader in self._reading.readers.values():
            if reader.ref not in planned and reader.output:
                left = processes.remaining_edges(
                    reader, lambda edge: edge.source in self._forgotten
                )
                after = [processes.with_edges(reader, left)] if left else []
                changes.add_processes(tables.dataset_of(reader.output), [reader], after)
        not_carried = self._not_carried + _count_details_of_runs(self._work)
        return Plan(changes, tuple(changes.differences), not_carried)

    def _plan_asset(self, wanted: Wanted, *, is_source: bool) -> Wanted | None:
        """Plan a dataset's table and columns, and return what its processes should follow.

        The result is `None` if its processes are to be left alone.
        """
        old = self._reading.assets.get(wanted.id)
        if wanted.status == "forgotten":
            if old:
                self._forgotten.add(old.table.ref)
            if not (old and old.scanned):
                return None
        if old is None and wanted.status == "dropped" and not wanted.leaves_a_marker:
            return None
        if old and old.state == DROPPED and wanted.status == "live":
            wanted, is_source = wanted.renewed(), False
        if old and old.scanned:
            find = nearest_column(old.columns)
            self._after[wanted.id] = old
            self._not_carried += len(stated_descriptions(wanted)) + bool(
                wanted.details and wanted.details.owners
            )
            self._column[wanted.id] = lambda path: find(path) or path  # a later scan may add it
        else:
            self._after[wanted.id], names = (
                tables.updated_source(wanted, old)
                if old and is_source
                else tables.updated_asset(wanted, old)
            )
            self._column[wanted.id] = names.get
            if wanted.status != "dropped":
                self._after[wanted.id] = described_asset(self._after[wanted.id], wanted)
        self._not_carried += 0 if is_source else len(wanted.symlinks)
        return None if is_source else wanted

    def _plan_processes(self, wanted: Wanted, asset: Asset) -> dict[Ref, Entity]:
        """Return our processes into an asset as they should be: the wanted and the remaining."""
        output, new = asset.table.ref, dict[Ref, Entity]()
        drawn: dict[tuple[str, str], set[ProcessEdge]] = defaultdict(set)
        defined = self._wanted_edges(wanted.definition, wanted) if wanted.definition else set()
        for old in filter(processes.is_definition, asset.writers.values()):
            defined |= processes.remaining_edges(
                old, lambda edge: self._may_remove(edge, wanted, True)
            )
        if defined and wanted.definition:
            parts = processes.processes(wanted.definition, wanted.id, output, defined)
            new |= {x.ref: described_process(x, asset.writers.get(x.ref), None) for x in parts}
        for lineage in wanted.writes:
            edges = self._wanted_edges(lineage, wanted)
            parts = processes.processes(lineage, wanted.id, output, edges)
            drawn[processes.job_of(parts[0])] |= edges
            if _is_reported_by_purview(lineage, asset):
                self._not_carried += sum(bool(edge.column) for edge in edges)
            else:
                for part in parts:
                    old_part = asset.writers.get(part.ref)
                    new[part.ref] = described_process(part, old_part, lineage.job_details)
        for old in asset.writers.values():
            is_replaced = old.ref in new or (processes.is_definition(old) and wanted.definition)
            if not is_replaced and (left := self._remains_of(old, wanted, drawn)):
                new[old.ref] = left
        guids = {ref: old.guid for ref, old in asset.writers.items()}
        return {ref: attrs.evolve(each, guid=guids.get(ref, "")) for ref, each in new.items()}

    def _remains_of(
        self, old: Entity, wanted: Wanted, drawn: Mapping[tuple[str, str], set[ProcessEdge]]
    ) -> Entity | None:
        """Return what must stay of a stored process that the state lacks, or `None`.

        Nothing stays if all of its edges may be removed, or are `drawn` by the same job anyway.
        """
        defined = processes.is_definition(old)
        if not old.inputs:
            return None if wanted.may_remove_edge(None, defined=defined) else old
        left = processes.remaining_edges(old, lambda edge: self._may_remove(edge, wanted, defined))
        is_covered = left <= drawn.get(processes.job_of(old), set())
        return None if is_covered else processes.with_edges(old, left)

    def _wanted_edges(self, lineage: ShownLineage, wanted: Wanted) -> set[ProcessEdge]:
        """Spell a lineage's edges in Purview's names, and count those that have no columns."""
        refs = {source: self._after[source].table.ref for source in lineage.sources}
        edges = {ProcessEdge(ref) for ref in refs.values()}
        for each in lineage.edges:
            read = self._column[each.source](each.source_field)
            filled = each.target_field and self._column[wanted.id](each.target_field)
            if read and filled:
                edges.add(ProcessEdge(refs[each.source], read, filled))
            else:
                self._not_carried += 1
        return edges

    def _may_remove(self, edge: ProcessEdge, wanted: Wanted, defined: bool) -> bool:
        if edge.source in self._forgotten:
            return True
        source = self._dataset_of(edge.source, wanted)
        return wanted.may_remove_edge(source, edge.source_column, edge.column, defined=defined)

    def _dataset_of(self, ref: Ref, reader: Wanted) -> DatasetId | None:
        """Return the dataset behind an input. A scanner's is known only if it is a gone source."""
        if ref.type == DATASET:
            return tables.dataset_of(ref)
        known = gone_sources(reader)
        return next((name for name in known if ref in scanned_refs(name, self._scanned)), None)


def _count_details_of_runs(work: Work) -> int:
    """Count the runs' times, counts and test results, for none of which Purview has a place."""
    amounts = (x.details.statistics for run in work.runs for x in run.datasets if x.details)
    measured = (
        len(x.details.assertions or ()) + bool(x.details.metrics) for x in work.measurements
    )
    return sum(bool(run.run_details) for run in work.runs) + sum(map(bool, amounts)) + sum(measured)


def _is_reported_by_purview(lineage: ShownLineage, output: Asset) -> bool:
    """Return whether Purview's own integration already shows this job of another producer."""
    if lineage.origin is None or lineage.job is None:
        return False
    name = lineage.job.name
    return not output.other_writers.isdisjoint({name, name.rpartition(".")[2]})
