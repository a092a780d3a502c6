"""Finding other producers' datasets that look like a node's under another name.

If dbt writes `mart.main.orders` in `duckdb://mart.duckdb`, and the node has a table of that name in
`acl://prod`, nothing reports an error, but the lineage graph is in two halves. This module notices,
and writes the `rename` rule that would join them.
"""

import json
from collections.abc import Iterable

import attrs

from ..facts import DatasetId
from .datasets import split_name

_Rule = tuple[str, str, str, str]
"""`namespace`, `name`, `to_namespace` and `to_name`."""
_MAX_CANDIDATES = 8
_MAX_PARTS = 4


@attrs.frozen
class Unjoined:
    """Foreign datasets that one `rename` rule would join to the node's."""

    pairs: tuple[tuple[DatasetId, DatasetId], ...]
    """Each foreign dataset, with the node's that it looks like."""
    rule: str
    """One line of YAML, for the `datasets` list of a `rename` processor."""

    @property
    def finding(self) -> str:
        """What was found, as a clause."""
        (foreign, ours), others = self.pairs[0], len(self.pairs) - 1
        more = f" ({others} more like it)" if others else ""
        return f"{foreign[1]} in {foreign[0]} looks like the node's {ours[1]} in {ours[0]}{more}"

    @property
    def fix(self) -> str:
        """What to do, with the rule."""
        return f"if they are the same, add to `datasets` of a `rename` processor: - {self.rule}"

    @property
    def message(self) -> str:
        """The finding and the fix, on one line."""
        return f"{self.finding}; {self.fix}"


def unjoined(foreign: Iterable[DatasetId], node: Iterable[DatasetId]) -> list[Unjoined]:
    """Find the `rename` rules that seem to be missing, starting with the one that joins most.

    `foreign` are the datasets that only other producers name, and `node` the node's virtual ones. A
    name looks like another when both end in the same schema and table, in any case. A bare table's
    name counts only in an `acl://` namespace, where it is the node's as a client typed it.
    """
    ours = sorted(set(node))
    by_ending: dict[tuple[str, ...], list[DatasetId]] = {}
    for dataset in ours:
        parts = _folded(dataset[1])
        for length in range(1, min(len(parts), _MAX_PARTS) + 1):
            candidates = by_ending.setdefault(parts[-length:], [])
            if len(candidates) < _MAX_CANDIDATES:
                candidates.append(dataset)
    joined = {(namespace, _folded(name)) for namespace, name in ours}
    options = {
        dataset: {_rule(dataset, other): other for other in _alike(dataset, by_ending)}
        for dataset in sorted(set(foreign))
        if (dataset[0], _folded(dataset[1])) not in joined
    }
    support: dict[_Rule, int] = {}
    for rules in options.values():
        for rule in rules:
            support[rule] = support.get(rule, 0) + 1
    pairs: dict[_Rule, list[tuple[DatasetId, DatasetId]]] = {}
    for dataset, rules in options.items():
        if rules:  # where several of the node's tables fit, the rule that explains most wins
            rule = max(rules, key=support.__getitem__)
            pairs.setdefault(rule, []).append((dataset, rules[rule]))
    found = [Unjoined(tuple(each), _as_yaml(rule)) for rule, each in pairs.items()]
    return sorted(found, key=lambda each: -len(each.pairs))


def _folded(name: str) -> tuple[str, ...]:
    return split_name(name.lower())


def _alike(
    dataset: DatasetId, by_ending: dict[tuple[str, ...], list[DatasetId]]
) -> list[DatasetId]:
    """Return the node's datasets that share the longest ending with this one."""
    parts = _folded(dataset[1])
    shortest = 1 if len(parts) == 1 and dataset[0].startswith("acl://") else 2
    for length in range(min(len(parts), _MAX_PARTS), shortest - 1, -1):
        if candidates := by_ending.get(parts[-length:]):
            return candidates
    return []


def _rule(foreign: DatasetId, ours: DatasetId) -> _Rule:
    """Build the rule that swaps the leading parts in which two names differ."""
    theirs, mine = foreign[1].split("."), ours[1].split(".")
    shared = 0
    while shared < min(len(theirs), len(mine)):
        if theirs[-1 - shared].lower() != mine[-1 - shared].lower():
            break
        shared += 1
    # With no part of its own to match, a wider rule would catch longer names too.
    if not shared or shared == len(theirs) < len(mine):
        return foreign[0], foreign[1], ours[0], ours[1]
    if shared == len(theirs) and shared > 1:  # the same name: keep to its catalog
        shared -= 1
    name, to_name = (".".join([*parts[:-shared], "*"]) for parts in (theirs, mine))
    return foreign[0], name, ours[0], to_name


def _as_yaml(rule: _Rule) -> str:
    members = zip(("namespace", "name", "to_namespace", "to_name"), rule, strict=True)
    # `$` is doubled, since the config expands `${...}`.
    texts = [f"{key}: {json.dumps(text.replace('$', '$$'))}" for key, text in members]
    return "{" + ", ".join(texts) + "}"
