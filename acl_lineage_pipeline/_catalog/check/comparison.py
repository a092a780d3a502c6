"""Compares what `exposure` answers before and after a change."""

import re
from collections.abc import Iterator, Mapping

import msgspec
from msgspec.structs import replace

from ..._model import DatasetState, Key
from ..._model.columns import parts_of
from ..._model.names import fold_case
from ...facts import Fact
from ..questions import ExposureAnswer
from ..results import KINDS, ExposedField, Exposure, Place, Unchecked


class RemovedColumn(msgspec.Struct):
    """A column that the change removes, while other columns or datasets are still made from it."""

    column: Place
    read_by: list[Place]


class Comparison(msgspec.Struct):
    """What a change adds to the answer of `exposure`, and what it takes away."""

    new: ExposureAnswer
    """With only the findings and unchecked places that production does not have."""
    cleared: list[Exposure]
    settled: list[Unchecked]
    """The places that are no longer unchecked."""
    standing: int
    """The number of findings that production has, and that stay."""
    removed: list[RemovedColumn]


def compare(
    before: ExposureAnswer, after: ExposureAnswer, removed: list[RemovedColumn]
) -> Comparison:
    """Return the findings and unchecked places that a change adds, and those that it clears.

    Both answers must have all their findings. A finding is also new if its kind has become
    stronger. One is not cleared if it is now only accepted, or its dataset is unchecked.
    """
    old = {_identity(each): KINDS.index(each.kind) for each in before.exposures}
    new = [
        replace(each, since=None)
        for each in after.exposures
        if KINDS.index(each.kind) < old.get(_identity(each), len(KINDS))
    ]
    fields: dict[Place, ExposedField] = {}
    for each in sorted(new, key=lambda each: KINDS.index(each.kind)):
        field = fields.setdefault(each.exposed, ExposedField(each.exposed, each.kind, []))
        field.roles = list(dict.fromkeys((*field.roles, each.role)))
    remaining = {(each.role, _where(each.exposed)) for each in after.exposures}
    remaining |= {(role, _where(each.place)) for each in after.accepted for role in each.roles}
    doubted = {_where(each.place)[:2] for each in after.unchecked}
    old_doubts = {doubt for each in before.unchecked for doubt in _doubts(each)}
    new_doubts = {doubt for each in after.unchecked for doubt in _doubts(each)}
    answer = replace(
        after,
        exposures=new,
        fields=list(fields.values()),
        explained=len(fields),
        unchecked=[each for each in after.unchecked if not old_doubts >= _doubts(each)],
    )
    return Comparison(
        answer,
        cleared=[
            each
            for each in before.exposures
            if (each.role, _where(each.exposed)) not in remaining
            and _where(each.exposed)[:2] not in doubted
        ],
        settled=[each for each in before.unchecked if new_doubts.isdisjoint(_doubts(each))],
        standing=len(after.exposures) - len(new),
        removed=removed,
    )


def _where(place: Place) -> tuple[str, str, str]:
    """Return a place's namespace, name and field, ignoring case and which life it is in."""
    return place.namespace, fold_case(place.name), fold_case(place.field)


def _identity(exposure: Exposure) -> object:
    return exposure.role, _where(exposure.origin), _where(exposure.exposed)


def _doubts(unchecked: Unchecked) -> set[object]:
    """Return a value for each role of an unchecked place, by which two answers are compared."""
    return {(_where(unchecked.place), unchecked.reason, role) for role in unchecked.roles or [""]}


def removed_columns(
    before: Mapping[Key, DatasetState],
    after: Mapping[Key, DatasetState],
    written: Mapping[Key, Fact],
) -> list[RemovedColumn]:
    """List the columns that the facts in `written` remove, and that something still reads."""
    gone = {
        key: names
        for key, fact in written.items()
        if key in before and (names := _removed(before[key], after.get(key), fact))
    }
    readers: dict[Place, dict[Place, None]] = {}
    for key, reader in before.items() if gone else ():
        for source, path, field in _reads(reader) if key in after else ():
            column = parts_of(path)[0]
            if column in gone.get(source, ()) and _still_reads(written.get(key), column):
                place = Place(source[1], before[source].name, path)
                readers.setdefault(place, {})[Place(key[1], reader.name, field)] = None
    return [RemovedColumn(column, list(places)) for column, places in readers.items()]


def _removed(before: DatasetState, after: DatasetState | None, fact: Fact) -> set[str]:
    """Return the columns that a fact takes from a dataset, with their case folded."""
    columns, output = after.columns if after else (), fact.target
    # The state keeps the columns of a node's table until the node defines it again.
    if output and output.rebuilt and output.derivation:
        columns = output.schema if output.derivation.all_columns else before.columns
    return {fold_case(f.name) for f in before.columns} - {fold_case(f.name) for f in columns}


def _reads(reader: DatasetState) -> Iterator[tuple[Key, str, str]]:
    """Yield the source, the source's field and the reader's own field of each edge."""
    for lineage in reader.lineages:
        for source in lineage.inputs:
            for edge in source.edges if not source.frozen_id else ():
                if edge.source_field:
                    yield source.key, edge.source_field, edge.target_field


def _still_reads(change: Fact | None, column: str) -> bool:
    """Return whether a reader still uses a column after `change`, the fact that rewrites it.

    With no `change` it does. If the change has SQL, it does only where the lineage is approximate
    and the SQL names the column.
    """
    if change is None:
        return True
    if (
        any(parts_of(edge.source_field)[:1] == (column,) for edge in change.edges)
        and not change.sql
    ):
        return True
    named = re.search(rf"(?<!\w){re.escape(column)}(?!\w)", change.sql, re.IGNORECASE)
    return bool(change.approximate and named)
