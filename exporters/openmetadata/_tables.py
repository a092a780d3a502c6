"""Deciding what becomes of a table: it is created, changed if it is ours, or only labelled.

A table's `sourceHash` marks it as ours. A connector that catalogues it later replaces the mark, and
so takes the table over. In a service of our own, every virtual table is ours.
"""

from typing import Literal

import attrs

from acl_lineage_pipeline._model import Wanted
from acl_lineage_pipeline._sync.differences import Shown

from ._api import Json
from ._columns import columns_of, merge_columns, replace_columns, walk, without_columns
from ._details import is_derived, own_owners
from ._names import OURS, TableName, fqn, unescape
from ._tags import role_and_value, role_labels, with_role_labels

DROPPED = f"{OURS}1:dropped"
_INFERRED, _DEFINED = f"{OURS}1:inferred", f"{OURS}1:defined"
_TYPES = {"VIEW": "View", "TABLE_FUNCTION": "View", "FILE": "External", "FUNCTION": "External"}
_NOTES = ("description", "displayName", "extension", "owners")


@attrs.frozen
class Table:
    """A table as it is stored, and the change that is planned for it."""

    name: TableName
    wanted: Wanted
    stored: Json | None
    members: Json | None = None
    """What to create it with or to change in it, if anything."""
    step: Literal["", "restore", "delete", "purge"] = ""
    """A restore comes before all else, since a deleted table can be neither read nor linked."""
    in_connectors_service: bool = False
    """The table is virtual, and the node's own connector also writes to its service."""
    is_unfinished: bool = False
    """An earlier change of its columns was cut short. `stored` is as if it had been finished."""

    @property
    def after(self) -> Json:
        """The table once the change is made, or `{}` if it will be missing or deleted."""
        is_deleted = self.stored and self.stored.get("deleted") and self.step != "restore"
        if is_deleted or self.step in ("delete", "purge"):
            return {}
        return (self.stored or {}) | (self.members or {})

    @property
    def is_ours(self) -> bool:
        """Whether we may change its columns and delete it, as opposed to only labelling it."""
        may_be_connectors = self.wanted.physical or self.in_connectors_service
        return not self.stored or is_marked(self.stored) or not may_be_connectors


def is_marked(entity: Json) -> bool:
    """Return whether a table or a pipeline has our mark in its `sourceHash`."""
    return str(entity.get("sourceHash")).startswith(OURS)


def plan_table(table: Table) -> Table:
    """Decide how to create, change, restore or delete a table so that it shows its dataset."""
    wanted, present = table.wanted, table.stored or {}
    if not table.is_ours:
        return table if present.get("deleted") else _with_members(table, {})
    if wanted.status != "live":
        return _plan_removal(table)
    if present.get("deleted"):
        return attrs.evolve(table, step="restore")
    if present.get("sourceHash") == DROPPED:
        table = attrs.evolve(table, wanted=(wanted := wanted.renewed()))
    is_defined = bool(wanted.defined_by and wanted.columns)
    old, columns = present.get("columns") or [], _wanted_columns(table)
    if wanted.columns_complete:
        columns, mark = replace_columns(old, columns), _DEFINED if is_defined else _INFERRED
    else:
        kept = without_columns(old, wanted.may_remove_column)
        columns = merge_columns(
            kept, columns, "all" if is_defined or not is_marked(present) else "unknown"
        )
        mark = _DEFINED if is_defined or _is_defined(present) else _INFERRED
    kind = _TYPES.get(wanted.type, "Regular")
    if not (wanted.defined_by or wanted.columns_complete):
        kind = present.get("tableType", kind)
    return _with_members(table, {"tableType": kind, "columns": columns, "sourceHash": mark})


def plan_source(table: Table) -> Table:
    """Decide how to create, restore or widen a table that lineage only reads.

    No column is removed or retyped, since that would erase its links.
    """
    source, stored = table.wanted, table.stored
    if source.status == "dropped" or (stored and not is_marked(stored)):
        return table
    if not stored:
        return plan_table(attrs.evolve(table, wanted=attrs.evolve(source, status="live")))
    if stored.get("deleted"):
        comes_back = source.status == "live" or stored["sourceHash"] != DROPPED
        return attrs.evolve(table, step="restore" if comes_back else "")
    if _is_defined(stored) and not source.physical:
        return table
    columns = merge_columns(stored.get("columns") or [], _wanted_columns(table), "none")
    return (
        table if columns == stored["columns"] else attrs.evolve(table, members={"columns": columns})
    )


def _plan_removal(table: Table) -> Table:
    """Plan to delete a dropped or forgotten table, softly unless it is forgotten and has no notes.

    A soft delete keeps what people added, for the next table of that name.
    """
    stored, is_forgotten = table.stored, table.wanted.status == "forgotten"
    if stored and is_forgotten and not _has_notes(stored):
        return attrs.evolve(table, step="purge")
    if stored.get("deleted") if stored else not table.wanted.leaves_a_marker:
        return table
    members = {"columns": (stored or {}).get("columns") or [], "sourceHash": DROPPED}
    return attrs.evolve(_with_members(table, members), step="delete")


def _with_members(table: Table, members: Json) -> Table:
    """Plan to set `members` and the wanted role labels, unless the table has them already."""
    stored = table.stored or {}
    after = with_role_labels(stored | members, table.wanted)
    is_same = describe_table(after) == describe_table(stored) and _mark(after) == _mark(stored)
    if stored and is_same and not table.is_unfinished:
        return table
    return attrs.evolve(table, members={key: after[key] for key in (*members, "columns", "tags")})


def _wanted_columns(table: Table) -> list[Json]:
    return columns_of(table.wanted.columns, like_connector=table.in_connectors_service)


def _is_defined(table: Json) -> bool:
    """Return whether our mark says that a definition gave the table its columns.

    The first release ended such a mark in a digest.
    """
    return is_marked(table) and table["sourceHash"] not in (_INFERRED, DROPPED)


def _mark(table: Json) -> str | None:
    """Return a table's `sourceHash`, with the first release's marks read as today's."""
    return _DEFINED if _is_defined(table) else table.get("sourceHash")


def _has_notes(table: Json) -> bool:
    """Return whether anyone else has described, tagged or come to own a table or a column."""
    columns = ((("columns", *names), each) for names, each in walk(table.get("columns") or ()))
    return any(
        any(holder.get(key) and not is_derived(table, *place, key) for key in _NOTES)
        or len(holder.get("tags") or ()) > len(role_labels(holder))
        for place, holder in [((), table | {"owners": own_owners(table)}), *columns]
    )


def describe_table(table: Json) -> Shown:
    """List a table's type, columns and role labels in the words of a plan."""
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
