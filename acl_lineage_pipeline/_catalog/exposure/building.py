"""Builds the graph of fields from the ledgers, starting at the datasets as they are now.

    10:00  INSERT INTO stage SELECT ssn FROM people
    10:05  INSERT INTO report SELECT ssn FROM stage
    10:10  TRUNCATE stage

    people (now) ──▶ stage (at 10:05) ──▶ report (now)          stage (now), which is empty

A write leads to its sources as they were while it ran. A view leads to them as they are when it is
read. An earlier state of a dataset gets nodes only if something that still exists was made from it.
"""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator

from ..._model import Key
from ..._model.columns import Parts, parts_of
from ..._model.ledger.bodies import (
    FAMILY,
    JOB,
    ColumnEdge,
    Definition,
    Source,
    Write,
    rename_id,
    stands_for_its_source,
)
from ..._model.ledger.timeline import (
    ALWAYS,
    BEGINNING,
    DROPS,
    END,
    LONGEST_TRANSACTION_NS,
    NOW,
    WRITES,
    Period,
    period_of,
)
from ..._model.state import LedgerEvent, Moment
from .accounting import (
    RunMasks,
    Unaccounted,
    doubt_about,
    earlier_reads,
    sort_of,
    unaccounted_in,
    with_masks,
)
from .datasets import DatasetInfo, Datasets
from .flow import WRITTEN
from .graph import MASK, NO_STEP, Doubt, Down, FieldGraph, Label, Maker, Table, Up

_MOST_UNANALYSED_READS = 16
_MIXED = ColumnEdge("?", "?", "TRANSFORMATION")


class GraphBuilder:
    """Adds a `Table` for each state of a dataset that matters, and the edges into it."""

    def __init__(self, datasets: Datasets, masks: Collection[str]) -> None:
        """Build the graph for all datasets, short of `finish`.

        `masks` are the SQL functions whose result gives nothing away.
        """
        self._datasets, self._masks = datasets, masks
        self.graph = FieldGraph()
        self.read_without_policy: dict[DatasetInfo, None] = {}
        """The sources of writes whose masks only the node's policy could show."""
        self._tables: dict[tuple[Key, bytes, frozenset[LedgerEvent]], Table] = {}
        self._changes: dict[Key, list[Period]] = {}
        self._waiting: deque[Table] = deque()
        self._joined_to_storage: set[Table] = set()
        self._unaccounted: list[tuple[int, Unaccounted, Write]] = []
        self._readable: dict[tuple[int, Period], int] = {}
        self._under_policy = {info.key[1] for info in datasets if info.is_under_policy}
        self.anything = self.graph.new_node(self.table(datasets.catalog))
        """The node that stands for every secret, as the source of a write that may read any."""
        for info in datasets:
            self.table(info)
        self.build()

    def table(self, info: DatasetInfo, period: Period = NOW) -> Table:
        """Return the `Table` for a dataset as a run during `period` may have seen it.

        Periods with no change between them share one. A new one is added to the graph, and gets its
        edges at the next `build`.
        """
        changes = () if period is NOW else self._changes_shown_by(info)
        sides = b""
        if any(period.may_start_before_end_of(change) for change in changes):
            sides = bytes(
                2 * period.may_start_before_end_of(change) + change.may_start_before_end_of(period)
                for change in changes
            )
        which = info.key, sides, frozenset(self._came_later(info, period) if sides else ())
        if which not in self._tables:
            following = info.timeline.clears[info.timeline.epochs_during(period).start :]
            dropped = any(clear.event.kind in DROPS for clear in following)
            table = self._tables[which] = Table(info, period if sides else NOW, dropped=dropped)
            self.graph.tables.append(table)
            self._waiting.append(table)
        return self._tables[which]

    def _came_later(self, info: DatasetInfo, period: Period) -> set[LedgerEvent]:
        """Return the writes that a read of an earlier state cannot have seen.

        In the present state the order of writes is ignored, since the reader may run again.
        """
        if period is NOW:
            return set()
        return {
            write
            for each in self.shown_by(info)
            for write in each.timeline.of_kind(*WRITES)
            if not period_of(write).may_start_before_end_of(period)
            or (period_of(write) == period and period in each.timeline.changes)  # its own rebuild
        }

    def shown_by(self, start: DatasetInfo) -> list[DatasetInfo]:
        """List a dataset and those that it shows: a view's sources, and tables on one storage."""
        found, seen = [start], {start.key}
        for info in found:  # it grows meanwhile
            for key in (*info.follows, *info.stored_here):
                if key not in seen:
                    seen.add(key)
                    found.append(self._datasets[key])
        return found

    def end_of(self, table: Table) -> Moment:
        """Return the earliest time at which an earlier state may have ended."""
        changes = self._changes_shown_by(table.info)
        return min(c.start for c in changes if table.period.may_start_before_end_of(c))

    def _changes_shown_by(self, info: DatasetInfo) -> list[Period]:
        """List the times at which what a reader gets from this dataset may have changed."""
        if info.key not in self._changes:
            changes = (change for each in self.shown_by(info) for change in each.timeline.changes)
            self._changes[info.key] = sorted(set(changes), key=lambda c: c.end, reverse=True)
        return self._changes[info.key]

    def build(self) -> None:
        """Add the edges into each table that has none yet, and into the tables that these need."""
        while self._waiting:
            table = self._waiting.popleft()
            if table.is_live:
                self._add_columns(table)
            behind_masks = self._add_definitions(table)
            timeline = table.info.timeline
            epochs = timeline.epochs_during(table.period)
            later = self._came_later(table.info, table.period)
            writes = [each for each in timeline.writes_in(epochs) if each[0] not in later]
            for event, is_overwritten in writes:
                self._add_write(table, event, is_overwritten, behind_masks)
            proved = [clear.period for clear in timeline.clears[: epochs.start] if clear.is_proved]
            if writes:
                self._add_storage(table, proved[-1].end if proved else BEGINNING)
            elif table.info.is_defined and not (table.info.definitions or table.info.is_physical):
                self._doubt_every_field(table, Maker(), Doubt("unknown_sources", None))
            self._add_evicted(table, proved[-1] if proved else None)
            for key in table.info.stored_here:
                self.table(self._datasets[key], table.period)

    def finish(self) -> None:
        """Limit each doubt to the columns that it concerns, and finish the graph.

        Call this last, once all columns have their nodes.
        """
        graph = self.graph
        for node, unaccounted, write in self._unaccounted:
            if unaccounted.is_unnamed:
                others = graph.unlisted if write.evidence == "engine" else graph.unnamed
                graph.fanning_out[node] = [others(graph.table_of[node])]
            elif unaccounted.accounted or write.written is not None:
                graph.fanning_out[node] = list(self._fields_in_doubt(node, unaccounted, write))
        graph.finish()

    def _fields_in_doubt(self, node: int, unaccounted: Unaccounted, write: Write) -> Iterator[int]:
        """Yield the nodes of the fields that a write filled and its edges do not account for."""
        graph, accounted = self.graph, unaccounted.accounted
        written = write.written and {parts_of(name)[:1] for name in write.written}
        above = {parts[:depth] for parts in accounted for depth in range(1, len(parts) + 1)}
        above |= {(".".join(parts),) for parts in accounted}
        for field in graph.table_of[node].fields:
            parts = graph.parts_of[field]
            is_written = write.written is None or parts[:1] in (written or ())
            if is_written and parts not in above and not _is_within(parts, accounted):
                yield field

    def _add_columns(self, table: Table) -> None:
        graph, info = self.graph, table.info
        for path in info.paths:
            graph.columns.add(node := graph.node(table, path))
            graph.path_of[node] = path
        graph.closed_structs.update(graph.node(table, path) for path in info.closed_structs)

    def _add_definitions(self, table: Table) -> dict[int, int]:
        """Add the edges of a table's definitions in force, and record the fields they mask.

        Returns the node of each field that all of them mask alike, with the node of the column
        behind it.
        """
        in_force = (each for each in table.info.definitions if each[1].may_overlap(table.period))
        masks = [self._add_definition(table, *each) for each in in_force]
        always = {
            field: stored
            for field, stored in (masks[0] if masks else {}).items()
            if all(each.get(field) == stored for each in masks)
        }
        self.graph.masked_by_definition.update(always)
        return always

    def _add_definition(
        self, table: Table, definition: Definition, period: Period, event: LedgerEvent
    ) -> dict[int, int]:
        """Add one definition's edges, and map each masked field's node to its source's."""
        graph, maker = self.graph, _maker_of(definition, event)
        labels = [graph.label(Label(maker)), graph.label(Label(maker, MASK))]
        behind_masks = {}
        reason = doubt_about(definition)
        for source, origin in self._tables_read(table, definition.sources, table.period):
            edges = source.edges
            if table.info.is_under_policy and period.end == END:
                edges = with_masks(edges, table.info.masked_by_definition)
            for edge in filter(stands_for_its_source, edges):
                field, column = graph.node(table, edge.target), graph.node(origin, edge.source)
                if edge.masks:
                    behind_masks[field] = column
                if table.is_present:
                    sort = Up.MASKED if edge.masks else Up.COPIED
                    graph.up.add(field, column, sort, labels[edge.masks])
            self._add_edges(origin, table, edges, maker, {})
            if reason:
                self._doubt_every_field(table, maker, Doubt(reason, origin))
        if reason == "forgotten":
            self._doubt_every_field(table, maker, Doubt(reason, None))
        return behind_masks

    def _tables_read(
        self, table: Table, sources: Iterable[Source], period: Period
    ) -> Iterator[tuple[Source, Table]]:
        """Yield each source with its `Table` during `period`, and add that to `table.sources`.

        Jobs are skipped, and so are functions such as `read_parquet` that no node has defined.
        """
        for source in sources:
            if source.key[0] != JOB:
                info = self._datasets[source.key]
                if not source.is_function or info.is_defined:
                    table.sources[origin := self.table(info, period)] = None
                    yield source, origin

    def _add_storage(self, written: Table, since: Moment) -> None:
        """Add the edges by which writes to a virtual table reach its storage and other views."""
        graph, waiting = self.graph, [written]
        label = graph.label(Label(Maker(is_storage=True)))
        for table in waiting:  # it grows meanwhile, where a storage is itself virtual
            definitions = () if table in self._joined_to_storage else table.info.definitions
            self._joined_to_storage.add(table)
            for definition, period, _ in definitions:
                is_in_time = period.end > since and period.may_start_before_end_of(table.period)
                for source in definition.sources if definition.is_stored and is_in_time else ():
                    if (info := self._datasets[source.key]).is_defined or not source.is_function:
                        waiting.append(storage := self.table(info, table.period))
                        for edge in filter(stands_for_its_source, source.edges):
                            ends = graph.node(table, edge.target), graph.node(storage, edge.source)
                            graph.down.add(*ends, Down.COPY, label)

    def _add_write(
        self, table: Table, event: LedgerEvent, is_overwritten: bool, behind_masks: dict[int, int]
    ) -> None:
        """Add the edges of one write into a table, and doubtful edges for what it cannot prove.

        All its edges are doubtful if the run never ended, or if `is_overwritten`. `behind_masks` is
        the result of `_add_definitions`.
        """
        write = table.info.timeline.write(event)
        maker, period = _maker_of(write, event), _period_read(write, event, table)
        if write.is_copy:
            renames = self._datasets[write.sources[0].key].timeline.of_kind("rename")
            theirs = (each.end for each in renames if each.run_id == rename_id(table.info.key))
            latest = (event.end[0] + LONGEST_TRANSACTION_NS, 0)
            maker = maker._replace(is_rename=any(event.start <= at <= latest for at in theirs))
        roles = self._datasets.bits_of_run(write.roles)
        instead = None  # a doubt that takes the place of every edge
        if event.kind == "open":
            instead = Doubt("unfinished_run", None)
        elif is_overwritten:
            instead = Doubt("overwritten", None, needs_a_reader=True)
        self._add_earlier_reads(table, write, event, maker)
        for source, origin in self._tables_read(table, write.sources, period):
            if source.key[0] == FAMILY:
                self._doubt_read(self._fan_out(table), maker, Doubt("forgotten", origin), 0, period)
                continue
            masks = RunMasks.of(origin.info, roles, period)
            doubt = instead and instead._replace(source=origin)
            self._add_edges(origin, table, source.edges, maker, behind_masks, masks, doubt)
            if maker.is_rename:
                self._add_unmasked_rows(origin, table, maker, behind_masks)
            if origin.info is not table.info:
                self._note_read(origin.info)
        for unaccounted in unaccounted_in(write, table.info, self._datasets, self._masks):
            end, doubt = self._fan_out(table), instead or Doubt(unaccounted.reason, None)
            self._unaccounted.append((end, unaccounted, write))
            for _, origin in self._tables_read(table, unaccounted.sources, period):
                about = doubt._replace(source=origin)
                self._doubt_read(end, maker, about, roles, period, unaccounted.is_ruled_out)
            if unaccounted.reads_anything:
                start = self._readable_anywhere(roles, period)
                self.graph.add_doubt(start, end, Label(maker, _MIXED, (), doubt))

    def _add_unmasked_rows(
        self, old: Table, new: Table, maker: Maker, behind_masks: dict[int, int]
    ) -> None:
        """Add a RENAME's edges from the columns that the old name's definition masks.

        A RENAME moves the stored rows, and does not read them through the mask.
        """
        for definition, period, _ in old.info.definitions:
            if definition.is_stored and period.may_overlap(old.period):
                masking = [s for s in definition.sources if any(edge.masks for edge in s.edges)]
                for source, storage in self._tables_read(new, masking, old.period):
                    edges = (ColumnEdge(e.target, e.source) for e in source.edges if e.masks)
                    self._add_edges(storage, new, edges, maker, behind_masks)

    def _add_edges(
        self,
        origin: Table,
        table: Table,
        edges: Iterable[ColumnEdge],
        maker: Maker,
        behind_masks: dict[int, int],
        masks: RunMasks | None = None,
        doubt: Doubt | None = None,
    ) -> None:
        """Add column edges between two tables, as doubtful ones if there is a `doubt`.

        An edge from a field that `masks` kept from the run is left out. An edge into a key of
        `behind_masks` goes to the column behind that field instead.
        """
        graph, written = self.graph, 0 if maker.job is None or maker.is_rename else WRITTEN
        node, add = graph.node, graph.down.add
        filled, read = table.nodes.get, origin.nodes.get  # most nodes exist, and this loop is hot
        known: dict[object, tuple[Down | None, int]] = {}
        for edge in edges:
            is_plain = edge.source and not (edge.masks or edge.functions)
            which = edge.subtype if is_plain else edge
            if which not in known:
                known[which] = sort_of(edge, self._masks), graph.label(Label(maker, edge))
            sort, label = known[which]
            if sort is None:
                continue
            own_doubt = doubt
            if masks and edge.source:
                parts = parts_of(edge.source)
                if masks.is_masked(parts):
                    if not masks.may_be_partly_masked(parts):
                        continue
                    own_doubt = doubt or Doubt("policy_not_read", origin, True)
                elif unseen := masks.unseen_members(parts):
                    label = graph.label(Label(maker, edge, unseen))
            start = read(edge.source) or (
                node(origin, edge.source) if edge.source else graph.any_field(origin)
            )
            if edge.target:
                end = filled(edge.target) or node(table, edge.target)
                # What is written into a masked field is not read there, but reaches the storage.
                end = behind_masks.get(end, end) if behind_masks else end
            else:
                end, own_doubt = self._fan_out(table), doubt or Doubt("inexact_lineage", origin)
            if own_doubt:
                graph.add_doubt(start, end, graph.labels[label]._replace(doubt=own_doubt))
            else:
                add(start, end, sort | written, label)

    def _add_earlier_reads(
        self, table: Table, write: Write, event: LedgerEvent, maker: Maker
    ) -> None:
        """Add doubtful edges into a table from what other facts say the write's run had read."""
        for reason, read, body in earlier_reads(write, event, self._datasets):
            roles, period = self._datasets.bits_of_run(body.roles), period_of(read)
            for _, origin in self._tables_read(table, body.sources, period):
                self._doubt_read(self._fan_out(table), maker, Doubt(reason, origin), roles, period)
                self._note_read(origin.info)
            if body.reads_anything:
                self._doubt_every_field(table, maker, Doubt("forgotten", None))

    def _doubt_read(
        self,
        end: int,
        maker: Maker,
        doubt: Doubt,
        roles: int,
        period: Period,
        is_ruled_out: Callable[[Parts], bool] | None = None,
    ) -> None:
        """Add a doubtful edge to `end` from all that `roles` could read in the doubt's source.

        Fields that `is_ruled_out` accepts are left out. If the source stands for evicted datasets,
        those with similar names that are still kept get such an edge too.
        """
        assert doubt.source
        members = self._datasets.members_of(doubt.source.info.key)
        for origin in (doubt.source, *(self.table(member, period) for member in members)):
            if is_ruled_out:  # only another producer's write has it, and that has no roles
                start = self.graph.any_field(origin, is_ruled_out)
            else:
                start = self._readable_in(origin, roles, period)
            self.graph.add_doubt(
                start, end, Label(maker, _MIXED, (), doubt._replace(source=origin))
            )

    def _add_evicted(self, table: Table, last_clear: Period | None) -> None:
        """Add a doubtful edge into a table if evicted datasets had names like its own.

        It may be one of them, unless `last_clear` proves that it was emptied since.
        """
        if (family := self._datasets.family(table.info)) is None:
            return
        events = family.timeline.events
        if events and (last_clear is None or any(map(last_clear.may_start_before_end_of, events))):
            source = None if family.timeline.of_kind("mark") else self.table(family)
            self._doubt_every_field(table, Maker(""), Doubt("forgotten", source, True))

    def _fan_out(self, table: Table) -> int:
        """Make a node that passes whatever reaches it on to the table's fields."""
        node = self.graph.new_node(table)
        self.graph.fanning_out[node] = None
        return node

    def _doubt_every_field(self, table: Table, maker: Maker, doubt: Doubt) -> None:
        """Add a doubtful edge from all of the doubt's source, or of any dataset, to all fields."""
        start = self.graph.any_field(doubt.source) if doubt.source else self.anything
        self.graph.add_doubt(start, self._fan_out(table), Label(maker, _MIXED, (), doubt))

    def _readable_in(self, origin: Table, roles: int, period: Period) -> int:
        """Return a node that holds all that a run with these roles could read in a table."""
        masks = RunMasks.of(origin.info, roles, period)
        return self.graph.any_field(origin, masks.is_unseen if masks else None)

    def _readable_anywhere(self, roles: int, period: Period) -> int:
        """Return a node that holds all that a run with these roles could read in any dataset."""
        if (roles, period) not in self._readable:
            if not roles or len(self._readable) >= _MOST_UNANALYSED_READS:
                return self.anything
            graph = self.graph
            node = self._readable[roles, period] = graph.new_node(
                self.table(self._datasets.catalog)
            )
            for info in self._datasets:
                if _may_be_read(info, roles, period):
                    start = self._readable_in(self.table(info, period), roles, period)
                    graph.down.add(start, node, Down.COPY, NO_STEP)
                    self._note_read(info)
        return self._readable[roles, period]

    def _note_read(self, info: DatasetInfo) -> None:
        """Note a write's source if a grant could mask it without its role tags showing that."""
        has_true_tags = (
            info.is_physical or info.is_function or (info.is_defined and not info.is_view)
        )
        # The policy can no longer say anything of a dropped table, so reading it at all must do.
        is_read = info.policy_was_read or (not info.is_live and info.key[1] in self._under_policy)
        if not (has_true_tags or is_read or info.timeline.of_kind("rename")):
            self.read_without_policy[info] = None


def _may_be_read(info: DatasetInfo, roles: int, period: Period) -> bool:
    """Whether a client with these roles may have been able to select from the dataset."""
    timeline = info.timeline
    long_before = (period.start[0] - LONGEST_TRANSACTION_NS, 0)
    is_gone = not info.is_live and all(drop.end < long_before for drop in timeline.drops)
    if info.is_physical or (is_gone and timeline.drops):
        return False
    events = timeline.grants_during(period)
    versions = [version for version in info.versions if version.event in events]
    return not versions or any(version.visibility.selecting & roles for version in versions)


def _maker_of(body: Write | Definition, event: LedgerEvent) -> Maker:
    flags = body.evidence == "approximate", body.evidence == "truncated"
    if isinstance(body, Definition):
        return Maker(None, "", event.start[0], *flags)
    job = event.job.name if event.job else ""
    return Maker(job, body.producer, event.start[0], *flags, body.file, body.owners)


def _period_read(write: Write, event: LedgerEvent, table: Table) -> Period:
    """Return the time during which a write's sources had the contents that it carries."""
    if write.is_timeless or (write.is_view and table.info.key[0] == FAMILY):
        return ALWAYS
    if write.is_view:
        return table.period
    return Period(event.start, event.end if event.kind == "write" else END, event.clock)


def _is_within(parts: Parts, columns: Collection[Parts]) -> bool:
    return any(parts[:depth] in columns for depth in range(1, len(parts)))
