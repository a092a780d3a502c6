"""Strips what a catalog file never holds: SQL, and who ran a statement."""

import attrs
from msgspec.structs import replace

from .._model import DatasetState
from .._model.ledger.bodies import pseudonym
from ..facts import Fact


def anonymous(fact: Fact) -> Fact:
    """Return a fact without its SQL, its kept facets and who ran it.

    Its roles become pseudonyms, by which `exposure` can still tell which masks applied to the run.
    """
    origin = attrs.evolve(fact.origin, facets=(), facets_dropped=0) if fact.origin else None
    blank = dict.fromkeys(("sql", "dialect", "client", "issuer", "subject", "node_group"), "")
    return fact.replace(**blank, origin=origin, roles=tuple(map(pseudonym, fact.roles)))


def without_sql(state: DatasetState) -> DatasetState:
    """Return a dataset's record without the statements of its definition and its writes."""
    if not any(lineage.sql for lineage in state.lineages):
        return state
    return replace(
        state,
        definition=state.definition and replace(state.definition, sql="", dialect=""),
        writes=tuple(replace(write, sql="", dialect="") for write in state.writes),
    )
