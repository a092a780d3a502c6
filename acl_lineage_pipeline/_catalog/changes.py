"""Records when each field, grant, mask and edge began and ended, for `changes`."""

import sqlite3
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import msgspec

from .._model import DatasetState, Key
from .._model.columns import Columns, Parts, parts_of
from .._model.state import Grant, StoredLineage
from .._model.visibility import Visibility, each_bit, role_bits
from .exposure.policy import any_matches, literal_start, matches
from .exposure.rulings import spellings
from .records import subject_of
from .results import Change, Page, Place
from .times import iso

_BECOMES = {"visible": "shown", "masked": "masked", "hidden": "hidden"}


class Line(NamedTuple):
    """One change of a dataset, as it is stored: a `Change` without the time and the name."""

    change: str
    field: str = ""
    role: str = ""
    before: str = ""
    after: str = ""


class _Edges(NamedTuple):
    """The column edges from one source that began, or ended, at the same time."""

    began: bool
    source: str
    maker: str
    fields: list[tuple[str, str]]
    """The target's and the source's."""


class StateDifference(msgspec.Struct, array_like=True):
    """All that differs between one state of a dataset and the next."""

    lines: list[Line]
    edges: list[_Edges]

    def __bool__(self) -> bool:
        return bool(self.lines or self.edges)

    def edge_lines(self) -> Iterator[Line]:
        """Yield one line for each edge that was added or removed."""
        for began, source, maker, fields in self.edges:
            for target_field, source_field in fields:
                text = f"from {source}{'.' * bool(source_field)}{source_field} by {maker}"
                if began:
                    yield Line("edge_added", target_field, after=text)
                else:
                    yield Line("edge_removed", target_field, before=text)


_decode = msgspec.msgpack.Decoder(StateDifference).decode


def difference(old: DatasetState | None, new: DatasetState | None) -> StateDifference:
    """Compare two states of a dataset: its existence, fields, grants and edges.

    A dataset that other facts have only mentioned counts as missing.
    """
    before, after = (s if s and s.status == "live" else None for s in (old, new))
    lines: list[Line] = []
    if before and after:
        lines += _fields(before, after)
    elif after:
        lines.append(Line("created", after=after.type.lower()))
    elif new and new.status == "dropped" and not (old and old.status == "dropped"):
        lines.append(Line("dropped"))
    lines += _grants(before, after)
    return StateDifference(lines, list(_edges(before, after)))


def _fields(old: DatasetState, new: DatasetState) -> Iterator[Line]:
    if old.columns == new.columns:
        return
    before, after = Columns(old.columns), Columns(new.columns)
    for field in before:
        if not after.find(field.path):
            yield Line("field_dropped", field.path, before=field.type)
    for field in after:
        if not before.find(field.path):
            yield Line("field_added", field.path, after=field.type)


def _grants(old: DatasetState | None, new: DatasetState | None) -> Iterator[Line]:
    before, after = ({g.role: g for g in (s and s.grants) or ()} for s in (old, new))
    for role in sorted(before | after):
        was, now = _rights(before.get(role)), _rights(after.get(role))
        if role not in after:
            yield Line("revoked", role=role, before=was)
        elif role not in before:
            yield Line("granted", role=role, after=now)
        elif was != now:
            yield Line("rights", role=role, before=was, after=now)
    if (
        new
        and after
        and not (old and before == after and old.defined_columns == new.defined_columns)
    ):
        yield from _visibility_changes(old, new, role_bits(before | after))


def _rights(grant: Grant | None) -> str:
    rights = sorted(grant.rights) if grant else []
    return ", ".join("row filter" if right == "rls" else right for right in rights)


def _visibility_changes(
    old: DatasetState | None, new: DatasetState, bit_of: dict[str, int]
) -> Iterator[Line]:
    """Yield a line for each role and field that became visible, masked or hidden.

    A new grant gets lines only for what it masks or hides, since its `granted` line implies the
    rest. A member is left out where its whole struct changed in the same way.
    """
    roles, earlier = list(bit_of), Columns(old.columns if old else ())
    before, after = old and Visibility.of(old, bit_of), Visibility.of(new, bit_of)
    had_a_grant = sum(bit_of[grant.role] for grant in (old and old.grants) or ())
    said: dict[tuple[Parts, str, str], int] = {}
    for path in Columns(new.columns).by_path:
        parts = parts_of(path)
        was = _seen(before, parts) if before and earlier.find(path) else {}
        was[""] = ~sum(was.values())
        for now, bits in _seen(after, parts).items():
            for then, earlier_bits in was.items():
                moved = bits & earlier_bits & (-1 if then or now != "visible" else had_a_grant)
                if moved and then != now:
                    said[parts, then, now] = moved
                    for number in each_bit(moved & ~said.get((parts[:-1], then, now), 0)):
                        yield Line(_BECOMES[now], path, roles[number], then, now)


def _seen(visibility: Visibility, parts: Parts) -> dict[str, int]:
    """Return the bits of the roles for which a field is visible, masked and hidden."""
    masked, hidden = visibility.withheld(parts)
    return {"visible": visibility.tagged(parts)[0], "masked": masked, "hidden": hidden}


def _edges(old: DatasetState | None, new: DatasetState | None) -> Iterator[_Edges]:
    """Yield the edges that only the old state has, and then those that only the new one has."""
    same = new.writes_in_common(old) if old and new else 0
    before, after = (
        {id(each): each for each in (s.definition, *s.writes[same:]) if each} if s else {}
        for s in (old, new)
    )
    ended = _edges_by_maker(lineage for which, lineage in before.items() if which not in after)
    begun = _edges_by_maker(lineage for which, lineage in after.items() if which not in before)
    for began, these, others in ((False, ended, begun), (True, begun, ended)):
        for (key, maker), (name, pairs) in these.items():
            _, also = others.get((key, maker), ("", {}))
            if fields := [pair for pair in pairs if pair not in also]:
                yield _Edges(began, name, maker, fields)


_EdgesByMaker = dict[tuple[Key, str], tuple[str, dict[tuple[str, str], None]]]


def _edges_by_maker(lineages: Iterable[StoredLineage]) -> _EdgesByMaker:
    """Group column edges by their source's key and the job or definition that made them.

    Each group has the source's name and its pairs of target and source field. A source without
    column edges has one pair of empty names.
    """
    found: _EdgesByMaker = {}
    for lineage in lineages:
        maker = "definition" if lineage.job is None else f"job {lineage.job.name}"
        for source in lineage.inputs:
            _, pairs = found.setdefault((source.key, maker), (source.dataset.name, {}))
            pairs.update(dict.fromkeys([pair[:2] for pair in source.edges] or [("", "")]))
    return found


def _is_about(pattern: str, change: Change) -> bool:
    """Whether a pattern matches the field of a change, or a struct around that field."""
    return any_matches(pattern, spellings(Place(change.namespace, change.name, change.field)))


def _may_match_a_field(pattern: str, dataset: str) -> bool:
    """Whether a pattern's literal start allows it to match a field of this dataset."""
    start, prefix = literal_start(pattern), f"{dataset.lower()}."
    return start.startswith(prefix) or prefix.startswith(start)


class ChangeLog:
    """Writes and reads the `changes` table, which has one row for each dataset and time."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._execute = database.execute

    def note(self, time_ns: int, old: DatasetState | None, new: DatasetState | None) -> None:
        """Store how a dataset's state changed, unless nothing did or `new` is `None`."""
        if new and (found := difference(old, new)):
            counts = len(found.lines), sum(len(edges.fields) for edges in found.edges)
            self._execute(
                "INSERT INTO changes VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
                (
                    time_ns,
                    subject_of(new.key),
                    *new.shown_id,
                    *counts,
                    msgspec.msgpack.encode(found),
                ),
            )

    def clear(self, key: Key, after_ns: int = -1) -> None:
        """Delete a dataset's changes that are later than `after_ns`."""
        query = "DELETE FROM changes WHERE subject = ? AND time > ?"
        self._execute(query, (subject_of(key), after_ns))

    def names_role(self, role: str) -> bool:
        """Whether any stored change concerns this role."""
        rows = self._execute("SELECT body FROM changes WHERE instr(body, ?)", (role.encode(),))
        return any(line.role == role for (body,) in rows for line in _decode(body).lines)

    def read(
        self,
        span: tuple[int, int],
        pattern: str | None,
        namespace: str | None,
        roles: frozenset[str],
        *,
        edges: bool,
        newest_first: bool,
        offset: int,
        limit: int | None,
    ) -> Page[Change]:
        """Return one page of the changes within `span`, a pair of times that are both included.

        `pattern` selects datasets or fields by name. With `roles`, only their changes are listed,
        and no edges. A row that is listed whole is decoded only if it is on the page.
        """
        edges = edges and not roles
        order = "DESC" if newest_first else "ASC"
        names = "'', ''" if pattern is None and namespace is None else "namespace, name"
        having = " OR ".join(["instr(body, ?)"] * len(roles)) or "1"
        rows = self._execute(
            f"SELECT id, count + {int(edges)} * edge_count AS size, {names} FROM changes"
            f" WHERE time BETWEEN ? AND ? AND size AND ({having})"
            f" ORDER BY time {order}, id {order}",
            (*span, *(role.encode() for role in roles)),
        )
        page: Page[Change] = Page([], 0)
        for number, size, its_namespace, name in rows:
            if namespace not in (None, its_namespace):
                continue
            if pattern is None or matches(pattern, name):
                found = list(self._changes(number, roles, edges)) if roles else None
            elif _may_match_a_field(pattern, name):
                found = [c for c in self._changes(number, roles, edges) if _is_about(pattern, c)]
            else:
                continue
            size = size if found is None else len(found)
            room = size if limit is None else limit - len(page.items)
            if room and page.total + size > offset:
                start = max(0, offset - page.total)
                all_of_row = self._changes(number, roles, edges) if found is None else found
                page.items += islice(all_of_row, start, start + room)
            page.total += size
        return page

    def _changes(self, number: int, roles: frozenset[str], edges: bool) -> Iterator[Change]:
        query = "SELECT time, namespace, name, body FROM changes WHERE id = ?"
        time_ns, namespace, name, body = self._execute(query, (number,)).fetchone()
        found, time = _decode(body), iso(time_ns)
        for line in (*found.lines, *(found.edge_lines() if edges else ())):
            if not roles or line.role in roles:
                yield Change(time, line.change, namespace, name, *line[1:])
