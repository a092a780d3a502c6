"""Adds the `up` edges by which a secret reaches the earlier states and names of its column.

A mask belongs to a name, not to the rows that the name has today. So what is withheld of
`people.ssn` is also withheld of what that column held before a rebuild, of the columns that earlier
definitions read, and of the table that a RENAME made it from.
"""

from collections.abc import Iterator

from ..._model.columns import members_below, parts_of
from ..._model.ledger.bodies import Withheld, stands_for_its_source
from ..._model.ledger.importing import THAWED_NS
from ..._model.ledger.timeline import DROPS, END, LONGEST_TRANSACTION_NS, NOW, Clear
from ..._model.state import LedgerEvent
from .building import GraphBuilder
from .datasets import DatasetInfo, Datasets
from .graph import MASK, NO_STEP, Label, Maker, Table, Up

_MOST_COLUMNS_BEHIND = 256


def add_lapsed_masks(builder: GraphBuilder, datasets: Datasets) -> None:
    """Give each mask that has lapsed a node, which leads to all the columns that it covered."""
    graph = builder.graph
    redefined = {info for info in datasets if _was_redefined(info)}
    labels = [graph.label(Label()), graph.label(Label(edge=MASK))]
    for info in datasets:
        is_redefined = (
            redefined and info.versions and not redefined.isdisjoint(builder.behind(info))
        )
        for entry in info.withheld() if is_redefined else info.lapsed:
            table = builder.table(info)
            origin = graph.new_node(table, entry.field)
            graph.lapsed[origin] = entry
            graph.up.add(origin, graph.node(table, entry.field), Up.EARLIER, NO_STEP)
            for behind, path, is_masked in _columns_behind(datasets, info, entry):
                column = graph.node(builder.table(behind), path)
                graph.up.add(origin, column, Up.EARLIER, labels[is_masked])


def _was_redefined(info: DatasetInfo) -> bool:
    present = [each.sources for each, period, _ in info.definitions if period.end == END]
    return any(definition.sources not in present for definition, _, _ in info.definitions)


def _columns_behind(
    datasets: Datasets, start: DatasetInfo, entry: Withheld
) -> Iterator[tuple[DatasetInfo, str, bool]]:
    """Yield the columns that the field has copied or masked since it was first withheld."""
    waiting = [(start, entry.field, False)]
    seen = {(start, parts_of(entry.field))}
    for info, path, is_masked in waiting:  # it grows meanwhile
        parts = parts_of(path)
        since = (d for d, p, _ in info.definitions if not THAWED_NS <= p.end[0] <= entry.since_ns)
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
    """Lead from each field to the same field in its dataset's earlier states and former names."""
    graph = builder.graph
    earlier: dict[DatasetInfo, list[Table]] = {}
    for table in graph.tables:
        if table.period is not NOW:
            earlier.setdefault(table.info, []).append(table)
    _add_renames(builder, datasets, earlier)
    for info, tables in earlier.items():
        present = builder.table(info)
        for table in tables:
            for node in table.fields:
                graph.node(present, graph.path_of[node])
        for table in tables:
            for node in present.fields:
                graph.up.add(node, graph.node(table, graph.path_of[node]), Up.EARLIER, NO_STEP)
            graph.closed_structs.update(graph.node(table, path) for path in info.closed_structs)


def _add_renames(
    builder: GraphBuilder, datasets: Datasets, earlier: dict[DatasetInfo, list[Table]]
) -> None:
    """Lead from a renamed table's fields to those that it had under its old name and storage."""
    graph = builder.graph
    renames = [
        (new, event, source, old, drop)
        for new in datasets
        for event, source in new.copies
        if (drop := _drop_after((old := datasets[source.key]), event))
    ]
    former = {old: Table(old, drop.period, dropped=True) for _, _, _, old, drop in renames}
    graph.tables += former.values()
    for new, event, source, old, drop in renames:
        label = graph.label(Label(Maker(event.job.name if event.job else "", "", event.start[0])))
        for start in (builder.table(new), *filter(None, [former.get(new)])):
            for edge in source.edges:
                ends = graph.node(start, edge.target), graph.node(former[old], edge.source)
                graph.up.add(*ends, Up.EARLIER, label)
        same = [(old, edge.source, edge.source) for edge in source.edges]
        for definition, period, _ in old.definitions:
            for storage in definition.sources if period.start <= drop.period.start else ():
                edges = filter(stands_for_its_source, storage.edges)
                same += ((datasets[storage.key], edge.target, edge.source) for edge in edges)
        for info, field, column in dict.fromkeys(same):
            for table in earlier.get(info, ()):
                if table.period.may_start_before_end_of(drop.period):
                    ends = graph.node(former[old], field), graph.node(table, column)
                    graph.up.add(*ends, Up.EARLIER, NO_STEP)


def _drop_after(old: DatasetInfo, copy: LedgerEvent) -> Clear | None:
    """Return the DROP that followed the copy closely enough for the two to be a RENAME."""
    latest = (copy.end[0] + LONGEST_TRANSACTION_NS, 0)
    drops = (clear for clear in reversed(old.timeline.clears) if clear.event.kind in DROPS)
    return next((d for d in drops if d.period.end >= copy.start and d.period.start <= latest), None)
