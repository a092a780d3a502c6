"""What each asset should become, given what the model wants and what Purview holds. Pure."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import attrs

from acl_lineage_pipeline._model import ShownLineage, Wanted
from acl_lineage_pipeline._sync import Plan, Work
from acl_lineage_pipeline._sync.flat_columns import nearest_column
from acl_lineage_pipeline.facts import DatasetId

from . import _processes as processes
from . import _tables as tables
from ._assets import DROPPED, Asset, Entity, Ref, Seen
from ._changes import Changes
from ._config import ScannedAsset
from ._processes import Line
from ._types import DATASET

Scanned = Mapping[str, Sequence[ScannedAsset]]


def named_sources(work: Work) -> list[Wanted]:
    """Purview records no runs, so it needs only the sources that some lineage names."""
    names = (
        name for each in work.datasets for lineage in each.lineages for name in lineage.sources
    )
    return [work.sources[name] for name in dict.fromkeys(names) if name in work.sources]


def scanned_refs(dataset: DatasetId, scanned: Scanned) -> list[Ref]:
    """The names under which a scanner may have catalogued it, in the order to try them."""
    names = ((asset.type, asset.name_for(dataset[1])) for asset in scanned.get(dataset[0], ()))
    return [Ref(type_name, name) for type_name, name in names if name]


class Planner:
    """Plans one batch of work."""

    def __init__(self, work: Work, seen: Seen, scanned: Scanned) -> None:
        self._work, self._seen, self._scanned = work, seen, scanned
        self._after: dict[DatasetId, Asset] = {}
        self._column: dict[DatasetId, Callable[[str], str | None]] = {}
        self._forgotten: set[Ref] = set()
        self._not_carried = 0

    def plan(self) -> Plan[Changes]:
        whole = [self._place(wanted, is_source=False) for wanted in self._work.datasets]
        whole += [self._place(wanted, is_source=True) for wanted in named_sources(self._work)]
        for wanted in filter(None, whole):
            asset = self._after[wanted.id]
            self._after[wanted.id] = attrs.evolve(asset, writers=self._writers(wanted, asset))
        changes, before = Changes(reaches_readers=bool(self._seen.readers)), self._seen.assets
        for name in dict.fromkeys([*self._after, *before]):
            changes.add_asset(name, before.get(name), self._after.get(name))
        planned = {ref for asset in before.values() for ref in asset.writers}
        for reader in self._seen.readers.values():
            if reader.ref not in planned and reader.output:
                left = processes.lines_left(reader, lambda line: line.source in self._forgotten)
                after = [processes.redrawn(reader, left)] if left else []
                changes.add_processes(tables.dataset_of(reader.output), [reader], after)
        return Plan(changes, tuple(changes.differences), self._not_carried)

    def _place(self, wanted: Wanted, *, is_source: bool) -> Wanted | None:
        """Plan its table and columns. Returns what to plan its processes by, if anything."""
        old = self._seen.assets.get(wanted.id)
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
            self._column[wanted.id] = lambda path: find(path) or path  # a later scan may add it
        else:
            self._after[wanted.id], names = (
                tables.as_source(wanted, old)
                if old and is_source
                else tables.as_wanted(wanted, old)
            )
            self._column[wanted.id] = names.get
        self._not_carried += 0 if is_source else len(wanted.symlinks)
        return None if is_source else wanted

    def _writers(self, wanted: Wanted, asset: Asset) -> dict[Ref, Entity]:
        output, new = asset.table.ref, dict[Ref, Entity]()
        drawn: dict[tuple[str, str], set[Line]] = defaultdict(set)
        defined = self._lines(wanted.definition, wanted) if wanted.definition else set()
        for old in filter(processes.is_definition, asset.writers.values()):
            defined |= processes.lines_left(old, lambda line: self._may_go(line, wanted, True))
        if defined and wanted.definition:
            parts = processes.processes(wanted.definition, wanted.id, output, defined)
            new |= {part.ref: part for part in parts}
        for lineage in wanted.writes:
            lines = self._lines(lineage, wanted)
            parts = processes.processes(lineage, wanted.id, output, lines)
            drawn[processes.job_of(parts[0])] |= lines
            if _is_reported(lineage, asset):
                self._not_carried += sum(bool(line.column) for line in lines)
            else:
                new |= {part.ref: part for part in parts}
        for old in asset.writers.values():
            is_replaced = old.ref in new or (processes.is_definition(old) and wanted.definition)
            if not is_replaced and (left := self._left_of(old, wanted, drawn)):
                new[old.ref] = left
        guids = {ref: old.guid for ref, old in asset.writers.items()}
        return {ref: attrs.evolve(each, guid=guids.get(ref, "")) for ref, each in new.items()}

    def _left_of(
        self, old: Entity, wanted: Wanted, drawn: Mapping[tuple[str, str], set[Line]]
    ) -> Entity | None:
        """Of a process that the state does not have, what neither may go nor is drawn anew."""
        defined = processes.is_definition(old)
        if not old.inputs:
            return None if wanted.may_remove_edge(None, defined=defined) else old
        left = processes.lines_left(old, lambda line: self._may_go(line, wanted, defined))
        is_covered = left <= drawn.get(processes.job_of(old), set())
        return None if is_covered else processes.redrawn(old, left)

    def _lines(self, lineage: ShownLineage, wanted: Wanted) -> set[Line]:
        refs = {source: self._after[source].table.ref for source in lineage.sources}
        lines = {Line(ref) for ref in refs.values()}
        for edge in lineage.edges:
            read = self._column[edge.source](edge.source_field)
            filled = edge.target_field and self._column[wanted.id](edge.target_field)
            if read and filled:
                lines.add(Line(refs[edge.source], read, filled))
            else:
                self._not_carried += 1
        return lines

    def _may_go(self, line: Line, wanted: Wanted, defined: bool) -> bool:
        if line.source in self._forgotten:
            return True
        source = self._dataset_of(line.source, wanted)
        return wanted.may_remove_edge(source, line.source_column, line.column, defined=defined)

    def _dataset_of(self, ref: Ref, reader: Wanted) -> DatasetId | None:
        if ref.type == DATASET:
            return tables.dataset_of(ref)
        ended = (name for name, _ in reader.ended_sources)
        known = (*reader.dropped_sources, *reader.former_sources, *ended)
        return next((name for name in known if ref in scanned_refs(name, self._scanned)), None)


def _is_reported(lineage: ShownLineage, output: Asset) -> bool:
    """True for another producer's job that Purview's own integration shows already."""
    if lineage.origin is None or lineage.job is None:
        return False
    name = lineage.job.name
    return not output.other_writers.isdisjoint({name, name.rpartition(".")[2]})
