"""Backups of what OpenMetadata erases when a column is retyped, kept in OpenMetadata itself.

A retype erases the column's links, the SQL of their edges, and its custom properties. So it goes in
four steps, and a later read can finish them after a stop at any point, with nothing stored here:

1. Each edge that will be damaged gets a backup of its links and SQL at the end of its description.
2. One PATCH retypes the column, backs up its custom properties in its description, and marks the
   table's `sourceHash` as unfinished.
3. The edges are written again, without their backups.
4. A second PATCH restores the custom properties, and removes the other backups and the mark.
"""

import re
from collections.abc import Container
from typing import TypeVar

import msgspec

from ._api import Json
from ._columns import map_columns
from ._names import OURS, fqn

T = TypeVar("T")

_UNFINISHED = "~"
_HEADING = "acl-lineage is changing a column, and will remove this backup (format 1): "
_BACKUP = re.compile(f"(?:\n\n)?{re.escape(_HEADING)}([0-9a-f]+)")


def with_backup(holder: Json, value: object) -> Json:
    """Return an edge's details or a column, with `value` appended to its description."""
    backup = _HEADING + msgspec.json.encode(value).hex()  # hex is safe from Markdown sanitisers
    return holder | {"description": "\n\n".join(filter(None, (holder.get("description"), backup)))}


def split_backup(holder: Json, shape: type[T]) -> tuple[Json, T | None]:
    """Undo `with_backup`, and return the holder and the value. A spoilt backup stays as text."""
    description = holder.get("description") or ""
    if not (found := _BACKUP.search(description)):
        return holder, None
    try:
        value = msgspec.json.decode(bytes.fromhex(found[1]), type=shape)
    except (ValueError, RecursionError):
        return holder, None
    rest = {key: each for key, each in holder.items() if key != "description"}
    text = description.replace(found[0], "")
    return rest | ({"description": text} if text else {}), value


def unfinished(members: Json, retyped: Container[str]) -> Json:
    """Return the members of step 2's PATCH, given step 4's and the retyped columns' names."""

    def backed_up(names: tuple[str, ...], column: Json) -> Json:
        is_at_risk = column.get("extension") and fqn(*names) in retyped
        return with_backup(column, column["extension"]) if is_at_risk else column

    columns = map_columns(members["columns"], backed_up)
    return members | {"columns": columns, "sourceHash": members["sourceHash"] + _UNFINISHED}


def is_unfinished(table: Json) -> bool:
    """Return whether a change of this table's columns stopped between steps 2 and 4."""
    mark = table.get("sourceHash") or ""
    return mark.startswith(OURS) and mark.endswith(_UNFINISHED)


def finished(table: Json) -> Json:
    """Return an unfinished table as step 4 would have left it."""

    def restored(_names: tuple[str, ...], column: Json) -> Json:
        column, extension = split_backup(column, dict)
        return column | {"extension": extension} if extension else column

    mark = table["sourceHash"].removesuffix(_UNFINISHED)
    return table | {"columns": map_columns(table["columns"], restored), "sourceHash": mark}
