"""Checks a `Fact` that a plugin, a host or a processor made, as a decoder would."""

import attrs

from ...errors import InvalidFact
from ...facts import Fact
from ...settings import Limits
from ..times import checked_time
from . import rows
from .lenient import is_clean
from .payload import FOREIGN_TYPES, to_payload
from .rules import valid_fact

_PLAIN_TEXTS = frozenset(("sql", "dialect", "client", "issuer", "subject", "node_group"))
_PRIVATE = frozenset(("_checked", "_verbatim"))
_MAX_GROWTH = 256
"""Characters by which a plain text may grow, as into a pseudonym, without a new measuring."""


def checked(fact: Fact, limits: Limits, before: Fact | None = None) -> Fact:
    """Return the fact as a decoder would give it: valid, sized, and with no credentials.

    Use the result, which may be a copy. Raises `InvalidFact`. A fact that has passed these
    `limits` costs nothing. Nor does one that differs from `before`, which has passed them, only
    in its SQL and identity.
    """
    if not isinstance(fact, Fact):
        raise InvalidFact(f"not a Fact, but {type(fact).__name__}")
    if fact._checked is limits:
        return fact
    if fact._checked == limits or (before and _changed_harmlessly(fact, before, limits)):
        fact.__dict__["_checked"] = limits
        return fact
    return _decoded_again(fact, limits)


def _changed_harmlessly(fact: Fact, before: Fact, limits: Limits) -> bool:
    """Test whether a fact differs from the checked `before` only in its SQL and identity."""
    if before._checked is not limits and before._checked != limits:
        return False
    old = before.__dict__
    for name, value in fact.__dict__.items():
        if value is old[name] or name in _PRIVATE:
            continue
        if name in _PLAIN_TEXTS:
            if type(value) is not str or len(value) > len(old[name]) + _MAX_GROWTH:
                return False
            if not is_clean(value):
                return False
        elif name != "roles" or value != ():
            return False
    return True


def _decoded_again(fact: Fact, limits: Limits) -> Fact:
    """Encode a fact and decode it again, so that one set of rules applies and its size is true."""
    if type(fact.time_ns) is not int:
        raise InvalidFact("`time_ns` is not a whole number")
    if fact.origin is None and str(fact.event_type) in FOREIGN_TYPES:
        raise InvalidFact("unknown event_type")
    try:
        data = rows.as_json(to_payload(fact))
    except (AttributeError, TypeError):
        raise InvalidFact("`event_type`, `origin` or `datasets` is of the wrong type") from None
    payload, _ = rows.read(data, limits)
    assert payload  # it has `datasets`, so it is no event
    seq, node = rows.sequence_number(fact.seq), rows.node_name(fact.node, limits)
    result = valid_fact(payload, checked_time(fact.time_ns), seq, node, len(data), limits)
    if result.origin and fact.origin and (dropped := fact.origin._facets_dropped):
        result.__dict__["origin"] = attrs.evolve(result.origin, facets_dropped=dropped)
    return result
