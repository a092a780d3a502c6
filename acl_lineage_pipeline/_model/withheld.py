"""What the state remembers for `exposure`: what was withheld from a role, and since when.

A field stays withheld after a revoke, the column's removal or a DROP, until a newer definition of
that name shows it to the role in the clear.
"""

from collections.abc import Iterable, Iterator
from itertools import islice

from msgspec.structs import replace

from ..facts import Job
from . import frozen, readers
from .columns import Columns, Parts, members_below, parts_of
from .names import dataset_of
from .state import (
    DatasetState,
    FrozenSource,
    Grant,
    Input,
    Key,
    Records,
    StoredEdge,
    StoredLineage,
    Withheld,
    is_dataset,
)
from .transaction import ended_key
from .visibility import Visibility, each_bit, role_bits

STORED = Job("", "its storage")
"""The job of a step from a virtual table down to where it keeps what is written to it."""

RENAMED = "renamed"
"""`Withheld.how` of an entry with no roles: the two columns `behind` it are a storage's, and the
same column under a name that its table had before."""

_MAX_RENAMED = 4096
_MAX_BEHIND = 64
_MAX_READERS = 16

_Column = tuple[Key, str]


def stands_for_its_source(link: StoredEdge) -> bool:
    """True if a definition's edge copies or masks a column, so that both hold the same secret."""
    is_same = link.subtype == "IDENTITY" or link.masking
    return link.type == "DIRECT" and is_same and bool(link.source_field and link.target_field)


def is_opaque(source: Input, state: DatasetState | None) -> bool:
    """True for a function such as `read_parquet`, which gives each caller other data."""
    is_function = source.dataset.type in ("FUNCTION", "TABLE_FUNCTION")
    return is_function and not (
        state and (state.defined_by or state.life.number > 1 or state.life.last_drop)
    )


def stored_in(state: DatasetState) -> Iterator[tuple[Input, StoredEdge]]:
    """The edges of a virtual table's definition along which a write reaches its storage."""
    # An ended life has its definition among its writes.
    definition = next((each for each in state.lineages if each.job is None), None)
    if definition and not state.physical and state.type == "TABLE":
        for source in definition.inputs:
            yield from ((source, link) for link in source.edges if stands_for_its_source(link))


def storage_as_filled(records: Records, life: DatasetState) -> list[DatasetState]:
    """Each storage of a table that ends, as if the table's writes had been made to it.

    What was copied from another view of the storage keeps its path to those writes.
    """
    down: dict[Key, list[StoredEdge]] = {}
    for source, link in stored_in(life):
        reverse = StoredEdge(link.source_field, link.target_field, "DIRECT", "IDENTITY")
        down.setdefault(source.key, []).append(reverse)
    filled = []
    for key, links in down.items():
        if isinstance(storage := records.get(key), DatasetState) and key != life.key:
            known: dict[str, FrozenSource] = {}
            table = Input(life.key, dataset_of(life), tuple(links))
            writes = tuple(w for w in life.writes if w.job and not _moves_nothing(w, key, links))
            if not writes:
                continue
            written = replace(life, definition=None, writes=writes)
            table = frozen.freeze(table, [written], "dropped", known)
            write = StoredLineage((table,), STORED)
            filled.append(replace(storage, definition=None, writes=(write,), frozen_sources=known))
    return filled


def _moves_nothing(write: StoredLineage, storage: Key, down: list[StoredEdge]) -> bool:
    """True if it only copies each column of the storage onto itself."""
    same = {(link.target_field, link.source_field) for link in down}
    return not (write.approximate or write.truncated) and all(
        source.key == storage
        and source.edges
        and all((link.source_field, link.target_field) in same for link in source.edges)
        for source in write.inputs
    )


def dated(old: DatasetState, new: DatasetState, time_ns: int) -> DatasetState:
    """`new`, with the time at which each of its grants, and each field's tag, began."""
    if not new.grants:
        return new
    earlier = {grant.role: grant for grant in old.grants or ()}
    return replace(new, grants=tuple(_dated(earlier.get(g.role), g, time_ns) for g in new.grants))


def _dated(old: Grant | None, new: Grant, time_ns: int) -> Grant:
    if old is None:
        return replace(new, since_ns=time_ns, changed={})
    changed = old.changed
    if old.fields != new.fields:
        before, after = (
            {(path, value) for value, paths in (grant.fields or {}).items() for path in paths}
            for grant in (old, new)
        )
        # The time of a tag that has gone is kept only until the next change, which bounds this.
        tagged = {path for path, _ in after}
        changed = {path: time for path, time in changed.items() if path in tagged}
        changed |= {path: time_ns for path, _ in sorted(before ^ after)}
    return replace(new, since_ns=old.since_ns, changed=changed)


def tagged_since(grant: Grant, parts: Parts) -> int:
    """When the role began to see the field as it does now."""
    above = (t for path, t in grant.changed.items() if parts[: len(p := parts_of(path))] == p)
    return max(above, default=grant.since_ns)


def remember(
    records: Records, old: DatasetState, new: DatasetState, time_ns: int
) -> tuple[Withheld, ...]:
    """What stays withheld when a definition or a DROP turns `old` into `new`."""
    entries = [*old.withheld, *_lapsing(records, old, new)] if old.grants or old.withheld else []
    if new.status == "dropped" and old.frozen_sources:
        entries += _earlier_names(records, old)
    return still_withheld(entries, new)


def _earlier_names(records: Records, table: DatasetState) -> Iterator[Withheld]:
    """What a renamed table was called before, for the views that outlive it on its storage."""
    stored = {link.target_field: (s.key, link.source_field) for s, link in stored_in(table)}
    near = (_first_readers(records, key) for key in {key for key, _ in stored.values()})
    others = (records.get(key) for keys in near for key in keys if key != table.key)
    if any(isinstance(other, DatasetState) and other.grants for other in others):
        for source, link in _renamed_from(table):
            if column := stored.get(link.target_field):
                behind = (column, (ended_key(source.key), link.source_field))
                yield Withheld((), link.target_field, RENAMED, 0, behind)


def _first_readers(records: Records, key: Key) -> Iterator[Key]:
    return islice(readers.of(records, key), _MAX_READERS)


def still_withheld(entries: Iterable[Withheld], state: DatasetState) -> tuple[Withheld, ...]:
    """The entries less what `state` shows in the clear, with each role's field listed once."""
    entries = list(entries)
    renamed = tuple({entry: None for entry in entries if entry.how == RENAMED})[-_MAX_RENAMED:]
    if not entries:
        return ()
    bit_of = role_bits(grant.role for grant in state.grants or ())
    sights, columns = Visibility.of(state, bit_of), Columns(state.columns)
    masked_by_definition = _masked_by_definition(state)
    latest: dict[tuple[Parts, str], Withheld] = {}
    for entry in entries:
        parts = parts_of(entry.field)
        is_clear = _has(columns, entry.field) and parts[:1] not in masked_by_definition
        shown = sights.tagged(parts)[0] if is_clear else 0
        for role in entry.roles:
            if not shown & bit_of.get(role, 0):
                latest[parts, role] = _joined(latest.get((parts, role)), entry)
    roles: dict[Withheld, list[str]] = {}
    for (_, role), entry in latest.items():
        roles.setdefault(replace(entry, roles=()), []).append(role)
    return (*(replace(entry, roles=tuple(names)) for entry, names in roles.items()), *renamed)


def _has(columns: Columns, path: str) -> bool:
    """A struct whose members are not listed may have any."""
    found = columns.nearest(path)
    return found is not None and (
        found is columns.find(path) or not any(columns.members(found.path))
    )


def _joined(earlier: Withheld | None, later: Withheld) -> Withheld:
    if earlier is None:
        return later
    behind = tuple(dict.fromkeys((*later.behind, *earlier.behind)))[:_MAX_BEHIND]
    if set(behind) == set(earlier.behind):
        behind = earlier.behind
    return replace(later, since_ns=min(earlier.since_ns, later.since_ns), behind=behind)


def _masked_by_definition(state: DatasetState) -> set[Parts]:
    inputs = state.definition.inputs if state.definition else ()
    return {parts_of(link.target_field) for s in inputs for link in s.edges if link.masking}


def _lapsing(records: Records, old: DatasetState, new: DatasetState) -> Iterator[Withheld]:
    """What the grants of `old` withhold, and those of `new` do not withhold in the same way."""
    grants = {grant.role: grant for grant in old.grants or ()}
    bit_of = role_bits([*grants, *(grant.role for grant in new.grants or ())])
    names = list(bit_of)
    before, after = Visibility.of(old, bit_of), Visibility.of(new, bit_of)
    columns, staying = Columns(old.columns), Columns(new.columns)
    is_redefined = (old.definition and old.definition.inputs) != (
        new.definition and new.definition.inputs
    )
    upward, granted = _Upward(records, old), tuple(names[n] for n in each_bit(before.selecting))
    for entry in old.withheld if is_redefined else ():  # its name may stand for other columns now
        if entry.roles and _has(columns, entry.field):
            yield replace(entry, behind=upward.behind(entry.field))
    for field in columns:
        parts = parts_of(field.path)
        masked, hidden = before.withheld(parts)
        if not masked | hidden or any(columns.members(field.path)):
            continue
        is_same = not is_redefined and staying.find(field.path)
        in_force = sum(after.withheld(parts)) if is_same else 0
        for how, bits in (("masked", masked & ~in_force), ("hidden", hidden & ~in_force)):
            behind = upward.behind(field.path) if bits else ()
            for role in map(names.__getitem__, each_bit(bits)):
                since_ns = tagged_since(grants[role], parts)
                yield Withheld((role,), field.path, how, since_ns, behind, granted)


class _Upward:
    """Finds the columns that hold the same secret as a field, while the definitions still say."""

    def __init__(self, records: Records, start: DatasetState) -> None:
        self._records, self._start = records, start
        self._edges: dict[Key, dict[Parts, list[tuple[Key, StoredEdge]]]] = {}

    def behind(self, path: str) -> tuple[_Column, ...]:
        """The field itself is among them, unless its definition masks it."""
        waiting = [(self._start.key, path)]
        seen, secret = set(waiting), []
        for key, path in waiting:
            sources = list(self._sources(key, path))
            if not any(masks for _, masks in sources):
                secret.append((key, path))
            for column, _ in sources:
                if column not in seen and len(seen) < _MAX_BEHIND:
                    seen.add(column)
                    waiting.append(column)
        return tuple(secret)

    def _sources(self, key: Key, path: str) -> Iterator[tuple[_Column, bool]]:
        parts = parts_of(path)
        for source, link in self._edges_of(key).get(parts[:1], ()):
            filled = parts_of(link.target_field)
            if parts[: len(filled)] == filled[: len(parts)]:
                is_member = link.subtype == "IDENTITY" and len(parts) > len(filled)
                below = members_below(path, len(filled)) if is_member else ""
                yield (source, link.source_field + below), link.masking

    def _edges_of(self, key: Key) -> dict[Parts, list[tuple[Key, StoredEdge]]]:
        if key not in self._edges:
            edges = self._edges[key] = {}
            state = self._start if key == self._start.key else self._dataset(key)
            for source, link in self._same_columns(state) if state else ():
                if not is_opaque(source, self._dataset(source.key)):
                    named_by = ended_key(source.key) if source.frozen_id else source.key
                    edges.setdefault(parts_of(link.target_field)[:1], []).append((named_by, link))
        return self._edges[key]

    def _same_columns(self, state: DatasetState) -> Iterator[tuple[Input, StoredEdge]]:
        """The edges from the columns that its own stand for: by its definition, or before a RENAME.

        A storage stands for the earlier names of the tables that it stores.
        """
        if definition := state.definition:
            links = ((source, link) for source in definition.inputs for link in source.edges)
            yield from (each for each in links if stands_for_its_source(each[1]))
        yield from _renamed_from(state)
        near = _first_readers(self._records, state.key) if state.physical else ()
        for table in filter(None, map(self._dataset, near)):
            if renamed := list(_renamed_from(table)):
                stored = {
                    x.target_field: x.source_field
                    for s, x in stored_in(table)
                    if s.key == state.key
                }
                for source, link in renamed:
                    if link.target_field in stored:
                        yield source, link._replace(target_field=stored[link.target_field])

    def _dataset(self, key: Key) -> DatasetState | None:
        state = self._records.get(key)
        return state if isinstance(state, DatasetState) and is_dataset(key) else None


def _renamed_from(state: DatasetState) -> Iterator[tuple[Input, StoredEdge]]:
    """The edges from the names that a table had before, as if each had been its last."""
    waiting = [state.writes] if state.frozen_sources else []
    for lineages in islice(waiting, _MAX_BEHIND):  # it grows meanwhile
        for source in (each for lineage in lineages for each in lineage.inputs):
            if (life := state.frozen_sources.get(source.frozen_id)) and life.ending == "renamed":
                waiting.append(life.lineages)
                yield from ((source, link) for link in source.edges if stands_for_its_source(link))
