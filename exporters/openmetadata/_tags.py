"""Role tags as labels. A label has no value, so the value is a child tag of the role."""

from collections.abc import Sequence

from acl_lineage_pipeline._model import Wanted
from acl_lineage_pipeline._model.datasets import split_name

from ._api import Json
from ._columns import ColumnIndex
from ._names import Prerequisite, entity_name, fqn, unescape

CLASSIFICATION = "acl_role"
_LABEL = {"source": "Classification", "labelType": "Automated", "state": "Confirmed"}
# Descriptions are shown as Markdown, so none of them holds text from a fact.
_ABOUT_ALL = "Roles of duckdb-acl. Labels of this classification follow the node's grants."
_ABOUT_VALUE = {
    "masked": "The role sees this column masked.",
    "rls": "A row filter applies to the role.",
    "visible": "The role sees this column as it is.",
}


def role_labels(holder: Json) -> list[str]:
    """Return the names of the role labels on a table or a column."""
    return [
        label["tagFQN"]
        for label in holder.get("tags") or ()
        if label["tagFQN"].startswith(f"{CLASSIFICATION}.") and label["source"] == "Classification"
    ]


def role_and_value(label: str) -> tuple[str, str]:
    """Split a label such as `acl_role.analyst.masked` into its role and its value."""
    _, role, *value = map(unescape, split_name(label))
    return role, ".".join(value)


def with_role_labels(table: Json, wanted: Wanted) -> Json:
    """Return the table with the wanted role labels, and without those that may be removed."""
    index = ColumnIndex(table["columns"])
    labels: dict[tuple[str, ...] | None, list[str]] = {}
    for tag in sorted(wanted.role_tags):
        name = fqn(CLASSIFICATION, entity_name(tag.role), entity_name(tag.value))
        labels.setdefault(index.find(tag.field) if tag.field else (), []).append(name)

    def relabelled(holder: Json, names: tuple[str, ...], member: str) -> Json:
        present, own = role_labels(holder), labels.get(names, ())
        gone = {
            label
            for label in present
            if label not in own
            and wanted.may_remove_tag(role_and_value(label)[0], on_field=bool(names))
        }
        tags = [label for label in holder.get("tags") or () if label["tagFQN"] not in gone]
        tags += ({"tagFQN": label, **_LABEL} for label in own if label not in present)
        inner = [relabelled(x, (*names, x["name"]), "children") for x in holder.get(member) or ()]
        return holder | {"tags": tags} | ({member: inner} if inner else {})

    return relabelled(table, (), "columns")


def tag_entities(label: str) -> Sequence[Prerequisite]:
    """Describe what a label needs first: the classification, the role's tag and the value's."""
    _, role, *rest = split_name(label)
    if len(rest) != 1:  # a person's own tag in our classification
        return ()
    parent, value = fqn(CLASSIFICATION, role), rest[0]
    whole: Json = {"name": CLASSIFICATION, "description": _ABOUT_ALL, "mutuallyExclusive": False}
    about_role = {"classification": CLASSIFICATION, "description": "A role of duckdb-acl."}
    about_value = {
        "name": value,
        "parent": parent,
        "displayName": f"{unescape(role)}: {unescape(value)}",  # the text of its chip
        "description": _ABOUT_VALUE.get(value, "The role has this right."),
    }
    return (
        Prerequisite("classifications", CLASSIFICATION, whole),
        Prerequisite("tags", parent, about_role | {"name": role}),
        Prerequisite("tags", label, about_role | about_value),
    )
