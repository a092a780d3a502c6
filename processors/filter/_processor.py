"""Leaves out the lineage that nobody wants in a catalog."""

import fnmatch
import re
from collections.abc import Iterable, Sequence

import attrs

from acl_lineage_pipeline._processing.mentions import (
    qualified_names_in,
    without_details_that_name,
    without_texts_that,
)
from acl_lineage_pipeline._processing.processors import Remover
from acl_lineage_pipeline._processing.pruning import pruned
from acl_lineage_pipeline._processing.run_ends import RunEnds, is_bare_end
from acl_lineage_pipeline.component import Context
from acl_lineage_pipeline.facts import Dataset, Fact, Symlink

from ._config import FilterConfig, FilterRule


class _Matcher:
    """One `include` or `exclude` rule, with its patterns compiled."""

    def __init__(self, rule: FilterRule) -> None:
        self._rule = rule
        self._job = _any_of(rule.jobs)
        self._namespace = _any_of(rule.namespaces)
        self._name = _any_of(rule.datasets)
        self.names_datasets = bool(rule.namespaces or rule.datasets)

    def applies_to(self, fact: Fact) -> bool:
        """Return whether the fact's event type and job match the rule, whatever its datasets."""
        if self._rule.event_types and fact.event_type not in self._rule.event_types:
            return False
        if not self._rule.jobs:
            return True
        return bool((fact.is_run or fact.event_type == "JOB") and self._job.match(fact.job.name))

    def matches(self, named: Dataset | Symlink) -> bool:
        return bool(self._name.match(named.name) and self._namespace.match(named.namespace))

    def is_named_in(self, text: str) -> bool:
        """Test whether a text holds a qualified name that a pattern of `datasets` matches."""
        names = qualified_names_in(text) if self._rule.datasets else ()
        return any(map(self._name.match, names))

    def matches_in(self, fact: Fact, dataset: Dataset) -> bool:
        """Return whether a dataset matches by its name, or by a symlink from another producer."""
        return self.matches(dataset) or (
            fact.origin is not None and any(map(self.matches, dataset.symlinks))
        )


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    """Compile shell patterns into one regex that ignores case. With none it matches anything."""
    return re.compile("|".join(map(fnmatch.translate, patterns)), re.IGNORECASE)


class FilterProcessor(Remover[FilterConfig]):
    """Drops facts, or datasets of them, by event type, job or dataset pattern."""

    Config = FilterConfig
    reads_names = True

    def __init__(self, config: FilterConfig, context: Context) -> None:
        super().__init__(config, context)
        self._include = list(map(_Matcher, config.include))
        self._exclude = list(map(_Matcher, config.exclude))
        self._run_ends: RunEnds = context.memory.setdefault("run_ends", RunEnds())

    def process(self, fact: Fact) -> Fact | None:
        if self._include and not self._is_included(fact):
            result = None
        else:
            result = self._without_excluded(fact, (fact,))
        if fact.origin is None or not self._passes_without_datasets(fact):
            return result
        return self._run_ends.settle(fact, result)

    def recheck(self, fact: Fact, spellings: Sequence[Fact]) -> Fact | None:
        if is_bare_end(fact):
            return fact if all(map(self._passes_without_datasets, spellings)) else None
        if self._include and not all(map(self._is_included, spellings)):
            return None
        return self._without_excluded(fact, spellings or (fact,))

    def _is_included(self, fact: Fact) -> bool:
        """Return whether an `include` rule matches the fact and a dataset that it is about."""
        for rule in self._include:
            if rule.applies_to(fact) and (
                not rule.names_datasets
                or any(rule.matches_in(fact, fact.datasets[index]) for index in _subjects(fact))
            ):
                return True
        return False

    def _passes_without_datasets(self, fact: Fact) -> bool:
        """Return whether the rules let the fact pass by its event type and job alone."""
        if self._include and not any(rule.applies_to(fact) for rule in self._include):
            return False
        return all(rule.names_datasets for rule in self._exclude if rule.applies_to(fact))

    def _without_excluded(self, fact: Fact, spellings: Sequence[Fact]) -> Fact | None:
        """Remove the datasets and symlinks that an `exclude` rule matches in any of `spellings`.

        Returns `None` if the whole fact is excluded, or every dataset that it is about.
        """
        excluded: set[int] = set()
        links: set[tuple[int, int]] = set()
        may_name_more = False
        for seen in spellings:
            for rule in self._exclude:
                if not rule.applies_to(seen):
                    continue
                if not rule.names_datasets:
                    return None
                if fact.origin:  # its SQL or a description may name a dataset that it does not list
                    fact = without_texts_that(fact, rule.is_named_in)
                # A run's SQL and its datasets may come in different events.
                may_name_more = bool(fact.sql) and (fact.truncated or not fact.datasets)
                for index, dataset in enumerate(seen.datasets):
                    if rule.matches_in(seen, dataset):
                        excluded.add(index)
                    elif dataset.symlinks:
                        numbered = enumerate(dataset.symlinks)
                        links.update((index, n) for n, link in numbered if rule.matches(link))
        if not (excluded or links or may_name_more):
            return fact
        if excluded and excluded.issuperset(_subjects(fact)):
            return None
        datasets = [
            None if index in excluded else _without_links(dataset, index, links)
            for index, dataset in enumerate(fact.datasets)
        ]
        gone = [seen.datasets[index] for seen in (fact, *spellings) for index in excluded]
        names = [dataset.id for dataset in gone]
        names += [(link.namespace, link.name) for dataset in gone for link in dataset.symlinks]
        return without_details_that_name(pruned(fact, datasets), names)


def _without_links(dataset: Dataset, index: int, links: set[tuple[int, int]]) -> Dataset:
    if not (links and dataset.symlinks):
        return dataset
    kept = [link for n, link in enumerate(dataset.symlinks) if (index, n) not in links]
    return attrs.evolve(dataset, symlinks=tuple(kept))


def _subjects(fact: Fact) -> Iterable[int]:
    """Return the indices of what a fact attaches, defines or writes, or else of all it reads."""
    if fact.event_type in ("NAMESPACE", "POLICY"):
        return (0,)
    if fact.event_type == "DATASET":
        return fact.outputs[:1]
    return fact.outputs or range(len(fact.datasets))
