"""The `POLICY` fact, in which the `duckdb_acl` receiver states what a node's policy grants.

It has one virtual dataset: a table, a view, a table function, or a schema alias such as `c.raw.*`.
Everything else is in that dataset's tags, so processors treat it as they treat a definition:

    acl.role.clerk = select     acl.role.clerk = masked on ssn     acl.role.clerk = visible on *

An alias has a second dataset, its physical schema. The lifecycle DROP says that the name has gone.
"""

from collections.abc import Iterable

from ..facts import Dataset, Fact, Field, Tag
from .columns import Columns
from .grants import grants_of, tags_of
from .state import Grant, PolicyRule

POLICY = "POLICY"
ALIAS_TYPE = "SCHEMA_ALIAS"
OTHER_COLUMNS = "*"
"""The field that stands for every column which no other tag of the role names."""
POLICY_TAG_PREFIX = "acl.policy."


def policy_fact(
    namespace: str,
    name: str,
    grants: Iterable[Grant],
    *,
    kind: str = "TABLE",
    time_ns: int = 0,
    columns: Iterable[str] = (),
    is_under_alias: bool = False,
    view_owner: str = "",
    copies: Iterable[str] = (),
    computed: Iterable[str] = (),
    storage: Dataset | None = None,
) -> Fact:
    """Build the fact for one name, whose type is `kind`. `PolicyRule` explains the rest."""
    tags = [
        *tags_of(grants),
        *(Tag(f"{POLICY_TAG_PREFIX}column", "copy", path) for path in copies),
        *(Tag(f"{POLICY_TAG_PREFIX}column", "computed", path) for path in computed),
        *([Tag(f"{POLICY_TAG_PREFIX}view_owner", view_owner)] if view_owner else ()),
        *([Tag(f"{POLICY_TAG_PREFIX}under_alias", "true")] if is_under_alias else ()),
    ]
    schema = tuple(map(Field, dict.fromkeys(columns)))
    subject = Dataset(
        namespace=namespace, name=name, type=kind, physical=False, schema=schema, tags=tuple(tags)
    )
    return _fact(time_ns, subject, *filter(None, [storage]))


def removal_fact(namespace: str, name: str, kind: str, time_ns: int = 0) -> Fact:
    """Build the fact which says that the policy no longer has a name."""
    return _fact(
        time_ns,
        Dataset(namespace=namespace, name=name, type=kind, physical=False, lifecycle="DROP"),
    )


def _fact(time_ns: int, *datasets: Dataset) -> Fact:
    inputs = tuple(range(len(datasets)))  # and no outputs, since it writes nothing
    return Fact(event_type=POLICY, time_ns=time_ns, datasets=datasets, inputs=inputs)


def rule_in(fact: Fact) -> PolicyRule:
    """Read what a `POLICY` fact says of its first dataset."""
    subject, *others = fact.datasets

    def tagged(name: str) -> list[Tag]:
        return [tag for tag in subject.tags if tag.key == POLICY_TAG_PREFIX + name]

    return PolicyRule(
        fact.time_ns,
        grants_of(subject.tags, Columns(subject.schema)),
        columns=subject.schema,
        is_under_alias=bool(tagged("under_alias")),
        view_owner=next((tag.value for tag in tagged("view_owner")), ""),
        copies=tuple(tag.field for tag in tagged("column") if tag.value == "copy"),
        computed=tuple(tag.field for tag in tagged("column") if tag.value == "computed"),
        storage=next((each.id for each in others if each.physical), None),
    )
