"""Role tags as grants, and back."""

from collections.abc import Iterable, Sequence

from ..datasets import ROLE_TAG_PREFIX, RoleTag
from ..facts import Tag
from .columns import Columns, parts_of
from .state import Grant


def grants_of(tags: Iterable[Tag], columns: Columns) -> tuple[Grant, ...]:
    """The grants that a whole definition's tags state."""
    rights: dict[str, dict[str, None]] = {}
    fields: dict[str, dict[str, dict[str, None]]] = {}
    for tag in tags:
        if not tag.key.startswith(ROLE_TAG_PREFIX):
            continue
        role, text = tag.key[len(ROLE_TAG_PREFIX) :], tag.value.lower()
        if not tag.field and role.endswith(".rls") and text in ("true", "false"):
            role, text = role.removesuffix(".rls"), "rls" if text == "true" else ""
        for value in filter(None, map(str.strip, text.split(","))):
            held = rights.setdefault(role, {})
            if tag.field:
                fields.setdefault(role, {}).setdefault(value, {})[columns.spell(tag.field)] = None
            else:
                held[value] = None
    return tuple(
        Grant(role, tuple(held), {v: tuple(paths) for v, paths in fields.get(role, {}).items()})
        for role, held in rights.items()
    )


def with_kept_fields(stated: Iterable[Grant], before: Sequence[Grant] | None) -> tuple[Grant, ...]:
    """The grants of a definition that did not bind, which can say nothing of fields."""
    earlier = {grant.role: grant for grant in before or ()}
    grants = []
    for grant in stated:
        if not grant.fields and "select" in grant.rights:
            old = earlier.get(grant.role)
            fields = old.fields if old and (old.fields or "select" in old.rights) else None
            grant = Grant(grant.role, grant.rights, fields)
        grants.append(grant)
    return tuple(grants)


def tags_of(grants: Iterable[Grant]) -> list[Tag]:
    """As the node would write them."""
    tags = []
    for grant in grants:
        key = ROLE_TAG_PREFIX + grant.role
        if capabilities := [right for right in grant.rights if right != "rls"]:
            tags.append(Tag(key, ",".join(capabilities)))
        if "rls" in grant.rights:
            tags.append(Tag(f"{key}.rls", "true"))
        for value, paths in (grant.fields or {}).items():
            tags += (Tag(key, value, path) for path in paths)
    return tags


def role_tags_of(grants: Iterable[Grant]) -> list[RoleTag]:
    tags: list[RoleTag] = []
    for grant in grants:
        tags += (RoleTag("", grant.role, right) for right in grant.rights)
        for value, paths in (grant.fields or {}).items():
            tags += (RoleTag(path, grant.role, value) for path in paths)
    return tags


class Masks:
    """Tells which fields of a dataset are masked for every one of a run's roles."""

    def __init__(self, grants: Sequence[Grant] | None, roles: Sequence[str]) -> None:
        wanted = set(roles)
        self._masked = [
            set(map(parts_of, (grant.fields or {}).get("masked", ())))
            for grant in grants or ()
            if grant.role in wanted
        ]
        self.any = bool(wanted) and len(self._masked) == len(wanted) and all(self._masked)

    def cover(self, path: str) -> bool:
        parts = parts_of(path)
        above = [parts[:depth] for depth in range(1, len(parts) + 1)]
        return self.any and all(not masked.isdisjoint(above) for masked in self._masked)
