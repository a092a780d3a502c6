"""Correcting the masks that a node claims by name.

    CREATE VIRTUAL TABLE contacts FROM people (ssn AS email, trim(name) AS name);

The source has an `email` and a `name`, so the node calls both edges `masking`, and tags both fields
`masked` for every role. Neither hides anything, so they are applied as visible copies.
"""

import attrs

from ..facts import Edge, Fact, Tag
from .columns import parts_of
from .datasets import ROLE_TAG_PREFIX

_KEEP_THE_VALUE = frozenset(
    "cast try_cast trim ltrim rtrim upper ucase lower lcase coalesce ifnull nvl".split()  # noqa: SIM905
)


def with_true_masks(fact: Fact) -> Fact:
    """Return a node's definition without the masks that only copy, cast, trim or change case."""
    if fact.event_type != "DATASET" or fact.origin or not any(map(_is_no_mask, fact.edges)):
        return fact
    shown = {parts_of(edge.target_field) for edge in fact.edges if _is_no_mask(edge)}

    def corrected(tag: Tag) -> Tag:
        is_mask = tag.key.startswith(ROLE_TAG_PREFIX) and tag.value.strip().lower() == "masked"
        return (
            Tag(tag.key, "visible", tag.field) if is_mask and parts_of(tag.field) in shown else tag
        )

    datasets = (
        attrs.evolve(dataset, tags=tuple(map(corrected, dataset.tags)))
        if index in fact.outputs
        else dataset
        for index, dataset in enumerate(fact.datasets)
    )
    edges = (attrs.evolve(e, masking=False) if _is_no_mask(e) else e for e in fact.edges)
    return fact.replace(datasets=tuple(datasets), edges=tuple(edges))


def _is_no_mask(edge: Edge) -> bool:
    keeps_value = any(path and _KEEP_THE_VALUE.issuperset(path) for path in edge.functions)
    return edge.masking and (edge.subtype.upper() == "IDENTITY" or keeps_value)
