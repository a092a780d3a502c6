"""Reads a node's policy from its `platform` catalog, or in process from its `acl_*` listings.

The node changes fast, so columns are read by name, and an answer of another shape is an error.
Masks and row filters hold constants: no message of this module quotes a value.
"""

from collections import defaultdict
from typing import Any, TypeVar

import attrs
import msgspec

from ._sessions import NodeError, NoRightsError, NotReadyError, Session

T = TypeVar("T")

_VIEWS = (
    *("lineage_status", "relations", "relation_columns", "schemas", "functions"),
    *("grants", "schema_grants", "object_grants"),
)
GRANTS_TO_MAKE = " ".join(
    [
        "GRANT FUNCTION platform.effective_rights TO ROLE <role>;",
        *(f"GRANT VIEW platform.{view} TO ROLE <role>;" for view in _VIEWS),
        "MAP CLAIM '<value>' FROM CLIENT <client> TO ROLE <role>;",
    ]
)

Capabilities = dict[str, bool | None] | list[str] | str | None
"""A struct of booleans, a list of names, or in process JSON text. `None` is unstated."""


class _Row(msgspec.Struct, frozen=True, kw_only=True):
    catalog: str


class RelationRow(_Row, frozen=True):
    """A virtual table or view. Nodes that lack `query` or `created_by` leave them unset."""

    name: str
    form: str | None = None
    phys: str | None = None  # this and the next two are read only to notice a change
    view_sql: str | None = None
    rls: str | None = None
    query: str | msgspec.UnsetType | None = msgspec.UNSET
    created_by: str | msgspec.UnsetType | None = msgspec.UNSET


class ColumnRow(_Row, frozen=True):
    """An entry in a virtual table's own column list."""

    relation: str
    name: str
    expr: str | None


class SchemaRow(_Row, frozen=True):
    """A virtual schema. It is a live alias if it has a `phys_path`."""

    path: str
    phys_path: str | None


class FunctionRow(_Row, frozen=True):
    name: str
    kind: str


class ColumnTest(msgspec.Struct, frozen=True):
    """The columns that a grant shows, from policy schema 25 on."""

    mode: str | None
    names: list[str] | None


class GrantRow(_Row, frozen=True, kw_only=True):
    """A role's grant on a catalog, a schema (`schema_path`) or an object (`object`)."""

    role: str
    caps: Capabilities
    schema_path: str = ""
    object: str = ""
    rls: str | None = None
    columns: ColumnTest | list[str] | str | None = None
    masks: list[str] | str | None = None


class RightsRow(msgspec.Struct, frozen=True):
    """What one role really gets of one table, view or schema alias."""

    object: str
    kind: str
    caps: Capabilities
    rls: str | None
    columns: list[str] | None
    masks: list[str] | None
    refused: str | None


class Listing(msgspec.Struct):
    """The rows of one virtual catalog in the policy's bulk views."""

    relations: list[RelationRow] = []
    relation_columns: list[ColumnRow] = []
    schemas: list[SchemaRow] = []
    functions: list[FunctionRow] = []
    grants: list[GrantRow] = []
    schema_grants: list[GrantRow] = []
    object_grants: list[GrantRow] = []


_ROW_TYPES: dict[str, tuple[type[_Row], str]] = {  # and the member that is `vname` in process
    "relations": (RelationRow, "name"),
    "relation_columns": (ColumnRow, "relation"),
    "schemas": (SchemaRow, ""),
    "functions": (FunctionRow, "name"),
    "grants": (GrantRow, ""),
    "schema_grants": (GrantRow, ""),
    "object_grants": (GrantRow, "object"),
}


@attrs.frozen
class Platform:
    """The policy's statements, run over one session. Each result is a single row."""

    session: Session

    async def namespace_and_time(self) -> tuple[str, int]:
        """Return the namespace of the node's virtual datasets, and its clock in nanoseconds."""
        sql = "SELECT namespace, epoch_us(now()) FROM platform.lineage_status"
        if self.session.is_in_process:
            sql = "SELECT current_setting('acl_lineage_namespace'), epoch_us(now())"
        namespace, now_us = await self._row("lineage_status", sql, tuple[str | None, int])
        if not namespace:
            raise NotReadyError("the node has no acl_lineage_namespace")
        return namespace.rstrip("/"), now_us * 1000

    async def listings(self) -> dict[str, Listing]:
        """Read the bulk views, and group their rows by virtual catalog."""
        found: dict[str, Listing] = defaultdict(Listing)
        for view, (row_type, vname) in _ROW_TYPES.items():
            source = f"acl_{view}()" if self.session.is_in_process else f"platform.{view}"
            renamed = {"vcat": "catalog", "vname": vname}
            for row in await self._rows(view, source, row_type, renamed):
                getattr(found[row.catalog], view).append(row)
        return dict(found)

    async def effective_rights(self, role: str, catalog: str) -> list[RightsRow]:
        function = "acl_" if self.session.is_in_process else "platform."
        source = f"{function}effective_rights({sql_text(role)}, {sql_text(catalog)})"
        rows = await self._rows("effective_rights", source, RightsRow, {})
        if any((row.refused or "").startswith("the columns listing failed") for row in rows):
            raise NotReadyError("the node cannot list columns at present: a source may be down")
        return rows

    async def _rows(
        self, name: str, source: str, row_type: type[T], renamed: dict[str, str]
    ) -> list[T]:
        """Select those of the row type's columns that the node has, as one list of structs."""
        wanted = "|".join([*(field.name for field in msgspec.structs.fields(row_type)), *renamed])  # type: ignore[arg-type]
        sql = f"SELECT list(t) FROM (SELECT COLUMNS('^({wanted})$') FROM {source} ORDER BY ALL) t"
        (rows,) = await self._row(name, sql, tuple[list[dict[str, Any]] | None])
        named = [{renamed.get(key, key): value for key, value in row.items()} for row in rows or ()]
        return [_converted(name, row, row_type) for row in named]

    async def _row(self, name: str, sql: str, row_type: type[T]) -> T:
        try:
            rows = await self.session.query(sql, native=False)
        except NotReadyError:
            raise
        except NoRightsError:
            raise NoRightsError(f"the token's roles may not read platform.{name}") from None
        except NodeError:  # its text may quote a mask or a view
            raise NodeError(f"the node has no platform.{name}, or failed to read it") from None
        return _converted(name, rows[0] if rows else None, row_type)


def _converted(name: str, value: object, row_type: type[T]) -> T:
    try:
        return msgspec.convert(value, row_type)
    except msgspec.ValidationError as error:  # it names types and columns, and no value
        raise NodeError(f"platform.{name} has a shape that we do not know: {error}") from None


def sql_text(text: str) -> str:
    """Quote a text as an SQL string literal."""
    return "'" + text.replace("'", "''") + "'"
