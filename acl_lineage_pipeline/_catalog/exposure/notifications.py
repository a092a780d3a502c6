"""Works out what a webhook has yet to be told, and keeps that in the catalog until it is sent.

`notified` has the findings and expired acceptances that were put in the outbox, and `outbox` the
events that wait. Both change in one transaction, so no restart loses an event or makes it again.
"""

import sqlite3
import uuid
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import msgspec

from ..results import ExposedField, Place
from .findings import ExposureReport

_MAX_WAITING = 10_000  # further changes stay unnoted, and are found again once there is room

Kind = Literal["new", "cleared", "expired"]


class Subject(NamedTuple):
    """One role's finding on one field or, with no `name`, an expired acceptance of `field`."""

    namespace: str
    name: str
    field: str
    role: str


Changes = dict[Subject, Kind]


class Event(msgspec.Struct, omit_defaults=True):
    """One item of a message: what has changed for a field, or for an `accept` entry."""

    id: str
    """The same each time that this event is sent."""
    type: Kind
    field: str
    namespace: str = ""
    dataset: str = ""
    roles: list[str] = []
    finding: dict[str, Any] | None = None
    """For a new one, its first role's finding as `exposure --json` has it, without the paths."""
    accepted_because: str = ""
    """For one that an entry of the policy has cleared, that entry's reason."""
    entry: str = ""
    """For an expired acceptance, its file and line."""


def changes_since_notified(database: sqlite3.Connection, report: ExposureReport) -> Changes:
    """Return what the webhook has yet to be told: new, cleared and expired subjects.

    A finding whose field has become unchecked is not cleared, since we do not know that it is.
    """
    told = set(map(Subject._make, database.execute("SELECT * FROM notified")))
    current: Changes = {
        Subject(*_names(found.exposed), role): "new"
        for found in report.fields
        for role in found.roles or [""]
    }
    expired = (notice for notice in report.notices if notice.problem == "expired")
    current |= {Subject("", "", notice.field, ""): "expired" for notice in expired}
    changes = {subject: kind for subject, kind in current.items() if subject not in told}
    unchecked = {_names(each.place) for each in report.unchecked}
    for gone in sorted(told - current.keys()):
        if not (gone.name and unchecked & {gone[:3], (*gone[:2], "")}):
            changes[gone] = "cleared"
    return changes


def events_for(changes: Changes, report: ExposureReport) -> list[tuple[Event, list[Subject]]]:
    """Group changes into one event for each field, each with the subjects that it covers."""
    groups: dict[tuple[Kind, str, str, str], list[Subject]] = {}
    for subject, kind in changes.items():
        groups.setdefault((kind, *subject[:3]), []).append(subject)
    fields = {_names(found.exposed): found for found in report.fields}
    reasons = {_names(each.place): each.reason for each in report.accepted}
    entries = {
        notice.field: notice.entry for notice in report.notices if notice.problem == "expired"
    }
    events = []
    for (kind, namespace, name, field), subjects in list(groups.items())[:_MAX_WAITING]:
        roles = [subject.role for subject in subjects if subject.role]
        event = Event(str(uuid.uuid4()), kind, field, namespace, name, roles)
        if kind == "new":
            event.finding = _first_finding(report, fields[namespace, name, field], roles)
        elif kind == "cleared":
            event.accepted_because = reasons.get((namespace, name, field), "")
        else:
            event.entry = entries[field]
        events.append((event, subjects))
    return events


def enqueue(database: sqlite3.Connection, events: Sequence[tuple[Event, list[Subject]]]) -> None:
    """Put events in the outbox as far as it has room, and note their subjects as told."""
    (waiting_now,) = database.execute("SELECT count(*) FROM outbox").fetchone()
    for event, subjects in events[: max(0, _MAX_WAITING - waiting_now)]:
        if event.type == "cleared":
            which = "namespace = ? AND name = ? AND field = ? AND role = ?"
            database.executemany(f"DELETE FROM notified WHERE {which}", subjects)
        else:
            database.executemany("REPLACE INTO notified VALUES (?, ?, ?, ?)", subjects)
        if event.dataset or event.type == "expired":  # an acceptance that was renewed is no news
            body = msgspec.json.encode(event).decode()
            database.execute("INSERT INTO outbox (id, event) VALUES (?, ?)", (event.id, body))


def waiting(database: sqlite3.Connection, limit: int) -> list[Event]:
    """Return the oldest events of the outbox."""
    rows = database.execute("SELECT event FROM outbox ORDER BY rowid LIMIT ?", (limit,))
    return [msgspec.json.decode(body, type=Event) for (body,) in rows]


def mark_sent(database: sqlite3.Connection, events: Iterable[Event]) -> None:
    database.executemany("DELETE FROM outbox WHERE id = ?", [(event.id,) for event in events])


def forget(database: sqlite3.Connection, names: Iterable[tuple[str, str]]) -> None:
    """Delete the rows that name these datasets, so that no later message names them."""
    for namespace, name in names:
        which = "namespace = ? AND name = ? COLLATE NOCASE"
        database.execute(f"DELETE FROM notified WHERE {which}", (namespace, name))
        in_json = msgspec.json.encode(name).decode()
        database.execute("DELETE FROM outbox WHERE instr(lower(event), lower(?))", (in_json,))


def _first_finding(report: ExposureReport, found: ExposedField, roles: list[str]) -> dict[str, Any]:
    first, *_ = report.exposures([msgspec.structs.replace(found, roles=roles[:1])])
    members: dict[str, Any] = msgspec.to_builtins(first)
    return {
        k: v for k, v in members.items() if k not in ("path", "shared_source", "steps_left_out")
    }


def _names(place: Place) -> tuple[str, str, str]:
    return place.namespace, place.name, place.field
