"""What becomes of a table: made when it is missing, changed when it is ours, or else left alone.

A table's `sourceHash` says whose it is. A connector that catalogues a physical table later writes
its own hash there, and so takes the table over.
"""

from typing import Literal

import attrs

from acl_lineage_pipeline._model import Wanted
from acl_lineage_pipeline._sync.differences import Shown

from ._api import Json
from ._columns import columns_of, pruned, redefined, walk, widened
from ._names import OURS, TableName, fqn, unescape
from ._tags import labelled, role_and_value, role_labels

DROPPED = f"{OURS}1:dropped"
_INFERRED, _DEFINED = f"{OURS}1:inferred", f"{OURS}1:defined"
_TYPES = {"VIEW": "View", "TABLE_FUNCTION": "View", "FILE": "External", "FUNCTION": "External"}
_MEMBERS = ("tableType", "columns", "tags", "sourceHash")
_PEOPLES = ("description", "displayName", "extension")


@attrs.frozen
class Table:
    """A table as it is stored, and as it should be."""

    name: TableName
    wanted: Wanted
    stored: Json | None
    members: Json | None = None
    """What to create it with or to change in it, if anything."""
    step: Literal["", "restore", "delete", "purge"] = ""
    """A restore comes before all else, since a deleted table can be neither read nor linked."""

    @property
    def after(self) -> Json:
        """Empty if it will not be there."""
        is_deleted = self.stored and self.stored.get("deleted") and self.step != "restore"
        if is_deleted or self.step in ("delete", "purge"):
            return {}
        return (self.stored or {}) | (self.members or {})

    @property
    def is_ours(self) -> bool:
        return not self.stored or is_marked(self.stored) or not self.wanted.physical


def is_marked(entity: Json) -> bool:
    return str(entity.get("sourceHash")).startswith(OURS)


def as_dataset(name: TableName, wanted: Wanted, stored: Json | None) -> Table:
    table, present = Table(name, wanted, stored), stored or {}
    if not table.is_ours:
        return table
    if wanted.status != "live":
        return _ended(table)
    if present.get("deleted"):
        return attrs.evolve(table, step="restore")
    if present.get("sourceHash") == DROPPED:
        table = attrs.evolve(table, wanted=(wanted := wanted.renewed()))
    is_defined = bool(wanted.defined_by and wanted.columns)
    old, columns = present.get("columns") or [], columns_of(wanted.columns)
    if wanted.columns_complete:
        columns, mark = redefined(old, columns), _DEFINED if is_defined else _INFERRED
    else:
        kept = pruned(old, wanted.may_remove_column)
        columns = widened(
            kept, columns, "all" if is_defined or not is_marked(present) else "unknown"
        )
        mark = _DEFINED if is_defined or _is_defined(present) else _INFERRED
    kind = _TYPES.get(wanted.type, "Regular")
    if not (wanted.defined_by or wanted.columns_complete):
        kind = present.get("tableType", kind)
    return _changed(table, {"tableType": kind, "columns": columns, "sourceHash": mark})


def as_source(name: TableName, source: Wanted, stored: Json | None) -> Table:
    """Nothing is removed from it, and nothing retyped: that would cost the column's lineage."""
    table = Table(name, source, stored)
    if source.status == "dropped" or (stored and not is_marked(stored)):
        return table
    if not stored:
        return as_dataset(name, attrs.evolve(source, status="live"), None)
    if stored.get("deleted"):
        comes_back = source.status == "live" or stored["sourceHash"] != DROPPED
        return attrs.evolve(table, step="restore" if comes_back else "")
    if _is_defined(stored) and not source.physical:
        return table
    columns = widened(stored.get("columns") or [], columns_of(source.columns), "none")
    return Table(
        name, source, stored, {"columns": columns} if columns != stored["columns"] else None
    )


def _ended(table: Table) -> Table:
    """A soft delete keeps what people added, for the next table of that name."""
    stored, is_forgotten = table.stored, table.wanted.status == "forgotten"
    if stored and is_forgotten and not _has_notes(stored):
        return attrs.evolve(table, step="purge")
    if stored.get("deleted") if stored else not table.wanted.leaves_a_marker:
        return table
    members = {"columns": (stored or {}).get("columns") or [], "sourceHash": DROPPED}
    return attrs.evolve(_changed(table, members), step="delete")


def _changed(table: Table, members: Json) -> Table:
    stored = table.stored or {}
    after = labelled(stored | members, table.wanted)
    if stored and shown(after) == shown(stored) and _mark(after) == _mark(stored):
        return table
    return attrs.evolve(table, members={key: after[key] for key in _MEMBERS if key in after})


def _is_defined(table: Json) -> bool:
    """The first release ended the mark of a definition in a digest."""
    return is_marked(table) and table["sourceHash"] not in (_INFERRED, DROPPED)


def _mark(table: Json) -> str | None:
    return _DEFINED if _is_defined(table) else table.get("sourceHash")


def _has_notes(table: Json) -> bool:
    return any(
        any(map(holder.get, _PEOPLES)) or len(holder.get("tags") or ()) > len(role_labels(holder))
        for holder in (table, *(column for _, column in walk(table.get("columns") or ())))
    )


def shown(table: Json) -> Shown:
    """What we decide of a table, in the words of a plan."""
    if not table:
        return {}
    found = {("dataset", ""): table.get("tableType") or ""}
    for names, holder in [((), table), *walk(table.get("columns") or ())]:
        path = unescape(fqn(*names))
        if names:
            kind = holder["dataType"].lower()
            display = (holder.get("dataTypeDisplay") or kind).lower()
            found["column", path] = display if display == kind else f"{display} as {kind}"
        for label in role_labels(holder):
            found["tag", " ".join(role_and_value(label)) + (path and f" on {path}")] = ""
    return found
