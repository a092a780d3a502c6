"""Converting between a node's role tags and the `Grant` records of the state.

A role `clerk` that may select from `people`, with `ssn` masked, arrives as three tags:

    acl.role.clerk = select     acl.role.clerk = visible on id     acl.role.clerk = masked on ssn

and is kept as `Grant("clerk", ("select",), {"visible": ("id",), "masked": ("ssn",)})`.
"""

from collections.abc import Iterable, Sequence

from ..facts import Tag
from .columns import Columns
from .datasets import ROLE_TAG_PREFIX, RoleTag
from .state import Grant


def grants_of(tags: Iterable[Tag], columns: Columns) -> tuple[Grant, ...]:
    """Read one grant for each role from a definition's tags, with paths as in `columns`."""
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
    """Return the `stated` grants, each with the field tags that its role had `before`.

    This is for a definition with no schema, which can say nothing of fields. Only grants with
    `select` and no field tags change. For a role that could not select before, they are unknown.
    """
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
    """Write grants as the tags that the node would send for them."""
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
    """List one `RoleTag` for each right and for each field tag of these grants."""
    tags: list[RoleTag] = []
    for grant in grants:
        tags += (RoleTag("", grant.role, right) for right in grant.rights)
        for value, paths in (grant.fields or {}).items():
            tags += (RoleTag(path, grant.role, value) for path in paths)
    return tags
