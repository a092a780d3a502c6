"""Which members a copied struct carries, where its source and its target have different ones.

    CREATE TABLE stage AS SELECT address::STRUCT(city TEXT) AS address FROM people;
    INSERT INTO report SELECT address FROM stage;
    DROP TABLE stage;

An edge between two structs stands for an edge between each pair of their members. Drawn across
`stage`, it would claim that `report.address.street` comes from `people`. So when a table ends, such
a copy is spelled out as the edges of the members that both sides have.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from .columns import Columns, members_below, parts_of
from .lineage import with_inputs
from .state import DatasetState, Input, StoredEdge
from .transaction import Transaction


def of(state: DatasetState) -> Columns:
    """Return those of a dataset's columns whose members are listed."""
    return Columns(field for field in state.columns if field.fields)


def member_edges(source: Input, read: Columns, filled: Columns) -> Iterator[StoredEdge]:
    """Yield an edge for each member of each struct that is copied whole from `source`.

    `read` are the source's structs and `filled` the target's. A member that the target is known to
    lack gets no edge.
    """
    for edge in source.edges:
        yield from (e for e in _members(edge, read) if not filled.lacks_member(e.target_field))


def _members(edge: StoredEdge, read: Columns) -> Iterator[StoredEdge]:
    struct = read.find(edge.source_field) if edge.subtype == "IDENTITY" else None
    for member in read.members(struct.path) if struct and edge.target_field else ():
        below = members_below(member.path, len(parts_of(edge.source_field)))
        yield edge._replace(target_field=edge.target_field + below, source_field=member.path)


def spelled_out(source: Input, read: Columns, filled: Columns) -> Input:
    """Return `source` with an edge for each member, if it copies a struct into a different one.

    Such a struct's own edge becomes a TRANSFORMATION, which carries no members.
    """

    def is_cast(edge: StoredEdge) -> bool:
        copied = {parts_of(member.target_field) for member in _members(edge, read)}
        there = {parts_of(member.path) for member in filled.members(edge.target_field)}
        return bool(copied and there) and copied != there

    if not (read.by_path and any(map(is_cast, source.edges))):
        return source
    edges = dict.fromkeys((*source.edges, *member_edges(source, read, filled)))
    cast = (edge._replace(subtype="TRANSFORMATION") if is_cast(edge) else edge for edge in edges)
    return replace(source, edges=tuple(cast))


def pin_members(txn: Transaction, life: DatasetState) -> DatasetState:
    """Return a table that is about to be frozen, with each live source's input `spelled_out`."""
    if not (filled := of(life)).by_path:
        return life

    def pinned(source: Input) -> Input:
        state = None if source.frozen_id else txn.dataset(source.key)
        return spelled_out(source, of(state), filled) if state else source

    writes = (with_inputs(write, map(pinned, write.inputs)) for write in life.writes)
    return replace(life, writes=tuple(writes))
