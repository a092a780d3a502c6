"""Builds ledgers from the displayed lineage, for a state that an earlier release stored.

That release did not note when a source was read, so an imported write reads its sources at all
times. A frozen source becomes an epoch in the ledger of its name: at the start of time, unless
a RENAME dates it.
"""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from ...facts import Job, Origin
from ..columns import Columns
from ..format1 import DatasetState1, Withheld1
from ..state import (
    DatasetState,
    Grant,
    Input,
    Key,
    LedgerEvent,
    LedgerEventKind,
    Moment,
    StoredLineage,
)
from .bodies import (
    INDIRECT,
    Body,
    ColumnEdge,
    Definition,
    Evidence,
    Grants,
    Source,
    Withheld,
    Write,
)
from .transfer import LedgerCopy

_Events = list[tuple[LedgerEvent, Body | None]]
_FROZEN: Moment = (0, 0)
FIRST_DATED_NS = 2
"""The earliest time of an imported event that has one. Frozen sources, with none, precede it."""
_CLOCK, _IMPORT = "node ", "import"


def ledgers_from_format_1(old: DatasetState1) -> Iterator[LedgerCopy]:
    """Yield the ledgers that give all that a record of format 1 says about withheld data."""
    return ledgers_from(old.upgraded(for_exposure=True), old.withheld, writes_lost=old.writes_lost)


def ledgers_from(
    state: DatasetState, withheld: Sequence[Withheld1] = (), *, writes_lost: bool = False
) -> Iterator[LedgerCopy]:
    """Yield the ledgers for a dataset that an earlier release stored: its own, then its sources'.

    Each frozen source gets one. `withheld` are the fields that stayed withheld with no grant saying
    so. `writes_lost` adds a write that may have read anything.
    """
    kind = state.key[0].rpartition(" ")[2]  # an ended or waiting life belongs to its name
    key = kind, *state.key[1:]
    events: _Events = []
    if state.key == key:
        events += _definition_and_grants(state, withheld)
    for lineage in state.writes:
        events += _writes(state, lineage, *_span(lineage))
    if writes_lost:
        since = _moment(state.life.began_ns)
        lost = Write(evidence="forgotten", reads_anything=True)
        events.append((LedgerEvent("write", since, since, job=Job("", "earlier writes")), lost))
    yield LedgerCopy(key, tuple(events))
    lineages = (*state.writes, *(x for s in state.frozen_sources.values() for x in s.lineages))
    readers = {(s.key, s.frozen_id, _renamed_at(state, r)) for r in lineages for s in r.inputs}
    for source, frozen_id, renamed_ns in sorted(readers):
        if frozen := state.frozen_sources.get(frozen_id):
            has_ended = frozen.ending in ("dropped", "renamed")
            end = _event("rename", (1, 0)) if has_ended else _event("rebuild", (1, 1))
            events = []
            for each in frozen.lineages:
                first, last = _span(each) if renamed_ns else (_FROZEN, _FROZEN)
                events += _writes(state, each, min(first, (renamed_ns, 0)), last)
            # No DROP, since a transaction has defined the name again before the copy is reported.
            end = _event("rebuild", (renamed_ns, 1), _IMPORT) if renamed_ns else end
            yield LedgerCopy(source, (*events, (end, None)))


def _moment(time_ns: int, seq: int | None = None) -> Moment:
    return max(time_ns, FIRST_DATED_NS), seq or 0


def _span(lineage: StoredLineage) -> tuple[Moment, Moment]:
    return _moment(lineage.since_ns), _moment(max(lineage.since_ns, lineage.last_ns))


def _event(kind: LedgerEventKind, moment: Moment, clock: str = _CLOCK) -> LedgerEvent:
    return LedgerEvent(kind, moment, moment, clock)


def _definition_and_grants(state: DatasetState, withheld: Sequence[Withheld1]) -> _Events:
    """Build the events for a dataset's definition, grants, last DROP and still withheld fields."""
    events: _Events = []
    lapsed = tuple(
        Withheld(each.field, each.roles, each.how == "masked", each.since_ns, each.granted)
        for each in withheld
        if each.roles
    )
    if lapsed:
        events.append((_event("grants", _FROZEN), Grants(withheld=lapsed)))
    if behind := tuple(_columns_behind(state.key, withheld)):
        events += [
            (_event("define", _FROZEN), Definition(behind)),
            (_event("rename", (1, 0)), None),
        ]
    if state.life.last_drop:
        time_ns, node, seq = state.life.last_drop
        defined = state.version if state.defined_by == "node" and state.status == "live" else None
        if defined and defined.time_ns < time_ns:  # a transaction's RENAME is dated at its COMMIT
            time_ns = defined.time_ns - 1
        events.append((_event("rename", _moment(time_ns, seq), _CLOCK + node), None))
    if state.defined_by != "node" or state.version is None:
        if state.definition:
            since = _moment(state.definition.since_ns)
            events += _writes(state, state.definition, since, since)
        return events
    time_ns, node, seq = state.version
    moment, lineage = _moment(time_ns, seq), state.definition or StoredLineage()
    columns = state.columns[: state.defined_columns]
    sources, is_stored = _sources(lineage.inputs), not state.physical and state.type == "TABLE"
    definition = Definition(sources, _evidence(lineage), tuple(Columns(columns).by_path), is_stored)
    events.append((_event("define", moment, _CLOCK + node), definition if columns else None))
    if state.grants is not None:
        masked = tuple(edge.target for source in sources for edge in source.edges if edge.masks)
        edges = (edge for source in lineage.inputs for edge in source.edges if edge.masking)
        copies = {edge.target_field for edge in edges if edge.subtype == "IDENTITY"}
        grants = tuple(_showing(grant, copies) for grant in state.grants)
        events.append((_event("grants", moment, _CLOCK + node), Grants(grants, columns, masked)))
    return events


def _showing(grant: Grant, copies: set[str]) -> Grant:
    """Return `grant` with those of its masked fields that are in `copies` tagged visible."""
    fields = grant.fields or {}
    if not (shown := [path for path in fields.get("masked", ()) if path in copies]):
        return grant
    masked = tuple(path for path in fields["masked"] if path not in copies)
    return replace(
        grant, fields={"visible": (*fields.get("visible", ()), *shown), "masked": masked}
    )


def _columns_behind(key: Key, withheld: Iterable[Withheld1]) -> Iterator[Source]:
    """Yield a source for each other dataset's column that a `withheld` field copied or masked."""
    for entry in withheld:
        for (kind, namespace, name), path in entry.behind:
            if (source := (kind.rpartition(" ")[2], namespace, name)) != key:
                yield Source(source, (ColumnEdge(entry.field, path),))


def _is_rename(state: DatasetState, lineage: StoredLineage) -> bool:
    frozen = lineage.inputs and state.frozen_sources.get(lineage.inputs[0].frozen_id)
    return bool(frozen and frozen.ending == "renamed")


def _renamed_at(state: DatasetState, lineage: StoredLineage) -> int:
    """Return the time of a RENAME's copy, or 0. It tells the builds of one dbt model apart."""
    return _span(lineage)[1][0] if lineage.since_ns and _is_rename(state, lineage) else 0


def _writes(state: DatasetState, lineage: StoredLineage, start: Moment, end: Moment) -> _Events:
    """Convert one stored write into its ledger event, from `start` to `end`, and its body.

    A RENAME's copy with no time of its own begins at time 0, before its frozen source ends.
    """
    is_copy, sources = _is_rename(state, lineage), _sources(lineage.inputs)
    is_dated = start != _FROZEN and bool(_renamed_at(state, lineage))
    write = Write(
        sources,
        _evidence(lineage),
        tuple(dict.fromkeys(e.target for source in sources for e in source.edges if e.target)),
        is_copy=is_copy,
        is_timeless=not is_dated,
        producer=(lineage.origin[2] or lineage.origin[0] or "?") if lineage.origin else "",
    )
    clock = _CLOCK if start == _FROZEN else _IMPORT
    start = _FROZEN if is_copy and not is_dated else start
    return [(LedgerEvent("write", start, end, clock, job=lineage.job), write)]


def _sources(inputs: Iterable[Input]) -> tuple[Source, ...]:
    return tuple(
        Source(
            source.key,
            tuple(
                ColumnEdge(
                    edge.target_field,
                    edge.source_field,
                    INDIRECT if edge.type == INDIRECT else edge.subtype,
                    edge.masking and edge.subtype != "IDENTITY",
                )
                for edge in source.edges
                if edge.target_field
            ),
            is_used=bool(source.edges),
            is_function=source.dataset.type in ("FUNCTION", "TABLE_FUNCTION"),
        )
        for source in inputs
    )


def _evidence(lineage: StoredLineage) -> Evidence:
    if lineage.approximate or lineage.truncated:
        return "truncated" if lineage.truncated else "approximate"
    if lineage.origin is None:
        return "exact"
    origin = Origin(producer=lineage.origin[0], integration=lineage.origin[2])
    return "guess" if origin.guesses_from_text else "engine"
