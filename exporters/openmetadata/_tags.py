"""Role tags as labels. A label has no value, so the value is a child tag of the role."""

from collections.abc import Iterable

from acl_lineage_pipeline.datasets import RoleTag

from ._api import Api
from ._columns import ColumnIndex, Json, walk
from ._names import entity_name, fqn

CLASSIFICATION = "acl_role"
_LABEL = {"source": "Classification", "labelType": "Automated", "state": "Confirmed"}
# Descriptions are shown as Markdown, so none of them holds text from a fact.
_ABOUT_ALL = "Roles of duckdb-acl. Labels of this classification follow the node's grants."
_ABOUT_ROLE = "A role of duckdb-acl."
_ABOUT_VALUE = {
    "masked": "The role sees this column masked.",
    "rls": "A row filter applies to the role.",
    "visible": "The role sees this column as it is.",
}


def _tag_name(tag: RoleTag) -> str:
    return fqn(CLASSIFICATION, entity_name(tag.role), entity_name(tag.value))


def _is_ours(label: Json) -> bool:
    name: str = label["tagFQN"]
    return name.startswith(f"{CLASSIFICATION}.") and label["source"] == "Classification"


def role_labels(holder: Json) -> frozenset[str]:
    return frozenset(label["tagFQN"] for label in holder.get("tags") or () if _is_ours(label))


def set_role_labels(table: Json, tags: Iterable[RoleTag]) -> None:
    """Make these the role labels of a table and its columns, and leave its other labels."""
    index = ColumnIndex(table["columns"])
    wanted: dict[tuple[str, ...] | None, set[str]] = {}
    for tag in tags:
        if not tag.field or index.has(tag.field):  # a struct must not take its member's label
            wanted.setdefault(index.find(tag.field) if tag.field else (), set()).add(_tag_name(tag))
    for names, holder in [((), table), *walk(table["columns"])]:
        ours = wanted.get(names, set())
        kept = [x for x in holder.get("tags") or () if not _is_ours(x) or x["tagFQN"] in ours]
        added = sorted(ours - role_labels(holder))
        holder["tags"] = [*kept, *({"tagFQN": name, **_LABEL} for name in added)]


async def ensure_tags(api: Api, tags: Iterable[RoleTag]) -> None:
    for tag in {(tag.role, tag.value): tag for tag in tags}.values():
        if api.known("tags", _tag_name(tag)):
            continue
        body: Json = {"name": CLASSIFICATION, "description": _ABOUT_ALL, "mutuallyExclusive": False}
        await api.ensure("classifications", CLASSIFICATION, body)
        role = entity_name(tag.role)
        parent = fqn(CLASSIFICATION, role)
        body = {"name": role, "classification": CLASSIFICATION, "description": _ABOUT_ROLE}
        await api.ensure("tags", parent, body)
        about = _ABOUT_VALUE.get(tag.value, "The role has this right.")
        child = {"name": entity_name(tag.value), "parent": parent, "description": about}
        await api.ensure("tags", _tag_name(tag), body | child)
