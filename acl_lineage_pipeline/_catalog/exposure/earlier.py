"""Adds the `up` edges by which a secret reaches the earlier states and names of its column.

A mask belongs to a name, not to the rows that the name has today. So what is withheld of
`people.ssn` is also withheld of what that column held before a rebuild, of the columns that earlier
definitions read, and of the table that a RENAME made it from.
"""

from collections.abc import Iterable, Iterator

from ..._model.columns import members_below, parts_of
from ..._model.ledger.bodies import Definition, Withheld, rename_id, stands_for_its_source
from ..._model.ledger.importing import FIRST_DATED_NS
from ..._model.ledger.timeline import LONGEST_TRANSACTION_NS, NOW, Period, period_of
from ..._model.state import LedgerEvent
from .building import GraphBuilder
from .datasets import DatasetInfo, Datasets
from .graph import MASK, NO_STEP, Label, Maker, Table, Up

_MOST_COLUMNS_BEHIND = 256


def add_lapsed_masks(builder: GraphBuilder, datasets: Datasets) -> None:
    """Add a node for each mask of an earlier grant, with `up` edges to all that it covered.

    Where a dataset was dropped, or it or one that it shows was redefined, today's masks get such a
    node too.
    """
    graph = builder.graph
    redefined = {info for info in datasets if info.former_definitions()}
    labels = [graph.label(Label()), graph.label(Label(edge=MASK))]
    for info in datasets:
        is_redefined = (
            redefined and info.versions and not redefined.isdisjoint(builder.shown_by(info))
        )
        for entry in info.withheld() if is_redefined or _dropped_ns(info) else info.lapsed:
            table = builder.table(info)
            origin = graph.new_node(table, entry.field)
            graph.lapsed[origin] = entry
            graph.up.add(origin, graph.node(table, entry.field), Up.EARLIER, NO_STEP)
            for behind, path, is_masked in _columns_behind(datasets, info, entry):
                column = graph.node(builder.table(behind), path)
                graph.up.add(origin, column, Up.EARLIER, labels[is_masked])


def _dropped_ns(info: DatasetInfo) -> int:
    """Return when a dataset with grants was last dropped, or else 0.

    A RENAME does not count if another table then took the name, since that swap is a rebuild.
    """
    drops = (
        drop
        for drop in (info.timeline.drops if info.versions else ())
        if drop.kind != "rename" or all(copy.end < drop.start for copy, _ in info.copies)
    )
    return max((drop.start[0] for drop in drops), default=0)


def _columns_behind(
    datasets: Datasets, start: DatasetInfo, entry: Withheld
) -> Iterator[tuple[DatasetInfo, str, bool]]:
    """Yield each column that a withheld field has copied or masked since it was first withheld.

    Each comes as its dataset, its path, and whether a mask lies between the two.
    """
    waiting = [(start, entry.field, False)]
    seen = {(start, parts_of(entry.field))}
    for info, path, is_masked in waiting:  # it grows meanwhile
        parts = parts_of(path)
        since = (
            d for d, p, _ in info.definitions if not FIRST_DATED_NS <= p.end[0] <= entry.since_ns
        )
        for source in (source for definition in since for source in definition.sources):
            behind = datasets[source.key]
            for edge in source.edges if behind.is_defined or not source.is_function else ():
                filled = parts_of(edge.target)
                if stands_for_its_source(edge) and parts[: len(filled)] == filled[: len(parts)]:
                    is_member = edge.subtype == "IDENTITY" and len(parts) > len(filled)
                    read = edge.source + (members_below(path, len(filled)) if is_member else "")
                    if (behind, parts_of(read)) not in seen and len(seen) < _MOST_COLUMNS_BEHIND:
                        seen.add((behind, parts_of(read)))
                        waiting.append((behind, read, is_masked or edge.masks))
                        yield waiting[-1]


def add_earlier_states(builder: GraphBuilder, datasets: Datasets) -> None:
    """Add `up` edges from each field to itself in its dataset's earlier states and former names."""
    graph = builder.graph
    earlier: dict[DatasetInfo, list[Table]] = {}
    for table in graph.tables:
        if table.period is not NOW:
            earlier.setdefault(table.info, []).append(table)
    _add_renames(builder, datasets, earlier)
    _add_outlived(builder, earlier)
    # What an earlier definition computed is its own secret, whatever the name shows today.
    for origin, entry in graph.lapsed.items():
        info, column = graph.table_of[origin].info, parts_of(entry.field)[:1]
        for table in earlier.get(info, ()):
            then = (d for d, period, _ in info.definitions if period.may_overlap(table.period))
            if any(
                all(parts_of(f)[:1] != column for _, f, _ in _copied_or_masked(datasets, [d]))
                for d in then
            ):
                graph.up.add(origin, graph.node(table, entry.field), Up.EARLIER, NO_STEP)
    for info, tables in earlier.items():
        present = builder.table(info)
        for table in tables:
            for node in table.fields:
                graph.node(present, graph.path_of[node])
        for table in tables:
            for node in present.fields:
                graph.up.add(node, graph.node(table, graph.path_of[node]), Up.EARLIER, NO_STEP)
            graph.closed_structs.update(graph.node(table, path) for path in info.closed_structs)


def _add_outlived(builder: GraphBuilder, earlier: dict[DatasetInfo, list[Table]]) -> None:
    """Add `up` edges from a dropped dataset's masks straight to the earlier states behind them.

    The way through the present state is closed to a role that is shown the column today, but
    nobody has chosen to show it what a dataset that has gone once masked.
    """
    graph, up = builder.graph, builder.graph.up
    for origin, entry in graph.lapsed.items():
        if entry.is_masked and entry.since_ns < _dropped_ns(graph.table_of[origin].info):
            for edge in list(up.out[origin]):
                present = up.end_of(edge)
                for table in earlier.get(graph.table_of[present].info, ()):
                    node = graph.node(table, graph.path_of[present])
                    graph.outlived[node] = present, builder.end_of(table)[0]
                    up.add(origin, node, Up.EARLIER, up.labels[edge])


def _add_renames(
    builder: GraphBuilder, datasets: Datasets, earlier: dict[DatasetInfo, list[Table]]
) -> None:
    """Add `up` edges from a renamed table's fields to those under its old name and storage."""
    graph = builder.graph
    renames = [
        (new, event, source, datasets[source.key], drop)
        for new in datasets
        for event, source in new.copies
        for drop in _drops_after(datasets[source.key], new, event)
    ]
    former: dict[DatasetInfo, dict[Period, Table]] = {}
    for _, _, _, old, drop in renames:
        former.setdefault(old, {})[drop] = Table(old, drop, dropped=True)
    graph.tables += (table for tables in former.values() for table in tables.values())
    for new, event, source, old, drop in renames:
        label = graph.label(Label(Maker(event.job.name if event.job else "", "", event.start[0])))
        renamed = former[old][drop]
        since = (table for at, table in former.get(new, {}).items() if at.end >= event.start)
        for start in (builder.table(new), *since):
            for edge in source.edges:
                ends = graph.node(start, edge.target), graph.node(renamed, edge.source)
                graph.up.add(*ends, Up.EARLIER, label)
        copied = {parts_of(edge.target): edge.source for edge in source.edges}
        for info, field, column in _copied_or_masked(datasets, (d for d, _, _ in new.definitions)):
            if info.is_physical and parts_of(field) in copied:  # any view of it may mask it
                start = builder.table(info)
                ends = graph.node(start, column), graph.node(renamed, copied[parts_of(field)])
                graph.up.add(*ends, Up.EARLIER, label)
        same = [(old, edge.source, edge.source) for edge in source.edges]
        same += _copied_or_masked(
            datasets, (d for d, p, _ in old.definitions if p.start <= drop.start)
        )
        is_undone = all(clear.period != drop for clear in old.timeline.clears)
        for info, field, column in dict.fromkeys(same):
            tables = [t for t in earlier.get(info, ()) if t.period.may_start_before_end_of(drop)]
            for table in (*tables, builder.table(info)) if is_undone else tables:
                ends = graph.node(renamed, field), graph.node(table, column)
                graph.up.add(*ends, Up.EARLIER, NO_STEP)


def _copied_or_masked(
    datasets: Datasets, definitions: Iterable[Definition]
) -> Iterator[tuple[DatasetInfo, str, str]]:
    """Yield each source that these definitions copy or mask, with the field and its column."""
    for source in (source for definition in definitions for source in definition.sources):
        for edge in filter(stands_for_its_source, source.edges):
            yield datasets[source.key], edge.target, edge.source


def _drops_after(old: DatasetInfo, new: DatasetInfo, copy: LedgerEvent) -> Iterator[Period]:
    """Yield each DROP that followed a copy closely enough for the two to be a RENAME.

    A DROP that seems undone counts if the copy's target was created just after it. When a RENAME's
    facts come out of order, a new table under the old name looks like a rollback.
    """
    periods = {clear.event: clear.period for clear in old.timeline.clears}
    created = [event.start for event in new.timeline.of_kind("create")]
    for drop in old.timeline.drops:
        period = periods.get(drop, period_of(drop))
        first, last = copy.start[0], copy.end[0] + LONGEST_TRANSACTION_NS
        if drop not in periods:
            first -= LONGEST_TRANSACTION_NS
            if not any(drop.start <= at <= (last, 0) for at in created):
                continue
        is_elsewhere = drop.kind == "rename" and drop.run_id not in ("", rename_id(new.key))
        if period.end[0] >= first and period.start[0] <= last and not is_elsewhere:
            yield period
