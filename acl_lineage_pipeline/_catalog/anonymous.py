"""Strips what a catalog file never holds: SQL, and who ran a statement."""

from typing import TypeVar

import attrs
from msgspec.structs import replace

from .._model import DatasetState, Record
from .._model.datasets import ROLE_TAG_PREFIX
from .._model.policy_facts import POLICY_TAG_PREFIX
from .._model.state import OpenRun
from ..facts import Dataset, Fact

R = TypeVar("R", bound=Record)


def anonymous(fact: Fact) -> Fact:
    """Return a fact without its SQL, who ran it, kept facets, and tags other than role tags.

    Its `roles` stay, since the model needs them.
    """
    origin = attrs.evolve(fact.origin, facets=(), facets_dropped=0) if fact.origin else None
    blank = dict.fromkeys(("client", "issuer", "subject", "node_group"), "")
    datasets = tuple(map(_with_role_tags_only, fact.datasets))
    return without_sql(fact).replace(**blank, datasets=datasets, origin=origin)


def without_sql(fact: Fact) -> Fact:
    """Return the fact without its statement and dialect."""
    return fact.replace(sql="", dialect="") if fact.sql or fact.dialect else fact


def without_sql_or_tags(record: R) -> R:
    """Without SQL and other tags."""
    if isinstance(record, OpenRun):
        return replace(record, fact=without_sql(record.fact))
    if isinstance(record, DatasetState) and (record.tags or any(x.sql for x in record.lineages)):
        return replace(
            record,
            tags=(),
            definition=record.definition and replace(record.definition, sql="", dialect=""),
            writes=tuple(replace(write, sql="", dialect="") for write in record.writes),
        )
    return record


def _with_role_tags_only(dataset: Dataset) -> Dataset:
    tags = tuple(
        tag for tag in dataset.tags if tag.key.startswith((ROLE_TAG_PREFIX, POLICY_TAG_PREFIX))
    )
    return dataset if len(tags) == len(dataset.tags) else attrs.evolve(dataset, tags=tags)
