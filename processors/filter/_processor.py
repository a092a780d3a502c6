"""Leaves out the lineage that nobody wants in a catalog."""

import fnmatch
import re
from collections.abc import Iterable

from acl_lineage_pipeline.component import Context, Processor
from acl_lineage_pipeline.facts import Dataset, Fact
from acl_lineage_pipeline.pruning import pruned

from ._config import FilterConfig, FilterRule


class _Matcher:
    def __init__(self, rule: FilterRule) -> None:
        self._rule = rule
        self._job = _any_of(rule.jobs)
        self._namespace = _any_of(rule.namespaces)
        self._name = _any_of(rule.datasets)
        self.names_datasets = bool(rule.namespaces or rule.datasets)

    def applies_to(self, fact: Fact) -> bool:
        if self._rule.event_types and fact.event_type not in self._rule.event_types:
            return False
        return not self._rule.jobs or bool(fact.is_run and self._job.match(fact.job.name))

    def matches(self, dataset: Dataset) -> bool:
        return bool(self._namespace.match(dataset.namespace) and self._name.match(dataset.name))


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    """With no patterns it matches anything. Case is ignored, as DuckDB ignores it in names."""
    return re.compile("|".join(map(fnmatch.translate, patterns)), re.IGNORECASE)


class FilterProcessor(Processor[FilterConfig]):
    """Drops facts, or datasets of them, by event type, job or dataset pattern."""

    Config = FilterConfig

    def __init__(self, config: FilterConfig, context: Context) -> None:
        super().__init__(config, context)
        self._include = list(map(_Matcher, config.include))
        self._exclude = list(map(_Matcher, config.exclude))

    def process(self, fact: Fact) -> Fact | None:
        if self._include and not any(_includes(rule, fact) for rule in self._include):
            return None
        rules = [rule for rule in self._exclude if rule.applies_to(fact)]
        if not all(rule.names_datasets for rule in rules):
            return None
        datasets = [
            None if any(rule.matches(dataset) for rule in rules) else dataset
            for dataset in fact.datasets
        ]
        if all(datasets):
            return fact
        if not any(datasets[index] for index in _subjects(fact)):
            return None
        return pruned(fact, datasets)


def _includes(rule: _Matcher, fact: Fact) -> bool:
    return rule.applies_to(fact) and (
        not rule.names_datasets
        or any(rule.matches(fact.datasets[index]) for index in _subjects(fact))
    )


def _subjects(fact: Fact) -> Iterable[int]:
    """The datasets that a fact is about: what it attaches, defines or writes, or else reads."""
    if fact.event_type == "NAMESPACE":
        return (0,)
    if fact.event_type == "DATASET":
        return fact.outputs[:1]
    return fact.outputs or range(len(fact.datasets))
