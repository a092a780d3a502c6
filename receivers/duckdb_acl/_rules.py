"""Turns the rows of one virtual catalog's policy into `POLICY` facts. No I/O.

A fact names roles, capabilities and columns. It never holds a mask, a row filter or a view's SQL.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import attrs
import msgspec

from acl_lineage_pipeline._model.columns import parts_of
from acl_lineage_pipeline._model.datasets import split_name
from acl_lineage_pipeline._model.names import folded_name, quoted
from acl_lineage_pipeline._model.policy_facts import ALIAS_TYPE, OTHER_COLUMNS, policy_fact
from acl_lineage_pipeline._model.state import Grant
from acl_lineage_pipeline.facts import Dataset, Fact

from . import _masks
from ._platform import Capabilities, ColumnTest, GrantRow, Listing, RelationRow, RightsRow

_DATA_CAPABILITIES = ("select", "insert", "update", "delete", "merge")

Tags = dict[str, str]
"""For each field path, and for `OTHER_COLUMNS`: `visible`, `masked` or `hidden`."""


def roles_in(listing: Listing) -> list[str]:
    """List the roles that hold any grant in the catalog."""
    rows = (*listing.grants, *listing.schema_grants, *listing.object_grants)
    return sorted({row.role for row in rows})


@attrs.define
class CatalogPolicy:
    """One virtual catalog's bulk rows, and the effective rights of each role in it."""

    namespace: str
    catalog: str
    listing: Listing
    rights: Mapping[str, list[RightsRow]]
    _granted: dict[tuple[str, str], GrantRow] = attrs.Factory(dict)
    """By role and name: an object's name, a schema's with a final dot, or "" for the catalog."""

    def facts(self) -> Iterator[Fact]:
        """Yield an undated fact for each table, view, table function and schema alias."""
        listing = self.listing
        self._granted = {
            **{(row.role, ""): row for row in listing.grants},
            **{
                (row.role, f"{folded_name(row.schema_path)}."): row for row in listing.schema_grants
            },
            **{(row.role, _key(row.object)): row for row in listing.object_grants},
        }
        yield from self._relations()
        for function in listing.functions:
            if function.kind == "table":
                grants = self._stated_grants(_key(function.name), only=("select",))
                yield self._fact(_qualified(function.name), "TABLE_FUNCTION", grants)
        for schema in listing.schemas:
            if schema.phys_path:
                source, *path = split_name(schema.phys_path)
                name = _joined([*(path or ["main"]), "*"])
                storage = Dataset(
                    namespace=f"{self.namespace}/source/{source}", name=name, physical=True
                )
                grants = self._stated_grants(f"{folded_name(schema.path)}.*")
                yield self._fact(f"{schema.path}.*", ALIAS_TYPE, grants, storage=storage)

    def _relations(self) -> Iterator[Fact]:
        """Describe the virtual tables and views, and each table under an alias with a grant."""
        relations = {_key(row.name): row for row in self.listing.relations}
        names = {key: row.name for key, row in relations.items()}
        rows: dict[str, dict[str, RightsRow]] = defaultdict(dict)
        aliases = tuple(f"{folded_name(s.path)}." for s in self.listing.schemas if s.phys_path)
        for role, rights in self.rights.items():
            for row in rights:
                key = _key(row.object)
                if row.kind != "schema_alias" and (key in relations or key.startswith(aliases)):
                    names.setdefault(key, row.object)
                    rows[key][role] = row
        expressions: dict[str, dict[str, bool]] = defaultdict(dict)
        for column in self.listing.relation_columns:
            if column.expr:
                expressions[_key(column.relation)][quoted(column.name)] = _masks.is_copy(
                    column.expr
                )
        for key, name in names.items():
            relation, listed = relations.get(key), rows[key]
            grants = [self._effective_grant(role, key, row) for role, row in listed.items()]
            if relation is None:  # the node lists it only for the roles with a grant on its name
                grants += self._stated_grants(key, but=listed)
            is_view = any(r.kind == "view" for r in listed.values()) or bool(
                relation and relation.form == "view"
            )
            yield self._fact(
                _qualified(name),
                "VIEW" if is_view else "TABLE",
                grants,
                columns=[column for row in listed.values() for column in row.columns or ()],
                is_under_alias=relation is None,
                view_owner=_view_owner(relation) if is_view and relation else "",
                copies=[path for path, is_copy in expressions[key].items() if is_copy],
                computed=[path for path, is_copy in expressions[key].items() if not is_copy],
            )

    def _effective_grant(self, role: str, key: str, row: RightsRow) -> Grant:
        rights = [c for c in _capabilities(row.caps) if not (row.refused and c == "select")]
        if row.columns is None:
            return _grant(role, rights, bool(row.rls), None)
        stated = self._stated_tags(role, key)
        read = {parts_of(quoted(column)) for column in row.columns}
        tags = dict.fromkeys(map(quoted, row.columns), "visible")
        for path, tag in stated.items():  # the node lists columns, and not their members
            is_member = len(parts := parts_of(path)) > 1 and parts[:1] in read
            if (
                is_member
                or (parts not in read and tag == "hidden")
                or (read and path == OTHER_COLUMNS)
            ):
                tags[path] = tag
            elif parts in read and tag == "hidden":  # it reads only the members that are listed
                tags = {other: t for other, t in tags.items() if parts_of(other) != parts}
        for mask in row.masks or ():
            tags = _overlaid(tags, _masks.item_tags(mask))
        return _grant(role, rights, bool(row.rls), tags)

    def _stated_grants(
        self, key: str, *, only: Iterable[str] = (), but: Iterable[str] = ()
    ) -> list[Grant]:
        """Work out each role's grant from the bulk views, where `effective_rights` has none.

        Capabilities come from the object's grant, else the nearest schema's, else the catalog's.
        """
        parts = split_name(key)
        schemas = [f"{_joined(parts[:depth])}." for depth in range(len(parts) - 1, 0, -1)]
        grants = []
        for role in sorted(self.rights.keys() - set(but)):
            rows = [row for name in (key, *schemas, "") if (row := self._granted.get((role, name)))]
            stated = next((row.caps for row in rows if row.caps not in (None, "")), None)
            default = _DATA_CAPABILITIES if rows else ()
            rights = [
                c
                for c in (default if stated is None else _capabilities(stated))
                if not only or c in only
            ]
            grants.append(
                _grant(role, rights, any(r.rls for r in rows), self._stated_tags(role, key))
            )
        return grants

    def _stated_tags(self, role: str, key: str) -> Tags:
        """Read the column list and the masks of a role's grant on an object, or on its catalog."""
        rows = [row for name in (key, "") if (row := self._granted.get((role, name)))]
        tags = _listed_tags(next((row.columns for row in rows if row.columns), None))
        for row in rows:
            for mask in (
                _masks.list_items(row.masks) if isinstance(row.masks, str) else row.masks or ()
            ):
                tags = _overlaid(tags, _masks.item_tags(mask))
        return tags

    def _fact(self, name: str, kind: str, grants: Iterable[Grant], **more: Any) -> Fact:
        whole_name = _joined([*split_name(self.catalog), *split_name(name)])
        held = sorted((grant for grant in grants if grant.rights), key=lambda grant: grant.role)
        return policy_fact(self.namespace, whole_name, held, kind=kind, **more)


def _listed_tags(columns: ColumnTest | list[str] | str | None) -> Tags:
    """Read a grant's `COLUMNS`, in any of the forms that nodes give it."""
    if isinstance(columns, ColumnTest):
        names = map(quoted, columns.names or ())
        if (columns.mode or "all").lower() in ("all", "except", "exclude"):
            return dict.fromkeys(names, "hidden") | {OTHER_COLUMNS: "visible"}
        return dict.fromkeys(names, "visible")
    text = columns if isinstance(columns, str) else ", ".join(columns or "*")
    if (excluded := _masks.excluded_names(text)) is not None:
        return _listed_tags(ColumnTest("except", excluded))
    tags: Tags = {}
    for item in _masks.list_items(text):
        tags = _overlaid(tags, _masks.item_tags(item))
    for path, tag in list(tags.items()):  # `address.city` alone hides the rest of `address`
        if len(parts := split_name(path)) > 1:
            tags.setdefault(quoted(parts[0]), "hidden" if tag == "visible" else "visible")
    return tags


def _overlaid(tags: Tags, over: Tags) -> Tags:
    """Replace the tags of the paths that `over` names, in whatever case it spells them."""
    replaced = set(map(parts_of, over))
    return {path: tag for path, tag in tags.items() if parts_of(path) not in replaced} | over


def _grant(role: str, rights: list[str], is_filtered: bool, tags: Tags | None) -> Grant:
    if "select" in rights and tags is None:
        return Grant(
            role, (*rights, "rls") if is_filtered else tuple(rights), {"unknown": (OTHER_COLUMNS,)}
        )
    fields: dict[str, tuple[str, ...]] = {}
    for tag in ("visible", "masked", "hidden") if tags and "select" in rights else ():
        if paths := tuple(path for path, its_tag in (tags or {}).items() if its_tag == tag):
            fields[tag] = paths
    return Grant(role, (*rights, "rls") if rights and is_filtered else tuple(rights), fields)


def _capabilities(caps: Capabilities) -> list[str]:
    if isinstance(caps, str):
        caps = msgspec.json.decode(caps, type=dict[str, bool | None])
    names = [name for name, held in caps.items() if held] if isinstance(caps, dict) else caps
    return sorted({name.lower() for name in names or ()} - {"manage"})  # no right on an object


def _view_owner(view: RelationRow) -> str:
    """Return `client` or `operator`, or "" where the node does not show whose view it is."""
    if view.query is not msgspec.UNSET:
        return "client" if view.query else "operator"
    return "operator" if view.created_by is None else ""


def _qualified(name: str) -> str:
    return name if len(split_name(name)) > 1 else f"main.{name}"


def _key(name: str) -> str:
    return folded_name(_qualified(name))


def _joined(parts: Iterable[str]) -> str:
    return ".".join(map(quoted, parts))
